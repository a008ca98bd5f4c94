"""The impact step: read a date's requests, score them, and measure what the skew costs. It judges nothing."""

import datetime as dt
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Literal

import numpy as np

from skewcheck.common.errors import SkewcheckError
from skewcheck.common.text import listed
from skewcheck.common.user_code import UserCodeError
from skewcheck.compare.comparison import Comparison
from skewcheck.compare.step import compare
from skewcheck.impact.arrays import Floats, choose, is_missing
from skewcheck.impact.assess import Assessment, Assessor
from skewcheck.impact.attribution import Player, affordable_draw, all_players, cells_of, check_groups
from skewcheck.impact.bootstrap import BootstrapEstimate
from skewcheck.impact.classes import Classes
from skewcheck.impact.fetch import RequestReader
from skewcheck.impact.labels import LabelTable, days_of
from skewcheck.impact.logged_scores import ScoreComparison, compare_scores
from skewcheck.impact.metrics import REGISTER, Metric, Problem, metrics_for
from skewcheck.impact.requests import Requests, has_labels, unscored
from skewcheck.impact.scoring import Models, Rescorer, Scores, bind
from skewcheck.impact.sides import all_offline_requests, shared_requests
from skewcheck.join.rows import ROW
from skewcheck.models import ScoringError
from skewcheck.result.feature import Subset
from skewcheck.result.impact import FeatureImpact
from skewcheck.result.model import Input
from skewcheck.rules.model import Rules
from skewcheck.rules.sensitivity import Sensitivity

MOST_VARIANTS = 20
_DEFAULT_SEGMENTS, _SEGMENT_VALUES = 4, 12
# Fewer scores than this may all be 0 or 1 by chance.
_FEWEST_CLASS_LABELS = 20

# Why the two sides cannot be set against each other.
NoGap = Literal["only_positives", "unknown_inputs", "offline_unscored", "serving_unscored"]


@dataclass(frozen=True)
class ImpactMeasurements:
    """What was measured on one date's requests."""

    date: dt.date
    main: Metric
    pooled: Assessment
    variants: Mapping[str, Assessment]
    control: int | None
    """Its place among the `variants`."""
    lacks_control: bool
    """Whether `impact.control` names a variant that was not measured."""
    roots: Mapping[str, str]
    """By player, for those that are faults."""
    players: Mapping[str, FeatureImpact]
    features: Mapping[str, FeatureImpact]
    """Each feature has its player's whole cost."""
    subsets: Mapping[str, Sequence[Subset]]
    """Each feature's mismatches on the positive rows of a table of labels."""
    inputs: Sequence[Input]
    sample: float | None
    """The share of requests that was measured, if not all were."""
    has_model: bool
    no_gap: NoGap | None
    unknown_inputs: Sequence[str]
    """Those that a model reads and neither side has."""
    refusal: UserCodeError | None
    """Why the model cannot score the serving features."""
    models_giving_labels: Sequence[str]
    unmodelled_variants: Sequence[str]
    has_nonzero_label: bool
    unread_label_days: Sequence[dt.date]
    score: ScoreComparison | None
    """The logged scores against the expected ones. None where those are unknown, and on a matured date."""
    matured: "ImpactMeasurements | Unmeasured | None" = None
    """The earlier date whose labels have just become complete."""


@dataclass(frozen=True)
class Unmeasured:
    date: dt.date
    error: SkewcheckError


def measure_impact(
    comparison: Comparison,
    rules: Rules,
    models: Models,
    now: dt.datetime,
    private: Sensitivity,
    players: Sequence[Player] = (),
) -> ImpactMeasurements:
    """`rules` still hold `{date}`. Skewed features that are in none of the `players` play alone or in their group."""
    assert rules.impact
    if rules.impact.score is None and rules.impact.model is None and not rules.impact.models:
        raise SkewcheckError("`impact` needs `score` (a column of scores), `model`, or both.")
    if not comparison.key:
        raise SkewcheckError("`impact` measures both sides on the same requests, so it needs `key`.")
    measured = _Day(comparison, rules, models, now, private).measure(players)
    if (date := _matured_date(rules)) is None:
        return measured
    try:
        earlier = compare(comparison.for_date(date))
        if not earlier.matched_rows or not earlier.columns.features:
            raise SkewcheckError("Its two sides have nothing to compare.")
        return replace(measured, matured=_Day(earlier, rules, models, now, private).measure(players, with_score=False))
    except SkewcheckError as error:
        return replace(measured, matured=Unmeasured(date, error))


