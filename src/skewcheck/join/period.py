"""Cutting both sides to a period without splitting a pair at its edge."""

import datetime as dt
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from skewcheck.common.errors import SkewcheckError
from skewcheck.engine.base import Engine
from skewcheck.join.rows import Rows
from skewcheck.rules.model import Period

# Times before 1971 or from 2200 on stand for none: zero, seconds read as milliseconds, or the year 9999.
FIRST_REAL, LAST_REAL = 31_536_000 * 10**6, 7_258_118_400 * 10**6


class RowsRead(NamedTuple):
    rows: int
    # Those whose time is a placeholder.
    undated: int


@dataclass(frozen=True)
class Window:
    """In microseconds since the epoch; the end is not in it."""

    time: str
    start: int
    end: int
    margin: int

    @classmethod
    def of(cls, period: Period, date: dt.date, time: str, match_within: dt.timedelta | None = None) -> "Window":
        start, end = period.bounds(date)
        if start >= end:
            raise SkewcheckError("`period` ends before it starts.")
        margin = max(period.margin, match_within or period.margin)
        moments = (start.timestamp(), end.timestamp(), margin.total_seconds())
        return cls(time, *(round(seconds * 1e6) for seconds in moments))

    def holds(self, rows: Rows, margin: int = 0) -> str:
        """Returns SQL for whether a row is kept. One with no real time is, since leaving it out could hide a fault."""
        time = rows.dialect.quote(self.time)
        inside = f"{time} >= {self.start - margin} and {time} < {self.end + margin}"
        return f"({time} is null or ({inside}) or {self._is_placeholder(time)})"

    def count(self, engine: Engine, rows: Rows) -> RowsRead:
        timed = self.time in rows.types
        placeholder = self._is_placeholder(rows.dialect.quote(self.time)) if timed else "false"
        read = rows.select([self.time] if timed else [])
        return RowsRead(
            *engine.fetch(f"select count(*) as n, count(case when {placeholder} then 1 end) as p from {read} t").row(0)
        )

    def inside(self, rows: Rows, margin: int = 0) -> Rows:
        return rows.where(self.holds(rows, margin), [self.time]) if self.time in rows.types else rows

    def with_margin(self, rows: Rows) -> Rows:
        return self.inside(rows, self.margin)

    def cut(self, engine: Engine, serving: Rows, offline: Rows, key: Sequence[str]) -> tuple[Rows, Rows]:
        """A pair belongs to the period that its serving row is in."""
        inside = self.inside(serving)
        if not key:
            return inside, self.inside(offline)
        elsewhere = [self._outside(serving).select(key)]
        if self.time in offline.types:
            offline = self._nearest_to_period(engine, self.with_margin(offline), key)
            elsewhere = [self._outside(rows).select(key) for rows in (self.with_margin(serving), offline)]
        union = " union ".join(f"select * from {rows} t" for rows in elsewhere)
        others = engine.store(f"select * from ({union}) t except select * from {inside.select(key)} t", "other_periods")
        return inside, offline.lacking_key_in(others, key)

    def _is_placeholder(self, time: str) -> str:
        return f"{time} not between {FIRST_REAL} and {LAST_REAL}" if self.start >= FIRST_REAL else "false"

    def _outside(self, rows: Rows) -> Rows:
        return rows.where(f"not {self.holds(rows)}", [self.time])

    def _nearest_to_period(self, engine: Engine, offline: Rows, key: Sequence[str]) -> Rows:
        """Less the margin's rows whose key has one in the period, such as the next day's snapshot of an entity."""
        inside, outside = self.inside(offline), self._outside(offline)
        twice = engine.store(f"select * from {inside.having_key_in(outside.select(key), key).select(key)} t", "twice")
        if not engine.count(twice):
            return offline
        straddling = outside.lacking_key_in(twice, key).select(offline.types)
        return inside.plus(engine.store(f"select * from {straddling} t", "margin"))
