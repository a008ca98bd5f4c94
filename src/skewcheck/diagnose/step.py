"""The diagnosis step: why, where and since when each skewed feature differs."""

from collections import Counter
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from skewcheck.compare.comparison import Comparison
from skewcheck.diagnose.absent import absence
from skewcheck.diagnose.causes.base import Detector, Fit
from skewcheck.diagnose.causes.stale import frozen, source_lag, source_stall
from skewcheck.diagnose.concentration import count_subsets
from skewcheck.diagnose.context import Context, Labels
from skewcheck.diagnose.edits.found import FoundEdit, FoundEdits
from skewcheck.diagnose.explanation import SAME_ROWS, Explanation
from skewcheck.diagnose.faults import Diagnosed, find_faults
from skewcheck.diagnose.lineage.inheritance import Inheritance, descendants, find_inheritance
from skewcheck.diagnose.pairs import FeatureSkew
from skewcheck.diagnose.scope import Scope
from skewcheck.diagnose.segments import Segments
from skewcheck.diagnose.timeline import TimeBins
from skewcheck.diagnose.together import find_together
from skewcheck.result.edit import EditSearch
from skewcheck.result.fault import Fault
from skewcheck.result.feature import FeatureResult
from skewcheck.result.model import FailingTogether
from skewcheck.rules.sensitivity import Sensitivity

if TYPE_CHECKING:
    from skewcheck.diagnose.sql_lineage import Lineage

# The sweep reruns the user's SQL many times, so it is kept for features with more than this share left to explain.
WORTH_A_SWEEP = 0.05


@dataclass(frozen=True)
class Diagnosis:
    # The features as they were measured, with their causes, slices and onsets added.
    features: list[FeatureResult]
    faults: list[Fault]
    together: list[FailingTogether]
    # With any feature that a cause shows to hold a sensitive column's values.
    private: Sensitivity
    # None where there was no SQL to edit, or no feature over its budget.
    edit_search: EditSearch | None


def diagnose(
    comparison: Comparison,
    measured: Sequence[FeatureResult],
    private: Sensitivity,
    labels: Labels | None = None,
    progress: Callable[[str], None] = lambda _: None,
    usual: Collection[str] = (),
) -> Diagnosis:
    """Returns why, where and since when each feature differs. `labels` fetches the sample's from their own table.

    The user's SQL is not rerun for the `usual` features, whose mismatches are accepted.
    """
    context = Context(comparison, private, labels) if comparison.sample.uniform else None
    features, faults, together = [feature.model_copy() for feature in measured], list[Fault](), list[FailingTogether]()
    skewed = [f for f in features if f.name in comparison.evidence and len(comparison.evidence[f.name].wrong)]
    edits = FoundEdits()
    # Missing values are NaN, which no fit should meet with a warning.
    with np.errstate(all="ignore"):
        for feature in features:
            if feature.uncompared and feature.uncompared.kind == "not_in_serving":
                feature.causes = [absence(feature, context)]
        if context and skewed:
            faults, together, edits = _diagnose_skewed(context, skewed, usual, progress)
    return Diagnosis(
        features,
        faults,
        together,
        context.private if context else private,
        edits.search if edits.search.budget else None,
    )


def _find_edits(
    context: Context,
    skewed: Sequence[FeatureResult],
    inheritance: Mapping[str, Inheritance],
    progress: Callable[[str], None],
) -> FoundEdits:
    comparison = context.comparison
    failing = [f.name for f in skewed if (f.rate or 0) > comparison.rules.for_column(f.name).max_mismatch_rate]
    if not (comparison.query and failing):
        return FoundEdits()
    from skewcheck.diagnose.edits.step import find_edits

    inherited = [
        name
        for name, found in inheritance.items()
        if found.rows.keys() & failing and found.all_rows.sum() >= SAME_ROWS * len(comparison.evidence[name].wrong)
    ]
    return find_edits(comparison, failing, context.private, progress, inherited=inherited)


