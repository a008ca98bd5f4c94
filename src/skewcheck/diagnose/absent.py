"""For a feature that is never served, the log's column that holds its values under another name."""

import numpy as np

from skewcheck.compare.arrays import commonest, nulls
from skewcheck.diagnose.context import Context, digests
from skewcheck.result.diagnosis import Cause
from skewcheck.result.feature import FeatureResult
from skewcheck.stats.significance import UNLIKELY, binomial_llr

# The column may have skew of its own.
AGREEMENT = 0.8
_PROBES = 200


def absence(feature: FeatureResult, context: Context | None) -> Cause:
    """Returns the cause for a feature that serving never logs. `context` is None where no rows are paired."""
    name, summary = feature.name, "Serving never logs it"
    if copy := context and context.comparison.columns.context and _renamed_copy(context, name):
        advice = f"If they are one feature, add `rename: {{{copy}: {name}}}` to `serving`."
        summary += f", but the log's {copy} holds the same values"
    elif feature.read_by_model:
        advice = f"The model reads {name}: log it, or find out what serving feeds the model in its place."
    else:
        advice = f"If it is not a feature, pass --ignore {name} or add it to `ignore`."
    return Cause(kind="absent", share=1.0, summary=summary, advice=advice, column=copy or None)


def _renamed_copy(context: Context, name: str) -> str | None:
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
