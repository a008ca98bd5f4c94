"""The candidate's own figures on the serving features, for the floors and ceilings that the rules set."""

import itertools
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np
import polars as pl

from skewcheck.common.errors import SkewcheckError, suggestion
from skewcheck.compare.comparison import Comparison
from skewcheck.impact.arrays import Floats
from skewcheck.impact.bootstrap import point
from skewcheck.impact.eval_set import Scored
from skewcheck.impact.metrics import Metric, Problem
from skewcheck.impact.metrics.classification import earnings
from skewcheck.impact.requests import Requests, has_labels
from skewcheck.models import Model
from skewcheck.release.comparison import labelled_metric
from skewcheck.release.scoring import Scoring, score_side
from skewcheck.release.traffic import GateTraffic, zone_of
from skewcheck.rules.gate import Constraint
from skewcheck.rules.impact import Task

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


@dataclass(frozen=True)
class LimitFigures:
    """What one constraint is judged on."""

    constraint: Constraint
    in_every: str | None
    title: str
    row_unit: str | None
    """For a figure of one row, the amounts that it is in, as in `Metric.unit`."""
    segments: pl.DataFrame
    """A row for each `segment`, with its `value` and `cases`, and for a daily limit its worst `day`."""
    abstains: bool
    """Whether the candidate leaves most of some segment unscored, so that no figure speaks for it."""


def constrained_columns(comparison: Comparison) -> list[str]:
    """Returns the columns that some constraint must hold in every value of."""
    assert comparison.rules.gate
    names, types = [name for c in comparison.rules.gate.constraints for name in c.in_every], comparison.types
    for name in names:
        if name not in types:
            hint = suggestion(name, comparison.names)
            raise SkewcheckError(f"{_KEY}: `in_every` names {name}, which neither side has. {hint}")
        if types[name].nested:
            raise SkewcheckError(f"{_KEY}: `in_every` needs one value a row, and {name} holds {types[name].kind}s.")
    return list(dict.fromkeys(names))


class Constraints:
    def __init__(self, comparison: Comparison, problem: Problem, main: Metric) -> None:
        impact, rules = comparison.rules.impact, comparison.rules.gate
        assert impact and rules
        self._comparison, self._impact, self._problem = comparison, impact, problem
        self._limits: list[Limit] = [
            (c, by) for c in rules.constraints for by in list[str | None](c.in_every) or [None]
        ]
        self._measures = {c.metric: self._measure(c.metric, main) for c in rules.constraints}

    def measure(self, traffic: GateTraffic, model: Model, scoring: Scoring) -> list[LimitFigures]:
        worst_cases, found = self._read_worst_cases(traffic, model, scoring), []
        for place, limit in enumerate(self._limits):
            abstains = self._abstains(limit, traffic.sample, scoring)
            if isinstance(measure := self._measures[limit[0].metric], Metric):
                averages = self._average(measure, limit[1], traffic.sample, scoring)
                found.append(LimitFigures(*limit, measure.title_at(self._impact.k), None, averages, abstains))
            else:
                found.append(LimitFigures(*limit, measure.title, measure.unit, worst_cases[place], abstains))
        return found

    def _abstains(self, limit: Limit, rows: Requests, scoring: Scoring) -> bool:
        asked = has_labels(rows, self._impact.task) & rows.any_in_request(rows.in_serving)
        table = pl.DataFrame({"segment": _segment_of(rows, limit[1]), "request": rows.request, "able": scoring.able})
        is_left = (pl.len() >= limit[0].min_cases) & (pl.col("able").mean() < 0.5)
        return table.filter(asked).unique("request").group_by("segment").agg(left=is_left)["left"].any()

    def _measure(self, name: str, main: Metric) -> Metric | _WorstCase:
        if (case := _WORST_CASES.get(name)) is None:
            return labelled_metric(name, main, self._impact, self._problem, _KEY)
        needs = {
            f"`task: {case.task}`": self._impact.task == case.task,
            "two classes": self._problem != "multiclass",
            "`impact.cost` or `impact.gain`": case.unit != "gain" or self._impact.cost or self._impact.gain,
            "`time`": not case.daily or self._comparison.rules.time,
            "every row: leave out `sample`": self._comparison.share == 1,
        }
        if lacking := next((need for need, met in needs.items() if not met), None):
            raise SkewcheckError(f"{_KEY}: {name} needs {lacking}.")
        return case

    def _average(self, metric: Metric, by: str | None, rows: Requests, scoring: Scoring) -> pl.DataFrame:
        labelled, cases = has_labels(rows, self._impact.task), rows.cases(self._impact)
        segment = _segment_of(rows, by)
        segments, values, counts = _distinct(segment.filter(labelled), by), [], []
        for place in range(len(segments)):
            kept = labelled & segment.eq_missing(segments[place : place + 1]).to_numpy()
            part = cases.where(kept & scoring.able)
            values.append(point(metric.measure(part.scored(scoring.scores[kept & scoring.able]))))
            counts.append(part.requests)
        return pl.DataFrame({"segment": segments, "value": pl.Series(values, dtype=pl.Float64), "cases": counts})

    def _read_worst_cases(self, traffic: GateTraffic, model: Model, scoring: Scoring) -> dict[int, pl.DataFrame]:
        """Returns the segments of each limit that is on a worst case, by its place."""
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


def _every_part(traffic: GateTraffic, model: Model, scoring: Scoring) -> Iterator[tuple[Requests, Floats]]:
    rest = ((rows, score_side(model, rows, rows.serving, rows.in_serving).scores) for rows in traffic.rest())
    return itertools.chain([(traffic.sample, scoring.scores)], rest)


def _segment_of(rows: Requests, by: str | None) -> pl.Series:
    """Returns the segment of each row's request."""
    if by is None:
        return pl.zeros(len(rows), pl.Int8, eager=True)
    return rows.segments[by].gather(rows.representatives()[rows.request])


def _distinct(segments: pl.Series, by: str | None) -> pl.Series:
    if len(distinct := segments.unique().sort()) > MOST_SEGMENTS:
        raise SkewcheckError(f"{_KEY}: {by} has over {MOST_SEGMENTS} values, too many for `in_every`.")
    return distinct


def _merged(table: pl.DataFrame, case: _WorstCase) -> pl.DataFrame:
    value = pl.col("value").sum() if case.daily else pl.col("value").max()
    return table.group_by("segment", "day").agg(value, pl.col("cases").sum())
