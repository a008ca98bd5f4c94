"""Figures and cells as tables show them."""

import json
import math
from collections.abc import Mapping

from skewcheck.common.text import percent
from skewcheck.result.base import HIDDEN, Interval, Value

NOTHING = "–"
_as_json = json.JSONEncoder(ensure_ascii=False).encode


def figure(value: float | None) -> str:
    """A metric or a distance, with enough decimals that a column of them lines up."""
    if value is None or not math.isfinite(value):
        return NOTHING
    size = abs(value)
    if size >= 1e12 or 0 < size < 0.001:
        text = f"{size:.5f}".rstrip("0") if 1e-5 <= size < 1 else f"{size:.2g}"
    else:
        text = f"{size:,.{0 if size >= 1000 or size == 0 else 2 if size >= 10 else 3}f}"
    return f"−{text}" if value < 0 else text


def signed(value: float | None) -> str:
    return f"+{figure(value)}" if value and value > 0 else figure(value)


def between(interval: Interval | None) -> str:
    return f"{signed(interval[0])} to {signed(interval[1])}" if interval else NOTHING


def share(value: float | None) -> str:
    return NOTHING if value is None else percent(value)


def cell(value: Value) -> str:
    """A value in full. Text is quoted, so that spaces show and the word "missing" is not a missing value."""
    if value is None:
        return "missing"
    return HIDDEN if value == HIDDEN else _as_json(value)


def label(value: Value) -> str:
    """A category as a sentence names it."""
    return value if isinstance(value, str) and value and value == value.strip() else cell(value)


def where(conditions: Mapping[str, Value]) -> str:
    return " and ".join(f"{name} is {label(value)}" for name, value in conditions.items())
