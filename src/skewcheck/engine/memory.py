"""How much memory a run may take."""

from contextlib import suppress
from pathlib import Path

import psutil

DEFAULT_SHARE = 0.6
_CONTAINER_LIMITS = ["/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes"]


def default_memory_limit() -> int:
    limits = [psutil.virtual_memory().total]
    for file in _CONTAINER_LIMITS:
        # Absent outside a container, and "max" where there is no limit.
        with suppress(OSError, ValueError):
            limits.append(int(Path(file).read_text()))
    return int(min(limits) * DEFAULT_SHARE)
