"""The verdict on the tests of distributions."""

from collections.abc import Sequence

from skewcheck.report.findings import drift as words
from skewcheck.result.base import Status
from skewcheck.result.feature import FeatureResult
from skewcheck.result.finding import Finding
from skewcheck.result.model import Population
from skewcheck.rules.model import Rules


def drift_objections(feature: FeatureResult) -> list[tuple[Status, str]]:
    """Returns each status that the tests hold against a feature, with its reason."""
    drift, named, objections = feature.drift, feature.drift_test, list[tuple[Status, str]]()
    if drift and drift.stands_out:
        objections.append(("fail" if drift.drifted else "warn", words.describe_drift(drift, feature.type)))
    elif drift and not drift.testable:
        objections.append(("warn", words.TOO_FEW_VALUES))
    if named and (named.drifted or named.score is None):
        objections.append(("fail", words.describe_drift_test(named)))
    return objections


def judge_population(population: Population, features: Sequence[FeatureResult], rules: Rules) -> list[Finding]:
    """Returns the findings about the run as a whole. `features` are judged."""
    failing = {feature.name for feature in features if feature.status == "fail"}
    if rules.key:
        # A feature that already fails on its pairs would be reported twice.
        shifts = [shift for shift in population.shifts if shift.name not in failing]
        return [words.population_shift("warn", shifts)] if shifts else []
    drifts = [f.drift for f in features if f.drift and f.name not in population.identifiers]
    if any(feature.drift for feature in features if feature.name in failing):
        return []
    if not drifts:
        return [words.only_identifiers("error", population.identifiers)]
    return [] if any(drift.testable for drift in drifts) else [words.too_few_rows("error", population, drifts)]
