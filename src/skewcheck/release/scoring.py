"""Scoring each side with the two models and the baseline, and finding the requests that a model refuses."""

import time
from collections.abc import Mapping
from dataclasses import dataclass, field, replace

import numpy as np
import polars as pl

from skewcheck.common.errors import SkewcheckError, suggestion
from skewcheck.common.user_code import UserCodeError
from skewcheck.compare.arrays import run_starts
from skewcheck.compare.comparison import Comparison
from skewcheck.impact.arrays import Flags, Floats, Ints, choose, scatter
from skewcheck.impact.requests import Requests, unscored
from skewcheck.impact.scoring import bind, inputs_of
from skewcheck.models import LoadedModel, Model, ScoringError
from skewcheck.result.gate import Entrant
from skewcheck.rules.model_source import ModelRules

# The calls spent on finding what a model refuses. An endpoint's refusal costs a round of retries.
_PROBES, _MOST_CALLS, _REMOTE_DIVISOR = 100, 5000, 20
_TIMED_REQUESTS = 100


@dataclass(frozen=True)
class Scoring:
    """The scores on one side, and the rows of the requests that could be scored there."""

    scores: Floats = field(default_factory=lambda: np.empty(0))
    able: Flags = field(default_factory=lambda: np.empty(0, dtype=bool))

    @classmethod
    def of(cls, rows: Requests, scores: Floats, on_side: Flags) -> "Scoring":
        scores = choose(on_side, scores)
        return cls(scores, ~unscored(rows, scores, on_side))


@dataclass(frozen=True)
class ScoredModel:
    """A model or the baseline, with its scores on both sides."""

    entrant: Entrant
    model: Model | None = None
    """None where there is nothing that could score."""
    exists: bool = True
    unknown_inputs: tuple[str, ...] = ()
    """Those that neither side has."""
    refusal: ScoringError | None = None
    """Why it left some serving requests unscored."""
    serving: Scoring = field(default_factory=Scoring)
    offline: Scoring = field(default_factory=Scoring)

    @classmethod
    def bound(cls, source: ModelRules, loaded: LoadedModel | None, comparison: Comparison) -> "ScoredModel":
        """Returns the model with its inputs matched to the columns, and nothing scored yet."""
        if loaded is None:
            return cls(Entrant(name=source.describe()), exists=False)
        model = bind(loaded, comparison)
        unknown = tuple(name for name in model.inputs if name not in comparison.types)
        entrant = Entrant(name=source.describe(), inputs=model.inputs)
        return cls(entrant, None if unknown else model, unknown_inputs=unknown)

    def with_scores(self, rows: Requests, serving: Scoring, offline: Scoring) -> "ScoredModel":
        counts = {"scored": rows.count_requests(serving.able), "scored_offline": rows.count_requests(offline.able)}
        return replace(self, entrant=self.entrant.model_copy(update=counts), serving=serving, offline=offline)


def score_model(bound: ScoredModel, rows: Requests) -> ScoredModel:
    serving = score_side(bound.model, rows, rows.serving, rows.in_serving)
    bound = replace(bound, refusal=bound.model.refusal if bound.model else None)
    return bound.with_scores(rows, serving, score_side(bound.model, rows, rows.offline, rows.in_offline))


def check_baseline(comparison: Comparison, name: str) -> None:
    types = comparison.types
    if name not in types:
        hint = suggestion(name, comparison.names)
        raise SkewcheckError(f"`gate.baseline` names {name}, which neither side has. {hint}")
    if types[name].kind not in ("number", "integer", "boolean"):
        raise SkewcheckError(f"`gate.baseline` must be a column of scores, and {name} holds {types[name].kind}.")


def score_baseline(comparison: Comparison, name: str, rows: Requests) -> ScoredModel:
    served = rows.serving if name in comparison.serving.unique.types else rows.offline
    serving, offline = (
        Scoring.of(rows, side[name].cast(pl.Float64).to_numpy(), on_side)
        for side, on_side in ((served, rows.in_serving), (rows.offline, rows.in_offline))
    )
    return ScoredModel(Entrant(name=name)).with_scores(rows, serving, offline)


def score_side(model: Model | None, rows: Requests, side: Mapping[str, pl.Series], on_side: Flags) -> Scoring:
    parts = (
        [(on_side, _score_what_it_can(model, *_inputs(model, rows, side, on_side)))] if model and on_side.any() else []
    )
    return Scoring.of(rows, scatter(parts, len(rows)), on_side)


def scoring_seconds(model: Model, rows: Requests, able: Flags) -> float:
    """Returns the 95th percentile of the time to score one request on its own."""
    inputs, bounds = _inputs(model, rows, rows.serving, rows.in_serving & able)
    took = []
    # The first call is made twice: once to pay for whatever the model sets up.
    for request in [0, *range(min(len(bounds) - 1, _TIMED_REQUESTS))]:
        batch, started = inputs[bounds[request] : bounds[request + 1]], time.perf_counter()
        model.score(batch)
        took.append(time.perf_counter() - started)
    return float(np.quantile(took[1:], 0.95))


def _inputs(model: Model, rows: Requests, side: Mapping[str, pl.Series], wanted: Flags) -> tuple[pl.DataFrame, Ints]:
    """Returns the frame, and the row at which each of its requests begins or the last one ends."""
    frame = inputs_of(model, side, wanted)
    return frame, np.append(np.flatnonzero(run_starts(rows.request[wanted])), len(frame))


def _score_what_it_can(model: Model, inputs: pl.DataFrame, bounds: Ints) -> Floats:
    """One bad row fails its whole batch. Taking that for a model that can score nothing would hand over the win."""
    parts: list[tuple[Flags | slice, Floats]] = []
    requests = len(bounds) - 1

    def attempt(first: int, end: int) -> bool:
        span = slice(bounds[first], bounds[end])
        try:
            parts.append((span, model.score(inputs[span])))
        except ScoringError as error:
            model.refusal = error
            return False
        return True

    probes, most_calls = (calls // (_REMOTE_DIVISOR if model.is_remote else 1) for calls in (_PROBES, _MOST_CALLS))
    # Requests are in the order of a hash, so the first ones are a fair sample.
    if attempt(0, requests) or not any(attempt(one, one + 1) for one in range(min(requests, probes))):
        return scatter(parts, len(inputs))
    refused, calls = [(0, requests)], 0
    while refused:
        first, end = refused.pop()
        if end - first > 1:
            middle, calls = (first + end) // 2, calls + 2
            refused += [half for half in ((first, middle), (middle, end)) if not attempt(*half)]
        if calls > most_calls:
            assert model.refusal
            raise UserCodeError(
                f"{model.refusal} It does so on too many requests to find them all. "
                "Have it return NaN for a row that it cannot score.",
                model.refusal.quote,
            )
    return scatter(parts, len(inputs))
