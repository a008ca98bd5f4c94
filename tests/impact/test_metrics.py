"""Metrics against scikit-learn, trec_eval, and brute force over the orders of tied scores."""

from itertools import permutations

import numpy as np
import pytest
import pytrec_eval
from sklearn import metrics as sk

from skewcheck.common.errors import SkewcheckError
from skewcheck.impact.eval_set import EvalSet
from skewcheck.impact.metrics import REGISTER, classification, metrics_for, ranking
from skewcheck.rules.impact import ImpactRules


def cases_of(label, request=None, **more):
    request = np.arange(len(label)) if request is None else np.asarray(request)
    return EvalSet(request, request, np.asarray(label, dtype=float), **more)


def measure(name, cases, scores):
    return REGISTER[name].measure(cases.scored(np.asarray(scores, dtype=float)))[0]


def random_lists(seed, requests, longest, grades):
    random = np.random.default_rng(seed)
    lengths = random.integers(1, longest + 1, requests)
    label = random.integers(0, grades, lengths.sum()) * (random.random(lengths.sum()) < 0.5)
    label[np.cumsum(lengths) - 1] = random.integers(1, grades, requests)
    return np.repeat(np.arange(requests), lengths), label.astype(float), random


@pytest.mark.parametrize("seed", range(4))
def test_ranking_agrees_with_trec_eval_including_positives_that_were_never_listed(seed):
    request, label, random = random_lists(seed, requests=40, longest=30, grades=4)
    scores = random.permutation(len(label)).astype(float)
    scores[random.random(len(label)) < 0.2] = np.nan
    judged, run = {}, {}
    for item, (query, grade, score) in enumerate(zip(request, label, scores, strict=True)):
        judged.setdefault(str(query), {})[str(item)] = int(grade)
        if not np.isnan(score):
            run.setdefault(str(query), {})[str(item)] = float(score)
    names = {
        "mrr": "recip_rank",
        "map": "map",
        "precision_at_k": "P_5",
        "recall_at_k": "recall_5",
        "ndcg_at_k": "ndcg_cut_5",
        "hit_rate_at_k": "success_5",
    }
    per_query = pytrec_eval.RelevanceEvaluator(judged, set(names.values())).evaluate(run)
    for ours, theirs in names.items():
        expected = sum(figures[theirs] for figures in per_query.values()) / 40
        assert measure(ours, cases_of(label, request, k=5), scores) == pytest.approx(expected), ours


def by_definition(label, value, k):
    """Of one list that is in ranked order already."""
    ranks = np.flatnonzero(label > 0) + 1
    discount = np.where(np.arange(len(label)) < k, 1 / np.log2(np.arange(len(label)) + 2), 0)
    return {
        "mrr": 1 / ranks[0],
        "mean_rank": ranks.mean(),
        "mean_normalized_rank": (ranks.mean() - 1) / max(len(label) - 1, 1),
        "precision_at_k": (ranks <= k).sum() / k,
        "recall_at_k": (ranks <= k).mean(),
        "hit_rate_at_k": float(ranks[0] <= k),
        "ndcg_at_k": label @ discount / (np.sort(label)[::-1] @ discount),
        "turnover_at_k": value[ranks[ranks <= k] - 1].sum(),
        "map": (np.arange(1, len(ranks) + 1) / ranks).mean(),
        "rank 2": float(ranks[0] == 2),
    }


@pytest.mark.parametrize("seed", range(8))
def test_tied_scores_earn_the_mean_over_all_their_orders(seed):
    request, label, random = random_lists(seed, requests=6, longest=5, grades=3)
    scores, value = random.integers(0, 3, len(label)).astype(float), random.random(len(label))
    expected = {}
    for query in range(6):
        orders = [list(order) for order in permutations(np.flatnonzero(request == query))]
        orders = [order for order in orders if (np.diff(scores[order]) <= 0).all()]
        for order in orders:
            for name, figure in by_definition(label[order], value[order], k=2).items():
                expected[name] = expected.get(name, 0) + figure / len(orders) / 6
    cases = cases_of(label, request, k=2, value=value)
    shares = ranking.rank_distribution(cases.scored(scores))
    assert shares["2"] == pytest.approx(expected.pop("rank 2"))
    assert sum(shares.values()) == pytest.approx(1)
    assert {name: measure(name, cases, scores) for name in expected} == pytest.approx(expected)


@pytest.mark.parametrize("grades", [2, 5, 300])
def test_pairwise_metrics_equal_a_loop_over_the_pairs(grades):
    request, label, random = random_lists(grades, requests=20, longest=25, grades=grades)
    label[::7] = np.where(label[::7] == 0, np.nan, label[::7])
    scores = random.integers(0, 8, len(label)) / 3
    accuracies, losses = [], []
    for query in range(20):
        rows = np.flatnonzero(request == query)
        leads = np.array([scores[a] - scores[b] for a in rows for b in rows if label[a] > label[b]])
        if len(leads):
            accuracies.append(((leads > 0) + (leads == 0) / 2).mean())
            losses.append(np.maximum(1 - leads, 0).mean())
    cases = cases_of(label, request)
    assert measure("pairwise_accuracy", cases, scores) == pytest.approx(np.mean(accuracies))
    assert measure("hinge_loss", cases, scores) == pytest.approx(np.mean(losses))


def test_ndcg_agrees_with_scikit_learn_under_ties():
    random = np.random.default_rng(0)
    label, scores = random.integers(1, 4, (30, 12)), random.integers(0, 4, (30, 12))
    cases = cases_of(label.ravel(), np.repeat(np.arange(30), 12), k=5)
    assert measure("ndcg_at_k", cases, scores.ravel()) == pytest.approx(sk.ndcg_score(label, scores, k=5))


