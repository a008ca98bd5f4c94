"""What the nightly job tells of the metric gap, with real models and labels."""

import datetime as dt
import json
import os
from pathlib import Path

import numpy as np
import polars as pl
import pytest

from skewcheck.pipeline.job import run_job
from skewcheck.report.prometheus import render_prometheus
from skewcheck.rules.load import load_rules
from tests.nightly.nights import RULES, day, play, states
from tests.nightly.receivers import said

ROWS = 2400
MODEL = {"python": lambda rows: rows["x"].to_numpy(), "frame": "polars", "inputs": "x"}


def write_night(date, broken_from=24.0):
    """From that hour on, x is served one too high. It predicts y to within 1."""
    random, hours = np.random.default_rng(date.toordinal()), np.arange(ROWS) * 24 / ROWS
    midnight = dt.datetime.combine(date, dt.time(), dt.UTC)
    times = [midnight + dt.timedelta(hours=hour) for hour in hours]
    offline = pl.DataFrame({"id": range(ROWS), "ts": times, "x": random.normal(size=ROWS), "platform": "ios"})
    labels = offline.select("id", y=pl.col("x") + random.choice([-1, 1], ROWS))
    serving = offline.with_columns(pl.col("x") + (hours >= broken_from) * 1.0)
    for folder, frame in {"serving": serving, "offline": offline, "labels": labels}.items():
        Path(folder).mkdir(exist_ok=True)
        frame.write_parquet(f"{folder}/{date}.parquet")


def night(date, model=MODEL, delay="0s", **keys):
    labels = {"path": "labels/{date}.parquet", "delay": delay}
    impact = {"task": "regression", "label": "y", "labels": labels, "model": model}
    return run_job(load_rules(None, RULES | {"date": date, "time": "ts", "impact": impact} | keys), alert=True)


@pytest.mark.parametrize("hour", [14, 22])
def test_a_fault_and_its_cost_are_not_worse_on_their_first_whole_day(receiver, hour):
    write_night(day(1), broken_from=hour)
    write_night(day(2), broken_from=0)
    assert states(night(day(1))) == {"x": "new", "the metric gap": "new"}
    assert states(night(day(2))) == {"x": "ongoing", "the metric gap": "ongoing"}
    assert len(receiver.take()) == 1


def test_a_gap_on_late_labels_is_followed_and_resolved(receiver):
    dates = [dt.datetime.now(dt.UTC).date() - dt.timedelta(days=ago) for ago in (9, 8, 2, 1)]
    for date, hour in zip(dates, (0, 24, 24, 24), strict=True):
        write_night(date, broken_from=hour)
    first = night(dates[2], delay="7d")
    gap = first.result.impact.matured.metrics["rmse"].gap
    assert states(first) == {"the metric gap (late labels)": "new"}
    assert first.result.history.days[-1].gap == gap == pytest.approx(2**0.5 - 1, abs=0.03)
    gauges = render_prometheus(first.result, None)
    assert gauges.get_sample_value("skewcheck_metric_gap", {"check": "ranker", "metric": "rmse"}) == gap
    night(dates[3], delay="7d")
    assert "Resolved: the metric gap (late labels)" in said(receiver.take()[-1])


def test_unscored_requests_are_resolved_without_labels(receiver):
    seen = []
    for n, share in ((1, 0.5), (2, 0)):
        write_night(day(n))
        log = pl.read_parquet(f"serving/{day(n)}.parquet")
        log.with_columns(score=pl.when(pl.col("id") >= share * ROWS).then("x")).write_parquet(
            f"serving/{day(n)}.parquet"
        )
        seen.append(states(night(day(n), impact={"task": "regression", "score": "score", "model": MODEL})))
    assert seen == [{"unscored requests": "new"}, {"unscored requests": "resolved"}]


@pytest.mark.parametrize(("refused", "status"), [("ann@example.com", "fail"), ("ios", "error")])
def test_a_models_own_error_stays_out_of_alerts(receiver, refused, status):
    def picky(rows):
        if refused in rows["platform"]:
            raise ValueError("unknown category ann@example.com")
        return rows["x"].to_numpy()

    write_night(day(1))
    log = pl.read_parquet(f"serving/{day(1)}.parquet")
    log.with_columns(platform=pl.lit("ann@example.com")).write_parquet(f"serving/{day(1)}.parquet")
    keys = {"model": {"python": picky, "frame": "polars"}, "segments": []}
    result = night(day(1), **keys, alerts={"slack": {}, "webhook": {"url_env": "HOOK_URL"}}).result
    assert result.status == status and any("unknown category ann@" in f.summary for f in result.findings)
    messages = [json.dumps(message) for message in receiver.take()]
    assert len(messages) == 2 and all("ValueError at" in text and "ann@" not in text for text in messages)
    assert "ann@" not in night(day(1), **keys, examples=0).result.model_dump_json()


def test_a_killed_runs_scratch_file_is_removed_and_a_live_runs_is_not():
    folder = Path(f"reports/ranker/{day(1)}")
    folder.mkdir(parents=True)
    for name in (".report.html.dead.tmp", ".report.html.live.tmp"):
        (folder / name).touch()
    os.utime(folder / ".report.html.dead.tmp", (0, 0))
    play(1, {"x": 0}, alert=False)
    assert [file.name for file in folder.glob(".*")] == [".report.html.live.tmp"]
