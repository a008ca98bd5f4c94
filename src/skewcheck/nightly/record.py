"""What the history keeps of one run. Stored as JSON: add fields only with defaults, and never rename one."""

import datetime as dt
from collections.abc import Collection, Iterator
from typing import Literal

from skewcheck.result.base import Part, Status
from skewcheck.result.feature import FeatureResult
from skewcheck.result.finding import Finding
from skewcheck.result.health import HealthCheck
from skewcheck.result.history import Day
from skewcheck.result.impact import Impact, MetricGap
from skewcheck.result.model import Result
from skewcheck.rules.model import RunRules

FEATURE, GAP, MATURED = "feature/", "impact/gap", "impact/matured"

_TITLES = {
    "run/error": "the check could not run",
    "run/history": "the history could not be kept",
    "run/outputs": "the report could not be written",
    "run/no-features": "no feature to compare",
    "run/all-missing": "no value to compare",
    "run/too-few-rows": "too few rows to compare",
    "run/bad-rows": "unreadable rows",
    "join/fallback": "fallback rows",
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
    "impact/class-labels": "classes in place of scores",
    "impact/no-positives": "labels that are all 0",
    "impact/no-model": "a variant with no model",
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

    @property
    def lost_rows(self) -> bool:
        return any(
            r.status == "fail" and id_.startswith(("join/", "health/volume")) for id_, r in self.readings.items()
        )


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
    day = Day(date=result.run.date, status=result.status, sample=result.run.sample and result.run.sample.share)
    if result.impact:
        _read_impact(result, result.impact, readings, unchecked)
        if (metric := result.impact.newest_labelled.main) and metric.gap is not None:
            day.metric, day.gap, day.interval = metric.title, metric.gap, metric.interval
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


def _read_impact(result: Result, impact: Impact, readings: dict[str, Reading], unchecked: list[str]) -> None:
    """The run's own date and the matured one are judged apart: with late labels, the first never has any."""
    if impact.matured is None and f"{MATURED}/not-evaluated" in readings:
        unchecked.append(MATURED)
    for start, variant, part in _parts_of(impact):
        metric = part.main
        topics = [] if part.evaluated or part.compared else ["unscored", "refused", "class-labels", "model"]
        if part.evaluated and metric and metric.gap is not None:
            id_ = f"{start}/gap{variant}"
            readings[id_] = _gap(metric, readings.get(id_))
            if start != MATURED:
                readings[id_].lasting_size = _lasting_loss(result, readings, readings[id_].size)
        else:
            topics += ["gap", "no-gap", "no-positives"]
        unchecked += [f"{start}/{topic}{variant}" for topic in topics]


def _parts_of(impact: Impact) -> Iterator[tuple[str, str, Impact]]:
    """Each measurement, with how the ids of its findings start and end."""
    for start, whole in (("impact", impact), (MATURED, impact.matured)):
        for part in [whole, *whole.variants] if whole else []:
            yield start, "" if part is whole else f"/{part.variant}", part


def _gap(metric: MetricGap, found: Reading | None) -> Reading:
    """Its size is the loss as a share of the offline figure."""
    reading = found or Reading(status="pass")
    if metric.gap is not None and metric.interval and metric.offline:
        scale = (-1 if metric.higher_is_better else 1) / abs(metric.offline)
        reading.size = metric.gap * scale if metric.gap * scale > 0 else None
        reading.least_size, reading.most_size = sorted(end * scale for end in metric.interval)
    return reading


def _lasting_loss(result: Result, readings: dict[str, Reading], loss: float | None) -> float | None:
    """The loss grows as the faults behind it do, each by its share. With no model, any of them may be the one."""
    growths, shares = [], []
    for feature in result.features:
        reading = readings[f"{FEATURE}{feature.name}"]
        if reading.size and reading.lasting_size:
            growths.append(max(reading.lasting_size / reading.size - 1, 0))
            shares.append(feature.impact.share if feature.impact and feature.impact.effect is not None else 1)
    growth = sum(grown * max(share or 0, 0) for grown, share in zip(growths, shares, strict=True))
    return loss * (1 + min(growth, max(growths))) if loss and growths else None


def _finding(result: Result, finding: Finding) -> Reading:
    size = None
    if result.join and finding.id.startswith("join/coverage/"):
        size = 1 - (result.join.serving if finding.id.endswith("serving") else result.join.offline).coverage
    return Reading(status=finding.status, title=_title(finding.id), size=size)


def _title(id_: str) -> str:
    plain = id_.replace(f"{MATURED}/", "impact/", 1)
    if not (known := next((known for known in _TITLES if f"{plain}/".startswith(f"{known}/")), None)):
        return id_
    variant = plain.removeprefix(known).removeprefix("/")
    return _TITLES[known] + f" in variant {variant}" * bool(variant) + " (late labels)" * (plain != id_)
