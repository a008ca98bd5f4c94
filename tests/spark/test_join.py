"""Retries, gathered rows and an allowed lag, on both engines."""

from pathlib import Path

import pytest

from skewcheck.compare import allowed_lag
from tests.spark.parity import on_both, sql_on_both
from tests.support import write

ROWS = "select i id, timestamp '2026-03-01' + to_seconds(i * 90) ts, i clicks, i / 7 + 1 price from range(960) t(i)"


def test_retries_last_digits_and_an_hour_that_offline_lacks(spark):
    serving = f"""{ROWS} union all select id, ts + interval 5 second, clicks + 1, price from ({ROWS}) where id < 10
        union all select id, ts, clicks, price * (1 + 1e-15) from ({ROWS}) where id between 20 and 24
        union all select 1000, timestamp '2026-03-05', 1, 1"""
    rules = {"key": "id", "time": "ts", "period": "1d", "date": "2026-03-01"}
    result = sql_on_both(spark, serving, f"from ({ROWS}) where hour(ts) <> 7", **rules)
    counts = result.join.serving
    assert (counts.repeated, counts.unmatched, result.join.outside_period.serving, result.join.mismatching_rows) == (
        15,
        40,
        1,
        0,
    )
    assert [finding.id for finding in result.findings] == ["join/gap/serving"]


@pytest.mark.parametrize("few_cells", [600, 0], ids=["in full", "by trial"])
def test_a_lag_between_the_moments_tried(spark, monkeypatch, few_cells):
    monkeypatch.setattr(allowed_lag, "FEW_CELLS", few_cells)
    monkeypatch.setattr(allowed_lag, "TRIAL_REQUESTS", 2)
    monkeypatch.setattr(allowed_lag, "MOST_STEPS", 1)
    monkeypatch.setattr(allowed_lag, "EARLY_SHARES", [])
    Path("features.sql").write_text("select id, minute(ts) * 60 + second(ts) as seconds from requests")
    log = "select i id, timestamp '2026-03-01 00:30' ts, 1800 - i * 15 as seconds from range(4) t(i)"
    rules = {"key": "id", "time": "ts", "features": {"seconds": {"max_lag": "1m"}}}
    feature = on_both(spark, write(log, "log.parquet"), {"sql": "features.sql"}, **rules).feature("seconds")
    assert (feature.mismatches, feature.within_lag) == (0, 3)
