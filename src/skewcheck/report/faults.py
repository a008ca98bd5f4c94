"""Faults as the page shows them: each one's diff, lineage and evidence, and the first screen's answers."""

import re
from collections.abc import Collection, Mapping
from difflib import SequenceMatcher
from typing import NamedTuple

from skewcheck.common.text import clipped, listed, percent, plural, upper_first
from skewcheck.report import facts, sentences
from skewcheck.report.findings.edits import (
    describe_difference,
    describe_edit,
    describe_lost_events,
    edited_lines,
    rival_sentences,
)
from skewcheck.report.findings.faults import edit_leads
from skewcheck.report.findings.impact import moves_metric
from skewcheck.report.formats import figure, signed, where
from skewcheck.report.page import anchor
from skewcheck.result.base import HIDDEN
from skewcheck.result.diagnosis import Cause, Example
from skewcheck.result.edit import Change
from skewcheck.result.fault import Fault
from skewcheck.result.feature import FeatureResult
from skewcheck.result.finding import Finding, Kind
from skewcheck.result.model import Result

MOST_CHANGES, MOST_EXAMPLES = 8, 3
# The picture stays small. The list of groups names every member.
MOST_PEERS, MOST_HEIRS = 5, 7
_LONGEST, _LONGEST_CHANGE = 60, 2000


class Node(NamedTuple):
    feature: FeatureResult
    role: str
    # The share of rows on which this fault makes it wrong.
    rate: float
    heirs: list["Node"]


class DiffLine(NamedTuple):
    number: int | None
    removed: bool
    # Pieces of text, and whether each is what changed.
    pieces: list[tuple[str, bool]]


class FaultCard:
    """One finding about features, with the fault behind it."""

    def __init__(self, result: Result, finding: Finding, fault: Fault, features: Mapping[str, FeatureResult]) -> None:
        self._result, self._features = result, features
        self.finding, self.fault, self.root = finding, fault, features[fault.root]
        self.causes = [cause for cause in self.root.causes if cause.kind in fault.kinds]
        self.anchor = anchor(finding.subject, "fault")

    @property
    def name(self) -> str:
        others = len(self.fault.features) - 1
        return clipped(self.fault.root, _LONGEST) + (f" and {others:,} more" if others else "")

    @property
    def why(self) -> str:
        """The cause in a few words, with no full stop. Empty where there is none to give."""
        fault = self.fault
        if fault.edit and fault.edit.difference and edit_leads(fault):
            return describe_difference(fault.edit.difference)
        if fault.lost_events:
            return describe_lost_events(fault.lost_events)
        if not self.causes:
            return facts.reason(self.root)
        cause = self.causes[0]
        if cause.kind == "unexplained" and not cause.headline:
            return "No known pattern"
        return upper_first(cause.headline.removeprefix("is ") or cause.summary)

    @property
    def place(self) -> str | None:
        """Where to look: lines of the user's SQL, or a table."""
        if edit := self.fault.edit:
            return f"{edit.file or 'The query'}, {edited_lines(edit)}"
        table = self.fault.lost_events.table if self.fault.lost_events else self.fault.table
        return table and f"The table {table}"

    @property
    def examples(self) -> list[Example]:
        """Rows that this fault makes wrong. The root's own may be those of another of its faults."""
        own = [example for cause in self.causes for example in cause.examples]
        return (self.root.examples if self.causes == self.root.causes else own)[:MOST_EXAMPLES]

    def diff(self) -> list[DiffLine]:
        changes = self.fault.edit.changes[:MOST_CHANGES] if self.fault.edit else []
        return [line for change in changes if change.before != HIDDEN for line in _diff_lines(change)]

    def lineage(self) -> tuple[list[Node], int]:
        """Returns the root and its peers, each above the features that inherit from it, and how many are left out."""
        fault, nodes = self.fault, dict[str, Node]()

        def add(name: str, role: str) -> Node:
            feature = self._features[name]
            rate = fault.rate if name == fault.root else (feature.rate or 0) * fault.shares.get(name, 1)
            nodes[name] = Node(feature, role, rate, [])
            return nodes[name]

        own = [name for name in fault.features[1:] if name not in fault.inherited]
        tops = [add(fault.root, "root"), *(add(name, "same cause") for name in own[:MOST_PEERS])]
        inputs = {name: _inputs(self._features[name].causes, fault.features) for name in fault.inherited}
        for _ in range(MOST_HEIRS):
            # An heir is drawn under the first of its inputs that is in the picture.
            edges = ((heir, name) for heir in inputs if heir not in nodes for name in inputs[heir] if name in nodes)
            if not (edge := next(edges, None)):
                break
            heir, parent = edge
            others = [name for name in inputs[heir] if name != parent]
            nodes[parent].heirs.append(
                add(heir, f"inherited, also from {listed(others, 3)}" if others else "inherited")
            )
        return tops, len(fault.features) - len(nodes)

    def evidence(self) -> list[tuple[str, str]]:
        """Returns labelled sentences."""
        result, fault, edit = self._result, self.fault, self.fault.edit
        causes = [sentences.sentence(cause.summary) + facts.fitted_value(cause) for cause in self.causes]
        found = {
            "Cause": f"{describe_edit(edit)}." if edit and edit_leads(fault) else " ".join(causes[:3]),
            "Verdict": self.root.reason and sentences.sentence(facts.reason(self.root)),
            "Reproduces": edit
            and f"The changed query gives {percent(edit.reproduces)} of the wrong values, on requests that the "
            "search never saw.",
            "Fits as well": edit and " ".join(f"{rival}." for rival in rival_sentences(edit)),
            "Where": facts.slices(fault),
            "Since": facts.since(result, fault, fault.root),
            "Cost": result.impact and fault.impact and facts.cost(result.impact, fault.impact),
            "History": sentences.standing(result.history, self.finding),
        }
        return [(label, text) for label, text in found.items() if text]


