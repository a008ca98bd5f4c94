"""What pandas and Spark really write, and two sides that are both only text."""

import datetime as dt
import shutil
from pathlib import Path

import pandas as pd
import polars as pl
import pytest

import skewcheck
from skewcheck.sources.raw import SAMPLE_ROWS
from tests.sources.helpers import everything_written, mismatches, parquet, refusal, result, run, save

pytestmark = pytest.mark.slow


def column_csv(path, cells):
    return save(path, "id,x\n" + "".join(f"{n},{cell}\n" for n, cell in enumerate(cells, 1)))


@pytest.mark.parametrize(
    ("one", "other", "wrong"),
    [
        ("1.1 1.2 1.9 2.0.1", "1.10 1.2 1.9 2.0.1", 1),
        ("38 40 42 M 40.5", "38 40 42 M 41", 1),
        ("38 40 S M L", "38 40 42.5 M 41", 2),
        ("1.0 2.50 3.0 -", "1 2.5 3 -", 0),
        (" 1 2 3+", "None 1 2 3+", 1),
        ("7030.0 10001.0 ", "07030 10001 ", 1),
        ("NA NA", "NA NA", 0),
        ("NA NA", " ", 2),
        ("NA NA", "None NA", 1),
        ("NA NA", "NA NO", 1),
        ("NA NA NA", " NA NO", 2),
        ("NA NA NA", " NA 1.5", 1),
        (" ", "NA NO", 2),
        pytest.param(" " * SAMPLE_ROWS * 5 + "NA", " " * SAMPLE_ROWS * 5, 1, id="late NA"),
        pytest.param("NA " * SAMPLE_ROWS * 5 + "1.50", " " * SAMPLE_ROWS * 5 + "1.5", 0, id="late number"),
        pytest.param(" " * SAMPLE_ROWS * 5 + "1", "NA " * SAMPLE_ROWS * 5 + "NA", 1, id="late integer"),
    ],
)
def test_two_csv_sides_differ_in_the_same_cells_whichever_is_serving(one, other, wrong):
    sides = [column_csv("one.csv", one.split(" ")), column_csv("other.csv", other.split(" "))]
    assert mismatches(*sides) == mismatches(*reversed(sides)) == {"x": wrong}


@pytest.mark.parametrize(
    ("clear", "ambiguous", "setting"), [("2026-02-01", "01/02/2026", "date_format"), ("1234", '"1,234"', "decimal")]
)
def test_an_ambiguous_offline_csv_names_the_setting_when_serving_is_csv_too(clear, ambiguous, setting):
    offline = column_csv("offline.csv", [ambiguous])
    assert f"`{setting}`" in refusal(column_csv("serving.csv", [clear]), offline)
    assert mismatches(shutil.copy(offline, "copy.csv"), offline) == {"x": 0}


def test_with_no_key_rows_of_empty_cells_are_missing_values():
    rows = "".join(f"{n % 7},{n % 5}\n" for n in range(700))
    ran = run(save("serving.csv", "a,b\n" + ",\n" * 300 + rows), save("offline.csv", f"a,b\n{rows}\n\n"), key=[])
    assert ran.status == 1
    found = result()["features"][0]["distribution"]
    assert (found["missing_rate_serving"], found["missing_rate_offline"]) == (pytest.approx(0.3), 0)


def test_quotes_escaped_as_spark_does():
    serving, offline = column_csv("serving.csv", [r'"say \"hi\", ok"']), """from x(['say "hi", ok'])"""
    assert "`escape: \\`" in refusal(serving, offline)
    assert mismatches({"path": serving, "escape": "\\"}, offline) == {"x": 0}


def test_durations_as_pandas_writes_them():
    frame = pd.DataFrame({"id": [1, 2, 3], "x": pd.to_timedelta([5.5, -5, 90_000], unit="s")})
    frame.to_csv("serving.csv")
    assert skewcheck.check("serving.csv", frame, key="id").feature("x").mismatches == 0
    assert skewcheck.check("serving.csv", frame.assign(x=frame.x.abs()), key="id").feature("x").mismatches == 1


def test_a_pandas_index_is_never_a_feature():
    frame = pd.DataFrame({"id": [1, 2], "x": [5, 6]}, index=[[3, 9], [4, 1]])
    frame.to_parquet("offline.parquet")
    frame.to_csv("once.csv")
    pd.read_csv("once.csv").to_csv("twice.csv")
    for offline in ("offline.parquet", "twice.csv"):
        assert mismatches(column_csv("serving.csv", [5, 6]), offline) == {"x": 0}


@pytest.mark.parametrize(
    ("serving", "offline", "wrong"),
    [
        ([dt.date(2026, 3, 1), dt.datetime(2026, 3, 2, 10)], [dt.date(2026, 3, 1), dt.date(2026, 3, 2)], 1),
        (pd.cut([1, 70], [0, 5, 10]), ["(0, 5]", None], 0),
        (pd.PeriodIndex(["2026-03", "2026-04"], freq="M"), ["2026-03", "2026-05"], 1),
        (pd.Series([1.5, 2], dtype="float16"), [1.5, 2.5], 1),
    ],
)
def test_pandas_columns_that_arrow_would_change(serving, offline, wrong):
    sides = pd.DataFrame({"id": [1, 2], "x": serving}), pl.DataFrame({"id": [1, 2], "x": offline})
    assert skewcheck.check(*sides, key="id").feature("x").mismatches == wrong


