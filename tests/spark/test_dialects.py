"""Each method of `Dialect` gives the same, right answers on both engines; and where plain SQL does not."""

import datetime as dt
import hashlib
import inspect
import math
import random
from decimal import Decimal

import polars as pl
import pytest

from skewcheck.engine.base import EngineError
from skewcheck.engine.dialect import HASH_RANGE, Dialect, double
from skewcheck.engine.types import INTEGER, TEXT, DataType, list_of

INF = math.inf
AWKWARD = [
    "it's",
    "back\\slash\\",
    "\\n",
    "${env:HOME}",
    "{0} %s :x ?",
    "a\nb",
    '"`',
    "\x1f",
    "é𝄞",
    "--",
    "\\u0041",
    "",
]
DOUBLES = [0.1, -2.5, 1e-4, 9.9e-5, 1e-5, 1.5e-10, 12345678.5, 100.0, 1e15 + 0.5, 1e16, 1.5e300, 1e-300, INF, -INF]
WHOLES = [0.0, -7.0, 2.0**53 + 2, 2.0**60, -(2.0**63), 2.0**63, 2.0**64 + 4096, -1e30]


def micros(text):
    return round(dt.datetime.fromisoformat(text).timestamp() * 1e6)


def times(kind, zone):
    return lambda d: d.epoch_micros("x", DataType(kind), zone)


