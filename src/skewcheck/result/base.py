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


class Finding(Part):
    id: str
    """The same from night to night: `feature/price`, `join/coverage/serving`, `impact/gap`."""
    status: Status
    features: list[str] = []
    summary: str
    """Plain sentences. They quote no example key or value, though they may name a slice."""
    alert_summary: str | None = None
    """For Slack and other receivers, where `summary` names a slice that is not a declared segment."""
    advice: str | None = None
    """What to do next; quotes nothing from the data."""
    examples: list[str] = []
    """Keys and values, for the report and result.json only."""


def worst(statuses: Iterable[Status]) -> Status:
    return max(statuses, key=SEVERITY.__getitem__, default="pass")
