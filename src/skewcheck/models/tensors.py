"""Feeding a model that declares typed tensors, as ONNX graphs and Open Inference servers do."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from skewcheck.common.errors import SkewcheckError, suggestion
from skewcheck.models.base import Adapter, ScoringError
from skewcheck.models.encoding import as_matrix, as_words
from skewcheck.rules.model_source import ModelRules

Feed = dict[str, NDArray[Any]]


@dataclass(frozen=True)
class Tensor:
    name: str
    dtype: np.dtype[Any]
    shape: list[int | None]
    """None where any size will do."""

    def fill(self, columns: pl.DataFrame, rules: ModelRules) -> NDArray[Any]:
        exact = all(kind.is_integer() for kind in columns.dtypes) and self.dtype.kind in "iu"
        if self.dtype.kind == "O":
            values = np.column_stack([as_words(column).fill_null("").to_numpy() for column in columns])
        elif exact and not rules.categories and not any(column.has_nulls() for column in columns):
            values = columns.to_numpy()  # Ids past 2^53 would not survive as floats.
        else:
            values = as_matrix(columns, rules.categories)
            if self.dtype.kind != "f" and not np.isfinite(values).all():
                raise ScoringError(f"The model's input {self.name} is an integer, which cannot be missing.")
        return np.ascontiguousarray(values.ravel() if len(self.shape) == 1 else values, dtype=self.dtype)


def adapt_tensors(tensors: Sequence[Tensor], run: Callable[[Feed], Any], rules: ModelRules, batch_rows: int) -> Adapter:
    """One tensor per named column, or a single nameless matrix of them all."""
    first = tensors[0]
    if first.shape[:1] == [1]:
        batch_rows = 1
    if len(tensors) == 1 and len(first.shape) == 2 and first.shape[1] != 1:
        return Adapter(lambda inputs: run({first.name: first.fill(inputs, rules)}), None, True, batch_rows=batch_rows)

    def predict(inputs: pl.DataFrame) -> Any:
        pairs = zip(tensors, inputs, strict=True)
        return run({tensor.name: tensor.fill(column.to_frame(), rules) for tensor, column in pairs})

    return Adapter(predict, [tensor.name for tensor in tensors], batch_rows=batch_rows)


def choose_output(names: Sequence[str], rules: ModelRules) -> str:
    """A classifier gives labels first, but metrics need its probabilities."""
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
