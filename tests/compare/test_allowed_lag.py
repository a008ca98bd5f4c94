"""`max_lag` against a plain search of each entity's history."""

from pathlib import Path

import numpy as np
import polars as pl
import pytest

import skewcheck
from skewcheck.report.terminal import summary_text

START, LAG, USERS = 1772323200, 900, 5
RANDOM = np.random.default_rng(3)
# Each user's level jumps about once a minute.
CHANGES = [np.sort(RANDOM.choice(7200, 120, replace=False)) + START for _ in range(USERS)]
LEVELS = RANDOM.normal(10, 3, (USERS, 120))
HISTORY = pl.DataFrame(
    {"user": np.repeat(np.arange(USERS), 120), "since": np.concatenate(CHANGES), "level": LEVELS.ravel()}
).with_columns(pl.from_epoch("since"))
USER, TIME = RANDOM.integers(0, USERS, 200), START + 3000 + RANDOM.choice(4000, 200, replace=False)
LATEST = """select r.id, r.ts, r.user, arg_max(h.level, h.since) as level from requests r
    left join history h on h.user = r.user and h.since <= r.ts group by all"""
pytestmark = pytest.mark.slow


@pytest.fixture
def way():
    """The lag is searched in the engine whichever comparer is used, so one is enough."""


def level_at(times, max_age=np.inf):
    last = [np.searchsorted(CHANGES[user], time, "right") - 1 for user, time in zip(USER, times, strict=True)]
    ages = times - np.array([CHANGES[user][at] for user, at in zip(USER, last, strict=True)])
    return np.where(ages <= max_age, LEVELS[USER, last], np.nan)


def checked(served, offline, key="id"):
    log = pl.DataFrame({"id": np.arange(200), "user": USER, "ts": TIME, "level": served})
    rules = {"key": key, "time": "ts", "entities": "user", "features": {"level": {"max_lag": "15m"}}}
    return skewcheck.check(log.with_columns(pl.from_epoch("ts")), offline, **rules)


def as_of(**more):
    return {"frame": HISTORY, "as_of": {"time": "since", "by": "user"} | more}


def by_sql(query=LATEST):
    Path("features.sql").write_text(query)
    return {"sql": "features.sql", "tables": {"history": HISTORY}}


@pytest.mark.parametrize("offline", [as_of, by_sql])
def test_a_fall_back_to_the_mean_is_not_excused_but_a_steady_lag_is(offline):
    fallen = np.arange(200) % 10 == 0
    result = checked(np.where(fallen, LEVELS.mean(), level_at(TIME - 600)), offline())
    assert (result.feature("level").mismatches, result.feature("level").within_lag) == (20, 180)
    assert "Excused by `max_lag`: 90% of level." in " ".join(summary_text(result).split())


@pytest.mark.parametrize(("max_age", "key"), [(None, "id"), (150, "id"), (None, "id,ts")])
def test_with_a_history_exactly_the_values_within_the_lag_are_excused(max_age, key):
    age = max_age or np.inf
    served = level_at(TIME - np.random.default_rng(0).integers(0, 2 * LAG, 200), age)
    served[::17] = np.nan
    # Changes and expiries are on whole seconds, so half seconds see every value.
    earlier = np.array([level_at(TIME - half / 2, age) for half in range(2 * LAG + 1)])
    was_right = (earlier == served) | (np.isnan(earlier) & np.isnan(served))
    feature = checked(served, as_of(max_age=max_age and f"{max_age}s"), key).feature("level")
    assert feature.mismatches == (~was_right.any(axis=0)).sum() > 50
    assert feature.within_lag == (was_right.any(axis=0) & ~was_right[0]).sum() > 50


@pytest.mark.parametrize("key", ["id", "id,ts"])
def test_a_number_that_moves_smoothly_is_excused_between_the_moments_tried(key):
    lags = np.random.default_rng(0).uniform(5, LAG, 200) + LAG * (np.arange(200) >= 150)
    age = by_sql(f"select id, ts, epoch(ts) - {START} + 0.5 as level from requests")
    feature = checked(TIME - START + 0.5 - lags, age, key).feature("level")
    assert (feature.mismatches, feature.within_lag) == (50, 150)


