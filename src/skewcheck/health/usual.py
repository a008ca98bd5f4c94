"""The usual volume, from earlier runs."""

import datetime as dt
from collections.abc import Sequence
from typing import NamedTuple

from skewcheck.result.health import Traffic

# A level that has lasted this many runs is the new usual.
RUNS_REMEMBERED = 28
RECENT_RUNS = 7
# One busy hour on one day must not set the standard.
RUNS_FOR_HOURS = 3


class EarlierTraffic(NamedTuple):
    date: dt.date
    traffic: Traffic
    # Whether its volume failed.
    failed: bool


class Usual(NamedTuple):
    rows: float
    runs: int
    variant_shares: dict[str, float]
    # By hour of the day; empty until some run had a time column.
    hourly_rows: list[float]
    silent_minutes: list[float]


def usual_on(date: dt.date, earlier: Sequence[EarlierTraffic]) -> Usual | None:
    """Returns the usual volume from `earlier` runs, oldest first. Failed ones do not count, so a lasting drop fails."""
    if not earlier:
        return None
    sound = [run for run in earlier if not run.failed] or list(earlier)
    recent = [run.traffic for run in sound[-RECENT_RUNS:]]
    # A drop that recovers, and comes back on the same weekday, is the shape of the week.
    weekday = [run.traffic for run in earlier if run.date.weekday() == date.weekday() and run.date <= sound[-1].date]
    weekday = weekday[-3:] if len(weekday) > 1 else []
    rows = _median([traffic.rows for traffic in weekday or recent], high=bool(weekday))
    hourly, silent = [], []
    for group, busier in ((recent, False), (weekday, True)):
        if timed := [traffic for traffic in group if traffic.hourly_rows]:
            hourly.append([_median(hour, busier) for hour in zip(*(t.hourly_rows for t in timed), strict=True)])
            silent.append([_median(hour, not busier) for hour in zip(*(t.silent_minutes for t in timed), strict=True)])
    quietest = list(map(min, zip(*hourly, strict=True))), list(map(max, zip(*silent, strict=True)))
    return Usual(rows, len(recent), recent[-1].variant_shares, *quietest)


def _median(values: Sequence[float], high: bool) -> float:
    """Returns the middle value: of an even number, the higher or the lower of the middle two."""
    return sorted(values)[(len(values) - (not high)) // 2]
