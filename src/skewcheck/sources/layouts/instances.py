"""Instances that are JSON objects, JSON arrays or CSV lines, as columns."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import replace

from skewcheck.sources.draft import Draft, Load
from skewcheck.sources.json_objects import is_array, is_object, keys_in, kinds_of, reading_types, transformed
from skewcheck.sources.layouts.reshape import BAD, Column, meet_bad_records, reshaped

# One instance as text, and whether that is a line of CSV.
INSTANCE, IS_CSV = "_sc_instance", "_sc_is_csv"
_OBJECT, _CELLS = "_sc_object", "_sc_cells"
_KEYS = f"try(json_keys({_OBJECT}))"
_QUOTED_CELL = ',("(?:[^"]|"")*"|[^,]*)'


def json_items(value: str) -> str:
    """The items of a JSON array, each as JSON text; null for anything else."""
    return f"""try(json_transform({value}, '["JSON"]'))::varchar[]"""


def spread_instances(
    load: Load,
    draft: Draft,
    split: Callable[[str], str],
    used: Collection[str],
    inputs: Sequence[str],
    facts: Mapping[str, Column] | None = None,
) -> Draft:
    """`split` adds `INSTANCE`, `IS_CSV`, `BAD` and what `facts` read to rows like the draft's."""
    engine, quote = load.duckdb, load.engine.dialect.quote

    def judged(rows: str) -> str:
        parted = f"select *, {_KEYS} as _sc_keys from {_objects_and_cells(rows, inputs)}"
        broken = f"({_OBJECT} is not null and _sc_keys is null) or coalesce(len({_CELLS}) <> {len(inputs)}, false)"
        return f"(select * replace ({BAD} or {broken} as {BAD}) from ({parted}))"

    kept = [quote(name) for name in draft.types if name not in used]
    kept += [f"{column.sql} as _sc_fact{n}" for n, column in enumerate((facts or {}).values())]
    stored = engine.store(f"select {', '.join([*kept, INSTANCE, IS_CSV, BAD])} from {split(draft.rows)}", "instances")
    census = engine.store(
        f"select hash(_sc_keys), first(_sc_keys) as keys, {BAD} as bad, case when {BAD} then {draft.file} end as path, "
        f"len({_CELLS}) as width, count(*) as n from {judged(stored)} group by all",
        "json_keys",
    )
    found = engine.row(
        "select coalesce(sum(n) filter (where bad), 0) as bad, min(path) as path, "
        f"max(width) as width, bool_or(width = {len(inputs)}) as fits from {census}"
    )
    if found["width"] and not found["fits"]:
        raise load.error(
            f"{load.source.location} has instances of {found['width']} values with no names, and `inputs` under "
            f"`layout` names {len(inputs)}. List the model's inputs there, in order."
        )
    problem = "has a payload that is absent, cut short, or not of the form or width of the others"
    meet_bad_records(load, draft, lambda rows: judged(split(rows)), found["bad"], found["path"], problem)
    keys = keys_in(load, f"{census} where not bad")
    engine.drop(census)
    good = f"(from {judged(stored)} where not {BAD})" if found["bad"] else _objects_and_cells(stored, inputs)
    kinds = (
        kinds_of(load, f"(select {_OBJECT}::json as j from {good} where {_OBJECT} is not null)", keys) if keys else {}
    )
    places = {name: n for n, name in enumerate(inputs, 1)} if found["width"] else {}
    kinds |= {name: "quoted" for name in places if name in kinds}
    features = {key: Column(f"_sc_fields.{quote(key)}", untyped=kind) for key, kind in kinds.items()}
    for name, n in places.items():
        cell = f"{_CELLS}[{n}]"
        features[name] = Column(
            f"coalesce({features[name].sql}, {cell})" if name in features else cell, untyped="quoted"
        )
    stored_facts = {name: replace(c, sql=f"_sc_fact{n}") for n, (name, c) in enumerate((facts or {}).items())}

    def spread(doubles: Collection[str]) -> Draft:
        types = {key: "DOUBLE" if key in doubles else type_ for key, type_ in reading_types(kinds).items()}
        fields = transformed(load, _OBJECT, types, strict=bool(doubles)) if kinds else "null"
        return reshaped(load, draft, f"(select *, {fields} as _sc_fields from {good})", used, features, stored_facts)

    def with_doubles(doubles: Collection[str]) -> str:
        casts = ", ".join(f"{quote(name)}::double as {quote(name)}" for name in doubles)
        return f"(select * replace ({casts}) from {spread(doubles).rows})"

    return replace(spread([]), with_doubles=with_doubles, spent=(*draft.spent, stored))


def _objects_and_cells(rows: str, inputs: Sequence[str]) -> str:
    # SageMaker's own algorithms wrap each instance's values in an object.
    wrapped = f"""regexp_matches({INSTANCE}, '^\\s*\\{{\\s*"features"\\s*:\\s*\\[[^\\[\\]]*\\]\\s*\\}}\\s*$')"""
    if inputs:
        bare = f"case when {wrapped} then regexp_extract({INSTANCE}, '\\[.*\\]', 0, 's') else {INSTANCE} end"
        rows = f"(select * replace ({bare} as {INSTANCE}) from {rows})"
    unquoted = """case when starts_with(c, '"') then replace(c[2:-2], '""', '"') else nullif(c, '') end"""
    cells = (
        f"case when {IS_CSV} and contains({INSTANCE}, '\"') "
        f"then [{unquoted} for c in regexp_extract_all(',' || {INSTANCE}, '{_QUOTED_CELL}', 1)] "
        f"when {IS_CSV} and (contains({INSTANCE}, ',,') or prefix({INSTANCE}, ',') or suffix({INSTANCE}, ',')) "
        f"then [nullif(c, '') for c in string_split({INSTANCE}, ',')] "
        f"when {IS_CSV} then string_split({INSTANCE}, ',') "
        f"""when {is_array(INSTANCE)} then try(json_transform({INSTANCE}, '["VARCHAR"]')) end"""
    )
    objects = f"case when not {IS_CSV} and {is_object(INSTANCE)} then {INSTANCE} end"
    parted = f"select *, {objects} as {_OBJECT}, {cells} as {_CELLS} from {rows}"
    neither = f"{INSTANCE} is not null and {_OBJECT} is null and {_CELLS} is null"
    return f"(select * replace ({BAD} or {neither} as {BAD}) from ({parted}))"
