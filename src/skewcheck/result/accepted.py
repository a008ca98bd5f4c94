"""How a run stood against the accepted skew. Nothing here holds a cell, or anything in a feature's own unit."""

from typing import Literal

from skewcheck.result.base import Part
from skewcheck.rules.accepted import MismatchKind


class BrokenLimit(Part):
    """One limit that a feature broke."""

    limit: Literal["kind", "hours", "rate", "size", "max_size", "within", "refreshed", "causes", "loss", "changed"]
    kind: MismatchKind | None = None
    hours: list[str] = []
    """Those of the accepted fault."""
    measured: float
    """A share of rows; for `changed` one of requests, and for `loss` a change in the metric."""
    allowed: float = 0.0
    subject: str | None = None
    """The column for `within`, the accepted hours for `refreshed`, and the kind of cause for `causes`."""


class AcceptedFault(Part):
    """One entry of the accepted file."""

    name: str
    kind: MismatchKind
    hours: list[str] = []
    rates: dict[str, float] = {}
    """For each feature that shows it within its limits: on what share of the rows in its hours."""
    inherited: list[str] = []
    """Features that the file does not name, and that are wrong only because one of those is."""
    unneeded: list[str] = []
    """Its features that no longer show it, or are no longer checked."""
