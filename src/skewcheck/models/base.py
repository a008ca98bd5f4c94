"""What all models share: inputs matched by name, batches, and one score per row."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl

from skewcheck.common.errors import SkewcheckError
from skewcheck.common.user_code import UserCodeError, describe_fault, running_user_code
from skewcheck.impact.arrays import Floats
from skewcheck.result.model import Input
from skewcheck.rules.impact import Task
from skewcheck.rules.model_source import ModelRules

_MOST_PATTERNS = 256
# These speak of the machine or the network. Taken for a refusal, they would be blamed on serving, or win a gate.
_OUTAGES = (OSError, ImportError, MemoryError)


class ScoringError(UserCodeError):
    """The model is there, but it refused these inputs."""


@dataclass(frozen=True)
class Adapter:
    """A loaded model as its own library sees it."""

    predict: Callable[[pl.DataFrame], Any]
    """Is given the inputs in the model's order."""
    names: list[str] | None
    """Its inputs, where it knows their names."""
    by_position: bool = False
    """Nameless and unable to look at names either, so the rules must give the order."""
    width: int | None = None
    batch_rows: int = 100_000


class Model:
    """`columns` are all that the data has. A model that names no inputs is given the `features`."""

    def __init__(
        self,
        adapter: Adapter,
        rules: ModelRules,
        task: Task,
        columns: Collection[str],
        features: Sequence[str],
        may_quote: bool,
        files: list[Input],
    ) -> None:
        self.name, self.files = rules.describe(), files
        self.inputs = _match_inputs(adapter, rules, columns, features)
        """Column names, in the model's order. The data may lack some."""
        self.is_remote = rules.url is not None
        self.knows_inputs = bool(adapter.names or rules.inputs)
        self.refusal: ScoringError | None = None
        """Why it left rows unscored, if it did."""
        self._predict, self._task, self._may_quote = adapter.predict, task, may_quote
        self._batch_rows = rules.batch_rows or adapter.batch_rows

    def score(self, rows: pl.DataFrame) -> Floats:
        """NaN for a row that the model refuses because of a missing or infinite value."""
        inputs = rows.select(rows[name] for name in self.inputs).cast({pl.Decimal: pl.Float64})
        batches = [self._score_batch(batch) for batch in inputs.iter_slices(self._batch_rows)]
        return np.concatenate([np.empty(0), *batches])

    def _score_batch(self, batch: pl.DataFrame) -> Floats:
        try:
            return self._call(batch)
        except ScoringError:
            gaps = np.column_stack([_is_gap(column) for column in batch])
            patterns, pattern_of = np.unique(np.packbits(gaps, axis=1), axis=0, return_inverse=True)
            if not gaps.any() or len(patterns) > _MOST_PATTERNS:
                raise
        # Many models refuse a whole batch for one missing value: find out which gaps they refuse.
        scores = np.full(len(batch), np.nan)
        for number, pattern in enumerate(patterns):
            rows = pattern_of.ravel() == number
            try:
                scores[rows] = self._call(batch.filter(rows))
            except ScoringError as error:
                if not pattern.any():
                    raise
                self.refusal = error
        return scores

    def _call(self, batch: pl.DataFrame) -> Floats:
        try:
            with running_user_code():
                scores = np.asarray(self._predict(batch), dtype=np.float64)
        except SkewcheckError:
            raise
        except Exception as error:
            fault, quote = describe_fault(error, self._may_quote)
            if isinstance(error, _OUTAGES):
                raise UserCodeError(f"The model {self.name} could not run: {fault}.", quote) from None
            hint = "" if self.knows_inputs else " It was given the features; if it needs others, list its `inputs`."
            raise ScoringError(f"The model {self.name} could not score its inputs: {fault}.{hint}", quote) from None
        shapes = [(len(batch),), (len(batch), 1), *([] if self._task == "regression" else [(len(batch), 2)])]
        if scores.shape not in shapes:
            raise SkewcheckError(
                f"The model {self.name} returned an array of shape {scores.shape} for {len(batch):,} rows. "
                "It must give one score per row, or the probabilities of two classes. For more classes or "
                "outputs, wrap it in a Python function that picks one."
            )
        return scores if scores.ndim == 1 else scores[:, -1]


def _is_gap(column: pl.Series) -> Any:
    return (~column.is_finite().fill_null(False) if column.dtype.is_float() else column.is_null()).to_numpy()


def _match_inputs(adapter: Adapter, rules: ModelRules, columns: Collection[str], features: Sequence[str]) -> list[str]:
    name, width = rules.describe(), len(adapter.names) if adapter.names else adapter.width
    if rules.inputs and width not in (None, len(rules.inputs)):
        raise SkewcheckError(f"The model {name} takes {width} inputs, but `inputs` lists {len(rules.inputs)}.")
    if adapter.names:
        # A name that the model knows keeps its place; the others in `inputs` rename by position.
        own = [_column_for(known, [*rules.inputs, *columns]) for known in adapter.names]
        if not rules.inputs or set(rules.inputs) == set(own):
            return own
        if any(given != known and given in own for given, known in zip(rules.inputs, own, strict=True)):
            raise SkewcheckError(f"`inputs` must follow the order of the model {name}: {', '.join(own)}.")
    if not rules.inputs and adapter.by_position:
        raise SkewcheckError(
            f"The model {name} does not name its inputs, and a wrong order would score wrongly in silence. "
            "List the columns in the order of training, as in `model: {path: ..., inputs: [price, age]}`."
        )
    return list(rules.inputs or features)


def _column_for(name: str, columns: Sequence[str]) -> str:
    """LightGBM saves the spaces in a name as underscores, and warehouses change its case."""
    if name in columns:
        return name
    alike = (column for column in columns if column.replace(" ", "_").lower() == name.replace(" ", "_").lower())
    return next(alike, name)
