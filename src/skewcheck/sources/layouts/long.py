"""One row for each feature's name and value."""

from collections.abc import Sequence
from dataclasses import replace

from skewcheck.common.errors import NoDataError
from skewcheck.engine.types import TEXT
from skewcheck.rules.source import Layout
from skewcheck.sources.layouts.reshape import Column, as_json, column_named, reshaped
from skewcheck.sources.raw import FILE, MAX_COLUMNS, Load, RawTable

_NAMES, _VALUES = ("feature_name", "feature", "name", "variable"), ("feature_value", "value")
_BYTES_PER_CELL = 100


def _first(raw: RawTable, names: Sequence[str]) -> str | None:
    return next(filter(None, map(raw.find, names)), None)


def is_long(load: Load, raw: RawTable) -> bool:
    return bool(_first(raw, _NAMES[:2]) and _first(raw, _VALUES))


def long(load: Load, raw: RawTable, layout: Layout) -> RawTable:
    engine, dialect = load.engine, load.engine.dialect
    name = column_named(load, raw, layout.name or _first(raw, _NAMES) or _NAMES[0], layout.kind)
    values = [column_named(load, raw, n, layout.kind) for n in layout.value or [_first(raw, _VALUES) or _VALUES[0]]]
    others = [other for other in raw.types if other not in (name, *values, FILE)]
    by = [column_named(load, raw, n, layout.kind) for n in layout.by] or [n for n in others if n not in raw.incidental]
    if not by:
        raise load.error("the long layout needs a column that says which row a value belongs to.")
    value = _value(load, raw, values)
    cells = (
        f"select {dialect.names(others)}, cast({dialect.quote(name)} as string) as _sc_name, {value.sql} as _sc_value"
    )
    cells = (engine.store if raw.costly else engine.view)(f"{cells} from {raw.rows} t", "long")
    found = engine.fetch(f"select distinct _sc_name from {cells} order by 1 limit {MAX_COLUMNS + 1}")
    names = [feature or "" for feature in found["_sc_name"]]
    load.check_names(names, load.source.location)
    if not names:
        raise load.error(f"{load.source.location} has no rows.", NoDataError)
    parts = _pivot(load, cells, by, others, names, with_copies=False)
    if any(engine.count(f"(select 1 from {part} where _sc_twice limit 1)") for part in parts):
        # A feature logged twice gets a second row, so that two values count as ambiguous and neither is lost.
        for part in parts:
            engine.drop(part)
        parts = _pivot(load, cells, by, others, names, with_copies=True)
    features = {feature: replace(value, sql=f"_sc_f{n}") for n, feature in enumerate(names)}
    wide = f"({' union all '.join(f'select * from {part}' for part in parts)})"
    pivoted = reshaped(load, raw, wide, [name, *values, FILE], features)
    return replace(pivoted, temporary=(*raw.temporary, *parts, *([cells] if raw.costly else [])))


def _value(load: Load, raw: RawTable, names: Sequence[str]) -> Column:
    """Several columns are one for each type, of which a row fills one."""
    quote, kind = load.engine.dialect.quote, raw.untyped.get(names[0])
    if len(names) > 1 or kind == "json":
        texts = (
            as_json(load, raw, n) if raw.untyped.get(n) == "json" else f"cast({quote(n)} as string)" for n in names
        )
        return Column(f"coalesce({', '.join(texts)})", TEXT, "cell" if kind == "cell" else "quoted")
    type_ = raw.types[names[0]]
    if type_ != TEXT:
        return Column(quote(names[0]), type_)
    return Column(f"cast({quote(names[0])} as string)", TEXT, "cell" if kind == "cell" else "quoted")


def _pivot(
    load: Load, cells: str, by: Sequence[str], others: Sequence[str], names: Sequence[str], with_copies: bool
) -> list[str]:
    """Stored tables with a `_sc_fN` for each name, and `_sc_twice` where a row has a name more than once."""
    engine, dialect = load.engine, load.engine.dialect
    kept = ", ".join(dialect.quote(n) if n in by else f"min({dialect.quote(n)}) as {dialect.quote(n)}" for n in others)
    texts = list(map(dialect.string, names))

    def grouped(rows: str) -> str:
        if not with_copies:
            return f"{rows} t group by {dialect.names(by)}"
        copy = f"dense_rank() over (partition by {dialect.names(by)}, _sc_name order by _sc_value)"
        return f"(select *, {copy} as _sc_copy from {rows} t) t group by {dialect.names(by)}, _sc_copy"

    if engine.join_memory is None:
        each = ", ".join(f"min(_sc_value) filter (where _sc_name = {text}) as _sc_f{n}" for n, text in enumerate(texts))
        twice = "count(distinct _sc_name) < count(*) as _sc_twice"
        return [engine.store(f"select {kept}, {each}, {twice} from {grouped(cells)}", "wide")]
    # In DuckDB two lists cost far less than an aggregate for each name, but cannot spill; so they are made in parts.
    lists = f"list(enum_code(_sc_name::enum({', '.join(texts)}))) as _sc_codes, list(_sc_value) as _sc_values"
    places = ", ".join(f"list_position(_sc_codes, {n}) as _sc_p{n}" for n in range(len(names)))
    each = ", ".join(f"_sc_values[_sc_p{n}] as _sc_f{n}" for n in range(len(names)))
    twice = f"list_count([{', '.join(f'_sc_p{n}' for n in range(len(names)))}]) < len(_sc_codes) as _sc_twice"
    count = 1 + engine.count(cells) * _BYTES_PER_CELL // engine.join_memory
    part_of = f"hash({dialect.names(by)}) % {count}"
    return [
        engine.store(
            f"select {dialect.names(others)}, {each}, {twice} from (select *, {places} from "
            f"(select {kept}, {lists} from {grouped(f'(from {cells} where {part_of} = {part})')}))",
            "wide",
        )
        for part in range(count)
    ]
