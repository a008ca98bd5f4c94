"""What the history keeps of one run. Stored as JSON: add fields only with defaults, and never rename one."""

import datetime as dt
from collections.abc import Collection
from typing import Literal

from skewcheck.result.base import Finding, Part, Status
from skewcheck.result.feature import FeatureResult
from skewcheck.result.health import HealthCheck
from skewcheck.result.history import Day
from skewcheck.result.impact import MetricGap
from skewcheck.result.model import Result
from skewcheck.rules.model import RunRules

OUTPUTS = ("result.json", "report.html", "slack.json", "evidently.html")
FEATURE, GAP = "feature/", "impact/gap"

_TITLES = {
    "run/error": "the check could not run",
    "run/history": "the history could not be kept",
    "run/outputs": "the report could not be written",
    "run/no-features": "no feature to compare",
    "join/none": "no matching rows",
    "join/ambiguous": "ambiguous keys",
    "join/coverage/serving": "unmatched serving rows",
    "join/coverage/offline": "unmatched offline rows",
    GAP: "the metric gap",
    "impact/no-gap": "the metric cannot be measured",
    "impact/not-evaluated": "no request to evaluate",
    "impact/model": "the same features score differently",
    "impact/unscored": "unscored requests",
    "impact/refused": "rows that the model refuses",
    "population/shift": "the population shift",
}


class Reading(Part):
    """How one feature, health check or other finding stood."""

    status: Status
    title: str | None = None
    size: float | None = None
    lasting_size: float | None = None
    """For a fault that began partway through the run and went on: the size that a whole run of it would have."""
    least_size: float | None = None
    """The low end of the size's interval."""
    most_size: float | None = None
    """The high end, where a pass may only mean too little evidence."""
    rows: int | None = None
    opens: bool = True
    """False for a health check that another's finding speaks for."""

    @property
    def full_size(self) -> float | None:
        """What later runs are measured against, so that a fault's first whole day is not news a second time."""
        return self.size and max(self.size, self.lasting_size or 0)


class Record(Part):
    day: Day
    started: dt.datetime
    folder: str
    """Of its outputs, relative to the store where it is beside it."""
    level: Literal["warn", "fail"] = "fail"
    readings: dict[str, Reading] = {}
    unchecked: list[str] = []
    """Ids, or the starts of ids, that this run tried to judge and could not."""
    unconfigured: list[str] = []
    """The starts of ids that this run's rules do not check."""
    expected: list[str] = []
    """The features that the next run must find on both sides."""

    @property
    def features(self) -> dict[str, Reading]:
        return {id_.removeprefix(FEATURE): r for id_, r in self.readings.items() if id_.startswith(FEATURE)}


def feature_of(id_: str) -> str | None:
    return id_.removeprefix(FEATURE) if id_.startswith(FEATURE) else None


def record_of(result: Result, rules: RunRules, expected_before: Collection[str] = ()) -> Record:
    readings = {f.id: _finding(result, f) for f in result.findings if not f.id.startswith(FEATURE)}
    readings |= {f"{FEATURE}{feature.name}": _feature(feature) for feature in result.features}
    unchecked = []
    for check in result.health.checks if result.health else []:
        if check.status is None or check.value is None:
            unchecked.append(check.id)
        if check.status:
            readings[check.id] = _health(check, check.status, opens=check.id in readings)
    metric = result.impact.metrics.get(result.impact.metric) if result.impact else None
    if result.impact and not (result.impact.evaluated and metric and metric.gap is not None):
        unchecked.append("impact")
    day = Day(date=result.run.date, status=result.status, sample=result.run.sample and result.run.sample.share)
    if metric and metric.gap is not None:
        day.metric, day.gap, day.interval = metric.title, metric.gap, metric.interval
        if "impact" not in unchecked:
            readings[GAP] = _gap(metric, readings.get(GAP))
    sections = {"join": result.join, "impact": result.impact, "experiment": result.experiment}
    # A section that the rules ask for and the result lacks was not judged.
    unchecked += [name for name, section in sections.items() if section is None and name in result.run.rules]
    return Record(
        day=day,
        started=result.run.started,
        folder=str(rules.folder.absolute()) if rules.out else rules.folder.name,
        level=rules.alerts.level if rules.alerts else "fail",
        readings=readings,
        unchecked=unchecked,
        unconfigured=[name for name, section in sections.items() if section is None],
        expected=_expected(result, expected_before),
    )


def _was_compared(feature: FeatureResult) -> bool:
    return bool(feature.compared or feature.distribution or feature.drift or feature.status == "pass")


def _expected(result: Result, before: Collection[str]) -> list[str]:
    """A feature that went missing from one side stays expected, and so keeps failing."""
    still = {feature.name for feature in result.features if _was_compared(feature) or feature.name in before}
    return sorted(still | set(before) if result.status == "error" else still)


def _feature(feature: FeatureResult) -> Reading:
    if not _was_compared(feature):
        return Reading(status=feature.status, size=1.0, rows=0)
    least = feature.interval[0] if feature.interval and feature.rate else None
    return Reading(
        status=feature.status,
        size=feature.rate,
        lasting_size=_rate_since_onset(feature),
        least_size=least,
        rows=feature.compared or None,
    )


def _rate_since_onset(feature: FeatureResult) -> float | None:
    if not (feature.onset and feature.timeline) or feature.ended:
        return None
    line = feature.timeline
    first = max(int((feature.onset - dt.datetime.fromisoformat(line.start)).total_seconds() / line.step_seconds), 0)
    # The step that holds the onset is partly clean, so it counts only when it is the last.
    steps = list(zip(line.rows, line.rates, strict=True))[first:]
    steps = steps[1:] if any(rows for rows, _ in steps[1:]) else steps
    return sum(rows * (rate or 0) for rows, rate in steps) / max(sum(rows for rows, _ in steps), 1)


def _health(check: HealthCheck, status: Status, opens: bool) -> Reading:
    reading = Reading(status=status, title=check.title, size=check.breached_share or None, opens=opens)
    if (series := check.series) and check.breaches and (end := check.breaches[-1].end):
        last_step = series.start + dt.timedelta(seconds=series.step_seconds * (len(series.values) - 1))
        reading.lasting_size = 1.0 if end >= last_step else None
    return reading


def _gap(metric: MetricGap, found: Reading | None) -> Reading:
    """Its size is the loss as a share of the offline figure."""
    reading = found or Reading(status="pass")
    if metric.gap is not None and metric.interval and metric.offline:
        scale = (-1 if metric.higher_is_better else 1) / abs(metric.offline)
        reading.size = metric.gap * scale if metric.gap * scale > 0 else None
        reading.least_size, reading.most_size = sorted(end * scale for end in metric.interval)
    return reading


def _finding(result: Result, finding: Finding) -> Reading:
    size = None
    if result.join and finding.id.startswith("join/coverage/"):
        size = 1 - (result.join.serving if finding.id.endswith("serving") else result.join.offline).coverage
    return Reading(status=finding.status, title=_TITLES.get(finding.id, finding.id), size=size)
