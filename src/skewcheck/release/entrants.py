"""Who takes part: the two models and the baseline, each with its scores on both sides."""

import time
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import polars as pl

from skewcheck.common.errors import SkewcheckError, suggestion
from skewcheck.common.text import listed
from skewcheck.common.user_code import UserCodeError
from skewcheck.compare.arrays import run_starts
from skewcheck.compare.comparison import Comparison
from skewcheck.impact import plan
from skewcheck.impact.arrays import Flags, Floats, Ints
from skewcheck.impact.requests import Requests
from skewcheck.impact.selection import unscored
from skewcheck.models import Model, ScoringError
from skewcheck.release.first_release import is_absent
from skewcheck.result.gate import Entrant
from skewcheck.rules.impact import Task
from skewcheck.rules.model_source import ModelRules

# The calls spent on finding what a model refuses. An endpoint's refusal costs a round of retries.
_PROBES, _MOST_CALLS, _REMOTE_DIVISOR = 100, 5000, 20
_TIMED_REQUESTS = 100


@dataclass(frozen=True)
class Scoring:
    """An entrant's scores on one side, and the rows of the requests that it could score there."""

    scores: Floats
    able: Flags

    @classmethod
    def of(cls, rows: Requests, scores: Floats, on_side: Flags) -> "Scoring":
        scores = np.where(on_side, scores, np.nan)
        return cls(scores, ~unscored(rows, scores, on_side))


@dataclass(frozen=True)
class Scores:
    entrant: Entrant
    serving: Scoring
    offline: Scoring


def load_entrant(
    comparison: Comparison, source: ModelRules, task: Task, may_be_absent: bool = False
) -> tuple[Entrant, Model | None]:
    """With no model where there is nothing that could score. A file that is there and does not load is an error."""
    entrant = Entrant(name=source.describe())
    if may_be_absent and is_absent(source):
        entrant.problem = "It does not exist yet."
        return entrant, None
    model, names = plan.load_for(comparison, source, task), plan.column_names(comparison)
    entrant.inputs = model.inputs
    if unknown := [name for name in model.inputs if name not in names]:
        entrant.problem = f"It reads {listed(unknown)}, which neither side has."
        return entrant, None
    return entrant, model


def score_model(entrant: Entrant, model: Model | None, rows: Requests) -> Scores:
    serving = score_side(model, rows, rows.serving, rows.in_serving)
    if model and model.refusal:
        entrant.problem = str(model.refusal)
    return _counted(entrant, rows, serving, score_side(model, rows, rows.offline, rows.in_offline))


def check_baseline(comparison: Comparison, name: str) -> None:
    types = plan.column_types(comparison)
    if name not in types:
        hint = suggestion(name, plan.column_names(comparison))
        raise SkewcheckError(f"`gate.baseline` names {name}, which neither side has. {hint}")
    if types[name].kind not in ("number", "integer", "boolean"):
        raise SkewcheckError(f"`gate.baseline` must be a column of scores, and {name} holds {types[name].kind}.")


def score_baseline(comparison: Comparison, name: str, rows: Requests) -> Scores:
    served = rows.serving if name in comparison.serving.unique.types else rows.offline
    serving, offline = (
        Scoring.of(rows, side[name].cast(pl.Float64).to_numpy(), on_side)
        for side, on_side in ((served, rows.in_serving), (rows.offline, rows.in_offline))
    )
    return _counted(Entrant(name=name), rows, serving, offline)


def _counted(entrant: Entrant, rows: Requests, serving: Scoring, offline: Scoring) -> Scores:
    entrant.scored, entrant.scored_offline = (rows.count_requests(side.able) for side in (serving, offline))
    return Scores(entrant, serving, offline)


def score_side(model: Model | None, rows: Requests, side: Mapping[str, pl.Series], on_side: Flags) -> Scoring:
    scores = np.full(len(rows), np.nan)
    if model is not None and on_side.any():
        scores[on_side] = _score_what_it_can(model, *_inputs(model, rows, side, on_side))
    return Scoring.of(rows, scores, on_side)


def scoring_seconds(model: Model, rows: Requests, able: Flags) -> float:
    """The 95th percentile of the time to score one request on its own."""
    inputs, bounds = _inputs(model, rows, rows.serving, rows.in_serving & able)
    took = []
    # The first call is made twice: once to pay for whatever the model sets up.
    for request in [0, *range(min(len(bounds) - 1, _TIMED_REQUESTS))]:
        batch, started = inputs[bounds[request] : bounds[request + 1]], time.perf_counter()
        model.score(batch)
        took.append(time.perf_counter() - started)
    return float(np.quantile(took[1:], 0.95))


def _inputs(model: Model, rows: Requests, side: Mapping[str, pl.Series], wanted: Flags) -> tuple[pl.DataFrame, Ints]:
    """The frame, and the row at which each of its requests begins or the last one ends."""
    frame = pl.DataFrame({name: side[name] for name in model.inputs}).filter(wanted)
    return frame, np.append(np.flatnonzero(run_starts(rows.request[wanted])), len(frame))


def _score_what_it_can(model: Model, inputs: pl.DataFrame, bounds: Ints) -> Floats:
    """One bad row fails its whole batch. Taking that for a model that can score nothing would hand over the win."""
    scores, requests = np.full(len(inputs), np.nan), len(bounds) - 1

    def attempt(first: int, end: int) -> bool:
        try:
            scores[bounds[first] : bounds[end]] = model.score(inputs[bounds[first] : bounds[end]])
        except ScoringError as error:
            model.refusal = error
            return False
        return True

    probes, most_calls = (calls // (_REMOTE_DIVISOR if model.is_remote else 1) for calls in (_PROBES, _MOST_CALLS))
    # Requests are in the order of a hash, so the first ones are a fair sample.
    if attempt(0, requests) or not any(attempt(one, one + 1) for one in range(min(requests, probes))):
        return scores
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
    return scores
