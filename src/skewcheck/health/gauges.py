"""Fallback, freshness and latency, each as a condition that only so many requests may meet."""

import datetime as dt
from collections.abc import Iterator
from dataclasses import dataclass

from skewcheck.common.errors import suggestion
from skewcheck.common.text import duration, number
from skewcheck.compare.comparison import Comparison
from skewcheck.engine.dialect import double
from skewcheck.engine.types import NUMBER, TIME
from skewcheck.join.common_type import Reader, common_type
from skewcheck.join.rows import FALLBACK
from skewcheck.result.health import HealthKind
from skewcheck.rules.features import is_glob, matches
from skewcheck.rules.health import FreshnessRules, LatencyRules

_UNIT_SECONDS = {"s": 1, "ms": 1e-3, "us": 1e-6, "ns": 1e-9}


@dataclass(frozen=True)
class Gauge:
    id: str
    kind: HealthKind
    title: str
    # What is wanted and what is not, to follow "requests": "were personalised", "fell back".
    good: str
    fault: str
    # The share of requests that must be good.
    target: float
    lasting: dt.timedelta
    column: str | None = None
    # SQL over the log's `needs`: whether a row is bad (null if unknown), and its amount in seconds.
    bad: str = ""
    seconds: str | None = None
    needs: tuple[str, ...] = ()
    # How long after a fault its breach begins: values go wrong when a feed stops, and are stale `max_lag` later.
    delay: dt.timedelta = dt.timedelta()
    # Why the log cannot answer.
    problem: str | None = None


def gauges_of(comparison: Comparison) -> list[Gauge]:
    rules = comparison.rules.health
    found = [
        *_fallback(comparison),
        *(gauge for rule in rules.freshness for gauge in _freshness(comparison, rule)),
        *(_latency(comparison, rule) for rule in rules.latency),
    ]
    # As under `features`, a later entry overrides an earlier one.
    return list({gauge.id: gauge for gauge in found}.values())


def _fallback(comparison: Comparison) -> Iterator[Gauge]:
    if comparison.rules.fallback and (rule := comparison.rules.health.fallback):
        yield Gauge(
            id="health/fallback",
            kind="fallback",
            title="Personalised answers",
            good="were personalised",
            fault="fell back",
            target=rule.min_personalised,
            lasting=rule.for_,
            bad=FALLBACK,
            needs=(FALLBACK,),
        )


def _freshness(comparison: Comparison, rule: FreshnessRules) -> Iterator[Gauge]:
    log, time = comparison.serving.logged, comparison.rules.time
    named = [name for name in log.names if name != time and matches(name, rule.column)]
    for column in (named if is_glob(rule.column) else []) or [rule.column]:
        lag = None
        problem = _unusable(comparison, column, "times") if time else "it needs `time` in the rules."
        if time and not problem:
            reader = Reader(log.dialect, comparison.rules.serving.timezone)
            moment, own = log.dialect.quote(column), log.types[column]
            moment = moment if own == TIME else reader.value(moment, own, TIME)
            # Stores write the epoch for a value that they do not have.
            lag = f"(cast({log.dialect.quote(time)} as double) - nullif({moment}, 0)) / 1e6"
        yield Gauge(
            id=f"health/freshness/{column}/p{rule.percentile:g}",
            kind="freshness",
            title=f"Freshness of {column}",
            good=f"had data no older than {_spelt(rule.max_lag)}",
            fault=f"had data over {_spelt(rule.max_lag)} old",
            target=rule.percentile / 100,
            lasting=rule.for_,
            column=column,
            bad=f"{lag} > {double(rule.max_lag.total_seconds())}",
            seconds=lag,
            needs=(column, str(time)),
            delay=rule.max_lag,
            problem=problem,
        )


def _latency(comparison: Comparison, rule: LatencyRules) -> Gauge:
    log, column = comparison.serving.logged, rule.column
    bad, seconds = "", None
    if not (problem := _unusable(comparison, column, "numbers")):
        amount = Reader(log.dialect, "UTC").value(log.dialect.quote(column), log.types[column], NUMBER)
        unit = 1 if comparison.aligned.stored_types["serving"][column].kind == "duration" else _UNIT_SECONDS[rule.unit]
        # Compared in the column's own unit, so that a value just at the objective meets it.
        bad = f"{amount} > {double(round(rule.objective.total_seconds() / unit, 6))}"
        seconds = f"{amount} * {double(unit)}"
    return Gauge(
        id=f"health/latency/{column}/p{rule.percentile:g}",
        kind="latency",
        title=f"p{rule.percentile:g} latency ({column})",
        good=f"were answered within {_spelt(rule.objective)}",
        fault=f"took over {_spelt(rule.objective)}",
        target=rule.percentile / 100,
        lasting=rule.for_,
        column=column,
        bad=bad,
        seconds=seconds,
        needs=(column,),
        problem=problem,
    )


def _unusable(comparison: Comparison, column: str, wanted: str) -> str | None:
    log = comparison.serving.logged
    if column not in log.names:
        return f"the log has no column {column}. {suggestion(column, log.names)}"
    type_ = TIME if wanted == "times" else NUMBER
    common = common_type(log.types[column], type_)
    return None if common and common.kind == type_.kind else f"{column} does not hold {wanted}."


def _spelt(limit: dt.timedelta) -> str:
    return spelt_seconds(limit.total_seconds())


def spelt_seconds(seconds: float) -> str:
    return f"{number(seconds * 1000)} ms" if seconds < 10 else duration(seconds)
