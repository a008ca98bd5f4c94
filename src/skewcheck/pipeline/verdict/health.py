"""The verdict on serving health."""

import datetime as dt
from collections.abc import Iterator, Sequence

from skewcheck.health.gauges import Gauge
from skewcheck.health.step import GaugeReading, HealthMeasurements
from skewcheck.health.stretches import Stretch, moment_of
from skewcheck.health.volume import Volume, VolumeReading
from skewcheck.report.findings import health as words
from skewcheck.result.base import SEVERITY, Status
from skewcheck.result.feature import FeatureResult
from skewcheck.result.finding import Finding
from skewcheck.result.health import Breach, Health, HealthCheck
from skewcheck.rules.health import VolumeRules
from skewcheck.rules.model import Rules

MOST_BREACHES = 10
# The requests with no latency may be the slowest. A feature with no time is only missing, which the comparison judges.
MOST_UNKNOWN_LATENCY = 0.1
# How far apart a feature's onset and the start of a breach may be to coincide.
COINCIDING = dt.timedelta(minutes=10)


def judge_health(
    measured: HealthMeasurements, features: Sequence[FeatureResult], rules: Rules
) -> tuple[Health | None, list[Finding]]:
    """Returns a check for each rule and variant, and a finding for each fault."""
    groups, traffic = list[tuple[list[HealthCheck], dt.timedelta]](), None
    if measured.volume and (rule := rules.health.volume):
        # A day with no traffic expected has no usual volume, and must not become another day's.
        is_quiet = rules.health.expects_no_traffic(rules.date)
        traffic = None if is_quiet else measured.volume.traffic
        groups.append((_volume_checks(measured.volume, rule, is_quiet), dt.timedelta()))
    for gauge, readings in measured.gauges:
        checks = [_gauge_check(gauge, reading) for reading in readings]
        # A rule that cannot be checked fails, so that a renamed column does not switch it off.
        checks = checks or [words.unanswered("fail", gauge, measured.log_columns)]
        # Values go wrong when a feed stops, and are stale only `max_lag` later.
        groups.append((checks, gauge.limit if gauge.kind == "freshness" else dt.timedelta()))
    findings = [finding for checks, delay in groups for finding in _findings(checks, features, delay)]
    checks = sorted((check for checks, _ in groups for check in checks), key=lambda c: -SEVERITY[c.status or "pass"])
    return Health(checks=checks, traffic=traffic) if checks else None, findings


def judge_no_traffic(rules: Rules) -> Finding:
    """Returns the finding for an empty log on a day that is declared to have no traffic."""
    return words.no_traffic("pass", rules.date)


def _gauge_check(gauge: Gauge, reading: GaugeReading) -> HealthCheck:
    if reading.beyond and not reading.stretches and reading.timed < 0.5:
        # With most requests untimed, the whole log is one stretch.
        return _breached_throughout(words.gauge_check("fail", gauge, reading), reading.good)
    could_have_lasted = reading.minutes >= gauge.lasting.total_seconds() / 60
    is_unproved = gauge.kind == "latency" and reading.unknown > MOST_UNKNOWN_LATENCY
    is_doubtful = is_unproved or (reading.beyond and could_have_lasted)
    status: Status = "fail" if reading.stretches else "warn" if is_doubtful else "pass"
    first, last = reading.bulk
    return _breached(words.gauge_check(status, gauge, reading), reading.stretches, last - first + 1)


def _volume_checks(volume: Volume, rule: VolumeRules, is_quiet: bool) -> list[HealthCheck]:
    if is_quiet or not volume.readings:
        return [words.unjudged_volume(rule, volume.traffic.rows, is_quiet)]
    return [_volume_check(reading, rule) for reading in volume.readings]


def _volume_check(reading: VolumeReading, rule: VolumeRules) -> HealthCheck:
    ratio, is_whole = reading.rows / reading.expected, reading.variant is None
    is_low = reading.significant and ratio < rule.min_share
    # A variant that grows is being rolled out.
    is_high = reading.significant and ratio > rule.max_times and is_whole
    status: Status = "warn" if is_high else "pass"
    if is_low or reading.stretches:
        status = "fail" if is_whole or reading.lost else "warn"
    check = words.volume_check(status, rule, reading, is_low=is_low, is_high=is_high)
    check = _breached(check, reading.stretches, reading.log_minutes)
    return _breached_throughout(check, ratio) if is_low else check


def _breached(check: HealthCheck, stretches: Sequence[Stretch], log_minutes: int) -> HealthCheck:
    if not stretches:
        return check
    longest = sorted(stretches, key=lambda stretch: -stretch.minutes)[:MOST_BREACHES]
    breaches = [
        Breach(start=moment_of(stretch.start), end=moment_of(stretch.end), value=stretch.value)
        for stretch in sorted(longest, key=lambda stretch: stretch.start)
    ]
    share = min(sum(stretch.minutes for stretch in stretches) / log_minutes, 1)
    return check.model_copy(update={"breaches": breaches, "breached_share": share})


def _breached_throughout(check: HealthCheck, value: float) -> HealthCheck:
    return check.model_copy(update={"breaches": check.breaches or [Breach(value=value)], "breached_share": 1.0})


def _findings(checks: list[HealthCheck], features: Sequence[FeatureResult], delay: dt.timedelta) -> Iterator[Finding]:
    """Yields one finding for one fault: for the variants that have it, or for all together if none is spared.

    Each check that is reported also gets the features that began to differ with its breaches.
    """
    together, *variants = checks
    broken = [check for check in variants if check.status in ("warn", "fail")]
    if together.status == "fail":
        failing = [check for check in broken if check.status == "fail"]
        spared = any(_was_spared(check, together) for check in variants if check.status != "fail")
        broken = failing if failing and spared else [together]
    elif together.status == "warn" and (together.kind == "volume" or not broken):
        broken = [together, *broken]
    for check in broken:
        for breach in check.breaches:
            breach.features = [
                feature.name
                for feature in features
                if breach.start and feature.onset and abs(feature.onset - breach.start) <= COINCIDING + delay
            ]
        finding = words.health_finding(check)
        check.summary = finding.summary
        yield finding


def _was_spared(variant: HealthCheck, together: HealthCheck) -> bool:
    """Returns whether it kept to the rule during the breaches. Not failing may only mean too few requests."""
    spans = [(breach.start, breach.end) for breach in together.breaches if breach.start and breach.end]
    if any(breach.value == 0 for breach in together.breaches):
        return False
    if together.breached_share == 1 or not (series := variant.series):
        return (variant.value or 0) >= variant.threshold
    step = dt.timedelta(seconds=series.step_seconds)
    during = [
        value
        for i, value in enumerate(series.values)
        if value is not None and any(start - step < series.start + i * step < end for start, end in spans)
    ]
    return bool(during) and sum(during) / len(during) >= variant.threshold
