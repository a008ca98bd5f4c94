"""The columns of a side that Polars can read from the source, since the engine would not change their values."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

import polars as pl

from skewcheck.engine.types import INTEGER, NUMBER, DataType
from skewcheck.join.rows import Rows
from skewcheck.sources.direct import POSITION
from skewcheck.sources.table import Table

_EXACT = replace(NUMBER, exact=True)


@dataclass(frozen=True)
class DirectColumns:
    frame: pl.LazyFrame
    names: frozenset[str]
    # Those of them that are integers, and are compared as floats.
    as_floats: frozenset[str]


def direct_columns(table: Table, types: Mapping[str, DataType]) -> DirectColumns | None:
    """`types` are those that the table's columns are compared in."""
    if table.direct is None:
        return None
    common = {name: types[name] for name in table.types if name in types}
    same = {name for name, type_ in common.items() if type_ == table.types[name]}
    # Integers against floats, as wherever pandas has met a missing one.
    mixed = {name for name, type_ in common.items() if type_ == _EXACT and table.types[name] in (INTEGER, NUMBER)}
    names = table.direct.agrees_on({name: table.types[name] for name in same | mixed})
    as_floats = frozenset(name for name in names & mixed if table.types[name] == INTEGER)
    return DirectColumns(table.direct.frame, names, as_floats) if names else None


def read_with_positions(rows: Rows, table: Table, columns: Mapping[str, tuple[str, DataType]]) -> Rows:
    """Returns the table's rows, able to give `POSITION` too. Numbering is slow, so it is done only when asked for."""
    if table.direct is None:
        return rows
    numbered = Rows.reading(rows.dialect, table.numbered, {**columns, POSITION: (POSITION, INTEGER)})
    return replace(
        rows, build=lambda names: (numbered if POSITION in names else rows).build(names), source=table.direct.rows
    )
