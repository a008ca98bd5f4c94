"""A short summary for a pull request or a CI job's page. Like the terminal's, it quotes no example key or value."""

import re

from skewcheck.common.text import clipped, upper_first
from skewcheck.report import leads, sentences
from skewcheck.report.console import one_line
from skewcheck.report.formats import between, figure, share, signed
from skewcheck.result.finding import Finding
from skewcheck.result.impact import Impact
from skewcheck.result.model import Result

MOST_FINDINGS, MOST_FEATURES = 10, 25
# An underscore inside a word is plain text already, and feature names read better without the backslash.
_SYNTAX = re.compile(r"[\\`*\[\]<>|~&$#]|(?<![^\W_])_|_(?![^\W_])")
# Forges turn these into mentions, references and links, whatever the escapes, but leave code alone.
_LINKING = re.compile(r"([^\s`|]*(?:@|#\d|://|www\.)[^\s`|]*)", re.IGNORECASE)


def render_markdown(result: Result) -> str:
    verdict = f"{sentences.SIGNS[result.status]} {result.status.capitalize()}: {sentences.headline(result)}"
    context = [
        f"Checked {result.name}, {result.run.date}.",
        sentences.pairing(result),
        result.run.sample and sentences.sampling(result.run.sample),
        result.status != "error" and sentences.clean_features(result),
    ]
    shown, _, omitted = sentences.ranked(result.findings, MOST_FINDINGS)
    findings = [_finding(result, finding) for finding in shown] + [f"- {sentences.left_out(omitted)}."] * bool(omitted)
    blocks = [
        f"### {verdict}",
        escaped(" ".join(part for part in context if part)),
        "\n".join(findings),
        _features(result),
        *(_cost(result, result.impact) if result.impact else []),
        *map(escaped, sentences.history_notes(result.history) if result.history else []),
    ]
    return "\n\n".join(filter(None, blocks)) + "\n"


def _finding(result: Result, finding: Finding) -> str:
    parts = [sentences.sentence(finding.summary), sentences.standing(result.history, finding)]
    said = " ".join(" ".join(parts).strip().splitlines())
    return f"- **{sentences.label(finding)}** {escaped(said)} {_advice(finding.advice or '')}".rstrip()


def _advice(text: str) -> str:
    """Advice names keys of the rules between backticks."""
    return re.sub(r"(?<!`)\\`([\w.: ]+)\\`(?!`)", r"`\1`", escaped(text))


def _features(result: Result) -> str:
    skewed = [feature for feature in result.features if feature.status != "pass"]
    rows = [
        {
            "Feature": clipped(feature.name, 80),
            "Status": feature.status,
            "Rows that differ": feature.rate is not None and share(feature.rate),
            "Cause": feature.causes and feature.causes[0].kind.replace("_", " "),
            "Cost": feature.impact and feature.impact.effect is not None and signed(feature.impact.effect),
        }
        for feature in skewed[:MOST_FEATURES]
    ]
    more = f"\n\nThe report lists {len(skewed) - len(rows):,} more." if len(skewed) > len(rows) else ""
    return table([{title: str(text or "") for title, text in row.items()} for row in rows]) + more


def _cost(result: Result, impact: Impact) -> list[str]:
    rows = [
        {
            "Metric": metric.title,
            "Offline": figure(metric.offline),
            "Serving": figure(metric.replay),
            "Gap": signed(metric.gap),
            "95% interval": between(metric.interval),
        }
        for metric in impact.metrics.values()
    ]
    said = [] if sentences.is_finding(result, impact) else [impact.summary]
    if impact.matured and not sentences.is_finding(result, impact.matured):
        said.append(sentences.matured(impact.matured))
    folded = f"<details><summary>All metrics</summary>\n\n{table(rows)}\n\n</details>" if rows else ""
    blocks = [f"**Cost** {escaped(' '.join(said))}" if said else "", folded, _advice(" ".join(impact.notes))]
    if found := impact.newest_labelled.leads:
        titles, *lines = leads.rows(found)
        by_title = [dict(zip(map(upper_first, titles), line, strict=True)) for line in lines]
        blocks += [f"**Models** {escaped(leads.caption(found))}", table(by_title)]
    return blocks


def table(rows: list[dict[str, str]]) -> str:
    """Without the columns that no row fills."""
    if not rows:
        return ""
    titles = [title for title in rows[0] if any(row[title] for row in rows)]
    lines = [titles, ["---"] * len(titles), *([escaped(row[title]) for title in titles] for row in rows)]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def escaped(text: str) -> str:
    parts = _LINKING.split(one_line(text))
    return "".join(f"`{part}`" if index % 2 else _SYNTAX.sub(r"\\\g<0>", part) for index, part in enumerate(parts))
