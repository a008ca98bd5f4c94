"""Volume, fallback, freshness and latency, on logs with one planted fault."""

import datetime as dt

import numpy as np
import polars as pl
import pytest

import skewcheck
from skewcheck.health.stretches import bad_stretches
from skewcheck.health.usual import EarlierTraffic, usual_on
from skewcheck.nightly.recency import Recalled
from skewcheck.pipeline.check import run_check
from skewcheck.result.health import Traffic
from skewcheck.rules.load import load_rules
from tests.nightly.logs import at, between, make_log
from tests.nightly.nights import check, day, output, write_rules
from tests.nightly.receivers import said

FALLBACK = {"fallback": "source <> 'model'"}
# Quiet until 06:00, and busiest in the evening.
SHOP = np.repeat([0] * 6 + [6] * 12 + [20] * 6, 60)


def judge(log, n=1, earlier=None, offline=None, **keys):
    offline = log["request_id", "price"].unique() if offline is None else offline
    sides = {"serving": log, "offline": offline, "key": "request_id", "time": "ts"}
    rules = load_rules(None, {"name": "ranker", "date": day(n)} | sides | keys)
    return run_check(rules, recalled=Recalled(traffic=earlier))


def breaches(result):
    """The findings of health, with the clock times of their breaches."""
    checks = {check.id: check for check in result.health.checks}
    return {
        (finding.id.removeprefix("health/"), finding.status): [
            b.start and f"{b.start:%H:%M}-{b.end:%H:%M}" for b in checks[finding.id].breaches
        ]
        for finding in result.findings
        if finding.id in checks
    }


def setting(column, value, when):
    return pl.when(when).then(value).otherwise(column).alias(column)


def falling_back(when):
    return setting("source", pl.lit("popular"), when)


@pytest.mark.parametrize(("end", "found"), [("14:04", {}), ("14:05", {("fallback", "fail"): ["14:00-14:05"]})])
def test_fallback_fails_after_five_minutes(end, found):
    log = make_log(1).with_columns(source=pl.lit("model")).with_columns(falling_back(between(1, "14:00", end)))
    assert breaches(judge(log, **FALLBACK)) == found


def test_a_fault_in_one_variant_is_told_of_that_variant_and_one_in_all_is_told_once():
    log, window = make_log(1).with_columns(source=pl.lit("model")), between(1, "09:00", "10:00")
    one = judge(log.with_columns(falling_back(window & (pl.col("model") == "b"))), variant="model", **FALLBACK)
    assert breaches(one) == {("fallback/variant/b", "fail"): ["09:00-10:00"]}
    every = judge(log.with_columns(falling_back(window)), variant="model", **FALLBACK)
    assert breaches(every) == {("fallback", "fail"): ["09:00-10:00"]}


def test_a_variant_too_small_to_fail_does_not_put_the_blame_on_the_large_one():
    log = make_log(1).with_columns(
        model=pl.when(pl.col("request_id") % 50 == 0).then(pl.lit("b")).otherwise(pl.lit("a"))
    )
    log = log.with_columns(falling_back(between(1, "09:00", "09:10") & (pl.col("request_id") % 10 != 3)))
    assert list(breaches(judge(log, variant="model", **FALLBACK))) == [("fallback", "fail")]


@pytest.mark.parametrize(("name", "fallback"), [("popular", "model = 'popular'"), (None, "source <> 'model'")])
def test_fallback_rows_filed_as_a_variant_are_no_failing_model(name, fallback):
    log = make_log(1).with_columns(setting("model", pl.lit(name), pl.col("source") == "popular"))
    assert breaches(judge(log, variant="model", fallback=fallback)) == {}


def test_a_request_counts_once_however_many_rows_it_logs():
    log = make_log(1, 2).with_columns(falling_back(pl.col("request_id") % 4 == 0))
    log = log.join(pl.DataFrame({"item": range(10)}), how="cross").filter(
        (pl.col("source") == "model") | (pl.col("item") == 0)
    )
    result = judge(log, offline=log["request_id", "item", "price"], key=["request_id", "item"], **FALLBACK)
    assert result.status == "fail" and result.health.checks[0].value == pytest.approx(0.7425, abs=0.01)


