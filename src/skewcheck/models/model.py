"""What all models share: loading, inputs matched by name, batches, and rows that a model refuses."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from skewcheck.common.errors import SkewcheckError
from skewcheck.common.user_code import UserCodeError, describe_fault, quote_of, resolve, running_user_code
from skewcheck.models.adapter import Adapter, ScoringError
from skewcheck.models.endpoints import adapt_endpoint
from skewcheck.models.files import load_stored
from skewcheck.models.objects import adapt_object
from skewcheck.result.model import Input
from skewcheck.rules.impact import Task
from skewcheck.rules.model_source import ModelRules

# Each pattern of missing values in a refused batch costs one more call.
_MOST_PATTERNS = 256
# These come from the machine or the network. Taken for a refusal, they would be blamed on serving, or win a gate.
_OUTAGES = (OSError, ImportError, MemoryError)


@dataclass(frozen=True)
class LoadedModel:
    """A model that is not yet matched with any data."""

    adapter: Adapter
    rules: ModelRules
    task: Task
    may_quote: bool
    files: list[Input]

    def bind(self, columns: Collection[str], features: Sequence[str]) -> "Model":
        """The model with its inputs found among the data's `columns`. One that names no inputs gets the `features`."""
        return Model(self, _match_inputs(self.adapter, self.rules, columns) or list(features))


def load_model(rules: ModelRules, task: Task, may_quote: bool = True) -> LoadedModel:
    """`may_quote` is false when the rules hide values, which a library's errors could repeat."""
    files = []
    try:
        with running_user_code():
            if rules.url is not None:
                adapter = adapt_endpoint(rules)
            elif rules.python is not None:
                adapter = adapt_object(resolve(rules.python, rules.folder, "model"), rules)
            else:
                adapter, file = load_stored(rules)
                files.append(file)
    except SkewcheckError:
        raise
    except Exception as error:
        quote = quote_of(error)
        raise UserCodeError(
            f"Could not load the model {rules.describe()}{quote}. Check that it is whole and fitted, and "
            "set its `format` if its name does not show it.",
            quote,
        ) from error
    return LoadedModel(adapter, rules, task, may_quote, files)


