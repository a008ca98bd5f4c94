"""From scored requests to their metrics, for all of them together and for each variant, and each player's cost."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import polars as pl

from skewcheck.impact.arrays import Flags, Floats
from skewcheck.impact.attribution import (
    EvalRows,
    Mix,
    Player,
    Split,
    cells_of,
    changes_from_fixing,
    changes_where_wrong,
    contrast,
    split_gap,
)
from skewcheck.impact.bootstrap import BootstrapEstimate, point, undefined
from skewcheck.impact.eval_set import EvalSet, Scored
from skewcheck.impact.metrics import Metric, Problem
from skewcheck.impact.metrics.classification import confusion
from skewcheck.impact.metrics.ranking import rank_distribution
from skewcheck.impact.requests import Requests, has_labels, select, unscored
from skewcheck.impact.scoring import Rescorer, Scores
from skewcheck.impact.shapley import Cells
from skewcheck.result.base import Interval, as_value
from skewcheck.result.impact import FeatureImpact, Impact, LeftOut, MetricGap, PairedLead, RankShare, SegmentGap, Step
from skewcheck.rules.impact import ImpactRules

MOST_SEGMENT_VALUES = 20
# Each contrast measures both sides again, so only the players that mismatch most get one.
MOST_CONTRASTS = 50


@dataclass(frozen=True)
class Assessment:
    """An `Impact` with no words yet, and what its verdict needs besides."""

    impact: Impact
    failed_requests: int
    """Those that offline scored and serving did not."""
    failure_rate: float
    without_labels: LeftOut
    """The requests that a metric with labels cannot use."""
    matched_effect: float | None = None
    matched_interval: Interval | None = None
    incomplete_share: float = 0.0
    """Of the evaluated requests, those whose serving list lacks some offline item."""
    score_spread: float = 0.0
    """The mean distance of the offline scores from their median."""
    lead: PairedLead | None = None
    """A variant's, if it shares requests with the control."""


