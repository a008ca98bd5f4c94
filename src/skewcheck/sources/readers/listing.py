"""The files that a path, folder or glob stands for, and what their names say that they hold."""

import glob
import hashlib
import os
import re
import stat
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from typing import NamedTuple

from skewcheck.rules.source import Format

_FORMATS: dict[Format, tuple[str, ...]] = {
    "parquet": ("parquet", "parq", "pq"),
    "csv": ("csv", "tsv", "tab", "psv", "txt"),
    "json": ("json", "jsonl", "ndjson", "jsonlines"),
    "orc": ("orc",),
    "duckdb": ("duckdb", "ddb", "db"),
}
_FORMAT_OF = {suffix: name for name, suffixes in _FORMATS.items() for suffix in suffixes}
_COMPRESSIONS = {"gz": "gzip", "gzip": "gzip", "zst": "zstd", "zstd": "zstd"}
_NOT_READ = {
    ("xlsx", "xlsm", "xlsb", "xls", "ods", "numbers"): "a workbook. Save the sheet as CSV UTF-8",
    ("avro",): "Avro. Export it as Parquet or JSON Lines",
    ("orc",): "ORC. Export it as Parquet, or use `engine: spark`",
    ("arrow", "feather", "ipc"): "an Arrow file. Export it as Parquet, or pass the frame from Python",
    ("pkl", "pickle", "npy", "npz", "h5", "hdf5", "rds"): "a program's own file. Export it as Parquet",
    ("tfrecord", "tfrecords"): "TFRecord. Export it as Parquet or JSON Lines",
    ("sql",): "a query. In a rules file, write `offline: {sql: FILE, tables: {NAME: PATH}}`",
    ("sqlite", "sqlite3"): "SQLite. Export the table as Parquet or CSV",
    ("zip", "tar", "tgz", "7z", "bz2", "xz", "lz4", "snappy"): "packed in a way that is not read. Use gzip or zstd",
    ("xml", "html", "pdf"): "a document. Export the rows as Parquet, CSV or JSON Lines",
}


class File(NamedTuple):
    # As it is shown in messages, without credentials.
    name: str
    # As its file system knows it.
    path: str
    size: int
    modified: int
    # The folders between the source and the file, as in /dt=2026-03-01/. No other folder says anything of its rows.
    folders: str = "/"

    def below(self, root: str) -> "File":
        """Returns the file with its `folders` below `root`, which its path holds."""
        inner = self.path.partition(f"{root.rstrip('/')}/")[2].rpartition("/")[0]
        return self._replace(folders=f"/{inner}/" if inner else "/")


def split_glob(address: str) -> tuple[str, str]:
    """The folder before the first wildcard, and the pattern below it."""
    parts = address.split("/")
    first = next((n for n, part in enumerate(parts) if re.search(r"[*?\[]", part)), len(parts))
    return "/".join(parts[:first]), "/".join(parts[first:])


def is_hidden(name: str) -> bool:
    """As `_SUCCESS` and `_temporary` are, but not a partition such as `__log_date=2026-03-01`."""
    return name.startswith(".") or (name.startswith("_") and "=" not in name)


def is_data(relative: str) -> bool:
    parts = relative.split("/")
    return not (any(map(is_hidden, parts)) or is_note(parts[-1]))


def local_files(address: str) -> list[File]:
    """Raises `OSError` where something is missing or may not be read."""
    try:
        os.fsencode(address)
    except UnicodeEncodeError:
        address = os.fsdecode(address.encode(errors="surrogateescape"))
    folder, pattern = split_glob(address)
    paths = [address]
    if not pattern or os.path.exists(address):
        folder = address
    else:
        # `**` finds each file by itself; any other pattern may name folders.
        found = filter(is_data, glob.glob(pattern, root_dir=folder or ".", recursive=True))
        paths = [os.path.join(folder, path) for path in found]
    files = {file.below(folder) for path in paths for file in _files_at(os.path.normpath(path))}
    return sorted(file._replace(folders=in_utf8(file.folders)) for file in files)


def in_utf8(path: str) -> str:
    """Returns a local path as it reads in UTF-8, whatever the locale."""
    return os.fsencode(path).decode(errors="backslashreplace")


def local_folder_holds(folder: str, pattern: str) -> bool:
    with suppress(ValueError):
        return any(glob.iglob(pattern, root_dir=folder))
    return False


def _files_at(path: str) -> Iterator[File]:
    if not os.path.isdir(path):
        status = os.stat(path)
        if not stat.S_ISREG(status.st_mode):
            raise OSError(0, "it is a pipe or device, which cannot be read twice. Save it to a file", path)
        yield File(in_utf8(path), path, status.st_size, status.st_mtime_ns)
        return
    for name in os.listdir(path):
        if is_data(name):
            yield from _files_at(os.path.join(path, name))


def fingerprint(files: Iterable[File]) -> str:
    facts = "\n".join(f"{file.name} {file.size} {file.modified}" for file in files)
    return hashlib.sha256(facts.encode(errors="replace")).hexdigest()[:16]


def path_list(paths: Sequence[str]) -> str:
    """For DuckDB's readers, which take every path for a glob."""
    return "[" + ", ".join("'" + glob.escape(path).replace("'", "''") + "'" for path in paths) + "]"


def _suffix(name: str) -> str:
    _, dot, suffix = name.rpartition("/")[2].rpartition(".")
    return suffix.lower() if dot else ""


def compression_of(name: str) -> str | None:
    return _COMPRESSIONS.get(_suffix(name))


def _content_suffix(name: str) -> str:
    return _suffix(name.rpartition(".")[0] if compression_of(name) else name)


def format_of(name: str) -> Format | None:
    return _FORMAT_OF.get(_content_suffix(name))


def why_not_read(name: str) -> str:
    for suffixes, reason in _NOT_READ.items():
        if _content_suffix(name) in suffixes:
            return f"{name} is {reason}."
    return f"the name of {name} does not say what it holds. Set `format` to parquet, csv or json."


def is_note(name: str) -> bool:
    """Whether it is one of the files that people and exporters leave beside data."""
    return bool(
        re.search(r"(?i)^(readme|licen[cs]e|manifest$|thumbs\.db$)|\.(md|ya?ml|crc|md5|sha256)$|_\$folder\$$", name)
    )
