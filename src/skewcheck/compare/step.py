"""The comparison step."""

from collections.abc import Callable

from skewcheck.compare.comparison import Comparison
from skewcheck.compare.features import compare_features
from skewcheck.join.joined import Joined


def compare(joined: Joined, progress: Callable[[str], None] = lambda _: None) -> Comparison:
    """Returns each feature's measurements on the matched rows, and a sample of those rows."""
    comparison = Comparison.of(joined)
    for name, why in joined.columns.uncompared.items():
        comparison.features[name] = joined.new_feature(name).model_copy(update={"uncompared": why})
    if joined.key and joined.matched_rows and joined.columns.features:
        compare_features(comparison, progress)
    return comparison
