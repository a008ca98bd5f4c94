"""Spark's column types in our words, and others in Spark's."""

import re
from typing import Any

import pyarrow as pa

from skewcheck.engine.spark.dialect import SparkDialect
from skewcheck.engine.types import JSON, DataType, Kind, list_of

_KINDS: dict[Kind, tuple[str, ...]] = {
    "null": ("NullType",),
    "boolean": ("BooleanType",),
    "integer": ("ByteType", "ShortType", "IntegerType", "LongType"),
    "number": ("FloatType", "DoubleType"),
    "text": ("StringType", "CharType", "VarcharType"),
    "binary": ("BinaryType",),
    "date": ("DateType",),
    "local_time": ("TimestampNTZType",),
    "instant": ("TimestampType",),
    "duration": ("DayTimeIntervalType",),
}
_SIMPLE_TYPES = {name: DataType(kind) for kind, names in _KINDS.items() for name in names}
_PLAIN_TYPES = {
    # Under a collation, values that differ in case or spaces would be equal.
    r" collate [\w.]+": "",
    r"\b(timestamp_.tz)\(\d\)": r"\1",
    r"\btime\(\d\)": "string",
}


def data_type(type_: Any) -> DataType:
    match type(type_).__name__:
        case "DecimalType":
            return DataType("decimal") if type_.scale else DataType("integer", wide=type_.precision > 18)
        case "VariantType":
            return JSON
        case "ArrayType":
            return list_of(data_type(type_.elementType))
        case "MapType":
            return DataType("map", (("key", data_type(type_.keyType)), ("value", data_type(type_.valueType))))
        case "StructType":
            return DataType("struct", tuple((field.name, data_type(field.dataType)) for field in type_))
        case name:
            return _SIMPLE_TYPES.get(name, DataType("other"))


def as_plain(column: str, spelt_type: str) -> str:
    """SQL for a column of the type that DESCRIBE spells so, in a type that is compared as on DuckDB."""
    if spelt_type == "vector":
        # SQL can see into Spark ML's vector only as JSON. These are the fields that Parquet stores.
        parts = "v struct<type: int, size: int, indices: array<int>, values: array<double>>"
        return f"from_json(to_json(named_struct('v', {column})), '{parts}').v"
    plain = spelt_type
    for pattern, replacement in _PLAIN_TYPES.items():
        plain = re.sub(pattern, replacement, plain)
    if plain == spelt_type:
        return column
    # DESCRIBE does not quote the names of fields.
    plain = re.sub(r"(?<=[<,])([^<>,:]+):", lambda field: f"{SparkDialect().quote(field[1])}:", plain)
    return f"cast({column} as {plain})"


def held_by_spark(type_: pa.DataType) -> pa.DataType:
    """The nearest Arrow type that Spark has. Only nanoseconds are lost, as they are on DuckDB."""
    kinds = pa.types
    if kinds.is_dictionary(type_):
        return held_by_spark(type_.value_type)
    if kinds.is_map(type_):
        return pa.map_(held_by_spark(type_.key_type), held_by_spark(type_.item_type))
    if kinds.is_struct(type_):
        return pa.struct((field.name, held_by_spark(field.type)) for field in type_)
    if kinds.is_nested(type_):
        return pa.list_(held_by_spark(type_.value_type))
    if kinds.is_timestamp(type_):
        return pa.timestamp("us", "UTC" if type_.tz else None)
    if kinds.is_duration(type_):
        return pa.duration("us")
    if kinds.is_unsigned_integer(type_):
        return pa.decimal128(20) if kinds.is_uint64(type_) else pa.int64()
    if kinds.is_time(type_):
        return pa.time64("ns")
    return {
        pa.float16(): pa.float32(),
        pa.date64(): pa.date32(),
        pa.string_view(): pa.string(),
        pa.large_string(): pa.string(),
        pa.binary_view(): pa.binary(),
        pa.large_binary(): pa.binary(),
    }.get(type_, type_)
