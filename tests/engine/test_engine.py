"""What the rest of the code assumes of DuckDB's adapter."""

import pytest

from skewcheck.engine.base import EngineError
from skewcheck.engine.duckdb.engine import DuckDBEngine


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
