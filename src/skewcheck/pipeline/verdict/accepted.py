"""When an accepted fault passes, when it fails again, and when a run looks like one to accept."""

from collections.abc import Iterator, Sequence

from skewcheck.report.findings import accepted as words
from skewcheck.result.accepted import BrokenLimit
from skewcheck.result.feature import FeatureResult
from skewcheck.result.finding import Finding, Kind, free_id
from skewcheck.result.impact import Impact
from skewcheck.result.model import Result
from skewcheck.rules.accepted import Accepted, FeatureLimits
from skewcheck.rules.model import Rules
from skewcheck.stats.significance import UNLIKELY, binomial_llr


def judge_costs(result: Result, accepted: Accepted) -> Result:
    """Returns the result in which each accepted feature that costs more than its limits fails."""
    costlier = {
        feature.name: breaches
        for feature in result.features
        if feature.is_accepted and result.impact
        if (breaches := list(_over_cost(feature, result.impact, accepted)))
    }
    features = [
        feature.model_copy(update={"status": "fail", "breaches": found, "reason": words.reason(found)})
        if (found := costlier.get(feature.name))
        else feature
        for feature in result.features
    ]
    faults = [
        fault.model_copy(update={"rates": {name: r for name, r in fault.rates.items() if name not in costlier}})
        for fault in result.accepted
    ]
    return result.model_copy(update={"features": features, "accepted": faults})


def _over_cost(feature: FeatureResult, impact: Impact, accepted: Accepted) -> Iterator[BrokenLimit]:
    limits, cost = accepted.features.get(feature.name, FeatureLimits()), feature.impact
    if cost is None:
        return
    if limits.loss is not None and accepted.metric == impact.metric and cost.effect and cost.interval:
        sign = -1 if impact.higher_is_better else 1
        if min(sign * end for end in cost.interval) > limits.loss:
            yield BrokenLimit(
                limit="loss", measured=sign * cost.effect, allowed=limits.loss, subject=impact.metric_title
            )
    changed, requests = cost.changed or 0, max(impact.evaluated, impact.compared)
    if limits.changed is not None and binomial_llr(changed * requests, requests, limits.changed) >= UNLIKELY:
        yield BrokenLimit(limit="changed", measured=changed, allowed=limits.changed)


def with_accepted(result: Result, findings: Sequence[Finding], rules: Rules) -> list[Finding]:
    """Returns the faults' findings with those of the accepted faults, or with a pointer to `skewcheck accept`."""
    if rules.accepted is None:
        if _looks_like_noise(result, findings) and rules.follows_date:
            return [words.with_pointer(findings[0], result.run.date), *findings[1:]]
        return list(findings)
    found, passing = list(findings), {feature.name for feature in result.features if feature.status == "pass"}
    for fault in result.accepted:
        if names := sorted(fault.rates, key=lambda name: name not in passing):
            found.append(words.accepted("pass", free_id(names[0], {f.id for f in found}), names, fault))
    if any(fault.unneeded for fault in result.accepted):
        found.append(words.unneeded("pass", result.accepted))
    return found


def _looks_like_noise(result: Result, findings: Sequence[Finding]) -> bool:
    """Returns whether some features fail, and none in a way that `accept` would take for a bug."""
    if not any(finding.status == "fail" for finding in findings):
        return False
    from skewcheck.accepted.bugs import could_be_noise

    is_costly = any(finding.kind is Kind.GAP and finding.status == "fail" for finding in result.findings)
    return not is_costly and all(could_be_noise(fault, result.feature(fault.root)) for fault in result.faults)
