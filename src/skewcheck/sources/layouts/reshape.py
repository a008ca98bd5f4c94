"""What the layouts share: finding their columns, and putting features beside what else was logged."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, replace

from skewcheck.common.errors import suggestion
from skewcheck.engine.types import TEXT, DataType
from skewcheck.rules.source import without_credentials
from skewcheck.sources.raw import FILE, Load, RawTable, Untyped, folded
from skewcheck.sources.types.json_objects import as_json_text

# An instance's place in its request, from 0.
POSITION = "position"
# True on a row that could not be made sense of.
BAD = "_sc_bad"


@dataclass(frozen=True)
class Column:
    sql: str
    type: DataType = TEXT
    untyped: Untyped | None = None


def stored_column(load: Load, raw: RawTable, name: str) -> Column:
    return Column(load.engine.dialect.quote(name), raw.types[name], raw.untyped.get(name))


def column_named(load: Load, raw: RawTable, name: str, layout: str) -> str:
    if found := raw.find(name):
        return found
    others = [other for other in raw.types if other != FILE]
    raise load.error(f"the {layout} layout needs the column {name}, which it lacks. {suggestion(name, others)}")


def as_json(load: Load, raw: RawTable, name: str) -> str:
    """A column as JSON text, whether it was stored as that, as JSON, or as nested types."""
    dialect = load.engine.dialect
    column = dialect.quote(name)
    if raw.types[name].nested:
        return as_json_text(column)
    if raw.untyped.get(name) == "json":
        return f"case when {column} like '\"%' then {dialect.from_json(column, TEXT)} else {column}::string end"
    return dialect.decode(column) if raw.types[name].kind == "binary" else f"{column}::string"


def value_named(load: Load, keys: str, values: str, name: str, usual_place: int) -> str:
    """Returns SQL for the value of a key. Most rows list their keys in one order, so its usual place is tried first."""
    dialect, text = load.engine.dialect, load.engine.dialect.string(name)
    is_usual, found = f"{dialect.item(keys, str(usual_place))} = {text}", f"array_position({keys}, {text}) - 1"
    return dialect.item(values, f"case when {is_usual} then {usual_place} else {found} end")


def are_usable(load: Load, keys: str) -> str:
    """Whether no key of a list is null or there twice."""
    dialect = load.engine.dialect
    named = dialect.keep(keys, lambda key: f"{key} is not null")
    return f"{dialect.length(f'array_distinct({named})')} = {dialect.length(keys)}"


def reshaped(
    load: Load,
    raw: RawTable,
    rows: str,
    used: Collection[str],
    features: Mapping[str, Column],
    facts: Mapping[str, Column] | None = None,
) -> RawTable:
    """The table's columns less `used`, then `facts` about the logging, then `features`, all read from `rows`.

    A feature keeps its name, since it is what the model saw. Another column of that name gets `log_` before it.
    """
    load.check_names(features, load.source.location)
    taken = {folded(name) for name in features}
    kept = {name: stored_column(load, raw, name) for name in raw.types if name not in used}
    columns, incidental = {}, set()
    for name, column, is_fact in [
        *((name, column, name in raw.incidental) for name, column in kept.items()),
        *((name, column, True) for name, column in (facts or {}).items()),
    ]:
        while folded(name) in taken:
            name, is_fact = f"log_{name}", True
        taken.add(folded(name))
        columns[name] = column
        if is_fact:
            incidental.add(name)
    columns |= features
    return replace(
        raw,
        rows=load.select(
            rows,
            load.table(rows).types if load.scans.of(rows) else {},
            {name: column.sql for name, column in columns.items()},
        ),
        types={name: column.type for name, column in columns.items()},
        untyped={name: column.untyped for name, column in columns.items() if column.untyped},
        incidental=frozenset(incidental),
        partitions=raw.partitions & incidental,
        with_doubles=None,
        costly=True,
    )


def count_bad_records(
    load: Load, raw: RawTable, build: Callable[[str], str], count: int, path: str | None, problem: str
) -> None:
    """Counts bad records, and names the first if there are too many. `build` adds `BAD`; `path` is a file with one."""

    def describe() -> str:
        engine = load.engine
        if not (path or engine.in_process):
            return f"a record of {load.source.location} {problem}"
        of_file = f" where {FILE} = {engine.dialect.string(path)}" if path else ""
        placed = f"(select *, {engine.dialect.row_position()} as _sc_place from {raw.rows} t{of_file})"
        numbered = f"(select *, row_number() over (order by _sc_place) as _sc_record from {placed} t)"
        record = engine.row(f"select min(_sc_record) as n from {build(numbered)} t where {BAD}")["n"]
        shown = (load.originals.get(path) or without_credentials(path)) if path else load.source.location
        return f"{shown}, record {record} {problem}"

    load.count_bad_rows(count, describe)
