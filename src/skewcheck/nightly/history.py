"""What a run reads from the history and adds to it, and the overview of many runs."""

import datetime as dt
from contextlib import suppress
from pathlib import Path

from skewcheck.common.files import remove_outputs
from skewcheck.health.usual import EarlierTraffic
from skewcheck.nightly.notifications import mute_on
from skewcheck.nightly.record import Record, record_of
from skewcheck.nightly.store import Store, reading
from skewcheck.result.base import SEVERITY, Part
from skewcheck.result.history import Day, History, Incident, Muted, Trend
from skewcheck.result.model import Result
from skewcheck.rules.alerts import AlertRules
from skewcheck.rules.model import RunRules


def recall(rules: RunRules) -> tuple[list[str], list[EarlierTraffic]]:
    """The features that the previous run compared, and the traffic of earlier dates."""
    with reading(rules.home) as store:
        return (_expected(store, rules.date), store.traffic(rules.date)) if store else ([], [])


def has_verdict(rules: RunRules) -> bool:
    with reading(rules.home) as store:
        records = store.records(rules.date, 1) if store else []
    return any(record.day.date == rules.date and record.day.status != "error" for record in records)


def recall_receivers(rules: RunRules) -> AlertRules | None:
    """Those of the last sound rules, for a run whose `alerts` cannot be read."""
    with reading(rules.home) as store:
        stored = store.note("alerts") if store else None
        return AlertRules.model_validate_json(stored) if stored else None


def remember(store: Store, result: Result, rules: RunRules) -> tuple[Record, History]:
    expected = _expected(store, rules.date)
    record = record_of(result, rules, expected)
    incidents = store.put(record, result.health)
    store.set_note("alerts", rules.alerts.model_dump_json(exclude_defaults=True) if rules.alerts else "")
    if keep := rules.history.keep:
        store.prune(_oldest_kept(rules, keep))
    recent = store.records(rules.date, rules.history.trend_runs)
    return record, History(
        incidents=incidents,
        retired=sorted(set(expected) - set(record.expected)),
        days=[earlier.day for earlier in recent],
        trends=trends_of(recent, [feature.name for feature in result.features]),
        later_date=store.date_after(rules.date),
    )


def trends_of(records: list[Record], names: list[str]) -> dict[str, Trend]:
    days = [record.features for record in records]
    trends = {}
    for name in names:
        readings = [day.get(name) for day in days]
        trends[name] = Trend(
            statuses=[reading and reading.status for reading in readings],
            rates=[reading.size if reading and reading.rows else None for reading in readings],
        )
    return trends


def remove_old_reports(rules: RunRules) -> None:
    """Only the files that a run writes; a folder that holds anything else stays."""
    if keep := rules.history.keep_reports:
        oldest = _oldest_kept(rules, keep).isoformat()
        for folder in rules.home.glob("[0-9][0-9][0-9][0-9]-[0-9][0-9]-[0-9][0-9]"):
            if folder.name < oldest:
                with suppress(OSError):
                    remove_outputs(folder)
                    folder.rmdir()


def _expected(store: Store, date: dt.date) -> list[str]:
    return next((record.expected for record in store.records(date, 1)), [])


def _oldest_kept(rules: RunRules, keep: dt.timedelta) -> dt.date:
    """Counted from today at the latest, so that a mistyped year removes nothing recent."""
    newest = min(rules.date, dt.datetime.now(dt.UTC).date())
    return dt.date.fromordinal(max(newest.toordinal() - keep.days + 1, 1))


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
