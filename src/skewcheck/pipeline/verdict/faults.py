"""The status of each fault, and their order."""

from collections.abc import Mapping

from skewcheck.report.findings.faults import fault_finding
from skewcheck.result.base import SEVERITY, Status, worst
from skewcheck.result.fault import Fault
from skewcheck.result.feature import FeatureResult
from skewcheck.result.finding import Finding, Kind
from skewcheck.result.impact import FeatureImpact, Impact
from skewcheck.result.model import AnyResult, Result
from skewcheck.rules.model import Rules


def in_order_of_damage(result: AnyResult) -> AnyResult:
    """Returns the result with a fault for every feature that does not pass, and both lists worst first."""
    features = {feature.name: feature for feature in result.features}
    faults = [*result.faults, *_undiagnosed(result)]
    faults = [f if f.impact else f.model_copy(update={"impact": features[f.root].impact}) for f in faults]
    largest = _largest_shares(faults)

    def rank(status: Status, impact: FeatureImpact | None, rate: float) -> tuple[float, ...]:
        return -SEVERITY[status], *(-figure for figure in _damage(impact, result.impact)), -rate

    faults.sort(key=lambda fault: (*rank(_status(fault, features, largest), fault.impact, fault.rate), fault.id))
    inherited = {name for fault in faults for name in fault.inherited}
    ordered = sorted(
        result.features, key=lambda f: (*rank(f.status, f.impact, 0), f.name in inherited, -_rate(f), f.name)
    )
    return result.model_copy(update={"faults": faults, "features": ordered})


def judge_faults(result: Result, rules: Rules) -> list[Finding]:
    """Returns one finding for each fault of a redacted result."""
    features, largest = {feature.name: feature for feature in result.features}, _largest_shares(result.faults)
    return [fault_finding(_status(fault, features, largest), fault, features, result, rules) for fault in result.faults]


def _undiagnosed(result: Result) -> list[Fault]:
    """Returns the faults of features that have no mismatch to diagnose. Those that are never served are one."""
    covered, groups = (
        {name for fault in result.faults for name in fault.features},
        dict[str | None, list[FeatureResult]](),
    )
    for feature in sorted(result.features, key=lambda feature: feature.name):
        if feature.status != "pass" and feature.name not in covered:
            is_absent = any(cause.kind == "absent" and not cause.column for cause in feature.causes)
            groups.setdefault(None if is_absent else feature.name, []).append(feature)
    return [
        Fault(
            id=Kind.FEATURE.id(group[0].name),
            features=[feature.name for feature in group],
            shares={feature.name: 1.0 for feature in group},
            kinds=[cause.kind for cause in group[0].causes],
            rate=_rate(group[0]),
            **group[0].model_dump(include={"slices", "onset", "ended", "daily_pattern"}),
        )
        for group in groups.values()
    ]


def _rate(feature: FeatureResult) -> float:
    return 1.0 if feature.uncompared else feature.rate or 0.0


def _largest_shares(faults: list[Fault]) -> dict[str, float]:
    largest = dict[str, float]()
    for fault in faults:
        largest |= {name: max(share, largest.get(name, 0)) for name, share in fault.shares.items()}
    return largest


def _status(fault: Fault, features: Mapping[str, FeatureResult], largest: Mapping[str, float]) -> Status:
    """A feature's status goes to its largest fault, and to any other that is over the budget by itself."""

    def status_in(feature: FeatureResult, share: float) -> Status:
        is_decisive = share == largest[feature.name] or share * (feature.rate or 0) > feature.budget
        return feature.status if is_decisive else "warn"

    return worst(status_in(features[name], share) for name, share in fault.shares.items())


def _damage(cost: FeatureImpact | None, impact: Impact | None) -> tuple[float, float]:
    """Returns the loss in the metric where that is beyond chance, and then the share of decisions that change."""
    if not (cost and impact):
        return 0.0, 0.0
    loss = (cost.effect or 0) * (-1 if impact.higher_is_better else 1)
    is_chance = cost.interval and cost.interval[0] <= 0 <= cost.interval[1]
    return 0.0 if is_chance else loss, cost.changed or 0.0
