"""Features inside a column, and requests that hold a list of candidates."""

import re
from collections.abc import Sequence
from dataclasses import replace

from skewcheck.engine.types import INTEGER, TEXT, DataType
from skewcheck.rules.source import Layout
from skewcheck.sources.draft import SAMPLE_ROWS, Draft, Load, folded
from skewcheck.sources.json_objects import keys_in, transformed
from skewcheck.sources.layouts import spark_json
from skewcheck.sources.layouts.instances import INSTANCE, IS_CSV, json_items, spread_instances
from skewcheck.sources.layouts.reshape import BAD, POSITION, Column, as_json, column_named, meet_bad_records, reshaped

_USUAL_NAMES = r".*(features?|feature_values|payload|inputs?|candidates|items|instances)(_json|_map)?"
_ENTRY_STARTS = r'^\s*\[\s*\{\s*"(key|name)"\s*:[^{}]*"value"\s*:'


def _is_entries(type_: DataType) -> bool:
    """Whether it is a map as warehouses without maps store one."""
    fields = [folded(name) for name, _ in type_.item.children] if type_.kind == "list" else []
    return fields in (["key", "value"], ["name", "value"])


def _forms(load: Load, draft: Draft) -> dict[str, str]:
    """The columns that hold an `object`, or a list of `objects`."""
    forms = {}
    for name, type_ in draft.types.items():
        if type_.kind in ("struct", "map") or _is_entries(type_):
            forms[name] = "object"
        elif type_.kind == "list" and type_.item.kind in ("struct", "map"):
            forms[name] = "objects"
    texts = [
        n for n, type_ in draft.types.items() if type_.kind in ("text", "other") and draft.untyped.get(n) != "number"
    ]
    if texts:
        starts = ", ".join(f"max(left({as_json(load, draft, name)}, 500)) as c{n}" for n, name in enumerate(texts))
        first = load.engine.row(f"select {starts} from (select * from {draft.rows} t limit {SAMPLE_ROWS})")
        for name, start in zip(texts, first.values(), strict=True):
            if re.match(rf'\s*\{{\s*["}}]|{_ENTRY_STARTS}', start or ""):
                forms[name] = "object"
            elif re.match(r"\s*\[\s*\{", start or ""):
                forms[name] = "objects"
    return forms


def _usual(load: Load, draft: Draft, form: str) -> list[str]:
    names = [name for name, found in _forms(load, draft).items() if found == form]
    return [name for name in names if re.fullmatch(_USUAL_NAMES, folded(name))] or names


def is_nested(load: Load, draft: Draft) -> bool:
    return any(re.fullmatch(_USUAL_NAMES, folded(name)) for name in _usual(load, draft, "object"))


def has_candidates(load: Load, draft: Draft) -> bool:
    names = _usual(load, draft, "objects")
    return len(names) == 1 and bool(re.fullmatch(_USUAL_NAMES, folded(names[0])))


def _columns(load: Load, draft: Draft, layout: Layout, form: str) -> list[str]:
    if layout.column:
        return list(dict.fromkeys(column_named(load, draft, name, layout.kind) for name in layout.column))
    names = _usual(load, draft, form)
    if len(names) == 1 or (form == "object" and names and re.fullmatch(_USUAL_NAMES, folded(names[0]))):
        return names
    example = names[0] if names else "NAME"
    raise load.error(
        f"say which column holds the features, as in `layout: {{kind: {layout.kind}, column: {example}}}`."
    )


def nested(load: Load, draft: Draft, layout: Layout) -> Draft:
    for name in _columns(load, draft, layout, "object"):
        draft = _spread(load, draft, column_named(load, draft, name, layout.kind), layout.inputs)
    return draft


def _spread(load: Load, draft: Draft, name: str, inputs: Sequence[str]) -> Draft:
    dialect, type_ = load.engine.dialect, draft.types[name]
    column = dialect.quote(name)
    if type_.kind == "struct":
        fields = {field: Column(dialect.field(column, field), held) for field, held in type_.children}
        return replace(reshaped(load, draft, draft.rows, [name], fields), costly=draft.costly)
    on_spark = load.engine.name == "spark"
    if type_.kind == "map" or _is_entries(type_):
        return (spark_json.spread_map if on_spark else _spread_map)(load, draft, name)
    if type_.kind == "list" and not inputs:
        raise load.error(f"{name} is a list. Name its values with `inputs`, or use the candidates layout.")
    if on_spark:
        return spark_json.spread(load, draft, name, inputs)
    text = as_json(load, draft, name)
    entries = transformed(load, "_sc_text", [{"key": "VARCHAR", "name": "VARCHAR", "value": "JSON"}])
    as_object = f"try(to_json(map_from_entries([(coalesce(e.key, e.name), e.value) for e in {entries}])))::varchar"
    instance = "_sc_text"
    if not inputs:
        is_entries = f"regexp_matches(_sc_text, '{_ENTRY_STARTS}')"
        instance = f"case when {is_entries} then coalesce({as_object}, _sc_text) else nullif(_sc_text, '[]') end"

    def split(rows: str) -> str:
        texts = f"select *, nullif(nullif({text}, ''), 'null') as _sc_text from {rows} t"
        return f"(select *, {instance} as {INSTANCE}, false as {IS_CSV}, false as {BAD} from ({texts}))"

    return spread_instances(load, draft, split, [name], inputs)


