"""Both sides under the same names and types."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

from skewcheck.common.errors import SkewcheckError
from skewcheck.engine.dialect import Dialect
from skewcheck.engine.types import BOOLEAN, TEXT, TIME, DataType
from skewcheck.join.common_type import Reader, common_type, key_type
from skewcheck.join.direct import read_with_positions
from skewcheck.join.rows import FALLBACK, OWN, Rows, unparsed_of
from skewcheck.result.base import SideName
from skewcheck.rules.model import Rules
from skewcheck.rules.sensitivity import Sensitivity
from skewcheck.sources.direct import is_pattern
from skewcheck.sources.table import Table

Columns = dict[str, tuple[str, DataType]]


@dataclass(frozen=True)
class Aligned:
    serving: Rows
    offline: Rows
    # Columns whose two types have no value in common, with the reason.
    incomparable: dict[str, str]
    # Each side's columns as they were stored, for messages.
    stored_types: dict[str, dict[str, DataType]]
    # Columns that one side stores as text and the other as numbers or booleans, with the side that has the text.
    text_sides: dict[str, SideName]


def align(dialect: Dialect, rules: Rules, serving: Table, offline: Table) -> Aligned:
    tables = {"serving": serving, "offline": offline}
    maps = {name for table in tables.values() for name, type_ in table.types.items() if type_.kind == "map"}

    def is_whole(name: str) -> bool:
        # The keys of a sensitive object may be values, so they must not become the names of features.
        return name in maps or Sensitivity(rules).hides(name)

    stored = {side: _flatten(dialect, side, table, is_whole) for side, table in tables.items()}
    # A field that only serving puts in an object of both sides is part of a feature, and not a note in the log.
    objects = tuple(f"{name}." for name, type_ in offline.types.items() if type_.kind == "struct")
    described = {*stored["offline"], *serving.types, *rules.roles(), *rules.entities, *rules.segments}
    for name in stored["serving"]:
        if name.startswith(objects) and name not in described:
            stored["offline"][name] = ("null", DataType("null"))
    stored_types = {side: {name: type_ for name, (_, type_) in columns.items()} for side, columns in stored.items()}
    incomparable, rows = {}, {}
    for side, other in (("serving", "offline"), ("offline", "serving")):
        reader, columns = Reader(dialect, tables[side].timezone), Columns()
        for name, (sql, own) in stored[side].items():
            theirs = stored_types[other].get(name, own)
            common = _type_for(rules, name, own, theirs)
            if common is None:
                kinds = {side: own.kind, other: theirs.kind}
                reason = f"it is a {kinds['serving']} in serving and a {kinds['offline']} offline"
                if name in (*rules.key, rules.time):
                    raise SkewcheckError(f"Cannot use {name} as a key or time: {reason}.")
                incomparable[name] = reason
                common = common_type(own, own) or TEXT
            value = reader.value(sql, own, common)
            if common == TIME and theirs.kind == "local_time" and name in stored[other]:
                value = reader.as_clocks_show(value, own, tables[other].timezone)
            columns[name] = (value, common)
            if name not in rules.key and (unparsed := reader.unparsed(sql, own, common)):
                columns[unparsed_of(name)] = (unparsed, TEXT)
        if side == "serving" and rules.fallback:
            columns[FALLBACK] = (f"coalesce(cast(({rules.fallback}\n) as boolean), false)", BOOLEAN)
        rows[side] = read_with_positions(Rows.reading(dialect, tables[side].relation, columns), tables[side], columns)
    return Aligned(rows["serving"], rows["offline"], incomparable, stored_types, _text_sides(tables, stored_types))


def _text_sides(tables: dict[str, Table], stored_types: dict[str, dict[str, DataType]]) -> dict[str, SideName]:
    def kind(side: str, name: str) -> str | None:
        if name in tables[side].typeless or name not in stored_types[side]:
            return None
        return "text" if name in tables[side].strings else stored_types[side][name].kind

    orders: list[tuple[SideName, SideName]] = [("serving", "offline"), ("offline", "serving")]
    return {
        name: side
        for side, other in orders
        for name in stored_types[side]
        if kind(side, name) == "text" and kind(other, name) in ("integer", "number", "decimal", "boolean")
    }


def _type_for(rules: Rules, name: str, own: DataType, theirs: DataType) -> DataType | None:
    if name == rules.time:
        return common_type(own, TIME) and common_type(theirs, TIME)
    if name == rules.variant:
        return TEXT
    return (key_type if name in rules.key else common_type)(own, theirs)


def _flatten(dialect: Dialect, side: str, table: Table, is_whole: Callable[[str], bool]) -> Columns:
    """Returns the columns, with each struct that is not compared whole as `parent.child` columns."""

    def leaves(name: str, sql: str, type_: DataType) -> Iterator[tuple[str, tuple[str, DataType]]]:
        if type_.kind != "struct" or is_whole(name):
            yield name, (sql, type_)
            return
        for child, child_type in type_.children:
            yield from leaves(f"{name}.{child}", dialect.field(sql, child), child_type)

    columns = Columns()
    for top, type_ in table.types.items():
        for name, column in leaves(top, dialect.quote(top), type_):
            # Polars, which holds the samples, would read such a name as a pattern.
            if is_pattern(name) or name.startswith(OWN):
                raise SkewcheckError(f"The {side} side's column {name} has a reserved name. Give it a `rename`.")
            if name in columns:
                raise SkewcheckError(
                    f"The {side} side has both a column and a struct's field named {name}. Rename one."
                )
            columns[name] = column
    return columns
