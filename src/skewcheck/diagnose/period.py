"""When mismatches began and ended."""

import math
from typing import NamedTuple

import numpy as np

from skewcheck.compare.arrays import unique
from skewcheck.compare.sample import as_numbers
from skewcheck.diagnose.contrast import Contrast
from skewcheck.stats.significance import g_statistic

FEWEST_MISMATCHES = 10
# Chi-squares, high since every pair of moments is a candidate: for there being a period, and for each of its edges.
STRENGTH, EDGE_STRENGTH = 32, 16
MOST_EPISODES = 4


class Period(NamedTuple):
    """Epoch seconds of the first and last mismatch; infinite where the data shows no such edge."""

    start: float
    end: float

    def rows(self, times: np.ndarray) -> np.ndarray:
        return np.asarray((times >= self.start) & (times <= self.end))


def find_period(contrast: Contrast) -> Period | None:
    """The one stretch of time in which mismatches are densest, if they are far denser there."""
    times = contrast.case.context.times
    if times is None or not (found := _densest(contrast)):
        return None
    timed = contrast.within(np.isfinite(times))
    return _with_real_edges(timed, found, times) if timed.strength(found.rows(times)) >= STRENGTH else None


def widened(contrast: Contrast, period: Period) -> Period | None:
    """To take in other episodes as bad, so that a fault which came back is not said to have ended."""
    times = contrast.case.context.times
    assert times is not None
    rate = contrast.rate(period.rows(times))
    for _ in range(MOST_EPISODES):
        rest = contrast.within(~period.rows(times))
        other = _densest(rest)
        if not other or rest.rate(other.rows(times)) < rate / 3 or rest.strength(other.rows(times)) < STRENGTH:
            break
        period = Period(min(period.start, other.start), max(period.end, other.end))
    else:
        return None
    # A fault that builds up, as a frozen value does, began with its first mismatch if all was well before that.
    first = float(np.nanmin(times[contrast.wrong]))
    if first < period.start and contrast.within(times < period.start).strength(times >= first) >= EDGE_STRENGTH:
        period = Period(first, period.end)
    return _with_real_edges(contrast, period, times)


def sharpened(contrast: Contrast, period: Period) -> Period:
    """With its edges placed by all the mismatches that the comparison kept, which are more than the sample has."""
    context, moments = contrast.case.context, contrast.case.evidence.moments
    assert context.times is not None
    if moments.height <= len(contrast.case.evidence.wrong):
        return period
    wrong, right = as_numbers(moments["time"].drop_nulls()), context.times[contrast.right & np.isfinite(context.times)]
    times = np.concatenate([wrong, right])
    order = np.argsort(times, kind="stable")
    times, is_wrong = times[order], order < len(wrong)
    first, last = _best_run(is_wrong, period.rows(times))
    start, end = period.start, period.end
    return Period(times[first] if math.isfinite(start) else start, times[last] if math.isfinite(end) else end)


def _densest(contrast: Contrast) -> Period | None:
    context = contrast.case.context
    order = context.in_time_order[(contrast.wrong | contrast.right)[context.in_time_order]]
    is_wrong = contrast.wrong[order]
    if context.times is None or is_wrong.sum() < FEWEST_MISMATCHES or is_wrong.all():
        return None
    # A start from coarse stretches, each bounded by mismatches.
    places = np.flatnonzero(is_wrong)
    ranks = unique(np.linspace(0, len(places) - 1, 33).astype(int))
    low, high = (ranks[side] for side in np.triu_indices(len(ranks), 1))
    fits = g_statistic(high - low + 1, places[high] - places[low] + 1, len(places), len(order))
    if fits.max() < STRENGTH / 2:
        return None
    inside = np.zeros(len(order), bool)
    inside[places[low[fits.argmax()]] : places[high[fits.argmax()]] + 1] = True
    first, last = _best_run(is_wrong, inside)
    return Period(float(context.times[order[first]]), float(context.times[order[last]]))


def _best_run(is_wrong: np.ndarray, inside: np.ndarray) -> tuple[int, int]:
    """The first and last row of the run that is likeliest to have one rate, with another rate around it."""
    for _ in range(3):
        high, low = ((is_wrong[part].sum() + 0.5) / (part.sum() + 1) for part in (inside, ~inside))
        if high <= low:
            break
        scores = np.where(is_wrong, math.log(high / low), math.log((1 - high) / (1 - low)))
        totals = np.concatenate([[0], np.cumsum(scores)])
        end = int(np.argmax(totals - np.minimum.accumulate(totals)))
        inside = np.zeros(len(is_wrong), bool)
        inside[int(np.argmin(totals[:end])) : end] = True
    run = np.flatnonzero(inside)
    return int(run[0]), int(run[-1])


def _with_real_edges(contrast: Contrast, period: Period, times: np.ndarray) -> Period | None:
    inside = period.rows(times)
    began, ended = (
        outside.any() and contrast.within(inside | outside).strength(inside) >= EDGE_STRENGTH
        for outside in (times < period.start, times > period.end)
    )
    return Period(period.start if began else -math.inf, period.end if ended else math.inf) if began or ended else None
