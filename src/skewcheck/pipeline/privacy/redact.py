"""Taking out of a result the values that its readers may not see. Every output is made from what this returns."""

import io
from typing import Any, TypeVar

import polars as pl

from skewcheck.join.replayed import SENT
from skewcheck.pipeline.privacy.settings import private_sql, redact_location
from skewcheck.result.base import HIDDEN, Part, Value
from skewcheck.result.diagnosis import HOUR_OF_DAY, Cause, Example, Unconfirmed
from skewcheck.result.edit import Edit
from skewcheck.result.fault import Fault
from skewcheck.result.feature import Distribution, Drift, FeatureResult
from skewcheck.result.gate import ConstraintResult, Gate, GateResult
from skewcheck.result.impact import Impact
from skewcheck.result.model import AnyResult, Result
from skewcheck.result.replay import Replay
from skewcheck.result.request import RequestDetail, RowScore
from skewcheck.rules.model import Rules
from skewcheck.rules.sensitivity import Sensitivity
from skewcheck.sources.raw import folded

AnyPart = TypeVar("AnyPart", bound=Part)

# What a cause may say of a sensitive feature. The rest is in the feature's own unit.
_CAUSE_FIELDS_SHOWN = {
    "kind",
    "share",
    "summary",
    "headline",
    "advice",
    "side",
    "column",
    "slots",
    "columns",
    "since",
    "lag_seconds",
}


def redact(result: AnyResult, rules: Rules, private: Sensitivity) -> AnyResult:
    """Returns a copy without the values of sensitive columns, and under `examples: 0` without any cell."""
    run, features = result.run, [_feature(feature, rules, private) for feature in result.features]
    inputs = [_with(found, location=redact_location(found.location, rules)) for found in run.inputs]
    if run.sql and _hides_sql(run.sql, result, rules, private):
        run, features = _with(run, sql=None), [_with(feature, sql=None) for feature in features]
    # A digest of one of few values hides little.
    shares = {name: own for name, own in run.segment_shares.items() if _shows_segment(name, rules, private)}
    population = result.population
    if population:
        shifts = [
            _with(
                s, distribution=_distribution(s.distribution, s.name, private), drift=_drift(s.drift, s.name, private)
            )
            for s in population.shifts
        ]
        population = _with(population, shifts=shifts)
    if isinstance(result, GateResult):
        result = _with(result, gate=_gate(result.gate, rules, private))
    return _with(
        result,
        run=_with(run, inputs=inputs, segment_shares=shares, tainted=sorted(private.tainted)),
        features=features,
        faults=[_fault(fault, rules, private) for fault in result.faults],
        population=population,
        replay=result.replay and _replay(result.replay, result, rules, private),
        impact=result.impact and _impact(result.impact, rules, private),
    )


def redact_request(detail: RequestDetail, rules: Rules, private: Sensitivity) -> RequestDetail:
    """Returns a copy without the values of sensitive columns. Under `examples: 0` only names and ranks are left."""
    label, score = (rules.impact.label, rules.impact.score) if rules.impact else (None, None)

    def shown(name: str | None, value: Value) -> Value:
        return HIDDEN if private.hides(name) or not private.shows_examples else value

    def side(scored: RowScore) -> RowScore:
        return scored if scored.score is None else _with(scored, score=shown(score, scored.score))

    rows = [
        _with(
            row,
            key={name: shown(name, part) for name, part in row.key.items()},
            label=None if row.label is None else shown(label, row.label),
            offline=side(row.offline),
            serving=side(row.serving),
            differences=[
                _with(d, offline=shown(d.feature, d.offline), serving=shown(d.feature, d.serving))
                for d in row.differences
            ],
        )
        for row in detail.rows
    ]
    return _with(detail, request={name: shown(name, part) for name, part in detail.request.items()}, rows=rows)


def _with(part: AnyPart, **changes: Any) -> AnyPart:
    return part.model_copy(update=changes)


def _hides_sql(sql: str, result: Result, rules: Rules, private: Sensitivity) -> bool:
    """With a value taken out the SQL would count other rows, so it is withheld whole."""
    # The SQL that reads a JSON object names its keys.
    has_keys = any(feature.type in ("map", "struct") and private.hides(feature.name) for feature in result.features)
    return has_keys or bool(private_sql(rules)) or redact_location(sql, rules) != sql


def _feature(feature: FeatureResult, rules: Rules, private: Sensitivity) -> FeatureResult:
    hidden = private.hides(feature.name)
    if not (hidden or private.patterns or not private.shows_examples):
        return feature
    feature = _with(
        feature,
        sensitive=hidden,
        examples=_examples(feature.examples, private),
        causes=[_with(cause, examples=_examples(cause.examples, private)) for cause in feature.causes],
        slices=[_with(slice_, where=_where(slice_.where, rules, private)) for slice_ in feature.slices],
        unconfirmed=feature.unconfirmed and _unconfirmed(feature.unconfirmed, rules, private),
        distribution=feature.distribution and _distribution(feature.distribution, feature.name, private),
        drift=feature.drift and _drift(feature.drift, feature.name, private),
    )
    if hidden or not private.shows_examples:
        feature = _without_cells(feature)
    if hidden:
        feature = _without_magnitudes(feature)
    return _without_times(feature) if private.hides(rules.time) else feature


