"""The offline side from the user's SQL or from histories, the lag sweep, and `max_lag`."""

from pathlib import Path

import numpy as np
import polars as pl
import pytest

import skewcheck
from skewcheck import SkewcheckError
from skewcheck.compare.step import compare
from skewcheck.diagnose.lag import sweep_lag
from skewcheck.engine.start import start_engine
from skewcheck.join.step import join
from skewcheck.rules.load import load_rules

pytestmark = pytest.mark.slow

DAY, START = 86400, 1772323200
SQL = """\ufeff-- Orders in the 30 days up to each request.
with counted as (
  select r.id, count(o.ts) as orders from requests r
  left join events o on o.member = r.member and o.ts <= r.ts and o.ts > r.ts - interval 30 day
  group by r.id
) select * from counted;  -- done
"""
RANDOM = np.random.default_rng(1)
EVENTS = pl.DataFrame({"member": RANDOM.integers(0, 60, 9000), "ts": START + RANDOM.integers(0, 60 * DAY, 9000)})
ASKED = pl.DataFrame({"member": RANDOM.integers(0, 60, 2500), "ts": START + RANDOM.integers(40 * DAY, 50 * DAY, 2500)})


def timed(frame):
    return frame.with_columns(pl.from_epoch("ts"))


def orders(lag=0, window=30 * DAY):
    times = {member: np.sort(part["ts"]) for (member,), part in EVENTS.group_by("member")}
    at = ASKED["ts"].to_numpy() - lag
    return np.array(
        [
            np.diff(np.searchsorted(times[m], [t - window, t], "right"))[0]
            for m, t in zip(ASKED["member"], at, strict=True)
        ]
    )


def settings(served, **more):
    Path("features.sql").write_text(SQL)
    return {
        "serving": timed(ASKED).with_row_index("id").with_columns(orders=served),
        "offline": {"sql": "features.sql", "tables": {"events": timed(EVENTS)}},
        "key": "id", "time": "ts", "entities": "member",
    } | more  # fmt: skip


def swept(served):
    rules = load_rules(None, settings(served))
    with start_engine(rules) as engine:
        comparison = compare(join(engine, rules))
        return sweep_lag(comparison, ["orders"])["orders"]


def test_sql_is_run_at_the_logged_moments_once_for_each_key():
    given = settings(orders())
    result = skewcheck.check(**given | {"serving": pl.concat([given["serving"], given["serving"].head(9)])})
    assert (result.status, result.join.serving.matched, result.join.serving.repeated) == ("pass", 2500, 9)


def test_a_sample_is_taken_before_recomputing():
    result = skewcheck.check(**settings(orders(), sample=100))
    assert (result.status, result.join.offline.rows) == ("pass", 100)


@pytest.mark.parametrize("lag", [45 * 60, 2 * DAY, 5 * 3600 + 1200, -6 * 3600])
def test_the_sweep_finds_the_lag(lag):
    found = swept(orders(lag))
    assert found.seconds == pytest.approx(lag, rel=0.02)
    assert (found.varies, found.everywhere) == (False, True)
    assert found.explained[found.tried].mean() > 0.97


def test_the_sweep_finds_a_lag_on_part_of_the_traffic():
    assert swept(np.where(np.arange(2500) % 10 == 0, orders(DAY), orders())).seconds == DAY


def test_a_periodic_refresh_is_a_lag_that_varies():
    found = swept(orders(ASKED["ts"].to_numpy() % (6 * 3600)))
    assert found.varies
    assert 3 * 3600 <= found.seconds <= 8 * 3600


@pytest.mark.parametrize(
    "served", [orders(window=15 * DAY), orders() + RANDOM.choice([-1, 0, 1], 2500), orders() - 1, orders() * 0]
)
def test_no_lag_fits_other_faults(served):
    assert swept(served).seconds is None


def test_an_allowed_lag_is_not_skew_but_a_longer_one_is():
    allowed = {"orders": {"max_lag": "2h"}}
    feature = skewcheck.check(**settings(orders(3600), features=allowed)).feature("orders")
    assert (feature.mismatches, feature.within_lag) == (0, (orders(3600) != orders()).sum())
    assert skewcheck.check(**settings(orders(DAY), features=allowed)).feature("orders").status == "fail"


def test_columns_that_the_sql_only_passes_through_are_not_a_comparison():
    given = settings(orders())
    Path("features.sql").write_text("select * from requests")
    with pytest.raises(SkewcheckError, match="nothing was compared"):
        skewcheck.check(**given)


def test_an_error_in_the_sql_names_the_file():
    given = settings(orders())
    Path("features.sql").write_text("select nonesuch from requests")
    with pytest.raises(SkewcheckError, match=r"features\.sql failed.*nonesuch"):
        skewcheck.check(**given)


