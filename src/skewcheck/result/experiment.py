"""How the variants did in production. Intervals are by visitor, and hold however often they are read."""

import datetime as dt
from typing import Literal

from skewcheck.result.base import Interval, Part

Decision = Literal["better", "worse", "undecided", "withheld"]


class Outcome(Part):
    value: float | None
    difference: float | None = None
    """The variant less the control. Null for the control."""
    interval: Interval | None = None
    """Of `difference`. Null while there are too few visitors or orders."""
    lift: float | None = None
    """`difference` as a share of the control's value."""

    @property
    def direction(self) -> int:
        """1 or -1 where the interval leaves out zero."""
        return (self.interval[0] > 0) - (self.interval[1] < 0) if self.interval else 0


class Arm(Part):
    """One variant's visitors, overall or in a segment."""

    name: str
    visitors: int
    outcomes: dict[str, Outcome]


class SkewedFeature(Part):
    name: str
    rate: float
    failing: bool


class VariantSkew(Part):
    """On the variant's matched rows of this run."""

    rows: int
    features: list[SkewedFeature] = []
    """Those with a mismatch, worst first."""
    metric_gap: float | None = None


class Variant(Arm):
    share: float
    declared_share: float | None = None
    decision: Decision | None = None
    """Null for the control."""
    days_left: int | None = None
    """Until a decision, if the difference and the arrival of new visitors stay as they are. Null beyond a year."""
    skew: VariantSkew | None = None
    summary: str = ""

    @property
    def failing_features(self) -> list[SkewedFeature]:
        return [feature for feature in self.skew.features if feature.failing] if self.skew else []


class ExperimentSegment(Part):
    where: dict[str, str | None]
    variants: list[Arm]


class Experiment(Part):
    control: str
    metric: str
    """The one outcome that decides."""
    titles: dict[str, str]
    start: dt.date | None = None
    visitors: int
    crossed: int = 0
    """Visitors who met several variants, and are left out."""
    lost_visits: dict[str, float] = {}
    """By variant, the share of visits that lack a visitor or a time, and are left out."""
    lost_evenly: bool = True
    split_as_declared: bool | None = None
    """Null where no split is declared."""
    variants: list[Variant]
    """The control first."""
    segments: list[ExperimentSegment] = []
