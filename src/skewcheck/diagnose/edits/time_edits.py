"""Candidate edits about time: windows, lags, batches, restarts and caps on the events kept."""

import datetime as dt
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from zoneinfo import ZoneInfo

import numpy as np
from sqlglot import exp

from skewcheck.diagnose.context import DAY, HOUR, MINUTE
from skewcheck.diagnose.edits.candidates import (
    INEQUALITIES,
    Candidate,
    Facts,
    Family,
    Proposal,
    Target,
    alone_and_together,
    candidate,
    conjuncts,
    interval,
    is_passed_on,
    moment,
    proposals_for,
    timestamp,
)
from skewcheck.diagnose.edits.text import HOLE, Patch
from skewcheck.diagnose.lag import TIME_STEPS
from skewcheck.diagnose.sql_lineage import Node, using
from skewcheck.result.edit import DifferenceKind

WEEK, MONTH = 7 * DAY, 30 * DAY
UNITS = {"second": 1, "minute": MINUTE, "hour": HOUR, "day": DAY, "week": WEEK, "month": MONTH, "year": 365 * DAY}
_LAGS = (5, MINUTE, 10 * MINUTE, HOUR, 6 * HOUR, DAY, 3 * DAY, WEEK, MONTH, -1, -5 * MINUTE, -HOUR, -DAY, -WEEK)
_PERIODS = (
    MINUTE, 5 * MINUTE, 10 * MINUTE, 15 * MINUTE, 30 * MINUTE, HOUR, 2 * HOUR, 3 * HOUR, 4 * HOUR, 6 * HOUR,
    12 * HOUR, DAY, WEEK, MONTH,
)  # fmt: skip
_LENGTHS = (HOUR, DAY, WEEK, MONTH, 90 * DAY, 180 * DAY, 365 * DAY)
_CAPS, _CAP_STEPS = (1, 3, 5, 10, 20, 50, 100, 200, 500, 1000), (100, 50, 10, 5, 1)
# A fixed offset stands for any zone that has no summer time.
_ZONES = (
    "Europe/London", "Europe/Berlin", "Europe/Athens", "America/New_York", "America/Chicago", "America/Denver",
    "America/Los_Angeles", "Australia/Sydney",
)  # fmt: skip
_OPERATORS = {"gt": (">", ">="), "gte": (">=", ">"), "lt": ("<", "<="), "lte": ("<=", "<")}
_CLOCK_PARTS = (exp.Hour, exp.DayOfWeek, exp.DayOfWeekIso, exp.Day, exp.DayOfMonth, exp.Month, exp.Extract)


def time_edits(target: Target) -> list[Proposal]:
    uses = [node for node in target.nodes(exp.Column) if target.is_request_time(node) and _is_used(target, node)]
    if not uses and target.feed.tables:
        # Requests may be put into one stream with the events, for a window frame to run over.
        direct = (node for node in target.nodes(exp.Column) if target.is_request_time(node))
        uses = [node for node in direct if (relation := target.relation_of(node)) and relation.table]
    ends, starts = ([use for use in uses if _role(use) == role] for role in ("end", "start"))
    intervals = [node for node in target.nodes(exp.Interval) if _seconds(node) is not None]
    comparisons = target.nodes(*INEQUALITIES)
    frames = [node for node in target.nodes(exp.Window) if node.args.get("spec") and node.args.get("order")]
    cuts = target.nodes(exp.DateTrunc, exp.TimestampTrunc)
    midnights = [node for node in cuts if node.text("unit").lower() == "day" and target.is_request_time(node.this)]
    clocks = [node for node in target.nodes(exp.Func) if _is_clock_part(target, node)]
    return [
        *proposals_for(alone_and_together(intervals, _seconds), partial(_lengths, target)),
        *proposals_for(alone_and_together(comparisons, partial(_edge_of, target)), partial(_edges, target)),
        *proposals_for(target.nodes(exp.Between), partial(_between_edges, target)),
        *proposals_for(_cutoff_sites(target, uses, ends, starts), lambda sites: _cutoffs(target, *sites)),
        *proposals_for(alone_and_together(starts, lambda _: 0), partial(_starts, target)),
        *proposals_for([ends] if ends else [], partial(_table_versions, target)),
        *proposals_for(ends, partial(_forgetting, target)),
        *proposals_for(alone_and_together(frames, lambda node: node.args["spec"]), partial(_frames, target)),
        *proposals_for(alone_and_together(midnights, lambda _: 0), partial(_midnights, target)),
        *proposals_for(alone_and_together(clocks, lambda _: 0), partial(_clocks, target)),
    ]


