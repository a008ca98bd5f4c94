"""A run as JSON for any receiver."""

from typing import Any

from skewcheck.nightly.news import News
from skewcheck.report import sentences
from skewcheck.report.alert import examples_of, owners_of, report_address
from skewcheck.result.finding import Finding
from skewcheck.result.history import History
from skewcheck.result.model import Result
from skewcheck.rules.model import RunRules

FORMAT_VERSION = 1
MOST_FINDINGS = 100


def render_webhook(result: Result, rules: RunRules, news: News, *, linked: bool = True) -> dict[str, Any]:
    history = result.history or History()
    with_examples = rules.alerts and rules.alerts.webhook and rules.alerts.webhook.examples
    metric = result.impact and result.impact.main

    def described(finding: Finding) -> dict[str, Any]:
        return finding.model_dump(mode="json", include={"id", "status", "features", "advice"}) | {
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
        "changes": [change.model_dump(mode="json") for change in [*news.missed, *news.changes]],
        "incidents": [incident.model_dump(mode="json") for incident in history.incidents],
        "mutes": [mute.model_dump(mode="json") for mute in history.mutes],
        "findings": [described(finding) for finding in result.findings[:MOST_FINDINGS]],
        "report_url": report_address(rules) if linked else None,
    }


def render_webhook_test(rules: RunRules) -> dict[str, Any]:
    return {"format_version": FORMAT_VERSION, "event": "test", "name": rules.name}
