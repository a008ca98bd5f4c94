"""What the history keeps of one run. Stored as JSON: add fields only with defaults, and never rename one."""

import datetime as dt
from collections import Counter
from collections.abc import Collection, Sequence
from functools import cached_property
from typing import Literal

from skewcheck.common.text import digest
from skewcheck.nightly.segments import SegmentShares, segments_of
from skewcheck.result.base import SEVERITY, Part, Status, worst
from skewcheck.result.feature import FeatureResult
from skewcheck.result.finding import Finding, Kind, is_under, matured_id, parse_id
from skewcheck.result.health import HealthCheck
from skewcheck.result.history import Day, FaultSegment
from skewcheck.result.impact import Impact, MetricGap
from skewcheck.result.model import Result
from skewcheck.rules.model import Rules, RunRules

_TITLES = {
    Kind.ERROR: "the check could not run",
    Kind.HISTORY_ERROR: "the history could not be kept",
    Kind.OUTPUT_ERROR: "the report could not be written",
    Kind.STALE_LOG: "no new serving log",
    Kind.NO_FEATURES: "no feature to compare",
    Kind.ALL_MISSING: "no value to compare",
    Kind.TOO_FEW_ROWS: "too few rows to compare",
    Kind.BAD_ROWS: "unreadable rows",
    Kind.LOST_ROWS: "rows that the logger lost",
    Kind.FAILED_REQUESTS: "failed requests",
    Kind.UNRETURNED: "features that the service did not return",
    Kind.MOSTLY_FALLBACK: "fallback rows",
    Kind.NO_MATCH: "no matching rows",
    Kind.AMBIGUOUS: "ambiguous keys",
    Kind.GAP: "the metric gap",
    Kind.NO_GAP: "the metric cannot be measured",
    Kind.NOT_EVALUATED: "no request to evaluate",
    Kind.MODEL: "the same features score differently",
    Kind.UNSCORED: "unscored requests",
    Kind.REFUSED: "rows that the model refuses",
    Kind.CLASS_LABELS: "classes in place of scores",
    Kind.NO_POSITIVES: "labels that are all 0",
    Kind.NO_MODEL: "a variant with no model",
    Kind.NO_CONTROL: "no control among the variants",
    Kind.UNREAD_LABELS: "a missing day of labels",
    Kind.POPULATION_SHIFT: "the population shift",
}
_NEED_SCORES = (Kind.UNSCORED, Kind.REFUSED, Kind.CLASS_LABELS, Kind.MODEL)
_NEED_LABELS = (Kind.GAP, Kind.NO_GAP, Kind.NO_POSITIVES)
# The rules that choose which rows and columns a run looks at.
_SOURCE_SELECTION = {"path", "table", "query", "where"}
_SELECTION = dict.fromkeys(("key", "period", "fallback", "ignore", "sample"), True)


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
    """0 for a feature with no value compared, or that a replay did not test."""
    near_budget: bool = False
    """It warns, with over half of the mismatches that would fail."""
    opens: bool = True
    """False for a health check that another's finding speaks for."""

    @property
    def full_size(self) -> float | None:
        """What later runs are measured against, so that a fault's first whole day is not news a second time."""
        return self.size and max(self.size, self.lasting_size or 0)


class RecordedFinding(Part):
    """A finding that can be an incident. One about features names them, the root first."""

    id: str
    status: Status
    features: list[str] = []
    inherited: list[str] = []
    """Those that are wrong only because their inputs are."""
    rate: float | None = None
    """The share of rows on which this fault makes the root wrong."""
    segments: list[FaultSegment] = []
    accepted: bool = False


