"""From the gate's measurements to a yes, a no, or no decision.

A finding that fails is a no, and one with status `error` leaves the gate undecided.
"""

import math
from collections.abc import Iterator, Sequence

import polars as pl

from skewcheck.impact.attribution import Player
from skewcheck.pipeline.verdict.faults import in_order_of_damage, judge_faults
from skewcheck.release.comparison import ROUNDING
from skewcheck.release.constraints import LimitFigures
from skewcheck.release.costs import SkewCosts
from skewcheck.release.step import GateMeasurements, Rival
from skewcheck.report.findings import gate as words
from skewcheck.report.findings.accepted import as_reason
from skewcheck.report.findings.to_pass import to_pass
from skewcheck.result.base import Status, as_value
from skewcheck.result.fault import Fault
from skewcheck.result.finding import Finding, Kind, parse_id
from skewcheck.result.gate import ConstraintResult, Gate, GateResult, MetricDifference, ModelComparison, Outcome
from skewcheck.result.impact import Step
from skewcheck.result.model import Result
from skewcheck.rules.gate import GateRules
from skewcheck.rules.model import Rules
from skewcheck.stats.intervals import excludes_zero

_ORDER: list[Status] = ["fail", "error", "warn", "pass"]


def judge_gate(measured: GateMeasurements, checked: Result, all_rules: Rules) -> Gate:
    """Returns the gate's figures with each comparison's outcome, whether each constraint is met, and what blocks.

    `checked` holds the judged features.
    """
    gate, has_rival, rules = measured.gate, bool(measured.active.entrant.scored), all_rules.gate
    assert rules
    constraints = [_judge_limit(limit) for limit in measured.limits]
    if rules.max_scoring_time is not None and measured.scoring_seconds is not None:
        most, took = rules.max_scoring_time.total_seconds() * 1000, measured.scoring_seconds * 1000
        constraints.append(
            ConstraintResult(metric="scoring_time", title=words.SCORING_TIME, max=most, met=took <= most, value=took)
        )
    has_cases = measured.alone is not None and not _shortage(measured.alone, rules)
    gate = _with_faults(gate, measured.costs if has_cases else None, in_order_of_damage(checked), all_rules)
    return gate.model_copy(
        update={
            "candidate": words.with_problem(measured.candidate),
            "active": words.with_problem(measured.active),
            "serving": gate.serving and _judge_comparison(gate.serving, rules, has_rival),
            "offline": gate.offline and _judge_comparison(gate.offline, rules, has_rival),
            "once_fixed": gate.once_fixed and _judge_comparison(gate.once_fixed, rules, has_rival),
            "against_baseline": gate.against_baseline
            and _judge_comparison(gate.against_baseline, _for_baseline(rules), True),
            "constraints": constraints if has_cases else [],
        }
    )


def decide(shown: GateResult, measured: GateMeasurements | None, rules: Rules) -> GateResult:
    """Returns the result with the findings that bear on the decision. A sure no stands even with questions open.

    `shown` is redacted, and holds the check's findings. `measured` is None where the sides had nothing to compare.
    """
    gate = shown.gate
    own = list(_reasons(gate, measured, rules)) if measured else []
    findings = [*own, *_blocks(shown), *_excused(shown, rules), *_about_the_data(shown)]
    findings.sort(key=lambda finding: _ORDER.index(finding.status))
    statuses = {finding.status for finding in findings}
    status: Status = "fail" if "fail" in statuses else "error" if "error" in statuses or not gate.deciding else "pass"
    if status == "fail" and rules.gate:
        gate = gate.model_copy(update={"to_pass": to_pass(gate, findings, rules.gate)})
    return with_decision(shown.model_copy(update={"gate": gate}), status, findings)


def with_decision(result: GateResult, status: Status, findings: list[Finding]) -> GateResult:
    decision = {"pass": "yes", "fail": "no"}.get(status, "undecided")
    summary = words.decision(status, result.gate, [finding for finding in findings if finding.status == "fail"])
    gate = result.gate.model_copy(update={"decision": decision, "summary": summary})
    return result.model_copy(update={"status": status, "findings": findings, "gate": gate})


def _judge_comparison(compared: ModelComparison, rules: GateRules, has_rival: bool) -> ModelComparison:
    main = next(iter(compared.metrics))
    metrics = {
        name: found.model_copy(update={"outcome": _outcome(found, rules.margin_for(name, name == main))})
        for name, found in compared.metrics.items()
    }
    compared = compared.model_copy(update={"metrics": metrics})
    if not has_rival or _shortage(compared, rules):
        return compared
    won = {"pass": True, "fail": False}.get(_standing(compared, rules)[0])
    return compared.model_copy(update={"won": won})