def _spread_map(load: Load, draft: Draft, name: str) -> Draft:
    dialect, type_ = load.engine.dialect, draft.types[name]
    column, held = dialect.quote(name), (type_ if type_.kind == "map" else type_.item).children[1][1]
    entries = f"map_entries({column})" if type_.kind == "map" else column
    key, value = (dialect.quote(part) for part, _ in (type_ if type_.kind == "map" else type_.item).children)
    parts = f"[e.{key}::varchar for e in {entries}] as _sc_keys, [e.{value} for e in {entries}] as _sc_values"
    rows = f"(select *, {parts} from {draft.rows} t)"
    lists = load.engine.store(f"select first(_sc_keys) as keys from {rows} group by hash(_sc_keys)", "map_keys")
    if load.engine.row(f"select count_if(list_unique(keys) < len(keys)) as n from {lists}")["n"]:
        raise load.error(f"a row's {name} has a feature twice, or one with no name.")
    features = {}
    for n, feature in enumerate(keys_in(load, lists), 1):
        # Most rows list their keys in one order, which saves a search.
        text = dialect.string(feature)
        place = f"case when _sc_keys[{n}] = {text} then {n} else list_position(_sc_keys, {text}) end"
        one = f"_sc_values[{place}]"
        features[feature] = Column(f"{one}::varchar", held, "quoted") if held == TEXT else Column(one, held)
    load.engine.drop(lists)
    return reshaped(load, draft, rows, [name], features)


def candidates(load: Load, draft: Draft, layout: Layout) -> Draft:
    names = _columns(load, draft, layout, "objects")
    position = {POSITION: Column("_sc_position", INTEGER)}
    if all(draft.types[name].kind == "list" for name in names):
        items = {name: Column(f"_sc_item{n}", draft.types[name].item) for n, name in enumerate(names)}
        lists = [load.engine.dialect.quote(name) for name in names]
        draft = reshaped(load, draft, _zipped(load, draft.rows, lists), names, items, position)
        forms = _forms(load, replace(draft, types={name: draft.types[name] for name in names}))
        for name in names:
            if forms.get(name) == "object" or (layout.inputs and len(names) == 1):
                draft = _spread(load, draft, name, layout.inputs)
        return draft
    if load.engine.name == "spark" and len(names) == 1:
        return spark_json.candidates(load, draft, names[0], layout.inputs)
    engine, texts = load.duckdb, [as_json(load, draft, name) for name in names]
    lists = [f"_sc_list{n}" for n in range(len(names))]

    def split(rows: str) -> str:
        parsed = ", ".join(f"{json_items(text)} as {held}" for text, held in zip(texts, lists, strict=True))
        bad = " or ".join(
            f"{text} not in ('', 'null') and {held} is null" for text, held in zip(texts, lists, strict=True)
        )
        rows = f"(select *, coalesce({bad}, false) as {BAD} from (select *, {parsed} from {rows} t))"
        rows = _zipped(load, rows, [f"case when {BAD} then [null] else {held} end" for held in lists])
        return f"(select *, _sc_item0 as {INSTANCE}, false as {IS_CSV} from {rows})"

    if len(names) == 1 and (layout.inputs or _forms(load, draft).get(names[0]) == "objects"):
        return spread_instances(load, draft, split, names, layout.inputs, position)
    items = {name: Column(f"_sc_item{n}::json", untyped="json") for n, name in enumerate(names)}
    bad = engine.row(f"select count(*) as n, min({draft.file}) as path from {split(draft.rows)} where {BAD}")
    meet_bad_records(load, draft, split, bad["n"], bad["path"], "has candidates that are not a JSON list")
    return reshaped(load, draft, f"(from {split(draft.rows)} where not {BAD})", names, items, position)


def _zipped(load: Load, rows: str, lists: Sequence[str]) -> str:
    """A row for each place in the longest list, with `_sc_position` and each list's `_sc_itemN`."""
    if load.engine.name == "spark":
        items = ", ".join(f"get({held}, _sc_position) as _sc_item{n}" for n, held in enumerate(lists))
        longest = f"array_repeat(0, greatest(0, {', '.join(f'size({held})' for held in lists)}))"
        return f"(select *, {items} from {rows} t lateral view posexplode({longest}) e as _sc_position, _sc_zero)"
    items = ", ".join(f"unnest({held}) as _sc_item{n}" for n, held in enumerate(lists))
    longest = f"greatest({', '.join(f'len({held})' for held in lists)})"
    return f"(select *, {items}, unnest(range({longest})) as _sc_position from {rows} t)"