def _is_used(target: Target, time: Node) -> bool:
    """False where the request's time is only passed on, or joined on as a key."""
    parent = time.parent
    is_key = isinstance(parent, exp.EQ) and all(map(target.is_request_time, parent.iter_expressions()))
    return not (is_passed_on(time) or is_key or isinstance(parent, exp.Ordered))


def _comparison(time: Node) -> Node | None:
    found = time.find_ancestor(*INEQUALITIES, exp.Between, exp.EQ, exp.Select)
    return None if isinstance(found, exp.Select) else found


def _role(time: Node) -> str:
    """Whether a use of the request's time is where a window ends, where it starts, or part of a value."""
    comparison = _comparison(time)
    if comparison is None:
        return (
            "start"
            if isinstance(time.parent, exp.Sub) and isinstance(time.parent.expression, exp.Interval)
            else "value"
        )
    parts = [comparison]
    if isinstance(comparison, exp.Between):
        own = next(side for side in comparison.iter_expressions() if any(node is time for node in side.walk()))
        parts = parts if own is comparison.this else [own]
    lengths = (node for part in parts for node in part.walk() if isinstance(node, exp.Interval) or node.is_number)
    return "start" if any(node.name != "0" for node in lengths) else "end"


def _table(target: Target, nodes: Sequence[Node]) -> str | None:
    """The one table that the comparisons around these nodes are about."""
    around = (node if isinstance(node, exp.Predicate) else _comparison(node) for node in nodes)
    tables = {origin.table for node in around if node for origin in target.origins(node)} or set(target.feed.tables)
    return tables.pop() if len(tables) == 1 else None


def _seconds(node: Node) -> float | None:
    try:
        return float(node.this.name) * UNITS[node.text("unit").lower().removesuffix("s")]
    except (KeyError, ValueError, AttributeError):
        return None


def _respelt(target: Target, node: Node, seconds: float) -> list[Patch]:
    """An interval of another length, in the user's own unit and style where that can say it."""
    written, amount = target.text.of(node), seconds / UNITS[node.text("unit").lower().removesuffix("s")]
    is_calendar = node.text("unit").lower().startswith(("month", "year"))
    if float(amount).is_integer() and not is_calendar:
        return target.text.replace(node, written.replace(node.this.name, str(int(amount)), 1))
    return target.text.replace(node, interval(seconds).upper() if written.isupper() else interval(seconds))


def _lengths(target: Target, nodes: list[Node]) -> Iterator[Proposal]:
    now, table = _seconds(nodes[0]) or 0, _table(target, nodes)

    def make(seconds: float) -> Candidate:
        patches = [patch for node in nodes for patch in _respelt(target, node, seconds)]
        return candidate(patches, "window_length", table=table, offline_seconds=now, seconds=seconds)

    steps = [step for step in TIME_STEPS if step >= now / 3000]
    step = next((step for step in steps if step <= now / 4), 1)
    scaled = (round(now * share / step) * step for share in (0.25, 0.5, 0.8, 1.25, 2, 4, 12))
    is_calendar = nodes[0].text("unit").lower().startswith(("month", "year"))
    coarse = {0, now / 24, now / 60, now * 24, now * 60, now - step, now + step, *scaled}
    # A frame has no `<` to say that its edge is left out.
    coarse |= {now - 1, now + 1} if isinstance(nodes[0].parent, exp.WindowSpec) else set()
    coarse = {seconds for seconds in coarse if seconds >= 0 and seconds == round(seconds)} - {now}
    yield Family(make, sorted(coarse | ({now} if is_calendar else set())), steps or [DAY], None if is_calendar else now)
    if (months := round(now / MONTH)) and not is_calendar and abs(now - months * MONTH) <= 5 * DAY:
        patches = [patch for node in nodes for patch in target.text.replace(node, f"interval {months} month")]
        yield candidate(
            patches, "function", 1, table=table, offline=target.text.shown(nodes[0]), serving=f"interval {months} month"
        )


