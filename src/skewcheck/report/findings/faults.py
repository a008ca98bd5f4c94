"""Each fault in the features as a sentence."""

import datetime as dt
from collections.abc import Collection, Iterator, Mapping, Sequence

from skewcheck.common.text import listed, number, percent
from skewcheck.report.findings.drift import describe_drift, drift_advice
from skewcheck.report.findings.edits import (
    describe_edit,
    describe_lost_events,
    describe_not_searched,
    describe_rivals,
    edit_advice,
)
from skewcheck.report.findings.impact import moves_metric
from skewcheck.result.base import Status, Value
from skewcheck.result.diagnosis import HOUR_OF_DAY, Cause, Slice, Unconfirmed
from skewcheck.result.edit import Edit
from skewcheck.result.fault import Fault
from skewcheck.result.feature import FeatureResult
from skewcheck.result.finding import Finding
from skewcheck.result.model import Result
from skewcheck.rules.impact import ImpactRules
from skewcheck.rules.model import Rules
from skewcheck.stats.intervals import excludes_zero

# A second cause with less of the mismatches than this is left to the feature's own section.
NOTABLE_SHARE = 0.2
MOST_SLICES, MOST_NAMED, MOST_IGNORED = 3, 3, 8


def fault_finding(
    status: Status, fault: Fault, features: Mapping[str, FeatureResult], result: Result, rules: Rules
) -> Finding:
    root = features[fault.root]
    causes = [cause for cause in root.causes if cause.kind in fault.kinds]
    advice, alert_summary = causes[0].advice if causes else None, None
    if fault.kinds == ["absent"]:
        summary = _absent(fault.features, causes[0].column)
        # Several absent features are priced one by one, so none has the fault's cost.
        summary = _with_cost(summary, fault, result, rules) if len(fault.features) == 1 else summary
        advice = _ignoring(fault.features) if len(fault.features) > 1 else advice
    elif root.mismatches:
        summary, alert_summary = (
            _skewed(fault, root, causes, result, rules, named) for named in (None, rules.segments)
        )
        advice = _advice(fault, advice, result)
    elif (drift := root.drift) and drift.stands_out and root.reason == describe_drift(drift, root.type):
        summary = _with_subject(root.name, describe_drift(drift, root.type, named=True))
        alert_summary, advice = _with_subject(root.name, root.reason), drift_advice(drift, rules)
    else:
        summary = _with_subject(root.name, root.reason or "its distribution differs between the sides")
    return Finding(
        id=fault.id,
        status=status,
        features=fault.features,
        summary=summary,
        alert_summary=None if alert_summary == summary else alert_summary,
        advice=advice,
        effect=fault.impact and fault.impact.effect,
        fix_gain=fault.impact and fault.impact.fix_gain,
        edit=fault.edit,
    )


def _with_subject(name: str, reason: str) -> str:
    if reason.startswith("its "):
        return f"{name}'s {reason.removeprefix('its ')}"
    return f"{name} {reason.removeprefix('it ')}" if reason.startswith("it ") else f"{name}: {reason}"


def _absent(names: Sequence[str], copy: str | None) -> str:
    if len(names) > 1:
        return f"{len(names):,} offline features are never served: {listed(names)}"
    return f"{names[0]} is never served" + (f", though the log's {copy} holds the same values" if copy else "")


def _ignoring(names: Sequence[str]) -> str:
    shown = ",".join(names) if len(names) <= MOST_IGNORED else f"{','.join(names[:3])},..."
    return f"Log them in serving. If they are not features, pass --ignore {shown} or add them to `ignore` (globs work)."


