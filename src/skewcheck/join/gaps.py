"""Where a side's unmatched rows gather: an hour that the other side lacks, or a segment that it filters out."""

import datetime as dt
from collections.abc import Sequence
from typing import NamedTuple

import polars as pl

from skewcheck.join.joined import Joined
from skewcheck.join.period import FIRST_REAL, LAST_REAL
from skewcheck.join.rows import FALLBACK, REQUEST, Rows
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
    """The hours, or the values of one column, in which far more rows are unmatched than elsewhere.

    A sensitive column has neither `hours` nor `values`.
    """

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
    """Returns the hours or the segment that best account for a side's unmatched rows, if any stand out.

    A row with a null in its key counts as unmatched, and as a request of its own.
    """
    own, engine, time = getattr(joined, side), joined.engine, joined.rules.time
    if own.counts.unmatched + own.counts.null_key < FEWEST_ROWS:
        return None
    groups = {name: engine.dialect.quote(name) for name in _segments(joined, side)}
    if time and time in own.unique.types:
        column = engine.dialect.quote(time)
        hour = f"cast(floor({column} / {_HOUR}) as bigint) * {_HOUR}"
        groups = {time: f"case when {column} between {FIRST_REAL} and {LAST_REAL} then {hour} end"} | groups
    if not groups:
        return None
    unpaired = (
        f"select {engine.dialect.names([REQUEST, *groups])} from {joined.unmatched(side).select([REQUEST, *groups])} t"
    )
    if own.counts.null_key:
        unpaired += f" union all {_with_null_key(own.logged, joined.key, list(groups))}"
    lonely = engine.store(unpaired, "unmatched")

    def counted(name: str) -> pl.DataFrame:
        group = f"select {groups[name]} as value"
        every = f"{group} from {own.unique.select([name])} t union all {group} from {lonely} where {REQUEST} is null"
        rows = engine.fetch(f"select value, count(*) as n from ({every}) t group by 1")
        requests = f"count(distinct {REQUEST}) + count(*) - count({REQUEST})"
        lost = engine.fetch(f"{group}, count(*) as lost, {requests} as requests from {lonely} group by 1")
        both = rows.join(lost, "value", "left", nulls_equal=True).with_columns(pl.col("lost", "requests").fill_null(0))
        return joined.typed(both, {"value": name})

    gaps = [
        _gap(side, name, counts, name == time)
        for name, counts in zip(groups, engine.each(counted, groups), strict=True)
    ]
    best = min(filter(None, gaps), key=lambda gap: (private.hides(gap.column), gap.share_elsewhere), default=None)
    return best._replace(hours=[], values=[]) if best and private.hides(best.column) else best


def _with_null_key(logged: Rows, key: Sequence[str], names: Sequence[str]) -> str:
    """Returns a query for a null request and these columns, of the scored rows that have a null in their key."""
    # Offline's rows are given a variant only later.
    key, known = ([name for name in wanted if name in logged.types] for wanted in (key, names))
    rows = logged.where(f"not ({logged.all_present(key)})", key)
    rows = rows.where(f"not {FALLBACK}", [FALLBACK]) if FALLBACK in rows.types else rows
    columns = (logged.dialect.quote(name) if name in known else "null" for name in names)
    return f"select null, {', '.join(columns)} from {rows.select(known)} t"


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
