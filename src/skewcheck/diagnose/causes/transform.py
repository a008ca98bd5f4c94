"""One side is a function of the other, or of the other and a second column."""

import itertools
import math
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from skewcheck.compare.arrays import distinct, marked, median, unique
from skewcheck.diagnose.causes.base import NUMERIC, Fit, decimal_step, detector, figure, tidy
from skewcheck.diagnose.context import digests
from skewcheck.diagnose.pairs import Numbers, Pairs
from skewcheck.stats.significance import UNLIKELY, binomial_llr

_PLAIN = "is transformed on one side"
_ADVICE = "Look for a scaler, logarithm or bucketing that only one pipeline applies, or that was fitted on other data."
_LINES, _PROBES, _COLUMN_PROBES = 24, 120, 24
_COMBINATIONS = {"{} + {}": np.add, "max({}, {})": np.maximum, "min({}, {})": np.minimum}

# How each is written, and the function. Serving is a straight line in it, or else offline is.
SHAPES: dict[str, Callable[[np.ndarray], np.ndarray]] = {
    "{}": lambda values: values,
    "ln({})": np.log,
    "ln(1 + {})": np.log1p,
    "sqrt({})": np.sqrt,
}
_BASES = {1 / math.log(10): "log10", 1 / math.log(2): "log2"}


@detector("transform", _PLAIN, "Look for an absolute value that only one pipeline takes.", NUMERIC)
def absolute(pairs: Pairs) -> Fit | None:
    """Only negative offline values change sign, though the feature has many positive ones.

    The reverse is not named: an absolute value offline looks just like a sign flip on some served rows.
    """
    numbers, truth = pairs.numbers, pairs.skew.offline.numbers
    flipped = np.abs(numbers.serving + numbers.offline) <= numbers.slack
    if distinct(numbers.offline[flipped]) < 3 or (numbers.offline[flipped] > 0).any():
        return None
    hits, negative = numbers.marks(flipped), marked(truth < 0) / marked(np.abs(truth) > 0)
    if binomial_llr(trials := pairs.trials(hits), trials, negative) < UNLIKELY / 2:
        return None
    return _formula_fit(hits, "serving", "abs(offline)", {"side": "serving"}, truth < 0)


@detector("transform", _PLAIN, "Look for a modulo or a wrap-around that only one pipeline applies.", NUMERIC)
def modulo(pairs: Pairs) -> Fit | None:
    numbers = pairs.numbers
    if len(numbers.varied) < 6 or (numbers.gaps % 1).any() or np.abs(numbers.gaps).max() > 2**53:
        return None
    divisor = int(np.gcd.reduce(numbers.gaps.astype(np.int64)))
    for side, other in (("serving", "offline"), ("offline", "serving")):
        own, truth = getattr(numbers, side), getattr(numbers, other)
        if divisor > 1 and distinct(own) > 1 and distinct(numbers.gaps) > 1 and (truth % divisor == own).all():
            exposed = np.floor(getattr(pairs.skew, other).numbers / divisor) != 0
            return _formula_fit(numbers.among, side, f"{other} modulo {figure(divisor)}", {"side": side}, exposed)
    return None


