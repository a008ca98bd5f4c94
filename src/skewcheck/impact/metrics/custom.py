"""A metric that the user wrote as a Python function."""

import math

import numpy as np

from skewcheck.common.user_code import UserCodeError, describe_fault, resolve, running_user_code
from skewcheck.impact.arrays import Flags
from skewcheck.impact.cases import Scored
from skewcheck.impact.metrics.base import Metric
from skewcheck.impact.resampling import Figure, subsampled
from skewcheck.rules.impact import MetricRules, Task


def custom_metric(rules: MetricRules, task: Task, may_quote: bool) -> Metric:
    function = resolve(rules.python, rules.folder, "impact.metric")
    name = rules.name or getattr(function, "__name__", "custom").strip("<>")
    signature = "(labels, scores, requests)" if task == "ranking" else "(labels, scores)"

    def formula(scored: Scored) -> Figure:
        # An item that is not in the list ranks below every other.
        scores = np.where(np.isnan(scored.scores), -np.inf, scored.scores)
        columns = [np.nan_to_num(scored.cases.label), scores]
        if task == "ranking":
            columns.append(scored.cases.request)

        def call(rows: Flags) -> float:
            with running_user_code():
                return float(function(*(column[rows] for column in columns)))

        def call_on_part(rows: Flags) -> float:
            # A part can lack what the whole has, such as both classes.
            try:
                return call(rows)
            except (ValueError, ArithmeticError, IndexError):
                return math.nan

        try:
            everything = np.ones(len(scores), dtype=bool)
            estimate = call_on_part(everything) if scored.cases.is_part else call(everything)
            return subsampled(scored.cases.blocks, estimate, call_on_part)
        except Exception as error:
            fault, quote = describe_fault(error, may_quote)
            raise UserCodeError(
                f"impact.metric: {name} failed with {fault}. "
                f"It is called with NumPy arrays {signature} and must return one number.",
                quote,
            ) from None

    return Metric(name, name, (task,), rules.higher_is_better, formula)
