"""A run as Prometheus gauges."""

import datetime as dt
from collections.abc import Iterator

from prometheus_client import CollectorRegistry, Gauge

from skewcheck.result.base import SEVERITY
from skewcheck.result.history import History
from skewcheck.result.model import Result

_LEVELS = "0 pass, 1 warn, 2 fail"
HELP = {
    "status": f"The verdict of the newest run: {_LEVELS}, 3 could not run or decide.",
    "last_run_timestamp_seconds": "When the newest run started.",
    "last_success_timestamp_seconds": "When a run that reached a verdict last started; 0 if none has.",
    "data_date_timestamp_seconds": "The start of the date that the newest run checked.",
    "run_duration_seconds": "How long the check took.",
    "sample_ratio": "The share of requests that was checked.",
    "undelivered_alerts": "Receivers that could not be reached.",
    "join_matched_ratio": "The share of a side's rows that were matched.",
    "feature_status": f"A feature's verdict: {_LEVELS}.",
    "feature_mismatch_ratio": "The share of matched rows on which a feature differs.",
    "metric_gap": "The model's metric as served, less the same offline.",
    "health_status": f"A serving-health rule's verdict: {_LEVELS}.",
    "health_ratio": "What a serving-health rule measures, over the whole log.",
    "incident_open": "1 for each open incident. It stays through runs that could not check it.",
}

_Sample = tuple[str, dict[str, str], float | None]


def render_prometheus(result: Result, last_success: dt.datetime | None) -> CollectorRegistry:
    registry, gauges = CollectorRegistry(), dict[str, Gauge]()
    for name, labels, value in _samples(result, last_success):
        if value is not None:
            labels = {"check": result.name} | labels
            if name not in gauges:
                gauges[name] = Gauge(f"skewcheck_{name}", HELP[name], list(labels), registry=registry)
            gauges[name].labels(**labels).set(value)
    return registry


def _samples(result: Result, last_success: dt.datetime | None) -> Iterator[_Sample]:
    run, history = result.run, result.history or History()
    yield "status", {}, SEVERITY[result.status]
    yield "last_run_timestamp_seconds", {}, run.started.timestamp()
    yield "last_success_timestamp_seconds", {}, last_success.timestamp() if last_success else 0
    yield "data_date_timestamp_seconds", {}, dt.datetime.combine(run.date, dt.time(), dt.UTC).timestamp()
    yield "run_duration_seconds", {}, run.seconds
    yield "sample_ratio", {}, run.sample.share if run.sample else None if result.status == "error" else 1
    yield "undelivered_alerts", {}, len(history.undelivered)
    if result.join:
        yield "join_matched_ratio", {"side": "serving"}, result.join.serving.coverage
        yield "join_matched_ratio", {"side": "offline"}, result.join.offline.coverage
    for feature in result.features:
        yield "feature_status", {"feature": feature.name}, SEVERITY[feature.status]
        yield "feature_mismatch_ratio", {"feature": feature.name}, feature.rate
    matured = result.impact.matured.metrics if result.impact and result.impact.matured else {}
    for name, metric in (matured | result.impact.metrics).items() if result.impact else []:
        yield "metric_gap", {"metric": name}, metric.gap
    for check in result.health.checks if result.health else []:
        labels = {"kind": check.kind, "rule": check.id, "variant": check.variant or ""}
        yield "health_status", labels, SEVERITY[check.status] if check.status else None
        yield "health_ratio", labels, check.value
    for incident in history.incidents:
        if incident.is_open:
            muted = str(incident.muted).lower()
            yield "incident_open", {"incident": incident.id, "status": incident.status, "muted": muted}, 1
