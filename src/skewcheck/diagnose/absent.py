"""For a feature that is never served, the log's column that holds its values under another name."""

from collections.abc import Sequence

import numpy as np

from skewcheck.compare.arrays import commonest, nulls
from skewcheck.diagnose.context import Context, digests
from skewcheck.result.feature import FeatureResult
from skewcheck.stats.significance import UNLIKELY, binomial_llr

# The column may have skew of its own.
AGREEMENT = 0.8
_PROBES = 200


def name_twins(context: Context, absent: Sequence[FeatureResult]) -> None:
    for feature in absent if context.comparison.columns.context else []:
        if twin := _twin(context, feature.name):
            if feature.sensitive:
                context.sensitive_twins.add(twin)
            cause = feature.causes[0]
            cause.column = twin
            cause.summary += f", but the log's {twin} holds the same values"
            cause.advice = f"If they are one feature, add `rename: {{{twin}: {feature.name}}}` to `serving`."


def _twin(context: Context, name: str) -> str | None:
    names, matrix = context.alike("serving", name)
    values = context.sample.offline.get_column(name)
    if not names:
        return None
    wanted = digests(values)
    # Any two sparse columns agree on their zeros, so the other rows are the ones to ask.
    rows = np.flatnonzero(~commonest(wanted) & ~nulls(values))
    rows = rows[:: max(1, len(rows) // _PROBES)]
    if not len(rows):
        return None
    best = int(np.argmax((matrix[:, rows] == wanted[rows]).sum(axis=1)))
    agrees = matrix[best] == wanted
    chance = float((matrix[best, :: max(1, context.size // _PROBES), None] == wanted[rows]).mean())
    is_beyond_chance = agrees.all() or binomial_llr(int(agrees[rows].sum()), len(rows), chance) >= UNLIKELY
    return names[best] if min(agrees[rows].mean(), agrees.mean()) >= AGREEMENT and is_beyond_chance else None
