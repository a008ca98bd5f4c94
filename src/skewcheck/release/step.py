"""The gate's measurements: both models on the same requests, on each side's features. It judges nothing."""

import datetime as dt
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Literal

import numpy as np
import polars as pl

from skewcheck.common.errors import SkewcheckError
from skewcheck.common.user_code import UserCodeError
from skewcheck.compare.comparison import Comparison
from skewcheck.impact.attribution import check_groups
from skewcheck.impact.classes import Classes
from skewcheck.impact.metrics import Problem
from skewcheck.impact.requests import Requests, has_labels, select
from skewcheck.impact.scoring import load_named
from skewcheck.impact.step import holds_only_positives, positive_subsets
from skewcheck.models import LoadedModel
from skewcheck.release.comparison import ModelComparer, gate_metrics
from skewcheck.release.constraints import Constraints, LimitFigures, constrained_columns
from skewcheck.release.costs import SkewCosts
from skewcheck.release.promotion import is_absent
from skewcheck.release.scoring import ScoredModel, check_baseline, score_baseline, score_model, scoring_seconds
from skewcheck.release.traffic import GateTraffic
from skewcheck.result.feature import Subset
from skewcheck.result.gate import Gate, ModelComparison
from skewcheck.result.model import Input
from skewcheck.rules.impact import ImpactRules
from skewcheck.rules.model import Rules
from skewcheck.rules.sensitivity import Sensitivity

Rival = Literal["active", "baseline"]


@dataclass(frozen=True)
class GateModels:
    candidate: LoadedModel
    active: LoadedModel | None
    """None for a first release."""

    def inputs(self, columns: Sequence[str]) -> list[str]:
        """Returns the inputs that the candidate names. Only skew in those can block it."""
        return self.candidate.bind(columns, []).inputs


def load_gate_models(rules: Rules, first_release: bool) -> GateModels:
    gate = rules.dated().gate
    assert gate and gate.candidate and gate.active
    if is_absent(gate.active) and not first_release:
        # A mistyped or lost file would let any candidate through.
        raise SkewcheckError(
            f"The active model, {gate.active.path}, does not exist. Check the path. "
            "If no model has been released yet, pass --first-release."
        )
    return GateModels(
        load_named(gate.candidate, rules), None if is_absent(gate.active) else load_named(gate.active, rules)
    )


@dataclass(frozen=True)
class Unscored:
    """How many of a rival's requests the candidate cannot score; with no rival, how many of all."""

    rival: Rival | None
    only_labelled: bool
    left: int
    total: int


@dataclass(frozen=True)
class GateMeasurements:
    gate: Gate
    """Its figures, with no outcome, constraint or decision yet."""
    candidate: ScoredModel
    active: ScoredModel
    inputs: Sequence[Input]
    subsets: Mapping[str, Sequence[Subset]]
    """Each feature's mismatches on the positive rows of a table of labels."""
    unserved_active_inputs: Sequence[str]
    alone: ModelComparison | None = None
    """The candidate on every labelled request that it can score. None if it can score no request."""
    unscored: Sequence[Unscored] = ()
    limits: Sequence[LimitFigures] = ()
    scoring_seconds: float | None = None
    costs: SkewCosts | None = None