def test_with_no_time_the_whole_log_is_judged():
    log = make_log(1, 1).with_columns(falling_back(pl.col("request_id") % 5 == 0))
    assert breaches(judge(log, time=None, **FALLBACK)) == {("fallback", "fail"): [None]}


@pytest.mark.parametrize(
    "stored",
    [
        pl.col("features_at"),
        pl.col("features_at").dt.epoch("ms"),
        pl.col("features_at").dt.to_string("%Y-%m-%dT%H:%M:%SZ"),
    ],
    ids=["timestamp", "epoch", "text"],
)
def test_a_stalled_feed_is_stale_and_is_named_as_the_cause_of_an_onset(stored):
    log, stalled = make_log(1), between(1, "20:00", "23:59:59")
    broken = log.with_columns(setting("features_at", at(1, "20:00"), stalled), setting("price", -1.0, stalled))
    result = judge(broken.with_columns(stored), offline=log["request_id", "price"], health={"freshness": "features_at"})
    assert breaches(result) == {("freshness/features_at/p50", "fail"): ["20:10-00:00"]}
    assert "price began to differ at the same time" in result.health.coinciding("price")[0].summary


def test_a_breach_at_another_time_is_not_blamed():
    log = make_log(1)
    broken = log.with_columns(
        falling_back(between(1, "09:00", "10:00")), setting("price", -1.0, pl.col("ts") > at(1, "15:00"))
    )
    result = judge(broken, offline=log["request_id", "price"], **FALLBACK)
    assert result.feature("price").onset and breaches(result) and not result.health.coinciding("price")


def test_a_glob_checks_each_features_own_time_and_the_epoch_means_none():
    log = make_log(1, 2).with_columns(
        a__timestamp=pl.col("ts") - dt.timedelta(hours=1),
        b__timestamp=pl.when(pl.col("request_id") % 5 == 0)
        .then("ts")
        .otherwise(dt.datetime(1970, 1, 1, tzinfo=dt.UTC)),
        daily__timestamp=pl.col("ts") - dt.timedelta(hours=20),
    )
    freshness = ["*__timestamp", {"column": "daily__timestamp", "max_lag": "1d"}]
    result = judge(log, health={"freshness": freshness})
    assert [id_ for id_, _ in breaches(result)] == ["freshness/a__timestamp/p50"] and len(result.health.checks) == 3


def test_latency_is_judged_by_its_percentile_and_reported_to_within_one_percent():
    slow = between(1, "18:00", "18:30") & (pl.col("request_id") % 4 == 0)
    log = make_log(1, 20).with_columns(setting("latency_ms", 400.0, slow))
    rules = [{"column": "latency_ms", "percentile": p} for p in (50, 95)]
    result = judge(log, health={"latency": rules})
    assert breaches(result) == {("latency/latency_ms/p95", "fail"): ["18:00-18:30"]}
    exact = {f"p{p}": np.percentile(log["latency_ms"], p, method="inverted_cdf") / 1000 for p in (50, 90, 95, 99)}
    assert result.health.checks[0].percentiles == pytest.approx(exact, rel=0.01)


@pytest.mark.parametrize(
    ("took", "unit", "status"),
    [(100, "ms", "pass"), (0.1, "s", "pass"), (0.101, "s", "fail"), (dt.timedelta(milliseconds=101), "ms", "fail")],
)
def test_latency_is_read_in_its_unit(took, unit, status):
    log = make_log(1, 1).with_columns(latency_ms=pl.lit(took))
    assert judge(log, health={"latency": {"column": "latency_ms", "unit": unit}}).status == status


@pytest.mark.parametrize(
    ("column", "words"), [("latncy_ms", "Did you mean latency_ms?"), ("source", "no usable value")]
)
def test_a_rule_that_cannot_be_checked_fails(column, words):
    result = judge(make_log(1, 1), health={"latency": column})
    assert result.status == "fail" and words in result.findings[0].summary


