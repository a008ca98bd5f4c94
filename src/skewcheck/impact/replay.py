"""Scoring the rows: as each side did, and as the model does on any mix of the two sides' features."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
import polars as pl

from skewcheck.impact.arrays import Flags, Floats
from skewcheck.impact.requests import Requests
from skewcheck.impact.swaps import Player, Swaps
from skewcheck.models import Model, ScoringError
from skewcheck.rules.features import matches

_PROBED_ROWS = 2000


@dataclass(frozen=True)
class Scores:
    """NaN off a side's list. None where there is neither a column of scores nor a model."""

    offline: Floats | None
    serving: Floats | None
    model_on_offline: Floats | None = None
    model_on_serving: Floats | None = None

    def where(self, kept: Flags) -> "Scores":
        return Scores(*(None if scores is None else scores[kept] for scores in vars(self).values()))


def group_of(feature: str, groups: Mapping[str, Sequence[str]]) -> str | None:
    named = (group for group, patterns in groups.items() if any(matches(feature, p) for p in patterns))
    return next(named, None)


@dataclass(frozen=True)
class Replay:
    models: Sequence[Model]
    """One for each variant, or none at all."""
    feature_groups: Mapping[str, Sequence[str]]

    def offline_scores(self, rows: Requests) -> Floats | None:
        if rows.offline_score is not None or not self.models:
            return rows.offline_score
        return self._score(rows, rows.offline, rows.in_offline)

    def scores(self, rows: Requests, with_serving: bool = True) -> Scores:
        logged = Scores(rows.offline_score, rows.serving_score)
        if not self.models:
            return logged
        on_offline = self._score(rows, rows.offline, rows.in_offline if logged.offline is None else rows.matched)
        offline = on_offline if logged.offline is None else logged.offline
        if not with_serving:
            return Scores(offline, logged.serving)
        same = rows.matched
        for player in self.players(rows):
            same = same & ~player.differs
        wanted = rows.in_serving if logged.serving is None else rows.matched
        on_serving = np.where(same, on_offline, self._score(rows, rows.serving, wanted & ~same))
        return Scores(offline, on_serving if logged.serving is None else logged.serving, on_offline, on_serving)

    def as_fed(self, rows: Requests, unlogged: Collection[str]) -> Requests:
        """An input that the log lacks may have reached the model all the same. The logged scores tell which."""
        if rows.serving_score is None or not (unlogged := rows.differs.keys() & set(unlogged)):
            return rows
        fed = replace(
            rows,
            serving=rows.serving | {name: rows.offline[name] for name in unlogged},
            differs={name: flags for name, flags in rows.differs.items() if name not in unlogged},
        )
        probed = rows.matched & (np.cumsum(rows.matched) <= _PROBED_ROWS)
        return max(rows, fed, key=lambda guess: self._agreement_with_log(guess, probed))

    def _agreement_with_log(self, rows: Requests, among: Flags) -> float:
        """By rank, since the log may hold margins where the model gives probabilities."""
        try:
            scores = pl.DataFrame({"model": self._score(rows, rows.serving, among), "logged": rows.serving_score})
        except ScoringError:
            return -1
        agreement = scores.drop_nans().select(pl.corr("model", "logged", method="spearman").fill_nan(None)).item()
        return -1 if agreement is None else float(agreement)

    def players(self, rows: Requests) -> list[Player]:
        """A feature plays only on the rows whose model reads it."""
        players: dict[str, Player] = {}
        for feature, differs in rows.differs.items():
            read = np.array([feature in model.inputs for model in self.models])
            if read.any() and (changes := differs & read[rows.variant]).any():
                name = group_of(feature, self.feature_groups) or feature
                known = players.get(name, Player(name, [], changes))
                players[name] = Player(name, [*known.columns, feature], known.differs | changes)
        return sorted(players.values(), key=lambda player: player.name)

    def mixes(self, rows: Requests, scores: Scores, players: Sequence[Player]) -> Callable[[int], Floats]:
        """Scores of the matched rows when a subset of the players take their serving values."""
        assert scores.model_on_offline is not None and scores.model_on_serving is not None
        parts = []
        for variant, model in enumerate(self.models):
            own = rows.matched & (rows.variant == variant)
            offline, serving = (_inputs(model, side, own) for side in (rows.offline, rows.serving))
            seen = [_as_seen_by(model, player, own) for player in players]
            ends = scores.model_on_offline[own], scores.model_on_serving[own]
            parts.append((own, Swaps(model.score, offline, serving, *ends, seen)))

        def mix(subset: int) -> Floats:
            mixed = np.full(len(rows), np.nan)
            for own, swaps in parts:
                mixed[own] = swaps.scores(subset)
            return mixed

        return mix

    def _score(self, rows: Requests, side: Mapping[str, pl.Series], wanted: Flags) -> Floats:
        scores = np.full(len(rows), np.nan)
        for variant, model in enumerate(self.models):
            own = wanted & (rows.variant == variant)
            scores[own] = model.score(_inputs(model, side, own))
        return scores


def _inputs(model: Model, side: Mapping[str, pl.Series], rows: Flags) -> pl.DataFrame:
    frame = pl.DataFrame({name: side[name] for name in model.inputs})
    return frame if rows.all() else frame.filter(rows)


def _as_seen_by(model: Model, player: Player, rows: Flags) -> Player:
    columns = [name for name in player.columns if name in model.inputs]
    return replace(player, columns=columns, differs=player.differs[rows])
