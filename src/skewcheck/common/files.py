"""Writing files so that a reader sees the old one or the new one, never a part."""

import os
import time
import uuid
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from skewcheck.common.errors import SkewcheckError

REPLAYED = "replayed.parquet"
OUTPUTS = ("result.json", "report.html", "slack.json", "evidently.html", REPLAYED)
# The page of a model, and of all models. Beside each is the list by which reports find other pages.
INDEX, LINKS = "index.html", "skewcheck-links.css"
# The folder, beside those, of a run that checked less than they report.
PARTIAL = "partial"
# No overlapping run is still writing a scratch file this old.
_ABANDONED_SECONDS = 600


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield a scratch path that takes the place of `path` if the block succeeds."""
    scratch = path.with_name(f".{path.name}.{uuid.uuid4().hex[:8]}.tmp")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            yield scratch
            with scratch.open("rb+") as written:
                os.fsync(written.fileno())
            scratch.replace(path)
        finally:
            scratch.unlink(missing_ok=True)
    except OSError as error:
        raise SkewcheckError(f"Could not write {path}: {error.strerror or error}.") from error


def write_text(path: Path, text: str) -> None:
    with replacing(path) as scratch:
        scratch.write_text(text, encoding="utf-8")


def write_private(path: Path, content: bytes) -> None:
    """Only its owner can read the file, so a web server that shows the reports beside it cannot."""
    with replacing(path) as scratch:
        scratch.touch(0o600)
        scratch.write_bytes(content)


def remove_outputs(folder: Path, names: Iterable[str] = OUTPUTS) -> None:
    """Also removes the scratch files that a killed run left in their place."""
    for name in names:
        (folder / name).unlink(missing_ok=True)
        for scratch in folder.glob(f".{name}.*.tmp"):
            with suppress(FileNotFoundError):
                if time.time() - scratch.stat().st_mtime > _ABANDONED_SECONDS:
                    scratch.unlink()
