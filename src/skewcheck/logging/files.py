"""A log's Parquet files: which rows go in each, and putting them in place whole."""

import atexit
import datetime as dt
import os
import threading
import uuid
from collections.abc import Sequence
from functools import cache
from pathlib import Path

import pyarrow as pa
import pyarrow.fs
import pyarrow.parquet as pq

from skewcheck.common.files import replacing
from skewcheck.common.object_stores import STORES, open_store

_S3_SHUTDOWN_SECONDS = 1.0


class Folder:
    """A local folder, or one in an object store."""

    def __init__(self, address: str) -> None:
        scheme, is_remote, rest = address.partition("://")
        if not address.strip() or (is_remote and scheme.lower() not in STORES):
            raise ValueError("The log's place is a local folder, or an s3://, gs://, az:// or abfss:// address.")
        self._store = STORES[scheme.lower()] if is_remote else None
        # Absolute, since a service may change its working folder.
        self._address = rest if is_remote else os.path.abspath(os.path.expanduser(address))

    def put(self, name: str, table: pa.Table) -> None:
        """Writes the table as a file that a reader sees whole or not at all."""
        if self._store is None:
            with replacing(Path(self._address, name)) as scratch, scratch.open("wb") as stream:
                stream.write(_as_parquet(table))
            return
        place, _, options = self._address.partition("?")
        authority, _, prefix = place.partition("/")
        if self._store == "s3":
            _watch_for_forks()
        # A connection for each file, so that a forked worker inherits none.
        system, bucket = open_store(self._store, authority, options)
        path, content = "/".join(filter(None, [bucket, prefix.strip("/"), name])), _as_parquet(table)
        # Azure shows an empty file from the moment that it is opened. The others show none until it is closed.
        first = "/.".join(path.rsplit("/", 1)) if self._store == "az" else path
        with system.open_output_stream(first) as stream:
            stream.write(content)
        if first != path:
            system.copy_file(first, path)
            system.delete_file(first)


@cache
def _watch_for_forks() -> None:
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(after_in_child=_limit_s3_shutdown)


def _limit_s3_shutdown() -> None:
    """Lets a worker exit that was forked after its parent used S3.

    Arrow's exit handler ends by waiting for threads that the worker does not have, and skipping it crashes. So it runs
    in a thread that is not waited for long. That is started now, since none can be started at exit.
    """
    exiting = threading.Event()

    def shut_down() -> None:
        exiting.wait()
        pyarrow.fs.ensure_s3_finalized()

    def at_exit() -> None:
        exiting.set()
        thread.join(_S3_SHUTDOWN_SECONDS)

    (thread := threading.Thread(target=shut_down, daemon=True)).start()
    atexit.unregister(pyarrow.fs.ensure_s3_finalized)
    atexit.register(at_exit)


def new_name(day: dt.date) -> str:
    """Returns a path below the log's folder that no other thread, process or host will choose."""
    return f"dt={day}/{dt.datetime.now(dt.UTC):%Y%m%dT%H%M%S}-{uuid.uuid4().hex}.parquet"


def merged(tables: Sequence[pa.Table]) -> list[pa.Table]:
    """Returns the tables as one, or as one for each schema where no type holds a column's values unchanged."""
    by_schema: dict[pa.Schema, list[pa.Table]] = {}
    for table in tables:
        by_schema.setdefault(table.schema, []).append(table)
    alike = [pa.concat_tables(group) for group in by_schema.values()]
    try:
        return [pa.concat_tables(alike, promote_options="permissive")]
    except pa.ArrowException:
        return alike


def _as_parquet(table: pa.Table) -> pa.Buffer:
    # A dictionary of numbers takes longer to build than all the rest, and saves little.
    texts = [field.name for field in table.schema if field.type == pa.string()]
    stream = pa.BufferOutputStream()
    pq.write_table(table, stream, use_dictionary=texts, write_statistics=False)
    return stream.getvalue()
