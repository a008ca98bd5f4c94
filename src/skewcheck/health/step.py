"""Measuring the service's health from its log."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

import polars as pl

from skewcheck.health.gauges import Gauge, gauges_of
from skewcheck.health.log import PERCENTILES, count_amounts, count_minutes, largest_variants, of_variant, percentiles
from skewcheck.health.stretches import Stretch, bad_stretches, bulk_of, is_beyond, series_of
from skewcheck.health.usual import EarlierTraffic
from skewcheck.health.volume import Volume, measure_volume
from skewcheck.join.joined import Joined
from skewcheck.join.step import NO_VARIANT
from skewcheck.result.health import Series
from skewcheck.rules.model import Rules
from skewcheck.rules.sensitivity import Sensitivity

GAUGES_PER_QUERY = 16


@dataclass(frozen=True)
class GaugeReading:
    """A gauge over the requests of one variant, or of all together."""

    variant: str | None
    # The share of requests that were good, and whether the bad ones are more than the rule allows.
    good: float
    beyond: bool
    # The share of requests that had no usable value, and are in no other figure.
    unknown: float
    # The rest is of the requests that have a time: their share, the minutes from the first to the last, and the
    # first and last minute without strays.
    timed: float = 0.0
    minutes: int = 0
    bulk: tuple[int, int] = (0, 0)
    series: Series | None = None
    stretches: Sequence[Stretch] = ()
    percentiles: Mapping[str, float] = field(default_factory=dict)


@dataclass(frozen=True)
class HealthMeasurements:
    # Each gauge's readings, all variants together first. A gauge with a `problem` has none.
    gauges: Sequence[tuple[Gauge, Sequence[GaugeReading]]]
    volume: Volume | None
    log_columns: Sequence[str]


def measure_health(
    joined: Joined, earlier: Sequence[EarlierTraffic] | None, private: Sensitivity
) -> HealthMeasurements:
    """`earlier` is None for a run that keeps no history, and so has no usual volume."""
    gauges, counts, volume = gauges_of(joined), None, None
    measured: list[tuple[Gauge, Sequence[GaugeReading]]] = [(gauge, []) for gauge in gauges if gauge.problem]
    usable = [gauge for gauge in gauges if not gauge.problem]
    for first in range(0, len(usable), GAUGES_PER_QUERY):
        batch = usable[first : first + GAUGES_PER_QUERY]
        counts = count_minutes(joined, private, batch)
        for i, gauge in enumerate(batch):
            own = counts.select(
                "variant", "minute", "rows", "requests", known=pl.col(f"known_{i}"), bad=pl.col(f"bad_{i}")
            )
            has_values = own["known"].sum() > 0
            measured.append(
                (gauge, _readings(joined, private, gauge, own))
                if has_values
                else (replace(gauge, problem="no_value"), [])
            )
    if earlier is not None and (rule := joined.rules.health.volume):
        volume = measure_volume(joined, rule, count_minutes(joined, private, []) if counts is None else counts, earlier)
    return HealthMeasurements(measured, volume, joined.serving.logged.names)


def _readings(joined: Joined, private: Sensitivity, gauge: Gauge, counts: pl.DataFrame) -> list[GaugeReading]:
    """`counts` has this gauge's `known` and `bad`."""
    variants = [None, *_variants(joined.rules, gauge, counts)]
    readings = [_reading(gauge, variant, of_variant(counts, variant)) for variant in variants]
    worth_a_query = gauge.kind == "latency" or any(reading.beyond or reading.stretches for reading in readings)
    if not (gauge.seconds and worth_a_query) or private.hides(gauge.column):
        return readings
    amounts, wanted = count_amounts(joined, private, gauge), [*PERCENTILES, gauge.percentile]
    return [replace(reading, percentiles=percentiles(amounts, reading.variant, wanted)) for reading in readings]


def _variants(rules: Rules, gauge: Gauge, counts: pl.DataFrame) -> Sequence[str]:
    variants = largest_variants(counts.filter(pl.col("known") > 0))
    if gauge.kind == "fallback":
        # A log may file its fallback rows under a variant of their own, which is not a model that failed.
        scoring = set(counts.filter(pl.col("bad") < pl.col("known"))["variant"])
        variants = [
            name for name in variants if name in scoring or not (rules.falls_back_by_variant or name == NO_VARIANT)
        ]
    return variants if len(variants) > 1 else []


def _reading(gauge: Gauge, variant: str | None, counts: pl.DataFrame) -> GaugeReading:
    all_known, all_bad, allowed = float(counts["known"].sum()), float(counts["bad"].sum()), 1 - gauge.target
    good, unknown = round(1 - all_bad / all_known, 9), round(1 - all_known / float(counts["requests"].sum()), 9)
    reading = GaugeReading(variant, good, is_beyond(all_known, all_bad, allowed), unknown)
    timed = counts.drop_nulls("minute").filter(pl.col("known") > 0)
    if timed.is_empty():
        return reading
    minutes, known, bad = (timed[name].to_numpy() for name in ("minute", "known", "bad"))
    return replace(
        reading,
        timed=known.sum() / all_known,
        minutes=int(minutes[-1] - minutes[0]) + 1,
        bulk=bulk_of(minutes, known),
        series=series_of(minutes, known - bad, known),
        stretches=bad_stretches(minutes, known, bad, allowed, gauge.lasting.total_seconds() / 60),
    )