@pytest.mark.parametrize(("every", "took", "status"), [(2, None, "warn"), (2, -1.0, "warn"), (20, None, "pass")])
def test_requests_with_no_latency_are_not_said_to_be_fast(every, took, status):
    log = make_log(1, 1).with_columns(setting("latency_ms", took, pl.int_range(pl.len()) % every == 0))
    result = judge(log, health={"latency": "latency_ms"})
    assert result.status == status
    assert f"leaves out the {1 / every:.0%} with no usable value" in result.health.checks[0].summary


@pytest.mark.parametrize(("ahead", "status"), [(dt.timedelta(seconds=5), "pass"), (dt.timedelta(hours=9), "fail")])
def test_values_from_well_after_their_request_are_not_fresh(ahead, status):
    result = judge(make_log(1, 1).with_columns(written=pl.col("ts") + ahead), health={"freshness": "written"})
    assert result.status == status and ("time zones" in result.health.checks[0].summary) == (status == "fail")


def test_sensitive_columns_stay_out_of_health():
    log = make_log(1, 2).with_columns(model=pl.col("model") + "-secret", latency_ms=7777.0)
    hidden = {name: {"sensitive": True} for name in ("model", "latency_ms", "ts")}
    result = judge(log, earlier=[], variant="model", features=hidden, health={"latency": "latency_ms"})
    told = result.health.model_dump_json()
    assert result.status == "fail" and not any(value in told for value in ("secret", "7.77", "2026"))


def test_an_unnamed_check_judges_health_only_when_asked():
    log = make_log(1, 1)
    given = {"serving": log, "offline": log["request_id", "price"], "key": "request_id"} | FALLBACK
    assert skewcheck.check(**given).health is None
    assert len(skewcheck.check(**given, health={"latency": "latency_ms"}).health.checks) == 2


@pytest.mark.parametrize("per_minute", [0.2, 2, 20, 200])
@pytest.mark.parametrize(("allowed", "usual"), [(0.1, 0.05), (0.01, 0.005), (0.5, 0.3)])
@pytest.mark.slow
def test_chance_seldom_makes_a_breach_and_a_real_one_is_found(per_minute, allowed, usual):
    random, alarms, found = np.random.default_rng(0), 0, 0
    for _ in range(100):
        known = random.poisson(per_minute, 1440)
        minutes, bad = np.flatnonzero(known), random.binomial(known, usual)
        alarms += bool(bad_stretches(minutes, known[minutes], bad[minutes], allowed, 5))
        bad[600:720] = known[600:720]
        stretches = bad_stretches(minutes, known[minutes], bad[minutes], allowed, 5)
        found += any(stretch.start < 660 < stretch.end for stretch in stretches)
    assert alarms <= 1 and found >= 97


@pytest.fixture(scope="module")
def usual():
    return [
        EarlierTraffic(day(n), judge(make_log(n, SHOP), n, [], variant="model").health.traffic, False)
        for n in (1, 2, 3)
    ]


def thinned(log, when, keep):
    return log.filter(~when | (pl.col("request_id") % 100 < 100 * keep))


@pytest.mark.parametrize(
    ("when", "keep", "found"),
    [
        (pl.lit(True), 0.7, {}),
        (between(4, "14:03", "14:11"), 0, {}),
        (between(4, "14:03", "14:18"), 0, {("volume", "fail"): ["14:03-14:18"]}),
        (between(4, "19:00", "21:00"), 0.3, {("volume", "fail"): ["19:00-21:00"]}),
        (between(4, "22:30", "23:59:59"), 0, {("volume", "fail"): ["22:30-00:00"]}),
        (between(4, "10:00", "14:00") & (pl.col("model") == "b"), 0, {("volume/variant/b", "fail"): ["10:00-14:00"]}),
    ],
)
def test_volume_against_the_same_hours_of_earlier_runs(usual, when, keep, found):
    assert breaches(judge(thinned(make_log(4, SHOP), when, keep), 4, usual, variant="model")) == found


def test_rows_that_lost_their_time_are_not_simply_called_unlogged(usual):
    log = make_log(8, SHOP).with_columns(setting("ts", None, between(8, "18:00", "21:00")))
    share = log["ts"].null_count() / len(log)
    assert f"among the {share:.0%} whose time is missing" in judge(log, 8, usual).findings[0].summary


