"""Spark's failures in words that quote no cell and no secret."""

import logging
import os
import re
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from py4j.protocol import Py4JError, Py4JJavaError
from pyspark.errors import AnalysisException, PySparkException
from pyspark.logger import PySparkLogger

from skewcheck.engine.base import EngineError

# Of an error's parameters, those that never hold a value from the data.
_HARMLESS = (
    "path",
    "provider",
    "sourceType",
    "targetType",
    "fieldName",
    "column",
    "columnName",
    "dataType",
    "parquetType",
)
_ADVICE = {
    "CAST_INVALID_INPUT": "Use try_cast in your SQL where a value may not fit.",
    "DIVIDE_BY_ZERO": "Use try_divide in your SQL where a divisor may be zero.",
    "MALFORMED_RECORD": "A line is cut short, or is not of the form of the others. Mend it or remove it.",
    "CSV header does not conform": "The files' headers differ. Give them the same columns in the same order.",
    "CANNOT_READ_FILE_FOOTER": "The file is cut short, corrupt or not Parquet. Write it again or remove it.",
    "CANNOT_MERGE_SCHEMAS": "A column's type differs between files. Read them with a schema, and pass the DataFrame.",
    "DATA_SOURCE_NOT_FOUND": "Add the format's library to spark.jars.packages in `spark.config`.",
    "CHECKPOINT_RDD_BLOCK_ID_NOT_FOUND": "An executor was lost. Run the check again.",
    "OutOfMemoryError": "Give Spark more memory or more shuffle partitions, or check a --sample.",
    "No space left": "Free some space on Spark's local disks, or check a --sample.",
}
_thread = threading.local()


def _is_not_ours(_: logging.LogRecord) -> bool:
    return not getattr(_thread, "translating", False)


# PySpark logs each failure of a query, cell and all, before it raises it.
for _name in ("SQLQueryContextLogger", "DataFrameQueryContextLogger"):
    PySparkLogger.getLogger(_name).addFilter(_is_not_ours)


@contextmanager
def translating_errors() -> Iterator[None]:
    """Spark's errors leave the block as `EngineError`s."""
    outer, _thread.translating = getattr(_thread, "translating", False), True
    try:
        yield
    except (PySparkException, Py4JError) as error:
        # A notebook prints the cause too.
        raise EngineError(_describe(error)) from (error if os.environ.get("SKEWCHECK_DEBUG") else None)
    finally:
        _thread.translating = outer


def without_secrets(text: str) -> str:
    """Less the passwords and signed parameters of any address in it."""
    return re.sub(r"(://\S*?)\?\S+", r"\1", re.sub(r"://[^/\s:]*:\S*@", "://", text))


def _describe(error: Exception) -> str:
    if isinstance(error, AnalysisException):
        # About the query and not the data. What follows the first sentences is the plan, or the SQL.
        said = without_secrets(re.split(r" SQLSTATE|;?\n", str(error).strip())[0])
        # The fields of a struct that was read from JSON may be values, and the expression may list them too.
        return "Spark: " + (re.sub(r'"[^"]*"', "...", said) if "STRUCT<" in said else said)
    causes = list(_causes(error))
    names = list(dict.fromkeys(name for name, _ in causes if not name.startswith("_LEGACY")))
    details = {key: value for _, parameters in causes for key, value in parameters.items() if key in _HARMLESS}
    shown = without_secrets(", ".join(f"{key} {value}" for key, value in details.items()))
    said = " ".join([*names, str(error)])
    advice = next((text for sign, text in _ADVICE.items() if sign in said), "")
    return (
        f"Spark failed with {', from '.join(names) or type(error).__name__}{f' ({shown})' if shown else ''}. "
        f"{advice or 'Set SKEWCHECK_DEBUG=1 for its own message, which may quote values.'}"
    )


def _causes(error: Exception) -> Iterator[tuple[str, dict[str, str]]]:
    """The name and parameters of the error and, where the JVM is at hand, of its causes."""
    java: Any = error.java_exception if isinstance(error, Py4JJavaError) else getattr(error, "_origin", None)
    if java is None and isinstance(error, PySparkException):
        yield error.getCondition() or type(error).__name__, error.getMessageParameters() or {}
    elif java is None:
        yield type(error).__name__, {}
    while java is not None:
        if "getCondition" in dir(java) and java.getCondition():
            yield java.getCondition(), dict(java.getMessageParameters())
        elif java.getCause() is None:
            yield java.getClass().getSimpleName(), {}
        java = java.getCause()
