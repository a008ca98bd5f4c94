"""Features inside a column, and requests that hold a list of candidates."""

import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace

import polars as pl

from skewcheck.engine.base import EngineError
from skewcheck.engine.types import INTEGER, JSON, TEXT, DataType, list_of, struct_of
from skewcheck.rules.source import Layout
from skewcheck.sources.layouts.instances import INSTANCE, IS_CSV, NAMES, TEXTS, no_names, spread_instances
from skewcheck.sources.layouts.reshape import (
    BAD,
    POSITION,
    Column,
    are_usable,
    as_json,
    column_named,
    count_bad_records,
    reshaped,
    value_named,
)
from skewcheck.sources.raw import SAMPLE_ROWS, Load, RawTable, Untyped, folded
from skewcheck.sources.readers.entries import spread_entries
from skewcheck.sources.readers.holding import keep_spread
from skewcheck.sources.types.json_objects import as_json_text, keys_in
from skewcheck.sources.types.json_objects import is_nested as is_nested_json

_ENTRIES = list_of(struct_of({"key": TEXT, "name": TEXT, "value": JSON}))
_USUAL_NAMES = r".*(features?|feature_values|payload|inputs?|candidates|items|instances)(_json|_map)?"
_ENTRY_STARTS = r'^\s*\[\s*\{\s*"(key|name)"\s*:[^{}]*"value"\s*:'


def _is_entries(type_: DataType) -> bool:
    """Whether it is a map as warehouses without maps store one."""
    fields = [folded(name) for name, _ in type_.item.children] if type_.kind == "list" else []
    return fields in (["key", "value"], ["name", "value"])


def _forms(load: Load, raw: RawTable) -> dict[str, str]:
    """The columns that hold an `object`, or a list of `objects`."""
    forms = {}
    for name, type_ in raw.types.items():
        if type_.kind in ("struct", "map") or _is_entries(type_):
            forms[name] = "object"
        elif type_.kind == "list" and type_.item.kind in ("struct", "map"):
            forms[name] = "objects"
    texts = [n for n, type_ in raw.types.items() if type_.kind in ("text", "other") and raw.untyped.get(n) != "number"]
    if texts:
        cut = (f"left({as_json(load, raw, name)}, 500)" for name in texts)
        starts = ", ".join(f"max(case when {is_nested_json(load, x)} then {x} end) as c{n}" for n, x in enumerate(cut))
        first = load.engine.row(f"select {starts} from (select * from {raw.rows} t limit {SAMPLE_ROWS})")
        for name, start in zip(texts, first.values(), strict=True):
            if re.match(rf'\s*\{{\s*["}}]|{_ENTRY_STARTS}', start or ""):
                forms[name] = "object"
            elif re.match(r"\s*\[\s*\{", start or ""):
                forms[name] = "objects"
    return forms


def _usual(load: Load, raw: RawTable, form: str) -> list[str]:
    names = [name for name, found in _forms(load, raw).items() if found == form]
    return [name for name in names if re.fullmatch(_USUAL_NAMES, folded(name))] or names


def is_nested(load: Load, raw: RawTable) -> bool:
    return any(re.fullmatch(_USUAL_NAMES, folded(name)) for name in _usual(load, raw, "object"))


def has_candidates(load: Load, raw: RawTable) -> bool:
    names = _usual(load, raw, "objects")
    # Azure ML's data collector logs CloudEvents, with the rows of a frame in `data`.
    is_event = names == ["data"] and all(map(raw.find, ("specversion", "correlationid")))
    return is_event or (len(names) == 1 and bool(re.fullmatch(_USUAL_NAMES, folded(names[0]))))


def _columns(load: Load, raw: RawTable, layout: Layout, form: str) -> list[str]:
    if layout.column:
        return list(dict.fromkeys(column_named(load, raw, name, layout.kind) for name in layout.column))
    names = _usual(load, raw, form)
    if len(names) == 1 or (form == "object" and names and re.fullmatch(_USUAL_NAMES, folded(names[0]))):
        return names
    example = names[0] if names else "NAME"
    raise load.error(
        f"say which column holds the features, as in `layout: {{kind: {layout.kind}, column: {example}}}`."
    )


