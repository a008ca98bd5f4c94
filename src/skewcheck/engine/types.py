"""Column types, in words that do not depend on the engine."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal

Kind = Literal[
    "null", "boolean", "integer", "number", "decimal", "text", "binary", "date", "local_time", "instant",
    "duration", "list", "map", "struct", "other",
    # An instant as a BIGINT of microseconds since the epoch: the form that both sides are compared in.
    "time",
]  # fmt: skip

DOUBLE_HOLDS_INTEGERS_TO = 2**53


@dataclass(frozen=True)
class DataType:
    kind: Kind
    # A list's `item`, a map's `key` and `value`, or a struct's fields.
    children: tuple[tuple[str, "DataType"], ...] = ()
    # An integer that may not fit in a BIGINT.
    wide: bool = False
    # A number that one side holds as an integer, so that it matches only when equal.
    exact: bool = False
    # A timestamp that is held to the nanosecond.
    nanos: bool = False
    # Whether the storage declares it JSON or a variant, and not plain text.
    json: bool = field(default=False, compare=False)

    @property
    def item(self) -> "DataType":
        return self.children[0][1]

    @property
    def nested(self) -> bool:
        return self.kind in ("list", "map", "struct")

    @property
    def ordered(self) -> bool:
        return self.kind in ("integer", "number", "time")


BOOLEAN, INTEGER, NUMBER = DataType("boolean"), DataType("integer"), DataType("number")
TEXT, TIME = DataType("text"), DataType("time")
# JSON of any shape, as the engine holds it.
JSON = DataType("other", json=True)


def list_of(item: DataType) -> DataType:
    return DataType("list", (("item", item),))


def map_of(value: DataType) -> DataType:
    return DataType("map", (("key", TEXT), ("value", value)))


def struct_of(fields: Mapping[str, DataType]) -> DataType:
    return DataType("struct", tuple(fields.items()))
