"""What a reports folder holds: each model's past runs and gate decisions, and how all the models stand."""

import datetime as dt
from collections.abc import Sequence
from itertools import pairwise
from pathlib import Path
from typing import Literal

from pydantic import ValidationError

from skewcheck.common.errors import HistoryError
from skewcheck.nightly.history import DATE_FOLDER, trends_of
from skewcheck.nightly.notifications import is_muted, mute_on
from skewcheck.nightly.record import Record
from skewcheck.nightly.store import FILE_NAME, Store, reading
from skewcheck.result.base import SEVERITY, Part, Status
from skewcheck.result.finding import Finding
from skewcheck.result.gate import Gate
from skewcheck.result.history import Day, History, Incident, Muted, Trend
from skewcheck.rules.model import RunRules

OVERVIEW_RUNS = 14
# A date is checked on the day after it, and that check has the whole day to run.
_GRACE_DAYS = 2
# The longest schedule that the dates of past runs are taken to show.
_LONGEST_INTERVAL_DAYS = 7
_URGENCY = ["error", "fail", "overdue", "warn", "pass"]


class PastRun(Day):
    started: dt.datetime
    features: int
    failing: int
    opened: list[str]
    """The titles of the incidents that opened on this date."""
    resolved: list[str]
    report: Path | None
    """Null once the file is gone."""


class PastIncident(Incident):
    """An incident as it last stood."""

    closed: dt.date | None = None
    largest_size: float | None = None
    mute: Muted | None = None


class ModelHistory(Part):
    name: str
    runs: list[PastRun] = []
    """Oldest first."""
    incidents: list[PastIncident] = []
    """Open ones first, then the newest."""
    trends: dict[str, Trend] = {}
    """Worst feature first, with one entry for each of `runs`."""


class Decision(Part):
    """One decision of the gate."""

    date: dt.date
    report: Path
    status: Status
    decision: str
    summary: str
    candidate: str | None
    blocking_features: list[str]
    is_superseded: bool
    """Whether the gate ran again on that date."""


class OpenFault(PastIncident):
    summary: str | None = None
    """Null if the newest run did not see it, or its result.json is gone."""
    also_in: list[str] = []
    """The other models that have an open fault with the same root."""


class ModelState(Part):
    name: str
    status: Status | Literal["overdue"]
    """The newest run's, except that an overdue run is never a pass or a warning."""
    overdue_from: dt.date | None = None
    """The first date, UTC, on which the next run is overdue."""
    is_overdue: bool = False
    runs: list[PastRun] = []
    """Oldest first."""
    faults: list[OpenFault] = []
    problem: str | None = None
    """Why its history could not be read."""


class Overview(Part):
    models: list[ModelState]
    """Worst first."""


class _StoredRun(Part):
    """What the pages read of a result.json."""

    status: Status
    findings: list[Finding] = []
    history: History | None = None
    gate: Gate | None = None


def history_of(store: Store, rules: RunRules, most: int, until: dt.date = dt.date.max) -> ModelHistory:
    records = store.records(until, most)
    by_date = dict(store.incidents(records[0].day.date, until)) if records else {}
    closed, still_open = list[PastIncident](), dict[str, PastIncident]()
    for date, incidents in by_date.items():
        # One that a date leaves out has merged into another.
        before, still_open = still_open, {}
        for incident in incidents:
            earlier = before[incident.id].largest_size if incident.id in before else None
            past = PastIncident(**dict(incident), largest_size=max(incident.size or 0, earlier or 0) or None)
            if incident.is_open:
                still_open[incident.id] = past
            else:
                closed.append(past.model_copy(update={"closed": date}))
    for past in still_open.values():
        newest = rules.model_copy(update={"date": records[-1].day.date})
        if is_muted(newest, records[-1], past.members):
            past.muted, past.mute = True, mute_on(newest, records[-1].alerting(past.members)[0])
    spans = [*still_open.values(), *closed]
    trends = trends_of(records, sorted({name for record in records for name in record.features}))
    return ModelHistory(
        name=rules.name,
        runs=[_past_run(record, by_date[record.day.date], rules.home) for record in records],
        incidents=sorted(spans, key=lambda span: (not span.is_open, -span.opened.toordinal(), span.title)),
        trends=dict(sorted(trends.items(), key=lambda named: _order(named[1]))),
    )