def fault_cards(result: Result) -> list[FaultCard]:
    """Returns a card for each finding about features, worst first."""
    features, faults = {f.name: f for f in result.features}, {fault.id: fault for fault in result.faults}
    findings = sentences.ranked(result.findings, len(result.findings))[0]
    return [
        FaultCard(result, finding, faults.get(finding.id) or _fault_of(finding, features), features)
        for finding in findings
        if finding.kind is Kind.FEATURE and finding.features and finding.status != "pass"
    ]


def _fault_of(finding: Finding, features: Mapping[str, FeatureResult]) -> Fault:
    """Results that were stored without faults have a finding for each, whose first feature stands for it."""
    root = features[finding.features[0]]
    shared = {name: getattr(root, name) for name in ("slices", "onset", "ended", "daily_pattern", "impact")}
    kinds = [cause.kind for cause in root.causes]
    return Fault(id=finding.id, features=finding.features, kinds=kinds, rate=root.rate or 0, **shared)


def _inputs(causes: list[Cause], members: Collection[str]) -> list[str]:
    return [name for cause in causes if cause.kind == "inherited" for name in cause.columns if name in members]


def _diff_lines(change: Change) -> list[DiffLine]:
    before, after = (re.findall(r"\w+|\s+|.", clipped(text, _LONGEST_CHANGE)) for text in (change.before, change.after))
    blocks = SequenceMatcher(None, before, after, autojunk=False).get_opcodes()
    removed = [("".join(before[start:end]), tag != "equal") for tag, start, end, _, _ in blocks if end > start]
    added = [("".join(after[start:end]), tag != "equal") for tag, _, _, start, end in blocks if end > start]
    return [DiffLine(change.line, True, removed), DiffLine(None, False, added)]


class Group(NamedTuple):
    """Features that fail together."""

    features: list[str]
    note: str
    card: FaultCard | None = None


def groups(result: Result, cards: list[FaultCard]) -> list[Group]:
    if not result.faults and result.together:
        return [Group(g.features, f"{percent(g.overlap)} of their wrong rows are in common") for g in result.together]
    return [Group(card.fault.features, card.why, card) for card in cards if len(card.fault.features) > 1]


class Answer(NamedTuple):
    question: str
    value: str
    note: str | None = None
    # `worse` or `better`.
    tone: str = ""
    # The id that `value` links to.
    target: str | None = None


