"""The same cases on DuckDB and on Spark give the same counts, statuses and distances.

A Spark query takes a tenth of a second however few its rows, so each run holds many behaviours.
"""

import polars as pl
import pytest

import skewcheck
from skewcheck.compare import drawing, tally
from skewcheck.drift import step as drift
from tests.compare.test_values import CASES
from tests.spark.parity import sql_on_both
from tests.support import write

# Types of Parquet that Spark does not read. `test_sources.py` has them in frames.
NOT_IN_SPARKS_PARQUET = {"intervals", "uuids"}
VALUES = {name: case for name, case in CASES.items() if name not in NOT_IN_SPARKS_PARQUET} | {
    "Java's literals are no numbers": ("[7, 1, 16]::double[]", "['7d', '1f', '0x1p4']", 3),
    "exact past 17 digits": (
        "[1152921504606846976, 1152921504606846980, 18446744073709555712]::decimal(38, 0)[]",
        "[2 ** 60, 2 ** 60, 2 ** 64 + 4096]::double[]",
        1,
    ),
    "a null moved within a list": ("[[1, null], [null], [7]]", "[[null, 1], [], [7]]", 2),
    "floats as the keys of maps": (
        "[map {0.00001::double: 1}, map {12345678.5::double: 2}, map {2 ** 60: 3}]",
        "[map {'1e-05': 1}, map {'12345678.5': 2}, map {'1152921504606846976': 3}]",
        0,
    ),
    "a `name` with ${env:HOME}, 'quotes', \\ and a.dot": ("[1, 2]", "[1, 3]", 1),
}


def side_of(index):
    columns = ", ".join(f'({case[index]})[id] as "{name}"' for name, case in VALUES.items())
    return f"select id, {columns} from range(1, 7) t(id)"


def test_every_type_of_value(spark):
    result = sql_on_both(spark, side_of(1), side_of(0), key="id")
    assert {f.name: f.mismatches for f in result.features} == {name: case[2] for name, case in VALUES.items()}


@pytest.fixture(params=["cached", "checkpointed"])
def stored(request, monkeypatch):
    """Each way to store a table, since Spark plans the two differently."""
    if request.param == "checkpointed":
        monkeypatch.setattr("skewcheck.engine.spark.engine.LONGEST_LINEAGE", 0)


def test_every_row_is_accounted_for(spark, stored):
    """Repeats, ambiguous and null keys, one-sided rows, keys of unlike types, tolerances and a rare flag."""
    rows = """select 'r' || i // 4 request, i % 4 item, (i * 37 % 101) / 7 price, 'c' || i % 5 colour,
        (i % 20 = 0)::int flag, {tags: [i, i + 1], size: i % 3} shape, i + 0.5 loose from range(600) t(i)"""
    serving = f"""with rows as (select * replace (item::varchar as item, loose + 0.25 as loose,
            case when item = 0 and price > 9 then null when item = 1 then price * 100 else price end as price,
            if(item = 2, upper(colour), colour) as colour, 0 as flag) from ({rows}))
        from rows where request not in ('r1', 'r2')
        union all from rows where request = 'r3'
        union all select * replace (price + 1 as price) from rows where request = 'r4'
        union all select * replace (null as item) from rows where request = 'r5'
        union all select * replace ('0' || item as item) from rows where request = 'r6'"""
    offline = f"from ({rows}) union all from ({rows}) where request = 'r7' and item = 0"
    features = {"loose": {"abs_tol": 0.3}, "flag": {"max_mismatch_rate": 0.09}}
    result = sql_on_both(spark, serving, offline, key="request,item", features=features)
    counted = {"matched": 589, "ambiguous": 6, "repeated": 5, "null_key": 4, "unmatched": 4, "rows": 608}
    assert result.join.serving.model_dump() == counted
    assert (result.join.offline.unmatched, result.join.offline.repeated) == (8, 1)
    assert {f.name for f in result.features if f.status == "fail"} == {"price", "colour", "flag"}


