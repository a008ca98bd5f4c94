"""A feature whose wrong values are a sensitive column's is as sensitive as that column."""

import polars as pl

from skewcheck.compare.comparison import Comparison
from skewcheck.result.feature import FeatureResult

# Numbers coincide by chance, so it takes this share of the mismatches, with this many different values.
SHARE_OF_MISMATCHES, FEWEST_NUMBERS = 0.2, 5


def mark_carriers(comparison: Comparison, features: list[FeatureResult]) -> None:
    rules, sides = comparison.rules, (comparison.sample.serving, comparison.sample.offline)
    if not any(entry.sensitive for entry in rules.features.values()):
        return
    secrets = [column for side in sides for column in side if rules.for_column(column.name).sensitive]
    for feature in features:
        if not feature.sensitive and (evidence := comparison.evidence.get(feature.name)):
            shown = [side.get_column(feature.name).gather(evidence.wrong) for side in sides]
            feature.sensitive = any(
                _carries(values, secret.gather(evidence.wrong)) for secret in secrets for values in shown
            )


def _carries(values: pl.Series, secret: pl.Series) -> bool:
    if values.dtype == secret.dtype == pl.String:
        return bool(((values == secret) & (values != "")).any())
    if not (values.dtype == secret.dtype or (values.dtype.is_numeric() and secret.dtype.is_numeric())):
        return False
    equal = values.filter(values == secret)
    return len(equal) >= SHARE_OF_MISMATCHES * len(values) and equal.n_unique() >= FEWEST_NUMBERS