def test_text_that_was_right_only_between_the_round_lags_is_excused():
    page = "'page ' || cast(floor(epoch(ts) / 10) as bigint)"
    served = [f"page {time // 10}" for time in TIME - 35]
    feature = checked(served, by_sql(f"select id, {page} as level from requests")).feature("level")
    assert (feature.mismatches, feature.within_lag) == (0, 200)


@pytest.mark.parametrize(
    ("term", "added"),
    [("id % 7", np.arange(200) % 7), ("cast(count(*) over (partition by user) > 100 as int)", 0)],
    ids=["reads the id", "counts the requests"],
)
def test_a_query_that_would_notice_copies_of_a_request_is_run_for_one_lag_at_a_time(term, added):
    query = f"select id, level + {term} as level from ({LATEST})"
    fallen = np.arange(200) % 10 == 0
    feature = checked(np.where(fallen, -1, level_at(TIME - 600) + added), by_sql(query)).feature("level")
    assert (feature.mismatches, feature.within_lag) == (20, 180)


def test_a_feature_that_is_wholly_excused_keeps_its_share_of_missing_values():
    offline, served = level_at(TIME, 60), level_at(TIME - 600, 60)
    feature = checked(served, as_of(max_age="60s")).feature("level")
    assert (feature.mismatches, feature.within_lag) == (0, (np.nan_to_num(offline) != np.nan_to_num(served)).sum())
    assert feature.distribution.missing_rate_offline == pytest.approx(np.isnan(offline).mean())


def checked_saw(wrong_share, late_share, **rules):
    """A saw's value a few minutes ago is often outside the range between its values at the two ends of the lag."""
    random, rows = np.random.default_rng(1), 4000
    times, fate = START + random.choice(10**6, rows, replace=False), random.random(rows)
    is_wrong, is_late = fate < wrong_share, fate > 1 - late_share
    served = (times - is_late * 60 * random.integers(1, 16, rows)) // 60 % 20 + 0.5 * is_wrong
    log = pl.DataFrame({"id": np.arange(rows), "ts": times, "saw": served}).with_columns(pl.from_epoch("ts"))
    offline = by_sql("select id, floor(epoch(ts) / 60) % 20 as saw from requests")
    result = skewcheck.check(log, offline, key="id", time="ts", features={"saw": {"max_lag": "15m", **rules}})
    return result, is_wrong.sum(), is_late.sum()


@pytest.mark.parametrize(("wrong_share", "late_share"), [(0.6, 0.3), (0.1, 0.9), (0.9, 0)])
def test_a_lag_is_still_excused_among_the_many_mismatches_of_a_bug(wrong_share, late_share):
    result, wrong, late = checked_saw(wrong_share, late_share)
    assert (result.feature("saw").mismatches, result.feature("saw").within_lag) == (wrong, late)


def test_a_count_that_was_not_searched_in_full_says_how_far_it_can_be_off():
    result, wrong, late = checked_saw(0.9, 0.005)
    feature = result.feature("saw")
    assert feature.mismatches - feature.lag_unsearched.excusable <= wrong < feature.mismatches
    assert feature.lag_unsearched.excusable < 0.06 * wrong < feature.lag_unsearched.mismatches < wrong + late
    assert "searched on only a sample of saw, whose mismatches may be" in " ".join(summary_text(result).split())


def test_mismatches_that_could_decide_the_verdict_are_all_searched():
    """All together are over twice the limit, but neither kind of them is alone."""
    result, wrong, late = checked_saw(0.9, 0.005, max_mismatch_rate=0.4)
    feature = result.feature("saw")
    assert (feature.mismatches, feature.within_lag, feature.lag_unsearched) == (wrong, late, None)
