"""Model against model, as rows of text that every output shows alike."""

from collections.abc import Sequence

from skewcheck.common.text import listed
from skewcheck.report.formats import between, figure, signed
from skewcheck.result.base import Interval
from skewcheck.result.history import Day
from skewcheck.result.impact import Lead, Leads
from skewcheck.stats.intervals import excludes_zero

MOST_FAULTS = 3
_HEADINGS = ["variant", "evaluated", "offline", "serving", "lead offline", "lead in serving", "lead lost to"]


def caption(leads: Leads) -> str:
    when, better = f" on {leads.date}" if leads.date else "", "" if leads.higher_is_better else " Lower is better."
    return (
        f"Each variant's {leads.metric_title}{when}, and its lead over {leads.control} on the same requests "
        f"(95% interval).{better}"
    )


def rows(leads: Leads) -> list[list[str]]:
    """Returns the headings, and a row for each variant."""
    return [_HEADINGS, *(_row(lead, leads) for lead in leads.variants)]


def rows_by_date(days: Sequence[Day]) -> list[list[str]]:
    """Returns the same for every date that has leads, or nothing if none has."""
    found = [
        [day.leads.date or str(day.date), day.leads.metric_title, *row]
        for day in days
        if day.leads
        for row in rows(day.leads)[1:]
    ]
    return [["date", "metric", *_HEADINGS], *found] if found else []


def _row(lead: Lead, leads: Leads) -> list[str]:
    is_control = lead.variant == leads.control
    own = [lead.variant + " (control)" * is_control, f"{lead.evaluated:,}", figure(lead.offline), figure(lead.replay)]
    if not lead.paired:
        return [*own, "" if is_control else "no shared request", "", ""]
    harmful = (s for s in lead.steps if (s.effect < 0) == leads.higher_is_better and excludes_zero(s.interval))
    lost = [f"{s.root or s.name} ({signed(s.effect)})" for s in sorted(harmful, key=lambda s: -abs(s.effect))]
    offline, replay = _lead(lead.offline_lead, lead.offline_interval), _lead(lead.replay_lead, lead.replay_interval)
    return [*own, offline, replay, listed(lost, MOST_FAULTS + 1)]


def _lead(value: float | None, interval: Interval | None) -> str:
    return f"{signed(value)} ({between(interval)})" if interval else signed(value)
