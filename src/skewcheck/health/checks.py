"""Every health rule, judged, with a finding for each that is broken."""

import datetime as dt
from collections.abc import Iterator, Sequence

import polars as pl

from skewcheck.common.text import listed
from skewcheck.compare.comparison import Comparison
from skewcheck.health.breaches import match_onsets
from skewcheck.health.gauges import gauges_of
from skewcheck.health.minutes import count_minutes
from skewcheck.health.shares import judge_gauge, unanswered
from skewcheck.health.usual import EarlierTraffic
from skewcheck.health.volume import judge_volume
from skewcheck.result.base import SEVERITY
from skewcheck.result.finding import Finding
from skewcheck.result.health import Health, HealthCheck, HealthKind
from skewcheck.result.model import Result

GAUGES_PER_QUERY = 16

_ADVICE: dict[HealthKind, str] = {
    "volume": "Look at the logging and its export. If the new level is right, set `health.volume.since` to its date.",
    "fallback": "Look at the model server's errors and time-outs in that period.",
    "freshness": "Look at the job or stream that writes these values to the online store.",
    "latency": "Look at the load on the model server and on the feature store in that period.",
}


def judge_health(comparison: Comparison, result: Result, earlier: Sequence[EarlierTraffic] | None) -> None:
    health, gauges = Health(), gauges_of(comparison)
    groups = [[unanswered(gauge, gauge.problem)] for gauge in gauges if gauge.problem]
    usable, counts = [gauge for gauge in gauges if not gauge.problem], None
    for first in range(0, len(usable), GAUGES_PER_QUERY):
        batch = usable[first : first + GAUGES_PER_QUERY]
        counts = count_minutes(comparison, batch)
        for i, gauge in enumerate(batch):
            own = counts.select("variant", "minute", "rows", known=pl.col(f"known_{i}"), bad=pl.col(f"bad_{i}"))
            groups.append(judge_gauge(comparison, gauge, own))
    if earlier is not None and (rule := comparison.rules.health.volume):
        counts = count_minutes(comparison, []) if counts is None else counts
        health.traffic, checks = judge_volume(comparison, rule, counts, earlier)
        groups.insert(0, checks)
    delays = {gauge.id: gauge.delay for gauge in gauges}
    for group in groups:
        result.findings += _findings(result, group, delays.get(group[0].id, dt.timedelta()))
    health.checks = sorted((check for group in groups for check in group), key=lambda c: -SEVERITY[c.status or "pass"])
    result.health = health if health.checks else None


def _findings(result: Result, group: list[HealthCheck], delay: dt.timedelta) -> Iterator[Finding]:
    """One fault is told once: for the variants that have it, or for all together if none is spared."""
    together, *variants = group
    broken = [check for check in variants if check.status in ("warn", "fail")]
    if together.status == "fail":
        failing = [check for check in broken if check.status == "fail"]
        spared = any(_was_spared(check, together) for check in variants if check.status != "fail")
        broken = failing if failing and spared else [together]
    elif together.status == "warn" and not broken:
        broken = [together]
    for check in broken:
        features = match_onsets(check, result.features, delay)
        if features:
            check.summary += f" {listed(features)} began to differ at the same time, so this is probably the cause."
        yield Finding(
            id=check.id,
            status=check.status or "warn",
            features=features,
            summary=check.summary,
            advice=_ADVICE[check.kind] if check.value is not None else None,
        )


def _was_spared(variant: HealthCheck, together: HealthCheck) -> bool:
    """Whether it kept to the rule during the breaches. Not failing may only mean that it has too few requests."""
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
