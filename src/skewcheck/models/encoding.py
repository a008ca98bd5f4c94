"""Columns as the numbers that a model was trained on."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from skewcheck.models.base import ScoringError

Categories = Sequence[Any]


def is_text(column: pl.Series) -> bool:
    return column.dtype in (pl.String, pl.Categorical, pl.Enum)


def as_numbers(column: pl.Series) -> NDArray[np.float64]:
    """Missing is NaN. A list column becomes a matrix."""
    if isinstance(column.dtype, pl.List | pl.Array):
        lists = column.cast(pl.List(pl.Float64))
        width = len(lists.drop_nulls()[0]) if lists.count() else 1
        return lists.fill_null([None] * width).list.to_array(width).to_numpy()
    numbers = (column.cast(pl.String) if is_text(column) else column).cast(pl.Float64, strict=False)
    if column.dtype.is_temporal() or numbers.count() < column.count():
        raise ScoringError(
            f"The model needs numbers, but {column.name} holds {'text' if is_text(column) else 'times'}. "
            "If it was trained on category codes, list the categories in the order of their codes under "
            "`categories`; otherwise wrap the model in a Python function that prepares its inputs."
        )
    return numbers.to_numpy()


def as_words(column: pl.Series) -> pl.Series:
    """Categories as text. An integer column with gaps often arrives as floats, and 3.0 must still be "3"."""
    if column.dtype.is_float():
        return column.cast(pl.Float64).fill_nan(None).cast(pl.String).str.strip_suffix(".0")
    return column.cast(pl.String)


def as_codes(column: pl.Series, categories: Categories) -> NDArray[np.float64]:
    """An unseen category is missing."""
    known = pl.Series(categories, strict=False)
    if known.dtype == pl.Boolean and column.dtype.is_numeric():
        known = known.cast(pl.Int8)
    codes = {word: code for code, word in enumerate(as_words(known))}
    return as_words(column).replace_strict(codes, default=None, return_dtype=pl.Float64).to_numpy()


def as_matrix(inputs: pl.DataFrame, categories: Mapping[str, Categories]) -> NDArray[np.float64]:
    return np.column_stack(
        [
            as_codes(column, categories[column.name]) if column.name in categories else as_numbers(column)
            for column in inputs
        ]
    )
