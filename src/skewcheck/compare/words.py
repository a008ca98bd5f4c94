"""A column as one unsigned number a row, for a checksum. Unequal values all but surely give unequal numbers."""

from collections.abc import Callable, Iterator
from functools import partial

import numpy as np
import polars as pl

Words = Callable[[pl.Series], Iterator[np.ndarray]]


def words_for(one: pl.Series, other: pl.Series) -> Words | None:
    """Returns the fastest way that suits both columns, which have one type. None for lists that are not vectors."""
    if isinstance(one.dtype, pl.List):
        width = _width(one)
        return partial(_of_vectors, width) if width and width == _width(other) else None
    return _hashes if one.dtype == pl.String or one.has_nulls() or other.has_nulls() else _bits


def _hashes(column: pl.Series) -> Iterator[np.ndarray]:
    return (chunk.to_numpy() for chunk in column.hash().get_chunks())


def _bits(column: pl.Series) -> Iterator[np.ndarray]:
    return (_folded(chunk.to_numpy()) for chunk in column.get_chunks())


def _of_vectors(width: int, column: pl.Series) -> Iterator[np.ndarray]:
    weights = pl.int_range(width, eager=True).hash().to_numpy() | np.uint64(1)
    for chunk in filter(len, column.get_chunks()):
        yield np.einsum("ij,j", _folded(chunk.explode().to_numpy()).reshape(-1, width), weights)


def _width(lists: pl.Series) -> int:
    """Returns the length of every list, or 0 if they differ or anything is missing."""
    lengths = lists.list.len()
    if lists.has_nulls() or lengths.min() != lengths.max():
        return 0
    return 0 if any(chunk.explode().has_nulls() for chunk in filter(len, lists.get_chunks())) else int(lengths[0])


def _folded(numbers: np.ndarray) -> np.ndarray:
    """Returns distinct words for distinct numbers. A difference only in the top bits would be lost in a product."""
    bits = numbers.view(f"u{numbers.itemsize}")
    # Folding would leave these as they are.
    if numbers.itemsize < 8 or bits.max(initial=0) < 2**32:
        return bits
    folded: np.ndarray = bits >> np.uint64(32)
    folded ^= bits
    return folded
