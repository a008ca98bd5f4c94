"""The verdict on an experiment. A result is a note; only a reason to distrust it is a warning."""

from collections.abc import Mapping, Sequence

from skewcheck.experiment.step import ExperimentMeasurements, VariantMismatches
from skewcheck.report.findings import experiment as words
from skewcheck.result.base import Status
from skewcheck.result.experiment import Decision, Experiment, SkewedFeature, Variant, VariantSkew
from skewcheck.result.feature import FeatureResult
from skewcheck.result.finding import Finding
from skewcheck.result.impact import Impact
from skewcheck.rules.experiment import ExperimentRules

# With more of the visitors in several variants than this, those left are no longer a fair comparison.
MOST_CROSSED = 0.01


def judge_experiment(
    measured: ExperimentMeasurements, features: Sequence[FeatureResult], impact: Impact | None, rules: ExperimentRules
) -> tuple[Experiment | None, list[Finding]]:
    """Returns the experiment with each variant's decision and skew, and its findings. `features` are judged."""
    if measured.experiment is None:
        return None, [words.not_compared("warn", measured, rules)]
    experiment, findings = measured.experiment.model_copy(deep=True), []
    experiment.titles = {name: words.TITLES[name] for name in rules.metrics}
    if rules.start and experiment.start and (experiment.start - rules.start).days > 1:
        findings.append(words.days_lacking("warn", rules.start, experiment.start))
    if experiment.split_as_declared is False:
        findings.append(words.wrong_split("warn", experiment))
    if _too_many_crossed(experiment):
        findings.append(words.crossed("warn", experiment))
    if not experiment.lost_evenly:
        findings.append(words.lost_visits("warn", experiment))

    gaps = {own.variant: own.main.gap for own in (impact.variants if impact else []) if own.main}
    by_name = {feature.name: feature for feature in features}
    for variant in experiment.variants:
        if mismatches := measured.mismatches.get(variant.name):
            variant.skew = _skew(mismatches, by_name, gaps.get(variant.name))
    control, *others = experiment.variants
    for variant in others:
        variant.decision = decide(experiment, variant)
        if variant.decision != "undecided":
            variant.days_left = None
        # Skew casts doubt on whichever side lost.
        behind, ahead = (control, variant) if variant.decision == "better" else (variant, control)
        status: Status = "warn" if behind.failing_features and variant.decision in ("better", "worse") else "pass"
        findings.append(words.variant_finding(status, experiment, variant, behind, ahead))
        variant.summary = findings[-1].summary
    return experiment, findings


def decide(experiment: Experiment, variant: Variant) -> Decision:
    """Returns how the variant stands against the control on the one outcome that decides."""
    if experiment.split_as_declared is False or _too_many_crossed(experiment) or not experiment.lost_evenly:
        return "withheld"
    direction = variant.outcomes[experiment.metric].direction
    return "undecided" if not direction else "better" if direction > 0 else "worse"


def _too_many_crossed(experiment: Experiment) -> bool:
    return experiment.crossed > MOST_CROSSED * (experiment.crossed + experiment.visitors)


def _skew(mismatches: VariantMismatches, features: Mapping[str, FeatureResult], gap: float | None) -> VariantSkew:
    def skew_of(feature: FeatureResult, rate: float) -> SkewedFeature:
        # A feature can fail within its budget, for a fault that is dense somewhere.
        failing = rate > feature.budget or (feature.status == "fail" and rate >= (feature.rate or 0))
        return SkewedFeature(name=feature.name, rate=rate, failing=failing and not feature.is_accepted)

    skews = [skew_of(features[name], rows / mismatches.rows) for name, rows in mismatches.features.items()]
    skews.sort(key=lambda skew: (not skew.failing, -skew.rate, skew.name))
    return VariantSkew(rows=mismatches.rows, features=skews, metric_gap=gap)
