"""Leaving out the files that can hold no row which `period` and `where` want.

A folder's name only makes its files candidates: a row may be filed under another day than its own.
"""

import datetime as dt
import io
import itertools
import json
import re
from collections.abc import Callable, Collection, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from typing import IO, Any, NamedTuple

from skewcheck.engine.base import EngineError
from skewcheck.sources.raw import MAX_LINE_BYTES, Load, folded
from skewcheck.sources.readers.csv_header import MOST_TITLE_LINES
from skewcheck.sources.readers.listing import File, compression_of, format_of
from skewcheck.sources.readers.partitions import DAY_COLUMN, as_read, is_in_where, partition_table

_DAY_FOLDERS = re.compile(
    rf"(?i)/(?:{DAY_COLUMN}=)?(20\d\d)-?(\d\d)-?(\d\d)(?=/)"
    r"|/(?:year=)?(20\d\d)/(?:month=)?(\d\d?)/(?:day=)?(\d\d?)(?=/)"
)
# An earlier time stands for none, and such a row is in every period.
_FIRST_REAL_DAY = dt.date(1971, 1, 2)
# Of seconds, milliseconds, microseconds and nanoseconds since 1970, from 2001 to 2286.
_EPOCH_DIGITS = (10, 13, 16, 19)
_AT_ONCE = 8
_BLOCK_CHARACTERS = 2**20


class TimeStatistics(NamedTuple):
    """What a file says of its time column. Each is None where it does not say."""

    first: object = None
    last: object = None
    nulls: int | None = None


def ends_before(day: dt.date, times: TimeStatistics, written_ns: int) -> bool:
    """Whether all of a file's rows are from before that day: by its statistics, or else by when it was last written."""
    first, last = _day_of(times.first), _day_of(times.last)
    if times.nulls or (first and last and times.nulls == 0):
        in_one_unit = not isinstance(times.first, int) or len(str(times.first)) == len(str(times.last))
        return bool(first and last and in_one_unit and not times.nulls and first >= _FIRST_REAL_DAY and last < day)
    return written_ns > 0 and dt.datetime.fromtimestamp(written_ns / 1e9, dt.UTC).date() < day


def _day_of(time: object) -> dt.date | None:
    if isinstance(time, int):
        is_real = time > 0 and len(str(time)) in _EPOCH_DIGITS
        return dt.datetime.fromtimestamp(int(str(time)[:10]), dt.UTC).date() if is_real else dt.date.min
    if isinstance(time, dt.datetime):
        return (time.astimezone(dt.UTC) if time.tzinfo else time).date()
    return time if isinstance(time, dt.date) else None


