"""When a daily batch lands, as told by the one moment at which the entities' served values change.

Set against values of the moment, such a feature is wrong all day, and its rate hardly shows a batch that is late.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from skewcheck.diagnose.context import DAY, HOUR, MINUTE
from skewcheck.diagnose.pairs import FeatureSkew
from skewcheck.rules.accepted import minutes_of, span_of

# A batch has landed at a moment that lies within this share of the changes, and within this many.
MOST_CHANGES, FEWEST_CHANGES = 0.7, 15
# The accepted span starts this long before the usual landing, since early does no harm. It ends at the half hour
# that leaves this much room after the latest landing, of which one that is more than `LATEST` late teaches nothing.
EARLY, ROOM, LATEST = 3 * HOUR, 30 * MINUTE, 90 * MINUTE


class Changes(NamedTuple):
    """Each two rows of an entity that follow each other: their times, and whether the served value changed."""

    starts: np.ndarray
    ends: np.ndarray
    changed: np.ndarray
    offline_changes: int

    def landing(self) -> tuple[float, float] | None:
        """Returns the times between which most of the changes happened, if there are such times."""
        starts, ends = np.sort(self.starts[self.changed]), np.sort(self.ends[self.changed])
        spanning = np.searchsorted(starts, starts, "right") - np.searchsorted(ends, starts, "right")
        if spanning.max(initial=0) < max(FEWEST_CHANGES, MOST_CHANGES * len(starts)):
            return None
        first = starts[spanning.argmax()]
        return float(first), float(ends[np.searchsorted(ends, first, "right")])


def changes_of(skew: FeatureSkew) -> list[Changes]:
    """Returns the changes for each entity."""
    times, served, found = skew.context.times, skew.serving, []
    # A timeout is no refresh.
    is_served = ~served.missing & (served.numbers != 0 if skew.type.ordered else True)
    for codes, rows in skew.context.histories.values():
        assert times is not None
        rows = rows[is_served[rows]]
        is_same = codes[rows[1:]] == codes[rows[:-1]]
        before, after = rows[:-1][is_same], rows[1:][is_same]
        changed, offline = (side.codes[before] != side.codes[after] for side in (served, skew.offline))
        found.append(Changes(times[before], times[after], changed, int(offline.sum())))
    return found


def landing_of(changes: Sequence[Changes]) -> tuple[float, float] | None:
    return next(filter(None, (found.landing() for found in changes)), None)


def usual_span(days: Sequence[Sequence[Changes]]) -> str | None:
    """Returns the part of the day in which the batch may land, if most of the days show it landing."""
    # Where offline too stands still all day, a batch that is still wrong after it lands is not merely behind.
    moving = ([found for found in day if found.offline_changes >= FEWEST_CHANGES] for day in days)
    landings = np.array([landing[1] % DAY for day in moving if (landing := landing_of(day))])
    if 2 * len(landings) <= len(days):
        return None
    usual = np.sort(landings)[(len(landings) - 1) // 2]
    delays = (landings - usual + DAY / 2) % DAY - DAY / 2
    if 2 * (is_near := np.abs(delays) <= LATEST).sum() <= len(days):
        return None
    start, end = (usual - EARLY) // ROOM, -(-(usual + delays[is_near].max() + ROOM) // ROOM)
    return span_of(int(start * ROOM / MINUTE), int(end * ROOM / MINUTE))


def is_missed(changes: Sequence[Changes], span: str) -> bool:
    """Returns whether the batch surely landed outside this part of the day, or did not land."""
    start, end = (minutes * MINUTE for minutes in minutes_of(span))
    if landing := landing_of(changes):
        return (landing[0] - start) % DAY > (end - start) % DAY and (start - landing[0]) % DAY > landing[1] - landing[0]
    for found in changes:
        is_across = (end - found.starts) % DAY < found.ends - found.starts
        if is_across.sum() >= 2 * FEWEST_CHANGES and not found.changed.any():
            return True
    return False
