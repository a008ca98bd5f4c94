"""What every adapter gives, and the conversions of columns that adapters share."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from skewcheck.common.errors import SkewcheckError, suggestion
from skewcheck.common.user_code import UserCodeError
from skewcheck.rules.model_source import ModelRules

Categories = Sequence[Any]
"""An input's categories in the order of their codes, or "codes" where the column already holds the codes."""


class ScoringError(UserCodeError):
    """The model loaded, but it refused these inputs."""


@dataclass(frozen=True)
class Adapter:
    """A loaded model, behind the same interface for every library."""

    predict: Callable[[pl.DataFrame], Any]
    """Takes the inputs in the model's order. Returns an array, or a mapping from each class to its probabilities."""
    names: list[str] | None
    """The names of its inputs, if it has them."""
    by_position: bool = False
    """Unless its `names` are all columns, the rules must give the order of the inputs."""
    width: int | None = None
    """The number of inputs, if it is known and the names are not."""
    batch_rows: int = 100_000
    classes: Sequence[Any] | None = None
    categories: Mapping[int, Categories] = field(default_factory=dict)
    """The categories that it saved, by the input's position."""


def is_text(column: pl.Series) -> bool:
    return column.dtype in (pl.String, pl.Categorical, pl.Enum)


def as_numbers(column: pl.Series) -> NDArray[np.float64]:
    """The column as floats, with NaN for missing. A column of lists becomes a matrix."""
    if isinstance(column.dtype, pl.List | pl.Array):
        width = width_of(column)
        return column.cast(pl.List(pl.Float64)).fill_null([None] * width).list.to_array(width).to_numpy()
    numbers = (column.cast(pl.String) if is_text(column) else column).cast(pl.Float64, strict=False)
    if column.dtype.is_temporal() or numbers.count() < column.count():
        raise ScoringError(
            f"The model needs numbers, but {column.name} holds {'text' if is_text(column) else 'times'}. "
            "If it was trained on category codes, list the categories in the order of their codes under "
            "`categories`; otherwise wrap the model in a Python function that prepares its inputs."
        )
    return numbers.to_numpy()


def width_of(column: pl.Series) -> int:
    """How many values a cell holds: one, or the length of the first list."""
    return len(column.drop_nulls()[0]) if isinstance(column.dtype, pl.List | pl.Array) and column.count() else 1


def as_text(column: pl.Series) -> pl.Series:
    """The column as text. An integer column with missing values often arrives as floats, so 3.0 becomes "3"."""
    if column.dtype.is_float():
        return column.fill_nan(None).cast(pl.String).str.strip_suffix(".0")
    return column.cast(pl.String)


def as_codes(column: pl.Series, categories: Categories) -> NDArray[np.float64]:
    """Each value's position among the categories, with NaN for a missing or unseen value.

    Text is matched with text exactly. Otherwise the type is ignored: 1, 1.0, "1.0", True and "True" are one value.
    """
    if categories == "codes":
        return as_numbers(column)
    exact = is_text(column) and all(isinstance(category, str) for category in categories)
    key = str if exact else _untyped
    codes = {key(category): code for code, category in enumerate(categories)}
    text = as_text(column)
    found = {value: codes.get(key(value)) for value in text.drop_nulls().unique()}
    return text.replace_strict(found, default=None, return_dtype=pl.Float64).cast(pl.Float64).to_numpy()


def _untyped(value: Any) -> int | float | str:
    text = str(value)
    for parse in (int, float, lambda word: ["false", "true"].index(word.lower())):
        with suppress(ValueError):
            return parse(text)
    return text


def as_category_text(column: pl.Series, categories: Categories | None) -> pl.Series:
    """The column as text, with each listed value written as in the list."""
    if not categories or categories == "codes":
        return as_text(column)
    codes = pl.Series(as_codes(column, categories), nan_to_null=True).cast(pl.UInt32)
    return pl.Series(column.name, [str(category) for category in categories]).gather(codes).fill_null(as_text(column))


def as_matrix(inputs: pl.DataFrame, categories: Mapping[str, Categories]) -> NDArray[np.float64]:
    return np.column_stack([as_codes(column, categories.get(column.name, "codes")) for column in inputs])


def choose_output(names: Sequence[str], rules: ModelRules) -> str:
    """The output that the rules name, else the only one, else the probabilities: metrics cannot use labels."""
    if rules.output is None:
        likely = names if len(names) == 1 else [name for name in names if "prob" in name.lower()]
        if len(likely) == 1:
            return likely[0]
    elif rules.output in names:
        return rules.output
    raise SkewcheckError(
        f"Say which output of the model {rules.describe()} is the score, with `output`. "
        f"{suggestion(rules.output or '', names)}"
    )


def read_mlflow_predictions(predictions: Any, rules: ModelRules) -> Any:
    """The scores in what an MLflow model returns: an array, named outputs, or a table with a column per class."""
    if hasattr(predictions, "columns"):
        predictions = {name: predictions[name] for name in predictions.columns}
    elif isinstance(predictions, list) and predictions and isinstance(predictions[0], dict):
        predictions = {name: [row[name] for row in predictions] for name in predictions[0]}
    if not isinstance(predictions, dict):
        return predictions
    outputs = {str(name): list(values) for name, values in predictions.items()}
    if rules.output is None and len(outputs) > 2:
        with suppress(ValueError, TypeError):
            if np.allclose(np.array(list(outputs.values()), dtype=np.float64).sum(axis=0), 1, atol=1e-3):
                return outputs
    return outputs[choose_output(list(outputs), rules)]
