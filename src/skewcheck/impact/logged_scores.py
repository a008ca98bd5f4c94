"""Whether production ran the right model: each logged score against the score that its features should get.

Where the two differ, the score is compared and diagnosed as a feature is, by the same code.
"""

import bisect
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import polars as pl

from skewcheck.common.sides import BySide
from skewcheck.compare.comparison import Comparison
from skewcheck.compare.step import compare
from skewcheck.diagnose.step import diagnose
from skewcheck.engine.types import NUMBER, TEXT
from skewcheck.impact.arrays import Flags, Floats, Ints, is_missing
from skewcheck.impact.requests import Requests
from skewcheck.join.accounting import Side
from skewcheck.join.rows import ROW, Rows, unparsed_of
from skewcheck.join.same import Tolerance
from skewcheck.result.fault import Fault
from skewcheck.result.feature import FeatureResult
from skewcheck.result.model import RowCounts
from skewcheck.rules.features import FeatureRules
from skewcheck.rules.sensitivity import Sensitivity

# A model's arithmetic is often float32, and differs by machine. This share of a score, or of their spread, is noise.
_NOISE = 1e-5
# Scores may be logged to this many decimals or significant digits, if a step is this small beside their spread.
_DECIMALS, _DIGITS, _FINE_STEP = range(7), (4, 5), 0.1
# The rows that a rescaling is fitted to, and the share of lists that may be out of order under one.
_FITTED_ROWS, _STRAY_LISTS = 20_000, 0.001


@dataclass(frozen=True)
class ScoreComparison:
    feature: FeatureResult
    """The column of scores as a feature, not yet judged. Its offline values are the expected scores."""
    is_rescaled: bool
    """Whether the log holds the expected scores on another scale. Only rows off that scale then mismatch."""
    faults: Sequence[Fault]
    private: Sensitivity


def compare_scores(
    comparison: Comparison, rows: Requests, expected: Floats, class_names: Sequence[str], private: Sensitivity
) -> ScoreComparison | None:
    """`expected` is NaN where it is unknown. With `class_names` the log holds only the predicted class.

    Returns None if no row has both scores.
    """
    assert comparison.rules.impact and rows.serving_score is not None
    name = str(comparison.rules.impact.score)
    if not (kept := rows.matched & ~is_missing(expected) & ~is_missing(rows.serving_score)).any():
        return None
    logged, expected, is_rescaled = rows.serving_score[kept], expected[kept], False
    if class_names:
        tolerance, names = Tolerance(), pl.Series(class_names)
        values = BySide(logged, expected).map(lambda scores: names.gather(scores.argmax(axis=1)))
        agree = bool((values.serving == values.offline).all())
    else:
        tolerance = _tolerance(comparison.rules.for_column(name), logged)
        lists = rows.request[kept] if comparison.rules.impact.task == "ranking" else None
        expected, is_rescaled = _on_logged_scale(expected, logged, rows.variant[kept], lists, tolerance)
        values = BySide(*(pl.Series(scores) for scores in _one_number_each(logged, expected)))
        agree = bool(_are_close(logged, expected, tolerance).all())
    if agree:
        feature = FeatureResult(name=name, type="text" if class_names else "number", compared=len(logged), rate=0)
        return ScoreComparison(feature, is_rescaled, (), private)
    compared = compare(_with_scores(comparison, name, rows.row_hash[kept], values, tolerance), only=[name])
    # A score can give away the inputs that it is made from, or the label that it predicts.
    private = private.including([name]) if private.patterns else private
    # The SQL would read a table that exists only during the run.
    diagnosis = diagnose(compared, [compared.features[name].model_copy(update={"sql": None})], private)
    return ScoreComparison(diagnosis.features[0], is_rescaled, diagnosis.faults, diagnosis.private)


def _with_scores(
    comparison: Comparison, name: str, hashes: Ints, values: BySide[pl.Series], tolerance: Tolerance
) -> Comparison:
    """Returns the comparison of only these rows, with these values as the column `name` and nothing measured."""
    engine, rules = comparison.engine, comparison.rules
    frame = pl.DataFrame({ROW: hashes, "serving": values.serving, "offline": values.offline})
    table, type_ = engine.register(frame, "scores"), TEXT if values.serving.dtype == pl.String else NUMBER

    def scored(side: Side, column: str) -> Side:
        rows: Rows = side.matched.adding({name: (f"k.{column}", type_)}, [ROW], f"join {table} k on t.{ROW} = k.{ROW}")
        rows = replace(rows, types={n: t for n, t in rows.types.items() if n != unparsed_of(name)}, source=None)
        return replace(side, unique=rows, matched=rows, counts=RowCounts(rows=len(frame), matched=len(frame)))

    own = FeatureRules(
        max_mismatch_rate=rules.for_column(name).max_mismatch_rate,
        abs_tol=tolerance.absolute,
        rel_tol=tolerance.relative,
    )
    others = {pattern: entry for pattern, entry in rules.features.items() if pattern != name}
    return replace(
        Comparison.of(comparison),
        rules=rules.model_copy(update={"features": others | {name: own}, "impact": None}),
        columns=replace(comparison.columns, features=[*comparison.columns.features, name], uncompared={}),
        serving=scored(comparison.serving, "serving"),
        offline=scored(comparison.offline, "offline"),
        index=None,
        direct_columns=BySide(None, None),
        recompute=None,
        query=None,
    )


