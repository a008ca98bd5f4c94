"""From a service's values to Arrow: copied in the request, and typed later.

Arrow's own inference changes mixed values silently: a time among dates loses its hours, and text among lists is split
into letters. So each column's type is chosen here, and a column that no type holds is written as text.
"""

import datetime as dt
import json
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from decimal import Decimal
from enum import Enum
from itertools import chain
from operator import itemgetter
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
    if isinstance(value, bytes | bytearray | memoryview):
        return bytes(value)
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
    names, records = _records(rows)
    if (type_ := _struct_of(names, records)) is not None:
        # Each call into Arrow gives up the GIL, which a busy service is slow to give back. So one call, if it can be.
        with suppress(*_REFUSED):
            return pa.Table.from_struct_array(pa.array(records, type_))
    return pa.table(dict(zip(map(_encodable, names), map(_array, zip(*records, strict=True)), strict=True)))


def _records(rows: Sequence[Row]) -> tuple[list[str], list[tuple[Any, ...]]]:
    """Returns the columns' names, and each row's values in that order."""
    names = list(rows[0])
    if len(names) > 1 and set(map(len, rows)) == {len(names)}:
        with suppress(KeyError):
            return list(map(str, names)), list(map(itemgetter(*names), rows))
    names = list(dict.fromkeys(chain.from_iterable(rows)))
    return list(map(str, names)), [tuple(map(row.get, names)) for row in rows]


def _struct_of(names: list[str], records: list[tuple[Any, ...]]) -> pa.DataType | None:
    if not all(map(str.isprintable, names)):
        return None
    # Most rows have the same types as another, so few columns need a look at their values.
    kinds = zip(*{tuple(map(type, record)) for record in records}, strict=True)
    types = [_type_of(map(itemgetter(at), records), set(own)) for at, own in enumerate(kinds)]
    return None if any(type_ is None for type_ in types) else pa.struct(zip(names, types, strict=True))


def _type_of(values: Iterable[Any], kinds: set[type]) -> pa.DataType | None:
    """Returns the one type that holds all the values, if there is one. `kinds` are their Python types."""
    kinds = kinds - {NoneType}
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
        item = _type_of(chain.from_iterable(present), set(map(type, chain.from_iterable(present))))
        return None if item is None else pa.list_(item)
    if kinds == {dict} and 0 < len(set(chain.from_iterable(present))) <= _MOST_FIELDS:
        return _struct_of(*_records(present))
    return None


def _array(values: Sequence[Any]) -> pa.Array:
    for plainer in (False, True):
        values = list(map(_plain, values)) if plainer else values
        if (type_ := _type_of(values, set(map(type, values)))) is not None:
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
