"""Object stores and web addresses. Their files are copied to the scratch folder, so that each is fetched once."""

import re
import shutil
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from fnmatch import fnmatchcase
from pathlib import Path
from typing import IO, Any
from urllib.parse import unquote, urlsplit

from skewcheck.common.object_stores import STORES, TIMEOUT_SECONDS, open_store, why_failed
from skewcheck.rules.source import Format, split_options
from skewcheck.sources.raw import Load
from skewcheck.sources.readers.listing import File, is_data, split_glob
from skewcheck.sources.readers.parquet import write_batches
from skewcheck.sources.readers.partitions import scratch_copy

_AT_ONCE = 8


class Remote(ABC):
    def __init__(self, load: Load) -> None:
        self.load = load

    @abstractmethod
    def holds(self, folder: str, pattern: str) -> bool:
        """Whether the folder at that address has a file whose name matches."""

    @abstractmethod
    def files(self) -> list[File]: ...

    def open(self, file: File) -> IO[bytes]:
        """Returns the file, to read parts of it in place. Raises `OSError` where it can only be fetched whole."""
        raise OSError

    @abstractmethod
    def _copy(self, file: File, to: Path, format_: Format) -> None: ...

    def fetch(self, files: Sequence[File], format_: Format) -> list[File]:
        def fetch_one(file: File) -> File:
            with self._failures(file.name), self.load.writing_scratch():
                self._copy(file, to := scratch_copy(self.load, file), format_)
            return file._replace(path=str(to), size=to.stat().st_size)

        pool = ThreadPoolExecutor(_AT_ONCE)
        try:
            return list(pool.map(fetch_one, files))
        finally:
            pool.shutdown(cancel_futures=True)

    @contextmanager
    def _failures(self, name: str | None = None) -> Iterator[None]:
        from http.client import HTTPException

        try:
            yield
        except (OSError, ValueError, NotImplementedError, HTTPException) as error:
            raise self.load.error(f"{name or self.load.source.location}: {why_failed(error)}.") from None


def remote_at(load: Load, address: str) -> Remote:
    scheme = address.partition("://")[0].lower()
    if scheme in ("http", "https"):
        return _Web(load, address)
    if scheme in STORES:
        return _Store(load, address, STORES[scheme])
    raise load.error(f"{load.source.location} is not at a file, s3, gs, az, abfss, https or postgresql address.")


class _Web(Remote):
    def __init__(self, load: Load, address: str) -> None:
        super().__init__(load)
        self._address = address

    def holds(self, folder: str, pattern: str) -> bool:
        return False

    def files(self) -> list[File]:
        from email.utils import parsedate_to_datetime
        from urllib.request import urlopen

        name = split_options(self.load.source.location)[0]
        if "@" in self._address.split("/")[2]:
            raise self.load.error(f"{name}: a password in a web address is not sent. Use a signed address.")
        with self._failures():
            # A signed address allows GET only, so the answer is kept until it is copied.
            self._answer = urlopen(self._address, timeout=TIMEOUT_SECONDS)
            size, modified = self._answer.length or 0, self._answer.headers["Last-Modified"]
            seconds = int(parsedate_to_datetime(modified).timestamp()) if modified else 0
        return [File(name, f"/web{unquote(urlsplit(self._address).path)}", size, seconds)]

    def _copy(self, file: File, to: Path, format_: Format) -> None:
        with self._answer, to.open("wb") as out:
            shutil.copyfileobj(self._answer, out)
        if to.stat().st_size < file.size:
            raise self.load.error(f"{file.name}: the download was cut short.")


class _Store(Remote):
    def __init__(self, load: Load, address: str, store: str) -> None:
        super().__init__(load)
        place, options = split_options(address)
        shown = split_options(load.source.location)[0]
        self._shown_root = "/".join(shown.split("/")[:3])
        authority, _, key = place.partition("://")[2].partition("/")
        if self._shown_root.rpartition("@")[2].rpartition("/")[2] != authority.rpartition("@")[2]:
            raise load.error(f"{shown}: give its credentials in the environment, not in the address.")
        with self._failures():
            self._system, bucket = open_store(store, authority, options)
        self._path, self._authority, self._options = f"{bucket}/{key}".rstrip("/"), authority, options

    def _info(self, wanted: Any) -> Any:
        try:
            return self._system.get_file_info(wanted)
        except OSError as error:
            # AWS_REGION is where the job runs, and its bucket may be elsewhere.
            if not (elsewhere := re.search(r"bucket is located in '([\w-]+)'", str(error))):
                raise
            self._system = open_store("s3", self._authority, f"{self._options}&region={elsewhere[1]}")[0]
            return self._system.get_file_info(wanted)

    def holds(self, folder: str, pattern: str) -> bool:
        from pyarrow.fs import FileSelector

        key = "/".join([self._path.partition("/")[0], *folder.split("/")[3:]])
        # A folder above the source may not be the user's to list. The source's own failures are met when it is.
        with suppress(OSError):
            found = [] if split_glob(key)[1] else self._info(FileSelector(key, allow_not_found=True))
            return any(fnmatchcase(info.base_name, pattern) for info in found)
        return False

    def files(self) -> list[File]:
        from pyarrow.fs import FileSelector

        folder, pattern = split_glob(self._path)
        with self._failures():
            if not pattern and "/" in folder and (one := self._info(folder)).is_file:
                found = [one]
            else:
                below = self._info(FileSelector(folder, recursive=True, allow_not_found=True))
                named = ((info, info.path[len(folder) + 1 :]) for info in below if info.is_file)
                found = [
                    info for info, name in named if is_data(name) and _matches(name.split("/"), pattern.split("/"))
                ]
        files = (
            File(f"{self._shown_root}/{info.path.partition('/')[2]}", info.path, info.size, info.mtime_ns or 0)
            for info in found
        )
        return sorted(file.below(folder) for file in files)

    def open(self, file: File) -> IO[bytes]:
        stream: IO[bytes] = self._system.open_input_file(file.path)
        return stream

    def _copy(self, file: File, to: Path, format_: Format) -> None:
        if format_ == "parquet" and self.load.is_unused and self._copy_columns(file, to):
            return
        with self._system.open_input_stream(file.path, compression=None) as stream, to.open("wb") as out:
            shutil.copyfileobj(stream, out, 8 << 20)

    def _copy_columns(self, file: File, to: Path) -> bool:
        """False where every column is wanted, or the file is not Parquet, which its reader will say."""
        import pyarrow as pa
        import pyarrow.parquet as pq

        with self.open(file) as stream:
            try:
                stored = pq.ParquetFile(stream, coerce_int96_timestamp_unit="us")
            except pa.ArrowInvalid:
                return False
            wanted = [field for field in stored.schema_arrow if self.load.wants(field.name)]
            if len(wanted) in (0, len(stored.schema_arrow)):
                return False
            batches = stored.iter_batches(columns=[field.name for field in wanted])
            schema = pa.schema(wanted, stored.schema_arrow.metadata)
            write_batches(self.load, schema, (batch.select(schema.names) for batch in batches), to)
        return True


def _matches(parts: Sequence[str], pattern: Sequence[str]) -> bool:
    """Whether the pattern names the file, or a folder that holds it."""
    if not any(pattern):
        return True
    if pattern[0] == "**":
        return any(_matches(parts[n:], pattern[1:]) for n in range(len(parts)))
    return bool(parts) and fnmatchcase(parts[0], pattern[0]) and _matches(parts[1:], pattern[1:])
