"""What serving does, in words, given an edit of the offline SQL. Neither side is presumed right.

Call these after `redact`: they spell out whatever literals the edit still holds.
"""

import calendar
import datetime as dt
from collections.abc import Sequence

from skewcheck.common.text import clipped, listed, percent, plural
from skewcheck.result.base import HIDDEN, Value
from skewcheck.result.edit import Edit, EditFacts, EditSearch, LostEvents, Rival

DAY, LONGEST_QUOTE, MOST_VALUES = 86400, 60, 4
_UNITS = (("day", DAY), ("hour", 3600), ("minute", 60), ("second", 1))
_PERIODS = {60: "minute", 3600: "hour", DAY: "day", 7 * DAY: "week", 30 * DAY: "month"}
# For the kinds whose sentence needs a piece of SQL, where that is withheld.
_WITHHELD = {
    "edge": "treats the edge of a window differently",
    "window_start": "aligns the start of a window differently",
    "filter_added": "has a filter that offline lacks",
    "filter_changed": "has another filter",
    "join_added": "joins on a further condition",
    "table": "reads another table",
    "column": "uses another column",
    "function": "uses another function",
    "clip": "clips a value",
    "nulls": "treats missing values differently",
}
_NOT_SEARCHED = {
    "not_parsed": "the query could not be parsed",
    "not_narrowed": "the query could not be narrowed to a few requests",
    "too_few_rows": "too few requests differ to confirm one",
    "budget_spent": "the search used up its budget; `skewcheck explain --search` goes further",
}


def describe_edit(edit: Edit) -> str:
    """Returns one sentence with no full stop, such as "Serving's window is 28 days, not 30 days (f.sql, line 8)"."""
    place = ", ".join(filter(None, [edit.file, edited_lines(edit)]))
    said = describe_difference(edit.difference) if edit.difference else "Serving computes it differently"
    return f"{said}{_scope(edit)}{f' ({place})' if place else ''}"


def edited_lines(edit: Edit) -> str:
    lines = [str(line) for line in dict.fromkeys(change.line for change in edit.changes)]
    return f"line{'s' * (len(lines) > 1)} {listed(lines, 4)}" if lines else ""


def rival_sentences(edit: Edit) -> list[str]:
    """Returns the other edits that fit as well, each with no full stop, less any that would read as another does."""
    edits: list[Edit | Rival] = [edit, *edit.rivals]
    own, *rivals = (
        f"{describe_difference(each.difference)} (line {each.changes[0].line})"
        if each.difference and each.changes
        else ""
        for each in edits
    )
    return [said for said in dict.fromkeys(rivals) if said and said != own]


def describe_rivals(edit: Edit) -> str | None:
    """Returns a sentence that names the other edits which fit as well, if there are any."""
    said = [rival.replace("S", "s", 1) for rival in rival_sentences(edit)]
    return f"These requests fit as well if {'; or if '.join(said)}." if said else None


def diff_lines(edit: Edit, most: int | None = None) -> list[str]:
    """Returns the first `most` changes as the lines of a diff from offline to serving, or none if they are withheld."""
    changes = [change for change in edit.changes if change.before != HIDDEN]
    width, lines = len(str(changes[-1].line)) if changes else 0, []
    for change in changes[:most]:
        for sign, text in (("-", change.before), ("+", change.after)):
            lines += [f"{change.line:>{width}} {sign} {line.strip()}" for line in text.splitlines()]
    rest = len(changes) - len(changes[:most])
    return [*lines, f"and {plural(rest, 'more change')}"] if rest else lines


def edit_advice(edit: Edit) -> str:
    shared = f" The same lines feed {listed(edit.also_changes)}, which serving gets right." if edit.also_changes else ""
    return f"Decide which side is right, and change the other.{shared}"


def describe_lost_events(lost: LostEvents) -> str:
    """Returns one sentence with no full stop."""
    fate = "counts about {} of {} twice" if lost.doubled else "lacks about {} of {}"
    how = "at random or by a filter on hidden values" if lost.untried_filters else "seemingly at random"
    return f"Serving {fate.format(percent(lost.share), lost.table)}, {how}"


