"""The logger: a request copies its rows into a bounded queue, and one thread in each process writes them."""

import atexit
import datetime as dt
import logging
import multiprocessing.util
import os
import pickle
import socket
import threading
import time
from collections import Counter, deque
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np
import pyarrow as pa

from skewcheck.common.errors import SkewcheckError
from skewcheck.common.log_format import ADDED, COUNTS_ONLY, DROPPED, SAMPLE, SAMPLE_BY, UNWRITTEN, in_sample
from skewcheck.common.object_stores import why_failed
from skewcheck.logging.files import Folder, merged, new_name
from skewcheck.logging.values import Row, copied, copied_row, frame_rows, to_table

HOST = "host"
# A request may have to wait for the GIL while a batch is typed, so batches are small.
_BATCH_ROWS = 128
_POLL_SECONDS = 0.05
_CLOSE_SECONDS = 30.0
_WRITTEN = "written"

_log = logging.getLogger("skewcheck.logging")


class LogCounts(NamedTuple):
    """What became of the sampled rows in this process. Those on their way to a file are in no count."""

    written: int
    dropped: int
    """The queue was full."""
    unwritten: int
    """They were not rows, or the folder could not be written to."""


@dataclass(frozen=True)
class _Settings:
    folder: Folder
    request: Sequence[str]
    sample: float
    time: str
    flush_seconds: float
    file_bytes: int
    queue_rows: int

    def keeps(self, row: Mapping[str, Any]) -> bool:
        """Returns whether a row is in the sample. One with no request id is kept, for the check to count."""
        parts = [copied(row.get(name)) for name in self.request]
        if any(part is None or part != part for part in parts):
            return True
        return in_sample((part.item() if isinstance(part, np.generic) else part for part in parts), self.sample)


class _Call(NamedTuple):
    at: float
    size: int
    # Bytes are a pickled frame, which is its quickest deep copy.
    rows: list[Row] | bytes


class FeatureLogger:
    """Writes rows as Parquet under `path/dt=YYYY-MM-DD/`, from a thread of its own.

    `path` is a local folder, or an address in S3, Google Cloud Storage or Azure. `key` names the columns that identify
    a row. `sample` is the share of requests to keep, and `request` the columns that name one: by default the key's
    first. `time` names the column of the request's time, which is added to rows that lack it.

    A file is written after `flush_seconds`, which is the most that a kill loses, or at `file_bytes` of rows in memory.
    While `queue_rows` rows are waiting, further ones are dropped and counted.
    """

    def __init__(
        self,
        path: str | os.PathLike[str],
        key: str | Sequence[str],
        *,
        sample: float | None = None,
        request: str | Sequence[str] | None = None,
        time: str = "ts",
        flush_seconds: float = 60,
        file_bytes: int = 64_000_000,
        queue_rows: int = 50_000,
    ) -> None:
        by = _names(request) if request else _names(key)[:1]
        if not by or not all(name and isinstance(name, str) and "," not in name for name in by):
            raise ValueError("`key` and `request` are names of columns, with no commas in them.")
        if sample is not None and not 0 < sample <= 1:
            raise ValueError("`sample` is a share above 0 and up to 1, such as 0.1.")
        if not all(limit > 0 for limit in (flush_seconds, file_bytes, queue_rows)):
            raise ValueError("`flush_seconds`, `file_bytes` and `queue_rows` are above 0.")
        folder = Folder(os.fspath(path))
        self._settings = _Settings(folder, by, float(sample or 1), time, flush_seconds, file_bytes, queue_rows)
        # By process. A forked worker has none of its parent's threads, and must not write its parent's rows again.
        self._queues: dict[int, _Queue] = {}
        # Arrow imports modules on first use. In the thread, that would stall requests and could be cut by a fork.
        merged([to_table([{time: dt.datetime.now(dt.UTC)}])])

    def write(self, rows: Any) -> None:
        """Logs a dict, a list of dicts, or a pandas, Polars or Arrow frame. Never waits and never raises."""
        queue = self._queue()
        self._enqueue(queue, rows)
        if queue.writer is None:
            queue.start()

    def _enqueue(self, queue: "_Queue", rows: Any) -> None:
        settings = self._settings
        if not isinstance(rows, dict) and hasattr(type(rows), "columns"):
            size = 1
            try:
                if size := len(rows):
                    queue.put(_Call(time.time(), size, pickle.dumps(rows, pickle.HIGHEST_PROTOCOL)))
            except Exception as error:
                queue.refuse(size, error)
            return
        kept = []
        for row in rows if isinstance(rows, list | tuple) else (rows,):
            try:
                if settings.sample == 1 or settings.keeps(row):
                    kept.append(copied_row(row))
            except Exception as error:
                queue.refuse(1, error)
        if kept:
            queue.put(_Call(time.time(), len(kept), kept))

    def close(self) -> None:
        """Writes what is waiting, and stops the thread. A later `write` starts it again."""
        self._queue().close()

    @property
    def counts(self) -> LogCounts:
        totals = self._queue().totals
        return LogCounts(totals[_WRITTEN], totals[DROPPED], totals[UNWRITTEN])

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _queue(self) -> "_Queue":
        pid = os.getpid()
        return self._queues.get(pid) or self._queues.setdefault(pid, _Queue(self._settings))


