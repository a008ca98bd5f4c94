"""Slices, onset, daily patterns, and the verdicts that follow from them."""

import datetime as dt

import numpy as np
import polars as pl
import pytest
from polars import col

from skewcheck.result.base import HIDDEN
from tests.diagnose.shop import MIDNIGHT, after, check, day, on, some

price = col("price")
FRAME = day(3000, 2)
# More rows than the sample holds.
LARGE = day(20_000, 5)
ios = col("platform") == "ios"


def broken(frame, rows, **rules):
    return check(frame, {"price": on(rows, price * 100, price)}, **rules).feature("price")


def test_a_slice_has_its_rate_inside_and_outside():
    rows = (ios & some(0.6)) | (col("luck") > 0.98)
    (found,) = broken(FRAME, rows).slices
    rates = dict(FRAME.group_by(ios).agg(rows.mean().alias("rate")).iter_rows())
    assert found.where == {"platform": "ios"}
    assert (found.rate, found.rate_elsewhere) == pytest.approx((rates[True], rates[False]))


def test_a_pair_is_kept_when_it_beats_both_parents():
    (found,) = broken(FRAME, ios & (col("country") == "JP")).slices
    assert (found.where, found.rate) == ({"platform": "ios", "country": "JP"}, 1)


def test_each_of_several_bad_hosts_is_a_slice():
    hosts = ["host-1", "host-4", "host-9"]
    assert sorted(found.where["host"] for found in broken(FRAME, col("host").is_in(hosts)).slices) == hosts


def test_a_missing_segment_value_is_a_slice():
    frame = FRAME.with_columns(platform=on(ios, None, col("platform")))
    assert broken(frame, col("platform").is_null()).slices[0].where == {"platform": None}


@pytest.mark.slow
@pytest.mark.parametrize("value", ["it's rare", 7, None])
def test_a_wholly_broken_small_segment_fails_on_exact_counts(value):
    rare = some(0.005)
    frame = LARGE.with_columns(platform=on(rare, pl.lit(value), pl.lit(1 if value == 7 else "web")))
    feature = broken(frame, rare)
    assert (feature.status, feature.rate < 0.01) == ("fail", True)
    assert [(s.where, s.rate, s.rate_elsewhere) for s in feature.slices] == [({"platform": value}, 1, 0)]
    assert feature.slices[0].share_of_rows == feature.rate


def test_a_segment_fails_even_where_it_alone_has_the_affected_value():
    frame = FRAME.with_columns(country=on(some(0.008), pl.lit("CH"), col("country")))
    frame = frame.with_columns(currency=col("country").replace_strict({"CH": "chf"}, default="EUR"))
    feature = check(frame, {"currency": col("currency").str.to_uppercase()}).feature("currency")
    assert (feature.status, feature.slices[0].where) == ("fail", {"country": "CH"})


@pytest.mark.slow
def test_a_thin_fault_in_a_slice_only_warns():
    feature = broken(LARGE, (col("host") == "host-3") & some(0.07))
    assert (feature.status, feature.slices[0].where) == ("warn", {"host": "host-3"})


@pytest.mark.slow
def test_the_onset_and_end_are_found_to_the_minute():
    feature = broken(LARGE, after(14, 5) & ~after(17, 30) & some(0.5))
    for found, (hours, minutes) in ((feature.onset, (14, 5)), (feature.ended, (17, 30))):
        assert abs(found - MIDNIGHT - dt.timedelta(hours=hours, minutes=minutes)) < dt.timedelta(minutes=1)
    assert feature.slices == []


@pytest.mark.slow
def test_the_timeline_has_the_exact_traffic_and_rates():
    rows = after(14, 5) & some(0.2)
    timeline = broken(LARGE, rows).timeline
    steps = LARGE.group_by_dynamic("ts", every=f"{timeline.step_seconds:.0f}s").agg(pl.len(), rate=rows.mean())
    assert (timeline.start, timeline.rows) == ("2026-03-01T00:00:00Z", steps["len"].to_list())
    assert timeline.rates == pytest.approx(steps["rate"].to_list(), rel=1e-3)


@pytest.mark.slow
def test_a_late_onset_fails_within_the_budget():
    feature = broken(LARGE, after(23, 53))
    assert (feature.status, feature.ended, feature.rate < 0.01) == ("fail", None, True)
    assert feature.reason == "it is wrong on 100% of the rows since its onset"


def test_a_fault_that_came_back_has_not_ended():
    feature = broken(FRAME, (after(3) & ~after(7)) | after(22))
    assert (feature.onset.hour, feature.ended) == (3, None)


def test_a_release_is_both_a_slice_and_an_onset():
    feature = broken(FRAME.with_columns(host=on(after(14, 5), pl.lit("v2"), pl.lit("v1"))), after(14, 5))
    assert (feature.slices[0].where, feature.onset.hour) == ({"host": "v2"}, 14)


