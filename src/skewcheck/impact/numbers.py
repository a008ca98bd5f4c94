"""Labels, scores and amounts read as numbers, whatever type holds them."""

from skewcheck.common.errors import SkewcheckError
from skewcheck.engine.types import BOOLEAN, NUMBER, DataType
from skewcheck.join.common_type import Reader


def number_of(reader: Reader, sql: str, type_: DataType, name: str) -> str:
    """A label, score or amount as a DOUBLE. Text may spell a number or a boolean."""
    if type_.nested or type_.kind in ("time", "date", "instant", "local_time"):
        raise SkewcheckError(f"`impact` needs one number per row in {name}, which holds a {type_.kind}.")
    number = reader.value(sql, type_, NUMBER)
    if type_.kind != "text":
        return number
    return f"coalesce({number}, cast({reader.value(sql, type_, BOOLEAN)} as double))"


def is_unreadable(sql: str, number: str) -> str:
    return f"({number} is null and lower(trim({sql})) not in ('', 'nan', 'null', 'none', 'na', 'n/a'))"


def unreadable_error(name: str) -> SkewcheckError:
    return SkewcheckError(
        f"`impact` needs numbers or booleans in {name}, which holds other text. "
        "Write the column as numbers, with 1 for a positive label and 0 for a negative one."
    )
