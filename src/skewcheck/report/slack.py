"""A run as one Slack message."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from skewcheck.common.text import listed, percent
from skewcheck.nightly.incidents import next_incidents
from skewcheck.nightly.notifications import CLOSED, IncidentChange, Notification, is_muted, mute_on
from skewcheck.nightly.record import record_of, title_of
from skewcheck.report import sentences
from skewcheck.report import slack_blocks as blocks
from skewcheck.report.alerts import examples_of, owners_of, report_address, report_block
from skewcheck.report.sentences import SIGNS, STATES
from skewcheck.report.slack_blocks import Block
from skewcheck.result.base import SEVERITY
from skewcheck.result.finding import Finding, Kind
from skewcheck.result.history import History, Incident
from skewcheck.result.model import Result
from skewcheck.rules.model import RunRules

MOST_FINDINGS, MOST_MISSED, MOST_OWNERS = 5, 3, 10
_FRESH = ("new", "worsened")
# Where an incident has several changes, the first of these stands.
_OPEN = (*_FRESH, "reminder")
_COUNTED = {"new": "new", "worsened": "worse", "reminder": "still open", "resolved": "resolved"}


class Sharer(NamedTuple):
    """Another model, whose `changes` are the same as some that a message tells."""

    rules: RunRules
    changes: list[IncidentChange]
    linked: bool


def render_slack(
    result: Result,
    rules: RunRules,
    notification: Notification,
    *,
    linked: bool = True,
    sharers: Sequence[Sharer] = (),
    told_with: Mapping[str, str] | None = None,
) -> dict[str, Any]:
    """With no news it still describes the run, for slack.json. `linked` is whether there is a report to open.

    `told_with` names, by incident, the model whose message has already told of it.
    """
    history = result.history or History()
    title = f"{result.status.upper()}: {result.name}, {result.run.date}"
    findings = _Findings(result, rules, notification, told_with or {})
    parts = [
        blocks.header(f"{SIGNS[result.status]} {title}"),
        *_verdict(result, history, findings.in_full),
        *findings.render(),
        *_closed(notification.changes),
        *_missed(notification.missed),
        *_shared(sharers, notification),
    ]
    if history.mutes:
        muted = list(map(sentences.muted, history.mutes))
        parts.append(blocks.small_print(f"Muted: {blocks.names(muted, 480)}"))
    if linked:
        parts.append(report_block(rules))
    counts = Counter[str](change.kind for change in notification.changes if history.days)
    told = [f"{counts[kind]:,} {word}" for kind, word in _COUNTED.items() if kind in counts]
    told += ["an earlier alert"] * bool(notification.missed) + ["on a sample"] * bool(result.run.sample)
    if sharers:
        told.append(f"also in {listed([sharer.rules.name for sharer in sharers])}")
    return blocks.message(f"skewcheck {title}" + (f" ({', '.join(told)})" if told else ""), parts)


def render_slack_test(rules: RunRules) -> dict[str, Any]:
    title = f"Test message: {rules.name}"
    said = "skewcheck can reach this channel. No check was run, and nothing is wrong."
    return blocks.message(f"skewcheck {title}", [blocks.header(title), blocks.paragraph(said)])


def _verdict(result: Result, history: History, told: Sequence[Finding]) -> Iterator[Block]:
    lines = [sentences.sentence(sentences.headline(result))]
    if result.impact and not sentences.is_finding(result, result.impact, told):
        lines.append(f"Cost: {result.impact.summary}")
    yield blocks.paragraph("\n".join(lines), 800)
    if result.run.sample:
        yield blocks.small_print(sentences.sampling(result.run.sample))
    if history.later_date:
        yield blocks.small_print(sentences.later_run(history.later_date))


class _Findings:
    """A run's findings, less what is muted, as those to tell in full and those only to name."""

    def __init__(
        self, result: Result, rules: RunRules, notification: Notification, told_with: Mapping[str, str]
    ) -> None:
        self._told_with = told_with
        self._result, self._rules, record = result, rules, record_of(result, rules)
        self._has_history = bool(result.history and result.history.days)
        incidents = result.history.incidents if result.history and self._has_history else next_incidents([], record)
        self._open = [i for i in incidents if i.is_open and not is_muted(rules, record, i.members)]
        self._incidents = {incident.finding: incident for incident in self._open}
        self._kinds = {c.id: kind for kind in reversed(_OPEN) for c in notification.news if c.kind == kind}
        # A warning is shown only when it is the worst that there is, or the rules ask for it.
        least = min(SEVERITY[record.level], max(SEVERITY[result.status], SEVERITY["warn"]))
        found = [
            finding
            for finding in result.findings
            if SEVERITY[finding.status] >= least
            and not (finding.kind is Kind.FEATURE and is_muted(rules, record, finding.features))
        ]
        # Within that, the result's own order holds, which is by damage.
        found.sort(key=lambda finding: (finding.status != "error", self._kind(finding) not in _FRESH))
        told = {incident.finding for incident in self._open if incident.id in told_with}
        due = [f for f in found if self._kind(f) or f.status == "error" or not notification.is_due]
        self.in_full = [finding for finding in due if self._kind(finding) or finding.id not in told][:MOST_FINDINGS]
        shown = {finding.id for finding in self.in_full}
        self._named = [finding for finding in found if finding.id not in shown]

    def render(self) -> Iterator[Block]:
        slack, advised = self._rules.alerts.slack if self._rules.alerts else None, set[str | None]()
        for finding in self.in_full:
            kind = self._kind(finding) if self._has_history else None
            incident = self._incidents.get(finding.id) if self._has_history else None
            yield _label(finding, kind, incident, self._owners(finding.features))
            advice = None if finding.advice in advised else finding.advice
            advised.add(advice)
            lines = [sentences.sentence(finding.alert_summary or finding.summary), advice]
            yield blocks.paragraph("\n".join(filter(None, lines)), 900)
            if slack and slack.examples and (examples := examples_of(self._result, finding)):
                yield blocks.small_print("\n".join(examples), 300)
        yield from self._rest()

    def _rest(self) -> Iterator[Block]:
        rest = [self._incidents[finding.id] for finding in self._named if finding.id in self._incidents]
        found = {finding.id for finding in [*self.in_full, *self._named]}
        rest += [incident for incident in self._open if incident.finding not in found]
        groups: dict[str, list[str]] = {"Also": [], STATES["ongoing"]: [], sentences.UNCHECKED: []}
        for incident in rest:
            words = "Also" if self._kinds.get(incident.id) in _FRESH else STATES["ongoing"]
            if model := self._told_with.get(incident.id):
                words = f"Told with {model}"
            groups.setdefault(words if incident.checked else sentences.UNCHECKED, []).append(incident.title)
        still_open = {incident.feature for incident in rest}
        warnings = (finding for finding in self._named if finding.id not in self._incidents)
        titles = (f.features[0] if f.kind is Kind.FEATURE and f.features else title_of(f.id) for f in warnings)
        groups["Warnings"] = [title for title in titles if title not in still_open]
        for words, names in groups.items():
            if names:
                yield blocks.paragraph(f"{words}: {blocks.names(names, 600)}")
        # Owners are notified of their own news, not each time that another fault sends a message.
        if owners := self._owners([name for i in rest if i.id in self._kinds for name in i.members]):
            yield blocks.label(f"Also for {_mentions(owners)}")

    def _owners(self, features: Sequence[str]) -> list[str]:
        return owners_of(self._rules, (name for name in features if not mute_on(self._rules, name)))

    def _kind(self, finding: Finding) -> str | None:
        incident = self._incidents.get(finding.id)
        return self._kinds.get(incident.id) if incident else None