def nested(load: Load, raw: RawTable, layout: Layout) -> RawTable:
    for name in _columns(load, raw, layout, "object"):
        raw = _spread(load, raw, column_named(load, raw, name, layout.kind), layout.inputs)
    return raw


def _spread(load: Load, raw: RawTable, name: str, inputs: Sequence[str]) -> RawTable:
    dialect, type_ = load.engine.dialect, raw.types[name]
    column = dialect.quote(name)
    if type_.kind == "struct":
        fields = {field: Column(dialect.field(column, field), held) for field, held in type_.children}
        return replace(reshaped(load, raw, raw.rows, [name], fields), costly=raw.costly)
    if type_.kind == "map" or _is_entries(type_):
        return _spread_map(load, raw, name)
    if type_.kind == "list" and not inputs:
        raise load.error(f"{name} is a list. Name its values with `inputs`, or use the candidates layout.")
    is_entries = "false" if inputs else dialect.matches("_sc_text", _ENTRY_STARTS)
    entries = f"case when {is_entries} then {dialect.from_json('_sc_text', _ENTRIES)} end"
    names = dialect.transform("_sc_entries", lambda entry: f"coalesce({entry}.key, {entry}.name)")
    values = as_json_text(dialect.transform("_sc_entries", lambda entry: f"{entry}.value"))
    nothing = "'', 'null'" if inputs else "'', 'null', '[]'"
    instance = f"case when _sc_entries is not null then {values} when _sc_text not in ({nothing}) then _sc_text end"

    def split(rows: str) -> str:
        rows = f"(select *, {as_json(load, raw, name)} as _sc_text from {rows} t)"
        rows = f"(select *, {entries} as _sc_entries from {rows} t)"
        return f"(select *, {instance} as {INSTANCE}, {names} as {NAMES}, false {IS_CSV}, false {BAD} from {rows} t)"

    return spread_instances(load, raw, split, [name], inputs)


def _spread_map(load: Load, raw: RawTable, name: str) -> RawTable:
    """A map, or a list of its entries."""
    engine, dialect, type_ = load.engine, load.engine.dialect, raw.types[name]
    column = dialect.quote(name)
    (key, key_type), (value, held) = (type_ if type_.kind == "map" else type_.item).children
    keys, values = f"map_keys({column})", f"map_values({column})"
    if type_.kind != "map":
        keys = dialect.transform(column, lambda entry: dialect.field(entry, key))
        values = dialect.transform(column, lambda entry: dialect.field(entry, value))
    if key_type != TEXT:
        keys = dialect.transform(keys, lambda one: f"{one}::string")
    rows = f"(select *, {keys} as _sc_keys, {values} as _sc_values from {raw.rows} t)"
    untyped: Untyped | None = "quoted" if held == TEXT else None
    if engine.name == "duckdb" and (first := _map_keys(load, f"(from {rows} limit {SAMPLE_ROWS})", name)):
        with suppress(EngineError):
            stored = _keep_values(load, raw, name, f"{keys} as _sc_keys, {values} as _sc_values", first)
            features = {feature: Column(f"_sc_f{n}", held, untyped) for n, feature in enumerate(first)}
            return replace(reshaped(load, raw, stored, [name], features), temporary=(*raw.temporary, stored))
    features = {
        feature: Column(value_named(load, "_sc_keys", "_sc_values", feature, n), held, untyped)
        for n, feature in enumerate(_map_keys(load, rows, name))
    }
    return reshaped(load, raw, rows, [name], features)


def _map_keys(load: Load, rows: str, name: str) -> list[str]:
    engine, form = load.engine, load.engine.dialect.nested_hash("_sc_keys", TEXTS)
    lists = engine.store(f"select first(_sc_keys) as keys from {rows} t group by {form}", "map_keys")
    if engine.count(f"(select 1 from {lists} where not ({are_usable(load, 'keys')}))"):
        raise load.error(f"a row's {name} has a feature twice, or one with no name.")
    keys = keys_in(load, lists)
    engine.drop(lists)
    return keys


