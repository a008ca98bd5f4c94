"""Reading the columns that need no conversion straight from their sources."""

import math
from collections.abc import Callable, Iterable, Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np
import polars as pl

from skewcheck.common.errors import SkewcheckError
from skewcheck.common.sides import BySide
from skewcheck.compare.arrays import numbered
from skewcheck.compare.sample import in_common_type
from skewcheck.engine.base import Engine
from skewcheck.engine.dialect import last_in_share
from skewcheck.engine.types import DOUBLE_HOLDS_INTEGERS_TO
from skewcheck.join.direct import DirectColumns
from skewcheck.join.index import BYTES_PER_ROW, INPUT_CHANGED, JoinIndex
from skewcheck.join.rows import ROW, unparsed_of
from skewcheck.join.sizes import Sizes, batched
from skewcheck.result.base import SideName
from skewcheck.sources.direct import POSITION, UNREADABLE

# Each batch takes a while to start, but memory that is used again is faster than new memory.
BYTES_PER_BATCH, FEWEST_BATCHES = 40_000_000, 10
# A column is held as read and as lined up, on each side, by each of two threads.
_COPIES = 8

Columns = dict[str, pl.Series]


class DirectSide:
    """Each method leaves out the columns that it cannot read, and the engine then reads those."""

    def __init__(self, engine: Engine, sizes: Sizes, columns: DirectColumns, index: JoinIndex, side: SideName) -> None:
        self._sizes, self._largest = sizes, largest_column(engine)
        self._frame, self.names, self.height = columns.frame, columns.names, getattr(index.keys, side).height
        self._index, self._side, self._as_floats = index, side, columns.as_floats

    def at_rows(self, names: Iterable[str], row_indexes: np.ndarray) -> Columns:
        return self._at(names, self._positions[row_indexes])

    def in_share(self, names: Iterable[str], share: float) -> Columns:
        """With `ROW` and in its order: the rows, matched or not, whose key is in that share."""
        keys = getattr(self._index.keys, self._side)
        rows = keys.frame[keys.order[: keys.hashes.searchsorted(last_in_share(share), "right")]]
        return {ROW: rows[ROW]} | self._at(names, rows[POSITION].to_numpy())

    def whole(self, names: Sequence[str]) -> pl.DataFrame:
        """Every row of the source, in its own types. Raises one of `UNREADABLE`."""
        frame = self._plain(self._frame.select(names).collect(engine="in-memory"))
        if frame.height != self.height:
            raise SkewcheckError(INPUT_CHANGED)
        return frame

    def picker(self, row_indexes: np.ndarray) -> Callable[[pl.DataFrame], Columns]:
        """From whole columns to their values at these row indexes."""
        positions = pl.Series(self._positions[row_indexes], dtype=pl.UInt32)
        return lambda whole: self._sampled(whole[positions])

    def in_index_order(self, whole: pl.Series) -> pl.Series:
        """A whole column's value at every row index."""
        if self._is_in_order:
            return whole
        # Indexing plans no query, as `gather` does.
        return (whole if whole.dtype.is_nested() else whole.rechunk())[self._gathered]

    def checksum(self, words: Iterable[np.ndarray]) -> int:
        """Returns the sum of each matched row's word times its hash. The words are of every row, a chunk at a time.

        It needs no reordering, which reaches all over memory, and a chunk stays in the processor's cache.
        """
        total, start = 0, 0
        for chunk in words:
            total += int(np.einsum("i,i", chunk, self._weights[start : (start := start + len(chunk))]))
        return total % 2**64

    def size(self, name: str) -> float:
        """Returns the bytes of a whole column; infinity if it is not to be read here, or is too large to."""
        size = self._sizes.width_as_read(name) * max(self.height, self._index.size)
        return size if name in self.names and size <= self._largest else math.inf

    def _at(self, names: Iterable[str], positions: np.ndarray) -> Columns:
        """Polars may unpack whole columns to find a few rows."""
        sizes = {name: size for name in names if (size := self.size(name)) < math.inf}
        batches = (
            self._batch_at(batch, positions) for batch in batched(sizes, min(self._largest, 4 * BYTES_PER_BATCH))
        )
        return {name: column for batch in batches for name, column in batch.items()}

    def _batch_at(self, names: Sequence[str], positions: np.ndarray) -> Columns:
        wanted = pl.Series(positions.astype(np.uint32))
        rows = self._frame.select(names).with_row_index(POSITION).filter(pl.col(POSITION).is_in(wanted.implode()))
        try:
            found = self._plain(rows.collect())
        except UNREADABLE:
            return {}
        if found.height != wanted.n_unique():
            raise SkewcheckError(INPUT_CHANGED)
        return self._sampled(found.drop(POSITION).rechunk()[numbered(positions)])

    def _plain(self, frame: pl.DataFrame) -> pl.DataFrame:
        """The other side may have other categories, lists of another length, or floats for integers."""
        changed = []
        for column in frame.get_columns():
            if isinstance(column.dtype, pl.Categorical | pl.Enum):
                changed.append(column.cast(pl.String))
            elif isinstance(column.dtype, pl.Array):
                changed.append(column.arr.to_list())
            elif column.name in self._as_floats:
                changed.append(floats := column.cast(pl.Float64))
                if (floats.abs() >= DOUBLE_HOLDS_INTEGERS_TO).any():
                    raise pl.exceptions.ComputeError("A float would round it.")
        return frame.with_columns(changed) if changed else frame

    def _sampled(self, frame: pl.DataFrame) -> Columns:
        if pl.String in frame.dtypes:
            # A copy: texts that are picked from a column point into all of it, and would keep it in memory.
            frame = frame.with_columns(pl.col(pl.String) + "")
        unparsed = map(unparsed_of, self._as_floats.intersection(frame.columns))
        nothing = {name: pl.Series(name, dtype=pl.String).clear(frame.height) for name in unparsed}
        return in_common_type(frame).to_dict() | nothing

    @cached_property
    def _positions(self) -> np.ndarray:
        return self._index.positions(self._side)

    @cached_property
    def _gathered(self) -> pl.Series:
        return pl.Series(self._positions.astype(np.uint32))

    @cached_property
    def _is_in_order(self) -> bool:
        return len(self._positions) == self.height and bool((self._positions[1:] > self._positions[:-1]).all())

    @cached_property
    def _weights(self) -> np.ndarray:
        weights = np.zeros(self.height, np.uint64)
        # An offline row that is set against several variants has several row indexes.
        np.add.at(weights, self._positions, self._index.row.to_numpy().view(np.uint64))
        return weights


