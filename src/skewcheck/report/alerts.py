"""What every alert takes from a run, and the JSON that a webhook receives."""

from collections.abc import Iterable
from typing import Any
from urllib.parse import quote

from skewcheck.nightly.notifications import Notification
from skewcheck.report import sentences
from skewcheck.report import slack_blocks as blocks
from skewcheck.result.finding import Finding, Kind
from skewcheck.result.history import History
from skewcheck.result.model import Result
from skewcheck.rules.model import RunRules

MOST_EXAMPLES = 2


def report_address(rules: RunRules) -> str | None:
    """`base_url` is where the `reports` folder is served, so a report written elsewhere has no address."""
    folder, root = rules.folder.resolve(), rules.home.parent.resolve()
    if not (rules.alerts and rules.alerts.base_url and folder.is_relative_to(root)):
        return None
    return f"{rules.alerts.base_url}/{quote((folder / 'report.html').relative_to(root).as_posix())}"


def report_block(rules: RunRules) -> blocks.Block:
    """For Slack: a link to the report, or failing that its path."""
    if address := report_address(rules):
        return blocks.line(blocks.link(address, "Open the report"))
    return blocks.small_print(f"Report: {rules.folder.resolve() / 'report.html'}")


def owners_of(rules: RunRules, features: Iterable[str]) -> list[str]:
    return list(dict.fromkeys(owner for name in features for owner in rules.for_column(name).owners))


def examples_of(result: Result, finding: Finding) -> list[str]:
    """Only for receivers that asked. Sensitive values have already left the result."""
    is_fault = finding.kind is Kind.FEATURE
    feature = next((f for f in map(result.feature, finding.features) if f.examples), None) if is_fault else None
    if not feature:
        return finding.examples[:MOST_EXAMPLES]
    return [
        f"{feature.name} at {', '.join(f'{name}={part}' for name, part in example.key.items())}: "
        f"offline {example.offline!r}, serving {example.serving!r}"
        for example in feature.examples[:MOST_EXAMPLES]
    ]


FORMAT_VERSION = 1
MOST_FINDINGS = 100


def render_webhook(
    result: Result, rules: RunRules, notification: Notification, *, linked: bool = True
) -> dict[str, Any]:
    history = result.history or History()
    with_examples = rules.alerts and rules.alerts.webhook and rules.alerts.webhook.examples
    metric = result.impact and result.impact.main

    def described(finding: Finding) -> dict[str, Any]:
        return finding.model_dump(mode="json", include={"id", "status", "features", "advice", "accepted"}) | {
            "summary": finding.alert_summary or finding.summary,
            "owners": owners_of(rules, finding.features),
            "examples": examples_of(result, finding) if with_examples else [],
        }

    return {
        "format_version": FORMAT_VERSION,
        "event": "check",
        "name": result.name,
        "date": result.run.date.isoformat(),
        "status": result.status,
        "summary": sentences.headline(result),
        "sample": result.run.sample and result.run.sample.share,
        "metric": metric and metric.model_dump(mode="json"),
        "changes": [change.model_dump(mode="json", exclude={"fingerprint"}) for change in notification.news],
        "incidents": [incident.model_dump(mode="json") for incident in history.incidents],
        "mutes": [mute.model_dump(mode="json") for mute in history.mutes],
        "findings": [described(finding) for finding in result.findings[:MOST_FINDINGS]],
        "report_url": report_address(rules) if linked else None,
    }


def render_webhook_test(rules: RunRules) -> dict[str, Any]:
    return {"format_version": FORMAT_VERSION, "event": "test", "name": rules.name}