def test_losing_the_positive_never_looks_better_than_ranking_it_last():
    cases = cases_of([1, 0, 0], [0, 0, 0], k=3, value=np.ones(3))
    for metric in metrics_for(ImpactRules(task="ranking", score="s", value="v"), "ranking"):
        last, lost = (measure(metric.name, cases, [score, 2, 1]) for score in (1 - 1e-12, np.nan))
        assert metric.loss(lost - last) > -1e-9, metric.name


def test_infinite_scores_are_ranked():
    cases = cases_of([0, 1, 0, 1, 0], [0, 0, 0, 1, 1])
    assert measure("mrr", cases, [np.inf, 3, -np.inf, -np.inf, -np.inf]) == pytest.approx((0.5 + 0.75) / 2)
    assert measure("hinge_loss", cases, [3, 3, -np.inf, 5, 1]) == pytest.approx(0.25)


@pytest.mark.parametrize("seed", range(3))
def test_classification_agrees_with_scikit_learn(seed):
    random = np.random.default_rng(seed)
    scores = random.random(500)
    label = random.random(500) < scores
    cases, chosen = cases_of(label, threshold=0.3), scores >= 0.3
    expected = {
        "auc": sk.roc_auc_score(label, scores),
        "average_precision": sk.average_precision_score(label, scores),
        "log_loss": sk.log_loss(label, scores),
        "brier": sk.brier_score_loss(label, scores),
        "accuracy": sk.accuracy_score(label, chosen),
        "precision": sk.precision_score(label, chosen),
        "recall": sk.recall_score(label, chosen),
        "f1": sk.f1_score(label, chosen),
    }
    assert {name: measure(name, cases, scores) for name in expected} == pytest.approx(expected)
    assert measure("auc", cases, scores.round(1)) == pytest.approx(sk.roc_auc_score(label, scores.round(1)))
    assert measure("log_loss", cases, scores.round()) == pytest.approx(sk.log_loss(label, scores.round()))
    cells = classification.confusion(cases.scored(scores))
    ours = [[cells.true_negative, cells.false_positive], [cells.false_negative, cells.true_positive]]
    assert ours == sk.confusion_matrix(label, chosen).tolist()


def test_average_precision_of_tied_scores_is_the_mean_over_their_orders():
    label, scores = np.array([1, 0, 1, 0, 1]), np.array([0.9, 0.9, 0.5, 0.5, 0.5])
    untied = [sk.average_precision_score(label, scores + np.array(p) / 100) for p in permutations(range(5))]
    assert measure("average_precision", cases_of(label), scores) == pytest.approx(np.mean(untied))


def test_gain_adds_the_money_of_each_rows_cell():
    gain = {"true_positive": np.array([10.0, 20, 30, 40]), "false_positive": np.full(4, -3.0)}
    cases, scores = cases_of([1, 1, 0, 0], gain=gain), np.array([0.1, 0.9, 0.9, 0.1])
    assert measure("gain", cases, scores) == (20 - 3) / 4
    assert classification.confusion(cases.scored(scores), with_gain=True).total_gain == 17


@pytest.mark.parametrize("level", [0, 1.8e9])
def test_regression_agrees_with_scikit_learn(level):
    random = np.random.default_rng(0)
    label = level + random.normal(size=300)
    scores = label + random.normal(size=300) / 2
    expected = {
        "mae": sk.mean_absolute_error(label, scores),
        "rmse": sk.root_mean_squared_error(label, scores),
        "r2": sk.r2_score(label, scores),
        "max_error": sk.max_error(label, scores),
    }
    assert {name: measure(name, cases_of(label), scores) for name in expected} == pytest.approx(expected)


@pytest.mark.parametrize(
    ("name", "label", "scores"),
    [("auc", [1, 1], [0.2, 0.4]), ("log_loss", [0, 1], [-2, 3]), ("r2", [3, 3], [1, 2]), ("mrr", [], [])],
)
def test_a_metric_with_no_value_is_not_given_one(name, label, scores):
    assert np.isnan(measure(name, cases_of(label), scores))


def test_label_free_metrics():
    reference = np.array([0.9, 0.6, 0.2, 0.5, 0.5, 0.5])
    cases = cases_of([np.nan] * 6, [0, 0, 0, 1, 1, 1], reference=reference, k=2)
    moved = [0.9, 0.1, 0.2, 0.5, 0.5, 0.5]
    assert measure("top_k_overlap", cases, reference) == 1
    assert measure("top_k_overlap", cases, moved) == pytest.approx(0.75)
    assert measure("score_change", cases, moved) == pytest.approx(0.5 / 6)
    assert measure("flipped_decisions", cases, moved) == pytest.approx(1 / 6)


@pytest.mark.parametrize("task", ["ranking", "classification", "regression"])
def test_every_metric_prefers_the_truth_to_its_opposite(task):
    label = np.array([1.0, 0, 0, 0, 1, 0])
    request = [0, 0, 0, 1, 1, 1] if task == "ranking" else None
    cases = cases_of(label, request, k=1, value=np.ones(6), gain={"true_positive": np.ones(6)}, reference=label)
    for metric in REGISTER.values():
        if task in metric.problems:
            change = measure(metric.name, cases, 1 - label) - measure(metric.name, cases, label)
            assert metric.loss(change) > 0, metric.name


@pytest.mark.parametrize(
    ("metric", "says"),
    [("ndcg", "Did you mean ndcg_at_k"), ("auc", "task: classification"), ("turnover_at_k", "impact.value")],
)
def test_a_metric_that_cannot_be_used_is_explained(metric, says):
    with pytest.raises(SkewcheckError, match=says):
        metrics_for(ImpactRules(task="ranking", score="s", metric=metric), "ranking")
