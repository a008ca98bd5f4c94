"""Parquet files, read in place unless they are many and small."""

import base64
import json
import re
from collections import Counter
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import accumulate
from pathlib import Path
from typing import Any

import polars as pl

from skewcheck.engine.base import EngineError
from skewcheck.engine.memory import cores
from skewcheck.engine.types import DataType
from skewcheck.sources.direct import UNREADABLE
from skewcheck.sources.raw import FILE, Load, RawTable, folded
from skewcheck.sources.readers.holding import PARSED, hold, room
from skewcheck.sources.readers.listing import File, path_list
from skewcheck.sources.readers.partitions import as_read, partition_table, partitions_from_paths

_SMALL_BYTES = 4_000_000
_MANY_FILES = 100
# How much larger rows usually are in memory than in Parquet.
_UNPACKED = 2
_UNPACKING = ("vertex", "databricks", "nested", "candidates", "long")
# How many row groups Polars holds for each core.
_GROUPS_AT_ONCE = 3


def read_parquet(load: Load, files: Sequence[File]) -> RawTable:
    size, partitions = sum(file.size for file in files), partition_table(load, files)
    read_once = len(files) >= _MANY_FILES and size < min(len(files) * _SMALL_BYTES, room(load) // _UNPACKED)
    try:
        # Binding a query to too many columns would take far longer than reading the footer.
        root = load.engine.row(f"select num_children from parquet_schema({path_list([files[0].path])}) limit 1")
        load.check_width(root["num_children"] or 0, files[0].name)
        if read_once and (held := _held(load, files, partitions)):
            return held
        raw = _in_place(load, files, partitions)
        load.widths.update(_widths(load, max(files, key=lambda file: file.size)))
        if _is_packed(load, raw):
            sizes = _row_group_bytes(load, files)
            # The engine would read a row group on one core, and again for each look at its first rows.
            is_long = load.source.layout[0].kind == "long"
            if not is_long and sum(sizes) < room(load) and (held := _held(load, files, partitions)):
                return held
            if max(sizes, default=0) * _GROUPS_AT_ONCE * cores() > room(load):
                load.scans.drop(raw.rows)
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


def _is_packed(load: Load, raw: RawTable) -> bool:
    """Whether a layout will unpack the rows. A struct's fields are columns already."""
    widest = raw.types[max(raw.types, key=lambda name: _width(load, name))]
    return widest.kind != "struct" and any(layout.kind in _UNPACKING for layout in load.source.layout)


def _row_group_bytes(load: Load, files: Sequence[File]) -> list[int]:
    """Returns what each row group takes in Polars."""
    size = "cast(sum(total_uncompressed_size + 16 * num_values) as bigint)"
    footers = f"parquet_metadata({path_list([file.path for file in files])})"
    return load.engine.fetch(f"select {size} from {footers} group by file_name, row_group_id").to_series().to_list()


def _widths(load: Load, file: File) -> Counter[str]:
    """Returns the unpacked bytes of a row of each text or nested column, and of each `parent.child` in it."""
    leaves = load.engine.fetch(
        "select path_in_schema, cast(sum(greatest(total_uncompressed_size, 8 * num_values)) "
        f"// greatest(sum(row_group_num_rows), 1) as bigint) from parquet_metadata({path_list([file.path])}) "
        "where type = 'BYTE_ARRAY' or contains(path_in_schema, ', ') group by 1"
    )
    widths = Counter[str]()
    for path, width in leaves.iter_rows():
        top, *inner = path.split(", ")
        widths.update(dict.fromkeys(map(folded, accumulate([load.final_name(top), *inner], "{}.{}".format)), width))
    return widths


def _held(load: Load, files: Sequence[File], partitions: pl.DataFrame) -> RawTable | None:
    """None unless the files are alike, and Polars gives their columns the types that the engine does."""
    first = load.table(_scan([files[0].path]))
    if not _suits_polars(first, files[0].path) or _index_columns(load, files[:1]):
        return None
    # Of a key that a map has twice, Polars keeps the last value and says nothing.
    if "map" in _kinds(first.types.values()):
        return None
    with suppress(EngineError, *UNREADABLE):
        no_rows = pl.DataFrame(schema=pl.read_parquet_schema(files[0].path))
        if no_rows.columns != [*first.types] or load.table(load.engine.register(no_rows, "none")).types != first.types:
            return None
        texts = partitions_from_paths(load, files, first.types)
        same_as = _query(load, files, {name: as_read(text, partitions[name]) for name, text in texts.items()})
        added = pl.DataFrame([_typed(load, partitions[name]) for name in texts])
        scan = _scan_in_polars([file.path for file in files], FILE)
        row_bytes = sum(_width(load, name) * (1 if type_.nested else PARSED) for name, type_ in first.types.items())
        if held := hold(load, scan, files, added, same_as, row_bytes):
            return replace(held.with_partitions(texts), temporary=(held.rows,))
    return None


def _typed(load: Load, texts: pl.Series) -> pl.Series:
    query = f"select {as_read('text', texts)} from frame order by n"
    return load.engine.evaluate(texts.to_frame("text").with_row_index("n"), query).to_series().alias(texts.name)


def _width(load: Load, name: str) -> float:
    return load.widths.get(folded(load.final_name(name)), 0)


def _in_place(load: Load, files: Sequence[File], partitions: pl.DataFrame) -> RawTable:
    def table_of(alike: Sequence[File]) -> RawTable:
        texts = partitions_from_paths(load, alike, load.table(_scan([alike[0].path])).types) if partitions.width else {}
        added = {name: as_read(text, partitions[name]) for name, text in texts.items()}
        raw = load.table(f"({_query(load, alike, added | _index_columns(load, alike))})").with_partitions(added)
        return _with_scan(load, raw, [file.path for file in alike])

    shards = {alike[0].name: table_of(alike) for alike in _by_schema(load, files)}
    if len(shards) > 1:
        # An empty shard's columns and types are arbitrary.
        shards = {name: raw for name, raw in shards.items() if load.engine.count(raw.rows)} or shards
    if len(shards) == 1:
        return shards.popitem()[1]
    from skewcheck.sources.readers.shards import united

    added = [raw.partitions for raw in shards.values()]
    raw = load.table(united(load, shards)).with_incidental(frozenset.union(*added))
    return raw.with_partitions(frozenset.intersection(*added))


def range_indexes(pandas_metadata: str | bytes | None, height: int) -> dict[str, range]:
    """Returns each named index that pandas saved as its bounds alone, as it does one of evenly spaced integers."""
    with suppress(ValueError, TypeError, KeyError):
        indexes = (index for index in json.loads(pandas_metadata or "")["index_columns"] if isinstance(index, dict))
        named = {str(i["name"]): range(i["start"], i["stop"], i["step"]) for i in indexes if i["name"] is not None}
        # Arrow keeps the metadata when it filters the rows.
        return {name: index for name, index in named.items() if len(index) == height}
    return {}


def _index_columns(load: Load, files: Sequence[File]) -> dict[str, str]:
    """Returns SQL for each range index of files that are alike, given `FILE` and `file_row_number`."""
    string = load.engine.dialect.string

    def indexes(files: Sequence[File]) -> dict[str, dict[str, range]]:
        paths = path_list([file.path for file in files])
        found = load.engine.fetch(
            f"select file_name, value, num_rows from parquet_kv_metadata({paths}) "
            f"join parquet_file_metadata({paths}) using (file_name) where key = 'pandas'"
        )
        return {path: range_indexes(metadata, height) for path, metadata, height in found.rows()}

    with suppress(*UNREADABLE):
        # Most files have none, which Polars tells in a fraction of a query's time.
        if '"range"' not in pl.read_parquet_metadata(files[0].path).get("pandas", ""):
            return {}
    if not (names := next(iter(indexes(files[:1]).values()), {})):
        return {}
    stored, by_path = load.table(_scan([files[0].path])), indexes(files)

    def column(name: str) -> str:
        ranges = {string(path): found[name] for path, found in by_path.items() if name in found}
        cases = (f"when {path} then {index.start} + {index.step} * file_row_number" for path, index in ranges.items())
        return f"case {FILE} {' '.join(cases)} end"

    return {name: column(name) for name in names if not stored.find(name)}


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
    """Returns a query for the files with `added`. DuckDB's own partitioning would overwrite a stored column."""
    paths = [file.path for file in files]
    if not (added or load.source.layout):
        return f"select * from {_scan(paths)}"
    stored = "*" if load.source.layout else f"* exclude ({FILE})"
    columns = (f"{sql} as {load.engine.dialect.quote(name)}" for name, sql in added.items())
    return f"select {', '.join([stored, *columns])} from {_scan(paths, with_path=True)}"


def _scan(paths: list[str], with_path: bool = False) -> str:
    options = "hive_partitioning = false" + f", filename = '{FILE}'" * with_path
    return f"read_parquet({path_list(paths)}, {options})"


def _with_scan(load: Load, raw: RawTable, paths: list[str]) -> RawTable:
    with suppress(*UNREADABLE):
        # The engine renames a column whose name is taken but for its case, maybe to that of another.
        if _suits_polars(raw, paths[0]) and {*(scan := _scan_in_polars(paths)).collect_schema()} <= {*raw.types}:
            load.scans.add(raw.rows, scan)
    return raw


def _suits_polars(raw: RawTable, path: str) -> bool:
    """Whether Polars can open the file. It panics at an interval, or at a zone such as +05:30, in any column."""
    found = _kinds(raw.types.values())
    if "instant" not in found or "duration" in found:
        return "duration" not in found
    with suppress(ValueError, *UNREADABLE):
        return not re.search(
            rb"[+-]\d\d:?[1-5]\d", base64.b64decode(pl.read_parquet_metadata(path).get("ARROW:schema", ""))
        )
    return False


def _kinds(types: Iterable[DataType]) -> set[str]:
    return {kind for type_ in set(types) for kind in (type_.kind, *_kinds(dict(type_.children).values()))}


def _scan_in_polars(paths: list[str], path_column: str | None = None) -> pl.LazyFrame:
    return pl.scan_parquet(paths, glob=False, hive_partitioning=False, include_file_paths=path_column)


def _opens(load: Load, file: File) -> bool:
    try:
        load.table(_scan([file.path]))
    except EngineError:
        return False
    return True


def write_batches(load: Load, schema: Any, batches: Any, path: Path) -> None:
    """Arrow batches into a scratch file, one at a time."""
    import pyarrow.parquet as pq

    with load.writing_scratch(), pq.ParquetWriter(path, schema) as writer:
        for batch in batches:
            writer.write_batch(batch)


def read_scratch(load: Load, path: Path) -> RawTable:
    return _with_scan(load, load.table(_scan([str(path)])), [str(path)])
