"""Folders, partitions, frames, names and filters, and input that is not there or not sound."""

import datetime as dt
import errno
import gzip
import os
import subprocess
import sys
from pathlib import Path
from unittest.mock import Mock

import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import skewcheck
from skewcheck.common.errors import SkewcheckError
from skewcheck.engine.duckdb.engine import DuckDBEngine
from skewcheck.rules.source import Source
from skewcheck.sources.load import load_source
from skewcheck.sources.readers import text_files
from tests.sources.helpers import mismatches, parquet, refusal, result, rows_of, run, save

ONE = "select 1 id, 1 x"


def test_a_spark_folder_whose_schema_changes():
    parquet(ONE, "log/ds=2026-03-01/part-0.c000.snappy.parquet")
    parquet("select 2 id, 2.5::double x, 'new' late", "log/ds=__HIVE_DEFAULT_PARTITION__/part-1.parquet")
    os.rename("log/ds=__HIVE_DEFAULT_PARTITION__/part-1.parquet", "log/ds=__HIVE_DEFAULT_PARTITION__/000001_0")
    for junk in ("_SUCCESS", "README.md", "ds=2026-03-01/.part-0.crc", "_temporary/0/part-9.parquet"):
        save(f"log/{junk}", "junk")
    offline = "from (values (1, 1, null, 'other'), (2, 2.5, 'old', 'other')) t(id, x, late, ds)"
    assert mismatches("log", offline) == mismatches("log/**", offline) == {"x": 0, "late": 1}


@pytest.mark.parametrize("suffix", ["parquet", "csv", "jsonl"])
def test_a_feature_that_is_a_partition_is_compared(suffix):
    parquet(ONE, f"log/country=DE/a.{suffix}")
    parquet("select 2 id, 1 x", f"log/country=a%2Fb/a.{suffix}")
    offline = "from (values (1, 1, 'FR'), (2, 1, 'a/b')) t(id, x, country)"
    assert mismatches("log", offline) == {"x": 0, "country": 1}


@pytest.mark.parametrize("suffix", ["parquet", "csv", "jsonl"])
def test_a_folder_does_not_overwrite_a_stored_column(suffix):
    parquet("select 1 id, 2 x", f"log/x=1/city=a+b/a.{suffix}")
    assert mismatches("log", "select 1 id, 1 x, 'a+b' city") == {"x": 1, "city": 0}


@pytest.mark.parametrize("suffix", ["parquet", "csv", "jsonl"])
def test_a_partition_is_a_number_to_where(suffix):
    for n in (9, 10):
        parquet(f"select {n} id, 0.5::double x", f"log/size={n}/a.{suffix}")
    log, offline = {"path": "log", "where": "size + x > 10"}, "select 10 id, 0.5::double x, 10::double size"
    assert mismatches(log, offline) == {"x": 0, "size": 0}


def test_a_pipe_is_refused():
    os.mkfifo("log.csv")
    assert "Save it to a file" in refusal("log.csv", ONE)


def test_an_offline_partition_is_no_absent_feature():
    parquet(ONE, "features/shard=3/a.parquet")
    assert mismatches(parquet(ONE, "log.parquet"), "features") == {"x": 0}


@pytest.mark.parametrize(
    "folder", ["dt=2026-03-{:02}", "2026/03/{:02}/10", "year=2026/month=3/day={}", "2026-03-{:02}"]
)
def test_the_days_before_the_period_are_not_opened_but_later_ones_are(folder):
    timed = f"{ONE}, timestamp '2026-03-10 23:59' ts"
    parquet(timed.replace("1 id", "2 id"), f"log/{folder.format(10)}/on-time.parquet")
    parquet(timed, f"log/{folder.format(15)}/filed-late.parquet")
    parquet(timed.replace("03-10", "03-08"), f"log/{folder.format(8)}/a.parquet")
    assert tenth_of_march("log", [1, 1]) == ({"x": 0}, 2)


def tenth_of_march(log, xs):
    """Each feature's mismatches, and how many of the log's files were read."""
    offline = f"select *, timestamp '2026-03-10 23:59' ts from x({xs})"
    found = mismatches(log, offline, time="ts", period="day", date="2026-03-10")
    return found, result()["run"]["inputs"][0]["files"]