@detector(
    "transform",
    "is combined with another column on one side",
    "Check whether the current event counts on one side only, and compare the two formulas.",
    NUMERIC,
)
def combined(pairs: Pairs) -> Fit | None:
    """One side is the other plus another feature, or the larger or smaller of the two."""
    skew, numbers = pairs.skew, pairs.numbers
    if len(numbers.varied) < 8 or skew.slot is not None:
        return None
    names, matrix = pairs.context.numeric_columns(skew.name)
    rows, slack = pairs.rows[numbers.among], 3e-7 * (np.abs(numbers.offline) + np.abs(numbers.serving))
    probes = numbers.varied[:: max(1, len(numbers.varied) // _COLUMN_PROBES)]
    sides, probed = {"serving": numbers.serving, "offline": numbers.offline}, matrix[:, rows[probes]]
    for (shape, function), (side, other) in itertools.product(_COMBINATIONS.items(), itertools.permutations(sides)):
        own, truth = sides[side], sides[other]
        met = np.abs(function(truth[probes], probed) - own[probes]) <= slack[probes]
        met[names.index(skew.name)] = False
        if met[best := int(met.sum(axis=1).argmax())].mean() < 0.8:
            continue
        column, whole = matrix[best], getattr(skew, other).numbers
        hits = np.abs(function(truth, column[rows]) - own) <= slack
        exposed = ~np.isclose(function(whole, column), whole, atol=0)
        # A plain swap would also change the rows that a maximum or minimum leaves alone.
        spared = marked(~exposed & skew.is_right & ~np.isclose(column, whole, atol=0))
        is_no_swap = function is np.add or (hits.mean() >= 0.95 and spared >= 0.1 * pairs.context.sample.uniform)
        if is_no_swap and distinct(column[rows][hits]) >= 5:
            parameters = {"side": side, "column": names[best]}
            return _formula_fit(numbers.marks(hits), side, shape.format(other, names[best]), parameters, exposed)
    return None


@detector(
    "threshold",
    "has another threshold on each side",
    "Compare the two thresholds, and whether a value equal to the threshold counts.",
    ["boolean", *NUMERIC],
)
def threshold(pairs: Pairs) -> Fit | None:
    """Offline sets a flag by a threshold on another feature, and the mismatches lie just on one side of it."""
    skew, rows = pairs.skew, pairs.rows[pairs.present]
    if not skew.is_flag or distinct(skew.offline.codes[rows]) != 1 or distinct(skew.serving.codes[rows]) != 1:
        return None
    names, matrix = pairs.context.numeric_columns(skew.name)
    is_alike, is_unlike = (skew.offline.codes == side.codes[rows[0]] for side in (skew.offline, skew.serving))
    if skew.slot is not None or not is_unlike.any():
        return None
    trials = pairs.trials(pairs.present)
    for (name, column), sign in itertools.product(zip(names, matrix, strict=True), (1, -1)):
        values = sign * column
        if not np.fmax.reduce(values[is_unlike]) < np.fmin.reduce(values[is_alike]):
            continue
        # A few mismatches far from the threshold are another fault's.
        ordered = np.sort(values[rows])
        near = ordered[math.ceil(0.95 * (len(rows) - 1))]
        exposed = is_alike & (values <= ordered[ordered <= near + (near - ordered[0]) / 2].max(initial=-np.inf))
        # A late or lost event also flips the flags next to the threshold, but the column is then wrong too.
        is_input_right = name in pairs.context.sample.serving and (
            (digests(pairs.context.column("serving", name)[rows]).view(np.float32) == column[rows]).mean() >= 0.9
        )
        if is_input_right and binomial_llr(trials, trials, marked(exposed) / marked(is_alike)) >= UNLIKELY:
            summary = f"Both sides set it from {name}, at different thresholds"
            headline = f"has another threshold on {name} in serving"
            return Fit(exposed[pairs.rows] & pairs.present, headline, summary, {"column": name}, exposed)
    return None


def _formula_fit(
    hits: np.ndarray, side: str, written: str, parameters: Mapping[str, Any], exposed: np.ndarray | None
) -> Fit:
    return Fit(hits, f"is transformed ({side} = {written})", f"{side.capitalize()} is {written}", parameters, exposed)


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
    return _formula_fit(numbers.marks(hits), result, written, parameters, exposed)


def _line(x: np.ndarray, y: np.ndarray, probes: np.ndarray, numbers: Numbers) -> tuple[np.ndarray, float, float] | None:
    """Returns the hits, slope and intercept of the line through the most distinct pairs, unless it is chance."""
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
    # On a grid, as of whole numbers or cents, neighbouring lines pass through as many pairs.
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
