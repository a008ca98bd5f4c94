"""What was found for one feature. Lists default by factory, since copying `[]` would triple the cost of making one."""

from datetime import datetime
from typing import Literal

from pydantic import Field

from skewcheck.result.accepted import BrokenLimit
from skewcheck.result.base import Interval, Part, Status, Value
from skewcheck.result.diagnosis import Cause, Example, LagPoint, Slice, Timeline, Unconfirmed
from skewcheck.result.impact import FeatureImpact


class Distribution(Part):
    ks: float | None = None
    wasserstein: float | None = None
    psi: float | None = None
    js: float | None = None
    """Jensen-Shannon distance, base 2."""
    linf: float | None = None
    linf_value: Value = None
    missing_rate_serving: float | None = None
    missing_rate_offline: float | None = None
    unseen_rate: float | None = None
    """The share of served values that are categories which offline never holds."""
    unseen_values: list[Value] = Field(default_factory=list)
    exact: bool = True


class Histogram(Part):
    """Shares of each side's rows, between `edges` (the outer bins take the tails) or by `labels`."""

    edges: list[float] = Field(default_factory=list)
    labels: list[Value] = Field(default_factory=list)
    offline: list[float]
    serving: list[float]


class Errors(Part):
    """Serving less offline, over the mismatches where both are finite; in seconds for times."""

    mean: float
    median_absolute: float
    largest_absolute: float
    share_higher: float


class ValueCount(Part):
    value: Value
    count: int


class PairCount(Part):
    offline: Value
    serving: Value
    count: int


class Scatter(Part):
    """Some pairs as numbers (times as epoch seconds): the first `mismatching` of them differ."""

    offline: list[float]
    serving: list[float]
    mismatching: int


Measured = Literal["values", "lengths", "norms"]
Direction = Literal["higher", "lower", "spread"]


class Drift(Part):
    """The surest difference between two populations whose rows are not paired."""

    statistic: str
    effect: float
    p_value: float | None = None
    effective_rows: float | None = None
    drifted: bool
    testable: bool = True
    """False where there are too few independent values for any shift to be significant."""
    of: Measured = "values"
    direction: Direction | None = None
    """Of serving against offline."""
    value: Value = None
    """The value whose share moved, or the one farthest out of range."""
    share_serving: float | None = None
    share_offline: float | None = None

    @property
    def stands_out(self) -> bool:
        """Whether skewcheck's own test found a shift, or a few values far out of range."""
        return self.p_value is not None and (self.drifted or self.statistic == "out_of_range")


class DriftTest(Part):
    """The test of Evidently's that the rules name. It has no score if it could not be computed."""

    name: str
    score: float | None = None
    threshold: float | None = None
    drifted: bool = False


# A subset is dense with this many mismatches, at this many times the feature's budget.
DENSE_MISMATCHES, DENSE_TIMES_BUDGET = 20, 10


class Subset(Part):
    """The mismatches among some of the rows. A fault within its budget overall may be dense there."""

    kind: Literal["positive_label", "uncommon_offline", "present_offline", "slice", "period", "since_onset"]
    mismatches: float
    rows: float
    requests: float | None = None
    """About how many requests hold the mismatches."""
    burst_seconds: float | None = None
    """How long the mismatches last, where that is a small part of the log's time."""


class Uncompared(Part):
    """Why a feature's values could not be compared."""

    kind: Literal["not_in_serving", "not_in_offline", "on_neither_side", "type_clash"]
    detail: str = ""
    """The two types, or a column with a similar name. Quotes no cell."""


class LagUnsearched(Part):
    """Mismatches that were counted with no search of `max_lag`, since it excused hardly any of a sample of them."""

    mismatches: int
    excusable: int
    """The most of them that the search would excuse, with 95% confidence."""


class FeatureResult(Part):
    name: str
    status: Status = "error"
    """An error until it is judged."""
    type: str | None = None
    """number, integer, boolean, text, time, list or map."""
    reason: str | None = None
    """Why it fails, where its mismatch rate alone does not say so. Quotes no cell."""
    sensitive: bool = False
    read_by_model: bool | None = None
    stored_as_text: Literal["serving", "offline"] | None = None
    """The side that stores it as text, where the other stores numbers or booleans."""
    uncompared: Uncompared | None = None
    compared: int = 0
    mismatches: int = 0
    subsets: list[Subset] = Field(default_factory=list, repr=False)
    missing_in_serving: int = 0
    missing_in_offline: int = 0
    within_lag: int = 0
    lag_unsearched: LagUnsearched | None = None
    rate: float | None = None
    interval: Interval | None = None
    budget: float = 0.01
    breaches: list[BrokenLimit] | None = None
    """The accepted limits that it breaks. Null where no accepted skew applies to its mismatches."""
    errors: Errors | None = None
    wrong_values: list[ValueCount] = Field(default_factory=list, repr=False)
    wrong_pairs: list[PairCount] = Field(default_factory=list, repr=False)
    examples: list[Example] = Field(default_factory=list)
    distribution: Distribution | None = None
    drift: Drift | None = None
    drift_test: DriftTest | None = None
    histogram: Histogram | None = Field(default=None, repr=False)
    scatter: Scatter | None = Field(default=None, repr=False)
    causes: list[Cause] = Field(default_factory=list)
    shares_cause_with: list[str] = Field(default_factory=list)
    slices: list[Slice] = Field(default_factory=list)
    onset: datetime | None = None
    ended: datetime | None = None
    daily_pattern: str | None = None
    unconfirmed: Unconfirmed | None = None
    timeline: Timeline | None = Field(default=None, repr=False)
    lag_curve: list[LagPoint] = Field(default_factory=list, repr=False)
    impact: FeatureImpact | None = None
    sql: str | None = Field(default=None, repr=False)
    """Counts the mismatches, after `run.sql`."""

    @property
    def is_accepted(self) -> bool:
        """Whether it has mismatches, and all are within the accepted limits."""
        return self.breaches == []

    @property
    def has_values(self) -> bool:
        """Whether any value was compared. Missing equals missing, but that shows nothing of the two pipelines."""
        found = self.distribution
        return bool(self.compared) and not (found and found.missing_rate_serving == found.missing_rate_offline == 1)
