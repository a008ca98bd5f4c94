"""The demo's folder. It remembers what it wrote, so that it never overwrites anybody's work."""

import hashlib
from collections.abc import Iterable
from pathlib import Path

from skewcheck.common.errors import SkewcheckError
from skewcheck.common.files import replacing, write_text

# The digests of all that the demo has written here.
_RECORD = ".skewcheck-demo"


def fill(folder: Path, contents: Iterable[tuple[str, bytes]], *, reset: bool) -> list[str]:
    """Returns the files that were left alone because the user has changed them."""
    record = folder / _RECORD
    if folder.exists() and not record.is_file() and (folder.is_file() or any(folder.iterdir())):
        raise SkewcheckError(
            f"{folder} is there already, and the demo did not make it. Name a new folder: skewcheck demo FOLDER"
        )
    written = set(record.read_text("utf-8").splitlines()) if record.is_file() else set()
    kept = []
    for name, content in contents:
        path = folder / name
        # Recorded first, so that a demo that is stopped halfway still knows its own files.
        written.add(_entry(name, content))
        write_text(record, "\n".join(sorted(written)))
        if path.exists() and not reset and _entry(name, path.read_bytes()) not in written:
            kept.append(name)
            continue
        with replacing(path) as scratch:
            scratch.write_bytes(content)
    return kept


def _entry(name: str, content: bytes) -> str:
    return f"{hashlib.sha256(content).hexdigest()} {name}"
