"""How large each column is, and so how much of it a step may take on at once."""

import copy
import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cached_property

import polars as pl

from skewcheck.common.sides import BySide
from skewcheck.engine.base import Engine
from skewcheck.join.rows import Rows
from skewcheck.sources.direct import is_simple
from skewcheck.sources.raw import folded

NUMBER_BYTES = 8
# Polars and DuckDB both keep this much for each text, besides its characters.
_TEXT_BYTES = 16
_HEAD_ROWS = 200
# A reader unpacks a page of each column at once. DuckDB's writer makes the largest: a row group, up to this size.
_PAGE_ROWS, _PAGE_BYTES = 122_880, 100_000_000
# The shares of `Engine.join_memory` for a side's sample, which is copied a few times, and for one feature's values.
_SAMPLE_SHARE, _VALUES_SHARE = 0.125, 0.5
# Sorting and counting a value takes this many copies of it, and this many bytes besides.
_VALUE_COPIES, _VALUE_OVERHEAD = 4, 100


class Sizes:
    """A column's width is the bytes that a row of it takes in memory, on the side where it is larger."""

    def __init__(self, engine: Engine, sides: BySide[Rows], rows: int, stored: Sequence[Mapping[str, float]]) -> None:
        """`rows` are the larger side's. `stored` has each side's widths in its files, by folded name."""
        self._engine, self._sides, self._rows, self._stored = engine, sides, rows, stored
        self._memory, self._cut = engine.join_memory or math.inf, dict[str, float]()

    def width(self, *names: str) -> float:
        return sum(self._cut.get(name) or self.width_as_read(name) for name in names)

    def width_as_read(self, name: str) -> float:
        return self._widths.get(name, NUMBER_BYTES)

    def cut(self, widths: dict[str, float]) -> "Sizes":
        """Returns the sizes where some columns are cut to these widths once they are read."""
        sizes = copy.copy(self)
        sizes._cut = widths
        return sizes

    def observe(self, frames: Iterable[pl.DataFrame]) -> None:
        """Widens the columns that a fair sample shows to be wider than their first rows are."""
        _widen(self._widths, frames)

    def sample_rows(self, names: Iterable[str], wanted: int) -> int:
        """Returns `wanted`, or as many rows of these columns as a sample has room for."""
        return int(max(1, min(wanted, self._memory * _SAMPLE_SHARE / max(self.width(*names), 1))))

    def values(self, name: str, wanted: int) -> int:
        """Returns `wanted`, or as many of a feature's values as one thread has room to work on."""
        return int(max(1, min(wanted, self._memory * _VALUES_SHARE / self.work_bytes(name, 1))))

    def work_bytes(self, name: str, rows: float) -> float:
        """Returns what it takes to sort and count that many of a feature's values."""
        return rows * (_VALUE_COPIES * self.width(name) + _VALUE_OVERHEAD)

    def scan_bytes(self, names: Iterable[str]) -> float:
        """Returns what the engine holds while it reads these columns."""
        return sum(self._pages(self.width_as_read(name)) for name in names)

    def scans(self, names: Iterable[str], most: float = math.inf) -> list[list[str]]:
        """Returns groups of up to `most` columns that the engine has room to read together."""
        return batched({name: self.scan_bytes([name]) for name in names}, self._memory, most)

    def _pages(self, width: float) -> float:
        # The next is unpacked before the last is freed.
        return 2 * min(width * min(self._rows, _PAGE_ROWS), _PAGE_BYTES)

    @cached_property
    def _widths(self) -> dict[str, float]:
        """Files know of a few huge cells, and the first rows know what is stored once and repeated."""
        varying = [[n for n in rows.names if _varies(rows, n)] for rows in self._sides]
        widths = {
            name: max(stored.get(folded(name), 0) for stored in self._stored) for names in varying for name in names
        }
        pages = {name: self._pages(width) for name, width in widths.items()}

        def measure(rows: Rows, names: list[str], stored: Mapping[str, float]) -> dict[str, float]:
            found = widths.copy()
            # A file has counted the numbers of its lists, and their first rows would cost a whole page.
            names = [name for name in names if not (is_simple(rows.types[name]) and f"{folded(name)}.list" in stored)]
            for group in batched({name: pages[name] for name in names}, self._memory):
                head = self._engine.fetch(f"select * from {rows.select(group)} t limit {_HEAD_ROWS}")
                _widen(found, [head, *self._first_present(rows, head)])
            return found

        sides = self._engine.each(
            lambda side: measure(*side), zip(self._sides, varying, self._stored, strict=True), sum(pages.values())
        )
        return {name: max(side[name] for side in sides) for name in widths}

    def _first_present(self, rows: Rows, head: pl.DataFrame) -> Iterator[pl.DataFrame]:
        """Yields the first values of each column that has none in the head, where its source is quick to read."""
        for name in (column.name for column in head if rows.source and column.null_count() == _HEAD_ROWS):
            present = rows.where(rows.all_present([name]), [name]).select([name])
            yield self._engine.fetch(f"select * from {present} t limit {_HEAD_ROWS}")


def batched(sizes: Mapping[str, float], room: float, most: float = math.inf) -> list[list[str]]:
    """Returns the names in order, in groups of up to `most` whose sizes fit the room. A larger one is alone."""
    groups, held = list[list[str]](), 0.0
    for name, size in sizes.items():
        if not groups or held + size > room or len(groups[-1]) >= most:
            groups.append([])
            held = 0
        groups[-1].append(name)
        held += size
    return groups


def _varies(rows: Rows, name: str) -> bool:
    return rows.types[name].nested or rows.types[name].kind in ("text", "binary", "other")


def _widen(widths: dict[str, float], frames: Iterable[pl.DataFrame]) -> None:
    for frame in frames:
        for name in widths.keys() & set(frame.columns):
            width = _TEXT_BYTES + frame.get_column(name).estimated_size() / max(frame.height, 1)
            widths[name] = max(widths[name], width)