def _keep_values(load: Load, raw: RawTable, name: str, lists: str, keys: Sequence[str]) -> str:
    """Returns the name of the rows with a `_sc_fN` for each key, read in one pass. Fails on any other key."""
    dialect, names = load.engine.dialect, [f"_sc_f{n}" for n in range(len(keys))]
    known = dialect.make_list(map(dialect.string, keys))
    in_order = dialect.transform(known, lambda key: f"_sc_values[list_position(_sc_keys, {key})]")
    values = f"""case when _sc_keys is null or _sc_keys = {known} then _sc_values
        when {are_usable(load, "_sc_keys")} and list_has_all({known}, _sc_keys) then {in_order}
        else error('unlike') end as _sc_in_order"""
    kept = [dialect.quote(other) for other in raw.types if other != name]
    each = ", ".join([*kept, *(f"_sc_in_order[{n}] as {column}" for n, column in enumerate(names, 1))])

    def work(batch: pl.DataFrame) -> pl.DataFrame:
        columns = spread_entries(batch.drop_in_place(name).alias("maps"), keys, names)
        return pl.DataFrame([*batch, *columns])

    return keep_spread(
        load,
        raw,
        lambda rows: f"select {each} from (select *, {values} from (select *, {lists} from {rows} t))",
        work,
        load.widths.get(folded(name), 0) + 16 * len(keys),
    )


def candidates(load: Load, raw: RawTable, layout: Layout) -> RawTable:
    dialect, names = load.engine.dialect, _columns(load, raw, layout, "objects")
    position = {POSITION: Column("_sc_position", INTEGER)}
    if all(raw.types[name].kind == "list" for name in names):
        items = {name: Column(f"_sc_item{n}", raw.types[name].item) for n, name in enumerate(names)}
        rows = _zipped(load, raw.rows, list(map(dialect.quote, names)))
        if len(names) == 1 and (scan := load.scans.whole(raw.rows, raw.types)) is not None:
            load.scans.add(rows, _exploded(scan, names[0]))
        raw = reshaped(load, raw, rows, names, items, position)
        forms = _forms(load, replace(raw, types={name: raw.types[name] for name in names}))
        for name in names:
            if forms.get(name) == "object" or (layout.inputs and len(names) == 1):
                raw = _spread(load, raw, name, layout.inputs)
        return raw
    are_instances = len(names) == 1 and (layout.inputs or _forms(load, raw).get(names[0]) == "objects")
    texts = {f"_sc_list{n}": as_json(load, raw, name) for n, name in enumerate(names)}

    def split(rows: str) -> str:
        type_ = TEXTS if are_instances else list_of(JSON)
        parsed = ", ".join(f"{dialect.from_json(text, type_)} as {held}" for held, text in texts.items())
        bad = " or ".join(f"{text} not in ('', 'null') and {held} is null" for held, text in texts.items())
        rows = f"(select *, coalesce({bad}, false) as {BAD} from (select *, {parsed} from {rows} t) t)"
        rows = _zipped(load, rows, [f"if({BAD}, {dialect.make_list(['null'])}, {held})" for held in texts])
        return f"(select *, _sc_item0 as {INSTANCE}, false as {IS_CSV}, {no_names(load)} as {NAMES} from {rows} t)"

    if are_instances:
        return spread_instances(load, raw, split, names, layout.inputs, position)
    items = {name: Column(dialect.json_text(f"_sc_item{n}"), untyped="json") for n, name in enumerate(names)}
    bad = load.engine.row(f"select count(*) as n, min({raw.file}) as path from {split(raw.rows)} t where {BAD}")
    count_bad_records(load, raw, split, bad["n"], bad["path"], "has candidates that are not a JSON list")
    return reshaped(load, raw, f"(select * from {split(raw.rows)} t where not {BAD})", names, items, position)


def _exploded(scan: pl.LazyFrame, name: str) -> pl.LazyFrame:
    """Returns what `_zipped` does of one list."""
    items = pl.nth(scan.collect_schema().names().index(name))
    lists = scan.with_columns(_sc_item0=items, _sc_position=pl.int_ranges(items.list.len()))
    return lists.explode("_sc_item0", "_sc_position", empty_as_null=False, keep_nulls=False)


def _zipped(load: Load, rows: str, lists: Sequence[str]) -> str:
    """A row for each place in the longest list, with `_sc_position` and each list's `_sc_itemN`."""
    dialect = load.engine.dialect
    items = {f"_sc_item{n}": held for n, held in enumerate(lists)}
    places = dialect.places(f"greatest(0, {', '.join(map(dialect.length, lists))})")
    return f"(select *, {dialect.unnest(items | {'_sc_position': places})} from {rows} t)"
