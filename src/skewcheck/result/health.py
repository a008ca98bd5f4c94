"""How the service behaved, as its log shows it."""

from datetime import datetime
from typing import Literal

from skewcheck.result.base import Part, Status

HealthKind = Literal["volume", "fallback", "freshness", "latency"]


class Breach(Part):
    """A stretch of time beyond a threshold. With no time column it is the whole log, and has no ends."""

    start: datetime | None = None
    end: datetime | None = None
    value: float
    """In the check's `measure`, over the stretch."""
    features: list[str] = []
    """Features whose onset coincides with its start."""


class Series(Part):
    """A check's `measure` in equal steps of time; null where nothing was logged."""

    start: datetime
    step_seconds: float
    values: list[float | None]


class HealthCheck(Part):
    id: str
    """Also the id of its finding, such as `health/fallback` or `health/latency/took_ms/p99/variant/b`."""
    kind: HealthKind
    title: str
    """Such as "Personalised answers in variant b"."""
    variant: str | None = None
    """Null for all variants together."""
    column: str | None = None
    status: Status | None = "pass"
    """Null when it could not be judged, as with volume on a first run; `summary` says why."""
    summary: str = ""
    measure: str
    """What `value`, `threshold` and `series` are. Always a ratio, such as "share of the usual volume"."""
    value: float | None = None
    """Over the whole log."""
    threshold: float
    higher_is_better: bool = True
    for_seconds: float
    breaches: list[Breach] = []
    """The longest few, in order of time."""
    breached_share: float = 0.0
    """The share of the log's time that is in any breach."""
    percentiles: dict[str, float] = {}
    """Of latency, and of a lag beyond its limit, in seconds, such as `{"p50": 0.02, "p99": 0.13}`."""
    series: Series | None = None


class Traffic(Part):
    """What later runs compare their volume with. A sampled run's rows are scaled up to the whole log."""

    rows: float
    hourly_rows: list[float] = []
    """For each hour of the day, UTC. Empty with no time column."""
    silent_minutes: list[float] = []
    """The minutes of each of those hours with no row."""
    variant_shares: dict[str, float] = {}


class Health(Part):
    checks: list[HealthCheck] = []
    """Worst first."""
    traffic: Traffic | None = None

    def coinciding(self, feature: str) -> list[HealthCheck]:
        """The checks with a breach that began when this feature began to differ."""
        return [check for check in self.checks if any(feature in breach.features for breach in check.breaches)]
