"""Finding the parts of the day in which a feature's mismatches gather on most days, as before a batch lands."""

from collections.abc import Sequence

import numpy as np

from skewcheck.accepted.mismatches import Profile
from skewcheck.rules.accepted import span_of
from skewcheck.stats.significance import g_statistic

SLOT_MINUTES = 30
SLOTS = 24 * 60 // SLOT_MINUTES
# Hours stand out with this many times the rate of the others. Busy hours alone give late events less.
TIMES = 5
# They must do so on this share of the days, and with this G statistic over all of them.
MOST_DAYS, STRENGTH = 0.7, 60
MOST_SPANS, MOST_LATE_SLOTS = 4, 2

# Each run of slots, round the clock.
_RUNS = ((np.arange(SLOTS) - np.arange(SLOTS)[:, None]) % SLOTS < np.arange(1, SLOTS)[:, None, None]).reshape(-1, SLOTS)


def find_hours(days: Sequence[Profile], marks: Sequence[Sequence[np.ndarray]]) -> tuple[str, ...]:
    """Returns the spans in which any of these sets of mismatches gathers. Each set has a mask for each day."""
    rows = np.array([_by_slot(day, np.arange(day.traffic.uniform)) * day.scale for day in days])
    slots = np.zeros(SLOTS, bool)
    for masks in marks:
        hits = np.array([_by_slot(day, day.wrong[mask]) for day, mask in zip(days, masks, strict=True)])
        together = float(np.median([day.request_size(mask) for day, mask in zip(days, masks, strict=True)]))
        slots |= _dense_slots(hits / together, np.maximum(rows, hits) / together)
    # Room for a batch that lands a little later than it ever did.
    slots |= np.roll(slots, 1)
    starts = np.flatnonzero(slots & ~np.roll(slots, 1)).tolist()
    ends = (start + int(np.argmin(np.roll(slots, -start))) for start in starts)
    return tuple(span_of(start * SLOT_MINUTES, end * SLOT_MINUTES) for start, end in zip(starts, ends, strict=True))


def _by_slot(day: Profile, rows: np.ndarray) -> np.ndarray:
    minutes = day.traffic.minutes[rows]
    return np.bincount((minutes[np.isfinite(minutes)] // SLOT_MINUTES).astype(int), minlength=SLOTS)


def _dense_slots(hits: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """`hits` and `rows` have a row for each day and a column for each slot."""
    rates = hits / np.maximum(rows, 1e-9)
    # Each slot's worst third of the days is cut down, so that an outage makes no pattern and widens none.
    all_hits = (np.minimum(rates, np.sort(rates, axis=0)[-1 - len(rates) // 3]) * rows).sum(axis=0)
    all_rows = rows.sum(axis=0)
    chosen, runs = np.zeros(SLOTS, bool), list[np.ndarray]()
    while len(runs) < MOST_SPANS and all_hits[~chosen].any():
        inside, outside = (_RUNS & ~chosen).T.astype(float), (~_RUNS & ~chosen).T.astype(float)
        on_days = (hits @ inside) * (rows @ outside) > 2 * (hits @ outside) * (rows @ inside)
        strength = g_statistic(all_hits @ inside, all_rows @ inside, all_hits[~chosen].sum(), all_rows[~chosen].sum())
        strength *= on_days.mean(axis=0) >= MOST_DAYS
        if strength.max() < STRENGTH:
            break
        runs.append(inside[:, strength.argmax()] > 0)
        chosen |= runs[-1]
    while runs and _rate(hits, rows, runs[-1]) < TIMES * _rate(hits, rows, ~chosen):
        chosen &= ~runs.pop()
    # A batch lands later on some days than on others, which leaves a few slots after the run with part of its rate.
    is_raised = (rates > _rate(hits, rows, chosen) / TIMES).sum(axis=0) > 1
    for _ in range(MOST_LATE_SLOTS):
        chosen |= np.roll(chosen, 1) & is_raised
    return chosen


def _rate(hits: np.ndarray, rows: np.ndarray, slots: np.ndarray) -> float:
    """Returns the rate in these slots on the median day."""
    return float(np.median(hits[:, slots].sum(axis=1) / np.maximum(rows[:, slots].sum(axis=1), 1)))
