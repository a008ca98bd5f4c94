"""One date's measurement: read the requests, score them, assess them."""

import datetime as dt
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from skewcheck.common.text import listed
from skewcheck.common.user_code import UserCodeError
from skewcheck.compare.comparison import Comparison
from skewcheck.impact import plan
from skewcheck.impact.assess import Assessment, Assessor
from skewcheck.impact.fetch import RequestReader
from skewcheck.impact.labels import LabelTable
from skewcheck.impact.metrics import REGISTER, Metric
from skewcheck.impact.replay import Replay, Scores
from skewcheck.impact.requests import Requests
from skewcheck.impact.resampling import Figure
from skewcheck.impact.selection import has_labels, select, unscored
from skewcheck.impact.sentences import notes, summarise
from skewcheck.impact.sides import all_offline_requests, shared_requests
from skewcheck.impact.swaps import scorings_per_row
from skewcheck.models import Model, ScoringError
from skewcheck.result.finding import Finding
from skewcheck.result.impact import Impact, LeftOut
from skewcheck.rules.impact import ImpactRules, Task

_ONLY_POSITIVES = "offline holds only the positives, so it has nothing to rank them against"


@dataclass(frozen=True)
class _Sampled:
    rows: Requests
    share: float


class Measurement:
    def __init__(self, comparison: Comparison, rules: ImpactRules, now: dt.datetime) -> None:
        self.comparison, self.rules = comparison, rules
        self.findings: list[Finding] = []
        plan.check_groups(comparison, rules)
        self._labelled_metrics = plan.choose_metrics(comparison, rules, labelled=True)
        self.variants, self.unmodelled_variants = plan.find_variants(comparison, rules)
        self.models = plan.load_models(comparison, rules, self.variants)
        inputs = list(dict.fromkeys(name for model in self.models for name in model.inputs))
        columns = set(plan.column_names(comparison))
        # Scores made up for want of an input that neither side has would be of no known model.
        self._unknown_inputs = [name for name in inputs if name not in columns]
        self._replay = Replay([] if self._unknown_inputs else self.models, rules.feature_groups)
        labels, segments = LabelTable.load(comparison, rules, now), plan.segment_columns(comparison)
        inputs = inputs if self._replay.models else []
        files = {file.location: file for model in self.models for file in model.files}
        self.inputs_read = [*(labels.table.inputs if labels else []), *files.values()]
        self._reader = RequestReader(comparison, rules, now, labels, inputs, segments, self.variants)

    @cached_property
    def sample(self) -> _Sampled:
        sides = shared_requests(self.comparison, self.rules).sampled(self.comparison, self._reader.room())
        rows = self._reader.fetch(sides)
        rows = rows.where(rows.variant >= 0)
        if not self._replay.models:
            return _Sampled(rows, sides.share)
        rows = self._replay.as_fed(rows, set(rows.differs) - set(self.comparison.aligned.serving.names))
        limit = affordable_draw(rows, self._replay, self.rules)
        return _Sampled(rows, sides.share) if limit is None else _Sampled(rows.where(rows.draw < limit), limit)

    def run(self) -> list[Assessment]:
        """All requests together, then each variant's."""
        rows = self.sample.rows
        chosen = REGISTER.get(self.rules.metric) if isinstance(self.rules.metric, str) else None
        labelled = bool(has_labels(rows, self.rules.task).any()) and (chosen is None or chosen.labelled)
        metrics = self._labelled_metrics if labelled else plan.choose_metrics(self.comparison, self.rules, False)
        try:
            found = self._assess(metrics, self._replay.scores(rows))
        except ScoringError as error:
            # Offline inputs that the model refuses raise again here: then the rules are wrong, not serving.
            found = self._assess(metrics, self._replay.scores(rows, with_serving=False))
            summary = f"The model scores the offline features but not the served ones. {error}"
            self.findings.append(
                Finding(id="impact/refused", status="fail", summary=summary, alert_summary=error.for_alerts(summary))
            )
        names = plan.shown_variants(self.comparison, self.variants)
        for assessment, variant in zip(found, [None, *names], strict=True):
            assessment.impact.variant = variant
        return found

    def _assess(self, metrics: list[Metric], scores: Scores) -> list[Assessment]:
        rows, no_gap = self.sample.rows, self._why_no_gap(scores)
        self._check_model_scores(scores)
        if no_gap == _ONLY_POSITIVES:
            # Outside ranking only matched rows are held, and they are as one-sided as offline is.
            scores = Scores(None, scores.serving if self.rules.task == "ranking" else None)
            rows = replace(rows, label=np.nan_to_num(rows.label))
        if not metrics[0].labelled and no_gap:
            scores = Scores(None, None)
        columns = self.comparison.columns
        assessor = Assessor(
            self.rules,
            metrics,
            self._replay,
            len(self.variants),
            lambda variant: self._population_figure(variant, metrics[0], scores),
            all_features_compared=not (columns.absent or columns.uncompared or self.models),
        )
        found = assessor.assess(rows, scores)
        by_labels = select(rows, self.rules.task, *np.zeros((2, len(rows)), dtype=bool))
        for variant, assessment in enumerate(found, start=-1):
            impact = assessment.impact
            assessment.has_both_sides = no_gap is None
            impact.sample = self.sample.share if self.sample.share < 1 else None
            if metrics[0].labelled:
                impact.reason = _why_no_figure(impact, no_gap)
            else:
                unlabelled = by_labels.left_out(rows, (rows.variant == variant) | (variant < 0))
                self._explain_no_labels(impact, unlabelled, no_gap)
            impact.summary, impact.notes = summarise(impact), notes(impact)
        return found

    def _why_no_gap(self, scores: Scores) -> str | None:
        if holds_only_positives(self.comparison, self.sample.rows, self.rules.task):
            return _ONLY_POSITIVES
        lacking = [side for side, known in (("offline", scores.offline), ("serving", scores.serving)) if known is None]
        if not lacking:
            return None
        if self._unknown_inputs:
            return f"the model needs {listed(self._unknown_inputs)}, which neither side has"
        model = "the model cannot score its features" if self.models else "the rules give no `model`"
        return f"{lacking[0]} has no column of scores, and {model}"

    def _explain_no_labels(self, impact: Impact, unlabelled: LeftOut, no_gap: str | None) -> None:
        unmeasured = None if impact.compared else _why_no_figure(impact, no_gap)
        if self.rules.label is None:
            why = "the rules give no `label`"
        elif self.rules.metric == impact.metric:
            why = "the main metric uses no labels"
        else:
            impact.left_out = unlabelled
            why = impact.left_out.in_words()
        impact.reason = "; ".join(filter(None, [why, unmeasured]))

    def _check_model_scores(self, scores: Scores) -> None:
        if (modelled := scores.model_on_offline) is None:
            return
        for variant, model in enumerate(self.models):
            own = modelled[self.sample.rows.matched & (self.sample.rows.variant == variant)]
            if model.refusal and len(own) and np.isnan(own).all():
                # No ScoringError, which `run` would blame on serving.
                raise UserCodeError(f"{model.refusal} It refuses every offline row.", model.refusal.quote)
            if self.rules.task != "regression" and _are_class_labels(own):
                self.findings.append(_class_labels(model))

    @cached_property
    def _population(self) -> Requests | None:
        """All offline requests; None if some of them cannot be measured."""
        comparison, rules = self.comparison, self.rules
        sides = all_offline_requests(comparison, rules)
        if sides is None or not (rules.labels or rules.label in sides.offline.types):
            return None
        reader = replace(self._reader, segments=())
        label_key = reader.labels.key if reader.labels else {}
        if rules.score in sides.offline.types:
            reader = replace(reader, inputs=())
        if not all(name in sides.offline.types for name in [*reader.inputs, *label_key]):
            return None
        return reader.fetch(sides.sampled(comparison, reader.room(), at_most=self.sample.share))

    def _population_figure(self, variant: int, main: Metric, scores: Scores) -> Figure | None:
        rows: Requests | None = self.sample.rows
        offline = scores.offline
        if self.variants or self.comparison.offline.counts.unmatched > self._unmatched_in_lists():
            if (rows := self._population) is None:
                return None
            if self.comparison.rules.variant in self.comparison.aligned.offline.types:
                rows = rows.where(rows.variant == variant)
            rows = replace(rows, variant=np.full(len(rows), variant))
            rows = rows.where(has_labels(rows, self.rules.task))
            offline = self._replay.offline_scores(rows)
        if rows is None or offline is None:
            return None
        kept = has_labels(rows, self.rules.task) & ~unscored(rows, offline, rows.in_offline)
        return main.measure(rows.cases(self.rules).where(kept).scored(offline[kept]))

    def _unmatched_in_lists(self) -> int:
        return int((self.sample.rows.in_offline & ~self.sample.rows.in_serving).sum())


