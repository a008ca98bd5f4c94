"""Polars, pandas and Arrow frames."""

import datetime as dt
import enum
import ipaddress
import json
import numbers
import os
import sys
import uuid
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np
import polars as pl

from skewcheck.engine.base import EngineError
from skewcheck.sources.direct import UNREADABLE, is_simple
from skewcheck.sources.raw import Load, RawTable
from skewcheck.sources.readers.parquet import range_indexes, read_scratch

_FOR_THE_ENGINE: dict[Any, Any] = {pl.Int128: pl.Decimal(38, 0), pl.UInt128: pl.Decimal(38, 0), pl.Float16: pl.Float32}
_MOST_DIGITS = 38
# The objects whose text says all that there is to them, besides pandas' own.
_SCALARS = (
    str, bytes, numbers.Number, np.generic, dt.date, dt.time, dt.timedelta, uuid.UUID, enum.Enum, os.PathLike,
    ipaddress.IPv4Address, ipaddress.IPv6Address,
)  # fmt: skip


def read_frame(load: Load) -> RawTable:
    frame = load.source.frame
    try:
        if isinstance(frame, pl.LazyFrame):
            load.check_names(frame.collect_schema().names(), "the frame")
            with load.writing_scratch():
                frame.sink_parquet(path := load.scratch(".parquet"), compression="snappy")
            return read_scratch(load, path)
        if isinstance(frame, pl.DataFrame):
            raw = _registered(load, frame.cast(_FOR_THE_ENGINE), frame.columns)
            load.scans.add(raw.rows, frame.lazy())
            return raw
        return _read_arrow(load, frame)
    except (pl.exceptions.PolarsError, EngineError) as error:
        # Its own message may quote values.
        raise load.error(
            f"the frame gave a {type(error).__name__}. Check that it collects, and holds no objects."
        ) from error


def _read_arrow(load: Load, frame: Any) -> RawTable:
    import pyarrow as pa
    import pyarrow.dataset as ds

    if isinstance(frame, list):
        frame = from_records(load, frame)
    elif hasattr(frame, "reset_index") and hasattr(frame, "columns"):
        frame = _from_pandas(load, frame)
    elif not isinstance(frame, pa.Table | ds.Dataset):
        if not hasattr(frame, "__arrow_c_stream__"):
            raise load.error(f"a {type(frame).__name__} is not a path, nor a Polars, pandas or Arrow frame.")
        try:
            frame = pa.RecordBatchReader.from_stream(frame)
        except pa.ArrowInvalid as error:
            raise load.error(f"a {type(frame).__name__} is one column, not a frame.") from error
    if isinstance(frame, pa.Table):
        for name, index in range_indexes((frame.schema.metadata or {}).get(b"pandas"), len(frame)).items():
            frame = frame if name in frame.schema.names else frame.append_column(name, pa.array(index, pa.int64()))
    if (schema := pa.schema(field.with_type(_narrowed(field.type)) for field in frame.schema)) != frame.schema:
        frame = (frame.scanner().to_reader() if isinstance(frame, ds.Dataset) else frame).cast(schema)
    raw = _registered(load, frame, frame.schema.names)
    if isinstance(frame, pa.Table):
        simple = frame.select([place for place, type_ in enumerate(raw.types.values()) if is_simple(type_)])
        with suppress(*UNREADABLE):
            load.scans.add(raw.rows, pl.DataFrame(pl.from_arrow(simple, rechunk=False)).lazy())
    # A stream can be read only once.
    return replace(raw, costly=isinstance(frame, pa.RecordBatchReader))


def _narrowed(type_: Any) -> Any:
    """Returns the Arrow type without 256-bit decimals, which neither engine has."""
    import pyarrow as pa

    if pa.types.is_decimal256(type_):
        if type_.precision <= _MOST_DIGITS:
            return pa.decimal128(type_.precision, type_.scale)
        # Whole ones may be ids, and text keeps every digit.
        return pa.float64() if type_.scale else pa.string()
    inner = [type_.field(n) for n in range(type_.num_fields)]
    fields = [field.with_type(_narrowed(field.type)) for field in inner]
    if fields == inner:
        return type_
    if pa.types.is_map(type_):
        return pa.map_(*fields[0].type)
    return pa.struct(fields) if pa.types.is_struct(type_) else pa.large_list(fields[0])


def _registered(load: Load, frame: Any, names: list[str]) -> RawTable:
    load.check_names(names, "the frame")
    if not names:
        raise load.error("the frame has no columns.")
    return load.table(load.engine.register(frame, "frame"))


