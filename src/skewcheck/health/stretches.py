"""Counts by the minute as time series, and the stretches in which more requests were bad than chance explains."""

import datetime as dt
import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from skewcheck.result.health import Series
from skewcheck.stats.significance import binomial_llr

# A log-likelihood ratio. Chance reaches it less than once in 400,000 tries, and a day holds many stretches to try.
DECISIVE = 13.0
# With no more bad requests than this, a whole log says nothing.
FEWEST_BAD = 4
# Where requests are rare, a stretch needs only this many bad minutes, however long it must last.
ENOUGH_MINUTES = 5
MOST_POINTS = 144


@dataclass(frozen=True)
class Stretch:
    """In minutes since the epoch; the end is not in it. `value` is the check's measure over it."""

    start: int
    end: int
    value: float

    @property
    def minutes(self) -> int:
        return self.end - self.start


def bad_stretches(
    minutes: np.ndarray, known: np.ndarray, bad: np.ndarray, allowed: float, lasting: float
) -> list[Stretch]:
    """Returns the stretches of at least `lasting` minutes in which over the `allowed` share is bad.

    Their value is the share that is good. The arrays have an entry for each minute with a request, in order.
    """
    excess = np.round(bad - allowed * known, 6)
    all_known, all_bad, found = known.sum(), bad.sum(), []
    for first, last in _chains(known, excess, allowed):
        for start, end in _densest_parts(excess, first, last):
            requests, wrong = known[start:end].sum(), bad[start:end].sum()
            stretch = Stretch(int(minutes[start]), int(minutes[end - 1]) + 1, float(1 - wrong / requests))
            if stretch.minutes < lasting or (excess[start:end] > 0).sum() < min(lasting, ENOUGH_MINUTES):
                continue
            usual = min(allowed, (all_bad - wrong + 1) / (all_known - requests + 2))
            throughout = requests > all_known / 2 and is_beyond(all_known, all_bad, allowed)
            if throughout or binomial_llr(wrong, requests, usual) >= DECISIVE:
                found.append(stretch)
    return sorted(found, key=lambda stretch: stretch.start)


def is_beyond(known: float, bad: float, allowed: float) -> bool:
    return bad > FEWEST_BAD and round(bad - allowed * known, 6) > 0


def runs_of(flags: np.ndarray) -> Iterator[tuple[int, int]]:
    """Yields the start and end of each run of true entries."""
    edges = np.flatnonzero(np.diff(flags.astype(int), prepend=0, append=0)).tolist()
    return zip(edges[::2], edges[1::2], strict=True)


def moment_of(minute: float) -> dt.datetime:
    return dt.datetime(1970, 1, 1, tzinfo=dt.UTC) + dt.timedelta(minutes=float(minute))


def bulk_of(minutes: np.ndarray, counts: np.ndarray) -> tuple[int, int]:
    """Returns the first and last minute, ignoring the few rows that stray far from the rest."""
    below = np.cumsum(counts)
    low, high = minutes[np.searchsorted(below, [0.005 * below[-1], 0.995 * below[-1]])]
    return int(low), int(high)


def series_of(minutes: np.ndarray, above: np.ndarray, below: np.ndarray, shortest_step: int = 1) -> Series:
    """Returns the ratio of two counts, in steps of whole minutes."""
    low, high = bulk_of(minutes, below)
    near = np.abs(minutes - (low + high) / 2) <= (high - low) * 0.75 + 60
    minutes, above, below = minutes[near], above[near], below[near]
    step = math.ceil((minutes[-1] - minutes[0] + 1) / MOST_POINTS / shortest_step) * shortest_step
    places = (minutes - minutes[0]) // step
    totals = zip(np.bincount(places, above), np.bincount(places, below), strict=True)
    values = [round(float(top / bottom), 4) if bottom else None for top, bottom in totals]
    return Series(start=moment_of(minutes[0]), step_seconds=step * 60, values=values)


def _chains(known: np.ndarray, excess: np.ndarray, allowed: float) -> Iterator[tuple[int, int]]:
    """Yields the runs of bad minutes. Minutes with too few requests to show a recovery do not end one."""
    beyond = np.flatnonzero(excess > 0)
    before = np.concatenate([[0], np.cumsum(known)])
    between = before[beyond[1:]] - before[beyond[:-1] + 1]
    # The rule of three: n good requests in a row show that under 3 in n are bad.
    for chain in np.split(beyond, np.flatnonzero(between * max(allowed, 1e-3) >= 3) + 1):
        if len(chain):
            yield int(chain[0]), int(chain[-1]) + 1


def _densest_parts(excess: np.ndarray, first: int, last: int) -> Iterator[tuple[int, int]]:
    """Yields the part with the greatest total excess, then the same of what lies on either side of it."""
    left = [(first, last)]
    while left:
        first, last = left.pop()
        totals = np.concatenate([[0], np.cumsum(excess[first:last])])
        gains = totals - np.minimum.accumulate(totals)
        if gains.max() > 1e-9:
            end = int(gains.argmax())
            start = end - int(totals[end::-1].argmin())
            yield first + start, first + end
            left += [(first, first + start), (first + end, last)]
