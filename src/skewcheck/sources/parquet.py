"""Parquet files, read in place unless they are many and small."""

from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from skewcheck.engine.base import EngineError
from skewcheck.sources.draft import FILE, Draft, Load
from skewcheck.sources.listing import File, path_list
from skewcheck.sources.partitions import partition_columns, partitions_from_paths, with_columns

_SMALL_BYTES = 4_000_000
_MANY_FILES = 100
# How much larger rows may be in the engine's memory than in Parquet.
_UNPACKED = 4


def read_parquet(load: Load, files: Sequence[File]) -> Draft:
    try:
        files = _with_rows(load, files)
        names = partition_columns(load, files)
        added = partitions_from_paths(load, files, load.draft(_scan(files[:1])).types) if names else {}
        if len(added) == len(names):
            rows = _scan(files, with_partitions=bool(names), with_path=bool(load.source.layout))
        else:
            # DuckDB would put the folder's value in place of the stored one.
            rows = with_columns(load, _scan(files, with_path=True), added)
        if _are_slow_to_reopen(load, files):
            # A fault may be in a column that no query needs.
            with suppress(EngineError):
                rows = load.engine.store(f"select * from {rows} t", "source")
        draft = load.draft(rows)
    except EngineError as error:
        culprit = next((file for file in files if not _opens(load, file)), None)
        if culprit is None:
            raise load.error(f"the files of {load.source.location} do not fit together. {error}") from error
        denied = "Permission denied" in str(error.__cause__)
        problem = "may not be read" if denied else "is cut short, corrupt or not Parquet. Write it again or remove it"
        raise load.error(f"{culprit.name} {problem}.") from error
    return draft.with_partitions(added)


def _with_rows(load: Load, files: Sequence[File]) -> Sequence[File]:
    """An empty shard's types are arbitrary. pandas gives it floats, which would round the other shards' integers."""
    if len(files) == 1:
        return files
    small, empty = sorted((file for file in files if file.size < _SMALL_BYTES), key=lambda file: file.size), set[str]()
    for start in range(0, len(small), _MANY_FILES):
        footers = f"parquet_file_metadata({path_list([file.path for file in small[start : start + _MANY_FILES]])})"
        found = load.engine.fetch(f"select file_name from {footers} where num_rows = 0")["file_name"]
        if found.is_empty():
            break
        empty.update(found)
    return [file for file in files if file.path not in empty] or files


def _are_slow_to_reopen(load: Load, files: Sequence[File]) -> bool:
    """Whether they are many and small, and both sides together would fit in memory."""
    room = min(len(files) * _SMALL_BYTES, (load.engine.join_memory or 0) // _UNPACKED)
    return len(files) >= _MANY_FILES and sum(file.size for file in files) < room


def _scan(files: Sequence[File], with_partitions: bool = False, with_path: bool = False) -> str:
    options = f"union_by_name = true, hive_partitioning = {with_partitions}" + f", filename = '{FILE}'" * with_path
    return f"read_parquet({path_list([file.path for file in files])}, {options})"


def _opens(load: Load, file: File) -> bool:
    try:
        load.draft(_scan([file]))
    except EngineError:
        return False
    return True


def write_batches(schema: Any, batches: Any, path: Path) -> None:
    """Arrow batches into a scratch file, one at a time."""
    import pyarrow.parquet as pq

    with pq.ParquetWriter(path, schema) as writer:
        for batch in batches:
            writer.write_batch(batch)


def read_scratch(load: Load, path: Path) -> Draft:
    return load.draft(f"read_parquet({path_list([str(path)])}, hive_partitioning = false)")
