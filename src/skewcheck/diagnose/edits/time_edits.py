"""Candidate edits about time: windows, lags, batches and clocks."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial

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
    interval,
    proposals_for,
)
from skewcheck.diagnose.edits.state_edits import CAP_STEPS, CAPS, LENGTHS, state_edits
from skewcheck.diagnose.edits.text import HOLE, Patch
from skewcheck.diagnose.edits.time_sql import (
    MONTH,
    UNITS,
    WEEK,
    days_from,
    floored,
    in_zone,
    role_of,
    seconds_in,
    table_about,
    uses_of_time,
    wrapped,
    zones_at,
)
from skewcheck.diagnose.lag import TIME_STEPS
from skewcheck.diagnose.sql_lineage import Node

_LAGS = (5, MINUTE, 10 * MINUTE, HOUR, 6 * HOUR, DAY, 3 * DAY, WEEK, MONTH, -1, -5 * MINUTE, -HOUR, -DAY, -WEEK)
_PERIODS = (
    MINUTE, 5 * MINUTE, 10 * MINUTE, 15 * MINUTE, 30 * MINUTE, HOUR, 2 * HOUR, 3 * HOUR, 4 * HOUR, 6 * HOUR,
    8 * HOUR, 12 * HOUR, DAY, WEEK, MONTH,
)  # fmt: skip
# A request at the very moment of a refresh does not see it, which is a delay of a second.
_DELAYS = (1, MINUTE, 10 * MINUTE, 30 * MINUTE, HOUR, 2 * HOUR)
_OPERATORS = {"gt": (">", ">="), "gte": (">=", ">"), "lt": ("<", "<="), "lte": ("<=", "<")}
_CLOCK_PARTS = (exp.Hour, exp.DayOfWeek, exp.DayOfWeekIso, exp.Day, exp.DayOfMonth, exp.Month, exp.Extract)


def time_edits(target: Target) -> list[Proposal]:
    uses = uses_of_time(target)
    ends, starts = ([use for use in uses if role_of(use) == role] for role in ("end", "start"))
    intervals = [node for node in target.nodes(exp.Interval) if seconds_in(node) is not None]
    comparisons = target.nodes(*INEQUALITIES)
    frames = [node for node in target.nodes(exp.Window) if node.args.get("spec") and node.args.get("order")]
    cuts = target.nodes(exp.DateTrunc, exp.TimestampTrunc)
    cuts = [node for node in cuts if node.text("unit").lower() in UNITS and target.is_request_time(node.this)]
    clocks = [node for node in target.nodes(exp.Func) if _is_clock_part(target, node)]
    return [
        *proposals_for(alone_and_together(intervals, seconds_in), partial(_lengths, target)),
        *proposals_for(alone_and_together(comparisons, partial(_edge_of, target)), partial(_edges, target)),
        *proposals_for(target.nodes(exp.Between), partial(_between_edges, target)),
        *proposals_for(_cutoff_sites(target, uses, ends, starts), lambda sites: _cutoffs(target, *sites)),
        *proposals_for(alone_and_together(starts, lambda _: 0), partial(_starts, target)),
        *state_edits(target),
        *proposals_for(alone_and_together(frames, lambda node: node.args["spec"]), partial(_frames, target)),
        *proposals_for(alone_and_together(cuts, lambda node: node.text("unit")), partial(_boundaries, target)),
        *proposals_for(alone_and_together(clocks, lambda _: 0), partial(_clocks, target)),
    ]


def _respelt(target: Target, node: Node, seconds: float) -> list[Patch]:
    """An interval of another length, in the user's own unit and style where that can say it."""
    written, amount = target.text.of(node), seconds / UNITS[node.text("unit").lower().removesuffix("s")]
    is_calendar = node.text("unit").lower().startswith(("month", "year"))
    if float(amount).is_integer() and not is_calendar:
        return target.text.replace(node, written.replace(node.this.name, str(int(amount)), 1))
    return target.text.replace(node, interval(seconds).upper() if written.isupper() else interval(seconds))


