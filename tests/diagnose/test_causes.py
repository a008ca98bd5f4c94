"""Each cause is named with its parameter, and what only resembles it is not."""

from unittest.mock import patch

import numpy as np
import polars as pl
import pytest
from polars import col, lit

import skewcheck
from tests.diagnose.shop import after, check, day, kinds, on, some
from tests.support import check_sql

FRAME = day()
ROWS = FRAME.height
RANDOM = np.random.default_rng(1)
price, views, category, flag, score, ts = map(col, ["price", "views", "category", "flag", "score_a", "ts"])
stamp = ts.dt.replace_time_zone(None)
LISTS = pl.Series([RANDOM.permutation(50)[: RANDOM.integers(4, 9)].tolist() for _ in range(ROWS)])
VECTORS = RANDOM.normal(size=(ROWS, 8))
CODES = category.rank("dense").cast(pl.Int64)
SKEWED = on(col("request") % 3 > 0, lit("Toys"), category)
GAPS = pl.Series(RANDOM.random(ROWS) < 0.3)


def noise(size=1.0):
    return pl.Series(RANDOM.normal(0, size, ROWS))


def vectors(matrix):
    return pl.Series(matrix).arr.to_list()


def in_slots(slots, values):
    return vectors(np.where(np.isin(np.arange(8), list(slots)), values, VECTORS))


def local(zone):
    return ts.dt.convert_time_zone(zone).dt.replace_time_zone(None)


