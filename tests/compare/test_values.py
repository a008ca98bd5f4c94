"""What counts as the same value."""

import duckdb
import numpy as np
import polars as pl
import pytest

import skewcheck
from skewcheck import SkewcheckError
from tests.support import check_sql, cli, write

# (offline, serving, mismatches)
CASES = {
    "float32 storage": ("[1.111, 0.1, 250.75]::double[]", "[1.111, 0.1, 250.75]::float[]", 0),
    "just outside the default": ("[1, 100, 5]::double[]", "[1.0002, 100.00005, 5]::double[]", 1),
    "tiny values": ("[1e-13, 1e-9, 0]::double[]", "[2e-13, 2e-9, -0.0]::double[]", 1),
    "beyond float32's range": ("[1e300, 1e-300, 2]::double[]", "[2e300, 0, 2]::double[]", 1),
    "infinities": ("['inf', 'inf', 1, 1e308]::double[]", "['inf', '-inf', 'inf', -1e308]::double[]", 3),
    "NaN is missing": ("['nan', null, '1']::double[]", "[null, 'nan', 'nan']::double[]", 1),
    "past 2^53": ("[9007199254740993, 9007199254740992]::bigint[]", "[9007199254740992, 9007199254740992]::double[]", 1),
    "an integer has no tolerance": ("[10000000, 5]::int[]", "[10000000.5, 5]::double[]", 1),
    "unsigned": ("[18446744073709551615, 0]::ubigint[]", "[-1, 0]::bigint[]", 1),
    "wide -1 is not 0": ("[-1, 3]::decimal(38, 0)[]", "[0, 3]::decimal(38, 0)[]", 1),
    "decimals": ("[12.5, 0.1]::decimal(38, 9)[]", "[12.5, 0.1]::float[]", 0),
    "booleans as numbers": ("[true, false, true]", "[1, 0, 2]", 1),
    "text is exact": ("['a', 'b', 'c', '']", "['A', 'b ', 'c', null]", 3),
    "text that spells numbers": ("[3, 7, 9007199254740993, 4]::bigint[]", "['2.7', '007', '9007199254740993', '4.0']", 1),
    "long integers as text": ("[9007199254740993]::bigint[]", "['9007199254740995']", 1),
    "unreadable text is not missing": ("[null, null, 1]::double[]", "['-', 'NaN', '1']", 1),
    "text that spells booleans": ("[true, false, true, null]", "['True', '0', 'no', 'maybe']", 2),
    "text that spells times": (
        "[timestamp '2026-03-01 10:00:00', timestamp '2026-03-01 10:00:00', timestamp '2026-03-01 10:00:00', null]",
        "['2026-03-01T11:00:00+01:00', '2026-03-01 10:00:00 UTC', '1772359200000', 'soon']",
        1,
    ),
    "epoch units": (
        "list_resize([timestamp '2026-03-01 10:00:00'], 5, timestamp '2026-03-01 10:00:00')",
        "[1772359200, 1772359200000, 1772359200000000, 1772359200000000000, 1772359201]::bigint[]",
        1,
    ),
    "dates and times": ("[date '2026-03-01', date '2026-03-01']", "['2026-03-01', '2026-03-01 00:00:01']::timestamp[]", 1),
    "time units": ("['2026-03-01 10:00:00.5']::timestamp_ns[]", "['2026-03-01 10:00:00.5']::timestamp_ms[]", 0),
    "lists": ("[[], [], [1.5, 2.5], [0.1], [1, null]]::double[][]", "[[], null, [2.5, 1.5], [0.1], [1, 'nan'::float]]::float[][]", 2),
    "a list's prefix": ("[[1, null], [1.5]]::double[][]", "[[1], [1.5, 2]]::double[][]", 2),
    "lists of lists": ("[[[1], [2]], [[3]]]", "[[[1, 2]], [[3]]]", 1),
    "lists as text": ("[[1, 2], [3], [null], [4]]", "['[1, 2]', '[3.5]', '[x]', 'four']", 3),
    "lists of structs": ("[[{a: 0.1::double, b: 'x'}], [{a: 1, b: 'y'}]]", "[[{b: 'x', a: 0.1::float}], [{b: 'z', a: 1}]]", 1),
    "maps by key": (
        "[map {'a': 0.1::double, 'b': 2}, map {'a': 1}, map {'a': 1}]",
        "[map {'b': 2::float, 'a': 0.1}, map {'b': 1}, map {'a': 1, 'b': 1}]",
        2,
    ),
    "a map and a struct": ("[map {'a': 1}, map {'b': 2}, map {'c': 1}]", "[{a: 1, b: null}, {a: null, b: 2}, {a: null, b: null}]", 1),
    "bytes": (r"['\xFF'::blob, 'a'::blob]", r"['\xFE'::blob, 'a'::blob]", 1),
    "JSON columns": ("""['{"a":1}'::json, '2'::json]""", "['abc', '2']", 1),
    "uuids": ("['00000000-0000-4000-8000-000000000001'::uuid]", "['00000000-0000-4000-8000-000000000001']", 0),
    "intervals": ("[interval 90 second, interval 1 day]", "[90, 1]", 1),
}  # fmt: skip


