"""The keys of JSON objects as columns, and JSON of any shape as the engine's own types."""

import json
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from skewcheck.sources.draft import MAX_COLUMNS, MAX_DEPTH, SAMPLE_ROWS, Load, Untyped, folded

# An object with more keys than this is keyed by data, such as item ids, and is a map.
_MOST_FIELDS = 2000
_NUMBERS = ["UBIGINT", "BIGINT", "HUGEINT", "DOUBLE"]


def is_object(value: str) -> str:
    return rf"regexp_matches({value}, '^\s*\{{')"


def is_array(value: str) -> str:
    return rf"regexp_matches({value}, '^\s*\[')"


def keys_in(load: Load, key_lists: str) -> list[str]:
    """Every key of every row, so that one which appears late is kept. `key_lists` has a column `keys`."""
    distinct = f"select distinct keys from {key_lists}"
    keys = f"select unnest(keys) as key, generate_subscripts(keys, 1) as place from ({distinct})"
    query = f"select key from ({keys}) group by key order by min(place), key limit {MAX_COLUMNS + 1}"
    names: list[str] = load.engine.fetch(query)["key"].to_list()
    load.check_names(names, f"the JSON of {load.source.location}")
    return names


def kinds_of(load: Load, objects: str, keys: Iterable[str]) -> dict[str, Untyped]:
    """What the first rows suggest. Each kind is read without loss, whatever later rows hold."""
    head = f"from {objects} limit {SAMPLE_ROWS}"
    entries = f"select unnest(map_entries(try_cast(j as map(varchar, json))), recursive := true) from ({head})"
    first = load.engine.fetch(
        f"select distinct key, left(value::varchar, 1) as sign from ({entries}) where value is not null"
    )
    signs: dict[str, set[str]] = {}
    for key, sign in first.rows():
        signs.setdefault(key, set()).update({sign} - {"n"})

    def kind(found: set[str]) -> Untyped:
        if not found or found & set("[{"):
            return "json"
        return "string" if found == {'"'} else "number"

    return {key: kind(signs.get(key, set())) for key in keys}


def reading_types(kinds: dict[str, Untyped]) -> dict[str, str]:
    return {key: "JSON" if kind == "json" else "VARCHAR" for key, kind in kinds.items()}


def transformed(load: Load, value: str, shape: Any, strict: bool = False) -> str:
    """Unless it is `strict`, a value that does not fit the shape becomes null."""
    return f"json_transform{'_strict' * strict}({value}, {load.engine.dialect.string(json.dumps(shape))})"


@dataclass
class _Map:
    values: Any


def typed_json(load: Load, rows: str, name: str) -> str:
    """SQL for a JSON column in the narrowest type that holds all of its values."""
    column, shape, wide = load.engine.dialect.quote(name), "NULL", False
    with load.duckdb.connection() as connection:
        connection.execute(
            rf"select json_structure({column}), bool_or(regexp_matches({column}, '(^|[^.\d])\d{{19}}')) "
            f"from {rows} t where {column} is not null group by 1"
        )
        while found := connection.fetchmany(1000):
            for structure, has_long_digits in found:
                if _depth(structure) > MAX_DEPTH:
                    raise load.error(f"{name} is nested more than {MAX_DEPTH} deep.")
                shape, wide = _merged(shape, _with_empty_objects(json.loads(structure))), wide or has_long_digits
    if shape == "NULL":
        return "null"
    return transformed(load, column, _sql_type(load, shape, wide))


def _depth(structure: str) -> int:
    if structure.count("[") + structure.count("{") <= MAX_DEPTH:
        return 0
    depth = deepest = 0
    for sign in structure:
        depth += (sign in "[{") - (sign in "]}")
        deepest = max(deepest, depth)
    return deepest


def _with_empty_objects(shape: Any) -> Any:
    """DuckDB says JSON for an empty object and, in lists only, for values of several types."""
    if isinstance(shape, dict):
        return {key: _with_empty_objects(value) for key, value in shape.items()}
    return {} if shape == "JSON" else shape


def _merged(one: Any, other: Any) -> Any:
    if one == "NULL" or one == other:
        return other
    if other == "NULL":
        return one
    if isinstance(one, list) and isinstance(other, list):
        return [_merged(one[0], other[0])]
    if isinstance(one, dict) and isinstance(other, dict):
        for key, value in other.items():
            one[key] = _merged(one.get(key, "NULL"), value)
        return one if len(one) <= _MOST_FIELDS else _as_map(one)
    if isinstance(one, dict | _Map) and isinstance(other, dict | _Map):
        return _Map(_merged(_as_map(one).values, _as_map(other).values))
    if one in _NUMBERS and other in _NUMBERS:
        return max(one, other, key=_NUMBERS.index)
    return "VARCHAR"


def _as_map(shape: dict[str, Any] | _Map) -> _Map:
    if isinstance(shape, _Map):
        return shape
    values = "NULL"
    for value in shape.values():
        values = _merged(values, value)
    return _Map(values)


def _sql_type(load: Load, shape: Any, wide: bool) -> str:
    if isinstance(shape, list):
        return f"{_sql_type(load, shape[0], wide)}[]"
    if isinstance(shape, dict) and 0 < len({folded(key) for key in shape} - {""}) == len(shape) <= _MOST_FIELDS:
        quote = load.engine.dialect.quote
        return f"STRUCT({', '.join(f'{quote(key)} {_sql_type(load, shape[key], wide)}' for key in sorted(shape))})"
    if isinstance(shape, dict | _Map):
        return f"MAP(VARCHAR, {_sql_type(load, _as_map(shape).values, wide)})"
    if shape in _NUMBERS[:-1]:
        return "HUGEINT" if wide else "BIGINT"
    return shape if shape in ("DOUBLE", "BOOLEAN") else "VARCHAR"
