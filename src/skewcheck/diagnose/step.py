"""The diagnosis step: why, where and since when each skewed feature differs."""

from collections.abc import Sequence

import numpy as np

from skewcheck.compare.comparison import Comparison
from skewcheck.diagnose.absent import name_twins
from skewcheck.diagnose.concentration import judge_concentration
from skewcheck.diagnose.context import Context, Labels
from skewcheck.diagnose.explanation import Explanation
from skewcheck.diagnose.pairs import Case
from skewcheck.diagnose.scope import Scope
from skewcheck.diagnose.segments import Segments
from skewcheck.diagnose.timeline import Traffic
from skewcheck.diagnose.together import find_together
from skewcheck.result.feature import FeatureResult
from skewcheck.result.model import Result

# The sweep reruns the user's SQL many times, so it is kept for features with more than this share left to explain.
WORTH_A_SWEEP = 0.05


def diagnose(comparison: Comparison, result: Result, labels: Labels | None = None) -> None:
    """`labels` fetches the sample's labels, where they are in a table of their own."""
    if not comparison.key:
        return
    context, absent = Context(comparison, labels), set(comparison.columns.absent)
    skewed = [f for f in result.features if f.name in comparison.evidence and len(comparison.evidence[f.name].wrong)]
    # Missing values are NaN, which no fit should meet with a warning.
    with np.errstate(all="ignore"):
        name_twins(context, [feature for feature in result.features if feature.name in absent])
        if skewed:
            _diagnose_skewed(context, skewed, result)


def _diagnose_skewed(context: Context, features: Sequence[FeatureResult], result: Result) -> None:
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
        # A feature that carries a sensitive column's values is as sensitive.
        feature.sensitive |= any(map(context.is_sensitive, explanation.other_columns))
        feature.causes = explanation.causes(feature.sensitive)
        feature.lag_curve = explanation.case.lag.curve if explanation.case.lag else []
        feature.timeline = traffic.timeline(scope.contrast, feature.mismatches) if traffic else None
    judge_concentration(context.comparison, scopes)
    result.together = find_together(found)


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
