"""Stored columns that Polars can read without the engine, which is several times faster."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import cast

import polars as pl

from skewcheck.engine.types import DataType

# A row's number in its source, from 0.
POSITION = "_sc_position"
# What Polars cannot read is left to the engine, which unites files of unlike types and names a corrupt one.
UNREADABLE = (pl.exceptions.PolarsError, pl.exceptions.PanicException, OSError)

_DTYPES: dict[str, set[object]] = {
    "boolean": {pl.Boolean},
    "integer": {pl.Int8, pl.Int16, pl.Int32, pl.Int64, pl.UInt8, pl.UInt16, pl.UInt32},
    "number": {pl.Float32, pl.Float64},
    "text": {pl.String, pl.Categorical, pl.Enum},
}


@dataclass(frozen=True)
class Direct:
    # The SQL that this stands for. It says nothing of any other rows made from them.
    rows: str
    # Some of their columns, with the rows in the same order.
    frame: pl.LazyFrame

    def renamed(self, rows: str, names: Mapping[str, str]) -> "Direct":
        return Direct(rows, self.frame.rename({old: new for old, new in names.items() if old != new}, strict=False))

    def agrees_on(self, types: Mapping[str, DataType]) -> frozenset[str]:
        """The columns that Polars takes for the same simple type as the engine does."""
        with suppress(*UNREADABLE):
            schema = self.frame.collect_schema()
            return frozenset(n for n, type_ in types.items() if is_simple(type_) and _is_type(schema.get(n), type_))
        return frozenset()

    @property
    def numbered(self) -> str:
        """The rows with `POSITION`. DuckDB numbers them on one thread, as they are stored."""
        return f"(select *, row_number() over () - 1 as {POSITION} from {self.rows} t)"


def is_simple(type_: DataType) -> bool:
    """A number, a flag, text, or a list of numbers."""
    if type_.kind == "list":
        return type_.item.kind in ("integer", "number") and is_simple(type_.item)
    return type_.kind in _DTYPES and not type_.wide


def _is_type(dtype: pl.DataType | None, type_: DataType) -> bool:
    if type_.kind == "list":
        return isinstance(dtype, pl.List | pl.Array) and _is_type(cast(pl.DataType, dtype.inner), type_.item)
    return dtype is not None and dtype.base_type() in _DTYPES[type_.kind]