def answers(result: Result, cards: list[FaultCard]) -> list[Answer]:
    """Returns the tiles of the first screen: the cost, and the why, where and when of the worst fault."""
    if result.status == "error" or result.had_no_traffic:
        return []
    if cards:
        first = cards[0]
        why = Answer("Why", clipped(first.why, 2 * _LONGEST), first.place) if first.why else None
        found = [_cost(result), _first(result, cards), why, _where(first), _since(result, first)]
    else:
        accepted = sum(feature.is_accepted for feature in result.features)
        verdict = f"all pass, {accepted:,} with accepted skew" if accepted else "all pass"
        found = [Answer("Features", f"{len(result.features):,}", verdict), *_rows(result), _cost(result)]
    if not result.impact:
        found.append(Answer("Cost", "Not measured", "it takes an impact section in the rules") if result.join else None)
    return [answer for answer in found if answer]


def _cost(result: Result) -> Answer | None:
    if not result.impact:
        return None
    impact = result.impact.newest_labelled
    question, main = "Cost" if impact is result.impact else f"Cost on {impact.date}", impact.main
    if not main or main.gap is None:
        return Answer(question, "Not measured", impact.reason)
    note = f"{figure(main.offline)} offline, {figure(main.replay)} in serving"
    if main.gap and main.interval and not main.is_sure:
        return Answer(question, f"{signed(main.gap)} {main.title}", f"{note}; may be chance")
    value = f"{signed(main.gap)} {main.title}" if main.gap else f"No change in {main.title}"
    return Answer(question, value, note, facts.direction(impact, main.gap))


def _first(result: Result, cards: list[FaultCard]) -> Answer:
    card, fault = cards[0], cards[0].fault
    notes = [f"wrong on {percent(fault.rate)} of rows"] if fault.rate else []
    gain = fault.impact.fix_gain if fault.impact else None
    if result.impact and gain and facts.direction(result.impact, gain) == "better":
        notes.append(f"a fix {moves_metric(gain, result.impact.metric_title)}")
    verb = "Fix" if card.finding.status == "fail" else "Look at"
    question = f"{verb} first, of {len(cards):,} faults" if cards[1:] else "The one fault"
    return Answer(question, card.name, "; ".join(notes), target=card.anchor)


def _where(card: FaultCard) -> Answer | None:
    if unconfirmed := card.fault.unconfirmed:
        guess = f"Perhaps {clipped(where(unconfirmed.where), _LONGEST)}" if unconfirmed.where else "Not known"
        return Answer("Where", guess, "too few requests to confirm a slice")
    if not card.fault.slices:
        return Answer("Where", "No slice stands out") if card.root.mismatches else None
    found = card.fault.slices[0]
    note = f"{percent(found.rate)} of rows there, {percent(found.rate_elsewhere)} elsewhere"
    return Answer("Where", clipped(where(found.where), _LONGEST), note)


def _since(result: Result, card: FaultCard) -> Answer | None:
    fault, unconfirmed = card.fault, card.fault.unconfirmed
    if fault.onset:
        until = f", until {fault.ended:%H:%M on %Y-%m-%d}" if fault.ended else ""
        return Answer("Since", f"{fault.onset:%H:%M} UTC", f"on {fault.onset:%Y-%m-%d}{until}")
    if fault.daily_pattern:
        return Answer("When", "Daily", fault.daily_pattern)
    incident = result.history.incident_for(card.finding) if result.history else None
    if incident and incident.opened < result.run.date:
        return Answer("Since", str(incident.opened), "the first run that found it")
    if unconfirmed and unconfirmed.onset:
        return Answer("Since", f"Perhaps {unconfirmed.onset:%H:%M} UTC", "too few requests to confirm an onset")
    if passed := facts.last_passed(result, fault.root):
        return Answer("Since", f"After {passed}", "the last run that it passed")
    if unconfirmed:
        return Answer("Since", "Not known", "too few requests to confirm an onset")
    if fault.ended:
        return Answer("Until", f"{fault.ended:%H:%M} UTC", f"on {fault.ended:%Y-%m-%d}")
    return Answer("Since", "No onset found", "within the period checked") if card.root.timeline else None


def _rows(result: Result) -> list[Answer]:
    if join := result.join:
        note = f"{percent(join.serving.coverage)} of serving, {percent(join.offline.coverage)} of offline"
        return [Answer("Rows compared", f"{join.serving.matched:,}", note)]
    if sides := result.population:
        return [
            Answer("Serving rows", f"{sides.serving_rows:,}", f"against {plural(sides.offline_rows, 'offline row')}")
        ]
    return []
