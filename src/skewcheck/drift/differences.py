"""The ways in which a column can differ between two populations: how large each is, and how unlikely by chance."""

import math
from dataclasses import dataclass, replace
from functools import lru_cache, partial
from typing import Any

import numpy as np

from skewcheck.common.sides import BySide
from skewcheck.compare.arrays import unique
from skewcheck.compare.sample import as_numbers
from skewcheck.compare.tally import Tally
from skewcheck.drift.clusterings import Clusterings
from skewcheck.drift.column import MISSING, OFFLINE, SERVING, CodedColumn
from skewcheck.result.feature import Direction, Measured
from skewcheck.stats.significance import Sizes, ks_p_value, mix_p_value, outlier_p_value, share_p_value

# The gap in cumulative or plain shares that a shift of a fifth of a standard deviation leaves.
LARGE_GAP = 0.08
LARGE_GAP_IN_MISSING = 0.02
# Cohen's h, under which 0 against 1% is as large as 50% against 60%.
LARGE_H = 0.2
LARGE_VARIATION = 0.1
# The least share that can reach LARGE_H, and how many such values are tested.
COMMON_VALUE, VALUES_TESTED = 0.01, 3
ROWS_IN_A_BIN = 10
# With many bins, a design effect that is slightly too low would make any mix significant.
MIX_MARGIN, SCORINGS = 0.75, 3
# A value is far outside a range when it is this many of the range's widths beyond it.
FAR_WIDTHS = 2
# How many of the most extreme values show the length of a tail.
TAIL_VALUES = 30
# Where those are all the same, it takes this many independent rows to show that there is no tail.
ROWS_FOR_A_BOUND = 100
_ENDS: list[tuple[int, Direction]] = [(1, "higher"), (-1, "lower")]


@dataclass(frozen=True)
class Difference:
    """One test. Its fields are as in `Drift`, before the p-value is corrected for the number of tests."""

    statistic: str
    effect: float
    large: bool
    p_value: float
    # The p-value if the sides had nothing in common.
    least_p_value: float
    sizes: Sizes
    of: Measured = "values"
    direction: Direction | None = None
    shares: BySide[float] | None = None
    value: Any = None
    # False where every row of both sides is alike, so that the test cannot raise a false alarm.
    at_stake: bool = True


def flag_difference(statistic: str, flags: BySide[np.ndarray], clusterings: Clusterings) -> Difference:
    """Returns the test of the share of rows with a flag, such as that of being missing."""
    rows = np.array(flags.map(len))
    shares = flags.map(lambda side: int(np.count_nonzero(side)) / len(side))
    sizes = clusterings.sizes(rows, lambda: flags.map(lambda side: side.astype(float)))
    return _share_difference(statistic, shares, sizes, LARGE_GAP_IN_MISSING)


def value_differences(column: CodedColumn, clusterings: Clusterings) -> list[Difference]:
    """Returns the tests of the non-missing values."""
    if not column.present.all():
        return []
    steadiness = clusterings.steadiness(column)
    common = _common_value(column, clusterings, steadiness)
    if not column.ordered and len(column.values) <= 2:
        return common
    sizes = clusterings.sizes(column.present, column.ranks, steadiness)
    if not column.ordered:
        sizes = _sizes_over_categories(column, clusterings, steadiness, sizes)
        return [*common, _mix(column, sizes), _unseen(column, sizes)]
    found = [_ks("ks", column, sizes), *common]
    if rest := _without_majority(column):
        found.append(_ks("ks_of_rest", rest, clusterings.sizes(rest.present, rest.ranks, steadiness)))
    return found


def default_id(column: CodedColumn, codes: np.ndarray) -> tuple[int, Difference] | None:
    """Returns the code and the test of the one of these ids whose share differs most between the sides.

    An id's share is known no better than the other side has ids, so that one busy user of few is not a default.
    """
    if not (len(codes) and column.present.all()):
        return None
    code = int(codes[_cohens_h(column.shares[:, codes]).argmax()])
    other = column.shares[:, code].argmin()
    ids = min(1 / float(np.square(column.shares[other]).sum()), float(column.present.min()))
    found = _share_difference("value_share", BySide(*column.shares[:, code].tolist()), (ids, ids), LARGE_GAP)
    return code, replace(found, value=column.values[code])


