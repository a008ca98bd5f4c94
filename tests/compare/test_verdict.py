"""When a feature passes, warns and fails, and what is said of its mismatches."""

import duckdb
import pytest

from skewcheck import SkewcheckError
from skewcheck.report.sentences import pairing
from tests.support import check_sql


def sides(serving, offline, rows=10_000, extra=""):
    return (f"select i id, {value} x{extra} from range({rows}) t(i)" for value in (serving, offline))


@pytest.mark.parametrize(("wrong", "status"), [(0, "pass"), (1, "warn"), (100, "warn"), (101, "fail")])
def test_the_budget(wrong, status):
    result = check_sql(*sides(f"if(i < {wrong}, -1, i)", "i"))
    assert (result.status, result.feature("x").mismatches) == (status, wrong)


def test_later_patterns_override_earlier_ones():
    features = {"*": {"max_mismatch_rate": 0}, "X*": {"max_mismatch_rate": "5%"}}
    assert check_sql(*sides("if(i % 50 = 0, -1, i)", "i"), features=features).feature("x").status == "warn"


@pytest.mark.parametrize(
    ("serving", "offline"),
    [("0", "(i % 200 = 0)::int"), ("null::int", "if(i % 200 = 0, 1, null)"), ("[]::int[]", "if(i % 200 = 0, [i], [])")],
)
def test_a_rare_value_that_serving_never_sets_fails(serving, offline):
    feature = check_sql(*sides(serving, offline)).feature("x")
    assert (feature.mismatches, feature.status) == (50, "fail")


def test_mismatches_dense_among_positive_labels_fail():
    extra = ", i % 100 = 0 bought, 0.5 score"
    result = check_sql(*sides("if(i % 200 = 0, -1, i)", "i", extra=extra), impact={"label": "bought", "score": "score"})
    assert result.feature("x").status == "fail"
    assert "50% of the positive-label rows" in result.feature("x").reason


def test_columns_on_one_side():
    result = check_sql("select 1 id, 1 x, 12 latency, 3 named", "select 1 id, 1 x, 2 y, 'DE' country", segments="country",
                       features={"named": {"abs_tol": 1}, "gone": {"abs_tol": 1}})  # fmt: skip
    assert {f.name: f.status for f in result.features} == {"x": "pass", "y": "fail", "named": "fail", "gone": "fail"}
    assert result.feature("y").causes[0].kind == "absent"


def test_a_limit_on_a_distance_fails_a_feature_within_its_budget():
    result = check_sql(*sides("if(i = 0, 1e9, i)", "i"), features={"x": {"max_wasserstein": 100}})
    assert result.status == "fail"
    assert "Wasserstein" in result.feature("x").reason


def test_errors_and_commonest_wrong_values():
    feature = check_sql("from x([0, 0, 0, 9, 5])", "from x([1, 1, 4, 2, 5])").feature("x")
    assert feature.errors.model_dump() == {
        "mean": 0.25,
        "median_absolute": 2.5,
        "largest_absolute": 7,
        "share_higher": 0.25,
    }
    assert [(wrong.value, wrong.count) for wrong in feature.wrong_values] == [(0, 3), (9, 1)]
    assert feature.wrong_pairs[0].model_dump() == {"offline": 1, "serving": 0, "count": 2}
    assert sorted(example.key["id"] for example in feature.examples) == [1, 2, 3, 4]


def test_the_interval_widens_when_whole_requests_fail_together():
    def width(wrong):
        low, high = (
            check_sql(*sides(f"if({wrong}, -1, i)", "i", extra=", i // 50 request"), key="request,id")
            .feature("x")
            .interval
        )
        assert low < 0.1 < high
        return high - low

    # 50 rows a request are worth one trial, so the interval is about sqrt(50) times as wide.
    assert width("i // 50 % 10 = 0") / width("i % 10 = 0") == pytest.approx(50**0.5, rel=0.05)


def test_a_mismatch_too_rare_for_the_sample_still_has_examples():
    feature = check_sql(*sides("if(i in (7, 70007), -1, i)", "i", rows=300_000)).feature("x")
    assert sorted(example.key["id"] for example in feature.examples) == [7, 70007]


def test_the_sql_in_the_result_reproduces_the_count():
    serving = "select i // 2 id, if(i // 2 % 9 = 0, 0.5, i // 2)::float x from range(2000) t(i)"
    result = check_sql(serving, "select i id, i::double x from range(1010) t(i)")
    with duckdb.connect() as connection:
        connection.execute(result.run.sql)
        assert connection.execute(result.feature("x").sql).fetchall() == [(112,)] == [(result.feature("x").mismatches,)]


def test_row_order_changes_nothing():
    query = "select i // 10 request, i id, if(hash(i) % {} = 0, i * 2.5, i)::double x, 'c' || i % 7 c from range(60000) t(i) order by {}"
    results = [
        check_sql(query.format(9, order), query.format(10**12, order), key="request,id").model_dump(exclude={"run"})
        for order in ("i", "hash(i, 1)")
    ]
    assert results[0] == results[1]


@pytest.mark.parametrize("key", ["id", []])
def test_nothing_but_missing_values_decides_nothing(key):
    side = "select i id, i % 90 user_id, null::double x, ({})::int y, null::int[] z from range(500) t(i)"
    rules = {"key": key, "entities": "user_id", "ignore": "id"}
    with pytest.raises(SkewcheckError, match="no value was compared"):
        check_sql(side.format("null"), side.format("null"), **rules)
    one_value = side.format("if(i = 0, 1, null)")
    result = check_sql(one_value, one_value, **rules)
    assert result.feature("y").status == ("pass" if key else "warn")
    assert (result.status, result.feature("x").status) == ("warn", "warn")


def test_an_amount_that_prices_mistakes_is_still_a_feature():
    side = "select i id, i % 2 y, i / 100 score, i * {} amount, 1 x from range(100) t(i)"
    impact = {"task": "classification", "label": "y", "score": "score", "cost": {"false_negative": "amount"}}
    assert check_sql(side.format(100), side.format(1), impact=impact).feature("amount").mismatches == 99


def test_with_no_examples_slices_name_only_declared_segments():
    side = "select i id, 'os' || i % 4 os, 'town' || i % 5 town, {} from range(2000) t(i)"
    serving = side.format("if(i % 4 = 0, -i, i) x, if(i % 5 = 0, -i, i) y")
    result = check_sql(serving, side.format("i x, i y"), examples=0, segments="os")
    assert result.feature("x").slices[0].where == {"os": "os0"}
    assert list(result.feature("y").slices[0].where) == ["town"]
    assert "town0" not in result.model_dump_json() + result.to_html()


def test_rows_with_any_mismatch_are_counted_once():
    side = "select i id, {} a, {} b, [{}] c from range(1000) t(i)"
    serving = side.format(
        "if(i < 100, -1, i)", "if(i between 50 and 149, -1, i)", "if(i between 140 and 199, 'x', 'y')"
    )
    result = check_sql(serving, side.format("i", "i", "'y'"))
    assert result.join.mismatching_rows == 200
    assert "At least one feature differs on 20% of matched rows." in pairing(result)
