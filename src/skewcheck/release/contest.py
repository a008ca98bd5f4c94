"""The candidate against one rival. Metrics stay apart: none can make up for another."""

import math
import operator
from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce

from skewcheck.common.errors import SkewcheckError, suggestion
from skewcheck.common.text import plural
from skewcheck.impact.arrays import Flags
from skewcheck.impact.cases import Scored
from skewcheck.impact.metrics import Metric, metric_named, metrics_for
from skewcheck.impact.requests import Requests
from skewcheck.impact.resampling import point
from skewcheck.impact.selection import has_labels
from skewcheck.impact.sentences import told_apart, unit_of, with_interval
from skewcheck.release.entrants import Scoring
from skewcheck.result.gate import Contest, Difference
from skewcheck.rules.gate import GateRules
from skewcheck.rules.impact import ImpactRules
from skewcheck.stats.intervals import excludes_zero

_RANKING_METRICS = ["precision_at_k", "recall_at_k", "ndcg_at_k"]
# Means of the same figures in another order differ by about this share.
_ROUNDING = 1e-12


def labelled_metric(name: str, main: Metric, impact: ImpactRules, key: str) -> Metric:
    metric = main if name == main.name else metric_named(name, impact, key)
    if not metric.labelled:
        raise SkewcheckError(f"{key}: {name} uses no labels, so it cannot say which model is better.")
    return metric


def gate_metrics(impact: ImpactRules, rules: GateRules, may_quote: bool) -> list[Metric]:
    """The main one first."""
    main = metrics_for(impact, may_quote=may_quote)[0]
    if isinstance(impact.metric, str):
        labelled_metric(impact.metric, main, impact, "impact.metric")
    names = rules.metrics if rules.metrics is not None else _RANKING_METRICS * (impact.task == "ranking")
    others = [name for name in dict.fromkeys(names) if name != main.name]
    for name in rules.margin if isinstance(rules.margin, dict) else []:
        if name not in others:
            hint = f" {suggestion(name, others)}" if others else ""
            raise SkewcheckError(f"`gate.margin` is for the gate's metrics besides the main one, not {name}.{hint}")
    return [main, *(labelled_metric(name, main, impact, "gate.metrics") for name in others)]


@dataclass(frozen=True)
class Referee:
    rows: Requests
    impact: ImpactRules
    rules: GateRules

    @property
    def unit(self) -> str:
        return unit_of(self.impact.task)

    def cases_for(self, *scorings: Scoring | None) -> Flags:
        able = (scoring.able for scoring in scorings if scoring)
        return reduce(operator.and_, able, has_labels(self.rows, self.impact.task))

    def shortage(self, kept: Flags) -> str | None:
        """What these cases lack to decide anything."""
        found, needed = self.rows.count_requests(kept), self.rules.min_cases
        if found < needed:
            return f"{plural(found, self.unit)} can be evaluated and {needed:,} are needed"
        if self.impact.task == "classification":
            positives, each = int((self.rows.label[kept] > 0).sum()), math.ceil(needed / 10)
            if min(positives, found - positives) < each:
                return (
                    f"{positives:,} of the {plural(found, 'row')} that can be evaluated are positive, "
                    f"and {each:,} of each class are needed"
                )
        return None

    def contest(self, metrics: Sequence[Metric], kept: Flags, ours: Scoring, theirs: Scoring | None) -> Contest:
        cases = self.rows.where(kept).cases(self.impact)
        candidate, rival = cases.scored(ours.scores[kept]), cases.scored(theirs.scores[kept]) if theirs else None
        margins = [0.0, *(self.rules.margin_for(metric.name) for metric in metrics[1:])]
        differences = {
            m.name: _difference(m, candidate, rival, margin) for m, margin in zip(metrics, margins, strict=True)
        }
        contest = Contest(evaluated=cases.requests, metrics=differences)
        if theirs and not self.shortage(kept):
            doubtful = self.doubt(contest) is not None
            contest.won = False if self.objections(contest) else None if doubtful else True
        return contest

    def doubt(self, contest: Contest) -> str | None:
        """Why a contest with no objection still shows nothing."""
        main = next(iter(contest.metrics.values()))
        if lacking := next((d for d in contest.metrics.values() if d.outcome is None), None):
            whose = "either" if lacking.candidate is None else "its rival"
            return f"{lacking.title} has no value for {whose}, on these labels and scores"
        if self.rules.beyond_noise and main.interval is None:
            return "all the cases belong to one request or entity, so noise cannot be measured; at least 2 are needed"
        return None

    def objections(self, contest: Contest) -> list[str]:
        """Clauses about the candidate."""
        found = [_loss(difference) for difference in contest.metrics.values() if difference.outcome == "loss"]
        if found or self.doubt(contest):
            return found
        main = next(iter(contest.metrics.values()))
        if not any(difference.outcome == "win" for difference in contest.metrics.values()):
            return [f"it is no better on {'any metric' if len(contest.metrics) > 1 else main.title}"]
        if self.rules.beyond_noise and main.outcome != "win":
            return [f"it is no better on {main.title}, the main metric"]
        if self.rules.beyond_noise and not main.beyond_noise:
            assert main.difference and main.interval
            needed = contest.evaluated * ((main.interval[1] - main.difference) / main.difference) ** 2
            rounded = plural(math.ceil(float(f"{needed * 1.05:.2g}")), self.unit)
            return [f"its lead may be chance: {figures(main)}. A lead of that size takes about {rounded} to show"]
        return []


def figures(difference: Difference) -> str:
    assert difference.candidate is not None and difference.rival is not None and difference.difference is not None
    ours, theirs = told_apart(difference.candidate, difference.rival)
    return (
        f"{difference.title} is {ours} against {theirs}, "
        f"a difference of {with_interval(difference.difference, difference.interval)}"
    )


def _loss(difference: Difference) -> str:
    if difference.candidate is None:
        return f"its scores give {difference.title} no value"
    return figures(difference)


def _difference(metric: Metric, candidate: Scored, rival: Scored | None, margin: float) -> Difference:
    ours = metric.measure(candidate)
    found = Difference(
        title=metric.title_at(candidate.cases.k), higher_is_better=metric.higher_is_better, candidate=point(ours)
    )
    if rival is None:
        return found
    theirs = metric.measure(rival)
    found.rival = point(theirs)
    if found.rival is None or found.candidate is None:
        found.outcome = None if found.rival is None else "loss"
        return found
    rounding = _ROUNDING * max(abs(found.candidate), abs(found.rival))
    change = (ours - theirs) * ~(abs(ours - theirs) <= rounding)
    found.difference, found.interval = point(change), candidate.cases.interval(change)
    found.beyond_noise = excludes_zero(found.interval)
    loss = metric.loss(found.difference or 0)
    found.outcome = (
        "win" if loss < 0 else "tie" if loss == 0 else "within_margin" if loss <= margin + rounding else "loss"
    )
    return found
