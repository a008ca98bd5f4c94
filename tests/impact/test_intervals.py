"""Intervals against a plain bootstrap, and their coverage on data with a known gap."""

import numpy as np
import polars as pl
import pytest
from sklearn import metrics as sk

import skewcheck
from skewcheck.impact.eval_set import EvalSet
from skewcheck.impact.metrics import REGISTER, metrics_for
from skewcheck.rules.impact import ImpactRules
from skewcheck.stats.intervals import excludes_zero


def gap(metric, cases, before, after):
    return metric.measure(cases.scored(after)) - metric.measure(cases.scored(before))


def own(function):
    return metrics_for(ImpactRules(score="s", metric={"python": function, "higher_is_better": True}), "classification")[
        0
    ]


@pytest.mark.parametrize(
    ("metric", "oracle"),
    [
        (REGISTER["auc"], sk.roc_auc_score),
        (REGISTER["average_precision"], sk.average_precision_score),
        (REGISTER["r2"], sk.r2_score),
        (own(sk.roc_auc_score), sk.roc_auc_score),
    ],
)
def test_the_width_is_that_of_a_paired_bootstrap_of_whole_clusters(metric, oracle):
    random = np.random.default_rng(1)
    cluster = np.repeat(np.arange(400), 4)
    before = random.random(400)[cluster]
    label = (random.random(400)[cluster] < before).astype(float)
    before = before + random.random(1600) / 100
    after = before + random.normal(size=400)[cluster] / 4
    gaps = []
    for _ in range(150):
        rows = (random.integers(0, 400, 400)[:, None] * 4 + np.arange(4)).ravel()
        gaps.append(oracle(label[rows], after[rows]) - oracle(label[rows], before[rows]))
    cases = EvalSet(np.arange(1600), cluster, label)
    low, high = cases.interval(gap(metric, cases, before, after))
    # Treating the rows as independent would halve it.
    assert (high - low) / 2 == pytest.approx(1.96 * np.std(gaps), rel=0.25)


@pytest.mark.parametrize("requests", [8, 200])
def test_two_equally_good_rankers_differ_significantly_about_one_time_in_twenty(requests):
    random = np.random.default_rng(0)
    request = np.repeat(np.arange(requests), 5)
    label = np.tile([1.0, 0, 0, 0, 0], requests)
    cases = EvalSet(request, request, label)
    alarms = sum(
        excludes_zero(cases.interval(gap(REGISTER["mrr"], cases, *(label + random.normal(size=(2, len(label)))))))
        for _ in range(300)
    )
    assert 4 <= alarms <= 27


def test_one_request_has_no_interval():
    cases = EvalSet(np.array([0, 0]), np.array([0, 0]), np.array([1.0, 0]))
    assert cases.interval(gap(REGISTER["mrr"], cases, np.array([1.0, 0]), np.array([0.0, 1]))) is None


@pytest.mark.filterwarnings("error")
def test_a_huge_sentinel_score_is_a_sure_loss_in_a_result_that_opens_again():
    offline = pl.DataFrame({"id": range(400), "x": 1, "y": 1.0, "score": 1.5})
    serving = offline.with_columns(score=pl.when(pl.col("id") % 4 == 0).then(-1e200).otherwise("score"))
    impact = {"task": "regression", "label": "y", "score": "score", "metric": "mae"}
    skewcheck.check(serving, offline, key="id", impact=impact, out="run")
    result = skewcheck.load("run")
    assert result.status == "fail"
    assert result.impact.main.interval == pytest.approx((2.07e199, 2.93e199), rel=0.03)
