import datetime as dt
import subprocess
import sys

import numpy as np
import polars as pl
import pytest
from scipy import stats

import skewcheck
from tests.support import check_sql, cli, write

ROWS = 5000


@pytest.fixture
def random():
    return np.random.default_rng(7)


def check(serving, offline, **rules):
    return skewcheck.check(pl.DataFrame(serving, nan_to_null=True), pl.DataFrame(offline, nan_to_null=True), **rules)


def failing(result):
    return {feature.name: feature.drift.statistic for feature in result.features if feature.status == "fail"}


def test_equal_shares_at_unequal_sizes_pass():
    sides = (f"select if(i % 6 = 0, 'a', 'b') x from range({rows}) t(i)" for rows in (300, 600))
    result = check_sql(*sides, key=[])
    assert (result.status, result.feature("x").distribution.linf) == ("pass", 0)
    assert (result.population.serving_rows, result.population.offline_rows) == (300, 600)


def test_each_kind_of_shift_fails_with_its_reason_and_the_rest_pass(random):
    def side():
        return {
            "shifted": random.normal(size=ROWS),
            "gone": random.normal(size=ROWS),
            "defaulted": random.normal(size=ROWS),
            "mostly_zero": np.where(random.random(ROWS) < 0.96, 0, random.lognormal(size=ROWS)),
            "rare_flag": random.random(ROWS) < 0.02,
            "many": pl.Series(random.integers(150, size=ROWS)).cast(str),
            "clean": random.normal(size=ROWS),
            "long_tail": pl.Series(random.zipf(1.3, ROWS))
            .cast(str)
            .str.replace_many(list("0123456789"), list("abcdefghij")),
        }

    serving = side()
    serving["shifted"] += 0.3
    serving["gone"][:250] = np.nan
    serving["defaulted"][:150] = 0
    serving["mostly_zero"] *= 100
    serving["rare_flag"][:] = False
    serving["many"] = pl.Series(random.choice(150, ROWS, p=np.repeat([1.4, 0.6], 75) / 150)).cast(str)
    result = check(serving, side())
    assert failing(result) == {
        "shifted": "ks",
        "gone": "missing_rate",
        "defaulted": "value_share",
        "mostly_zero": "ks_of_rest",
        "rare_flag": "value_share",
        "many": "total_variation",
    }
    assert result.feature("shifted").reason.startswith("its values are higher in serving")
    assert result.feature("gone").reason == "it is missing on 5% of serving rows and 0% of offline rows"
    assert result.feature("clean").status == result.feature("long_tail").status == "pass"


def test_a_sure_but_small_shift_passes_with_exact_distances_and_a_limit_fails_it(random):
    serving, offline = random.normal(0.1, size=60_000), random.normal(size=45_000)
    feature = check({"x": serving}, {"x": offline}).feature("x")
    assert feature.status == "pass"
    assert feature.drift.p_value < 1e-6
    assert feature.distribution.ks == pytest.approx(stats.ks_2samp(serving, offline).statistic)
    assert feature.distribution.wasserstein == pytest.approx(stats.wasserstein_distance(serving, offline))
    assert check({"x": serving}, {"x": offline}, features={"x": {"max_ks": 0.02}}).status == "fail"


def test_a_large_but_unsure_shift_passes():
    feature = check({"x": np.arange(40) + 10.5}, {"x": np.arange(40) + 0.25}).feature("x")
    assert (feature.status, feature.distribution.ks) == ("pass", pytest.approx(0.275))


def test_identifiers_and_times_are_not_drift(random):
    def side(day):
        start, serial = dt.datetime(2026, 3, day), np.arange(ROWS) + day * ROWS
        return {
            "n": serial,
            "userId": serial // 10,
            "token": [random.bytes(8).hex() for _ in serial],
            "shopper": [f"u{number // 20}" for number in serial],
            "seen": [start + dt.timedelta(seconds=int(second)) for second in serial],
            "created_at": 1.77e9 + serial * 3.5,
            "dt": [start.date().isoformat()] * ROWS,
            "x": random.normal(size=ROWS),
        }

    result = check(side(2), side(1))
    assert (result.status, [feature.name for feature in result.features]) == ("pass", ["x"])
    assert result.population.identifiers == list(side(1))[:-1]
    assert check(side(2), side(1), features={"n": {"max_ks": 0.5}}).feature("n").status == "fail"
    with pytest.raises(skewcheck.SkewcheckError, match="only identifiers and times"):
        check(side(2), side(1), ignore=["x"])
    assert failing(check(side(2) | {"userId": [None] * ROWS}, side(1))) == {"userId": "missing_rate"}


