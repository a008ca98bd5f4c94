"""Whether a pattern is more than chance would give: log-likelihood ratios (LLR), test statistics and p-values.

Counts and sizes may be fractional, as effective sample sizes are.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from skewcheck.stats.clusters import design_effect_of

# A log-likelihood ratio that chance reaches about once in ten thousand tries.
UNLIKELY = 9.0

# The sizes of two samples.
Sizes = tuple[float, float]


def binomial_llr(hits: float, trials: float, chance: float) -> float:
    """Returns the LLR of so many hits when each trial has that chance; 0 for no more hits than expected.

    The probability of at least that many is at most exp(-LLR), by Chernoff's bound.
    """
    if not hits or hits <= trials * chance:
        return 0.0
    chance, share = max(chance, 1e-9), hits / trials
    misses = (trials - hits) * math.log((1 - share) / (1 - chance)) if share < 1 else 0.0
    return hits * math.log(share / chance) + misses


def poisson_llr(count: float, expected: float) -> float:
    """Returns the LLR of a count's being this far from its mean, in either direction."""
    return expected - count + (count * math.log(count / expected) if count else 0.0)


def split_llr(counts: Sequence[float], shares: Sequence[float], prior: float) -> float:
    """Returns the LLR against counts having been split in these shares, by a Dirichlet mixture of weight `prior`.

    If they were, it ever passes -log(p) with chance p, however often it is read as the counts grow.
    """
    return (
        math.lgamma(prior)
        - math.lgamma(prior + sum(counts))
        + sum(
            math.lgamma(prior * share + count) - math.lgamma(prior * share) - count * math.log(share)
            for count, share in zip(counts, shares, strict=True)
        )
    )


def beats(hits: float, control: float, trials: float, times: float = 3) -> bool:
    """Returns whether `hits` are significantly, and several times, more than a control scored in as many trials."""
    return hits >= times * control and binomial_llr(hits, trials, (control + 0.5) / (trials + 1)) >= UNLIKELY


def g_statistic(hits: np.ndarray | float, rows: np.ndarray | float, all_hits: float, all_rows: float) -> np.ndarray:
    """Returns the G statistic of each group against the rest; 0 for a group with no more than its share of hits."""

    def log_likelihood(part: np.ndarray | float, whole: np.ndarray | float) -> np.ndarray:
        counts = np.array([part, whole - part, whole], float)
        terms = counts * np.log(np.maximum(counts, 1e-9))
        return np.asarray(terms[0] + terms[1] - terms[2])

    apart = log_likelihood(hits, rows) + log_likelihood(all_hits - hits, all_rows - rows)
    return np.where(hits * all_rows > all_hits * rows, 2 * (apart - log_likelihood(all_hits, all_rows)), 0.0)


def rank_correlation(first: np.ndarray, second: np.ndarray) -> float:
    """Returns Spearman's correlation; 0 where either array is constant."""
    ranks = []
    for values in (first, second):
        _, places, counts = np.unique(values, return_inverse=True, return_counts=True)
        ranks.append((np.cumsum(counts) - counts / 2)[places] - len(values) / 2)
    spread = math.sqrt(float((ranks[0] ** 2).sum() * (ranks[1] ** 2).sum()))
    return float((ranks[0] * ranks[1]).sum()) / spread if spread else 0.0


class Association(NamedTuple):
    # A chi-square on one degree of freedom, less what clustering and the strata account for.
    strength: float
    odds_ratio: float


