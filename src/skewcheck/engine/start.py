"""Choosing the engine for a run."""

import re
import warnings
from collections.abc import Iterator
from typing import Any

from skewcheck.common.errors import SkewcheckError, import_extra
from skewcheck.engine.base import Engine
from skewcheck.rules.base import Section
from skewcheck.rules.model import Rules, RunRules
from skewcheck.rules.spark import is_from_spark

_OLDEST_PYSPARK = (4, 1)


def engine_name(rules: RunRules) -> str:
    """A Spark DataFrame or session chooses Spark, unless the rules name an engine."""
    if not isinstance(rules, Rules):
        return "duckdb"
    if "engine" in rules.model_fields_set:
        return rules.engine
    return "spark" if rules.spark.session is not None or list(_spark_frames(rules)) else "duckdb"


def start_engine(rules: Rules) -> Engine:
    frames = list(_spark_frames(rules))
    if engine_name(rules) == "spark":
        # Rows come and go as Arrow; PySpark only imports pandas.
        warnings.filterwarnings("ignore", "PySpark does not yet fully support pandas", FutureWarning)
        version = import_extra("pyspark", "spark").__version__
        if tuple(map(int, re.findall(r"\d+", version)[:2])) < _OLDEST_PYSPARK:
            raise SkewcheckError(
                f"`engine: spark` needs PySpark {'.'.join(map(str, _OLDEST_PYSPARK))} or later, and {version} is "
                "installed. Upgrade it, or give the data as files and use `engine: duckdb`."
            )
        from skewcheck.engine.spark.engine import SparkEngine

        return SparkEngine(rules.spark, frames, rules.memory_limit, rules.spill_folder)
    if frames:
        raise SkewcheckError("DuckDB cannot read a Spark DataFrame. Remove `engine`, or set it to spark.")
    from skewcheck.engine.duckdb.engine import DuckDBEngine

    return DuckDBEngine(rules.memory_limit, rules.spill_folder)


def _spark_frames(value: Any) -> Iterator[Any]:
    """Wherever the rules hold a source: the sides, raw tables, histories, labels."""
    if isinstance(value, Section):
        value = vars(value)
    if isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _spark_frames(item)
    elif is_from_spark(value, "DataFrame"):
        yield value
