"""Floors and ceilings that the candidate must meet on the serving features, whatever its rival does."""

import itertools
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np
import polars as pl

from skewcheck.common.errors import SkewcheckError, suggestion
from skewcheck.compare.comparison import Comparison
from skewcheck.impact import plan
from skewcheck.impact.arrays import Floats
from skewcheck.impact.cases import Scored
from skewcheck.impact.metrics import Metric
from skewcheck.impact.metrics.classification import earnings
from skewcheck.impact.requests import Requests
from skewcheck.impact.resampling import point
from skewcheck.impact.selection import has_labels
from skewcheck.models import Model
from skewcheck.release.contest import labelled_metric
from skewcheck.release.entrants import Scoring, score_side, scoring_seconds
from skewcheck.release.traffic import Traffic, zone_of
from skewcheck.result.base import HIDDEN, as_value
from skewcheck.result.gate import ConstraintResult
from skewcheck.rules.gate import Constraint, GateRules
from skewcheck.rules.impact import ImpactRules, Task

MOST_SEGMENTS = 500
_KEY = "gate.constraints"


@dataclass(frozen=True)
class _WorstCase:
    """A figure that a sample would understate, so every row is read for it."""

    title: str
    task: Task
    of_rows: Callable[[Scored], Floats]
    unit: str | None = None
    daily: bool = False


# A row that gets no score is not flagged, so a positive one is missed.
_WORST_CASES = {
    "max_error": _WorstCase("largest error", "regression", lambda s: np.abs(s.scores - s.cases.label), "label"),
    "max_cost": _WorstCase("largest cost", "classification", lambda s: np.maximum(-earnings(s), 0), "gain"),
    "false_negatives_per_day": _WorstCase(
        "false negatives per day", "classification", lambda s: np.where(s.decisions, 0, s.cases.positive), daily=True
    ),
}
# A constraint, and the column in each of whose values it must hold.
Limit = tuple[Constraint, str | None]


