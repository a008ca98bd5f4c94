"""What a run reads from the history and adds to it."""

import datetime as dt
import os
from contextlib import suppress
from pathlib import Path

from skewcheck.common.errors import HistoryError
from skewcheck.common.files import PARTIAL, remove_outputs
from skewcheck.common.text import digest
from skewcheck.nightly.recency import Recalled
from skewcheck.nightly.record import Record, record_of
from skewcheck.nightly.store import Store, reading
from skewcheck.result.history import History, Trend
from skewcheck.result.model import Result
from skewcheck.rules.alerts import AlertRules
from skewcheck.rules.load import name_for
from skewcheck.rules.model import RunRules

# The note that holds the rules file which a history belongs to, where the rules have no `name`.
_OWNER = "rules_file"
DATE_FOLDER = "[0-9][0-9][0-9][0-9]-[0-9][0-9]-[0-9][0-9]"


def own_name(rules: RunRules, file: Path) -> str:
    """Returns the name for a rules file that gives none: its own, unless another file has that history."""
    unique = f"{rules.name[:80]}-{digest(_owner(rules))}"
    names = [rules.name, f"{name_for(file.parent)[:40] or '_'}-{rules.name[:50]}", unique]
    owners = {}
    for name in names:
        home = rules.home.with_name(name)
        with suppress(HistoryError), reading(home) as store:
            if store and (owner := store.note(_OWNER)):
                owners[name] = (home.resolve() / owner).resolve()
    own = [name for name in names if owners.get(name) == file]
    # A history whose file is gone is that of this file before it moved.
    free = [name for name in names if name not in owners or not owners[name].exists()]
    return [*own, *free, unique][0]


def _owner(rules: RunRules) -> str:
    """Relative, so that a project can be moved or checked out elsewhere."""
    return Path(os.path.relpath(str(rules.named_after), rules.home.resolve())).as_posix()


def recall(rules: RunRules) -> Recalled:
    with reading(rules.home) as store:
        if store is None:
            return Recalled(traffic=[])
        return Recalled(_expected(store, rules.date), store.traffic(rules.date), store.checked_logs(rules.date))


def recall_receivers(rules: RunRules) -> AlertRules | None:
    """Those of the last sound rules, for a run whose `alerts` cannot be read."""
    with reading(rules.home) as store:
        stored = store.note("alerts") if store else None
        return AlertRules.model_validate_json(stored) if stored else None


def remember(store: Store, result: Result, rules: RunRules) -> tuple[Record, History]:
    """Stores a run, and returns it as stored and beside the earlier ones."""
    expected = _expected(store, rules.date)
    record = record_of(result, rules, expected)
    incidents = store.put(record, result.health)
    store.set_note("alerts", rules.alerts.model_dump_json(exclude_defaults=True) if rules.alerts else "")
    if rules.named_after:
        store.set_note(_OWNER, _owner(rules))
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
        for folder in rules.home.glob(DATE_FOLDER):
            if folder.name < oldest:
                for emptied in (folder / PARTIAL, folder):
                    with suppress(OSError):
                        remove_outputs(emptied)
                        emptied.rmdir()


def _expected(store: Store, date: dt.date) -> list[str]:
    return next((record.expected for record in store.records(date, 1)), [])


def _oldest_kept(rules: RunRules, keep: dt.timedelta) -> dt.date:
    """Counted from today at the latest, so that a mistyped year removes nothing recent."""
    newest = min(rules.date, dt.datetime.now(dt.UTC).date())
    return dt.date.fromordinal(max(newest.toordinal() - keep.days + 1, 1))
