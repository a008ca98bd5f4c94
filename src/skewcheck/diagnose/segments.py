"""The columns that mismatches may concentrate in, coded once for all features."""

from dataclasses import dataclass

import numpy as np
import polars as pl

from skewcheck.diagnose.context import Context
from skewcheck.engine.dialect import double
from skewcheck.result.base import SideName, Value
from skewcheck.result.diagnosis import HOUR_OF_DAY

HOUR = 3600
# How many values an undeclared column may have. Numbers with more are amounts, not codes.
MOST_LABELS, MOST_NUMBERS = 300, 32
# Most columns with too many values show it within this many times as many rows.
_HEAD_TIMES = 20


@dataclass(frozen=True)
class Segment:
    name: str
    side: SideName
    # Of two columns that split the rows alike, the one with more is named.
    preference: float


class Segments:
    """Each value of each column is a level, with a number of its own."""

    def __init__(self, context: Context) -> None:
        self.context, self.columns = context, list[Segment]()
        codes, rows = list[np.ndarray](), list[np.ndarray]()
        for segment, values in self._candidates():
            hashes = values.hash().to_numpy()
            levels = np.unique(hashes)
            if len(levels) < 2 or len(levels) > self._most_values(segment):
                continue
            places, example = np.searchsorted(levels, hashes), np.zeros(len(levels), int)
            example[places] = np.arange(len(places))
            codes.append(places + sum(map(len, rows)))
            rows.append(example)
            self.columns.append(segment)
        # For each row of the sample, its level in each column.
        self.levels = np.array(codes, np.intp).T.reshape(context.size, len(codes)).copy()
        self.column_of = np.repeat(np.arange(len(rows)), [len(example) for example in rows]).astype(int)
        self._example = np.concatenate([np.zeros(0, int), *rows])

    def tally(self, rows: np.ndarray) -> np.ndarray:
        """How many of the marked rows each level has."""
        return np.bincount(self.levels[rows].ravel(), minlength=len(self.column_of))

    def rows_in(self, levels: np.ndarray) -> np.ndarray:
        """The levels are of one column."""
        is_chosen = np.zeros(len(self.column_of), bool)
        is_chosen[levels] = True
        return np.asarray(is_chosen[self.levels[:, self.column_of[levels[0]]]])

    def segment(self, level: int) -> Segment:
        return self.columns[int(self.column_of[level])]

    def hour(self, level: int) -> int | None:
        assert self.context.times is not None
        moment = self.context.times[self._example[level]]
        return int(moment // HOUR % 24) if np.isfinite(moment) else None

    def value(self, level: int) -> Value:
        segment = self.segment(level)
        return self.context.sample.shown(segment.side, segment.name, self._example[[level]])[0]

    def condition(self, levels: np.ndarray) -> tuple[str, str]:
        """SQL over the comparison's `pairs` for being in one of these levels, and the column that it reads."""
        segment, dialect = self.segment(levels[0]), self.context.comparison.engine.dialect
        cells: list[object]
        if segment.name == HOUR_OF_DAY:
            name, cells = str(self.context.rules.time), [self.hour(level) for level in levels]
            column = f"(cast(floor(s.{dialect.quote(name)} / {double(HOUR * 1e6)}) as bigint) % 24 + 24) % 24"
        else:
            name, values = segment.name, self._values(segment)[self._example[levels]]
            column = f"{segment.side[0]}.{dialect.quote(name)}"
            cells = (values.to_physical() if values.dtype.is_temporal() else values).to_list()

        def literal(cell: object) -> str:
            if isinstance(cell, str):
                return dialect.string(cell)
            return double(cell) if isinstance(cell, float) else "null" if cell is None else str(cell).lower()

        return f"({' or '.join(f'({column} is not distinct from {literal(cell)})' for cell in cells)})", name

    def _values(self, segment: Segment) -> pl.Series:
        frame: pl.DataFrame = getattr(self.context.sample, segment.side)
        return frame.get_column(segment.name)

    def _most_values(self, segment: Segment) -> int:
        context = self.context
        if segment.name in (HOUR_OF_DAY, *context.rules.segments):
            return context.size
        kind, is_logged_only = context.types[segment.name].kind, segment.side == "serving"
        most = MOST_LABELS if kind == "text" or (kind == "integer" and is_logged_only) else MOST_NUMBERS
        return min(most, context.size // 10) if kind in ("text", "integer", "boolean") or is_logged_only else 0

    def _candidates(self) -> list[tuple[Segment, pl.Series]]:
        context, columns = self.context, self.context.comparison.columns
        declared = [*context.rules.segments, *filter(None, [context.rules.variant])]
        # A feature store's notes on each value describe the fault, not the traffic.
        logged = [name for name in columns.context if not name.endswith(("__status", "__timestamp"))]
        found = []
        for name in dict.fromkeys([*declared, *logged, *columns.features, *context.rules.key]):
            if not context.holds(name) or context.types[name].nested:
                continue
            # Offline where there is a choice: a skewed column's served values would make a slice of its own fault.
            side: SideName = "offline" if name in context.comparison.offline.unique.types else "serving"
            segment = Segment(name, side, 1.04 if name in declared else 1.02 if side == "serving" else 1.0)
            if not (most := self._most_values(segment)):
                continue
            values = self._values(segment)
            if values.head(_HEAD_TIMES * most).n_unique() <= most and not context.is_sensitive(name):
                found.append((segment, values))
        if context.times is not None:
            found.append((Segment(HOUR_OF_DAY, "serving", 1.03), pl.Series(context.times // HOUR % 24)))
        return found
