"""Finding the functions and objects that the rules name, and reporting their faults."""

import pkgutil
import sys
import traceback
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout
from pathlib import Path
from typing import Any

from skewcheck.common.errors import SkewcheckError

_OWN_FOLDER = str(Path(__file__).parent.parent)


class UserCodeError(SkewcheckError):
    """`quote` is the part of the message that the code itself wrote. It can hold cells or secrets."""

    def __init__(self, message: str, quote: str = "") -> None:
        super().__init__(message)
        self.quote = quote

    def for_alerts(self, text: str) -> str:
        return text.replace(self.quote, "")


@contextmanager
def running_user_code() -> Iterator[None]:
    """It may not print into --json, nor end the run with an exit status that would pass for a verdict."""
    try:
        with redirect_stdout(sys.stderr), warnings.catch_warnings(action="ignore"):
            yield
    except SystemExit:
        raise SkewcheckError(
            "The model's or metric's code called sys.exit. If it is also a script, "
            'put that part under `if __name__ == "__main__":`.'
        ) from None


def resolve(code: Any, folder: str, key: str) -> Any:
    """What "package.module:name" names, looked for in `folder` first. A live object is itself."""
    if not isinstance(code, str):
        return code
    # It stays on the path, since the code may import its neighbours when it is called.
    if folder not in sys.path:
        sys.path.insert(0, folder)
    try:
        with running_user_code():
            return pkgutil.resolve_name(code)
    except SkewcheckError:
        raise
    except Exception as error:
        quote = quote_of(error)
        raise UserCodeError(
            f"{key}: could not import {code}: {type(error).__name__}{quote}. "
            f'Write it as "package.module:name"; modules are looked for in {folder}, then on Python\'s path.',
            quote,
        ) from error


def quote_of(error: Exception) -> str:
    text = " ".join(str(error).split())[:300].rstrip(".")
    return text and f": {text}"


def describe_fault(error: Exception, may_quote: bool) -> tuple[str, str]:
    """What was raised and where, and the part of that which is a quote."""
    frames = (f for f in traceback.extract_tb(error.__traceback__) if not f.filename.startswith(_OWN_FOLDER))
    place = type(error).__name__ + next((f" at {frame.filename}:{frame.lineno}" for frame in frames), "")
    if not may_quote:
        return f"{place} (its text is withheld, since it may quote values that the rules hide)", ""
    return place + quote_of(error), quote_of(error)
