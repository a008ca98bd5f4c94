"""The gate's decision for the terminal, as a page, and for Slack."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any, TextIO

from skewcheck.common.text import listed, percent, plural
from skewcheck.report import formats, sentences
from skewcheck.report import slack_blocks as blocks
from skewcheck.report.alerts import report_block
from skewcheck.report.console import Console, one_line
from skewcheck.report.findings.impact import left_out_in_words
from skewcheck.report.sentences import SIGNS
from skewcheck.report.terminal import shortest_path
from skewcheck.result.gate import Gate, GateResult, MetricDifference, ModelComparison
from skewcheck.rules.model import RunRules

_WORDS = {"yes": "Yes", "no": "No", "undecided": "Error"}
_OUTCOMES = {"win": "better", "loss": "worse", "tie": "equal", "within_margin": "within the margin", None: ""}
_FEATURES = {
    "Serving": "on serving features",
    "Offline": "on offline features",
    "Once fixed": "once the blocking faults are fixed",
    "Baseline": "on serving features",
}
_MOST_REASONS = 10


def print_gate(result: GateResult, report: Path | None, stream: TextIO) -> None:
    gate, console = result.gate, Console(stream)
    verdict = f"{gate.summary} ({result.name}, {result.run.date})"
    console.say(_WORDS[gate.decision].upper(), verdict, label_style=result.status, style="bold")
    console.gap()
    for finding in result.findings[:_MOST_REASONS]:
        console.say(finding.status, sentences.sentence(finding.summary), label_style=finding.status)
        if finding.advice:
            console.say("", finding.advice, style="dim")
    if rest := result.findings[_MOST_REASONS:]:
        console.say("", f"And {plural(len(rest), 'more reason')} in the report.")
    for index, note in enumerate(_notes(result)):
        console.say("" if index else "note", note, label_style="pass")
    if gate.to_pass:
        console.gap()
    for index, step in enumerate(gate.to_pass):
        console.say("" if index else "To pass", step)
    for side, rival, compared in _comparisons(gate):
        console.gap()
        console.table({"Baseline": "Versus", "Once fixed": "Fixed"}.get(side, side), _table(compared, rival))
    console.gap()
    for index, line in enumerate(_tested_on(result)):
        console.say("" if index else "Tested", line)
    if released := _release(gate):
        console.gap()
        console.say("Active", released)
    if report and gate.candidate:
        console.gap()
        console.verbatim(one_line(str(shortest_path(report))), label="Report")
    console.show()


def print_verdict(result: GateResult, stream: TextIO) -> None:
    console = Console(stream)
    console.say("Gate", f"{_WORDS[result.gate.decision]}. {sentences.sentence(result.gate.summary)}")
    console.show()


def render_gate_page(result: GateResult) -> str:
    from skewcheck.report.page import render_page

    gate = result.gate
    return render_page(
        "gate.html",
        result=result,
        gate=gate,
        word=_WORDS[gate.decision],
        comparisons=list(_comparisons(gate)),
        outcome=_outcome,
        features_of=_FEATURES | ({"Baseline": _FEATURES["Offline"]} if gate.offline_only else {}),
        notes=list(_notes(result)),
        tested_on=list(_tested_on(result)),
        release=_release(gate),
    )


def render_gate_slack(result: GateResult, rules: RunRules, *, linked: bool = True) -> dict[str, Any]:
    gate = result.gate
    title = f"Gate {_WORDS[gate.decision].upper()}: {result.name}, {result.run.date}"
    verdict = [sentences.sentence(gate.summary), *filter(None, [_release(gate)])]
    parts = [blocks.header(f"{SIGNS[result.status]} {title}"), blocks.paragraph("\n".join(verdict), 1200)]
    for finding in result.findings[:_MOST_REASONS]:
        said = sentences.sentence(finding.alert_summary or finding.summary)
        parts.append(blocks.paragraph(f"{finding.status.capitalize()}: {said}", 900))
    if rest := result.findings[_MOST_REASONS:]:
        parts.append(blocks.paragraph(f"And {plural(len(rest), 'more reason')} in the report."))
    if gate.to_pass:
        parts.append(blocks.paragraph(f"To pass: {' '.join(gate.to_pass)}", 1500))
    for side, rival, compared in _comparisons(gate):
        lines = (
            f"{title} {ours}" + (f" against the {rival}'s {others[0]} ({others[1]}; {others[2]})" if others else "")
            for title, ours, *others in _table(compared, rival)[1:]
        )
        parts.append(blocks.small_print(f"{side}: {'  ·  '.join(lines)}", 1500))
    if tested_on := " ".join(_tested_on(result)):
        parts.append(blocks.small_print(tested_on, 1500))
    if linked:
        parts.append(report_block(rules))
    return blocks.message(
        f"skewcheck {title}" + " (offline data alone)" * gate.offline_only + " (promoted)" * gate.promoted, parts
    )


def _comparisons(gate: Gate) -> Iterator[tuple[str, str | None, ModelComparison]]:
    """Each one's name, and the rival's if there is one."""
    active = "active model" if gate.active and gate.active.scored else None
    # Where the blocking faults are all the skew, the offline table says the same.
    fixed = None if gate.once_fixed == gate.offline else gate.once_fixed
    held = [("Serving", active, gate.serving), ("Once fixed", active, fixed), ("Offline", active, gate.offline)]
    for side, rival, compared in [*held, ("Baseline", "baseline", gate.against_baseline)]:
        if compared and compared.evaluated:
            yield side, rival, compared


def _table(compared: ModelComparison, rival: str | None) -> list[list[str]]:
    rows = [["metric", "candidate", rival or "", "difference", "95% interval", ""]]
    for d in compared.metrics.values():
        figures = formats.figure(d.candidate), formats.figure(d.rival), formats.signed(d.difference)
        rows.append([d.title, *figures, formats.between(d.interval), _outcome(d)])
    # A plain hyphen, for logs and terminals that are not in UTF-8.
    return [[cell.replace("−", "-") for cell in (row if rival else row[:2])] for row in rows]


def _outcome(difference: MetricDifference) -> str:
    doubtful = difference.outcome in ("win", "loss") and difference.interval and not difference.beyond_noise
    return _OUTCOMES[difference.outcome] + ", within noise" * bool(doubtful)


def _notes(result: GateResult) -> Iterator[str]:
    gate = result.gate
    if gate.candidate and gate.other_skewed_features:
        yield f"The candidate does not read {listed(gate.other_skewed_features)}, so skew there does not block it."
    if met := [constraint.title for constraint in gate.constraints if constraint.met]:
        yield f"The candidate is within the limits on {listed(list(dict.fromkeys(met)))}."


def _tested_on(result: GateResult) -> Iterator[str]:
    gate = result.gate
    if not (gate.candidate and gate.active):
        return
    span = f" from {sentences.moment(gate.first)} to {sentences.moment(gate.last)}" if gate.first and gate.last else ""
    entrants = {"the candidate": gate.candidate, "the active model": gate.active, "the baseline": gate.baseline}
    scored = [f"{name} {entrant.scored:,}" for name, entrant in entrants.items() if entrant]
    yield f"{plural(gate.requests, gate.unit)}{span}. Scored by {listed(scored)}."
    if gate.deciding:
        omitted = f" Left out: {words}." if gate.left_out and (words := left_out_in_words(gate.left_out)) else ""
        yield f"Metrics are on {plural(gate.deciding.evaluated, gate.unit)}.{omitted}"
        if gate.offline and gate.offline.evaluated != gate.deciding.evaluated:
            yield f"Offline, only {gate.offline.evaluated:,} of them could be scored."
    if gate.rows_before_cutoff:
        yield f"Left out as from before the training cut-off: {plural(gate.rows_before_cutoff, 'row')}."
    if gate.decision == "yes" and not result.run.rules.get("gate", {}).get("training_cutoff"):
        yield "A model that was trained on these requests looks better than it is. If so, pass --training-cutoff."
    if gate.sample:
        yield f"That is a fixed sample of {percent(gate.sample)}, to stay within `impact.max_rows`."
    if result.run.sample:
        yield sentences.sampling(result.run.sample)


def _release(gate: Gate) -> str | None:
    if not (gate.promoted and gate.active):
        return None
    kept = f" The previous model is kept as {gate.previous}." if gate.previous else ""
    return f"The candidate was promoted to {gate.active.name}.{kept}"
