"""A constant factor or a constant difference."""

import math

import numpy as np

from skewcheck.common.text import duration
from skewcheck.compare.arrays import commonest, distinct, marked, median
from skewcheck.diagnose.causes.base import ORDERED, Fit, decimal_step, detector, figure, tidy
from skewcheck.diagnose.contrast import WHOLLY
from skewcheck.diagnose.pairs import FeatureSkew, Numbers, Pairs
from skewcheck.stats.significance import UNLIKELY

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
_PARTLY_BY_ONE = "As only some rows differ, it may also be a late event, other bucket edges or another way of rounding."


def _is_spike(numbers: Numbers, hits: np.ndarray, measure: np.ndarray, near: np.ndarray, fewest: int) -> bool:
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
    large = sizes >= median(sizes[hits])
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
    factor = median(ratios[usable][peak])
    slack = numbers.slack * min(1, abs(factor)) + 1e-15 * np.abs(numbers.serving)
    hits = np.abs(numbers.serving - factor * numbers.offline) <= slack
    rounded = None if hits.all() else _rounded_conversion(numbers, ratios[usable]) or _rounded_product(numbers)
    if rounded and rounded[1].sum() > hits.sum():
        (factor, hits), near = rounded, np.zeros(len(numbers), bool)
    else:
        near = (ratios / factor > 0.5) & (ratios / factor < 2)
    factor = tidy(factor)
    units = _units(factor)
    # One count can be 24 or 60 times another by chance.
    fewest = 3 if not units else 1 if pairs.kind != "integer" or max(factor, 1 / factor) >= 100 else 2
    if factor in (0, 1) or not hits.any() or not _is_spike(numbers, hits, ratios, near, fewest):
        return None
    # Far from zero and close together, as times are, a constant difference is a constant ratio too.
    if abs(factor - 1) < 0.01 and (pairs.kind == "time" or np.ptp(numbers.gaps[hits]) <= 2 * numbers.slack[hits].max()):
        return None
    if factor < 0:
        headline = "has the opposite sign" if factor == -1 else f"is multiplied by {figure(factor)}"
    else:
        headline = f"is {figure(tidy(max(factor, 1 / factor)))} times {'larger' if factor > 1 else 'smaller'}"
    summary = f"Serving is {figure(factor)} times offline" + (f", as with {units}" if units else "")
    truth = pairs.skew.offline.numbers
    return Fit(numbers.marks(hits), f"{headline} in serving", summary, {"factor": factor}, np.abs(truth) > 0)


def _units(factor: float) -> str | None:
    for size, (small, large) in UNITS.items():
        if math.isclose(factor, size, rel_tol=1e-3):
            return f"{small} in place of {large}"
        if math.isclose(factor * size, 1, rel_tol=1e-3):
            return f"{large} in place of {small}"
    return None


def _rounded_conversion(numbers: Numbers, ratios: np.ndarray) -> tuple[float, np.ndarray] | None:
    """Returns the factor and hits of a known change of unit, after which one side was cut to whole numbers."""
    typical = median(ratios)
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
    # Small numbers are within one of each other by chance, so most must fit, over a fair range.
    wide = min(distinct(numbers.serving[hits]), distinct(numbers.offline[hits])) >= (4 if size >= 24 else 20)
    return (factor, hits) if wide and hits.mean() >= (0.6 if size >= 24 else 0.95) else None


def _rounded_product(numbers: Numbers) -> tuple[float, np.ndarray] | None:
    """Returns the factor and hits of any product, as with a tax, after which serving was rounded."""
    offline, serving = numbers.offline, numbers.serving
    if not (step := decimal_step(serving[numbers.varied])) or (steps_apart := median(np.abs(numbers.gaps)) / step) < 3:
        return None
    # Rounding disturbs the ratio least where values are largest.
    largest = numbers.varied[np.argsort(-np.abs(offline[numbers.varied]))[: 3 + len(numbers.varied) // 10]]
    ratio = median(serving[largest] / offline[largest])
    factors = np.array([float(f"{ratio:.{digits}g}") for digits in range(1, 8)])
    fits = np.abs(serving - factors[:, None] * offline) < step
    hits = fits[best := fits.sum(axis=1).argmax()]
    # A window's counts also come within one of a fixed ratio, but less often the larger they are.
    is_rule = hits.mean() >= (0.6 if steps_apart >= 10 else 0.97) and hits[largest].mean() >= 0.5
    return (float(factors[best]), hits) if is_rule and distinct(serving[hits]) >= 20 else None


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
    gap = median(gaps[varied][commonest(gaps[varied], numbers.slack[varied])])
    hits = np.abs(gaps - gap) <= numbers.slack
    # For a whole-number difference, only other whole numbers count as near misses.
    near = (np.abs(gaps) <= 2.01 * abs(gap)) & ((gaps == np.round(gaps)) | (not gap.is_integer()))
    if not gap or not hits.any() or not _is_spike(numbers, hits, gaps, near, 3 if len(numbers) > 3 else 2):
        return None
    # Lost events are mostly lost one at a time, but unlike a fixed offset they favour the larger counts.
    truth = pairs.skew.offline.numbers
    if (np.abs(gaps - 2 * gap) <= numbers.slack).any() and _favours_large(numbers.offline[hits], truth):
        return None
    if abs(gap) == 1 and hits.mean() < 0.9 and (gaps[~hits] * gap > 0).mean() >= 0.95 and median(np.abs(gaps)) <= 2:
        return None
    if abs(gap) == 1 and _stays_in_range(pairs.skew, gap):
        return None
    # A few late events leave a few counts off by one.
    if abs(gap) == 1 and pairs.trials(numbers.marks(hits)) < 4 <= marked(pairs.skew.is_right):
        return None
    gap = _roundest(gap, median(numbers.slack[hits]))
    if pairs.kind == "time":
        amount, way = duration(gap), "later" if gap > 0 else "earlier"
        headline = f"is {amount} {way} in serving"
    else:
        amount, way = figure(abs(gap)), "more" if gap > 0 else "less"
        headline = f"is {amount} {'higher' if gap > 0 else 'lower'} in serving"
    is_by_one = abs(gap) == 1 and pairs.kind != "time"
    summary = f"Serving is {amount} {way} than offline{': off by one' if is_by_one else ''}"
    advice = f"{offset.advice} {_PARTLY_BY_ONE}" if is_by_one and pairs.skew.is_right.any() else None
    return Fit(numbers.marks(hits), headline, summary, {"offset": gap}, np.isfinite(truth), advice)


def _favours_large(wrong: np.ndarray, truth: np.ndarray) -> bool:
    positive = truth[truth > 0]
    return len(positive) > 0 and bool(wrong.mean() > 1.2 * positive.mean())


def _stays_in_range(skew: FeatureSkew, gap: float) -> bool:
    """Whether the value at the end of the range never moves, which rules out a fixed offset."""
    truth = skew.offline.numbers[: len(skew.evidence.differs)]
    end = np.fmin.reduce(truth) if gap < 0 else np.fmax.reduce(truth)
    at_end, beside = skew.evidence.differs[truth == end], skew.evidence.differs[truth == end - gap]
    if at_end.any() or not len(beside) or beside.mean() >= WHOLLY:
        return False
    return bool(min(beside.sum(), beside.mean() * len(at_end)) >= 2 * UNLIKELY)


def _roundest(value: float, slack: float) -> float:
    return next((rounded for places in range(13) if abs((rounded := round(value, places)) - value) <= slack), value)
