"""The gap and its parts, from whole checks, against the same figures worked out the slow way."""

from itertools import permutations

import lightgbm
import numpy as np
import polars as pl
import pytest
from sklearn import metrics as sk
from sklearn.linear_model import LinearRegression

import skewcheck
from tests.impact.shop import check, mrr, offline_side, ranker, scored, scores_of, spoilt, statuses

OFFLINE = offline_side()
SERVING = spoilt(OFFLINE, quality=0.3, price=0.5, fit=0.2)
FEATURES = ["quality", "price", "fit"]


def brute_force(worth, names):
    shares, orders = dict.fromkeys(names, 0.0), list(permutations(names))
    for order in orders:
        for place, name in enumerate(order):
            shares[name] += (worth(order[: place + 1]) - worth(order[:place])) / len(orders)
    return shares


def mrr_with(served):
    return mrr(OFFLINE.with_columns(SERVING.select(served).get_columns()), OFFLINE)


def test_each_features_effect_is_its_shapley_value():
    result = check(SERVING.sample(fraction=1, shuffle=True, seed=0), OFFLINE)
    impact, expected = result.impact, brute_force(mrr_with, FEATURES)
    main = impact.metrics["mrr"]
    assert (main.offline, main.replay) == pytest.approx((mrr_with([]), mrr_with(FEATURES)))
    assert {name: result.feature(name).impact.effect for name in FEATURES} == pytest.approx(expected)
    assert result.feature("price").impact.fix_gain == pytest.approx(mrr_with(["quality", "fit"]) - main.replay)
    assert [step.name for step in impact.steps[:3]] == sorted(expected, key=expected.get)
    assert sum(step.share for step in impact.steps) == pytest.approx(1)
    assert (impact.model_effect, impact.candidate_effect, impact.population_effect) == (0, 0, 0)
    assert (impact.attribution, impact.evaluated, statuses(result)) == ("exact", 200, {"impact/gap": "fail"})


def test_all_four_parts_at_once():
    random = np.random.default_rng(2)
    logged = OFFLINE.filter(pl.col("req") < 150)
    serving = SERVING.filter((pl.col("req") < 150) & pl.Series(random.random(len(SERVING)) > 0.1))
    newer = serving.with_columns(fit=0.0)
    result = check(serving.with_columns(score=scores_of(newer)), OFFLINE, {"score": "score"})
    impact, common = result.impact, OFFLINE.join(serving, on=["req", "item"], how="semi")
    assert impact.metrics["mrr"].gap == pytest.approx(mrr(newer, logged) - mrr(OFFLINE, logged))
    assert impact.candidate_effect == pytest.approx(mrr(common, logged) - mrr(OFFLINE, logged))
    assert impact.feature_effect == pytest.approx(mrr(serving, logged) - mrr(common, logged))
    assert impact.model_effect == pytest.approx(mrr(newer, logged) - mrr(serving, logged))
    assert impact.population_effect == pytest.approx(mrr(OFFLINE, logged) - mrr(OFFLINE, OFFLINE))
    assert sum(step.effect for step in impact.steps) == pytest.approx(impact.metrics["mrr"].gap)
    assert impact.ranks[-1].ranks == "not listed"


def test_shorter_lists_do_not_hide_what_the_features_lose():
    served = SERVING.filter((OFFLINE["bought"] == 1) | (OFFLINE["item"] < 1))
    result = check(served, OFFLINE, expect="serving")
    assert result.impact.metrics["mrr"].gap > 0 > result.impact.feature_effect
    assert statuses(result) == {"impact/gap": "fail"}


def test_a_log_sampled_by_row_is_no_loss_but_lost_purchases_are():
    clean = OFFLINE.drop("bought")
    thinned = check(clean.sample(fraction=0.5, seed=0), OFFLINE, expect="serving")
    assert statuses(thinned) == {"impact/gap": "warn"}
    lossy = check(clean.filter((OFFLINE["bought"] == 0) | (OFFLINE["req"] % 10 > 0)), OFFLINE, expect="serving")
    assert statuses(lossy) == {"impact/gap": "fail"}


def test_a_loss_fails_the_run_though_every_feature_is_within_its_budget():
    lenient = {"*": {"max_mismatch_rate": 1}}
    assert check(SERVING, OFFLINE, features=lenient).status == "fail"
    assert check(SERVING, OFFLINE, {"max_loss": "50%"}, features=lenient).status == "warn"


def test_differences_that_the_rules_tolerate_or_ignore_still_cost():
    model = {"python": ranker, "inputs": FEATURES}
    result = check(SERVING, OFFLINE, {"model": model}, features={"*": {"abs_tol": 100}}, ignore=["fit"])
    assert {feature.status for feature in result.features} == {"pass"}
    effects = {step.name: step.effect for step in result.impact.steps if step.kind == "feature"}
    assert effects == pytest.approx(brute_force(mrr_with, FEATURES))
    assert result.status == "fail"