class Record(Part):
    day: Day
    started: dt.datetime
    folder: str
    """Of its outputs, relative to the store where it is beside it."""
    level: Literal["warn", "fail"] = "fail"
    readings: dict[str, Reading] = {}
    faults: list[RecordedFinding] = []
    """The findings about features. A feature that is in none is a fault of its own."""
    unchecked: list[str] = []
    """Ids, or the starts of ids, that this run tried to judge and could not."""
    no_traffic: bool = False
    """Whether it passed on an empty log, which says nothing of any incident."""
    unconfigured: list[str] = []
    """The starts of ids that this run's rules do not check."""
    expected: list[str] = []
    """The features that the next run must find on both sides."""
    rows: int | None = None
    """The serving rows compared."""
    segment_shares: SegmentShares = {}
    selection: str | None = None
    """A digest of the rules that chose the rows and columns."""
    log_digests: list[str] = []
    accepted_digest: str | None = None

    @cached_property
    def features(self) -> dict[str, Reading]:
        parsed = ((parse_id(id_), reading) for id_, reading in self.readings.items())
        return {name: reading for (kind, name), reading in parsed if kind is Kind.FEATURE}

    @cached_property
    def accepted_features(self) -> set[str]:
        return {name for fault in self.faults if fault.accepted for name in fault.features}

    @cached_property
    def lost_rows(self) -> bool:
        failing = (id_ for id_, reading in self.readings.items() if reading.status == "fail")
        return any(is_under(id_, kind) for id_ in failing for kind in (Kind.JOIN, Kind.VOLUME, Kind.LOST_ROWS))

    @cached_property
    def _faults_by_feature(self) -> Counter[str]:
        return Counter(name for fault in self.faults for name in fault.features)

    @cached_property
    def _inherited(self) -> dict[tuple[str, ...], list[str]]:
        return {tuple(fault.features): fault.inherited for fault in self.faults}

    def is_broken(self, status: Status) -> bool:
        return SEVERITY[status] >= SEVERITY[self.level]

    def broken(self) -> list[RecordedFinding]:
        """Returns everything that is bad enough for an incident."""
        found = [fault for fault in self.faults if self.is_broken(fault.status)]
        for id_, reading in self.readings.items():
            if self.is_broken(reading.status):
                kind, name = parse_id(id_)
                if kind is not Kind.FEATURE:
                    found.append(RecordedFinding(id=id_, status=reading.status))
                elif name not in self._faults_by_feature:
                    found.append(RecordedFinding(id=id_, status=reading.status, features=[name]))
        return found

    def reading_of(self, fault: RecordedFinding) -> Reading:
        """A fault is as large as its worst feature, leaving out those that also show another fault."""
        if not fault.features:
            return self.readings[fault.id]
        own = [name for name in fault.features if self._faults_by_feature[name] < 2]
        readings = [self.features[name] for name in own or fault.features[:1] if name in self.features]
        if readings and fault.rate and not own:
            return Reading(status=fault.status, size=fault.rate, rows=readings[0].rows)
        return max(readings, key=lambda reading: reading.size or 0, default=Reading(status=fault.status))

    def alerting(self, features: Sequence[str]) -> Sequence[str]:
        """Returns those of a fault's features that have its worst status, less any that only inherit it."""
        inherited = self._inherited.get(tuple(features), [])
        statuses = {n: self.features[n].status for n in features if n in self.features and n not in inherited}
        status = worst(statuses.values())
        return [name for name in statuses if statuses[name] == status] or features


def record_of(result: Result, rules: RunRules, expected_before: Collection[str] = ()) -> Record:
    if stale := [finding for finding in result.findings if finding.kind is Kind.STALE_LOG]:
        # What it measured is of another date, so it opens and resolves nothing.
        result = Result(name=result.name, status=result.status, run=result.run, findings=stale)
    readings = {f.id: _finding(result, f) for f in result.findings if f.kind is not Kind.FEATURE}
    readings |= {Kind.FEATURE.id(feature.name): _feature(feature) for feature in result.features}
    for name in (*result.replay.unexercised, *result.replay.unreturned) if result.replay else ():
        if (reading := readings.get(Kind.FEATURE.id(name))) and reading.status == "pass":
            reading.rows = 0
    unchecked = []
    for check in result.health.checks if result.health else []:
        if check.status is None or check.value is None:
            unchecked.append(check.id)
        if check.status:
            readings[check.id] = _health(check, check.status, opens=check.id in readings)
    day = Day(date=result.run.date, status=result.status, sample=result.run.sample and result.run.sample.share)
    if result.impact:
        _read_impact(result, result.impact, readings, unchecked)
        day.leads = result.impact.newest_labelled.leads
        if (metric := result.impact.newest_labelled.main) and metric.gap is not None:
            day.metric, day.gap, day.interval = metric.title, metric.gap, metric.interval
    sections = {Kind.JOIN: result.join, Kind.IMPACT: result.impact, Kind.EXPERIMENT: result.experiment}
    absent = [kind.id() for kind, section in sections.items() if section is None]
    details = {
        f.id: {"inherited": f.inherited, "rate": f.rate, "segments": segments_of(f.slices)} for f in result.faults
    }
    return Record(
        day=day,
        started=result.run.started,
        folder=str(rules.folder.absolute()) if rules.out else rules.folder.name,
        level=rules.alerts.level if rules.alerts else "fail",
        readings=readings,
        faults=[
            RecordedFinding(**dict(finding) | details.get(finding.id, {}))
            for finding in result.findings
            if finding.kind is Kind.FEATURE and finding.features
        ],
        # A section that the rules ask for and the result lacks was not judged.
        unchecked=unchecked + [name for name in absent if name in result.run.rules],
        no_traffic=result.had_no_traffic,
        unconfigured=absent,
        expected=_expected(result, expected_before),
        rows=result.join.serving.matched if result.join else result.population and result.population.serving_rows,
        segment_shares=result.run.segment_shares,
        selection=_selection(rules) if isinstance(rules, Rules) else None,
        log_digests=[] if result.status == "error" else result.run.log_digests,
        accepted_digest=result.run.accepted_digest,
    )


