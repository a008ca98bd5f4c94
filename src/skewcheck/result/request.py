"""One request on both sides: what `skewcheck explain --request --json` prints."""

from skewcheck.result.base import Part, SideName, Value


class DifferingValue(Part):
    feature: str
    offline: Value
    serving: Value
    within_lag: bool = False
    """`max_lag` excuses it."""


class RowScore(Part):
    score: Value = None
    """A number, or as text each class's probability."""
    rank: int | None = None
    """In ranking, from 1. Equal scores share the best of their ranks."""


class RequestRow(Part):
    key: dict[str, Value]
    only_in: SideName | None = None
    label: Value = None
    offline: RowScore = RowScore()
    serving: RowScore = RowScore()
    differences: list[DifferingValue] = []


class RequestDetail(Part):
    request: dict[str, Value]
    """The columns that it was asked for by."""
    rows: list[RequestRow]
    """In ranking, in the order served."""
    compared: int
    """How many features were compared."""
    uncompared: list[str] = []
    why_unscored: str | None = None
    """Why the run's model or labels could not be used again."""
    changed_inputs: list[str] = []
