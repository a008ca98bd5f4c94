"""The reasons for the gate's decision, in words."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from skewcheck.common.text import listed, number, percent, plural
from skewcheck.release.scoring import ScoredModel
from skewcheck.release.step import Rival, Unscored
from skewcheck.report.findings.impact import left_out_in_words, told_apart, with_interval
from skewcheck.report.sentences import sentence
from skewcheck.result.base import Status
from skewcheck.result.finding import Finding, Kind
from skewcheck.result.gate import ConstraintResult, Entrant, Gate, MetricDifference, ModelComparison
from skewcheck.stats.intervals import excludes_zero

SCORING_TIME = "milliseconds to score a request"

# How the candidate stands against a rival.
Standing = Literal["wins", "loses", "no_better", "no_better_on_main", "within_noise", "no_value", "no_interval"]

_RIVALS = {"active": "the active model", "baseline": "the baseline"}
_CHARGES = {
    Kind.CANDIDATE_UNSCORED: "leaves {unit}s unscored",
    Kind.READS_LABEL: "reads the label",
    Kind.AGAINST_BASELINE: "does not beat the baseline",
    Kind.CONSTRAINT: "breaks a constraint",
}


@dataclass(frozen=True)
class Shortage:
    found: int
    needed: int
    positives: int | None = None
    """Given where `needed` is of each class."""


def decision(status: Status, gate: Gate, failing: Sequence[Kind]) -> str:
    """Returns the decision's one sentence."""
    if status == "error":
        return "The gate could not decide"
    if status == "pass":
        if gate.serving and gate.serving.won:
            return "The candidate beats the active model on the serving features"
        return "The candidate meets the gate's rules, and has no active model to beat"
    charges = [_CHARGES[kind].format(unit=gate.unit) for kind in dict.fromkeys(failing) if kind in _CHARGES]
    if Kind.AGAINST_ACTIVE in failing and gate.serving:
        lost = any(difference.outcome == "loss" for difference in gate.serving.metrics.values())
        charge = "loses on replay" if lost else "shows no clear win on replay"
        charges.insert(0, f"wins offline but {charge}" if gate.offline and gate.offline.won else charge)
    if gate.blocking_features:
        charges.append(f"is blocked by skew in {listed(gate.blocking_features, 4)}")
    return f"The candidate {', and '.join(filter(None, [', '.join(charges[:-1]), charges[-1]]))}"


def with_problem(scored: ScoredModel) -> Entrant:
    """Returns the entrant with the reason why it scored nothing or left some requests out, if there is one."""
    problem = str(scored.refusal) if scored.refusal else None
    if scored.unknown_inputs:
        problem = f"It reads {listed(scored.unknown_inputs)}, which neither side has."
    return scored.entrant.model_copy(update={"problem": problem if scored.exists else "It does not exist yet."})


def reads_label(status: Status, label: str) -> Finding:
    summary = f"The candidate reads {label}, the label, which is not known when a request is served."
    return Finding(id=Kind.READS_LABEL.id(), status=status, summary=summary)


def ignored_inputs(status: Status, names: Sequence[str]) -> Finding:
    summary = f"The candidate reads {listed(names)}, which `ignore` keeps from being checked for skew."
    return Finding(id=Kind.IGNORED_INPUTS.id(), status=status, summary=summary)


def unserved_active_inputs(status: Status, names: Sequence[str]) -> Finding:
    summary = f"The active model reads {listed(names)}, which serving never logs, so it was scored without."
    return Finding(id=Kind.ACTIVE_INPUTS.id(), status=status, summary=summary)


def scores_nothing(status: Status, gate: Gate) -> Finding:
    summary = f"The candidate can score none of the {plural(gate.requests, gate.unit)}."
    return _about_entrant(Kind.CANDIDATE_UNSCORED, status, summary, gate.candidate)