def _edge_of(target: Target, comparison: Node) -> object:
    """What comparisons that are likely to be wrong together have in common."""
    time = next((node for node in comparison.find_all(exp.Column) if target.is_request_time(node)), None)
    return (type(comparison), _role(time)) if time else comparison


def _edges(target: Target, nodes: list[Node]) -> Iterator[Proposal]:
    old, new = _OPERATORS[nodes[0].key]
    patches = [patch for node in nodes for patch in target.text.replace_word(node, [old], new)]
    if isinstance(edge := _edge_of(target, nodes[0]), tuple) and edge[1] != "value":
        included = "includes" if "=" in new else "excludes"
        yield candidate(patches, "edge", table=_table(target, nodes), offline=edge[1], serving=included)
    else:
        shown = target.text.shown(nodes[0])
        yield candidate(
            patches, "function", offline=shown, serving=shown.replace(old, new, 1), **target.about(nodes[0])
        )


def _between_edges(target: Target, node: exp.Between) -> Iterator[Proposal]:
    value, low, high = (target.text.of(node.args[part]) for part in ("this", "low", "high"))
    is_time = any(map(target.is_request_time, node.find_all(exp.Column)))
    for edge, above, below in (("start", ">", "<="), ("end", ">=", "<")):
        both = f"{value} {above} {low} and {value} {below} {high}"
        patches = target.text.replace(node, f"({both})" if isinstance(node.parent, exp.Not) else both)
        if is_time:
            yield candidate(patches, "edge", table=_table(target, [node]), offline=edge, serving="excludes")
        else:
            yield candidate(patches, "function", offline=target.text.shown(node), serving=f"{above} and {below}")


def _cutoff_sites(
    target: Target, uses: list[Node], ends: list[Node], starts: list[Node]
) -> list[tuple[list[Node], str]]:
    """The sets of uses that a delay could move, each with whether windows move whole or only lose their end."""
    sites = [(uses, "moment"), ([*ends, *starts], "window"), (ends, "end")]
    tables = dict.fromkeys(_table(target, [use]) for use in ends)
    for table in tables if len(tables) > 1 else ():
        sites += [([use for use in group if _table(target, [use]) == table], part) for group, part in sites[1:3]]
    if 1 < len(ends) <= 3:
        sites += [([use], "end") for use in ends]
    # Where two sets are the same, the narrower description is the true one.
    distinct = {frozenset(map(id, group)): (group, part) for group, part in sites if group}
    return list(distinct.values())


def _cutoffs(target: Target, uses: list[Node], part: str) -> Iterator[Proposal]:
    facts: Facts = {"table": _table(target, uses), "serving": part}

    def lagged(seconds: float) -> Candidate:
        suffix = f" {'-' if seconds > 0 else '+'} {interval(abs(seconds))}"
        return candidate([p for use in uses for p in target.text.extend(use, suffix)], "lag", seconds=seconds, **facts)

    def delayed(period: int, delay: float) -> Candidate:
        floor = _floor(target, period, f"{HOLE} - {interval(delay)}")
        return candidate(_wrapped(target, uses, floor), "batch", 1, seconds=period, delay_seconds=delay, **facts)

    def weekly(offset: float) -> Candidate:
        floor = f"{_floor(target, WEEK, f'{HOLE} - {interval(offset)}')} + {interval(offset)}"
        return candidate(
            _wrapped(target, uses, floor), "batch", 1, seconds=WEEK, offset_seconds=offset % WEEK or None, **facts
        )

    yield Family(lagged, _LAGS, TIME_STEPS, 0)
    for period in _PERIODS:
        yield candidate(_wrapped(target, uses, _floor(target, period)), "batch", 0.4, seconds=period, **facts)
    yield Family(weekly, (2 * DAY, 4 * DAY, 6 * DAY), (DAY, HOUR))
    yield _days_from(target, "batch", partial(_wrapped, target, uses), facts)
    yield Family(partial(delayed, DAY), (2 * HOUR, 6 * HOUR, 12 * HOUR, DAY, 2 * DAY), TIME_STEPS[:5], 0)
    yield Family(partial(delayed, HOUR), (10 * MINUTE, HOUR), TIME_STEPS[2:6], 0)


