"""Small statistics that need no SciPy, whose import would double a short run."""

import math

Z95 = 1.959963984540054


def wilson_interval(rate: float, trials: float, z: float = Z95) -> tuple[float, float]:
    """`trials` may be fractional: the number of independent rows that the data is worth."""
    pull = z * z / trials
    centre = (rate + pull / 2) / (1 + pull)
    reach = z * math.sqrt(rate * (1 - rate) / trials + pull / (4 * trials)) / (1 + pull)
    return 0.0 if rate == 0 else max(centre - reach, 0.0), 1.0 if rate == 1 else min(centre + reach, 1.0)


def excludes_zero(interval: tuple[float, float] | None) -> bool:
    return interval is not None and (interval[0] > 0 or interval[1] < 0)
