"""Paths, catalog tables and frames as Spark reads them: on the cluster, with its own credentials."""

import fnmatch
import os
import re
from collections.abc import Callable, Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any, cast
from urllib.parse import unquote

import polars as pl

from skewcheck.common.errors import NoDataError, SkewcheckError
from skewcheck.engine.base import EngineError
from skewcheck.engine.spark.engine import SparkEngine
from skewcheck.engine.spark.errors import translating_errors
from skewcheck.engine.spark.types import as_plain
from skewcheck.engine.types import TEXT
from skewcheck.rules.source import without_credentials
from skewcheck.rules.spark import is_from_spark
from skewcheck.sources.raw import FILE, Load, RawTable, Untyped, folded
from skewcheck.sources.readers.csv_header import delimiter_of
from skewcheck.sources.readers.listing import File, compression_of, format_of, is_data, split_glob
from skewcheck.sources.readers.opening import Found, format_of_all
from skewcheck.sources.readers.partitions import NULL_PARTITIONS, as_read, is_in_where, partition_table
from skewcheck.sources.readers.pruning import Pruner
from skewcheck.sources.readers.table_formats import delta_at, refuse_table_files
from skewcheck.sources.readers.text_files import refuse_cut_short

_NOT_HONOURED = ("query", "max_bad_rows")
# Spark's own partitioning would read 007 as 7, and pass over folders that are not partitions.
_ALL_FILES = {"recursiveFileLookup": True, "mergeSchema": True}


def find_with_spark(load: Load) -> Found:
    source, address = load.source, load.source.address
    for key in _NOT_HONOURED:
        if getattr(source, key) and not (key == "max_bad_rows" and source.layout):
            raise load.error(
                f"Spark does not take `{key}`. Use `engine: duckdb`, or pass a Spark DataFrame or `table`."
            )
    if address is None:
        return _FoundBySpark(load, None)
    if source.table or source.format in ("duckdb", "postgres") or address.startswith("postgres"):
        raise load.error("Spark reads a database through its catalog: give `table` with no `path`, or a DataFrame.")

    def holds(folder: str, pattern: str) -> bool:
        # A folder above the source may not be the user's to list.
        with suppress(SkewcheckError):
            return bool(_list(load, f"{_literal(folder)}/{pattern}"))
        return False

    if delta := delta_at(load, address, holds):
        return _FoundBySpark(load, "delta", delta=delta)
    root, files = address, _list(load, _literal(address))
    if not files:
        root, files = split_glob(address)[0], _list(load, address)
    if not files:
        raise load.error(f"Spark finds no data file at {source.location}.", NoDataError)
    refuse_table_files(load, files, holds)
    # Spark writes the scheme and the host in its own way.
    root = re.sub(r"^\w+:(//)?([^/]*@)?", "", root)
    files = _SparkPruner(load, None).wanted([file.below(root) for file in files])
    return _FoundBySpark(load, source.format or format_of_all(load, files, is_local=False), files)


class _SparkPruner(Pruner):
    def may_store(self, files: Sequence[File], names: Collection[str]) -> bool:
        reader, paths = _engine(self.load).session.read, [_literal(file.path) for file in files]
        with suppress(SkewcheckError), translating_errors():
            format_ = self.load.source.format or format_of_all(self.load, files, is_local=False)
            if format_ != "csv":
                return any(folded(name) in names for name in reader.load(paths, format_, **_ALL_FILES).columns)
        # Of CSV, Spark reads only one file's header.
        return True


