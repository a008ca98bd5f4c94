"""Where rows go in the join, and what is said when they do not pair."""

import traceback

import pytest

from skewcheck import SkewcheckError
from skewcheck.report.terminal import summary_text
from tests.support import check_sql

PLAIN = "select i id, i x from range({}) t(i)"


def counts(side):
    return {name: count for name, count in side.model_dump().items() if count}


def join_finding(result):
    return next(finding for finding in result.findings if finding.id.startswith("join/"))


def test_every_row_is_counted_once():
    result = check_sql(
        "select i id, i x, 'a' host from range(1001) t(i) union all select 1, 1, 'b' union all select 2, 99, 'b'",
        PLAIN.format(1000) + " union all select null, 7",
    )
    assert counts(result.join.serving) == {"rows": 1003, "matched": 999, "unmatched": 1, "repeated": 1, "ambiguous": 2}
    assert counts(result.join.offline) == {"rows": 1001, "matched": 999, "ambiguous": 1, "null_key": 1}
    assert (result.status, result.feature("x").compared, result.feature("x").mismatches) == ("warn", 999, 0)


def test_parts_of_a_key_do_not_run_together():
    serving = "from (values ('a', 'bc', 1), ('ab', 'c', 2), ('', 'x', 3), ('x', 'x', 4), ('y', 'y', 5)) t(p, q, x)"
    result = check_sql(serving, serving, key="p,q")
    assert (result.status, result.join.serving.matched) == ("pass", 5)


def test_an_integer_key_joins_its_own_spelling_only():
    result = check_sql("from (values ('7', 1), ('007', 2)) t(id, x)", "select 7 id, 1 x", expect="offline")
    assert (counts(result.join.serving), result.feature("x").mismatches) == (
        {"rows": 2, "matched": 1, "unmatched": 1},
        0,
    )


def test_a_key_that_became_a_float_still_joins():
    result = check_sql("from (values (1::double, 1), ('nan', 2)) t(id, x)", "select 1 id, 1 x", expect="offline")
    assert counts(result.join.serving) == {"rows": 2, "matched": 1, "null_key": 1}


def test_a_day_of_log_against_many_offline_is_told_of_period():
    side = "select i id, timestamp '2026-03-01' + to_hours(i) ts, i x from range({}) t(i)"
    sides, rules = (side.format(24), side.format(240)), {"time": "ts", "date": "2026-03-01"}
    assert join_finding(check_sql(*sides, **rules)).advice.startswith("If offline covers more days")
    assert check_sql(*sides, period="day", **rules).status == "pass"


def test_a_lost_log_fails_until_it_is_declared_a_sample():
    result = check_sql(PLAIN.format(50), PLAIN.format(1000))
    assert (result.status, result.join.status, result.feature("x").status) == ("fail", "fail", "pass")
    assert "--expect serving" in join_finding(result).advice
    assert check_sql(PLAIN.format(50), PLAIN.format(1000), expect="serving").join.status == "pass"


@pytest.mark.parametrize(
    ("serving", "offline", "says"),
    [
        ("'U-' || i", "'u-' || i", "letter case"),
        ("' k' || i", "'k' || i", "spaces"),
        ("lpad(i::varchar, 5, '0')", "i", "leading zeros. The type of id is text in serving and integer offline"),
        ("i || '.0'", "i", "trailing .0"),
        ("'user:' || i", "i", "prefix"),
        ("(1772359200 + i) * 1000", "1772359200 + i", "different units"),
        ("timestamp '2026-03-01 02:00' + to_seconds(i * i * 7)", "timestamp '2026-03-01' + to_seconds(i * i * 7)", "2 hours ahead"),
        ("timestamp '2026-03-01 00:00:00.04' + to_minutes(i)", "timestamp '2026-03-01' + to_minutes(i)", "match_within"),
        ("timestamp '2026-03-09' + to_minutes(i)", "timestamp '2026-03-01' + to_minutes(i)", "do not overlap"),
        ("i + 1000", "i", "few or no values of id in common"),
    ],
)  # fmt: skip
def test_when_nothing_matches_the_reason_is_given(serving, offline, says):
    with pytest.raises(SkewcheckError, match="No row matched") as raised:
        check_sql(*(f"select {key} id, i x from range(1, 60) t(i)" for key in (serving, offline)))
    assert says in str(raised.value)
    assert "only in serving: id = " in str(raised.value)


