"""From a service's values to Arrow: copied in the request, and typed later.

Arrow's own inference changes mixed values silently: a time among dates loses its hours, and text among lists is split
into letters. So each column's type is chosen here, and a column that no type holds is written as text.
"""

import datetime as dt
import json
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from decimal import Decimal
from enum import Enum
from itertools import chain
from types import NoneType
from typing import Any

import numpy as np
import pyarrow as pa

Row = dict[str, Any]

_NUMPY_INTEGERS = (np.int8, np.int16, np.int32, np.int64, np.uint8, np.uint16, np.uint32, np.uint64)
_ARROW_TYPES: dict[type, pa.DataType] = {
    **dict.fromkeys((bool, np.bool_), pa.bool_()),
    **dict.fromkeys((int, *_NUMPY_INTEGERS), pa.int64()),
    **dict.fromkeys((float, np.float64), pa.float64()),
    np.float32: pa.float32(),
    str: pa.string(),
    bytes: pa.binary(),
    dt.date: pa.date32(),
    dt.time: pa.time64("us"),
    dt.timedelta: pa.duration("us"),
}
_IMMUTABLE = frozenset({*_ARROW_TYPES, dt.datetime, NoneType})
_NUMBERS = {pa.bool_(), pa.int64(), pa.float32(), pa.float64()}
# A dict with more keys than this is keyed by data, and is kept as JSON.
_MOST_FIELDS = 1000
_REFUSED = (pa.ArrowException, ValueError, TypeError, OverflowError)


def copied_row(row: Mapping[str, Any]) -> Row:
    """Returns a row that shares nothing mutable with the one given."""
    if _IMMUTABLE.issuperset(map(type, row.values())):
        return dict(row)
    return {name: value if type(value) in _IMMUTABLE else copied(value) for name, value in row.items()}


def copied(value: Any) -> Any:
    """Returns the value as immutable scalars, new lists and dicts, or a new flat array of numbers."""
    if type(value) in _IMMUTABLE:
        return value
    if isinstance(value, list | tuple | set | frozenset):
        return list(value) if _IMMUTABLE.issuperset(map(type, value)) else list(map(copied, value))
    if type(value) is np.ndarray and value.ndim == 1 and value.dtype.type in _ARROW_TYPES:
        return value.copy()
    if isinstance(value, Mapping):
        return {str(name): copied(item) for name, item in value.items()}
    if isinstance(value, Enum):
        return copied(value.value)
    if type(value).__name__ in ("NAType", "NaTType"):
        return None
    if isinstance(value, dt.datetime):
        return dt.datetime.combine(value.date(), value.timetz())
    if isinstance(value, dt.timedelta):
        return dt.timedelta(value.days, value.seconds, value.microseconds)
    if isinstance(value, Decimal):
        return int(value) if value.is_finite() and value == int(value) else float(value)
    if isinstance(value, np.ndarray | np.generic) and value.dtype.kind in "mM":
        # In nanoseconds they would become plain integers.
        value = value.astype(f"{value.dtype.kind}8[us]")
    for method in ("tolist", "to_list"):
        if hasattr(value, method):
            return copied(getattr(value, method)())
    return next((base(value) for base in (int, float) if isinstance(value, base)), str(value))


def frame_rows(frame: Any) -> list[Row]:
    """Returns the rows of a Polars, Arrow or pandas frame. A named index is a column."""
    if hasattr(frame, "to_dicts"):
        rows = frame.to_dicts()
    elif hasattr(frame, "to_pylist"):
        rows = frame.to_pylist(maps_as_pydicts="lossy")
    else:
        levels = [name for name in frame.index.names if name is not None and name not in frame.columns]
        rows = (frame.reset_index(levels) if levels else frame).to_dict("records")
    return list(map(copied_row, rows))


def to_table(rows: Sequence[Row]) -> pa.Table:
    """Returns copied rows as a table with every column that any of them has."""
    columns = _columns(rows)
    types = {str(name): _type_of(values) for name, values in columns.items()}
    if all(type_ is not None for type_ in types.values()):
        # Each call into Arrow gives up the GIL, which a busy service is slow to give back. So one call, if it can be.
        with suppress(*_REFUSED):
            whole = pa.array(list(zip(*columns.values(), strict=True)), pa.struct(types))
            return pa.Table.from_struct_array(whole)
    return pa.table({_encodable(str(name)): _array(values) for name, values in columns.items()})


def _columns(rows: Sequence[Row]) -> dict[str, Sequence[Any]]:
    names = list(rows[0])
    if all(list(row) == names for row in rows):
        return dict(zip(names, zip(*map(dict.values, rows), strict=True), strict=True))
    return {name: [row.get(name) for row in rows] for name in dict.fromkeys(chain.from_iterable(rows))}


def _type_of(values: Collection[Any]) -> pa.DataType | None:
    """Returns the one type that holds all the values, if there is one."""
    kinds = set(map(type, values)) - {NoneType}
    if not kinds:
        return pa.null()
    if kinds <= _ARROW_TYPES.keys():
        if len(kinds) == 1:
            return _ARROW_TYPES[kinds.pop()]
        types = {_ARROW_TYPES[kind] for kind in kinds}
        return types.pop() if len(types) == 1 else pa.float64() if types <= _NUMBERS else None
    present = [value for value in values if value is not None]
    if kinds == {dt.datetime}:
        zones = {value.tzinfo and "UTC" for value in present}
        return pa.timestamp("us", zones.pop()) if len(zones) == 1 else None
    if kinds == {np.ndarray} and len(dtypes := {value.dtype for value in present}) == 1:
        return pa.list_(pa.from_numpy_dtype(dtypes.pop()))
    if kinds <= {list, np.ndarray}:
        item = _type_of(list(chain.from_iterable(present)))
        return None if item is None else pa.list_(item)
    if kinds == {dict} and 0 < len(set(chain.from_iterable(present))) <= _MOST_FIELDS:
        fields = {name: _type_of(items) for name, items in _columns(present).items()}
        if all(type_ is not None and name.isprintable() for name, type_ in fields.items()):
            return pa.struct(fields)
    return None


def _array(values: Sequence[Any]) -> pa.Array:
    for plainer in (False, True):
        values = list(map(_plain, values)) if plainer else values
        if (type_ := _type_of(values)) is not None:
            with suppress(*_REFUSED):
                return pa.array(values, type_)
    return pa.array([None if value is None else _encodable(_text(value)) for value in values], pa.string())


def _plain(value: Any) -> Any:
    """Returns the value without NumPy's types, and without what stands for a missing value of any type: NaN and {}."""
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    if isinstance(value, list):
        return list(map(_plain, value))
    if isinstance(value, dict):
        return {name: _plain(item) for name, item in value.items()} or None
    return value if value == value else None


def _text(value: Any) -> str:
    return json.dumps(value, default=str, ensure_ascii=False) if isinstance(value, list | dict | bool) else str(value)


def _encodable(text: str) -> str:
    return text.encode(errors="backslashreplace").decode()