@dataclass
class _FoundBySpark(Found):
    def read(self, finish: Callable[[Load, RawTable], RawTable]) -> RawTable:
        load, frame = self.load, self.load.source.frame
        if isinstance(frame, pl.LazyFrame):
            load = replace(load, source=load.source.model_copy(update={"frame": frame.collect()}))
        if frame is not None and not is_from_spark(frame, "DataFrame"):
            return Found(load, None).read(finish)
        try:
            with translating_errors():
                raw = self._read_files() if self.files else self._read_table()
        except EngineError as error:
            raise load.error(f"{load.source.location}: {error}") from error
        return finish(load, raw)

    def _read_table(self) -> RawTable:
        source, engine = self.load.source, _engine(self.load)
        if source.frame is not None:
            name = engine.register(source.frame, "frame")
            if engine.session.table(name).isStreaming:
                raise self.load.error("it is a stream. Check the table or files that the stream writes.")
            return self._table(name)
        if self.delta:
            rows, condition = (
                engine.session.read.format("delta").load(self.delta.table),
                self.delta.condition(engine.dialect),
            )
            name = engine.register(rows, "delta")
            engine.definitions[name] = (
                f"select * from delta.{engine.dialect.quote(without_credentials(self.delta.table))}"
            )
            raw = self._table(engine.view(f"select * from {name} where {condition or 'true'}", "partition"))
            return raw.with_partitions(self.delta.partition)
        table = str(source.table)
        raw = self._table(engine.view(f"select * from identifier({engine.dialect.string(table)})", "table"))
        partitions = frozenset(
            column.name for column in engine.session.catalog.listColumns(table) if column.isPartition
        )
        return replace(raw, incidental=partitions, partitions=partitions)

    def _scan(self) -> str:
        """The name of the files' rows, with `FILE`."""
        load, engine, dialect = self.load, _engine(self.load), self.load.engine.dialect
        paths = [_literal(file.path) for file in self.files]
        options: dict[str, Any] = dict(_ALL_FILES)
        if self.format in ("csv", "json"):
            for file in self.files:
                # Hadoop's zstd ends quietly where a file is cut short. Only a local file can be tested here.
                if compression_of(file.name) == "zstd" and os.path.isfile(file.name):
                    refuse_cut_short(load, file._replace(path=file.name))
            options |= {"mode": "FAILFAST", "encoding": load.source.encoding or "UTF-8"}
        if self.format in ("csv", "json") and not load.source.encoding:
            _refuse_other_encodings(load, self.files)
        if self.format == "json" and not load.source.encoding:
            _refuse_broken_lines(load, self.files)
        if self.format == "csv":
            options |= _csv_options(load, engine.session.read.text(paths[0]))
        columns = ["*", f"_metadata.file_path as {FILE}"]
        name = engine.register(engine.session.read.load(paths, self.format, **options).selectExpr(*columns), "files")
        # The same in SQL, for users to run. Spark would look up the files of one pattern one at a time.
        folder = self.files[0].name.rpartition("/")[0]
        while not self.files[-1].name.startswith(f"{folder}/"):
            folder = folder.rpartition("/")[0]
        below = ",".join(_literal(file.name[len(folder) + 1 :]) for file in self.files)
        settings = ", ".join(f"{key} = {dialect.string(str(value))}" for key, value in options.items())
        files = f"{self.format}.{dialect.quote(f'{_literal(folder)}/{{{below}}}')} with ({settings})"
        engine.definitions[name] = f"select {', '.join(columns)} from {files}"
        if self.format == "csv" and load.source.columns:
            return engine.view(f"select * from {name} t({dialect.names([*load.source.columns, FILE])})", "named")
        return name

    def _read_files(self) -> RawTable:
        load, quote = self.load, self.load.engine.dialect.quote
        raw, partitions = self._table(self._scan()), _partitions(load, self.files)
        if self.format == "csv" and load.known and not (load.source.layout or any(map(load.knows, raw.types))):
            # Saying which columns it has would print a row's values.
            raise load.error(
                f"the first line of {self.files[0].name} names no column of the rules or of the other side. If it has "
                "no header, list the names under `columns`; if it does, check `key`, `rename` and `delimiter`."
            )
        stored = [name for name in raw.types if name != FILE]
        # A column that the files store keeps its own values.
        values = load.as_they_are(stored)
        for name, sql in partitions.items():
            if (own := raw.find(name)) and is_in_where(load, name):
                # The files that lack the column must not fail `where` for that.
                text = f"cast({sql} as string)" if raw.types[own] == TEXT else sql
                values[own] = f"coalesce({quote(own)}, {text})"
        partitions = {name: sql for name, sql in partitions.items() if not raw.find(name)}
        columns = [*(f"{sql} as {quote(name)}" for name, sql in (values | partitions).items()), FILE]
        rows = raw.rows
        if self.format == "csv":
            rows = _csv_rows(load, rows, stored)
            _refuse_open_quotes(load, self.files, rows, quote(stored[-1]))
        raw = load.table(f"(select {', '.join(columns)} from {rows} t)")
        if self.format in ("csv", "json"):
            kind: Untyped = "cell" if self.format == "csv" else "string"
            raw = replace(raw, untyped={name: kind for name in stored if raw.types[name] == TEXT})
        return replace(raw, incidental=frozenset(partitions), partitions=frozenset(partitions))

    def _table(self, name: str) -> RawTable:
        load, engine, quote = self.load, self.load.engine, self.load.engine.dialect.quote
        # PySpark's own schemas cannot hold every type that Spark reads.
        described = engine.fetch(f"describe select * from {name}").select("col_name", "data_type")
        load.check_names(described["col_name"].to_list(), load.source.location)
        columns = ", ".join(
            f"{as_plain(quote(column), type_)} as {quote(column)}" for column, type_ in described.rows()
        )
        return load.table(engine.view(f"select {columns} from {name}", "plain"))


def _engine(load: Load) -> SparkEngine:
    return cast(SparkEngine, load.engine)


def _csv_options(load: Load, lines: Any) -> dict[str, Any]:
    """`lines` is one of the files, as a DataFrame of text."""
    first = lines.first()
    return {
        "sep": load.source.delimiter or delimiter_of(first[0] if first else ""),
        "header": not load.source.columns,
        # Else a file whose columns come in another order is read under the first file's names.
        "enforceSchema": False,
        "multiLine": True,
        "unescapedQuoteHandling": "RAISE_ERROR",
        "escape": load.source.escape,
        # With any other word than the empty one, "" stays an empty text.
        "nullValue": "\\N",
    }