NOON = micros("2026-03-01T12:00Z")
# Each case is SQL over a column `x`, and pairs of a value of `x` and the answer.
CASES = {
    "md5_prefix": (
        lambda d: d.md5_prefix("x"),
        [(text, int(hashlib.md5(text.encode()).hexdigest()[:8], 16)) for text in AWKWARD],
    ),
    "matches": (lambda d: d.matches("x", r"\d\.'$"), [("a1.'", True), ("a1x'", False), (None, None)]),
    "replace": (lambda d: d.replace("x", r"(a)|(b)", r"<\2\1$>"), [("cab", "c<a$><b$>"), (None, None)]),
    "parse_time": (
        lambda d: d.parse_time("x", ["%Y%m%d", "%d %b %y", "%d.%m.%Y at %I:%M:%S.%f %p"]),
        [
            ("20260301", dt.datetime(2026, 3, 1)),
            ("1 mar 68", dt.datetime(2068, 3, 1)),
            ("01 Mar 69", dt.datetime(1969, 3, 1)),
            ("1.3.2026 at 1:02:03.5 PM", dt.datetime(2026, 3, 1, 13, 2, 3, 500000)),
            *((text, None) for text in ["20260230", "1 Mar 2026", "", None]),
        ],
    ),
    "instant": (lambda d: d.epoch_micros(d.instant("x"), DataType("instant"), "Asia/Tokyo"), [(NOON, NOON)]),
    "local_time": (lambda d: d.local_time("x", "Asia/Tokyo"), [(NOON, dt.datetime(2026, 3, 1, 21)), (None, None)]),
    "parse_number": (
        lambda d: d.parse_number("x"),
        [(" 1.5 ", 1.5), ("+1E3", 1000), (".5", 0.5), ("5.", 5), ("007", 7), ("-inf", -INF), ("Infinity", INF)]
        + [(text, None) for text in ["7d", "1f", "0x1p3", "0x10", "1_000", "1,5", "", "-", "1e", None]],
    ),
    "whole": (lambda d: d.whole("x"), [(x, int(x)) for x in WHOLES] + [(1e39, None), (INF, None), (math.nan, None)]),
    "number_text": (lambda d: d.number_text("x"), [(x, repr(x)) for x in DOUBLES]),
    "epoch_micros of text": (
        times("text", "UTC"),
        [
            *((f"2026-03-01{rest}", NOON) for rest in [" 12:00:00", "T12:00:00Z", " 12:00", " 12:00:00 UTC"]),
            *((f"2026-03-01T13:00:00{zone}", NOON) for zone in ["+01:00", "+01", "+0100", " Europe/Paris"]),
            ("2026/03/01 12:00:00", NOON),
            (" 2026-3-1 12:00:00.123456789 ", NOON + 123456),
            ("2026-03-01", micros("2026-03-01T00:00Z")),
            ("1500-03-01", micros("1500-03-01T00:00Z")),
            *((text, None) for text in ["2026-03", "12:00:00", "2026-02-30", "today", "2026-03-01 soon", "", None]),
        ],
    ),
    "epoch_micros of text in a zone": (
        times("text", "Europe/Paris"),
        [("2026-03-01 13:00:00", NOON), ("2026-03-01T12:00:00Z", NOON), ("2026-03-01 07:00:00-05:00", NOON)],
    ),
    "epoch_micros as clocks change": (
        times("local_time", "Europe/Paris"),
        [
            (dt.datetime.fromisoformat(f"2026-{local}"), micros(f"2026-{utc}Z"))
            for local, utc in {
                "03-29T01:30": "03-29T00:30",
                "03-29T02:30": "03-29T01:30",
                "03-29T03:30": "03-29T01:30",
                "10-25T01:30": "10-24T23:30",
                "10-25T02:30": "10-25T01:30",
                "10-25T03:30": "10-25T02:30",
            }.items()
        ],
    ),
    "epoch_micros of a local time": (times("local_time", "UTC"), [(dt.datetime(2026, 3, 1, 12), NOON), (None, None)]),
    "epoch_micros of a date": (times("date", "Asia/Tokyo"), [(dt.date(2026, 3, 1), micros("2026-02-28T15:00Z"))]),
    "epoch_micros of an instant": (
        times("instant", "Asia/Tokyo"),
        [(dt.datetime(2026, 3, 1, 12, tzinfo=dt.UTC), NOON)],
    ),
    "timestamp": (lambda d: f"cast({d.timestamp('x')} as string)", [(NOON + 1, "2026-03-01 12:00:00.000001")]),
    "seconds": (
        lambda d: d.seconds("x"),
        [(dt.timedelta(days=2, milliseconds=1500), 172801.5), (dt.timedelta(seconds=-1), -1), (None, None)],
    ),
    "decode": (
        lambda d: d.decode("x"),
        [("é".encode(), "é"), (b"\xff1", "0xFF31"), (b"\xfe1", "0xFE31"), (None, None)],
    ),
    "parse_list": (
        lambda d: d.parse_list("x", 1),
        [
            ("[1, 2.50, 9007199254740993, 1e-7]", ["1", "2.50", "9007199254740993", "1e-7"]),
            ("""["a, b", 'c]', two words , "", "q\\"r"]""", ["a, b", "c]", "two words", "", 'q"r']),
            ('[null, NULL, "null", nan, nullable]', [None, None, "null", "nan", "nullable"]),
            (" [ ] ", []),
            *((text, None) for text in ["1, 2", "[1, 2", "[1] [2]", "[1], [2]", "[1]}", "[1]x", "7", "", None]),
        ],
    ),
    "parse_list of lists": (lambda d: d.parse_list("x", 2), [("[[1, 2], [], null]", [["1", "2"], [], None])]),
    "length": (lambda d: d.length("x"), [([1, None], 2), ([], 0), (None, None)]),
    "make_list": (lambda d: d.make_list(["x", "x + 1"]), [(1, [1, 2]), (None, [None, None])]),
    "make_struct": (lambda d: d.make_struct({"a.b'": "x"}), [(1, {"a.b'": 1})]),
    "field": (lambda d: d.field("x", 'a.`"'), [({'a.`"': 1}, 1), (None, None)]),
    "transform": (
        lambda d: d.transform("x", lambda row: d.transform(row, lambda item: f"{item} + {d.length(row)}")),
        [([[1, None], [5], None], [[3, None], [6], None]), (None, None)],
    ),
    "keep": (lambda d: d.keep("x", lambda item: f"{item} > 1"), [([1, None, 2], [2]), (None, None)]),
    "join": (lambda d: d.join("x", "',"), [(["a", None, "", "b"], "a',',b"), (None, None)]),
    "sort": (lambda d: d.sort("x"), [(["b", None, "é", "B", "a"], ["B", "a", "b", "é", None])]),
    "total": (lambda d: d.total("x"), [([1.5, None, 2], 3.5), ([], None), ([None], None), (None, None)]),
    "item": (lambda d: d.item("x", "1"), [([5, 6], 6), ([5], None), (None, None)]),
    "places": (lambda d: d.places("x"), [(3, [0, 1, 2]), (0, [])]),
    "from_base64": (lambda d: d.from_base64("x"), [("w6k=", "é"), ("/w==", None), ("*", None), (None, None)]),
    "from_json": (
        lambda d: d.from_json("x", list_of(TEXT)),
        [('["a", 1, null, [2]]', ["a", "1", None, "[2]"]), ('["a"', None), ('["a"] x', None), (None, None)],
    ),
    "json_keys": (lambda d: d.json_keys("x"), [('{"b": {"c": 1}, "a": null}', ["b", "a"]), ("{}", []), ('{"a"', None)]),
    "json_length": (lambda d: d.json_length("x"), [("[1, [2, 3]]", 2), ("[]", 0), ("[1", None), (None, None)]),
    "normal_json": (
        lambda d: d.normal_json("x"),
        [('{"b": [1.0, 2.5], "a": "1.0"}', '{"a":"1.0","b":[1,2.5]}'), ("[1", None), (None, None)],
    ),
    "json_text": (
        lambda d: d.json_text(d.item(d.from_json("x", list_of(DataType("other"))), "0")),
        [('["a"]', '"a"'), ('[{"a":[1]}]', '{"a":[1]}'), ("[]", None)],
    ),
    "all_pairs": (
        lambda d: d.all_pairs("x", d.sort("x"), lambda one, other: f"{one} is not distinct from {other}"),
        [([1, 2, None], True), ([2, 1], False), ([None, 1], False), ([], True)],
    ),
}
both = pytest.mark.parametrize("engine", ["duckdb", "spark"], indirect=True)


