"""Calling the user's functions that return rows."""

import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

from skewcheck.common.errors import SkewcheckError
from skewcheck.common.user_code import SourceCodeError, place_of, quote_of, resolve, running_user_code
from skewcheck.rules.source import Source, without_credentials
from skewcheck.sources.raw import Load


def function_of(source: Source, role: str) -> Callable[..., Any]:
    """Returns the function that `python` names, with its `arguments`."""
    function = resolve(source.python, source.folder or ".", f"`{role}.python`")
    if not callable(function):
        raise SkewcheckError(f"`{role}.python` names {source.location}, which is not a function.")
    return partial(function, **source.arguments)


def describe_raised(error: Exception) -> tuple[str, str]:
    """Returns what was raised and where, and then its own text, less any password in an address."""
    quote = re.sub(r"\S*://\S+|\S+=\S+", lambda word: without_credentials(word[0]), quote_of(error))
    return type(error).__name__ + place_of(error, libraries=False), quote


@contextmanager
def calling(name: str, advice: str = "") -> Iterator[None]:
    """Turns whatever the code raises into an error that shows the user's own file and line."""
    try:
        with running_user_code():
            yield
    except SkewcheckError:
        raise
    except Exception as error:
        raised, quote = describe_raised(error)
        raise SourceCodeError(f"{name} raised {raised}{quote}. {advice}".strip(), quote) from error


def read_function(load: Load) -> Any:
    """Returns the frame that a source's function gives."""
    function, name = function_of(load.source, load.role), load.source.location
    with calling(name, "To replay requests through it, give `requests`." if load.role == "serving" else ""):
        return returned_rows(load, function())


def returned_rows(load: Load, rows: Any) -> Any:
    """Returns what a function gave as a frame. A stream runs the user's code as it is read, so it is read now."""
    import pyarrow as pa

    if rows is None:
        raise load.error(f"{load.source.location} returned nothing. It must return a frame or an Arrow stream.")
    if not isinstance(rows, pa.RecordBatchReader):
        return rows
    if load.engine.name != "duckdb":
        return rows.read_all()
    import pyarrow.dataset as ds

    with load.writing_scratch(), pa.ipc.new_file(path := str(load.scratch(".arrow")), rows.schema) as file:
        for batch in rows:
            file.write_batch(batch)
    return ds.dataset(path, format="ipc")
