"""What every part of the result is made of."""

from collections.abc import Iterable
from typing import Literal

from pydantic import BaseModel, ConfigDict

Status = Literal["pass", "warn", "fail", "error"]
SideName = Literal["serving", "offline"]
Interval = tuple[float, float]
# A cell from the data as JSON holds it; times, nested values and infinities are spelt as text.
Value = bool | int | float | str | None

# Stands in for a value of a sensitive column.
HIDDEN = "(hidden)"

SEVERITY: dict[Status, int] = {"pass": 0, "warn": 1, "fail": 2, "error": 3}


class Part(BaseModel):
    model_config = ConfigDict(defer_build=True, ser_json_inf_nan="null")


def worst(statuses: Iterable[Status]) -> Status:
    return max(statuses, key=SEVERITY.__getitem__, default="pass")
