"""A constant factor or a constant difference."""

import math

import numpy as np

from skewcheck.diagnose.causes.base import ORDERED, Fit, detector, figure, tidy
from skewcheck.diagnose.chance import commonest, distinct
from skewcheck.diagnose.pairs import Numbers, Pairs
from skewcheck.wording import duration

# A factor, with the unit that it turns into and the one that it turns from.
UNITS = {
    100: ("cents", "whole units"),
    1000: ("milliseconds", "seconds"),
    1e6: ("microseconds", "seconds"),
    1e9: ("nanoseconds", "seconds"),
    60: ("seconds", "minutes"),
    3600: ("seconds", "hours"),
    86400: ("seconds", "days"),
    24: ("hours", "days"),
    1024: ("bytes", "kibibytes"),
    1.609344: ("kilometres", "miles"),
    2.54: ("centimetres", "inches"),
    2.20462: ("pounds", "kilograms"),
}
# How many times commoner the fitted constant must be than the likeliest other one near it.
SPIKE = 20


def is_spike(numbers: Numbers, hits: np.ndarray, measure: np.ndarray, near: np.ndarray, fewest: int) -> bool:
    """Whether `measure` is one constant on `hits`, and not the peak of a spread.

    Small counts that differ at all mostly differ by one, or by half. That is no rule unless it holds for the
    larger values too, with next to no `near` misses.
    """
    varied, sizes = numbers.varied, np.abs(numbers.offline)
    sources = int(hits[varied].sum())
    if hits.all():
        return sources >= fewest
    # Where each value is always served as one other, a few of them share a constant by chance.
    if len(numbers) >= 5 * len(varied) and distinct(numbers.offline) == len(varied) and hits.mean() < 0.9:
        return False
    rival_sources = int(commonest(measure[varied][~hits[varied]]).sum())
    if sources < max(4, 2 * commonest(measure[varied][(near & ~hits)[varied]]).sum(), rival_sources / 3):
        return False
    large = sizes >= np.median(sizes[hits])
    return bool(SPIKE * commonest(measure[large & near & ~hits]).sum() <= (large & hits).sum())


@detector(
    "scale",
    "is off by a constant factor",
    "Compare the unit on the two sides, and look for a conversion that one of them skips or repeats.",
    ORDERED,
)
def scale(pairs: Pairs) -> Fit | None:
    numbers = pairs.numbers
    ratios = numbers.serving / numbers.offline
    usable = numbers.varied[np.isfinite(ratios[numbers.varied]) & (ratios[numbers.varied] != 0)]
    if not len(usable):
        return None
    peak = commonest(ratios[usable], np.abs(ratios[usable]) * (numbers.slack / np.abs(numbers.serving))[usable])
    factor = float(np.median(ratios[usable][peak]))
    hits = np.abs(numbers.serving - factor * numbers.offline) <= numbers.slack * min(1, abs(factor)) + 1e-15 * np.abs(
        numbers.serving
    )
    if not hits.all() and (rounded := _rounded_conversion(numbers, ratios[usable])) and rounded[1].sum() > hits.sum():
        factor, hits = rounded
        near = np.zeros(len(numbers), bool)
    else:
        near = (ratios / factor > 0.5) & (ratios / factor < 2)
    factor = tidy(factor)
    units = _units(factor)
    if factor == 1 or not hits.any() or not is_spike(numbers, hits, ratios, near, 1 if units else 3):
        return None
    # Far from zero and close together, as times are, a constant difference is a constant ratio too.
    if abs(factor - 1) < 0.01 and (pairs.kind == "time" or np.ptp(numbers.gaps[hits]) <= 2 * numbers.slack[hits].max()):
        return None
    if factor < 0:
        headline = "has the wrong sign" if factor == -1 else f"is {figure(factor)} times what it should be"
    else:
        headline = f"is {figure(tidy(max(factor, 1 / factor)))} times too {'large' if factor > 1 else 'small'}"
    summary = f"Serving is {figure(factor)} times offline" + (f", as with {units}" if units else "")
    truth = pairs.case.offline.numbers
    return Fit(numbers.marks(hits), headline, summary, {"factor": factor}, np.abs(truth) > 0)


