"""What `check` and `explain` print. The summary quotes no example key or value, since job logs are widely read."""

import datetime as dt
import sys
from collections.abc import Sequence
from pathlib import Path

from skewcheck.common.text import duration, listed, percent
from skewcheck.report import facts, leads, sentences
from skewcheck.report.console import Console, one_line
from skewcheck.report.findings.edits import describe_edit, describe_rivals, diff_lines
from skewcheck.report.formats import cell, figure, label, share
from skewcheck.result.diagnosis import Example, Timeline
from skewcheck.result.edit import Edit
from skewcheck.result.feature import FeatureResult
from skewcheck.result.finding import Finding, Kind
from skewcheck.result.impact import Impact
from skewcheck.result.model import Result

MOST_FINDINGS, MOST_CHANGES = 8, 2
# A longer SQL set-up, as a list of many files makes, would scroll the cause off the screen.
LONGEST_SET_UP = 2000
_BLOCKS = "▁▂▃▄▅▆▇█"


def print_summary(result: Result, folder: Path | None, *, to_stderr: bool = False, all_findings: bool = False) -> None:
    console = Console(sys.stderr if to_stderr else sys.stdout)
    _summarise(console, result, None if all_findings else MOST_FINDINGS)
    if folder and not _never_started(result):
        console.gap()
        console.verbatim(one_line(str(shortest_path(folder) / "report.html")), label="Report")
    console.show()


def summary_text(result: Result) -> str:
    console = Console()
    _summarise(console, result, MOST_FINDINGS)
    return console.text()


def print_feature(result: Result, name: str) -> None:
    """One feature in depth, example values included."""

    console = Console(sys.stdout)
    explain(console, result, result.feature(name))
    console.show()


def _never_started(result: Result) -> bool:
    return result.status == "error" and not (result.join or result.features)


def shortest_path(folder: Path) -> Path:
    return folder.relative_to(Path.cwd()) if folder.is_relative_to(Path.cwd()) else folder


def _summarise(console: Console, result: Result, most: int | None) -> None:
    """`most` is how many findings of each topic to show; None is all."""
    if result.status == "error":
        _errors(console, result)
        return
    verdict = f"{sentences.headline(result)} ({result.name}, {result.run.date})"
    console.say(result.status.upper(), verdict, label_style=result.status, style="bold")
    by_topic: dict[Kind, list[Finding]] = {}
    for finding in result.findings:
        by_topic.setdefault(finding.kind.topic, []).append(finding)

    console.gap()
    if result.replay:
        console.say("Replay", sentences.replay(result.replay))
    if pairing := sentences.pairing(result):
        console.say("Join" if result.join else "Rows", pairing)
    if result.run.sample:
        console.say("Sample", sentences.sampling(result.run.sample))
    _findings(console, result, by_topic.pop(Kind.JOIN, []), most)

    console.gap()
    _findings(console, result, by_topic.pop(Kind.FEATURE, []), most)
    if clean := sentences.clean_features(result):
        console.say("pass", clean, label_style="pass")

    console.gap()
    if result.impact:
        _cost(console, result, result.impact, by_topic.pop(Kind.IMPACT, []))
        console.gap()
    for findings in by_topic.values():
        _findings(console, result, findings, most)
    for note in sentences.history_notes(result.history) if result.history else []:
        console.say("note", note)


def _cost(console: Console, result: Result, impact: Impact, findings: list[Finding]) -> None:
    if not sentences.is_finding(result, impact):
        console.say("Cost", impact.summary)
    _findings(console, result, findings)
    for note in impact.notes:
        console.say("", note, style="dim")
    if impact.matured and not sentences.is_finding(result, impact.matured):
        console.say("Cost", sentences.matured(impact.matured))
    if table := impact.newest_labelled.leads:
        console.gap()
        console.say("Models", leads.caption(table))
        console.table("", [[text.replace("−", "-") for text in row] for row in leads.rows(table)])


def _errors(console: Console, result: Result) -> None:
    """The reason, with whatever the join has to add to it."""
    errors = [finding for finding in result.findings if finding.status == "error"]
    for finding in errors:
        # A message of several lines, such as one for each fault in the rules, keeps them.
        for index, line in enumerate(finding.summary.split("\n")):
            console.say("" if index else "ERROR", line, label_style="error")
        if finding.advice:
            console.say("", finding.advice)
    _findings(console, result, [f for f in result.findings if f.kind.topic is Kind.JOIN and f not in errors])


