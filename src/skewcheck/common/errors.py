"""The errors that users are meant to see."""

import difflib
import importlib
from collections.abc import Iterable
from types import ModuleType


class SkewcheckError(Exception):
    """The check could not run or decide. The message says where, why and what to do."""


def describe_error(error: BaseException) -> str:
    if isinstance(error, SkewcheckError):
        return str(error)
    # Its message could quote a value or a secret.
    return f"skewcheck crashed with {type(error).__name__}. Set SKEWCHECK_DEBUG=1 to see where, and report it."


def suggestion(name: str, known: Iterable[str]) -> str:
    """A sentence that names what a misspelt `name` probably meant."""
    by_folded = {candidate.casefold(): candidate for candidate in known}
    if close := difflib.get_close_matches(name.casefold(), by_folded, n=1):
        return f"Did you mean {by_folded[close[0]]}?"
    names = list(by_folded.values())
    return f"There are: {', '.join(names[:20])}{', ...' if len(names) > 20 else ''}."


def import_extra(module: str, extra: str) -> ModuleType:
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        raise SkewcheckError(
            f"This needs {module.partition('.')[0]}, which comes with the `{extra}` extra. In the skewcheck "
            f"folder, run: pip install '.[{extra}]'"
        ) from error


class HistoryError(SkewcheckError):
    """The store could not be read or written."""
