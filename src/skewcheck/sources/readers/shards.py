"""Shards whose columns differ in type, as one table. The engine's own union would round or misplace values."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

from skewcheck.common.errors import SkewcheckError
from skewcheck.common.log_format import SAMPLE
from skewcheck.common.text import listed
from skewcheck.engine.types import DOUBLE_HOLDS_INTEGERS_TO, DataType, list_of
from skewcheck.sources.raw import Load, RawTable, folded
from skewcheck.sources.types.parsers import as_text

_NUMBERS = {"boolean", "integer", "decimal", "number"}
_TIMES = {"date", "local_time", "instant"}
_TEXTS = {"text", "binary", "other"}

# From SQL for a value to SQL for it in the type that all shards share.
Conversion = Callable[[str], str]


class TypeClashError(SkewcheckError):
    """No type holds a column's values from all shards."""


class _Values(NamedTuple):
    """A column, or a field or the items of one, in the shards that are alike."""

    example: str
    # With the one column `v`.
    rows: str
    type: DataType

    def inner(self, sql: str, type_: DataType) -> "_Values":
        return _Values(self.example, f"(select {sql} as v from {self.rows})", type_)


def united(load: Load, shards: dict[str, RawTable]) -> str:
    """`shards` has the rows of each kind of shard, by the name of one of its files."""
    quote = load.engine.dialect.quote
    columns: dict[str, dict[str, str]] = {}
    for example, shard in shards.items():
        for name in shard.types:
            columns.setdefault(folded(name), {})[example] = name
    selected: dict[str, list[str]] = {example: [] for example in shards}
    for names in columns.values():
        first = next(iter(names.values()))
        parts = [
            _Values(e, f"(select {quote(n)} as v from {shards[e].rows})", shards[e].types[n]) for e, n in names.items()
        ]
        # No query reads an unused column, so it is no reason to stop.
        is_unused = len({part.type for part in parts}) > 1 and not load.wants(first)
        try:
            conversions: Sequence[Conversion] = (
                [_nothing] * len(parts) if is_unused else _conversions(load, first, parts)
            )
        except TypeClashError:
            # The logger wrote whatever the service gave it, and a value of the wrong type may be the skew.
            if SAMPLE not in columns:
                raise
            conversions = [partial(_as_any_text, load, part.type) for part in parts]
        for (example, name), convert in zip(names.items(), conversions, strict=True):
            selected[example].append(f"{convert(quote(name))} as {quote(first)}")
    scans = (f"select {', '.join(selected[example])} from {shard.rows}" for example, shard in shards.items())
    return f"({' union all by name '.join(scans)})"


def _as_any_text(load: Load, type_: DataType, sql: str) -> str:
    return f"cast(to_json({sql}) as string)" if type_.nested else as_text(load.engine.dialect, sql, type_)


def _nothing(_: str) -> str:
    return "null"


def _conversions(load: Load, name: str, parts: Sequence[_Values]) -> list[Conversion]:
    if len({part.type for part in parts}) == 1:
        return [str] * len(parts)
    # A writer that meets no value gives the column any type.
    filled = [part for part in parts if load.engine.count(f"(from {part.rows} where {_is_value(part)} limit 1)")]
    filled = filled or [parts[0]]
    unite = _nested if any(part.type.nested for part in filled) else _flat
    found = dict(zip(filled, unite(load, name, filled), strict=True))
    return [found.get(part, _nothing) for part in parts]


def _is_value(part: _Values) -> str:
    return "not isnan(v)" if part.type.kind == "number" else "v is not null"


def _flat(load: Load, name: str, parts: Sequence[_Values]) -> list[Conversion]:
    dialect, kinds = load.engine.dialect, {part.type.kind for part in parts}

    def has(kind: str, condition: str) -> bool:
        rows = (f"(from {part.rows} where {condition} limit 1)" for part in parts if part.type.kind == kind)
        return any(map(load.engine.count, rows))

    def as_integer(type_: DataType, sql: str) -> str:
        return f"try_cast({sql} as bigint)" if type_.kind == "number" else sql

    def as_time(type_: DataType, sql: str) -> str:
        if "instant" not in kinds:
            return dialect.timestamp(dialect.epoch_micros(sql, type_, "UTC"))
        return dialect.instant(dialect.epoch_micros(sql, type_, load.source.timezone))

    def as_written(type_: DataType, sql: str) -> str:
        # By way of its own text, so that a float32's 0.1 gains no digits.
        return as_text(dialect, f"cast(cast({sql} as string) as double)" if type_.kind == "number" else sql, type_)

    def each(convert: Callable[[DataType, str], str]) -> list[Conversion]:
        return [partial(convert, part.type) for part in parts]

    if len({part.type for part in parts}) == 1 or kinds <= _NUMBERS - {"number"}:
        return [str] * len(parts)
    if kinds <= _TIMES:
        return each(as_time)
    # The comparison reads text as the other side's type.
    if kinds & _TEXTS and "duration" not in kinds:
        return each(as_written)
    if not kinds <= _NUMBERS:
        raise _clash(load, name, parts)
    # pandas turns integers into floats wherever one is missing.
    if "decimal" not in kinds and not has("number", "not isnan(v) and try_cast(v as bigint) is distinct from v"):
        return each(as_integer)
    if has("integer", f"v not between -{DOUBLE_HOLDS_INTEGERS_TO} and {DOUBLE_HOLDS_INTEGERS_TO}"):
        raise _clash(load, name, parts, ", and no type holds both without rounding")
    return each(lambda _, sql: f"cast({sql} as double)")


def _nested(load: Load, name: str, parts: Sequence[_Values]) -> list[Conversion]:
    dialect, kind = load.engine.dialect, parts[0].type.kind
    if any(part.type.kind != kind for part in parts):
        raise _clash(load, name, parts)
    if kind == "list":
        items = _conversions(load, name, [part.inner("unnest(v)", part.type.item) for part in parts])
        return [partial(dialect.transform, each=item) for item in items]
    if kind == "map":
        entries = [part.inner("map_entries(v)", list_of(DataType("struct", part.type.children))) for part in parts]
        return [partial(_as_map, convert) for convert in _conversions(load, name, entries)]
    fields: dict[_Values, dict[str, Conversion]] = {part: {} for part in parts}
    for field in dict.fromkeys(field for part in parts for field, _ in part.type.children):
        owners = [part for part in parts if field in dict(part.type.children)]
        values = [part.inner(dialect.field("v", field), dict(part.type.children)[field]) for part in owners]
        for part, convert in zip(owners, _conversions(load, name, values), strict=True):
            fields[part][field] = convert

    def as_struct(own: dict[str, Conversion], sql: str) -> str:
        struct = dialect.make_struct({field: convert(dialect.field(sql, field)) for field, convert in own.items()})
        return f"case when {sql} is not null then {struct} end"

    return [partial(as_struct, fields[part]) for part in parts]


def _as_map(convert_entries: Conversion, sql: str) -> str:
    return f"map_from_entries({convert_entries(f'map_entries({sql})')})"


def _clash(load: Load, name: str, parts: Sequence[_Values], reason: str = "") -> SkewcheckError:
    examples = {part.type.kind: part.example for part in parts}
    places = listed([f"{kind.replace('_', ' ')} in {example}" for kind, example in examples.items()])
    advice = "Write it in one type, or choose the files with a glob."
    return load.error(f"the type of {name} is {places}{reason}. {advice}", TypeClashError)
