"""Parquet shards that differ in their types keep their values, whether they are few or many."""

import datetime as dt
from decimal import Decimal
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from skewcheck.sources.readers import parquet as reader
from tests.sources.helpers import mismatches, parquet, refusal, rows_of

NOON = dt.datetime(2026, 3, 1, 12)


@pytest.fixture(autouse=True, params=[100, 1], ids=["few", "many"])
def _many_files(request, monkeypatch):
    monkeypatch.setattr(reader, "_MANY_FILES", request.param)


def shards(*values):
    for n, value in enumerate(values, 1):
        parquet(f"select {n} id, {value} x", f"log/{n}.parquet")
    return "log"


@pytest.mark.parametrize(
    ("stored", "read"),
    [
        (["16777217::int", "0.5::float"], [16777217.0, 0.5]),
        ([f"{2**53 + 1}", "2::double", "'nan'::double"], [2**53 + 1, 2, None]),
        ([f"{2**53 + 1}", "null::double"], [2**53 + 1, None]),
        (["1234567.89::decimal(9, 2)", "0.5::float"], [1234567.89, 0.5]),
        (["1.25::decimal(9, 2)", "7"], [Decimal("1.25"), 7]),
        (["'007'", "7::double", "7", "'nan'::double", "0.1::float"], ["007", "7", "7", None, "0.1"]),
        (["'é'", "'a'::blob"], ["é", "a"]),
        (["null::varchar", "0.5::double"], [None, 0.5]),
        (["'nan'::double", "[1]"], [None, [1]]),
        (["'2026-03-01 12:00'::timestamp_ns", "date '9999-12-31'"], [NOON, dt.datetime(9999, 12, 31)]),
        (["[16777217, null]", "[0.5::float]", "[]::varchar[]"], [[16777217.0, None], [0.5], []]),
        ([f"{{a: {2**53 + 1}, b: 1}}", "{c: 3, a: 2::double}"], [{"a": 2**53 + 1, "b": 1, "c": None}, {"a": 2, "b": None, "c": 3}]),
    ],
)  # fmt: skip
def test_values_are_kept(stored, read):
    assert [row["x"] for row in rows_of(shards(*stored))] == read


def test_a_map_keeps_its_integers():
    log, offline = shards("map {'a': 16777217}", "map {'a': 0.5::float}"), "16777216::double"
    assert mismatches(
        log, f"from x([map {{'a': {offline} + 1}}, map {{'a': 0.5}}])", features={"x": {"abs_tol": 0}}
    ) == {"x": 0}


def test_integers_stay_exact_beside_a_shard_of_whole_floats():
    assert mismatches(shards(10**9 + 1, "1e9::double"), "from x([1e9, 1e9])") == {"x": 1}


@pytest.mark.parametrize("wrap", ["{}", "[{}]"])
def test_times_with_no_zone_take_the_sources_beside_zoned_ones(wrap):
    times = "timestamp '2026-03-01 12:00'", "timestamptz '2026-03-01 12:00+00'", "date '2026-03-01'"
    log = {"path": shards(*map(wrap.format, times)), "timezone": "Europe/Paris"}
    utc = (wrap.format(f"timestamp '{time}'") for time in ("2026-03-01 11:00", "2026-03-01 12:00", "2026-02-28 23:00"))
    assert mismatches(log, f"from x([{', '.join(utc)}])") == {"x": 0}


@pytest.mark.parametrize(
    ("one", "other"), [(f"{2**53 + 1}", "0.5::double"), ("1772359200", "timestamp '2026-03-01'"), ("[1]", "1")]
)
def test_types_that_cannot_meet_are_named_unless_ignored(one, other):
    said = refusal(shards(one, other), "from x([1, 2])")
    assert all(part in said for part in ("the type of x is", "log/1.parquet", "log/2.parquet"))
    for n, value in enumerate((one, other), 1):
        parquet(f"select {n} id, {value} x, 1 y", f"log/{n}.parquet")
    assert mismatches("log", "select *, 1 y from x([1, 2])", ignore=["x"]) == {"y": 0}


def test_a_partition_fills_only_the_shards_that_do_not_store_it():
    parquet("select 1 id", "log/x=5/a.parquet")
    parquet("select 2 id, 7 x", "log/x=6/a.parquet")
    assert rows_of("log") == [{"id": 1, "x": 5}, {"id": 2, "x": 7}]


def test_shards_that_are_alike_keep_their_partitions_and_types():
    for n, zip_ in enumerate(["007", "a%2Fb", "__HIVE_DEFAULT_PARTITION__"]):
        parquet(f"select {n} id, 1.5::decimal(4, 2) d, [{{a: 'é'}}] v", f"log/n={n}/zip={zip_}/a.parquet")
    same = {"d": Decimal("1.5"), "v": [{"a": "é"}]}
    assert rows_of("log") == [{"id": n, **same, "n": n, "zip": zip_} for n, zip_ in enumerate(["007", "a/b", None])]


def test_sparks_times_may_be_far_off():
    Path("log").mkdir()
    end = dt.datetime(9999, 12, 31)
    pq.write_table(
        pa.table({"id": [1], "x": [end]}), "log/a.parquet", use_deprecated_int96_timestamps=True, store_schema=False
    )
    assert rows_of("log") == [{"id": 1, "x": end}]
