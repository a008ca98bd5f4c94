"""From the findings to a yes, a no, or no decision."""

from typing import Literal

from skewcheck.common.text import listed
from skewcheck.release.skew import blocking_findings
from skewcheck.result.base import Status
from skewcheck.result.finding import Finding
from skewcheck.result.gate import Gate, GateResult

# What a failing finding holds against the candidate, by the second part of its id.
_CHARGES = {
    "unscored": "leaves {unit}s unscored",
    "reads-label": "reads the label",
    "baseline": "does not beat the baseline",
    "constraint": "breaks a constraint",
}


def decide(result: GateResult) -> None:
    """Keeps the findings that bear on the decision. A sure no stands even where other questions are open."""
    gate, blocks = result.gate, blocking_findings(result)
    own = [finding for finding in result.findings if finding.id.startswith("gate/")]
    findings = [*own, *blocks, *_about_the_data(result.findings)]
    statuses = {finding.status for finding in findings}
    order: list[Status] = ["fail", "error", "warn", "pass"]
    result.findings = sorted(findings, key=lambda finding: order.index(finding.status))
    if "fail" in statuses:
        settle(result, "no", _why_not(gate, [finding for finding in own if finding.status == "fail"]))
    elif "error" in statuses or gate.serving is None:
        settle(result, "undecided", "The gate could not decide")
    elif gate.serving.won:
        settle(result, "yes", "The candidate beats the active model on the serving features")
    else:
        settle(result, "yes", "The candidate meets the gate's rules, and has no active model to beat")


def settle(result: GateResult, decision: Literal["yes", "no", "undecided"], summary: str) -> None:
    result.gate.decision, result.gate.summary = decision, summary
    result.status = "pass" if decision == "yes" else "fail" if decision == "no" else "error"


def _about_the_data(findings: list[Finding]) -> list[Finding]:
    """A failing join is not the candidate's fault, but the rows that are left may not speak for production."""
    return [
        finding.model_copy(update={"status": "error"}) if finding.status == "fail" else finding
        for finding in findings
        if finding.id.startswith("join/") or (finding.status == "error" and not finding.id.startswith("gate/"))
    ]


def _why_not(gate: Gate, failing: list[Finding]) -> str:
    topics = dict.fromkeys(finding.id.split("/")[1] for finding in failing)
    charges = [_CHARGES[topic].format(unit=gate.unit) for topic in topics if topic in _CHARGES]
    if "active" in topics:
        assert gate.serving
        lost = any(difference.outcome == "loss" for difference in gate.serving.metrics.values())
        charge = "loses on replay" if lost else "shows no clear win on replay"
        charges.insert(0, f"wins offline but {charge}" if gate.offline and gate.offline.won else charge)
    if gate.blocking_features:
        charges.append(f"is blocked by skew in {listed(gate.blocking_features, 4)}")
    return f"The candidate {', and '.join(filter(None, [', '.join(charges[:-1]), charges[-1]]))}"