@pytest.fixture
def engine(request, engines):
    return engines[request.param]


def answers(engine, sql, values):
    rows = engine.register(pl.DataFrame({"x": values}, strict=False).with_row_index("i"), "rows")
    return engine.fetch(f"select i, {sql} as answer from {rows}").sort("i")["answer"].to_list()


@both
@pytest.mark.parametrize("case", CASES)
def test_method(engine, case):
    sql, pairs = CASES[case]
    values, expected = map(list, zip(*pairs, strict=True))
    assert answers(engine, sql(engine.dialect), values) == expected


@both
def test_unnest_pads_the_shorter_list(engine):
    d = engine.dialect
    rows = engine.fetch(f"select {d.unnest({'a': d.make_list('12'), 'b': d.make_list('3')})}")
    assert rows.sort("a").rows() == [(1, 3), (2, None)]


def test_every_method_has_a_case():
    tested = inspect.getsource(inspect.getmodule(answers))
    assert [name for name in Dialect.__abstractmethods__ if f".{name}(" not in tested] == []


@both
def test_text_and_names_stay_as_they_are(engine):
    d = engine.dialect
    texts = {text or "empty": text for text in AWKWARD}
    assert engine.row(f"select {', '.join(f'{d.string(t)} as {d.quote(n)}' for n, t in texts.items())}") == texts


@both
def test_doubles_survive_as_literals_and_as_text(engine):
    draw = random.Random(1)
    numbers = [draw.uniform(-1, 1) * 10.0 ** draw.randint(-12, 14) for _ in range(500)]
    assert answers(engine, engine.dialect.number_text("x"), numbers) == list(map(repr, numbers))
    literals = [*DOUBLES, *numbers[:20]]
    assert engine.row(f"select {engine.dialect.make_list(map(double, literals))} as x")["x"] == literals


@both
def test_hash_tells_nulls_and_their_places(engine):
    parts = [None, "", "a", "aa"]
    pairs = [{"a": a, "b": b} for a in parts for b in parts]
    hashes = answers(engine, engine.dialect.hash("x.a", "x.b"), pairs)
    assert len(set(hashes)) == len(pairs)


