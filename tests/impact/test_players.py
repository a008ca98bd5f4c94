"""Faults as Shapley players, and the figures that need no labels."""

import datetime as dt

import numpy as np
import polars as pl
import pytest

from skewcheck.compare.step import compare
from skewcheck.engine.start import start_engine
from skewcheck.impact.attribution import Player
from skewcheck.impact.scoring import load_models
from skewcheck.impact.step import measure_impact
from skewcheck.join.step import join
from skewcheck.rules.load import load_rules
from skewcheck.rules.sensitivity import Sensitivity
from tests.impact.shop import check, mrr, offline_side, ranker, scored, scores_of, spoilt

TRUTH = offline_side()
MODEL = {"python": ranker, "inputs": ["quality", "price", "fit"]}


def measure(serving, offline, *players):
    impact = {"group": "req", "label": "bought", "model": MODEL}
    rules = load_rules(None, {"serving": serving, "offline": offline, "key": ["req", "item"], "impact": impact})
    with start_engine(rules) as engine:
        models = load_models(rules)
        comparison = compare(join(engine, rules, models.inputs))
        return measure_impact(comparison, rules, models, dt.datetime.now(dt.UTC), Sensitivity(rules), players)


def top(frame, k=3):
    return np.sort(np.argsort(-scores_of(frame).reshape(-1, 6), axis=1)[:, :k], axis=1)


def test_a_fault_is_one_player_and_its_gain_is_that_of_fixing_all_its_features():
    served = spoilt(TRUTH, quality=0.3, price=0.3, fit=0.3)
    measured = measure(served, TRUTH, Player("taste", ["quality", "fit"]))
    fixed = served.with_columns(TRUTH["quality"], TRUTH["fit"])
    assert list(measured.players) == ["price", "taste"]
    assert measured.players["taste"].fix_gain == pytest.approx(mrr(fixed, TRUTH) - mrr(served, TRUTH))
    assert sum(cost.effect for cost in measured.players.values()) == pytest.approx(measured.pooled.impact.main.gap)
    assert measured.features["fit"] == measured.players["taste"].model_copy(update={"group": "taste"})


@pytest.mark.parametrize("second", [["tax", "price"], ["price"]])
def test_a_feature_that_two_faults_feed_is_divided_by_row(second):
    def derived(frame):
        return frame.with_columns(price=pl.col("cost") + pl.col("tax"))

    offline = TRUTH.with_columns(cost=pl.col("price") * 0.8, tax=pl.col("price") * 0.2)
    wrong_cost, wrong_tax = pl.col("cost") + 3 * (pl.col("item") == 0), pl.col("tax") - (pl.col("item") == 1)
    served = derived(offline.with_columns(wrong_cost, wrong_tax))
    measured = measure(served, offline, Player("cost", ["cost", "price"]), Player("tax", second))
    for name, remaining in (("cost", wrong_tax), ("tax", wrong_cost)):
        gain = mrr(derived(offline.with_columns(remaining)), TRUTH) - mrr(served, TRUTH)
        assert measured.players[name].fix_gain == pytest.approx(gain)


@pytest.mark.parametrize("labelled", [200, 15, 0])
def test_changed_lists_are_counted_on_every_request_labelled_or_not(labelled):
    served = spoilt(TRUTH, quality=0.5, price=0.5, fit=0.5)
    offline = TRUTH.with_columns(pl.when(pl.col("req") < labelled).then("bought"))
    cost, fixed = check(served, offline).feature("price").impact, served.with_columns(TRUTH["price"])
    assert cost.changed == pytest.approx((top(fixed) != top(served)).any(axis=1).mean())
    assert cost.score_change == pytest.approx(np.abs(scores_of(fixed) - scores_of(served)).mean())


@pytest.mark.parametrize("model", [MODEL, None])
def test_flipped_decisions_are_counted_with_a_model_or_logged_scores(model):
    served = spoilt(TRUTH, price=0.3)
    result = check(scored(served), scored(TRUTH), {"task": "classification", "model": model, "score": "score"})
    flipped = (scores_of(served) >= 0.5) != (scores_of(TRUTH) >= 0.5)
    assert result.feature("price").impact.changed == pytest.approx(flipped.mean())


def test_a_fault_that_the_model_does_not_read_says_so():
    offline = TRUTH.with_columns(stock=pl.col("item") + 1.0)
    players = measure(spoilt(offline, stock=0.5, price=0.5), offline).players
    assert {name: cost.read_by_model for name, cost in players.items()} == {"price": True, "stock": False}
    assert (players["stock"].effect, players["stock"].changed) == (0, 0)


def test_faults_whose_roots_are_in_one_group_are_swapped_together():
    served = scored(spoilt(TRUTH, quality=0.3, price=0.3))
    sides = (side.with_columns(price_cubed=pl.col("price") ** 3) for side in (served, TRUTH))
    result = check(*sides, {"model": MODEL, "feature_groups": {"offer": ["price", "quality"]}})
    steps = {step.name: sorted(step.features) for step in result.impact.steps if step.kind == "feature"}
    assert steps == {"offer": ["price", "quality"]}
    summaries = [finding.summary for finding in result.findings if finding.id.startswith("feature/")]
    assert ["Fixing all of offer raises" in summary for summary in summaries] == [True, True]
