"""How much memory and how many cores a run may take, and a private folder for what does not fit."""

import os
import shutil
import socket
import tempfile
from contextlib import suppress
from pathlib import Path

import polars as pl
import psutil

from skewcheck.common.errors import SkewcheckError

DEFAULT_SHARE = 0.6
_CONTAINER_LIMITS = ["/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes"]
# What a thread of the engine may need for a wide scan.
BYTES_PER_QUERY = 400_000_000


def cores() -> int:
    """Returns Polars' count, which heeds CPU affinity, a container's quota and `POLARS_MAX_THREADS`."""
    return pl.thread_pool_size()


def default_memory_limit() -> int:
    limits = [psutil.virtual_memory().total]
    for file in _CONTAINER_LIMITS:
        # Absent outside a container, and "max" where there is no limit.
        with suppress(OSError, ValueError):
            limits.append(int(Path(file).read_text()))
    return int(min(limits) * DEFAULT_SHARE)


def make_spill_folder(parent: str | None) -> Path:
    """Also removes the folders of this host's runs that were killed before they could."""
    root = Path(parent or tempfile.gettempdir())
    prefix = f"skewcheck-spill-{socket.gethostname()}-"
    try:
        root.mkdir(parents=True, exist_ok=True)
        for folder in root.glob(f"{prefix}*"):
            process = folder.name.removeprefix(prefix).partition(".")[0]
            if process.isdecimal() and not psutil.pid_exists(int(process)):
                shutil.rmtree(folder, ignore_errors=True)
        return Path(tempfile.mkdtemp(prefix=f"{prefix}{os.getpid()}.", dir=root))
    except OSError as error:
        raise SkewcheckError(f"Cannot spill to {root}: {error.strerror}. Set --spill-folder.") from error