def association(
    inside: np.ndarray, hit: np.ndarray, clusters: list[np.ndarray], strata: np.ndarray | None = None
) -> Association:
    """Returns how much likelier `hit` is `inside`, within strata. Rows of one cluster are not independent."""
    joint, insiders, hits = (int(np.count_nonzero(flags)) for flags in (inside & hit, inside, hit))
    if not (crude := float(g_statistic(joint, insiders, hits, len(hit)))):
        return Association(0.0, 1.0)
    strata = np.zeros(len(hit), int) if strata is None else strata
    cells = np.bincount(strata * 4 + inside * 2 + hit, minlength=4 * (int(strata.max()) + 1)).reshape(-1, 4)
    neither, only_hit, only_inside, both = cells.T.astype(float)
    rows = np.maximum(cells.sum(axis=1), 1)
    # Mantel and Haenszel's pooled ratio, with half a row added to the empty corner.
    odds = (both * neither / rows).sum() / max((only_hit * only_inside / rows).sum(), 0.5 * both.sum() / len(hit) ** 2)
    inside_share, hit_share = (both + only_inside) / rows, (both + only_hit) / rows
    scores = (inside - inside_share[strata]) * (hit - hit_share[strata])
    variance = (rows * inside_share * (1 - inside_share) * hit_share * (1 - hit_share)).sum()
    if scores.sum() <= 0 or not variance:
        return Association(0.0, 1.0)
    left_by_strata = min(1.0, scores.sum() ** 2 / variance / (len(hit) * np.corrcoef(inside, hit)[0, 1] ** 2))
    return Association(float(crude * left_by_strata / design_effect_of(scores, clusters)), float(odds))


def chi_square_tail(statistic: float, freedom: int) -> float:
    """Returns the chance of a chi-square at least this large. One degree of freedom needs no SciPy."""
    if statistic <= 0 or not freedom:
        return 1.0
    if freedom == 1:
        return math.erfc(math.sqrt(statistic / 2))
    from scipy.special import chdtrc

    return float(chdtrc(freedom, statistic))


def ks_p_value(distance: float, sizes: Sizes) -> float:
    """Returns the two-sample Kolmogorov-Smirnov p-value. Ties make it conservative.

    It is Gnedenko and Korolyuk's exact tail for two equal samples, taken at the harmonic mean of the sizes.
    """
    size = 2 * sizes[0] * sizes[1] / sum(sizes)
    if distance**2 * size < 0.08:
        return 1.0
    steps = (k * distance * size for k in range(1, min(int(1 / distance), 30) + 1))
    terms = (math.exp(2 * math.lgamma(size + 1) - math.lgamma(size + 1 - s) - math.lgamma(size + 1 + s)) for s in steps)
    return min(1.0, 2 * sum(term * (-1) ** k for k, term in enumerate(terms)))


def share_p_value(shares: tuple[float, float], sizes: Sizes) -> float:
    """Returns the p-value of a G-test of two shares, with Yates's correction. Pearson's errs on sparse cells."""
    pooled = (shares[0] * sizes[0] + shares[1] * sizes[1]) / sum(sizes)
    surplus = (shares[0] - pooled) * sizes[0]
    surplus = math.copysign(max(abs(surplus) - 0.5, 0), surplus)
    statistic = 0.0
    for size, moved in zip(sizes, (surplus, -surplus), strict=True):
        for expected, change in ((size * pooled, moved), (size * (1 - pooled), -moved)):
            if change and expected + change > 0:
                statistic += 2 * (expected + change) * math.log1p(change / expected)
    return chi_square_tail(statistic, 1)


def mix_p_value(shares: np.ndarray, sizes: Sizes) -> float:
    """Returns the p-value of Pearson's test on two rows of shares, none of whose columns is sparse."""
    pooled = (shares[0] * sizes[0] + shares[1] * sizes[1]) / sum(sizes)
    statistic = float(((shares[0] - shares[1]) ** 2 / pooled).sum()) * sizes[0] * sizes[1] / sum(sizes)
    return chi_square_tail(statistic, len(pooled) - 1)


def outlier_p_value(tail: np.ndarray, outliers: np.ndarray, size_ratio: float) -> float:
    """Returns the chance that a second sample, `size_ratio` times as large, has values as far out as `outliers`.

    Both arrays are ascending, positive distances from the centre, and `tail` has the first sample's largest. The tail
    is taken to be Pareto, with its index estimated as by Hill, so that a long tail is expected to set new records.
    """
    if len(tail) < 2 or not (excess := float(np.log(tail / tail[0]).sum())):
        return 1.0
    expected = size_ratio * (1 + np.log(outliers / tail[-1]) / excess) ** (1.0 - len(tail))
    # The number of values beyond a record is geometric. Trying each outlier as the threshold costs a factor, and
    # taking the index from the record itself costs about another of two.
    as_far = np.arange(len(outliers), 0, -1)
    return min(float(((expected / (1 + expected)) ** as_far).min()) * 2 * len(outliers), 1.0)