class Whole(NamedTuple):
    """One side of a feature, while all of it is in memory."""

    side: DirectSide
    values: pl.Series
    sampled: pl.Series


def read_features(
    engine: Engine,
    sides: BySide[DirectSide],
    names: Sequence[str],
    visit: Callable[[BySide[Whole]], None],
    row_indexes: np.ndarray,
) -> BySide[Columns]:
    """Visit the features that both sides can read, a few at a time. Returns each side's values at these row indexes."""
    pickers = engine.each(lambda side: side.picker(row_indexes), sides)
    picked = BySide[Columns]({}, {})

    def read(batch: list[str]) -> None:
        try:
            frames = sides.map(lambda side: side.whole(batch))
        except UNREADABLE:
            return
        for pick, frame, columns in zip(pickers, frames, picked, strict=True):
            columns |= pick(frame)
        for name in batch:
            parts = zip(sides, frames, picked, strict=True)
            visit(BySide(*(Whole(side, frame.get_column(name), columns[name]) for side, frame, columns in parts)))

    sizes = {name: size for name in names if (size := max(side.size(name) for side in sides)) < math.inf}
    room = min(BYTES_PER_BATCH, largest_column(engine) / 2, max(sum(sizes.values()) / FEWEST_BATCHES, 1e6))
    held = _COPIES / 2 * max([room, *sizes.values()])
    engine.each(read, batched(sizes, room), max(held, sides.offline.height * BYTES_PER_ROW / 2))
    return picked


def largest_column(engine: Engine) -> float:
    """Returns the bytes of the largest column that is compared in memory."""
    return (engine.join_memory or 0) / _COPIES
