"""The effective sizes of two samples whose rows come in clusters, such as users or requests."""

import itertools
from collections.abc import Callable, Sequence

import numpy as np

from skewcheck.common.sides import BySide
from skewcheck.drift.column import MISSING, CodedColumn
from skewcheck.stats.clusters import ClusterTotals, adjusted_rand_index
from skewcheck.stats.significance import Sizes

# Clusters that are on both sides cancel out only where their values agree between the sides at least this well.
STEADY = 0.9
# Each clustering costs a pass over every feature.
MOST_CLUSTERINGS = 8
# Two clusterings that overlap by more than the first are one; by less than the second, they are crossed.
SAME_OVERLAP, CROSSED_OVERLAP = 0.9, 0.5


class Clusterings:
    """The ways in which the samples' rows are clustered. A row whose cluster is missing stands alone."""

    def __init__(self, candidates: Sequence[CodedColumn]) -> None:
        """The first few of the `candidates` whose values repeat are used, less those that say the same as another."""
        kept: list[CodedColumn] = []
        for column in candidates:
            if len(kept) < MOST_CLUSTERINGS and column.ties.any() and not any(_same(column, each) for each in kept):
                kept.append(column)
        self._numbered = list(map(_numbered, kept))
        self._crossed = [
            (one, other)
            for one, other in itertools.combinations(range(len(kept)), 2)
            if kept[one].overlap(kept[other]) < CROSSED_OVERLAP
        ]

    def steadiness(self, column: CodedColumn) -> list[float]:
        """Returns, for each clustering, how well its clusters keep their rank or category between the sides."""
        if column.ordered and self._numbered:
            ranks = column.ranks()
            return [ClusterTotals.of(*each, ranks).correlation_across() for each in self._numbered]
        return [_category_agreement(*each, column) for each in self._numbered]

    def sizes(
        self, rows: np.ndarray, scores: Callable[[], BySide[np.ndarray]], steadiness: Sequence[float] | None = None
    ) -> Sizes:
        """Returns each side's effective size for the mean of `scores`, which are NaN on all but `rows` rows."""
        if self._numbered:
            found, added = scores(), []
            for place, each in enumerate(self._numbered):
                totals = ClusterTotals.of(*each, found)
                steady = steadiness[place] if steadiness else totals.correlation_across()
                added.append(totals.added_variance(steady if steady >= STEADY else 0))
            # Users and items each add their own part. Sessions within users would count one part twice.
            added += [added[one] + added[other] for one, other in self._crossed]
            rows = 1 / (1 / rows + np.max(added, axis=0))
        serving, offline = rows.tolist()
        return serving, offline


def _same(one: CodedColumn, other: CodedColumn) -> bool:
    alike = np.allclose(one.ties, other.ties, rtol=0.2, atol=0)
    # Both must also be shared between the sides, or not: a session's id is new each day, and its only user's is not.
    shared = [float(column.shares.prod(axis=0).sum()) for column in (one, other)]
    return alike and abs(shared[0] - shared[1]) <= 0.1 * one.ties.sum() and one.overlap(other) > SAME_OVERLAP


def _numbered(column: CodedColumn) -> tuple[BySide[np.ndarray], int]:
    """Returns each row's cluster, and the number of clusters."""
    numbers = np.concatenate(column.codes)
    alone = numbers == MISSING
    numbers[alone] = len(column.values) + np.arange(alone.sum())
    return BySide(*np.split(numbers, [len(column.codes.serving)])), int(numbers.max()) + 1


def _category_agreement(clusters: BySide[np.ndarray], count: int, column: CodedColumn) -> float:
    """Returns how alike the sides' categories partition the clusters that both have, however they are spelt."""
    held = np.full((2, count), MISSING)
    for side, (numbers, codes) in enumerate(zip(clusters, column.codes, strict=True)):
        held[side, numbers] = codes
    return adjusted_rand_index(*held[:, (held != MISSING).all(axis=0)])
