"""A detector, the fit that it returns, and helpers that detectors share."""

from collections.abc import Callable, Collection, Mapping
from typing import Any, NamedTuple

import numpy as np

from skewcheck.diagnose.pairs import Pairs
from skewcheck.result.diagnosis import CauseKind

NUMERIC = ("integer", "number")
ORDERED = (*NUMERIC, "time")
# Numbers with more distinct values than this are amounts, not codes.
MOST_CODES = 64


class Fit(NamedTuple):
    # Which of the pairs it explains.
    hits: np.ndarray
    # What follows the feature's name in a finding, and a sentence of its own. Neither quotes a cell.
    headline: str
    summary: str
    # Fields of the result's `Cause`.
    parameters: Mapping[str, Any] = {}
    # The rows of the sample on which this fault would show: multiplying a zero leaves it right. None is all.
    exposed: np.ndarray | None = None
    # In place of the detector's.
    advice: str | None = None


class Detector(NamedTuple):
    kind: CauseKind
    find: Callable[[Pairs], Fit | None]
    # A headline with no parameter in it, for a sensitive feature.
    plain: str
    advice: str
    # The kinds of column that it applies to. None is all.
    types: Collection[str] | None = None
    # A pattern over many rows, not a rule that each row is seen to obey. It is tried when no rule fits.
    is_pattern: bool = False
    # One row is enough to show it, as with a missing value.
    is_evident: bool = False


def detector(
    kind: CauseKind, plain: str, advice: str, types: Collection[str] | None = None, **options: bool
) -> Callable[[Callable[[Pairs], Fit | None]], Detector]:
    return lambda find: Detector(kind, find, plain, advice, types, **options)


def figure(value: float) -> str:
    """Returns a fitted parameter as it would be written in code."""
    return f"{value:,.0f}" if abs(value) < 1e15 and float(value).is_integer() else f"{value:.5g}"


def decimal_step(values: np.ndarray) -> float | None:
    """Returns the last decimal place that nearly all the values keep, such as 0.01 for money."""
    units = values * 10.0 ** np.arange(5)[:, None]
    whole = (np.abs(units - np.round(units)) <= np.minimum(2e-7 * np.abs(units), 0.01)).mean(axis=1) >= 0.95
    return 10.0 ** -int(whole.argmax()) if whole.any() else None


def tidy(value: float) -> float:
    """Returns the value to six digits, which drops the noise of float32."""
    return float(value) if float(value).is_integer() else float(f"{value:.6g}")
