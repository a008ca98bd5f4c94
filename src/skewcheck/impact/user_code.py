"""Finding the functions and objects that the rules name, and reporting their faults."""

import pkgutil
import sys
import traceback
from contextlib import redirect_stdout
from pathlib import Path
from typing import Any

from skewcheck.errors import SkewcheckError

_OWN_FOLDER = str(Path(__file__).parent)


def resolve(code: Any, folder: str, key: str) -> Any:
    """What "package.module:name" names, looked for in `folder` first. A live object is itself."""
    if not isinstance(code, str):
        return code
    # It stays on the path, since the code may import its neighbours when it is called.
    if folder not in sys.path:
        sys.path.insert(0, folder)
    try:
        with redirect_stdout(sys.stderr):
            return pkgutil.resolve_name(code)
    except Exception as error:
        raise SkewcheckError(
            f"{key}: could not import {code}: {type(error).__name__}: {error}. "
            f'Write it as "package.module:name"; modules are looked for in {folder}, then on Python\'s path.'
        ) from error


def describe_fault(error: Exception, may_quote: bool) -> str:
    """An error's own text can hold cells of the data, so it is left out when some are sensitive."""
    frames = (f for f in traceback.extract_tb(error.__traceback__) if not f.filename.startswith(_OWN_FOLDER))
    place = type(error).__name__ + next((f" at {frame.filename}:{frame.lineno}" for frame in frames), "")
    if not may_quote:
        return f"{place} (its text is withheld, since it may quote a sensitive column)"
    return f"{place}: {' '.join(str(error).split())[:300].rstrip('.')}"