def _findings(console: Console, result: Result, findings: list[Finding], most: int | None = None) -> None:
    advised = set[str | None]({None})
    shown = findings[:most]
    for finding in shown:
        said = f"{sentences.sentence(finding.summary)} {sentences.standing(result.history, finding)}"
        word = "note" if finding.status == "pass" else finding.status
        console.say(
            word, f"Accepted: {said}".rstrip() if finding.accepted else said.rstrip(), label_style=finding.status
        )
        if finding.edit and not finding.accepted:
            _diff(console, finding.edit, MOST_CHANGES)
        if finding.advice not in advised and not finding.accepted:
            console.say("", str(finding.advice), style="dim")
            advised.add(finding.advice)
    if rest := findings[len(shown) :]:
        roots = list(dict.fromkeys(finding.features[0] for finding in rest if finding.features))
        names = f": {listed(roots)}" if roots else ""
        console.say("", f"{sentences.left_out(len(rest))}{names}. `skewcheck report RUN --text` shows them all.")
        # A column that one side lacks may be no feature, and the reader needs to know how to say so.
        uncompared = {feature.name for feature in result.features if feature.uncompared}
        needed = (finding.advice for finding in rest if uncompared.intersection(finding.features))
        if advice := next((advice for advice in needed if advice not in advised), None):
            console.say("", advice, style="dim")


def explain(console: Console, result: Result, feature: FeatureResult) -> None:
    title = f"{feature.name} ({', '.join(filter(None, [feature.type, result.name, str(result.run.date)]))})"
    console.say(feature.status.upper(), title, label_style=feature.status, style="bold")
    if result.run.sample:
        console.say("Sample", sentences.sampling(result.run.sample))
    if feature.sensitive:
        console.say("", facts.WITHHELD, style="dim")
    console.gap()
    for cause in feature.causes:
        part = f" ({percent(cause.share)} of the mismatches)" if feature.mismatches else ""
        console.say("Why", f"{cause.summary.removesuffix('.')}{part}.{facts.fitted_value(cause)}")
        if cause.advice:
            console.say("", cause.advice, style="dim")
        if len(feature.causes) > 1:
            _examples(console, "", cause.examples)
        console.gap()
    for fault in result.faults:
        if fault.edit and feature.name in fault.features:
            _edit(console, fault.edit)
    for heading, text in facts.facts(result, feature):
        console.say(heading, text)
    if feature.timeline and any(feature.timeline.rates):
        _timeline(console, feature.timeline)
    _tables(console, feature)
    if feature.sql:
        console.gap()
        if len(result.run.sql or "") <= LONGEST_SET_UP:
            console.say("SQL", "This counts the mismatches:")
            console.verbatim("\n".join(filter(None, [result.run.sql, feature.sql])))
        else:
            console.say("SQL", "This counts the mismatches, after the set-up in the report (`run.sql` in result.json):")
            console.verbatim(feature.sql)


def print_edits(edits: Sequence[Edit]) -> None:
    console = Console(sys.stdout)
    for edit in edits:
        _edit(console, edit)
    console.show()


def _edit(console: Console, edit: Edit) -> None:
    console.say("Edit", f"{describe_edit(edit)}.")
    _diff(console, edit)
    confirmed = f"It gives {percent(edit.reproduces)} of the wrong values, on requests that the search never saw."
    console.say("", " ".join(filter(None, [confirmed, describe_rivals(edit)])), style="dim")
    console.gap()


def _diff(console: Console, edit: Edit, most: int | None = None) -> None:
    for line in diff_lines(edit, most):
        console.verbatim(one_line(line), label=" ")


def _timeline(console: Console, timeline: Timeline) -> None:
    peak = max(rate or 0 for rate in timeline.rates)
    blocks = (" " if r is None else _BLOCKS[max(1, round(7 * r / peak))] if r else _BLOCKS[0] for r in timeline.rates)
    start = sentences.moment(dt.datetime.fromisoformat(timeline.start))
    console.gap()
    console.verbatim("".join(blocks), label="Rate")
    console.say(
        "", f"From {start}, in steps of {duration(timeline.step_seconds)}; at most {percent(peak)}.", style="dim"
    )


def _tables(console: Console, feature: FeatureResult) -> None:
    if feature.lag_curve:
        points = [[facts.lag(p.lag_seconds), share(p.match_rate), figure(p.mean_error)] for p in feature.lag_curve]
        console.gap()
        console.table("Lag", [["offline delayed by", "mismatches that match", "mean error"], *points])
    console.gap()
    if feature.wrong_pairs:
        pairs = [[cell(pair.offline), cell(pair.serving), f"{pair.count:,}"] for pair in feature.wrong_pairs]
        console.table("Values", [["offline", "serving", "rows"], *pairs])
    elif repeated := facts.repeated_values(feature):
        values = [[cell(wrong.value), f"{wrong.count:,}"] for wrong in repeated]
        console.table("Values", [["wrongly served", "rows"], *values])
    console.gap()
    _examples(console, "Rows", feature.examples)


def _examples(console: Console, heading: str, examples: Sequence[Example]) -> None:
    if examples:
        rows = [[*map(label, row.key.values()), cell(row.offline), cell(row.serving)] for row in examples]
        console.table(heading, [[*examples[0].key, "offline", "serving"], *rows])
