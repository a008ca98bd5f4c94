"""Parquet files, which stay where they are and are read through a view."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from skewcheck.engine.base import EngineError
from skewcheck.sources.draft import FILE, Draft, Load
from skewcheck.sources.listing import File, path_list
from skewcheck.sources.partitions import partition_columns, partitions_from_paths, with_columns

# A file with no rows is all footer, which takes less than this for each column.
_FOOTER_BYTES = 2000


def read_parquet(load: Load, files: Sequence[File]) -> Draft:
    names = partition_columns(load, files)
    try:
        added = partitions_from_paths(load, files, load.draft(_scan(files[:1])).types) if names else {}
        if len(added) == len(names):
            draft = load.draft(_scan(files, with_partitions=bool(names), with_path=bool(load.source.layout)))
        else:
            # DuckDB would put the folder's value in place of the stored one.
            draft = load.draft(with_columns(load, _scan(files, with_path=True), added))
    except EngineError as error:
        culprit = next((file for file in files if not _opens(load, file)), None)
        if culprit is None:
            raise load.error(f"the files of {load.source.location} do not fit together. {error}") from error
        denied = "Permission denied" in str(error.__cause__)
        problem = "may not be read" if denied else "is cut short, corrupt or not Parquet. Write it again or remove it"
        raise load.error(f"{culprit.name} {problem}.") from error
    # An empty shard's types are arbitrary. pandas gives it floats, which would round the other shards' integers.
    small = [file for file in files if file.size < _FOOTER_BYTES * (len(draft.types) + 1)]
    if len(files) > 1 and 0 < len(empty := _empty(load, small)) < len(files):
        return read_parquet(load, [file for file in files if file.path not in empty])
    return replace(draft, incidental=frozenset(added), partitions=frozenset(added))


def _empty(load: Load, files: Sequence[File]) -> set[str]:
    if not files:
        return set()
    footers = f"parquet_file_metadata({path_list([file.path for file in files])})"
    return set(load.engine.fetch(f"select file_name from {footers} where num_rows = 0")["file_name"])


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
