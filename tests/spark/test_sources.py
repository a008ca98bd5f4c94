"""Spark reads the rows that DuckDB reads, or says why not."""

import datetime as dt
import json
from decimal import Decimal

import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import skewcheck
from skewcheck import SkewcheckError
from skewcheck.join.common_type import Reader, common_type
from skewcheck.rules.source import Source
from skewcheck.sources.load import load_source
from tests.sources import test_meaning
from tests.sources.helpers import parquet, save
from tests.sources.test_layouts import FEAST, INPUTS, OBJECTS, TABLE, VALUES, capture, inference
from tests.sources.test_layouts_fuzz import log_of
from tests.sources.test_payloads import PAYLOADS
from tests.spark.parity import on_both


def rows_of(engine, source):
    """As the comparison would see them."""
    table = load_source(engine, Source.model_validate(source), "serving")
    reader, quote = Reader(engine.dialect, table.timezone), engine.dialect.quote
    values = (f"{reader.value(quote(n), t, common_type(t, t))} as {quote(n)}" for n, t in sorted(table.types.items()))
    rows = engine.fetch(f"select {', '.join(values)} from {table.relation}").to_dicts()
    return sorted(rows, key=lambda row: [str(row.get(name)) for name in ("id", "user_id")])


def same_rows(engines, source):
    rows = rows_of(engines["spark"], source)
    assert rows == rows_of(engines["duckdb"], source)
    return rows


def refusal(engines, source):
    with pytest.raises(SkewcheckError) as raised:
        rows_of(engines["spark"], source)
    return str(raised.value)


def test_partitioned_folders(engines):
    parquet("select 1 id, 5 x", "log [a]/dt=2026-03-01/shop=007/part-0.parquet")
    parquet("select 2 id, 6 x, 'new' y", "log [a]/dt=2026-03-01/shop=a%2Fb+c d/deeper/part-0.parquet")
    parquet("select 3 id, 7 x", "log [a]/dt=2026-03-02/shop=__HIVE_DEFAULT_PARTITION__/part-0.parquet")
    parquet("select 9 id", "log [a]/_temporary/part-0.parquet")
    save("log [a]/_SUCCESS", "")
    save("log [a]/README.md", "Notes")
    rows = same_rows(engines, "log [a]")
    assert [(row["shop"], row["y"]) for row in rows] == [("007", None), ("a/b+c d", "new"), (None, None)]
    assert len(same_rows(engines, {"path": "log*/**/*.parquet", "where": "dt = date '2026-03-01'"})) == 2
    inputs = [load_source(engine, Source.model_validate("log [a]"), "serving").inputs[0] for engine in engines.values()]
    assert [(found.files, found.bytes) for found in inputs] == [(3, inputs[0].bytes)] * 2


@pytest.mark.parametrize("suffix", ["parquet", "jsonl"])
def test_where_keeps_late_rows_when_only_their_own_files_store_the_day(engines, suffix):
    parquet("select 1 id", f"log/dt=2026-03-01/a.{suffix}")
    parquet("select 2 id, date '2026-03-01' dt", f"log/dt=2026-03-02/a.{suffix}")
    assert len(same_rows(engines, {"path": "log", "where": "dt = '2026-03-01'"})) == 2


def test_csv(engines):
    lines = [
        "\ufeffid;zip;country;price;ok;at;seen;note",
        '1;007;NA;1.5;true;2026-03-01 10:00:00;2026-03-01T10:00:00Z;"two\nlines; ""quoted"" \\"',
        '2;75;FR;NA;FALSE;;2026-03-01 10:00:00;""',
        "3;;DE;2;;2026-03-02;; padded ",
    ]
    rows = same_rows(engines, {"path": save("log.csv", "\r\n".join(lines)), "timezone": "Europe/Paris"})
    assert [(row["zip"], row["country"], row["price"]) for row in rows[:2]] == [("007", "NA", 1.5), ("75", "FR", None)]
    settings = {"columns": "id,name", "encoding": "iso-8859-1", "missing": ["?"]}
    named = same_rows(engines, {"path": save("bare.csv", "1,é\n2,?\n".encode("latin-1")), **settings})
    assert named == [{"id": 1, "name": "é"}, {"id": 2, "name": None}]