def _skewed(
    fault: Fault,
    root: FeatureResult,
    causes: Sequence[Cause],
    result: Result,
    rules: Rules,
    named: Collection[str] | None,
) -> str:
    """`named` are the columns whose values may be quoted; None is all."""
    if fault.edit and edit_leads(fault):
        said = describe_edit(fault.edit if named is None else _without_data(fault.edit, named))
        # A rival may quote values too.
        rivals = describe_rivals(fault.edit) if named is None else None
        return _with_cost(f"{said}. {_reach(fault, root)}", fault, result, rules) + (
            f". {rivals.removesuffix('.')}" if rivals else ""
        )
    if fault.lost_events:
        return _with_cost(f"{describe_lost_events(fault.lost_events)}. {_reach(fault, root)}", fault, result, rules)
    whole = sum(cause.share for cause in causes)
    notable = [
        cause
        for cause in causes
        if cause.headline
        and (cause.kind != "unexplained" or cause.share > (1 - NOTABLE_SHARE) * whole)
        and (cause.share >= NOTABLE_SHARE * whole or cause.kind == "leak")
    ]
    scope = " ".join(filter(None, [_where(fault.slices, named), _when(fault, result.run.date)]))
    rows = f"{percent(fault.rate)} of rows"
    extent = f"{scope} ({rows})" if scope else f"on {rows}"
    if not notable:
        clauses = [f"{root.name} differs {extent}"]
    elif notable[0].share > (1 - NOTABLE_SHARE) * whole:
        clauses = [f"{root.name} {notable[0].headline} {extent}"]
    else:
        parts = [f"{cause.headline} ({percent(cause.share / whole)} of the mismatches)" for cause in notable[:2]]
        clauses = [f"{root.name} differs {extent}: it {' and '.join(parts)}"]
    clauses += filter(None, [root.reason])
    if result.health and (checks := result.health.coinciding(root.name)):
        clauses.append(f"it began with a breach of {listed(sorted({check.kind for check in checks}))}, a likely cause")
    said = _with_cost("; ".join([*clauses, *_others(fault)]), fault, result, rules)
    return said + _best_candidate(fault.unconfirmed, named)


def _best_candidate(found: Unconfirmed | None, named: Collection[str] | None) -> str:
    if not (found and (found.where or found.onset)):
        return ""
    guesses = [_where([found], named), f"since {found.onset:%Y-%m-%d %H:%M} UTC" if found.onset else ""]
    return f". It may be only {' '.join(filter(None, guesses))}, but {found.requests} requests are too few to be sure"


def edit_leads(fault: Fault) -> bool:
    """A unit or a leak is better known by that name than by the change to the SQL."""
    difference = fault.edit.difference if fault.edit else None
    is_unit = difference is not None and difference.kind in ("scale", "column", "zone")
    return fault.kinds[0] in ("logic", "stale", "unexplained", "window") or not (is_unit or fault.kinds[0] == "leak")


def _without_data(edit: Edit, named: Collection[str]) -> Edit:
    """Returns the edit as an alert may tell it: with no value from the data but those of the declared segments."""
    difference = edit.difference
    # A factor or a threshold is a figure, but a filter's value, a cap and a default are cells.
    holds_cells = difference and difference.kind in ("filter_added", "filter_changed", "clip", "nulls")
    if difference and holds_cells and difference.column not in named:
        difference = difference.model_copy(update={"values": []})
    where = {name: values if name in named else [] for name, values in edit.where.items()}
    return edit.model_copy(update={"difference": difference, "where": where})


def _reach(fault: Fault, root: FeatureResult) -> str:
    others = fault.features[1:]
    more = (
        f", and {listed(others) if len(others) == 1 else f'{len(others):,} other features'} with it" if others else ""
    )
    return f"This changes {fault.root} on {percent(fault.rate)} of rows{more}" + (
        f"; {root.reason}" if root.breaches else ""
    )


def _advice(fault: Fault, of_cause: str | None, result: Result) -> str | None:
    if fault.edit and edit_leads(fault):
        return edit_advice(fault.edit)
    if fault.lost_events:
        return f"Compare the events that reach serving with the rows of {fault.lost_events.table}."
    if result.edit_search and fault.kinds[0] in ("unexplained", "window"):
        return " ".join(filter(None, [of_cause, describe_not_searched(result.edit_search, fault.root)]))
    return of_cause