def _lengths(target: Target, nodes: list[Node]) -> Iterator[Proposal]:
    now, table = seconds_in(nodes[0]) or 0, table_about(target, nodes)

    def make(seconds: float) -> Candidate:
        patches = [patch for node in nodes for patch in _respelt(target, node, seconds)]
        return candidate(patches, "window_length", table=table, offline_seconds=now, seconds=seconds)

    steps = [step for step in TIME_STEPS if step >= now / 3000]
    step = next((step for step in steps if step <= now / 4), 1)
    scaled = (round(now * share / step) * step for share in (0.25, 0.5, 0.8, 1.25, 2, 4, 12))
    is_calendar = nodes[0].text("unit").lower().startswith(("month", "year"))
    coarse = {0, now / 24, now / 60, now * 24, now * 60, now - step, now + step, *scaled}
    coarse = {seconds for seconds in coarse if seconds >= 0 and seconds == round(seconds)} - {now}
    yield Family(make, sorted(coarse | ({now} if is_calendar else set())), steps or [DAY], None if is_calendar else now)
    if isinstance(nodes[0].parent, exp.WindowSpec) and nodes[0].arg_key == "start":
        # A frame has no `<` to say that its edge is left out.
        for seconds, serving in ((now - 1, "excludes"), (now + 1, "includes")):
            yield candidate(make(seconds).patches, "edge", table=table, offline="start", serving=serving)
    if (months := round(now / MONTH)) and not is_calendar and abs(now - months * MONTH) <= 5 * DAY:
        patches = [patch for node in nodes for patch in target.text.replace(node, f"interval {months} month")]
        yield candidate(
            patches, "function", 1, table=table, offline=target.text.shown(nodes[0]), serving=f"interval {months} month"
        )


def _edge_of(target: Target, comparison: Node) -> object:
    """What comparisons that are likely to be wrong together have in common."""
    time = next((node for node in comparison.find_all(exp.Column) if target.is_request_time(node)), None)
    return (type(comparison), role_of(time)) if time else comparison


def _edges(target: Target, nodes: list[Node]) -> Iterator[Proposal]:
    old, new = _OPERATORS[nodes[0].key]
    patches = [patch for node in nodes for patch in target.text.replace_word(node, [old], new)]
    if isinstance(edge := _edge_of(target, nodes[0]), tuple) and edge[1] != "value":
        included = "includes" if "=" in new else "excludes"
        yield candidate(patches, "edge", table=table_about(target, nodes), offline=edge[1], serving=included)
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
            yield candidate(patches, "edge", table=table_about(target, [node]), offline=edge, serving="excludes")
        else:
            yield candidate(patches, "function", offline=target.text.shown(node), serving=f"{above} and {below}")


def _cutoff_sites(
    target: Target, uses: list[Node], ends: list[Node], starts: list[Node]
) -> list[tuple[list[Node], str]]:
    """The sets of uses that a delay could move, each with whether windows move whole or only lose their end."""
    sites = [(uses, "moment"), ([*ends, *starts], "window"), (ends, "end")]
    tables = dict.fromkeys(table_about(target, [use]) for use in ends)
    for table in tables if len(tables) > 1 else ():
        sites += [([use for use in group if table_about(target, [use]) == table], part) for group, part in sites[1:3]]
    if 1 < len(ends) <= 3:
        sites += [([use], "end") for use in ends]
    # Where two sets are the same, the narrower description is the true one.
    distinct = {frozenset(map(id, group)): (group, part) for group, part in sites if group}
    return list(distinct.values())


