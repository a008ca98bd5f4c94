"""Payloads of JSON text on Spark, whose JSON functions have nothing in common with DuckDB's."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace

from skewcheck.engine.types import INTEGER, TEXT
from skewcheck.rules.source import Layout, without_credentials
from skewcheck.sources.draft import FILE, MAX_COLUMNS, Draft, Load
from skewcheck.sources.layouts.reshape import POSITION, Column, as_json, column_named, reshaped
from skewcheck.wording import plural

_POSITION = {POSITION: Column("_sc_position", INTEGER)}
_PER_INSTANCE = _POSITION | {"prediction": Column("_sc_prediction", untyped="quoted")}
_TEXTS = "array<string>"
_REQUEST = (
    f"instances: {_TEXTS}, dataframe_records: {_TEXTS}, inputs: string, "
    f"dataframe_split: struct<columns: {_TEXTS}, data: array<{_TEXTS}>>"
)


def spread(load: Load, draft: Draft, name: str, inputs: Sequence[str]) -> Draft:
    """A column of JSON objects, of arrays of the `inputs`, or of lists of keys and values."""
    text = f"nullif(nullif({as_json(load, draft, name)}, ''), 'null')"
    if not inputs:
        entries = _parsed(text, "array<struct<key: string, name: string, value: string>>")
        names = f"transform({entries}, e -> coalesce(e.key, e.name))"
        are_sound = f"size(array_distinct(array_compact({names}))) = size({entries})"
        text = f"case when {are_sound} then to_json(map_from_arrays({names}, {entries}.value)) else {text} end"
    return _spread(load, draft, f"(select *, {text} as _sc_instance from {draft.rows} t)", [name], inputs, {})


def spread_map(load: Load, draft: Draft, name: str) -> Draft:
    """A map, or a list of its entries."""
    dialect, type_ = load.engine.dialect, draft.types[name]
    held = (type_ if type_.kind == "map" else type_.item).children[1][1]
    as_map = dialect.quote(name) if type_.kind == "map" else f"map_from_entries({dialect.quote(name)})"
    rows = f"(select *, transform_keys({as_map}, (k, v) -> cast(k as string)) as _sc_map from {draft.rows} t)"
    features = {
        key: Column(f"try_element_at(_sc_map, {dialect.string(key)})", held, "quoted" if held == TEXT else None)
        for key in _keys_in(load, f"(select distinct map_keys(_sc_map) as keys from {rows} t)")
    }
    return reshaped(load, draft, rows, [name], features)


def candidates(load: Load, draft: Draft, name: str, inputs: Sequence[str]) -> Draft:
    text = as_json(load, draft, name)
    items = f"case when coalesce({text}, '') in ('', 'null') then array() else {_parsed(text, _TEXTS)} end"
    return _spread(load, draft, _one_row_each(draft.rows, items), [name], inputs, _POSITION)


def vertex(load: Load, draft: Draft, layout: Layout) -> Draft:
    used = [column_named(load, draft, "request_payload", layout.kind), *filter(None, [draft.find("response_payload")])]
    lists = (
        load.engine.dialect.quote(name) if draft.types[name].nested else _parsed(as_json(load, draft, name), _TEXTS)
        for name in used
    )
    logged = replace(draft, incidental=frozenset(draft.types))
    return _spread(load, logged, _one_row_each(draft.rows, *lists), used, layout.inputs, _PER_INSTANCE)


def databricks(load: Load, draft: Draft, layout: Layout) -> Draft:
    used = [column_named(load, draft, "request", layout.kind), *filter(None, [draft.find("response")])]
    request, response = [*(as_json(load, draft, name) for name in used), "cast(null as string)"][:2]
    status = load.engine.dialect.quote(name) if (name := draft.find("status_code")) else "200"
    # A request that failed was never scored.
    rows = (
        f"(select *, {_parsed(request, f'struct<{_REQUEST}>')} as _sc_body from {draft.rows} t "
        f"where coalesce(try_cast({status} as int), 200) between 200 and 299)"
    )
    rows = f"(select *, {_parsed('_sc_body.inputs', f'map<string, {_TEXTS}>')} as _sc_lists from {rows} t)"
    table, lists = "_sc_body.dataframe_split", "map_values(_sc_lists)"
    named = f"if(size(r) = size({table}.columns), to_json(map_from_arrays({table}.columns, r)), '')"
    across = f"to_json(map_from_arrays(map_keys(_sc_lists), transform({lists}, l -> l[i])))"
    by_row = f"transform({lists}[0], (x, i) -> {across})"
    instances = f"""coalesce(
        {_batch(load, request)}, _sc_body.instances, _sc_body.dataframe_records,
        transform({table}.data, r -> if({table}.columns is null, to_json(r), {named})),
        {_batch(load, "_sc_body.inputs")},
        case when size(_sc_lists) > 0 and forall({lists}, l -> l is not null) then
            case when forall({lists}, l -> size(l) = size({lists}[0])) then {by_row} end
        when _sc_body is not null then array(coalesce(_sc_body.inputs, {request})) end)"""
    answers = _parsed(response, f"struct<predictions: {_TEXTS}, outputs: {_TEXTS}>")
    predictions = f"coalesce({_parsed(response, _TEXTS)}, {answers}.predictions, {answers}.outputs)"
    logged = replace(draft, incidental=frozenset(draft.types))
    return _spread(load, logged, _one_row_each(rows, instances, predictions), used, layout.inputs, _PER_INSTANCE)


def _parsed(text: str, type_: str) -> str:
    """Null unless all of the text is JSON: alone, `from_json` keeps what comes before a cut."""
    opens = "[" if type_.startswith("array") else "{"
    is_whole = f"startswith(ltrim(' \\t\\r\\n', {text}), '{opens}') and try_parse_json({text}) is not null"
    return f"(case when {is_whole} then from_json({text}, '{type_}') end)"


def _batch(load: Load, text: str) -> str:
    """An array of instances, or the array of one instance's values."""
    items, has_instances = _parsed(text, _TEXTS), load.engine.dialect.matches(text, r"^\s*\[\s*[\[{\]]")
    return f"case when {has_instances} then {items} when {items} is not null then array({text}) end"


