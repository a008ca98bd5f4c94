"""What every part of the result is made of."""

import datetime as dt
import json
import math
from collections.abc import Iterable
from decimal import Decimal
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict

from skewcheck.common.text import clipped

Status = Literal["pass", "warn", "fail", "error"]
SideName = Literal["serving", "offline"]
Interval = tuple[float, float]
# A cell from the data as JSON holds it; times, nested values and infinities are spelt as text.
Value = bool | int | float | str | None

# Stands in for a value of a sensitive column.
HIDDEN = "(hidden)"
LONGEST_VALUE = 200

SEVERITY: dict[Status, int] = {"pass": 0, "warn": 1, "fail": 2, "error": 3}


class Part(BaseModel):
    model_config = ConfigDict(defer_build=True, ser_json_inf_nan="null")


def worst(statuses: Iterable[Status]) -> Status:
    return max(statuses, key=SEVERITY.__getitem__, default="pass")


def as_value(cell: Any) -> Value:
    """A cell as JSON can hold it and a page can show it."""
    if isinstance(cell, Decimal):
        cell = int(cell) if cell == cell.to_integral_value() else float(cell)
    if isinstance(cell, float) and not math.isfinite(cell):
        return None if math.isnan(cell) else str(cell)
    if cell is None or isinstance(cell, bool | int | float):
        return cell
    if isinstance(cell, dt.datetime):
        return cell.isoformat().replace("+00:00", "Z")
    text = json.dumps(cell, default=str, ensure_ascii=False) if isinstance(cell, list | dict) else str(cell)
    return clipped(text, LONGEST_VALUE)
