"""Object stores and web addresses. Their files are copied to the scratch folder, so that each is fetched once."""

import os
import re
import shutil
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any
from urllib.parse import parse_qsl, unquote, urlencode, urlsplit

from skewcheck.rules.source import Format, split_options
from skewcheck.sources.raw import Load
from skewcheck.sources.readers.listing import File, is_data, split_glob
from skewcheck.sources.readers.parquet import write_batches
from skewcheck.sources.readers.partitions import scratch_copy

_AT_ONCE = 8
_TIMEOUT_SECONDS = 60
_AZURE = "core.windows.net"
_STORES = {"s3": "s3", "s3a": "s3", "gs": "gs", "gcs": "gs", "az": "az", "abfs": "az", "abfss": "az"}
# A store's own message can hold a signed address or a key's id, so only its kind is passed on.
_FAILURES = {
    r"NO_SUCH_BUCKET|NoSuchBucket|ContainerNotFound|NOT_FOUND|\b404\b|does not exist": "it does not exist",
    r"(?i)denied|forbidden|\b40[13]\b|signature|access_?key|credential|unauth|authenticat": (
        "the credentials are missing or were refused"
    ),
    r"PermanentRedirect|\b301\b|(?i:region)": "it is in another region. Set AWS_REGION",
    r"(?i)network|connect|resolve|timed? ?out|unavailable": "the service did not answer",
}


def why_failed(error: Exception) -> str:
    return next(
        (why for sign, why in _FAILURES.items() if re.search(sign, str(error))), f"it gave a {type(error).__name__}"
    )


class Remote(ABC):
    def __init__(self, load: Load) -> None:
        self.load = load

    @abstractmethod
    def holds(self, folder: str, pattern: str) -> bool:
        """Whether the folder at that address has a file whose name matches."""

    @abstractmethod
    def files(self) -> list[File]: ...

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
    if scheme in _STORES:
        return _Store(load, address, _STORES[scheme])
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
            self._answer = urlopen(self._address, timeout=_TIMEOUT_SECONDS)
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
            self._system, bucket = {"s3": _s3, "gs": _gcs, "az": _azure}[store](authority, options)
        self._path, self._authority, self._options = f"{bucket}/{key}".rstrip("/"), authority, options

    def _info(self, wanted: Any) -> Any:
        try:
            return self._system.get_file_info(wanted)
        except OSError as error:
            # AWS_REGION is where the job runs, and its bucket may be elsewhere.
            if not (elsewhere := re.search(r"bucket is located in '([\w-]+)'", str(error))):
                raise
            self._system = _s3(self._authority, f"{self._options}&region={elsewhere[1]}")[0]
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

    def _copy(self, file: File, to: Path, format_: Format) -> None:
        if format_ == "parquet" and self.load.is_unused and self._copy_columns(file, to):
            return
        with self._system.open_input_stream(file.path, compression=None) as stream, to.open("wb") as out:
            shutil.copyfileobj(stream, out, 8 << 20)

    def _copy_columns(self, file: File, to: Path) -> bool:
        """False where every column is wanted, or the file is not Parquet, which its reader will say."""
        import pyarrow as pa
        import pyarrow.parquet as pq

        with self._system.open_input_file(file.path) as stream:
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


def _s3(authority: str, options: str) -> tuple[Any, str]:
    from pyarrow.fs import FileSystem, S3FileSystem

    given = dict(parse_qsl(options))
    endpoint = (
        given.get("endpoint_override") or os.environ.get("AWS_ENDPOINT_URL_S3") or os.environ.get("AWS_ENDPOINT_URL")
    )
    keys, _, bucket = authority.rpartition("@")
    region = given.get("region") or os.environ.get("AWS_REGION") or os.environ.get("AWS_DEFAULT_REGION")
    if not endpoint:
        # With no region, this asks AWS for the bucket's.
        query = urlencode(given | ({"region": region} if region else {}))
        return FileSystem.from_uri(f"s3://{authority}?{query}")[0], bucket
    access_key, _, secret_key = (unquote(part) or None for part in keys.partition(":"))
    system = S3FileSystem(
        access_key=access_key,
        secret_key=secret_key,
        region=region or "us-east-1",
        endpoint_override=endpoint,
        scheme=given.get("scheme"),
    )
    return system, bucket


def _gcs(authority: str, options: str) -> tuple[Any, str]:
    from pyarrow.fs import FileSystem

    # Without a limit it retries for a quarter of an hour.
    return FileSystem.from_uri(f"gs://{authority}?retry_limit_seconds={_TIMEOUT_SECONDS}&{options}".rstrip("&"))[
        0
    ], authority.rpartition("@")[2]


def _azure(authority: str, options: str) -> tuple[Any, str]:
    from pyarrow.fs import AzureFileSystem

    container, _, host = authority.partition("@")
    parts = os.environ.get("AZURE_STORAGE_CONNECTION_STRING", "").split(";")
    given = {name: value for name, _, value in (part.partition("=") for part in parts)}
    account = host.partition(".")[0] or given.get("AccountName") or os.environ.get("AZURE_STORAGE_ACCOUNT")
    if not account:
        raise ValueError("no credentials")
    # Another account's secrets are not sent to this one.
    if account != given.get("AccountName", account):
        given = {}
    ambient = os.environ if account == os.environ.get("AZURE_STORAGE_ACCOUNT", account) else {}
    settings = {"account_key": given.get("AccountKey") or ambient.get("AZURE_STORAGE_KEY")}
    if token := options or given.get("SharedAccessSignature") or ambient.get("AZURE_STORAGE_SAS_TOKEN"):
        settings = {"sas_token": f"?{token.lstrip('?')}"}
    endpoint = urlsplit(given.get("BlobEndpoint", ""))
    named = host if "." in host else endpoint.netloc or f"{account}.blob.{given.get('EndpointSuffix', _AZURE)}"
    for service in ("blob", "dfs"):
        if endpoint.port:
            # An emulator, which stands in for whatever host the address names.
            settings |= {f"{service}_storage_authority": endpoint.netloc, f"{service}_storage_scheme": endpoint.scheme}
        else:
            # Arrow puts the account before an authority that starts with a dot.
            domain = "." + named.partition(".")[2]
            settings[f"{service}_storage_authority"] = re.sub(r"\.(blob|dfs)\.", f".{service}.", domain, count=1)
    return AzureFileSystem(account, **settings), container
