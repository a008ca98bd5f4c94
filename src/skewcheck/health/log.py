"""The serving log, counted minute by minute in the engine."""

import math
from collections.abc import Sequence

import numpy as np
import polars as pl

from skewcheck.common.errors import NoDataError
from skewcheck.engine.base import Engine
from skewcheck.health.gauges import Gauge
from skewcheck.join.align import align
from skewcheck.join.joined import Joined
from skewcheck.join.period import Window
from skewcheck.rules.model import Rules
from skewcheck.rules.sensitivity import Sensitivity
from skewcheck.sources.load import load_serving

MOST_VARIANTS = 20
PERCENTILES = (50, 90, 95, 99)
MINUTE = 60_000_000
# Times past the year 9000 are no times, and Python could not spell them.
_LAST_MINUTE = 3_700_000_000
_BUCKETS_PER_E_FOLD = 100


def has_traffic(engine: Engine, undated: Rules) -> bool:
    """Returns whether the log is there and has a row for the run's period. The offline side is not read."""
    rules = undated.dated().before_replay()
    try:
        table = load_serving(engine, rules)
    except NoDataError:
        return False
    log = align(engine.dialect, rules, table, table).serving
    if rules.period and rules.time:
        log = Window.of(rules.period, rules.date, rules.time).inside(log)
    return engine.count(f"(select * from {log.select(log.names[:1])} t limit 1)") > 0


def count_minutes(joined: Joined, private: Sensitivity, gauges: Sequence[Gauge]) -> pl.DataFrame:
    """Returns `variant`, `minute` (null with no time), `rows`, `requests`, and each gauge's `known_i` and `bad_i`.

    A request weighs one however many rows it has, and is bad in the share that its rows are.
    """
    log = joined.serving.logged
    time, variant = _unless_hidden(joined.rules.time, private), _unless_hidden(joined.rules.variant, private)
    quote, request = log.dialect.quote, [name for name in joined.request if name in log.types]
    minute = "cast(null as bigint)"
    if time:
        counted = f"cast(floor({quote(time)} / {MINUTE}) as bigint)"
        minute = f"case when {counted} between 0 and {_LAST_MINUTE} then {counted} end"
    identified = " and ".join(f"{quote(name)} is not null" for name in request) or "false"
    needs = [*filter(None, [time, variant]), *request, *(name for gauge in gauges for name in gauge.needs)]
    flags = "".join(f", cast(cast({gauge.bad} as int) as double) as bad_{i}" for i, gauge in enumerate(gauges))
    rows = (
        f"select {_variant_sql(joined, variant)} as variant, {minute} as minute, "
        f"case when {identified} then {log.hash_of(request)} end as request{flags} from {log.select(needs)} t"
    )
    requests = (
        "select variant, minute, count(*) as n, case when request is null then count(*) else 1 end as weight"
        + "".join(f", avg(bad_{i}) as bad_{i}" for i in range(len(gauges)))
        + f" from ({rows}) t group by variant, minute, request"
    )
    sums = "".join(
        f", cast(sum(case when bad_{i} is null then 0 else weight end) as double) as known_{i}"
        f", round(coalesce(sum(bad_{i} * weight), 0), 6) as bad_{i}"
        for i in range(len(gauges))
    )
    return joined.engine.fetch(
        f"select variant, minute, cast(sum(n) as double) as {quote('rows')}, "
        f"cast(sum(weight) as double) as requests{sums} from ({requests}) t group by variant, minute"
    )


def of_variant(counts: pl.DataFrame, variant: str | None) -> pl.DataFrame:
    """Returns one row a minute, in order, for one variant or for all together."""
    chosen = counts if variant is None else counts.filter(pl.col("variant") == variant)
    return chosen.sort("variant").drop("variant").group_by("minute").sum().sort("minute")


def largest_variants(counts: pl.DataFrame) -> list[str]:
    totals = counts.drop_nulls("variant").group_by("variant").agg(pl.col("rows").sum())
    return sorted(totals.sort("rows", "variant", descending=[True, False])["variant"].head(MOST_VARIANTS))


def count_amounts(joined: Joined, private: Sensitivity, gauge: Gauge) -> pl.DataFrame:
    """Returns a histogram of requests by `variant`, in buckets 1% wide that each give their largest `seconds`."""
    log, variant = joined.serving.logged, _unless_hidden(joined.rules.variant, private)
    request = [name for name in joined.request if name in log.types]
    needs = [*filter(None, [variant]), *request, *gauge.needs]
    rows = (
        f"select {_variant_sql(joined, variant)} as variant, {log.hash_of(request)} as request, "
        f"{gauge.seconds} as amount from {log.select(needs)} t"
    )
    if request:
        rows = f"select variant, max(amount) as amount from ({rows}) t group by variant, request"
    bucket = f"floor(ln(greatest(amount, 1e-9)) * {_BUCKETS_PER_E_FOLD})"
    return joined.engine.fetch(
        f"select variant, max(amount) as seconds, count(*) as requests from "
        f"(select variant, amount, {bucket} as bucket from ({rows}) t where abs(amount) < 1e15) t "
        "group by variant, bucket"
    )


def percentiles(amounts: pl.DataFrame, variant: str | None, wanted: Sequence[float]) -> dict[str, float]:
    chosen = (amounts if variant is None else amounts.filter(pl.col("variant") == variant)).sort("seconds")
    if chosen.is_empty():
        return {}
    below = chosen["requests"].cum_sum().to_numpy()
    ranks = {p: math.ceil(round(below[-1] * p / 100, 6)) for p in sorted(wanted)}
    return {f"p{p:g}": chosen["seconds"][int(np.searchsorted(below, rank))] for p, rank in ranks.items()}


def _unless_hidden(column: str | None, private: Sensitivity) -> str | None:
    """A breach names a time and a variant, so the log is not divided by a sensitive one."""
    return None if private.hides(column) else column


def _variant_sql(joined: Joined, variant: str | None) -> str:
    return joined.engine.dialect.quote(variant) if variant else "cast(null as string)"
