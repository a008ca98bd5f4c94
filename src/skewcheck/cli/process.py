"""Settings of the whole process, which only the command may change. They must precede the libraries' imports."""

import atexit
import ctypes
import gc
import os
import sys
from contextlib import suppress

# glibc's `mallopt`: the free memory that a heap keeps, and the largest block in a heap. Threads have heaps of
# their own, so larger values add up and break the memory limit.
_MALLOC = {-1: 8 * 2**20, -3: 4 * 2**20}


def tune_process() -> None:
    # Importing makes many objects and no garbage; collecting as it goes, and again at exit, is a tenth of a short run.
    gc.set_threshold(500_000, 10, 10)
    atexit.register(gc.freeze)
    # NumPy's idle threads would otherwise spin through the whole start.
    os.environ.setdefault("OPENBLAS_THREAD_TIMEOUT", "20")
    # Looking for pydantic's plugins takes a while, and they are for sending what it validates elsewhere.
    os.environ.setdefault("PYDANTIC_DISABLE_PLUGINS", "__all__")
    if sys.platform == "linux":
        _reuse_memory()


def _reuse_memory() -> None:
    """Each column needs what the last one freed, and the kernel would clear it again."""
    os.environ.setdefault("_RJEM_MALLOC_CONF", "narenas:1,oversize_threshold:0")
    with suppress(AttributeError):
        for parameter, value in _MALLOC.items():
            ctypes.CDLL(None).mallopt(parameter, value)
