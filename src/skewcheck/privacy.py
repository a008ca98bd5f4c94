"""Taking out of a result the values that its readers may not see."""

from skewcheck.result.base import HIDDEN
from skewcheck.result.diagnosis import HOUR_OF_DAY, Cause
from skewcheck.result.feature import Distribution, FeatureResult
from skewcheck.result.model import Result
from skewcheck.rules.model import Rules


def conceal(result: Result, rules: Rules) -> None:
    # These include the features that carry a sensitive column's values.
    hidden = {feature.name for feature in result.features if feature.sensitive}

    def is_sensitive(name: str) -> bool:
        return name in hidden or rules.for_column(name).sensitive

    def hides_slices(name: str) -> bool:
        is_declared = name in (*rules.segments, rules.variant, HOUR_OF_DAY)
        return is_sensitive(name) or not (rules.examples or is_declared)

    for feature in result.features:
        if feature.sensitive:
            _hide_magnitudes(feature)
        if feature.sensitive or not rules.examples:
            _hide_cells(feature)
        for example in [*feature.examples, *(e for cause in feature.causes for e in cause.examples)]:
            example.key = {name: HIDDEN if is_sensitive(name) else part for name, part in example.key.items()}
        for slice_ in feature.slices:
            slice_.where = {name: HIDDEN if hides_slices(name) else part for name, part in slice_.where.items()}
    for shift in result.population.shifts if result.population else []:
        if is_sensitive(shift.name):
            shift.distribution.wasserstein = None
        if is_sensitive(shift.name) or not rules.examples:
            _hide_categories(shift.distribution)


def _hide_categories(distribution: Distribution) -> None:
    distribution.linf_value, distribution.unseen_values = None, []


def _hide_cells(feature: FeatureResult) -> None:
    feature.examples, feature.wrong_values, feature.wrong_pairs, feature.scatter = [], [], [], None
    if feature.histogram and feature.histogram.labels:
        feature.histogram = None
    if feature.distribution:
        _hide_categories(feature.distribution)
    for cause in feature.causes:
        cause.examples, cause.value = [], None


def _hide_magnitudes(feature: FeatureResult) -> None:
    """Whatever is in the feature's own unit: an error against a default of 0 is the value itself."""
    feature.errors = feature.histogram = feature.sql = None
    if feature.distribution:
        feature.distribution.wasserstein = None
    for point in feature.lag_curve:
        point.mean_error = None
    safe = {"kind", "share", "summary", "headline", "advice", "side", "column", "since", "lag_seconds"}
    feature.causes = [Cause(**cause.model_dump(include=safe)) for cause in feature.causes]