def test_a_sample_or_a_change_of_the_clocks_is_no_drop(usual):
    result = judge(make_log(4, SHOP), 4, usual, sample=0.05)
    assert breaches(result) == {} and result.health.checks[0].value == pytest.approx(1, abs=0.15)
    assert breaches(judge(make_log(4, np.roll(SHOP, 60)), 4, usual)) == {}


def test_traffic_that_moves_to_another_variant_only_warns(usual):
    result = judge(make_log(4, SHOP).with_columns(model=pl.lit("a")), 4, usual, variant="model")
    assert list(breaches(result)) == [("volume/variant/b", "warn")]


@pytest.mark.parametrize(
    ("times", "rule", "found"),
    [(2, {}, {}), (4, {}, {("volume", "warn"): []}), (4, {"max_times": 5}, {})],
)
def test_volume_far_above_the_usual_warns_once_for_all_variants(usual, times, rule, found):
    result = judge(make_log(4, SHOP * times), 4, usual, variant="model", health={"volume": rule})
    assert breaches(result) == found
    assert all("times the usual" in f.summary and "logged twice" in f.advice for f in result.findings)


def test_a_few_rows_more_than_a_few_is_no_surge():
    earlier = [EarlierTraffic(day(1), Traffic(rows=1), False)]
    assert judge(make_log(2).head(4), 2, earlier).health.checks[0].status == "pass"


def test_a_weekly_lull_becomes_usual_but_a_lasting_drop_does_not():
    def runs(rows):
        return [EarlierTraffic(day(n), Traffic(rows=count), count < 50) for n, count in enumerate(rows, 1)]

    assert usual_on(day(21), runs(([100] * 6 + [20]) * 2 + [100] * 6)).rows == 20
    assert usual_on(day(21), runs([100] * 6 + [20] + [100] * 13)).rows == 100
    assert usual_on(day(21), runs([100] * 3 + [20] * 17)).rows == 100


@pytest.mark.slow
def test_a_fault_that_starts_in_the_evening_is_not_told_again_on_its_first_whole_day(receiver, tmp_path):
    write_rules(key="request_id", time="ts", segments=[], health={"freshness": "features_at"})
    for side in ("serving", "offline"):
        (tmp_path / side).mkdir()
    for n, share in ((1, 0.3), (2, 0.3), (3, 0.9)):
        log, stalled = make_log(n, 3), pl.col("ts") > at(1, "18:00")
        log["request_id", "price"].write_parquet(f"offline/{day(n)}.parquet")
        wrong = setting("price", -1.0, stalled & (pl.col("request_id") % 10 < 10 * share))
        log.with_columns(wrong, setting("features_at", at(1, "18:00"), stalled)).write_parquet(
            f"serving/{day(n)}.parquet"
        )
        check(n)
    assert [message["text"].split(", ", 1)[1] for message in receiver.take()] == [
        "2026-03-01 (2 new)",
        "2026-03-03 (1 worse)",
    ]


@pytest.mark.slow
def test_a_lost_log_fails_and_alerts_though_every_logged_row_matches(receiver, tmp_path):
    keys = {"key": "request_id", "segments": [], "expect": "serving"}
    write_rules(**keys)
    for side in ("serving", "offline"):
        (tmp_path / side).mkdir()
    for n, keep in enumerate([1, 0.4, 0.4, 0.4, 0.4], 1):
        log = make_log(n, 1)["request_id", "price"]
        log.write_parquet(f"offline/{day(n)}.parquet")
        thinned(log, pl.lit(True), keep).write_parquet(f"serving/{day(n)}.parquet")
    assert [check(n).status for n in (1, 2, 3, 4)] == [0, 1, 1, 1]
    assert output(1, "result.json")["health"]["checks"][0]["status"] is None
    [message] = receiver.take()
    assert "of the usual" in said(message) and "under the 50% needed" in said(message)
    write_rules(**keys, health={"volume": {"since": day(2)}})
    assert check(5).status == 0
    assert "Resolved: Volume" in said(receiver.take()[0])