def filed(day, suffix, row, written=None):
    """One row under that day of March, in a file that was last written at the end of the day `written`."""
    path = parquet(f"from (values {row}) t(id, x, ts)", f"log/dt=2026-03-{day:02}/a.{suffix}")
    os.utime(path, (dt.datetime(2026, 3, written or day, 23, 59, tzinfo=dt.UTC).timestamp(),) * 2)


@pytest.mark.parametrize("suffix", ["parquet", "csv", "jsonl"])
def test_the_period_keeps_rows_that_were_added_to_an_earlier_days_folder(suffix):
    filed(2, suffix, "(3, 1, '2026-03-02 10:00')")
    filed(3, suffix, "(2, 9, '2026-03-10 10:00')", written=10)
    filed(10, suffix, "(1, 1, '2026-03-10 10:00')")
    assert tenth_of_march("log", [1, 1]) == ({"x": 1}, 2)


@pytest.mark.parametrize("suffix", ["parquet", "csv", "jsonl"])
def test_every_day_is_read_where_rows_are_logged_ahead_of_their_time(suffix):
    filed(3, suffix, "(2, 9, '2026-03-10 10:00')")
    filed(10, suffix, "(1, 1, '2026-03-10 10:00'), (3, 1, '2026-03-17 10:00')")
    assert tenth_of_march("log", [1, 1]) == ({"x": 1}, 2)


@pytest.mark.parametrize(
    ("form", "time"),
    [
        *((form, "'2026-03-10 10:00'") for form in ("{}", "{}::timestamptz", "{}::date", "epoch_ns({})")),
        ("{}", "null"),
        ("{}", "'1970-01-01'"),
        ("epoch({})::bigint", "'1970-01-01'"),
    ],
)
def test_parquet_says_itself_whether_it_has_rows_of_the_period(form, time):
    def row(id_, x, time):
        return f"({id_}, {x}, {form.format(f'{time}::timestamp')})"

    filed(2, "parquet", row(3, 1, "'2026-03-02 10:00'"), written=20)
    filed(3, "parquet", row(2, 9, time) + ", " + row(4, 1, "'2026-03-03 10:00'"))
    filed(10, "parquet", row(1, 1, "'2026-03-10 10:00'"))
    assert tenth_of_march("log", [1, 1]) == ({"x": 1}, 2)


def test_every_day_is_read_where_offline_has_no_time():
    for id_, day in ((1, "2026-03-10"), (2, "2026-03-01")):
        parquet(f"select {id_} id, 1 x, timestamp '{day} 10:00' ts", f"log/dt={day}/a.parquet")
    assert mismatches("log", "from x([1, 1])", time="ts", period="day", date="2026-03-10") == {"x": 0}


@pytest.mark.parametrize(
    ("where", "ids"),
    [
        ("dt = '{date}' and x > 0", [1]),
        ("x between 0 and 5 and dt between '2026-03-01' and '2026-03-01'", [1]),
        ("x > 0 and true", [1, 2]),
        ("x = 2 or x = 1 and dt = '2026-03-01'", [1, 2]),
        ("not (x = 1 and dt = '2026-03-01' and x = 1)", [2]),
    ],
)
def test_where_leaves_partitions_unopened(where, ids):
    for n in (1, 2):
        parquet(f"select {n} id, {n} x", f"log/dt=2026-03-0{n}/a.parquet")
    offline = f"select unnest({ids}) id, id x"
    assert mismatches({"path": "log", "where": where}, offline, date="2026-03-01") == {"x": 0}
    assert result()["run"]["inputs"][0]["files"] == (1 if ids == [1] else 2)


def test_a_name_is_not_a_pattern_when_the_file_exists():
    save("log1.csv", "id,x\n1,9\n")
    assert rows_of(save("log[1].csv", "id,x\n1,1\n")) == rows_of(save("it's.csv", "id,x\n1,1\n")) == [{"id": 1, "x": 1}]


def test_the_rules_spelling_wins_then_offlines():
    log = parquet('select 1 "ID", 1 " Clicks ", 2 "Old Name"', "log.parquet")
    renamed = {"path": log, "rename": {"old name": "Y"}, "where": '"old name" = 2 and y = 2 -- both names'}
    assert mismatches(renamed, "select 1 id, 1 clicks, 3 y", key="Id") == {"clicks": 0, "y": 1}
    assert result()["join"]["key"] == ["Id"]