def _cutoffs(target: Target, uses: list[Node], part: str) -> Iterator[Proposal]:
    facts: Facts = {"table": table_about(target, uses), "serving": part}

    def lagged(seconds: float) -> Candidate:
        suffix = f" {'-' if seconds > 0 else '+'} {interval(abs(seconds))}"
        return candidate([p for use in uses for p in target.text.extend(use, suffix)], "lag", seconds=seconds, **facts)

    def delayed(period: int, delay: float) -> Candidate:
        floor, cost = floored(target, period, f"{HOLE} - {interval(delay)}"), 1 + target.unseen_cost(period)
        return candidate(wrapped(target, uses, floor), "batch", cost, seconds=period, delay_seconds=delay, **facts)

    def weekly(offset: float) -> Candidate:
        floor = f"{floored(target, WEEK, f'{HOLE} - {interval(offset)}')} + {interval(offset)}"
        return candidate(
            wrapped(target, uses, floor), "batch", 1, seconds=WEEK, offset_seconds=offset % WEEK or None, **facts
        )

    yield Family(lagged, _LAGS, TIME_STEPS, 0)
    for period in _PERIODS:
        patches, cost = wrapped(target, uses, floored(target, period)), 0.4 + target.unseen_cost(period)
        delays = [delay for delay in _DELAYS if delay < period]
        late = Family(partial(delayed, period), delays, [step for step in TIME_STEPS if step < period], 0)
        yield replace(candidate(patches, "batch", cost, seconds=period, **facts), refined=late)
    yield Family(weekly, (2 * DAY, 4 * DAY, 6 * DAY), (DAY, HOUR))
    yield days_from(target, "batch", partial(wrapped, target, uses), facts)
    # These are so late that the plain batch does not come near.
    yield Family(partial(delayed, HOUR), (30 * MINUTE, HOUR), TIME_STEPS[2:6], 0)
    yield Family(partial(delayed, DAY), (2 * HOUR, 6 * HOUR, 12 * HOUR, DAY, 2 * DAY), TIME_STEPS[:5], 0)


def _starts(target: Target, uses: list[Node]) -> Iterator[Proposal]:
    """Windows that start on a boundary: the one before the sliding start (`down`), or the one after (`up`)."""
    lengths = [use.parent.expression if isinstance(use.parent, exp.Sub) else None for use in uses]
    seconds = [seconds_in(length) if isinstance(length, exp.Interval) else None for length in lengths]
    facts: Facts = {"table": table_about(target, uses), "offline_seconds": seconds[0]}

    def up(period: int, floor: str) -> list[Patch]:
        patches = []
        for use, length, now in zip(uses, lengths, seconds, strict=True):
            if length and now and now >= period:
                patches += [*wrapped(target, [use], floor), *_respelt(target, length, now - period)]
            else:
                patches += wrapped(target, [use], f"{floor} + {interval(period)}")
        return patches

    for period in (period for period in _PERIODS if period <= (seconds[0] or DAY)):
        floor = floored(target, period)
        yield candidate(wrapped(target, uses, floor), "window_start", 0.3, seconds=period, serving="down", **facts)
        yield candidate(up(period, floor), "window_start", 0.3, seconds=period, serving="up", **facts)
    if (seconds[0] or DAY) >= DAY:
        yield days_from(target, "window_start", partial(wrapped, target, uses), facts | {"serving": "down"})
        yield days_from(target, "window_start", partial(up, DAY), facts | {"serving": "up"})


def _boundaries(target: Target, nodes: list[Node]) -> Iterator[Proposal]:
    """Where offline counts from the start of a day, week or month: another such start, or a sliding window."""
    period = UNITS[nodes[0].text("unit").lower()]
    times, shown = [target.text.of(node.this) for node in nodes], target.text.shown(nodes[0])

    def rewritten(template: str) -> list[Patch]:
        pairs = zip(nodes, times, strict=True)
        return [patch for node, time in pairs for patch in wrapped(target, [node], template.replace(HOLE, time))]

    def sliding(seconds: float) -> Candidate:
        serving = f"the last {interval(seconds).removeprefix('interval ')}s".replace(" 1 days", " 24 hours")
        return candidate(rewritten(f"{HOLE} - {interval(seconds)}"), "function", offline=shown, serving=serving)

    yield Family(sliding, [period], [step for step in TIME_STEPS if step <= period][:3])
    if period == DAY:
        yield days_from(target, "zone", rewritten, {})
    if period == WEEK:
        sunday = f"{floored(target, WEEK, f'{HOLE} + {interval(DAY)}')} - {interval(DAY)}"
        yield candidate(rewritten(sunday), "function", 0.2, offline=shown, serving="weeks that start on Sunday")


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
        for zone in zones_at(target, offset):
            yield candidate(wrapped(target, times, in_zone(target, HOLE, zone)), "zone", 0.5, zone=zone)

    hours = [hour * HOUR for hour in (-8, -5, -3, -1, 1, 3, 5, 8, 11)]
    yield Family(make, hours, (HOUR, 30 * MINUTE, 15 * MINUTE), 0, in_zones)


