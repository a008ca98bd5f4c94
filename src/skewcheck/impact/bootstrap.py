"""Paired intervals from a Poisson bootstrap over whole requests.

A `BootstrapEstimate` is an array: an estimate, then its value in each resample. A run uses the same resamples
throughout, so a sum or difference of estimates is one too, and its interval is paired.
"""

import math
from collections.abc import Callable
from functools import cache

import numpy as np

from skewcheck.impact.arrays import Flags, Floats, Ints, ratio, sums
from skewcheck.result.base import Interval
from skewcheck.stats.intervals import student_quantile

BootstrapEstimate = Floats

RESAMPLES = 500
# Requests are dealt into blocks that are drawn as one, so a resample costs the same at any size.
BLOCKS = 1024
_SUBSAMPLES = 30
_SUBSAMPLE_ROWS = 20_000


@cache
def _weights() -> Floats:
    drawn = np.random.default_rng(0).poisson(size=(RESAMPLES, BLOCKS))
    return np.vstack([np.ones(BLOCKS), drawn])


def undefined() -> BootstrapEstimate:
    return np.full(1 + RESAMPLES, np.nan)


def total(blocks: Ints, values: Floats | Flags) -> BootstrapEstimate:
    # Not `@`: starting the BLAS threads costs more than this small product.
    figure: BootstrapEstimate = np.einsum("rb,b->r", _weights(), sums(blocks, values, BLOCKS))
    return figure


def averager(blocks: Ints) -> Callable[[Floats], BootstrapEstimate]:
    """A function for the mean of the values that are not NaN. Most often that is all, whose count it keeps."""
    count = total(blocks, np.ones(len(blocks)))

    def mean(values: Floats) -> BootstrapEstimate:
        if (known := ~np.isnan(values)).all():
            return ratio(total(blocks, values), count)
        return ratio(total(blocks, np.where(known, values, 0)), total(blocks, known))

    return mean


def largest(blocks: Ints, values: Floats) -> BootstrapEstimate:
    peaks = np.full(BLOCKS, np.nan)
    np.fmax.at(peaks, blocks, values)
    figure: BootstrapEstimate = np.fmax.reduce(np.where(_weights() > 0, peaks, np.nan), axis=1)
    return figure


def linearised(blocks: Ints, estimate: float, influence: Floats) -> BootstrapEstimate:
    """For a statistic that is no sum. `influence` is its derivative by each row's weight."""
    shift = total(blocks, influence)
    figure: BootstrapEstimate = estimate + (shift - shift[0])
    return figure


def subsampled(blocks: Ints, estimate: float, statistic: Callable[[Flags], float]) -> BootstrapEstimate:
    """For a statistic that can only be called: its spread over a few subsamples, rescaled to the whole."""
    share = min(0.5, max(_SUBSAMPLE_ROWS / max(len(blocks), 1), 16 / BLOCKS))
    figure = undefined()
    figure[0] = estimate
    for turn, kept in enumerate(np.random.default_rng(0).random((_SUBSAMPLES, BLOCKS)) < share, start=1):
        figure[turn] = estimate + (statistic(kept[blocks]) - estimate) * math.sqrt(share / (1 - share))
    return figure


def point(figure: BootstrapEstimate) -> float | None:
    # Adding zero turns -0.0 into 0.0.
    return float(figure[0]) + 0.0 if math.isfinite(figure[0]) else None


def interval(figure: BootstrapEstimate, independent: int, confidence: float = 0.95) -> Interval | None:
    """Two-sided, for a figure measured on this many independent requests. None under two."""
    estimate, resampled = point(figure), figure[1:][np.isfinite(figure[1:])]
    freedom = min(independent - 1, len(resampled))
    if estimate is None or freedom < 1:
        return None
    # Not a sum of squares, which scores such as a sentinel of -1e300 would overflow.
    spread = math.dist(resampled.tolist(), [estimate] * len(resampled)) / math.sqrt(len(resampled))
    reach = student_quantile((1 + confidence) / 2, freedom) * spread
    return (estimate - reach, estimate + reach) if math.isfinite(abs(estimate) + reach) else None
