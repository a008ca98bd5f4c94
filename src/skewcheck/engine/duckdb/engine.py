"""The engine for one machine."""

import re
import shutil
import threading
import weakref
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import duckdb
import polars as pl
from polars.datatypes import unpack_dtypes

from skewcheck.common.errors import is_disk_full
from skewcheck.engine.base import DiskFullError, Engine, EngineError, Outcome, without_cells
from skewcheck.engine.duckdb.dialect import DuckDBDialect
from skewcheck.engine.memory import BYTES_PER_QUERY, cores, default_memory_limit, make_spill_folder
from skewcheck.engine.types import JSON, DataType, Kind, list_of

# The rest of the process's limit is for Python, samples, and what DuckDB allocates without counting.
_ENGINE_SHARE = 0.6

_SETTINGS = {
    "TimeZone": "'UTC'",
    "parquet_metadata_cache": "true",
    # Otherwise a column whose statistics leave NaN out can be read as a constant.
    "parquet_can_have_nan": "true",
    # Reading ahead doubles the memory of a wide scan, and makes local files no faster.
    "disable_parquet_prefetching": "true",
    "read_ahead_depth": "0",
}

_KINDS: dict[Kind, tuple[str, ...]] = {
    "null": ("null",),
    "boolean": ("boolean",),
    "integer": ("tinyint", "smallint", "integer", "bigint", "utinyint", "usmallint", "uinteger"),
    "number": ("float", "double"),
    "text": ("varchar",),
    "binary": ("blob",),
    "date": ("date",),
    "local_time": ("timestamp", "timestamp_s", "timestamp_ms", "timestamp_ns"),
    "instant": ("timestamp with time zone", "timestamptz_ns"),
    "duration": ("interval",),
}
_SIMPLE_TYPES = {name: DataType(kind, nanos=name.endswith("_ns")) for kind, names in _KINDS.items() for name in names}


class _Stream:
    """Given a Polars frame itself, DuckDB imports pyarrow and copies its text."""

    def __init__(self, frame: pl.DataFrame) -> None:
        # A frame's own export would first copy each column into one piece.
        self._rows = frame.to_struct()

    def __arrow_c_stream__(self, requested_schema: object = None) -> object:
        return self._rows.__arrow_c_stream__(requested_schema)


