"""An aggregate over another window or filter, or over a stream that loses events."""

import math

import numpy as np

from skewcheck.compare.arrays import distinct, marked, median
from skewcheck.diagnose.causes.base import NUMERIC, Fit, detector
from skewcheck.diagnose.pairs import Pairs, names_an_aggregate
from skewcheck.join.columns import words_of
from skewcheck.stats.significance import rank_correlation

FEWEST_PAIRS = 12
# Another window moves these either way, so a difference that goes one way has some other cause.
_NOT_SUMS = {"avg", "average", "mean", "median", "sd", "std", "stddev", "rate", "ratio", "share", "trend", "rank"}


@detector(
    "window",
    "is always off the same way, more so where it is large",
    "Compare the two sides' window, filters and what they add up. Look for events that one loses or counts twice.",
    NUMERIC,
    is_pattern=True,
)
def window(pairs: Pairs) -> Fit | None:
    numbers, lag = pairs.numbers, pairs.skew.lag
    if len(numbers) < FEWEST_PAIRS or (lag and lag.seconds is not None):
        return None
    lower = bool(median(numbers.gaps) < 0)
    hits = (numbers.gaps < 0) if lower else (numbers.gaps > 0)
    # Counts and sums of amounts are not negative, refunds aside.
    if hits.mean() < 0.97 or (np.minimum(numbers.offline, numbers.serving) < 0).mean() > 0.02:
        return None
    offline, gaps = numbers.offline[hits], np.abs(numbers.gaps[hits])
    trials = min(distinct(pairs.requests[numbers.among][hits]), 4 * len(numbers.varied))
    if trials < FEWEST_PAIRS or distinct(offline) < 3:
        return None
    if not (
        rank_correlation(offline, gaps) >= max(0.15, 3 / math.sqrt(trials)) or _hits_the_active(pairs, offline, trials)
    ):
        return None
    if not _is_an_aggregate(pairs) or (lower and not lag and _is_a_late_total(pairs)):
        return None
    way = "lower" if lower else "higher"
    summary = f"Serving is always {way}, more so where the value is large"
    summary += ", and no lag fits" if lag else ""
    advice = window.advice if lag else f"{window.advice} With `offline.sql` or `as_of`, a delay is tested too."
    return Fit(numbers.marks(hits), f"is {way} in serving", summary, advice=advice)


def _is_an_aggregate(pairs: Pairs) -> bool:
    """Whether the feature is a count or a sum. A discount, too, is off one way and more so where it is large."""
    offline, serving, skew = pairs.numbers.offline, pairs.numbers.serving, pairs.skew
    if skew.is_rank or _NOT_SUMS.intersection(words_of(skew.name)):
        return False
    # Which events are lost does not follow from the total, so one offline value is served as several.
    values = distinct(offline)
    if len(pairs.numbers.varied) == values >= 5 and pairs.trials(pairs.numbers.among) >= 5 * values:
        return False
    # A factor leaves something of every value, whereas a quiet entity can lose all of its events.
    empties = marked(np.minimum(offline, serving) == 0) >= max(2, 0.005 * len(offline))
    # Most entities are quiet, so a count's mean is above its median.
    known = skew.offline.numbers[np.isfinite(skew.offline.numbers)]
    if (empties and known.mean() > 1.1 * median(known)) or names_an_aggregate(skew.name):
        return True
    # A busy entity's sum keeps moving, and stays close to what it was.
    for entities, order in pairs.context.histories.values():
        values, follows = skew.offline.numbers[order], _follows(pairs, entities, order)
        before, after = values[:-1][follows], values[1:][follows]
        if len(before) >= FEWEST_PAIRS and (before != after).mean() > 0.5 and rank_correlation(before, after) > 0.8:
            return True
    return False


def _follows(pairs: Pairs, entities: np.ndarray, order: np.ndarray) -> np.ndarray:
    """Whether each row in `order` after the first is a later request of the same entity as the row before."""
    return np.asarray((np.diff(entities[order]) == 0) & (np.diff(pairs.context.requests[order]) != 0))


def _is_a_late_total(pairs: Pairs) -> bool:
    """Whether the value never falls, so has no window, and is right again later, so has lost no events."""
    skew = pairs.skew
    for entities, order in pairs.context.histories.values():
        order = order[(skew.is_wrong | skew.is_right)[order]]
        follows, steps = _follows(pairs, entities, order), np.diff(skew.offline.numbers[order])
        after_wrong = follows & skew.is_wrong[order][:-1]
        never_falls = (follows & (steps > 0)).sum() >= 50 * (1 + (follows & (steps < 0)).sum())
        if never_falls and (after_wrong & skew.is_right[order][1:]).sum() > 0.1 * after_wrong.sum():
            return True
    return False


def _hits_the_active(pairs: Pairs, wrong: np.ndarray, trials: int) -> bool:
    """Whether the wrong rows have larger values than the right ones, as when a few events are lost."""
    right = pairs.skew.offline.numbers[pairs.skew.is_right]
    right = np.sort(right[right > 0])
    if len(right) < FEWEST_PAIRS:
        return False
    ranks = (np.searchsorted(right, wrong) + np.searchsorted(right, wrong, "right")) / 2 / len(right)
    return bool(ranks.mean() - 0.5 >= max(0.07, 3.5 * math.sqrt((1 / trials + 1 / len(right)) / 12)))
