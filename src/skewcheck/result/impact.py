"""What the skew costs. Every gap and effect is a signed change in the metric; intervals are 95%."""

from typing import Literal

from pydantic import Field

from skewcheck.result.base import Interval, Part, Value
from skewcheck.stats.intervals import excludes_zero


class FeatureImpact(Part):
    """The cost of a feature, or of the whole `group` of features that are fixed together with it."""

    effect: float | None = None
    """The Shapley share of the gap in the main metric. Null without a model."""
    interval: Interval | None = None
    share: float | None = None
    """`effect` over the gap. Null when the gap's interval spans zero."""
    fix_gain: float | None = None
    """How the metric would move if this alone were fixed."""
    fix_interval: Interval | None = None
    sampling_error: float | None = None
    """Standard error of `effect` from sampling orders of features. Null when it is exact."""
    group: str | None = None
    """Its fault, or its entry in `feature_groups`. Every member has the group's figures, so count them once."""
    changed: float | None = None
    """The share of requests, labelled or not, whose decision or top K would change if this alone were fixed.

    With no model: those on which it mismatches and the two sides' decisions differ.
    """
    score_change: float | None = None
    """How far the scores would move, as a mean over all rows."""
    read_by_model: bool | None = None
    other_effects: dict[str, float] = {}
    """With no labels, its share of the other label-free metrics."""
    contrast: float | None = None
    """With no model: the gap where it mismatches less the gap elsewhere. An association, not a cause."""
    contrast_interval: Interval | None = None


class Step(Part):
    """One bar of the waterfall from the offline figure to the served one."""

    kind: Literal["feature", "candidates", "model", "unsplit"]
    """`unsplit` is features and model together, which only a model can tell apart."""
    name: str = ""
    """A feature, a group of features, or a few words for the other kinds."""
    root: str | None = None
    """For a fault, the feature that it is known by."""
    features: list[str] = []
    effect: float
    interval: Interval | None = None
    share: float | None = None
    fix_gain: float | None = None
    fix_interval: Interval | None = None
    sampling_error: float | None = None

    @property
    def sure_gain(self) -> float | None:
        """`fix_gain`, where it is beyond chance."""
        return self.fix_gain if excludes_zero(self.fix_interval) else None


class PairedLead(Part):
    """A variant's main metric less the control's, on the requests that both served."""

    paired: int = 0
    """Those requests. It is 0 for the control itself."""
    offline_lead: float | None = None
    offline_interval: Interval | None = None
    replay_lead: float | None = None
    replay_interval: Interval | None = None
    steps: list[Step] = []
    """They sum to `replay_lead` less `offline_lead`."""


class Lead(PairedLead):
    """One variant, with its main metric on all of its own requests."""

    variant: str
    evaluated: int
    offline: float | None = None
    replay: float | None = None


class Leads(Part):
    """Model against model."""

    metric_title: str
    higher_is_better: bool
    control: str
    date: str | None = None
    """The earlier date that they are of, where labels come late."""
    variants: list[Lead]
    """The control first."""


class MetricGap(Part):
    """One metric on both sides. Here and throughout `impact`, the fields named `replay` are of the serving side."""

    title: str
    higher_is_better: bool
    offline: float | None = None
    replay: float | None = None
    gap: float | None = None
    interval: Interval | None = None

    @property
    def is_sure(self) -> bool:
        """Whether the gap is beyond chance."""
        return excludes_zero(self.interval)


class RankShare(Part):
    """The share of requests whose first positive lands on these ranks."""

    ranks: str
    """`1`, `11-20`, `101+` or `not listed`."""
    offline: float | None
    replay: float | None


class Confusion(Part):
    true_positive: int
    false_positive: int
    false_negative: int
    true_negative: int
    total_gain: float | None = None


class SegmentGap(Part):
    where: dict[str, Value]
    evaluated: int
    metrics: dict[str, MetricGap] = {}
    ranks: list[RankShare] = []
    confusion: dict[Literal["offline", "replay"], Confusion] = {}


class LeftOut(Part):
    """Requests on both sides that were not evaluated (rows, outside ranking), each counted once."""

    pending: int = 0
    unlabelled: int = 0
    no_positive: int = 0
    unscored: int = 0
    """On both sides."""
    unscored_in_serving: int = 0
    unscored_in_offline: int = 0


class Impact(Part):
    task: Literal["ranking", "classification", "regression"]
    metric: str
    metric_title: str
    higher_is_better: bool
    summary: str = ""
    """The outcome in a sentence or two, free of data values. Says "0 evaluated" when that is so."""
    notes: list[str] = []
    """What a reader must know beside the figures: a sample, requests left out, association only."""
    reason: str | None = None
    """Why the main metric has no gap."""

    evaluated: int = 0
    """Requests measured against labels (rows, outside ranking)."""
    compared: int = 0
    """With no labels, the requests on which the two sides' scores were compared with each other."""
    left_out: LeftOut = LeftOut()
    sample: float | None = None
    """The share of requests that was used. Null when all were."""

    metrics: dict[str, MetricGap] = {}
    """The main metric first. Empty when nothing could be measured."""
    attribution: Literal["exact", "sampled", "association"] | None = None
    feature_effect: float | None = None
    model_effect: float | None = None
    candidate_effect: float | None = None
    population_effect: float | None = None
    feature_interval: Interval | None = None
    model_interval: Interval | None = None
    candidate_interval: Interval | None = None
    population_interval: Interval | None = None
    steps: list[Step] = []
    """They sum to the gap: features by damage, then candidates, then the model."""

    segments: list[SegmentGap] = Field(default=[], repr=False)
    ranks: list[RankShare] = []
    confusion: dict[Literal["offline", "replay"], Confusion] = {}

    variant: str | None = None
    variants: list["Impact"] = []
    """Each variant's own figures; those above pool them, and count each request once."""
    leads: Leads | None = None
    """Where several variants served the same requests."""
    date: str | None = None
    matured: "Impact | None" = None
    """The earlier `date` whose labels have just become complete."""

    @property
    def main(self) -> MetricGap | None:
        return self.metrics.get(self.metric)

    @property
    def newest_labelled(self) -> "Impact":
        """The matured date's figures while this date has no labels yet, and otherwise its own."""
        return self.matured if not self.evaluated and self.matured and self.matured.evaluated else self
