"""Array types, and the operations on runs of equal ids and on scores that NumPy lacks."""

import functools
from collections.abc import Iterable, Sequence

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


def any_of(flags: Iterable[Flags], length: int) -> Flags:
    return functools.reduce(np.logical_or, flags, np.zeros(length, dtype=bool))


# Scores have one number for each row, or with over two classes a row of probabilities. These take either shape.


def is_missing(scores: Floats) -> Flags:
    return np.isnan(scores if scores.ndim == 1 else scores[:, 0])


def choose(flags: Flags, flagged: Floats, others: Floats | float = np.nan) -> Floats:
    """Returns the scores `flagged` on the flagged rows, and `others` on the rest."""
    return np.where(flags, flagged.T, np.transpose(others)).T


def put(target: Floats, rows: Flags | Ints | slice, scores: Floats) -> None:
    """A model that scored none of the rows gives one NaN for each, however many classes it has."""
    target[rows] = scores[:, None] if scores.ndim < target.ndim else scores


def scatter(parts: Sequence[tuple[Flags | slice, Floats]], length: int) -> Floats:
    """Returns each part's scores on its rows, and NaN on the rest."""
    parts = [part for part in parts if len(part[1])]
    whole = np.full((length, *max((scores.shape[1:] for _, scores in parts), default=())), np.nan)
    for rows, scores in parts:
        put(whole, rows, scores)
    return whole


def distance(scores: Floats, others: Floats) -> Floats:
    """Returns how far apart each row's two scores are; between class probabilities, the total variation distance."""
    apart = np.abs(scores - others)
    return apart if apart.ndim == 1 else apart.sum(axis=1) / 2
