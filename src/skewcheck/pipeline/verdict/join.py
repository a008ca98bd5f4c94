"""Whether enough rows matched, and whether those that did not are a fair share."""

from collections.abc import Iterator

from skewcheck.compare.comparison import Comparison
from skewcheck.join.diagnostics import explain_ambiguity, explain_unmatched
from skewcheck.join.gaps import find_gap
from skewcheck.join.joined import Joined
from skewcheck.report.findings import join as words
from skewcheck.result.base import worst
from skewcheck.result.finding import Finding
from skewcheck.result.model import Join
from skewcheck.rules.sensitivity import Sensitivity

MOST_AMBIGUOUS = 0.01


def judge_join(joined: Comparison, private: Sensitivity) -> tuple[Join, list[Finding]]:
    """Returns the row counts with their status, and the findings. Only a fault is diagnosed, since that reads rows."""
    findings = [*_ambiguity(joined, private), *_coverage(joined, private), *_set_aside(joined)]
    join = Join(
        status=worst(finding.status for finding in findings),
        serving=joined.serving.counts,
        offline=joined.offline.counts,
        key=joined.shown_key,
        fallback=joined.fallback,
        outside_period=joined.outside_period,
        mismatching_rows=joined.mismatching_rows,
        log_only=joined.columns.context,
    )
    return join, findings


def _ambiguity(joined: Joined, private: Sensitivity) -> Iterator[Finding]:
    share = max(side.counts.ambiguous / (side.counts.rows - side.counts.repeated) for side in joined.sides)
    if share:
        yield words.ambiguous("fail" if share > MOST_AMBIGUOUS else "warn", joined, explain_ambiguity(joined, private))


def _coverage(joined: Joined, private: Sensitivity) -> Iterator[Finding]:
    if not joined.matched_rows:
        yield words.no_match("error", joined, explain_unmatched(joined, private))
        return
    rules = joined.rules
    short = [name for name in rules.expected_sides if getattr(joined, name).counts.coverage < rules.min_coverage]
    for name in rules.expected_sides:
        if name in short:
            # The explanation covers both sides, so it is given once.
            yield words.low_coverage(
                "fail", joined, name, explain_unmatched(joined, private) if name == short[0] else None
            )
        elif gap := find_gap(joined, name, private):
            yield words.gap("warn", gap, is_declared=gap.column in (*rules.segments, rules.variant), private=private)


def _set_aside(joined: Joined) -> Iterator[Finding]:
    rules, fallback, scored = joined.rules, joined.fallback, joined.serving.counts.rows
    # Serving health judges fallback rows where it runs.
    if fallback and fallback.serving > scored and not rules.checks_health:
        yield words.mostly_fallback("warn", fallback.serving / (fallback.serving + scored))
    if any(joined.undated):
        yield words.undated("warn", str(rules.time), joined.undated)