def _label(finding: Finding, kind: str | None, incident: Incident | None, owners: Sequence[str]) -> Block:
    words = [f"*{STATES[kind]}*"] if kind else []
    words.append(sentences.label(finding))
    if incident and not (kind == incident.state == "new"):
        words.append(f"open since {incident.opened}")
    if kind == "worsened" and incident and incident.feature and incident.size:
        words.append(f"now on {percent(incident.size)} of rows")
    if owners:
        words.append(f"for {_mentions(owners)}")
    return blocks.label("  ·  ".join(words))


def _mentions(owners: Sequence[str]) -> str:
    more = f" and {len(owners) - MOST_OWNERS:,} more" if len(owners) > MOST_OWNERS else ""
    return ", ".join(map(blocks.mention, owners[:MOST_OWNERS])) + more


def _closed(changes: Sequence[IncidentChange]) -> Iterator[Block]:
    for kind in CLOSED:
        words, most = (f"{SIGNS['pass']} {STATES[kind]}", 2900) if kind == "resolved" else (STATES[kind], 400)
        if titles := [change.title for change in changes if change.kind == kind]:
            yield blocks.paragraph(f"{words}: {blocks.names(titles, most)}")


def _shared(sharers: Sequence[Sharer], notification: Notification) -> Iterator[Block]:
    """Names the other models, and notifies their owners, since they will have no message of their own about this."""
    titles: dict[tuple[str, str], list[str]] = {}
    shared = {sharer.rules.name: {change.fingerprint for change in sharer.changes} for sharer in sharers}
    for change in notification.news:
        if models := [name for name, fingerprints in shared.items() if change.fingerprint in fingerprints]:
            titles.setdefault((STATES[change.kind], blocks.names(models, 600)), []).append(change.title)
    if not titles:
        return
    lines = [f"{state}, also in {models}: {blocks.names(own, 300)}" for (state, models), own in titles.items()]
    yield blocks.paragraph("\n".join(lines))
    owners = [
        owner
        for rules, changes, _ in sharers
        for change in changes
        if change.kind in _OPEN
        for owner in owners_of(rules, (name for name in change.features if not mute_on(rules, name)))
    ]
    if owners:
        yield blocks.label(f"Also for {_mentions(list(dict.fromkeys(owners)))}")
    if addresses := {f"Report of {s.rules.name}": at for s in sharers if s.linked and (at := report_address(s.rules))}:
        yield blocks.links(addresses)


def _missed(missed: Sequence[IncidentChange]) -> Iterator[Block]:
    if not missed:
        return
    yield blocks.label("*From earlier alerts that could not be delivered*")
    by_sentence: dict[tuple[str, str | None], list[str]] = {}
    for change in missed:
        summary = None if change.kind in CLOSED else change.summary
        when = f"{change.date}, {STATES[change.kind]}"
        if (when, summary) not in by_sentence and len(by_sentence) >= MOST_MISSED:
            summary = None
        by_sentence.setdefault((when, summary), []).append(change.title)
    lines = [f"{when}: {(said or blocks.names(titles, 300))[:400]}" for (when, said), titles in by_sentence.items()]
    yield blocks.paragraph("\n".join(lines), 2000)