def out_of_range(tallies: BySide[Tally], sizes: Sizes, sampled_rows: int) -> tuple[Difference, float] | None:
    """Returns the test of serving's numbers that are far outside offline's range; None if there are none.

    With it comes the chance that offline's tail alone would give such values, however few they are.
    `sizes` are the effective sizes of the samples, of which offline's has `sampled_rows` values.
    """
    serving, offline = tallies.map(lambda tally: as_numbers(tally.values))
    low, high = float(offline.min()), float(offline.max())
    reach = FAR_WIDTHS * (high - low or max(abs(high), 1))
    if not (far := (serving < low - reach) | (serving > high + reach)).any():
        return None
    ordered, weights = tallies.offline.in_order()
    below, rows = weights.cumsum(), tallies.offline.present
    centre, ratio, ends = ordered[below.searchsorted(rows / 2)], tallies.serving.present / rows, []
    # One user may repeat a value, so the tail is read a cluster's rows apart, and each outlier counts once.
    steps = 0.5 + np.arange(TAIL_VALUES) * _cluster_rows(rows, sampled_rows, sizes[OFFLINE])
    outliers = unique(serving[far])
    for sign, direction in _ENDS:
        extremes = ordered.take(below.searchsorted(rows - steps if sign > 0 else steps), mode="clip")
        tail, beyond = (np.sort(away[away > 0]) for away in (sign * (extremes - centre), sign * (outliers - centre)))
        if len(beyond):
            is_bounded = len(tail) != 1 and len(unique(tail)) <= 1 and sizes[OFFLINE] >= ROWS_FOR_A_BOUND
            by_chance = 0.0 if is_bounded else outlier_p_value(tail, beyond, ratio)
            ends.append((by_chance, direction, tallies.serving.values[int((sign * serving).argmax())]))
    by_chance, direction, farthest = min(ends)
    share = float(tallies.serving.weights[far].sum()) / (tallies.serving.present + tallies.serving.missing)
    found = _share_difference("out_of_range", BySide(share, 0.0), sizes, LARGE_GAP)
    p_value = max(found.p_value, by_chance)
    return replace(found, p_value=p_value, least_p_value=1, direction=direction, value=farthest), by_chance


def _cluster_rows(rows: float, sampled: int, effective: float) -> float:
    """Returns the design effect of a whole side, whose clusters are larger than its sample's."""
    return 1 + max(sampled / effective - 1, 0) * rows / sampled


def may_be_large(column: CodedColumn) -> bool:
    """Returns whether its values or missing rate could differ by much, which is far quicker to tell than to test."""
    missing = 1 - column.present / column.rows
    common = column.shares[:, column.shares.max(axis=0) >= COMMON_VALUE]
    for shares, large_gap in ((missing, LARGE_GAP_IN_MISSING), (common, LARGE_GAP)):
        if (np.abs(_gaps(shares)) >= large_gap).any() or (_cohens_h(shares) >= LARGE_H).any():
            return True
    if not column.ordered:
        return bool(np.abs(_gaps(column.shares)).sum() / 2 >= LARGE_GAP)
    parts = filter(None, [column, _without_majority(column)])
    return any(np.abs(np.cumsum(_gaps(part.shares))).max(initial=0) >= LARGE_GAP for part in parts)


def _gaps(shares: np.ndarray) -> np.ndarray:
    return np.asarray(shares[OFFLINE] - shares[SERVING])


def _cohens_h(shares: np.ndarray) -> np.ndarray:
    return np.asarray(np.abs(_gaps(2 * np.arcsin(np.sqrt(np.minimum(shares, 1))))))


def _without_majority(column: CodedColumn) -> CodedColumn | None:
    """Returns the column less a value that most rows of both sides hold, which would keep any KS distance small."""
    majority = np.flatnonzero(column.shares.min(axis=0) > 0.5)
    if len(majority) and len(column.values) > 2 and (rest := column.without(majority[0])).present.all():
        return rest
    return None


def _ks(statistic: str, column: CodedColumn, sizes: Sizes) -> Difference:
    gaps = _gaps(column.shares).cumsum()
    higher, lower = max(float(gaps.max()), 0), max(-float(gaps.min()), 0)
    ks = min(max(higher, lower), 1.0)
    way: Direction = "spread" if min(higher, lower) > ks / 2 else "higher" if higher > lower else "lower"
    return Difference(statistic, ks, ks >= LARGE_GAP, ks_p_value(ks, sizes), ks_p_value(1, sizes), sizes, direction=way)


def _share_difference(statistic: str, shares: BySide[float], sizes: Sizes, large_gap: float) -> Difference:
    gap = abs(shares.serving - shares.offline)
    large = gap >= large_gap or (gap > 0 and bool(_cohens_h(np.array(shares)) >= LARGE_H))
    p_value, least = share_p_value(shares, sizes), share_p_value((1, 0), sizes)
    return Difference(statistic, gap, large, p_value, least, sizes, shares=shares, at_stake=0 < sum(shares) < 2)


