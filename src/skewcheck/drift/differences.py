"""The ways in which a column can differ between two populations: how large each is, and how unlikely by chance."""

import math
from dataclasses import dataclass, replace

import numpy as np

from skewcheck.common.text import number, percent
from skewcheck.drift.column import MISSING, Both, Column, both
from skewcheck.drift.design import Design
from skewcheck.drift.lumps import sizes_for_a_value, sizes_for_ks
from skewcheck.stats.significance import Sizes, ks_p_value, mix_p_value, share_p_value

# The gap in cumulative or plain shares that a shift of a fifth of a standard deviation leaves.
LARGE_GAP = 0.08
LARGE_GAP_IN_MISSING = 0.02
# Cohen's h, under which 0 against 1% is as large as 50% against 60%.
LARGE_H = 0.2
LARGE_VARIATION = 0.1
# The least share that can reach LARGE_H, and how many such values are tested.
COMMON_VALUE, VALUES_TESTED = 0.01, 3
ROWS_IN_A_BIN = 10
# With many bins, a design effect that is slightly too low would make any mix look sure.
MIX_MARGIN, SCORINGS = 0.75, 3


@dataclass(frozen=True)
class Difference:
    statistic: str
    effect: float
    large: bool
    p_value: float
    # The p-value if the sides had nothing in common.
    least_p_value: float
    sizes: Sizes
    # A clause that quotes no cell.
    reason: str
    # False where every row of both sides is alike.
    at_stake: bool = True
    # The p-value if lumps in the column are taken for the work of a few busy users.
    p_value_in_lumps: float = 0.0


def flag_difference(statistic: str, state: str, flags: Both, design: Design) -> Difference:
    """The share of rows that are in some `state`, such as "missing"."""
    shares = float(flags[0].mean()), float(flags[1].mean())
    sizes = design.sizes(flags)
    reason = f"it is {state} on {percent(shares[1])} of serving rows and {percent(shares[0])} of offline rows"
    return _share_difference(statistic, shares, sizes, LARGE_GAP_IN_MISSING, reason)


def value_differences(column: Column, noun: str, design: Design) -> list[Difference]:
    """Over the non-missing values. `noun` is what the column holds, such as "values" or "lengths"."""
    if not column.present.all():
        return []
    steadiness = design.steadiness(column)
    sizes = design.sizes(column.ranks(), steadiness)
    common = _common_values(column, noun, design, steadiness)
    if not column.ordered:
        if len(column.values) <= 2:
            return common
        sizes = _sizes_over_categories(column, design, steadiness, sizes)
        return [*common, _mix(column, sizes), _unseen(column, sizes)]
    found = [_ks("ks", column, noun, sizes), *common]
    if rest := _less_usual(column):
        sizes = design.sizes(rest.ranks(), steadiness)
        found.append(_ks("ks_of_rest", rest, f"{noun} other than the commonest", sizes))
    return found


def may_be_large(column: Column) -> bool:
    """Whether its values or missing rate could differ by much, which is far quicker to tell than to test."""
    missing = 1 - column.present / [len(codes) for codes in column.codes]
    common = column.shares[:, column.shares.max(axis=0) >= COMMON_VALUE]
    if _is_large(missing, LARGE_GAP_IN_MISSING) or _is_large(common, LARGE_GAP):
        return True
    if not column.ordered:
        return bool(np.abs(column.shares[0] - column.shares[1]).sum() / 2 >= LARGE_GAP)
    parts = filter(None, [column, _less_usual(column)])
    return any(np.abs(np.cumsum(part.shares[0] - part.shares[1])).max(initial=0) >= LARGE_GAP for part in parts)


def _less_usual(column: Column) -> Column | None:
    """A feature that is mostly 0 keeps a small KS distance whatever happens to its other values."""
    usual = np.flatnonzero(column.shares.min(axis=0) > 0.5)
    return rest if len(usual) and len(column.values) > 2 and (rest := column.without(usual)).present.all() else None


def _ks(statistic: str, column: Column, noun: str, sizes: Sizes) -> Difference:
    gaps = np.cumsum(column.shares[0] - column.shares[1])
    higher, lower = max(float(gaps.max()), 0), max(-float(gaps.min()), 0)
    ks = min(max(higher, lower), 1.0)
    way = "spread differently" if min(higher, lower) > ks / 2 else "higher" if higher > lower else "lower"
    reason = f"its {noun} are {way} in serving (KS distance {number(ks, 2)})"
    found = Difference(statistic, ks, ks >= LARGE_GAP, ks_p_value(ks, sizes), ks_p_value(1, sizes), sizes, reason)
    return replace(found, p_value_in_lumps=ks_p_value(ks, sizes_for_ks(column, sizes))) if found.large else found


def _share_difference(
    statistic: str, shares: tuple[float, float], sizes: Sizes, large_gap: float, reason: str
) -> Difference:
    gap, large = abs(shares[1] - shares[0]), _is_large(np.array(shares), large_gap)
    least = share_p_value((0, 1), sizes)
    return Difference(statistic, gap, large, share_p_value(shares, sizes), least, sizes, reason, 0 < sum(shares) < 2)


