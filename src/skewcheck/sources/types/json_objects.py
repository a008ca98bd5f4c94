"""The keys of JSON objects as columns, and JSON of any shape as the engine's own types."""

import json
import re
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from skewcheck.engine.spark.dialect import SparkDialect
from skewcheck.engine.types import JSON, NUMBER, TEXT, DataType, map_of
from skewcheck.sources.raw import MAX_COLUMNS, MAX_DEPTH, SAMPLE_ROWS, Load, Untyped, folded

# An object with more keys than this is keyed by data, such as item ids, and is a map.
_MOST_FIELDS = 2000
_NUMBERS = ["UBIGINT", "BIGINT", "HUGEINT", "DOUBLE"]
# DuckDB's word for values of several shapes, which are kept as JSON text.
_MIXED = "JSON"
# From the type that Spark finds for JSON to one that it reads JSON in.
_SPARK_TYPES = {
    r"\bOBJECT<": "STRUCT<",
    r"\bSTRUCT<>": "MAP<STRING, STRING>",
    r"\bDECIMAL\(\d+,[1-9]\d*\)": "DOUBLE",
    r"\b(VOID|VARIANT)(?=[,>]|$)": "STRING",
}


def is_object(load: Load, value: str) -> str:
    return load.engine.dialect.matches(value, r"^\s*\{")


def is_array(load: Load, value: str) -> str:
    return load.engine.dialect.matches(value, r"^\s*\[")


def is_nested(load: Load, value: str) -> str:
    return load.engine.dialect.matches(value, r"^\s*[\[{]")


def as_json_text(value: str) -> str:
    """Returns SQL for a list, map, struct or variant as JSON text."""
    return f"cast(to_json({value}) as string)"


def keys_in(load: Load, key_lists: str) -> list[str]:
    """Every key of every row, so that one which appears late is kept. `key_lists` has a column `keys`."""
    dialect = load.engine.dialect
    each = dialect.unnest({"name": "keys", "place": dialect.places(dialect.length("keys"))})
    keys = f"select {each} from (select distinct keys from {key_lists}) t"
    query = f"select name from ({keys}) t group by name order by min(place), name limit {MAX_COLUMNS + 1}"
    names: list[str] = load.engine.fetch(query)["name"].to_list()
    load.check_names(names, f"the JSON of {load.source.location}")
    return names


def signs_in(load: Load, rows: str, keys: str, values: str) -> dict[str, set[str]]:
    """The first characters of each key's values: a point for a fraction, and none for a null."""
    dialect = load.engine.dialect
    lists = f"select {keys} as keys, {values} as items from {rows} t"
    each = dialect.unnest({"name": "keys", "item": "items", "place": dialect.places(dialect.length("keys"))})
    texts = f"select name, place, {dialect.json_text('item')} as json_text from (select {each} from ({lists}) t) t"
    is_fraction = dialect.matches("json_text", r"^-?\d+\.")
    sign = f"case when {is_fraction} then '.' else left(json_text, 1) end"
    found = load.engine.fetch(
        f"select name, {sign} as sign, min(place) as place from ({texts}) t "
        "where name is not null group by 1, 2 order by 3, 1"
    )
    signs: dict[str, set[str]] = {}
    for key, first, _ in found.rows():
        signs.setdefault(key, set()).update({first} - {"n", None})
    return signs


def signs_in_objects(load: Load, rows: str, column: str, count: int = SAMPLE_ROWS) -> dict[str, set[str]]:
    entries = load.engine.dialect.from_json(column, map_of(JSON))
    first = f"(select {column} from {rows} t limit {count})"
    return signs_in(load, f"(select {entries} as entries from {first} t)", "map_keys(entries)", "map_values(entries)")


def kinds_of(signs: Mapping[str, set[str]], keys: Iterable[str]) -> dict[str, Untyped]:
    """Returns how to read each key, from its first values. No kind loses a later value of another type."""

    def kind(found: set[str]) -> Untyped:
        if not found or found & set("[{"):
            return "json"
        return "string" if found == {'"'} else "number"

    return {key: kind(signs.get(key, set())) for key in keys}


def reading_types(kinds: Mapping[str, Untyped], doubles: Collection[str] = ()) -> dict[str, DataType]:
    return {key: NUMBER if key in doubles else JSON if kind == "json" else TEXT for key, kind in kinds.items()}


@dataclass
class _Map:
    values: Any


def typed_json(load: Load, rows: str, name: str) -> str:
    """Returns SQL for a column of JSON text in the narrowest type that holds all of its values."""
    dialect = load.engine.dialect
    if not isinstance(dialect, SparkDialect):
        return _typed_by_duckdb(load, rows, name)
    column = dialect.quote(name)
    type_ = load.engine.row(f"select schema_of_variant_agg({dialect.from_json(column, JSON)}) as t from {rows} t")["t"]
    for pattern, replacement in _SPARK_TYPES.items():
        type_ = re.sub(pattern, replacement, type_)
    return dialect.from_json_as(column, type_)


def _typed_by_duckdb(load: Load, rows: str, name: str) -> str:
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
    if repr(_MIXED) in repr(shape):
        # It sorts the keys, so that equal values have equal text.
        column = f"json_normalize({column})"
    return f"json_transform({column}, {load.engine.dialect.string(json.dumps(_sql_type(load, shape, wide)))})"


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
    return _MIXED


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
