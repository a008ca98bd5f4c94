"""Counting and numbering a column's values, at less fixed cost than NumPy's general functions."""

import math

import numpy as np
import polars as pl
from numpy.typing import NDArray

_FEW_LEVELS, _FEW_TO_COMPARE = 256, 24


def nulls(values: pl.Series) -> np.ndarray:
    return values.is_null().to_numpy() if values.has_nulls() else np.zeros(len(values), bool)


def hashes(values: pl.Series) -> np.ndarray:
    return values.to_frame().hash_rows().to_numpy()


def marked(marks: np.ndarray) -> int:
    return int(np.count_nonzero(marks))


def run_starts(values: np.ndarray) -> NDArray[np.bool_]:
    """True where a value differs from the one before."""
    starts = np.ones(len(values), bool)
    starts[1:] = values[1:] != values[:-1]
    return starts


def unique(values: np.ndarray) -> np.ndarray:
    """Returns the distinct values in order, several times faster than NumPy's own."""
    ordered = np.sort(values)
    return np.asarray(ordered[run_starts(ordered)])


def counted(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The distinct values in order, and how often each occurs."""
    ordered = np.sort(values)
    starts = np.flatnonzero(run_starts(ordered))
    return ordered[starts], np.diff(starts, append=len(ordered))


def distinct(values: np.ndarray) -> int:
    return marked(run_starts(np.sort(values)))


def is_among(values: np.ndarray, others: np.ndarray) -> np.ndarray:
    others = unique(others)
    if len(others) <= _FEW_TO_COMPARE:
        return np.asarray((others[:, None] == values).any(axis=0))
    return np.asarray(others.take(others.searchsorted(values), mode="clip") == values)


def median(values: np.ndarray) -> float:
    ordered = np.sort(values)
    return float(ordered[(len(ordered) - 1) // 2] / 2 + ordered[len(ordered) // 2] / 2) if len(ordered) else math.nan


def commonest(values: np.ndarray, slack: np.ndarray | None = None) -> np.ndarray:
    """Which of some values are, to within the `slack` of each, the one that is held most often."""
    if not len(values):
        return np.zeros(0, bool)
    if slack is None:
        levels, counts = counted(values)
        return np.asarray(values == levels[counts.argmax()])
    order = values.argsort()
    ordered, reach = values[order], slack[order]
    low, high = ordered - reach, ordered + reach
    best = (ordered.searchsorted(high, "right") - ordered.searchsorted(low)).argmax()
    return np.asarray((values >= low[best]) & (values <= high[best]))


def numbered(values: np.ndarray) -> np.ndarray:
    """Each whole number's place among the distinct ones."""
    if len(values) and int(values.max()) - int(low := values.min()) < len(values):
        steps = (values - low).astype(np.intp, copy=False)
        return np.asarray((np.cumsum(np.bincount(steps) > 0) - 1)[steps])
    levels = unique(values)
    if len(levels) > _FEW_LEVELS or distinct(slots := levels.astype(np.uint16)) < len(levels):
        return np.unique(values, return_inverse=True)[1]
    # A few hashes are told apart by their last bits, and looking those up is far quicker than a search.
    table = np.empty(2**16, np.uint8)
    table[slots] = np.arange(len(levels))
    return table.take(values.astype(np.uint16)).astype(np.intp)


def grouped(values: pl.Series) -> tuple[np.ndarray, pl.Series]:
    """Returns a number from 0 for each row's value, and the value that has each number. They are in no order."""
    codes = numbered(hashes(values)) if len(values) else np.zeros(0, np.intp)
    rows = np.zeros(codes.max(initial=-1) + 1, np.intp)
    rows[codes] = np.arange(len(codes))
    return codes, values[rows]
