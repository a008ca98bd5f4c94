"""Columns whose values are new every day by their nature: identifiers and times."""

import re
from collections.abc import Sequence

import numpy as np
import polars as pl

from skewcheck.drift.column import Column
from skewcheck.join.columns import looks_like_id, words_of

MANY_VALUES = 50
FEWEST_TO_JUDGE = 20

_UNITS = r"(user|member|customer|visitor|session|request|account|order|invoice|trace|transaction|event|impression|row)"
_NAMES_A_UNIT = re.compile(rf"(^|_){_UNITS}_?(id|uuid|guid)$|^(id|uid|uuid|guid)$")
_NAMES_A_CODE = re.compile(rf"^(?!.*{_UNITS}).*(code|number|no)$")
_NAMES_A_TIME = re.compile(r"(^|_)(ts|time|timestamp|date|datetime|dt|day|epoch)(_|$)|_at$")
_SPELLS_A_TIME = r"^\d{4}[-/]\d\d[-/]\d\d([T ]\d\d.*)?$"
# 2000 to 2100, as yyyymmdd and as epoch seconds, milliseconds, microseconds and nanoseconds.
_TIME_RANGES = [(2e7, 2.1e7), *((9.5e8 * 1000**power, 4.1e9 * 1000**power) for power in range(4))]


def names_an_identifier(name: str) -> bool:
    return looks_like_id(name) or bool(_NAMES_A_UNIT.search(_words(name)) or re.fullmatch(_UNITS, _words(name)))


def is_time(name: str, column: Column) -> bool:
    """Times held as text or numbers. If the two sides spell them differently, that is skew, and they are compared."""
    if column.values.is_empty() or column.values.dtype == pl.Boolean:
        return False
    if not column.ordered:
        return column.values.str.contains(_SPELLS_A_TIME).all()
    low, high = float(column.values[0]), float(column.values[-1])
    return bool(_NAMES_A_TIME.search(_words(name))) and any(a <= low and high <= b for a, b in _TIME_RANGES)


def is_identifier(name: str, column: Column, rows: Sequence[int]) -> bool:
    """`rows` are the whole sides' sizes."""
    if not _could_identify(column):
        return False
    if _NAMES_A_UNIT.search(_words(name)):
        return True
    many = (column.distinct >= MANY_VALUES).any()
    mostly_distinct = (2 * column.distinct > column.present).all() and column.present.min() >= FEWEST_TO_JUDGE
    # A country code or a flight number has many values too, but they are a fixed set.
    if names_an_identifier(name) and not _NAMES_A_CODE.search(_words(name)) and (many or mostly_distinct):
        return column.ordered or not _is_respelt(column)
    if column.ordered:
        return _is_serial(column, rows)
    return bool(mostly_distinct or (many and _are_new_codes(column))) and not _is_respelt(column)


def could_name_groups(column: Column) -> bool:
    """Whether its values repeat within each side, as a user's do, and are no quantity."""
    if not column.ties_within.any() or column.ties_within.max() < 2 * column.ties_across or not _could_identify(column):
        return False
    return _fills_its_range(column, column.distinct) if column.ordered else not _is_respelt(column)


def _words(name: str) -> str:
    return "_".join(words_of(name))


def _could_identify(column: Column) -> bool:
    values = column.values
    if values.dtype.is_float():
        return bool((np.isfinite(numbers := values.to_numpy()) & (numbers == np.floor(numbers))).all())
    return values.dtype != pl.Boolean and not values.is_empty()


def _is_serial(column: Column, rows: Sequence[int]) -> bool:
    """Measurements packed that closely would sometimes tie."""
    if column.ties_within.any() or column.present.min() < FEWEST_TO_JUDGE or column.values.dtype.is_float():
        return False
    return _fills_its_range(column, column.present * np.array(rows) / [len(codes) for codes in column.codes])


def _fills_its_range(column: Column, distinct: np.ndarray) -> bool:
    sides = [column.held_by(side) for side in range(2)]
    return all(len(held) and int(held[-1] - held[0]) < 2 * count for held, count in zip(sides, distinct, strict=True))


def _are_new_codes(column: Column) -> bool:
    """Such as u1042 and u7731: numbered alike on both sides, and largely unknown to offline."""
    if column.shares[1][column.counts[0] == 0].sum() < 0.01 or not column.values.str.contains(r"\d").all():
        return False
    shapes = column.values.str.replace_all(r"[0-9a-f]*\d[0-9a-f]*", "0").rank("dense").to_numpy()
    offline, serving = (np.bincount(shapes, shares) for shares in column.shares)
    return bool(np.minimum(offline, serving).sum() > 0.9)


def _is_respelt(column: Column) -> bool:
    """Whether much of serving is offline's text in another case or spacing."""
    plain = column.values.str.to_lowercase().str.replace_all(r"[\W_]", "")
    known = plain.is_in(plain.filter(column.counts[0] > 0).implode()).to_numpy()
    return bool(column.shares[1][known & (column.counts[0] == 0)].sum() > 0.1)
