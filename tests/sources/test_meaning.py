"""A value means the same however it is stored."""

import datetime as dt
import uuid
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.dataset as ds
import pyarrow.parquet as pq
import pytest

import skewcheck
from skewcheck import SkewcheckError
from tests.sources.helpers import mismatches, parquet, refusal, result, save
from tests.support import check_sql

TYPED = pl.DataFrame(
    {
        "id": [1, 2, 3, 4],
        "price": [1.5, None, 1e-7, 38.0],
        "count": [7, 0, None, -2],
        "member": [True, False, None, True],
        "zip": ["007", "75", "NA", None],
        "day": [dt.date(2026, 3, 14), dt.date(2026, 3, 2), None, dt.date(1985, 1, 2)],
        "seen": [dt.datetime(2026, 3, 1, 22, 30), None, dt.datetime(2026, 3, 2), dt.datetime(2026, 3, 3, 1, 2, 3)],
        "wait": [dt.timedelta(days=1, hours=2), dt.timedelta(seconds=-5), None, dt.timedelta(seconds=1.5)],
        "slots": [[1.0, 2.5], [], None, [3.0]],
        "geo": [{"lat": 1.5, "cc": "DE"}, {"lat": 2.0, "cc": "FR"}, None, {"lat": 0.5, "cc": "NO"}],
    }
)
# The same rows as text, but that the last has another value in every column.
TEXT = pl.DataFrame(
    {
        "id": ["1", "2", "3", "4"],
        "price": ["1.50", None, "1E-07", "-"],
        "count": ["7", "0", None, "2"],
        "member": ["on", "OFF", None, "no"],
        "zip": ["007", "75", "NA", "7"],
        "day": ["14/03/2026", "02/03/2026", None, "02/01/86"],
        "seen": ["March 1, 2026 10:30 PM", None, "2-Mar-2026", "3 March 2026 01:02:04"],
        "wait": ["1 days 02:00:00", "-1 days +23:59:55", None, "0:00:01.25"],
        "slots": ["[1, 2.5]", "[]", None, "[4]"],
        "geo": ['{"cc":"DE","lat":1.5}', '{"lat": 2, "cc": "FR"}', None, '{"lat": 5, "cc": "SE"}'],
    }
)
FORMATS = {"csv": pl.DataFrame.write_csv, "jsonl": pl.DataFrame.write_ndjson, "parquet": pl.DataFrame.write_parquet}


def assert_one_result_however_stored(form, **rules):
    """Spark's tests call this too."""
    if form in FORMATS:
        FORMATS[form](TEXT, f"log.{form}")
    checked = skewcheck.check(f"log.{form}" if form in FORMATS else TEXT, TYPED, key="id", **rules)
    features = [*TYPED.columns[1:-1], "geo.lat", "geo.cc"]
    assert {f.name: (f.compared, f.mismatches) for f in checked.features} == dict.fromkeys(features, (4, 1))
    assert {example.key["id"] for f in checked.features for example in f.examples} <= {4, "4"}


@pytest.mark.parametrize("form", [*FORMATS, "frame"])
def test_the_same_rows_give_one_result_however_they_are_stored(form):
    assert_one_result_however_stored(form)


def test_parquet_text_with_the_day_or_the_month_first_names_the_setting():
    log, offline = parquet("select 1 id, '01/02/2026' x", "log.parquet"), "select 1 id, date '2026-02-01' x"
    assert "`date_format`" in refusal(log, offline)
    assert mismatches({"path": log, "date_format": "%d/%m/%Y"}, offline) == {"x": 0}


def documents(*texts, cast="json"):
    return f"select id, x::{cast} attrs from x({list(texts)})"


