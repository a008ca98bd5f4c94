"""Copies of a key that are one request, and those that are not."""

from pathlib import Path

import pytest

import skewcheck
from tests.support import check_sql, write

ROWS = "select i id, i % 9 user_id, timestamp '2026-03-01' + to_minutes(2 * i) ts, i clicks from range(100) t(i)"


def retried(seconds=20, user="user_id", where="id < 10"):
    """Some requests come again, after a click."""
    return f"{ROWS} union all select id, {user}, ts + to_seconds({seconds}), clicks + 1 from ({ROWS}) where {where}"


LAST_TRIES = f"select id, user_id, max(ts) ts, max(clicks) clicks from ({retried()}) group by all"


@pytest.mark.parametrize(
    ("offline", "offline_repeats"),
    [(ROWS, 0), (LAST_TRIES, 0), (f"select id, user_id, clicks from ({ROWS})", 0), (retried(), 10)],
    ids=["first tries", "last tries", "no time", "every try"],
)
def test_the_try_nearest_to_offlines_time_is_compared(offline, offline_repeats):
    result = check_sql(retried(), offline, time="ts")
    serving = result.join.serving
    assert (result.status, serving.rows, serving.matched, serving.repeated) == ("pass", 110, 100, 10)
    assert (result.join.offline.matched, result.join.offline.repeated) == (100, offline_repeats)


def test_another_try_that_agrees_does_not_excuse_the_nearest():
    offline = f"select id, ts, clicks + (id < 10)::int clicks from ({ROWS})"
    assert check_sql(retried(), offline, time="ts").feature("clicks").mismatches == 10


@pytest.mark.parametrize("wrong_try", ["clicks = id", "clicks > id"], ids=["first", "second"])
def test_where_offline_has_every_try_a_mismatch_in_any_counts(wrong_try):
    serving = f"select * replace (if(id < 10 and {wrong_try}, -1, clicks) as clicks) from ({retried()})"
    assert check_sql(serving, retried(), time="ts").feature("clicks").mismatches == 10


def test_a_recomputation_is_compared_with_the_first_try():
    Path("features.sql").write_text("select id, id as clicks from requests")
    result = skewcheck.check(write(retried(), "log.parquet"), {"sql": "features.sql"}, key="id", time="ts")
    assert (result.status, result.join.serving.repeated) == ("pass", 10)


@pytest.mark.parametrize(
    "serving",
    [
        retried(seconds=0),
        retried(seconds=61),
        retried(user="user_id + 1"),
        retried(where="true"),
        f"select *, if(clicks = id, 'a', 'b') model from ({retried()})",
    ],
    ids=["one time", "too late", "another user", "every key", "another model"],
)
def test_other_rows_of_one_key_stay_ambiguous(serving):
    with_others = f"from ({serving}) union all by name select 1000 id, 0 clicks"
    result = check_sql(with_others, f"{ROWS} union all by name select 1000 id, 0 clicks", time="ts")
    assert result.join.serving.ambiguous >= 20


@pytest.mark.parametrize(
    ("value", "factor", "repeated"),
    [("{}", "1 + 1e-15", 20), ("[{}, 1]", "1 + 1e-15", 20), ("{}", "1.001", 0), ("1.7e9 + {}", "1 + 1", 0)],
)
def test_copies_whose_floats_differ_in_the_last_digit_are_repeats(value, factor, repeated):
    first, again = (value.format(number) for number in ("(i / 7 + 1)", f"(i / 7 + 1) * ({factor})"))
    offline = f"select i id, {first} x from range(400) t(i)"
    counts = check_sql(f"{offline} union all select i, {again} from range(20) t(i)", offline).join.serving
    assert (counts.repeated, counts.ambiguous) == (repeated, 40 - 2 * repeated)


@pytest.mark.parametrize("share", [0.05, 0.5, 1])
@pytest.mark.parametrize("later", [0, 3600], ids=["the same row", "logged again"])
def test_copies_count_the_same_whether_they_are_few_or_most_of_the_log(share, later):
    again = f"select id, user_id, ts + to_seconds({later}), clicks + (id % 4 = 1)::int from ({ROWS})"
    copied, offline = round(100 * share), f"select id, clicks + (id % 4 = 2)::int clicks from ({ROWS})"
    result = check_sql(f"{ROWS} union all {again} where id < {copied}", offline, time="ts")
    serving, conflicts = result.join.serving, len(range(1, copied, 4))
    assert (serving.matched, serving.repeated, serving.ambiguous) == (
        100 - conflicts,
        copied - conflicts,
        2 * conflicts,
    )
    assert (result.feature("clicks").compared, result.feature("clicks").mismatches) == (100 - conflicts, 25)
