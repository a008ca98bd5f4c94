"""When mismatches began and ended, and their rate over time."""

import datetime as dt
import math
from typing import NamedTuple

import numpy as np

from skewcheck.compare.arrays import distinct, unique
from skewcheck.compare.sample import as_numbers
from skewcheck.diagnose.context import Context
from skewcheck.diagnose.contrast import Contrast
from skewcheck.engine.dialect import double
from skewcheck.result.diagnosis import Timeline
from skewcheck.stats.significance import binomial_llr, g_statistic

FEWEST_MISMATCHES = 10
# Chi-squares, high since every pair of moments is a candidate: for there being a period, and for each of its edges.
STRENGTH, EDGE_STRENGTH = 32, 16
MOST_EPISODES = 4
# A rate that falls to this, and to a tenth of what it was, is back to everyday noise.
NOISE_RATE = 0.01
MOST_STEPS = 72
_MINUTES = [1, 2, 5, 10, 15, 30, 60, 120, 180, 360, 720, *(1440 * days for days in (1, 2, 7, 14, 28, 91, 364))]
_STEPS = [1, 5, 15, 30, *(60 * minutes for minutes in _MINUTES)]


class TimeSpan(NamedTuple):
    """Epoch seconds of the first and last mismatch; infinite where the data shows no such edge."""

    start: float
    end: float

    def rows(self, times: np.ndarray) -> np.ndarray:
        return np.asarray((times >= self.start) & (times <= self.end))


def find_period(contrast: Contrast) -> TimeSpan | None:
    """Returns the one stretch of time in which mismatches are densest, if they are far denser there."""
    times = contrast.skew.context.times
    if times is None or not (found := _densest(contrast)):
        return None
    timed = contrast.within(np.isfinite(times))
    return _with_real_edges(timed, found, times) if timed.strength(found.rows(times)) >= STRENGTH else None


def likeliest_onset(contrast: Contrast) -> float:
    """Returns the time of the first of a few mismatches if they all come late in the log, and else infinity."""
    context = contrast.skew.context
    if context.times is None or not np.isfinite(context.times[contrast.wrong]).any():
        return math.inf
    first, requests = float(np.nanmin(context.times[contrast.wrong])), distinct(context.requests[contrast.wrong])
    before, after = (contrast.counts(rows)[1] for rows in (context.times < first, context.times >= first))
    # One late event can make two requests wrong at once. About one guess in 50 may be chance.
    trials = max(requests - 2, 0)
    return first if binomial_llr(trials, trials, after / (before + after)) >= math.log(50) else math.inf


def widened(contrast: Contrast, period: TimeSpan) -> TimeSpan | None:
    """Returns the period extended over other episodes of like rate, so that a fault that came back has not ended."""
    times = contrast.skew.context.times
    assert times is not None
    rate = contrast.rate(period.rows(times))
    for _ in range(MOST_EPISODES):
        rest = contrast.within(~period.rows(times))
        other = _densest(rest)
        if not other or rest.rate(other.rows(times)) < rate / 3 or rest.strength(other.rows(times)) < STRENGTH:
            break
        period = TimeSpan(min(period.start, other.start), max(period.end, other.end))
    else:
        return None
    # A fault that builds up, as a frozen value does, began with its first mismatch if all was well before that.
    first = float(np.nanmin(times[contrast.wrong]))
    if first < period.start and contrast.within(times < period.start).strength(times >= first) >= EDGE_STRENGTH:
        period = TimeSpan(first, period.end)
    return _with_real_edges(contrast, period, times)


def sharpened(contrast: Contrast, period: TimeSpan) -> TimeSpan:
    """Returns the period with its edges placed by all the mismatches that were kept, not only the sample's."""
    context, moments = contrast.skew.context, contrast.skew.evidence.moments
    assert context.times is not None
    if moments.height <= len(contrast.skew.evidence.wrong):
        return period
    wrong, right = as_numbers(moments["time"].drop_nulls()), context.times[contrast.right & np.isfinite(context.times)]
    times = np.concatenate([wrong, right])
    order = np.argsort(times, kind="stable")
    times, is_wrong = times[order], order < len(wrong)
    first, last = _best_run(is_wrong, period.rows(times))
    start, end = period.start, period.end
    return TimeSpan(times[first] if math.isfinite(start) else start, times[last] if math.isfinite(end) else end)


