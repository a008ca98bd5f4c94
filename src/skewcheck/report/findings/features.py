"""Each fault in the features as a sentence, in order of damage."""

import datetime as dt
from collections.abc import Collection, Sequence

from skewcheck.common.text import listed, number, percent
from skewcheck.report.findings.drift import describe_drift, drift_advice
from skewcheck.result.base import SEVERITY, Value, worst
from skewcheck.result.diagnosis import HOUR_OF_DAY, Slice
from skewcheck.result.feature import FeatureResult
from skewcheck.result.finding import Finding, Kind
from skewcheck.result.impact import Impact
from skewcheck.result.model import Result
from skewcheck.rules.model import Rules

# A second cause with less of the mismatches than this is left to the feature's own section.
NOTABLE_SHARE = 0.2
MOST_SLICES, MOST_IGNORED = 3, 8


def in_order_of_damage(features: Sequence[FeatureResult], impact: Impact | None) -> list[FeatureResult]:
    return sorted(features, key=lambda feature: (*_rank([feature], impact), feature.name))


def feature_findings(result: Result, rules: Rules) -> list[Finding]:
    """Returns one finding for each fault of a judged and redacted result, the most damaging first."""
    groups = _groups(in_order_of_damage(result.features, result.impact))
    return [_finding(group, result, rules) for group in sorted(groups, key=lambda group: _rank(group, result.impact))]


def _rank(features: Sequence[FeatureResult], impact: Impact | None) -> tuple[float, ...]:
    return (
        -max(SEVERITY[feature.status] for feature in features),
        -sum(_damage(feature, impact) for feature in features),
        -max(1.0 if _is_absent(feature) else feature.rate or 0 for feature in features),
    )


def _damage(feature: FeatureResult, impact: Impact | None) -> float:
    if not (impact and feature.impact and feature.impact.effect):
        return 0.0
    return -feature.impact.effect if impact.higher_is_better else feature.impact.effect


def _is_absent(feature: FeatureResult) -> bool:
    return bool(feature.causes) and feature.causes[0].kind == "absent"


def _groups(features: Sequence[FeatureResult]) -> list[list[FeatureResult]]:
    """The features that are not passing, with those that have one thing wrong together."""
    groups: dict[tuple[str, str], list[FeatureResult]] = {}
    for feature in features:
        if feature.status == "pass":
            continue
        if _is_absent(feature) and not feature.causes[0].column:
            key = ("absent", "")
        else:
            key = ("cause", min([feature.name, *feature.shares_cause_with]))
        groups.setdefault(key, []).append(feature)
    return list(groups.values())


def _finding(group: Sequence[FeatureResult], result: Result, rules: Rules) -> Finding:
    first, names = group[0], [feature.name for feature in group]
    advice = first.causes[0].advice if first.causes else None
    alert_summary = None
    if _is_absent(first):
        summary = _absent(group)
        advice = _ignoring(names) if len(names) > 1 else advice
    elif first.mismatches:
        summary, alert_summary = (_skewed(group, result, named) for named in (None, rules.segments))
    elif (drift := first.drift) and drift.stands_out and first.reason == describe_drift(drift, first.type):
        summary = _with_subject(first.name, describe_drift(drift, first.type, named=True))
        alert_summary, advice = _with_subject(first.name, first.reason), drift_advice(drift, rules)
    else:
        summary = _with_subject(first.name, first.reason or "its distribution differs between the sides")
    return Finding(
        # The first by name, which does not change with the night's figures.
        id=Kind.FEATURE.id(min(names)),
        status=worst(feature.status for feature in group),
        features=names,
        summary=summary,
        alert_summary=None if alert_summary == summary else alert_summary,
        advice=advice,
    )


def _with_subject(name: str, reason: str) -> str:
    if reason.startswith("its "):
        return f"{name}'s {reason.removeprefix('its ')}"
    return f"{name} {reason.removeprefix('it ')}" if reason.startswith("it ") else f"{name}: {reason}"


def _absent(group: Sequence[FeatureResult]) -> str:
    if len(group) > 1:
        return f"{len(group):,} offline features are never served: {listed([feature.name for feature in group])}"
    twin = group[0].causes[0].column
    return f"{group[0].name} is never served" + (f", though the log's {twin} holds the same values" if twin else "")