def test_a_late_batch_is_a_daily_pattern():
    feature = broken(day(3000, 2, days=5), col("ts").dt.hour().is_in([23, 0, 1]))
    assert feature.daily_pattern == "every day from 23:00 to 02:00 UTC"
    assert (feature.onset, feature.ended, len(feature.slices)) == (None, None, 1)


@pytest.mark.slow
def test_faults_that_strike_whole_requests_at_random_have_no_slice_or_onset():
    frame, random = day(400, 25, days=3), np.random.default_rng(5)
    names = {f"f{n}": share for n, share in enumerate(np.geomspace(0.01, 0.9, 40))}
    struck = {name: pl.Series(np.repeat(random.random(400) < share, 25)) for name, share in names.items()}
    frame = frame.with_columns(**{name: random.random(frame.height) for name in names})
    result = check(frame, {name: on(rows, None, col(name)) for name, rows in struck.items()})
    assert sum(bool(feature.mismatches) for feature in result.features) >= 38
    assert [f.name for f in result.features if f.slices or f.onset or f.ended] == []
    assert result.together == []


def test_a_cap_is_not_blamed_on_the_segment_with_the_high_values():
    frame = FRAME.with_columns(price=on(col("country") == "JP", price * 20, price))
    assert check(frame, {"price": price.clip(None, 150)}).feature("price").slices == []


def test_a_fault_that_only_became_rarer_has_not_ended():
    feature = broken(FRAME, after(6) & (~after(12) | some(0.12)))
    assert (feature.onset.hour, feature.ended) == (6, None)


def test_a_slice_is_an_entity_and_not_a_feature_that_identifies_it():
    frame = FRAME.with_columns(user=col("user") % 20).with_columns(name_length=col("user") + 10)
    assert [found.where for found in broken(frame, col("user") == 3).slices] == [{"user": 3}]


def test_a_skewed_feature_is_no_slice():
    frame = FRAME.with_columns(tier=some(0.2).cast(pl.Int64))
    result = check(frame, {"price": on(some(0.2), price * 100, price), "tier": col("tier") * 3})
    assert result.feature("price").slices == []


@pytest.mark.slow
@pytest.mark.parametrize(("served", "status"), [(0, "fail"), (col("sold") - 1, "warn")])
def test_one_item_of_thousands_fails_if_its_counter_is_zero_all_day(served, status):
    frame = LARGE.with_columns(sku=np.random.default_rng(7).integers(0, 2000, LARGE.height), sold=col("views") + 50)
    is_late = pl.Series(np.random.default_rng(8).random(LARGE.height) < 0.002)
    sold = on(col("sku") == 1234, served, on(is_late, col("sold") - col("item") - 1, col("sold")))
    feature = check(frame, {"sold": sold}, entities=["user", "sku"]).feature("sold")
    assert (feature.status, feature.rate < 0.01) == (status, True)
    assert [found.where for found in feature.slices] == ([{"sku": 1234}] if status == "fail" else [])


LAST = col("request") >= 114
FEW = day(120, 1).with_columns(platform=on(some(0.06), pl.lit("tv"), col("platform")))


def test_too_few_requests_give_a_candidate_and_no_slice_or_onset():
    served = {"price": on(col("platform") == "tv", price * 100, price), "views": col("views") + 5 * LAST}
    result = check(FEW, served)
    on_tv, late = result.feature("price"), result.feature("views")
    assert (on_tv.slices, on_tv.unconfirmed.where, on_tv.unconfirmed.onset) == ([], {"platform": "tv"}, None)
    assert (late.onset, late.unconfirmed.where, late.unconfirmed.onset) == (None, {}, FEW["ts"][114])
    finding = next(finding for finding in result.findings if finding.features == ["price"])
    assert "It may be only on platform tv, but" in finding.summary
    assert "platform tv" not in finding.alert_summary


def test_a_candidate_shows_no_sensitive_value():
    served = {"price": on(col("platform") == "tv", price * 100, price), "views": col("views") + 5 * LAST}
    result = check(FEW, served, features={"platform": {"sensitive": True}, "ts": {"sensitive": True}})
    assert result.feature("price").unconfirmed.where == {"platform": HIDDEN}
    assert result.feature("views").unconfirmed.onset is None
    assert not any("platform tv" in finding.summary or "UTC" in finding.summary for finding in result.findings)


@pytest.mark.slow
def test_a_few_random_requests_seldom_have_a_candidate():
    random, names = np.random.default_rng(9), [f"f{n}" for n in range(40)]
    frame = FEW.with_columns(**{name: random.random(120) for name in names})
    result = check(frame, {name: on(pl.Series(random.permutation(120) < 6), None, col(name)) for name in names})
    found = [result.feature(name).unconfirmed for name in names]
    assert {one.requests for one in found} == {6}
    assert sum(bool(one.where or one.onset) for one in found) <= 4