def _units(factor: float) -> str | None:
    for size, (small, large) in UNITS.items():
        if math.isclose(factor, size, rel_tol=1e-3):
            return f"{small} in place of {large}"
        if math.isclose(factor * size, 1, rel_tol=1e-3):
            return f"{large} in place of {small}"
    return None


def _rounded_conversion(numbers: Numbers, ratios: np.ndarray) -> tuple[float, np.ndarray] | None:
    """A familiar change of unit, after which one side was cut to whole numbers."""
    typical = float(np.median(ratios))
    factors = [factor for size in UNITS for factor in (size, 1 / size) if 0.7 < typical / factor < 1.3]
    fits = [
        (factor, (side == np.round(side)) & (np.abs(side - exact) < 1))
        for factor in factors
        for side, exact in ((numbers.serving, numbers.offline * factor), (numbers.offline, numbers.serving / factor))
    ]
    if not fits:
        return None
    factor, hits = max(fits, key=lambda fit: int(fit[1].sum()))
    size = max(factor, 1 / factor)
    # Within one of a small number is no feat, so most must fit, over a fair range.
    wide = min(distinct(numbers.serving[hits]), distinct(numbers.offline[hits])) >= (4 if size >= 24 else 20)
    return (factor, hits) if wide and hits.mean() >= (0.6 if size >= 24 else 0.95) else None


@detector(
    "offset",
    "is off by a constant amount",
    "Look for a different origin, an index that starts at one, or a count that takes in the current event on one side.",
    ORDERED,
)
def offset(pairs: Pairs) -> Fit | None:
    numbers = pairs.numbers
    gaps, varied = numbers.gaps, numbers.varied
    if not len(numbers):
        return None
    gap = float(np.median(gaps[varied][commonest(gaps[varied], numbers.slack[varied])]))
    hits = np.abs(gaps - gap) <= numbers.slack
    # Beside a whole difference, only other whole ones suggest a spread of counts.
    near = (np.abs(gaps) <= 2.01 * abs(gap)) & ((gaps == np.round(gaps)) | (not gap.is_integer()))
    if not gap or not hits.any() or not is_spike(numbers, hits, gaps, near, 3 if len(numbers) > 3 else 2):
        return None
    # Lost events are mostly lost one at a time, but unlike a fixed offset they favour the larger counts.
    truth = pairs.case.offline.numbers
    if (np.abs(gaps - 2 * gap) <= numbers.slack).any() and _favours_large(numbers.offline[hits], truth):
        return None
    if abs(gap) == 1 and hits.mean() < 0.9 and (gaps[~hits] * gap > 0).mean() >= 0.95 and np.median(np.abs(gaps)) <= 2:
        return None
    gap = _roundest(gap, float(np.median(numbers.slack[hits])))
    if pairs.kind == "time":
        amount, way = duration(gap), "later" if gap > 0 else "earlier"
        headline = f"is {amount} too {'late' if gap > 0 else 'early'}"
    else:
        amount, way = figure(abs(gap)), "more" if gap > 0 else "less"
        headline = f"is {amount} too {'high' if gap > 0 else 'low'}"
    familiar = ": off by one" if abs(gap) == 1 and pairs.kind != "time" else ""
    summary = f"Serving is {amount} {way} than offline{familiar}"
    return Fit(numbers.marks(hits), headline, summary, {"offset": gap}, np.isfinite(truth))


def _favours_large(wrong: np.ndarray, truth: np.ndarray) -> bool:
    positive = truth[truth > 0]
    return len(positive) > 0 and bool(wrong.mean() > 1.2 * positive.mean())


def _roundest(value: float, slack: float) -> float:
    return next((rounded for places in range(13) if abs((rounded := round(value, places)) - value) <= slack), value)
