"""From scored requests to their figures, for all of them together and for each variant."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from skewcheck.impact.arrays import Flags, Floats
from skewcheck.impact.metrics import Metric
from skewcheck.impact.replay import Replay, Scores
from skewcheck.impact.requests import Requests
from skewcheck.impact.resampling import Figure, point, undefined
from skewcheck.impact.selection import has_labels, select, unscored
from skewcheck.impact.split import Scope, Split, contrast, split_gap
from skewcheck.impact.tables import Tables
from skewcheck.impact.waterfall import add_split, feature_shares
from skewcheck.result.base import Interval
from skewcheck.result.impact import FeatureImpact, Impact
from skewcheck.rules.impact import ImpactRules

# Each contrast measures both sides again, so only the features that mismatch most get one.
MOST_CONTRASTS = 50


@dataclass
class Assessment:
    """An `Impact`, with what its verdict needs besides."""

    impact: Impact
    main: Metric
    failed_requests: int
    """Those that offline scored and serving did not."""
    failure_rate: float
    has_both_sides: bool = True
    matched_effect: float | None = None
    matched_interval: Interval | None = None
    incomplete_share: float = 0.0
    """Of the evaluated requests, those whose serving list lacks some offline item."""
    score_spread: float = 0.0
    """The mean distance of the offline scores from their median."""
    features: dict[str, FeatureImpact] = field(default_factory=dict)


@dataclass(frozen=True)
class Assessor:
    rules: ImpactRules
    metrics: Sequence[Metric]
    """The main one first. Either all need labels or none does."""
    replay: Replay
    variants: int
    population: Callable[[int], Figure | None]
    """The main metric on all offline requests, under a variant's model."""
    all_features_compared: bool

    @property
    def labelled(self) -> bool:
        return self.metrics[0].labelled

    def assess(self, rows: Requests, scores: Scores) -> list[Assessment]:
        """All requests together, then each variant's."""
        failed = unscored(rows, scores.offline, rows.in_offline), unscored(rows, scores.serving, rows.in_serving)
        selection = select(rows, self.rules.task, *failed, self.labelled)
        found = []
        for among in self._parts(rows):
            found.append(self._begin(rows, among, failed[1] & ~failed[0]))
            found[-1].impact.left_out = selection.left_out(rows, among)
        if selection.kept.any() and (scores.offline is not None or scores.serving is not None):
            self._measure(found, rows.where(selection.kept), scores.where(selection.kept))
        return found

    def _parts(self, rows: Requests) -> list[Flags]:
        return [np.ones(len(rows), dtype=bool), *(rows.variant == variant for variant in range(self.variants))]

    def _begin(self, rows: Requests, among: Flags, failed: Flags) -> Assessment:
        main = self.metrics[0]
        impact = Impact(
            task=self.rules.task,
            metric=main.name,
            metric_title=main.title_at(self.rules.k),
            higher_is_better=main.higher_is_better,
        )
        # Failures that fall on the few requests with a positive would vanish among all the others.
        bases = [among, among & has_labels(rows, self.rules.task)]
        rate = max(rows.count_requests(failed & base) / max(rows.count_requests(base), 1) for base in bases)
        return Assessment(impact, main, rows.count_requests(failed & among), rate)

    def _measure(self, found: list[Assessment], rows: Requests, scores: Scores) -> None:
        cases = rows.cases(self.rules, reference=scores.offline)
        scopes = [Scope(part, cases if part.all() else cases.where(part)) for part in self._parts(rows)]
        tables = Tables(self.rules.task, self.metrics, scores)
        for assessment, scope in zip(found, scopes, strict=True):
            if scope.cases.requests:
                impact, count = assessment.impact, scope.cases.requests
                impact.evaluated, impact.compared = (count, 0) if self.labelled else (0, count)
                tables.fill(impact, scope.cases, scope.rows)
                impact.segments = tables.by_segment(rows, scope.rows, cases)
                lacking = rows.count_requests(scope.rows & rows.in_offline & ~rows.in_serving)
                assessment.incomplete_share = lacking / count
        if scores.offline is None or scores.serving is None:
            return
        split_metrics = self.metrics[:1] if self.labelled else self.metrics
        players = self.replay.players(rows) if scores.model_on_serving is not None else []
        splits = split_gap(rows, scores, scopes, split_metrics, self.replay, players, self.rules.max_subsets)
        for assessment, scope, split in zip(found, scopes, splits, strict=True):
            if split.features is None and not any(flags[scope.rows].any() for flags in rows.mismatches.values()):
                split = self._without_feature_effect(split)
            if scope.cases.requests:
                add_split(assessment.impact, split, scope.cases, self.metrics[0], players)
                assessment.score_spread = _spread(scores.offline[scope.rows])
                assessment.matched_effect = point(split.matched)
                assessment.matched_interval = scope.cases.interval(split.matched)
        found[0].features = feature_shares(found[0].impact, splits[0], cases, split_metrics, players)
        if found[0].impact.attribution == "association":
            found[0].features = self._contrasts(rows, scores, scopes[0])
        if self.labelled:
            self._add_population(found, scopes, scores)

    def _without_feature_effect(self, split: Split) -> Split:
        """Where no feature mismatches, it takes no model to see that the features cost nothing."""
        return replace(split, features=split.matched * 0) if self.all_features_compared else split

    def _contrasts(self, rows: Requests, scores: Scores, scope: Scope) -> dict[str, FeatureImpact]:
        found = {}
        for name in sorted(rows.mismatches, key=lambda name: -rows.mismatches[name].sum())[:MOST_CONTRASTS]:
            figure, fewer = contrast(rows, scores, scope.cases, self.metrics[0], name)
            found[name] = FeatureImpact(contrast=point(figure), contrast_interval=fewer.interval(figure))
        return found

    def _add_population(self, found: list[Assessment], scopes: Sequence[Scope], scores: Scores) -> None:
        """Variants have a model each, so theirs is the mean of their effects, weighted by their requests."""
        assert scores.offline is not None
        effects, own_scopes = [], scopes[1:] or scopes
        for variant, scope in enumerate(own_scopes):
            whole = self.population(variant) if scope.cases.requests else None
            effects.append(undefined() if whole is None else scope.measure(self.metrics[:1], scores.offline)[0] - whole)
        sizes = np.array([scope.cases.requests for scope in own_scopes])
        pooled = np.average(np.array(effects)[sizes > 0], axis=0, weights=sizes[sizes > 0])
        for assessment, scope, effect in zip(found, scopes, [pooled, *effects], strict=False):
            assessment.impact.population_effect = point(effect)
            assessment.impact.population_interval = scope.cases.interval(effect)


def _spread(scores: Floats) -> float:
    known = scores[np.isfinite(scores)]
    # Divided first, so that the largest floats do not overflow.
    parts = known / len(known)
    return float(np.abs(parts - np.median(parts)).sum()) if len(parts) else 0.0
