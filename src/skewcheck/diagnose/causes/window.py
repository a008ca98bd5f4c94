"""An aggregate over another window or filter, or over a stream that loses events."""

import math
import re

import numpy as np

from skewcheck.compare.arrays import distinct, marked, median
from skewcheck.diagnose.causes.base import NUMERIC, Fit, detector
from skewcheck.diagnose.causes.stale import NEEDS_HISTORY
from skewcheck.diagnose.pairs import Pairs
from skewcheck.join.columns import words_of
from skewcheck.stats.significance import rank_correlation

FEWEST_PAIRS = 12
_NAMES_AN_AGGREGATE = re.compile(r"(^|_)(\d+_?(m|min|h|d|w|(minute|hour|day|week|month)s?)|sum|total|spend|count)(_|$)")


@detector(
    "window",
    "is always off the same way, more so where it is large",
    "Compare the two sides' window length and filters, and look for events that one of them loses or counts twice.",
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
    summary += ", and no lag fits" if lag else ". A stale running total looks the same"
    advice = window.advice if lag else f"{window.advice} It may also be stale. {NEEDS_HISTORY}"
    if lower and pairs.context.labels is None:
        advice += " Offline may also count events from after the request, which `impact.label` would show."
    headline = f"is always {way} in serving (as with another window, or {'lost' if lower else 'repeated'} events)"
    return Fit(numbers.marks(hits), headline, summary, advice=advice)


def _is_an_aggregate(pairs: Pairs) -> bool:
    """A discount or a drifting exchange rate is also always off one way, and more so where the value is large."""
    offline, serving, skew = pairs.numbers.offline, pairs.numbers.serving, pairs.skew
    is_count = (offline == np.round(offline)).all() and (serving == np.round(serving)).all()
    # A factor leaves something of every value, whereas a quiet entity can lose all of its events.
    empties = marked(np.minimum(offline, serving) == 0) >= max(2, 0.005 * len(offline))
    if is_count or empties or _NAMES_AN_AGGREGATE.search("_".join(words_of(skew.name))):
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
    """A total that never falls has no window, and one that is right again later has lost no events."""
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
    """Where few events are lost the gap is that of one event, and activity shows in which rows have it."""
    right = pairs.skew.offline.numbers[pairs.skew.is_right]
    right = np.sort(right[right > 0])
    if len(right) < FEWEST_PAIRS:
        return False
    ranks = (np.searchsorted(right, wrong) + np.searchsorted(right, wrong, "right")) / 2 / len(right)
    return bool(ranks.mean() - 0.5 >= max(0.07, 3.5 * math.sqrt((1 / trials + 1 / len(right)) / 12)))
