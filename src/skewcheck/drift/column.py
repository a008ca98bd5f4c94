"""A column of two unpaired samples, with each value replaced by its rank among both sides' values."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import polars as pl

from skewcheck.common.sides import BySide
from skewcheck.compare.arrays import grouped, nulls, numbered

MISSING = -1
# The rows of an array that has one for each side, in the order of `BySide`.
SERVING, OFFLINE = 0, 1


@dataclass(frozen=True)
class CodedColumn:
    # The distinct values in order. A code is a position here, or `MISSING`.
    values: pl.Series
    codes: BySide[np.ndarray]

    @classmethod
    def of(cls, sides: BySide[pl.Series]) -> "CodedColumn":
        cells = sides.serving.clone().append(sides.offline)
        if cells.has_nulls():
            codes = np.full(len(cells), MISSING)
            codes[~nulls(cells)] = _dense_ranks(cells.drop_nulls())
        else:
            codes = _dense_ranks(cells)
        rows = np.zeros(codes.max() + 2, np.intp)
        rows[codes] = np.arange(len(codes))
        cut = len(sides.serving)
        return cls(cells[rows[:-1]], BySide(codes[:cut], codes[cut:]))

    @cached_property
    def ordered(self) -> bool:
        return self.values.dtype.is_numeric()

    @cached_property
    def rows(self) -> np.ndarray:
        """Each side's rows, missing or not."""
        return np.array(self.codes.map(len))

    @cached_property
    def counts(self) -> np.ndarray:
        """Each side's rows with each value."""
        return np.array([np.bincount(codes + 1, minlength=len(self.values) + 1)[1:] for codes in self.codes])

    @cached_property
    def present(self) -> np.ndarray:
        return np.asarray(self.counts.sum(axis=1))

    @cached_property
    def shares(self) -> np.ndarray:
        """Each value's share of each side's non-missing rows."""
        return np.asarray(self.counts / np.maximum(self.present, 1)[:, None])

    @cached_property
    def distinct(self) -> np.ndarray:
        return np.asarray(np.count_nonzero(self.counts, axis=1))

    @cached_property
    def ties(self) -> np.ndarray:
        """For each side, the chance that two of its rows hold the same value."""
        return np.asarray((self.counts * (self.counts - 1)).sum(axis=1) / np.maximum(self.rows * (self.rows - 1), 1))

    def without(self, code: int) -> "CodedColumn":
        """Returns the column with that value as missing."""
        return CodedColumn(self.values, self.codes.map(lambda codes: np.where(codes == code, MISSING, codes)))

    def ranks(self) -> BySide[np.ndarray]:
        """Returns each row's rank in its own side, from 0 to 1, which no shift or rescaling changes; NaN if missing."""
        places = np.cumsum(self.shares, axis=1) - self.shares / 2
        return BySide(*(np.append(side, np.nan)[codes] for side, codes in zip(places, self.codes, strict=True)))

    def holds(self, code: int) -> BySide[np.ndarray]:
        """Returns 1 on the rows with that value, 0 on the others, and NaN where it is missing."""
        return self.codes.map(lambda codes: np.where(codes == MISSING, np.nan, codes == code))

    def overlap(self, other: "CodedColumn") -> float:
        """Returns the share of the finer column's tied pairs of rows that are tied in the coarser one too."""
        pairs = (
            pl.Series(np.where((ours == MISSING) | (theirs == MISSING), MISSING, ours * len(other.values) + theirs))
            for ours, theirs in zip(self.codes, other.codes, strict=True)
        )
        joint = CodedColumn.of(BySide(*(side.replace(MISSING, None) for side in pairs)))
        return float(joint.ties.sum() / max(min(self.ties.sum(), other.ties.sum()), 1e-300))


def _dense_ranks(cells: pl.Series) -> np.ndarray:
    if cells.dtype.is_float():
        return np.unique(cells.to_numpy(), return_inverse=True)[1]
    if cells.dtype in (pl.Int64, pl.Boolean):
        return numbered(cells.to_numpy().astype(np.int64, copy=False))
    # Sorting text is slow, so only one cell with each value is sorted.
    codes, values = grouped(cells)
    return np.asarray(np.argsort(sorted(range(len(values)), key=values.to_list().__getitem__)).astype(np.intp)[codes])