def test_another_source_is_spelt_and_typed_like_a_table():
    with DuckDBEngine() as engine:
        like = load_source(engine, Source(path=parquet("select '7' id, 1.5::double x")), "serving")
        table = load_source(engine, Source(path=save("labels.csv", "ID,X\n7,2\n")), "labels", like)
    assert table.types == like.types


def test_renames_may_swap_and_lend_types():
    log = {"path": save("log.csv", "id,a,b\n1,1.50,2.0\n"), "rename": {"a": "b", "b": "a"}}
    assert mismatches(log, "select 1 id, 2 a, '1.50' b") == {"a": 0, "b": 0}


@pytest.mark.parametrize(
    ("source", "problem"),
    [
        ({"rename": {"idd": "y"}}, "Did you mean id?"),
        ({"rename": {"x": "ID"}}, "would both be named id"),
        ({"where": "nothing > 1"}, "`where` does not run"),
        ({"table": "t"}, "`table` and `query` are for"),
    ],
)
def test_a_setting_that_does_not_fit(source, problem):
    assert problem in refusal({"path": parquet(ONE, "log.parquet"), **source}, ONE)


@pytest.mark.parametrize(
    ("files", "path", "problem"),
    [
        ({}, "log.parquet", "log.parquet does not exist"),
        ({"log/_SUCCESS": ""}, "log", "no data file at"),
        ({}, "*.csv", "no data file at"),
        ({"log.csv": "\n"}, "log.csv", "log.csv is empty"),
        ({"log.jsonl": ""}, "log.jsonl", "log.jsonl is empty"),
        ({"log.csv": "id,x\n"}, "log.csv", "has no rows"),
        ({"log.csv": "id,x,X\n1,2,3\n"}, "log.csv", "two columns named x and X"),
        ({"log.csv": "id,x\n1," + "a" * 17_000_000}, "log.csv", "longer than 16 MB"),
        ({"log.xlsx": "PK"}, "log.xlsx", "a workbook. Save the sheet as CSV"),
        ({"log/a.avro": "Obj"}, "log", "Avro. Export it as Parquet"),
        ({"log": "id,x\n1,1\n"}, "log", "Set `format`"),
        ({"log/a.csv": "id", "log/b.jsonl": "{}"}, "log", "different formats"),
        ({"log/a.csv": "id", "log/dt=1/b.csv": "id"}, "log", "not partitioned alike"),
        ({"log.csv.gz": "id,x\n1,1\n"}, "log.csv.gz", "not compressed as its name says"),
        ({"log.csv.gz": gzip.compress(b"id,x\n" + b"1,1\n" * 10**6)[:-20]}, "log.csv.gz", "log.csv.gz: it is cut short"),
        ({"log.json.zst": pa.compress(os.urandom(10**5).hex().join(['{"id":"', '"}\n']).encode() * 9, "zstd", True)[:-20]}, "log.json.zst", "cut short"),
        ({}, "ftp://host/log.csv", "is not at a file, s3"),
    ],
    ids=range(17),
)  # fmt: skip
def test_unreadable_input_names_the_side(files, path, problem):
    for name, content in files.items():
        save(name, content)
    said = refusal(parquet(ONE, "serving.parquet"), path)
    assert problem in said
    assert "offline side" in said


@pytest.mark.parametrize("keep", [0, 100])
def test_a_corrupt_shard_is_named_whatever_rows_are_allowed(keep):
    save("log/b.parquet", Path(parquet(ONE, "log/a.parquet")).read_bytes()[:keep])
    assert "log/b.parquet is cut short" in refusal({"path": "log", "max_bad_rows": 100}, ONE)


def test_the_fingerprint_follows_the_files_which_are_left_as_they_were():
    def fingerprint():
        before = {file: (file.read_bytes(), file.stat().st_mtime_ns) for file in Path("log").iterdir()}
        run({"path": "log", "encoding": "latin-1"}, ONE)
        assert before == {file: (file.read_bytes(), file.stat().st_mtime_ns) for file in Path("log").iterdir()}
        return result()["run"]["inputs"][0]["fingerprint"]

    save("log/a.csv", "id,x\n1,1\n")
    first = fingerprint()
    assert fingerprint() == first
    save("log/a.csv", "id,x\n1,22\n")
    assert fingerprint() != first


FRAME = pl.DataFrame({"id": [1, 2], "x": [1.5, None], "city": ["a", "b"], "v": [[1], [2, 3]]})


