"""Cutting both sides to a period without splitting a pair at its edge."""

import datetime as dt
from collections.abc import Sequence
from dataclasses import dataclass
from zoneinfo import ZoneInfo

from skewcheck.compare.rows import Rows
from skewcheck.engine.base import Engine
from skewcheck.errors import SkewcheckError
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
        def zoned(moment: dt.datetime) -> dt.datetime:
            return moment if moment.tzinfo else moment.replace(tzinfo=ZoneInfo(period.timezone))

        if period.start and not period.end:
            end = zoned(period.start) + period.length
        else:
            end = zoned(period.end or dt.datetime.combine(date + dt.timedelta(days=1), dt.time()))
        start = zoned(period.start) if period.start else end - period.length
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
        outside = serving.where(f"not {self.holds(serving)}", [self.time])
        elsewhere = [outside.select(key)]
        if self.time in offline.types:
            offline = self.with_margin(offline)
            elsewhere = [
                self.with_margin(outside).select(key),
                offline.where(f"not {self.holds(offline)}", [self.time]).select(key),
            ]
        union = " union ".join(f"select * from {rows} t" for rows in elsewhere)
        others = engine.store(f"select * from ({union}) t except select * from {inside.select(key)} t", "other_periods")
        return inside, offline.lacking_key_in(others, key)
