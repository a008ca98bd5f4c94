"""Finding the stretches of time in which too many requests were bad, and that chance does not explain."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from skewcheck.stats.significance import binomial_llr

# A log-likelihood ratio. Chance reaches it less than once in 400,000 tries, and a day holds many stretches to try.
DECISIVE = 13.0
# With no more bad requests than this, a whole log says nothing.
FEWEST_BAD = 4
# Where requests are rare, a stretch needs only this many bad minutes, however long it must last.
ENOUGH_MINUTES = 5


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
    """Stretches of at least `lasting` minutes with over the `allowed` share bad. Their value is the share good.

    The arrays have an entry for each minute with a request, in order.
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


def shortfall(seen: float, expected: float) -> float:
    """The log-likelihood ratio of a count's falling this far short of its mean."""
    return expected - seen + (seen * math.log(seen / expected) if seen else 0) if seen < expected else 0.0


def runs_of(flags: np.ndarray) -> Iterator[tuple[int, int]]:
    """The start and end of each run of true entries."""
    edges = np.flatnonzero(np.diff(flags.astype(int), prepend=0, append=0)).tolist()
    return zip(edges[::2], edges[1::2], strict=True)


def _chains(known: np.ndarray, excess: np.ndarray, allowed: float) -> Iterator[tuple[int, int]]:
    """Runs of bad minutes, joined where too few requests lie between them to show a recovery (the rule of three)."""
    beyond = np.flatnonzero(excess > 0)
    before = np.concatenate([[0], np.cumsum(known)])
    between = before[beyond[1:]] - before[beyond[:-1] + 1]
    for chain in np.split(beyond, np.flatnonzero(between * max(allowed, 1e-3) >= 3) + 1):
        if len(chain):
            yield int(chain[0]), int(chain[-1]) + 1


def _densest_parts(excess: np.ndarray, first: int, last: int) -> Iterator[tuple[int, int]]:
    """The part with the greatest total excess, then the same of what lies on either side of it."""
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