def describe_not_searched(search: EditSearch, feature: str) -> str | None:
    """Returns a sentence on why no edit was looked for, if none was."""
    reason = search.skipped.get(feature)
    return f"No change to the SQL was found: {_NOT_SEARCHED[reason]}." if reason else None


def describe_fruitless(search: EditSearch, feature: str) -> str:
    """Returns what there is to say of a search that confirmed no edit."""
    said = describe_not_searched(search, feature) or f"None of {search.trials:,} trials gave the served values."
    return " ".join([said, *(f"{describe_lost_events(lost)}." for lost in search.lost_events)])


def describe_difference(found: EditFacts) -> str:
    if found.serving is None and found.kind in _WITHHELD:
        return f"Serving {_WITHHELD[found.kind]}"
    return _about_time(found) or _about_rows(found) or _about_values(found)


def _about_time(found: EditFacts) -> str | None:
    events, seconds = found.table or "events", found.seconds or 0
    match found.kind:
        case "window_length":
            return f"Serving uses {_span(seconds)} where offline uses {_span(found.offline_seconds or 0)}"
        case "window_added":
            return f"Serving keeps only the last {_span(seconds)} of {events}"
        case "window_start":
            length = found.offline_seconds or 0
            if found.serving == "up" and seconds == DAY and length >= DAY and length % DAY == 0:
                days = "today only" if length == DAY else f"{length // DAY:.0f} calendar days, today included"
                return f"Serving's window of {_span(length)} is {days}{_midnight(found)}"
            way = "later" if found.serving == "up" else "earlier"
            return f"Serving's window starts {way}, at the start of {_period(seconds, 'a')}{_midnight(found)}"
        case "edge":
            moment = "at the request's own moment" if found.offline == "end" else "exactly at the window's start"
            return f"Serving {found.serving} {events} {moment}"
        case "end_added":
            return f"Serving has only the {events} from before the request; offline takes later ones too"
        case "lag" if seconds < 0:
            return f"Serving sees {events} from up to {_span(-seconds)} after the request"
        case "lag":
            return f"Serving sees {events} {_span(seconds)} late"
        case "batch":
            late = f", {_span(found.delay_seconds)} late" if found.delay_seconds else ""
            return f"Serving refreshes from {events} only {_period(seconds, 'once a')}{_midnight(found)}{late}"
        case "frozen":
            return f"Serving has {events} as of {_moment(found.moment)}"
        case "latest":
            return f"Serving uses the newest {events}, even from after the request"
        case "behind":
            return f"Serving is one row of {events} behind: it lacks the newest"
        case "restart":
            return f"Serving has lost the {events} from before {_moment(found.moment)}"
        case "reset":
            return f"Serving forgets its {events} at the start of each {_PERIODS[int(seconds)]}{_midnight(found)}"
        case "zone" if found.seconds:
            return f"Serving counts days{_midnight(found).removeprefix(',') or ' in UTC'}"
        case "zone":
            offset = found.offset_seconds or 0
            clock = f"in {found.zone}" if found.zone else f"{_span(abs(offset))} {'ahead' if offset > 0 else 'behind'}"
            return f"Serving reads the clock {clock}"
    return None


def _about_rows(found: EditFacts) -> str | None:
    rows, offline = found.table or "rows", _quoted(found.offline)
    match found.kind:
        case "filter_dropped":
            return f"Serving takes all {rows}; offline keeps only those with {offline}"
        case "filter_added":
            return f"Serving keeps only {rows} with {_condition(found)}; offline has no such filter"
        case "filter_changed" if found.serving == "also":
            return f"Serving also takes {rows} with no {found.column}; offline keeps only those with {offline}"
        case "filter_changed":
            return f"Serving keeps {rows} with {_condition(found)}; offline, those with {offline}"
        case "join_dropped":
            return f"Serving does not match {rows} on {offline}"
        case "join_added":
            return f"Serving takes only {rows} with {'the same' if found.serving == '=' else 'another'} {found.column}"
        case "distinct_added" if found.column:
            return f"Serving takes each {found.column} once; offline takes every row"
        case "distinct_added":
            return f"Serving drops repeated rows of {rows}; offline keeps them"
        case "distinct_dropped":
            return f"Serving counts repeats of {found.column or rows}; offline takes each once"
        case "cap":
            return f"Serving keeps only the last {found.amount or 0:,.0f} {rows}"
        case "table":
            return f"Serving reads {found.serving} where offline reads {rows}"
    return None


