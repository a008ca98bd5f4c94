"""Choosing the metrics, and calling the user's own. To add one, write a function under `@metric` in its task's module.

estimate = REGISTER["mrr"].measure(cases.scored(scores))
gap = other_estimate - estimate
point(gap), cases.interval(gap)
"""

import math

import numpy as np

from skewcheck.common.errors import SkewcheckError, suggestion
from skewcheck.common.user_code import UserCodeError, describe_fault, resolve, running_user_code
from skewcheck.impact.arrays import Flags
from skewcheck.impact.bootstrap import BootstrapEstimate, subsampled
from skewcheck.impact.eval_set import Scored
from skewcheck.impact.metrics import classification, ranking, regression
from skewcheck.impact.metrics.base import REGISTER, Metric, Problem
from skewcheck.rules.impact import ImpactRules, MetricRules

__all__ = ["REGISTER", "Metric", "Problem", "classification", "metric_named", "metrics_for", "ranking", "regression"]

_PROBLEMS = {
    "classification": "two classes",
    "multiclass": "the probabilities of more than two classes",
    "predicted_class": "one of more than two classes as the score",
}


def metrics_for(rules: ImpactRules, problem: Problem, labelled: bool = True, may_quote: bool = True) -> list[Metric]:
    """Returns all that the rules allow, with or without labels. The main one comes first."""
    usable = [
        metric
        for metric in REGISTER.values()
        if problem in metric.problems and metric.labelled == labelled and _has_needs(metric, rules)
    ]
    if isinstance(rules.metric, MetricRules):
        main = _custom_metric(rules.metric, problem, may_quote)
    else:
        main = usable[0] if rules.metric is None else metric_named(rules.metric, rules, problem)
    if main.labelled != labelled:
        return usable
    return [main, *(metric for metric in usable if metric.name != main.name)]


def metric_named(name: str, rules: ImpactRules, problem: Problem, key: str = "impact.metric") -> Metric:
    metric, known = REGISTER.get(name), [metric.name for metric in REGISTER.values() if problem in metric.problems]
    if metric is None:
        raise SkewcheckError(f"{key}: there is no metric called {name}. {suggestion(name, known)}")
    if problem not in metric.problems:
        needed = metric.problems[0]
        if needed in _PROBLEMS and problem in _PROBLEMS:
            raise SkewcheckError(f"{key}: {name} is not defined for {_PROBLEMS[problem]}. Use {', '.join(known)}.")
        task = "classification" if needed in _PROBLEMS else needed
        raise SkewcheckError(f"{key}: {name} needs `task: {task}`, but the task is {rules.task}.")
    if not _has_needs(metric, rules):
        raise SkewcheckError(f"{key}: {name} needs {' or '.join(f'`impact.{need}`' for need in metric.needs)}.")
    return metric


def _has_needs(metric: Metric, rules: ImpactRules) -> bool:
    return not metric.needs or any(getattr(rules, key) for key in metric.needs)


def _custom_metric(rules: MetricRules, problem: Problem, may_quote: bool) -> Metric:
    function = resolve(rules.python, rules.folder, "impact.metric")
    name = rules.name or getattr(function, "__name__", "custom").strip("<>")
    signature = "(labels, scores, requests)" if problem == "ranking" else "(labels, scores)"

    def formula(scored: Scored) -> BootstrapEstimate:
        # An item that is not in the list ranks below every other.
        scores = np.where(np.isnan(scored.scores), -np.inf, scored.scores)
        columns = [np.nan_to_num(scored.cases.label), scores]
        if problem == "ranking":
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

    return Metric(name, name, (problem,), rules.higher_is_better, formula)
