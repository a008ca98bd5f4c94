"""Choosing the engine for a run."""

from skewcheck.engine.base import Engine
from skewcheck.rules.model import Rules


def start_engine(rules: Rules) -> Engine:
    from skewcheck.engine.duckdb_engine import DuckDBEngine

    return DuckDBEngine(rules.memory_limit, rules.spill_folder)
