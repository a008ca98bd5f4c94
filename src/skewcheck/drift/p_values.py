"""Two-sample p-values. Row counts may be fractional: the independent rows that a side is worth."""

import math

import numpy as np

Sizes = tuple[float, float]


def ks_p_value(distance: float, sizes: Sizes) -> float:
    """Gnedenko and Korolyuk's exact tail for two equal sides, at the sizes' harmonic mean. Ties make it cautious."""
    size = 2 * sizes[0] * sizes[1] / sum(sizes)
    if distance**2 * size < 0.08:
        return 1.0
    steps = (k * distance * size for k in range(1, min(int(1 / distance), 30) + 1))
    terms = (math.exp(2 * math.lgamma(size + 1) - math.lgamma(size + 1 - s) - math.lgamma(size + 1 + s)) for s in steps)
    return min(1.0, 2 * sum(term * (-1) ** k for k, term in enumerate(terms)))


def share_p_value(shares: tuple[float, float], sizes: Sizes) -> float:
    """The G-test of two shares with Yates's correction. Pearson's test is far too bold where a cell is sparse."""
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
    """Pearson's test of two rows of shares, none of whose columns is sparse."""
    pooled = (shares[0] * sizes[0] + shares[1] * sizes[1]) / sum(sizes)
    statistic = float(((shares[0] - shares[1]) ** 2 / pooled).sum()) * sizes[0] * sizes[1] / sum(sizes)
    return chi_square_tail(statistic, len(pooled) - 1)


def chi_square_tail(statistic: float, freedom: int) -> float:
    if statistic <= 0 or not freedom:
        return 1.0
    half, odd = statistic / 2, freedom % 2
    powers = (k + odd / 2 for k in range(freedom // 2))
    series = sum(math.exp(power * math.log(half) - half - math.lgamma(power + 1)) for power in powers)
    return min(1.0, series + odd * math.erfc(math.sqrt(half)))