@pytest.mark.parametrize(("offline", "serving", "mismatches"), CASES.values(), ids=CASES)
def test_same_value_whichever_side_holds_which(offline, serving, mismatches):
    for one, other in ((serving, offline), (offline, serving)):
        feature = check_sql(f"from x({one})", f"from x({other})").feature("x")
        assert (feature.mismatches, feature.status) == (mismatches, "fail" if mismatches else "pass")


def test_one_sided_missing_values_are_counted_by_side():
    feature = check_sql("from x([1, null, null, 4, null])", "from x([1, 2, 3, null, null])").feature("x")
    assert (feature.compared, feature.mismatches, feature.missing_in_serving, feature.missing_in_offline) == (
        5,
        3,
        2,
        1,
    )
    assert (feature.distribution.missing_rate_serving, feature.distribution.missing_rate_offline) == (0.6, 0.4)


@pytest.mark.parametrize("default", ["", "when i % 3 = 0 then 0"])
def test_the_default_tolerance_does_not_hide_minutes_in_epoch_seconds(default):
    side = f"select i id, (case when false then 0 {default} else 1798761600.5 + i * 60 {{}} end)::double x from range(300) t(i)"
    assert check_sql(side.format("- 600"), side.format("")).feature("x").mismatches == (200 if default else 300)


def test_float32_storage_of_a_heavy_tail_passes():
    side = "select i id, exp(i / 50)::{} x from range(2000) t(i)"
    assert check_sql(side.format("float"), side.format("double")).status == "pass"


def test_last_digits_of_a_constant_pass():
    side = "select i id, if(i % {} = 0, nextafter(1e6::double, 2e6), 1e6) x from range(100) t(i)"
    assert check_sql(side.format(2), side.format(3)).status == "pass"


@pytest.mark.parametrize(
    ("offline", "serving", "tolerance", "mismatches"),
    [
        ("[1, 1]::double[]", "[1.01, 1.011]::double[]", {"abs_tol": 0.01}, 1),
        ("[100, 100]", "[101, 103]", {"rel_tol": 0.02}, 1),
        ("[0.1, 0.5]::double[]", "[0.1, 0.5]::float[]", {"abs_tol": 0}, 1),
        ("[1, 1]::double[]", "['inf', 'nan']::double[]", {"rel_tol": 5}, 2),
        ("['2026-03-01', '2026-03-01']::timestamp[]", "['2026-03-01 00:00:02', '2026-03-01 00:00:03']::timestamp[]", {"abs_tol": 2}, 1),
        ("[[1, 2], [1, 2]]", "[[2, 3], [1, 4]]", {"abs_tol": 1}, 1),
    ],
)  # fmt: skip
def test_declared_tolerances_replace_the_default(offline, serving, tolerance, mismatches):
    result = check_sql(f"from x({serving})", f"from x({offline})", features={"x": tolerance})
    assert result.feature("x").mismatches == mismatches


def test_structs_become_features_of_their_own():
    result = check_sql("select 1 id, {cc: 'DE', spot: {lat: 1.5}} geo", "select 1 id, {spot: {lat: 2.5}, cc: 'DE'} geo")
    assert {f.name: f.status for f in result.features} == {"geo.spot.lat": "fail", "geo.cc": "pass"}


def test_zone_less_times_are_in_the_sources_zone():
    serving = write("from x(['2026-07-01 14:00', '2026-01-01 13:00']::timestamp[])", "s.parquet")
    offline = write("from x(['2026-07-01 12:00+00', '2026-01-01 12:00+00']::timestamptz[])", "o.parquet")
    with open("rules.yaml", "w") as rules:
        rules.write(f"serving: {{path: {serving}, timezone: Europe/Paris}}\noffline: {offline}\nkey: id")
    assert cli("check", "rules.yaml", "--json").json["status"] == "pass"


def test_a_feature_that_cannot_be_compared_fails_and_the_rest_go_on():
    result = check_sql("select 1 id, [1] x, 2 y", "select 1 id, 1 x, 2 y")
    assert (result.status, result.feature("y").status) == ("fail", "pass")
    assert "list in serving" in result.feature("x").reason