def test_the_column_that_would_make_the_key_unique_is_named():
    side = "select i // 4 request_id, i * 7 clicks, i % 4 item_id from range(200) t(i)"
    with pytest.raises(SkewcheckError, match="--key request_id,item_id"):
        check_sql(side, side, key="request_id")


def test_an_undeclared_variant_is_named():
    with pytest.raises(SkewcheckError, match="variant: model"):
        check_sql("select i // 2 id, i x, 'm' || i % 2 model from range(40) t(i)", PLAIN.format(20))


def test_one_offline_row_serves_several_variants():
    serving = (
        "select i id, i x, 'a' model from range(100) t(i) union all select i, i + 1, 'b' from range(50) t(i) "
        "union all select 0, 0, 'a' union all select 500, 0, null"
    )
    result = check_sql(serving, PLAIN.format(101) + " union all select 3, 3", variant="model")
    assert counts(result.join.serving) == {"rows": 152, "matched": 150, "unmatched": 1, "repeated": 1}
    assert counts(result.join.offline) == {"rows": 102, "matched": 100, "unmatched": 1, "repeated": 1}
    assert (result.feature("x").compared, result.feature("x").mismatches) == (150, 50)


def test_fallback_rows_are_counted_apart():
    serving = "select i id, if(i < 30, null, i) x, if(i < 30, 'popular', 'model') source from range(100) t(i)"
    result = check_sql(serving, PLAIN.format(100), fallback="source <> 'model'")
    assert (result.join.fallback.serving, result.join.fallback.offline) == (30, 30)
    assert counts(result.join.offline) == counts(result.join.serving) == {"rows": 70, "matched": 70}
    assert result.feature("x").status == "pass"
    with pytest.raises(SkewcheckError, match="no rows after `fallback`"):
        check_sql(serving, PLAIN.format(100), fallback="true")


def moments(milliseconds, values):
    rows = ", ".join(f"(1, {at}, {value})" for at, value in zip(milliseconds, values, strict=True))
    return f"select id, timestamp '2026-03-01' + to_milliseconds(ms) ts, x from (values {rows}) t(id, ms, x)"


def test_nearest_time_pairs_one_to_one():
    serving, offline = moments([0, 100, 130, 9000], [1, 2, 3, 4]), moments([90, 160, -400, 5000], [2, 3, 1, 9])
    result = check_sql(serving, offline, time="ts", match_within="1s", min_coverage=0.5)
    assert counts(result.join.serving) == counts(result.join.offline) == {"rows": 4, "matched": 3, "unmatched": 1}
    assert result.feature("x").mismatches == 0


def test_each_variant_finds_its_own_nearest_row():
    serving = (
        f"select *, 'a' model from ({moments([10, 5000], [1, 2])}) union all select *, 'b' from ({moments([20], [1])})"
    )
    result = check_sql(serving, moments([0, 5010], [1, 2]), time="ts", match_within="1s", variant="model")
    assert (result.join.serving.matched, result.join.offline.matched, result.status) == (3, 2, "pass")


@pytest.mark.parametrize("pairing", [{"key": "id"}, {"key": "member", "match_within": "30s"}])
def test_midnight_splits_no_pair(pairing):
    side = "select i id, i % 7 member, timestamp '2026-03-01' + to_seconds(i * 600 + {}) ts, i x from range(432) t(i)"
    result = check_sql(side.format(5), side.format(-5), time="ts", period="1d", date="2026-03-02", **pairing)
    assert counts(result.join.serving) == counts(result.join.offline) == {"rows": 144, "matched": 144}
    assert dict(result.join.outside_period) == {"serving": 288, "offline": 288}


def test_a_period_still_shows_rows_that_the_log_lost():
    side = "select i id, timestamp '2026-03-01' + to_hours(i) ts, i x from range({}) t(i)"
    result = check_sql(side.format(36), side.format(72), time="ts", period="day", date="2026-03-02")
    assert counts(result.join.offline) == {"rows": 24, "matched": 12, "unmatched": 12}
    assert dict(result.join.outside_period) == {"serving": 24, "offline": 48}