def test_as_of_joins_agree_with_polars():
    members = timed(EVENTS.unique()).with_row_index("level").rename({"ts": "since"})
    prices = pl.DataFrame({"ts": START + np.arange(60) * DAY, "price": np.arange(60) / 4})
    log = timed(pl.concat([ASKED, EVENTS.head(50)])).with_row_index("id").sort("ts")
    served = log.join_asof(
        members.sort("since"), left_on="ts", right_on="since", by="member", tolerance="6h", check_sortedness=False
    ).join_asof(timed(prices), on="ts").drop("since")  # fmt: skip
    histories = [
        {"frame": members, "as_of": {"time": "since", "by": "member", "max_age": "6h"}},
        {"frame": prices, "as_of": {"time": "ts", "by": []}},
    ]
    assert 0 < served["level"].null_count() < served.height
    result = skewcheck.check(served, {"histories": histories}, key="id", time="ts")
    assert {f.name: (f.compared, f.mismatches) for f in result.features} == {"level": (2550, 0), "price": (2550, 0)}


def test_a_history_with_no_request_id_gives_its_lag():
    history = timed(EVENTS.unique()).with_row_index("level")
    log = timed(ASKED.unique()).with_columns(read=pl.col("ts") - pl.duration(hours=3)).sort("read")
    served = log.join_asof(history.rename({"ts": "read"}).sort("read"), on="read", by="member", check_sortedness=False)
    offline = {"frame": history, "as_of": {"time": "ts", "by": "member"}}
    rules = load_rules(
        None, {"serving": served, "offline": offline, "key": "member", "time": "ts", "match_within": "1s"}
    )
    with start_engine(rules) as engine:
        comparison = compare(join(engine, rules))
        assert sweep_lag(comparison, ["level"])["level"].seconds == 3 * 3600


LOG = pl.DataFrame({"id": range(60), "member": np.arange(60) % 3, "ts": START + np.arange(60) * 3600, "level": 1})
LEVELS = pl.DataFrame({"member": range(3), "since": START, "level": 1})


def as_of(log=LOG, history=LEVELS, **rules):
    offline = {"frame": history, "as_of": {"time": "since", "by": "member"}}
    return skewcheck.check(log, offline, **{"key": "id", "time": "ts"} | rules)


@pytest.mark.parametrize("apart", [pl.format("m{}", "member").alias("member"), pl.col("since") + 9 * DAY])
def test_a_history_that_no_request_meets_is_an_error(apart):
    with pytest.raises(SkewcheckError, match=r"No request has a row .* same member and since at or before its ts"):
        as_of(history=LEVELS.with_columns(apart))


def test_a_frozen_value_does_not_pass_as_repeats_of_an_entitys_first_request():
    history = pl.concat([LEVELS, LEVELS.with_columns(pl.col("since") + DAY, pl.col("level") + 1)])
    with pytest.raises(SkewcheckError, match="--key member,ts"):
        as_of(history=history, key="member")
    assert as_of(history=history, key="member,ts").feature("level").mismatches == 36


def test_an_entity_that_a_history_supplies_is_compared():
    result = as_of(LOG.with_columns(shop=0), LEVELS.with_columns(shop="member"), entities="member,shop")
    assert result.feature("shop").mismatches == 40


def test_a_row_with_no_time_is_unmatched_rather_than_skewed():
    result = as_of(LOG.with_columns(pl.when(pl.col("id") >= 10).then("ts")))
    assert (result.join.serving.unmatched, result.feature("level").mismatches) == (10, 0)
    assert "10 serving rows had no ts" in result.findings[0].summary


def test_a_group_outside_the_key_reaches_the_offline_side():
    log = LOG.with_columns(page=pl.col("id") // 5, bought=pl.col("id") % 5 == 0, score=pl.col("id") / 60)
    rules = {"impact": {"task": "ranking", "group": "page", "label": "bought", "score": "score"}, "sample": 4}
    assert as_of(log, **rules).join.serving.matched == 20
    Path("features.sql").write_text("select id, 1 as level from requests; /* done */")
    assert skewcheck.check(log, {"sql": "features.sql"}, key="id", time="ts", **rules).join.serving.matched == 20


def test_a_setting_that_sql_would_leave_unread_is_an_error():
    with pytest.raises(SkewcheckError, match=r"`where` belongs"):
        skewcheck.check(LOG, {"sql": "features.sql", "where": "level > 0"}, key="id", time="ts")


def test_edited_sql_is_a_changed_input():
    Path("features.sql").write_text("select id, 2 as level from requests")
    result = skewcheck.check(LOG, {"sql": "features.sql"}, key="id", time="ts")
    Path("features.sql").write_text("select id, 3 as level from requests")
    with pytest.warns(UserWarning, match=r"features\.sql"):
        result.mismatching_rows("level")


def test_a_stream_far_within_its_allowed_lag_is_excused_though_its_text_changes_often():
    history = pl.DataFrame({"member": 0, "since": START + np.arange(200) * 60, "level": np.arange(200).astype(str)})
    log = history.tail(100).select("member", id="since", ts=pl.col("since") + 5, level=history["level"][99:199])
    history, log = (frame.with_columns(level="page " + pl.col("level")) for frame in (history, log))
    feature = as_of(log, history, features={"level": {"max_lag": "1h"}}).feature("level")
    assert (feature.mismatches, feature.within_lag) == (0, 100)