@pytest.mark.parametrize(
    ("offline", "wrong"),
    [
        (documents('{"a": 1, "b": 2.0}', '{"a": 3, "b": 5}'), {"attrs.a": 0, "attrs.b": 1}),
        (documents('{"a": 1, "b": 2}', '{"a": 3, "b": 5}', cast="text"), {"attrs.a": 0, "attrs.b": 1}),
        ("select id, x attrs from x([{a: 1, b: 2}, {a: 3, b: 5}])", {"attrs.a": 0, "attrs.b": 1}),
        ("select id, x attrs from x([map {'a': 1, 'b': 2}, map {'a': 3, 'b': 5}])", {"attrs": 1}),
    ],
    ids=["JSON", "text", "struct", "map"],
)
@pytest.mark.parametrize("type_", ["json", "json::variant"])
def test_json_typed_values_compare_by_meaning(type_, offline, wrong):
    assert mismatches(parquet(documents('{"b":2,"a":1}', '{"b":4,"a":3}', cast=type_), "log.parquet"), offline) == wrong


@pytest.mark.parametrize("suffix", ["parquet", "jsonl"])
def test_a_key_that_only_serving_puts_in_a_shared_object_is_a_mismatch(suffix):
    log = "select i id, {a: 1, b: if(i = 0, 2, null)} attrs, {device: 'phone'} client from range(3) t(i)"
    log, offline = parquet(log, f"log.{suffix}"), "select i id, {a: 1} attrs from range(3) t(i)"
    assert mismatches(log, offline) == {"attrs.a": 0, "attrs.b": 1}
    assert result()["join"]["log_only"] == ["client.device"]
    assert mismatches(log, offline, ignore="attrs.b") == mismatches(log, offline, segments="attrs.b") == {"attrs.a": 0}


def test_json_of_several_shapes_compares_by_meaning():
    log = parquet(documents('{"b":2,"a":1}', "[3]", "[4]"), "log.parquet")
    assert mismatches(log, documents('{"a": 1, "b": 2}', "[ 3 ]", "4")) == {"attrs": 1}


def test_json_held_as_plain_text_on_both_sides_is_text():
    log = parquet(documents('{"b":2,"a":1}', cast="text"), "log.parquet")
    assert mismatches(log, documents('{"a":1,"b":2}', cast="text")) == {"attrs": 1}


def test_a_spark_ml_vector_is_its_list():
    def vector(type_, size, indices, values):
        return {"type": type_, "size": size, "indices": indices, "values": values}

    sparse = vector(0, 3, [2], [5.0])
    pl.DataFrame({"id": range(4), "v": [sparse, vector(1, None, None, [1.0, 2.0]), None, sparse]}).write_parquet("v.pq")
    lists = pl.DataFrame({"id": range(4), "v": [[0, 0, 5], [1, 2], None, [0, 5, 0]]})
    assert [example.key["id"] for example in skewcheck.check("v.pq", lists, key="id").feature("v").examples] == [3]


def assert_the_repeated_hour_is_read_either_way(**rules):
    """Spark's tests call this too."""
    instants = pl.Series([dt.datetime(2026, 10, 25, tzinfo=dt.UTC) + dt.timedelta(hours=n - 0.5) for n in range(4)])
    offline = pl.DataFrame({"id": range(4), "at": instants, "last": instants, "late": instants + dt.timedelta(hours=2)})
    local = instants.dt.convert_time_zone("Europe/Paris").dt.replace_time_zone(None)
    serving = {"frame": offline.with_columns(at=local, last=local, late=local), "timezone": "Europe/Paris"}
    checked = skewcheck.check(serving, offline, key=["id", "at"], **rules)
    assert {f.name: (f.compared, f.mismatches) for f in checked.features} == {"last": (4, 0), "late": (4, 4)}


def test_the_repeated_hour_of_a_clock_change_may_be_read_either_way():
    assert_the_repeated_hour_is_read_either_way()


class SparkVector:
    def __init__(self, values):
        self.toArray = lambda: values


@pytest.mark.parametrize(
    "held",
    [
        lambda n, row: row.reshape(32, 48),
        lambda n, row: row.astype(np.float64 if n == 1 else np.float32),
        lambda n, row: list(row) if n else row,
        lambda n, row: SparkVector(row),
        lambda n, row: row if n else "-",
    ],
    ids=["2-D", "mixed floats", "lists and arrays", "vector objects", "a placeholder"],
)
def test_pandas_arrays_are_compared_in_full(held):
    vectors = np.random.default_rng(0).random((3, 1536), np.float32)
    changed = vectors.copy()
    changed[2, 100:1400] = 0
    sides = (pd.DataFrame({"id": range(3), "x": [held(*row) for row in enumerate(v)]}) for v in (changed, vectors))
    assert skewcheck.check(*sides, key="id").feature("x").mismatches == 1


