"""What a cause is made of."""

from collections.abc import Callable, Collection
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from skewcheck.diagnose.pairs import Pairs
from skewcheck.result.diagnosis import CauseKind

NUMERIC = ("integer", "number")
ORDERED = (*NUMERIC, "time")


@dataclass
class Fit:
    # Which of the pairs it explains.
    hits: np.ndarray
    # What follows the feature's name in a finding, and a sentence of its own. Neither quotes a cell.
    headline: str
    summary: str
    # Fields of the result's `Cause`.
    fitted: dict[str, Any] = field(default_factory=dict)
    # The rows of the sample on which this fault would show: multiplying a zero leaves it right. None is all.
    exposed: np.ndarray | None = None
    # In place of the detector's.
    advice: str | None = None


@dataclass(frozen=True)
class Detector:
    kind: CauseKind
    find: Callable[[Pairs], Fit | None]
    # A headline with no parameter in it, for a sensitive feature.
    plain: str
    advice: str
    # The kinds of column that it applies to. None is all.
    types: Collection[str] | None = None
    # A pattern over many rows, not a rule that each row is seen to obey. It is tried when no rule fits.
    loose: bool = False
    # True of a row on its face, so that it needs no more rows than one.
    evident: bool = False


def detector(
    kind: CauseKind, plain: str, advice: str, types: Collection[str] | None = None, **options: bool
) -> Callable[[Callable[[Pairs], Fit | None]], Detector]:
    return lambda find: Detector(kind, find, plain, advice, types, **options)


def figure(value: float) -> str:
    """A fitted parameter, with the digits that someone would search code for."""
    return f"{value:,.0f}" if abs(value) < 1e15 and float(value).is_integer() else f"{value:.5g}"


def tidy(value: float) -> float:
    """Without the last digits that storage as float32 leaves."""
    return float(value) if float(value).is_integer() else float(f"{value:.6g}")