@both
def test_hash_is_uniform(engine):
    hashes = answers(engine, engine.dialect.hash("x"), list(range(4000)))
    quarters = [sum(4 * value // HASH_RANGE == quarter for value in hashes) for quarter in range(4)]
    assert sum(quarters) == 4000
    assert all(900 < count < 1100 for count in quarters)


@both
@pytest.mark.parametrize(
    ("type_", "values"),
    [
        (list_of(INTEGER), [[1], None, [], [None], [None, None], [1, None], [None, 1], [1, 2], [2, 1], [0]]),
        (list_of(TEXT), [["a", "b"], ["ab"], ["ab", ""], [""], [None], []]),
        (list_of(list_of(INTEGER)), [[[1], [2]], [[1, 2]], [[1, 2], []], [[1, 2], None], [[]], [None], [], None]),
        (
            list_of(DataType("struct", (("a", INTEGER), ("b", INTEGER)))),
            [[{"a": 1, "b": None}], [{"a": None, "b": 1}], [{"a": None, "b": None}], [None], []],
        ),
    ],
)
def test_nested_hash_tells_every_shape_apart(engine, type_, values):
    hashes = answers(engine, engine.dialect.hash(engine.dialect.nested_hash("x", type_)), values)
    assert len(set(hashes)) == len(values)


@both
def test_checksum_sees_values_and_nulls_that_change_rows(engine):
    columns = {"a": [1, 2, None, None], "same": [1, 2, None, None], "swapped": [2, 1, None, None]}
    columns |= {"moved": [1, None, 2, None], "zeros": [1, 2, 0, 0], "lost": [None, None, None, None]}
    rows = engine.register(pl.DataFrame(columns).cast(pl.Int64).with_row_index("i"), "rows")
    sums = ", ".join(f"{engine.dialect.checksum(engine.dialect.hash('i'), name)} as {name}" for name in columns)
    found = engine.row(f"select {sums} from {rows}")
    assert found["a"] == found["same"]
    assert len(set(found.values())) == len(columns) - 1


@both
def test_row_position_is_distinct_and_repeatable(engine):
    first, second = (answers(engine, engine.dialect.row_position(), [7] * 50) for _ in range(2))
    assert first == second
    assert len(set(first)) == 50


ERROR = object()
# What shared SQL must keep clear of, or may rely on: the answers of DuckDB and of Spark.
PLAIN_SQL = {
    "1 / 0": (INF, ERROR),
    "1 % 0": (ERROR, ERROR),
    "7 / 2": (3.5, 3.5),
    "ln(0)": (-INF, None),
    "isnan(sqrt(-1))": (True, True),
    "log(100)": (2, math.log(100)),
    "(select isnan(stddev(cast(x as double))) from (values ('nan'), ('1')) t(x))": (True, True),
    "cast('nan' as double) = cast('nan' as double) and cast('nan' as double) > cast('inf' as double)": (True, True),
    "2147483647 + 1": (ERROR, ERROR),
    "(select sum(x) from (values (9223372036854775807), (1)) t(x))": (Decimal(2**63), ERROR),
    "cast('x' as int)": (ERROR, ERROR),
    "cast('2.7' as int)": (3, ERROR),
    "cast(2.7e0 as int)": (3, 2),
    "round(2.5e0)": (3, 3),
    "cast(1e-5 as string)": ("1e-05", "1.0E-5"),
    "cast(pow(2, 60) as decimal(38, 0)) = 1152921504606846976": (True, False),
    "try_cast('7d' as double)": (None, 7),
    "9007199254740993 = 9007199254740992e0": (True, True),
    "cast(0.1 as float) = 0.1e0": (False, False),
    "concat('a', null)": ("a", None),
    "'a' || null": (None, None),
    "greatest(1, null)": (1, 1),
    "length('\\n')": (2, 1),
    "split('a,b', ',')[1]": ("a", "b"),
    "split('a,b', ',')[5]": (None, ERROR),
    "dayofweek(date '2026-03-01')": (0, 1),
    "(select count_if(x > 0) from (values (1)) t(x) where x < 0)": (None, 0),
    "(select x from (values (1), (null)) t(x) order by x limit 1)": (1, None),
}


@pytest.mark.parametrize("sql", PLAIN_SQL)
def test_plain_sql(engines, sql):
    def answer(engine):
        try:
            return engine.row(f"select {sql} as x")["x"]
        except EngineError:
            return ERROR

    assert (answer(engines["duckdb"]), answer(engines["spark"])) == PLAIN_SQL[sql]
