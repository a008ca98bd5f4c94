"""Work is sized by bytes, whatever the shape of the columns."""

import polars as pl
import pytest

from skewcheck.compare.direct import DirectSide
from skewcheck.engine.duckdb.engine import DuckDBEngine
from skewcheck.join.sizes import Sizes, batched
from tests.support import check_sql

ROOM = 4_000_000


@pytest.fixture
def held(monkeypatch):
    """The bytes of each frame that a check brings into Python, when a join has only `ROOM`."""
    sizes, start = [], DuckDBEngine.__init__

    def with_little_room(engine, *given):
        start(engine, *given)
        engine.join_memory = ROOM

    def noting(read):
        def noted(*given):
            found = read(*given)
            sizes.append(pl.DataFrame(found).estimated_size())
            return found

        return noted

    monkeypatch.setattr(DuckDBEngine, "__init__", with_little_room)
    monkeypatch.setattr(DuckDBEngine, "fetch", noting(DuckDBEngine.fetch))
    monkeypatch.setattr(DirectSide, "whole", noting(DirectSide.whole))
    return sizes


@pytest.mark.parametrize(
    ("value", "wrong"),
    [
        ("repeat(md5(i::varchar), 100)", "x || '.'"),
        ("repeat(md5((i % 3)::varchar), 100)", "x || '.'"),
        ("if(i >= 300 and i % 20 = 0, repeat(md5(i::varchar), 2000), 'short')", "x || '.'"),
        ("if(i >= 300, range(i, i + 400), [i, i + 1, i + 2, i + 3, i + 4])", "list_reverse(x)"),
    ],
    ids=["long text", "stored once", "a few huge cells", "lists that start short"],
)
def test_a_large_column_is_counted_exactly_and_never_held_whole(held, value, wrong):
    offline = f"select i as id, {value} as x from range(2000) t(i)"
    result = check_sql(f"select id, if(id % 2 = 0, {wrong}, x) as x from ({offline})", offline)
    assert result.feature("x").mismatches == 1000
    assert max(held) < ROOM / 2


def test_large_text_with_no_key_is_never_held_whole(held):
    side = "select if(i % {} = 0, null, repeat(md5(i::varchar), 100)) as x, i % 7 as y from range(2000) t(i)"
    found = check_sql(side.format(2), side.format(100), key=None).feature("x").distribution
    assert found.missing_rate_serving == pytest.approx(0.5, abs=0.15)
    assert max(held) < ROOM / 2


def test_long_texts_are_told_apart_by_their_ends_and_shown_by_their_starts():
    offline = "select i as id, repeat('a', 900) || i % 2 as x from range(100) t(i)"
    feature = check_sql(f"select id, if(id < 10, x || '!', x) as x from ({offline})", offline).feature("x")
    assert (feature.mismatches, feature.distribution.unseen_rate, feature.distribution.exact) == (10, 0.1, True)
    assert [(wrong.value, wrong.count) for wrong in feature.wrong_values] == [("a" * 199 + "…", 5)] * 2


WIDE = """select i id, timestamp '2026-03-01' + to_minutes(2 * i) ts, i % 9 a, i / 7 b, 't' || i % 5 c, [i / 3, 1] d,
    i % 4 e from range(400) t(i)"""
COPIES = f"""select * replace (a + (id % 4 = 0)::int as a, b * if(id % 4 = 1, 2, 1 + 1e-15) as b,
    if(id % 8 = 2, 'x', c) as c, ts + to_seconds({{}}) as ts) from ({WIDE}) where id < {{}}"""


@pytest.mark.parametrize(
    ("serving", "offline", "rules"),
    [
        (f"{WIDE} union all {COPIES.format(0, 16)}", WIDE, {}),
        (f"{WIDE} union all {COPIES.format(3600, 400)}", f"select * exclude (ts, e) from ({WIDE})", {}),
        (WIDE, f"{WIDE} union all {COPIES.format(0, 16)}", {}),
        (f"{WIDE} union all {COPIES.format(9, 16)}", f"{WIDE} union all {COPIES.format(9, 16).replace('= 0', '= 3')}", {}),
        (f"select * replace (id + 200 as id) from ({WIDE}) where a < 4", WIDE, {}),
        (f"select * replace ([b, b, b] as d) from ({WIDE})", WIDE, {"key": None, "ignore": "id"}),
    ],
    ids=["few copies", "many copies", "offline copies", "tries on both sides", "unmatched", "no key"],
)  # fmt: skip
def test_reading_a_column_at_a_time_changes_nothing(monkeypatch, serving, offline, rules):
    def measured():
        result = check_sql(serving, offline, time="ts", **rules)
        return result.join, result.population, [(f.name, f.status, f.mismatches, f.drift) for f in result.features]

    together = measured()
    monkeypatch.setattr(Sizes, "scans", lambda _, names, most=0: [[name] for name in names])
    assert measured() == together


def test_batches_keep_to_their_room_and_number():
    sizes = {"a": 1, "b": 1, "c": 1, "huge": 9, "d": 2, "e": 3}
    assert batched(sizes, 4, most=2) == [["a", "b"], ["c"], ["huge"], ["d"], ["e"]]
