"""Finding the users, or other groups of rows, that nobody declared.

Their sign is that rows tie with rows of their own side more often than with the other's. A recoded or rescaled
feature shows that sign too, so each rule here also says how such a feature is kept from explaining itself away.
"""

from collections.abc import Mapping, Sequence

import numpy as np
import polars as pl

from skewcheck.drift.column import MISSING, Column
from skewcheck.drift.design import overlap

MOST_GROUPINGS = 6
# Fewer values than this are more likely categories than users, unless each has few rows or other columns concur.
FEW_GROUPS, FEW_ROWS_EACH, WITNESSES = 20, 50, 3
# Among this many groups, a small surplus of ties is enough: the same users, more or less active.
MANY_GROUPS, SMALL_SURPLUS = 100, 1.15
# A value this many times as common as the next is a default, and not somebody's own.
DEFAULT_STANDS_OUT, USUAL_DEFAULTS = 8, (0, -1)
PROBES, SEARCHED_ROWS, SEARCHED_COLUMNS, SEARCHES = 32, 5000, 200, 3


def evident_groupings(columns: Mapping[str, Column]) -> list[Column]:
    """Rows that share a measurement too fine to be shared by chance, or a whole profile of coarse ones."""
    tied = [column for column in columns.values() if column.ties_within.any()]
    fine = [_less_defaults(column) for column in tied if column.ordered and not _is_stepped(column)]
    fine = [column for column in fine if _has_surplus_ties(column) and not _is_rescaled(column)]
    found = [column for column in fine if _are_plausible_groups(column, witnesses=len(fine))]
    coarse = [column for column in tied if len(column.values) > 1 and column.ties_within.min() < 2 * column.ties_across]
    return found + _profiles(coarse[:SEARCHED_COLUMNS])


def distinct_groupings(groupings: Sequence[Column], known: Sequence[Column] = ()) -> list[Column]:
    """The coarsest few, less those that say the same as another."""
    kept: list[Column] = []
    for grouping in sorted(groupings, key=lambda column: -column.ties_within.sum()):
        if len(kept) == MOST_GROUPINGS or not grouping.ties_within.any():
            break
        if not any(same_groups(grouping, other) for other in (*known, *kept)):
            kept.append(grouping)
    return kept


def same_groups(one: Column, other: Column) -> bool:
    if not np.allclose(one.ties_within, other.ties_within, rtol=0.2, atol=0):
        return False
    shared_alike = abs(one.ties_across - other.ties_across) <= 0.1 * one.ties_within.sum()
    return bool(shared_alike) and overlap(one, other) > 0.9


def _has_surplus_ties(column: Column) -> bool:
    within, across = column.ties_within, column.ties_across
    if column.distinct.min() < FEW_GROUPS:
        return bool(within.min() > 2 * across)
    return bool(within.max() > across * (SMALL_SURPLUS if within.max() * MANY_GROUPS < 1 else 2))


def _are_plausible_groups(column: Column, witnesses: int) -> bool:
    small = (column.present <= FEW_ROWS_EACH * column.distinct).all()
    return bool(column.distinct.min() >= FEW_GROUPS or small or witnesses >= WITNESSES)


def _less_defaults(column: Column) -> Column:
    usual = np.isin(column.values.cast(pl.Float64).to_numpy(), USUAL_DEFAULTS)
    return _less_outstanding(column.without(np.flatnonzero(usual)))


def _less_outstanding(column: Column) -> Column:
    defaults = []
    for counts in column.counts:
        runner_up, most = np.partition(np.append(counts, 1), -2)[-2:]
        if most > DEFAULT_STANDS_OUT * max(runner_up, 1):
            defaults.append(counts.argmax())
    return column.without(np.array(defaults)) if defaults else column


def _is_stepped(column: Column) -> bool:
    """Counts and ratings fill a scale of even steps, so they tie by nature."""
    for side in range(2):
        with np.errstate(invalid="ignore", over="ignore"):
            steps = np.diff(column.held_by(side).cast(pl.Float64).to_numpy())
            if len(steps) > 1 and np.count_nonzero(steps <= steps.min() * (1 + 1e-4)) > len(steps) / 2:
                return True
    return False


def _is_rescaled(column: Column) -> bool:
    """Whether serving's values are offline's own, times a factor and plus an offset."""
    offline, serving = (column.held_by(side).cast(pl.Float64).to_numpy() for side in range(2))
    if len(offline) != len(serving) or len(offline) < 2 or np.array_equal(offline, serving):
        return False
    with np.errstate(all="ignore"):
        if len(offline) == 2:
            return bool(np.isclose(offline[0] * serving[1], offline[1] * serving[0], atol=0))
        offline, serving = ((side - side[0]) / (side[-1] - side[0]) for side in (offline, serving))
        return bool(np.allclose(offline, serving, atol=1e-6))


def _profiles(columns: list[Column]) -> list[Column]:
    """Rows that agree in all of the columns that describe a user, if there are such columns."""
    if len(columns) < WITNESSES:
        return []
    columns = _kept_by_lookalikes(columns)
    if len(columns) < WITNESSES:
        return []
    random = np.random.default_rng(0)
    parts = [random.integers(2**53, size=len(c.values) + 1)[np.concatenate(c.codes)] for c in columns]
    cut = len(columns[0].codes[0])

    def profile_of(sums: np.ndarray) -> Column:
        return _less_outstanding(Column.of(pl.Series(sums[:cut]), pl.Series(sums[cut:])))

    def surplus(profile: Column) -> float:
        return float(profile.ties_within.mean() - profile.ties_across) if _has_surplus_ties(profile) else 0.0

    sums = np.sum(parts, axis=0)
    best = profile_of(sums)
    if surplus(best) <= 0:
        return []
    # A column that varies within users may have crept in, and would split them.
    for part in parts:
        if surplus(wider := profile_of(sums - part)) > 1.05 * surplus(best):
            sums, best = sums - part, wider
    return [best] if _are_plausible_groups(best, witnesses=len(columns) // WITNESSES) else []


def _kept_by_lookalikes(columns: list[Column]) -> list[Column]:
    """The columns in which a row and the row most like it nearly always agree.

    Each search weighs the columns by how well they did in the last, so that those which vary within users fade.
    """
    side = int(np.argmax(np.median([column.ties_within for column in columns], axis=0)))
    codes = np.array([column.codes[side][:SEARCHED_ROWS] for column in columns], np.int32)
    probes = np.arange(min(PROBES, codes.shape[1]))
    rows = len(columns[0].codes[side])
    chance = np.array(
        [
            np.where(own == MISSING, rows - column.present[side], column.counts[side][own]) / rows
            for column, own in zip(columns, codes[:, probes], strict=True)
        ]
    )
    agrees = [codes == codes[:, [probe]] for probe in probes]
    weights = np.ones(len(columns))
    for _ in range(SEARCHES):
        agreed = np.zeros(len(columns))
        for probe in probes:
            likeness = np.einsum("c,cr->r", (-np.log(chance[:, probe]) * weights).astype(np.float32), agrees[probe])
            likeness[probe] = -1
            agreed += agrees[probe][:, likeness.argmax()]
        expected = chance.sum(axis=1)
        beyond_chance = np.clip((agreed - expected) / np.maximum(len(probes) - expected, 1e-9), 0, 1)
        weights = beyond_chance**2
    return [column for column, score in zip(columns, beyond_chance, strict=True) if score > 0.75]
