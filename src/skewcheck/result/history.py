"""This run beside earlier ones."""

import datetime as dt
from typing import Literal

from skewcheck.result.base import Interval, Part, Status
from skewcheck.result.finding import Finding, Kind
from skewcheck.result.impact import Leads

IncidentState = Literal["new", "ongoing", "worsened", "resolved", "retired", "accepted"]


class FaultSegment(Part):
    """A slice of a fault, with a digest in place of each value."""

    where: dict[str, str]
    rate: float


class Incident(Part):
    """One fault, or one other finding, from the date it broke until the date it was seen to be fixed."""

    id: str
    """That of the finding that opened it. It stays when the fault's root changes."""
    title: str
    """The root feature's name, or a few words."""
    feature: str | None = None
    """The fault's root."""
    features: list[str] = []
    """All that showed the fault when it was last seen, the root first."""
    finding: str | None = None
    """The id of its finding, if this run saw it broken."""
    state: IncidentState
    """`retired` (nothing checks it any more) and `accepted` are closed, but not fixed."""
    status: Status
    """When it was last seen broken."""
    opened: dt.date
    checked: bool = True
    """False when this run could not tell, which leaves it `ongoing`."""
    size: float | None = None
    """The share of rows (for health, of time) that was wrong when it was last seen broken."""
    rows: int | None = None
    """The rows compared then."""
    segments: list[FaultSegment] = []
    """Where most of those wrong rows were."""
    last_seen: dt.date | None = None
    reference_size: float | None = None
    """Its size when it opened or last worsened."""
    muted: bool = False
    """Mutes stop its alerts on this date."""
    runs_within_budget: int = 0
    """The runs in a row that found it just within its budget."""
    beside_accepted: bool = False
    """Its root also had an accepted fault."""
    accepted_digest: str | None = None
    """Of the accepted limits under which it was last seen."""

    @property
    def is_open(self) -> bool:
        return self.state not in ("resolved", "retired", "accepted")

    @property
    def members(self) -> list[str]:
        """`features`, also for an incident that was stored with `feature` alone."""
        return self.features or ([] if self.feature is None else [self.feature])


class Muted(Part):
    """A mute in force on a feature that warns or fails. It stops alerts, and changes no status."""

    feature: str
    reason: str
    until: dt.date


class Day(Part):
    date: dt.date
    status: Status
    sample: float | None = None
    metric: str | None = None
    """The title of the main metric."""
    gap: float | None = None
    interval: Interval | None = None
    leads: Leads | None = None


class Trend(Part):
    """One entry for each of `History.days`; null where the feature was not checked."""

    statuses: list[Status | None]
    rates: list[float | None]


class History(Part):
    incidents: list[Incident] = []
    """Those open on this date, and those that closed on it."""
    mutes: list[Muted] = []
    retired: list[str] = []
    """Features that the previous run compared and that are now ignored, or gone from both sides and the rules."""
    days: list[Day] = []
    """Recent runs, oldest first, ending with this one."""
    trends: dict[str, Trend] = {}
    """By feature."""
    later_date: dt.date | None = None
    """The newest stored date, where that is after this run's."""
    undelivered: list[str] = []
    """A sentence for each receiver that could not be reached."""

    def incident_of(self, feature: str) -> Incident | None:
        """Returns the feature's oldest open incident, or else one that closed on this date."""
        own = (incident for incident in self.incidents if feature in incident.members)
        return min(own, key=lambda incident: (not incident.is_open, incident.opened), default=None)

    def incident_for(self, finding: Finding) -> Incident | None:
        """Returns the incident that a finding keeps open, or that it had before it became a warning."""
        if own := next((incident for incident in self.incidents if incident.finding == finding.id), None):
            return own
        others = (incident for incident in self.incidents if not incident.finding)
        if finding.kind is Kind.FEATURE and finding.features:
            return next((incident for incident in others if finding.features[0] in incident.members), None)
        return next((incident for incident in others if incident.id == finding.id), None)
