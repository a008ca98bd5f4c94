"""How much less rows tell when they come in clusters, such as requests or users, than when they are independent."""

import math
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


class ClusterTotals(NamedTuple):
    """A score in two samples whose rows fall into the same numbered clusters. The first axis is the sample."""

    # By cluster.
    rows: np.ndarray
    sums: np.ndarray
    # The sum of the rows' squared scores.
    squares: np.ndarray

    @classmethod
    def of(cls, clusters: Iterable[np.ndarray], count: int, scores: Iterable[np.ndarray]) -> "ClusterTotals":
        """Rows whose score is NaN are left out."""
        rows, sums, squares = [], [], []
        for numbers, own in zip(clusters, scores, strict=True):
            counted = ~np.isnan(own)
            numbers, own = (numbers, own) if counted.all() else (numbers[counted], own[counted])
            rows.append(np.bincount(numbers, minlength=count))
            sums.append(np.bincount(numbers, own, count))
            squares.append(np.square(own).sum())
        return cls(np.array(rows, float), np.array(sums), np.array(squares))

    def added_variance(self, steadiness: float) -> np.ndarray:
        """Returns what clustering adds to each sample's 1 / rows, in the variance of the difference of the means.

        Clusters that are in both samples cancel out, so far as their scores correlate between them (`steadiness`).
        """
        rows = np.maximum(self.rows.sum(axis=1), 1)
        same_cluster = (self.rows * (self.rows - 1)).sum(axis=1) / rows**2
        if not same_cluster.any():
            return np.zeros(2)
        across = float(self.rows.prod(axis=0).sum() / rows.prod())
        uncancelled = max(1 - 2 * steadiness * across / same_cluster.sum(), 0)
        # Kish's formula misses one large cluster with a rare score, which the observed design effect does not.
        means = self.sums.sum(axis=1) / rows
        row_squares = (self.squares - means**2 * rows).round(9)
        cluster_squares = ((self.sums - means[:, None] * self.rows) ** 2).sum(axis=1)
        observed = (np.array(list(map(design_effect, cluster_squares, row_squares))) - 1) / rows
        return np.asarray(np.maximum(self.intraclass_correlation() * same_cluster, observed) * uncancelled)

    def intraclass_correlation(self) -> float:
        """Returns the estimate from an analysis of variance, raised by two standard errors for few clusters' sake."""
        rows, clusters = np.maximum(self.rows.sum(axis=1), 1), np.count_nonzero(self.rows, axis=1)
        explained = float((self.sums**2 / np.maximum(self.rows, 1)).sum())
        within, between = self.squares.sum() - explained, explained - float((self.sums.sum(axis=1) ** 2 / rows).sum())
        freedom = int(np.maximum(clusters - 1, 0).sum())
        if within <= 1e-9 * self.squares.sum() or not freedom:
            return 1.0
        ratio = between / freedom / (within / (self.rows.sum() - clusters.sum())) * (1 + 2 * math.sqrt(2 / freedom))
        typical_size = float((self.rows.sum(axis=1) - (self.rows**2).sum(axis=1) / rows).sum()) / freedom
        return float((ratio - 1) / (ratio - 1 + typical_size)) if ratio > 1 else 0.0

    def correlation_across(self) -> float:
        """Returns the correlation between the samples of the mean scores of the clusters that both have."""
        shared = self.rows.all(axis=0)
        if not shared.any():
            return 0.0
        rows = self.rows[:, shared]
        spread = np.cov(self.sums[:, shared] / rows, aweights=rows.prod(axis=0), bias=True)
        varies = np.diag(spread) > 1e-12
        return float(spread[0, 1] / math.sqrt(np.diag(spread).prod())) if varies.all() else float(not varies.any())


def adjusted_rand_index(first: np.ndarray, second: np.ndarray) -> float:
    """Returns how alike two numberings partition the same items: 1 for the same partition, near 0 by chance."""
    if len(first) < 2:
        return float(len(first))

    def together(codes: np.ndarray) -> float:
        counts = np.unique(codes, return_counts=True)[1]
        return float((counts * (counts - 1)).sum()) / len(codes) / (len(codes) - 1)

    one, other, jointly = together(first), together(second), together(first * (second.max() + 1) + second)
    room = (one + other) / 2 - one * other
    return (jointly - one * other) / room if room else 1.0
