"""The experiment, in words."""

import datetime as dt

from skewcheck.common.text import listed, percent, plural
from skewcheck.experiment.step import ExperimentMeasurements
from skewcheck.result.base import Status
from skewcheck.result.experiment import Experiment, Variant
from skewcheck.result.finding import Finding, Kind
from skewcheck.rules.experiment import ExperimentRules

TITLES = {
    "entry_rate": "Entry rate",
    "conversion_rate": "Conversion rate",
    "turnover_per_visitor": "Turnover per visitor",
    "average_order_value": "Average order value",
}


def variant_finding(
    status: Status, experiment: Experiment, variant: Variant, behind: Variant, ahead: Variant
) -> Finding:
    """Returns how a variant stands against the control, and the skew on whichever of the two is `behind`."""
    summary, advice = _standing(experiment, variant), None
    if broken := behind.failing_features:
        also = {feature.name: feature.rate for feature in ahead.skew.features} if ahead.skew else {}
        summary += (
            f" {broken[0].name} is skewed on {percent(broken[0].rate)} of {behind.name}'s rows and "
            f"{percent(also.get(broken[0].name, 0))} of {ahead.name}'s."
        )
        if status != "pass":
            advice = f"Fix {listed([feature.name for feature in broken])} before dropping {behind.name}."
    return Finding(id=Kind.VARIANT.id(variant.name), status=status, summary=summary, advice=advice)


def _standing(experiment: Experiment, variant: Variant) -> str:
    outcome, control = variant.outcomes[experiment.metric], experiment.variants[0]
    title, base = TITLES[experiment.metric].lower(), control.outcomes[experiment.metric].value
    against = f"{variant.name} against {control.name}"
    if variant.decision == "withheld":
        return f"{against} cannot be judged until visitors are split properly."
    figures = f" ({plural(variant.visitors, 'visitor')})"
    if outcome.interval and outcome.lift is not None and base:
        lift, low, high = (f"{share:+.1%}" for share in (outcome.lift, *(end / base for end in outcome.interval)))
        figures = f": {lift} ({low} to {high}; {plural(variant.visitors, 'visitor')})"
    if variant.decision != "undecided":
        return f"{variant.name} is {variant.decision} than {control.name} on {title}{figures}."
    wait = f" About {plural(variant.days_left, 'more day')} at this difference." if variant.days_left else ""
    return f"{against} is undecided on {title}{figures}.{wait}"


def wrong_split(status: Status, experiment: Experiment) -> Finding:
    declared = [variant for variant in experiment.variants if variant.declared_share]
    visitors = sum(variant.visitors for variant in declared)
    shares = [f"{v.name} has {v.visitors / visitors:.1%} in place of {v.declared_share:.1%}" for v in declared]
    return Finding(
        id=Kind.SPLIT.id(),
        status=status,
        summary=f"Visitors are not split as declared: {listed(shares)}.",
        advice="Look for visitors lost on one side, such as by timeouts or a filter. "
        "If the split was changed, move `experiment.start` to the day after.",
    )


def crossed(status: Status, experiment: Experiment) -> Finding:
    share = experiment.crossed / (experiment.crossed + experiment.visitors)
    return Finding(
        id=Kind.CROSSED.id(),
        status=status,
        summary=f"{percent(share)} of visitors met more than one variant.",
        advice="Set `experiment.visitor` to the column that traffic is split by, and leave shadow scoring out of "
        "`experiment.visits` with `where`.",
    )


def lost_visits(status: Status, experiment: Experiment) -> Finding:
    lost = dict.fromkeys((variant.name for variant in experiment.variants), 0.0) | experiment.lost_visits
    shares = listed([f"{percent(lost[name])} of {name}'s" for name in sorted(lost, key=lambda name: -lost[name])])
    return Finding(
        id=Kind.LOST_VISITS.id(),
        status=status,
        summary=f"Visits with no visitor or no time are left out, and unevenly: {shares}.",
        advice="Mend the logging. If they are no part of the test, drop them from `experiment.visits` with `where`.",
    )


def days_lacking(status: Status, start: dt.date, first: dt.date) -> Finding:
    return Finding(
        id=Kind.LACKING_DAYS.id(),
        status=status,
        summary=f"The experiment starts on {start}, but its first visit is on {first}.",
        advice="Its intervals hold only if every night reads every day so far. Give `experiment.visits` the whole log.",
    )


def not_compared(status: Status, measured: ExperimentMeasurements, rules: ExperimentRules) -> Finding:
    why = {
        None: measured.error,
        "all_crossed": "Every visitor met several variants. Keep only the rows shown, with `where` in `visits`.",
        "no_visit": f"There is no visit {f'from {rules.start} ' if rules.start else ''}up to the run's date.",
        "no_control": f"No visitor met the control, {rules.control}. The log has {listed(measured.variants_met)}.",
        "only_control": "Every visitor met the control.",
        "no_outcome": "No visitor has an outcome. Check that the outcomes spell visitors and times as the log does.",
    }[measured.obstacle]
    return Finding(id=Kind.NOT_COMPARED.id(), status=status, summary=f"The variants were not compared. {why}")