def score_rows(
    comparison: Comparison, rules: Rules, models: Models, now: dt.datetime, private: Sensitivity, chosen: str
) -> tuple[Requests, Scores]:
    """Returns the rows whose `ROW` is in the table `chosen`, in ranking with their whole lists, and their scores."""
    day = _Day(comparison, rules, models, now, private)
    sides = shared_requests(comparison, day.rules)
    assert sides.serving
    by, both = sides.request if day.rules.task == "ranking" else [ROW], (sides.offline, sides.serving)
    found = (f"select * from {side.having_key_in(chosen, [ROW]).select(by)} t" for side in both)
    wanted = comparison.engine.store(" union ".join(found), "lists")
    offline, serving = (side.having_key_in(wanted, by) for side in both)
    rows = day.reader.fetch(replace(sides, offline=offline, serving=serving))
    on_offline = day.replay.on_offline(rows)
    return rows, Scores.of(rows, on_offline, day.replay.on_serving(rows, on_offline))


def _matured_date(rules: Rules) -> dt.date | None:
    """Returns None where the rules read the same rows on any date, so that the run has seen them already."""
    labels, period = rules.impact and rules.impact.labels, rules.period
    by_period = period is not None and not (period.start or period.end)
    if not (labels and labels.delay and (by_period or "{date}" in rules.serving.model_dump_json())):
        return None
    return rules.date - dt.timedelta(days=days_of(labels.delay))