def _names(given: str | Sequence[str]) -> list[str]:
    return [given] if isinstance(given, str) else list(given)


class _Queue:
    """What one process's requests share with its writer. The lock is held for a few instructions, never for I/O."""

    def __init__(self, settings: _Settings) -> None:
        self.settings, self.size, self._pid = settings, 0, os.getpid()
        self.calls = deque[_Call]()
        self.totals = Counter[str]()
        # Why rows were last refused, for the writer to report.
        self.problem = ""
        self._unrecorded = Counter[str]()
        self._lock = threading.RLock()
        self.writer: _Writer | None = None
        self._at_exit: multiprocessing.util.Finalize[None] | None = None

    def put(self, call: _Call) -> None:
        with self._lock:
            if self.size < self.settings.queue_rows:
                self.calls.append(call)
                self.size += call.size
            else:
                self.lose(DROPPED, call.size, "the queue was full")

    def refuse(self, rows: int, error: Exception) -> None:
        # The error's own words could quote a value.
        why = f"`write` takes a dict, a list of dicts or a frame, and what it got raised {type(error).__name__}"
        self.lose(UNWRITTEN, rows, why)

    def lose(self, how: str, rows: int, why: str) -> None:
        with self._lock:
            self.totals[how] += rows
            self._unrecorded[how] += rows
            self.problem = why

    def take(self, rows: int) -> list[_Call]:
        """Returns the oldest calls, until they hold that many rows."""
        taken = []
        with self._lock:
            left = self.size - rows
            while self.calls and self.size > left:
                taken.append(self.calls.popleft())
                self.size -= taken[-1].size
        return taken

    def take_losses(self) -> Counter[str]:
        """Returns the counts of lost rows that are in no file yet."""
        with self._lock:
            losses, self._unrecorded = self._unrecorded, Counter()
        return losses

    def settle(self, written: int, unrecorded: Counter[str]) -> None:
        """Counts the rows that reached a file, and takes back the losses that did not."""
        with self._lock:
            self.totals[_WRITTEN] += written
            self._unrecorded.update(unrecorded)

    def close(self) -> None:
        # A forked child inherits its parent's exit handlers, and its lock in whatever state it was.
        if os.getpid() != self._pid:
            return
        with self._lock:
            writer, self.writer = self.writer, None
            if self._at_exit:
                self._at_exit.cancel()
            atexit.unregister(self.close)
        if writer:
            writer.closing.set()
            writer.join(_CLOSE_SECONDS)
            if writer.is_alive():
                _log.warning("The feature log's last rows were not written within %d seconds.", _CLOSE_SECONDS)

    def start(self) -> None:
        # If the process can start no thread, the rows wait for the next call.
        with self._lock, suppress(RuntimeError):
            if self.writer:
                return
            (writer := _Writer(self)).start()
            self.writer = writer
            atexit.register(self.close)
            # A worker of `multiprocessing` runs only these as it exits.
            self._at_exit = multiprocessing.util.Finalize(None, self.close, exitpriority=0)


class _File(NamedTuple):
    name: str
    table: pa.Table
    rows: int
    # The counts of lost rows that it records.
    losses: Counter[str]