def _for_baseline(rules: GateRules) -> GateRules:
    """Being no worse than a column of scores is no reason to run a model."""
    return rules.model_copy(update={"require": "better"})


def _outcome(found: MetricDifference, margin: float) -> Outcome | None:
    if found.rival is None or found.candidate is None:
        return None if found.rival is None else "loss"
    loss = found.loss
    rounding = ROUNDING * max(abs(found.candidate), abs(found.rival))
    return "win" if loss < 0 else "tie" if loss == 0 else "within_margin" if loss <= margin + rounding else "loss"


def _standing(compared: ModelComparison, rules: GateRules) -> tuple[Status, words.Standing]:
    """Returns whether the candidate beats its rival, and why."""
    outcomes, main = [found.outcome for found in compared.metrics.values()], compared.main
    if "loss" in outcomes:
        return "fail", "loses"
    if None in outcomes:
        return "error", "no_value"
    if rules.beyond_noise and main.interval is None:
        return "error", "no_interval"
    if rules.require == "no_worse":
        margin = rules.margin_for(next(iter(compared.metrics)), is_main=True)
        if rules.beyond_noise and main.worst_loss > margin:
            return "fail", "may_be_worse"
        return "pass", "wins" if main.outcome == "win" and main.beyond_noise else "no_worse"
    if "win" not in outcomes:
        return "fail", "no_better"
    if rules.beyond_noise and main.outcome != "win":
        return "fail", "no_better_on_main"
    return ("fail", "within_noise") if rules.beyond_noise and not main.beyond_noise else ("pass", "wins")


def _shortage(compared: ModelComparison, rules: GateRules) -> words.Shortage | None:
    """Returns what the evaluated cases lack to decide anything."""
    found, positives, each = compared.evaluated, compared.positives, math.ceil(rules.min_cases / 10)
    if found < rules.min_cases:
        return words.Shortage(found, rules.min_cases)
    if positives is not None and min(positives, found - positives) < each:
        return words.Shortage(found, each, positives)
    return None


def _judge_limit(limit: LimitFigures) -> ConstraintResult:
    constraint, by = limit.constraint, limit.in_every
    judged = limit.segments.filter(pl.col("value").is_not_null(), pl.col("cases") >= constraint.min_cases).to_dicts()
    failing = sum(not constraint.allows(segment["value"]) for segment in judged)
    result = ConstraintResult(
        metric=constraint.metric, title=limit.title, min=constraint.min, max=constraint.max, row_unit=limit.row_unit
    )
    if by:
        result.in_every, result.segments_judged, result.segments_failing = by, len(judged), failing
        result.segments_skipped = len(limit.segments) - len(judged)
    if worst := max(judged, key=lambda segment: constraint.excess(segment["value"]), default=None):
        result.met = None if limit.abstains and not failing else not failing
        result.value, result.cases = worst["value"], worst["cases"]
        result.where, result.day = {by: as_value(worst["segment"])} if by else {}, worst.get("day")
    return result


def _reasons(gate: Gate, measured: GateMeasurements, rules: Rules) -> Iterator[Finding]:
    section = rules.gate
    assert section and rules.impact and gate.candidate and gate.active
    if gate.offline_only:
        yield words.offline_only("warn")
    if (label := rules.impact.label) and label in gate.candidate.inputs:
        yield words.reads_label("fail", label)
    if ignored := [name for name in gate.candidate.inputs if rules.ignores(name)]:
        yield words.ignored_inputs("warn", ignored)
    if gate.active.scored and measured.unserved_active_inputs:
        yield words.unserved_active_inputs("warn", measured.unserved_active_inputs)
    if not gate.requests:
        yield words.too_few("error", gate, words.Shortage(0, section.min_cases))
        return
    if not (gate.deciding and measured.alone):
        yield words.scores_nothing("fail", gate)
        return
    # It cannot win by abstaining. With no rival there is nothing to win, so that is only noted.
    if count := next((c for c in measured.unscored if c.left > section.max_unscored * c.total * (1 + ROUNDING)), None):
        yield words.unscored("fail" if count.rival else "warn", gate, count, section.max_unscored)
    if not gate.active.scored:
        yield words.no_active_model("warn", gate.active)
    if shortage := _shortage(measured.alone, section):
        yield words.too_few("error", gate, shortage)
        return
    if gate.active.scored:
        yield _against("active", gate, gate.deciding, section)
    elif lacking := [found.title for found in gate.deciding.metrics.values() if found.candidate is None]:
        yield words.no_value("error", lacking)
    if gate.against_baseline:
        yield _against("baseline", gate, gate.against_baseline, _for_baseline(section))
    for place, constraint in enumerate(gate.constraints):
        if constraint.met is None:
            yield words.unchecked_limit("error", place, constraint)
        elif not constraint.met:
            yield words.broken_limit("fail", place, constraint, gate.unit, constraint.in_every in rules.segments)
        if constraint.met is not None and constraint.segments_skipped:
            yield words.skipped_segments("warn", place, constraint)