def _others(fault: Fault) -> Iterator[str]:
    def subject(names: Sequence[str], verb: str) -> str:
        if len(names) == 1:
            return f"{names[0]} {verb}s"
        return f"{listed(names) if len(names) <= MOST_NAMED else f'{len(names):,} features'} {verb}"

    if peers := [name for name in fault.features[1:] if name not in fault.inherited]:
        yield f"{subject(peers, 'share')} the cause" + (f", all read from {fault.table}" if fault.table else "")
    if fault.inherited:
        yield f"{subject(fault.inherited, 'inherit')} it"


def _where(slices: Sequence[Slice | Unconfirmed], named: Collection[str] | None) -> str:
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


def _when(fault: Fault, date: dt.date) -> str:
    onset, ended = fault.onset, fault.ended
    dated = any(moment.date() != date for moment in (onset, ended) if moment)
    form = "%Y-%m-%d %H:%M" if dated else "%H:%M"
    if onset and ended:
        period = f"from {onset:{form}} to {ended:{'%H:%M' if ended.date() == onset.date() else form}} UTC"
    else:
        period = f"since {onset:{form}} UTC" if onset else f"until {ended:{form}} UTC" if ended else ""
    return ", ".join(filter(None, [fault.daily_pattern, period]))


def _with_cost(text: str, fault: Fault, result: Result, rules: Rules) -> str:
    """Returns the text with the fault's cost in the metric, and with the outcomes that it changes, which is certain."""
    cost, impact = fault.impact, result.impact
    if not (cost and impact and rules.impact):
        return text
    metric = impact.metric_title
    if cost.read_by_model is False and not (cost.effect or cost.changed):
        unread = "it" if len(fault.features) == 1 else "them"
        return f"{text}; no effect on {metric}, as the model does not read {unread}"
    changes = None if cost.changed is None else _changes(cost.changed, rules.impact)
    if cost.effect is None:
        if changes is None:
            return text
        # Without a model, another fault on the same rows may be what changes them.
        return f"{text}; {'a fix' if cost.read_by_model else 'where it differs, skew'} {changes}"
    if cost.fix_gain and excludes_zero(cost.fix_interval or cost.interval):
        # Faults in the very same features are priced as one, since their cells cannot be told apart.
        is_shared = any(other is not fault and other.features == fault.features for other in result.faults)
        fix = f"Fixing all of {fault.root}'s faults" if is_shared else "A fix"
        if cost.group in rules.impact.feature_groups:
            fix = f"Fixing all of {cost.group}"
        # A cell that two faults make wrong has no known value with only one of them fixed.
        overlaps = any(o.features != fault.features and set(o.features) & set(fault.features) for o in result.faults)
        return f"{text}. {fix} {moves_metric(cost.fix_gain, metric, about=overlaps)}" + (
            # In short lists the metric can move although the top holds the same items.
            f" and {changes}" if cost.changed else ""
        )
    if cost.effect and (cost.interval is None or excludes_zero(cost.interval)):
        effect = f"{metric} {'falls' if cost.effect < 0 else 'rises'} by {number(abs(cost.effect), 2)}"
        return f"{text}; {effect}" + (f", and a fix {changes}" if changes else "")
    said = f"{text}; no {'clear ' * bool(cost.effect)}effect on {metric}"
    return f"{said}, {'but' if cost.changed else 'and'} a fix {changes}" if changes else said


def _changes(share: float, rules: ImpactRules) -> str:
    if rules.task == "ranking":
        top = f"top {rules.k}"
        return f"changes the {top} of {percent(share)} of requests" if share else f"keeps the same items in every {top}"
    verb, outcome = ("changes", "prediction") if rules.task == "regression" else ("flips", "decision")
    return f"{verb} {percent(share)} of {outcome}s" if share else f"{verb} no {outcome}"
