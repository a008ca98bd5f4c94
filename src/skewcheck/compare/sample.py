"""Matched rows brought into memory, in bounded number, for diagnosis, examples and charts."""

import datetime as dt
import json
import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from decimal import Decimal
from typing import Any

import numpy as np
import polars as pl

from skewcheck.compare.rows import REQUEST, residue_of
from skewcheck.result.base import Value
from skewcheck.result.diagnosis import Example

LONGEST_VALUE = 200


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

    def column(self, name: str) -> pl.Series:
        """From serving where it has the column."""
        return (self.serving if name in self.serving else self.offline).get_column(name)

    def shown(self, side: str, name: str, rows: np.ndarray) -> list[Value]:
        frame = self.serving if side == "serving" else self.offline
        values = frame.get_column(name).gather(rows).to_list()
        if residue_of(name) in frame:
            residues = frame.get_column(residue_of(name)).gather(rows)
            values = [value if residue is None else residue for value, residue in zip(values, residues, strict=True)]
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
    # A larger fair share of the mismatches, as `UNIT`, `ROW` and (given a time column) `time`, in order of `UNIT`.
    moments: pl.DataFrame


def as_values(cells: Iterable[Any]) -> list[Value]:
    return [as_value(cell) for cell in cells]


def as_value(cell: Any) -> Value:
    """A cell as JSON can hold it and a page can show it."""
    if isinstance(cell, Decimal):
        cell = int(cell) if cell == cell.to_integral_value() else float(cell)
    if isinstance(cell, float) and not math.isfinite(cell):
        return None if math.isnan(cell) else str(cell)
    if cell is None or isinstance(cell, bool | int | float):
        return cell
    if isinstance(cell, dt.datetime):
        return cell.isoformat().replace("+00:00", "Z")
    text = json.dumps(cell, default=str, ensure_ascii=False) if isinstance(cell, list | dict) else str(cell)
    return text if len(text) <= LONGEST_VALUE else f"{text[: LONGEST_VALUE - 1]}…"


def as_numbers(values: pl.Series) -> np.ndarray:
    """Numbers, booleans or times (in epoch seconds) as floats, with NaN for missing."""
    if values.dtype.is_temporal():
        values = values.cast(pl.Int64) / 1e6
    return values.cast(pl.Float64).to_numpy()
