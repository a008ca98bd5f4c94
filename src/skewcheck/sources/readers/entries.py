"""Values that are stored beside their names, as a column for each name."""

from collections.abc import Sequence

import numpy as np
import polars as pl

from skewcheck.engine.base import EngineError


class TwiceError(EngineError):
    """A row has a name twice."""


def codes_of(keys: pl.Series, names: Sequence[str]) -> np.ndarray:
    """Returns each key's place in `names`. Fails with `EngineError` on any other key."""
    codes = keys.cast(pl.Enum(names), strict=False).to_physical()
    if codes.has_nulls():
        raise EngineError("A key is not among the first.")
    return codes.to_numpy()


def as_columns(
    values: pl.Series, rows: np.ndarray, codes: np.ndarray, height: int, names: Sequence[str], once: bool = True
) -> list[pl.Series]:
    """Returns the columns in which each value is at its row and its code. With `once`, no two may share those."""
    places = np.full((len(names), height), -1, np.int32)
    places[codes, rows] = np.arange(len(values), dtype=np.int32)
    if once and np.count_nonzero(places >= 0) < len(values):
        raise TwiceError("A row has a name twice.")
    # One long column, since planning an expression for each takes longer than moving a batch.
    stacked = values.rechunk().gather(pl.Series(places.ravel()).cast(pl.UInt32, strict=False))
    return [stacked.slice(n * height, height).alias(name) for n, name in enumerate(names)]


def spread_entries(maps: pl.Series, keys: Sequence[str], names: Sequence[str]) -> list[pl.Series]:
    """Returns a column of each key's values, under `names`, from maps or lists of their entries.

    Fails with `EngineError` on any other key, and on one that a row has twice.
    """
    # Polars 1 has no type for maps, and reads them as lists.
    lists = maps if isinstance(maps.dtype, pl.List) else maps.map.entries()
    found, values = lists.explode(empty_as_null=False, keep_nulls=False).struct.unnest()
    rows = np.repeat(np.arange(len(lists), dtype=np.int32), lists.list.len().fill_null(0))
    return as_columns(values, rows, codes_of(found, keys), len(lists), names)