@pytest.mark.parametrize("form", [*test_meaning.FORMATS, "frame"])
def test_the_same_rows_give_one_result_however_they_are_stored(spark, form):
    test_meaning.assert_one_result_however_stored(form, spark=spark)


def test_the_repeated_hour(spark):
    test_meaning.assert_the_repeated_hour_is_read_either_way(spark=spark)


def test_a_spreadsheets_csv(engines):
    log = save("tier=gold/log.csv", "id;x;day\na;1.234,5;14.03.2026\nb;(0,5);01.03.2026\nTotal;1.234;\n")
    assert [(row["x"], *row) for row in same_rows(engines, log)] == [(x, "day", "id", "x") for x in (1234.5, -0.5)]


def test_blank_rows_and_repeated_headers_are_no_rows(engines):
    rows = same_rows(engines, save("log.csv", 'id,x\n1,5" tv\n,\nid,x\n2,\n'))
    assert rows == [{"id": 1, "x": '5" tv'}, {"id": 2, "x": None}]


def test_json_lines(engines):
    first = {"id": 1, "zip": "007", "at": "2026-03-01T10:00:00Z", "tags": [1, 2.5], "geo": {"lat": 1.5}}
    rows = same_rows(engines, save("log.jsonl", [first, {"id": 2, "late": 9007199254740993}]))
    assert (rows[0]["zip"], rows[1]["late"]) == ("007", 9007199254740993)


FRAME = pl.DataFrame(
    {
        "id": pl.Series([1, 2], dtype=pl.UInt32),
        "huge": pl.Series([2**64 - 1, None], dtype=pl.UInt64),
        "colour": pl.Series(["red", None], dtype=pl.Categorical),
        "at": pl.Series([1772323200123456789, None]).cast(pl.Datetime("ns")),
        "zoned": pl.Series([1772323200123456789, None]).cast(pl.Datetime("ns", "Asia/Tokyo")),
        "inner": pl.Series([{"a b": dt.datetime(2026, 3, 1)}, None], dtype=pl.Struct({"a b": pl.Datetime("ns")})),
        "clock": [dt.time(10, 30), None],
        "pair": pl.Series([[1.5, 2], None], dtype=pl.Array(pl.Float32, 2)),
        "money": [Decimal("0.10"), None],
    }
)


def test_frames_and_their_parquet(engines):
    FRAME.write_parquet("frame.parquet")
    rows = same_rows(engines, "frame.parquet")
    assert rows[0]["at"] == rows[0]["zoned"] == 1772323200123456
    assert same_rows(engines, FRAME.lazy()) == rows
    waits = pd.DataFrame({"id": [1], "wait": [pd.Timedelta(seconds=1.5)], "none": [None]})
    for frame in (waits, pa.table(waits).to_reader()):
        assert rows_of(engines["spark"], frame) == [{"id": 1, "wait": 1.5, "none": None}]


def databricks(request):
    records = [inference(request, [0.1, 0.2, 0.3]), inference("not JSON", status=400)]
    return lambda: save("log.jsonl", records)


def sagemaker(record):
    return {"kind": "sagemaker", "inputs": INPUTS}, lambda: save("log.jsonl", [record])


def logged(columns, suffix="parquet"):
    return lambda: parquet(f"select {columns} from {TABLE}", f"log.{suffix}")