def test_a_gap_that_may_be_chance_has_no_percentages_and_no_finding():
    result = check(OFFLINE.drop("bought").with_columns(pl.col("price") * 0.9), OFFLINE)
    low, high = result.impact.metrics["mrr"].interval
    assert low < 0 < high
    assert result.feature("price").impact.effect != 0
    assert {step.share for step in result.impact.steps} == {None}
    assert statuses(result) == {}


def test_equal_sides_pass_with_no_gap():
    result = check(OFFLINE.drop("bought").cast({"price": pl.Float32}), OFFLINE)
    assert result.status == "pass"
    assert {metric.gap for metric in result.impact.metrics.values()} == {0}


def test_grouped_features_are_swapped_as_one():
    result = check(SERVING, OFFLINE, {"feature_groups": {"taste": ["qual*", "fit"]}})
    members = {"taste": ["quality", "fit"], "price": ["price"]}
    expected = brute_force(lambda groups: mrr_with([name for g in groups for name in members[g]]), members)
    assert {step.name: step.effect for step in result.impact.steps[:2]} == pytest.approx(expected)
    fit = result.feature("fit").impact
    assert (fit.group, fit.effect) == ("taste", pytest.approx(expected["taste"]))


def test_beyond_eight_features_the_shares_are_sampled_with_their_error():
    random = np.random.default_rng(0)
    names = [f"x{n}" for n in range(10)]
    offline = pl.DataFrame(random.normal(size=(300, 10)), names).with_row_index("id")
    offline = offline.with_columns(y=pl.sum_horizontal(names), bought=0)
    serving = spoilt(offline, **dict.fromkeys(names, 0.7)).drop("y")
    rules = {"task": "regression", "label": "y", "metric": "mae", "model": lambda frame: frame.sum(axis=1)}
    result = skewcheck.check(serving, offline.drop("bought"), key="id", impact=rules | {"max_subsets": 100})
    shares = [result.feature(name).impact for name in names]
    assert result.impact.attribution == "sampled"
    assert sum(share.effect for share in shares) == pytest.approx(result.impact.metrics["mae"].gap)
    assert all(0 < share.sampling_error < share.effect for share in shares)


@pytest.mark.parametrize("limit", [{"max_rows": 500}, {"max_scorings": 1000}])
def test_beyond_the_limits_a_fixed_sample_of_whole_requests_is_used(limit):
    seen = []

    def counting(frame):
        seen.append(frame)
        return ranker(frame)

    rules = {"model": {"python": counting, "inputs": ["req", *FEATURES]}, **limit}
    impact = check(SERVING, OFFLINE, rules).impact
    sampled = OFFLINE.filter(pl.col("req").is_in(seen[0]["req"].tolist()))
    assert len(seen[0]) == len(sampled) == 6 * impact.evaluated <= 500
    assert sum(map(len, seen)) <= limit.get("max_scorings", np.inf)
    assert impact.metrics["mrr"].replay == pytest.approx(mrr(SERVING, sampled))
    assert impact.sample == pytest.approx(impact.evaluated / 200, abs=0.1)
    assert "fixed sample" in impact.notes[0]
    assert check(SERVING.reverse(), OFFLINE.reverse(), rules).impact == impact


def test_with_scores_alone_the_contrast_is_labelled_as_association():
    serving = spoilt(OFFLINE, quality=0.15)
    result = check(scored(serving), scored(OFFLINE), {"model": None, "score": "score"})
    touched = OFFLINE.join(OFFLINE.filter(serving["quality"] != OFFLINE["quality"]), on="req", how="semi")
    quality = result.feature("quality").impact
    assert quality.contrast == pytest.approx(mrr(serving, touched) - mrr(OFFLINE, touched))
    assert quality.contrast_interval[1] < 0
    assert (quality.effect, result.impact.feature_effect, result.impact.attribution) == (None, None, "association")
    assert "association" in result.impact.notes[0]


def test_the_same_features_with_other_scores_are_put_down_to_the_model():
    serving = OFFLINE.drop("bought").with_columns(score=-pl.col("price"))
    result = check(serving, scored(OFFLINE), {"model": None, "score": "score"})
    assert result.impact.model_effect == result.impact.metrics["mrr"].gap < 0
    assert (result.status, result.impact.feature_effect) == ("fail", 0)