@pytest.mark.parametrize(
    "convert",
    [
        lambda frame: frame.cast({"city": pl.Categorical, "id": pl.Int128}),
        pl.DataFrame.lazy,
        pl.DataFrame.to_arrow,
        lambda frame: frame.to_arrow().to_reader(),
        lambda frame: frame.to_arrow().to_batches()[0],
        lambda frame: frame.to_pandas().astype({"city": "category"}),
        lambda frame: frame.to_pandas().set_index("id"),
    ],
)
def test_frames(convert):
    checked = skewcheck.check(convert(FRAME), convert(FRAME.with_columns(x=1.5)), key="id")
    assert {f.name: (f.compared, f.mismatches) for f in checked.features} == {"x": (2, 1), "city": (2, 0), "v": (2, 0)}


def test_a_pandas_column_of_several_types():
    serving = pd.DataFrame({"id": [1, 2, 3], "x": [1, "-", None], 0: [1, 1, 1]})
    assert (
        skewcheck.check(serving, pl.DataFrame({"id": [1, 2, 3], "x": [1, 2, None]}), key="id").feature("x").mismatches
        == 1
    )


@pytest.mark.parametrize(
    "given", [object(), FRAME["id"], pl.DataFrame(), FRAME.lazy().select(pl.col("city").cast(int)), FRAME.to_numpy()]
)
def test_what_is_no_frame(given):
    with pytest.raises(SkewcheckError, match="Cannot read the serving side"):
        skewcheck.check(given, FRAME, key="id")


def test_parquet_needs_no_pyarrow():
    code = "import sys, skewcheck; skewcheck.check('a.parquet', 'b.parquet', key='id'); print('pyarrow' in sys.modules)"
    parquet(ONE, "a.parquet")
    parquet(ONE, "b.parquet")
    assert subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stdout == "False\n"


@pytest.mark.parametrize("path", ["log", "log/*.{}", "log/a.{}"])
@pytest.mark.parametrize("suffix", ["parquet", "csv"])
def test_a_folder_above_the_source_gives_no_column(suffix, path):
    parquet(ONE, f"tier=gold/log/a.{suffix}")
    assert rows_of(f"tier=gold/{path.format(suffix)}") == [{"id": 1, "x": 1}]


def test_a_folder_that_a_glob_matches_gives_a_column():
    parquet(ONE, "tier=gold/city=a/a.parquet")
    assert rows_of("tier=gold/city=*") == [{"id": 1, "x": 1, "city": "a"}]


@pytest.mark.parametrize("suffix", ["parquet", "csv", "jsonl"])
def test_where_keeps_the_rows_that_were_filed_under_a_later_day(suffix):
    for n in (1, 2):
        parquet(f"select {n} id, date '2026-03-01' dt", f"log/dt=2026-03-0{n}/a.{suffix}")
    assert [row["id"] for row in rows_of({"path": "log", "where": "dt = '2026-03-01'"})] == [1, 2]


@pytest.mark.parametrize("suffix", ["parquet", "csv", "jsonl", "jsonl.gz"])
def test_where_keeps_late_rows_when_only_their_own_files_store_the_day(suffix):
    parquet(ONE, f"log/dt=2026-03-01/a.{suffix}")
    parquet("select 3 id, 3 x", f"log/dt=2026-03-02/a.{suffix}")
    log = {"path": "log", "where": "dt = '2026-03-01'"}
    assert mismatches(log, ONE) == {"x": 0}
    assert result()["run"]["inputs"][0]["files"] == 1
    parquet("select 2 id, 9 x, date '2026-03-01' DT", f"log/dt=2026-03-02/b.{suffix}")
    assert mismatches(log, "from x([1, 2])") == {"x": 1}


@pytest.mark.parametrize("offline", ["log/a.parquet", "log", "log/*.parquet", "soft.parquet", "hard.parquet"])
def test_one_file_is_not_both_sides(offline):
    os.symlink(parquet(ONE, "log/a.parquet"), "soft.parquet")
    os.link("log/a.parquet", "hard.parquet")
    assert "log/a.parquet is on both sides" in refusal("log/a.parquet", offline)


