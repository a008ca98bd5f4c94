"""What the rest of the code assumes of DuckDB's adapter."""

import re
import sys
from types import SimpleNamespace

import pytest

import skewcheck
from skewcheck import SkewcheckError
from skewcheck.engine.base import EngineError
from skewcheck.engine.duckdb.engine import DuckDBEngine
from tests.support import ROOT


def test_a_fetch_keeps_its_order():
    with DuckDBEngine() as engine:
        table = engine.store("select hash(i) h from range(9000) t(i)", "hashes")
        assert all(engine.fetch(f"select h from {table} order by h")["h"].is_sorted() for _ in range(100))


@pytest.mark.parametrize("first_bad_row", [0, 3_000_000])
def test_an_error_at_any_point_of_a_result_quotes_no_cell(first_bad_row):
    query = f"select cast(if(i < {first_bad_row}, '1', 'private') as int) from range(4000000) t(i)"
    with DuckDBEngine() as engine, pytest.raises(EngineError, match=r"^Conversion Error") as raised:
        engine.fetch(query)
    assert "private" not in str(raised.value)


@pytest.mark.parametrize("version", ["3.5.1", "4.0.0+databricks.connect.17"])
def test_a_pyspark_that_is_too_old_is_told_the_version_needed(version, monkeypatch):
    monkeypatch.setitem(sys.modules, "pyspark", SimpleNamespace(__version__=version))
    needed = re.search(r"pyspark\S*>=([\d.]+)", (ROOT / "pyproject.toml").read_text())[1]
    with pytest.raises(SkewcheckError, match=f"needs PySpark {needed} or later, and {version[:5]}"):
        skewcheck.check("a.parquet", "b.parquet", key="id", engine="spark")


def test_an_error_names_no_field_of_a_struct():
    with DuckDBEngine() as engine, pytest.raises(EngineError, match="Binder Error") as raised:
        engine.fetch("select len(x) from (select {asthma: 1} x)")
    assert "asthma" not in str(raised.value)
