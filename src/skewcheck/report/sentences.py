"""What every summary says about a run, worded once. Nothing here quotes a key or a value."""

import datetime as dt
from collections import Counter
from collections.abc import Sequence

from skewcheck.common.text import listed, percent, plural, upper_first
from skewcheck.result.base import SEVERITY, Status
from skewcheck.result.feature import FeatureResult
from skewcheck.result.finding import Finding, Kind, matured_id
from skewcheck.result.history import History, Incident, Muted
from skewcheck.result.impact import Impact
from skewcheck.result.model import Join, Result, RowCounts, Sampling
from skewcheck.result.replay import Replay

_FATES = {
    "matched": "matched",
    "unmatched": "unmatched",
    "repeated": "repeated",
    "ambiguous": "ambiguous",
    "null_key": "with a null key",
}
_TOPICS = {
    Kind.JOIN: "the join",
    Kind.IMPACT: "the metric gap",
    Kind.HEALTH: "serving health",
    Kind.POPULATION: "the population",
    Kind.EXPERIMENT: "the experiment",
    Kind.EVIDENTLY: "the Evidently export",
}
# A bad join casts doubt on the features, and the gap is the sum of what they cost.
_ORDER = {Kind.RUN: 0, Kind.JOIN: 1, Kind.FEATURE: 2, Kind.IMPACT: 3}
SIGNS: dict[Status, str] = {"pass": "✅", "warn": "⚠️", "fail": "🔴", "error": "⛔"}
# An incident's state, or what an alert tells of it.
STATES = {
    "new": "New",
    "ongoing": "Still open",
    "worsened": "Worse",
    "reminder": "Reminder",
    "resolved": "Resolved",
    "retired": "No longer checked",
    "accepted": "Accepted",
}
UNCHECKED = "Still open, and could not be checked"
# The findings that open with the summary of the cost.
_TELL_COST = (Kind.GAP.id(), Kind.NO_GAP.id(), Kind.NOT_EVALUATED.id())


def headline(result: Result) -> str:
    """The verdict in a few words, with no full stop."""
    if result.status == "error":
        return "The check could not decide"
    if result.had_no_traffic:
        return "No traffic, as declared"
    counts, total = Counter(feature.status for feature in result.features), len(result.features)
    worst = counts["fail"] or counts["warn"]
    some = f"{worst:,} of {plural(total, 'feature')}"
    if counts["fail"]:
        features = f"{some} {'is' if worst == 1 else 'are'} skewed"
        faults = sum(finding.kind is Kind.FEATURE and finding.status == "fail" for finding in result.findings)
        features += f", by {plural(faults, 'fault')}" if faults not in (0, worst) else ""
    elif counts["warn"]:
        features = f"{some} {'has a warning' if worst == 1 else 'have warnings'}"
    elif any(feature.is_accepted for feature in result.features):
        features = f"Only accepted skew in {plural(total, 'feature')}"
    elif result.join:
        features = f"No skew in {plural(total, 'feature')}"
    else:
        features = f"No distribution shift in {plural(total, 'feature')}"
    if counts[result.status] and result.status != "pass":
        return features
    # The features alone would read better than the verdict, so what decided it goes first.
    deciding = [_TOPICS.get(f.kind.topic, "the run") for f in result.findings if f.status == result.status != "pass"]
    if not (subjects := list(dict.fromkeys(deciding))):
        return features
    verb = ("fail" if result.status == "fail" else "need") + "s" * (len(subjects) == 1)
    problem = f"{listed(subjects)} {verb}{'' if result.status == 'fail' else ' a look'}"
    return f"{upper_first(problem)}; {features[0].lower()}{features[1:]}"


def pairing(result: Result) -> str | None:
    """What was set against what."""
    if result.join:
        return _joined(result.join, result.replay is not None) + _excused(result.features)
    if sides := result.population:
        return (
            f"With no key, rows are not paired: only the distributions of {plural(sides.serving_rows, 'serving row')} "
            f"and {plural(sides.offline_rows, 'offline row')} are compared, so stale or misplaced values can pass."
        ) + (
            f" Not tested for a shift, as identifiers or times: {listed(sides.identifiers)}."
            if sides.identifiers
            else ""
        )
    return None


def _joined(join: Join, is_replayed: bool) -> str:
    on = f" on {', '.join(join.key)}" if join.key else ""
    if join.serving.matched == join.serving.rows == join.offline.matched == join.offline.rows:
        said = f"{plural(join.serving.matched, 'row')} matched{on}: every row of both sides."
    else:
        sides = f"Serving: {_fates(join.serving)}. Offline: {_fates(join.offline)}."
        said = f"{plural(join.serving.matched, 'row')} matched{on}. {sides}"
    if join.fallback and join.fallback.serving:
        said += f" Counted apart: {plural(join.fallback.serving, 'fallback row')}."
    if counts := [plural(count, f"{side} row") for side, count in join.outside_period or () if count]:
        said += f" Outside the period: {listed(counts)}."
    if join.mismatching_rows:
        said += (
            f" At least one feature differs on {percent(join.mismatching_rows / join.serving.matched)} of matched rows."
        )
    if join.log_only:
        where = "requests or their answers" if is_replayed else "log"
        said += f" Only in the {where}, so not compared: {listed(join.log_only)}."
    return said


