"""Telling the requests that timed out, which are everyday noise, from those that a bug left without values."""

from collections.abc import Collection

import numpy as np
import polars as pl

from skewcheck.compare.arrays import nulls

# With fewer features, or on more of the rows, a bug may be why all of them are missing.
FEWEST_FEATURES, MOST_TIMEOUTS = 5, 0.05


def find_timeouts(served: Collection[pl.Series], fair: np.ndarray) -> np.ndarray:
    """Marks the rows that were served no value at all, if they are few among those marked as a `fair` sample."""
    empty = np.full(len(fair), len(served) >= FEWEST_FEATURES)
    for values in served:
        if empty.any():
            empty &= nulls(values)
    return empty if (empty & fair).sum() <= MOST_TIMEOUTS * fair.sum() else np.zeros_like(empty)