def _densest(contrast: Contrast) -> TimeSpan | None:
    context = contrast.skew.context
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
    return TimeSpan(float(context.times[order[first]]), float(context.times[order[last]]))


def _best_run(is_wrong: np.ndarray, inside: np.ndarray) -> tuple[int, int]:
    """Returns the first and last row of the maximum-likelihood run with a higher rate than the rows around it."""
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


def _with_real_edges(contrast: Contrast, period: TimeSpan, times: np.ndarray) -> TimeSpan | None:
    inside = period.rows(times)
    began, ended = (
        outside.any() and contrast.within(inside | outside).strength(inside) >= EDGE_STRENGTH
        for outside in (times < period.start, times > period.end)
    )
    # A fault that only became rarer has not ended.
    before, during, after = map(contrast.rate, (times < period.start, inside, times > period.end))
    ended = ended and after <= max(min(NOISE_RATE, during / 10), 2 * before if began else 0)
    return TimeSpan(period.start if began else -math.inf, period.end if ended else math.inf) if began or ended else None


class TimeBins(NamedTuple):
    """The matched rows in equal steps of time. The outer steps take whatever lies beyond them."""

    start: float
    step: float
    rows: np.ndarray

    @classmethod
    def of(cls, context: Context) -> "TimeBins | None":
        if context.times is None:
            return None
        times = np.sort(context.times[(context.times >= 0) & (context.times < 2**37)])
        if not len(times) or times[0] == times[-1]:
            return None
        low, high = times[0], times[-1]
        # A few rows from a broken clock would squeeze the rest into one step.
        if 0 < 5 * np.ptp(bulk := times[[len(times) // 100, -1 - len(times) // 100]]) < high - low:
            low, high = bulk
        step = next((step for step in _STEPS if (high - low) / step < MOST_STEPS), (high - low) / MOST_STEPS)
        start = float(low // step * step)
        steps = cls(start, float(step), np.zeros(int((high - start) // step) + 1, int))
        return cls(
            start, steps.step, steps.tally(context.times) if context.sample.share == 1 else steps._fetch(context)
        )

    def tally(self, times: np.ndarray) -> np.ndarray:
        steps = (times[np.isfinite(times)] - self.start) // self.step
        return np.bincount(np.clip(steps, 0, len(self.rows) - 1).astype(int), minlength=len(self.rows))

    def timeline(self, contrast: Contrast, mismatches: int) -> Timeline:
        moments, times = contrast.skew.evidence.moments, contrast.skew.context.times
        assert times is not None
        rates = self.tally(as_numbers(moments["time"])) * (mismatches / moments.height) / np.maximum(self.rows, 1)
        if moments.height < mismatches:
            # Where most rows are wrong, the few that are right tell the rate better than a share of the wrong ones.
            wrong = self.tally(times[contrast.wrong]) * contrast.wrong_weight
            sampled = wrong / (wrong + self.tally(times[contrast.right]) * contrast.right_weight)
            rates = np.where(sampled > 0.5, sampled, rates)
        return Timeline(
            start=dt.datetime.fromtimestamp(self.start, dt.UTC).isoformat().replace("+00:00", "Z"),
            step_seconds=self.step,
            rows=self.rows.tolist(),
            rates=[float(f"{min(rate, 1):.4g}") if rows else None for rate, rows in zip(rates, self.rows, strict=True)],
        )

    def _fetch(self, context: Context) -> np.ndarray:
        comparison, name = context.comparison, str(context.rules.time)
        time = comparison.engine.dialect.quote(name)
        step = f"floor(({time} - {double(self.start * 1e6)}) / {double(self.step * 1e6)})"
        step = f"cast(greatest(0, least({len(self.rows) - 1}, {step})) as bigint)"
        steps = f"select {step} as step from {comparison.serving.matched.select([name])} t where {time} is not null"
        found = comparison.engine.fetch(f"select step, count(*) as n from ({steps}) t group by step")
        return np.bincount(found["step"].to_numpy(), found["n"].to_numpy(), len(self.rows)).astype(int)
