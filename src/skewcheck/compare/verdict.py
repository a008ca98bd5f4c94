"""When a feature passes, warns or fails."""

from skewcheck.common.text import number, percent
from skewcheck.result.feature import FeatureResult
from skewcheck.rules.features import FeatureRules

CONCENTRATED_MISMATCHES = 20
CONCENTRATED_TIMES_BUDGET = 10

_LIMITS = {
    "max_ks": ("ks", "its KS distance"),
    "max_wasserstein": ("wasserstein", "its Wasserstein distance"),
    "max_psi": ("psi", "its PSI"),
    "max_js": ("js", "its Jensen-Shannon distance"),
    "max_linf": ("linf", "its L-infinity distance"),
    "max_missing_rate": ("missing_rate_serving", "its missing rate in serving"),
    "max_unseen_rate": ("unseen_rate", "its share of unseen categories"),
}


def judge_rate(feature: FeatureResult) -> None:
    if feature.mismatches:
        feature.status = "fail" if feature.mismatches / feature.compared > feature.budget else "warn"


def fail(feature: FeatureResult, reason: str) -> None:
    """The first reason stands. It is a clause with no cell in it, such as "its PSI is 0.4"."""
    if feature.status != "fail":
        feature.status, feature.reason = "fail", reason


def fail_if_concentrated(feature: FeatureResult, among: str, mismatches: float, rows: float) -> None:
    """A fault within budget overall still fails where it is dense. `among` is such as "the positive-label rows"."""
    dense = mismatches >= CONCENTRATED_TIMES_BUDGET * feature.budget * rows * (1 - 1e-12)
    if round(mismatches) >= CONCENTRATED_MISMATCHES and dense:
        fail(feature, f"it is wrong on {percent(min(mismatches / rows, 1))} of {among}")


def judge_limits(feature: FeatureResult, rules: FeatureRules) -> None:
    for setting, (field, title) in _LIMITS.items():
        limit, measured = getattr(rules, setting), getattr(feature.distribution, field, None)
        if limit is None:
            continue
        if measured is not None and measured > limit:
            # Wasserstein is in the feature's own unit.
            figure = "" if rules.sensitive and field == "wasserstein" else f"{number(measured)}, "
            fail(feature, f"{title} is {figure}over the limit of {number(limit)}")
        elif measured is None and field == "wasserstein" and feature.distribution and feature.distribution.ks:
            fail(feature, f"{title} is infinite")