VERTEX = {"logging_time": "2026-03-01 10:00:00.12 UTC", "request_payload": list(map(json.dumps, VALUES))}
UNPIVOTED = f"from (unpivot {TABLE} on age, spend into name feature_name value value)"
LAYOUTS = {
    "struct": ("nested", logged("id, {age: age, spend: spend} features")),
    "map of text": ("nested", logged("id, map {'age': age::text, 'spend': spend::text} features")),
    "entries": ("nested", logged("id, [{key: 'age', value: age}, {key: 'spend', value: spend}] features")),
    "JSON": ("nested", logged("id, to_json({age: age, spend: spend, geo: {spot: [id, 0.5]}})::text features", "csv")),
    "JSON entries": ("nested", logged("id, to_json([{name: 'age', value: age}])::text features")),
    "candidates": ("candidates", logged("'r' request, list({id: id, age: age} order by id) items")),
    "JSON candidates": ("candidates", logged("to_json(list({id: id, age: age} order by id))::text items")),
    "parallel lists": ({"kind": "candidates", "column": INPUTS}, logged("list(columns(*) order by id)")),
    "long": ("long", lambda: parquet(UNPIVOTED, "log.csv")),
    "bigquery": ("bigquery", lambda: save("log.json", [{"id": str(n), "age": "29"} for n in (1, 2, 3)])),
    "chronon": ("chronon", logged("'k3' schema_hash, 1772359200123 ts, *")),
    "vertex": ({"kind": "vertex", "inputs": INPUTS}, lambda: save("log.jsonl", [VERTEX])),
    "parallel JSON lists": (
        {"kind": "candidates", "column": ["id", "age"]},
        logged("to_json(list(id order by id))::text id, to_json(list(age order by id))::text age"),
    ),
    "sagemaker CSV": sagemaker(capture('1,34,12.5\r\n"2",51,3\n3,29,\n', "cat,dog,cat", "BASE64")),
    "sagemaker JSON": sagemaker(capture(json.dumps(VALUES), "[0.1, 0.2, 0.3]", "JSON", "application/json")),
    **{f"sagemaker {name}": sagemaker(PAYLOADS[name]) for name in ("libsvm", "CSV with a header", "V2 by name")},
    "databricks records": ("databricks", databricks({"dataframe_records": OBJECTS})),
    "databricks split": ("databricks", databricks({"dataframe_split": {"columns": INPUTS, "data": VALUES}})),
    "databricks columns": ("databricks", databricks({"inputs": {n: [one[n] for one in OBJECTS] for n in INPUTS}})),
}


@pytest.mark.parametrize("case", LAYOUTS)
def test_layouts(engines, case):
    layout, write_log = LAYOUTS[case]
    rows = same_rows(engines, {"path": write_log(), "layout": layout})
    assert [row["id"] for row in rows] == [1, 2, 3]
    assert rows[2]["age"] == 29


def test_a_payload_keeps_its_strings_its_nan_and_its_late_keys(engines):
    payloads = ['{"v": "1.10", "x": NaN, "late": null}', '{"v": "1.1", "x": 0.5}'] * 30
    payloads += ['{"x": 1.5, "v": "2", "late": "1.10", "new": [1]}', "{"]
    log = save("log.jsonl", [{"id": 100 + n, "features": text} for n, text in enumerate(payloads)])
    layout = {"kind": "nested", "column": "features"}
    rows = same_rows(engines, {"path": parquet(f"from '{log}'"), "layout": layout, "max_bad_rows": 1})
    assert rows[0] == {"id": 100, "v": "1.10", "x": None, "late": None, "new": None}
    assert rows[60:] == [{"id": 160, "v": "2", "x": 1.5, "late": "1.10", "new": [1]}]


@pytest.mark.parametrize("form", ["split", "entries"])
def test_awkward_values_in_payloads(engines, form):
    source, rows = log_of(form, 0)
    assert len(same_rows(engines, source)) == len(rows)


def test_a_stored_column_is_not_replaced_by_its_folder(engines):
    parquet("select 1 id, 'fr' country", "log/country=FR/part-0.parquet")
    assert same_rows(engines, "log") == [{"id": 1, "country": "fr"}]


def test_a_glob_with_a_folder_after_its_stars(engines):
    parquet("select 1 id", "log/a/kept/part-0.parquet")
    parquet("select 2 id", "log/a/other/part-0.parquet")
    assert same_rows(engines, "log/**/kept/*.parquet") == [{"id": 1}]


def test_feast(engines):
    assert "clicks__status" in same_rows(engines, {"path": str(FEAST / "log"), "layout": "feast"})[0]


def shards(one, other, suffix):
    return lambda: parquet(one, f"log/0.{suffix}") and parquet(other, f"log/1.{suffix}") and "log"


def cut_short(codec):
    return (pa.compress(b'{"id": 1}\n', codec, asbytes=True) * 2)[:-12]


