"""What comes after the comparison, on both engines."""

import datetime as dt
from pathlib import Path

import polars as pl
import pytest

from skewcheck.diagnose import lag
from tests.impact import test_logged_scores as hosts
from tests.impact.shop import offline_side, ranker, scored, spoilt
from tests.release.logs import RANKING, gate, lists
from tests.spark.parity import assert_alike, on_both, sql_on_both
from tests.support import write


def test_causes_slices_onset_and_health(spark):
    rows = """select i id, timestamp '2026-03-01' + to_seconds(i * 30) ts, ['ios', 'web', 'tv'][i % 3 + 1] platform,
        (hash(i) % 9973) / 7 price, (hash(i, 1) % 50)::int + 1 orders, 'Shop ' || hash(i, 2) % 9 shop
        from range(2880) t(i)"""
    serving = f"""select * replace (if(platform = 'ios' and id >= 1680, price * 100, price) as price,
            if(hash(id, 3) % 10 = 0, 0, orders) as orders, lower(shop) as shop),
        if(id between 2400 and 2480, 900, 20 + id % 30) latency_ms, ts - interval 1 minute features_at,
        if(id between 600 and 680, 'cache', 'model') source from ({rows})"""
    health = {"latency": "latency_ms", "freshness": "features_at"}
    rules = {"key": "id", "time": "ts", "segments": "platform", "date": "2026-03-01", "fallback": "source <> 'model'"}
    result = sql_on_both(spark, serving, rows, health=health, **rules)
    causes = {feature.name: feature.causes[0].kind for feature in result.features if feature.causes}
    assert causes == {"price": "scale", "orders": "default", "shop": "text_format"}
    price = result.feature("price")
    assert price.slices[0].where == {"platform": "ios"}
    assert abs(price.onset - dt.datetime(2026, 3, 1, 14, tzinfo=dt.UTC)) < dt.timedelta(minutes=5)
    assert {finding.id.split("/")[1] for finding in result.findings if finding.id.startswith("health/")} == {
        "latency",
        "fallback",
    }


REQUESTS = "select i id, i % 5 member, timestamp '2026-03-01' + to_minutes(i * 7) ts from range(100, 300) t(i)"
EVENTS = "select i % 5 member, timestamp '2026-03-01' + to_seconds(i * 101 + 1) ts, i as level from range(1300) t(i)"


def level_before(interval):
    return f"(select max(level) from ({EVENTS}) e where e.member = r.member and e.ts <= r.ts - interval {interval})"


def test_recomputing_by_sql_and_sweeping_the_lag(spark, monkeypatch):
    monkeypatch.setattr(lag, "BEHIND", [lag.HOUR, lag.DAY])
    monkeypatch.setattr(lag, "AHEAD", [-lag.HOUR])
    Path("features.sql").write_text(
        "select r.id, max(e.level) as level from requests r join events e on e.member = r.member and e.ts <= r.ts "
        "group by r.id;"
    )
    serving = write(f"select *, {level_before('1 hour')} as level from ({REQUESTS}) r", "serving.parquet")
    offline = {"sql": "features.sql", "tables": {"events": write(EVENTS, "events.parquet")}}
    cause = on_both(spark, serving, offline, key="id", time="ts", entities="member").feature("level").causes[0]
    assert (cause.kind, cause.lag_seconds) == ("stale", 3600)


def test_a_history_and_an_allowed_lag(spark):
    level = f"if(id = 200, -1, {level_before('5 minutes')})"
    serving = write(f"select *, {level} as level from ({REQUESTS}) r", "serving.parquet")
    offline = {"path": write(EVENTS, "events.parquet"), "as_of": {"time": "ts", "by": "member", "max_age": "1d"}}
    result = on_both(spark, serving, offline, key="id", time="ts", features={"level": {"max_lag": "5m"}})
    assert result.feature("level").mismatches == 1
    assert result.feature("level").within_lag > 50


def test_impact_with_lost_candidates_and_a_table_of_labels(spark):
    offline = offline_side()
    serving = scored(spoilt(offline, quality=0.3, fit=0.1)).filter(pl.col("req") < 190, pl.int_range(pl.len()) % 41 > 0)
    labels = {"frame": offline.filter(bought=1).select("req", "item", "bought"), "absent": "negative"}
    impact = {"group": "req", "label": "bought", "labels": labels, "score": "score", "model": ranker, "max_rows": 900}
    result = on_both(spark, serving, offline.drop("bought"), key="req,item", expect="serving", impact=impact)
    assert result.feature("quality").impact.effect < result.feature("fit").impact.effect
    assert result.impact.candidate_effect != 0


def test_the_logged_score_and_labels_that_arrive_over_days(spark):
    serving, offline = hosts.sides(600)
    for later in range(2):
        arrived = offline.filter(pl.col("id") % 2 == later).select("id", pl.col("y").cast(pl.String))
        arrived.write_parquet(f"labels-2026-03-0{later + 1}.parquet")
    impact = {"label": "y", "score": "score", "labels": {"path": "labels-{date}.parquet", "delay": "1d"}}
    serving = hosts.where(hosts.ON_HOST, hosts.OLD_MODEL, serving)
    result = on_both(spark, serving, offline.drop("y"), key="id", date="2026-03-01", impact=impact)
    assert (result.impact.evaluated, result.feature("score").slices[0].where) == (600, {"host": "h3"})


def test_variants(spark):
    log = """select i id, i % 700 member, if(i % 2 = 0, 'old', 'new') model, if(i % 3 = 0, 'ios', null) os,
        timestamp '2026-03-01' + to_minutes(i) ts, if(i % 8 = 1, 0, i) price, hash(i) % 3 = 0 entered,
        if(hash(i) % 9 = 0, i % 50, 0)::double amount from range(3000) t(i)"""
    experiment = {"control": "old", "visitor": "member", "entry": "entered", "value": "amount", "segments": "os"}
    rules = {"key": "id", "time": "ts", "variant": "model", "date": "2026-03-05", "experiment": experiment}
    result = sql_on_both(spark, log, "select i id, i price from range(3000) t(i)", **rules)
    assert [[f.rate for f in variant.skew.features] for variant in result.experiment.variants] == [[], [0.25]]


@pytest.mark.parametrize(
    ("impact", "limit"),
    [
        (RANKING, {"metric": "mrr", "min": 0.9}),
        ({"label": "y", "max_rows": 600}, {"metric": "false_negatives_per_day", "max": 1}),
    ],
)
def test_the_gate(spark, impact, limit):
    rows = lists(400)
    logged = pl.concat(rows.with_columns(pl.col("strong").round(), arm=pl.lit(arm)) for arm in "ab")
    section = {"last_days": 3, "training_cutoff": "2026-03-03", "baseline": "noise"}
    section["constraints"] = [limit | {"in_every": "country"}]
    on_duckdb, on_spark = (
        gate(logged, offline=rows, impact=impact, rules={"variant": "arm", **engine}, **section)
        for engine in ({}, {"spark": spark})
    )
    assert_alike(on_duckdb, on_spark)
    assert on_spark.status == "fail"
