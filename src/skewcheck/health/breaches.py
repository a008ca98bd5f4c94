"""Stretches of time as a result holds them and as a sentence tells them."""

import datetime as dt
import math
from collections.abc import Sequence

import numpy as np

from skewcheck.common.text import duration, plural
from skewcheck.health.minutes import moment_of
from skewcheck.health.stretches import Stretch
from skewcheck.result.feature import FeatureResult
from skewcheck.result.health import Breach, HealthCheck, Series

MOST_BREACHES = 10
MOST_POINTS = 144
# How far apart an onset and the start of a breach may be, beyond what either is uncertain by.
COINCIDING = dt.timedelta(minutes=10)


def note_breaches(check: HealthCheck, stretches: Sequence[Stretch], log_minutes: int) -> None:
    longest = sorted(stretches, key=lambda stretch: -stretch.minutes)[:MOST_BREACHES]
    check.breaches = [
        Breach(start=moment_of(stretch.start), end=moment_of(stretch.end), value=stretch.value)
        for stretch in sorted(longest, key=lambda stretch: stretch.start)
    ]
    check.breached_share = min(sum(stretch.minutes for stretch in stretches) / log_minutes, 1)


def when(stretch: Stretch) -> str:
    start, end = moment_of(stretch.start), moment_of(stretch.end)
    until = f"{end:%H:%M}".replace("00:00", "24:00") if stretch.minutes <= 1440 else f"{end:%Y-%m-%d %H:%M}"
    return f"from {start:%Y-%m-%d %H:%M} to {until} UTC ({duration(stretch.minutes * 60)})"


def and_others(stretches: Sequence[Stretch]) -> str:
    return f" It happened {plural(len(stretches) - 1, 'more time')}." if len(stretches) > 1 else ""


def bulk_of(minutes: np.ndarray, counts: np.ndarray) -> tuple[int, int]:
    """The first and last minute, less the few rows that stray far from the rest."""
    below = np.cumsum(counts)
    low, high = minutes[np.searchsorted(below, [0.005 * below[-1], 0.995 * below[-1]])]
    return int(low), int(high)


def series_of(minutes: np.ndarray, above: np.ndarray, below: np.ndarray, shortest_step: int = 1) -> Series:
    """The ratio of two counts, in steps of whole minutes."""
    low, high = bulk_of(minutes, below)
    near = np.abs(minutes - (low + high) / 2) <= (high - low) * 0.75 + 60
    minutes, above, below = minutes[near], above[near], below[near]
    step = math.ceil((minutes[-1] - minutes[0] + 1) / MOST_POINTS / shortest_step) * shortest_step
    places = (minutes - minutes[0]) // step
    totals = zip(np.bincount(places, above), np.bincount(places, below), strict=True)
    values = [round(float(top / bottom), 4) if bottom else None for top, bottom in totals]
    return Series(start=moment_of(minutes[0]), step_seconds=step * 60, values=values)


def match_onsets(check: HealthCheck, features: Sequence[FeatureResult], leeway: dt.timedelta) -> list[str]:
    """Mark each breach with the features that began to differ when it began, and return them all."""
    for breach in check.breaches:
        breach.features = [
            feature.name
            for feature in features
            if breach.start and feature.onset and abs(feature.onset - breach.start) <= COINCIDING + leeway
        ]
    return list(dict.fromkeys(name for breach in check.breaches for name in breach.features))