def _common_value(column: CodedColumn, clusterings: Clusterings, steadiness: list[float]) -> list[Difference]:
    """Returns the test of the value whose share has moved most surely: a category, or a default among numbers."""
    codes = np.flatnonzero(column.shares.max(axis=0) >= COMMON_VALUE)
    if not len(codes):
        return []
    shares = column.shares[:, codes]
    moved = _cohens_h(shares)
    # Of values that moved alike, the one that serving gained is the likelier default.
    order = np.lexsort((_gaps(shares), -moved.round(9)))
    # Either of two values says the same as the other.
    choices = 1 if len(column.values) == 2 else len(codes)
    found: list[tuple[Difference, int]] = []
    for place in order[: min(choices, VALUES_TESTED)]:
        if found and moved[place] < LARGE_H * 0.8:
            break
        sizes = clusterings.sizes(column.present, partial(column.holds, codes[place]), steadiness)
        own = BySide(*shares[:, place].tolist())
        found.append((_share_difference("value_share", own, sizes, LARGE_GAP), int(codes[place])))
    surest, code = min(found, key=lambda each: (not each[0].large, each[0].p_value))
    p_value, least = surest.p_value * choices, surest.least_p_value * choices
    return [replace(surest, p_value=p_value, least_p_value=least, value=column.values[code])]


def _sizes_over_categories(
    column: CodedColumn, clusterings: Clusterings, steadiness: list[float], sizes: Sizes
) -> Sizes:
    """Returns the least sizes under a few random scorings of the categories, since clusters may favour any of them."""

    def scores(seed: int) -> BySide[np.ndarray]:
        scoring = np.random.default_rng(seed).random(len(column.values) + 1)
        scoring[MISSING] = np.nan
        return column.codes.map(scoring.take)

    found = [clusterings.sizes(column.present, partial(scores, seed), steadiness) for seed in range(SCORINGS)]
    serving, offline = (min(side) * MIX_MARGIN for side in zip(sizes, *found, strict=True))
    return serving, offline


@lru_cache(64)
def _shuffled(count: int) -> np.ndarray:
    return np.random.default_rng(0).permutation(count)


def _mix(column: CodedColumn, sizes: Sizes) -> Difference:
    """Returns the test of many categories that each move a little.

    Rare ones are binned in a shuffled order. In order of frequency, those that chance put on one side only would
    share a bin.
    """
    weights = np.array(sizes) / sum(sizes)
    pooled = weights @ column.shares
    shuffled = _shuffled(len(pooled))
    order = shuffled[np.argsort(pooled[shuffled] * min(sizes) >= ROWS_IN_A_BIN, kind="stable")]
    reached, starts = np.cumsum(np.append(0, pooled[order])) * min(sizes), [0]
    while (end := int(reached.searchsorted(reached[starts[-1]] + ROWS_IN_A_BIN))) < len(order):
        starts.append(end)
    if len(starts) > 1 and reached[-1] - reached[starts[-1]] < ROWS_IN_A_BIN:
        starts.pop()
    shares = np.add.reduceat(column.shares[:, order], starts, axis=1)
    by_chance = np.sqrt(weights @ shares * (1 / sizes[SERVING] + 1 / sizes[OFFLINE]) * 2 / math.pi).sum() / 2
    variation = float(np.abs(_gaps(shares)).sum() / 2)
    large = variation**2 - by_chance**2 >= LARGE_VARIATION**2
    return Difference("total_variation", variation, bool(large), mix_p_value(shares, sizes), 1.0, sizes)


def _unseen(column: CodedColumn, sizes: Sizes) -> Difference:
    """Returns the test of serving's categories that offline lacks, against what a long tail leaves unseen by chance."""
    share = min(float(column.shares[SERVING][column.counts[OFFLINE] == 0].sum()), 1.0)
    rows = np.array(sizes) @ column.shares
    # Halved, since a category's rows may come from fewer and busier users than is typical.
    all_in_serving = (sizes[SERVING] / sum(sizes)) ** np.maximum(rows / 2, 1)
    expected = min(float((rows * all_in_serving).sum()) / sizes[SERVING], share)
    found = _share_difference("unseen_rate", BySide(share, expected), sizes, LARGE_GAP)
    return replace(found, effect=share, large=found.effect >= LARGE_GAP, shares=None)