class DuckDBEngine(Engine):
    name = "duckdb"
    dialect = DuckDBDialect()
    in_process = True

    def __init__(self, memory_limit: int | None = None, spill_folder: str | None = None) -> None:
        super().__init__()
        memory = int((memory_limit or default_memory_limit()) * _ENGINE_SHARE)
        self.join_memory = memory // 2
        # For any scratch file of the run; it goes when the engine closes.
        self.spill_folder = make_spill_folder(spill_folder)
        self._database = duckdb.connect(
            config={
                "autoinstall_known_extensions": False,
                "autoload_known_extensions": False,
                "python_enable_replacements": False,
                "memory_limit": f"{memory}B",
                "threads": max(1, min(cores(), memory // BYTES_PER_QUERY)),
                "temp_directory": str(self.spill_folder / "duckdb"),
                "preserve_insertion_order": False,
                # It would keep a second copy of files that the system already caches.
                "enable_external_file_cache": False,
            }
        )
        # Memory that is handed back after each query has to be faulted in again for the next.
        kept = dict.fromkeys(
            ["allocator_flush_threshold", "allocator_bulk_deallocation_flush_threshold"], f"'{memory // 4}B'"
        )
        self._database.execute("; ".join(f"set global {name} = {value}" for name, value in (_SETTINGS | kept).items()))
        self._frames: dict[str, Any] = {}
        self._thread = threading.local()
        self._connections = weakref.WeakSet[duckdb.DuckDBPyConnection]()

    @contextmanager
    def connection(self) -> Iterator[duckdb.DuckDBPyConnection]:
        """This thread's connection. DuckDB's errors leave the block as `EngineError`s."""
        try:
            if not hasattr(self._thread, "connection"):
                self._thread.connection, self._thread.frames = self._database.cursor(), set()
                self._connections.add(self._thread.connection)
                self._thread.connection.execute("set enable_progress_bar = false")
            for name in self._frames.keys() - self._thread.frames:
                self._thread.connection.register(name, self._frames[name])
                self._thread.frames.add(name)
            for name in self._thread.frames - self._frames.keys():
                self._thread.connection.unregister(name)
                self._thread.frames.remove(name)
            yield self._thread.connection
        # An error in the middle of a result reaches Python through Polars.
        except (duckdb.Error, pl.exceptions.ComputeError) as error:
            if is_disk_full(error):
                raise DiskFullError(self.spill_folder) from error
            raise EngineError(self._describe_error(error)) from error

    @contextmanager
    def keeping_order(self) -> Iterator[None]:
        self._database.execute("set global preserve_insertion_order = true")
        try:
            yield
        finally:
            self._database.execute("set global preserve_insertion_order = false")

    def fetch(self, query: str) -> pl.DataFrame:
        return self._run(lambda connection: pl.DataFrame(connection.sql(query)))

    def stream(self, query: str, rows: int, take: Callable[[pl.DataFrame], object]) -> None:
        """Gives a query's rows to `take` in batches, at least one. It must run its own queries on another thread."""

        def work(connection: duckdb.DuckDBPyConnection) -> None:
            with connection.sql(query).to_arrow_reader(rows) as batches:
                take(pl.DataFrame(batches.schema.empty_table()))
                while True:
                    try:
                        batch = batches.read_next_batch()
                    except StopIteration:
                        return
                    except (OSError, ValueError) as error:
                        # An error in the middle of a result reaches Python through pyarrow.
                        raise duckdb.Error(str(error)) from None
                    take(pl.DataFrame(batch))

        self._run(work)

    def row(self, query: str) -> dict[str, Any]:
        def first_row(connection: duckdb.DuckDBPyConnection) -> dict[str, Any]:
            values = connection.execute(query).fetchall()[0]
            return {column[0]: value for column, value in zip(connection.description, values, strict=True)}

        return self._run(first_row)

    def describe(self, query: str) -> dict[str, DataType]:
        with self.connection() as connection:
            relation = connection.sql(query)
            return dict(zip(relation.columns, map(_data_type, relation.types), strict=True))

    def register(self, frame: Any, hint: str) -> str:
        name = self.new_name(hint)
        if isinstance(frame, pl.DataFrame):
            can_stream = unpack_dtypes(*frame.dtypes).isdisjoint([pl.Null(), pl.Object()])
            frame = _Stream(frame) if can_stream else frame.to_arrow()
        self._frames[name] = frame
        return name

    def evaluate(self, frame: pl.DataFrame, query: str) -> pl.DataFrame:
        def over_frame(connection: duckdb.DuckDBPyConnection) -> pl.DataFrame:
            connection.register("frame", _Stream(frame))
            try:
                return pl.DataFrame(connection.sql(query))
            finally:
                connection.unregister("frame")

        return self._run(over_frame)

    def session_settings(self) -> str:
        return "set TimeZone = 'UTC';"

    def _define(self, name: str, query: str, stored: bool) -> None:
        self._run(lambda connection: connection.execute(f"create {'table' if stored else 'view'} {name} as {query}"))

    def _drop(self, name: str) -> None:
        is_frame = self._frames.pop(name, None) is not None
        self._run(lambda connection: is_frame or connection.execute(f"drop table {name}"))

    def _run(self, work: Callable[[duckdb.DuckDBPyConnection], Outcome]) -> Outcome:
        """Never on the main thread, which must stay free to hear Ctrl-C: DuckDB can go deaf to it for a whole query."""
        with self.connection() as connection:
            if threading.current_thread() is threading.main_thread():
                return self.each(work, [connection])[0]
            return work(connection)

    def interrupt(self) -> None:
        for connection in list(self._connections):
            connection.interrupt()

    def close(self) -> None:
        try:
            self.interrupt()
            self._database.close()
        finally:
            shutil.rmtree(self.spill_folder, ignore_errors=True)

    def _describe_error(self, error: Exception) -> str:
        message = str(error).removeprefix("got external error: ")
        if message.startswith("Out of Memory"):
            return "The check does not fit in memory. Raise --memory-limit, or check a --sample."
        if unreadable := re.search(r'Failed to read file "(.*?)"', message):
            return f"{unreadable[1]} is corrupt. Write it again, or remove it."
        if re.match(r"(Binder|Parser|Catalog|IO) Error", message):
            # The fields of a struct that was read from JSON may be values.
            return re.sub(r"STRUCT\(.*\)", "STRUCT(...)", " ".join(message.partition("\n\nLINE")[0].split()))
        return without_cells(message)


def _data_type(type_: Any) -> DataType:
    if type_.id == "varchar" and str(type_) == "JSON":
        return DataType("text", json=True)
    if simple := _SIMPLE_TYPES.get(type_.id):
        return simple
    match type_.id:
        case "ubigint" | "hugeint" | "uhugeint":
            return DataType("integer", wide=True)
        case "decimal":
            shape = dict(type_.children)
            return DataType("decimal") if shape["scale"] else DataType("integer", wide=shape["precision"] > 18)
        case "variant":
            return JSON
        case "list" | "array":
            return list_of(_data_type(type_.children[0][1]))
        case "map" | "struct":
            return DataType(type_.id, tuple((name, _data_type(child)) for name, child in type_.children))
    return DataType("other")
