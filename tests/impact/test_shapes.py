"""The same requests, stored and paired in other ways, cost the same."""

import datetime as dt

import numpy as np
import polars as pl
import pytest

from tests.impact.shop import check, mrr, offline_side, ranker, spoilt

OFFLINE = offline_side(requests=60)
SERVING = spoilt(OFFLINE, quality=0.4)
START = dt.datetime(2026, 3, 1, tzinfo=dt.UTC)


def assert_costs(result, feature="quality", truth=OFFLINE):
    expected = mrr(SERVING, truth) - mrr(OFFLINE, truth)
    assert result.impact.metrics["mrr"].gap == pytest.approx(expected)
    assert result.feature(feature).impact.effect == pytest.approx(expected)


def test_retries_and_null_keys_change_nothing():
    serving = pl.concat([SERVING, SERVING.head(50), SERVING.head(3).with_columns(item=pl.lit(None, pl.Int64))])
    assert_costs(check(serving, pl.concat([OFFLINE, OFFLINE.tail(9)])))


def test_ambiguous_and_fallback_requests_are_on_neither_side():
    serving = pl.concat([SERVING, SERVING.filter(req=0).with_columns(price=0.0)])
    result = check(serving, OFFLINE, fallback="req = 1")
    assert_costs(result, truth=OFFLINE.filter(pl.col("req") > 1))
    assert result.impact.population_effect == 0


def test_a_log_of_text():
    assert_costs(check(SERVING.cast(pl.String), OFFLINE))


def test_rows_paired_by_nearest_time():
    def by_time(frame, late):
        moment = START + pl.duration(minutes=pl.col("req"), milliseconds=late)
        return frame.with_columns(user=pl.col("req") % 7, ts=moment).drop("req")

    sides = by_time(SERVING, 40), by_time(OFFLINE, 0)
    assert_costs(check(*sides, {"group": "user,ts"}, key="user,item", time="ts", match_within="1s"))


def test_awkward_and_nested_inputs():
    def reshaped(frame):
        vector = pl.concat_list("quality", "fit")
        return frame.with_columns(
            vector.alias('a "b"*'), draw=pl.struct("price"), request=START + pl.duration(days=pl.col("item"))
        ).drop("quality", "fit", "price")

    def model(frame):
        assert frame["request"].dt.year.eq(2026).all()
        quality, fit = np.stack(frame['a "b"*']).T
        return ranker(frame.assign(quality=quality, fit=fit, price=frame["draw.price"]))

    assert_costs(check(reshaped(SERVING), reshaped(OFFLINE), {"model": model}), feature='a "b"*')


def test_variants_that_offline_names_too():
    arm = pl.when(pl.col("req") % 2 == 0).then(pl.lit("a")).otherwise(pl.lit("b"))
    result = check(SERVING.with_columns(arm=arm), OFFLINE.with_columns(arm=arm), variant="arm")
    assert_costs(result)
    assert [(v.variant, v.evaluated, v.population_effect) for v in result.impact.variants] == [
        ("a", 30, 0),
        ("b", 30, 0),
    ]


def test_a_classifier_whose_requests_are_few_and_huge_is_sampled_by_row():
    def by_shop(frame):
        return frame.with_columns(shop=pl.col("req") % 2)

    rules = {"task": "classification", "group": "shop", "max_rows": 100}
    assert 90 <= check(by_shop(SERVING), by_shop(OFFLINE), rules).impact.evaluated <= 100
