"""Parquet files, read in place unless they are many and small."""

import base64
import re
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import polars as pl

from skewcheck.engine.base import EngineError
from skewcheck.engine.types import DataType
from skewcheck.sources.direct import UNREADABLE, Direct
from skewcheck.sources.raw import FILE, Load, RawTable
from skewcheck.sources.readers.holding import hold, room
from skewcheck.sources.readers.listing import File, path_list
from skewcheck.sources.readers.partitions import as_read, partition_table, partitions_from_paths

_SMALL_BYTES = 4_000_000
_MANY_FILES = 100
# How much larger rows usually are in memory than in Parquet.
_UNPACKED = 2


def read_parquet(load: Load, files: Sequence[File]) -> RawTable:
    size, partitions = sum(file.size for file in files), partition_table(load, files)
    read_once = len(files) >= _MANY_FILES and size < min(len(files) * _SMALL_BYTES, room(load) // _UNPACKED)
    try:
        if read_once and (held := _held(load, files, partitions)):
            return held
        raw = _in_place(load, files, partitions)
        if read_once:
            # A fault may be in a column that no query needs.
            with suppress(EngineError):
                return replace(raw, rows=load.engine.store(f"select * from {raw.rows} t", "source"))
        return raw
    except EngineError as error:
        culprit = next((file for file in files if not _opens(load, file)), None)
        if culprit is None:
            raise load.error(f"the files of {load.source.location} do not fit together. {error}") from error
        denied = "Permission denied" in str(error.__cause__)
        problem = "may not be read" if denied else "is cut short, corrupt or not Parquet. Write it again or remove it"
        raise load.error(f"{culprit.name} {problem}.") from error


def _held(load: Load, files: Sequence[File], partitions: pl.DataFrame) -> RawTable | None:
    """None unless the files are alike, and Polars gives their columns the types that the engine does."""
    first, quote = load.table(_scan([files[0].path])), load.engine.dialect.quote
    if not _suits_polars(first, files[0].path):
        return None
    with suppress(EngineError, *UNREADABLE):
        no_rows = pl.DataFrame(schema=pl.read_parquet_schema(files[0].path))
        if no_rows.columns != [*first.types] or load.table(load.engine.register(no_rows, "none")).types != first.types:
            return None
        added = partitions_from_paths(load, files, first.types)
        scan = _scan_in_polars([file.path for file in files], FILE)
        if held := hold(load, scan, files, added, _query(load, files, added)):
            typed = (f"{as_read(quote(name), partitions[name])} as {quote(name)}" for name in added)
            rows = f"(select * replace ({', '.join(typed)}) from {held.rows})" if added else held.rows
            direct = held.direct and replace(held.direct, rows=rows)
            return replace(load.table(rows), direct=direct).with_partitions(added)
    return None


def _in_place(load: Load, files: Sequence[File], partitions: pl.DataFrame) -> RawTable:
    def table_of(alike: Sequence[File]) -> RawTable:
        texts = partitions_from_paths(load, alike, load.table(_scan([alike[0].path])).types) if partitions.width else {}
        added = {name: as_read(text, partitions[name]) for name, text in texts.items()}
        raw = load.table(f"({_query(load, alike, added)})").with_partitions(added)
        return _with_direct(raw, [file.path for file in alike])

    shards = {alike[0].name: table_of(alike) for alike in _by_schema(load, files)}
    if len(shards) > 1:
        # An empty shard's columns and types are arbitrary.
        shards = {name: raw for name, raw in shards.items() if load.engine.count(raw.rows)} or shards
    if len(shards) == 1:
        return shards.popitem()[1]
    from skewcheck.sources.readers.shards import united

    return load.table(united(load, shards)).with_partitions({n for raw in shards.values() for n in raw.partitions})


def _by_schema(load: Load, files: Sequence[File]) -> list[list[File]]:
    if len(files) == 1:
        return [list(files)]
    footers = f"parquet_schema({path_list([file.path for file in files])})"
    column = "column_id, name, type, repetition_type, num_children, converted_type, logical_type, scale, precision"
    query = f"select file_name, bit_xor(hash(concat_ws(',', {column}))) from {footers} where column_id > 0 group by 1"
    schemas = dict(load.engine.fetch(query).iter_rows())
    groups: dict[int | None, list[File]] = {}
    for file in files:
        groups.setdefault(schemas.get(file.path), []).append(file)
    return list(groups.values())


def _query(load: Load, files: Sequence[File], added: dict[str, str]) -> str:
    """Not with DuckDB's own partitioning, which would put a folder's value in place of a stored one."""
    paths = [file.path for file in files]
    if not (added or load.source.layout):
        return f"select * from {_scan(paths)}"
    stored = "*" if load.source.layout else f"* exclude ({FILE})"
    columns = (f"{sql} as {load.engine.dialect.quote(name)}" for name, sql in added.items())
    return f"select {', '.join([stored, *columns])} from {_scan(paths, with_path=True)}"


def _scan(paths: list[str], with_path: bool = False) -> str:
    options = "hive_partitioning = false" + f", filename = '{FILE}'" * with_path
    return f"read_parquet({path_list(paths)}, {options})"


def _with_direct(raw: RawTable, paths: list[str]) -> RawTable:
    with suppress(*UNREADABLE):
        # The engine renames a column whose name is taken but for its case, maybe to that of another.
        if _suits_polars(raw, paths[0]) and {*(scan := _scan_in_polars(paths)).collect_schema()} <= {*raw.types}:
            return replace(raw, direct=Direct(raw.rows, scan))
    return raw


def _suits_polars(raw: RawTable, path: str) -> bool:
    """It panics aloud at an interval, or at a zone such as +05:30, even in a column that it is not asked for."""

    def kinds(types: Iterable[DataType]) -> set[str]:
        return {kind for type_ in types for kind in (type_.kind, *kinds(dict(type_.children).values()))}

    found = kinds(set(raw.types.values()))
    if "instant" not in found or "duration" in found:
        return "duration" not in found
    with suppress(ValueError, *UNREADABLE):
        return not re.search(
            rb"[+-]\d\d:?[1-5]\d", base64.b64decode(pl.read_parquet_metadata(path).get("ARROW:schema", ""))
        )
    return False


def _scan_in_polars(paths: list[str], path_column: str | None = None) -> pl.LazyFrame:
    return pl.scan_parquet(paths, glob=False, hive_partitioning=False, include_file_paths=path_column)


def _opens(load: Load, file: File) -> bool:
    try:
        load.table(_scan([file.path]))
    except EngineError:
        return False
    return True


def write_batches(schema: Any, batches: Any, path: Path) -> None:
    """Arrow batches into a scratch file, one at a time."""
    import pyarrow.parquet as pq

    with pq.ParquetWriter(path, schema) as writer:
        for batch in batches:
            writer.write_batch(batch)


def read_scratch(load: Load, path: Path) -> RawTable:
    return _with_direct(load.table(_scan([str(path)])), [str(path)])