@dataclass(frozen=True)
class Assessor:
    rules: ImpactRules
    problem: Problem
    metrics: Sequence[Metric]
    """The main one first. Either all need labels or none does."""
    replay: Rescorer
    players: Sequence[Player]
    variants: int
    control: int | None
    population: Callable[[int], BootstrapEstimate | None]
    """The main metric on all offline requests, under a variant's model."""
    all_features_compared: bool

    @property
    def labelled(self) -> bool:
        return self.metrics[0].labelled

    def assess(self, rows: Requests, scores: Scores) -> tuple[list[Assessment], dict[str, FeatureImpact]]:
        """Returns the assessments of all requests together and then of each variant, and each player's cost."""
        failed = unscored(rows, scores.offline, rows.in_offline), unscored(rows, scores.serving, rows.in_serving)
        selection = select(rows, self.rules.task, *failed, self.labelled)
        found = [
            self._begin(rows, among, failed[1] & ~failed[0], selection.left_out(rows, among))
            for among in self._parts(rows)
        ]
        has_both = scores.offline is not None and scores.serving is not None
        modelled = has_both and scores.model_on_offline is not None and scores.model_on_serving is not None
        cells = cells_of(self.players, self.replay.differences(rows) if modelled else rows.mismatches, rows)
        kept, mix = selection.kept, None
        costs: dict[str, FeatureImpact] = {}
        if kept.any() and (scores.offline is not None or scores.serving is not None):
            own, own_scores, own_cells = rows.where(kept), scores.where(kept), _within(cells, kept)
            mix = self.replay.mixes(own, own_scores, list(own_cells.values())) if modelled else None
            found, costs = self._measure(found, own, own_scores, own_cells, mix)
        if has_both and len(rows):
            for name, changes in self._changes(rows, scores, cells, modelled, kept, mix).items():
                costs[name] = costs.get(name, FeatureImpact()).model_copy(update=changes)
        return found, costs

    def _parts(self, rows: Requests) -> list[Flags]:
        return [np.ones(len(rows), dtype=bool), *(rows.variant == variant for variant in range(self.variants))]

    def _begin(self, rows: Requests, among: Flags, failed: Flags, left_out: LeftOut) -> Assessment:
        main, task = self.metrics[0], self.rules.task
        impact = Impact(
            task=task,
            metric=main.name,
            metric_title=main.title_at(self.rules.k),
            higher_is_better=main.higher_is_better,
            left_out=left_out,
        )
        # Failures that fall on the few requests with a positive would vanish among all the others.
        bases = [among, among & has_labels(rows, task)]
        rate = max(rows.count_requests(failed & base) / max(rows.count_requests(base), 1) for base in bases)
        without_labels = select(rows, task, *np.zeros((2, len(rows)), dtype=bool)).left_out(rows, among)
        return Assessment(impact, rows.count_requests(failed & among), rate, without_labels)

    def _measure(
        self, begun: Sequence[Assessment], rows: Requests, scores: Scores, cells: Mapping[str, Cells], mix: Mix | None
    ) -> tuple[list[Assessment], dict[str, FeatureImpact]]:
        cases = rows.cases(self.rules, reference=scores.offline)
        scopes = [EvalRows(part, cases if part.all() else cases.where(part)) for part in self._parts(rows)]
        found = [self._with_tables(one, rows, scores, cases, scope) for one, scope in zip(begun, scopes, strict=True)]
        metrics, every = self.metrics[:1] if self.labelled else self.metrics, list(scopes)
        pairs, splits = self._pair_with_control(rows, cases, every), []
        if scores.offline is not None and scores.serving is not None:
            splits = split_gap(rows, scores, every, metrics, mix, list(cells.values()), self.rules.max_subsets)
        for at, (own, control) in pairs.items():
            steps = self._waterfall(splits[own].less(splits[control]), cells).get("steps", []) if splits else []
            found[at] = replace(found[at], lead=_lead(metrics[0], scores, every[own], every[control], steps))
        if scores.offline is None or scores.serving is None:
            return found, {}
        populations = self._population_effects(scopes, scores.offline) if self.labelled else [undefined()] * len(scopes)
        for at, (scope, split, population) in enumerate(zip(scopes, splits[: len(scopes)], populations, strict=True)):
            if not scope.cases.requests:
                continue
            is_clean = not any(flags[scope.rows].any() for flags in rows.mismatches.values())
            if split.features is None and is_clean and self.all_features_compared:
                # It takes no model to see that the features cost nothing.
                split = replace(split, features=split.matched * 0)
            outside = {"population_effect": point(population), "population_interval": scope.cases.interval(population)}
            found[at] = replace(
                found[at],
                impact=found[at].impact.model_copy(update=self._waterfall(split, cells) | outside),
                matched_effect=point(split.matched),
                matched_interval=scope.cases.interval(split.matched),
                score_spread=_spread(scores.offline[scope.rows]),
            )
        if found[0].impact.attribution != "association":
            return found, _shares(found[0].impact, splits[0], metrics, list(cells))
        commonest = sorted(cells, key=lambda name: -sum(flags.sum() for flags in cells[name].values()))
        return found, {
            name: contrast(rows, scores, cases, metrics[0], cells[name]) for name in commonest[:MOST_CONTRASTS]
        }

    def _pair_with_control(self, rows: Requests, cases: EvalSet, scopes: list[EvalRows]) -> dict[int, tuple[int, int]]:
        """Returns, by a variant's place in `scopes`, where its own and the control's rows for the same requests are.

        It appends those that `scopes` lacks.
        """

        def place(wanted: Flags) -> int:
            if not any(np.array_equal(wanted, scope.rows) for scope in scopes):
                scopes.append(EvalRows(wanted, cases.where(wanted)))
            return next(at for at, scope in enumerate(scopes) if np.array_equal(wanted, scope.rows))

        if self.control is None or not self.labelled:
            return {}
        control, pairs = rows.variant == self.control, {}
        for variant in (variant for variant in range(self.variants) if variant != self.control):
            own = rows.variant == variant
            if (shared := np.isin(rows.origin, rows.origin[own]) & np.isin(rows.origin, rows.origin[control])).any():
                pairs[1 + variant] = place(own & shared), place(control & shared)
        return pairs

    def _with_tables(
        self, begun: Assessment, rows: Requests, scores: Scores, cases: EvalSet, scope: EvalRows
    ) -> Assessment:
        if not (count := scope.cases.distinct_requests):
            return begun
        tables = self._tables(scores, scope) | {"segments": self._segments(rows, scores, cases, scope.rows)}
        impact = begun.impact.model_copy(update=tables | {"evaluated" if self.labelled else "compared": count})
        lacking = rows.count_requests(scope.rows & rows.in_offline & ~rows.in_serving)
        return replace(begun, impact=impact, incomplete_share=lacking / count)

    def _tables(self, scores: Scores, scope: EvalRows) -> dict[str, Any]:
        """Returns the fields that an `Impact` and a `SegmentGap` share."""
        cases = scope.cases
        offline, replay = (None if s is None else scope.scored(s) for s in (scores.offline, scores.serving))
        tables: dict[str, Any] = {"metrics": {m.name: _gap(m, cases, offline, replay) for m in self.metrics}}
        if self.labelled and self.problem == "ranking":
            tables["ranks"] = _rank_shares(offline, replay)
        # A row that several variants scored has no one decision.
        if self.labelled and self.problem == "classification" and not cases.strata:
            with_gain = any(metric.unit == "gain" for metric in self.metrics)
            sides = {"offline": offline, "replay": replay}
            tables["confusion"] = {name: confusion(scored, with_gain) for name, scored in sides.items() if scored}
        return tables

    def _segments(self, rows: Requests, scores: Scores, cases: EvalSet, among: Flags) -> list[SegmentGap]:
        """Returns the tables of each segment's commonest values. `cases` are those of all `rows`."""
        chosen, gaps = rows.representatives(), []
        for name, column in rows.segments.items():
            values = column.gather(chosen).alias("value")
            counts = values.filter(among[chosen]).value_counts().sort("count", "value", descending=[True, False])
            for value in counts["value"].head(MOST_SEGMENT_VALUES).to_list():
                inside = among & values.eq_missing(pl.Series([value], dtype=values.dtype)).to_numpy()[rows.request]
                tables = self._tables(scores, EvalRows(inside, cases.where(inside)))
                gaps.append(SegmentGap(where={name: as_value(value)}, evaluated=rows.count_requests(inside), **tables))
        return gaps

    def _waterfall(self, split: Split, cells: Mapping[str, Cells]) -> dict[str, Any]:
        """Returns the fields of an `Impact` that lead from the offline figure to the replayed one."""
        if point(split.gap) is None:
            return {}
        parts = {"candidate": split.gap - split.matched}
        steps = split.step(parts["candidate"], kind="candidates") if self.problem == "ranking" else []
        fields: dict[str, Any] = {}
        if split.features is None:
            fields = {"attribution": "association", "steps": [*split.step(split.matched, kind="unsplit"), *steps]}
        else:
            parts |= {"feature": split.features, "model": split.matched - split.features}
            by_player = split.player_steps(cells, self.metrics[0])
            fields["steps"] = [*by_player, *steps, *split.step(parts["model"], kind="model")]
            if split.shares:
                fields["attribution"] = "exact" if split.shares.error is None else "sampled"
        for name, part in parts.items():
            fields[f"{name}_effect"], fields[f"{name}_interval"] = split.estimate(part)
        return fields

    def _population_effects(self, scopes: Sequence[EvalRows], offline: Floats) -> list[BootstrapEstimate]:
        """Returns one for each scope. Variants have a model each, so the pool's is the weighted mean of theirs."""
        effects, own_scopes = [], scopes[1:] or scopes
        for variant, scope in enumerate(own_scopes):
            whole = self.population(variant) if scope.cases.requests else None
            effects.append(undefined() if whole is None else scope.measure(self.metrics[:1], offline)[0] - whole)
        sizes = np.array([scope.cases.requests for scope in own_scopes])
        pooled = np.average(np.array(effects)[sizes > 0], axis=0, weights=sizes[sizes > 0])
        return [pooled, *effects][: len(scopes)]

    def _changes(
        self, rows: Requests, scores: Scores, cells: Mapping[str, Cells], modelled: bool, kept: Flags, mix: Mix | None
    ) -> dict[str, dict[str, float | None]]:
        """Returns what needs no labels, on every request. `mix` already knows the scores of the `kept` rows."""
        if not cells:
            return {}
        if modelled:
            totals = np.zeros((len(cells), 2))
            if mix:
                totals += changes_from_fixing(rows.where(kept), self.rules, mix, len(cells))
            if not kept.all():
                rest, players = rows.where(~kept), list(_within(cells, ~kept).values())
                # With over two players on a row, most of its mixes are never asked for here.
                rest_mix = self.replay.mixes(rest, scores.where(~kept), players, most_tabled=2)
                totals += changes_from_fixing(rest, self.rules, rest_mix, len(cells))
        else:
            totals = changes_where_wrong(rows, self.rules, scores, list(cells.values()))
        requests, matched = max(rows.count_requests(rows.matched), 1), max(int(rows.matched.sum()), 1)
        has_scale = self.problem != "predicted_class"
        return {
            name: {"changed": changed / requests, "score_change": moved / matched if has_scale else None}
            for name, (changed, moved) in zip(cells, totals.tolist(), strict=True)
        }


