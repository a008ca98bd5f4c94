"""Many runs at once, for `skewcheck history`."""

import datetime as dt
from pathlib import Path

from skewcheck.nightly.news import mute_on
from skewcheck.nightly.record import Record
from skewcheck.nightly.step import trends_of
from skewcheck.nightly.store import Store
from skewcheck.result.base import SEVERITY, Part
from skewcheck.result.history import Day, Incident, Muted, Trend
from skewcheck.rules.model import RunRules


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


class Overview(Part):
    name: str
    runs: list[PastRun]
    """Oldest first."""
    incidents: list[PastIncident]
    """Open ones first, then the newest."""
    trends: dict[str, Trend]
    """Worst feature first, with one entry for each of `runs`."""


def overview_of(store: Store, rules: RunRules, most: int) -> Overview:
    records = store.records(most=most)
    by_date = dict(store.incidents(since=records[0].day.date)) if records else {}
    spans: dict[tuple[str, dt.date], PastIncident] = {}
    for date, incidents in by_date.items():
        for incident in incidents:
            before = spans.get((incident.id, incident.opened))
            spans[incident.id, incident.opened] = PastIncident(
                **dict(incident),
                closed=None if incident.is_open else date,
                largest_size=max(incident.size or 0, (before and before.largest_size) or 0) or None,
            )
    for span in spans.values():
        span.mute = mute_on(rules.model_copy(update={"date": max(by_date)}), span.feature) if span.is_open else None
    trends = trends_of(records, sorted({name for record in records for name in record.features}))
    return Overview(
        name=rules.name,
        runs=[_past_run(record, by_date[record.day.date], rules.home) for record in records],
        incidents=sorted(spans.values(), key=lambda span: (not span.is_open, -span.opened.toordinal(), span.title)),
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