def test_any_column_name_is_only_a_name():
    names = ['a"b', "c'd", "select", "^x", "x*", "é f", "a.b", "value", "time", "offline", "n"]
    columns = ", ".join(f'i + {{0}} as "{name.replace(chr(34), chr(34) * 2)}"' for name in names)
    side = f'select i "the key", {columns} from range(50) t(i)'
    result = check_sql(side.format(1), side.format(0), key=["the key"])
    assert {f.name: f.mismatches for f in result.features} == dict.fromkeys(names, 50)


def test_a_sensitive_field_inside_a_list_is_not_shown_with_it():
    side = "select 1 id, [{{email: '{}', age: 3}}] contacts"
    with pytest.raises(SkewcheckError, match="Mark contacts as sensitive"):
        check_sql(side.format("jo@a"), side.format("jo@b"), features={"*email": {"sensitive": True}})


@pytest.mark.parametrize(("secret", "usual"), [("'jo77123' || i", "'n' || i"), ("77123000 + i * i", "i / 2")])
def test_a_feature_that_carries_a_sensitive_columns_values_is_hidden_too(secret, usual):
    serving = f"select i id, if(i % 2 = 0, {secret}, {usual}) x, -i y, {secret} private from range(200) t(i)"
    offline = f"select i id, {usual} x, i y from range(200) t(i)"
    result = check_sql(serving, offline, features={"private": {"sensitive": True}})
    assert (result.feature("x").sensitive, result.feature("y").sensitive) == (True, False)
    assert "77123" not in result.model_dump_json() + result.mismatching_rows("x").write_csv()


def test_a_segment_that_carries_a_sensitive_columns_values_is_hidden_beside_other_features():
    side = "select i id, {} tier, {} x, 'ill' || i % 2 illness from range(2000) t(i)"
    serving, offline = side.format("'ill' || i % 2", "if(i % 2 = 0, -i, i)"), side.format("'gold'", "i")
    result = check_sql(serving, offline, segments="tier", features={"illness": {"sensitive": True}})
    assert "ill0" not in result.model_dump_json() + result.mismatching_rows("x").write_csv()


def _float32_features():
    """Each as a pair: computed in float64, and in float32."""
    random = np.random.default_rng(0)
    raw, weights = random.normal(51, 15, (3000, 64)), random.normal(size=64)

    def computed(kind):
        values = raw.astype(kind)
        scaled = (values - kind(51.37)) * kind(1 / 14.9)
        return {
            "z": scaled[:, 0],
            "min_max": (values[:, 1] - kind(raw[:, 1].min())) / kind(np.ptp(raw[:, 1])),
            "dot": scaled @ weights.astype(kind),
            "large_dot": scaled @ (weights * 1e4).astype(kind),
            "vector": list(scaled[:, :8]),
        }

    return [pl.DataFrame(computed(kind)).with_row_index("id") for kind in (np.float32, np.float64)]


def test_small_values_beside_huge_ones_are_not_taken_for_noise():
    side = "select i id, if(i % 3 = 0, {}, 1e5 + i * 1000.5) x from range(3000) t(i)"
    assert check_sql(side.format("0"), side.format("0.1 + i / 600")).feature("x").mismatches == 1000


@pytest.mark.parametrize(
    "price",
    ["if(i % 10 = 0, i * 1000.37, 9.99 + i % 20)", "sqrt(i) * 54321", "round((i - 1000) * 1000.37, 2)"],
    ids=["a few are huge", "all are large", "balances"],
)
def test_large_amounts_excuse_no_change_of_small_ones(price):
    side = f"select i id, ({price})::double + {{}} x from range(3000) t(i)"
    small = duckdb.sql(f"select count(*) from ({side.format(0)}) where abs(x) < 4e4").fetchall()[0][0]
    assert check_sql(side.format(0.05), side.format(0)).feature("x").mismatches >= small > 0


def test_float32_arithmetic_is_not_skew_but_one_part_in_10_000_is():
    serving, offline = _float32_features()
    assert {f.mismatches for f in skewcheck.check(serving, offline, key="id").features} == {0}
    scaled = offline.with_columns(pl.exclude("id") * 1.0001)
    assert min(f.rate for f in skewcheck.check(scaled, offline, key="id").features) > 0.8


@pytest.mark.parametrize(
    ("offline", "serving"),
    [
        ("if(i % 2 = 0, 0, i * 1e6)::double", "if(i % 2 = 0, 1, i * 1e6)::double"),
        ("pow(10, -i / 20)", "if(i > 160, 2, 1) * pow(10, -i / 20)"),
        ("[i + 0.5, i * 1e-7]", "[i + 0.5, i * 2e-7]"),
    ],
    ids=["counts", "many powers of ten", "a slot with a small unit"],
)
def test_large_values_do_not_hide_errors_in_small_ones(offline, serving):
    sides = (f"select i id, {value} x from range(200) t(i)" for value in (serving, offline))
    assert check_sql(*sides).feature("x").rate > 0.15
