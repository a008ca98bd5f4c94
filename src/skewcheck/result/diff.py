"""Two runs side by side: what `skewcheck diff --json` prints."""

import datetime as dt
from typing import Literal

from skewcheck.result.base import Part, Status
from skewcheck.result.impact import MetricGap


class RunSummary(Part):
    name: str
    date: dt.date
    status: Status
    rows: int | None = None
    """The serving rows that were compared."""


class FaultState(Part):
    """How a fault stood in one run."""

    status: Status
    rate: float | None = None
    """The share of rows that it makes wrong."""
    effect: float | None = None
    """Its share of the gap in the main metric."""
    summary: str | None = None


class FaultChange(Part):
    """A fault, or a finding of another kind such as a failed join, in either run or both."""

    id: str
    title: str
    features: list[str] = []
    before: FaultState | None = None
    after: FaultState | None = None


class MetricChange(Part):
    name: str
    title: str
    before: MetricGap | None = None
    after: MetricGap | None = None


class RunDiff(Part):
    status: Literal["pass", "fail"]
    """`fail` if anything is new or worse."""
    before: RunSummary
    after: RunSummary
    new: list[FaultChange] = []
    worse: list[FaultChange] = []
    fixed: list[FaultChange] = []
    ongoing: list[FaultChange] = []
    unchecked: list[FaultChange] = []
    """Not found again, by a run that could not have found them."""
    accepted: list[FaultChange] = []
    new_warnings: list[FaultChange] = []
    """New or worse, but below the level that counts."""
    metrics: list[MetricChange] = []
    """The main metric first."""
    changed_rules: list[str] = []
    """The keys that differ between the runs' rules, among those that decide what passes."""
    dropped: list[str] = []
    """The features that only the first run looked at."""
