"""The logger's files, and a log in another language by the same contract, through `check`."""

import datetime as dt
import json
import uuid
from pathlib import Path

import polars as pl
import pytest

import skewcheck
from skewcheck.logging import FeatureLogger

NOON = dt.datetime(2026, 3, 1, 12, tzinfo=dt.UTC)
KEY = ["request_id", "item"]
ROWS = [{"request_id": f"r{n // 3}", "item": n % 3, "x": n * 0.5} for n in range(900)]


def log_rows(rows, **settings):
    with FeatureLogger("logs", KEY, **settings) as log:
        log.write(rows)
    return log


def ids(result):
    return {finding.id: finding.status for finding in result.findings}


def test_added_columns_are_not_features_but_the_services_own_are():
    offline = pl.DataFrame(ROWS).with_columns(ts=NOON, host=pl.lit("batch"))
    log_rows(ROWS)
    result = skewcheck.check("logs", offline, key=KEY)
    assert (result.status, [feature.name for feature in result.features]) == ("pass", ["x"])
    assert not any(name.startswith("_log") for name in result.join.log_only) and result.run.sample is None
    log_rows([{"request_id": "other", "item": 0, "host": "example.org"}])
    assert ids(skewcheck.check("logs", offline, key=KEY))["feature/host"] == "fail"


@pytest.mark.parametrize(
    "make",
    [
        lambda n: f"Ré{n}",
        lambda n: n - 100,
        float,
        lambda n: n + 0.25,
        lambda n: uuid.UUID(int=n * 2**100),
        lambda n: NOON + dt.timedelta(seconds=n / 8),
        lambda n: dt.datetime(2026, 3, 1) + dt.timedelta(seconds=n),
        lambda n: NOON.date() + dt.timedelta(n),
    ],
)
def test_offline_is_cut_to_the_requests_that_the_logger_kept(make):
    rows = [row | {"request_id": make(n // 3)} for n, row in enumerate(ROWS)]
    written = log_rows(rows, sample=0.3).counts.written
    plain = [row | {"request_id": str(id_)} if isinstance(id_ := row["request_id"], uuid.UUID) else row for row in rows]
    result = skewcheck.check("logs", pl.DataFrame(plain), key=KEY)
    assert (result.status, result.run.sample.share, result.run.sample.by) == ("pass", 0.3, ["request_id"])
    assert 180 < written < 360 and written % 3 == 0
    assert result.join.serving.rows == result.join.offline.rows == result.join.serving.matched == written


@pytest.mark.parametrize("prefix", [b"r", b"\xff", bytearray(b"r")])
def test_ids_that_are_bytes_are_sampled_as_the_check_samples_them(prefix):
    rows = [{"id": prefix + str(n).encode(), "x": n / 2} for n in range(300)]
    with FeatureLogger("bytes", "id", sample=0.3) as log:
        log.write(rows)
    result = skewcheck.check("bytes", pl.DataFrame([row | {"id": bytes(row["id"])} for row in rows]), key="id")
    assert (result.status, result.join.offline.rows, result.join.offline.unmatched) == ("pass", log.counts.written, 0)


def test_a_sampled_log_that_lost_requests_still_fails_the_join():
    log_rows(ROWS[:600], sample=0.5)
    assert ids(skewcheck.check("logs", pl.DataFrame(ROWS), key=KEY))["join/coverage/offline"] == "fail"


@pytest.mark.parametrize(("asked", "share"), [(None, 0.4), (0.9, 0.4), (0.2, 0.2), (10_000, 0.4)])
def test_the_smallest_share_is_used(asked, share):
    log_rows(ROWS[:450], sample=0.4)
    log_rows(ROWS[450:])
    serving = {"path": "logs", "rename": {"request_id": "req"}}
    result = skewcheck.check(
        serving, pl.DataFrame(ROWS).rename({"request_id": "req"}), key=["req", "item"], sample=asked
    )
    assert (result.status, result.run.sample.share, result.join.offline.unmatched) == ("pass", share, 0)


def test_samples_by_different_columns_are_refused():
    log_rows(ROWS[:450], sample=0.5)
    log_rows(ROWS[450:], sample=0.5, request=KEY)
    with pytest.raises(skewcheck.SkewcheckError, match="sampled by request_id and by request_id, item"):
        skewcheck.check("logs", pl.DataFrame(ROWS), key=KEY)


@pytest.mark.parametrize(("bad", "status"), [(3, "warn"), (100, "fail")])
@pytest.mark.parametrize("alone", [False, True])
def test_lost_rows_are_reported_even_if_where_drops_the_row_that_counts_them(bad, status, alone):
    log_rows(ROWS if alone else [*ROWS, *[None] * bad])
    if alone:
        log_rows([None] * bad)
    where = None if alone else "item = 0"
    result = skewcheck.check({"path": "logs", "where": where}, pl.DataFrame(ROWS), key=KEY, expect="serving")
    assert ids(result) == {"run/lost-rows": status} and f"{bad} that it could not write" in result.findings[0].summary
    assert result.join.serving.rows == result.join.serving.matched == (900 if alone else 300)


def test_another_days_share_and_losses_are_not_this_days():
    today, tomorrow = ([row | {"ts": NOON + dt.timedelta(n)} for row in ROWS] for n in (0, 1))
    log_rows(today)
    log_rows([*tomorrow, None], sample=0.5)
    offline = pl.DataFrame(today + tomorrow)
    first, second = (
        skewcheck.check("logs", offline, key=KEY, time="ts", period="day", date=f"2026-03-0{n}") for n in (1, 2)
    )
    assert (ids(first), first.run.sample) == ({}, None)
    assert (ids(second), second.run.sample.share) == ({"run/lost-rows": "warn"}, 0.5)


@pytest.mark.parametrize("odd", ["missing", 0.0, [1.0, 9.0]])
def test_a_column_that_changes_type_or_appears_is_compared(odd):
    offline = [row | {"v": [1.0, 2.0], "new": 1} for row in ROWS]
    log_rows([row | {"v": [1.0, 2.0]} for row in ROWS[:800]])
    log_rows([row | {"v": odd, "x": "n/a", "new": 1} for row in ROWS[800:]])
    result = skewcheck.check("logs", pl.DataFrame(offline), key=KEY)
    assert {feature.name: feature.mismatches for feature in result.features} == {"x": 100, "v": 100, "new": 800}


def test_json_lines_from_another_language():
    log_rows(ROWS, sample=0.5)
    kept = pl.read_parquet("logs/**/*.parquet").select(*KEY, "x").to_dicts()
    lines = [row | {"_log_sample": 0.5, "_log_sample_by": "request_id"} for row in kept]
    lines.append({"_log_dropped": 2, "_log_counts_only": True})
    Path("log.jsonl").write_text("\n".join(map(json.dumps, lines)))
    result = skewcheck.check("log.jsonl", pl.DataFrame(ROWS), key=KEY)
    assert (ids(result), result.run.sample.share, result.join.offline.rows) == (
        {"run/lost-rows": "warn"},
        0.5,
        len(kept),
    )
