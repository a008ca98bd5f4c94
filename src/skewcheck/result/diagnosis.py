"""Why, where and since when a feature differs."""

from datetime import datetime
from typing import Literal

from skewcheck.result.base import Part, SideName, Value

CauseKind = Literal[
    "absent", "missing", "expired", "default", "scale", "offset", "timezone", "precision", "clipped",
    "transform", "text_format", "recoded", "swapped", "misaligned", "stale", "leak", "frozen", "window",
    "list_order", "list_truncated", "embedding", "threshold", "inherited", "logic", "unexplained",
]  # fmt: skip

# Stands where a column's name would in a slice's `where`.
HOUR_OF_DAY = "hour of day (UTC)"


class Example(Part):
    key: dict[str, Value]
    offline: Value
    serving: Value


class Cause(Part):
    kind: CauseKind
    share: float
    """Of the feature's mismatches. Each is given to one cause, so the shares sum to 1."""
    summary: str
    """A sentence with no cell from the data, such as "Serving is 100 times offline"."""
    headline: str = ""
    """What follows the feature's name in a finding, such as "is 100 times larger in serving"."""
    advice: str = ""
    examples: list[Example] = []

    # What was fitted. Each kind sets only its own.
    side: SideName | None = None
    """The side that is defaulted, clipped, rounded, truncated or behind."""
    factor: float | None = None
    offset: float | None = None
    """Serving less offline, in seconds for times."""
    zone: str | None = None
    step: float | None = None
    """What values are rounded to a multiple of."""
    value: Value = None
    """The default, floor or cap: a cell from the data."""
    column: str | None = None
    """The other column that holds the values, or that enters the formula or threshold."""
    slots: list[int] = []
    """The slots of a vector that differ, counted from 0."""
    columns: list[str] = []
    """The wrong inputs that an inherited mismatch comes from."""
    length: int | None = None
    cosine: float | None = None
    lag_seconds: float | None = None
    since: datetime | None = None
    """When a frozen feature last changed."""


class Slice(Part):
    where: dict[str, Value]
    rate: float
    rate_elsewhere: float
    rate_in_period: float | None = None
    """The rate in the slice between the feature's `onset` and `ended`, where it has either."""
    share_of_rows: float | None = None
    share_of_mismatches: float | None = None


class Unconfirmed(Part):
    """The likeliest slice and onset, where too few requests are wrong to confirm either."""

    requests: int
    """How many requests hold the mismatches."""
    where: dict[str, Value] = {}
    onset: datetime | None = None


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
