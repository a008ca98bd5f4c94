"""Past runs and incidents, of one model or of all: for a terminal, and as the index and overview pages."""

import datetime as dt
import os
from collections import Counter
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import TextIO
from urllib.parse import quote

from skewcheck.common.files import INDEX
from skewcheck.common.text import listed, percent, plural
from skewcheck.nightly.overview import (
    Decision,
    ModelHistory,
    ModelState,
    Overview,
    PastIncident,
    is_overdue,
    overdue_from,
)
from skewcheck.report import formats, leads, sentences
from skewcheck.report.console import Console
from skewcheck.result.finding import Kind, parse_id
from skewcheck.result.model import Result

MOST_INCIDENTS = 30
# Features that never warned are folded away beyond this many rows of the map.
MOST_MAP_ROWS = 40
# For each model of the overview.
MOST_FAULTS = 5
_MARKS = {"pass": "·", "warn": "▲", "fail": "✕", "error": "!", None: ""}
_OVERDUE = "No later date has been checked. Is the job still running?"
_LETTERS = {"pass": ".", "warn": "w", "fail": "F", "error": "E"}


def print_run(result: Result, stream: TextIO, *, named: bool = False) -> None:
    """One date of a backfill, or one of several models."""
    console = Console(stream)
    said = result.findings[0].summary if result.status == "error" else sentences.headline(result)
    sample = f" (a sample of {percent(result.run.sample.share)})" if result.run.sample else ""
    name = f"{result.name}: " if named else ""
    console.say(result.status.upper(), f"{result.run.date}  {name}{said}{sample}", label_style=result.status)
    console.show()


def print_history(history: ModelHistory, page: Path, stream: TextIO) -> None:
    console, newest = Console(stream), history.runs[-1]
    verdict = f"{_headline(history)} ({history.name}, {newest.date})"
    console.say(newest.status.upper(), verdict, label_style=newest.status, style="bold")
    if is_overdue(history.runs):
        console.say("OVERDUE", _OVERDUE, label_style="warn")
    console.gap()
    metric = _metric(history)
    runs = [["date", "status", "failing", *([f"{metric} gap"] if metric else []), "changes"]]
    for run in history.runs:
        gap = formats.signed(run.gap) if run.gap is not None and run.metric == metric else ""
        changes = [f"{word}: {listed(of, 3)}" for word, of in (("new", run.opened), ("resolved", run.resolved)) if of]
        status = f"{run.status} ({percent(run.sample)} sample)" if run.sample else run.status
        failing = f"{run.failing:,} of {run.features:,}" if run.features else ""
        runs.append([str(run.date), status, failing, *([gap] if metric else []), "; ".join(changes)])
    console.table("Runs", runs)
    if by_date := leads.rows_by_date(history.runs):
        console.gap()
        console.table("Models", by_date)
    if history.incidents:
        console.gap()
        rows = [[i.title, str(i.opened), _extent(i), _standing(i)] for i in history.incidents[:MOST_INCIDENTS]]
        console.table("Faults", [["incident", "opened", "at worst", "state"], *rows])
        if (more := len(history.incidents) - MOST_INCIDENTS) > 0:
            console.say("", f"The page has {more:,} more.")
    console.gap()
    console.verbatim(str(page), label="Page")
    console.show()


def print_overview(overview: Overview, page: Path, stream: TextIO) -> None:
    console = Console(stream)
    console.say("Models", _tally(overview), style="bold")
    for model in overview.models:
        console.gap()
        label_style = "warn" if model.status == "overdue" else model.status
        console.say(model.status.upper(), f"{model.name}: {_newest(model)}", label_style=label_style, style="bold")
        if model.is_overdue:
            console.say("", _OVERDUE)
        if model.runs:
            trend = "".join(_LETTERS[run.status] for run in reversed(model.runs))
            console.say("", f"{plural(len(model.runs), 'run')}, newest first: {trend}", style="dim")
        for fault in model.faults[:MOST_FAULTS]:
            notes = [f"since {fault.opened}", _standing(fault), fault.also_in and f"also in {listed(fault.also_in)}"]
            console.say("", f"{fault.summary or fault.title} ({'; '.join(str(note) for note in notes if note)})")
        if more := model.faults[MOST_FAULTS:]:
            console.say("", f"And {plural(len(more), 'more open incident')}.")
    console.gap()
    console.say("Runs", ", ".join(f"{letter} {status}" for status, letter in _LETTERS.items()), style="dim")
    console.verbatim(str(page), label="Page")
    console.show()


