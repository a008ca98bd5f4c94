"""Each variant against the control, over every visitor since the experiment began."""

import datetime as dt
from dataclasses import replace

from skewcheck.common.errors import SkewcheckError
from skewcheck.common.text import listed
from skewcheck.compare.comparison import Comparison
from skewcheck.experiment.findings import TITLES, experiment_findings
from skewcheck.experiment.sequential import ERROR, Sequential, Sums, split_is_off
from skewcheck.experiment.skew import skew_by_variant
from skewcheck.experiment.visitors import Visitors, VisitTables
from skewcheck.result.experiment import Arm, Experiment, ExperimentSegment, Outcome, Variant
from skewcheck.result.finding import Finding
from skewcheck.result.model import Result
from skewcheck.rules.experiment import ExperimentRules
from skewcheck.rules.model import Rules

# With more of the visitors in several variants than this, those left are no longer a fair comparison.
MOST_CROSSED = 0.01


def compare_variants(comparison: Comparison, result: Result) -> None:
    rules = comparison.rules.experiment
    assert rules is not None
    comparison = hide_carriers(comparison, result)
    _check_rules(comparison.rules, rules)
    try:
        tables = VisitTables.load(comparison, rules)
    except SkewcheckError as error:
        # Outcomes that are late must not cost the night its verdict on skew.
        result.findings.append(_not_compared(str(error)))
        return
    result.run.inputs += [*tables.visits.inputs, *(tables.outcomes.inputs if rules.outcomes else [])]
    visitors = Visitors(comparison, rules, tables)
    sums = {name: Sums() for name in rules.split} | visitors.overall()
    if why := _why_no_comparison(rules, sums, visitors.crossed):
        result.findings.append(_not_compared(why))
        return
    experiment = judge_variants(rules, sums, visitors.crossed, visitors.daily_growth)
    experiment.start = visitors.start
    experiment.segments = _segments(rules, visitors, len(sums))
    skews = skew_by_variant(comparison, result)
    for variant in experiment.variants:
        variant.skew = skews.get(variant.name)
    result.experiment = experiment
    if rules.start and visitors.start and (visitors.start - rules.start).days > 1:
        result.findings.append(_days_are_lacking(rules.start, visitors.start))
    result.findings += experiment_findings(
        experiment, too_many_crossed=_too_many(visitors.crossed, experiment.visitors)
    )


def judge_variants(rules: ExperimentRules, sums: dict[str, Sums], crossed: int, daily_growth: float) -> Experiment:
    """One metric decides, and the variants share its 5% chance of a false decision."""
    metric, everyone = rules.deciding_metric, round(sum(each.visitors for each in sums.values()))
    sequential = Sequential(ERROR / (len(sums) - 1), rules.planned_visitors)
    declared = {name: share / sum(rules.split.values()) for name, share in rules.split.items()}
    as_declared = not split_is_off([sums[name].visitors for name in declared], list(declared.values()))
    variants = [
        Variant(**dict(arm), share=arm.visitors / everyone, declared_share=declared.get(arm.name))
        for arm in _arms(rules, sums, sequential)
    ]
    for variant in variants[1:]:
        if not as_declared or _too_many(crossed, everyone):
            variant.decision = "withheld"
        elif direction := variant.outcomes[metric].direction:
            variant.decision = "better" if direction > 0 else "worse"
        else:
            variant.decision = "undecided"
            if daily_growth:
                variant.days_left = sequential.days_left(metric, sums[variant.name], sums[rules.control], daily_growth)
    return Experiment(
        control=rules.control,
        metric=metric,
        titles={name: TITLES[name] for name in rules.metrics},
        visitors=everyone,
        crossed=crossed,
        split_as_declared=as_declared if declared else None,
        variants=variants,
    )


def _too_many(crossed: int, others: int) -> bool:
    return crossed > MOST_CROSSED * (crossed + others)


def _arms(rules: ExperimentRules, sums: dict[str, Sums], sequential: Sequential) -> list[Arm]:
    control = sums.get(rules.control, Sums())

    def outcome(name: str, metric: str) -> Outcome:
        found = sequential.compare(metric, sums[name], control)
        return Outcome(value=found.value) if name == rules.control else found

    return [
        Arm(name=name, visitors=round(sums[name].visitors), outcomes={m: outcome(name, m) for m in rules.metrics})
        for name in sorted(sums, key=lambda name: (name != rules.control, name))
    ]


def _segments(rules: ExperimentRules, visitors: Visitors, variants: int) -> list[ExperimentSegment]:
    parts = [(name, value, sums) for name in visitors.segments for value, sums in visitors.by(name).items()]
    # Wider intervals, so that a look through all the segments is no likelier to mislead than one figure.
    sequential = Sequential(ERROR / (variants - 1) / max(len(parts), 1), rules.planned_visitors)
    return [
        ExperimentSegment(where={name: value}, variants=_arms(rules, sums, sequential)) for name, value, sums in parts
    ]


def _check_rules(rules: Rules, experiment: ExperimentRules) -> None:
    if not rules.variant:
        raise SkewcheckError("`experiment` needs `variant`: the log's column that names the model.")
    if not (experiment.visitor or rules.entities):
        raise SkewcheckError("`experiment` needs `visitor`: the column that traffic is split by, such as user_id.")
    if experiment.start and not rules.time:
        raise SkewcheckError("`experiment.start` needs `time`: the column of each visit's time.")
    for name in filter(None, [rules.variant, *experiment.roles()]):
        if rules.for_column(name).sensitive:
            raise SkewcheckError(f"`experiment` would show the values of {name}, which is sensitive.")


def _why_no_comparison(rules: ExperimentRules, sums: dict[str, Sums], crossed: int) -> str | None:
    met = [name for name, each in sums.items() if each.visitors]
    if not met and crossed:
        return "Every visitor met several variants. Keep only the rows that were shown, with `where` in `visits`."
    if not met:
        return f"There is no visit {f'from {rules.start} ' if rules.start else ''}up to the run's date."
    if rules.control not in met:
        return f"No visitor met the control, {rules.control}. The log has {listed(met)}."
    if len(sums) == 1:
        return "Every visitor met the control."
    if not any(each.entered or each.orders or each.value for each in sums.values()):
        return "No visitor has an outcome. Check that the outcomes spell visitors and times as the log does."
    return None


def _days_are_lacking(start: dt.date, first: dt.date) -> Finding:
    return Finding(
        id="experiment/days",
        status="warn",
        summary=f"The experiment starts on {start}, but its first visit is on {first}.",
        advice="Its intervals hold only if every night reads every day so far. Give `experiment.visits` the whole log.",
    )


def _not_compared(why: str) -> Finding:
    return Finding(id="experiment/not-compared", status="warn", summary=f"The variants were not compared. {why}")


def hide_carriers(comparison: Comparison, result: Result) -> Comparison:
    """Returns the comparison with rules in which a feature that carries a sensitive column's values is sensitive."""
    rules = comparison.rules
    carriers = [f.name for f in result.features if f.sensitive and not rules.for_column(f.name).sensitive]
    hidden = {name: rules.for_column(name).model_copy(update={"sensitive": True}) for name in carriers}
    others = {pattern: entry for pattern, entry in rules.features.items() if pattern not in hidden}
    return replace(comparison, rules=rules.model_copy(update={"features": others | hidden}))
