"""Confidence intervals, and the quantiles that they are made from."""

import math
from statistics import NormalDist

import numpy as np

Z95 = NormalDist().inv_cdf(0.975)


def student_quantile(level: float, freedom: float) -> float:
    """Returns the quantile of Student's t distribution."""
    from scipy.special import stdtrit

    return float(stdtrit(freedom, level))


def wilson_interval(rate: float, trials: float, z: float = Z95) -> tuple[float, float]:
    """Returns Wilson's interval for a rate. `trials` may be fractional, as an effective sample size is."""
    pull = z * z / trials
    centre = (rate + pull / 2) / (1 + pull)
    radius = z * math.sqrt(rate * (1 - rate) / trials + pull / (4 * trials)) / (1 + pull)
    return 0.0 if rate == 0 else max(centre - radius, 0.0), 1.0 if rate == 1 else min(centre + radius, 1.0)


def binomial_lower_bound(hits: np.ndarray, trials: np.ndarray, llr: float) -> np.ndarray:
    """Returns the lowest rates against which so many hits have no more than this log-likelihood ratio."""
    share = hits / trials
    low, high = np.zeros(len(hits)), share
    for _ in range(30):
        rate = (low + high) / 2
        found = hits * np.log(share / rate) + (trials - hits) * np.log(np.maximum(1 - share, 1e-300) / (1 - rate))
        low, high = np.where(found > llr, rate, low), np.where(found > llr, high, rate)
    return np.asarray(high)


def confidence_sequence_radius(variance: float, weight: float, error: float) -> float:
    """Returns half the width of a normal-mixture confidence sequence (Robbins, 1970).

    However often the estimate is read as data arrives, the interval ever leaves out the truth with chance `error`.
    `variance` is the estimate's, and `weight` is the mixture's variance divided by it.
    """
    return math.sqrt(variance * (1 + 1 / weight) * (math.log1p(weight) - 2 * math.log(error)))


def excludes_zero(interval: tuple[float, float] | None) -> bool:
    return interval is not None and (interval[0] > 0 or interval[1] < 0)