def measure_gate(
    comparison: Comparison, undated: Rules, models: GateModels, now: dt.datetime, private: Sensitivity
) -> GateMeasurements:
    """`undated` are the rules that still hold `{date}`."""
    impact, rules = comparison.rules.impact, comparison.rules.gate
    assert impact and rules and rules.candidate and rules.active
    check_groups(impact.feature_groups, comparison.names)
    candidate = ScoredModel.bound(rules.candidate, models.candidate, comparison)
    active = ScoredModel.bound(rules.active, models.active, comparison)
    usable = [scored.model for scored in (candidate, active) if scored.model]
    inputs = [name for model in usable for name in model.inputs]
    if rules.baseline:
        check_baseline(comparison, rules.baseline)
        inputs.append(rules.baseline)
    traffic = GateTraffic.read(comparison, undated, now, list(dict.fromkeys(inputs)), constrained_columns(comparison))

    candidate, active = (score_model(scored, traffic.sample) for scored in (candidate, active))
    if active.model and active.model.is_remote and active.refusal and not active.entrant.scored:
        raise UserCodeError(
            f"{active.refusal} That may be an outage, so it does not count as a win.", active.refusal.quote
        )
    classes, own_classes = _shared_classes(impact, candidate, active)
    arrange = partial(classes.arrange, own=own_classes)
    serving, offline = (replace(side, scores=arrange(side.scores)) for side in (active.serving, active.offline))
    active = replace(active, serving=serving, offline=offline)
    problem: Problem = "multiclass" if classes.names else impact.task
    if rules.baseline and classes.names:
        raise SkewcheckError("`gate.baseline` is one score a row, which cannot stand for more than two classes.")
    traffic = traffic.with_classes(classes)
    rows, labels = traffic.sample, traffic.reader.labels
    if problem == "ranking" and (rules.offline_only or rules.require == "no_worse"):
        _check_lists_have_an_order(rows)
    baseline = score_baseline(comparison, rules.baseline, rows) if rules.baseline else None
    metrics = gate_metrics(impact, rules, problem, private.shows_everything)
    constraints = Constraints(comparison, problem, metrics[0])
    entrants = {"candidate": candidate.entrant, "active": active.entrant, "baseline": baseline and baseline.entrant}
    asked = {"metric": metrics[0].name, "require": rules.require, "offline_only": rules.offline_only}
    measured = GateMeasurements(
        gate=_describe(traffic, impact).model_copy(update=entrants | asked),
        candidate=candidate,
        active=active,
        inputs=[*(file for model in usable for file in model.files), *(labels.inputs if labels else [])],
        subsets=positive_subsets(rows, problem) if labels else {},
        unserved_active_inputs=[name for name in active.entrant.inputs if name not in comparison.serving.unique.types],
    )
    if not (candidate.model and candidate.entrant.scored):
        return measured

    comparer, ours = ModelComparer(rows, impact, problem, rules.require == "no_worse"), candidate.serving
    rival = active if active.entrant.scored else None
    kept = comparer.cases_for(ours, rival.serving if rival else None)
    figures = {"serving": comparer.compare(metrics, kept, ours, rival.serving if rival else None)}
    kept = kept & comparer.cases_for(candidate.offline, rival.offline if rival else None)
    if rules.offline_only:
        figures = {"offline": figures["serving"]}
    elif kept.any() and not holds_only_positives(comparison, rows, problem):
        figures["offline"] = comparer.compare(metrics, kept, candidate.offline, rival.offline if rival else None)
    if baseline:
        kept = comparer.cases_for(ours, baseline.serving)
        figures["against_baseline"] = replace(comparer, bounds_loss=False).compare(
            metrics[:1], kept, ours, baseline.serving
        )
    alone = comparer.compare([], comparer.cases_for(ours), ours, None)
    return replace(
        measured,
        gate=measured.gate.model_copy(update=figures),
        alone=alone,
        unscored=_count_unscored(rows, impact, candidate, {"active": active, "baseline": baseline}),
        limits=constraints.measure(traffic, candidate.model, ours) if alone.evaluated else (),
        scoring_seconds=None if rules.max_scoring_time is None else scoring_seconds(candidate.model, rows, ours.able),
        costs=SkewCosts(comparer, metrics, candidate, rival, arrange),
    )


def _shared_classes(impact: ImpactRules, candidate: ScoredModel, active: ScoredModel) -> tuple[Classes, Classes]:
    """Returns the classes of both models, the candidate's first, and the active model's own."""
    ours, theirs = (Classes.of(impact, scored.model, scored.serving.scores) for scored in (candidate, active))
    if candidate.entrant.scored and active.entrant.scored and bool(ours.names) != bool(theirs.names):
        raise SkewcheckError(
            "One model gives one score a row and the other scores several classes: they cannot be compared."
        )
    return ours.including(theirs) if ours.names else theirs, theirs


def _check_lists_have_an_order(rows: Requests) -> None:
    """Any two models tie on lists whose items are all as good as each other, and a tie could pass."""
    listed = rows.where(rows.in_serving & has_labels(rows, "ranking"))
    is_one_list = np.diff(listed.request) == 0
    if len(listed) and not np.diff(np.nan_to_num(listed.label))[is_one_list].any():
        raise SkewcheckError(
            "No list holds items with different labels, so no ranking is better than another. "
            "The gate needs whole lists, and not only their positives."
        )


def _describe(traffic: GateTraffic, impact: ImpactRules) -> Gate:
    rows, time = traffic.sample, traffic.comparison.rules.time
    every = np.ones(len(rows), dtype=bool)
    times = rows.segments[time].drop_nulls().sort() if time else pl.Series()
    return Gate(
        unit=impact.unit,
        requests=rows.count_requests(every),
        rows_before_cutoff=traffic.rows_before_cutoff,
        left_out=select(rows, impact.task, ~every, ~every).left_out(rows, every),
        sample=traffic.share if traffic.share < 1 else None,
        first=times[0] if len(times) else None,
        last=times[-1] if len(times) else None,
    )


def _count_unscored(
    rows: Requests, impact: ImpactRules, candidate: ScoredModel, rivals: Mapping[Rival, ScoredModel | None]
) -> list[Unscored]:
    able: dict[Rival | None, np.ndarray] = {n: s.serving.able for n, s in rivals.items() if s and s.entrant.scored}
    labelled, failed = has_labels(rows, impact.task), ~candidate.serving.able
    return [
        Unscored(rival, only_labelled, rows.count_requests(base & failed), rows.count_requests(base))
        for rival, theirs in (able or {None: rows.any_in_request(rows.in_serving)}).items()
        # Failures on the few requests that have a positive would vanish among all the others.
        for only_labelled, base in ((False, theirs), (True, theirs & labelled))
    ]