def test_an_empty_shard_does_not_round_the_others_integers():
    pd.DataFrame({"id": [], "x": []}).to_parquet("part-0.parquet")
    pd.DataFrame({"id": [2**53, 2**53 + 1], "x": [10**9, 10**9 + 1]}).to_parquet("part-1.parquet")
    offline = f"from (values ({2**53}, 1e9), ({2**53 + 1}, 1e9)) t(id, x)"
    assert mismatches("part-*.parquet", offline) == {"x": 1}


@pytest.mark.parametrize(
    ("path", "text", "layout"),
    [
        ("log/a.csv", "r1,SECRET\n", "bigquery"),
        ("log/a.csv", 'r1,"{""x"": ""SECRET""}"\n', "nested"),
        ("log/x=SECRET/a.csv", "id,y\n1,2,3\n", []),
    ],
)
def test_errors_quote_no_first_row_or_sensitive_partition(path, text, layout):
    save(path, text)
    ran = run({"path": "log", "layout": layout}, "from x(['a'])", features={"x": {"sensitive": True}})
    assert ran.status == 2
    assert "a.csv" in ran.said
    assert "SECRET" not in everything_written(ran)


def test_errors_quote_no_sensitive_partition_of_the_labels():
    save("labels/x=SECRET/a.csv", "id,y\n1,2,3\n")
    sides = ["select 1 id, 'a' x, 0.5 score"] * 2
    impact = {"task": "classification", "label": "y", "score": "score", "labels": {"path": "labels"}}
    ran = run(parquet(sides[0], "log.parquet"), sides[1], impact=impact, features={"x": {"sensitive": True}})
    assert "a.csv, line 2" in ran.said
    assert "SECRET" not in everything_written(ran)


def test_many_small_shards_keep_their_partitions_late_columns_and_integers():
    for n in range(105):
        folder = Path(f"log/shard={n}")
        folder.mkdir(parents=True)
        pl.DataFrame({"id": [2**53 + n], "x": [n]} | ({"late": [1]} if n == 104 else {})).write_parquet(folder / "a.pq")
        pl.DataFrame(schema={"id": pl.Float64}).write_parquet(folder / "b.pq")
    offline = f"select {2**53} + n id, n x, n shard, null::int late from range(105) t(n)"
    assert mismatches("log", offline) == {"x": 0, "shard": 0, "late": 1}


@pytest.mark.parametrize(("late", "wrong"), [("0.5", 1), ("NA", 0), ("-", 1), ("", 0)])
def test_a_late_cell_among_fractions(late, wrong):
    serving = column_csv("serving.csv", [*["0.25"] * SAMPLE_ROWS * 5, late])
    offline = f"select n + 1 id, if(n < {SAMPLE_ROWS * 5}, 0.25::double, null) x from range({SAMPLE_ROWS * 5 + 1}) t(n)"
    assert mismatches(serving, offline) == {"x": wrong}


def test_a_late_bad_line_among_fractions_is_named():
    serving = column_csv("serving.csv", [*["0.25"] * SAMPLE_ROWS * 5, "0.25,1"])
    assert f"line {SAMPLE_ROWS * 5 + 2} has more cells" in refusal(serving, "from x([0.25::double])")


@pytest.mark.parametrize(
    ("name", "content"), [("a.csv", "id,x\n1,0.5\n2,-999\n"), ("a.jsonl", [{"id": 1, "x": 0.5}, {"id": 2, "x": -999}])]
)
def test_a_number_may_be_declared_missing(name, content):
    assert mismatches({"path": save(name, content), "missing": ["-999"]}, "from x([0.5::double, null])") == {"x": 0}


def test_a_pandas_index_does_not_split_the_rows_of_a_long_log():
    log = pd.DataFrame({"id": [1, 1, 1], "feature": ["x", "y", "z"], "value": [5, 6, 7]}, index=[4, 99, 7])
    log.to_parquet("log.parquet")
    log.to_csv("log.csv")
    for path in ("log.parquet", "log.csv"):
        assert mismatches({"path": path, "layout": "long"}, "select 1 id, 5 x, 6 y, 8 z") == {"x": 0, "y": 0, "z": 1}


@pytest.mark.parametrize(
    "address",
    [
        "jdbc:sqlserver://127.0.0.1;user=a;password=SECRET",
        "AccountName=a;AccountKey=SECRET",
        "Server=a;Pwd=SECRET",
        "host=127.0.0.1 password=SECRET",
        "user:SECRET@127.0.0.1/shop",
        "postgresql:/user:SECRET@127.0.0.1/shop",
    ],
)
def test_a_connection_string_that_is_not_read_keeps_its_secret(address):
    for serving in (address, {"path_env": "LOG"}):
        ran = run(serving, "from x([1])", env={"LOG": address})
        assert ran.status == 2
        assert "SECRET" not in everything_written(ran)