def unscored(status: Status, gate: Gate, count: Unscored, most: float) -> Finding:
    among = plural(count.total, f"labelled {gate.unit}" if count.only_labelled else gate.unit)
    whose = f" that {_RIVALS[count.rival]} scores" if count.rival else ""
    summary = (
        f"The candidate gives no score to {count.left:,} of the {among}{whose} "
        f"({percent(count.left / count.total)}, over the limit of {percent(most)})."
    )
    return _about_entrant(Kind.CANDIDATE_UNSCORED, status, summary, gate.candidate)


def no_active_model(status: Status, active: Entrant) -> Finding:
    summary = f"The active model, {active.name}, can score nothing, so it is no competition."
    return _about_entrant(Kind.NO_ACTIVE_MODEL, status, summary, active)


def no_value(status: Status, titles: Sequence[str]) -> Finding:
    return Finding(
        id=Kind.NO_VALUE.id(), status=status, summary=f"The candidate's scores give {listed(titles)} no value."
    )


def too_few(status: Status, gate: Gate, shortage: Shortage, rival: Rival | None = None) -> Finding:
    found = plural(shortage.found, gate.unit) if gate.requests else f"no {gate.unit}"
    lack = f"{found} can be evaluated and {shortage.needed:,} are needed"
    if shortage.positives is not None:
        lack = (
            f"{shortage.positives:,} of the {found} that can be evaluated are positive, "
            f"and {shortage.needed:,} of each class are needed"
        )
    omitted = [left_out_in_words(gate.left_out)] if gate.left_out else []
    if gate.rows_before_cutoff:
        omitted.append(f"{plural(gate.rows_before_cutoff, 'row')} from before the training cut-off")
    whom = f"against {_rival_name(gate, rival)}, " if rival else ""
    why = f" Left out: {'; '.join(filter(None, omitted))}." if any(omitted) else ""
    return Finding(
        id=Kind.TOO_FEW_CASES.id(rival or "candidate"),
        status=status,
        summary=f"Too few cases to decide: {whom}{lack}.{why}",
        advice="Test on more days, or wait for more labels. `gate.min_cases` sets the number.",
    )


def against(status: Status, standing: Standing, gate: Gate, rival: Rival, compared: ModelComparison) -> Finding:
    name, differences = _rival_name(gate, rival), list(compared.metrics.values())
    main, lead = differences[0], f"On the serving features the candidate does not beat {name}:"
    match standing:
        case "wins":
            best = next(found for found in differences if found.outcome == "win")
            summary = f"On the serving features the candidate beats {name}: {_figures(best)}."
        case "loses":
            first, *others = (found for found in differences if found.outcome == "loss")
            how = f"its scores give {first.title} no value" if first.candidate is None else _figures(first)
            also = f" It also loses on {listed([found.title for found in others])}." if others else ""
            summary = f"{lead} {how}.{also}"
        case "no_better":
            summary = f"{lead} it is no better on {'any metric' if len(differences) > 1 else main.title}."
        case "no_better_on_main":
            summary = f"{lead} it is no better on {main.title}, the main metric."
        case "within_noise":
            assert main.difference and main.interval
            needed = compared.evaluated * ((main.interval[1] - main.difference) / main.difference) ** 2
            rounded = plural(math.ceil(float(f"{needed * 1.05:.2g}")), gate.unit)
            summary = (
                f"{lead} its lead may be chance: {_figures(main)}. A lead of that size takes about {rounded} to show."
            )
        case "no_value":
            lacking = next(found for found in differences if found.outcome is None)
            whose = "either" if lacking.candidate is None else "its rival"
            summary = f"Against {name}, {lacking.title} has no value for {whose}, on these labels and scores."
        case "no_interval":
            summary = (
                f"Against {name}, all the cases belong to one request or entity, so noise cannot be measured; "
                "at least 2 are needed."
            )
    kind = Kind.AGAINST_ACTIVE if rival == "active" else Kind.AGAINST_BASELINE
    return Finding(id=kind.id(), status=status, summary=summary)


def unchecked_limit(status: Status, place: int, found: ConstraintResult) -> Finding:
    summary = f"The candidate's {found.title} has no value on these cases, so its limit cannot be checked."
    return Finding(id=Kind.CONSTRAINT.id(str(place)), status=status, summary=summary)


