"""The matched rows put in one order in memory, so that any column's two sides can be set side by side with no join."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import polars as pl

from skewcheck.common.errors import SkewcheckError
from skewcheck.common.sides import BySide
from skewcheck.engine.base import Engine
from skewcheck.join.rows import REQUEST, ROW, Rows
from skewcheck.result.base import SideName
from skewcheck.sources.direct import POSITION

INPUT_CHANGED = "An input changed while it was being read. Run the check when it is complete."
# The keys, their order, and the few columns that two threads hold at once.
BYTES_PER_ROW = 250


@dataclass(frozen=True)
class Keys:
    """One side's rows that have a key, as `ROW`, serving's `REQUEST` and, if its columns are direct, `POSITION`."""

    frame: pl.DataFrame
    # What sorts `frame` by `ROW`, and the hashes so sorted.
    order: np.ndarray
    hashes: np.ndarray
    null_key: int
    # How many rows its source has, if its columns are direct.
    height: int | None

    @cached_property
    def are_unique(self) -> bool:
        return bool((self.hashes[1:] != self.hashes[:-1]).all())


def list_keys(engine: Engine, sides: BySide[Rows], key: Sequence[str], request: Sequence[str]) -> BySide[Keys] | None:
    """Returns None where they are too many to hold."""
    if not (key and engine.in_process and engine.join_memory):
        return None
    most = engine.join_memory // BYTES_PER_ROW

    def keys_of(rows: Rows) -> Keys | None:
        height = engine.count(rows.source) if rows.source else None
        height = height if height and height <= most else None
        columns = [f"case when {rows.all_present(key)} then {rows.hash_of(key)} end as {ROW}"]
        if rows is sides.serving and request != key:
            columns.append(f"{rows.hash_of(request)} as {REQUEST}")
        numbered = [POSITION] if height else []
        frame = engine.fetch(
            f"select {', '.join([*columns, *numbered])} from {rows.select([*key, *request, *numbered])} t "
            f"limit {most + 1}"
        )
        if frame.height > most:
            return None
        keyed = frame.drop_nulls(ROW).rechunk()
        order = _order_of(hashes := keyed[ROW].to_numpy())
        return Keys(keyed, order, hashes[order], frame.height - keyed.height, height)

    serving, offline = engine.each(keys_of, sides)
    return BySide(serving, offline) if serving and offline else None


def _order_of(hashes: np.ndarray) -> np.ndarray:
    """Sorting the high bits with each row's number in the low ones is twice as fast as `argsort`."""
    low = (1 << len(hashes).bit_length()) - 1
    packed = hashes & ~low
    packed |= np.arange(len(hashes))
    packed.sort()
    order: np.ndarray = packed & low
    packed -= order
    tied = np.flatnonzero(packed[1:] == packed[:-1])
    # The copies of a repeated key are tied too, but in order already.
    unsorted = packed[tied[hashes[order[tied]] > hashes[order[tied + 1]]]]
    tied = np.flatnonzero(np.isin(packed, unsorted)) if len(unsorted) else tied[:0]
    order[tied] = order[tied][np.argsort(hashes[order[tied]], kind="stable")]
    return order


class JoinIndex:
    """The matched rows, numbered in the order that serving has them. That number is a row's index."""

    def __init__(self, keys: BySide[Keys], left_out: np.ndarray | None = None) -> None:
        """`left_out` are the hashes of ambiguous keys. Of a repeated key, any one copy stands for all."""
        self.keys, (serving, offline) = keys, keys
        ours, theirs = serving.order, offline.order
        if not (serving.are_unique and np.array_equal(serving.hashes, offline.hashes)):
            found = np.searchsorted(offline.hashes, serving.hashes)
            kept = (np.append(offline.hashes, -1)[found] == serving.hashes) & (np.diff(serving.hashes, prepend=-1) != 0)
            if left_out is not None:
                kept &= ~np.isin(serving.hashes, left_out)
            ours, theirs = ours[kept], theirs[found[kept]]
        partners = np.full(serving.frame.height, -1, np.int32)
        partners[ours] = theirs
        self.size, self._by_hash = len(ours), ours
        # Which rows of each side's keys are at each row index.
        self._rows = BySide[np.ndarray](np.flatnonzero(partners >= 0), partners[partners >= 0])
        matched = serving.frame if self.size == serving.frame.height else serving.frame[self._rows.serving]
        self.row = matched[ROW]
        self.request = matched.get_column(REQUEST, default=self.row.alias(REQUEST))

    def positions(self, side: SideName) -> np.ndarray:
        """Where each matched row is in a side's source."""
        return np.asarray(getattr(self.keys, side).frame[POSITION].to_numpy().take(getattr(self._rows, side)))

    def fetch(self, engine: Engine, rows: Rows, values: Mapping[str, str], reads: Sequence[str]) -> pl.DataFrame:
        """SQL `values` over a side's matched `rows`, by row index."""
        spelt = ", ".join(f"{sql} as {rows.dialect.quote(name)}" for name, sql in values.items())
        frame = engine.fetch(f"select {ROW}, {spelt} from {rows.select([ROW, *reads])} t")
        if frame.height != self.size:
            raise SkewcheckError(INPUT_CHANGED)
        order: np.ndarray = _order_of(frame[ROW].to_numpy())[self._ranks]
        frame = frame.rechunk()[order]
        if not frame[ROW].equals(self.row):
            raise SkewcheckError(INPUT_CHANGED)
        return frame.drop(ROW)

    @cached_property
    def _ranks(self) -> np.ndarray:
        """Each row's rank by `ROW`."""
        ranks = np.empty(self.keys.serving.frame.height, np.int32)
        ranks[self._by_hash] = np.arange(self.size)
        return ranks.take(self._rows.serving)
