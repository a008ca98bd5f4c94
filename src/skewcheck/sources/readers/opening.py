"""From a source's address to its rows, by whichever reader they need."""

import os
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING
from urllib.parse import unquote

from skewcheck.common.errors import NoDataError
from skewcheck.engine.base import EngineError
from skewcheck.result.model import Input
from skewcheck.rules.source import Format, split_options
from skewcheck.sources.raw import Load, RawTable
from skewcheck.sources.readers.listing import (
    File,
    fingerprint,
    format_of,
    local_files,
    local_folder_holds,
    why_not_read,
)
from skewcheck.sources.readers.parquet import read_parquet
from skewcheck.sources.readers.partitions import scratch_copy
from skewcheck.sources.readers.table_formats import DeltaAddress, delta_at, refuse_table_files

if TYPE_CHECKING:
    from skewcheck.sources.readers.remote import Remote


@dataclass
class Found:
    """What is at an address, before any of it is read."""

    load: Load
    format: Format | None
    files: list[File] = field(default_factory=list)
    remote: "Remote | None" = None
    delta: DeltaAddress | None = None
    version: str | None = None

    @property
    def is_typed(self) -> bool:
        return self.format not in ("csv", "json") and not self.load.source.layout

    def input(self) -> Input:
        load, files = self.load, self.files
        return Input(
            role=load.role,
            location=load.source.location,
            files=len(files) or None,
            bytes=sum(file.size for file in files) if files else None,
            fingerprint=fingerprint(files) if files else self.version,
            bad_rows=load.bad_rows,
            total_rows=load.total_rows,
        )

    def identities(self) -> dict[object, str]:
        """Returns what to call each file or table, by something that is the same however it is reached."""
        source = self.load.source
        if source.frame is not None:
            return {}
        files = {
            _identity(file.path if os.path.isabs(file.path) and not self.remote else file.name): file.name
            for file in self.files
        }
        return files or {_identity(source.location): source.location}

    def read(self, finish: Callable[[Load, RawTable], RawTable]) -> RawTable:
        """Returns the rows after `finish`. That parses the text, so the reader explains its failures too."""
        load, files = self.load, self.files
        if self.format is None:
            from skewcheck.sources.readers.frames import read_frame

            return finish(load, read_frame(load))
        if self.format in ("postgres", "duckdb", "delta"):
            from skewcheck.sources.readers import databases

            if self.delta:
                raw, self.version = databases.read_delta(load, self.delta)
                return finish(load, raw)
            if self.format == "postgres":
                return finish(load, databases.read_postgres(load))
        files = self.remote.fetch(files, self.format) if self.remote else [_in_reach(load, file) for file in files]
        if self.format == "duckdb":
            return finish(load, databases.read_duckdb(load, files))
        if self.format == "parquet":
            return finish(load, read_parquet(load, files))
        return self._read_text(files, finish)

    def _read_text(self, files: Sequence[File], finish: Callable[[Load, RawTable], RawTable]) -> RawTable:
        from skewcheck.sources.readers.csv_files import CsvFiles
        from skewcheck.sources.readers.json_files import JsonFiles

        reader = (CsvFiles if self.format == "csv" else JsonFiles)(self.load, files)
        while True:
            try:
                return finish(self.load, reader.table())
            except EngineError as error:
                reader.recover(error)


def find(load: Load) -> Found:
    source, address = load.source, load.source.address
    if address is None:
        if source.frame is None:
            raise load.error("`table` needs the `path` of a DuckDB file or of PostgreSQL, or `engine: spark`.")
        return Found(load, None)
    if source.format == "postgres" or re.match(r"postgres(ql)?(\+\w+)?://", address):
        return Found(load, "postgres")
    address, remote = unquote(address[len("file://") :]) if address.startswith("file://") else address, None
    if source.format == "delta" and "=" not in split_options(address)[0]:
        # The deltalake package reads more kinds of address than are listed here.
        return Found(load, "delta", delta=DeltaAddress(address, {}))
    if "://" in address:
        from skewcheck.sources.readers.remote import remote_at

        remote = remote_at(load, address)
    holds = remote.holds if remote else local_folder_holds
    if delta := delta_at(load, address, holds):
        return Found(load, "delta", delta=delta)
    try:
        files = remote.files() if remote else local_files(os.path.abspath(address))
    except OSError as error:
        is_source = error.filename == os.path.abspath(address)
        if is_source and isinstance(error, FileNotFoundError):
            raise load.error(f"{source.location} does not exist.", NoDataError) from None
        name = source.location if is_source else error.filename
        problem = " does not exist" if isinstance(error, FileNotFoundError) else f": {error.strerror}"
        raise load.error(f"{name}{problem}.") from None
    if not files:
        raise load.error(f"there is no data file at {source.location}.", NoDataError)
    refuse_table_files(load, files, holds)
    if load.first_day or source.where:
        from skewcheck.sources.readers.pruning import Pruner

        files = Pruner(load, remote.open if remote else lambda file: open(file.path, "rb")).wanted(files)  # noqa: SIM115
    format_ = source.format or format_of_all(load, files, is_local=not remote)
    if format_ == "orc":
        raise load.error(why_not_read(files[0].name))
    if format_ != "duckdb" and (source.table or source.query):
        raise load.error(f"`table` and `query` are for DuckDB and PostgreSQL, but {source.location} is {format_}.")
    return Found(load, format_, files, remote)


def format_of_all(load: Load, files: Sequence[File], is_local: bool) -> Format:
    examples: dict[Format, File] = {}
    for file in files:
        format_ = format_of(file.name) or ("parquet" if is_local and _starts_as_parquet(file) else None)
        if format_ is None:
            raise load.error(why_not_read(file.name) + (" Or leave it out with a glob." if len(files) > 1 else ""))
        examples.setdefault(format_, file)
    if len(examples) > 1:
        one, other, *_ = (file.name for file in examples.values())
        raise load.error(f"{one} and {other} are in different formats. Choose one with a glob, such as **/*.parquet.")
    return next(iter(examples))


def _starts_as_parquet(file: File) -> bool:
    """Hive and Athena give their files no suffix."""
    if not (file.size and os.access(file.path, os.R_OK)):
        return False
    with open(file.path, "rb") as stream:
        return stream.read(4) == b"PAR1"


def _in_reach(load: Load, file: File) -> File:
    """Returns the file, through a link if need be: DuckDB and Polars can only open a path in UTF-8."""
    if file.path == file.name:
        return file
    (link := scratch_copy(load, file)).symlink_to(file.path)
    return file._replace(path=str(link))


def _identity(name: str) -> object:
    """Returns a local file's device and inode, which its links share, or else the name."""
    try:
        status = os.stat(name)
    except (OSError, ValueError):
        return name.rstrip("/")
    return (status.st_dev, status.st_ino) if status.st_ino else os.path.realpath(name)