def _past_run(record: Record, incidents: list[Incident], home: Path) -> PastRun:
    report, features = home / record.folder / "report.html", record.features.values()
    return PastRun(
        **dict(record.day),
        started=record.started,
        features=len(features),
        failing=sum(reading.status == "fail" for reading in features),
        opened=[incident.title for incident in incidents if incident.state == "new"],
        resolved=[incident.title for incident in incidents if incident.state == "resolved"],
        report=report if report.is_file() else None,
    )


def _order(trend: Trend) -> tuple[int, int, int]:
    levels = [SEVERITY[status] for status in trend.statuses if status]
    return -levels[-1], -max(levels), -sum(levels)


def night_reports(home: Path) -> list[Path]:
    """Returns the reports in the folders of a model's dates, oldest first."""
    return sorted(home.glob(f"{DATE_FOLDER}/report.html"))


def gate_reports(home: Path) -> list[Path]:
    """Returns the pages of a model's gate decisions, oldest first."""
    reports = []
    for folder in sorted(home.glob(f"gate/{DATE_FOLDER}")):
        earlier = [file for file in folder.glob("earlier/*/report.html") if file.parent.name.isdecimal()]
        reports += [*sorted(earlier, key=lambda file: int(file.parent.name)), *folder.glob("report.html")]
    return reports


def decisions_of(home: Path, most: int) -> list[Decision]:
    """Returns the newest decisions, newest first."""
    decisions = []
    for report in reversed(gate_reports(home)[-most:]):
        if (run := _stored_run(report)) and (gate := run.gate):
            _, date, *rest = report.relative_to(home).parent.parts
            facts = gate.model_dump(include={"decision", "summary", "blocking_features"})
            facts |= {"date": date, "candidate": gate.candidate and gate.candidate.name, "is_superseded": bool(rest)}
            decisions.append(Decision(report=report, status=run.status, **facts))
    return decisions


def stores_in(reports: Path) -> list[Path]:
    return sorted(reports.glob(f"*/{FILE_NAME}"))


def overview_of(reports: Path) -> Overview:
    models = [model for store in stores_in(reports) if (model := _state_of(store.parent))]
    roots = {model.name: {fault.feature for fault in model.faults if fault.feature} for model in models}
    for model in models:
        for fault in model.faults:
            fault.also_in = [name for name, own in roots.items() if name != model.name and fault.feature in own]
    return Overview(models=sorted(models, key=lambda model: _URGENCY.index(model.status)))


def overdue_from(runs: Sequence[Day]) -> dt.date:
    """Returns the first date on which the run after these is overdue, if they come as often as they lately did."""
    dates = [run.date for run in runs if run.date <= _today() + dt.timedelta(days=1)][-4:] or [_today()]
    intervals = [(later - earlier).days for earlier, later in pairwise(dates)]
    # One long interval is an outage, not a schedule.
    interval = min(*intervals, _LONGEST_INTERVAL_DAYS) if len(intervals) > 1 else 1
    return dates[-1] + dt.timedelta(days=interval + _GRACE_DAYS)


def is_overdue(runs: Sequence[Day]) -> bool:
    return _today() >= overdue_from(runs)


def _state_of(home: Path) -> ModelState | None:
    rules = RunRules.model_construct(name=home.name, reports=str(home.parent))
    try:
        with reading(home) as store:
            # A run with a mistyped year would otherwise stand as the newest for good.
            history = store and history_of(store, rules, OVERVIEW_RUNS, _today() + dt.timedelta(days=1))
    except HistoryError as error:
        return ModelState(name=home.name, status="error", problem=str(error))
    if not (history and history.runs):
        return None
    newest, overdue = history.runs[-1], is_overdue(history.runs)
    run = (newest.report and _stored_run(newest.report)) or _StoredRun(status=newest.status)
    summaries = {finding.id: finding.summary for finding in run.findings}
    muted = {incident.id for incident in run.history.incidents if incident.muted} if run.history else set()
    return ModelState(
        name=home.name,
        status="overdue" if overdue and newest.status in ("pass", "warn") else newest.status,
        overdue_from=overdue_from(history.runs),
        is_overdue=overdue,
        runs=history.runs,
        faults=[
            OpenFault(**dict(past) | {"summary": summaries.get(past.finding or ""), "muted": past.id in muted})
            for past in history.incidents
            if past.is_open
        ],
    )


def _stored_run(report: Path) -> _StoredRun | None:
    try:
        return _StoredRun.model_validate_json(report.with_name("result.json").read_bytes())
    except (OSError, ValidationError):
        return None


def _today() -> dt.date:
    return dt.datetime.now(dt.UTC).date()