class _Day:
    """Measures one date."""

    def __init__(
        self, comparison: Comparison, undated: Rules, models: Models, now: dt.datetime, private: Sensitivity
    ) -> None:
        assert comparison.rules.impact
        self.comparison, self.rules, self.private = comparison, comparison.rules.impact, private
        check_groups(self.rules.feature_groups, comparison.names)
        self.variants, self.unmodelled_variants = _find_variants(comparison, models, private)
        self.control = _find_control(comparison.rules, self.variants)
        loaded = [models.of_variant(name) for name in self.variants] or [models.default]
        self.models = [bind(model, comparison) for model in loaded if model]
        inputs = list(dict.fromkeys(name for model in self.models for name in model.inputs))
        # Scores made up for want of an input that neither side has would be of no known model.
        self.unknown_inputs = [name for name in inputs if name not in comparison.types]
        self.replay = Rescorer([] if self.unknown_inputs else self.models)
        labels, segments = LabelTable.load(comparison, undated, now), _segment_columns(comparison, private)
        inputs = inputs if self.replay.models else []
        self.reader = RequestReader(comparison, self.rules, now, labels, inputs, segments, self.variants)

    def measure(self, given: Sequence[Player], with_score: bool = True) -> ImpactMeasurements:
        fetched, self.share, players = self._sample(given)
        # If the model refuses the offline inputs too, the rules are wrong and not serving: that is an error.
        on_offline, refusal = self.replay.on_offline(fetched), None
        self._check_offline_scores(fetched, on_offline)
        try:
            on_serving = self.replay.on_serving(fetched, on_offline)
        except ScoringError as error:
            on_serving, refusal = None, error
        self.classes = self._find_classes(on_offline, fetched.offline_score, fetched.serving_score)
        rows, problem = self.classes.read(fetched), self.classes.problem(fetched)
        metrics, scores = self._choose_metrics(rows, problem), Scores.of(rows, on_offline, on_serving)
        try:
            assessments, costs = self._assess(rows, scores, problem, metrics, players)
        except ScoringError as error:
            scores, refusal = Scores.of(rows, on_offline, None), error
            assessments, costs = self._assess(rows, scores, problem, metrics, players)
        labels, files = self.reader.labels, {file.location: file for model in self.models for file in model.files}
        by_player = self._with_harmless(costs, players, assessments[0], rows)
        return ImpactMeasurements(
            date=self.comparison.rules.date,
            main=metrics[0],
            pooled=assessments[0],
            variants=dict(zip(self.variants, assessments[1:], strict=True)),
            control=self.control,
            lacks_control=self.rules.control is not None and self.control is None,
            roots={player.name: player.features[0] for player in given},
            players={player.name: by_player[player.name] for player in players if player.name in by_player},
            features=self._by_feature(by_player, players),
            subsets=positive_subsets(rows, problem) if labels else {},
            inputs=[*(labels.inputs if labels else []), *files.values()],
            sample=self.share if self.share < 1 else None,
            has_model=bool(self.models),
            no_gap=self._no_gap(rows, scores, problem),
            unknown_inputs=self.unknown_inputs,
            refusal=refusal,
            models_giving_labels=self._models_giving_labels(rows, on_offline),
            unmodelled_variants=self.unmodelled_variants,
            has_nonzero_label=bool(np.nan_to_num(rows.label).any()),
            unread_label_days=labels.unread_days if labels else (),
            score=self._compare_scores(rows, scores, problem) if with_score else None,
        )

    def _sample(self, given: Sequence[Player]) -> tuple[Requests, float, list[Player]]:
        """Returns the requests that fit in `max_rows` and `max_scorings`, their share of all, and the players."""
        sides = shared_requests(self.comparison, self.rules).sampled(self.comparison, self.reader.room())
        rows = self.reader.fetch(sides)
        rows = rows.where(rows.variant >= 0)
        players = all_players(given, rows, self.rules.feature_groups)
        cells = list(cells_of(players, self.replay.differences(rows), rows).values())
        if not self.replay.models or (limit := affordable_draw(rows, cells, self.rules)) is None:
            return rows, sides.sampler.share, players
        return rows.where(rows.draw < limit), limit, players

    def _compare_scores(self, rows: Requests, scores: Scores, problem: Problem) -> ScoreComparison | None:
        comparison, name = self.comparison, self.rules.score
        if rows.serving_score is None or name in comparison.features or comparison.rules.ignores(str(name)):
            return None
        # What serving fed the model in place of a feature that it does not log is unknown.
        unlogged = {n for n, why in comparison.columns.uncompared.items() if why.kind != "not_in_offline"}
        if self.models:
            expected = None if unlogged.intersection(self.reader.inputs) else scores.model_on_serving
        else:
            expected = None if unlogged or scores.offline is None else choose(~rows.any_differs, scores.offline)
        if expected is None:
            return None
        class_names = self.classes.spelt() if problem == "predicted_class" else []
        return compare_scores(comparison, rows, expected, class_names, self.private)

    def _find_classes(self, *scores: Floats | None) -> Classes:
        found = [Classes.of(self.rules, model, *scores) for model in self.replay.models]
        classes, *others = found or [Classes.of(self.rules, None, *scores)]
        if any(other.names != classes.names for other in others):
            raise SkewcheckError("The models in `impact.models` must have the same classes, in the same order.")
        return classes

    def _choose_metrics(self, rows: Requests, problem: Problem) -> list[Metric]:
        """Returns the main one first. One in the unit of a sensitive column is there only if the rules ask for it."""
        rules = self.rules
        hidden = [unit for unit, names in rules.columns_by_unit().items() if any(map(self.private.hides, names))]
        chosen = REGISTER.get(rules.metric) if isinstance(rules.metric, str) else None
        labelled = bool(has_labels(rows, rules.task).any()) and (chosen is None or chosen.labelled)
        metrics = metrics_for(rules, problem, labelled, self.private.shows_everything)
        return [metric for metric in metrics if metric.unit not in hidden or metric.name == rules.metric]

    def _assess(
        self, rows: Requests, scores: Scores, problem: Problem, metrics: list[Metric], players: Sequence[Player]
    ) -> tuple[list[Assessment], dict[str, FeatureImpact]]:
        columns, no_gap = self.comparison.columns, self._no_gap(rows, scores, problem)
        if no_gap == "only_positives":
            # Outside ranking only matched rows are held, and they are as one-sided as offline is.
            scores = Scores(None, scores.serving if problem == "ranking" else None)
            rows = replace(rows, label=np.nan_to_num(rows.label))
        if no_gap and not metrics[0].labelled:
            scores = Scores(None, None)
        assessor = Assessor(
            self.rules,
            problem,
            metrics,
            self.replay,
            players,
            len(self.variants),
            self.control,
            lambda variant: self._on_population(rows, scores, variant, metrics[0]),
            all_features_compared=not (columns.absent or columns.uncompared or self.models),
        )
        return assessor.assess(rows, scores)

    def _no_gap(self, rows: Requests, scores: Scores, problem: Problem) -> NoGap | None:
        if holds_only_positives(self.comparison, rows, problem):
            return "only_positives"
        if scores.offline is not None and scores.serving is not None:
            return None
        if self.unknown_inputs:
            return "unknown_inputs"
        return "offline_unscored" if scores.offline is None else "serving_unscored"

    def _with_harmless(
        self, costs: Mapping[str, FeatureImpact], players: Sequence[Player], pooled: Assessment, rows: Requests
    ) -> dict[str, FeatureImpact]:
        """Returns a cost for every player, and for every feature that is in none."""
        taken, inputs = {name for player in players for name in player.features}, set(self.reader.inputs)
        members = {name: [name] for name in self.comparison.features if name not in taken}
        found = {}
        for name, features in (members | {player.name: list(player.features) for player in players}).items():
            cost = costs.get(name)
            # With no part in the split it costs nothing, unless it is what kept requests from being scored.
            suspect = pooled.failed_requests and rows.differs.keys() & set(features)
            if pooled.impact.feature_effect is not None and not (cost and cost.effect is not None):
                cost = cost or FeatureImpact(changed=0, score_change=0)
                cost = cost.model_copy(update={"effect": 0.0, "fix_gain": 0.0})
            if cost and suspect and not cost.effect:
                cost = FeatureImpact(changed=cost.changed, score_change=cost.score_change)
            if inputs:
                cost = (cost or FeatureImpact()).model_copy(update={"read_by_model": not inputs.isdisjoint(features)})
            if cost:
                found[name] = cost
        return found

    def _by_feature(self, costs: Mapping[str, FeatureImpact], players: Sequence[Player]) -> dict[str, FeatureImpact]:
        found = {name: costs[name] for name in self.comparison.features if name in costs}
        for player in players:
            if cost := costs.get(player.name):
                group = None if list(player.features) == [player.name] else player.name
                found |= dict.fromkeys(player.features, cost.model_copy(update={"group": group}))
        return found

    def _check_offline_scores(self, rows: Requests, modelled: Floats | None) -> None:
        for variant, model in enumerate(self.replay.models):
            assert modelled is not None
            own = modelled[rows.matched & (rows.variant == variant)]
            if model.refusal and len(own) and is_missing(own).all():
                raise UserCodeError(f"{model.refusal} It refuses every offline row.", model.refusal.quote)

    def _models_giving_labels(self, rows: Requests, modelled: Floats | None) -> list[str]:
        if modelled is None or modelled.ndim == 2 or self.rules.task == "regression":
            return []
        known = rows.matched & ~np.isnan(modelled)
        scores = ((model, modelled[known & (rows.variant == at)]) for at, model in enumerate(self.models))
        return [m.name for m, own in scores if len(own) >= _FEWEST_CLASS_LABELS and np.isin(own, (0, 1)).all()]

    @cached_property
    def _population(self) -> Requests | None:
        """All offline requests; None if some of them cannot be measured."""
        comparison, rules = self.comparison, self.rules
        sides = all_offline_requests(comparison, rules)
        if sides is None or not (rules.labels or rules.label in sides.offline.types):
            return None
        reader = replace(self.reader, segments=())
        label_key = reader.labels.key if reader.labels else {}
        if rules.score in sides.offline.types:
            reader = replace(reader, inputs=())
        if not all(name in sides.offline.types for name in [*reader.inputs, *label_key]):
            return None
        return self.classes.read(reader.fetch(sides.sampled(comparison, reader.room(), at_most=self.share)))

    def _on_population(self, rows: Requests, scores: Scores, variant: int, main: Metric) -> BootstrapEstimate | None:
        offline = scores.offline
        if self.variants or self.comparison.offline.counts.unmatched > (rows.in_offline & ~rows.in_serving).sum():
            if self._population is None:
                return None
            rows = self._population
            if self.comparison.rules.variant in self.comparison.aligned.offline.types:
                rows = rows.where(rows.variant == variant)
            rows = replace(rows, variant=np.full(len(rows), variant))
            rows = rows.where(has_labels(rows, self.rules.task))
            offline = self.replay.on_offline(rows) if rows.offline_score is None else rows.offline_score
        if offline is None:
            return None
        kept = has_labels(rows, self.rules.task) & ~unscored(rows, offline, rows.in_offline)
        return main.measure(rows.cases(self.rules).where(kept).scored(offline[kept]))


