"""Polars' quick reading of plain CSV gives what the engine's does, or leaves the file to it."""

import random

import pytest

from skewcheck.common.errors import SkewcheckError
from skewcheck.engine.duckdb.engine import DuckDBEngine
from skewcheck.rules.source import Source
from skewcheck.sources.load import load_source
from skewcheck.sources.readers import csv_files, holding
from tests.sources.helpers import rows_of, save

HEAD = "id,x,flag,note,day\n" + "".join(f"{n},0.5,true,a,2026-03-01\n" for n in range(3000))
CELLS = ["", "007", "+3", "-0", "-4", "0", "1.0", " 1", "9" * 20, "NA", "\\N", "FALSE", "yes", "é", '"a"', "a\r"]
LINES = [
    *(",".join(cell if n == place else old for n, old in enumerate(["5000", "1.5", "false", "b", "2026-03-02"]))
      for cell, place in random.Random(0).sample([(cell, place) for cell in CELLS for place in range(1, 5)], 12)),
    *(f"{cell},1,true,\\N," for cell in ["007", "+3", "-0", "-4", "1.0", " 1", "9" * 20]),
    "5000,1.5", "5000,1.5,true,b\n5001,1.5,true,b,,x", ",,,,", "", "id,x,flag,note,day",
]  # fmt: skip


def outcome(path):
    try:
        return sorted(map(repr, rows_of(path)))
    except SkewcheckError as error:
        return str(error)


@pytest.mark.parametrize("line", LINES)
@pytest.mark.slow
def test_a_late_line_reads_alike(line, monkeypatch):
    monkeypatch.setattr(holding, "SAMPLE_ROWS", 5)
    log = save("log/n=1/a.csv", f"{HEAD}{line}\n")
    quick = outcome(log)
    monkeypatch.setattr(csv_files, "is_plain", lambda *_: False)
    assert quick == outcome(log)


def test_a_last_cell_too_many_does_not_make_up_for_a_short_line():
    assert "line 3002 has fewer cells" in outcome(
        save("log.csv", f"{HEAD}5000,1.5,true,b\n5001,1.5,true,b,2026-03-02,")
    )


@pytest.mark.parametrize(("room", "is_held"), [(10**6, True), (1000, False)])
@pytest.mark.parametrize("end", ["\n", "\r\n"])
def test_it_is_held_only_while_there_is_room(room, is_held, end, monkeypatch):
    monkeypatch.setattr(holding, "room", lambda _: room)
    with DuckDBEngine() as engine:
        table = load_source(engine, Source(path=save("log.csv", HEAD.replace("\n", end))), "serving")
        query = f"select count(*), sum(id), max(note), max(day)::varchar from {table.relation}"
        assert engine.fetch(query).row(0) == (3000, sum(range(3000)), "a", "2026-03-01")
        assert any(name.startswith("held") for name in engine.definitions) == is_held
        with DuckDBEngine() as users:
            users.row(f"{engine.script([query])} select 1")
            assert users.fetch(query).equals(engine.fetch(query))
