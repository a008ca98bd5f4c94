"""The candidate's metrics beside one rival's. They stay apart: none can make up for another."""

import operator
from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce

from skewcheck.common.errors import SkewcheckError, suggestion
from skewcheck.impact.arrays import Flags
from skewcheck.impact.bootstrap import point
from skewcheck.impact.eval_set import Scored
from skewcheck.impact.metrics import Metric, Problem, metric_named, metrics_for
from skewcheck.impact.requests import Requests, has_labels
from skewcheck.release.scoring import Scoring
from skewcheck.result.gate import MetricDifference, ModelComparison
from skewcheck.rules.gate import GateRules
from skewcheck.rules.impact import ImpactRules
from skewcheck.stats.intervals import excludes_zero

_RANKING_METRICS = ["precision_at_k", "recall_at_k", "ndcg_at_k"]
# Means of the same figures in another order differ by about this share.
ROUNDING = 1e-12


def labelled_metric(name: str, main: Metric, impact: ImpactRules, problem: Problem, key: str) -> Metric:
    metric = main if name == main.name else metric_named(name, impact, problem, key)
    if not metric.labelled:
        raise SkewcheckError(f"{key}: {name} uses no labels, so it cannot say which model is better.")
    return metric


def gate_metrics(impact: ImpactRules, rules: GateRules, problem: Problem, may_quote: bool) -> list[Metric]:
    """Returns the metrics that decide, the main one first."""
    main = metrics_for(impact, problem, may_quote=may_quote)[0]
    if isinstance(impact.metric, str):
        labelled_metric(impact.metric, main, impact, problem, "impact.metric")
    names = rules.metrics if rules.metrics is not None else _RANKING_METRICS if problem == "ranking" else []
    others = [name for name in dict.fromkeys(names) if name != main.name]
    for name in rules.margin if isinstance(rules.margin, dict) else []:
        if name not in others:
            hint = f" {suggestion(name, others)}" if others else ""
            raise SkewcheckError(f"`gate.margin` is for the gate's metrics besides the main one, not {name}.{hint}")
    return [main, *(labelled_metric(name, main, impact, problem, "gate.metrics") for name in others)]


@dataclass(frozen=True)
class ModelComparer:
    rows: Requests
    impact: ImpactRules
    problem: Problem

    def cases_for(self, *scorings: Scoring | None) -> Flags:
        """Returns the rows of the labelled requests that all of these can score."""
        able = (scoring.able for scoring in scorings if scoring)
        return reduce(operator.and_, able, has_labels(self.rows, self.impact.task))

    def compare(self, metrics: Sequence[Metric], kept: Flags, ours: Scoring, theirs: Scoring | None) -> ModelComparison:
        """Returns the figures on the `kept` rows. Who wins is for the verdict to say."""
        cases = self.rows.where(kept).cases(self.impact)
        candidate, rival = cases.scored(ours.scores[kept]), cases.scored(theirs.scores[kept]) if theirs else None
        return ModelComparison(
            evaluated=cases.requests,
            positives=int(cases.positive.sum()) if self.problem == "classification" else None,
            metrics={metric.name: _difference(metric, candidate, rival) for metric in metrics},
        )


def _difference(metric: Metric, candidate: Scored, rival: Scored | None) -> MetricDifference:
    ours, theirs = metric.measure(candidate), metric.measure(rival) if rival else None
    found = MetricDifference(
        title=metric.title_at(candidate.cases.k),
        higher_is_better=metric.higher_is_better,
        candidate=point(ours),
        rival=None if theirs is None else point(theirs),
    )
    if theirs is not None and found.rival is not None and found.candidate is not None:
        change = (ours - theirs) * ~(abs(ours - theirs) <= ROUNDING * max(abs(found.candidate), abs(found.rival)))
        found.difference, found.interval = point(change), candidate.cases.interval(change)
        found.beyond_noise = excludes_zero(found.interval)
    return found
