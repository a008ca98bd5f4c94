"""Metrics of a numeric prediction."""

import numpy as np

from skewcheck.impact.arrays import ratio
from skewcheck.impact.bootstrap import BootstrapEstimate, largest, undefined
from skewcheck.impact.eval_set import Scored
from skewcheck.impact.metrics.base import metric


@metric("RMSE", "regression", higher_is_better=False, unit="label")
def rmse(scored: Scored) -> BootstrapEstimate:
    return np.sqrt(scored.cases.mean_of_rows((scored.scores - scored.cases.label) ** 2))


@metric("MAE", "regression", higher_is_better=False, unit="label")
def mae(scored: Scored) -> BootstrapEstimate:
    return scored.cases.mean_of_rows(np.abs(scored.scores - scored.cases.label))


@metric("R²", "regression", higher_is_better=True)
def r2(scored: Scored) -> BootstrapEstimate:
    cases = scored.cases
    if cases.label.min() == cases.label.max():
        return undefined()
    # Centred first, or the variance of labels such as epoch seconds would cancel to noise.
    centred = cases.label - cases.label.mean()
    square = cases.mean_of_rows(centred**2)
    variance = square - cases.mean_of_rows(centred) ** 2
    return 1 - ratio(rmse(scored) ** 2, np.where(variance > 1e-12 * square, variance, 0))


@metric("largest error", "regression", higher_is_better=False, unit="label")
def max_error(scored: Scored) -> BootstrapEstimate:
    return largest(scored.cases.blocks, np.abs(scored.scores - scored.cases.label))
