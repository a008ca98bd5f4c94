"""Serving health, in words."""

import datetime as dt
from collections.abc import Sequence
from typing import NamedTuple

from skewcheck.common.errors import suggestion
from skewcheck.common.text import duration, listed, number, percent, plural, upper_first
from skewcheck.health.gauges import Gauge
from skewcheck.health.step import GaugeReading
from skewcheck.health.stretches import Stretch, moment_of
from skewcheck.health.volume import VolumeReading
from skewcheck.result.base import Status
from skewcheck.result.finding import Finding, Kind
from skewcheck.result.health import HealthCheck, HealthKind
from skewcheck.rules.health import VolumeRules

_ADVICE: dict[HealthKind, str] = {
    "volume": "Look at the logging and its export. If the new level is right, set `health.volume.since` to its date.",
    "fallback": "Look at the model server's errors and time-outs in that period.",
    "freshness": "Look at the job or stream that writes these values to the online store.",
    "latency": "Look at the load on the model server and on the feature store in that period.",
}
_NOTABLE_SHARE = 0.02
_SURGE_ADVICE = (
    "Look for rows logged twice, other days' files, or a crawler. If the new level is right, set "
    "`health.volume.since` to its date."
)


class _Terms(NamedTuple):
    id: str
    title: str
    # To follow "requests".
    good: str
    bad: str


def health_finding(check: HealthCheck) -> Finding:
    summary = check.summary
    if features := list(dict.fromkeys(name for breach in check.breaches for name in breach.features)):
        summary += f" {listed(features)} began to differ at the same time, so this is probably the cause."
    advice = None if check.value is None else _ADVICE[check.kind]
    if check.kind == "volume" and not check.breaches:
        advice = _SURGE_ADVICE
    return Finding(id=check.id, status=check.status or "warn", features=features, summary=summary, advice=advice)


def no_traffic(status: Status, date: dt.date) -> Finding:
    summary = f"The log has no rows for {date}, a day that `health.no_traffic` names, so nothing was compared."
    return Finding(id=Kind.NO_TRAFFIC.id(), status=status, summary=summary)


def gauge_check(status: Status, gauge: Gauge, reading: GaugeReading) -> HealthCheck:
    check, terms = _for_gauge(status, gauge, reading.variant), _terms(gauge)
    check.value, check.series, check.percentiles = reading.good, reading.series, dict(reading.percentiles)

    def fault(good: float, span: str = "") -> str:
        return (
            f"{percent(round(1 - good, 9))} of requests {terms.bad}{span}; the limit is {100 - gauge.percentile:.6g}%."
        )

    if reading.stretches:
        longest, (first, last) = _longest(reading.stretches), reading.bulk
        span = "throughout" if longest.start <= first and longest.end > last else _when(longest)
        said = fault(longest.value, f" {span}") + _and_others(reading.stretches)
    elif status == "pass" or not reading.beyond:
        said = f"{percent(reading.good)} of requests {terms.good}."
    else:
        said = fault(reading.good) + (f" It never lasted {duration(check.for_seconds)}." if status == "warn" else "")
    if reading.unknown:
        said += f" That leaves out the {percent(reading.unknown)} with no usable value."
    named = ("p50", "p99", f"p{gauge.percentile:g}")
    if told := [f"{name} {_seconds(value)}" for name, value in reading.percentiles.items() if name in named]:
        said += f" Over the whole log: {', '.join(told)}."
    check.summary = f"{check.title}: {said}"
    return check


def unanswered(status: Status, gauge: Gauge, log_columns: Sequence[str]) -> HealthCheck:
    check, column = _for_gauge(status, gauge, None), gauge.column or "`fallback`"
    why = {
        "no_time": "it needs `time` in the rules.",
        "no_column": f"the log has no column {column}. {suggestion(column, log_columns)}",
        "wrong_type": f"{column} does not hold {'times' if gauge.kind == 'freshness' else 'numbers'}.",
        "no_value": f"{column} holds no usable value. "
        + ("A time after the request's is not one: check the time zones." if gauge.kind == "freshness" else ""),
    }
    check.summary = f"{check.title} could not be checked: {why[gauge.problem or 'no_value']}".rstrip()
    return check


