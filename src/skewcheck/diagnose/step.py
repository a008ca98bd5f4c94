"""The diagnosis step: why, where and since when each skewed feature differs."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from skewcheck.compare.comparison import Comparison
from skewcheck.diagnose.absent import absence
from skewcheck.diagnose.concentration import count_subsets
from skewcheck.diagnose.context import Context, Labels
from skewcheck.diagnose.explanation import Explanation
from skewcheck.diagnose.pairs import Case
from skewcheck.diagnose.scope import Scope
from skewcheck.diagnose.segments import Segments
from skewcheck.diagnose.timeline import Traffic
from skewcheck.diagnose.together import find_together
from skewcheck.result.feature import FeatureResult
from skewcheck.result.model import FailingTogether
from skewcheck.rules.sensitivity import Sensitivity

# The sweep reruns the user's SQL many times, so it is kept for features with more than this share left to explain.
WORTH_A_SWEEP = 0.05


@dataclass(frozen=True)
class Diagnosis:
    # The features as they were measured, with their causes, slices and onsets added.
    features: list[FeatureResult]
    together: list[FailingTogether]
    # With any feature that a cause shows to hold a sensitive column's values.
    private: Sensitivity


def diagnose(
    comparison: Comparison, measured: Sequence[FeatureResult], private: Sensitivity, labels: Labels | None = None
) -> Diagnosis:
    """Returns why, where and since when each feature differs. `labels` fetches the sample's from their own table."""
    context = Context(comparison, private, labels) if comparison.sample.uniform else None
    features, together = [feature.model_copy() for feature in measured], []
    skewed = [f for f in features if f.name in comparison.evidence and len(comparison.evidence[f.name].wrong)]
    # Missing values are NaN, which no fit should meet with a warning.
    with np.errstate(all="ignore"):
        for feature in features:
            if feature.uncompared and feature.uncompared.kind == "not_in_serving":
                feature.causes = [absence(feature, context)]
        if context and skewed:
            together = _diagnose_skewed(context, skewed)
    return Diagnosis(features, together, context.private if context else private)


def _diagnose_skewed(context: Context, features: Sequence[FeatureResult]) -> list[FailingTogether]:
    segments, traffic = Segments(context), Traffic.of(context)
    found, scopes = list(zip(features, _explain(context, features), strict=True)), []
    for feature, explanation in found:
        scope = Scope.of(explanation, feature, segments)
        explanation.settle(scope.rows)
        if explanation.is_leak:
            # It shows wherever the positive labels are, which is no place or time of its own.
            scope = Scope.of(explanation, feature, segments)
        scope.describe(feature)
        scopes.append((feature, scope))
        if any(map(context.private.hides, explanation.other_columns)):
            context.private = context.private.including([feature.name])
        feature.causes = explanation.causes(context.private.hides(feature.name))
        feature.lag_curve = explanation.case.lag.curve if explanation.case.lag else []
        feature.timeline = traffic.timeline(scope.contrast, feature.mismatches) if traffic else None
    count_subsets(context.comparison, scopes)
    return find_together(found)


def _explain(context: Context, features: Sequence[FeatureResult]) -> list[Explanation]:
    explanations = {feature.name: Explanation(Case(context, feature.name)) for feature in features}
    if context.comparison.recompute:
        from skewcheck.diagnose.lag import sweep_lag

        unsettled = [name for name, found in explanations.items() if found.settled_share < 1 - WORTH_A_SWEEP]
        for name, lag in sweep_lag(context.comparison, unsettled).items():
            case = explanations[name].case
            case.lag = lag
            explanations[name] = Explanation(case)
    return list(explanations.values())
