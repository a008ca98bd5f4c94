"""Matched rows brought into memory, in bounded number, for diagnosis, examples and charts."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import polars as pl

from skewcheck.join.rows import REQUEST, UNIT, unparsed_of
from skewcheck.result.base import Value, as_value
from skewcheck.result.diagnosis import Example


@dataclass
class Sample:
    """Whole requests with every column. Row i of `serving` is paired with row i of `offline`.

    The first `uniform` rows are a fair `share` of all matched rows, in order of `UNIT`. After them come
    requests added because a rare mismatch is in them. Both frames have `ROW`, `REQUEST` and `UNIT`;
    times are UTC datetimes.
    """

    serving: pl.DataFrame = field(default_factory=pl.DataFrame)
    offline: pl.DataFrame = field(default_factory=pl.DataFrame)
    uniform: int = 0
    share: float = 1.0
    # What `UNIT` is: `REQUEST`, or `ROW` where requests are too large to take whole.
    unit: str = REQUEST
    # About how many rows of this width a sample may have.
    room: int = 0

    @property
    def held_out(self) -> np.ndarray:
        """Marks half of the requests. They confirm the slices and edits that the other half suggests."""
        return np.asarray(self.serving[UNIT].to_numpy() % 2 == 1)

    def column(self, name: str) -> pl.Series:
        """From serving where it has the column."""
        return (self.serving if name in self.serving else self.offline).get_column(name)

    def shown(self, side: str, name: str, rows: np.ndarray) -> list[Value]:
        frame = self.serving if side == "serving" else self.offline
        values = _few(frame.get_column(name), rows)
        if unparsed_of(name) in frame:
            unparsed = _few(frame.get_column(unparsed_of(name)), rows)
            values = [value if text is None else text for value, text in zip(values, unparsed, strict=True)]
        return as_values(values)

    def examples(self, name: str, rows: np.ndarray, key: Sequence[str]) -> list[Example]:
        keys = zip(*(self.shown("serving", column, rows) for column in key), strict=True)
        return [
            Example(key=dict(zip(key, parts, strict=True)), offline=offline, serving=serving)
            for parts, offline, serving in zip(
                keys, self.shown("offline", name, rows), self.shown("serving", name, rows), strict=True
            )
        ]


@dataclass
class Evidence:
    """Where one feature's mismatches are."""

    # Rows of the sample that are a fair share of the mismatches. The other rows of their requests match.
    wrong: np.ndarray
    # For each of the sample's `uniform` rows, whether it mismatches.
    differs: np.ndarray
    # A larger fair share of the mismatches, as `UNIT`, `ROW` and (given a time column) `time`.
    moments: pl.DataFrame


def _few(column: pl.Series, rows: np.ndarray) -> list[Any]:
    return [column.slice(row, 1).to_list()[0] for row in rows.tolist()]


def as_values(cells: Iterable[Any]) -> list[Value]:
    return [as_value(cell) for cell in cells]


def as_numbers(values: pl.Series) -> np.ndarray:
    """Numbers, booleans or times (in epoch seconds) as floats, with NaN for missing."""
    if values.dtype.is_temporal():
        values = values.cast(pl.Int64) / 1e6
    return (values if values.dtype == pl.Float64 else values.cast(pl.Float64)).to_numpy()


def in_common_type(frame: pl.DataFrame) -> pl.DataFrame:
    """Stored columns as the engine would give them: 64 bits wide, and with NaN as missing."""
    changed = []
    for column in frame.get_columns():
        dtype = column.dtype
        if isinstance(dtype, pl.List):
            item = (
                pl.element().cast(pl.Float64).fill_nan(None) if dtype.inner.is_float() else pl.element().cast(pl.Int64)
            )
            changed.append(column.list.eval(item))
        elif dtype.is_float() and (dtype != pl.Float64 or not is_finite(column)):
            changed.append(column.cast(pl.Float64).fill_nan(None))
        elif dtype.is_integer() and dtype != pl.Int64:
            changed.append(column.cast(pl.Int64, wrap_numerical=True))
    return frame.with_columns(changed) if changed else frame


def is_finite(column: pl.Series) -> bool:
    """A quick proof that it holds no NaN or infinity. Huge values may fail it too."""
    return not column.dtype.is_float() or math.isfinite(column.sum())
