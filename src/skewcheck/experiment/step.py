"""Measuring each variant against the control, over every visitor since the experiment began."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from itertools import permutations
from typing import Literal

from skewcheck.common.errors import SkewcheckError
from skewcheck.compare.comparison import Comparison
from skewcheck.compare.in_engine import batches
from skewcheck.experiment.sequential import ERROR, Sequential, Sums, compare_variants
from skewcheck.experiment.visitors import Visitors, VisitTables
from skewcheck.join.rows import ROW
from skewcheck.result.experiment import Experiment, ExperimentSegment
from skewcheck.result.model import Input
from skewcheck.rules.experiment import ExperimentRules
from skewcheck.rules.model import Rules
from skewcheck.rules.sensitivity import Sensitivity
from skewcheck.stats.significance import UNLIKELY, g_statistic

# Every variant may lose visits, such as those of people who are signed out, but none this share more than another.
MOST_LOST_GAP = 0.01

Obstacle = Literal["all_crossed", "no_visit", "no_control", "only_control", "no_outcome"]


@dataclass(frozen=True)
class VariantMismatches:
    """One variant's matched rows of this run, and on how many each skewed feature mismatches."""

    rows: int
    features: Mapping[str, int]


@dataclass(frozen=True)
class ExperimentMeasurements:
    # Measured, with nothing decided. None where there is an `obstacle` or an `error`.
    experiment: Experiment | None = None
    mismatches: Mapping[str, VariantMismatches] = field(default_factory=dict)
    inputs: Sequence[Input] = ()
    variants_met: Sequence[str] = ()
    obstacle: Obstacle | None = None
    # Why the visits or outcomes could not be read.
    error: str | None = None


def measure_experiment(comparison: Comparison, rules: ExperimentRules, private: Sensitivity) -> ExperimentMeasurements:
    _check_rules(comparison.rules, rules, private)
    try:
        tables = VisitTables.load(comparison, rules)
        visitors = Visitors(comparison, rules, tables, private)
        sums = {name: Sums() for name in rules.split} | visitors.overall()
    except SkewcheckError as error:
        # Outcomes that are late or damaged must not cost the night its verdict on skew.
        return ExperimentMeasurements(error=str(error))
    inputs = [*tables.visits.inputs, *(tables.outcomes.inputs if rules.outcomes else [])]
    met = [name for name, each in sums.items() if each.visitors]
    if obstacle := _obstacle(rules, sums, met, visitors.crossed):
        return ExperimentMeasurements(inputs=inputs, variants_met=met, obstacle=obstacle)
    experiment = compare_variants(rules, sums, visitors.crossed, visitors.daily_growth)
    experiment.start, experiment.segments = visitors.start, _segments(rules, visitors, len(sums))
    experiment.lost_visits = {name: lost / every for name, (lost, every) in visitors.lost.items() if lost}
    experiment.lost_evenly = _is_even(list(visitors.lost.values()))
    return ExperimentMeasurements(experiment, _mismatches_by_variant(comparison), inputs, met)


def _check_rules(rules: Rules, experiment: ExperimentRules, private: Sensitivity) -> None:
    if not rules.variant:
        raise SkewcheckError("`experiment` needs `variant`: the log's column that names the model.")
    if not (experiment.visitor or rules.entities):
        raise SkewcheckError("`experiment` needs `visitor`: the column that traffic is split by, such as user_id.")
    if experiment.start and not rules.time:
        raise SkewcheckError("`experiment.start` needs `time`: the column of each visit's time.")
    for name in filter(private.hides, [rules.variant, *experiment.roles()]):
        raise SkewcheckError(f"`experiment` would show the values of {name}, which is sensitive.")


def _obstacle(rules: ExperimentRules, sums: Mapping[str, Sums], met: Sequence[str], crossed: int) -> Obstacle | None:
    if not met:
        return "all_crossed" if crossed else "no_visit"
    if rules.control not in met:
        return "no_control"
    if len(sums) == 1:
        return "only_control"
    return None if any(each.entered or each.orders or each.value for each in sums.values()) else "no_outcome"


def _is_even(counts: Sequence[tuple[int, int]]) -> bool:
    """Returns whether the variants lose like shares of their visits. Each has its lost visits, and all of them."""
    return not any(
        lost / every - other_lost / other > MOST_LOST_GAP
        and g_statistic(lost, every, lost + other_lost, every + other) >= 2 * UNLIKELY
        for (lost, every), (other_lost, other) in permutations(counts, 2)
    )


def _segments(rules: ExperimentRules, visitors: Visitors, variants: int) -> list[ExperimentSegment]:
    parts = [(name, value, sums) for name in visitors.segments for value, sums in visitors.by(name).items()]
    # Wider intervals, so that a look through all the segments is no likelier to mislead than one figure.
    sequential = Sequential(ERROR / (variants - 1) / max(len(parts), 1), rules.planned_visitors)
    return [
        ExperimentSegment(where={name: value}, variants=sequential.arms(rules, sums)) for name, value, sums in parts
    ]


def _mismatches_by_variant(comparison: Comparison) -> dict[str, VariantMismatches]:
    """Returns nothing where no rows were paired."""
    if not any(feature.rate is not None for feature in comparison.features.values()):
        return {}
    engine, column = comparison.engine, str(comparison.rules.variant)
    variant = engine.dialect.quote(column)
    served = engine.fetch(f"select {variant}, count(*) from {comparison.serving.matched.select([column])} t group by 1")
    wrong: dict[str, dict[str, int]] = {name: {} for name in served.to_series()}
    skewed = [name for name, feature in comparison.features.items() if feature.mismatches]
    for batch in batches(comparison, skewed) if skewed else []:
        flags = ", ".join(f"{comparison.mismatch(name)} as wrong_{place}" for place, name in enumerate(batch))
        sums = ", ".join(f"count_if(wrong_{place}) as wrong_{place}" for place in range(len(batch)))
        pairs = f"select s.{variant} as variant, {flags} from {comparison.pairs([column, ROW, *batch])}"
        for name, *counts in engine.fetch(f"select variant, {sums} from ({pairs}) t group by 1").iter_rows():
            wrong[name] |= {feature: int(count) for feature, count in zip(batch, counts, strict=True) if count}
    return {name: VariantMismatches(rows, wrong[name]) for name, rows in served.iter_rows()}