class _Writer(threading.Thread):
    """Types the queue's rows a batch at a time, and writes them when they are many enough or old enough."""

    def __init__(self, queue: _Queue) -> None:
        super().__init__(name="skewcheck-logger", daemon=True)
        self.closing = threading.Event()
        self._queue, self._settings, self._host = queue, queue.settings, socket.gethostname()
        self._tables: dict[dt.date, list[pa.Table]] = {}
        self._bytes = 0
        # The columns to add to a row, by whether it has the time and the host.
        own = self._settings.time
        self._added = {(True, True): "", (True, False): HOST, (False, True): own, (False, False): f"{own},{HOST}"}
        # Files that could not be written yet.
        self._unsent: list[_File] = []

    def run(self) -> None:
        interval = self._settings.flush_seconds
        due, is_last = time.monotonic() + interval, False
        while not is_last:
            is_last = self.closing.wait(min(_POLL_SECONDS, due - time.monotonic()))
            is_due = is_last or time.monotonic() >= due
            if is_due:
                due = time.monotonic() + interval
            self._drain(1 if is_due else min(_BATCH_ROWS, self._settings.queue_rows))
            if is_due:
                self._flush(is_last)

    def _drain(self, least: int) -> None:
        """Types the rows that are waiting now, while there are at least `least`."""
        waiting = self._queue.size
        # Larger batches cost less for each row, so a writer that is behind catches up.
        while waiting >= least and (calls := self._queue.take(max(_BATCH_ROWS, waiting // 8))):
            waiting -= sum(call.size for call in calls)
            for day, rows in self._by_day(calls).items():
                try:
                    self._tables.setdefault(day, []).append(table := to_table(rows))
                    self._bytes += table.get_total_buffer_size()
                except Exception as error:
                    self._queue.refuse(len(rows), error)
            if self._bytes >= self._settings.file_bytes:
                self._flush(is_last=False)

    def _by_day(self, calls: Sequence[_Call]) -> dict[dt.date, list[Row]]:
        days: dict[dt.date, list[Row]] = {}
        for call in calls:
            now = dt.datetime.fromtimestamp(call.at, dt.UTC)
            for row in self._rows_of(call):
                days.setdefault(self._stamp(row, now), []).append(row)
        return days

    def _rows_of(self, call: _Call) -> list[Row]:
        if not isinstance(call.rows, bytes):
            return call.rows
        try:
            rows = frame_rows(pickle.loads(call.rows))
            return rows if self._settings.sample == 1 else list(filter(self._settings.keeps, rows))
        except Exception as error:
            self._queue.refuse(call.size, error)
            return []

    def _stamp(self, row: Row, now: dt.datetime) -> dt.date:
        """Adds the time and host if the row lacks them. Returns the day to file it under."""
        name = self._settings.time
        row[ADDED] = self._added[name in row, HOST in row]
        row.setdefault(HOST, self._host)
        moment = row.setdefault(name, now)
        try:
            day: dt.date = (moment.astimezone(dt.UTC) if moment.tzinfo else moment).date()
        except Exception:
            # Text or a number, whose zone and unit only the check's rules can settle.
            return now.date()
        return day

    def _flush(self, is_last: bool) -> None:
        """Writes all files. One that fails is tried again at each flush, until `file_bytes` of them are waiting."""
        tables, self._tables, self._bytes = self._tables, {}, 0
        parts = [(day, table) for day, batches in tables.items() if batches for table in merged(batches)]
        self._unsent += self._files(parts)
        failure, failed = "", []
        for file in self._unsent:
            try:
                self._settings.folder.put(file.name, file.table)
                self._queue.settle(file.rows, Counter())
            except Exception as error:
                # A store's own message can hold a credential.
                failure = str(error).rstrip(".") if isinstance(error, SkewcheckError) else why_failed(error)
                failed.append(file)
        room = 0 if is_last else self._settings.file_bytes
        while failed and sum(file.table.get_total_buffer_size() for file in failed) > room:
            file = failed.pop(0)
            self._queue.lose(UNWRITTEN, file.rows, failure)
            self._queue.settle(0, file.losses)
        self._unsent = failed
        if failed:
            _log.warning("The feature log could not be written, and will be tried again: %s.", failure)
        problem, self._queue.problem = self._queue.problem, ""
        if problem:
            lost = self._queue.totals[DROPPED] + self._queue.totals[UNWRITTEN]
            _log.warning("The feature log has lost %d of its rows so far. The last reason: %s.", lost, problem)

    def _files(self, parts: list[tuple[dt.date, pa.Table]]) -> list[_File]:
        """Returns the tables with the log's own columns. The last row carries the counts of lost rows."""
        losses, files = +self._queue.take_losses(), []
        counts_only = bool(losses and not parts)
        if counts_only:
            row: Row = {}
            parts = [(self._stamp(row, dt.datetime.now(dt.UTC)), to_table([row]))]
        for day, table in reversed(parts):
            same = {SAMPLE: self._settings.sample, SAMPLE_BY: ",".join(self._settings.request)}
            own = {name: pa.repeat(value, len(table)) for name, value in (same | {COUNTS_ONLY: counts_only}).items()}
            for how in (DROPPED, UNWRITTEN):
                own[how] = pa.array(np.append(np.zeros(len(table) - 1, np.int64), losses[how]))
            described = pa.table(dict(zip(table.column_names, table.columns, strict=True)) | own)
            files.append(_File(new_name(day), described, 0 if counts_only else len(table), losses))
            losses = Counter()
        return files
