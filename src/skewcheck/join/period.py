"""Cutting both sides to a period without splitting a pair at its edge."""

import datetime as dt
from collections.abc import Sequence
from dataclasses import dataclass

from skewcheck.common.errors import SkewcheckError
from skewcheck.engine.base import Engine
from skewcheck.join.rows import Rows
from skewcheck.rules.model import Period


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
        """A row with no time is kept: leaving it out could hide a fault."""
        time = rows.dialect.quote(self.time)
        return f"({time} is null or ({time} >= {self.start - margin} and {time} < {self.end + margin}))"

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
