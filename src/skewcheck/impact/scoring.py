"""The models that the rules name, and their scores on either side's features or on any mix of the two."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import polars as pl

from skewcheck.compare.comparison import Comparison
from skewcheck.impact.arrays import Flags, Floats, any_of, choose, scatter
from skewcheck.impact.requests import Requests
from skewcheck.impact.shapley import MOST_EXACT_PLAYERS, Cells, Swaps
from skewcheck.models import LoadedModel, Model, load_model
from skewcheck.rules.model import Rules
from skewcheck.rules.model_source import ModelRules
from skewcheck.rules.sensitivity import Sensitivity


@dataclass(frozen=True)
class Models:
    """The models of an `impact` section. They are loaded before the join, which compares whatever they read."""

    default: LoadedModel | None
    by_variant: Mapping[str, LoadedModel]

    def inputs(self, columns: Sequence[str]) -> list[str]:
        """Returns the inputs that the models name, spelt as in `columns` where those have them."""
        loaded = filter(None, [self.default, *self.by_variant.values()])
        return list(dict.fromkeys(name for model in loaded for name in model.bind(columns, []).inputs))

    def of_variant(self, variant: str) -> LoadedModel | None:
        return self.by_variant.get(variant, self.default)


def load_models(rules: Rules) -> Models:
    impact = rules.dated().impact
    assert impact
    by_variant = {name: load_named(source, rules) for name, source in impact.models.items()}
    return Models(load_named(impact.model, rules) if impact.model else None, by_variant)


def load_named(source: ModelRules, rules: Rules) -> LoadedModel:
    assert rules.impact
    return load_model(source, rules.impact.task, Sensitivity(rules).shows_everything)


def bind(model: LoadedModel, comparison: Comparison) -> Model:
    """Returns the model with its inputs matched to the columns. One that names none reads every feature."""
    names, features = comparison.names, {*comparison.columns.features, *comparison.columns.absent}
    return model.bind(names, [name for name in names if name in features])


@dataclass(frozen=True)
class Scores:
    """NaN off a side's list. None where there is neither a column of scores nor a model."""

    offline: Floats | None
    serving: Floats | None
    model_on_offline: Floats | None = None
    model_on_serving: Floats | None = None

    @classmethod
    def of(cls, rows: Requests, on_offline: Floats | None, on_serving: Floats | None) -> "Scores":
        """Each side's own scores are those that it logged, and otherwise the model's."""
        offline = on_offline if rows.offline_score is None else rows.offline_score
        serving = on_serving if rows.serving_score is None else rows.serving_score
        return cls(offline, serving, on_offline, on_serving)

    def where(self, kept: Flags) -> "Scores":
        return Scores(*(None if scores is None else scores[kept] for scores in vars(self).values()))


@dataclass(frozen=True)
class Rescorer:
    models: Sequence[Model]
    """One for each variant, or none at all."""

    def on_offline(self, rows: Requests) -> Floats | None:
        """Returns the models' scores on the offline features; only of the matched rows if offline has its own."""
        wanted = rows.in_offline if rows.offline_score is None else rows.matched
        return self._score(rows, rows.offline, wanted) if self.models else None

    def on_serving(self, rows: Requests, on_offline: Floats | None) -> Floats | None:
        """Returns their scores on the serving features. A row whose inputs all match is not scored again."""
        if on_offline is None:
            return None
        same = rows.matched & ~any_of(self.differences(rows).values(), len(rows))
        wanted = rows.in_serving if rows.serving_score is None else rows.matched
        return choose(same, on_offline, self._score(rows, rows.serving, wanted & ~same))

    def differences(self, rows: Requests) -> dict[str, Flags]:
        """Returns, for each input, the rows on which it differs and whose model reads it."""
        read = {name: np.array([name in model.inputs for model in self.models], dtype=bool) for name in rows.differs}
        found = {name: rows.differs[name] & flags[rows.variant] for name, flags in read.items() if flags.any()}
        return {name: flags for name, flags in found.items() if flags.any()}

    def mixes(
        self, rows: Requests, scores: Scores, players: Sequence[Cells], most_tabled: int = MOST_EXACT_PLAYERS
    ) -> Callable[[int], Floats]:
        """Returns a function for the matched rows' scores when a subset of the players take their serving values."""
        assert scores.model_on_offline is not None and scores.model_on_serving is not None
        parts = []
        for variant, model in enumerate(self.models):
            own = rows.matched & (rows.variant == variant)
            offline, serving = (inputs_of(model, side, own) for side in (rows.offline, rows.serving))
            seen = [{name: flags[own] for name, flags in cells.items() if name in model.inputs} for cells in players]
            ends = scores.model_on_offline[own], scores.model_on_serving[own]
            parts.append((own, Swaps(model.score, offline, serving, *ends, seen, most_tabled)))
        return lambda subset: scatter([(own, swaps.scores(subset)) for own, swaps in parts], len(rows))

    def _score(self, rows: Requests, side: Mapping[str, pl.Series], wanted: Flags) -> Floats:
        parts = ((wanted & (rows.variant == variant), model) for variant, model in enumerate(self.models))
        return scatter([(own, model.score(inputs_of(model, side, own))) for own, model in parts], len(rows))


def inputs_of(model: Model, side: Mapping[str, pl.Series], rows: Flags) -> pl.DataFrame:
    frame = pl.DataFrame({name: side[name] for name in model.inputs})
    return frame if rows.all() else frame.filter(rows)
