"""Ties, missing scores, missing inputs and bad rules, from whole checks."""

import polars as pl
import pytest
from sklearn.linear_model import LogisticRegression

from skewcheck.common.errors import SkewcheckError
from tests.impact.shop import check, mrr, offline_side, ranker, scored, spoilt, statuses
from tests.support import check_sql

pytestmark = pytest.mark.slow

OFFLINE = offline_side()
CLEAN = OFFLINE.drop("bought")
LOGGED = {"model": None, "score": "score"}


def check_lists(offline, serving):
    """Rows of (req, item, bought, score) and (req, item, score)."""
    return check_sql(
        f"select *, 1 x from (values {serving}) t(req, item, score)",
        f"select *, 1 x from (values {offline}) t(req, item, bought, score)",
        key="req,item",
        impact={"group": "req", "label": "bought", "score": "score", "k": 1},
    )


def test_a_purchase_that_falls_from_first_to_second():
    impact = check_lists(
        "(1, 1, true, 0.9), (1, 2, false, 0.5), (2, 1, true, 0.8), (2, 2, false, 0.1)",
        "(1, 1, 0.4), (1, 2, 0.5), (2, 1, 0.8), (2, 2, 0.1)",
    ).impact
    assert (impact.evaluated, impact.metrics["mrr"].offline, impact.metrics["mrr"].replay) == (2, 1, 0.75)
    assert (impact.metrics["mean_rank"].replay, impact.metrics["recall_at_k"].gap) == (1.5, -0.5)
    assert [(share.ranks, share.offline, share.replay) for share in impact.ranks] == [("1", 1, 0.5), ("2", 0, 0.5)]


@pytest.mark.parametrize("place", [0, 3])
def test_tied_scores_earn_the_same_wherever_the_purchase_stands(place):
    result = check_lists(
        ", ".join(f"(1, {item}, '{'yes' if item == place else 'no'}', 0.5)" for item in range(4)),
        ", ".join(f"(1, {item}, '0.5')" for item in range(4)),
    )
    assert result.status == "pass"
    assert result.impact.metrics["mrr"].replay == pytest.approx((1 + 1 / 2 + 1 / 3 + 1 / 4) / 4)


def test_an_unscored_positive_drops_its_request_and_another_item_only_itself():
    result = check_lists(
        "(1, 1, 1, 'nan'::double), (1, 2, 0, 0.5), (2, 1, 0, null), (2, 2, 0, 0.9), (2, 3, 1, 0.4), (3, 1, 0, 0.1)",
        "(1, 1, null), (1, 2, 0.5), (2, 1, 'nan'::double), (2, 2, 0.9), (2, 3, 0.4), (3, 1, 0.1)",
    )
    impact = result.impact
    assert (result.status, impact.evaluated, impact.metrics["mrr"].offline) == ("pass", 1, 0.5)
    assert impact.left_out.model_dump(exclude_defaults=True) == {"unscored": 1, "no_positive": 1}


@pytest.mark.parametrize(("failing", "status"), [(2, "warn"), (3, "fail")])
def test_requests_that_only_serving_fails_to_score_fail_beyond_the_budget(failing, status):
    serving = scored(CLEAN).with_columns(score=pl.when(pl.col("req") >= failing).then("score"))
    result = check(serving, scored(OFFLINE), LOGGED)
    assert (result.status, statuses(result)) == (status, {"impact/unscored": status})
    main, rest = result.impact.metrics["mrr"], OFFLINE.filter(pl.col("req") >= failing)
    assert main.offline == main.replay == pytest.approx(mrr(OFFLINE, rest))


def test_nothing_evaluated_is_said_and_never_shown_as_a_score():
    result = check(CLEAN.with_columns(score=None), scored(OFFLINE), LOGGED)
    assert (result.status, result.impact.evaluated, result.impact.metrics) == ("fail", 0, {})
    assert result.impact.summary == "0 evaluated: 200 unscored in serving."
    unlabelled = check(CLEAN.with_columns(score=None), scored(CLEAN), LOGGED | {"label": None})
    assert unlabelled.impact.summary == "0 evaluated: the rules give no `label`; 200 unscored in serving."


def test_with_only_positives_offline_there_is_no_gap():
    result = check(scored(CLEAN), scored(OFFLINE).filter(bought=1), LOGGED, expect="offline")
    main = result.impact.metrics["mrr"]
    assert (main.offline, main.gap, main.replay) == (None, None, pytest.approx(mrr(OFFLINE, OFFLINE)))
    assert "only the positives" in result.impact.reason
    by_row = check(scored(CLEAN), scored(OFFLINE).filter(bought=1), LOGGED | {"task": "classification"})
    assert (by_row.impact.metrics, "only the positives" in by_row.impact.summary) == ({}, True)


def test_with_scores_on_one_side_and_no_model_there_is_no_gap():
    result = check(scored(CLEAN), OFFLINE, LOGGED)
    assert result.impact.metrics["mrr"].gap is None
    assert "offline has no column of scores" in result.impact.reason
    assert statuses(result) == {"impact/no-gap": "warn"}