def affordable_draw(rows: Requests, replay: Replay, rules: ImpactRules) -> float | None:
    """The `draw` below which the split stays within `max_scorings`. None if it does on all these rows."""
    cost = scorings_per_row(replay.players(rows), len(rows), rules.max_subsets)
    if (labelled := has_labels(rows, rules.task)).any():
        cost = np.where(labelled, cost, np.minimum(cost, 2))
    affordable = int(np.searchsorted(np.cumsum(cost), rules.max_scorings, "right"))
    cuts = rows.draw[affordable:][rows.draw[affordable:] > rows.draw[:1]]
    return float(cuts[0]) if len(cuts) else None


def holds_only_positives(comparison: Comparison, rows: Requests, task: Task) -> bool:
    labels = rows.label[rows.in_offline]
    if task == "regression" or not (labels > 0).all():
        return False
    if task == "ranking":
        # Whole lists of ratings from 1 to 5 are all positive too, but then serving has few other items.
        others = int((rows.in_serving & ~rows.in_offline).sum())
        return others > (len(labels) // 2 if len(np.unique(labels)) > 1 else 0)
    return comparison.serving.counts.unmatched > 0


def _why_no_figure(impact: Impact, no_gap: str | None) -> str | None:
    main = impact.main
    if main is None:
        return "; ".join(filter(None, [impact.left_out.in_words(), no_gap])) or "no request is on both sides"
    if main.gap is not None:
        return None
    side = "in replay" if main.offline is not None else "offline" if main.replay is not None else "on either side"
    return no_gap or f"it has no value {side} for these labels and scores"


def _are_class_labels(scores: np.ndarray) -> bool:
    known = scores[~np.isnan(scores)]
    return len(known) >= 20 and bool(np.isin(known, (0, 1)).all())


def _class_labels(model: Model) -> Finding:
    return Finding(
        id="impact/class-labels",
        status="warn",
        summary=f"The model {model.name} gives only 0 and 1, which look like predicted classes and not scores. "
        "Metrics of order and of probability say little about those.",
        advice="Have it return probabilities. An MLflow model does when it is saved with "
        "pyfunc_predict_fn='predict_proba'.",
    )
