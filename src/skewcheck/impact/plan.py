"""Deciding what to read: the variants, their models, the models' inputs, and the segments."""

from dataclasses import replace

from skewcheck.common.errors import SkewcheckError, suggestion
from skewcheck.common.text import listed
from skewcheck.compare.comparison import Comparison
from skewcheck.engine.types import DataType
from skewcheck.impact.metrics import Metric, metrics_for
from skewcheck.models import Model, load_model
from skewcheck.result.model import Result
from skewcheck.rules.features import matches
from skewcheck.rules.impact import ImpactRules, Task
from skewcheck.rules.model_source import ModelRules

MOST_VARIANTS = 20
_DEFAULT_SEGMENTS, _SEGMENT_VALUES = 4, 12


def may_quote(comparison: Comparison) -> bool:
    """Whether the errors of a user's code, which can repeat cells, may be passed on."""
    rules = comparison.rules
    return bool(rules.examples) and not any(entry.sensitive for entry in rules.features.values())


def hide_carriers(comparison: Comparison, result: Result) -> Comparison:
    """Returns the comparison with rules in which a feature that carries a sensitive column's values is sensitive."""
    rules = comparison.rules
    carriers = [f.name for f in result.features if f.sensitive and not rules.for_column(f.name).sensitive]
    hidden = {name: rules.for_column(name).model_copy(update={"sensitive": True}) for name in carriers}
    others = {pattern: entry for pattern, entry in rules.features.items() if pattern not in hidden}
    return replace(comparison, rules=rules.model_copy(update={"features": others | hidden}))


def column_names(comparison: Comparison) -> list[str]:
    return list(dict.fromkeys([*comparison.aligned.offline.names, *comparison.aligned.serving.names]))


def column_types(comparison: Comparison) -> dict[str, DataType]:
    return {**comparison.offline.unique.types, **comparison.serving.unique.types}


def find_variants(comparison: Comparison, rules: ImpactRules) -> tuple[list[str], list[str]]:
    """Those that can be measured, and those that `models` has no model for."""
    if (column := comparison.rules.variant) is None:
        if rules.models:
            raise SkewcheckError("`impact.models` needs `variant`, the column that says which model scored a row.")
        return [], []
    served = comparison.serving.matched.select([column])
    found = comparison.engine.fetch(f"select distinct * from {served} t limit {MOST_VARIANTS + 1}").to_series()
    if len(found) > MOST_VARIANTS:
        raise SkewcheckError(
            f"`variant` names {column}, which has over {MOST_VARIANTS} values: too many to measure each. "
            "Keep those that matter with `serving.where`."
        )
    lacking = sorted(name for name in found if rules.models and rules.models.get(name, rules.model) is None)
    if len(lacking) == len(found):
        names = listed(shown_variants(comparison, lacking))
        raise SkewcheckError(f"`impact.models` has no model for any of the logged variants: {names}.")
    return sorted(name for name in found if name not in lacking), lacking


def shown_variants(comparison: Comparison, variants: list[str]) -> list[str]:
    hidden = comparison.rules.for_column(comparison.rules.variant or "").sensitive
    return [f"number {place}" if hidden else name for place, name in enumerate(variants, start=1)]


def choose_metrics(comparison: Comparison, rules: ImpactRules, labelled: bool) -> list[Metric]:
    """The main one first. One in the unit of a sensitive column is there only if the rules ask for it."""
    hidden = sensitive_units(comparison, rules)
    metrics = metrics_for(rules, labelled, may_quote(comparison))
    return [metric for metric in metrics if metric.unit not in hidden or metric.name == rules.metric]


def sensitive_units(comparison: Comparison, rules: ImpactRules) -> set[str]:
    columns: dict[str, list[str | None]] = {
        "label": [rules.label, rules.score],
        "value": [rules.value],
        "gain": [*rules.money_columns()],
    }
    return {
        unit for unit, names in columns.items() if any(n and comparison.rules.for_column(n).sensitive for n in names)
    }


def load_for(comparison: Comparison, source: ModelRules, task: Task) -> Model:
    names, features = column_names(comparison), {*comparison.columns.features, *comparison.columns.absent}
    return load_model(source, task, may_quote(comparison)).bind(names, [name for name in names if name in features])


def load_models(comparison: Comparison, rules: ImpactRules, variants: list[str]) -> list[Model]:
    """One for each variant, a single one without variants, or none. Each variant must have one, if any has."""
    wanted = [
        source for source in [rules.models.get(name, rules.model) for name in variants] or [rules.model] if source
    ]
    distinct = {id(source): source for source in wanted}
    loaded = {place: load_for(comparison, source, rules.task) for place, source in distinct.items()}
    return [loaded[id(source)] for source in wanted]


def check_groups(comparison: Comparison, rules: ImpactRules) -> None:
    names, owners = column_names(comparison), dict[str, str]()
    for group, patterns in rules.feature_groups.items():
        for pattern in patterns:
            members = [name for name in names if matches(name, pattern)]
            if not members:
                raise SkewcheckError(
                    f"`impact.feature_groups.{group}` names {pattern}, which neither side has. "
                    f"{suggestion(pattern, names)}"
                )
            for name in members:
                if owners.setdefault(name, group) != group:
                    raise SkewcheckError(f"`impact.feature_groups` puts {name} in both {owners[name]} and {group}.")
    if clash := next((group for group in rules.feature_groups if group in names and group not in owners), None):
        raise SkewcheckError(f"`impact.feature_groups.{clash}` has the name of a column outside it. Rename it.")


def segment_columns(comparison: Comparison) -> list[str]:
    """Those declared, or else a few of the sound columns with few values. Never a sensitive one."""
    rules, sample = comparison.rules, comparison.sample
    types = column_types(comparison)
    if rules.impact and any(rules.for_column(name).sensitive for name in rules.impact.roles()):
        return []  # A small segment's figures would give its labels or amounts away.
    if rules.segments:
        return [name for name in rules.segments if not rules.for_column(name).sensitive and not types[name].nested]
    if not rules.examples:
        return []
    few_valued = [
        name
        for name in [*comparison.columns.context, *comparison.columns.features]
        if types[name].kind == "text"
        and name not in comparison.evidence
        and not rules.for_column(name).sensitive
        and 2 <= sample.column(name).n_unique() <= min(_SEGMENT_VALUES, sample.uniform // 10)
    ]
    return few_valued[:_DEFAULT_SEGMENTS]