def _find_variants(comparison: Comparison, models: Models, private: Sensitivity) -> tuple[list[str], list[str]]:
    """Returns the logged variants that can be measured, and those that `models` has no model for."""
    if (column := comparison.rules.variant) is None:
        if models.by_variant:
            raise SkewcheckError("`impact.models` needs `variant`, the column that says which model scored a row.")
        return [], []
    served = comparison.serving.matched.select([column])
    found = comparison.engine.fetch(f"select distinct * from {served} t limit {MOST_VARIANTS + 1}").to_series()
    if len(found) > MOST_VARIANTS:
        raise SkewcheckError(
            f"`variant` names {column}, which has over {MOST_VARIANTS} values: too many to measure each. "
            "Keep those that matter with `serving.where`."
        )
    lacking = sorted(name for name in found if models.by_variant and not models.of_variant(name))
    if len(lacking) == len(found):
        names = "" if private.hides(column) else f": {listed(lacking)}"
        raise SkewcheckError(f"`impact.models` has no model for any of the logged variants{names}.")
    return sorted(name for name in found if name not in lacking), lacking


def _find_control(rules: Rules, variants: Sequence[str]) -> int | None:
    """Returns the place of the variant that the others are set against."""
    assert rules.impact
    named = rules.impact.control or (rules.experiment and rules.experiment.control)
    choices = [named] if named else ["control", *rules.impact.models, *variants]
    return next((variants.index(name) for name in choices if name in variants), None)