def is_narrower(record: Record, than: Record) -> bool:
    """Returns whether a run left out rows, features or checks that an earlier run of its date judged."""
    same_selection = record.selection is not None and record.selection == than.selection
    if record.day.status == "error":
        return not same_selection
    rows = than.rows or max((reading.rows or 0 for reading in than.features.values()), default=0)
    fewer_rows = (record.day.sample or 1) < (than.day.sample or 1) or (record.rows or 0) < rows
    left_out = (than.features.keys() - record.features.keys()) | (set(record.unconfigured) - set(than.unconfigured))
    return bool(left_out) or (fewer_rows and not same_selection)


def _selection(rules: Rules) -> str:
    sources = dict.fromkeys(("serving", "offline"), _SOURCE_SELECTION)
    return digest(rules.model_dump(mode="json", include={**_SELECTION, **sources}, exclude_defaults=True))


def _was_compared(feature: FeatureResult) -> bool:
    return bool(feature.compared or feature.distribution or feature.drift or feature.status == "pass")


def _expected(result: Result, before: Collection[str]) -> list[str]:
    """A feature that went missing from one side stays expected, and so keeps failing."""
    still = {feature.name for feature in result.features if _was_compared(feature) or feature.name in before}
    return sorted(still | set(before) if result.status == "error" or result.had_no_traffic else still)


def _feature(feature: FeatureResult) -> Reading:
    if not _was_compared(feature):
        return Reading(status=feature.status, size=1.0 if feature.status == "fail" else None, rows=0)
    if feature.compared and not feature.has_values:
        return Reading(status=feature.status, rows=0)
    return Reading(
        status=feature.status,
        size=feature.rate,
        lasting_size=_rate_since_onset(feature),
        least_size=feature.interval[0] if feature.interval and feature.rate else None,
        rows=feature.compared or None,
        near_budget=feature.status == "warn" and (feature.rate or 0) > feature.budget / 2,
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
    if impact.matured is None and matured_id(Kind.NOT_EVALUATED.id()) in readings:
        unchecked.append(Kind.MATURED.id())
    for whole, id_of in ((impact, str), (impact.matured, matured_id)):
        for part in [whole, *whole.variants] if whole else []:
            metric, variant = part.main, [] if part is whole else [str(part.variant)]
            kinds = [] if part.evaluated or part.compared else list(_NEED_SCORES)
            if part.evaluated and metric and metric.gap is not None:
                id_ = id_of(Kind.GAP.id(*variant))
                readings[id_] = _gap(metric, readings.get(id_))
                if whole is impact:
                    readings[id_].lasting_size = _lasting_loss(result, readings, readings[id_].size)
            else:
                kinds += _NEED_LABELS
            unchecked += [id_of(kind.id(*variant)) for kind in kinds]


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
    growths, weighted = [], dict[str, float]()
    for feature in result.features:
        reading, cost = readings[Kind.FEATURE.id(feature.name)], feature.impact
        if reading.size and reading.lasting_size:
            growths.append(max(reading.lasting_size / reading.size - 1, 0))
            share = max(cost.share or 0, 0) if cost and cost.effect is not None else 1
            # Each feature of a group carries the whole group's share.
            group = (cost and cost.group) or feature.name
            weighted[group] = max(weighted.get(group, 0), growths[-1] * share)
    return loss * (1 + min(sum(weighted.values()), max(growths))) if loss and growths else None


def _finding(result: Result, finding: Finding) -> Reading:
    """Its size is the share of rows or requests that were lost."""
    size = None
    if result.join and finding.kind is Kind.COVERAGE:
        size = 1 - getattr(result.join, finding.subject).coverage
    elif result.replay and finding.kind is Kind.FAILED_REQUESTS:
        size = result.replay.failed / result.replay.requests
    elif finding.kind is Kind.LOST_ROWS:
        size = next((found.lost_rows.share for found in result.run.inputs if found.lost_rows), None)
    return Reading(status=finding.status, title=title_of(finding.id), size=size)


def title_of(id_: str) -> str:
    """Returns a few words for a finding that is not about features."""
    kind, subject = parse_id(id_)
    if kind is Kind.MATURED:
        return f"{title_of(Kind.IMPACT.id(subject))} (late labels)"
    if kind is Kind.COVERAGE:
        return f"unmatched {subject} rows"
    return _TITLES[kind] + (f" in variant {subject}" if subject else "") if kind in _TITLES else id_
