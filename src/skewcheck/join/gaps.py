"""Where a side's unmatched rows gather: an hour that the other side lacks, or a segment that it filters out."""

import datetime as dt
from typing import NamedTuple

import polars as pl

from skewcheck.join.joined import Joined
from skewcheck.join.period import FIRST_REAL, LAST_REAL
from skewcheck.join.rows import REQUEST
from skewcheck.result.base import SideName, Value, as_value
from skewcheck.rules.sensitivity import Sensitivity
from skewcheck.stats.significance import UNLIKELY, binomial_llr

FEWEST_ROWS = 20
# A group's unmatched share must be this far above that of the other rows.
SMALLEST_EXCESS = 0.1
# Besides the declared segments, this many text columns with this few values are tried.
MOST_GUESSED, MOST_VALUES = 6, 50
_HEAD_ROWS = 10_000
_HOUR = 3_600_000_000


class Gap(NamedTuple):
    """The hours, or the values of one column, in which far more rows are unmatched than elsewhere."""

    side: SideName
    column: str
    # The starts of the hours, in order; empty for a segment.
    hours: list[dt.datetime]
    # The segment's values, those with most unmatched rows first.
    values: list[Value]
    unmatched: int
    rows: int
    share_elsewhere: float


def find_gap(joined: Joined, side: SideName, private: Sensitivity) -> Gap | None:
    """Returns the hours or the segment that best account for a side's unmatched rows, if any stand out."""
    own, engine, time = getattr(joined, side), joined.engine, joined.rules.time
    if own.counts.unmatched < FEWEST_ROWS:
        return None
    groups = {name: engine.dialect.quote(name) for name in _segments(joined, side)}
    if time and time in own.unique.types:
        column = engine.dialect.quote(time)
        hour = f"cast(floor({column} / {_HOUR}) as bigint) * {_HOUR}"
        groups = {time: f"case when {column} between {FIRST_REAL} and {LAST_REAL} then {hour} end"} | groups
    if not (groups := {name: sql for name, sql in groups.items() if not private.hides(name)}):
        return None
    lonely = engine.store(f"select * from {joined.unmatched(side).select([REQUEST, *groups])} t", "unmatched")

    def counted(name: str) -> pl.DataFrame:
        group = f"select {groups[name]} as value"
        rows = engine.fetch(f"{group}, count(*) as n from {own.unique.select([name])} t group by 1")
        lost = engine.fetch(
            f"{group}, count(*) as lost, count(distinct {REQUEST}) as requests from {lonely} group by 1"
        )
        both = rows.join(lost, "value", "left", nulls_equal=True).with_columns(pl.col("lost", "requests").fill_null(0))
        return joined.typed(both, {"value": name})

    gaps = [
        _gap(side, name, counts, name == time)
        for name, counts in zip(groups, engine.each(counted, groups), strict=True)
    ]
    return min(filter(None, gaps), key=lambda gap: gap.share_elsewhere, default=None)


def _segments(joined: Joined, side: SideName) -> list[str]:
    rules, rows = joined.rules, getattr(joined, side).unique
    declared = [
        name for name in (*rules.segments, rules.variant) if name and name in rows.types and not rows.types[name].nested
    ]
    texts = [n for n in rows.names if rows.types[n].kind == "text" and n not in declared and not rules.ignores(n)]
    # What only the log has describes the request, so it comes first.
    texts = sorted(texts, key=lambda name: name not in joined.columns.context)[: 10 * MOST_GUESSED]
    head = joined.engine.fetch(f"select * from {rows.select(texts)} t limit {_HEAD_ROWS}")
    return [*declared, *[name for name in texts if head[name].n_unique() <= MOST_VALUES][:MOST_GUESSED]]


def _gap(side: SideName, column: str, counts: pl.DataFrame, is_time: bool) -> Gap | None:
    """`counts` has each `value` with its `n` rows, and the `lost` ones with their number of `requests`."""
    all_rows, all_lost = int(counts["n"].sum()), int(counts["lost"].sum())

    def stands_out(rows: int, lost: int, requests: int) -> bool:
        if rows == all_rows:
            return False
        elsewhere = (all_lost - lost) / (all_rows - rows)
        # Twice as many are lost as elsewhere, or half as many are matched.
        is_large = lost / rows - elsewhere >= max(SMALLEST_EXCESS, min(elsewhere, (1 - elsewhere) / 2))
        # A request's rows are lost together, so requests are what is counted.
        return is_large and binomial_llr(requests, rows * requests / lost, all_lost / all_rows) >= UNLIKELY

    large = counts.filter(pl.col("lost") >= FEWEST_ROWS).sort("lost", "value", descending=[True, False])
    large = large.drop_nulls("value") if is_time else large
    found = large.filter(pl.Series([stands_out(*row) for row in large.drop("value").iter_rows()], dtype=pl.Boolean))
    if found.is_empty():
        return None
    rows, lost, values = int(found["n"].sum()), int(found["lost"].sum()), found["value"].to_list()
    hours, shown = (sorted(values), []) if is_time else ([], list(map(as_value, values)))
    return Gap(side, column, hours, shown, lost, rows, (all_lost - lost) / (all_rows - rows))
