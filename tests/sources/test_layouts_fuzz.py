"""Random instances in every form of payload come back as they went in; damaged ones give rows or a clear error."""

import json
import random

import polars as pl
import pytest

from skewcheck.common.errors import SkewcheckError
from skewcheck.engine.base import EngineError
from tests.sources.helpers import rows_of, save
from tests.sources.test_layouts import capture

COLUMNS = {
    "real": [0.5, -1.25e-7, 3.0, None],
    "big n": [7, 2**53 + 1, -1, None],
    "it's": ["a,b", 'say "secret"', "1.10", "007", "é\\", "{", None],
}
NAMES = ["id", *COLUMNS]


def columns(rows):
    return {name: [row[name] for row in rows] for name in NAMES}


def arrays(rows):
    return [list(row.values()) for row in rows]


def sparse(rows):
    return [{name: value for name, value in reversed(row.items()) if value is not None} for row in rows]


def entries(row):
    return [{"key": name, "value": value} for name, value in row.items()]


# The layout, and the payload of a few rows.
FORMS = {
    "records": ("databricks", lambda rows: json.dumps({"dataframe_records": rows})),
    "sparse": ("databricks", lambda rows: json.dumps({"instances": sparse(rows)})),
    "split": ("databricks", lambda rows: json.dumps({"dataframe_split": {"columns": NAMES, "data": arrays(rows)}})),
    "columns": ("databricks", lambda rows: json.dumps({"inputs": columns(rows)})),
    "arrays": ({"kind": "databricks", "inputs": NAMES}, lambda rows: json.dumps(arrays(rows))),
    "candidates": ({"kind": "candidates", "column": "request"}, json.dumps),
    "entries": ({"kind": "nested", "column": "request"}, lambda rows: json.dumps(entries(sparse(rows)[0]))),
    "object": ({"kind": "nested", "column": "request"}, lambda rows: json.dumps(rows[0])),
    "csv": ({"kind": "sagemaker", "inputs": NAMES}, lambda rows: pl.DataFrame(rows).write_csv(include_header=False)),
}


def log_of(form, seed, damaged=False):
    """The source, and the rows that were put in it."""
    chance, (layout, payload_of) = random.Random(f"{form}{seed}"), FORMS[form]
    rows = [{"id": n} | {name: chance.choice(values) for name, values in COLUMNS.items()} for n in range(120)]
    size = 1 if form in ("object", "entries") else 2
    payloads = [payload_of(rows[start : start + size]) for start in range(0, len(rows), size)]
    if damaged:
        n = chance.choice([0, -1])
        cut = chance.randrange(len(payloads[n]))
        filler = chance.choice(["", "null", "[]", "{}", '"', ",", "[[", '"id":1,', '"":0,', "\n", "5"])
        payloads[n] = payloads[n][:cut] + filler + payloads[n][cut + chance.choice([0, 1, 9, 999]) :]
    if form == "csv":
        return {"path": save("log.jsonl", [capture(text, "0") for text in payloads]), "layout": layout}, rows
    pl.DataFrame({"request": payloads}).write_parquet("log.parquet")
    return {"path": "log.parquet", "layout": layout}, rows


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.slow
def test_instances_come_back(form):
    source, rows = log_of(form, 0)
    assert sorted(({name: row[name] for name in NAMES} for row in rows_of(source)), key=lambda row: row["id"]) == rows


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize("form", FORMS)
@pytest.mark.slow
def test_a_damaged_payload_gives_rows_or_a_clear_error(form, seed):
    source, rows = log_of(form, seed, damaged=True)
    try:
        assert len(rows_of(source)) >= len(rows) - 1
    except SkewcheckError as error:
        assert not isinstance(error, EngineError)
        assert "secret" not in str(error)