def test_nearest_time_with_variants_fallback_and_a_period(spark, stored):
    """Each user's moments draw closer, so that pairing them takes round after round."""
    moments = """select i // 3 user_id, i % 3 turn, timestamp '2026-03-01 23:50' + to_minutes(i // 3) as hour
        from range(60) t(i)"""
    offline = f"select user_id, hour + to_milliseconds([0, 1100, 1800][turn + 1]) ts, turn x from ({moments})"
    serving = f"""select user_id, hour + to_milliseconds([600, 1500, 2000][turn + 1]) ts, model,
        turn + (model = 'b' and user_id < 3)::int x, if(user_id = 5, 'cache', 'model') source
        from ({moments}), (values ('a'), ('b')) m(model)"""
    rules = {"time": "ts", "match_within": "1s", "variant": "model", "fallback": "source <> 'model'"}
    result = sql_on_both(spark, serving, offline, key="user_id", period="day", date="2026-03-01", **rules)
    assert (result.join.serving.matched, result.join.fallback.serving, result.feature("x").mismatches) == (54, 6, 9)


@pytest.mark.parametrize("sample", [0.25, 40])
def test_a_sample_is_the_same_requests(spark, sample):
    """Each request is wrong by an amount of its own, so equal distances mean equal requests."""
    side = "select 'é\\' || i // 3 request, i % 3 item, i + {} x from range(900) t(i)"
    result = sql_on_both(spark, side.format("sqrt(i + 1)"), side.format(0), key="request,item", sample=sample)
    assert result.join.serving.matched == 3 * result.run.sample.requests
    assert result.run.sample.requests == 40 if sample == 40 else 55 < result.run.sample.requests < 95


def test_keys_that_do_not_meet_are_explained(spark):
    side = "select {} id, i x from range(200) t(i)"
    serving, offline = side.format("if(i < 100, 'a', 'A') || i"), side.format("'a' || i")
    result = sql_on_both(spark, serving, offline, key="id")
    assert "differ in letter case" in " ".join(f"{f.summary} {f.advice}" for f in result.findings)


def test_distributions_with_no_key(spark):
    side = """select i % 50 + {0} shifted, i % 7 / 2 steady, 'c' || i % (5 + {0}) colour, [i % 3] tags,
        if(i % 40 < {0}, null, i % 2 = 0) flag from range(1500) t(i)"""
    result = sql_on_both(spark, side.format(20), side.format(0))
    assert result.feature("shifted").distribution.ks == pytest.approx(0.4)
    assert (result.feature("colour").status, result.feature("steady").status) == ("fail", "pass")


def test_distributions_of_more_rows_than_the_sample_holds(spark):
    sides = (f"select i % 100 + {shift} x from range(30000) t(i)" for shift in (20, 0))
    assert sql_on_both(spark, *sides, unlike=["drift"]).feature("x").distribution.ks == pytest.approx(0.2)


def test_the_driver_receives_only_bounded_data(spark, monkeypatch):
    from skewcheck.engine.spark.engine import SparkEngine

    rows, bound, fetched, fetch = 30_000, 500, [], SparkEngine.fetch
    for module, name in (
        (drawing, "MOST_ROWS"),
        (drawing, "FEWEST_ROWS"),
        (tally, "MOST_VALUES"),
        (drift, "POPULATION_ROWS"),
    ):
        monkeypatch.setattr(module, name, bound)
    monkeypatch.setattr(SparkEngine, "fetch", lambda *given: fetched.append(fetch(*given)) or fetched[-1])
    side = """select 'r' || i // 5 request, i % 5 item, to_timestamp(1772323200 + i) ts, i + {0} wrong,
        if(i % 1000 = 0, {0}, i / 3) rare, 'v' || i + {0} * (i % 2) words from range({1}) t(i)"""
    serving, offline = write(side.format(1, rows), "s.parquet"), write(side.format(0, rows + 9000), "o.parquet")
    result = skewcheck.check(serving, offline, key="request,item", time="ts", expect="serving", spark=spark)
    assert {f.name: f.mismatches for f in result.features} == {"wrong": rows, "rare": 30, "words": rows // 2}
    # The sample comes as a list in one row.
    lengths = [column.list.len().sum() for frame in fetched for column in frame if column.dtype == pl.List]
    assert bound / 2 < max(*lengths, *(frame.height for frame in fetched)) <= 3 * bound