@dataclass
class Pruner:
    load: Load
    # None where only the engine can reach the files.
    open: Callable[[File], IO[bytes]] | None

    def wanted(self, files: list[File]) -> list[File]:
        """Returns the files that `period` and `where` may want rows of. At least one is kept, to give the columns."""
        load, day = self.load, self.load.first_day
        if load.source.where and load.prunes_by_where and len(files) > 1:
            files = self._passing(files, load.source.where) or files[:1]
        if day:
            earlier = [file for file in files if not _is_from(day, file)]
            are_past = _each(lambda file: ends_before(day, self._times(file), file.modified), earlier)
            past = set(itertools.compress(earlier, are_past))
            if 0 < len(past) < len(files):
                files = [file for file in files if file not in past]
                load.pruned_log_written = max(file.modified for file in files)
        return files

    def _passing(self, files: list[File], where: str) -> list[File]:
        """Applies each part of `where` that needs no column but the partitions'."""
        load = self.load
        engine, quote, values = load.engine, load.engine.dialect.quote, partition_table(load, files)
        if not (names := [name for name in values.columns if is_in_where(load, name)]):
            return files
        columns = [f"{as_read(quote(name), values[name])} as {quote(load.final_name(name))}" for name in names]
        listed = engine.register(values.with_row_index("_sc_n"), "partitions")
        kept = set(range(len(files)))
        for condition in _conjuncts(where):
            if not (used := [name for name in names if folded(load.final_name(name)) in condition.lower()]):
                continue
            try:
                query = f"select _sc_n from (select _sc_n, {', '.join(columns)} from {listed}) where ({condition}\n)"
                failing = kept - set(engine.fetch(query)["_sc_n"])
            except EngineError:
                continue
            if failing and not self.may_store([files[n] for n in failing], {folded(name) for name in used}):
                kept, load.pruned_by = kept - failing, load.pruned_by.union(used)
        return [files[n] for n in sorted(kept)]

    def may_store(self, files: Sequence[File], names: Collection[str]) -> bool:
        """Whether any file may have a column of its own by one of these folded names."""
        return self._may_store(files[0], names) or any(_each(lambda file: self._may_store(file, names), files[1:]))

    def _may_store(self, file: File, names: Collection[str]) -> bool:
        import pyarrow as pa

        if self._format(file) == "parquet":
            footer = self._footer(file)
            return not footer or any(folded(name) in names for name in footer.schema.to_arrow_schema().names)
        if not self.open:
            return True
        with suppress(OSError, ValueError), self.open(file) as stream:
            unpacked = pa.input_stream(stream, compression=compression_of(file.name))
            text = io.TextIOWrapper(unpacked, self.load.source.encoding or "utf-8")
            if self._format(file) == "csv":
                head = "".join(text.readline(MAX_LINE_BYTES) for _ in range(MOST_TITLE_LINES + 1)).lower()
                return any(re.search(rf"(?<!\w){re.escape(name)}(?!\w)", head) for name in names)
            # Any line of JSON may be the first with a key.
            keys = {json.dumps(name, ensure_ascii=escaped) for name in names for escaped in (True, False)}
            blocks = iter(lambda: (text.read(_BLOCK_CHARACTERS) + text.readline(MAX_LINE_BYTES)).lower(), "")
            return any(key in block for block in blocks for key in keys)
        return True

    def _times(self, file: File) -> TimeStatistics:
        if self._format(file) != "parquet" or not (footer := self._footer(file)):
            return TimeStatistics()
        paths = (footer.schema.column(n).path for n in range(footer.num_columns))
        with suppress(StopIteration, ValueError, OverflowError):
            place = next(n for n, path in enumerate(paths) if self.load.is_time(path))
            groups = [footer.row_group(n).column(place).statistics for n in range(footer.num_row_groups)]
            if groups and all(group and group.has_null_count for group in groups):
                nulls = sum(group.null_count for group in groups)
                if nulls or not all(group.has_min_max for group in groups):
                    return TimeStatistics(nulls=nulls)
                return TimeStatistics(min(group.min for group in groups), max(group.max for group in groups), 0)
        return TimeStatistics()

    def _footer(self, file: File) -> Any:
        """Returns a Parquet file's metadata, or None if it cannot be read."""
        import pyarrow.parquet as pq

        if self.open:
            with suppress(OSError, ValueError), self.open(file) as stream:
                return pq.read_metadata(stream)
        return None

    def _format(self, file: File) -> str:
        return self.load.source.format or format_of(file.name) or "parquet"


def _each(holds: Callable[[File], bool], files: Sequence[File]) -> list[bool]:
    """Several at a time, since each may wait for an object store."""
    with ThreadPoolExecutor(_AT_ONCE) as pool:
        return list(pool.map(holds, files))


def _is_from(first_day: dt.date, file: File) -> bool:
    """Whether the file is filed under that day, a later one, or none."""
    # The deepest one, since a folder above may be named for the day of the export.
    found = _DAY_FOLDERS.findall(file.folders)
    try:
        return not found or first_day <= dt.date(*map(int, filter(None, found[-1])))
    except ValueError:
        return True


def _conjuncts(where: str) -> list[str]:
    """The conditions that `and` joins at the top level, or the whole where that is not plain to see."""
    parts, depth, in_between = [""], 0, False
    for token in re.findall(r"""(?s)'[^']*'|"[^"]*"|--|/\*|\w+|.""", where):
        word = token.lower()
        depth += (word in ("(", "[", "case")) - (word in (")", "]", "end"))
        if word in ("--", "/*", "$", "\\") or (word == "or" and not depth):
            return [where]
        if word == "and" and not depth and not in_between:
            parts.append("")
            continue
        if word in ("and", "between") and not depth:
            in_between = word == "between"
        parts[-1] += token
    return parts
