"""The reasons for the gate's decision, in words."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from skewcheck.common.text import listed, number, percent, plural
from skewcheck.release.scoring import ScoredModel
from skewcheck.release.step import Rival, Unscored
from skewcheck.report.findings.impact import left_out_in_words, told_apart, with_interval
from skewcheck.report.sentences import sentence
from skewcheck.result.base import Status
from skewcheck.result.feature import FeatureResult
from skewcheck.result.finding import Finding, Kind
from skewcheck.result.gate import ConstraintResult, Entrant, Gate, MetricDifference, ModelComparison
from skewcheck.result.impact import Step
from skewcheck.rules.gate import GateRules
from skewcheck.rules.model import Rules
from skewcheck.stats.intervals import excludes_zero

SCORING_TIME = "milliseconds to score a request"

# How the candidate stands against a rival.
Standing = Literal[
    "wins",
    "no_worse",
    "loses",
    "may_be_worse",
    "no_better",
    "no_better_on_main",
    "within_noise",
    "no_value",
    "no_interval",
]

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


def decision(status: Status, gate: Gate, failing: Sequence[Finding]) -> str:
    """Returns the decision's one sentence."""
    said = "The gate could not decide"
    if status != "error":
        said = f"The candidate {_merit(gate) if status == 'pass' else _charges(gate, failing)}"
    return f"On offline data alone, {said[0].lower()}{said[1:]}" if gate.offline_only else said


def _merit(gate: Gate) -> str:
    if not (gate.deciding and gate.deciding.won):
        return "meets the gate's rules, and has no active model to beat"
    main = gate.deciding.main
    is_better = gate.require == "better" or (main.outcome == "win" and main.beyond_noise)
    return f"{'beats' if is_better else 'is no worse than'} the active model{_on_serving(gate)}"


def _charges(gate: Gate, failing: Sequence[Finding]) -> str:
    kinds = dict.fromkeys(finding.kind for finding in failing)
    charges = [_CHARGES[kind].format(unit=gate.unit) for kind in kinds if kind in _CHARGES]
    if Kind.AGAINST_ACTIVE in kinds and gate.deciding:
        lost = any(difference.outcome == "loss" for difference in gate.deciding.metrics.values())
        charge = "loses" if lost else "shows no clear win" if gate.require == "better" else "may be worse"
        charge += _on_serving(gate)
        merit = "wins" if gate.require == "better" else "is no worse"
        charges.insert(0, f"{merit} offline but {charge}" if gate.offline and gate.offline.won else charge)
    if faults := [finding for finding in failing if finding.kind is Kind.FEATURE]:
        charges.append(f"is blocked by {faults_in_words(faults)}")
    return ", and ".join(filter(None, [", ".join(charges[:-1]), charges[-1]]))


def _on_serving(gate: Gate) -> str:
    return "" if gate.offline_only else " on the serving features"


def faults_in_words(faults: Sequence[Finding], article: str = "") -> str:
    """Returns the faults by their roots."""
    roots = listed(list(dict.fromkeys(fault.features[0] for fault in faults)), 4)
    if len(faults) == 1:
        return f"{article or 'a'} fault in {roots}"
    return f"{article} {len(faults):,} faults, in {roots}".strip()


def offline_only(status: Status) -> Finding:
    return Finding(
        id=Kind.OFFLINE_ONLY.id(),
        status=status,
        summary="No serving log was read, so nothing was checked for skew, and production may see other figures.",
        advice="Once there is a log, name it in `serving` and drop `offline_only`.",
    )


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


