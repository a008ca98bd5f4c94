"""A run as one Slack message."""

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any

from skewcheck.history.news import Change, News, ids_of, is_muted
from skewcheck.history.record import FEATURE
from skewcheck.render import sentences
from skewcheck.render import slack_blocks as blocks
from skewcheck.render.alert import examples_of, owners_of, report_address
from skewcheck.render.slack_blocks import Block
from skewcheck.result.base import SEVERITY, Finding, Status
from skewcheck.result.history import History, Incident
from skewcheck.result.model import Result
from skewcheck.rules.model import RunRules
from skewcheck.wording import percent

MOST_FINDINGS, MOST_MISSED, MOST_OWNERS = 5, 3, 10
_SIGNS: dict[Status, str] = {"pass": "✅", "warn": "⚠️", "fail": "🔴", "error": "⛔"}
# In the order that findings are shown.
_KINDS = {"new": "New", "worsened": "Worse", "reminder": "Reminder"}
_COUNTED = {"new": "new", "worsened": "worse", "reminder": "still open", "resolved": "resolved"}


def render_slack(result: Result, rules: RunRules, news: News, *, linked: bool = True) -> dict[str, Any]:
    """With no news it still describes the run, for slack.json. `linked` is whether there is a report to open."""
    history = result.history or History()
    title = f"{result.status.upper()}: {result.name}, {result.run.date}"
    parts = [blocks.header(f"{_SIGNS[result.status]} {title}"), *_verdict(result, history)]
    parts += _findings(result, rules, news, history)
    parts += _closed(news.changes)
    parts += _missed(news.missed)
    if history.mutes:
        muted = [f"{mute.feature} until {mute.until} ({mute.reason})" for mute in history.mutes]
        parts.append(blocks.small_print(f"Muted: {blocks.names(muted, 480)}"))
    if linked and (address := report_address(rules)):
        parts.append(blocks.line(blocks.link(address, "Open the report")))
    elif linked:
        parts.append(blocks.small_print(f"Report: {rules.folder / 'report.html'}"))
    counts = Counter[str](change.kind for change in news.changes if history.days)
    told = [f"{counts[kind]:,} {word}" for kind, word in _COUNTED.items() if kind in counts]
    told += ["an earlier alert"] * bool(news.missed) + ["on a sample"] * bool(result.run.sample)
    return blocks.message(f"skewcheck {title}" + (f" ({', '.join(told)})" if told else ""), parts)


def render_slack_test(rules: RunRules) -> dict[str, Any]:
    title = f"Test message: {rules.name}"
    said = "skewcheck can reach this channel. No check was run, and nothing is wrong."
    return blocks.message(f"skewcheck {title}", [blocks.header(title), blocks.paragraph(said)])


def _verdict(result: Result, history: History) -> Iterator[Block]:
    lines = [sentences.sentence(sentences.headline(result))]
    if result.impact and result.impact.summary:
        lines.append(f"Cost: {result.impact.summary}")
    yield blocks.paragraph("\n".join(lines), 800)
    if result.run.sample:
        yield blocks.small_print(sentences.sampling(result.run.sample))
    if history.later_date:
        yield blocks.small_print(f"This is a run of an earlier date. The newest is {history.later_date}.")


def _findings(result: Result, rules: RunRules, news: News, history: History) -> Iterator[Block]:
    """News first, and within that the result's own order, which is by damage."""
    kinds = {change.id: change.kind for change in [*news.changes, *news.missed] if change.kind in _KINDS}
    kinds |= {change.id: change.kind for change in news.changes if change.kind in ("new", "worsened")}
    incidents = {incident.id: incident for incident in history.incidents if incident.is_open}
    level = SEVERITY[rules.alerts.level if rules.alerts else "fail"]

    def loud(finding: Finding) -> list[str]:
        ids = ids_of(finding)
        return [i for i in ids if not (i.startswith(FEATURE) and is_muted(rules, i.removeprefix(FEATURE)))]

    def kind_of(finding: Finding) -> str | None:
        own = {kinds.get(id_) for id_ in loud(finding)}
        return next((kind for kind in _KINDS if kind in own), None)

    # A warning is shown only when it is the worst that there is.
    least = min(level, max(SEVERITY[result.status], SEVERITY["warn"]))
    findings = [finding for finding in result.findings if SEVERITY[finding.status] >= least and loud(finding)]
    findings.sort(key=lambda finding: (finding.status != "error", kind_of(finding) not in ("new", "worsened")))
    for finding in findings[:MOST_FINDINGS]:
        kind, own = kind_of(finding), [incidents[id_] for id_ in loud(finding) if id_ in incidents]
        features = [name for name in finding.features if not is_muted(rules, name)]
        # Owners are notified of news, not each time that another fault sends a message.
        yield _label(finding, kind if history.days else None, own, owners_of(rules, features) if kind else [])
        lines = [sentences.sentence(finding.alert_summary or finding.summary), *filter(None, [finding.advice])]
        yield blocks.paragraph("\n".join(lines), 900)
        if (
            rules.alerts
            and rules.alerts.slack
            and rules.alerts.slack.examples
            and (seen := examples_of(result, finding))
        ):
            yield blocks.small_print("\n".join(seen), 300)

    shown = {id_ for finding in findings[:MOST_FINDINGS] for id_ in ids_of(finding)}
    rest = dict.fromkeys(id_ for finding in findings[MOST_FINDINGS:] for id_ in loud(finding) if id_ not in shown)
    fresh = [id_ for id_ in rest if kinds.get(id_) in ("new", "worsened") and history.days]
    older = sorted(rest.keys() - fresh, key=list(rest).index)
    for words, ids in (("Also new or worse", fresh), ("Also open", older)):
        if ids:
            titles = [incidents[id_].title if id_ in incidents else id_.removeprefix(FEATURE) for id_ in ids]
            yield blocks.paragraph(f"{words} ({len(ids):,}): {blocks.names(titles, 700)}")
    unseen = [i for i in incidents.values() if not i.checked and not is_muted(rules, i.feature)]
    if unseen:
        titles = [incident.title for incident in unseen]
        yield blocks.paragraph(f"Still open, and could not be checked this time: {blocks.names(titles, 500)}")
    others = [id_ for id_ in [*rest, *(incident.id for incident in unseen)] if id_ in kinds]
    if owners := owners_of(rules, (id_.removeprefix(FEATURE) for id_ in others if id_.startswith(FEATURE))):
        yield blocks.label(f"Their owners: {_mentions(owners)}")


def _label(finding: Finding, kind: str | None, incidents: Sequence[Incident], owners: Sequence[str]) -> Block:
    words = [f"*{_KINDS[kind]}*"] if kind else []
    words.append(sentences.STATUS_WORDS[finding.status])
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
