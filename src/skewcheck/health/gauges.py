"""Fallback, freshness and latency, each as a condition that only so many requests may meet."""

import datetime as dt
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Literal

from skewcheck.engine.dialect import double
from skewcheck.engine.types import NUMBER, TIME, DataType
from skewcheck.join.common_type import Reader, common_type
from skewcheck.join.joined import Joined
from skewcheck.join.rows import FALLBACK, Rows
from skewcheck.result.health import HealthKind
from skewcheck.rules.features import is_glob, matches
from skewcheck.rules.health import FreshnessRules, LatencyRules

_UNIT_SECONDS = {"s": 1, "ms": 1e-3, "us": 1e-6, "ns": 1e-9}

# Why the log cannot answer a rule.
Problem = Literal["no_time", "no_column", "wrong_type", "no_value"]


@dataclass(frozen=True)
class Gauge:
    kind: HealthKind
    # The percentage of requests that must be good.
    percentile: float
    lasting: dt.timedelta
    column: str | None = None
    # The most lag or latency that is good.
    limit: dt.timedelta = dt.timedelta()
    # SQL over the log's `needs`: whether a row is bad (null if unknown), and its lag or latency in seconds.
    bad: str = ""
    seconds: str | None = None
    needs: tuple[str, ...] = ()
    problem: Problem | None = None

    @property
    def target(self) -> float:
        return round(self.percentile / 100, 12)


def gauges_of(joined: Joined) -> list[Gauge]:
    """Returns a gauge for each rule and column. As under `features`, a later rule overrides an earlier one."""
    rules, found = joined.rules.health, []
    if joined.rules.fallback and (rule := rules.fallback):
        found.append(Gauge("fallback", rule.min_personalised * 100, rule.for_, bad=FALLBACK, needs=(FALLBACK,)))
    found += [gauge for rule in rules.freshness for gauge in _freshness(joined, rule)]
    found += [_latency(joined, rule) for rule in rules.latency]
    return list({(gauge.kind, gauge.column, gauge.percentile): gauge for gauge in found}.values())


def _freshness(joined: Joined, rule: FreshnessRules) -> Iterator[Gauge]:
    log, time = joined.serving.logged, joined.rules.time
    named = [name for name in log.names if name != time and matches(name, rule.column)]
    for column in (named if is_glob(rule.column) else []) or [rule.column]:
        problem = _problem(log, column, TIME) if time else "no_time"
        gauge = Gauge("freshness", rule.percentile, rule.for_, column, rule.max_lag, problem=problem)
        if time and not problem:
            moment, own = log.dialect.quote(column), log.types[column]
            if own != TIME:
                moment = Reader(log.dialect, joined.rules.serving.timezone).value(moment, own, TIME)
            # Stores write the epoch for a value that they do not have.
            lag = f"(cast({log.dialect.quote(time)} as double) - nullif({moment}, 0)) / 1e6"
            most = double(rule.max_lag.total_seconds())
            # A value from well after its request is in another time zone, and would pass however old it is.
            lag = f"(case when {lag} >= -({most}) then {lag} end)"
            gauge = replace(gauge, bad=f"{lag} > {most}", seconds=lag, needs=(column, time))
        yield gauge


def _latency(joined: Joined, rule: LatencyRules) -> Gauge:
    log, column = joined.serving.logged, rule.column
    gauge = Gauge("latency", rule.percentile, rule.for_, column, rule.objective, problem=_problem(log, column, NUMBER))
    if gauge.problem:
        return gauge
    amount = Reader(log.dialect, "UTC").value(log.dialect.quote(column), log.types[column], NUMBER)
    # Services write -1 for a request that they gave up on.
    amount = f"(case when {amount} >= 0 then {amount} end)"
    unit = 1 if joined.aligned.stored_types["serving"][column].kind == "duration" else _UNIT_SECONDS[rule.unit]
    # Compared in the column's own unit, so that a value just at the objective meets it.
    bad = f"{amount} > {double(round(rule.objective.total_seconds() / unit, 6))}"
    return replace(gauge, bad=bad, seconds=f"{amount} * {double(unit)}", needs=(column,))


def _problem(log: Rows, column: str, wanted: DataType) -> Problem | None:
    if column not in log.names:
        return "no_column"
    common = common_type(log.types[column], wanted)
    return None if common and common.kind == wanted.kind else "wrong_type"