def test_an_id_with_few_values_is_a_category(random):
    result = check({"country_id": random.integers(8, size=900) + 100}, {"country_id": random.integers(8, size=900)})
    assert result.status == "fail"


@pytest.mark.parametrize(("default", "share"), [(0, 1), (0, 0.2), (-1, 0.1), (77, 1), ("unknown", 0.3), ("b77", 0.9)])
@pytest.mark.parametrize("entities", [[], ["brand_id"]])
def test_a_default_id_fails_and_hides_no_other_fault(random, default, share, entities):
    def side(shift):
        ids = pl.Series(random.integers(1, 500, ROWS))
        return pl.DataFrame({"brand_id": "b" + ids.cast(str) if isinstance(default, str) else ids, "x": shift})

    serving = side(random.normal(0.4, size=ROWS))
    defaulted = pl.when(pl.int_range(ROWS) < share * ROWS).then(pl.lit(default)).otherwise("brand_id")
    result = check(serving.with_columns(brand_id=defaulted), side(random.normal(size=ROWS)), entities=entities)
    assert failing(result) == {"brand_id": "value_share", "x": "ks"}
    assert result.feature("brand_id").drift.value == default


def test_a_time_left_at_the_epoch_fails_but_a_log_of_one_date_does_not(random):
    def side(seconds, days):
        times = {"signed_up": seconds, "day": 1_770_000_000 + days * 86400}
        return {name: pl.Series(own * 1000).cast(pl.Datetime("ms")) for name, own in times.items()} | {"x": 1.0}

    seconds = random.integers(1.6e9, 1.7e9, ROWS)
    result = check(side(seconds * 0, np.full(ROWS, 90)), side(seconds, random.integers(90, size=ROWS)))
    assert failing(result) == {"signed_up": "value_share"}
    assert result.feature("signed_up").drift.value == "1970-01-01T00:00:00Z"


@pytest.mark.parametrize(
    ("rows", "wild", "status", "words"),
    [
        (1, 1e9, "warn", "far above offline's range on 0.0033% of serving rows, up to 1000000000"),
        (90, -9999, "warn", "far below offline's range on 0.3% of serving rows, down to -9999"),
        (3, np.inf, "warn", "far above"),
        (1200, np.arange(1200) + 5000, "fail", "far above offline's range on 4% of serving rows, up to 6199"),
    ],
)
def test_values_far_outside_offlines_range(random, rows, wild, status, words):
    serving, offline = random.normal(40, 10, (2, 30_000))
    serving[-rows:] = wild
    result = check({"age": serving}, {"age": offline})
    assert result.status == status
    assert words in result.findings[0].summary


@pytest.mark.parametrize("wild", [999, -999])
def test_one_sentinel_among_counts_flags_or_mostly_zeros_warns(random, wild):
    def side():
        return {
            "rating": random.integers(10, size=ROWS),
            "count": random.poisson(3, ROWS),
            "flag": random.integers(2, size=ROWS),
            "mostly_zero": (random.random(ROWS) < 0.1) * random.exponential(size=ROWS),
        }

    serving = side()
    for values in serving.values():
        values[0] = wild
    assert {feature.status for feature in check(serving, side()).features} == {"warn"}


def test_new_records_in_a_long_tail_are_not_out_of_range(random):
    def side():
        tails = {f"pareto{i}": random.pareto(0.7, 2000) for i in range(30)}
        return tails | {f"cauchy{i}": random.standard_cauchy(2000) for i in range(30)}

    serving, offline = side(), side()
    assert sum(serving[name].max() > 3 * offline[name].max() for name in serving) > 5
    assert check(serving, offline).status == "pass"


