"""A private folder for what does not fit in memory."""

import os
import shutil
import socket
import tempfile
from pathlib import Path

import psutil

from skewcheck.common.errors import SkewcheckError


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
