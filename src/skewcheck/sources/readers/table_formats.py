"""Folders that are, or are inside, a Delta, Hudi or Iceberg table. They also hold files that the table has deleted."""

import re
from collections.abc import Callable, Sequence
from typing import NamedTuple

from skewcheck.engine.dialect import Dialect
from skewcheck.rules.source import split_options
from skewcheck.sources.raw import Load
from skewcheck.sources.readers.listing import File
from skewcheck.sources.readers.partitions import partition_values

# Whether the folder at an address has a file whose name matches a pattern.
Holds = Callable[[str, str], bool]

# The folder of each format's log, and a file that is always in it.
_LOGS = {
    "Delta": ("_delta_log", "*.json"),
    "Hudi": (".hoodie", "hoodie.properties"),
    "Iceberg": ("metadata", "*.metadata.json*"),
}


class DeltaAddress(NamedTuple):
    table: str
    # The partition that is wanted, as each column's text.
    partition: dict[str, str | None]

    def condition(self, dialect: Dialect) -> str | None:
        quote, string = dialect.quote, dialect.string
        tests = (
            f"{quote(name)} is null" if value is None else f"{quote(name)} = {string(value)}"
            for name, value in self.partition.items()
        )
        return " and ".join(tests) or None


def delta_at(load: Load, address: str, holds: Holds) -> DeltaAddress | None:
    """Returns the Delta table that the address names, or that it names a partition's folder of."""
    place, options = split_options(address)
    table = re.sub(r"(/[^/=*?\[]+=[^/*?\[]*)*/?$", "", place, count=1)
    partition = partition_values(File(place, place, 0, 0, f"{place[len(table) :].rstrip('/')}/"))
    folder, log = _LOGS["Delta"]
    # The table's own folder may be named like a partition.
    for root, wanted in {place.rstrip("/"): {}, table: partition}.items():
        if holds(f"{root}/{folder}", log):
            return DeltaAddress(f"{root}?{options}" if options else root, wanted)
    return DeltaAddress(address, {}) if load.source.format == "delta" else None


def refuse_table_files(load: Load, files: Sequence[File], holds: Holds) -> None:
    """Raises if the first or last of the Parquet or ORC files belongs to a table."""
    names = [file.name for file in files if file.name.endswith((".parquet", ".orc"))]
    # From the file system's root, or the bucket, down to the file's own folder.
    folders = (name[: found.start()] for name in names[:1] + names[-1:] for found in re.finditer(r"(?<=[^/:])/", name))
    for folder in dict.fromkeys(folders):
        for format_, (log_folder, log) in _LOGS.items():
            if holds(f"{folder}/{log_folder}", log):
                advice = (
                    f"Set `path` to {folder} or to one of its partitions' folders, and choose rows with `where`."
                    if format_ == "Delta"
                    else "Read it by its name, with `engine: spark` and `table`; or pass its rows from Python as a "
                    "frame; or export them as Parquet."
                )
                raise load.error(
                    f"{load.source.location} holds files of the {format_} table {folder}, and only the table's log "
                    f"says which of them were deleted. {advice}"
                )