def _is_large(shares: np.ndarray, large_gap: float) -> bool:
    return bool(((np.abs(shares[1] - shares[0]) >= large_gap) | (_cohens_h(shares) >= LARGE_H)).any())


def _cohens_h(shares: np.ndarray) -> np.ndarray:
    angles = 2 * np.arcsin(np.sqrt(np.minimum(shares, 1)))
    return np.asarray(np.abs(angles[0] - angles[1]))


def _common_values(column: Column, noun: str, design: Design, steadiness: list[float]) -> list[Difference]:
    """The value whose share has moved most surely: a category, or a default among numbers."""
    codes = np.flatnonzero(column.shares.max(axis=0) >= COMMON_VALUE)
    moved = _cohens_h(column.shares[:, codes])
    # Either of two values says the same as the other.
    choices = 1 if len(column.values) == 2 else len(codes)
    found: list[Difference] = []
    for place in np.argsort(-moved, kind="stable")[: min(choices, VALUES_TESTED)]:
        if found and moved[place] < LARGE_H * 0.8:
            break
        shares = float(column.shares[0, codes[place]]), float(column.shares[1, codes[place]])
        own = design.sizes(column.holds(codes[place]), steadiness)
        reason = (
            f"one of its {noun} is on {percent(shares[1])} of serving rows and {percent(shares[0])} of offline rows"
        )
        found.append(_share_difference("value_share", shares, own, LARGE_GAP, reason))
        if abs(shares[1] - shares[0]) < LARGE_GAP and moved[place] >= LARGE_H:
            in_lumps = share_p_value(shares, sizes_for_a_value(column, int(codes[place]), own))
            found[-1] = replace(found[-1], p_value_in_lumps=in_lumps * choices)
    surest = sorted(found, key=lambda d: (not d.large, max(d.p_value, d.p_value_in_lumps)))[:1]
    return [replace(d, p_value=d.p_value * choices, least_p_value=d.least_p_value * choices) for d in surest]


def _sizes_over_categories(column: Column, design: Design, steadiness: list[float], sizes: Sizes) -> Sizes:
    """Categories have no order, and groups may favour some in a way that one scoring of them does not show."""
    scorings = np.random.default_rng(0).random((SCORINGS, len(column.values) + 1))
    scorings[:, MISSING] = np.nan
    found = [design.sizes(both(scores[codes] for codes in column.codes), steadiness) for scores in scorings]
    offline, serving = np.min([sizes, *found], axis=0) * MIX_MARGIN
    return float(offline), float(serving)


def _mix(column: Column, sizes: Sizes) -> Difference:
    """Many categories that each move a little. Rare ones are binned in a shuffled order.

    In order of frequency, those that chance put on one side only would share a bin.
    """
    pooled = np.average(column.shares, axis=0, weights=sizes)
    shuffled = np.random.default_rng(0).permutation(len(pooled))
    order = shuffled[np.argsort(pooled[shuffled] * min(sizes) >= ROWS_IN_A_BIN, kind="stable")]
    reached, starts = np.cumsum(np.append(0, pooled[order])) * min(sizes), [0]
    while (end := int(np.searchsorted(reached, reached[starts[-1]] + ROWS_IN_A_BIN))) < len(order):
        starts.append(end)
    if len(starts) > 1 and reached[-1] - reached[starts[-1]] < ROWS_IN_A_BIN:
        starts.pop()
    shares = np.add.reduceat(column.shares[:, order], starts, axis=1)
    chance = np.sqrt(np.average(shares, axis=0, weights=sizes) * (1 / sizes[0] + 1 / sizes[1]) * 2 / math.pi).sum() / 2
    variation = float(np.abs(shares[0] - shares[1]).sum() / 2)
    large = variation**2 - chance**2 >= LARGE_VARIATION**2
    reason = f"its mix of categories differs: {percent(variation)} of rows would have to change to match offline"
    return Difference("total_variation", variation, bool(large), mix_p_value(shares, sizes), 1.0, sizes, reason)


def _unseen(column: Column, sizes: Sizes) -> Difference:
    """Serving's categories that offline lacks, against the share that a long tail leaves unseen by chance."""
    share = min(float(column.shares[1][column.counts[0] == 0].sum()), 1.0)
    rows = column.shares[0] * sizes[0] + column.shares[1] * sizes[1]
    # Halved, since a category's rows may come from fewer and busier users than is typical.
    all_in_serving = (sizes[1] / sum(sizes)) ** np.maximum(rows / 2, 1)
    expected = min(float((rows * all_in_serving).sum()) / sizes[1], share)
    reason = f"{percent(share)} of its served values are categories that offline does not hold"
    found = _share_difference("unseen_rate", (expected, share), sizes, LARGE_GAP, reason)
    return replace(found, large=found.effect >= LARGE_GAP)