def _ignoring(names: Sequence[str]) -> str:
    shown = ",".join(names) if len(names) <= MOST_IGNORED else f"{','.join(names[:3])},..."
    return f"Log them in serving. If they are not features, pass --ignore {shown} or add them to `ignore` (globs work)."


def _skewed(group: Sequence[FeatureResult], result: Result, named: Collection[str] | None) -> str:
    """`named` are the columns whose values may be quoted; None is all."""
    feature = group[0]
    causes = [cause for cause in feature.causes if cause.kind != "unexplained" and cause.headline]
    notable = [cause for cause in causes if cause.share >= NOTABLE_SHARE or cause.kind == "leak"]
    scope = " ".join(filter(None, [_where(feature.slices, named), _when(feature, result.run.date)]))
    rows = f"{percent(feature.rate or 0)} of rows"
    extent = f"{scope} ({rows})" if scope else f"on {rows}"
    if not notable:
        clauses = [f"{feature.name} differs {extent}"]
    elif notable[0].share > 1 - NOTABLE_SHARE:
        clauses = [f"{feature.name} {notable[0].headline} {extent}"]
    else:
        parts = [f"{cause.headline} ({percent(cause.share)} of the mismatches)" for cause in notable[:2]]
        clauses = [f"{feature.name} differs {extent}: it {' and '.join(parts)}"]
    if feature.reason:
        clauses.append(feature.reason)
    if result.health and (checks := result.health.coinciding(feature.name)):
        clauses.append(f"it began with a breach of {listed(sorted({check.kind for check in checks}))}, a likely cause")
    if others := [other.name for other in group[1:]]:
        clauses.append(f"{listed(others)} share{'s' * (len(others) == 1)} the cause, on the same rows")
    return "; ".join(filter(None, [*clauses, _cost(group, result.impact)]))


def _where(slices: Sequence[Slice], named: Collection[str] | None) -> str:
    # The hours are told as the daily pattern.
    wheres = [{name: value for name, value in s.where.items() if name != HOUR_OF_DAY} for s in slices]
    by_columns: dict[tuple[str, ...], list[dict[str, Value]]] = {}
    for where in filter(None, wheres):
        by_columns.setdefault(tuple(where), []).append(where)
    phrases = []
    for columns, found in by_columns.items():
        parts = []
        for column in columns:
            values = list(dict.fromkeys(_spelt(where[column]) for where in found))
            if named is None or column in named:
                parts.append(f"{column} {listed(values, MOST_SLICES + 1)}")
            else:
                parts.append(f"{'one value' if len(values) == 1 else 'some values'} of {column}")
        phrases.append(f"on {' with '.join(parts)}")
    return " and ".join(phrases)


def _spelt(value: Value) -> str:
    if value is None or value == "":
        return "(missing)" if value is None else "(empty)"
    return str(value).lower() if isinstance(value, bool) else str(value)


def _when(feature: FeatureResult, date: dt.date) -> str:
    onset, ended = feature.onset, feature.ended
    dated = any(moment.date() != date for moment in (onset, ended) if moment)
    form = "%Y-%m-%d %H:%M" if dated else "%H:%M"
    if onset and ended:
        period = f"from {onset:{form}} to {ended:{'%H:%M' if ended.date() == onset.date() else form}} UTC"
    else:
        period = f"since {onset:{form}} UTC" if onset else f"until {ended:{form}} UTC" if ended else ""
    return ", ".join(filter(None, [feature.daily_pattern, period]))


def _cost(group: Sequence[FeatureResult], impact: Impact | None) -> str:
    measured = [feature.impact for feature in group if feature.impact and feature.impact.effect is not None]
    if not (impact and measured):
        return ""
    effect = sum(part.effect or 0 for part in measured)
    if not effect:
        return f"no effect on {impact.metric_title}"
    if all(part.interval and part.interval[0] <= 0 <= part.interval[1] for part in measured):
        return f"no clear effect on {impact.metric_title}"
    return f"{impact.metric_title} {'falls' if effect < 0 else 'rises'} by {number(abs(effect), 2)}"
