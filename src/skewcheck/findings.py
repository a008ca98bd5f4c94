"""Each skewed feature as a sentence, everything in order of damage, and the run's verdict."""

from skewcheck.result.base import SEVERITY, Finding, worst
from skewcheck.result.feature import FeatureResult
from skewcheck.result.model import Result
from skewcheck.rules.model import Rules
from skewcheck.wording import percent


def conclude(result: Result, rules: Rules) -> None:
    result.features.sort(key=lambda feature: (-SEVERITY[feature.status], -(feature.rate or 0), feature.name))
    result.findings += [_finding(feature) for feature in result.features if feature.status != "pass"]
    result.findings.sort(key=lambda finding: -SEVERITY[finding.status])
    result.status = worst(finding.status for finding in result.findings)


def _finding(feature: FeatureResult) -> Finding:
    parts = [f"it differs on {percent(feature.rate)} of rows" if feature.rate else None, feature.reason]
    return Finding(
        id=f"feature/{feature.name}",
        status=feature.status,
        features=[feature.name],
        summary=f"{feature.name}: {'; '.join(filter(None, parts))}",
        advice=feature.causes[0].advice if feature.causes else None,
    )
