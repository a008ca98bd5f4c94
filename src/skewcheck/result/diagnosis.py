"""Why, where and since when a feature differs."""

from typing import Literal

from skewcheck.result.base import Part, Value

CauseKind = Literal[
    "absent", "missing", "expired", "default", "scale", "offset", "timezone", "precision", "clipped",
    "transform", "text_format", "recoded", "swapped", "misaligned", "stale", "leak", "frozen", "window",
    "list_order", "list_truncated", "embedding", "unexplained",
]  # fmt: skip


class Example(Part):
    key: dict[str, Value]
    offline: Value
    serving: Value


class Cause(Part):
    kind: CauseKind
    share: float
    summary: str
    """A sentence with no cell from the data, such as "Serving is 100 times offline"."""
    advice: str = ""
    examples: list[Example] = []
    lag_seconds: float | None = None


class Slice(Part):
    where: dict[str, Value]
    rate: float
    rate_elsewhere: float


class LagPoint(Part):
    lag_seconds: float
    match_rate: float
    mean_error: float | None


class Timeline(Part):
    """The mismatch rate in equal steps of time."""

    start: str
    step_seconds: float
    rows: list[int]
    rates: list[float | None]