@pytest.mark.parametrize("noisy", ["serving", "offline", "both"])
def test_float32_arithmetic_is_not_a_shift_but_one_part_in_a_thousand_is(random, noisy):
    def side(name, factor=1.0):
        counts, other = random.poisson(3, ROWS), random.normal(size=ROWS).astype(np.float32)
        exact = (counts - 3) / 1.7
        rounded = (exact.astype(np.float32) + 5 * other - 5 * other).astype(float)
        return {"z": (rounded if noisy in (name, "both") else exact) * factor}

    feature = check(side("serving"), side("offline")).feature("z")
    assert (feature.status, feature.distribution.ks < 0.04) == ("pass", True)
    assert check(side("serving", 1.001), side("offline")).status == "fail"


def test_a_fact_has_one_figure_where_the_tests_read_a_sample(random):
    def side(change):
        return {
            "gone": np.where(random.random(50_000) < change * 0.495, np.nan, 1.0),
            "shifted": random.normal(change * 0.6, size=50_000),
            "plan": np.where(random.random(50_000) < change * 0.3, "free", random.choice(["free", *"abc"], 50_000)),
        }

    result = check(side(1), side(0))
    gone, shifted, plan = map(result.feature, ("gone", "shifted", "plan"))
    assert gone.drift.share_serving == gone.drift.effect == gone.distribution.missing_rate_serving
    assert shifted.drift.effect == shifted.distribution.ks
    assert f"{shifted.distribution.ks:.3f}" in shifted.reason
    assert (plan.drift.value, plan.drift.effect) == ("free", pytest.approx(plan.distribution.linf))


@pytest.mark.parametrize("hiding", [{}, {"examples": 0}, {"features": {"x": {"sensitive": True}}}])
def test_the_value_that_moved_is_named_but_not_in_alerts_nor_where_it_is_hidden(random, hiding):
    serving, offline = random.normal(size=(2, ROWS))
    serving[:400] = 12345.5
    result = check({"x": serving}, {"x": offline}, **hiding)
    (finding,) = result.findings
    assert "--entities" in finding.advice
    if hiding:
        assert "12345" not in result.feature("x").drift.model_dump_json() + finding.model_dump_json()
    else:
        assert finding.summary == "x is 12345.5 on 8% of serving rows and 0% of offline rows"
        assert "12345" not in finding.alert_summary


def test_the_summary_names_what_was_not_tested():
    sides = (f"select i + {first} user_id, i % 7 x from range(500) t(i)" for first in (0, 500))
    serving, offline = (write(sql, f"{place}.parquet") for place, sql in enumerate(sides))
    assert "identifiers or times: user_id" in cli("check", "--serving", serving, "--offline", offline).stdout


def test_too_few_rows_is_an_error_and_not_a_pass():
    sides = [write(f"select i * {scale} x from range(3) t(i)", f"{scale}.parquet") for scale in (100, 1)]
    ran = cli("check", "--serving", sides[0], "--offline", sides[1], "--json")
    assert (ran.status, ran.json["findings"][0]["id"]) == (2, "run/too-few-rows")
    assert ran.json["features"][0]["status"] != "pass"


def test_a_feature_with_too_few_values_warns(random):
    def side():
        return {"x": random.normal(size=500), "rare": [1.5, 2.5] + [None] * 498}

    result = check(side(), side())
    assert (result.status, result.feature("rare").status) == ("warn", "warn")


@pytest.mark.parametrize("rows", [2000, 40_000])
def test_text_that_spells_no_number_is_not_taken_for_missing(rows):
    offline = f"select if(i % 10 = 0, null, i % 97) x from range({rows}) t(i)"
    serving = f"select if(i % 10 = 0, 'n/a!', (i % 97)::varchar) x from range({rows}) t(i)"
    feature = check_sql(serving, offline, key=[]).feature("x")
    assert feature.status == "fail"
    assert (feature.distribution.missing_rate_serving, feature.distribution.unseen_rate) == pytest.approx((0, 0.1))