def test_log_odds_in_place_of_probabilities_fail_a_check_on_log_loss():
    offline = scored(OFFLINE).with_columns(score=1 / (1 + (-pl.col("score")).exp()))
    result = check(scored(CLEAN), offline, LOGGED | {"task": "classification", "metric": "log_loss"})
    assert statuses(result) == {"impact/no-gap": "fail"}


def test_the_label_and_the_group_may_be_in_the_log_alone():
    def by_id(frame):
        return frame.with_columns(id=pl.col("req") * 10 + pl.col("item"))

    serving = spoilt(OFFLINE, price=0.5).with_columns(OFFLINE["bought"])
    result = check(by_id(serving), by_id(CLEAN).drop("req", "item"), key="id")
    assert result.impact.metrics["mrr"].gap == pytest.approx(mrr(serving, OFFLINE) - mrr(OFFLINE, OFFLINE))


@pytest.mark.parametrize("ignore", [[], ["price"]])
def test_a_model_input_that_serving_lacks_is_a_finding_with_a_cost(ignore):
    model = {"python": ranker, "inputs": ["quality", "price", "fit"]}
    result = check(CLEAN.drop("price"), OFFLINE, {"model": model}, ignore=ignore)
    price = result.feature("price")
    assert (price.status, price.causes[0].kind) == ("fail", "absent")
    assert price.impact.effect == pytest.approx(mrr(CLEAN.with_columns(price=0), OFFLINE) - mrr(OFFLINE, OFFLINE))


def test_a_model_input_that_offline_or_both_sides_lack_is_a_finding():
    model = {"python": ranker, "inputs": ["quality", "price", "fit"]}
    result = check(CLEAN, OFFLINE.drop("price"), {"model": model})
    assert (result.feature("price").status, result.impact.metrics["mrr"].gap) == ("fail", 0)
    result = check(CLEAN.drop("price"), OFFLINE.drop("price"), {"model": model})
    assert (result.feature("price").status, result.impact.metrics) == ("fail", {})


def test_served_values_that_the_model_refuses_are_a_finding():
    model = LogisticRegression().fit(OFFLINE[["quality", "price"]].to_pandas(), OFFLINE["bought"])
    serving = CLEAN.with_columns(price=pl.when(pl.col("req") >= 20).then("price"))
    result = check(serving, OFFLINE, {"model": model})
    assert (statuses(result), result.impact.left_out.unscored_in_serving) == ({"impact/unscored": "fail"}, 20)
    assert result.feature("price").impact.effect is None

    def picky(frame):
        assert frame["price"].max() < 50
        return ranker(frame)

    result = check(CLEAN.with_columns(pl.col("price") * 100), OFFLINE, {"model": picky})
    assert statuses(result)["impact/refused"] == "fail"
    assert result.impact.metrics["mrr"].offline == pytest.approx(mrr(OFFLINE, OFFLINE))


def test_a_model_that_refuses_every_offline_row_is_not_blamed_on_serving():
    model = LogisticRegression().fit(OFFLINE[["quality", "price"]].to_pandas(), OFFLINE["bought"])
    offline = OFFLINE.with_columns(price=pl.lit(None, pl.Float64))
    with pytest.raises(SkewcheckError, match=r"contains NaN.*It refuses every offline row"):
        check(offline.drop("bought"), offline, {"model": model})


def test_a_model_that_gives_classes_is_pointed_out():
    result = check(CLEAN, OFFLINE, {"model": lambda frame: ranker(frame) > 0})
    assert statuses(result) == {"impact/class-labels": "warn"}


def test_sensitive_values_appear_nowhere():
    serving = spoilt(OFFLINE, price=0.5).with_columns(
        arm=pl.lit("private-arm"), clinic=pl.format("private-{}", pl.col("req") % 2)
    )
    hidden = {name: {"sensitive": True} for name in ("arm", "clinic")}
    result = check(serving, OFFLINE, variant="arm", segments=["clinic"], features=hidden)
    assert result.impact.variants[0].evaluated == 200
    assert "private" not in result.model_dump_json()
    paid = OFFLINE.with_columns(paid=54321.0)
    result = check(CLEAN, paid, {"value": "paid", "k": 6}, features={"paid": {"sensitive": True}})
    assert "54321" not in result.model_dump_json()


@pytest.mark.parametrize(
    ("impact", "says"),
    [
        ({"label": "bougth"}, "Did you mean bought"),
        ({"label": "word"}, "numbers or booleans in word"),
        ({"label": "item", "task": "classification"}, "task: regression"),
        ({"model": None}, "needs `score`"),
        ({"model": "nowhere.txt"}, "no model file"),
        ({"model": {"python": "nowhere:score"}}, "could not import"),
        ({"model": lambda frame: frame["cost"]}, "KeyError"),
        ({"models": {"a": ranker}}, "needs `variant`"),
        ({"metric": len}, "which way is better"),
        ({"metric": {"python": len, "higher_is_better": True}}, "labels, scores, requests"),
        ({"feature_groups": {"g": ["prize"]}}, "Did you mean price"),
        ({"feature_groups": {"g": ["price"], "h": ["p*"]}}, "both g and h"),
    ],
)
def test_rules_that_cannot_work_say_why(impact, says):
    with pytest.raises(SkewcheckError, match=says):
        check(CLEAN.with_columns(word=pl.lit("maybe")), OFFLINE, impact)
