"""The change to the user's offline SQL that gives the served values."""

from datetime import datetime
from typing import Literal

from skewcheck.result.base import Part, Value

DifferenceKind = Literal[
    # Time.
    "window_length", "window_added", "window_start", "end_added", "edge", "lag", "batch", "frozen", "latest",
    "behind", "restart", "reset", "zone",
    # Rows.
    "filter_dropped", "filter_added", "filter_changed", "join_dropped", "join_added", "distinct_added",
    "distinct_dropped", "cap", "table",
    # Values.
    "function", "column", "constant", "scale", "clip", "nulls", "integer_division",
]  # fmt: skip


class Change(Part):
    line: int
    """Where `before` starts in the user's file, counting from 1."""
    before: str
    after: str


class EditFacts(Part):
    """One thing that serving does differently. Each kind sets only the fields that it needs."""

    kind: DifferenceKind
    table: str | None = None
    column: str | None = None
    offline: str | None = None
    """A piece of the user's own SQL."""
    serving: str | None = None
    """What serving has in its place: names, operators and functions, with no cell from the data."""
    values: list[Value] = []
    """Literals taken from the data or fitted to it."""
    offline_seconds: float | None = None
    seconds: float | None = None
    """Serving's window, period or lag. A negative lag is a look into the future."""
    offset_seconds: float | None = None
    """How long after midnight UTC serving's days start, or how far its clock is ahead."""
    zone: str | None = None
    """In place of `offset_seconds`, where the offset follows summer time."""
    amount: float | None = None
    """How many events serving keeps."""
    delay_seconds: float | None = None
    """How long after the end of its period a batch arrives."""
    moment: datetime | None = None


class Rival(Part):
    """Another edit that fits the logged requests as well."""

    changes: list[Change]
    difference: EditFacts


class Edit(Part):
    changes: list[Change]
    reproduces: float
    """The share of the fault's wrong values that `sql` gives, on requests that the search never saw."""
    sql: str
    """The user's whole query as serving behaves, with every confirmed change that the fault's features need."""
    file: str = ""
    """The name of the file that `changes` are to."""
    difference: EditFacts | None = None
    rivals: list[Rival] = []
    where: dict[str, list[Value]] = {}
    """Serving behaves so only on requests that have one of these values. Elsewhere it agrees with the original."""
    since: datetime | None = None
    until: datetime | None = None
    """Serving behaves so only on requests between `since` and `until`."""
    also_changes: list[str] = []
    """Features that share the edited lines, but that serving computes as the original does."""


class LostEvents(Part):
    """Serving's counts are those of a table from which events were dropped, or repeated, at random."""

    table: str
    share: float
    doubled: bool = False
    untried_filters: bool = False
    """The table has text that may not be shown, so a filter on it is not ruled out."""
    features: list[str]


class EditSearch(Part):
    """How far the search for edits went."""

    trials: int = 0
    budget: int = 0
    skipped: dict[str, Literal["not_parsed", "not_narrowed", "too_few_rows", "budget_spent"]] = {}
    """The failing features that were not searched in full, and why."""
    lost_events: list[LostEvents] = []
