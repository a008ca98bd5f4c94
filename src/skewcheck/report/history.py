"""Past runs and incidents, for a terminal and as the index page."""

import datetime as dt
import os
from pathlib import Path
from typing import TextIO
from urllib.parse import quote

from skewcheck.common.text import listed, percent, plural
from skewcheck.nightly.history import Overview, PastIncident
from skewcheck.report import formats, sentences
from skewcheck.report.console import Console
from skewcheck.result.finding import Kind, parse_id
from skewcheck.result.model import Result

MOST_INCIDENTS = 30
# Features that never warned are folded away beyond this many rows of the map.
MOST_MAP_ROWS = 40


def print_run(result: Result, stream: TextIO) -> None:
    """One date of a backfill."""
    console = Console(stream)
    said = result.findings[0].summary if result.status == "error" else sentences.headline(result)
    sample = f" (a sample of {percent(result.run.sample.share)})" if result.run.sample else ""
    console.say(result.status.upper(), f"{result.run.date}  {said}{sample}", label_style=result.status)
    console.show()


def print_overview(overview: Overview, page: Path, stream: TextIO) -> None:
    console, newest = Console(stream), overview.runs[-1]
    verdict = f"{_headline(overview)} ({overview.name}, {newest.date})"
    console.say(newest.status.upper(), verdict, label_style=newest.status, style="bold")
    console.gap()
    metric = _metric(overview)
    runs = [["date", "status", "failing", *([f"{metric} gap"] if metric else []), "changes"]]
    for run in overview.runs:
        gap = formats.signed(run.gap) if run.gap is not None and run.metric == metric else ""
        changes = [f"{word}: {listed(of, 3)}" for word, of in (("new", run.opened), ("resolved", run.resolved)) if of]
        status = f"{run.status} ({percent(run.sample)} sample)" if run.sample else run.status
        failing = f"{run.failing:,} of {run.features:,}" if run.features else ""
        runs.append([str(run.date), status, failing, *([gap] if metric else []), "; ".join(changes)])
    console.table("Runs", runs)
    if overview.incidents:
        console.gap()
        rows = [[i.title, str(i.opened), _extent(i), _standing(i)] for i in overview.incidents[:MOST_INCIDENTS]]
        console.table("Faults", [["incident", "opened", "at worst", "state"], *rows])
        if (more := len(overview.incidents) - MOST_INCIDENTS) > 0:
            console.say("", f"The page has {more:,} more.")
    console.gap()
    console.verbatim(str(page), label="Page")
    console.show()


def render_index(overview: Overview, folder: Path) -> str:
    """`folder` is where the page will be, since its links are relative."""
    from skewcheck.report.page import render_page

    links = [run.report and quote(Path(os.path.relpath(run.report, folder)).as_posix()) for run in overview.runs]
    troubled = sum(bool({"warn", "fail"} & set(trend.statuses)) for trend in overview.trends.values())
    trends, shown = list(overview.trends.items()), max(troubled, MOST_MAP_ROWS)
    return render_page(
        "history.html",
        overview=overview,
        headline=_headline(overview),
        links=links,
        link_on={run.date: link for run, link in zip(overview.runs, links, strict=True)},
        trends=trends[:shown],
        clean=[name for name, _ in trends[shown:]],
        metric=_metric(overview),
        gap_chart=_gap_chart(overview),
        extent=_extent,
        standing=_standing,
    )


def _headline(overview: Overview) -> str:
    still_open = sum(incident.is_open for incident in overview.incidents)
    return plural(still_open, "open incident") if still_open else "No open incident"


def _metric(overview: Overview) -> str | None:
    return next((run.metric for run in reversed(overview.runs) if run.gap is not None), None)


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
    if incident.mute:
        notes.append(f"muted until {incident.mute.until}: {incident.mute.reason}")
    return ", ".join([incident.state, *notes])


def _gap_chart(overview: Overview) -> str | None:
    from skewcheck.report.plot import Plot, number_axis, time_axis

    if not (metric := _metric(overview)):
        return None
    days = [dt.datetime.combine(run.date, dt.time(), dt.UTC).timestamp() for run in overview.runs]
    gaps = [run.gap if run.metric == metric else None for run in overview.runs]
    spans = {day: run.interval for day, run in zip(days, overview.runs, strict=True) if run.metric == metric}
    ends = [end for span in spans.values() for end in span or ()]
    time = time_axis([days[0] - 43200, days[-1] + 43200, days[-1] - 3 * 86400], "Date")
    plot = Plot(time, number_axis([0, *gaps, *ends], f"Gap in {metric}"), width=1000, height=240).mark_y(0, "no gap")
    for day, span in spans.items():
        if span:
            plot.line([day, day], span, "offline")
    return plot.line(days, gaps, "serving").svg(f"The gap in {metric} on each date")
