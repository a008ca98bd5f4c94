"""The SQLite file that holds one rules name's runs, and what each receiver was told."""

import datetime as dt
import sqlite3
from collections.abc import Collection, Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

from pydantic import TypeAdapter, ValidationError

from skewcheck.common.errors import HistoryError
from skewcheck.health.usual import RUNS_REMEMBERED, EarlierTraffic
from skewcheck.nightly.incidents import next_incidents
from skewcheck.nightly.notifications import ChangeKey, IncidentChange, Notification, NotifiedIncident, ReceiverState
from skewcheck.nightly.record import Record
from skewcheck.result.health import Health, Traffic
from skewcheck.result.history import Incident

FILE_NAME = "history.sqlite"
# Raise it only together with a step that upgrades the older stores; tests/nightly/fixtures holds one of each.
FORMAT_VERSION = 1
# "skew", as SQLite's mark of whose file it is.
APPLICATION_ID = 0x736B6577
# Longer than a run can spend delivering, which it does with the lock held.
LOCK_WAIT_SECONDS = 1800

_TABLES = [
    "runs (date text primary key, record text not null, incidents text not null, traffic text, volume_failed integer)",
    "told (receiver text, date text, incidents text not null, primary key (receiver, date))",
    "notes (key text primary key, value text not null)",
]
_INCIDENTS, _NOTIFIED, _CHANGES = (
    TypeAdapter(list[Incident]),
    TypeAdapter(list[NotifiedIncident]),
    TypeAdapter(list[IncidentChange]),
)


@contextmanager
def reading(home: Path) -> Iterator["Store | None"]:
    """One consistent view; None if nothing was ever stored."""
    file = home / FILE_NAME
    with _explaining(file):
        if not file.exists():
            yield None
            return
        with closing(_connect(file)) as connection:
            connection.execute("begin")
            yield Store(connection) if _is_set_up(connection, file) else None


@contextmanager
def writing(home: Path) -> Iterator["Store"]:
    """Other runs wait until the block ends, or the process does. What is not committed by then is undone."""
    file = home / FILE_NAME
    with _explaining(file):
        home.mkdir(parents=True, exist_ok=True)
        with closing(_connect(file)) as connection:
            connection.execute("begin exclusive")
            # Keeps the lock across commits. Set any sooner, two runs could each hold a read lock for ever.
            connection.execute("pragma locking_mode = exclusive")
            if not _is_set_up(connection, file):
                for table in _TABLES:
                    connection.execute(f"create table {table}")
                connection.execute(f"pragma application_id = {APPLICATION_ID}")
                connection.execute(f"pragma user_version = {FORMAT_VERSION}")
            yield Store(connection)


def _connect(file: Path) -> sqlite3.Connection:
    return sqlite3.connect(file, timeout=LOCK_WAIT_SECONDS)


def _is_set_up(connection: sqlite3.Connection, file: Path) -> bool:
    owner, version, tables = (
        connection.execute(query).fetchone()[0]
        for query in ("pragma application_id", "pragma user_version", "select count(*) from sqlite_master")
    )
    if version > FORMAT_VERSION:
        raise HistoryError(
            f"{file} was written by a newer skewcheck (history format {version}; this one reads up to "
            f"{FORMAT_VERSION}). Upgrade skewcheck. The file was not changed."
        )
    if tables and owner != APPLICATION_ID:
        raise HistoryError(f"{file} is not a skewcheck history. Move it away, or set `reports` to another folder.")
    return bool(tables)


@contextmanager
def _explaining(file: Path) -> Iterator[None]:
    try:
        yield
    except (sqlite3.OperationalError, OSError) as error:
        reason = error.strerror if isinstance(error, OSError) else error
        raise HistoryError(f"Could not use the history {file}: {reason}. What it held is unchanged.") from error
    except (sqlite3.DatabaseError, ValidationError) as error:
        raise HistoryError(f"{file} is damaged. Restore it from a backup, or move it away to start afresh.") from error


