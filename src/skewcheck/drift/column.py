"""A column of two unpaired samples, with each value replaced by its rank among both sides' values."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import polars as pl

from skewcheck.compare.arrays import hashes, is_among, nulls, numbered

MISSING = -1
# One array for each side: offline, then serving.
Both = tuple[np.ndarray, np.ndarray]


def both(arrays: Iterable[np.ndarray]) -> Both:
    offline, serving = arrays
    return offline, serving


def _ranks(cells: pl.Series) -> np.ndarray:
    if cells.dtype.is_float():
        return np.unique(cells.to_numpy(), return_inverse=True)[1]
    if cells.dtype in (pl.Int64, pl.Boolean):
        return numbered(cells.to_numpy().astype(np.int64, copy=False))
    # Sorting is slow, so only one cell with each value is sorted.
    codes = numbered(hashes(cells))
    rows = np.zeros(codes.max(initial=-1) + 1, np.intp)
    rows[codes] = np.arange(len(codes))
    return np.asarray(cells[rows].rank("dense").to_numpy()[codes] - 1)


@dataclass(frozen=True)
class Column:
    # The distinct values in order; a code is a position here.
    values: pl.Series
    codes: Both

    @classmethod
    def of(cls, offline: pl.Series, serving: pl.Series) -> "Column":
        cells = pl.concat([offline, serving], how="vertical")
        codes = np.full(len(cells), MISSING)
        codes[~nulls(cells)] = _ranks(cells.drop_nulls())
        rows = np.zeros(codes.max() + 2, np.intp)
        rows[codes] = np.arange(len(codes))
        return cls(cells[rows[:-1]], (codes[: len(offline)], codes[len(offline) :]))

    @property
    def ordered(self) -> bool:
        return self.values.dtype.is_numeric()

    @cached_property
    def counts(self) -> np.ndarray:
        """Each side's rows with each value."""
        return np.array([np.bincount(codes + 1, minlength=len(self.values) + 1)[1:] for codes in self.codes])

    @cached_property
    def present(self) -> np.ndarray:
        return np.asarray(self.counts.sum(axis=1))

    @cached_property
    def shares(self) -> np.ndarray:
        """Of each side's non-missing rows."""
        return np.asarray(self.counts / np.maximum(self.present, 1)[:, None])

    @cached_property
    def distinct(self) -> np.ndarray:
        return np.asarray(np.count_nonzero(self.counts, axis=1))

    @cached_property
    def ties_within(self) -> np.ndarray:
        """For each side, the chance that two of its rows hold the same value."""
        rows = np.array([len(codes) for codes in self.codes])
        return np.asarray((self.counts * (self.counts - 1)).sum(axis=1) / np.maximum(rows * (rows - 1), 1))

    @cached_property
    def ties_across(self) -> float:
        """The chance that a row from each side hold the same value."""
        return float((self.counts[0] * self.counts[1]).sum()) / len(self.codes[0]) / len(self.codes[1])

    def held_by(self, side: int) -> pl.Series:
        return self.values.filter(self.counts[side] > 0)

    def without(self, codes: np.ndarray) -> "Column":
        """With those values as missing."""
        return Column(self.values, both(np.where(is_among(side, codes), MISSING, side) for side in self.codes))

    def ranks(self) -> Both:
        """Each row's place in its own side, from 0 to 1, which no shift or rescaling changes. NaN where missing."""
        places = np.cumsum(self.shares, axis=1) - self.shares / 2
        return both(np.append(side, np.nan)[codes] for side, codes in zip(places, self.codes, strict=True))

    def holds(self, code: int) -> Both:
        """1 on the rows with that value, 0 on others, NaN where missing."""
        return both(np.where(codes == MISSING, np.nan, codes == code) for codes in self.codes)

    def with_(self, other: "Column") -> "Column":
        """The pairs of values of two columns; missing where either is."""
        pairs = (
            pl.Series(np.where((ours == MISSING) | (theirs == MISSING), MISSING, ours * len(other.values) + theirs))
            for ours, theirs in zip(self.codes, other.codes, strict=True)
        )
        return Column.of(*(side.replace(MISSING, None) for side in pairs))
