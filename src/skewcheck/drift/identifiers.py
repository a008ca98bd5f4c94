"""Columns whose values are new every day by their nature: identifiers and times."""

import re
from functools import cache

import numpy as np
import polars as pl

from skewcheck.common.sides import BySide
from skewcheck.drift.column import OFFLINE, SERVING, CodedColumn
from skewcheck.join.columns import looks_like_id, words_of

# A column named like an id is a category until it has this many values.
MANY_VALUES = 50
FEWEST_TO_JUDGE = 20

_UNITS = r"(user|member|customer|visitor|session|request|account|order|invoice|trace|transaction|event|impression|row)"
_NAMES_A_UNIT = re.compile(rf"(^|_){_UNITS}_?(id|uuid|guid)$|^(id|uid|uuid|guid)$")
_NAMES_A_CODE = re.compile(rf"^(?!.*{_UNITS}).*(code|number|no)$")
_NAMES_A_TIME = re.compile(r"(^|_)(ts|time|timestamp|date|datetime|dt|day|epoch)(_|$)|_at$")
_SPELLS_A_TIME = r"^\d{4}[-/]\d\d[-/]\d\d([T ]\d\d.*)?$"
_SPELLS_NOTHING = r"(?i)^([0\s-]*|-1|unknown|none|null|nil|undefined|n/?a|default|1970-01-01.*)$"
# 2000 to 2100, as yyyymmdd and as epoch seconds, milliseconds, microseconds and nanoseconds.
_TIME_RANGES = [(2e7, 2.1e7), *((9.5e8 * 1000**power, 4.1e9 * 1000**power) for power in range(4))]


def names_an_identifier(name: str) -> bool:
    return looks_like_id(name) or bool(_NAMES_A_UNIT.search(_words(name)) or re.fullmatch(_UNITS, _words(name)))


def is_time(name: str, column: CodedColumn) -> bool:
    """Returns whether it holds times as text or numbers. If the two sides spell them differently, it does not."""
    if column.values.is_empty() or column.values.dtype == pl.Boolean:
        return False
    if not column.ordered:
        return bool(re.search(_SPELLS_A_TIME, column.values[0])) and column.values.str.contains(_SPELLS_A_TIME).all()
    if not _NAMES_A_TIME.search(_words(name)):
        return False
    low, high = float(column.values[0]), float(column.values[-1])
    return any(start <= low and high <= end for start, end in _TIME_RANGES)


def is_identifier(name: str, column: CodedColumn, rows: BySide[int]) -> bool:
    """Returns whether its name and values are those of an id. `rows` are the sizes of the whole sides."""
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


@cache
def _words(name: str) -> str:
    return "_".join(words_of(name))


def _could_identify(column: CodedColumn) -> bool:
    values = column.values
    if values.dtype.is_float():
        return bool((np.isfinite(numbers := values.to_numpy()) & (numbers == np.floor(numbers))).all())
    return values.dtype != pl.Boolean and not values.is_empty()


def _is_serial(column: CodedColumn, rows: BySide[int]) -> bool:
    """Returns whether it counts rows: whole numbers so close together would sometimes tie if they were measured."""
    if column.ties.any() or column.present.min() < FEWEST_TO_JUDGE or column.values.dtype.is_float():
        return False
    in_all = column.present * np.array(rows) / column.rows
    sides = (column.values.filter(counts > 0) for counts in column.counts)
    return all(int(held[-1] - held[0]) < 2 * count for held, count in zip(sides, in_all, strict=True))


def placeholder_codes(column: CodedColumn) -> np.ndarray:
    """Returns the codes of the values that a service writes where it has no id or time, such as 0."""
    if column.ordered:
        return np.flatnonzero(np.isin(column.values.cast(pl.Float64).to_numpy(), (0, -1)))
    return np.flatnonzero(column.values.cast(pl.String).str.contains(_SPELLS_NOTHING).to_numpy())


def _are_new_codes(column: CodedColumn) -> bool:
    """Returns whether it holds codes such as u1042, of one form on both sides, that offline often lacks."""
    if column.shares[SERVING][column.counts[OFFLINE] == 0].sum() < 0.01 or not column.values.str.contains(r"\d").all():
        return False
    shapes = column.values.str.replace_all(r"[0-9a-f]*\d[0-9a-f]*", "0").rank("dense").to_numpy()
    serving, offline = (np.bincount(shapes, shares) for shares in column.shares)
    return bool(np.minimum(offline, serving).sum() > 0.9)


def _is_respelt(column: CodedColumn) -> bool:
    """Returns whether much of serving is offline's text in another case or spacing."""
    plain = column.values.str.to_lowercase().str.replace_all(r"[\W_]", "")
    known = plain.is_in(plain.filter(column.counts[OFFLINE] > 0).implode()).to_numpy()
    return bool(column.shares[SERVING][known & (column.counts[OFFLINE] == 0)].sum() > 0.1)