class Store:
    def __init__(self, connection: sqlite3.Connection) -> None:
        self._connection = connection

    def commit(self) -> None:
        self._connection.commit()

    def records(self, until: dt.date = dt.date.max, most: int = -1) -> list[Record]:
        """The newest runs up to a date, oldest first."""
        rows = self._all("select record from runs where date <= ? order by date desc limit ?", until, most)
        return [Record.model_validate_json(record) for (record,) in reversed(rows)]

    def verdict_on(self, date: dt.date) -> Record | None:
        """Returns the run of a date, unless that was an error."""
        return next((r for r in self.records(date, 1) if r.day.date == date and r.day.status != "error"), None)

    def checked_logs(self, before: dt.date) -> dict[str, dt.date]:
        """Returns the first date that has each of the records' `log_digests`."""
        query = "select value, min(date) from runs, json_each(record, '$.log_digests') where date < ? group by value"
        return {digest: dt.date.fromisoformat(date) for digest, date in self._all(query, before)}

    def incidents(
        self, since: dt.date = dt.date.min, until: dt.date = dt.date.max
    ) -> Iterator[tuple[dt.date, list[Incident]]]:
        query = "select date, incidents from runs where date between ? and ? order by date"
        for date, incidents in self._all(query, since, until):
            yield dt.date.fromisoformat(date), _INCIDENTS.validate_json(incidents)

    def traffic(self, before: dt.date) -> list[EarlierTraffic]:
        query = "select date, traffic, volume_failed from runs where date < ? and traffic is not null"
        return [
            EarlierTraffic(dt.date.fromisoformat(date), Traffic.model_validate_json(traffic), bool(failed))
            for date, traffic, failed in reversed(
                self._all(f"{query} order by date desc limit ?", before, RUNS_REMEMBERED)
            )
        ]

    def date_after(self, date: dt.date) -> dt.date | None:
        """The newest date after this one. A date in the future is a slip, which must not outrank every real night."""
        [(newest,)] = self._all("select max(date) from runs where date > ? and date <= ?", date, _tomorrow())
        return dt.date.fromisoformat(newest) if newest else None

    def put(self, record: Record, health: Health | None) -> list[Incident]:
        """Store a run in place of any of its date, and return its incidents."""
        has_verdict = record.day.status != "error"
        traffic = health.traffic.model_dump_json() if health and health.traffic and has_verdict else None
        failed = any(check.kind == "volume" and check.status == "fail" for check in health.checks) if health else False
        date = record.day.date
        incidents = next_incidents(before := self._incidents_before(date), record)
        # The shares of every column would be most of the file.
        needed = {name for incident in before for segment in incident.segments for name in segment.where}
        unneeded = {"segment_shares": record.segment_shares.keys() - needed}
        stored = record.model_dump_json(exclude_defaults=True, exclude=unneeded)
        self._all("replace into runs values (?, ?, ?, ?, ?)", date, stored, _json(incidents), traffic, failed)
        self._replay_after(date, incidents)
        if has_verdict:
            self.set_note("last_success", record.started.isoformat())
        return incidents

    def last_success(self) -> dt.datetime | None:
        stored = self.note("last_success")
        return dt.datetime.fromisoformat(stored) if stored else None

    def forget(self, date: dt.date) -> bool:
        if not self._all("select 1 from runs where date = ?", date):
            return False
        self._all("delete from runs where date = ?", date)
        self._replay_after(date, self._incidents_before(date))
        return True

    def prune(self, before: dt.date) -> None:
        """Open incidents lose nothing by it: each run carries them forward."""
        self._all("delete from runs where date < ?", before)
        newest = "select max(date) from told t where t.receiver = told.receiver and t.date <= ?"
        self._all(f"delete from told where date < ({newest})", before)

    def receiver_state(self, receiver: str, date: dt.date) -> ReceiverState:
        query = "select incidents from told where receiver = ? and date {} order by date desc limit 1"
        until = self._all(query.format("<= ?"), receiver, date)
        later = self._all(query.format("> ? and date <= ?"), receiver, date, _tomorrow())
        return ReceiverState(
            notified=_NOTIFIED.validate_json(until[0][0]) if until else [],
            undelivered=self.outbox(receiver),
            open_later=[entry.incident for entry in _NOTIFIED.validate_json(later[0][0])] if later else None,
        )

    def informed_state(self, date: dt.date) -> ReceiverState:
        """Returns the state of a receiver that was told of every run before a date."""
        still_open = [incident for incident in self._incidents_before(date) if incident.is_open]
        return ReceiverState([NotifiedIncident(incident=incident, on=date) for incident in still_open])

    def enqueue(self, receiver: str, date: dt.date, notification: Notification) -> None:
        """Call it before sending, so that a run which dies leaves its alert for the next."""
        notified = _NOTIFIED.dump_json(notification.notified).decode()
        self._all("replace into told values (?, ?, ?)", receiver, date, notified)
        self.set_note(f"undelivered/{receiver}", _CHANGES.dump_json(notification.backlog).decode())

    def outbox(self, receiver: str) -> list[IncidentChange]:
        return _CHANGES.validate_json(self.note(f"undelivered/{receiver}") or "[]")

    def acknowledge(self, receiver: str, delivered: Collection[ChangeKey]) -> bool:
        """Takes changes out of a receiver's outbox, and returns whether that could be written."""
        try:
            left = [change for change in self.outbox(receiver) if change.key not in delivered]
            self.set_note(f"undelivered/{receiver}", _CHANGES.dump_json(left).decode())
            self.commit()
        except sqlite3.OperationalError:
            return False
        return True

    def note(self, key: str) -> str | None:
        return next((value for (value,) in self._all("select value from notes where key = ?", key)), None)

    def set_note(self, key: str, value: str) -> None:
        self._all("replace into notes values (?, ?)", key, value)

    def _incidents_before(self, date: dt.date) -> list[Incident]:
        rows = self._all("select incidents from runs where date < ? order by date desc limit 1", date)
        return _INCIDENTS.validate_json(rows[0][0]) if rows else []

    def _replay_after(self, date: dt.date, incidents: list[Incident]) -> None:
        for (later,) in self._all("select date from runs where date > ? order by date", date):
            [(record, stored)] = self._all("select record, incidents from runs where date = ?", later)
            incidents = next_incidents(incidents, Record.model_validate_json(record))
            if _json(incidents) == stored:
                break
            self._all("update runs set incidents = ? where date = ?", _json(incidents), later)

    def _all(self, query: str, *values: object) -> list[Any]:
        spelt = [value.isoformat() if isinstance(value, dt.date) else value for value in values]
        return self._connection.execute(query, spelt).fetchall()


def _json(incidents: list[Incident]) -> str:
    return _INCIDENTS.dump_json(incidents, exclude_none=True).decode()


def _tomorrow() -> dt.date:
    """The latest date that it can be anywhere."""
    return dt.datetime.now(dt.UTC).date() + dt.timedelta(days=1)