def _tolerance(rules: FeatureRules, logged: Floats) -> Tolerance:
    if (declared := Tolerance.of(rules)).declared:
        return declared
    values = np.unique(logged[np.isfinite(logged) & (logged != 0)][:_FITTED_ROWS])
    if not len(values):
        return Tolerance(relative=_NOISE, declared=True)
    low, middle, high = np.quantile(values, [0.25, 0.5, 0.75]).tolist()
    fine, mantissas = _FINE_STEP * (high - low), values / 10 ** np.floor(np.log10(np.abs(values)))
    absolute = _rounding(values, [decimals for decimals in _DECIMALS if 10.0**-decimals <= fine])
    relative = _rounding(mantissas, [digits - 1 for digits in _DIGITS if 10.0 ** (1 - digits) * abs(middle) <= fine])
    return Tolerance(_NOISE * (high - low) + absolute, _NOISE + relative, declared=True)


def _rounding(values: Floats, decimals: Sequence[int]) -> float:
    """Returns the error of rounding to the fewest of these decimals that all the values have, or else 0."""
    # A float32 holds a decimal only to about its seventh digit.
    return next((10.0**-d / 2 for d in decimals if np.allclose(values, values.round(d), rtol=2e-7, atol=0)), 0.0)


def _are_close(logged: Floats, expected: Floats, tolerance: Tolerance) -> Flags:
    with np.errstate(invalid="ignore", over="ignore"):
        gap = np.abs(logged - expected)
        close: Flags = (logged == expected) | (np.isfinite(gap) & (gap <= tolerance.allowed(expected)))
    return close


def _one_number_each(logged: Floats, expected: Floats) -> tuple[Floats, Floats]:
    """Of several classes' probabilities, returns those of the class on which each row differs most."""
    if logged.ndim == 1:
        return logged, expected
    worst = np.arange(len(logged)), np.abs(logged - expected).argmax(axis=1)
    return logged[worst], expected[worst]


def _on_logged_scale(
    expected: Floats, logged: Floats, variant: Ints, lists: Ints | None, tolerance: Tolerance
) -> tuple[Floats, bool]:
    """Returns the expected scores as each variant would log them, and whether any logs them on another scale."""
    rescaled = expected.copy()
    for own in (variant == number for number in np.unique(variant)):
        ours, theirs = expected[own], logged[own]
        close = _are_close(theirs, ours, tolerance)
        if close.mean() >= 0.5:
            continue
        if ours.ndim == 2:
            found = _by_list(ours, theirs, np.arange(ours.size) // ours.shape[1], tolerance)
        elif (found := _by_curve(ours, theirs, close, tolerance)) is None and lists is not None:
            found = _by_list(ours, theirs, lists[own], tolerance)
        if found is not None:
            rescaled[own] = found
    return rescaled, not np.array_equal(rescaled, expected)


def _by_curve(expected: Floats, logged: Floats, close: Flags, tolerance: Tolerance) -> Floats | None:
    """Returns the expected scores under the rising curve that most rows lie on, as after a calibration, if any."""
    fitted = np.flatnonzero(np.isfinite(expected) & np.isfinite(logged))[:_FITTED_ROWS]
    fitted = fitted[np.lexsort((logged[fitted], expected[fitted]))]
    anchors = fitted[_longest_rise(logged[fitted].tolist())]
    x, y = expected[anchors], logged[anchors]
    if not len(anchors) or y[0] == y[-1]:
        return None
    # A row is on the curve if it lies between the anchors on either side of it.
    slack, bounds = _NOISE * (np.abs(x).mean() + np.abs(expected)), np.concatenate([[-np.inf], y, [np.inf]])
    lowest, highest = bounds[np.searchsorted(x, expected - slack)], bounds[np.searchsorted(x, expected + slack) + 1]
    on_curve = _are_close(np.clip(logged, lowest, highest), logged, tolerance)
    # If the rows off the curve have the expected score, they are the right ones.
    if on_curve.mean() < 0.5 or 2 * (close & ~on_curve).sum() > (~on_curve).sum():
        return None
    return np.where(on_curve, logged, np.interp(expected, x, y))


def _by_list(expected: Floats, logged: Floats, lists: Ints, tolerance: Tolerance) -> Floats | None:
    """Returns the logged scores if they keep the expected order within the lists, as after a softmax."""
    values = logged.ravel()[np.lexsort((logged.ravel(), expected.ravel(), lists))]
    inside = lists[1:] == lists[:-1]
    moves = inside & ~_are_close(values[1:], values[:-1], tolerance)
    rising, falling = (
        len(np.unique(lists[1:][moves & way])) for way in (values[1:] > values[:-1], values[1:] < values[:-1])
    )
    return logged if 2 * rising > len(np.unique(lists)) and falling <= _STRAY_LISTS * rising else None


def _longest_rise(values: list[float]) -> list[int]:
    """Returns the places of a longest subsequence that never falls."""
    tails, ends, before = list[float](), [-1], list[int]()
    for place, value in enumerate(values):
        length = bisect.bisect_right(tails, value)
        before.append(ends[length])
        tails[length : length + 1], ends[length + 1 : length + 2] = [value], [place]
    places = [ends[-1]]
    while places[-1] >= 0:
        places.append(before[places[-1]])
    return places[-2::-1]
