"""Verdicts on features that take a model or a table of labels to reach."""

from collections.abc import Iterable

import numpy as np

from skewcheck.common.errors import suggestion
from skewcheck.compare.comparison import Comparison
from skewcheck.compare.features import new_result
from skewcheck.compare.verdict import fail, fail_if_concentrated, judge_rate
from skewcheck.impact import plan
from skewcheck.impact.requests import Requests
from skewcheck.result.diagnosis import Cause
from skewcheck.result.model import Result
from skewcheck.rules.impact import Task


def fail_lacking_inputs(comparison: Comparison, inputs: Iterable[str], result: Result) -> None:
    serving, offline = comparison.aligned.serving.names, comparison.aligned.offline.names
    listed_features = {feature.name for feature in result.features}
    for name in dict.fromkeys(inputs):
        if name in serving and name in offline:
            continue
        if name not in listed_features:
            result.features.append(new_result(comparison, name))
        feature = result.feature(name)
        if name in offline:
            fail(feature, "the model reads it, but serving never logs it")
            advice = f"The model reads {name}: log it, or find out what serving feeds the model in its place."
            feature.causes = [Cause(kind="absent", share=1.0, summary="Serving never logs it", advice=advice)]
        elif name in serving:
            fail(feature, "the model reads it, but offline lacks it")
        else:
            hint = suggestion(name, plan.column_names(comparison)).removesuffix(".")
            fail(feature, f"the model reads it, but neither side has it. {hint}")


def judge_uncompared_inputs(comparison: Comparison, inputs: Iterable[str], rows: Requests, result: Result) -> None:
    """A column with another role, such as `value`, is not compared. Once a model reads it, it is a feature too."""
    rules, compared = comparison.rules, int(rows.matched.sum())
    # Under `match_within` the times are known to differ.
    settled = {*comparison.key, rules.match_within and rules.time, *(feature.name for feature in result.features)}
    for name in dict.fromkeys(inputs):
        if compared and name in rows.offline and name not in settled and not rules.ignores(name):
            feature = new_result(comparison, name)
            feature.compared, feature.mismatches = compared, int(np.sum(rows.differs.get(name, 0)))
            feature.rate = feature.mismatches / compared
            judge_rate(feature)
            result.features.append(feature)


def fail_where_positives_are_wrong(rows: Requests, task: Task, result: Result) -> None:
    """The comparison does this itself when the label is a column of a side."""
    if task != "regression":
        positive = rows.matched & (rows.label > 0)
        for name, wrong in rows.mismatches.items():
            counts = int(wrong[positive].sum()), int(positive.sum())
            fail_if_concentrated(result.feature(name), "the positive-label rows", *counts)
