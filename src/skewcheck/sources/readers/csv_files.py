"""CSV files, parsed as text. Types come later, with the other side's in view.

Polars is faster, but it pads a short line and forgives a stray quote. So it reads only files with neither, and any
other is left to the engine, which names the bad line.
"""

import itertools
import re
from collections import deque
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial, reduce
from operator import or_
from typing import cast

import numpy as np
import polars as pl

from skewcheck.common.errors import NoDataError
from skewcheck.engine.base import EngineError
from skewcheck.engine.types import BOOLEAN, INTEGER, NUMBER, TEXT, DataType
from skewcheck.sources.raw import FILE, MAX_LINE_BYTES, UNNAMED, Load, RawTable, Untyped, folded
from skewcheck.sources.readers.csv_header import Header, read_header
from skewcheck.sources.readers.holding import WIDE, held_as, hold, keep_wide, room
from skewcheck.sources.readers.listing import File, compression_of, path_list
from skewcheck.sources.readers.partitions import partition_table, partitions_from_paths, with_columns
from skewcheck.sources.readers.text_files import (
    NOT_UTF8,
    TOO_LONG,
    compression_option,
    explain_failure,
    lines_of,
    open_text,
    readable,
    rewritten,
)
from skewcheck.sources.types.parsers import may_be_code

_PROBLEMS = {
    "MISSING COLUMNS": "has fewer cells than the header",
    "TOO MANY COLUMNS": "has more cells than the header",
    "UNQUOTED VALUE": "has a quote that is stray or never closed",
    "INVALID ENCODING": NOT_UTF8,
    "LINE SIZE OVER MAXIMUM": TOO_LONG,
}
_NOT_DECODED = re.compile(r"[\udc80-\udcff]")
_MIXED_LINE_ENDS = "invalid state"
_SQL_TYPES = {TEXT: "varchar", NUMBER: "double", INTEGER: "bigint", BOOLEAN: "boolean"}
_BLOCK_BYTES = 2**17
_DTYPES: dict[DataType | None, pl.DataType] = {NUMBER: pl.Float64(), BOOLEAN: pl.Boolean()}


class _MixedLineEndsError(EngineError):
    """Its argument is the file."""