# Name: offline, serving on three requests in ten, the cause, and what is fitted.
CASES = {
    "null": (price, lit(None), "missing", {}),
    "ttl": (on(GAPS, None, price), price + noise(), "expired", {}),
    "zero": (price, lit(0.0), "default", {"value": 0, "side": "serving"}),
    "zero_count": (views, lit(0), "default", {"value": 0}),
    "mean": (score, lit(0.0123), "default", {"value": 0.0123}),
    "unknown": (category, lit("unknown"), "default", {"value": "unknown"}),
    "imputed": (on(GAPS, None, price), on(GAPS, -1.0, price), "default", {"value": -1}),
    "imputed_offline": (on(GAPS, 0.0, price), on(GAPS, None, price), "default", {"side": "offline"}),
    "median_offline": (on(GAPS, 21.37, price * 1.07), on(GAPS, None, price * 1.07), "default", {"side": "offline"}),
    "any_offline": (on(GAPS, 123.4, price * 1.3), on(GAPS, None, price * 1.3), "default", {"value": 123.4}),
    "mode_offline": (on(GAPS, lit("Toys"), SKEWED), on(GAPS, None, SKEWED), "default", {"value": "Toys"}),
    "mode_served": (on(GAPS, None, SKEWED + "!"), on(GAPS, lit("Toys!"), SKEWED + "!"), "default", {"side": "serving"}),
    "empty_list": (LISTS, lit([], pl.List(pl.Int64)), "default", {"value": "[]"}),
    "cents": (price, price * 100, "scale", {"factor": 100}),
    "cents_float32": (price * 1.1, (price * 110).cast(pl.Float32), "scale", {"factor": 100}),
    "whole_seconds": (price * 1000, price.floor(), "scale", {"factor": 0.001}),
    "doubled_count": (views, views * 2, "scale", {"factor": 2}),
    "taxed": (price, (price * 1.2).round(2), "scale", {"factor": 1.2}),
    "whole_euros": (price * 30, (price * 30 * 1.1734).round(), "scale", {"factor": pytest.approx(1.1734, rel=1e-3)}),
    "taxed_and_shipped": (price, (price * 1.2 + 5).round(2), "transform", {}),
    "magnitude": (score * 5, (score * 5).abs(), "transform", {"summary": "Serving is abs(offline)"}),
    "wrapped": (views * 7 + 3, (views * 7 + 3) % 24, "transform", {"summary": "Serving is offline modulo 24"}),
    "own_event": (score**2, score**2 + price, "transform", {"column": "price", "side": "serving"}),
    "smaller": (col("user") % 40, pl.min_horizontal(col("user") % 40, views), "transform", {"column": "views"}),
    "json": (
        '{"a": ' + views.cast(pl.String) + ', "b": 1}',
        '{"b":1,"a":' + views.cast(pl.String) + "}",
        "text_format",
        {},
    ),
    "double_offline": (
        (long_id := col("request") * 14 + 2**61 + 1).cast(pl.Float64).cast(pl.Int64),
        long_id,
        "precision",
        {"side": "offline"},
    ),
    "slot_in_cents": (vectors(VECTORS), in_slots([2], VECTORS * 100), "scale", {"slots": [2], "factor": 100}),
    "slot_capped": (vectors(VECTORS), in_slots([0], VECTORS.clip(None, 0.5)), "clipped", {"slots": [0], "value": 0.5}),
    "slot_noisy": (vectors(VECTORS), in_slots([5], VECTORS[::-1]), "unexplained", {"slots": [5]}),
    "slots_zeroed": (vectors(VECTORS), in_slots(range(2, 8), 0), "default", {"slots": [2, 3, 4, 5, 6, 7]}),
    "slots_swapped": (vectors(VECTORS), vectors(VECTORS[:, [0, 4, 2, 3, 1, 5, 6, 7]]), "swapped", {"slots": [1, 4]}),
    "slots_nan": (vectors(VECTORS), vectors(np.where(VECTORS > 1.5, np.nan, VECTORS)), "missing", {}),
    "negated_count": (views * 3, views * -3, "scale", {"factor": -1}),
    "sign": (score, -score, "scale", {"factor": -1}),
    "by_one": (views, views + 1, "offset", {"offset": 1}),
    "kelvin": (score, score + 273.15, "offset", {"offset": 273.15}),
    "late_clock": (stamp, stamp + pl.duration(seconds=90), "offset", {"offset": 90}),
    "india": (stamp, local("Asia/Kolkata"), "timezone", {"offset": 19800}),
    "epoch": (ts.dt.epoch("s"), ts.dt.epoch("s") - 18000, "timezone", {"offset": -18000}),
    "clock": (ts.dt.hour(), local("Asia/Tokyo").dt.hour(), "timezone", {"offset": 32400}),
    "date": (ts.dt.date(), local("America/New_York").dt.date(), "timezone", {"offset": -86400}),
    "weekday": (ts.dt.weekday(), local("Asia/Tokyo").dt.weekday(), "timezone", {"offset": 86400}),
    "two_places": (score, score.round(2), "precision", {"step": 0.01, "side": "serving"}),
    "rounded_offline": (score.round(1), score, "precision", {"step": 0.1, "side": "offline"}),
    "as_integer": (price, price.floor(), "precision", {"step": 1}),
    "half": (score, pl.Series(FRAME["score_a"].to_numpy().astype(np.float16).astype(float)), "precision", {}),
    "to_the_hour": (stamp, stamp.dt.truncate("1h"), "precision", {"step": 3600}),
    "big_id": (id_ := col("request") * 7 + 2**60, id_.cast(pl.Float64).cast(pl.Int64), "precision", {}),
    "varchar": (category, category.str.head(6), "precision", {"length": 6}),
    "cap": (price, price.clip(None, 40), "clipped", {"value": 40}),
    "relu": (score, score.clip(0), "clipped", {"value": 0}),
    "fahrenheit": (score, score * 1.8 + 32, "transform", {"factor": 1.8, "offset": 32}),
    "logged": (price, price.log1p(), "transform", {"summary": "Serving is ln(1 + offline)"}),
    "logged_offline": (price.log10(), price * 1.0, "swapped", {"column": "price"}),
    "squashed": (score, score.tanh(), "transform", {}),
    "lower": (category, category.str.to_lowercase(), "text_format", {"headline": "differs in case"}),
    "snake": (category, category.str.replace(" ", "_"), "text_format", {}),
    "decomposed": (category, category.str.normalize("NFD"), "text_format", {"headline": "differs in Unicode form"}),
    "renamed": (category, "c" + CODES.cast(pl.String), "recoded", {}),
    "encoder": (CODES, CODES.replace([1, 2, 3, 4, 5], [3, 5, 4, 1, 2]), "recoded", {}),
    "neighbour": (score * 3, price, "swapped", {"column": "price"}),
    "reversed": (price, price.reverse().over("request"), "misaligned", {}),
    "reversed_text": (category, category.reverse().over("request"), "misaligned", {}),
    "lossy": (views, pl.Series(RANDOM.binomial(FRAME["views"], 0.7)), "window", {}),
    "sorted": (LISTS, LISTS.list.sort(), "list_order", {}),
    "last_three": (LISTS, LISTS.list.tail(3), "list_truncated", {"length": 3, "side": "serving"}),
    "retrained": (vectors(VECTORS), vectors(VECTORS + RANDOM.normal(size=(ROWS, 8))), "embedding", {}),
    "unit": (vectors(VECTORS), vectors(VECTORS / np.linalg.norm(VECTORS, axis=1)[:, None]), "transform", {}),
    "short_vector": (vectors(VECTORS), vectors(VECTORS.round(2)), "precision", {"step": 0.01}),
    "long_vector": (vectors(VECTORS), vectors(VECTORS * 3), "scale", {"factor": 3}),
    # These have no cause, and each resembles one by chance.
    "jitter": (price, price * (1 + noise(0.001)), "unexplained", {}),
    "discounted": (price, price * pl.Series(RANDOM.uniform(0.7, 0.98, ROWS)), "unexplained", {}),
    "other_buckets": ((price // 10).clip(0, 4), (price // 11).clip(0, 4), "unexplained", {}),
    "jittered_count": (views, views + noise().round().cast(pl.Int64), "unexplained", {}),
    "jittered_whole": (views * 1.0, views + noise(0.1), "unexplained", {}),
    "shuffled_count": (views, views.shuffle(1), "unexplained", {}),
    "shuffled_sparse": (views // 12, (views // 12).shuffle(1), "unexplained", {}),
    "shuffled_text": (category, category.shuffle(1), "unexplained", {}),
    "unset_flag": (flag, lit(False), "unexplained", {"headline": "is false in serving but true offline"}),
    "dense_rank": (views.rank("min").over("request"), views.rank("dense").over("request"), "unexplained", {}),
    "other_rank": (price.rank().over("request"), score.rank().over("request"), "unexplained", {}),
    "least": (even := col("request") % 50, even.clip(None, even.shuffle(2)), "unexplained", {}),
    "avg_7d": (price * 3.3, price * 3.3 * pl.Series(RANDOM.uniform(0.7, 0.98, ROWS)), "unexplained", {}),
    "flipped": (flag, ~flag, "unexplained", {}),
    "other_lists": (LISTS, LISTS.shuffle(1), "unexplained", {}),
    "random_time": (stamp, stamp.shuffle(1), "unexplained", {}),
}
# Several cases share their offline values, and would be right to say that they hold each other's.
SEPARATE = ["rounded_offline", "imputed_offline", "whole_seconds", "shuffled_sparse"]


@pytest.fixture(scope="module")
def planted():
    def run(names):
        frame = FRAME.with_columns(**{name: CASES[name][0] for name in names})
        frame = frame.drop(*["score_a"] * (names == SEPARATE), strict=False).with_columns(
            **{f"_{name}": FRAME.select(on(some(), CASES[name][1], CASES[name][0])).to_series() for name in names}
        )
        if names == SEPARATE:
            frame = frame.drop("price")
        # Most of these columns are functions of each other, and would be right to inherit each other's faults.
        with patch("skewcheck.diagnose.step.find_inheritance", return_value={}):
            return check(frame, {name: col(f"_{name}") for name in names}, ignore=["_*"]).features

    together = [name for name in CASES if name not in SEPARATE]
    return {feature.name: feature for feature in [*run(together), *run(SEPARATE)] if feature.mismatches}


@pytest.mark.parametrize("name", CASES)
def test_a_planted_fault_gets_its_cause(planted, name):
    _, _, kind, fitted = CASES[name]
    feature = planted[name]
    cause = feature.causes[0]
    expected = ["unexplained", "expired"] if name == "ttl" else [kind]
    assert kinds(feature) == expected
    assert {field: getattr(cause, field) for field in fitted} == fitted
    assert sum(cause.share for cause in feature.causes) == pytest.approx(1)
    assert cause.advice
    assert all(example.offline != example.serving for example in cause.examples) and cause.examples


def test_uniform_faults_have_no_slice_or_onset(planted):
    assert [(name, f.slices, f.onset) for name, f in planted.items() if f.slices or f.onset or f.ended] == []


def test_the_cosine_is_that_of_the_vectors(planted):
    assert planted["retrained"].causes[0].cosine == pytest.approx(2**-0.5, abs=0.06)


def test_two_faults_share_the_mismatches():
    feature = check(FRAME, {"price": on(some(0.1), None, on(some(0.4), price * 100, price))}).feature("price")
    assert kinds(feature) == ["scale", "missing"]
    assert feature.causes[1].share == pytest.approx(feature.missing_in_serving / feature.mismatches)


def test_tiny_values_and_zeros_are_not_multiples_of_a_large_step():
    frame = FRAME.with_columns(price=price / 1000)
    feature = check(frame, {"price": on(some(0.4), 0, on(some(0.5), price / 1000, price))}).feature("price")
    assert kinds(feature) == ["default", "scale"]


def test_one_segments_own_value_going_missing_is_no_offline_default():
    frame = FRAME.with_columns(language=col("country").str.to_lowercase())
    served = {"language": on(col("country") == "JP", None, col("language"))}
    assert kinds(check(frame, served).feature("language")) == ["missing"]


def test_a_flag_that_is_always_the_opposite_is_recoded():
    assert kinds(check(FRAME, {"flag": on(col("platform") == "ios", ~flag, flag)}).feature("flag")) == ["recoded"]


def test_a_flag_that_one_platform_never_sets_is_a_default():
    assert kinds(check(FRAME, {"flag": on(col("platform") == "ios", False, flag)}).feature("flag")) == ["default"]


def test_one_users_own_value_going_missing_is_no_offline_default():
    frame = FRAME.with_columns(user=on(some(0.1), 7, col("user"))).with_columns(age=col("user") * 0.37)
    assert kinds(check(frame, {"age": on(col("user") == 7, None, col("age"))}).feature("age")) == ["missing"]


def test_faults_that_need_every_row_or_the_clock_are_named():
    weekday, code, word = ts.dt.weekday(), col("code"), col("word")
    frame = day(700, 2, days=9).with_columns(
        is_dear=price > 20,
        weekday=weekday,
        next_weekday=weekday,
        code=(col("request") % 7).replace({2: 7}),
        word=on(flag, 1, 2 + col("request") % 200),
        idle_days=views,
    )
    served = {
        "is_dear": price > 30,
        "weekday": weekday % 7,
        "next_weekday": weekday % 7 + 1,
        "code": code - (code > 2),
        "word": word.replace({1: 9999}),
        "idle_days": on(views == 0, 1 + col("request") % 60, views),
    }
    result = check(frame, served)
    assert {name: kinds(result.feature(name))[:1] for name in served} == {
        "is_dear": ["threshold"],
        "weekday": ["recoded"],
        "next_weekday": ["recoded"],
        "code": ["recoded"],
        "word": ["default"],
        "idle_days": ["unexplained"],
    }
    assert (result.feature("is_dear").causes[0].column, result.feature("weekday").onset) == ("price", None)


def test_counts_are_not_labels_hours_or_dates():
    user, lost = col("user") % 12, after(15) & some(0.5)
    frame = FRAME.with_columns(user=user, stock=user * 9, seen=(views > 14).cast(pl.Int64), clicks_last_hour=views % 9)
    served = {
        "stock": user * 9 + user * 5 % 7 - 3,
        "seen": on(lost, 0, col("seen")),
        "clicks_last_hour": col("clicks_last_hour") + 1,
    }
    result = check(frame, served)
    assert [kinds(result.feature(name)) for name in served] == [["unexplained"], ["unexplained"], ["offset"]]


def test_a_twelve_hour_clock_is_no_time_zone_and_a_day_of_the_month_no_weekday():
    frame = day(300, 1, days=3).with_columns(hour=ts.dt.hour(), day=ts.dt.day())
    result = check(frame, {"hour": col("hour") % 12, "day": col("day") - 1})
    assert [kinds(result.feature(name)) for name in ("hour", "day")] == [["offset"], ["offset"]]


def test_a_median_in_place_of_a_mean_has_no_cause():
    delays = np.random.default_rng(4).exponential(12, (ROWS, 9)).round() - 8
    frame = FRAME.with_columns(delay=delays.mean(axis=1))
    assert kinds(check(frame, {"delay": pl.Series(np.median(delays, axis=1))}).feature("delay")) == ["unexplained"]


def test_two_slots_each_get_their_cause():
    served = VECTORS * [1, 1, 60, 1, 1, 1, 1, 1] + [0, 0, 0, 0, 0, 0, 3, 0]
    causes = check(FRAME.with_columns(v=vectors(VECTORS)), {"v": vectors(served)}).feature("v").causes
    assert sorted((cause.slots, cause.kind) for cause in causes) == [([2], "scale"), ([6], "offset")]
    assert sum(cause.share for cause in causes) == pytest.approx(1)


def test_a_zone_is_named_across_daylight_saving():
    frame = day(days=20).with_columns(seen=stamp)
    (cause,) = check(frame, {"seen": local("America/Chicago")}).feature("seen").causes
    assert (cause.kind, cause.zone, cause.share) == ("timezone", "America/Chicago", 1)


def test_text_among_numbers_is_a_default_and_not_missing():
    result = check_sql(
        "select i id, if(i % 3 = 0, 'unknown', i::text) x from range(60) t(i)", "select i id, i x from range(60) t(i)"
    )
    assert (kinds(result.feature("x")), result.feature("x").causes[0].value) == (["default"], "unknown")


def test_three_rows_are_enough_for_an_exact_factor():
    assert kinds(check_sql("from x([150, 275, 990])", "from x([1.5, 2.75, 9.9])").feature("x")) == ["scale"]


def test_a_ratio_too_small_to_hold_is_no_factor():
    result = check_sql("from x([5e-324, 5e-324, 0, 0])", "from x([1.0, 1.0, 2.0, 3.0])")
    assert "scale" not in kinds(result.feature("x"))


def test_one_pair_is_no_rule():
    assert kinds(check_sql("from x([7, 2, 3])", "from x([4, 2, 3])").feature("x")) == ["unexplained"]


BALANCE = day(3000, 1).with_columns(balance=col("score_a").cum_sum().over("user") + 100)


def test_a_value_that_stops_changing_is_frozen():
    held = on(after(14), None, col("balance")).forward_fill().over("user").fill_null(col("balance"))
    feature = check(BALANCE, {"balance": held}).feature("balance")
    assert kinds(feature) == ["frozen"]
    assert (feature.causes[0].since.hour, feature.onset.hour) == (14, 14)


def test_a_snapshot_of_the_last_values_is_offlines_fault():
    frame = BALANCE.with_columns(balance=col("balance").last().over("user"))
    (cause,) = check(frame, {"balance": BALANCE["balance"]}).feature("balance").causes
    assert (cause.kind, cause.side) == ("frozen", "offline")


def test_a_count_that_is_kept_when_its_window_empties_is_stale():
    count = pl.Series(np.random.default_rng(6).poisson(1.2, BALANCE.height))
    served = on(col("n") == 0, None, col("n")).forward_fill().over("user").fill_null(0)
    assert kinds(check(BALANCE.with_columns(n=count), {"n": served}).feature("n")) == ["stale"]


def test_a_count_that_gets_its_events_in_batches_is_stale_and_no_window():
    frame = day(3000, 1).with_columns(user=col("user") % 40, bought=(col("luck") < 0.2) * (1 + col("views")))
    frame = frame.with_columns(units_7d=(col("bought").cum_sum().over("user") + col("user") * 9))
    batch = col("units_7d").first().over("user", ts.dt.truncate("3h"))
    assert kinds(check(frame.drop("bought"), {"units_7d": batch}).feature("units_7d")) == ["stale"]


def test_a_count_that_recovers_from_a_restart_and_a_maximum_over_a_longer_window_are_not_stale():
    def last(values, rows):
        return values.rolling_sum(rows, min_samples=1).over("user")

    bought = (col("luck") < 0.4).cast(pl.Int64)
    frame = day(3000, 1).with_columns(user=col("user") % 100)
    frame = frame.with_columns(orders=last(bought, 12), dearest=price.rolling_max(4, min_samples=1).over("user"))
    served = {"orders": last(bought * after(8), 12), "dearest": price.rolling_max(6, min_samples=1).over("user")}
    result = check(
        frame.with_columns(**{f"_{n}": v for n, v in served.items()}).filter(after(8)),
        {n: col(f"_{n}") for n in served},
        ignore=["_*"],
    )
    assert not {"stale"} & {*kinds(result.feature("orders")), *kinds(result.feature("dearest"))}


def test_a_groups_mean_in_place_of_a_value_is_not_frozen():
    served = on(some(), price.mean().over(col("user") % 12), price)
    assert "frozen" not in kinds(check(FRAME, {"price": served}).feature("price"))


@pytest.mark.parametrize(("offline", "serving"), [(2, 1), (1, 0), (7, 0)])
def test_one_days_weekday_from_another_origin_is_no_default(offline, serving):
    (cause,) = check(FRAME.with_columns(weekday=offline), {"weekday": serving}).feature("weekday").causes
    assert (cause.kind, "One offline value is always served as one other" in cause.summary) == ("unexplained", True)


@pytest.mark.parametrize("name", ["spend_7d", "x"])
def test_a_busy_sum_over_a_shorter_window_is_known_by_its_name_or_its_course(name):
    values = price if name != "x" else (col("user") + 1) * (50 + score)
    served = col(name) * pl.Series(np.random.default_rng(2).uniform(0.4, 0.6, ROWS))
    assert kinds(check(FRAME.with_columns(**{name: values}), {name: served}).feature(name)) == ["window"]


def test_an_earlier_value_is_stale_even_without_a_history():
    late = col("balance").shift().over("user").fill_null(col("balance"))
    (cause,) = check(BALANCE.drop("score_a"), {"balance": late}).feature("balance").causes
    assert (cause.kind, cause.lag_seconds) == ("stale", None)
    assert "`as_of`" in cause.advice


def test_small_counts_that_were_seen_before_are_not_stale():
    frame = day(3000, 1).with_columns(orders=pl.int_range(pl.len()).over("user"))
    (cause,) = check(frame, {"orders": pl.Series(RANDOM.binomial(frame["orders"], 0.6))}).feature("orders").causes
    assert cause.kind == "window"
    assert "a delay is tested too" in cause.advice


def test_a_late_running_total_is_not_called_a_window():
    frame = day(3000, 1).with_columns(orders=pl.int_range(pl.len()).over("user"))
    asked = frame.with_columns(then=ts - pl.duration(hours=2))
    late = asked.join_asof(frame, left_on="then", right_on="ts", by="user", check_sortedness=False)["orders_right"]
    feature = check(frame, {"orders": (late + 1).fill_null(0)}).feature("orders")
    assert set(kinds(feature)) <= {"unexplained", "stale"}


def test_counts_that_mostly_fall_to_zero_are_not_rounded_or_defaulted():
    orders = RANDOM.negative_binomial(0.5, 0.3, ROWS)
    frame = FRAME.with_columns(orders=orders)
    assert kinds(check(frame, {"orders": pl.Series(RANDOM.binomial(orders, 0.3))}).feature("orders")) == ["window"]


@pytest.mark.slow
def test_a_history_gives_the_lag():
    history = BALANCE.select("user", "balance", valid_from=ts).unique(["user", "valid_from"])
    asked = BALANCE.select("request", "user", "ts", then=ts - pl.duration(hours=3))
    serving = asked.join_asof(
        history.sort("valid_from"), left_on="then", right_on="valid_from", by="user", check_sortedness=False
    )
    history.write_parquet("history.parquet")
    offline = {"path": "history.parquet", "as_of": {"time": "valid_from", "by": ["user"]}}
    result = skewcheck.check(serving.drop("then", "valid_from"), offline, key="request", time="ts", entities="user")
    feature = result.feature("balance")
    assert (kinds(feature), feature.causes[0].lag_seconds) == (["stale"], 3 * 3600)
    assert max(feature.lag_curve, key=lambda point: point.match_rate).lag_seconds == 3 * 3600


def late_by_three_hours(frame, name, rows):
    history = frame.select("user", name, valid_from=ts).unique(["user", "valid_from"], keep="last").sort("valid_from")

    def as_of(time):
        asked = frame.select("user", at=time)
        return asked.join_asof(history, left_on="at", right_on="valid_from", by="user", check_sortedness=False)[name]

    served = on(rows, as_of(ts - pl.duration(hours=3)), as_of(ts)).alias(name)
    serving = frame.select("request", "user", "ts", "platform", served).filter(after(8))
    offline = {"frame": history, "as_of": {"time": "valid_from", "by": ["user"]}}
    return skewcheck.check(serving, offline, key="request", time="ts", entities="user").feature(name)


@pytest.mark.slow
def test_a_stale_segment_is_found_among_the_rows_whose_value_moved():
    # Most traffic, so the rest is small, and is right no more often than a quiet user is.
    frame = BALANCE.with_columns(platform=on(col("user") < 280, lit("web"), lit("tv")))
    feature = late_by_three_hours(frame, "balance", col("platform") == "web")
    assert (kinds(feature), [found.where for found in feature.slices]) == (["stale"], [{"platform": "web"}])


@pytest.mark.slow
def test_a_flag_that_is_set_late_is_stale_and_no_default():
    frame = day(6000, 1).with_columns(has_bought=(col("luck") < 0.08).cum_max().over("user"))
    feature = late_by_three_hours(frame, "has_bought", lit(True))
    assert (kinds(feature), feature.causes[0].lag_seconds) == (["stale"], 3 * 3600)


def labelled(frame, served):
    frame = frame.with_columns(score=0.5)
    return check(frame, served, impact={"label": "bought", "score": "score"}).feature("views")


@pytest.mark.slow
def test_a_count_that_takes_in_the_label_is_a_leak():
    frame = FRAME.with_columns(bought=flag.cast(pl.Int64), views=views + flag).drop("flag")
    assert kinds(labelled(frame, {"views": views - col("bought")})) == ["leak"]


def test_a_sum_that_takes_in_the_labelled_purchase_is_a_leak():
    frame = FRAME.with_columns(bought=flag.cast(pl.Int64), views=views + flag * price).drop("flag")
    assert kinds(labelled(frame, {"views": FRAME["views"]})) == ["leak"]


@pytest.mark.slow
@pytest.mark.parametrize(("of_buyers", "of_others"), [(0.2, 0.06), (0.4, 0.12), (0.012, 0)])
def test_a_leak_too_weak_to_confirm_is_suspected_and_not_given_another_name(of_buyers, of_others):
    later = pl.Series(np.random.default_rng(3).random(ROWS)) < on(flag, of_buyers, of_others)
    frame = FRAME.with_columns(bought=flag.cast(pl.Int64), later=later, views=views + later).drop("flag")
    (cause,) = labelled(frame.drop("later"), {"views": frame["views"] - frame["later"]}).causes
    assert (cause.kind, "may leak the label" in cause.advice) == ("unexplained", True)


@pytest.mark.slow
@pytest.mark.parametrize("served", [lit(0), views + noise(3).round(), pl.Series(RANDOM.binomial(FRAME["views"], 0.8))])
def test_a_fault_in_a_feature_that_predicts_the_label_is_no_leak(served):
    frame = FRAME.with_columns(bought=(views + noise(2) > 8).cast(pl.Int64))
    assert "leak" not in kinds(labelled(frame, {"views": served}))


def test_an_absent_feature_names_the_log_column_with_its_values():
    offline = FRAME.select("request", "item", "price", "views", "category", rare=views > 30)
    serving = FRAME.select("request", "item", "category", cost=price, other=views.shuffle(0), never=False)
    result = skewcheck.check(serving, offline, key=["request", "item"])
    assert [result.feature(name).causes[0].column for name in ("price", "views", "rare")] == ["cost", None, None]
    assert "rename: {cost: price}" in result.feature("price").causes[0].advice


def test_a_feast_log_explains_its_own_values():
    status = on(some(0.1), 3, on(some(0.3), 4, 1))
    served = on(some(0.1), None, on(some(0.3), price + noise(), price))
    logged = {"price": served, "price__status": status, "price__timestamp": ts - pl.duration(days=2)}
    feature = check(FRAME, logged).feature("price")
    assert (kinds(feature), feature.slices) == (["stale", "missing"], [])
    assert "2 days old" in feature.causes[0].summary and "did not find" in feature.causes[1].summary