def _from_pandas(load: Load, frame: Any) -> Any:
    import pyarrow as pa

    levels = [name for name in frame.index.names if name is not None and name not in frame.columns]
    frame = frame.reset_index(level=levels) if levels else frame
    names = [".".join(filter(None, map(str, name))) if isinstance(name, tuple) else str(name) for name in frame.columns]
    columns = zip(names, (column for _, column in frame.items()), strict=True)
    return pa.table([_pandas_column(load, name, column) for name, column in columns], names=names)


def from_records(load: Load, records: Sequence[Any]) -> Any:
    """Returns dicts as an Arrow table. A name that a dict lacks is missing there."""
    import pyarrow as pa

    if not all(isinstance(record, Mapping) for record in records):
        raise load.error("a list of rows must hold dicts.")
    columns = {}
    for name in dict.fromkeys(name for record in records for name in record):
        cells = [record.get(name) for record in records]
        values = _in_one_type(cells, {type(cell) for cell in cells if cell is not None})
        values = _objects_column(load, name, cells) if values is None else values
        # Parquet has no type for a dict that is always empty.
        columns[str(name)] = _text_column(map(_plain, cells)) if "struct<>" in str(values.type) else values
    return pa.table(columns)


def _pandas_column(load: Load, name: str, column: Any) -> Any:
    values = _in_one_type(column, set(map(type, column.dropna())) if column.dtype == object else set())
    if values is not None:
        return values
    cells = [None if gap else value for value, gap in zip(column.astype(object), column.isna(), strict=True)]
    return _objects_column(load, name, cells)


def _objects_column(load: Load, name: str, cells: Sequence[Any]) -> Any:
    """Returns an Arrow array. One of no single type, such as numbers with a placeholder, is each value's full text."""
    import pyarrow as pa

    try:
        plain = [_plain(cell) for cell in cells]
    except TypeError as error:
        if not load.wants(name):
            return pa.nulls(len(cells))
        raise load.error(
            f"{name} holds {error} objects, which cannot be compared. Convert them to numbers, text, lists or dicts, "
            "or drop the column."
        ) from None
    if (values := _in_one_type(plain, {type(cell) for cell in plain if cell is not None})) is not None:
        return values
    return _text_column(plain)


def _text_column(plain: Iterable[Any]) -> Any:
    import pyarrow as pa

    return pa.array([None if value is None else _as_text(value) for value in plain], pa.string())


def _in_one_type(column: Any, classes: set[type]) -> Any:
    """Returns an Arrow array, or None if no type holds the values as they are. `classes` are those of its objects."""
    import pyarrow as pa

    # Among times Arrow forces every value into the first one's type: it would cut a time of day off.
    if len(classes) > 1 and any(issubclass(class_, dt.date | dt.timedelta) for class_ in classes):
        return None
    # It would also keep a set's order, which is chance, and take a NumPy float for the integer before it.
    if set in classes or (len(classes) > 1 and any(issubclass(class_, np.generic) for class_ in classes)):
        return None
    with suppress(pa.ArrowException, OverflowError, TypeError):
        values = pa.array(column, from_pandas=True)
        type_ = values.type.value_type if pa.types.is_dictionary(values.type) else values.type
        if not getattr(type_, "extension_name", "").startswith("pandas."):
            return values.cast(pa.float32()) if type_ == pa.float16() else values
    return None


def _plain(value: Any) -> Any:
    """Returns the value as lists, dicts and scalars. Raises `TypeError` with the name of any other class."""
    pd = sys.modules.get("pandas")
    if value is None or (pd and (value is pd.NA or value is pd.NaT)):
        return None
    if isinstance(value, _SCALARS) or (pd and isinstance(value, pd.Interval | pd.Period)):
        return value.item() if isinstance(value, np.number | np.bool_) else value
    if isinstance(value, Mapping):
        return {str(key): _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple | set | frozenset):
        return [_plain(item) for item in (value if isinstance(value, list | tuple) else sorted(value, key=str))]
    # The vectors of Spark ML and the sparse rows of SciPy.
    if to_array := getattr(value, "toArray", getattr(value, "toarray", None)):
        value = to_array()
    if not hasattr(value, "__array__"):
        raise TypeError(type(value).__name__)
    array = np.asarray(value)
    return array.tolist() if array.dtype.kind in "biufU" else _plain(list(array) if array.ndim else array[()])


def _as_text(value: Any) -> str:
    return json.dumps(value, default=str, sort_keys=True) if isinstance(value, list | dict) else str(value)