def _one_row_each(rows: str, instances: str, predictions: str = f"cast(null as {_TEXTS})") -> str:
    """Instances that could not be read become one that is not JSON. A prediction is paired by position."""
    lists = f"select *, coalesce({instances}, array('')) as _sc_instances, {predictions} as _sc_answers from {rows} t"
    paired = "case when size(_sc_answers) = size(_sc_instances) then _sc_answers[_sc_position] end"
    return (
        f"(select *, {paired} as _sc_prediction from ({lists}) t "
        "lateral view posexplode(_sc_instances) e as _sc_position, _sc_instance)"
    )


def _keys_in(load: Load, key_lists: str) -> list[str]:
    found = load.engine.fetch(
        f"select key from {key_lists} t lateral view posexplode(keys) e as place, key "
        f"group by key order by min(place), key limit {MAX_COLUMNS + 1}"
    )
    return found["key"].to_list()


def _spread(
    load: Load, draft: Draft, rows: str, used: Collection[str], inputs: Sequence[str], facts: Mapping[str, Column]
) -> Draft:
    engine, dialect = load.engine, load.engine.dialect
    cells = _parsed("_sc_instance", _TEXTS)
    keys = f"map_keys({_parsed('_sc_instance', 'map<string, string>')})"
    keys = f"coalesce({keys}, case when size({cells}) = {len(inputs)} then cast(array() as {_TEXTS}) end)"
    census = engine.store(
        f"select keys, count(*) as n, min({FILE if FILE in draft.types else 'cast(null as string)'}) as path "
        f"from (select *, {keys} as keys from {rows} t where _sc_instance is not null) t group by keys",
        "json_keys",
    )
    for count, path in engine.fetch(f"select n, path from {census} where keys is null").rows():
        raise load.error(
            f"{without_credentials(path) if path else load.source.location} has a payload that is cut short, or is "
            f"neither an object nor a list of the `inputs` under `layout` ({plural(count, 'such payload')} in all)."
        )
    names = list(dict.fromkeys([*_keys_in(load, census), *inputs]))
    engine.drop(census)
    load.check_names(names, f"the JSON of {load.source.location}")
    if not names:
        raise load.error(f"{load.source.location} has no features in its payloads.")
    fields = dialect.string(", ".join(f"{dialect.quote(name)} string" for name in names))
    parsed = f"from_json(_sc_instance, {fields}) as _sc_fields, {cells if inputs else 'null'} as _sc_cells"
    values = {name: dialect.field("_sc_fields", name) for name in names}
    values |= {name: f"coalesce({values[name]}, get(_sc_cells, {place}))" for place, name in enumerate(inputs)}
    features = {name: Column(sql, untyped="quoted") for name, sql in values.items()}
    return reshaped(load, draft, f"(select *, {parsed} from {rows} t)", used, features, facts)