class Constraints:
    def __init__(self, comparison: Comparison, impact: ImpactRules, rules: GateRules, main: Metric) -> None:
        self._comparison, self._impact, self._rules = comparison, impact, rules
        self._limits: list[Limit] = [
            (c, by) for c in rules.constraints for by in list[str | None](c.in_every) or [None]
        ]
        self._measures = {c.metric: self._measure(c.metric, main) for c in rules.constraints}
        self.segments = list(dict.fromkeys(by for _, by in self._limits if by))
        types = plan.column_types(comparison)
        for name in self.segments:
            if name not in types:
                hint = suggestion(name, plan.column_names(comparison))
                raise SkewcheckError(f"{_KEY}: `in_every` names {name}, which neither side has. {hint}")
            if types[name].nested:
                raise SkewcheckError(f"{_KEY}: `in_every` needs one value a row, and {name} holds {types[name].kind}s.")

    def judge(self, traffic: Traffic, model: Model, scoring: Scoring) -> list[ConstraintResult]:
        worst_cases = self._read_worst_cases(traffic, model, scoring)
        results = [
            self._judge(limit, worst_cases[place] if place in worst_cases else self._average(limit, traffic, scoring))
            for place, limit in enumerate(self._limits)
        ]
        if self._rules.max_scoring_time is not None:
            most = self._rules.max_scoring_time.total_seconds() * 1000
            took = scoring_seconds(model, traffic.sample, scoring.able) * 1000
            title = "milliseconds to score a request"
            results.append(ConstraintResult(metric="scoring_time", title=title, max=most, met=took <= most, value=took))
        return results

    def _measure(self, name: str, main: Metric) -> Metric | _WorstCase:
        if (case := _WORST_CASES.get(name)) is None:
            return labelled_metric(name, main, self._impact, _KEY)
        needs = {
            f"`task: {case.task}`": self._impact.task == case.task,
            "`impact.cost` or `impact.gain`": case.unit != "gain" or self._impact.cost or self._impact.gain,
            "`time`": not case.daily or self._comparison.rules.time,
            "every row: leave out `sample`": self._comparison.share == 1,
        }
        if lacking := next((need for need, met in needs.items() if not met), None):
            raise SkewcheckError(f"{_KEY}: {name} needs {lacking}.")
        return case

    def _average(self, limit: Limit, traffic: Traffic, scoring: Scoring) -> pl.DataFrame:
        """A row for each segment, with its `value` and `cases`."""
        metric, rows = self._measures[limit[0].metric], traffic.sample
        assert isinstance(metric, Metric)
        labelled, cases = has_labels(rows, self._impact.task), rows.cases(self._impact)
        segment = _segment_of(rows, limit[1])
        segments, values, counts = _distinct(segment.filter(labelled), limit[1]), [], []
        for place in range(len(segments)):
            kept = labelled & segment.eq_missing(segments[place : place + 1]).to_numpy()
            part = cases.where(kept & scoring.able)
            values.append(point(metric.measure(part.scored(scoring.scores[kept & scoring.able]))))
            counts.append(part.requests)
        return pl.DataFrame({"segment": segments, "value": pl.Series(values, dtype=pl.Float64), "cases": counts})

    def _read_worst_cases(self, traffic: Traffic, model: Model, scoring: Scoring) -> dict[int, pl.DataFrame]:
        """As `_average`, with each segment's worst `day`, for each limit of that kind."""
        measures = {place: self._measures[constraint.metric] for place, (constraint, _) in enumerate(self._limits)}
        wanted = {place: case for place, case in measures.items() if isinstance(case, _WorstCase)}
        parts: dict[int, list[pl.DataFrame]] = {place: [] for place in wanted}
        for rows, scores in _every_part(traffic, model, scoring) if wanted else []:
            scored, labelled = rows.cases(self._impact).scored(scores), has_labels(rows, self._impact.task)
            for place, case in wanted.items():
                by = self._limits[place][1]
                table = pl.DataFrame({"segment": _segment_of(rows, by), "value": case.of_rows(scored)})
                table = table.with_columns(pl.col("value").fill_nan(None), day=self._day(rows, case), cases=1)
                parts[place].append(_merged(table.filter(labelled), case))
                _distinct(parts[place][-1]["segment"], by)
        worst_first = pl.all().sort_by("value", "day", descending=[True, False], nulls_last=True).first()
        return {
            place: _merged(pl.concat(parts[place]), case)
            .with_columns(pl.col("cases").sum().over("segment"))
            .group_by("segment")
            .agg(worst_first)
            .sort("segment")
            for place, case in wanted.items()
        }

    def _day(self, rows: Requests, case: _WorstCase) -> pl.Series | pl.Expr:
        rules = self._comparison.rules
        if not (case.daily and rules.time):
            return pl.lit(None, pl.Date)
        return rows.segments[rules.time].dt.convert_time_zone(zone_of(rules)).dt.date()

    def _judge(self, limit: Limit, segments: pl.DataFrame) -> ConstraintResult:
        (constraint, by), rules = limit, self._comparison.rules
        measure = self._measures[constraint.metric]
        title = measure.title_at(self._impact.k) if isinstance(measure, Metric) else measure.title
        judged = segments.filter(pl.col("value").is_not_null(), pl.col("cases") >= constraint.min_cases).to_dicts()
        result = ConstraintResult(metric=constraint.metric, title=title, min=constraint.min, max=constraint.max)
        failing = sum(not constraint.allows(segment["value"]) for segment in judged)
        if by:
            result.in_every, result.segments_judged, result.segments_failing = by, len(judged), failing
            result.segments_skipped = len(segments) - len(judged)
        if not judged:
            return result
        worst = max(judged, key=lambda segment: constraint.excess(segment["value"]))
        result.met, result.cases = not failing, worst["cases"]
        if by:
            result.where = {by: HIDDEN if rules.for_column(by).sensitive else as_value(worst["segment"])}
        if not rules.for_column(rules.time or "").sensitive:
            result.day = worst.get("day")
        # One row's error, or a small segment's figure, would give its label or amount away.
        hidden = plan.sensitive_units(self._comparison, self._impact)
        if not (hidden if by else isinstance(measure, _WorstCase) and measure.unit in hidden):
            result.value = worst["value"]
        return result


def _every_part(traffic: Traffic, model: Model, scoring: Scoring) -> Iterator[tuple[Requests, Floats]]:
    rest = ((rows, score_side(model, rows, rows.serving, rows.in_serving).scores) for rows in traffic.rest())
    return itertools.chain([(traffic.sample, scoring.scores)], rest)


def _segment_of(rows: Requests, by: str | None) -> pl.Series:
    """For each row, that of its request."""
    if by is None:
        return pl.zeros(len(rows), pl.Int8, eager=True)
    return rows.segments[by].gather(rows.speakers()[rows.request])


def _distinct(segments: pl.Series, by: str | None) -> pl.Series:
    if len(distinct := segments.unique().sort()) > MOST_SEGMENTS:
        raise SkewcheckError(f"{_KEY}: {by} has over {MOST_SEGMENTS} values, too many for `in_every`.")
    return distinct


def _merged(table: pl.DataFrame, case: _WorstCase) -> pl.DataFrame:
    value = pl.col("value").sum() if case.daily else pl.col("value").max()
    return table.group_by("segment", "day").agg(value, pl.col("cases").sum())
