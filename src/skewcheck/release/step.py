"""The gate's measurements: both models on the same requests, on each side's features."""

from collections.abc import Sequence

import numpy as np

from skewcheck.common.user_code import UserCodeError
from skewcheck.compare.comparison import Comparison
from skewcheck.impact import plan
from skewcheck.impact.inputs import fail_lacking_inputs, fail_where_positives_are_wrong, judge_uncompared_inputs
from skewcheck.impact.measurement import holds_only_positives
from skewcheck.impact.metrics import Metric
from skewcheck.impact.selection import select
from skewcheck.impact.sentences import unit_of
from skewcheck.release import entrants
from skewcheck.release.constraints import Constraints
from skewcheck.release.contest import Referee, gate_metrics
from skewcheck.release.entrants import Scores, load_entrant
from skewcheck.release.reasons import Reasons
from skewcheck.release.skew import feature_costs
from skewcheck.release.traffic import Traffic
from skewcheck.result.gate import Gate, GateResult
from skewcheck.rules.impact import ImpactRules


def measure_gate(comparison: Comparison, result: GateResult) -> None:
    """Fills in `result.gate`, and adds a finding for each reason that is not a feature's own."""
    impact, rules, gate = comparison.rules.impact, comparison.rules.gate, result.gate
    assert impact and rules and rules.candidate and rules.active
    comparison = plan.hide_carriers(comparison, result)
    plan.check_groups(comparison, impact)
    metrics = gate_metrics(impact, rules, plan.may_quote(comparison))
    constraints = Constraints(comparison, impact, rules, metrics[0])
    gate.metric, gate.unit = metrics[0].name, unit_of(impact.task)
    gate.candidate, model = load_entrant(comparison, rules.candidate, impact.task)
    gate.active, active_model = load_entrant(comparison, rules.active, impact.task, may_be_absent=True)
    models = [loaded for loaded in (model, active_model) if loaded]
    inputs = [name for loaded in models for name in loaded.inputs]
    if rules.baseline:
        entrants.check_baseline(comparison, rules.baseline)
        inputs.append(rules.baseline)

    traffic = Traffic.read(comparison, impact, result.run.started, list(dict.fromkeys(inputs)), constraints.segments)
    rows = traffic.sample
    _describe_traffic(gate, traffic, impact)
    fail_lacking_inputs(comparison, gate.candidate.inputs, result)
    judge_uncompared_inputs(comparison, gate.candidate.inputs, rows, result)
    result.run.inputs = [*result.run.inputs, *(file for loaded in models for file in loaded.files)]
    if traffic.reading.labels:
        result.run.inputs = [*result.run.inputs, *traffic.reading.labels.table.inputs]
        fail_where_positives_are_wrong(rows, impact.task, result)

    candidate = entrants.score_model(gate.candidate, model, rows)
    active = entrants.score_model(gate.active, active_model, rows)
    if active_model and active_model.is_remote and (refusal := active_model.refusal) and not gate.active.scored:
        raise UserCodeError(f"{refusal} That may be an outage, so it does not count as a win.", refusal.quote)
    baseline = entrants.score_baseline(comparison, rules.baseline, rows) if rules.baseline else None
    gate.baseline = baseline.entrant if baseline else None
    referee = Referee(rows, impact, rules)
    if gate.candidate.scored:
        assert model
        _hold_contests(
            gate, referee, metrics, candidate, active, not holds_only_positives(comparison, rows, impact.task)
        )
        if baseline:
            kept = referee.cases_for(candidate.serving, baseline.serving)
            gate.against_baseline = referee.contest(metrics[:1], kept, candidate.serving, baseline.serving)
        if not referee.shortage(referee.cases_for(candidate.serving)):
            gate.constraints = constraints.judge(traffic, model, candidate.serving)
            gate.costs = feature_costs(rows, impact, metrics[0], model, candidate)
    result.findings += Reasons(comparison, gate, referee, candidate, active, baseline).all()


def _describe_traffic(gate: Gate, traffic: Traffic, impact: ImpactRules) -> None:
    rows, rules = traffic.sample, traffic.comparison.rules
    every = np.ones(len(rows), dtype=bool)
    gate.requests, gate.rows_before_cutoff = rows.count_requests(every), traffic.rows_before_cutoff
    gate.left_out = select(rows, impact.task, ~every, ~every).left_out(rows, every)
    gate.sample = traffic.share if traffic.share < 1 else None
    if (
        rules.time
        and not rules.for_column(rules.time).sensitive
        and len(times := rows.segments[rules.time].drop_nulls())
    ):
        gate.first, gate.last = times.sort().gather([0, len(times) - 1])


def _hold_contests(
    gate: Gate, referee: Referee, metrics: Sequence[Metric], candidate: Scores, active: Scores, with_offline: bool
) -> None:
    competes = active.entrant.scored > 0
    kept = referee.cases_for(candidate.serving, active.serving if competes else None)
    gate.serving = referee.contest(metrics, kept, candidate.serving, active.serving if competes else None)
    kept = kept & referee.cases_for(candidate.offline, active.offline if competes else None)
    if with_offline and kept.any():
        gate.offline = referee.contest(metrics, kept, candidate.offline, active.offline if competes else None)
