"""A classifier's classes: whether there are more than two, and which column of probabilities each label names."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np
import polars as pl

from skewcheck.common.errors import SkewcheckError
from skewcheck.impact.arrays import Floats, choose, is_missing
from skewcheck.impact.labels import unreadable_error
from skewcheck.impact.metrics import Problem
from skewcheck.impact.requests import Requests
from skewcheck.models import Model
from skewcheck.rules.impact import ImpactRules

Name = float | str
_LIST_THEM = "List `impact.classes`, in the order of the model's probabilities."


def _name(value: object) -> Name:
    """Returns the same for 3, 3.0 and "3", since files and libraries differ in which they keep."""
    with suppress(ValueError):
        if np.isfinite(number := float(str(value))):
            return number
    return {"true": 1.0, "false": 0.0}.get(str(value).lower(), str(value))


@dataclass(frozen=True)
class Classes:
    rules: ImpactRules
    names: Sequence[Name] = ()
    """Empty unless there are more than two."""
    are_numbered: bool = False
    """Whether nothing names them, so that they are taken to be 0, 1, 2, ..."""

    @classmethod
    def of(cls, rules: ImpactRules, model: Model | None, *scores: Floats | None) -> "Classes":
        """Returns the classes of these scores, which are the model's or the log's."""
        widths = {found.shape[1] for found in scores if found is not None and found.ndim == 2}
        names = (model and model.classes) or rules.classes
        if rules.task != "classification" or not (widths or len(names) > 2):
            return cls(rules)
        if len(counts := widths | ({len(names)} if names else set())) > 1:
            raise SkewcheckError(
                f"The scores are of {min(counts)} classes in one place and {max(counts)} in another. "
                "`impact.classes`, the model and the logged scores must agree."
            )
        return cls(rules, [_name(name) for name in names or range(max(widths))], not names)

    def problem(self, rows: Requests) -> Problem:
        """`rows` are as they were fetched."""
        if not self.names:
            return self.rules.task
        logged = (scores for scores in (rows.offline_score, rows.serving_score) if scores is not None)
        return "predicted_class" if any(scores.ndim == 1 for scores in logged) else "multiclass"

    def read(self, rows: Requests) -> Requests:
        """Returns the rows with each label as its class's index, and each logged class as a row of probabilities."""
        if not self.names:
            self._check_binary(rows)
            return rows
        label = self._indexes(rows.text.get("label", rows.label))
        unknown = label[~np.isnan(label)] >= len(self.names)
        if unknown.any() and (self.are_numbered or unknown.all()):
            raise SkewcheckError(
                f"`impact.label`: {self.rules.label} holds other classes than the model's. {_LIST_THEM}"
            )
        offline, serving = (
            self._one_hot(rows.text.get(field, scores)) if scores is not None and scores.ndim == 1 else scores
            for field, scores in (("offline_score", rows.offline_score), ("serving_score", rows.serving_score))
        )
        return replace(rows, label=label, offline_score=offline, serving_score=serving)

    def spelt(self) -> list[str]:
        return [name if isinstance(name, str) else f"{name:.15g}" for name in self.names]

    def including(self, other: "Classes") -> "Classes":
        """Returns these classes, followed by those that only the other model knows."""
        return replace(self, names=list(dict.fromkeys([*self.names, *other.names])))

    def arrange(self, scores: Floats, own: "Classes") -> Floats:
        """Returns a model's scores, whose columns are its `own` classes, with a column for each of these."""
        if scores.ndim == 1:
            return scores
        arranged = np.zeros((len(scores), len(self.names)))
        arranged[:, [self.names.index(name) for name in own.names]] = scores
        return choose(~is_missing(scores), arranged)

    def _indexes(self, values: pl.Series | Floats) -> Floats:
        """Classes that the model does not know are numbered after its own."""
        column = values if isinstance(values, pl.Series) else pl.Series(values).fill_nan(None)
        names = {value: _name(value) for value in column.drop_nulls().unique().sort() if value != ""}
        places = {name: float(at) for at, name in enumerate(dict.fromkeys([*self.names, *names.values()]))}
        found = {value: places[name] for value, name in names.items()}
        return column.replace_strict(found, default=None, return_dtype=pl.Float64).to_numpy()

    def _one_hot(self, values: pl.Series | Floats) -> Floats:
        index = self._indexes(values)
        known = index < len(self.names)
        if known.sum() < (~np.isnan(index)).sum() / 2:
            raise SkewcheckError(
                f"`impact.score`: with {len(self.names)} classes, {self.rules.score} must hold the predicted class or "
                f"a list of every class's probability, and most of its values are neither. {_LIST_THEM}"
            )
        return choose(known, (index[:, None] == np.arange(len(self.names))).astype(np.float64))

    def _check_binary(self, rows: Requests) -> None:
        if rows.unreadable:
            raise unreadable_error(min(rows.unreadable))
        known = rows.label[~np.isnan(rows.label)]
        absent = (0,) if self.rules.labels and self.rules.labels.absent == "negative" else ()
        if self.rules.task == "classification" and not any(np.isin(known, (no, 1, *absent)).all() for no in (0, -1)):
            raise SkewcheckError(
                f"`impact.label`: with one score a row, {self.rules.label} must be 0 or 1, and it has other values. "
                "For more classes, give every class's probability, or the predicted class and `impact.classes`. "
                "For amounts set `task: regression`; for grades within a list, `task: ranking`."
            )
