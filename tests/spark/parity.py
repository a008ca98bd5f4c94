"""Running one check on both engines."""

import math

import skewcheck
from tests.support import write

# Which rows illustrate a finding, and how resamples fall, follow each engine's own hash.
BY_HASH = {"examples", "scatter", "histogram", "lag_curve", "sql", "run", "summary", "advice", "edit", "edit_search"}


def on_both(spark, serving, offline, *, unlike=(), **rules):
    """Spark's result, having held it to DuckDB's in everything but the fields named in `unlike`."""
    on_duckdb = skewcheck.check(serving, offline, **rules)
    on_spark = skewcheck.check(serving, offline, spark=spark, **rules)
    assert_alike(on_duckdb, on_spark, unlike)
    return on_spark


def assert_alike(on_duckdb, on_spark, unlike=()):
    assert (on_duckdb.run.engine, on_spark.run.engine) == ("duckdb", "spark")
    assert on_spark.run.sample == on_duckdb.run.sample
    expected, found = (dict(figures(r.model_dump(mode="json"), {*BY_HASH, *unlike})) for r in (on_duckdb, on_spark))
    pairs = {place: (expected.get(place), found.get(place)) for place in expected | found}
    unequal = [f"{place}: {pair[0]} on DuckDB, {pair[1]} on Spark" for place, pair in pairs.items() if differ(*pair)]
    assert not unequal, "\n".join(unequal)


def differ(one, other):
    are_floats = isinstance(one, float) and isinstance(other, float)
    return not math.isclose(one, other, rel_tol=1e-9, abs_tol=1e-12) if are_floats else one != other


def sql_on_both(spark, serving, offline, **rules):
    """The same for two sides given as DuckDB queries, which both engines read from Parquet."""
    return on_both(spark, write(serving, "serving.parquet"), write(offline, "offline.parquet"), **rules)


def figures(part, left_out, place=""):
    """Each leaf with its path, so that a failure says what differs."""
    if isinstance(part, dict):
        for name, child in part.items():
            if name not in left_out:
                yield from figures(child, left_out, f"{place}.{name}")
    elif isinstance(part, list):
        for index, child in enumerate(part):
            name = child.get("name") or child.get("id") or index if isinstance(child, dict) else index
            yield from figures(child, left_out, f"{place}[{name}]")
    else:
        yield place, part
