"""How much less rows tell when they come in clusters, such as requests or users, than when they are independent."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np


def design_effect(cluster_squares: float, row_squares: float) -> float:
    """Returns how many times clustering multiplies the variance of a mean: at least 1.

    Both arguments are sums of squared deviations from the mean: of each cluster's total, and of each row.
    """
    return max(cluster_squares / row_squares, 1.0) if row_squares > 0 else 1.0


def design_effect_of(deviations: np.ndarray, clusterings: Iterable[np.ndarray]) -> float:
    """Returns the largest design effect under any of the clusterings, each of which numbers the rows' clusters."""
    totals = (float(np.square(np.bincount(clusters, deviations)).sum()) for clusters in clusterings)
    return design_effect(max(totals, default=0), float(np.square(deviations).sum()))


class ClusterSums(NamedTuple):
    """Sums over clusters that each have n rows, of which m are hits. An engine can compute these in SQL."""

    number: int
    nn: float
    mm: float
    mn: float


def effective_sample_size(rate: float, rows: int, clusterings: Iterable[ClusterSums]) -> float:
    """Returns how many independent rows would measure a rate as precisely, under the worst of the clusterings."""
    if rate == 1:
        # No variance is seen, so each cluster counts once.
        return float(min([rows, *(sums.number for sums in clusterings)]))
    squares = (sums.mm - 2 * rate * sums.mn + rate**2 * sums.nn for sums in clusterings)
    return rows / design_effect(max(squares, default=0), rows * rate * (1 - rate))
