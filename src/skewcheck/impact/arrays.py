"""Array types, and the few operations on runs of equal ids that NumPy lacks."""

import numpy as np
from numpy.typing import NDArray

from skewcheck.compare.arrays import run_starts

Floats = NDArray[np.float64]
Ints = NDArray[np.int64]
Flags = NDArray[np.bool_]


def run_ids(values: Floats | Ints) -> Ints:
    """Number the runs of equal values 0, 1, 2, ..."""
    return np.cumsum(run_starts(values)) - 1


def offsets(lengths: Ints) -> Ints:
    """Where each run begins when runs of these lengths lie end to end."""
    return np.cumsum(lengths) - lengths


def unroll(lengths: Ints) -> tuple[Ints, Ints]:
    """For runs of these lengths: each element's run, and its place within the run."""
    run = np.repeat(np.arange(len(lengths)), lengths)
    return run, np.arange(len(run)) - offsets(lengths)[run]


def sums(ids: Ints, values: Floats | Ints | Flags, count: int) -> Floats:
    return np.bincount(ids, weights=values, minlength=count).astype(np.float64, copy=False)


def ratio(top: Floats | Ints, bottom: Floats | Ints) -> Floats:
    """NaN where there is nothing to divide by."""
    quotient: Floats = np.divide(top, bottom, out=np.full(np.shape(top), np.nan), where=bottom != 0)
    return quotient
