"""Models that declare typed tensors: ONNX files, and the feeding that servers and pyfunc models share with them."""

import math
import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from skewcheck.common.errors import SkewcheckError, import_extra
from skewcheck.models.adapter import Adapter, ScoringError, as_category_text, as_matrix, choose_output, width_of
from skewcheck.rules.model_source import ModelRules

Feed = dict[str, NDArray[Any]]
_NUMPY_TYPES = {"float": "float32", "string": "object"}


@dataclass(frozen=True)
class Tensor:
    name: str
    dtype: np.dtype[Any]
    shape: list[int | None]
    """The rows first. None where any size will do."""

    @classmethod
    def declared(cls, name: str, dtype: Any, shape: Sequence[Any]) -> "Tensor":
        """From a model's declaration, where a free size is a name, None or -1."""
        return cls(name, np.dtype(dtype), [size if isinstance(size, int) and size >= 0 else None for size in shape])

    @property
    def width(self) -> int | None:
        """How many values it takes for a row, or None for any number."""
        return None if None in self.shape[1:] else math.prod(size or 0 for size in self.shape[1:])

    def fill(self, columns: pl.DataFrame, rules: ModelRules) -> NDArray[Any]:
        integers = self.dtype.kind in "iu" and all(c.dtype.is_integer() and not c.has_nulls() for c in columns)
        if self.dtype.kind in "OU":
            texts = (as_category_text(column, rules.categories.get(column.name)) for column in columns)
            values = np.column_stack([text.fill_null("").to_numpy() for text in texts])
        elif integers and rules.categories.keys().isdisjoint(columns.columns):
            values = columns.to_numpy()  # Ids past 2^53 would not survive as floats.
        else:
            values = as_matrix(columns, rules.categories)
            if self.dtype.kind != "f" and not np.isfinite(values).all():
                raise ScoringError(f"The model's input {self.name} is an integer, which cannot be missing.")
        row_shape = [-1 if size is None else size for size in self.shape[1:]]
        return np.ascontiguousarray(values.reshape(len(values), *row_shape), dtype=self.dtype)


def adapt_tensors(
    tensors: Sequence[Tensor], run: Callable[[Feed], Any], rules: ModelRules, batch_rows: int = Adapter.batch_rows
) -> Adapter:
    """Fills each tensor from the column of its name, or a wide tensor from the next columns in `inputs`."""
    has_wide = any(tensor.width != 1 for tensor in tensors)
    one_column_each = not (has_wide and len(rules.inputs) > len(tensors))

    def predict(inputs: pl.DataFrame) -> Any:
        groups = _group_columns(tensors, inputs, rules)
        return run({tensor.name: tensor.fill(group, rules) for tensor, group in zip(tensors, groups, strict=True)})

    names = [tensor.name for tensor in tensors] if one_column_each else None
    return Adapter(predict, names, has_wide, batch_rows=1 if tensors[0].shape[:1] == [1] else batch_rows)


def _group_columns(tensors: Sequence[Tensor], inputs: pl.DataFrame, rules: ModelRules) -> list[pl.DataFrame]:
    """The columns of each tensor. A tensor of free width takes those that the later tensors leave."""
    columns, groups = inputs.get_columns(), []
    for position, tensor in enumerate(tensors):
        if inputs.width == len(tensors):
            count = 1
        elif tensor.width is None:
            count = len(columns) - sum(later.width or 1 for later in tensors[position + 1 :])
        else:
            count = int(np.searchsorted(np.cumsum([width_of(column) for column in columns]), tensor.width)) + 1
        group, columns = columns[:count], columns[count:]
        if len(group) == 1 and isinstance(group[0].dtype, pl.List | pl.Array) and tensor.width and not group[0].count():
            group = [group[0].cast(pl.List(pl.Float64)).fill_null([None] * tensor.width)]
        given = [column.name for column in group]
        is_misplaced = tensor.width == 1 and tensor.name in inputs.columns and tensor.name not in given
        is_left_over = tensor is tensors[-1] and bool(columns)
        if not group or is_misplaced or is_left_over or tensor.width not in (None, sum(map(width_of, group))):
            takes = ", then ".join(f"{each.width or 'any number'} for {each.name}" for each in tensors)
            raise SkewcheckError(
                f"The columns {', '.join(inputs.columns)} do not fit the model {rules.describe()}. "
                f"Its `inputs` must list, in this order, the values that it takes: {takes}."
            )
        groups.append(pl.DataFrame(group))
    return groups


def load_onnx(path: Path, rules: ModelRules) -> Adapter:
    # The runtime sends telemetry unless this is set before it starts.
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    runtime = import_extra("onnxruntime", "onnx")
    runtime.disable_telemetry_events()
    options = runtime.SessionOptions()
    options.log_severity_level = 4  # Its log would repeat errors, which can quote the data.
    session = runtime.InferenceSession(str(path), options, providers=["CPUExecutionProvider"])
    output = choose_output([declared.name for declared in session.get_outputs()], rules)

    def run(feed: Feed) -> Any:
        [scores] = session.run([output], feed)
        # Converted scikit-learn classifiers give a {class: probability} dictionary per row.
        if isinstance(scores, list):
            return {label: [row[label] for row in scores] for label in sorted(scores[0])}
        return scores

    tensors = []
    for declared in session.get_inputs():
        kind = declared.type.removeprefix("tensor(").removesuffix(")")
        tensors.append(Tensor.declared(declared.name, _NUMPY_TYPES.get(kind, kind), declared.shape))
    return adapt_tensors(tensors, run, rules)