def test_pandas_objects_that_only_print_alike_are_refused():
    frame = pd.DataFrame({"id": [1], "session": [uuid.uuid4()], "tags": [{"b", "a"}], "x": [SparkVector]})
    with pytest.raises(SkewcheckError, match="x holds type objects"):
        skewcheck.check(frame, frame, key="id")
    assert skewcheck.check(frame, frame.assign(tags=[["a", "b"]]), key="id", ignore="x").status == "pass"


def indexed(start, stop, step=1):
    return pd.DataFrame({"x": range(start, stop, step)}, pd.RangeIndex(start, stop, step, name="id"))


def test_a_key_that_pandas_saved_as_a_range_index():
    save("log/_SUCCESS", "")
    indexed(10, 20, 2).to_parquet("log/a.parquet")
    indexed(11, 20, 2).to_parquet("log/b.parquet")
    assert pq.read_schema("log/a.parquet").names == ["x"]
    assert mismatches("log", "select i id, if(i = 13, 0, i) x from range(10, 20) t(i)") == {"x": 1}
    assert result()["features"][0]["examples"][0]["key"] == {"id": 13}
    assert skewcheck.check(pa.table(indexed(10, 20)), "log", key="id").feature("x").mismatches == 0


def test_the_index_of_rows_that_were_filtered_since_is_not_made_up():
    pq.write_table(pa.table(indexed(10, 20)).slice(5), "log.parquet")
    assert "id" in refusal("log.parquet", "select 15 id, 15 x")


@pytest.mark.parametrize("form", [lambda table: table, pa.Table.to_reader, ds.dataset])
def test_decimal256(form):
    def table(n):
        columns = {
            "id": pa.array([Decimal(10**40)], pa.decimal256(50)),
            "long": pa.array([Decimal(10**20 + n)], pa.decimal256(30)),
            "price": pa.array([Decimal("12.5")], pa.decimal256(76, 38)),
            "prices": pa.array([[Decimal("0.5") + n]], pa.list_(pa.decimal256(76, 38))),
        }
        return pa.table(columns)

    checked = skewcheck.check(form(table(1)), table(0).drop("price").append_column("price", [[12.5]]), key="id")
    assert {f.name: f.mismatches for f in checked.features} == {"long": 1, "price": 0, "prices": 1}


@pytest.mark.parametrize(("form", "warns"), [("frame", True), ("parquet", True), ("jsonl", True), ("csv", False)])
def test_a_model_input_that_is_text_on_one_side_warns_where_the_storage_keeps_types(form, warns):
    offline = pl.DataFrame({"id": range(20), "size": [8, 9] * 10, "unread": 1, "y": [0, 1] * 10})
    serving = offline.cast({"size": pl.String, "unread": pl.String})
    if form in FORMATS:
        FORMATS[form](serving, serving := f"log.{form}")
    model = {"python": lambda rows: np.full(len(rows), 0.5), "inputs": ["size"]}
    checked = skewcheck.check(serving, offline, key="id", impact={"label": "y", "model": model})
    size = checked.feature("size")
    assert (size.mismatches, size.status, checked.feature("unread").status) == (0, "warn" if warns else "pass", "pass")
    assert any("text in serving and a number offline" in finding.summary for finding in checked.findings) == warns


@pytest.mark.parametrize("type_", ["date", "timestamp", "timestamptz"])
def test_an_infinite_time_is_not_a_missing_one(type_):
    def side(*times):
        return " union all ".join(f"select {n} id, {time}::{type_} ends" for n, time in enumerate(times))

    serving = side("'infinity'", "'infinity'", "'infinity'", "'2026-03-01'")
    offline = side("null", "'-infinity'", "'infinity'", "'2026-03-01'")
    assert check_sql(serving, offline).feature("ends").mismatches == 2