def _lead(main: Metric, scores: Scores, own: EvalRows, control: EvalRows, steps: Sequence[Step]) -> PairedLead:
    offline, replay = (
        undefined() if side is None else (own.measure([main], side) - control.measure([main], side))[0]
        for side in (scores.offline, scores.serving)
    )
    return PairedLead(
        paired=own.cases.requests,
        offline_lead=point(offline),
        offline_interval=own.cases.interval(offline),
        replay_lead=point(replay),
        replay_interval=own.cases.interval(replay),
        steps=[step for step in steps if step.effect],
    )


def _within(cells: Mapping[str, Cells], kept: Flags) -> dict[str, Cells]:
    return {player: {name: flags[kept] for name, flags in own.items()} for player, own in cells.items()}


def _shares(impact: Impact, split: Split, metrics: Sequence[Metric], players: list[str]) -> dict[str, FeatureImpact]:
    """`metrics` are those that were split, the main one first."""
    found = {}
    for step in impact.steps:
        if step.kind == "feature" and split.shares:
            others = zip(metrics[1:], split.shares.values[players.index(step.name), 1:], strict=True)
            found[step.name] = FeatureImpact(
                **step.model_dump(exclude={"kind", "name", "root", "features"}),
                other_effects={m.name: effect for m, part in others if (effect := point(part)) is not None},
            )
    return found


def _gap(metric: Metric, cases: EvalSet, *sides: Scored | None) -> MetricGap:
    offline, replay = (undefined() if side is None else metric.measure(side) for side in sides)
    return MetricGap(
        title=metric.title_at(cases.k),
        higher_is_better=metric.higher_is_better,
        offline=point(offline),
        replay=point(replay),
        gap=point(replay - offline),
        interval=cases.interval(replay - offline),
    )


def _rank_shares(*sides: Scored | None) -> list[RankShare]:
    offline, replay = ({} if side is None else rank_distribution(side) for side in sides)
    shares = [RankShare(ranks=name, offline=offline.get(name), replay=replay.get(name)) for name in offline | replay]
    return [share for share in shares if share.ranks != "not listed" or share.offline or share.replay]


def _spread(scores: Floats) -> float:
    known = scores[np.isfinite(scores)]
    # Divided first, so that the largest floats do not overflow.
    parts = known / len(known)
    return float(np.abs(parts - np.median(parts)).sum()) if len(parts) else 0.0
