"""The release decision. Every difference is the candidate's figure less its rival's; intervals are 95%."""

import datetime as dt
from typing import Literal

from pydantic import Field

from skewcheck.result.base import Interval, Part, Value
from skewcheck.result.impact import LeftOut, Step
from skewcheck.result.model import Result

Outcome = Literal["win", "tie", "within_margin", "loss"]


class Entrant(Part):
    """A model, or the baseline's column."""

    name: str
    inputs: list[str] = []
    scored: int = 0
    """The requests that it could score on the serving features."""
    scored_offline: int = 0
    problem: str | None = None
    """Why it scored none or left some out. It may quote the model's own error."""


class MetricDifference(Part):
    title: str
    higher_is_better: bool
    candidate: float | None
    rival: float | None = None
    difference: float | None = None
    interval: Interval | None = None
    outcome: Outcome | None = None
    """Null where the rival has no figure."""
    beyond_noise: bool = False

    @property
    def loss(self) -> float:
        """How much worse the candidate is; negative when it is better."""
        return (self.difference or 0) * (-1 if self.higher_is_better else 1)

    @property
    def worst_loss(self) -> float:
        """The largest loss that the interval allows."""
        return self.loss if self.interval is None else -self.interval[0] if self.higher_is_better else self.interval[1]


class ModelComparison(Part):
    """The candidate and one rival, on the labelled requests that both can score."""

    evaluated: int
    positives: int | None = None
    """With two classes, the evaluated rows that are positive."""
    metrics: dict[str, MetricDifference]
    won: bool | None = None
    """Whether the candidate shows what `gate.require` asks. Null where there is no rival, or too little to tell."""

    @property
    def main(self) -> MetricDifference:
        return next(iter(self.metrics.values()))


class ConstraintResult(Part):
    metric: str
    title: str
    min: float | None = None
    max: float | None = None
    in_every: str | None = None
    met: bool | None = None
    """Null where it could not be measured."""
    value: float | None = None
    """The worst of the segments or days. Null where it would give away a sensitive value."""
    row_unit: str | None = Field(default=None, exclude=True)
    """Where `value` is one row's, the amounts that it is in."""
    where: dict[str, Value] = {}
    day: dt.date | None = None
    cases: int = 0
    """The requests behind `value`."""
    segments_judged: int = 0
    segments_failing: int = 0
    segments_skipped: int = 0


class Gate(Part):
    decision: Literal["yes", "no", "undecided"] = "undecided"
    summary: str = ""
    to_pass: list[str] = []
    """After a no, what would make it a yes."""
    require: Literal["better", "no_worse"] = "better"
    offline_only: bool = False
    """No serving log was read, so `offline` decides and nothing was checked for skew."""
    promoted: bool = False
    previous: str | None = None
    """Where the model that was replaced is kept."""
    undelivered: list[str] = Field(default=[], exclude=True)
    """Why the outputs could not be written, or Slack was not reached."""
    candidate: Entrant | None = None
    active: Entrant | None = None
    baseline: Entrant | None = None

    unit: Literal["request", "row"] = "request"
    requests: int = 0
    """Those put to the models, with or without labels."""
    left_out: LeftOut | None = None
    rows_before_cutoff: int = 0
    first: dt.datetime | None = None
    last: dt.datetime | None = None
    sample: float | None = None

    metric: str | None = None
    serving: ModelComparison | None = None
    offline: ModelComparison | None = None
    against_baseline: ModelComparison | None = None
    once_fixed: ModelComparison | None = None
    """`serving` as it would be without the blocking faults."""
    constraints: list[ConstraintResult] = []
    blocking_faults: list[str] = []
    """Their ids, the costliest first."""
    blocking_features: list[str] = []
    """The candidate's inputs through which they reach it."""
    other_skewed_features: list[str] = []
    """Those that fail, and are in no blocking fault."""
    costs: list[Step] = []
    """What each fault, or other skewed input, does to the candidate's main metric, the worst first."""

    @property
    def deciding(self) -> ModelComparison | None:
        return self.offline if self.offline_only else self.serving


class GateResult(Result):
    """`status` is pass for a yes, fail for a no and error otherwise. `findings` are the reasons."""

    gate: Gate


class CheckOrGateResult(Result):
    """A stored result of either kind."""

    gate: Gate | None = None
