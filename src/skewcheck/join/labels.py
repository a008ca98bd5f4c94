"""What a label, a score or an amount means as a number, whatever type holds it. Nothing else reads a label."""

from skewcheck.engine.dialect import Dialect
from skewcheck.engine.types import NUMBER, DataType
from skewcheck.join.common_type import Reader
from skewcheck.sources.types.parsers import as_number, is_missing_word


def holds_outcomes(type_: DataType) -> bool:
    """Returns whether `as_outcome` can read a column of this type."""
    return not type_.nested and type_.kind not in ("time", "date", "instant", "local_time")


def as_outcome(dialect: Dialect, sql: str, type_: DataType) -> str:
    """Returns SQL for the value as a DOUBLE. Text may spell a number or a boolean; other text is null."""
    if type_.kind != "text":
        return Reader(dialect, "UTC").value(sql, type_, NUMBER)
    return f"case when not isnan({as_number(dialect, sql)}) then {as_number(dialect, sql)} end"


def is_positive(dialect: Dialect, sql: str, type_: DataType) -> str:
    """Returns SQL for whether a label is positive; null where it is unknown."""
    return f"({as_outcome(dialect, sql, type_)} > 0)"


def is_unreadable(dialect: Dialect, text: str) -> str:
    """Returns SQL for whether text is neither an outcome nor a word for a missing one."""
    return f"({text} is not null and {as_number(dialect, text)} is null and not {is_missing_word(dialect, text)})"
