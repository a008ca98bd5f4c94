"""Classifiers of more than two classes, against scikit-learn."""

from copy import deepcopy
from functools import cache

import numpy as np
import polars as pl
import pytest

import skewcheck
from skewcheck import SkewcheckError
from skewcheck.impact.eval_set import EvalSet
from skewcheck.impact.metrics import REGISTER

pytestmark = pytest.mark.slow
NAMES, INPUTS = np.array(["cat", "no", "none", "yes"]), ["a", "b", "c"]


def table(rows=900, seed=0):
    random = np.random.default_rng(seed)
    values = random.normal(size=(rows, 3))
    label = (np.column_stack([values, np.zeros(rows)]) * 2 + random.gumbel(size=(rows, 4))).argmax(axis=1)
    return pl.DataFrame(values, INPUTS).with_columns(id=pl.int_range(rows), y=NAMES[label])


OFFLINE = table()
SERVING = OFFLINE.drop("y").with_columns(pl.col("a") * (pl.col("id") % 3 > 0), pl.col("b") + (pl.col("id") % 2))


@cache
def fitted(*inputs):
    from sklearn.linear_model import LogisticRegression

    return LogisticRegression().fit(table(seed=1).select(inputs or INPUTS).to_pandas(), table(seed=1)["y"].to_numpy())


def probabilities(frame):
    return fitted().predict_proba(frame.select(INPUTS).to_pandas())


def predicted(frame):
    return NAMES[probabilities(frame).argmax(axis=1)]


def oracle(frame):
    from sklearn import metrics

    y = OFFLINE["y"].to_numpy()
    return {
        "accuracy": metrics.accuracy_score(y, predicted(frame)),
        "macro_f1": metrics.f1_score(y, predicted(frame), average="macro"),
        "log_loss": metrics.log_loss(y, probabilities(frame)),
    }


def check(serving=SERVING, offline=OFFLINE, **impact):
    impact = {name: value for name, value in {"label": "y", "model": fitted(), **impact}.items() if value is not None}
    return skewcheck.check(serving, offline, key="id", impact=impact)


def figures(result, side):
    return {name: getattr(metric, side) for name, metric in result.impact.metrics.items()}


@pytest.mark.parametrize("metric", ["accuracy", "macro_f1", "log_loss"])
def test_metrics_and_each_features_share_equal_scikit_learns(metric):
    result = check(metric=metric)
    assert (figures(result, "offline"), figures(result, "replay")) == (
        pytest.approx(oracle(OFFLINE)),
        pytest.approx(oracle(SERVING)),
    )
    fixed = SERVING.with_columns(OFFLINE["a"])
    none, only_a, only_b, both = (
        oracle(f)[metric] for f in (OFFLINE, OFFLINE.with_columns(SERVING["a"]), fixed, SERVING)
    )
    cost = result.feature("a").impact
    assert (cost.effect, cost.fix_gain) == pytest.approx(((only_a - none + both - only_b) / 2, only_b - both))
    assert cost.changed == pytest.approx((predicted(fixed) != predicted(SERVING)).mean())
    assert {finding.id: finding.status for finding in result.findings}["impact/gap"] == "fail"


def test_with_no_labels_it_gives_the_changed_predictions():
    main = check(offline=OFFLINE.drop("y"), label=None).impact.main
    assert main.replay == pytest.approx((predicted(OFFLINE) != predicted(SERVING)).mean())


def test_labels_may_be_in_a_table_and_of_a_class_that_the_model_lacks():
    labels = OFFLINE.select("id", y=pl.when(pl.col("id") < 30).then(pl.lit("dog")).otherwise("y"))
    result = check(offline=OFFLINE.drop("y"), labels=labels)
    assert figures(result, "replay")["accuracy"] == pytest.approx((predicted(SERVING) == labels["y"].to_numpy()).mean())


@pytest.mark.parametrize("with_model", [True, False])
@pytest.mark.parametrize("logged", [lambda frame: probabilities(frame).tolist(), predicted])
def test_the_log_may_hold_the_probabilities_or_the_class(logged, with_model):
    serving, offline = (side.with_columns(pl.Series("score", logged(side))) for side in (SERVING, OFFLINE))
    rules = {"score": "score"} | ({} if with_model else {"model": None, "classes": NAMES.tolist()})
    result, expected = check(serving, offline, **rules), oracle(SERVING)
    if logged is predicted:
        del expected["log_loss"]
    assert (figures(result, "replay"), result.feature("score").status) == (pytest.approx(expected), "pass")
    shuffled = serving.with_columns(pl.when(pl.col("id") < 300).then(pl.col("score").reverse()).otherwise("score"))
    assert check(shuffled, offline, **rules).feature("score").status == "fail"


def test_unnamed_columns_are_the_labels_from_zero_or_the_rules_must_name_them():
    numbered = OFFLINE.with_columns(y=np.searchsorted(NAMES, OFFLINE["y"].to_numpy()))
    model = {"python": probabilities, "frame": "polars"}
    for offline, classes in ((numbered, None), (OFFLINE, NAMES.tolist())):
        assert figures(check(SERVING, offline, model=model, classes=classes), "replay") == pytest.approx(
            oracle(SERVING)
        )
    for offline in (OFFLINE, numbered.with_columns(pl.col("y") + 1)):
        with pytest.raises(SkewcheckError, match=r"List `impact\.classes`"):
            check(SERVING, offline, model=model)


def test_a_metric_of_two_classes_is_refused_with_those_that_work():
    with pytest.raises(SkewcheckError, match=r"auc is not defined .* macro_f1"):
        check(metric="auc")


def test_the_gate_matches_the_models_classes_by_name():
    def gate(candidate, active, serving=OFFLINE):
        rules = {"key": "id", "impact": {"label": "y"}, "gate": {"metrics": ["macro_f1", "log_loss"]}}
        return skewcheck.gate(
            serving=serving.drop("y", strict=False), offline=OFFLINE, candidate=candidate, active=active, **rules
        ).gate

    backwards = deepcopy(fitted())
    for name in ("classes_", "coef_", "intercept_"):
        setattr(backwards, name, getattr(backwards, name)[::-1])
    won, tied = gate(fitted(), fitted("a")), gate(fitted(), backwards)
    assert (won.decision, tied.decision) == ("yes", "no")
    assert {name: found.rival for name, found in tied.serving.metrics.items()} == pytest.approx(oracle(OFFLINE))
    fixed = gate(fitted(), backwards, SERVING).once_fixed
    assert {name: found.rival for name, found in fixed.metrics.items()} == pytest.approx(oracle(OFFLINE))


def test_macro_f1s_interval_is_as_wide_as_its_spread_over_fresh_samples():
    random, rows, estimates, reaches = np.random.default_rng(0), np.arange(600), [], []
    for _ in range(200):
        label = random.choice(3, len(rows), p=[0.7, 0.2, 0.1])
        cases = EvalSet(rows, rows, label.astype(float))
        estimate = REGISTER["macro_f1"].measure(cases.scored(np.eye(3)[label] + random.normal(size=(len(rows), 3))))
        estimates.append(estimate[0])
        reaches.append(cases.interval(estimate)[1] - estimate[0])
    assert np.mean(reaches) == pytest.approx(1.96 * np.std(estimates), rel=0.15)