class CsvFiles:
    def __init__(self, load: Load, files: Sequence[File]) -> None:
        self.load = load
        seen: dict[str, Header] = {}
        headers = {file: read_header(load, file, seen) for file in load.engine.each(partial(readable, load), files)}
        self.headers = {file: header for file, header in headers.items() if header}
        if not self.headers:
            raise load.error(f"{load.source.location} is empty.", NoDataError)
        stored = {name for header in set(self.headers.values()) for name in header.names}
        self.partitions = partitions_from_paths(load, files, stored)
        # The files of each scan, by the name of the table for its bad lines.
        self._scans: dict[str, list[File]] = {}
        self._rewritten: set[File] = set()

    def table(self) -> RawTable:
        alike: dict[tuple[Header, str], list[File]] = {}
        for file, header in self.headers.items():
            alike.setdefault((header, compression_option(file)), []).append(file)
        self._scans = {self.load.engine.new_name("rejects"): files for files in alike.values()}
        spellings: dict[str, str] = {}
        for name in itertools.chain(
            *(header.names for header in dict.fromkeys(self.headers.values())), self.partitions
        ):
            spellings.setdefault(folded(name), name)
        untyped: dict[str, Untyped] = {n: "quoted" if n in self.partitions else "cell" for n in spellings.values()}
        raw = RawTable.of_text(self._rows({}), untyped).with_partitions(self.partitions)
        raw = replace(
            raw,
            types=raw.types | {FILE: TEXT},
            row_bytes=max(header.longest_line for header in self.headers.values()),
            with_doubles=lambda names: self._rows(dict.fromkeys(names, NUMBER)),
            in_memory=None if self.load.source.layout or len(self._scans) > 1 else self._held,
            after_reading=self._check_rejects,
        )
        return self._wide(raw) if len(untyped) > WIDE else raw

    def _is_utf8(self, file: File) -> bool:
        """The engine checks only the columns that it reads, so it would leave a bad line out of some and not others."""
        with open_text(self.load, file, errors="surrogateescape") as text:
            return all(line.isascii() or not _NOT_DECODED.search(line) for line in lines_of(self.load, file, text))

    def _wide(self, raw: RawTable) -> RawTable:
        """A test of every column in the engine would make it read them all at once."""
        same_as = f"select * from {raw.rows} t"
        if len(self._scans) == 1 and (held := self._held({}, same_as)):
            return replace(held_as(raw, held.rows), types=held.types, after_reading=None)
        if not all(map(self._is_utf8, self.headers)):
            return raw
        return keep_wide(self.load, replace(raw, rows=self._rows({}, keeps_blank_rows=True)), same_as, self._filled)

    def _filled(self, batch: pl.DataFrame) -> pl.DataFrame:
        """Returns the batch without its blank rows. Most batches have a full column, which shows that none is."""
        cells = [column for column in batch if column.name != FILE and column.name not in self.partitions]
        if self.load.keeps_empty_rows or not all(column.has_nulls() for column in cells):
            return batch
        return batch.filter(reduce(or_, (column.is_not_null() for column in cells)))

    def _rows(self, types: Mapping[str, DataType], keeps_blank_rows: bool = False) -> str:
        types = {folded(name): type_ for name, type_ in types.items()}
        scans = []
        for rejects, files in self._scans.items():
            added = partitions_from_paths(self.load, files, self.headers[files[0]].names)
            scans.append(with_columns(self.load, f"({self._scan(files, rejects, types, keeps_blank_rows)})", added))
        return f"({' union all by name '.join(scans)})"

    def _held(self, types: Mapping[str, DataType], same_as: str = "") -> RawTable | None:
        load, files, header = self.load, list(self.headers), next(iter(self.headers.values()))
        if sum(file.size for file in files) > room(load) or not all(is_plain(file, header) for file in files):
            return None
        scan, same_as = scan_plain(files, header, types), same_as or f"select * from {self._rows(types)}"
        # With types, a repeated header fails to parse.
        scan = scan if types else _without_header(scan, header)
        added = partition_table(load, files).select(*self.partitions)
        return hold(load, scan, files, added, same_as, wanted=self._filled)

    def _scan(self, files: list[File], rejects: str, types: Mapping[str, DataType], keeps_blank_rows: bool) -> str:
        """Returns a query for the files. Bad lines go to `rejects`, unless `types` are given: then they fail it."""
        dialect, header = self.load.engine.dialect, self.headers[files[0]]
        named = [name for name in header.names if not name.startswith(UNNAMED)]
        columns = (f"{dialect.string(name)}: {_SQL_TYPES[types.get(folded(name), TEXT)]}" for name in header.names)
        # DuckDB's own sniffer takes a malformed line as a reason to skip rows or to try another delimiter.
        options = [
            "auto_detect = false, quote = '\"', comment = '', strict_mode = true",
            f"escape = {dialect.string(self.load.source.escape)}",
            f"columns = {{{', '.join(columns)}}}",
            f"delim = {dialect.string(header.delimiter)}, skip = {header.skip}, header = {header.in_file}",
            f"allow_quoted_nulls = {header.quotes_everything}, {compression_option(files[0])}",
            f"max_line_size = {MAX_LINE_BYTES}, buffer_size = {MAX_LINE_BYTES}",
            f"hive_partitioning = false, filename = '{FILE}'",
        ]
        if not types:
            options.append(f"store_rejects = true, rejects_table = '{rejects}', rejects_scan = '{rejects}_files'")
        # Files that were joined end to end repeat their header.
        is_header = " and ".join(
            f"trim({dialect.quote(n)}::varchar, ' \ufeff') = {dialect.string(n)}" for n in named[:2]
        )
        is_empty = " and ".join(f"{dialect.quote(name)} is null" for name in header.names)
        is_blank = "false" if keeps_blank_rows or self.load.keeps_empty_rows else is_empty
        keep = f" where not ({is_blank} or coalesce({is_header}, false))" if len(named) > 1 else ""
        return f"select * from read_csv({path_list([file.path for file in files])}, {', '.join(options)}){keep}"

    def _check_rejects(self) -> None:
        bad = " union all ".join(
            f"select file_path, line, min(error_type::varchar) as problem, "
            f"bool_or(contains(csv_line, '\\\"')) as escapes from {name} join {name}_files "
            r"using (scan_id, file_id) where regexp_matches(csv_line, '[^\s,;|]') group by all"
            for name in self._scans
        )
        found = self.load.engine.fetch(
            f"select *, count(*) over () as total from ({bad}) order by problem <> 'INVALID ENCODING', 1, 2 limit 1"
        )
        for path, line, problem, escapes, total in found.rows():
            file = next(file for file in self.headers if file.path == path)
            # After a closing quote, the other kind of line end looks like a bad line.
            if problem != "INVALID ENCODING" and file not in self._rewritten and self._mixes_line_ends(file):
                raise _MixedLineEndsError(file)
            first = f"{file.name}, line {line} {_PROBLEMS.get(problem, 'is not CSV')}"
            if escapes and self.load.source.escape == '"':
                first += ". If a backslash escapes its quotes, as Spark writes them, set `escape: \\`"
            if problem == "INVALID ENCODING" and total > self.load.source.max_bad_rows:
                raise self.load.error(f"{first}.")
            self.load.count_bad_rows(total, first.__str__)

    def _mixes_line_ends(self, file: File) -> bool:
        with open_text(self.load, file, errors="replace") as text:
            deque(lines_of(self.load, file, text), maxlen=0)
            return isinstance(text.newlines, tuple)

    def recover(self, error: EngineError) -> None:
        """DuckDB refuses a file with two kinds of line end, so that one is copied with one kind. Else raises."""
        message = str(error.__cause__)
        file = next((file for file in self.headers if f"file = {file.path}\n" in message), None)
        if isinstance(error, _MixedLineEndsError):
            file = cast(File, error.args[0])
        elif file is None or _MIXED_LINE_ENDS not in message:
            raise explain_failure(self.load, list(self.headers), error) from error
        if file in self._rewritten:
            raise self.load.error(f"{file.name} has a stray quote or carriage return.") from error
        self._rewritten.add(copy := rewritten(self.load, file, "utf-8-sig", _with_one_line_end))
        self.headers[copy] = self.headers.pop(file)


