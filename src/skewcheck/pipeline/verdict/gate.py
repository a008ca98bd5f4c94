"""From the gate's measurements to a yes, a no, or no decision.

A finding that fails is a no, and one with status `error` leaves the gate undecided.
"""

import math
from collections.abc import Iterator

import polars as pl

from skewcheck.release.comparison import ROUNDING
from skewcheck.release.constraints import LimitFigures
from skewcheck.release.step import GateMeasurements, Rival
from skewcheck.report.findings import gate as words
from skewcheck.report.findings.accepted import as_reason
from skewcheck.result.base import Status, as_value
from skewcheck.result.finding import Finding, Kind
from skewcheck.result.gate import ConstraintResult, Gate, GateResult, MetricDifference, ModelComparison, Outcome
from skewcheck.rules.gate import GateRules
from skewcheck.rules.model import Rules

_ORDER: list[Status] = ["fail", "error", "warn", "pass"]


def judge_gate(measured: GateMeasurements, rules: GateRules) -> Gate:
    """Returns the gate's figures with each comparison's outcome, and whether each constraint is met."""
    gate, has_rival = measured.gate, bool(measured.active.entrant.scored)
    constraints = [_judge_limit(limit) for limit in measured.limits]
    if rules.max_scoring_time is not None and measured.scoring_seconds is not None:
        most, took = rules.max_scoring_time.total_seconds() * 1000, measured.scoring_seconds * 1000
        constraints.append(
            ConstraintResult(metric="scoring_time", title=words.SCORING_TIME, max=most, met=took <= most, value=took)
        )
    has_cases = measured.alone is not None and not _shortage(measured.alone, rules)
    return gate.model_copy(
        update={
            "candidate": words.with_problem(measured.candidate),
            "active": words.with_problem(measured.active),
            "serving": gate.serving and _judge_comparison(gate.serving, rules, has_rival),
            "offline": gate.offline and _judge_comparison(gate.offline, rules, has_rival),
            "against_baseline": gate.against_baseline and _judge_comparison(gate.against_baseline, rules, True),
            "constraints": constraints if has_cases else [],
            "costs": gate.costs if has_cases else [],
        }
    )


def decide(shown: GateResult, measured: GateMeasurements | None, rules: Rules) -> GateResult:
    """Returns the result with the findings that bear on the decision. A sure no stands even with questions open.

    `shown` is redacted, and holds the check's findings. `measured` is None where the sides had nothing to compare.
    """
    gate = _with_skewed_features(shown)
    own = list(_reasons(gate, measured, rules)) if measured else []
    findings = sorted([*own, *_blocks(shown, gate), *_about_the_data(shown)], key=lambda f: _ORDER.index(f.status))
    statuses = {finding.status for finding in findings}
    status: Status = "fail" if "fail" in statuses else "error" if "error" in statuses or not gate.serving else "pass"
    return with_decision(shown.model_copy(update={"gate": gate}), status, findings)


def with_decision(result: GateResult, status: Status, findings: list[Finding]) -> GateResult:
    decision = {"pass": "yes", "fail": "no"}.get(status, "undecided")
    summary = words.decision(status, result.gate, [finding.kind for finding in findings if finding.status == "fail"])
    gate = result.gate.model_copy(update={"decision": decision, "summary": summary})
    return result.model_copy(update={"status": status, "findings": findings, "gate": gate})


def _judge_comparison(compared: ModelComparison, rules: GateRules, has_rival: bool) -> ModelComparison:
    main = next(iter(compared.metrics))
    metrics = {
        name: found.model_copy(update={"outcome": _outcome(found, 0 if name == main else rules.margin_for(name))})
        for name, found in compared.metrics.items()
    }
    compared = compared.model_copy(update={"metrics": metrics})
    if not has_rival or _shortage(compared, rules):
        return compared
    won = {"pass": True, "fail": False}.get(_standing(compared, rules)[0])
    return compared.model_copy(update={"won": won})


def _outcome(found: MetricDifference, margin: float) -> Outcome | None:
    if found.rival is None or found.candidate is None:
        return None if found.rival is None else "loss"
    loss = (found.difference or 0) * (-1 if found.higher_is_better else 1)
    rounding = ROUNDING * max(abs(found.candidate), abs(found.rival))
    return "win" if loss < 0 else "tie" if loss == 0 else "within_margin" if loss <= margin + rounding else "loss"


def _standing(compared: ModelComparison, rules: GateRules) -> tuple[Status, words.Standing]:
    """Returns whether the candidate beats its rival, and why."""
    outcomes, main = [found.outcome for found in compared.metrics.values()], next(iter(compared.metrics.values()))
    if "loss" in outcomes:
        return "fail", "loses"
    if None in outcomes:
        return "error", "no_value"
    if rules.beyond_noise and main.interval is None:
        return "error", "no_interval"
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
        result.met, result.value, result.cases = not failing, worst["value"], worst["cases"]
        result.where, result.day = {by: as_value(worst["segment"])} if by else {}, worst.get("day")
    return result


def _reasons(gate: Gate, measured: GateMeasurements, rules: Rules) -> Iterator[Finding]:
    section = rules.gate
    assert section and rules.impact and gate.candidate and gate.active
    if (label := rules.impact.label) and label in gate.candidate.inputs:
        yield words.reads_label("fail", label)
    if ignored := [name for name in gate.candidate.inputs if rules.ignores(name)]:
        yield words.ignored_inputs("warn", ignored)
    if gate.active.scored and measured.unserved_active_inputs:
        yield words.unserved_active_inputs("warn", measured.unserved_active_inputs)
    if not gate.requests:
        yield words.too_few("error", gate, words.Shortage(0, section.min_cases))
        return
    if not (gate.serving and measured.alone):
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
        yield _against("active", gate, gate.serving, section)
    elif lacking := [found.title for found in gate.serving.metrics.values() if found.candidate is None]:
        yield words.no_value("error", lacking)
    if gate.against_baseline:
        yield _against("baseline", gate, gate.against_baseline, section)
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
    return words.against(*_standing(compared, rules), gate, rival, compared)


def _with_skewed_features(shown: GateResult) -> Gate:
    """Returns the gate with the failing features that the candidate reads, the costliest first, and the others."""
    gate = shown.gate
    inputs = gate.candidate.inputs if gate.candidate else []
    places = {name: place for place, step in enumerate(gate.costs) for name in step.features}
    failing = sorted((f.name for f in shown.features if f.status == "fail"), key=lambda n: places.get(n, len(places)))
    blocking, others = [name for name in failing if name in inputs], [name for name in failing if name not in inputs]
    return gate.model_copy(update={"blocking_features": blocking, "other_skewed_features": others})


def _blocks(shown: GateResult, gate: Gate) -> Iterator[Finding]:
    """Yields the check's findings on the blocking features."""
    faults = [finding for finding in shown.findings if finding.kind == Kind.FEATURE and not finding.accepted]
    blocking = {f.id: f for name in gate.blocking_features for f in faults if name in f.features}
    return (words.blocked("fail", finding, gate) for finding in blocking.values())


def _about_the_data(shown: GateResult) -> Iterator[Finding]:
    """A failing join is not the candidate's fault, but the rows that are left may not speak for production."""
    for finding in shown.findings:
        if finding.accepted:
            yield as_reason(finding)
        elif finding.kind.topic == Kind.JOIN or finding.status == "error":
            yield finding.model_copy(update={"status": "error"}) if finding.status == "fail" else finding