def volume_check(
    status: Status, rule: VolumeRules, reading: VolumeReading, *, is_low: bool, is_high: bool
) -> HealthCheck:
    check = _for_volume(status, rule, reading.variant)
    check.value, check.series = reading.rows / reading.expected, reading.series
    ratio = f"{number(check.value, 2)} times" if is_high else f"{percent(check.value)} of"
    said = []
    if is_low or is_high or not reading.stretches:
        needed = f", under the {percent(rule.min_share)} needed" if is_low else ""
        said.append(f"{reading.rows:,.0f} rows, {ratio} the usual {reading.expected:,.0f}{needed}.")
    if reading.stretches:
        longest = _longest(reading.stretches)
        what = f"{percent(longest.value)} of the usual rows were" if longest.value else "nothing was"
        said.append(f"{upper_first(what) if said else what} logged {_when(longest)}.{_and_others(reading.stretches)}")
        if reading.untimed >= _NOTABLE_SHARE:
            said.append(f"The rows may be among the {percent(reading.untimed)} whose time is missing or stray.")
    if status == "warn" and not is_high:
        said.append("The log as a whole held up, so the traffic may have moved to another variant.")
    check.summary = f"{check.title}: {' '.join(said)}"
    return check


def unjudged_volume(rule: VolumeRules, rows: float, is_quiet: bool) -> HealthCheck:
    check = _for_volume(None, rule, None)
    why = "The rules expect no traffic on this day." if is_quiet else "No earlier run says what is usual."
    check.summary = f"{check.title}: {plural(round(rows), 'row')}. {why}"
    return check


def _terms(gauge: Gauge) -> _Terms:
    column, rank, limit = str(gauge.column), f"p{gauge.percentile:g}", _seconds(gauge.limit.total_seconds())
    if gauge.kind == "freshness":
        id_, title = Kind.FRESHNESS.id(column, rank), f"Freshness of {column}"
        return _Terms(id_, title, f"had data no older than {limit}", f"had data over {limit} old")
    if gauge.kind == "latency":
        id_, title = Kind.LATENCY.id(column, rank), f"{rank} latency ({column})"
        return _Terms(id_, title, f"were answered within {limit}", f"took over {limit}")
    return _Terms(Kind.FALLBACK.id(), "Personalised answers", "were personalised", "fell back")


def _for_gauge(status: Status, gauge: Gauge, variant: str | None) -> HealthCheck:
    terms = _terms(gauge)
    check = HealthCheck(
        id=terms.id,
        kind=gauge.kind,
        title=terms.title,
        column=gauge.column,
        status=status,
        measure=f"share of requests that {terms.good}",
        threshold=gauge.target,
        for_seconds=gauge.lasting.total_seconds(),
    )
    return _in_variant(check, variant)


def _for_volume(status: Status | None, rule: VolumeRules, variant: str | None) -> HealthCheck:
    check = HealthCheck(
        id=Kind.VOLUME.id(),
        kind="volume",
        title="Volume",
        status=status,
        measure="share of the usual volume",
        threshold=rule.min_share,
        for_seconds=rule.for_.total_seconds(),
    )
    return _in_variant(check, variant)


def _in_variant(check: HealthCheck, name: str | None) -> HealthCheck:
    own = {"id": check.id + f"/variant/{name}", "title": f"{check.title} in variant {name}", "variant": name}
    return check if name is None else check.model_copy(update=own)


def _longest(stretches: Sequence[Stretch]) -> Stretch:
    return max(stretches, key=lambda stretch: stretch.minutes)


def _when(stretch: Stretch) -> str:
    start, end = moment_of(stretch.start), moment_of(stretch.end)
    until = f"{end:%H:%M}".replace("00:00", "24:00") if stretch.minutes <= 1440 else f"{end:%Y-%m-%d %H:%M}"
    return f"from {start:%Y-%m-%d %H:%M} to {until} UTC ({duration(stretch.minutes * 60)})"


def _and_others(stretches: Sequence[Stretch]) -> str:
    return f" It happened {plural(len(stretches) - 1, 'more time')}." if len(stretches) > 1 else ""


def _seconds(seconds: float) -> str:
    return f"{number(seconds * 1000)} ms" if seconds < 10 else duration(seconds)
