"""Whether enough rows matched, and what to say when they did not."""

from skewcheck.common.text import percent, plural
from skewcheck.join.joined import Joined
from skewcheck.result.base import Status, worst
from skewcheck.result.finding import Finding
from skewcheck.result.model import Join
from skewcheck.rules.model import UNNAMED

MOST_AMBIGUOUS = 0.01


def judge_join(joined: Joined) -> tuple[Join, list[Finding]]:
    findings = [*_ambiguity(joined), *_coverage(joined), *_mostly_fallback(joined)]
    join = Join(
        status=worst(finding.status for finding in findings),
        serving=joined.serving.counts,
        offline=joined.offline.counts,
        key=joined.shown_key,
        fallback=joined.fallback,
    )
    return join, findings


def _ambiguity(joined: Joined) -> list[Finding]:
    serving, offline = joined.serving.counts, joined.offline.counts
    if not (serving.ambiguous or offline.ambiguous):
        return []
    from skewcheck.join.diagnostics import explain_ambiguity

    share = max(side.ambiguous / (side.rows - side.repeated) for side in (serving, offline))
    status: Status = "fail" if share > MOST_AMBIGUOUS else "warn"
    summary = (
        f"The key ({', '.join(joined.shown_key)}) is not unique: {plural(serving.ambiguous, 'serving row')} "
        f"and {plural(offline.ambiguous, 'offline row')} have a key whose rows differ, and were set aside."
    )
    advice, examples = explain_ambiguity(joined)
    return [Finding(id="join/ambiguous", status=status, summary=summary, advice=advice, examples=examples)]


def _mostly_fallback(joined: Joined) -> list[Finding]:
    """Serving health judges this where it runs."""
    rules, fallback, scored = joined.rules, joined.fallback, joined.serving.counts.rows
    if not fallback or fallback.serving <= scored or rules.name != UNNAMED or "health" in rules.model_fields_set:
        return []
    summary = f"`fallback` is true on {percent(fallback.serving / (fallback.serving + scored))} of serving rows."
    advice = "They were not compared. Check that the condition is true only where no model scored."
    return [Finding(id="join/fallback", status="warn", summary=summary, advice=advice)]


def _coverage(joined: Joined) -> list[Finding]:
    rules = joined.rules
    counts = {"serving": joined.serving.counts, "offline": joined.offline.counts}
    short = [side for side in rules.expected_sides if counts[side].coverage < rules.min_coverage]
    if joined.matched_rows and not short:
        return []
    from skewcheck.join.diagnostics import explain_unmatched

    reasons, examples = explain_unmatched(joined)
    if not joined.matched_rows:
        summary = f"No row matched on the key ({', '.join(joined.shown_key)}), so nothing was compared."
        return [Finding(id="join/none", status="error", summary=" ".join([summary, *reasons]), examples=examples)]
    findings: list[Finding] = []
    for side in short:
        other = "offline" if side == "serving" else "serving"
        summary = (
            f"Only {percent(counts[side].coverage)} of {side} rows are matched ({counts[side].matched:,} of "
            f"{counts[side].rows - counts[side].repeated:,}), under the {percent(rules.min_coverage)} needed."
        )
        part = "the log is a sample" if other == "serving" else "offline holds only some requests"
        advice = f"If {part}, say so with --expect {other} (`expect: {other}` in the rules). If not, rows were lost."
        if side == "offline" and not rules.period and rules.time in joined.aligned.offline.types:
            # First, since `expect` would also let a lost log pass.
            advice = f"If offline covers more days than the log, set `period: day` and pass --date. {advice}"
        findings.append(
            Finding(
                id=f"join/coverage/{side}",
                status="fail",
                summary=" ".join([summary, *([] if findings else reasons)]),
                advice=advice if counts[other].coverage >= rules.min_coverage and counts[side].unmatched else None,
                examples=[] if findings else examples,
            )
        )
    return findings
