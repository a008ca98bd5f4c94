"""One side is a function of the other: affine, logarithmic, a power, or otherwise monotone."""

import math
from collections.abc import Callable

import numpy as np

from skewcheck.compare.arrays import distinct, marked, median, unique
from skewcheck.diagnose.causes.base import NUMERIC, Fit, decimal_step, detector, figure, tidy
from skewcheck.diagnose.pairs import Numbers, Pairs

_PLAIN = "is transformed on one side"
_ADVICE = "Look for a scaler, logarithm or bucketing that only one pipeline applies, or that was fitted on other data."
_LINES, _PROBES = 24, 120

# How each is written, and the function. Serving is a straight line in it, or else offline is.
SHAPES: dict[str, Callable[[np.ndarray], np.ndarray]] = {
    "{}": lambda values: values,
    "ln({})": np.log,
    "ln(1 + {})": np.log1p,
    "sqrt({})": np.sqrt,
    "abs({})": np.abs,
}
_BASES = {1 / math.log(10): "log10", 1 / math.log(2): "log2"}


@detector("transform", _PLAIN, _ADVICE, NUMERIC)
def formula(pairs: Pairs) -> Fit | None:
    numbers, best = pairs.numbers, None
    if len(numbers.varied) < 4:
        return None
    probes = numbers.varied[:: max(1, len(numbers.varied) // _PROBES)]
    sides = {"serving": numbers.serving, "offline": numbers.offline}
    for shape, function in SHAPES.items():
        for result, argument in (("serving", "offline"), ("offline", "serving"))[: 1 if shape == "{}" else 2]:
            x, y = function(sides[argument]), sides[result]
            line = _line(x, y, probes, numbers)
            if shape == "abs({})" and line and line[1:] != (1, 0):
                continue
            if line and (best is None or line[0].sum() > 1.05 * best[0].sum()):
                best = (*line, shape.format(argument), result)
        if best and best[0].all():
            break
    if best is None:
        return None
    hits, slope, intercept, term, result = best
    # A plain factor or a plain difference is another cause, which has had its own test.
    if term == "offline" and (slope == 1 or intercept == 0):
        return None
    # Such a curve leaves zero where it is.
    exposed = None if intercept else np.abs(pairs.skew.offline.numbers) > 0
    parameters = {"factor": slope, "offset": intercept} if term == "offline" else {}
    if term.startswith("ln") and (base := next((n for k, n in _BASES.items() if abs(slope / k - 1) < 1e-4), None)):
        term, slope = term.replace("ln", base), 1
    written = term if slope == 1 else f"{figure(slope)} × {term}"
    written += f" {'+' if intercept > 0 else '-'} {figure(abs(intercept))}" if intercept else ""
    is_temperature = bool(parameters) and (round(slope, 3), round(intercept, 1)) in ((1.8, 32), (0.556, -17.8))
    written += ", as between Celsius and Fahrenheit" if is_temperature else ""
    summary = f"{result.capitalize()} is {written}"
    return Fit(numbers.marks(hits), f"is transformed ({result} = {written})", summary, parameters, exposed)


def _line(x: np.ndarray, y: np.ndarray, probes: np.ndarray, numbers: Numbers) -> tuple[np.ndarray, float, float] | None:
    """The line through the most distinct pairs, if it passes through more than small whole numbers do by chance."""
    probes = probes[np.isfinite(x[probes])]
    if len(probes) < 4:
        return None
    # Ends that lie far apart, so that rounding does not tilt the line.
    starts = unique(np.linspace(0, len(probes) // 2 - 1, _LINES).astype(int))
    first, second = probes[starts], probes[starts + len(probes) // 2]
    slopes = (y[second] - y[first]) / (x[second] - x[first])
    intercepts = y[first] - slopes * x[first]
    slack = np.minimum(3e-6 * (np.abs(y) + median(np.abs(y[probes]))), 0.01 * np.abs(numbers.gaps))
    met = np.abs(slopes[:, None] * x[probes] + intercepts[:, None] - y[probes]) <= slack[probes]
    best = int(np.argmax(np.where(slopes == 0, 0, met.sum(axis=1))))
    on_line = probes[met[best]]
    if not slopes[best] or distinct(x[on_line]) < (4 if len(on_line) == len(numbers.varied) else 8):
        return None
    # `polyfit` raises where a sum overflows; this gives NaN, which fits nothing.
    across, up = x[on_line] - x[on_line].mean(), y[on_line] - y[on_line].mean()
    slope = (across * up).sum() / np.square(across).sum()
    intercept = y[on_line].mean() - slope * x[on_line].mean()
    hits = np.abs(slope * x + intercept - y) <= slack
    # On a grid, as of whole numbers or cents, the lines beside this one are as well attended.
    step = np.where(y == np.round(y), 1, decimal_step(y[probes]) or 0)
    beside = ~hits & (np.abs(slope * x + intercept - y) <= 1.01 * step)
    if hits[numbers.varied].mean() < 0.2 or beside[numbers.varied].sum() > hits[numbers.varied].sum() / 4:
        return None
    return hits, tidy(slope), 0.0 if abs(intercept) <= median(slack[hits]) else tidy(intercept)


@detector("transform", _PLAIN, _ADVICE, NUMERIC, is_pattern=True)
def monotone(pairs: Pairs) -> Fit | None:
    numbers = pairs.numbers
    offline, serving = numbers.offline[numbers.varied], numbers.serving[numbers.varied]
    # A few values will do if each is served the same way again and again.
    if (
        len(offline) < (6 if distinct(pairs.requests) >= 5 * len(offline) else 10)
        or min(distinct(offline), distinct(serving)) < 3
    ):
        return None
    steps = np.diff(serving)
    # Offline decides serving, or else offline is in buckets that between them cover serving's range.
    if distinct(offline) < 0.98 * len(offline) and steps[np.diff(offline) == 0].sum() < 0.8 * np.ptp(serving):
        return None
    rising = bool((steps > 0).sum() >= (steps < 0).sum())
    if ((steps < 0) if rising else (steps > 0)).mean() > 0.01:
        return None
    # Noise that is smaller than the gaps between values keeps their order too, but it does not bend smoothly.
    turns = np.diff(np.sign(changes[changes != 0])) if len(changes := np.diff(serving - offline)) else changes
    if len(turns) < 4 or marked(turns) > 0.2 * len(turns):
        return None
    summary = f"Serving {'rises' if rising else 'falls'} with offline, as a function of it"
    return Fit(numbers.among, monotone.plain, summary)
