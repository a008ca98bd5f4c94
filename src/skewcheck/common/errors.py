"""The errors that users are meant to see."""

import difflib
import importlib
import os
import re
import traceback
from collections.abc import Iterable
from types import ModuleType

# As the system, Rust, SQLite, DuckDB and `tempfile` say it. Libraries pass these on in errors of their own types.
_DISK_FULL = re.compile(
    r"No space left|Disk quota exceeded|not enough space on the disk|\(os error (28|122)\)|disk is full"
    r"|No usable temporary directory|max_temp_directory_size"
)


class SkewcheckError(Exception):
    """The check could not run or decide. The message says where, why and what to do."""


class HistoryError(SkewcheckError):
    """The history could not be read or written."""


class OutputError(SkewcheckError):
    """One of a run's files could not be written."""


class NoDataError(SkewcheckError):
    """A source is absent or empty, as opposed to unreadable."""


def is_disk_full(error: BaseException) -> bool:
    return any(_DISK_FULL.search(str(cause)) for cause in (error, error.__cause__, error.__context__))


def describe_error(error: BaseException) -> str:
    if isinstance(error, SkewcheckError):
        return str(error)
    if is_disk_full(error):
        return "A disk is full. Free some space, or put --spill-folder and --out on a larger disk."
    # Its message could quote a value or a secret.
    return f"skewcheck crashed with {type(error).__name__}. Set SKEWCHECK_DEBUG=1 to see where, and report it."


def debug(error: BaseException | None) -> None:
    if error and os.environ.get("SKEWCHECK_DEBUG"):
        traceback.print_exception(error)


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