CUT_SHORT = [inference({"instances": OBJECTS}), inference('{"instances": [{"id": 4}, {"id": "secret')]
REFUSED = {
    "no file": (lambda: "nowhere", "no data file"),
    "corrupt": (lambda: save("log.parquet", "secret"), "log.parquet"),
    "empty shard": (
        lambda: parquet("select 1 id", "t/a.parquet") and save("t/b c.parquet", "") and "t",
        "t/b c.parquet",
    ),
    "short line": (lambda: save("log.csv", "id,x,y\n1,2,3\nsecret,2\n"), "log.csv"),
    "cut JSON": (lambda: save("log.jsonl", '{"id": 1}\n{"id": "secret'), "log.jsonl"),
    "encoding": (lambda: save("log.csv", "id,x\n1,secrét\n".encode("latin-1")), "`encoding`"),
    "columns swapped": (shards("select 1 id, 2 x", "select 3 x, 4 id", "csv"), "header"),
    "types changed": (shards("select 1 id", "select 'secret' id", "parquet"), "type"),
    "twins": (lambda: pl.DataFrame({"x": [1], "X": [2]}), "two columns"),
    "Delta": (lambda: parquet("select 1 id", "t/a.parquet") and save("t/_delta_log/0.json", "{}") and "t", "delta"),
    "no table": (lambda: {"table": "nowhere"}, "`nowhere` cannot be found"),
    "setting": (lambda: {"path": "log.csv", "max_bad_rows": 1}, "`max_bad_rows`"),
    "payload": (lambda: {"path": save("log.jsonl", CUT_SHORT), "layout": "databricks"}, "log.jsonl, record 2 "),
    "lost line end": (lambda: save("log.jsonl", '{"id": 1}\n{"id": 2}{"id": "secret"}\n'), "log.jsonl"),
    **{
        f"cut {codec}": (lambda s=suffix, c=codec: save(f"log.jsonl.{s}", cut_short(c)), "log.jsonl")
        for suffix, codec in (("gz", "gzip"), ("zst", "zstd"))
    },
    "open quote": (lambda: save("log.csv", 'id,x\n1,"secret\n2,b\n3,c\n'), "log.csv has a quote"),
    "stray quote": (lambda: save("log.csv", 'id,x\n1,"secret\n2,"b"\n3,c\n'), "log.csv"),
}


@pytest.mark.parametrize("case", REFUSED)
def test_what_is_not_read_is_named(engines, case):
    source, named = REFUSED[case]
    said = refusal(engines, source())
    assert named in said
    assert "secr" not in said


def test_a_row_is_not_shown_as_a_header(spark):
    with pytest.raises(SkewcheckError, match="`columns`") as raised:
        skewcheck.check(save("s.csv", "1,secret\n2,b\n"), FRAME, key="id", spark=spark)
    assert "secret" not in str(raised.value)


def test_two_csv_files_are_compared_by_value(spark):
    serving, offline = (
        save("s.csv", "ID,price,zip\n1,1.50,7\n2,2,75\n"),
        save("o.csv", "id,price,zip\n1,1.5,007\n2,2.0,75\n"),
    )
    assert {f.name: f.mismatches for f in on_both(spark, serving, offline, key="id").features} == {"price": 0, "zip": 1}


def test_catalog_tables_collations_and_vectors(spark):
    from pyspark.ml.linalg import Vectors

    spark.sql(
        "create table served using orc partitioned by (hour) as select id, 7 as hour, array(0d, id) as vector, "
        "'a' as word from range(1, 4)"
    )
    rows = [(1, Vectors.sparse(2, {1: 1.0}), "a"), (2, Vectors.dense(0, 2), "A"), (3, None, "a")]
    offline = spark.createDataFrame(rows, ["id", "vector", "word"]).selectExpr(
        "id", "vector", "word collate utf8_lcase as word"
    )
    try:
        result = skewcheck.check({"table": "served"}, offline, key="id")
    finally:
        spark.sql("drop table served")
    assert {f.name: f.mismatches for f in result.features} == {"vector": 1, "word": 1}


def test_what_lies_under_eight_lists_is_the_same_json(engines):
    value = "[" * 10 + "{t: 'a.0', n: 1.0::double, m: 0.5::double}" + "]" * 10
    (row,) = same_rows(engines, parquet(f"select 1 id, {value} x"))
    assert row["x"][0][0][0][0][0][0][0][0] == '[[{"m":0.5,"n":1,"t":"a.0"}]]'
