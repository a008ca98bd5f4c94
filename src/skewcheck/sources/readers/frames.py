"""Polars, pandas and Arrow frames."""

import datetime as dt
from contextlib import suppress
from dataclasses import replace
from typing import Any

import polars as pl

from skewcheck.engine.base import EngineError
from skewcheck.sources.direct import UNREADABLE, Direct, is_simple
from skewcheck.sources.raw import Load, RawTable
from skewcheck.sources.readers.parquet import read_scratch

_FOR_THE_ENGINE: dict[Any, Any] = {pl.Int128: pl.Decimal(38, 0), pl.UInt128: pl.Decimal(38, 0), pl.Float16: pl.Float32}


def read_frame(load: Load) -> RawTable:
    frame = load.source.frame
    try:
        if isinstance(frame, pl.LazyFrame):
            load.check_names(frame.collect_schema().names(), "the frame")
            frame.sink_parquet(path := load.scratch(".parquet"), compression="snappy")
            return read_scratch(load, path)
        if isinstance(frame, pl.DataFrame):
            raw = _registered(load, frame.cast(_FOR_THE_ENGINE), frame.columns)
            return replace(raw, direct=Direct(raw.rows, frame.lazy()))
        return _read_arrow(load, frame)
    except (pl.exceptions.PolarsError, EngineError) as error:
        # Its own message may quote values.
        raise load.error(
            f"the frame gave a {type(error).__name__}. Check that it collects, and holds no objects."
        ) from error


def _read_arrow(load: Load, frame: Any) -> RawTable:
    import pyarrow as pa
    import pyarrow.dataset as ds

    if hasattr(frame, "reset_index") and hasattr(frame, "columns"):
        frame = _from_pandas(load, frame)
    elif not isinstance(frame, pa.Table | ds.Dataset):
        if not hasattr(frame, "__arrow_c_stream__"):
            raise load.error(f"a {type(frame).__name__} is not a path, nor a Polars, pandas or Arrow frame.")
        try:
            frame = pa.RecordBatchReader.from_stream(frame)
        except pa.ArrowInvalid as error:
            raise load.error(f"a {type(frame).__name__} is one column, not a frame.") from error
    raw = _registered(load, frame, frame.schema.names)
    if isinstance(frame, pa.Table):
        simple = frame.select([place for place, type_ in enumerate(raw.types.values()) if is_simple(type_)])
        with suppress(*UNREADABLE):
            return replace(raw, direct=Direct(raw.rows, pl.DataFrame(pl.from_arrow(simple, rechunk=False)).lazy()))
    # A stream can be read only once.
    return replace(raw, costly=isinstance(frame, pa.RecordBatchReader))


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
    return pa.table([_pandas_column(column) for _, column in frame.items()], names=names)


def _pandas_column(column: Any) -> Any:
    """What has no one type, as numbers with a placeholder or `pd.cut`'s bins, is compared as the text it spells."""
    import pyarrow as pa

    classes = set(map(type, column.dropna())) if column.dtype == object else set()
    # Among times Arrow forces every value into the first one's type: it would cut a time of day off.
    if len(classes) < 2 or not any(issubclass(class_, dt.date | dt.timedelta) for class_ in classes):
        with suppress(pa.ArrowException, OverflowError, TypeError):
            values = pa.array(column, from_pandas=True)
            type_ = values.type.value_type if pa.types.is_dictionary(values.type) else values.type
            if not getattr(type_, "extension_name", "").startswith("pandas."):
                return values.cast(pa.float32()) if type_ == pa.float16() else values
    return pa.array(column.astype(object).map(str, na_action="ignore").astype(object), pa.string(), from_pandas=True)