def _diagnose_skewed(
    context: Context, features: Sequence[FeatureResult], usual: Collection[str], progress: Callable[[str], None]
) -> tuple[list[Fault], list[FailingTogether], FoundEdits]:
    segments, traffic = Segments(context), TimeBins.of(context)
    skews = {feature.name: FeatureSkew(context, feature.name) for feature in features}
    lineage = _read_lineage(context.comparison) if len(skews) > 1 else None
    inheritance = find_inheritance(context, skews, lineage)
    # A logarithm or a scaled copy gives its input away.
    derived = (child for name in skews if context.private.hides(name) for child in descendants(name, inheritance))
    context.private = context.private.including([name for name in derived if not context.private.hides(name)])
    edits = _find_edits(context, [feature for feature in features if feature.name not in usual], inheritance, progress)
    found, scopes = list(zip(features, _explain(context, skews, inheritance, edits, usual), strict=True)), []
    for feature, explanation in found:
        scope = Scope.of(explanation, feature, segments)
        explanation.refine_within(scope.rows)
        if explanation.is_leak:
            # It shows wherever the positive labels are, which is no place or time of its own.
            scope = Scope.of(explanation, feature, segments)
        scope.describe(feature)
        scopes.append((feature, scope))
        if any(map(context.private.hides, explanation.other_columns)):
            context.private = context.private.including([feature.name])
        feature.causes = explanation.causes(context.private.hides(feature.name))
        feature.lag_curve = explanation.skew.lag.curve if explanation.skew.lag else []
        feature.timeline = traffic.timeline(scope.contrast, feature.mismatches) if traffic else None
    count_subsets(context.comparison, scopes)
    together = find_together(found)
    diagnosed = [Diagnosed(*pair, scope) for pair, (_, scope) in zip(found, scopes, strict=True)]
    tables = {name: frozenset(lineage.feed(name).tables) for name in skews} if lineage else context.comparison.sources
    return find_faults(diagnosed, inheritance, edits, tables), together, edits


def _read_lineage(comparison: Comparison) -> "Lineage | None":
    if comparison.query is None:
        return None
    from skewcheck.diagnose.sql_lineage import lineage_of

    return lineage_of(comparison)


def _explain(
    context: Context,
    skews: Mapping[str, FeatureSkew],
    inheritance: Mapping[str, Inheritance],
    edits: FoundEdits,
    usual: Collection[str],
) -> list[Explanation]:
    known = {name: [inheritance[name].as_cause()] if name in inheritance else [] for name in skews}
    explanations = {name: Explanation(skew, known[name]) for name, skew in skews.items()}
    edited = {name: found[0] for name in skews if (found := edits.of(name))}

    def credit_edits(*kinds: str) -> None:
        for name, found in edited.items():
            if found.kind in kinds and not _says_more(explanations[name], found):
                known[name].append(found.as_cause(name))
                explanations[name] = Explanation(skews[name], known[name])

    credit_edits("logic", "leak")
    if context.comparison.recompute:
        from skewcheck.diagnose.lag import sweep_lag

        # Old values can look like a default or an offset. Where several of one source's differ, its age is suspect.
        sources = {name: source for name in skews if (source := context.comparison.sources.get(name))}
        uses = Counter(sources.values())
        suspects = [
            name
            for name, found in explanations.items()
            if name not in usual and (found.exact_share < 1 - WORTH_A_SWEEP or uses[sources.get(name, frozenset())] > 1)
        ]
        for name, lag in sweep_lag(context.comparison, suspects).items():
            skews[name].lag = lag
            explanations[name] = Explanation(skews[name], known[name])
        for name in sources:
            peers = [explanations[other] for other in sources if sources[other] == sources[name]]
            if causes := _stale_source(explanations[name], peers):
                known[name] += causes
                explanations[name] = Explanation(skews[name], known[name])
    credit_edits("stale")
    return list(explanations.values())


def _stale_source(explanation: Explanation, peers: Sequence[Explanation]) -> list[tuple[Detector, Fit]]:
    """Returns the lag or the stall that a feature shares with others from its source, unless it has that cause."""
    skew = explanation.skew
    if explanation.fitted and explanation.fitted[0].detector.kind in ("stale", "frozen"):
        return []
    if stalls := [cause.fit for peer in peers for cause in peer.fitted if cause.detector is frozen]:
        return source_stall(skew, stalls[0])
    return source_lag(skew) if skew.lag and skew.lag.is_shared else []


def _says_more(explanation: Explanation, found: FoundEdit) -> bool:
    """Returns whether one cause already gives all that an edit explains an exact name, such as `scale` or `stale`."""
    rows = found.features[explanation.skew.name].rows
    left = rows[explanation.skew.pairs().rows].sum()
    for cause in explanation.fitted:
        kind, covered = cause.detector.kind, rows[cause.pairs.rows].sum()
        is_exact = found.is_cosmetic and not (cause.detector.is_pattern or cause.could_be_late)
        if (kind in ("stale", "frozen") if found.kind == "stale" else is_exact) and covered >= SAME_ROWS * left:
            return True
    return False
