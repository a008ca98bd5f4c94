"""The metrics. To add one, write a function under `@metric` in its task's module.

figure = REGISTER["mrr"].measure(cases.scored(scores))
gap = other_figure - figure
point(gap), cases.interval(gap)
"""

from skewcheck.common.errors import SkewcheckError, suggestion
from skewcheck.impact.metrics import agreement, classification, ranking, regression
from skewcheck.impact.metrics.base import REGISTER, Metric
from skewcheck.impact.metrics.custom import custom_metric
from skewcheck.rules.impact import ImpactRules, MetricRules

__all__ = ["REGISTER", "Metric", "agreement", "classification", "metric_named", "metrics_for", "ranking", "regression"]


def metrics_for(rules: ImpactRules, labelled: bool = True, may_quote: bool = True) -> list[Metric]:
    """All that the rules allow, with or without labels. The main one comes first."""
    usable = [
        metric
        for metric in REGISTER.values()
        if rules.task in metric.tasks and metric.labelled == labelled and _has_needs(metric, rules)
    ]
    if isinstance(rules.metric, MetricRules):
        main = custom_metric(rules.metric, rules.task, may_quote)
    else:
        main = usable[0] if rules.metric is None else metric_named(rules.metric, rules)
    if main.labelled != labelled:
        return usable
    return [main, *(metric for metric in usable if metric.name != main.name)]


def metric_named(name: str, rules: ImpactRules, key: str = "impact.metric") -> Metric:
    metric = REGISTER.get(name)
    if metric is None:
        known = [metric.name for metric in REGISTER.values() if rules.task in metric.tasks]
        raise SkewcheckError(f"{key}: there is no metric called {name}. {suggestion(name, known)}")
    if rules.task not in metric.tasks:
        raise SkewcheckError(f"{key}: {name} needs `task: {metric.tasks[0]}`, but the task is {rules.task}.")
    if not _has_needs(metric, rules):
        raise SkewcheckError(f"{key}: {name} needs {' or '.join(f'`impact.{need}`' for need in metric.needs)}.")
    return metric


def _has_needs(metric: Metric, rules: ImpactRules) -> bool:
    return not metric.needs or any(getattr(rules, key) for key in metric.needs)