def _replay(replay: Replay, result: Result, rules: Rules, private: Sensitivity) -> Replay:
    """Empties the sensitive features in the rows. If offline is worked out from a hidden column, none are saved."""
    failures = [
        _with(
            failure,
            keys=[{n: HIDDEN if private.hides(n) else v for n, v in key.items()} for key in failure.keys]
            * private.shows_examples,
            text=failure.text if private.shows_everything else None,
        )
        for failure in replay.failures
    ]
    replay = _with(replay, failures=failures)
    if private.shows_everything or not isinstance(replay.rows, bytes):
        return replay
    rows = pl.read_parquet(io.BytesIO(replay.rows))
    features = {folded(feature.name): feature.name for feature in result.features if feature.name not in rules.entities}
    hidden = [name for name in rows.columns if private.hides(name.removeprefix(SENT))]
    # Under another name, or inside a nested column, a sensitive value is not found by its name.
    is_plain = not (rules.serving.rename or rules.serving.layout or pl.Struct in map(type, rows.dtypes))
    if not (private.shows_examples and is_plain and all(folded(name) in features for name in hidden)):
        return _with(replay, is_saved=False)
    rows.with_columns(pl.lit(None, rows.schema[name]).alias(name) for name in hidden).write_parquet(
        kept := io.BytesIO()
    )
    return _with(replay, rows=kept.getvalue(), withheld=[features[folded(name)] for name in hidden])


def _fault(fault: Fault, rules: Rules, private: Sensitivity) -> Fault:
    fault = _with(fault, slices=[_with(slice_, where=_where(slice_.where, rules, private)) for slice_ in fault.slices])
    fault = _with(fault, unconfirmed=fault.unconfirmed and _unconfirmed(fault.unconfirmed, rules, private))
    fault = _with(fault, edit=fault.edit and redact_edit(fault.edit, rules, private))
    return _with(fault, onset=None, ended=None, daily_pattern=None) if private.hides(rules.time) else fault


def _unconfirmed(found: Unconfirmed, rules: Rules, private: Sensitivity) -> Unconfirmed:
    onset = None if private.hides(rules.time) else found.onset
    return _with(found, where=_where(found.where, rules, private), onset=onset)


def redact_edit(edit: Edit, rules: Rules, private: Sensitivity) -> Edit:
    """The search takes no literal from a sensitive column, but the user's own SQL may spell one."""
    if private.hides(rules.time):
        edit = _with(edit, since=None, until=None, difference=edit.difference and _with(edit.difference, moment=None))
    if not private_sql(rules):
        return edit
    return _with(
        edit,
        sql=HIDDEN,
        changes=[_with(change, before=HIDDEN, after=HIDDEN) for change in edit.changes],
        difference=edit.difference and _with(edit.difference, offline=None, serving=None, values=[]),
        rivals=[],
    )


def _examples(examples: list[Example], private: Sensitivity) -> list[Example]:
    return [
        _with(example, key={name: HIDDEN if private.hides(name) else part for name, part in example.key.items()})
        for example in examples
    ]


def _where(where: dict[str, Value], rules: Rules, private: Sensitivity) -> dict[str, Value]:
    return {name: value if _shows_segment(name, rules, private) else HIDDEN for name, value in where.items()}


def _shows_segment(name: str, rules: Rules, private: Sensitivity) -> bool:
    """Under `examples: 0`, only the declared segments keep their values."""
    if name == HOUR_OF_DAY:
        return not private.hides(rules.time)
    return not private.hides(name) and (private.shows_examples or name in (*rules.segments, rules.variant))


def _distribution(distribution: Distribution, name: str, private: Sensitivity) -> Distribution:
    if private.hides(name):
        return _with(distribution, wasserstein=None, linf_value=None, unseen_values=[])
    return distribution if private.shows_examples else _with(distribution, linf_value=None, unseen_values=[])


def _drift(drift: Drift, name: str, private: Sensitivity) -> Drift:
    return drift if private.shows_examples and not private.hides(name) else _with(drift, value=None)


def _without_cells(feature: FeatureResult) -> FeatureResult:
    return _with(
        feature,
        examples=[],
        wrong_values=[],
        wrong_pairs=[],
        scatter=None,
        histogram=None if feature.histogram and feature.histogram.labels else feature.histogram,
        causes=[_with(cause, examples=[], value=None) for cause in feature.causes],
    )


def _without_magnitudes(feature: FeatureResult) -> FeatureResult:
    """Drops whatever is in the feature's own unit: an error against a default of 0 is the value itself."""
    return _with(
        feature,
        errors=None,
        histogram=None,
        sql=None,
        lag_curve=[_with(point, mean_error=None) for point in feature.lag_curve],
        causes=[Cause(**cause.model_dump(include=_CAUSE_FIELDS_SHOWN)) for cause in feature.causes],
    )


def _without_times(feature: FeatureResult) -> FeatureResult:
    """An onset is the time of one row, so a sensitive time column decides verdicts but dates nothing."""
    causes = [_with(cause, since=None) for cause in feature.causes]
    return _with(feature, onset=None, ended=None, daily_pattern=None, timeline=None, causes=causes)


def _impact(impact: Impact, rules: Rules, private: Sensitivity) -> Impact:
    return _with(
        impact,
        segments=[_with(segment, where=_where(segment.where, rules, private)) for segment in impact.segments],
        variants=[_impact(variant, rules, private) for variant in impact.variants],
        matured=impact.matured and _impact(impact.matured, rules, private),
    )


def _gate(gate: Gate, rules: Rules, private: Sensitivity) -> Gate:
    by_unit = rules.impact.columns_by_unit() if rules.impact else {}
    units = [unit for unit, names in by_unit.items() if any(map(private.hides, names))]
    hides_time = private.hides(rules.time)

    def shown(found: ConstraintResult) -> ConstraintResult:
        # One row's error, or a small segment's figure, would give its label or amount away.
        value = None if (units if found.in_every else found.row_unit in units) else found.value
        return _with(
            found, value=value, where=_where(found.where, rules, private), day=None if hides_time else found.day
        )

    gate = _with(gate, constraints=[shown(found) for found in gate.constraints])
    return _with(gate, first=None, last=None) if hides_time else gate
