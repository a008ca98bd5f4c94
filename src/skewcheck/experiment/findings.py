"""The experiment in sentences. A result is a note; only a reason to distrust it is a warning."""

from skewcheck.common.text import listed, percent, plural
from skewcheck.result.experiment import Experiment, FeatureSkew, Variant
from skewcheck.result.finding import Finding

TITLES = {
    "entry_rate": "Entry rate",
    "conversion_rate": "Conversion rate",
    "turnover_per_visitor": "Turnover per visitor",
    "average_order_value": "Average order value",
}


def experiment_findings(experiment: Experiment, *, too_many_crossed: bool) -> list[Finding]:
    """Also sets each variant's `summary`."""
    findings = [_wrong_split(experiment)] if experiment.split_as_declared is False else []
    if too_many_crossed:
        findings.append(_crossed(experiment))
    control, *others = experiment.variants
    for variant in others:
        variant.summary, advice = _standing(experiment, variant), None
        # Skew casts doubt on whichever side is behind.
        behind, ahead = (control, variant) if variant.decision == "better" else (variant, control)
        if broken := _failing(behind):
            also = {feature.name: feature.rate for feature in ahead.skew.features} if ahead.skew else {}
            variant.summary += (
                f" {broken[0].name} is skewed on {percent(broken[0].rate)} of {behind.name}'s rows and "
                f"{percent(also.get(broken[0].name, 0))} of {ahead.name}'s."
            )
            if variant.decision in ("better", "worse"):
                advice = f"Fix {listed([feature.name for feature in broken])} before dropping {behind.name}."
        findings.append(
            Finding(
                id=f"experiment/variant/{variant.name}",
                status="warn" if advice else "pass",
                summary=variant.summary,
                advice=advice,
            )
        )
    return findings


def _failing(variant: Variant) -> list[FeatureSkew]:
    return [feature for feature in variant.skew.features if feature.failing] if variant.skew else []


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


def _wrong_split(experiment: Experiment) -> Finding:
    declared = [variant for variant in experiment.variants if variant.declared_share]
    visitors = sum(variant.visitors for variant in declared)
    shares = [f"{v.name} has {v.visitors / visitors:.1%} in place of {v.declared_share:.1%}" for v in declared]
    return Finding(
        id="experiment/split",
        status="warn",
        summary=f"Visitors are not split as declared: {listed(shares)}.",
        advice="Look for visitors lost on one side, such as by timeouts or a filter. "
        "If the split was changed, move `experiment.start` to the day after.",
    )


def _crossed(experiment: Experiment) -> Finding:
    share = experiment.crossed / (experiment.crossed + experiment.visitors)
    return Finding(
        id="experiment/crossed",
        status="warn",
        summary=f"{percent(share)} of visitors met more than one variant.",
        advice="Set `experiment.visitor` to the column that traffic is split by, and leave shadow scoring out of "
        "`experiment.visits` with `where`.",
    )
