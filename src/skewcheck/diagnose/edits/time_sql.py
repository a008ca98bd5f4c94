"""What a query does with the request's time, and how to spell changes to that."""

import datetime as dt
from collections.abc import Callable, Iterator, Sequence
from zoneinfo import ZoneInfo

import numpy as np
from sqlglot import exp

from skewcheck.diagnose.context import DAY, HOUR, MINUTE
from skewcheck.diagnose.edits.candidates import (
    INEQUALITIES,
    Candidate,
    Facts,
    Family,
    Target,
    candidate,
    conjuncts,
    interval,
    is_passed_on,
    moment,
    whole_condition,
)
from skewcheck.diagnose.edits.text import HOLE, Patch
from skewcheck.diagnose.sql_lineage import Node
from skewcheck.result.edit import DifferenceKind

WEEK, MONTH = 7 * DAY, 30 * DAY
UNITS = {"second": 1, "minute": MINUTE, "hour": HOUR, "day": DAY, "week": WEEK, "month": MONTH, "year": 365 * DAY}
# A fixed offset stands for any zone that has no summer time.
_ZONES = (
    "Europe/London", "Europe/Berlin", "Europe/Athens", "America/New_York", "America/Chicago", "America/Denver",
    "America/Los_Angeles", "Australia/Sydney",
)  # fmt: skip


def uses_of_time(target: Target) -> list[Node]:
    """Returns each place where the request's time decides something about the feature."""
    direct = [node for node in target.nodes(exp.Column) if target.is_request_time(node)]
    uses = [node for node in direct if _is_used(target, node)]
    if uses or not target.feed.tables:
        return uses
    # Requests may be put into one stream with the events, for a window frame to run over.
    return [node for node in direct if (relation := target.relation_of(node)) and relation.table]


def _is_used(target: Target, time: Node) -> bool:
    """False where the request's time is only passed on, or joined on as a key."""
    parent = time.parent
    is_key = isinstance(parent, exp.EQ) and all(map(target.is_request_time, parent.iter_expressions()))
    return not (is_passed_on(time) or is_key or isinstance(parent, exp.Ordered))


def _comparison(time: Node) -> Node | None:
    found = time.find_ancestor(*INEQUALITIES, exp.Between, exp.EQ, exp.Select)
    return None if isinstance(found, exp.Select) else found


def role_of(time: Node) -> str:
    """Whether a use of the request's time is where a window ends, where it starts, or part of a value."""
    comparison = _comparison(time)
    if comparison is None:
        return (
            "start"
            if isinstance(time.parent, exp.Sub) and isinstance(time.parent.expression, exp.Interval)
            else "value"
        )
    if _is_upper_bound(time, comparison):
        # Alone, it may be where a running total is read, to be subtracted.
        others = [each for each in conjuncts(whole_condition(comparison)) if each is not comparison]
        if isinstance(comparison, exp.Between) or any(c == time for each in others for c in each.find_all(exp.Column)):
            return "end"
    elif isinstance(time.parent, exp.DateTrunc | exp.TimestampTrunc):
        return "start"
    parts = [comparison]
    if isinstance(comparison, exp.Between):
        own = next(side for side in comparison.iter_expressions() if any(node is time for node in side.walk()))
        parts = parts if own is comparison.this else [own]
    lengths = (node for part in parts for node in part.walk() if isinstance(node, exp.Interval) or node.is_number)
    return "start" if any(node.name != "0" for node in lengths) else "end"


def _is_upper_bound(time: Node, comparison: Node) -> bool:
    side = next(side for side in comparison.iter_expressions() if any(node is time for node in side.walk()))
    return side.arg_key == {"between": "high", "lt": "expression", "lte": "expression"}.get(
        comparison.key, "this"
    ) and (not isinstance(comparison, exp.EQ) and not side.find(exp.DateDiff))


def table_about(target: Target, nodes: Sequence[Node]) -> str | None:
    """The one table that the comparisons around these nodes are about."""
    around = (node if isinstance(node, exp.Predicate) else _comparison(node) for node in nodes)
    tables = {origin.table for node in around if node for origin in target.origins(node)} or set(target.feed.tables)
    return tables.pop() if len(tables) == 1 else None


def seconds_in(node: Node) -> float | None:
    try:
        return float(node.this.name) * UNITS[node.text("unit").lower().removesuffix("s")]
    except (KeyError, ValueError, AttributeError):
        return None


def days_from(target: Target, kind: DifferenceKind, patch: Callable[[str], list[Patch]], facts: Facts) -> Family:
    """Days that start at another hour than midnight UTC."""

    def make(offset: float) -> Candidate:
        shift = interval(offset)
        floor = f"{floored(target, DAY, f'{HOLE} - {shift}')} + {shift}"
        return candidate(patch(floor), kind, 0.5, seconds=DAY, offset_seconds=offset % DAY or None, **facts)

    def in_zones(offset: float) -> Iterator[Candidate]:
        for zone in zones_at(target, -offset):
            local = floored(target, DAY, in_zone(target, HOLE, zone))
            floor = (
                f"to_utc_timestamp({local}, '{zone}')"
                if target.is_spark
                else f"timezone('UTC', timezone('{zone}', {local}))"
            )
            yield candidate(patch(floor), kind, 1, seconds=DAY, zone=zone, **facts)

    hours = [hour * HOUR for hour in (1, 4, 8, 12, 16, 20, 23)]
    return Family(make, hours, (HOUR, 30 * MINUTE, 15 * MINUTE), variants=in_zones)


def zones_at(target: Target, offset: float) -> list[str]:
    """The zones that were within an hour of this offset from UTC."""
    then = moment(float(np.median(target.times)))
    gaps = {
        zone: ((then.astimezone(ZoneInfo(zone)).utcoffset() or dt.timedelta()).total_seconds() - offset)
        for zone in _ZONES
    }
    return [zone for zone, gap in gaps.items() if min(gap % DAY, -gap % DAY) <= HOUR]


def in_zone(target: Target, time: str, zone: str) -> str:
    return (
        f"from_utc_timestamp({time}, '{zone}')"
        if target.is_spark
        else f"timezone('{zone}', timezone('UTC', {time}::timestamp))"
    )


def wrapped(target: Target, nodes: Sequence[Node], template: str) -> list[Patch]:
    def bracketed(node: Node) -> str:
        is_first_term = isinstance(node.parent, exp.Add | exp.Sub) and node.arg_key == "this"
        is_safe = template.endswith(")") or is_first_term or isinstance(node.parent, exp.Predicate)
        return template if is_safe else f"({template})"

    return [patch for node in nodes for patch in target.text.replace(node, bracketed(node))]


def floored(target: Target, period: int, time: str = HOLE) -> str:
    if unit := next((unit for unit, size in UNITS.items() if size == period), None):
        return f"date_trunc('{unit}', {time})"
    if target.is_spark:
        return f"timestamp_seconds(floor(unix_timestamp({time}) / {period}) * {period})"
    return f"time_bucket({interval(period)}, {time})"
