"""Accepted skew in words: the faults within their limits, and the limits that broke."""

import datetime as dt
from collections.abc import Sequence

from skewcheck.common.text import listed, number, percent, plural
from skewcheck.result.accepted import AcceptedFault, BrokenLimit
from skewcheck.result.base import Status
from skewcheck.result.finding import Finding, Kind
from skewcheck.rules.accepted import HALF_HOUR, MismatchKind

MOST_NAMED, MOST_BREACHES = 3, 2
KINDS: dict[MismatchKind, str] = {
    "missing": "missing in serving",
    "extra": "missing offline",
    "zero": "zero in serving",
    "lower": "lower in serving",
    "higher": "higher in serving",
    "different": "different in serving",
}


def during(hours: Sequence[str]) -> str:
    """Returns a phrase with its leading space, or nothing for the whole day."""
    return f" {listed([f'from {span}'.replace('-', ' to ') for span in hours])} UTC" if hours else ""


def subject(names: Sequence[str]) -> str:
    named = listed(names) if len(names) <= MOST_NAMED else plural(len(names), "feature")
    return f"{named} {'is' if len(names) == 1 else 'are'}"


def accepted(status: Status, id_: str, names: Sequence[str], fault: AcceptedFault) -> Finding:
    rate = f"{'up to ' if len(names) > 1 else ''}{percent(max(fault.rates.values()))}"
    summary = f"{subject(names)} {KINDS[fault.kind]} on {rate} of rows{during(fault.hours)}"
    return Finding(id=id_, status=status, features=[*names, *fault.inherited], summary=summary, accepted=True)


def as_reason(finding: Finding) -> Finding:
    """Returns an accepted fault as the gate lists it."""
    return finding.model_copy(update={"summary": f"{finding.summary}, which is accepted"})


def unneeded(status: Status, faults: Sequence[AcceptedFault]) -> Finding:
    entries = [f"`{fault.name}` for {listed(fault.unneeded)}" for fault in faults if fault.unneeded]
    return Finding(
        id=Kind.UNNEEDED_ENTRY.id(),
        status=status,
        summary=f"Accepted skew that this run no longer needed: {'; '.join(entries)}",
        advice="If it is fixed, delete it from the accepted file, so that its return is noticed.",
    )


def reason(breaches: Sequence[BrokenLimit]) -> str:
    """Returns a clause that says which limits broke."""
    return f"it is beyond the accepted skew: {', and '.join(map(_breach, breaches[:MOST_BREACHES]))}"


def _breach(breach: BrokenLimit) -> str:
    kind, when = KINDS[breach.kind or "different"], during(breach.hours)
    measured, limit = percent(min(breach.measured, 1)), f"(limit {percent(breach.allowed)})"
    place = "one half hour" if breach.subject == HALF_HOUR else f"one value of {breach.subject}"
    return {
        "kind": f"of another kind, {kind} on {measured} of rows",
        "hours": f"at other hours, {kind} on {measured} of the rows outside {listed(breach.hours)} UTC",
        "rate": f"more frequent, {kind} on {measured} of rows{when} {limit}",
        "size": f"larger, off by more than its `size` on {measured} of rows{when} {limit}",
        "max_size": f"larger, off by more than its `max_size` on {measured} of rows{when}",
        "within": f"gathered in {place}, {kind} on {measured} of its rows{when} {limit}",
        "refreshed": f"at other hours, since its served values were not refreshed in {breach.subject} UTC",
        "causes": f"of another kind, with the cause `{breach.subject}` on {measured} of rows",
        "loss": f"costlier, losing {number(breach.measured, 2)} {breach.subject} (limit {number(breach.allowed, 2)})",
        "changed": f"costlier, changing the outcome of {measured} of requests {limit}",
    }[breach.limit]


def with_pointer(finding: Finding, date: dt.date) -> Finding:
    pointer = (
        "This run may show only everyday noise, such as late data and timeouts. To review what is normal and be "
        f"told only of changes, run `skewcheck accept RULES --date {date - dt.timedelta(days=6)}..{date}`."
    )
    return finding.model_copy(update={"advice": " ".join(filter(None, [finding.advice, pointer]))})
