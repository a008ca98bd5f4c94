"""One thing to fix, however many features show it."""

from datetime import datetime

from skewcheck.result.base import Part
from skewcheck.result.diagnosis import CauseKind, Slice, Unconfirmed
from skewcheck.result.edit import Edit, LostEvents
from skewcheck.result.impact import FeatureImpact


class Fault(Part):
    id: str
    """That of its finding."""
    features: list[str]
    """The root first."""
    inherited: list[str] = []
    """The features that are wrong only because they are computed from another of them."""
    shares: dict[str, float] = {}
    """The share of each feature's mismatches that this fault makes."""
    kinds: list[CauseKind] = []
    """Which of the root's causes belong to it."""
    table: str | None = None
    """The one source table of its features, where that table is stale or loses events."""
    rate: float = 0.0
    """The share of rows on which it makes the root wrong. The slices and times are the root's too."""
    slices: list[Slice] = []
    onset: datetime | None = None
    ended: datetime | None = None
    daily_pattern: str | None = None
    unconfirmed: Unconfirmed | None = None
    edit: Edit | None = None
    lost_events: LostEvents | None = None
    impact: FeatureImpact | None = None

    @property
    def root(self) -> str:
        return self.features[0]
