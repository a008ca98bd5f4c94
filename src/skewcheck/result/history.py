"""This run beside earlier ones."""

import datetime as dt
from typing import Literal

from skewcheck.result.base import Interval, Part, Status

IncidentState = Literal["new", "ongoing", "worsened", "resolved", "retired"]


class Incident(Part):
    """One feature, or one other finding, from the date it broke until the date it was seen to be mended."""

    id: str
    """`feature/<name>`, or the finding's id."""
    title: str
    """The feature's name, or a few words."""
    feature: str | None = None
    state: IncidentState
    """`retired` is closed but not mended: nothing checks it any more."""
    status: Status
    """When it was last seen broken."""
    opened: dt.date
    checked: bool = True
    """False when this run could not tell, which leaves it `ongoing`."""
    size: float | None = None
    """The share of rows (for health, of time) that was wrong when it was last seen broken."""
    rows: int | None = None
    """The rows compared then."""
    reference_size: float | None = None
    """Its size when it opened or last worsened."""

    @property
    def is_open(self) -> bool:
        return self.state not in ("resolved", "retired")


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
        return next((incident for incident in self.incidents if incident.feature == feature), None)

    def mute_of(self, feature: str) -> Muted | None:
        return next((mute for mute in self.mutes if mute.feature == feature), None)
