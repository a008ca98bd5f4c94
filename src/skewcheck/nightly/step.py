"""What a run takes from the history, and what it adds."""

import datetime as dt
from contextlib import suppress

from skewcheck.common.files import remove_outputs
from skewcheck.health.usual import EarlierTraffic
from skewcheck.nightly.record import Record, record_of
from skewcheck.nightly.store import Store, reading
from skewcheck.result.history import History, Trend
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
