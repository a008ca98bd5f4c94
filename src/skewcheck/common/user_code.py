"""Finding the functions and objects that the rules name, and reporting their faults."""

import pkgutil
import sys
import sysconfig
import traceback
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout
from pathlib import Path
from typing import Any

from skewcheck.common.errors import SkewcheckError

WITHHELD = " (its text is withheld, since it may quote values that the rules hide)"
_OWN_FOLDER = str(Path(__file__).parent.parent)
# The folders of the rules files whose code has been imported.
_FOLDERS: set[str] = set()


class UserCodeError(SkewcheckError):
    """`quote` is the part of the message that the code itself wrote. It can hold cells or secrets."""

    def __init__(self, message: str, quote: str = "") -> None:
        super().__init__(message)
        self.quote = quote

    def for_alerts(self, text: str) -> str:
        return text.replace(self.quote, "")


class SourceCodeError(UserCodeError):
    """Code that computes rows raised it, so its `quote` must go where the rules hide any value."""


@contextmanager
def running_user_code() -> Iterator[None]:
    """It may not print into --json, nor end the run with an exit status that would pass for a verdict."""
    try:
        with redirect_stdout(sys.stderr), warnings.catch_warnings(action="ignore"):
            yield
    except SystemExit:
        raise SkewcheckError(
            "Code that the rules name called sys.exit. If it is also a script, "
            'put that part under `if __name__ == "__main__":`.'
        ) from None


def resolve(code: Any, folder: str, key: str) -> Any:
    """What "package.module:name" names, looked for in `folder` first. A live object is itself."""
    if not isinstance(code, str):
        return code
    # It stays on the path, since the code may import its neighbours when it is called.
    if sys.path[:1] != [folder]:
        _put_first(folder)
    try:
        with running_user_code():
            return pkgutil.resolve_name(code)
    except SkewcheckError:
        raise
    except Exception as error:
        quote = quote_of(error)
        raise UserCodeError(
            f"{key}: could not import {code}: {type(error).__name__}{place_of(error, libraries=False)}{quote}. "
            f'Write it as "package.module:name"; modules are looked for in {folder}, then on Python\'s path.',
            quote,
        ) from error


def _put_first(folder: str) -> None:
    """Two checks in one process may each have a features.py, so those of other rules' folders are forgotten."""
    others = _FOLDERS - {folder}
    for name in (found.name for found in pkgutil.iter_modules([folder] if others else [])):
        file = Path(getattr(sys.modules.get(name), "__file__", None) or "")
        if str((file.parent if file.stem == "__init__" else file).parent) in others:
            for loaded in [loaded for loaded in sys.modules if loaded.partition(".")[0] == name]:
                del sys.modules[loaded]
    _FOLDERS.add(folder)
    sys.path[:] = [folder, *(entry for entry in sys.path if entry != folder)]


def place_of(error: BaseException, libraries: bool = True) -> str:
    """Returns " at file:line" for the user's innermost frame. With `libraries`, an installed package's will do."""
    installed = (*(sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib")), "<frozen")
    frames = [f for f in traceback.extract_tb(error.__traceback__) if not f.filename.startswith(_OWN_FOLDER)]
    own = [f for f in frames if not f.filename.startswith(installed) and not f.filename.endswith((".pyx", ".pxi"))]
    return next((f" at {f.filename}:{f.lineno}" for f in [*own[::-1], *(frames if libraries else [])]), "")


def quote_of(error: Exception) -> str:
    text = " ".join(str(error).split())[:300].rstrip(".")
    return text and f": {text}"


def describe_fault(error: Exception, may_quote: bool) -> tuple[str, str]:
    """What was raised and where, and the part of that which is a quote."""
    place = type(error).__name__ + place_of(error)
    if not may_quote:
        return place + WITHHELD, ""
    return place + quote_of(error), quote_of(error)
