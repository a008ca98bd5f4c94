"""How many independent rows a sample is worth, when rows come in groups such as users.

Rows of one group that correlate by r add r times the chance that two rows share a group to the variance of a mean.
That is Kish's design effect, here with r estimated for each figure and the worst grouping taken.
"""

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from skewcheck.drift.column import MISSING, Both, Column
from skewcheck.stats.significance import Sizes

# Groups on both sides cancel out only where their values agree between the sides at least this well.
STEADY = 0.9
# A correlation is taken this many standard errors above its estimate, since few groups give a poor one.
CAUTION = 2


class Design:
    """The groupings of two samples. A row whose group is missing stands alone."""

    def __init__(self, groupings: Sequence[Column]) -> None:
        self._groups = [_numbered(grouping) for grouping in groupings]
        self._crossed = [
            (one, other)
            for one, other in itertools.combinations(range(len(groupings)), 2)
            if overlap(groupings[one], groupings[other]) < 0.5
        ]

    def steadiness(self, column: Column) -> list[float]:
        """For each grouping, how far groups keep their place or category between the sides, however it is spelt."""
        if column.ordered:
            ranks = column.ranks()
            return [_correlation_across(_Totals.of(groups, ranks)) for groups in self._groups]
        return [_agreement_across(groups, column) for groups in self._groups]

    def sizes(self, scores: Both, steadiness: Sequence[float] | None = None) -> Sizes:
        """What each side is worth for the mean of `scores`, which are NaN on rows that do not count."""
        added = [np.zeros(2)]
        for place, groups in enumerate(self._groups):
            totals = _Totals.of(groups, scores)
            steady = steadiness[place] if steadiness else _correlation_across(totals)
            added.append(_added_variance(totals, steady if steady >= STEADY else 0))
        # Users and items, say, each add their own part; sessions within users would count the same part twice.
        added += [added[one + 1] + added[other + 1] for one, other in self._crossed]
        rows = np.maximum([np.count_nonzero(~np.isnan(side)) for side in scores], 1)
        offline, serving = 1 / (1 / rows + np.max(added, axis=0))
        return float(offline), float(serving)


def overlap(one: Column, other: Column) -> float:
    """The share of the finer grouping's pairs of rows that the coarser one also puts together."""
    return float(one.with_(other).ties_within.sum() / max(min(one.ties_within.sum(), other.ties_within.sum()), 1e-300))


@dataclass(frozen=True)
class _Groups:
    numbers: Both
    count: int


def _numbered(grouping: Column) -> _Groups:
    numbers = np.concatenate(grouping.codes)
    alone = numbers == MISSING
    numbers[alone] = len(grouping.values) + np.arange(alone.sum())
    cut = len(grouping.codes[0])
    return _Groups((numbers[:cut], numbers[cut:]), int(numbers.max()) + 1)


@dataclass(frozen=True)
class _Totals:
    """By side and group."""

    rows: np.ndarray
    sums: np.ndarray
    squares: np.ndarray

    @classmethod
    def of(cls, groups: _Groups, scores: Both) -> "_Totals":
        rows, sums, squares = [], [], []
        for numbers, side in zip(groups.numbers, scores, strict=True):
            counted = ~np.isnan(side)
            numbers, side = (numbers, side) if counted.all() else (numbers[counted], side[counted])
            rows.append(np.bincount(numbers, minlength=groups.count))
            sums.append(np.bincount(numbers, side, groups.count))
            squares.append(np.square(side).sum())
        return cls(np.array(rows, float), np.array(sums), np.array(squares))


def _added_variance(totals: _Totals, steady: float) -> np.ndarray:
    rows = np.maximum(totals.rows.sum(axis=1), 1)
    together = (totals.rows * (totals.rows - 1)).sum(axis=1) / rows**2
    if not together.any():
        return np.zeros(2)
    across = float((totals.rows[0] * totals.rows[1]).sum() / rows.prod())
    uncancelled = max(1 - 2 * steady * across / together.sum(), 0)
    # One busy user's rare value leaves the correlation low, so the groups' own sums are consulted too.
    means = totals.sums.sum(axis=1) / rows
    spread = totals.squares - means**2 * rows
    of_sums = ((totals.sums - means[:, None] * totals.rows) ** 2).sum(axis=1)
    seen = np.where(spread > 1e-9, (of_sums / np.maximum(spread, 1e-9) - 1) / rows, 0)
    return np.asarray(np.maximum(_correlation_within(totals) * together, seen) * uncancelled)


def _correlation_within(totals: _Totals) -> float:
    """The intraclass correlation, by analysis of variance within each side."""
    rows, groups = np.maximum(totals.rows.sum(axis=1), 1), np.count_nonzero(totals.rows, axis=1)
    explained = float((totals.sums**2 / np.maximum(totals.rows, 1)).sum())
    within, between = totals.squares.sum() - explained, explained - float((totals.sums.sum(axis=1) ** 2 / rows).sum())
    freedom = int(np.maximum(groups - 1, 0).sum())
    if within <= 1e-9 * totals.squares.sum() or not freedom:
        return 1.0
    ratio = between / freedom / (within / (totals.rows.sum() - groups.sum())) * (1 + CAUTION * math.sqrt(2 / freedom))
    typical_size = float((totals.rows.sum(axis=1) - (totals.rows**2).sum(axis=1) / rows).sum()) / freedom
    return float((ratio - 1) / (ratio - 1 + typical_size)) if ratio > 1 else 0.0


def _correlation_across(totals: _Totals) -> float:
    shared = totals.rows.all(axis=0)
    if not shared.any():
        return 0.0
    rows = totals.rows[:, shared]
    spread = np.cov(totals.sums[:, shared] / rows, aweights=rows.prod(axis=0), bias=True)
    varies = np.diag(spread) > 1e-12
    return float(spread[0, 1] / math.sqrt(np.diag(spread).prod())) if varies.all() else float(not varies.any())


def _agreement_across(groups: _Groups, column: Column) -> float:
    """The adjusted Rand index of the two sides' categories, over the groups that both have."""
    held = np.full((2, groups.count), MISSING)
    for side, (numbers, codes) in enumerate(zip(groups.numbers, column.codes, strict=True)):
        held[side, numbers] = codes
    offline, serving = held[:, (held != MISSING).all(axis=0)]
    if len(offline) < 2:
        return float(len(offline))

    def alike(codes: np.ndarray) -> float:
        counts = np.unique(codes, return_counts=True)[1]
        return float((counts * (counts - 1)).sum()) / len(codes) / (len(codes) - 1)

    first, second, jointly = alike(offline), alike(serving), alike(offline * len(column.values) + serving)
    room = (first + second) / 2 - first * second
    return (jointly - first * second) / room if room else 1.0