def test_each_variant_has_its_own_model_and_figures():
    def by_price(frame):
        return -frame["price"]

    shadow = SERVING.filter((pl.col("req") < 100) & (pl.col("item") > 0))
    serving = pl.concat([SERVING.with_columns(arm=pl.lit("a")), shadow.with_columns(arm=pl.lit("b"))])
    models = {"a": ranker, "b": {"python": by_price, "inputs": ["price"]}}
    result = check(serving, OFFLINE, {"model": None, "models": models}, variant="arm")
    a, b = result.impact.variants
    assert a.model_copy(update={"variant": None}) == check(SERVING, OFFLINE).impact
    alone = check(shadow, OFFLINE, {"model": models["b"]}).impact
    assert (b.variant, b.evaluated, b.metrics) == ("b", 100, alone.metrics)
    assert b.population_effect == pytest.approx(alone.population_effect)
    assert {s.name: s.effect for s in b.steps if s.effect} == pytest.approx(
        {s.name: s.effect for s in alone.steps if s.effect}
    )
    first = check(SERVING.filter(pl.col("req") < 100), OFFLINE).impact.feature_effect
    assert result.impact.evaluated == 200
    assert result.impact.feature_effect == pytest.approx(a.feature_effect + (b.feature_effect - first) / 4)
    assert statuses(result) == {"impact/gap/a": "fail", "impact/gap/b": "fail"}
    unlisted = check(serving, OFFLINE, {"model": None, "models": {"a": ranker}}, variant="arm")
    assert (unlisted.impact.evaluated, statuses(unlisted)["impact/no-model"]) == (200, "warn")


def test_every_metric_is_given_by_segment():
    os = pl.when(pl.col("req") % 4 == 0).then(pl.lit("ios")).when(pl.col("req") % 4 == 1).then(pl.lit("web"))
    impact = check(SERVING.with_columns(os=os), OFFLINE).impact
    found = {segment.where["os"]: segment for segment in impact.segments}
    assert {os: segment.evaluated for os, segment in found.items()} == {None: 100, "ios": 50, "web": 50}
    assert found["ios"].metrics["mrr"].replay == pytest.approx(mrr(SERVING, OFFLINE.filter(pl.col("req") % 4 == 0)))
    assert found[None].metrics.keys() == impact.metrics.keys()
    firsts = sum(segment.ranks[0].replay * segment.evaluated for segment in found.values())
    assert firsts == pytest.approx(impact.ranks[0].replay * 200)


def test_requests_of_one_user_are_resampled_together():
    def copies(frame):
        return pl.concat(frame.with_columns(user="req", req=pl.col("req") * 4 + n) for n in range(4))

    widths = [
        np.ptp(check(copies(SERVING), copies(OFFLINE), entities=entities).impact.metrics["mrr"].interval)
        for entities in ([], ["item", "user"])
    ]
    assert widths[1] == pytest.approx(2 * widths[0], rel=0.25)


def test_a_lightgbm_classifier_with_money(tmp_path):
    offline = OFFLINE.with_columns(amount=pl.col("item") * 10)
    data = lightgbm.Dataset(OFFLINE[FEATURES].to_pandas(), OFFLINE["bought"].to_numpy())
    booster = lightgbm.train({"objective": "binary", "verbose": -1, "num_threads": 1}, data, 10)
    booster.save_model(tmp_path / "m.txt")
    money = {"gain": {"true_positive": "amount"}, "cost": {"true_positive": 1, "false_positive": 5}}
    result = check(SERVING, offline, {"task": "classification", "model": "m.txt", "threshold": 0.3, **money})

    def predict(served):
        return booster.predict(OFFLINE.with_columns(SERVING.select(served).get_columns())[FEATURES].to_numpy())

    expected = brute_force(lambda served: sk.roc_auc_score(OFFLINE["bought"], predict(served)), FEATURES)
    assert {name: result.feature(name).impact.effect for name in FEATURES} == pytest.approx(expected)
    earned = np.where(OFFLINE["bought"], offline["amount"] - 1, -5)[predict(FEATURES) >= 0.3].sum()
    assert result.impact.confusion["replay"].total_gain == earned
    assert result.impact.metrics["gain"].replay == pytest.approx(earned / len(OFFLINE))


def test_regression_with_the_users_own_metric_where_lower_is_better():
    offline = OFFLINE.with_columns(bought=pl.col("quality") * 3 + pl.col("fit"))
    model = LinearRegression().fit(offline[FEATURES].to_pandas(), offline["bought"])
    metric = {"python": "sklearn.metrics:median_absolute_error", "higher_is_better": False}
    result = check(SERVING, offline, {"task": "regression", "model": model, "metric": metric | {"name": "typical"}})
    served = model.predict(SERVING[FEATURES].to_pandas())
    assert result.impact.metric == "typical"
    assert result.impact.metrics["typical"].replay == pytest.approx(sk.median_absolute_error(offline["bought"], served))
    by_rmse = check(SERVING, offline, {"task": "regression", "model": model})
    assert by_rmse.impact.metrics["rmse"].replay == pytest.approx(sk.root_mean_squared_error(offline["bought"], served))
    assert (by_rmse.impact.steps[0].name, statuses(by_rmse)) == ("quality", {"impact/gap": "fail"})
    assert by_rmse.run.rules["impact"]["model"]["python"] == "<LinearRegression>"