def against(
    status: Status, standing: Standing, gate: Gate, rival: Rival, compared: ModelComparison, rules: GateRules
) -> Finding:
    name, differences, main = _rival_name(gate, rival), list(compared.metrics.values()), compared.main
    subject = f"On the {'offline' if gate.offline_only else 'serving'} features the candidate"
    lead = f"{subject} {'does not beat' if rules.require == 'better' else 'is worse than'} {name}:"
    margin = f"the margin of {rules.margin_for(str(gate.metric), is_main=True):g}"
    match standing:
        case "wins":
            best = next(found for found in differences if found.outcome == "win")
            summary = f"{subject} beats {name}: {figures(best, rival)}."
        case "no_worse":
            how = "That rules out a loss beyond" if rules.beyond_noise else "That is within"
            summary = f"{subject} is no worse than {name}: {figures(main, rival)}. {how} {margin}."
        case "may_be_worse":
            summary = f"{subject} may be worse than {name}, by more than {margin}: {figures(main, rival)}."
        case "loses":
            first, *others = (found for found in differences if found.outcome == "loss")
            how = f"its scores give {first.title} no value" if first.candidate is None else figures(first, rival)
            also = f" It also loses on {listed([found.title for found in others])}." if others else ""
            summary = f"{lead} {how}.{also}"
        case "no_better":
            summary = f"{lead} it is no better on {'any metric' if len(differences) > 1 else main.title}."
        case "no_better_on_main":
            summary = f"{lead} it is no better on {main.title}, the main metric."
        case "within_noise":
            summary = f"{lead} its lead may be chance: {figures(main, rival)}."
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
    where = f" in some value of {found.in_every}" if found.in_every else ""
    why = f"has no value on these cases{where}" if found.value is None else f"rests on under half the requests{where}"
    summary = f"The candidate's {found.title} {why}, so its limit cannot be checked."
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


def blocked(status: Status, fault: Finding, gate: Gate, cost: Step | None, is_shared: bool) -> Finding:
    """Returns a fault's finding, with its cost to the candidate. `is_shared` with others in the same features."""
    read = [name for name in gate.blocking_features if name in fault.features]
    said = f"The candidate reads {'it' if fault.features == read[:1] else listed(read, 3)}"
    if cost and gate.serving:
        title = gate.serving.main.title
        if excludes_zero(cost.interval):
            subject = f"the faults in {fault.features[0]} together" if is_shared else "the fault"
            verb = ("lower" if cost.effect < 0 else "raise") + "s" * (not is_shared)
            said += f", and {subject} {verb} its {title} by {number(abs(cost.effect), 2)}"
        else:
            said += f", with no {'clear ' * bool(cost.effect)}effect on its {title}"
    summary, alert_summary = (text and f"{sentence(text)} {said}." for text in (fault.summary, fault.alert_summary))
    changes = {"status": status, "summary": summary, "alert_summary": alert_summary}
    return fault.model_copy(update=changes | {"effect": cost and cost.effect, "fix_gain": cost and cost.fix_gain})


def excused(
    status: Status, cost: Step, main: MetricDifference, features: Sequence[FeatureResult | None], rules: Rules
) -> Finding:
    """`features` are those of `cost`; None stands for one that was not compared."""
    excuses = [_excuse(name, feature, rules) for name, feature in zip(cost.features, features, strict=True)]
    return Finding(
        id=Kind.EXCUSED_SKEW.id(cost.name),
        status=status,
        features=cost.features,
        summary=f"Skew in {listed(cost.features, 3)} {listed(list(dict.fromkeys(excuses)))}, so it does not block. "
        f"Yet it moves the candidate's {main.title} by {with_interval(cost.effect, cost.interval)}.",
        effect=cost.effect,
        fix_gain=cost.fix_gain,
    )


def _excuse(name: str, feature: FeatureResult | None, rules: Rules) -> str:
    if feature is None:
        return "is not checked"
    if feature.is_accepted:
        return "is accepted"
    own = rules.for_column(name)
    limits = {
        "its budget": feature.mismatches,
        "`max_lag`": feature.within_lag,
        "`abs_tol`": own.abs_tol,
        "`rel_tol`": own.rel_tol,
    }
    return f"is within {listed([limit for limit, applies in limits.items() if applies]) or 'its tolerance'}"


def other_settings(status: Status) -> Finding:
    summary = "The candidate's settings, such as `inputs`, differ from the active model's in the rules."
    advice = "Copy them wherever the rules name the active model."
    return Finding(id=Kind.MODEL_SETTINGS.id(), status=status, summary=summary, advice=advice)


def _rival_name(gate: Gate, rival: Rival) -> str:
    return f"{_RIVALS[rival]} {gate.baseline.name}" if rival == "baseline" and gate.baseline else _RIVALS[rival]


def figures(difference: MetricDifference, rival: Rival, verb: str = "is") -> str:
    assert difference.candidate is not None and difference.rival is not None and difference.difference is not None
    ours, theirs = told_apart(difference.candidate, difference.rival)
    return (
        f"{difference.title} {verb} {ours} against {_RIVALS[rival]}'s {theirs}, "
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