def test_one_file_may_hold_both_sides_in_its_rows_or_its_columns():
    path = parquet("from (values (1, 's', 1), (1, 'o', 2)) t(id, side, x)", "rows.parquet")
    assert mismatches(*({"path": path, "where": f"side = '{s}'"} for s in "so"), ignore="side") == {"x": 1}
    assert "on both sides" in run({"path": path, "where": "side = 's'"}, path).said
    path = parquet("select 1 id, 1 served, 2 stored", "columns.parquet")
    assert mismatches(*({"path": path, "rename": {name: "x"}} for name in ("served", "stored")), ignore="s*") == {
        "x": 1
    }


@pytest.mark.parametrize("suffix", ["parquet", "csv"])
@pytest.mark.parametrize("wheres", [("x < 3", "x > 1"), ("true", "1 = 1"), ("x > 0", "id > 0")])
def test_one_row_is_not_on_both_sides(suffix, wheres):
    path = parquet("from x([1, 2, 3])", f"rows.{suffix}")
    assert "both sides' `where`" in refusal(*({"path": path, "where": where} for where in wheres))


@pytest.mark.parametrize(("suffix", "codec"), [("gz", "gzip"), ("zst", "zstd")])
@pytest.mark.parametrize(
    ("form", "head", "line"), [("jsonl", "", '{{"id": {}, "x": 1}}\n'), ("csv", "id,x\n", "{},1\n")]
)
@pytest.mark.parametrize("lost", [1, 4, 200])
def test_a_compressed_file_that_is_cut_between_its_lines(suffix, codec, form, head, line, lost):
    parts = [head + line.format(1), "".join(map(line.format, range(2, 500)))]
    whole = b"".join(pa.compress(part.encode(), codec, asbytes=True) for part in parts)
    assert len(rows_of(save(f"whole.{form}.{suffix}", whole))) == 499
    with pytest.raises(SkewcheckError, match="cut short"):
        rows_of({"path": save(f"log.{form}.{suffix}", whole[:-lost]), "max_bad_rows": 10})


@pytest.mark.slow
@pytest.mark.parametrize(
    "code",
    [
        "from skewcheck.cli import main; sys.argv[1:] = ['check', 'rules.yaml']; main()",
        "import skewcheck; assert skewcheck.check('donn\\xe9es', '\\xf6.csv', key='id').status == 'pass'",
    ],
    ids=["command", "Python"],
)
def test_paths_that_the_locale_cannot_spell(code):
    parquet(ONE, "données/ville=é/é.parquet")
    save("ö.csv", "id,x,ville\n1,1,é\n")
    save("rules.yaml", "{serving: données, offline: ö.csv, key: id, out: résumé}")
    ascii_only = os.environ | {"LC_ALL": "C", "PYTHONCOERCECLOCALE": "0", "PYTHONUTF8": "0"}
    ran = subprocess.run([sys.executable, "-c", f"import sys; {code}"], capture_output=True, env=ascii_only)
    assert ran.returncode == 0, ran.stderr


def test_a_file_whose_name_is_not_utf8():
    save(os.fsdecode(b"log/caf\xe9.csv"), "id,x\n1,2\n")
    assert mismatches("log", ONE) == {"x": 1}


@pytest.mark.parametrize("source", [{"frame": FRAME.lazy()}, {"path": "log.csv", "encoding": "latin-1"}])
def test_a_full_disk_is_not_blamed_on_the_input(source, monkeypatch):
    save("log.csv", "id,x\n1,1\n")
    full = Mock(side_effect=OSError(errno.ENOSPC, os.strerror(errno.ENOSPC)))
    monkeypatch.setattr(pl.LazyFrame, "sink_parquet", full)
    monkeypatch.setattr(text_files, "lines_of", full)
    with pytest.raises(SkewcheckError, match=r"^The disk that holds .* is full"):
        rows_of(source)


def test_in_one_file_only_the_columns_that_the_sides_rename_are_compared():
    save("both.csv", "id,x,live,batch,note\n1,5,2,3,a\n")
    serving, offline = ({"path": "both.csv", "rename": {old: "price"}} for old in ("live", "batch"))
    assert {f.name: f.mismatches for f in skewcheck.check(serving, offline, key="id", ignore="live").features} == {
        "price": 1
    }
    with pytest.raises(SkewcheckError, match="nothing was compared"):
        skewcheck.check({"path": "both.csv", "rename": {"note": "memo"}}, "both.csv", key="id", ignore="note")