def _segment_columns(comparison: Comparison, private: Sensitivity) -> list[str]:
    """Returns those declared, or else a few of the sound columns with few values. Never a sensitive one."""
    rules, sample, types = comparison.rules, comparison.sample, comparison.types
    if rules.impact and any(map(private.hides, rules.impact.roles())):
        return []  # A small segment's figures would give its labels or amounts away.
    if rules.segments:
        return [name for name in rules.segments if not private.hides(name) and not types[name].nested]
    few_valued = (
        name
        for name in [*comparison.columns.context, *comparison.columns.features]
        if types[name].kind == "text"
        and name not in comparison.evidence
        and not private.hides(name)
        and 2 <= sample.column(name).n_unique() <= min(_SEGMENT_VALUES, sample.uniform // 10)
    )
    return list(few_valued)[:_DEFAULT_SEGMENTS] if private.shows_examples else []


def positive_subsets(rows: Requests, problem: Problem) -> dict[str, list[Subset]]:
    """Returns each skewed feature's mismatches on the positive rows. The comparison counts a side's own labels."""
    if problem not in ("ranking", "classification") or not (positive := rows.matched & (rows.label > 0)).any():
        return {}
    return {
        name: [Subset(kind="positive_label", mismatches=int(wrong[positive].sum()), rows=int(positive.sum()))]
        for name, wrong in rows.mismatches.items()
    }


def holds_only_positives(comparison: Comparison, rows: Requests, problem: Problem) -> bool:
    labels = rows.label[rows.in_offline]
    if problem not in ("ranking", "classification") or not (labels > 0).all():
        return False
    if problem == "ranking":
        # Whole lists of ratings from 1 to 5 are all positive too, but then serving has few other items.
        others = int((rows.in_serving & ~rows.in_offline).sum())
        return others > (len(labels) // 2 if len(np.unique(labels)) > 1 else 0)
    return comparison.serving.counts.unmatched > 0
