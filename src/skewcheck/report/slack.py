"""A run as one Slack message."""

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any

from skewcheck.common.text import percent
from skewcheck.nightly.notifications import Change, Notification, ids_of, is_muted
from skewcheck.nightly.record import FEATURE, feature_of
from skewcheck.report import sentences
from skewcheck.report import slack_blocks as blocks
from skewcheck.report.alerts import examples_of, owners_of, report_block
from skewcheck.report.slack_blocks import Block
from skewcheck.result.base import SEVERITY, Status
from skewcheck.result.finding import Finding
from skewcheck.result.history import History, Incident
from skewcheck.result.model import Result
from skewcheck.rules.model import RunRules

MOST_FINDINGS, MOST_MISSED, MOST_OWNERS = 5, 3, 10
SIGNS: dict[Status, str] = {"pass": "✅", "warn": "⚠️", "fail": "🔴", "error": "⛔"}
# In the order that findings are shown.
_KINDS = {"new": "New", "worsened": "Worse", "reminder": "Reminder"}
_FRESH = ("new", "worsened")
_COUNTED = {"new": "new", "worsened": "worse", "reminder": "still open", "resolved": "resolved"}


def render_slack(result: Result, rules: RunRules, notification: Notification, *, linked: bool = True) -> dict[str, Any]:
    """With no news it still describes the run, for slack.json. `linked` is whether there is a report to open."""
    history = result.history or History()
    title = f"{result.status.upper()}: {result.name}, {result.run.date}"
    findings = _Findings(result, rules, notification)
    parts = [
        blocks.header(f"{SIGNS[result.status]} {title}"),
        *_verdict(result, history, findings.in_full),
        *findings.render(),
        *_closed(notification.changes),
        *_missed(notification.missed),
    ]
    if history.mutes:
        muted = [f"{mute.feature} until {mute.until} ({mute.reason})" for mute in history.mutes]
        parts.append(blocks.small_print(f"Muted: {blocks.names(muted, 480)}"))
    if linked:
        parts.append(report_block(rules))
    counts = Counter[str](change.kind for change in notification.changes if history.days)
    told = [f"{counts[kind]:,} {word}" for kind, word in _COUNTED.items() if kind in counts]
    told += ["an earlier alert"] * bool(notification.missed) + ["on a sample"] * bool(result.run.sample)
    return blocks.message(f"skewcheck {title}" + (f" ({', '.join(told)})" if told else ""), parts)


def render_slack_test(rules: RunRules) -> dict[str, Any]:
    title = f"Test message: {rules.name}"
    said = "skewcheck can reach this channel. No check was run, and nothing is wrong."
    return blocks.message(f"skewcheck {title}", [blocks.header(title), blocks.paragraph(said)])


def _verdict(result: Result, history: History, told: Sequence[Finding]) -> Iterator[Block]:
    lines = [sentences.sentence(sentences.headline(result))]
    if result.impact and not any(result.impact.summary in finding.summary for finding in told):
        lines.append(f"Cost: {result.impact.summary}")
    yield blocks.paragraph("\n".join(lines), 800)
    if result.run.sample:
        yield blocks.small_print(sentences.sampling(result.run.sample))
    if history.later_date:
        yield blocks.small_print(f"This is a run of an earlier date. The newest is {history.later_date}.")


