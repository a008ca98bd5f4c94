"""Stored columns that Polars can read without the engine, which is several times faster."""

import re
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import cast

import polars as pl

from skewcheck.engine.dialect import Dialect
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


class Scans:
    """Polars' scan of each relation that it can read too: some of its columns, with the rows in the same order."""

    def __init__(self, dialect: Dialect) -> None:
        self._dialect, self._frames = dialect, dict[str, pl.LazyFrame]()

    def add(self, rows: str, frame: pl.LazyFrame) -> None:
        self._frames[rows] = frame

    def drop(self, rows: str) -> None:
        self._frames.pop(rows, None)

    def forget(self, name: str) -> None:
        """Lets go of a relation's scan, and of those derived from it."""
        self._frames = {rows: frame for rows, frame in self._frames.items() if not re.search(rf"\b{name}\b", rows)}

    def __getitem__(self, rows: str) -> pl.LazyFrame:
        return self._frames[rows]

    def of(self, rows: str) -> "Direct | None":
        return Direct(rows, self._frames[rows]) if rows in self._frames else None

    def whole(self, rows: str, names: Iterable[str]) -> pl.LazyFrame | None:
        """Returns the scan of some rows if it has all of these columns."""
        frame = self._frames.get(rows)
        return frame if frame is not None and frame.collect_schema().keys() >= set(names) else None

    def derive(self, rows: str, source: str, types: Mapping[str, DataType], columns: Mapping[str, str]) -> None:
        """Notes that `rows` selects `columns`, as SQL by name, from `source`, whose columns have `types`.

        Its scan has those that are a stored column or a struct's field, and nothing more.
        """
        if source not in self._frames:
            return
        stored = {}
        with suppress(*UNREADABLE):
            for name in self._frames[source].collect_schema().keys() & types.keys():
                if not is_pattern(name):
                    sql = self._dialect.quote(name)
                    stored[sql] = pl.col(name)
                    # The layouts' own columns need no quotes.
                    if name.startswith("_sc_"):
                        stored[name] = pl.col(name)
                    for n, (field, _) in enumerate(types[name].children if types[name].kind == "struct" else ()):
                        stored[self._dialect.field(sql, field)] = pl.col(name).struct[n]
            selected = (stored[sql].alias(name) for name, sql in columns.items() if sql in stored)
            self._frames[rows] = self._frames[source].select(selected)


@dataclass(frozen=True)
class Direct:
    # The same rows in the engine, before the source's `where`.
    rows: str
    frame: pl.LazyFrame

    def agrees_on(self, types: Mapping[str, DataType]) -> frozenset[str]:
        """The columns that Polars takes for the same simple type as the engine does."""
        with suppress(*UNREADABLE):
            schema = self.frame.collect_schema()
            return frozenset(n for n, type_ in types.items() if is_simple(type_) and _is_type(schema.get(n), type_))
        return frozenset()


def is_pattern(name: str) -> bool:
    """Whether Polars would take a column's name for a pattern."""
    return name == "*" or (name.startswith("^") and name.endswith("$"))


def is_simple(type_: DataType) -> bool:
    """A number, a flag, text, or a list of numbers."""
    if type_.kind == "list":
        return type_.item.kind in ("integer", "number") and is_simple(type_.item)
    return type_.kind in _DTYPES and not type_.wide


def _is_type(dtype: pl.DataType | None, type_: DataType) -> bool:
    if type_.kind == "list":
        return isinstance(dtype, pl.List | pl.Array) and _is_type(cast(pl.DataType, dtype.inner), type_.item)
    return dtype is not None and dtype.base_type() in _DTYPES[type_.kind]
