"""What every kind of alert takes from a run."""

from collections.abc import Iterable
from urllib.parse import quote

from skewcheck.report import slack_blocks as blocks
from skewcheck.result.finding import Finding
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
    feature = next((f for f in result.features if f.name in finding.features and f.examples), None)
    if not (feature and finding.id.startswith("feature/")):
        return finding.examples[:MOST_EXAMPLES]
    return [
        f"{feature.name} at {', '.join(f'{name}={part}' for name, part in example.key.items())}: "
        f"offline {example.offline!r}, serving {example.serving!r}"
        for example in feature.examples[:MOST_EXAMPLES]
    ]
