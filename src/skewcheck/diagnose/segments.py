"""The columns that mismatches may concentrate in, coded once for all features."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np
import polars as pl

from skewcheck.compare.arrays import distinct, hashes, marked, numbered
from skewcheck.diagnose.context import HOUR, Context
from skewcheck.diagnose.pairs import names_an_aggregate
from skewcheck.engine.dialect import double
from skewcheck.result.base import SideName, Value
from skewcheck.result.diagnosis import HOUR_OF_DAY

# How many values an undeclared column may have. Numbers with more are amounts, not codes.
MOST_LABELS, MOST_NUMBERS = 300, 32
# Most columns with too many values show it within this many times as many rows.
_HEAD_TIMES = 4
# The preference of each kind of column.
DECLARED, HOUR_PREFERENCE, LOG_ONLY, FEATURE = 1.04, 1.03, 1.02, 1.0


class Segment(NamedTuple):
    name: str
    side: SideName
    # Of two columns that split the rows alike, the one with more is named.
    preference: float
    # Each row's value, numbered from zero.
    codes: np.ndarray
    # A declared entity that is not also a declared segment.
    is_entity: bool = False


class Segments:
    """Each value of each column is a level, with a number of its own."""

    def __init__(self, context: Context) -> None:
        self.context, self.columns = context, list(_candidates(context))
        sizes = [int(segment.codes.max()) + 1 for segment in self.columns]
        # Each column's first level, and each level's column.
        self.starts, self.column_of = np.cumsum([0, *sizes])[:-1], np.repeat(np.arange(len(sizes)), sizes)
        self._suggesting = np.flatnonzero(~context.held_out)
        self._levels = np.empty((len(sizes), len(self._suggesting)), np.intp)
        for levels, segment, start in zip(self._levels, self.columns, self.starts, strict=True):
            np.add(segment.codes[self._suggesting], start, out=levels)
        self._totals = self._count(self._levels)

    def tally(self, rows: np.ndarray) -> np.ndarray:
        """Returns how many of the marked rows each level has, in the requests that are not held out."""
        marks = rows[self._suggesting]
        if 2 * marked(marks) > len(marks):
            return np.asarray(self._totals - self._count(self._levels.compress(~marks, axis=1)))
        return self._count(self._levels.compress(marks, axis=1))

    def rows_in(self, levels: np.ndarray) -> np.ndarray:
        """Marks the rows in any of these levels, which are of one column."""
        is_chosen, column = np.zeros(len(self.column_of), bool), self.column_of[levels[0]]
        is_chosen[levels] = True
        return np.asarray(is_chosen[self.starts[column] :].take(self.columns[column].codes))

    def segment(self, level: int) -> Segment:
        return self.columns[int(self.column_of[level])]

    def hour(self, level: int) -> int | None:
        assert self.context.times is not None
        moment = self.context.times[self._examples([level])[0]]
        return int(moment // HOUR % 24) if np.isfinite(moment) else None

    def value(self, level: int) -> Value:
        segment = self.segment(level)
        return self.context.sample.shown(segment.side, segment.name, self._examples([level]))[0]

    def condition(self, levels: np.ndarray) -> tuple[str, str]:
        """Returns SQL over the comparison's `pairs` for being in one of these levels, and the column it reads."""
        segment, dialect = self.segment(levels[0]), self.context.comparison.engine.dialect
        cells: list[object]
        if segment.name == HOUR_OF_DAY:
            name, cells = str(self.context.rules.time), [self.hour(level) for level in levels]
            column = f"(cast(floor(s.{dialect.quote(name)} / {double(HOUR * 1e6)}) as bigint) % 24 + 24) % 24"
        else:
            name, values = segment.name, self.context.column(segment.side, segment.name)[self._examples(levels)]
            column = f"{segment.side[0]}.{dialect.quote(name)}"
            cells = (values.to_physical() if values.dtype.is_temporal() else values).to_list()

        def literal(cell: object) -> str:
            if isinstance(cell, str):
                return dialect.string(cell)
            return double(cell) if isinstance(cell, float) else "null" if cell is None else str(cell).lower()

        return f"({' or '.join(f'({column} is not distinct from {literal(cell)})' for cell in cells)})", name

    def _examples(self, levels: Iterable[int]) -> np.ndarray:
        """Returns a row in each level."""
        return np.array([self.rows_in(np.array([level])).argmax() for level in levels])

    def _count(self, levels: np.ndarray) -> np.ndarray:
        return np.bincount(levels.ravel(), minlength=len(self.column_of))


def _candidates(context: Context) -> Iterator[Segment]:
    columns = context.comparison.columns
    declared = [*context.rules.segments, *filter(None, [context.rules.variant])]
    # A feature store's notes on each value describe the fault, not the traffic.
    logged = [name for name in columns.context if not name.endswith(("__status", "__timestamp"))]
    for name in dict.fromkeys([*declared, *context.rules.entities, *logged, *columns.features, *context.rules.key]):
        if not context.holds(name) or context.types[name].nested:
            continue
        # Offline where there is a choice: a skewed column's served values would make a slice of its own fault.
        side: SideName = "offline" if name in context.comparison.offline.unique.types else "serving"
        most = _most_values(context, name, side)
        if not most or (codes := _coded(context.column(side, name), most)) is None:
            continue
        if name in declared or name in context.rules.entities:
            yield Segment(name, side, DECLARED, codes, is_entity=name not in declared)
        elif side == "serving" or not _identifies_an_entity(context, codes):
            yield Segment(name, side, LOG_ONLY if side == "serving" else FEATURE, codes)
    if context.times is not None and (codes := _coded(pl.Series(context.times // HOUR % 24), 25)) is not None:
        yield Segment(HOUR_OF_DAY, "serving", HOUR_PREFERENCE, codes)


def _identifies_an_entity(context: Context, codes: np.ndarray) -> bool:
    """Whether most of a column's values belong to one entity each, as the length of an item's name may."""
    values = int(codes.max()) + 1
    return any(
        distinct(entities * values + codes) < 1.5 * values
        for name, entities in context.entities.items()
        if name in context.rules.entities and entities.max() < 2 * values
    )


def _most_values(context: Context, name: str, side: SideName) -> int:
    if name in (*context.rules.segments, *context.rules.entities):
        return context.size
    kind, is_logged_only = context.types[name].kind, side == "serving"
    if kind == "integer" and not is_logged_only and names_an_aggregate(name):
        return 0
    most = MOST_LABELS if kind == "text" or (kind == "integer" and is_logged_only) else MOST_NUMBERS
    return min(most, context.size // 10) if kind in ("text", "integer", "boolean") or is_logged_only else 0


def _coded(values: pl.Series, most: int) -> np.ndarray | None:
    """Returns the values as numbers from zero, if there are from two to `most` of them."""
    if values.dtype in (pl.Int64, pl.Boolean) and not values.has_nulls():
        keys = values.to_numpy().astype(np.int64, copy=False)
    else:
        keys = hashes(values)
    if distinct(keys[: _HEAD_TIMES * most]) > most:
        return None
    codes = numbered(keys)
    return codes.astype(np.min_scalar_type(last)) if 0 < (last := codes.max()) < most else None
