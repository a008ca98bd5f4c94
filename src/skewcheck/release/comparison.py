"""The candidate's metrics beside one rival's. They stay apart: none can make up for another."""

import math
import operator
from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce

import numpy as np

from skewcheck.common.errors import SkewcheckError, suggestion
from skewcheck.impact.arrays import Flags, distance
from skewcheck.impact.bootstrap import point
from skewcheck.impact.eval_set import Scored
from skewcheck.impact.metrics import Metric, Problem, metric_named, metrics_for
from skewcheck.impact.requests import Requests, has_labels
from skewcheck.release.scoring import Scoring
from skewcheck.result.base import Interval
from skewcheck.result.gate import MetricDifference, ModelComparison
from skewcheck.rules.gate import GateRules
from skewcheck.rules.impact import ImpactRules
from skewcheck.stats.intervals import excludes_zero

_RANKING_METRICS = ["precision_at_k", "recall_at_k", "ndcg_at_k"]
# Means of the same figures in another order differ by about this share.
ROUNDING = 1e-12
# With fewer requests than this on which two models fare differently, resampling them understates the uncertainty.
_FEW_DIFFERENCES = 30
# Half the square of 1.96, as in Wilson's interval.
_SCORE_SHIFT = 1.92
_OF_DECISIONS = ("accuracy", "macro_f1", "precision", "recall", "f1", "gain")
# One positive row moves these as much as it moves a mean over the positives.
_OF_POSITIVES = ("auc", "average_precision", "precision", "recall", "f1")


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
    with_margin = others if rules.require == "better" else [main.name, *others]
    for name in rules.margin if isinstance(rules.margin, dict) else []:
        if name not in with_margin:
            hint = f" {suggestion(name, with_margin)}" if with_margin else ""
            besides = " besides the main one" if rules.require == "better" else ""
            hint = " Set `require: no_worse` to allow a loss in it." if name == main.name else hint
            raise SkewcheckError(f"`gate.margin` is for the gate's metrics{besides}, not {name}.{hint}")
    return [main, *(labelled_metric(name, main, impact, problem, "gate.metrics") for name in others)]


@dataclass(frozen=True)
class ModelComparer:
    rows: Requests
    impact: ImpactRules
    problem: Problem
    bounds_loss: bool = False
    """Whether the main metric's interval is to rule out a loss."""

    def cases_for(self, *scorings: Scoring | None) -> Flags:
        """Returns the rows of the labelled requests that all of these can score."""
        able = (scoring.able for scoring in scorings if scoring)
        return reduce(operator.and_, able, has_labels(self.rows, self.impact.task))

    def compare(self, metrics: Sequence[Metric], kept: Flags, ours: Scoring, theirs: Scoring | None) -> ModelComparison:
        """Returns the figures on the `kept` rows. Who wins is for the verdict to say."""
        cases = self.rows.where(kept).cases(self.impact)
        candidate, rival = cases.scored(ours.scores[kept]), cases.scored(theirs.scores[kept]) if theirs else None
        compared = ModelComparison(
            evaluated=cases.requests,
            positives=int(cases.positive.sum()) if self.problem == "classification" else None,
            metrics={metric.name: _difference(metric, candidate, rival) for metric in metrics},
        )
        if self.bounds_loss and rival and compared.main.interval:
            compared.main.interval = self._allowing_for_rare_losses(metrics[0], compared.main, candidate, rival)
            compared.main.beyond_noise = excludes_zero(compared.main.interval)
        return compared

    def _allowing_for_rare_losses(
        self, metric: Metric, found: MetricDifference, candidate: Scored, rival: Scored
    ) -> Interval | None:
        """Returns the interval, widened to a score interval where few requests tell the models apart.

        If no request of 100 is lost, every resample says that none can be, though 3 in 100 well might.
        """
        assert found.interval and found.difference is not None and found.rival is not None
        cases = candidate.cases
        if self.problem == "ranking":
            last = cases.k + 1 if "{k}" in metric.title else np.inf
            ours, theirs = (np.minimum(scored.positives.rank(), last) for scored in (candidate, rival))
            differing = len(np.unique(candidate.positives.request[ours != theirs]))
        elif metric.name in _OF_DECISIONS:
            differing = int((candidate.predicted_class != rival.predicted_class).sum())
        else:
            differing = int((distance(candidate.scores, rival.scores) > 0).sum())
        if differing >= _FEW_DIFFERENCES or np.array_equal(candidate.scores, rival.scores, equal_nan=True):
            return found.interval
        count = len(cases.positive_rows) if metric.name in _OF_POSITIVES else cases.requests
        # A request that is lost is taken to lose what the average one has.
        shift = _SCORE_SHIFT * abs(found.rival) / count
        reach = shift + math.hypot(found.interval[1] - found.difference, shift)
        return found.difference - reach, found.difference + reach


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
