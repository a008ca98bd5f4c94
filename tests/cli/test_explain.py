"""`skewcheck explain`, and mismatching rows from Python."""

import csv
from pathlib import Path

import polars as pl
import pytest

import skewcheck
from skewcheck.pipeline import investigate
from tests.support import check_sql, cli, write

SIDE = "select i id, {} x, {} note, [i] tags, timestamp '2026-03-01' + to_minutes(i) ts from range(500) t(i)"


@pytest.fixture
def run():
    write(SIDE.format("if(i % 10 = 0, i * 100 + 1, i)::float", "if(i < 3, '=1+' || i, 'fine')"), "s.parquet")
    write(SIDE.format("i::double", "'fine'"), "o.parquet")
    Path("rules.yaml").write_text("serving: s.parquet\noffline: o.parquet\nkey: id\ntime: ts\nout: out")
    assert cli("check", "rules.yaml").status == 1
    return "out"


def test_all_mismatching_rows_are_exported(run, monkeypatch):
    monkeypatch.setattr(investigate, "ROWS_PER_FETCH", 20)
    ran = cli("explain", run, "x", "--export", "x.parquet")
    rows = pl.read_parquet("x.parquet").sort("id")
    assert (ran.status, rows.columns) == (0, ["id", "ts", "x_offline", "x_serving"])
    assert rows["x_serving"].to_list() == [i * 100 + 1 for i in range(0, 500, 10)]
    assert "select count(*)" in ran.stdout
    assert investigate.mismatching_rows(skewcheck.load(run), "x").sort("id").equals(rows)


def test_csv_is_safe_in_a_spreadsheet(run):
    cli("explain", run, "note", "--export", "note.csv")
    with open("note.csv", encoding="utf-8-sig") as file:
        assert sorted(row["note_serving"] for row in csv.DictReader(file)) == ["'=1+0", "'=1+1", "'=1+2"]


def test_changed_inputs_are_reported(run):
    write(SIDE.format("i", "'fine'"), "s.parquet")
    assert "s.parquet. x now differs on 0 rows; it was 50" in cli("explain", run, "x").said


def test_an_export_never_replaces_an_input(run):
    before = Path("s.parquet").read_bytes()
    assert cli("explain", run, "x", "--export", "s.parquet").status == 2
    assert Path("s.parquet").read_bytes() == before


def test_a_sensitive_feature_is_exported_without_values(run):
    Path("rules.yaml").write_text(Path("rules.yaml").read_text() + "\nfeatures: {note: {sensitive: true}}")
    cli("check", "rules.yaml")
    ran = cli("explain", run, "note", "--export", "note.csv")
    assert Path("note.csv").read_text().count("(hidden)") == 6
    assert "=1+" not in ran.said


def test_a_misspelt_feature_is_named(run):
    ran = cli("explain", run, "nots")
    assert (ran.status, "Did you mean note?" in ran.said) == (2, True)


def test_a_setting_put_back_to_its_default_is_read_again():
    features = {"*": {"abs_tol": 5}, "x": {"abs_tol": None}}
    check_sql("select 1 id, 2 x", "select 1 id, 1 x", features=features, out="strict")
    assert cli("explain", "strict", "x", "--export", "rows.csv").stderr == "Wrote 1 row to rows.csv.\n"


def test_a_segment_named_like_an_exported_column_does_not_unhide_it():
    rules = {"segments": "x_offline", "features": {"x": {"sensitive": True}}}
    rows = check_sql("select 1 id, 'ann' x, 0 x_offline", "select 1 id, 'bob' x", **rules).mismatching_rows("x")
    assert rows.columns == ["id", "x_offline", "x_serving"]
    assert "bob" not in rows.write_csv()