class Model:
    def __init__(self, loaded: LoadedModel, inputs: list[str]) -> None:
        adapter, rules = loaded.adapter, loaded.rules
        self.name, self.files = rules.describe(), loaded.files
        self.inputs = inputs
        """Column names, in the model's order. The data may lack some."""
        self.is_remote = rules.url is not None
        self.knows_inputs = bool(adapter.names or rules.inputs)
        self.refusal: ScoringError | None = None
        """Why it left rows unscored, if it did."""
        self.classes = adapter.classes
        """The names of the classes, if known. Some models give them only with their first scores."""
        self._loaded, self._batch_rows = loaded, rules.batch_rows or adapter.batch_rows
        # Known beforehand where it can be, so that a batch of refused rows has the same shape as the others.
        is_multiclass = loaded.task == "classification" and len(self.classes or []) > 2
        self._width = len(self.classes or []) if is_multiclass else 1

    def score(self, rows: pl.DataFrame) -> NDArray[np.float64]:
        """One score per row or, for three or more classes, a matrix of their probabilities.

        Of two classes, the score is the second one's probability. A row that the model refuses because of a
        missing or infinite value is NaN.
        """
        inputs = rows.select(rows[name] for name in self.inputs).cast({pl.Decimal: pl.Float64})
        parts = [
            (start + positions, scores)
            for start in range(0, len(inputs), self._batch_rows)
            for positions, scores in self._score_batch(inputs.slice(start, self._batch_rows))
        ]
        scores = np.full((len(inputs), self._width), np.nan)
        for positions, part in parts:
            scores[positions] = part
        return scores[:, 0] if self._width == 1 else scores

    def _score_batch(self, batch: pl.DataFrame) -> list[tuple[NDArray[np.intp], NDArray[np.float64]]]:
        """The positions and scores of the rows that the model takes."""
        try:
            return [(np.arange(len(batch)), self._call(batch))]
        except ScoringError:
            missing = np.column_stack([_is_missing_or_infinite(column) for column in batch])
            patterns, pattern_of = np.unique(np.packbits(missing, axis=1), axis=0, return_inverse=True)
            if not missing.any() or len(patterns) > _MOST_PATTERNS:
                raise
        # Many models refuse a whole batch for one missing value, so try each pattern of missing values alone.
        parts = []
        for number, pattern in enumerate(patterns):
            positions = np.flatnonzero(pattern_of.ravel() == number)
            try:
                parts.append((positions, self._call(batch[positions])))
            except ScoringError as error:
                if not pattern.any():
                    raise
                self.refusal = error
        return parts

    def _call(self, batch: pl.DataFrame) -> NDArray[np.float64]:
        try:
            with running_user_code():
                output = self._loaded.adapter.predict(batch)
                if hasattr(output, "columns") and len(output.columns) > 2:
                    output = {name: output[name] for name in output.columns}
                if isinstance(output, Mapping):
                    self.classes, output = list(output), np.column_stack(list(output.values()))
                scores = np.asarray(output, dtype=np.float64)
        except SkewcheckError:
            raise
        except Exception as error:
            fault, quote = describe_fault(error, self._loaded.may_quote)
            if isinstance(error, _OUTAGES):
                raise UserCodeError(f"The model {self.name} could not run: {fault}.", quote) from None
            hint = "" if self.knows_inputs else " It was given the features; if it needs others, list its `inputs`."
            raise ScoringError(f"The model {self.name} could not score its inputs: {fault}.{hint}", quote) from None
        scores = self._checked(scores, len(batch))
        self._width = scores.shape[1]
        return scores

    def _checked(self, output: NDArray[np.float64], rows: int) -> NDArray[np.float64]:
        """The model's output as one column of scores, or a column for each of three or more classes."""
        scores = output[:, None] if output.ndim == 1 else output
        most_columns = {"regression": 1, "ranking": 2}.get(self._loaded.task, np.inf)
        if scores.ndim != 2 or len(scores) != rows or not 1 <= scores.shape[1] <= most_columns:
            raise SkewcheckError(
                f"The model {self.name} returned an array of shape {output.shape} for {rows:,} rows. It must give "
                "one score per row or, for classification, each class's probability. For other outputs, wrap it "
                "in a Python function that picks one."
            )
        width = scores.shape[1]
        if self._width > 1 and width != self._width:
            raise SkewcheckError(
                f"The model {self.name} has {self._width} classes, and returned an array of shape {output.shape}. "
                "It must give each class's probability."
            )
        if width <= 2:
            return scores[:, -1:]
        if (np.abs(scores - 0.5) > 0.5 + 1e-6).any():
            raise SkewcheckError(
                f"The model {self.name} gives {width} scores per row that are not probabilities. "
                "Wrap it in a Python function that turns them into probabilities, or picks one."
            )
        return scores


def _is_missing_or_infinite(column: pl.Series) -> Any:
    return (~column.is_finite().fill_null(False) if column.dtype.is_float() else column.is_null()).to_numpy()


def _match_inputs(adapter: Adapter, rules: ModelRules, columns: Collection[str]) -> list[str]:
    """The columns that the model reads, in its order. Empty if neither it nor the rules name them."""
    name, width = rules.describe(), len(adapter.names) if adapter.names else adapter.width
    if rules.inputs and width not in (None, len(rules.inputs)):
        raise SkewcheckError(f"The model {name} takes {width} inputs, but `inputs` lists {len(rules.inputs)}.")
    own = [_column_for(known, [*rules.inputs, *columns]) for known in adapter.names or []]
    if not rules.inputs:
        if adapter.by_position and not (own and set(own) <= set(columns)):
            raise SkewcheckError(
                f"The model {name} does not name its inputs, and a wrong order would score wrongly in silence. "
                "List the columns in the order of training, as in `model: {path: ..., inputs: [price, age]}`."
            )
        return own
    if set(rules.inputs) == set(own):
        return own
    # A name that the model knows must keep its position; the others in `inputs` rename by position.
    if any(given != known and given in own for given, known in zip(rules.inputs, own, strict=False)):
        raise SkewcheckError(f"`inputs` must follow the order of the model {name}: {', '.join(own)}.")
    return list(rules.inputs)


def _column_for(name: str, columns: Sequence[str]) -> str:
    """The column of that name, ignoring case and spaces: warehouses change one, and LightGBM the other."""
    if name in columns:
        return name
    alike = (column for column in columns if column.replace(" ", "_").lower() == name.replace(" ", "_").lower())
    return next(alike, name)
