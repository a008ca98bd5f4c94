"""Whether a run compared anything, and its status as a whole."""

import datetime as dt
from collections.abc import Iterator, Mapping, Sequence

from skewcheck.nightly.recency import Recency
from skewcheck.pipeline.skew import Skew
from skewcheck.report.findings import run as words
from skewcheck.result.base import SEVERITY, worst
from skewcheck.result.finding import Finding
from skewcheck.result.model import AnyResult
from skewcheck.result.replay import Replay


def judge_inputs(skew: Skew) -> Iterator[Finding]:
    """Yields findings for rows left out or lost, and an error if the rows that matched had nothing to compare."""
    comparison, features = skew.comparison, skew.features
    if any(found.bad_rows for found in comparison.inputs):
        yield words.bad_rows("warn", comparison.inputs)
    if lost := next((found.lost_rows for found in comparison.inputs if found.lost_rows), None):
        # A lost row is one that could not match, which the join cannot see if offline is recomputed from the log.
        yield words.lost_rows("fail" if 1 - lost.share < comparison.rules.min_coverage else "warn", lost)
    if comparison.key and not comparison.matched_rows:
        return
    columns = comparison.columns
    # An entity's id is the same on both sides whatever the pipelines do.
    telling = set(columns.features) - set(comparison.rules.entities)
    if not telling:
        yield words.no_features("error", columns, features)
    elif not skew.has_values and any(feature.name in telling for feature in features):
        yield words.all_missing("error")


def judge_replay(replay: Replay | None) -> Iterator[Finding]:
    """Yields a failure if any request had no answer: it may be the very one that would differ."""
    if replay and replay.failed:
        yield words.failed_requests("fail", replay)
    if replay and replay.unreturned:
        yield words.unreturned("warn", replay.unreturned)


def judge_recency(recency: Recency, date: dt.date, checked_logs: Mapping[str, dt.date]) -> Iterator[Finding]:
    """Yields an error if the log is another date's. `checked_logs` has the date on which each digest was seen."""
    if earlier := [checked_logs[digest] for digest in recency.digests if digest in checked_logs]:
        yield words.repeated_log("error", date, min(earlier))
    elif recency.predates_run:
        yield words.old_partition("error", date)


def with_status(result: AnyResult, findings: Sequence[Finding] = ()) -> AnyResult:
    """Returns the result with these findings too, the worst first, and with the worst status of any of its parts."""
    findings = sorted([*result.findings, *findings], key=lambda finding: -SEVERITY[finding.status])
    statuses = [finding.status for finding in findings] + [feature.status for feature in result.features]
    status = worst([*statuses, result.join.status] if result.join else statuses)
    return result.model_copy(update={"findings": findings, "status": status})