def _excused(features: list[FeatureResult]) -> str:
    lagging = sorted((f for f in features if f.within_lag), key=lambda feature: -feature.within_lag)
    shares = [f"{percent(feature.within_lag / feature.compared)} of {feature.name}" for feature in lagging]
    said = f" Excused by `max_lag`: {listed(shares)}." if shares else ""
    if errors := {f.name: f.lag_unsearched.excusable / f.mismatches for f in features if f.lag_unsearched}:
        said += (
            f" `max_lag` was searched on only a sample of {listed(list(errors))}, whose mismatches may be counted "
            f"up to {percent(max(errors.values()))} too high."
        )
    return said


def _fates(counts: RowCounts) -> str:
    others = [f"{n:,} {word}" for fate, word in _FATES.items() if fate != "matched" and (n := getattr(counts, fate))]
    return ", ".join([plural(counts.rows, "row"), *(others or ["all matched"])])


def replay(replay: Replay) -> str:
    return f"Sent {plural(replay.requests, 'request')}. {unexercised(replay)}".strip()


def unexercised(replay: Replay) -> str:
    if not (names := replay.unexercised):
        return ""
    each = "each" if names[1:] else "it"
    return f"The requests never exercised {listed(names, len(names))}: {each} had one value, or none, on all of them."


def sampling(sample: Sampling) -> str:
    return (
        f"Only a sample of {percent(sample.share)} was checked ({plural(sample.requests, 'request')}). "
        f"A fault on fewer than {percent(sample.smallest_detectable_rate)} of requests may be missed."
    )


def clean_features(result: Result) -> str | None:
    clean = sum(feature.status == "pass" and not feature.is_accepted for feature in result.features)
    if not clean:
        return None
    subject = plural(clean, "feature" if clean == len(result.features) else "other feature")
    if result.join:
        return f"{subject} {'passes' if clean == 1 else 'pass'} on every matched row."
    return f"{subject} {'shows' if clean == 1 else 'show'} no shift that is both large and significant."


def matured(impact: Impact) -> str:
    return f"The labels of {impact.date} are now complete. {impact.summary}"


def is_finding(result: Result, impact: Impact, among: Sequence[Finding] | None = None) -> bool:
    """Returns whether one of the result's findings, or of those given, already states the impact's summary."""
    ids = _TELL_COST if impact is result.impact else tuple(map(matured_id, _TELL_COST))
    return any(finding.id in ids for finding in (result.findings if among is None else among))


def label(finding: Finding) -> str:
    return STATES["accepted"] if finding.accepted else "Note" if finding.status == "pass" else finding.status.title()


def left_out(count: int) -> str:
    return f"And {plural(count, 'more finding')}"


def ranked(findings: list[Finding], most: int, then: int = 0) -> tuple[list[Finding], list[Finding], int]:
    """Those to show, those to fold away, and how many are left. Features never crowd out another kind."""
    findings = sorted(
        findings, key=lambda finding: (-SEVERITY[finding.status], _ORDER.get(finding.kind.topic, len(_ORDER)))
    )
    features = [index for index, finding in enumerate(findings) if finding.kind.topic is Kind.FEATURE]
    later = set(features[most:])
    shown = [finding for index, finding in enumerate(findings) if index not in later]
    return shown, [findings[index] for index in features[most : most + then]], max(0, len(later) - then)


def standing(history: History | None, finding: Finding) -> str:
    """Returns whether a finding is news, and whether it is muted."""
    if not history or finding.accepted:
        return ""
    features = finding.features if finding.kind is Kind.FEATURE else []
    return _standing(history, history.incident_for(finding), features)


def feature_standing(history: History, name: str) -> str:
    return _standing(history, history.incident_of(name), [name])


def _standing(history: History, incident: Incident | None, features: Sequence[str]) -> str:
    mutes = [muted(mute) for mute in history.mutes if mute.feature in features]
    age = _age(history, incident) if incident else ""
    return f"{age} Muted: {listed(mutes)}.".lstrip() if mutes else age


def _age(history: History, incident: Incident) -> str:
    if incident.state == "new":
        # On a first run everything is new, which is not worth saying.
        return "New." if len(history.days) > 1 else ""
    if not incident.is_open:
        return f"{STATES[incident.state]}; it opened on {incident.opened}."
    if incident.runs_within_budget and incident.checked:
        return f"Open since {incident.opened}; only just within its budget."
    return f"Worse; open since {incident.opened}." if incident.state == "worsened" else f"Open since {incident.opened}."


def muted(mute: Muted) -> str:
    return f"{mute.feature} until {mute.until} ({mute.reason})"


def later_run(date: dt.date) -> str:
    return f"This is a run of an earlier date. The newest is {date}."


def history_notes(history: History) -> list[str]:
    """Returns what changed since earlier runs and has no finding of its own."""
    lists = {
        STATES["resolved"]: [incident.title for incident in history.incidents if incident.state == "resolved"],
        UNCHECKED: [incident.title for incident in history.incidents if incident.is_open and not incident.checked],
        STATES["retired"]: [
            *history.retired,
            *(i.title for i in history.incidents if i.state == "retired" and i.feature not in history.retired),
        ],
    }
    notes = [f"{lead}: {listed(names)}." for lead, names in lists.items() if names]
    return [*notes, later_run(history.later_date)] if history.later_date else notes


def moment(when: dt.datetime) -> str:
    return f"{when.astimezone(dt.UTC) if when.tzinfo else when:%Y-%m-%d %H:%M} UTC"


def sentence(text: str) -> str:
    return text if text.endswith((".", "?", "!")) else f"{text}."
