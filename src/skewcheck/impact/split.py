"""Dividing the gap among candidates, features and the rest."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from skewcheck.impact.arrays import Flags, Floats
from skewcheck.impact.cases import Cases
from skewcheck.impact.metrics import Metric
from skewcheck.impact.replay import Replay, Scores
from skewcheck.impact.requests import Requests
from skewcheck.impact.resampling import Figure
from skewcheck.impact.shapley import Shares, shapley
from skewcheck.impact.swaps import Player


@dataclass(frozen=True)
class Scope:
    """All the evaluated requests, or one variant's."""

    rows: Flags
    cases: Cases

    def measure(self, metrics: Sequence[Metric], scores: Floats) -> Floats:
        """A figure per metric."""
        scored = self.cases.scored(scores[self.rows])
        return np.array([metric.measure(scored) for metric in metrics])


@dataclass(frozen=True)
class Split:
    """Of the main metric."""

    gap: Figure
    matched: Figure
    """The gap on the items that both sides rank. The rest of `gap` is due to the candidates."""
    features: Figure | None = None
    """What swapping all features does to the model's metric. The rest of `matched` is due to the model."""
    shares: Shares | None = None
    """By player, then by metric."""


def split_gap(
    rows: Requests,
    scores: Scores,
    scopes: Sequence[Scope],
    metrics: Sequence[Metric],
    replay: Replay,
    players: Sequence[Player],
    max_subsets: int,
) -> list[Split]:
    """One per scope, from a single walk over the subsets."""
    assert scores.offline is not None and scores.serving is not None
    ends = scores.serving, scores.offline

    def measure(values: Floats) -> Floats:
        return np.array([scope.measure(metrics, values) for scope in scopes])

    gap = matched = measure(scores.serving) - measure(scores.offline)
    shared = rows.matched & ~_dropped(scores.offline, scores.model_on_offline)
    shared &= ~_dropped(scores.serving, scores.model_on_serving)
    if not shared.all():
        offline, serving = (measure(np.where(shared, s, np.nan)) for s in (scores.offline, scores.serving))
        matched = serving - offline
    splits = [Split(gap[place, 0], matched[place, 0]) for place in range(len(scopes))]
    if scores.model_on_serving is None:
        return splits

    mix, everyone = replay.mixes(rows, scores, players), (1 << len(players)) - 1

    def game(subset: int) -> Floats:
        mixed = mix(subset)
        # Every mix must be measured on the same rows: one that the model refuses keeps the nearer side's score.
        refused = np.isnan(mixed) & rows.matched
        if refused.any():
            served = np.zeros(len(rows), dtype=bool)
            for place, player in enumerate(players):
                served |= player.differs & bool(subset >> place & 1)
            mixed = np.where(refused, np.where(served, *ends), mixed)
        return measure(np.where(shared, mixed, np.nan))

    shares = shapley(game, len(players), max_subsets)
    features = game(everyone) - game(0)
    return [
        replace(split, features=features[place, 0], shares=shares.part(place)) for place, split in enumerate(splits)
    ]


def _dropped(scores: Floats, modelled: Floats | None) -> Flags:
    """Items left unscored for no fault of their features. They shorten a list, as lost candidates do."""
    return np.isnan(scores) if modelled is None else np.isnan(scores) & ~np.isnan(modelled)


def contrast(rows: Requests, scores: Scores, cases: Cases, metric: Metric, feature: str) -> tuple[Figure, Cases]:
    """The gap where a feature mismatches less the gap elsewhere, and the smaller of those two sets."""
    assert scores.offline is not None and scores.serving is not None
    touched = rows.any_in_request(rows.mismatches[feature])
    parts = [Scope(flags, cases.where(flags)) for flags in (touched, ~touched)]
    inside, outside = (p.measure([metric], scores.serving) - p.measure([metric], scores.offline) for p in parts)
    return (inside - outside)[0], min((part.cases for part in parts), key=lambda part: part.requests)