def _starts(target: Target, uses: list[Node]) -> Iterator[Proposal]:
    """Windows that start on a boundary: the one before the sliding start (`down`), or the one after (`up`)."""
    lengths = [use.parent.expression if isinstance(use.parent, exp.Sub) else None for use in uses]
    seconds = [_seconds(length) if isinstance(length, exp.Interval) else None for length in lengths]
    facts: Facts = {"table": _table(target, uses), "offline_seconds": seconds[0]}

    def up(period: int, floor: str) -> list[Patch]:
        patches = []
        for use, length, now in zip(uses, lengths, seconds, strict=True):
            if length and now and now >= period:
                patches += [*_wrapped(target, [use], floor), *_respelt(target, length, now - period)]
            else:
                patches += _wrapped(target, [use], f"{floor} + {interval(period)}")
        return patches

    for period in (period for period in _PERIODS if period <= (seconds[0] or DAY)):
        floor = _floor(target, period)
        yield candidate(_wrapped(target, uses, floor), "window_start", 0.3, seconds=period, serving="down", **facts)
        yield candidate(up(period, floor), "window_start", 0.3, seconds=period, serving="up", **facts)
    if (seconds[0] or DAY) >= DAY:
        yield _days_from(target, "window_start", partial(_wrapped, target, uses), facts | {"serving": "down"})
        yield _days_from(target, "window_start", partial(up, DAY), facts | {"serving": "up"})


def _days_from(target: Target, kind: DifferenceKind, patch: Callable[[str], list[Patch]], facts: Facts) -> Family:
    """Days that start at another hour than midnight UTC."""

    def make(offset: float) -> Candidate:
        shift = interval(offset)
        floor = f"{_floor(target, DAY, f'{HOLE} - {shift}')} + {shift}"
        return candidate(patch(floor), kind, 0.5, seconds=DAY, offset_seconds=offset % DAY or None, **facts)

    def in_zones(offset: float) -> Iterator[Candidate]:
        for zone in _zones_at(target, -offset):
            local = _floor(target, DAY, _in_zone(target, HOLE, zone))
            floor = (
                f"to_utc_timestamp({local}, '{zone}')"
                if target.is_spark
                else f"timezone('UTC', timezone('{zone}', {local}))"
            )
            yield candidate(patch(floor), kind, 1, seconds=DAY, zone=zone, **facts)

    hours = [hour * HOUR for hour in (1, 4, 8, 12, 16, 20, 23)]
    return Family(make, hours, (HOUR, 30 * MINUTE, 15 * MINUTE), variants=in_zones)


def _midnights(target: Target, nodes: list[Node]) -> Iterator[Proposal]:
    """Where offline counts from midnight UTC: another zone's midnight, or the last 24 hours."""
    times, shown = [target.text.of(node.this) for node in nodes], target.text.shown(nodes[0])

    def rewritten(template: str) -> list[Patch]:
        pairs = zip(nodes, times, strict=True)
        return [patch for node, time in pairs for patch in _wrapped(target, [node], template.replace(HOLE, time))]

    yield _days_from(target, "zone", rewritten, {})
    yield candidate(rewritten(f"{HOLE} - {interval(DAY)}"), "function", 0.2, offline=shown, serving="a sliding window")