def _against(rival: Rival, gate: Gate, compared: ModelComparison, rules: GateRules) -> Finding:
    if shortage := _shortage(compared, rules):
        return words.too_few("error", gate, shortage, rival)
    return words.against(*_standing(compared, rules), gate, rival, compared, rules)


def _with_faults(gate: Gate, costs: SkewCosts | None, checked: Result, rules: Rules) -> Gate:
    """Returns the gate with the faults that block the candidate, what each costs it, and its figures without them."""
    inputs = gate.candidate.inputs if gate.candidate else []
    failing = [feature.name for feature in checked.features if feature.status == "fail"]
    reached = {
        # An input that inherits a failing fault blocks, even while it is within its own budget.
        fault.id: [name for name in fault.features if name in inputs and name in (*failing, *fault.inherited)]
        for fault, finding in zip(checked.faults, judge_faults(checked, rules), strict=True)
        if finding.status == "fail"
    }
    blocking = [fault for fault in checked.faults if reached.get(fault.id)]
    players = _players([*blocking, *(fault for fault in checked.faults if not reached.get(fault.id))])
    steps = costs.of_players(list(players.values())) if costs else []
    places = {step.name: place for place, step in enumerate(steps)}
    names = {fault.id: players[frozenset(fault.features)].name for fault in blocking}
    blocking.sort(key=lambda fault: places.get(names[fault.id], len(places)))
    found = {
        "costs": steps,
        "once_fixed": costs.once_fixed(list(players.values()), names.values()) if costs and blocking else None,
        "blocking_faults": [fault.id for fault in blocking],
        "blocking_features": list(dict.fromkeys(name for fault in blocking for name in reached[fault.id])),
        "other_skewed_features": [name for name in failing if not any(name in fault.features for fault in blocking)],
    }
    return gate.model_copy(update=found)


def _players(faults: Sequence[Fault]) -> dict[frozenset[str], Player]:
    """Faults in the very same features are one player, named after the first: their cells cannot be told apart."""
    found: dict[frozenset[str], Player] = {}
    for fault in faults:
        found.setdefault(frozenset(fault.features), Player(parse_id(fault.id)[1], fault.features))
    return found


def _blocking(shown: GateResult) -> list[tuple[Fault, Step | None]]:
    """Returns each blocking fault with its cost, if that was measured."""
    by_id, steps = {fault.id: fault for fault in shown.faults}, {step.name: step for step in shown.gate.costs}
    faults = [by_id[id_] for id_ in shown.gate.blocking_faults]
    players = _players(faults)
    return [(fault, steps.get(players[frozenset(fault.features)].name)) for fault in faults]


def _blocks(shown: GateResult) -> Iterator[Finding]:
    findings = {finding.id: finding for finding in shown.findings}
    for fault, cost in _blocking(shown):
        is_shared = sum(set(other.features) == set(fault.features) for other in shown.faults) > 1
        yield words.blocked("fail", findings[fault.id], shown.gate, cost, is_shared)


def _excused(shown: GateResult, rules: Rules) -> Iterator[Finding]:
    """Yields a warning for each skew that does not block the candidate, and yet surely costs it."""
    gate, features = shown.gate, {feature.name: feature for feature in shown.features}
    blocking = {cost.name for _, cost in _blocking(shown) if cost}
    for cost in gate.costs:
        assert gate.serving
        is_loss = (cost.effect < 0) == gate.serving.main.higher_is_better
        if cost.name not in blocking and is_loss and excludes_zero(cost.interval):
            yield words.excused("warn", cost, gate.serving.main, [features.get(name) for name in cost.features], rules)


def _about_the_data(shown: GateResult) -> Iterator[Finding]:
    """A failing join, logger or replay is not the candidate's fault, but the rows left may not speak for production."""
    for finding in shown.findings:
        if finding.accepted:
            yield as_reason(finding)
        elif finding.kind.topic in (Kind.JOIN, Kind.RUN) or finding.status == "error":
            yield finding.model_copy(update={"status": "error"}) if finding.status == "fail" else finding
