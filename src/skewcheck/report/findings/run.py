"""Findings about a run's inputs as a whole."""

from collections.abc import Sequence

from skewcheck.common.text import listed, plural
from skewcheck.join.columns import Columns
from skewcheck.result.base import Status
from skewcheck.result.feature import FeatureResult
from skewcheck.result.finding import Finding, Kind
from skewcheck.result.model import Input

MOST_CLASHES = 3


def bad_rows(status: Status, inputs: Sequence[Input]) -> Finding:
    counts = [f"{plural(found.bad_rows, 'row')} of {found.role}" for found in inputs if found.bad_rows]
    summary = f"{listed(counts)} could not be read and were left out, as `max_bad_rows` allows."
    return Finding(id=Kind.BAD_ROWS.id(), status=status, summary=summary)


def no_features(status: Status, columns: Columns, features: Sequence[FeatureResult]) -> Finding:
    clashes = [(f.name, f.uncompared.detail) for f in features if f.uncompared and f.uncompared.kind == "type_clash"]
    alone = {"offline": columns.absent, "serving": columns.context}
    sentences = [
        f"The sides share only the ids of entities ({listed(columns.features)}), so nothing was compared."
        if columns.features
        else "No feature is on both sides in a comparable form, so nothing was compared.",
        *(f"For {name}, {detail.removesuffix('.')}." for name, detail in clashes[:MOST_CLASHES]),
        *(f"Only {side} has {listed(names)}." for side, names in alone.items() if names),
    ]
    advice = (
        "Write each feature in the same form on both sides."
        if clashes
        else "If the sides name features differently, add `rename` to one. If the log holds them in one column, set "
        "`layout`."
    )
    return Finding(id=Kind.NO_FEATURES.id(), status=status, summary=" ".join(sentences), advice=advice)


def all_missing(status: Status) -> Finding:
    return Finding(
        id=Kind.ALL_MISSING.id(),
        status=status,
        summary="Every feature is missing on every row of both sides, so no value was compared.",
        advice="Check that the features are filled in before they are logged, and that these are the right inputs.",
    )