def _clocks(target: Target, nodes: list[Node]) -> Iterator[Proposal]:
    """The hour, weekday or date read in another time zone."""
    times = [node.expression if isinstance(node, exp.Extract) else node.this for node in nodes]
    times = [time.this if isinstance(time, exp.TsOrDsToDate | exp.TsOrDsToTimestamp) else time for time in times]

    def make(seconds: float) -> Candidate:
        suffix = f" {'+' if seconds > 0 else '-'} {interval(abs(seconds))}"
        return candidate(
            [p for time in times for p in target.text.extend(time, suffix)], "zone", offset_seconds=seconds
        )

    def in_zones(offset: float) -> Iterator[Candidate]:
        for zone in _zones_at(target, offset):
            yield candidate(_wrapped(target, times, _in_zone(target, HOLE, zone)), "zone", 0.5, zone=zone)

    hours = [hour * HOUR for hour in (-8, -5, -3, -1, 1, 3, 5, 8, 11)]
    yield Family(make, hours, (HOUR, 30 * MINUTE, 15 * MINUTE), 0, in_zones)


def _is_clock_part(target: Target, node: Node) -> bool:
    is_day = isinstance(node, exp.DateTrunc | exp.TimestampTrunc) or (
        isinstance(node, exp.Cast) and node.to.is_type("date")
    )
    is_named = isinstance(node, exp.Dayname | exp.TimeToStr)
    return isinstance(node, _CLOCK_PARTS) or is_named or (is_day and bool(node.find(exp.Column)))


def _zones_at(target: Target, offset: float) -> list[str]:
    """The zones that were within an hour of this offset from UTC."""
    then = moment(float(np.median(target.times)))
    gaps = {
        zone: ((then.astimezone(ZoneInfo(zone)).utcoffset() or dt.timedelta()).total_seconds() - offset)
        for zone in _ZONES
    }
    return [zone for zone, gap in gaps.items() if min(gap % DAY, -gap % DAY) <= HOUR]


def _in_zone(target: Target, time: str, zone: str) -> str:
    return (
        f"from_utc_timestamp({time}, '{zone}')"
        if target.is_spark
        else f"timezone('{zone}', timezone('UTC', {time}::timestamp))"
    )


def _table_versions(target: Target, ends: list[Node]) -> Iterator[Proposal]:
    """Tables as they were at one past moment, or as they are now."""
    for table in dict.fromkeys(_table(target, [use]) for use in ends):
        uses = [use for use in ends if _table(target, [use]) == table]

        def frozen(seconds: float, uses: list[Node] = uses, table: str | None = table) -> Candidate:
            patches = _wrapped(target, uses, f"least({HOLE}, {timestamp(seconds)})")
            return candidate(patches, "frozen", 0.5, table=table, moment=moment(seconds))

        yield Family(frozen, moments_before(target), TIME_STEPS[:6])
        yield candidate(_wrapped(target, uses, f"{HOLE} + interval 100 year"), "latest", table=table)