def test_lists_are_judged_by_length_and_norm(random):
    def side(scale, most):
        vectors = random.normal(size=(600, 8))
        unit = vectors / np.linalg.norm(vectors, axis=1, keepdims=True)
        return {
            "scaled": (vectors * scale).tolist(),
            "unit": (unit.astype(np.float32) if scale > 1 else unit).tolist(),
            "recent": [list(range(min(length, most))) for length in random.integers(1, 20, 600)],
        }

    result = check(side(2, 10), side(1, 20))
    assert set(failing(result)) == {"scaled", "recent"}
    assert "norms are higher" in result.feature("scaled").reason
    assert "length" in result.feature("recent").reason


def test_maps_are_judged_by_size_and_norm():
    sides = (f"select map(['a', 'b'], [i % 7 * {scale}, 1]::double[]) m from range(500) t(i)" for scale in (5, 1))
    assert "norms" in check_sql(*sides, key=[]).feature("m").reason


def test_float32_storage_is_not_a_shift(random):
    serving, offline = (random.choice([0.1, 0.2, 0.7], ROWS) for _ in range(2))
    feature = check({"x": serving.astype(np.float32)}, {"x": offline}).feature("x")
    assert feature.status == "pass"
    assert feature.distribution.ks < 0.05


def test_empty_constant_and_infinite_columns(random):
    def side(constant):
        wild = np.where(random.random(400) < 0.2, np.inf, random.normal(size=400))
        return {"empty": [None] * 400, "same": [1.5] * 400, "other": [constant] * 400, "wild": wild}

    result = check(side(2.5), side(1.5))
    assert {f.name: f.status for f in result.features} == {
        "empty": "warn",
        "same": "pass",
        "other": "fail",
        "wild": "pass",
    }


def test_sensitive_categories_appear_nowhere():
    sides = ({"x": [f"{word} secret", "plain secret"] * 200} for word in ("new", "old"))
    result = check(*sides, features={"x": {"sensitive": True}})
    assert result.status == "fail"
    assert "secret" not in result.model_dump_json()


@pytest.mark.slow
def test_the_same_files_give_the_same_findings(tmp_path, random):
    for side in ("serving", "offline"):
        (tmp_path / side).mkdir()
        for part in range(4):
            frame = pl.DataFrame({"x": random.normal(part, size=30_000)})
            frame.write_parquet(tmp_path / side / f"{part}.parquet", row_group_size=5000)
    drifts = [skewcheck.check(tmp_path / "serving", tmp_path / "offline").feature("x").drift for _ in range(4)]
    assert all(drift == drifts[0] for drift in drifts)


@pytest.mark.slow
def test_numbers_are_tested_without_importing_scipy():
    sides = [write(f"select i % 7 x from range({rows}) t(i)", f"{rows}.parquet") for rows in (100, 200)]
    code = f"import sys, skewcheck; skewcheck.check(*{sides!r}); print({{'scipy', 'evidently'}} & set(sys.modules))"
    assert subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout == "set()\n"


def test_unmatched_rows_of_another_kind_warn_and_change_no_feature():
    offline = "select i id, i % 100 + if(i >= 3000, 60, 0) price, i % 7 other from range(6000) t(i)"
    result = check_sql(f"select * from ({offline}) where id < 3000", offline, expect="serving")
    assert (result.status, {feature.status for feature in result.features}) == ("warn", {"pass"})
    assert [shift.name for shift in result.population.shifts] == ["price"]
    assert [finding.features for finding in result.findings if finding.id == "population/shift"] == [["price"]]


def test_a_fair_sample_of_offline_does_not_warn():
    offline = "select i // 10 request, i % 10 item, hash(i // 10) % 1000 x, hash(i) % 7 y from range(30000) t(i)"
    serving = f"select * from ({offline}) where hash(request, 1) % 40 = 0"
    result = check_sql(serving, offline, key=["request", "item"], expect="serving")
    assert (result.status, result.population.shifts, result.population.offline_rows) == ("pass", [], 30000)


def test_a_log_that_is_a_biased_sample_is_found_from_the_sample_of_pairs():
    offline = "select i // 4 request, i % 4 item, hash(i // 4) % 1000 x, epoch_ms(i) seen from range(60000) t(i)"
    serving = f"select * from ({offline}) where x >= 130"
    result = check_sql(serving, offline, key=["request", "item"], expect="serving")
    (shift,) = result.population.shifts
    assert (shift.name, shift.distribution.ks) == ("x", pytest.approx(0.13, abs=0.02))