def _csv_rows(load: Load, rows: str, names: list[str]) -> str:
    """Less the blank rows, and the headers of files that were joined end to end."""
    dialect = load.engine.dialect
    cells = dialect.make_list(map(dialect.quote, names))
    is_blank = "false" if load.keeps_empty_rows else f"size(array_compact({cells})) = 0"
    is_header = f"{cells} = {dialect.make_list(map(dialect.string, names))}" if len(names) > 1 else "false"
    return f"(select * from {rows} t where not ({is_blank} or {is_header}))"


def _lines(load: Load, files: Sequence[File]) -> str:
    """The name of their lines, as `value` and `FILE`."""
    lines = _engine(load).session.read.text([_literal(file.path) for file in files])
    return load.engine.register(lines.selectExpr("value", f"_metadata.file_path as {FILE}"), "lines")


def _refuse_any(load: Load, rows: str, problem: str) -> None:
    if path := load.engine.row(f"select min({FILE}) as path from {rows}")["path"]:
        raise load.error(f"{_shown(unquote(path))} has {problem}. Mend it or remove it.")


def _refuse_other_encodings(load: Load, files: Sequence[File]) -> None:
    """Spark reads a replacement character for bytes that are not UTF-8."""
    if load.engine.count(f"(select 1 from {_lines(load, files)} where not is_valid_utf8(value) limit 1)"):
        raise load.error(f"{load.source.location} is not UTF-8 text. Set `encoding`, such as iso-8859-1.")


def _refuse_broken_lines(load: Load, files: Sequence[File]) -> None:
    """Spark ignores whatever follows a line's first JSON value, such as a record whose line end was lost."""
    whole = load.engine.dialect.from_json("ltrim('\ufeff', value)", TEXT)
    broken = f"{_lines(load, files)} where contains(value, '}}') and {whole} is null"
    _refuse_any(load, broken, "a line that is cut short or is not JSON")


def _refuse_open_quotes(load: Load, files: Sequence[File], rows: str, last_column: str) -> None:
    """Spark takes all the lines after a quote that is never closed for one last cell."""
    escaped = load.engine.dialect.string(f'{load.source.escape}"')
    quotes = f"""regexp_count(replace(value, {escaped}, ''), '"')"""
    odd = f"select {FILE} from {_lines(load, files)} group by 1 having sum({quotes}) % 2 = 1"
    if load.engine.count(f"({odd})"):
        swallowed = f"{rows} t where contains({last_column}, '\\n') and {FILE} in ({odd})"
        _refuse_any(load, swallowed, "a quote that is never closed")


def _literal(path: str) -> str:
    """Spark takes every path for a pattern."""
    return re.sub(r"[*?\[\]{},\\]", r"\\\g<0>", path)


def _list(load: Load, address: str) -> list[File]:
    """Only the cluster knows its file systems. Hadoop has no `**`, but takes any folder with all that is in it."""
    engine = _engine(load)
    folder, deep, below = address.partition("/**")
    try:
        with translating_errors():
            reader = engine.session.read.format("binaryFile").option("recursiveFileLookup", True)
            if deep:
                reader = reader.option("pathGlobFilter", f"*{below}".rpartition("/")[2] or "*")
            found = reader.load(folder)
            listed = pl.DataFrame(found.selectExpr("path", "length", "unix_micros(modificationTime)").toArrow())
            shards = {_shown(unquote(uri)) for uri in found.inputFiles() if format_of(uri) == "parquet"}
    except EngineError as error:
        if "PATH_NOT_FOUND" in str(error):
            return []
        raise load.error(f"{load.source.location}: {error}") from error
    files = [File(_shown(path), path, size, modified * 1000) for path, size, modified in listed.rows()]
    # Spark passes over an empty file, but an empty one of Parquet is a write that failed.
    if empty := shards - {file.name for file in files}:
        raise load.error(f"{min(empty)} is cut short, corrupt or not Parquet. Write it again or remove it.")
    if "/" in below.lstrip("/"):
        # Spark's own filter sees a file's name, but not its folders.
        inner = re.compile(fnmatch.translate(f"*/{below.lstrip('/').replace('**/', '*')}"))
        files = [file for file in files if inner.match(file.name)]
    # Spark leaves out hidden files and folders by itself.
    return sorted(file for file in files if is_data(file.path.rpartition("/")[2]))


def _shown(path: str) -> str:
    return without_credentials(re.sub(r"^(\w+:)///", r"\1/", path).removeprefix("file:"))


def _partitions(load: Load, files: Sequence[File]) -> dict[str, str]:
    """SQL for each `column=value` folder's column."""
    string, values = load.engine.dialect.string, partition_table(load, files)

    def unescaped(text: str) -> str:
        return f"coalesce(try_url_decode(replace({text}, '+', '%2B')), {text})"

    def value_of(name: str) -> str:
        # Escaped once in the folder's name, and once more as a URI.
        text = f"regexp_extract({unescaped(FILE)}, {string(f'.*/{re.escape(name)}=([^/]*)/')})"
        return f"case when {text} not in ({', '.join(map(string, NULL_PARTITIONS))}) then {unescaped(text)} end"

    return {name: as_read(value_of(name), values[name]) for name in values.columns}