def _with_one_line_end(lines: Iterable[str]) -> Iterator[str]:
    """Universal newlines would also change those inside a quoted cell, which are part of its value."""
    quoted = False
    for line in lines:
        quoted ^= line.count('"') % 2 == 1
        yield line if quoted else line.rstrip("\r\n") + "\n"


def is_plain(file: File, header: Header) -> bool:
    """Whether the file has no quote and no short line. Polars itself refuses a line with too many cells."""
    if compression_of(file.path) or header.skip or len(header.delimiter.encode()) > 1 or len(header.names) < 2:
        return False
    with open(file.path, "rb") as stream:
        while block := stream.read(_BLOCK_BYTES) + stream.readline(MAX_LINE_BYTES):
            signs = np.frombuffer(block, np.uint8)
            lines = np.count_nonzero(signs[:-1] == ord("\n")) + 1
            if (
                b'"' in block
                # With no line end after it, Polars overlooks one empty cell too many.
                or block.endswith(header.delimiter.encode())
                or len(block) >= MAX_LINE_BYTES
                or np.count_nonzero(signs == ord(header.delimiter)) != lines * (len(header.names) - 1)
                or (b"\r" in block and np.any((signs[:-1] == ord("\r")) & (signs[1:] != ord("\n"))))
            ):
                return False
    return True


def _without_header(scan: pl.LazyFrame, header: Header) -> pl.LazyFrame:
    named = [(n, name) for n, name in enumerate(header.names) if not name.startswith(UNNAMED)][:2]
    differs = (pl.nth(n).str.strip_chars(" \ufeff").ne_missing(name) for n, name in named)
    return scan.filter(pl.any_horizontal(differs)) if len(named) > 1 else scan


def scan_plain(files: Sequence[File], header: Header, types: Mapping[str, DataType]) -> pl.LazyFrame:
    """With `FILE`, and text where `types` has no type. It fails on a cell that is not of its column's type."""
    frame = pl.scan_csv(
        [file.path for file in files],
        glob=False,
        has_header=False,
        skip_lines=int(header.in_file),
        separator=header.delimiter,
        quote_char=None,
        schema={name: _DTYPES.get(types.get(name), pl.String()) for name in header.names},
        include_file_paths=FILE,
    )
    if not types:
        return frame
    integers = [pl.nth(n) for n, name in enumerate(header.names) if types.get(name) == INTEGER]
    # Polars alone would read the codes 007 and +33 as numbers.
    has_code = pl.any_horizontal(False, *map(may_be_code, integers))
    fails_on_a_code = has_code.fill_null(False).replace_strict({False: True})
    return frame.filter(fails_on_a_code).with_columns(
        *(text.cast(pl.Int64) for text in integers),
        *(pl.nth(n).replace("\\N", None) for n, name in enumerate(header.names) if name not in types),
    )
