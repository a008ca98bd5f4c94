"""The files that a path, folder or glob stands for."""

import glob
import hashlib
import os
import re
import stat
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from typing import NamedTuple

from skewcheck.sources.readers.formats import is_note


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