def test_renames_and_filters(tmp_path):
    import polars as pl

    import skewcheck

    serving = pl.DataFrame({"member": [1, 2], "x": [1, 5], "country": ["DE", "TEST"]})
    source = {"frame": serving, "rename": {"member": "id"}, "where": "country <> 'TEST'"}
    assert skewcheck.check(source, pl.DataFrame({"id": [1], "x": [1]}), key="id").status == "pass"


@pytest.mark.parametrize(
    ("serving", "rules", "says"),
    [
        (PLAIN.format(0), {}, "serving"),
        (PLAIN.format(5), {"key": "idd"}, "Did you mean id"),
        ("select i id, i y from range(5) t(i)", {}, "No feature is on both sides"),
        (PLAIN.format(5), {"ignore": "x"}, "nothing was compared"),
        ("select i id, i x, 'noon' ts from range(5) t(i)", {"time": "ts"}, "not times"),
        (PLAIN.format(5), {"features": {"emial": {"sensitive": True}}}, "neither side has it"),
    ],
)
def test_nothing_compared_is_an_error(serving, rules, says):
    with pytest.raises(SkewcheckError, match=says):
        check_sql(serving, PLAIN.format(5), **rules)


def test_a_late_clock_does_not_cross_the_pairs_of_a_burst():
    serving, offline = moments([70, 170, 270, 370], [1, 2, 3, 4]), moments([0, 100, 200, 300], [1, 2, 3, 4])
    result = check_sql(serving, offline, time="ts", match_within="1s")
    assert (result.feature("x").compared, result.feature("x").mismatches) == (4, 0)


def test_the_margin_of_a_period_reaches_as_far_as_match_within():
    side = "select 1 id, timestamp '2026-03-01 00:10' - to_hours({}) ts, 1 x"
    result = check_sql(side.format(0), side.format(2), time="ts", match_within="3h", period="1d", date="2026-03-01")
    assert result.join.serving.matched == 1


def test_unrelated_hex_ids_are_not_said_to_differ_by_a_prefix():
    side = "select md5('{}' || i) id, i x from range(2000) t(i)"
    with pytest.raises(SkewcheckError, match="few or no values of id in common"):
        check_sql(side.format("a"), side.format("b"))


@pytest.mark.parametrize("fallback", ["nonesuch = 1", "email"])
def test_a_bad_fallback_is_named_and_its_traceback_quotes_no_cell(fallback):
    serving = "select 1 id, 1 x, 'jo@' || 'example' email"
    with pytest.raises(SkewcheckError, match="`fallback` failed") as raised:
        check_sql(serving, "select 1 id, 1 x", fallback=fallback, features={"email": {"sensitive": True}})
    assert "jo@example" not in "".join(traceback.format_exception(raised.value))


def test_the_next_days_snapshot_is_in_the_margin_but_makes_no_key_ambiguous():
    serving = "select i id, timestamp '2026-03-01 12:00' ts, 1 x from range(11) t(i)"
    offline = """select i id, date '2026-02-28' + d::int ts, d x from range(10) t(i), range(3) u(d)
        union all select 10, date '2026-03-02', 1"""
    result = check_sql(serving, offline, time="ts", period="1d", date="2026-03-01")
    assert (result.status, counts(result.join.offline)) == ("pass", {"rows": 11, "matched": 11})


def test_partners_beyond_the_margin_are_named():
    side = "select i id, timestamp '2026-03-01' + to_hours(i + {}) ts, i x from range(24) t(i)"
    result = check_sql(side.format(0), side.format(12), time="ts", period="1d", date="2026-03-01")
    assert "raise its `margin`" in join_finding(result).summary


def test_a_log_that_is_mostly_fallback_is_not_a_pass():
    result = check_sql("select i id, i x from range(100) t(i)", PLAIN.format(100), fallback="id > 1")
    assert (result.status, join_finding(result).summary) == ("warn", "`fallback` is true on 98% of serving rows.")