def moments_before(target: Target) -> list[float]:
    """Returns moments at which something may have happened that made the requests after it wrong."""
    if not target.shows_time:
        return []
    first, early = np.quantile(target.times, [0, 0.15])
    before = (first - days * DAY for days in (0, 1, 3, 10, 30, 90, 300))
    return sorted({float(at // DAY * DAY) for at in (*before, early)} | {float(-(-first // HOUR) * HOUR)})


def _frames(target: Target, windows: list[Node]) -> Iterator[Proposal]:
    """A window frame that leaves out its own row, or that has a start where it had none."""
    is_rows, table = windows[0].args["spec"].text("kind").lower() == "rows", _table(target, [])

    def phrased(old: str, new: str) -> list[Patch]:
        keys = (window.args["order"].expressions[-1].this for window in windows)
        return [patch for key in keys for patch in target.text.replace_phrase(key, old, new)]

    def capped(most: float) -> Candidate:
        return candidate(phrased("unbounded", f"{most - 1:.0f}"), "cap", 0.5, table=table, amount=most)

    def windowed(seconds: float) -> Candidate:
        return candidate(phrased("unbounded", interval(seconds)), "window_added", 1, table=table, seconds=seconds)

    if windows[0].args["spec"].text("start").lower() == "unbounded":
        yield Family(capped, _CAPS, _CAP_STEPS) if is_rows else Family(windowed, _LENGTHS, TIME_STEPS[:4])
    before = phrased("current row", f"{1 if is_rows else interval(1)} preceding")
    yield candidate(before, "edge", table=table, offline="end", serving="excludes")


def _forgetting(target: Target, end: Node) -> Iterator[Proposal]:
    """Serving keeps only the recent events: those of a window that offline lacks, or the last so many."""
    comparison = end.parent
    if not isinstance(comparison, (*INEQUALITIES, exp.Between)):
        return
    event = comparison.this if comparison.this is not end else comparison.args.get("expression")
    if event is None or not (relation := target.relation_of(event)):
        return
    time, then, table = target.text.of(end), target.text.of(event), _table(target, [end])

    is_as_of = relation.join is not None and relation.join.method == "ASOF"
    read = [c for c in target.nodes(exp.Column) if target.relation_of(c) is relation and not c.find_ancestor(exp.Join)]

    def since(start: str) -> list[Patch]:
        if is_as_of:
            # Such a join takes only one inequality, so the row is dropped where it is read.
            return _wrapped(target, read, f"(case when {then} >= {start} then {HOLE} end)")
        return target.text.conjoin(comparison, f"{then} >= {start}")

    def windowed(seconds: float) -> Candidate:
        return candidate(since(f"{time} - {interval(seconds)}"), "window_added", 1, table=table, seconds=seconds)

    yield Family(windowed, _LENGTHS, TIME_STEPS[:4])
    if is_as_of:
        return
    for period in (DAY, WEEK, MONTH):
        yield candidate(since(_floor(target, period, time)), "reset", 1, table=table, seconds=period)
    yield _days_from(target, "reset", lambda floor: since(floor.replace(HOLE, time)), {"table": table})
    if not isinstance(relation.node, exp.Table):
        return
    where = relation.select.args.get("where")
    conditions = [*conjuncts(relation.join and relation.join.args.get("on")), *conjuncts(where and where.this)]
    sides = (
        side
        for each in conditions
        if isinstance(each, exp.EQ) and not each.find(exp.Literal)
        for side in each.iter_expressions()
    )
    keys = [target.name_of(side.name) for side in sides if target.relation_of(side) is relation]
    keys += [target.name_of(of.name) for _, of in using(target.lineage, relation)]
    own = [each for each in conditions if {target.relation_of(c) for c in each.find_all(exp.Column)} == {relation}]
    evicted, column = target.name_of("evicted_at", relation), target.name_of(event.name)
    is_strict = isinstance(comparison, exp.LT | exp.GT)

    def capped(by: Sequence[str], kept: Sequence[Node], most: float) -> Candidate:
        lead = f"lead({column}, {most:.0f}) over (partition by {', '.join(by)} order by {column})"
        only = f" {target.name_of(relation.alias)} where {' and '.join(map(target.text.shown, kept))}" if kept else ""
        patches = [
            *target.text.replace_table(relation.node, f"(select *, {lead} as evicted_at from {HOLE}{only})"),
            *target.text.conjoin(comparison, f"coalesce({evicted} {'>=' if is_strict else '>'} {time}, true)"),
        ]
        return candidate(patches, "cap", 0.5, table=table, amount=most)

    for by in dict.fromkeys([tuple(keys), *((key,) for key in keys)]) if keys else ():
        for kept in [own, []] if own else [[]]:
            yield Family(partial(capped, by, kept), _CAPS, _CAP_STEPS)


def _wrapped(target: Target, nodes: Sequence[Node], template: str) -> list[Patch]:
    def bracketed(node: Node) -> str:
        is_first_term = isinstance(node.parent, exp.Add | exp.Sub) and node.arg_key == "this"
        is_safe = template.endswith(")") or is_first_term or isinstance(node.parent, exp.Predicate)
        return template if is_safe else f"({template})"

    return [patch for node in nodes for patch in target.text.replace(node, bracketed(node))]


def _floor(target: Target, period: int, time: str = HOLE) -> str:
    if unit := next((unit for unit, size in UNITS.items() if size == period), None):
        return f"date_trunc('{unit}', {time})"
    if target.is_spark:
        return f"timestamp_seconds(floor(unix_timestamp({time}) / {period}) * {period})"
    return f"time_bucket({interval(period)}, {time})"