def render_index(history: ModelHistory, decisions: Sequence[Decision], folder: Path) -> str:
    """`folder` is where the page will be, since its links are relative."""
    from skewcheck.report.page import render_page

    troubled = sum(bool({"warn", "fail"} & set(trend.statuses)) for trend in history.trends.values())
    trends, shown = list(history.trends.items()), max(troubled, MOST_MAP_ROWS)
    return render_page(
        "history.html",
        history=history,
        decisions=decisions,
        headline=_headline(history),
        overdue_from=overdue_from(history.runs),
        is_overdue=is_overdue(history.runs),
        href=partial(_href, folder),
        link_on={run.date: _href(folder, run.report) for run in history.runs},
        trends=trends[:shown],
        clean=[name for name, _ in trends[shown:]],
        metric=_metric(history),
        gap_chart=partial(_gap_chart, history),
        leads_by_date=leads.rows_by_date(history.runs[::-1]),
        marks=_MARKS,
        overdue_note=_OVERDUE,
        extent=_extent,
        standing=_standing,
    )


def render_overview(overview: Overview, folder: Path) -> str:
    from skewcheck.report.page import render_page

    return render_page(
        "overview.html",
        overview=overview,
        tally=_tally(overview),
        href=partial(_href, folder),
        indexes={model.name: index for model in overview.models if (index := folder / model.name / INDEX).is_file()},
        most_faults=MOST_FAULTS,
        marks=_MARKS,
        overdue_note=_OVERDUE,
        newest=_newest,
        standing=_standing,
    )


def render_links(name: str, pages: Sequence[Path], folder: Path) -> str:
    """Returns the list of pages that templates/links.js reads."""
    listing = " ".join(str(_href(folder, page)) for page in pages)
    return f'/* The pages that skewcheck reports can link to. */\n:root {{ --skewcheck-{name}: "{listing}"; }}\n'


def _href(folder: Path, page: Path | None) -> str | None:
    return None if page is None else quote(Path(os.path.relpath(page, folder)).as_posix())


def _tally(overview: Overview) -> str:
    words = {"error": "could not decide", "fail": "failed", "overdue": "overdue", "warn": "warned", "pass": "passed"}
    counts = Counter(words[model.status] for model in overview.models)
    return ", ".join(f"{count:,} {word}" for word, count in counts.items())


def _newest(model: ModelState) -> str:
    if model.problem:
        return model.problem
    run = model.runs[-1]
    said = f"{run.failing:,} of {plural(run.features, 'feature')} failed" if run.features else "nothing was compared"
    sample = f", on a {percent(run.sample)} sample" if run.sample else ""
    return f"{said} on {run.date}{sample}."


def _headline(history: ModelHistory) -> str:
    still_open = sum(incident.is_open for incident in history.incidents)
    return plural(still_open, "open incident") if still_open else "No open incident"


def _metric(history: ModelHistory) -> str | None:
    return next((run.metric for run in reversed(history.runs) if run.gap is not None), None)


def _extent(incident: PastIncident) -> str:
    if incident.rows == 0:
        return "not comparable"
    unit = {Kind.HEALTH: "the time", Kind.IMPACT: "the metric"}.get(parse_id(incident.id)[0].topic, "rows")
    return f"{percent(incident.largest_size)} of {unit}" if incident.largest_size else ""


def _standing(incident: PastIncident) -> str:
    if incident.closed:
        when = "from" if incident.state == "retired" else "on"
        return f"{sentences.STATES[incident.state].lower()} {when} {incident.closed}"
    notes = ["not checked in the newest run"] * (not incident.checked)
    if incident.runs_within_budget and incident.checked:
        notes.append("only just within its budget")
    if incident.muted:
        notes.append(f"muted until {incident.mute.until}: {incident.mute.reason}" if incident.mute else "muted")
    return ", ".join([incident.state, *notes])


def _gap_chart(history: ModelHistory, width: int) -> str | None:
    from skewcheck.report.plot import Plot, number_axis, time_axis

    if not (metric := _metric(history)):
        return None
    days = [dt.datetime.combine(run.date, dt.time(), dt.UTC).timestamp() for run in history.runs]
    gaps = [run.gap if run.metric == metric else None for run in history.runs]
    spans = {day: run.interval for day, run in zip(days, history.runs, strict=True) if run.metric == metric}
    ends = [end for span in spans.values() for end in span or ()]
    time = time_axis([days[0] - 43200, days[-1] + 43200, days[-1] - 3 * 86400], "Date")
    plot = Plot(time, number_axis([0, *gaps, *ends], f"Gap in {metric}"), width=width, height=240).mark_y(0, "")
    for day, span in spans.items():
        if span:
            plot.line([day, day], span, "offline")
    return plot.line(days, gaps, "serving").svg(f"The gap in {metric} on each date")
