"""What a fault's finding and the summary say that a fix gives."""

import numpy as np
import polars as pl

from skewcheck.common.text import percent
from tests.impact.shop import check, offline_side, scores_of, spoilt

OFFLINE = offline_side(300)


def summary_of(result, id_):
    return next(finding.summary for finding in result.findings if finding.id == id_)


def test_with_few_labels_the_certain_figure_is_given_and_orders_the_findings():
    few = OFFLINE.with_columns(pl.col("bought") * (pl.col("req") < 3))
    serving = spoilt(few, quality=0.1).with_columns(pl.col("fit") + 0.001)
    result = check(serving, few)
    fixed, served = (
        np.sort(np.argsort(-scores_of(side).reshape(-1, 6))[:, :3])
        for side in (serving.with_columns(few["quality"]), serving)
    )
    share = percent((fixed != served).any(axis=1).mean())
    assert f"but a fix changes the top 3 of {share} of requests" in summary_of(result, "feature/quality")
    assert [fault.root for fault in result.faults] == ["quality", "fit"]


def test_a_classifiers_finding_counts_flipped_decisions():
    serving = spoilt(OFFLINE, price=0.5)
    flipped = ((scores_of(serving) >= 0.5) != (scores_of(OFFLINE) >= 0.5)).mean()
    result = check(serving, OFFLINE, {"task": "classification"})
    assert f"flips {percent(flipped)} of decisions" in summary_of(result, "feature/price")


def test_no_effect_says_when_the_model_does_not_read_the_feature():
    model = {"python": lambda frame: frame["quality"], "inputs": ["quality"]}
    result = check(spoilt(OFFLINE, fit=0.5), OFFLINE, {"model": model})
    assert summary_of(result, "feature/fit").endswith("no effect on MRR, as the model does not read it")


def test_the_summary_and_the_advice_give_the_findings_figure():
    result = check(spoilt(OFFLINE, quality=0.6, price=0.6), OFFLINE)
    cost, (gap,) = result.feature("quality").impact, (f for f in result.findings if f.id == "impact/gap")
    gain = f"{cost.fix_gain:.2g}"
    assert f"{-cost.effect:.2g}" != gain
    assert f"A fix raises MRR by {gain}" in summary_of(result, "feature/quality")
    assert f"+{gain} for quality" in gap.summary
    assert gap.advice == f"Fix quality first: that raises MRR by {gain}."


def test_a_fix_lowers_a_loss():
    result = check(spoilt(OFFLINE, quality=0.6), OFFLINE, {"metric": "mean_rank"})
    gain = result.feature("quality").impact.fix_gain
    assert gain < 0 and f"A fix lowers mean rank by {-gain:.2f}" in summary_of(result, "feature/quality")
