"""When a feature passes, warns or fails."""

from collections.abc import Iterator, Sequence

from skewcheck.report.findings import accepted, reasons
from skewcheck.result.base import SEVERITY, Status
from skewcheck.result.feature import DENSE_MISMATCHES, DENSE_TIMES_BUDGET, FeatureResult, Subset
from skewcheck.rules.features import FeatureRules
from skewcheck.rules.sensitivity import Sensitivity

# A status and the clause that gives its reason, where the mismatch rate alone does not.
Objection = tuple[Status, str | None]

# One late event makes every request wrong for some seconds, and one request can have many rows. Neither is a fault.
DENSE_REQUESTS, DENSE_SECONDS = 10, 300

_LIMITS = {
    "max_ks": "ks",
    "max_wasserstein": "wasserstein",
    "max_psi": "psi",
    "max_js": "js",
    "max_linf": "linf",
    "max_missing_rate": "missing_rate_serving",
    "max_unseen_rate": "unseen_rate",
}


def judge_feature(feature: FeatureResult, private: Sensitivity, others: Sequence[Objection] = ()) -> FeatureResult:
    """Returns the feature with its status and reason. `others` are what the tests of distributions hold against it."""
    rules = private.rules.for_column(feature.name)
    objections = [*_on_rows(feature, rules), *others, *_on_limits(feature, rules, private.hides(feature.name))]
    if feature.compared and not feature.has_values:
        objections.append(("warn", reasons.NO_VALUES))
    if feature.stored_as_text and feature.read_by_model:
        # 8 and "8" match, but to an encoder they are two categories.
        objections.append(("warn", reasons.stored_as_text(feature.stored_as_text, feature.type == "boolean")))
    status, reason = max(objections, key=lambda found: SEVERITY[found[0]], default=("pass", None))
    return feature.model_copy(update={"status": status, "reason": reason, "budget": rules.max_mismatch_rate})


def _on_rows(feature: FeatureResult, rules: FeatureRules) -> Iterator[Objection]:
    if feature.uncompared:
        yield "fail", reasons.uncompared(feature.uncompared, bool(feature.read_by_model))
    if feature.breaches:
        yield "fail", accepted.reason(feature.breaches)
    if feature.breaches is not None:
        return
    if feature.mismatches:
        yield "fail" if feature.mismatches / feature.compared > rules.max_mismatch_rate else "warn", None
    for subset in feature.subsets:
        if _is_dense(subset, rules.max_mismatch_rate):
            yield "fail", reasons.dense(subset)


def _is_dense(subset: Subset, budget: float) -> bool:
    return (
        round(subset.mismatches) >= DENSE_MISMATCHES
        and subset.mismatches >= DENSE_TIMES_BUDGET * budget * subset.rows * (1 - 1e-12)
        and (subset.requests is None or subset.requests >= DENSE_REQUESTS)
        and (subset.burst_seconds is None or subset.burst_seconds >= DENSE_SECONDS)
    )


def _on_limits(feature: FeatureResult, rules: FeatureRules, hidden: bool) -> Iterator[Objection]:
    if not (distribution := feature.distribution):
        return
    for setting, figure in _LIMITS.items():
        if (limit := getattr(rules, setting)) is None:
            continue
        if (measured := getattr(distribution, figure)) is not None and measured > limit:
            # Wasserstein is in the feature's own unit.
            yield "fail", reasons.over_limit(figure, None if hidden and figure == "wasserstein" else measured, limit)
        elif measured is None and figure == "wasserstein" and distribution.ks:
            yield "fail", reasons.infinite(figure)
