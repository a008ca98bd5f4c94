"""The usual volume, from earlier runs."""

import datetime as dt
import statistics
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from skewcheck.result.health import Traffic

# A level that has lasted this many runs is the new usual.
RUNS_REMEMBERED = 28
RECENT_RUNS = 7
# One busy hour on one day must not set the standard.
RUNS_FOR_HOURS = 3


@dataclass(frozen=True)
class EarlierTraffic:
    date: dt.date
    traffic: Traffic
    # Whether its volume failed.
    failed: bool


@dataclass(frozen=True)
class Usual:
    rows: float
    runs: int
    variant_shares: dict[str, float]
    # By hour of the day; None until some run had a time column.
    hourly_rows: np.ndarray | None
    silent_minutes: np.ndarray | None


def usual_on(date: dt.date, earlier: Sequence[EarlierTraffic]) -> Usual | None:
    """`earlier` is oldest first. Nights that failed do not count, or a lasting fault would pass as mended."""
    if not earlier:
        return None
    sound = [run for run in earlier if not run.failed] or list(earlier)
    recent = [run.traffic for run in sound[-RECENT_RUNS:]]
    rows = statistics.median_low(traffic.rows for traffic in recent)
    # A drop that recovers, and comes back on the same weekday, is the shape of the week.
    weekday = [run.traffic for run in earlier if run.date.weekday() == date.weekday() and run.date <= sound[-1].date]
    weekday = weekday[-3:] if len(weekday) > 1 else []
    if weekday:
        rows = statistics.median_high(traffic.rows for traffic in weekday)
    hourly = silent = None
    for group, busier in ((recent, False), (weekday, True)):
        if timed := [traffic for traffic in group if traffic.hourly_rows]:
            own_rows = _middle([traffic.hourly_rows for traffic in timed], busier)
            own_silent = _middle([traffic.silent_minutes for traffic in timed], not busier)
            hourly = own_rows if hourly is None else np.minimum(hourly, own_rows)
            silent = own_silent if silent is None else np.maximum(silent, own_silent)
    return Usual(rows, len(recent), recent[-1].variant_shares, hourly, silent)


def _middle(days: list[list[float]], high: bool) -> np.ndarray:
    hours: np.ndarray = np.sort(days, axis=0)[(len(days) - (not high)) // 2]
    return hours