def _is_clock_part(target: Target, node: Node) -> bool:
    is_day = isinstance(node, exp.DateTrunc | exp.TimestampTrunc) or (
        isinstance(node, exp.Cast) and node.to.is_type("date")
    )
    is_named = isinstance(node, exp.Dayname | exp.TimeToStr)
    return isinstance(node, _CLOCK_PARTS) or is_named or (is_day and bool(node.find(exp.Column)))


def _frames(target: Target, windows: list[Node]) -> Iterator[Proposal]:
    """A window frame that leaves out its own row, or that has a start where it had none."""
    is_rows, table = windows[0].args["spec"].text("kind").lower() == "rows", table_about(target, [])

    def phrased(old: str, new: str) -> list[Patch]:
        keys = (window.args["order"].expressions[-1].this for window in windows)
        return [patch for key in keys for patch in target.text.replace_phrase(key, old, new)]

    def capped(most: float) -> Candidate:
        return candidate(phrased("unbounded", f"{most - 1:.0f}"), "cap", 0.5, table=table, amount=most)

    def windowed(seconds: float) -> Candidate:
        return candidate(phrased("unbounded", interval(seconds)), "window_added", 1, table=table, seconds=seconds)

    if windows[0].args["spec"].text("start").lower() == "unbounded":
        yield Family(capped, CAPS, CAP_STEPS) if is_rows else Family(windowed, LENGTHS, TIME_STEPS[:4])
    yield from _aligned_frames(target, windows) if not (is_rows or target.is_spark) else ()
    before = phrased("current row", f"{1 if is_rows else interval(1)} preceding")
    yield candidate(before, "edge", table=table, offline="end", serving="excludes")


def _aligned_frames(target: Target, windows: list[Node]) -> Iterator[Proposal]:
    """A frame of time that starts or ends on a boundary. Only DuckDB lets its length vary from row to row."""
    specs, table = [window.args["spec"] for window in windows], table_about(target, [])
    times = [target.text.of(window.args["order"].expressions[0].this) for window in windows]
    starts, ends = ([spec.args.get(part) for spec in specs] for part in ("start", "end"))

    def back_to(bounds: Sequence[Node], floor: str, more: str) -> list[Patch]:
        pairs = zip(bounds, times, strict=True)
        return [p for at, t in pairs for p in target.text.replace(at, f"({t} - {floor.replace(HOLE, t)} + {more})")]

    if isinstance(starts[0], exp.Interval) and (length := seconds_in(starts[0])):
        facts: Facts = {"table": table, "offline_seconds": length}
        for period in (period for period in _PERIODS if period <= length):
            for way, rest in (("down", length), ("up", length - period)):
                patches = back_to(starts, floored(target, period), interval(rest))
                yield candidate(patches, "window_start", 0.3, seconds=period, serving=way, **facts)
    for period in _PERIODS if isinstance(ends[0], exp.Interval) else ():
        for part, moved in [("end", [ends]), ("window", [starts, ends])][: 1 + isinstance(starts[0], exp.Interval)]:
            patches = [patch for bounds in moved for patch in back_to(bounds, floored(target, period), HOLE)]
            yield candidate(patches, "batch", 0.4, seconds=period, table=table, serving=part)