class _Findings:
    """A run's findings, less what is muted, as those to tell in full and those only to name."""

    def __init__(self, result: Result, rules: RunRules, notification: Notification) -> None:
        self._result, self._rules, self._history = result, rules, result.history or History()
        self._open = {incident.id: incident for incident in self._history.incidents if incident.is_open}
        changes = [change for change in [*notification.missed, *notification.changes] if change.kind in _KINDS]
        # Where an id has several kinds, the one first in `_KINDS` stands.
        self._kinds = {change.id: kind for kind in reversed(_KINDS) for change in changes if change.kind == kind}
        # A warning is shown only when it is the worst that there is, or the rules ask for it.
        level = SEVERITY[rules.alerts.level if rules.alerts else "fail"]
        least = min(level, max(SEVERITY[result.status], SEVERITY["warn"]))
        found = [finding for finding in result.findings if SEVERITY[finding.status] >= least and self._ids(finding)]
        # Within that, the result's own order holds, which is by damage.
        found.sort(key=lambda finding: (finding.status != "error", self._kind(finding) not in _FRESH))
        told = [f for f in found if self._kind(f) or f.status == "error" or not notification.is_due]
        self.in_full = told[:MOST_FINDINGS]
        shown = {finding.id for finding in self.in_full}
        self._named = [id_ for finding in found if finding.id not in shown for id_ in self._ids(finding)]

    def render(self) -> Iterator[Block]:
        slack = self._rules.alerts.slack if self._rules.alerts else None
        for finding in self.in_full:
            incidents = [self._open[id_] for id_ in self._ids(finding) if id_ in self._open]
            owners = owners_of(self._rules, (name for name in finding.features if not is_muted(self._rules, name)))
            yield _label(finding, self._kind(finding) if self._history.days else None, incidents, owners)
            lines = [sentences.sentence(finding.alert_summary or finding.summary), finding.advice]
            yield blocks.paragraph("\n".join(filter(None, lines)), 900)
            if slack and slack.examples and (examples := examples_of(self._result, finding)):
                yield blocks.small_print("\n".join(examples), 300)
        yield from self._rest()

    def _rest(self) -> Iterator[Block]:
        unseen = [id_ for id_, incident in self._open.items() if not incident.checked and self._is_loud(id_)]
        told = {*unseen, *(id_ for finding in self.in_full for id_ in ids_of(finding))}
        rest = [id_ for id_ in dict.fromkeys([*self._named, *filter(self._is_loud, self._open)]) if id_ not in told]
        groups: dict[str, list[str]] = {"Also": [], "Still open": [], "Still open, and could not be checked": unseen}
        for id_ in rest:
            fresh = self._kinds.get(id_) in _FRESH
            groups.setdefault("Also" if fresh else "Still open" if id_ in self._open else "Warnings", []).append(id_)
        for words, ids in groups.items():
            if titles := [self._open[id_].title if id_ in self._open else id_.removeprefix(FEATURE) for id_ in ids]:
                yield blocks.paragraph(f"{words}: {blocks.names(titles, 600)}")
        # Owners are notified of their own news, not each time that another fault sends a message.
        features = (feature_of(id_) for id_ in [*rest, *unseen] if id_ in self._kinds)
        if owners := owners_of(self._rules, filter(None, features)):
            yield blocks.label(f"Also for {_mentions(owners)}")

    def _is_loud(self, id_: str) -> bool:
        return not is_muted(self._rules, feature_of(id_))

    def _ids(self, finding: Finding) -> list[str]:
        return list(filter(self._is_loud, ids_of(finding)))

    def _kind(self, finding: Finding) -> str | None:
        own = {self._kinds.get(id_) for id_ in self._ids(finding)}
        return next((kind for kind in _KINDS if kind in own), None)


def _label(finding: Finding, kind: str | None, incidents: Sequence[Incident], owners: Sequence[str]) -> Block:
    words = [f"*{_KINDS[kind]}*"] if kind else []
    words.append(finding.status.capitalize())
    if incidents and (kind != "new" or all(incident.state != "new" for incident in incidents)):
        words.append(f"open since {min(incident.opened for incident in incidents)}")
    if kind == "worsened" and len(incidents) == 1 and incidents[0].feature and incidents[0].size:
        words.append(f"now on {percent(incidents[0].size)} of rows")
    if owners:
        words.append(f"for {_mentions(owners)}")
    return blocks.label("  ·  ".join(words))


def _mentions(owners: Sequence[str]) -> str:
    more = f" and {len(owners) - MOST_OWNERS:,} more" if len(owners) > MOST_OWNERS else ""
    return ", ".join(map(blocks.mention, owners[:MOST_OWNERS])) + more


def _closed(changes: Sequence[Change]) -> Iterator[Block]:
    for kind, words, most in (("resolved", "✅ Resolved", 2900), ("retired", "No longer checked", 400)):
        if titles := [change.title for change in changes if change.kind == kind]:
            yield blocks.paragraph(f"{words}: {blocks.names(titles, most)}")


def _missed(missed: Sequence[Change]) -> Iterator[Block]:
    if not missed:
        return
    yield blocks.label("*From earlier alerts that could not be delivered*")
    by_sentence: dict[tuple[str, str | None], list[str]] = {}
    for change in missed:
        words = _KINDS.get(change.kind) or {"resolved": "Resolved", "retired": "No longer checked"}[change.kind]
        summary = change.summary if change.kind in _KINDS else None
        when = f"{change.date}, {words}"
        if (when, summary) not in by_sentence and len(by_sentence) >= MOST_MISSED:
            summary = None
        by_sentence.setdefault((when, summary), []).append(change.title)
    lines = [f"{when}: {(said or blocks.names(titles, 300))[:400]}" for (when, said), titles in by_sentence.items()]
    yield blocks.paragraph("\n".join(lines), 2000)
