"""Candidate edits about what serving holds: an old version of a table, or only the recent events."""

from collections.abc import Iterator, Sequence
from functools import partial

import numpy as np
import polars as pl
from sqlglot import exp

from skewcheck.diagnose.context import DAY, HOUR
from skewcheck.diagnose.edits.candidates import (
    INEQUALITIES,
    Candidate,
    Family,
    Proposal,
    Target,
    candidate,
    conjuncts,
    interval,
    moment,
    proposals_for,
    timestamp,
)
from skewcheck.diagnose.edits.text import HOLE, Patch
from skewcheck.diagnose.edits.time_sql import (
    MONTH,
    WEEK,
    days_from,
    floored,
    role_of,
    table_about,
    uses_of_time,
    wrapped,
)
from skewcheck.diagnose.lag import TIME_STEPS
from skewcheck.diagnose.sql_lineage import Node, Relation, using

LENGTHS = (HOUR, DAY, WEEK, MONTH, 90 * DAY, 180 * DAY, 365 * DAY)
CAPS, CAP_STEPS = (1, 3, 5, 10, 20, 50, 100, 200, 500, 1000), (100, 50, 10, 5, 1)


def state_edits(target: Target) -> list[Proposal]:
    ends = [use for use in uses_of_time(target) if role_of(use) == "end"]
    return [
        *proposals_for([ends] if ends else [], partial(_table_versions, target)),
        *proposals_for(ends, partial(_forgetting, target)),
    ]


def _table_versions(target: Target, ends: list[Node]) -> Iterator[Proposal]:
    """Tables as they were at one past moment, or as they are now."""
    for table in dict.fromkeys(table_about(target, [use]) for use in ends):
        uses = [use for use in ends if table_about(target, [use]) == table]

        def frozen(seconds: float, uses: list[Node] = uses, table: str | None = table) -> Candidate:
            patches = wrapped(target, uses, f"least({HOLE}, {timestamp(seconds)})")
            return candidate(patches, "frozen", 0.5, table=table, moment=moment(seconds))

        yield Family(frozen, moments_before(target), TIME_STEPS[:6])
        yield candidate(wrapped(target, uses, f"{HOLE} + interval 100 year"), "latest", table=table)


def moments_before(target: Target) -> list[float]:
    """Returns moments at which something may have happened that made the requests after it wrong."""
    if not target.shows_time:
        return []
    first, early = np.quantile(target.times, [0, 0.15])
    before = (first - days * DAY for days in (0, 1, 3, 10, 30, 90, 300))
    return sorted({float(at // DAY * DAY) for at in (*before, early)} | {float(-(-first // HOUR) * HOUR)})


def _forgetting(target: Target, end: Node) -> Iterator[Proposal]:
    """Serving keeps only the recent events: those of a window that offline lacks, or the last so many."""
    comparison = end.parent
    if not isinstance(comparison, (*INEQUALITIES, exp.Between)):
        return
    event = comparison.this if comparison.this is not end else comparison.args.get("expression")
    if event is None or not (relation := target.relation_of(event)):
        return
    time, then, table = target.text.of(end), target.text.of(event), table_about(target, [end])

    is_as_of = relation.join is not None and relation.join.method == "ASOF"
    read = [c for c in target.nodes(exp.Column) if target.relation_of(c) is relation and not c.find_ancestor(exp.Join)]

    def since(start: str) -> list[Patch]:
        if is_as_of:
            # Such a join takes only one inequality, so the row is dropped where it is read.
            return wrapped(target, read, f"(case when {then} >= {start} then {HOLE} end)")
        return target.text.conjoin(comparison, f"{then} >= {start}")

    def windowed(seconds: float) -> Candidate:
        return candidate(since(f"{time} - {interval(seconds)}"), "window_added", 1, table=table, seconds=seconds)

    yield Family(windowed, LENGTHS, TIME_STEPS[:4])
    if not is_as_of:
        for period in (DAY, WEEK, MONTH):
            cost = 1 + 2 * target.unseen_cost(period)
            yield candidate(since(floored(target, period, time)), "reset", cost, table=table, seconds=period)
        yield days_from(target, "reset", lambda floor: since(floor.replace(HOLE, time)), {"table": table})
    if isinstance(relation.node, exp.Table):
        yield from _by_count(target, relation, end, event)


def _by_count(target: Target, relation: Relation, end: Node, event: Node) -> Iterator[Proposal]:
    """Serving lacks each entity's newest event, or keeps only the last so many."""
    comparison, where, join = end.parent, relation.select.args.get("where"), relation.join
    assert comparison
    conditions = [*conjuncts(join and join.args.get("on")), *conjuncts(where and where.this)]
    equalities = (each for each in conditions if isinstance(each, exp.EQ) and not each.find(exp.Literal))
    sides = (side for each in equalities for side in each.iter_expressions())
    keys = [target.name_of(side.name) for side in sides if target.relation_of(side) is relation]
    keys += [target.name_of(of.name) for _, of in using(target.lineage, relation)]
    own = [each for each in conditions if {target.relation_of(c) for c in each.find_all(exp.Column)} == {relation}]
    time, table, column = target.text.of(end), table_about(target, [end]), target.name_of(event.name)
    order = ", ".join([column, *map(target.name_of, _tie_breakers(target, str(relation.table), event.name.lower()))])

    def with_later(name: str, by: Sequence[str], kept: Sequence[Node], places: float) -> list[Patch]:
        """The table with a column for the time of the event so many places later."""
        lead = f"lead({column}, {places:.0f}) over (partition by {', '.join(by)} order by {order})"
        only = f" {target.name_of(relation.alias)} where {' and '.join(map(target.text.shown, kept))}" if kept else ""
        return target.text.replace_table(relation.node, f"(select *, {lead} as {name} from {HOLE}{only})")

    def capped(by: Sequence[str], kept: Sequence[Node], most: float) -> Candidate:
        after = ">=" if isinstance(comparison, exp.LT | exp.GT) else ">"
        held = target.text.conjoin(
            comparison, f"coalesce({target.name_of('evicted_at', relation)} {after} {time}, true)"
        )
        return candidate([*with_later("evicted_at", by, kept, most), *held], "cap", 0.5, table=table, amount=most)

    if keys and not isinstance(comparison, exp.Between):
        shown_then = target.text.replace(event, target.name_of("next_at", relation))
        yield candidate([*with_later("next_at", keys, own, 1), *shown_then], "behind", 1, table=table)
    is_as_of = join is not None and join.method == "ASOF"
    for by in dict.fromkeys([tuple(keys), *((key,) for key in keys)]) if keys and not is_as_of else ():
        for kept in [own, []] if own else [[]]:
            yield Family(partial(capped, by, kept), CAPS, CAP_STEPS)


def _tie_breakers(target: Target, table: str, time: str) -> list[str]:
    """The column, if there is one, that numbers a table's events in the order of their arrival."""
    rows = target.events[table].rows if table in target.events else pl.DataFrame()
    if time not in rows or rows[time].is_unique().all():
        return []
    numbered = (column.name for column in rows if column.dtype.is_integer() and column.is_unique().all())
    return [name for name in numbered if rows.select(pl.corr(name, pl.col(time).rank())).item() > 0.9][:1]