def broken_limit(status: Status, place: int, found: ConstraintResult, unit: str, is_declared: bool) -> Finding:
    """Alerts name the segment only if it `is_declared` in the rules' `segments`."""
    summary, alert_summary = (_breach(found, unit, named) for named in (True, is_declared))
    return Finding(id=Kind.CONSTRAINT.id(str(place)), status=status, summary=summary, alert_summary=alert_summary)


def skipped_segments(status: Status, place: int, found: ConstraintResult) -> Finding:
    summary = (
        f"The limit on {found.title} was not checked in {plural(found.segments_skipped, 'value')} of "
        f"{found.in_every}, with too few cases or no figure."
    )
    return Finding(id=Kind.CONSTRAINT.id(str(place), "skipped"), status=status, summary=summary)


def blocked(status: Status, fault: Finding, gate: Gate) -> Finding:
    """Returns a fault's finding, with what it means for the candidate."""
    read = [name for name in gate.blocking_features if name in fault.features]
    said = f"The candidate reads {'it' if fault.features == read[:1] else listed(read)}"
    costs = [step for step in gate.costs if set(step.features) <= set(fault.features) and excludes_zero(step.interval)]
    if costs and gate.serving and gate.metric:
        effect, title = sum(step.effect for step in costs), gate.serving.metrics[gate.metric].title
        said += f", which {'lowers' if effect < 0 else 'raises'} its {title} by {number(abs(effect), 2)}"
    summary, alert_summary = (text and f"{sentence(text)} {said}." for text in (fault.summary, fault.alert_summary))
    changes = {"status": status, "features": read, "summary": summary, "alert_summary": alert_summary}
    return fault.model_copy(update=changes)


def other_settings(status: Status) -> Finding:
    summary = "The candidate's settings, such as `inputs`, differ from the active model's in the rules."
    advice = "Copy them wherever the rules name the active model."
    return Finding(id=Kind.MODEL_SETTINGS.id(), status=status, summary=summary, advice=advice)


def _rival_name(gate: Gate, rival: Rival) -> str:
    return f"{_RIVALS[rival]} {gate.baseline.name}" if rival == "baseline" and gate.baseline else _RIVALS[rival]


def _figures(difference: MetricDifference) -> str:
    assert difference.candidate is not None and difference.rival is not None and difference.difference is not None
    ours, theirs = told_apart(difference.candidate, difference.rival)
    return (
        f"{difference.title} is {ours} against {theirs}, "
        f"a difference of {with_interval(difference.difference, difference.interval)}"
    )


def _about_entrant(kind: Kind, status: Status, summary: str, entrant: Entrant | None) -> Finding:
    """A model's own error can quote a value, so alerts go without it."""
    if not (entrant and entrant.problem):
        return Finding(id=kind.id(), status=status, summary=summary)
    return Finding(id=kind.id(), status=status, summary=f"{summary} {entrant.problem}", alert_summary=summary)


def _breach(found: ConstraintResult, unit: str, named: bool) -> str:
    limits = {"at least": found.min, "at most": found.max}
    allowed = " and ".join(f"{words} {limit:,.10g}" for words, limit in limits.items() if limit is not None)
    figure = "beyond that"
    if (value := found.value) is not None:
        # As many digits as it takes to tell it from the limit.
        shown = (number(value, digits) for digits in range(3, 13))
        figure = next((text for text in shown if float(text.replace(",", "")) not in limits.values()), repr(value))
    place = f" on {found.day}" if found.day else ""
    if found.in_every:
        segment = found.where[found.in_every]
        where = f"where {found.in_every} is {'missing' if segment is None else segment}"
        place += f" {where if named else f'in one value of {found.in_every}'} ({plural(found.cases, unit)})"
        if found.segments_failing > 1:
            place += f", the worst of {found.segments_failing:,} that fail"
    return f"The candidate's {found.title} must be {allowed}, and it is {figure}{place}."
