"""Files that are read in parts, to bound memory, give the same rows as those that are read whole."""

import json
import random

import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from skewcheck.engine.duckdb.engine import DuckDBEngine
from skewcheck.sources.raw import MAX_COLUMNS, SAMPLE_ROWS
from skewcheck.sources.readers import csv_files, holding, json_files, parquet
from skewcheck.sources.types import parsers
from tests.sources.helpers import mismatches, refusal, rows_of, save

HEADER = "id,a,b,c,d,e,f,g"


@pytest.fixture(params=[10**9, 0], ids=["held", "spilled"])
def in_parts(request, monkeypatch):
    for module in (csv_files, holding, json_files):
        monkeypatch.setattr(module, "WIDE", 3)
    monkeypatch.setattr(holding, "room", lambda _: request.param)
    monkeypatch.setattr(holding, "_BYTES_PER_BATCH", 10_000)


def records(count):
    return [
        {"id": n, "a": n / 4, "b": f"t{n}", "c": n % 3 == 0, "d": n * 7, "e": None if n % 2 else n, "f": n, "g": "x"}
        for n in range(count)
    ]


@pytest.mark.parametrize("suffix", ["csv", "jsonl"])
def test_a_wide_file_keeps_its_rows_together(in_parts, suffix):
    rows = records(SAMPLE_ROWS * 3)
    rows[-1]["f"] = 0.5
    lines = [HEADER, *(",".join("" if cell is None else str(cell) for cell in row.values()) for row in rows)]
    lines[9:9] = [",,,,,,,", "", HEADER]
    assert rows_of(save(f"log.{suffix}", "\n".join(lines) if suffix == "csv" else rows)) == rows


@pytest.mark.parametrize("bad", [b"1,1,1,1,1,1,1", b"1,1,1,1,1,1,1,1,1", b"1,1,1,1,\xff,1,1,1", b'1,1,1,1,"1"1,1,1,1'])
def test_a_bad_line_of_a_wide_file_is_left_out_of_every_column(in_parts, bad):
    lines = [HEADER.encode(), *(",".join([str(n)] * 8).encode() for n in range(2, 3000))]
    lines.insert(2000, bad)
    log = save("log.csv", b"\n".join(lines))
    assert "log.csv, line 2001 " in refusal(log, "from x([1])")
    assert rows_of({"path": log, "max_bad_rows": 1}) == [dict.fromkeys(HEADER.split(","), n) for n in range(2, 3000)]


@pytest.mark.parametrize("name", ["INTEGER", "NUMBER", "PLAIN_NUMBER", "TRUE_OR_FALSE", "BOOLEAN", "DATE"])
def test_polars_reads_no_text_otherwise_than_the_engine(name):
    draw, parser = random.Random(0), getattr(parsers, name)
    pieces = [*"0019-+.eE_ x", "true", "False", "nan", "inf", "inity", "9007199254740993", "400", "9223372036854775807"]
    if name == "DATE":
        pieces = ["2024-", "1900-", "0000-", "26-", "02-", "13-", "2-", "29", "30", "00", "1", " "]
    texts = pl.DataFrame({"text": ["".join(draw.choices(pieces, k=draw.randint(0, 4))) for _ in range(30_000)]})
    quick = texts.with_columns(quick=parser.quick(pl.col("text"))).drop_nulls()
    with DuckDBEngine() as engine:
        query = f"select text from frame where quick is distinct from ({parser.read(engine.dialect, 'text')})"
        assert engine.evaluate(quick, query)["text"].unique().to_list() == []
    assert quick.height


def buried(value, levels):
    return buried([value], levels - 1) if levels else value


@pytest.mark.parametrize("levels", [7, 8, 9, 30])
def test_deep_lists_are_compared_by_value(levels):
    served = [{"t": "a.0", "n": 1}, {"t": "a.0", "n": 2}, {"t": "a", "n": 1}, None]
    log = save("log.jsonl", [{"id": n, "x": buried(value, levels)} for n, value in enumerate(served)])
    offline = [{"id": n, "x": buried({"t": "a.0", "n": 1.0}, levels)} for n in range(len(served))]
    pq.write_table(pa.Table.from_pylist(offline), "deep.parquet")
    assert mismatches(log, "deep.parquet") == {"x": 3}


def test_too_many_parquet_columns_are_refused_from_the_footer(monkeypatch):
    monkeypatch.delattr(parquet, "_in_place")
    pq.write_table(pa.table({f"c{n}": pa.nulls(0) for n in range(MAX_COLUMNS + 1)}), "wide.parquet")
    assert "wide.parquet has more than 20,000 columns" in refusal("wide.parquet", "wide.parquet")


def test_long_payloads_keep_their_place_in_the_log(in_parts):
    requests = [json.dumps({"dataframe_records": [{"id": n, "x": f"{n:020000}!"}]}) for n in range(30)]
    requests[20] = requests[20][:-5]
    pl.DataFrame({"request": requests}).write_parquet("log.parquet")
    log = {"path": "log.parquet", "layout": "databricks"}
    assert "log.parquet, record 21 " in refusal(log, "from x([1])")
    rows = rows_of(log | {"max_bad_rows": 1})
    assert {row["id"]: row["x"] for row in rows} == {n: f"{n:020000}!" for n in range(30) if n != 20}