@pytest.mark.parametrize("placeholder", ["1970-01-01", "1970-01-21 12:00", "0001-01-01", "9999-12-31"])
def test_rows_with_a_placeholder_for_a_time_stay_in_the_period(placeholder):
    offline = "select i id, timestamp '2026-03-01' + to_minutes(i) ts, i + 1 x from range(100) t(i)"
    serving = f"select id, if(id < 30, timestamp '{placeholder}', ts) ts, if(id < 30, 0, x) x from ({offline})"
    result = check_sql(serving, offline, time="ts", period="1d", date="2026-03-01", expect="serving")
    assert (result.feature("x").mismatches, result.join.status) == (30, "warn")
    assert "On 30 serving rows, ts is a placeholder" in join_finding(result).summary


DAY_OF_LOG = """select i id, timestamp '2026-03-01' + to_seconds(i * 30) ts, if(i % 31 = 0, 'fr', 'de') country, i x
    from range(2880) t(i)"""


@pytest.mark.parametrize(
    ("lost", "rules", "said"),
    [
        ("hour(ts) = 7", {}, "120 of the 120 serving rows in the hour from 2026-03-01 07:00 UTC are unmatched"),
        ("country = 'fr'", {"segments": "country"}, "93 of the 93 serving rows where country is 'fr' are unmatched"),
        ("country = 'fr'", {}, "93 of the 93 serving rows for 1 value of country are unmatched"),
        ("hash(id) % 25 = 0", {}, None),
        ("hash(id) % 3 = 0", {"min_coverage": 0.5}, None),
        ("country = 'fr'", {"expect": "offline"}, None),
    ],
)
def test_unmatched_rows_warn_where_they_gather(lost, rules, said):
    result = check_sql(DAY_OF_LOG, f"select id, x from ({DAY_OF_LOG}) where not ({lost})", time="ts", **rules)
    assert result.join.status == ("warn" if said else "pass")
    assert not said or join_finding(result).summary.startswith(said)


def test_a_sensitive_column_is_not_named_as_a_gap():
    offline = f"select id, x from ({DAY_OF_LOG}) where country = 'de'"
    result = check_sql(DAY_OF_LOG, offline, segments="country", features={"country": {"sensitive": True}})
    assert "'fr'" not in result.model_dump_json()


def test_unmatched_rows_warn_where_they_gather_in_a_sensitive_segment():
    serving = "select i id, i x, if(i % 30 = 0, 'rare', 'common') illness from range(900) t(i)"
    offline = f"select id, x from ({serving}) where illness = 'common'"
    result = check_sql(serving, offline, segments="illness", features={"illness": {"sensitive": True}})
    assert join_finding(result).summary.startswith("30 of the 30 serving rows for some values of illness")
    assert "rare" not in result.model_dump_json()


def test_rows_with_no_key_warn_where_they_gather():
    offline = "select i id, i x, timestamp '2026-03-01' + to_minutes(i) ts from range(1440) t(i)"
    serving = f"select * replace (if(hour(ts) = 6, null, id) as id) from ({offline})"
    result = check_sql(serving, offline, time="ts", expect="serving")
    assert join_finding(result).summary.startswith("60 of the 60 serving rows in the hour from 2026-03-01 06:00")
    log, table = f"select *, 'a' arm from ({offline}) where hour(ts) <> 6", serving
    assert "60 offline rows in the hour" in join_finding(check_sql(log, table, time="ts", variant="arm")).summary


@pytest.mark.parametrize(
    ("column", "first", "second"),
    [
        ("trips", "i", "i + 1000"),
        ("brand_id", "i", "i + 1000"),
        ("last_seen", "date '2026-01-01'", "date '2026-01-02'"),
    ],
)
def test_advice_never_puts_a_corrected_feature_in_the_key(column, first, second):
    serving = f"select i id, {first} {column} from range(100) t(i)"
    result = check_sql(serving, f"{serving} union all select i, {second} from range(10) t(i)")
    assert join_finding(result).id == "join/ambiguous"
    assert "--key" not in join_finding(result).advice


def test_columns_only_in_the_log_are_named():
    result = check_sql("select 1 id, 1 x, 2 price_v2", "select 1 id, 1 x")
    assert result.join.log_only == ["price_v2"]
    assert "Only in the log, so not compared: price_v2." in summary_text(result)