def _about_values(found: EditFacts) -> str:
    offline, value, column = _quoted(found.offline), _literals(found.values), found.column or "the value"
    match found.kind:
        case "column":
            return f"Serving uses {_quoted(found.serving)} where offline uses {column}"
        case "constant":
            return f"Serving uses {value} where offline uses {offline}"
        case "scale":
            return f"Serving reads {column} {value} times as large"
        case "clip":
            return f"Serving {'caps' if found.serving == 'least' else 'floors'} {column} at {value}"
        case "integer_division":
            return f"Serving drops the fraction of {offline}"
        case "nulls" if found.serving == "kept":
            return f"Serving has null where offline has {offline}"
        case "nulls" if found.serving == "default":
            return f"Serving's default is {value} where offline's is {offline}"
        case "nulls":
            return f"Serving takes a missing {column} as {value}"
    return f"Serving uses {_quoted(found.serving)} where offline uses {offline}"


def _scope(edit: Edit) -> str:
    where = " and ".join(f"{name} is {_literals(values, 'or')}" for name, values in edit.where.items())
    period = [f"{word} {_moment(at)}" for word, at in (("since", edit.since), ("until", edit.until)) if at]
    # A restart has already said when.
    period = period[1:] if edit.since and edit.difference and edit.difference.kind == "restart" else period
    parts = [*([f"where {where}"] if where else []), *period]
    return f", {' '.join(parts)}" if parts else ""


def _condition(found: EditFacts) -> str:
    if len(found.values) > 1:
        return f"{found.column} {'in' if found.serving == '=' else 'not in'} ({', '.join(map(_literal, found.values))})"
    return f"{found.column} {found.serving} {_literals(found.values)}"


def _literals(values: Sequence[Value], word: str = "and") -> str:
    shown = [_literal(value) for value in values]
    shown = shown if len(shown) <= MOST_VALUES else [*shown[:2], f"{len(shown) - 2:,} others"]
    return f" {word} ".join(shown) or HIDDEN


def _literal(value: Value) -> str:
    if isinstance(value, str):
        return value if value == HIDDEN else f"'{clipped(value, LONGEST_QUOTE)}'"
    return "null" if value is None else str(value).lower()


def _quoted(sql: str | None) -> str:
    return clipped(sql, LONGEST_QUOTE) if sql else HIDDEN


def _span(seconds: float) -> str:
    """Exactly, since someone will search code for the number."""
    unit, size = next((pair for pair in _UNITS if seconds % pair[1] == 0), _UNITS[-1])
    return plural(round(seconds / size), unit)


def _period(seconds: float, article: str) -> str:
    if name := _PERIODS.get(int(seconds)):
        return f"{article}{'n' * (name == 'hour')} {name}"
    return f"every {_span(seconds)}" if article != "a" else f"a step of {_span(seconds)}"


def _midnight(found: EditFacts) -> str:
    if found.zone:
        return f", from midnight in {found.zone}"
    days, offset = divmod(int(found.offset_seconds or 0), DAY)
    if found.seconds == 7 * DAY:
        return f", from {calendar.day_name[days % 7]} {offset // 3600:02}:{offset // 60 % 60:02} UTC"
    return f", from {offset // 3600:02}:{offset // 60 % 60:02} UTC" if offset else ""


def _moment(moment: dt.datetime | None) -> str:
    return f"{moment:%Y-%m-%d %H:%M} UTC".removesuffix(" 00:00 UTC") if moment else HIDDEN
