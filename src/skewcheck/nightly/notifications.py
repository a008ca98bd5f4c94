"""What a receiver has not been told yet: the difference between the incidents and its last notification."""

import datetime as dt
from collections.abc import Collection, Sequence
from typing import Literal, NamedTuple

from skewcheck.nightly.incidents import advance
from skewcheck.nightly.record import FEATURE, Record, feature_of
from skewcheck.result.base import Part
from skewcheck.result.finding import Finding
from skewcheck.result.history import Incident, Muted
from skewcheck.result.model import Result
from skewcheck.rules.model import RunRules

ChangeKind = Literal["new", "worsened", "reminder", "resolved", "retired"]


class Change(Part):
    id: str
    title: str
    kind: ChangeKind
    date: dt.date
    summary: str | None = None
    """Kept so that an alert which is delivered late can still say what was wrong."""


class NotifiedIncident(Part):
    """An incident as a receiver last heard of it."""

    incident: Incident
    on: dt.date
    muted: bool = False
    out_of_order: bool = False
    """It came from a run of an old date, which the runs after that date know nothing of."""


class ReceiverState(NamedTuple):
    """What a receiver knew before a run."""

    told: Sequence[NotifiedIncident] = ()
    undelivered: Sequence[Change] = ()
    # The ids that are open on the newest date, where that is after the run's.
    open_later: Collection[str] | None = None


class Notification(NamedTuple):
    changes: list[Change]
    # From earlier runs, whose alerts did not arrive.
    missed: list[Change]
    # What the receiver knows once this is delivered.
    told: list[NotifiedIncident]

    @property
    def is_due(self) -> bool:
        return bool(self.changes or self.missed)

    @property
    def backlog(self) -> list[Change]:
        """What the next run must send if this one cannot. Bounded, since each id has each kind once."""
        return list({(c.id, c.kind): c for c in [*self.missed, *self.changes]}.values())


def mute_on(rules: RunRules, feature: str | None) -> Muted | None:
    mute = rules.for_column(feature).mute if feature else None
    return Muted(feature=feature, **dict(mute)) if feature and mute and rules.date <= mute.until else None


def is_muted(rules: RunRules, feature: str | None) -> bool:
    return mute_on(rules, feature) is not None


def ids_of(finding: Finding) -> list[str]:
    """The incidents that a finding speaks for."""
    grouped = finding.id.startswith(FEATURE) and finding.features
    return [f"{FEATURE}{name}" for name in finding.features] if grouped else [finding.id]


def notification_for(
    heard: ReceiverState, result: Result, record: Record, incidents: Sequence[Incident], rules: RunRules
) -> Notification:
    date, is_old = rules.date, heard.open_later is not None
    known = {told.incident.id: told for told in heard.told}
    # Against what this receiver was told, and not against a peak that came and went without its hearing of it.
    since_told = {id_: advance(told.incident, record) for id_, told in known.items()}
    current = since_told | {incident.id: incident for incident in incidents if incident.is_open}
    days = rules.alerts.remind_after_days if rules.alerts else None
    told: dict[str, NotifiedIncident] = {}
    kinds: dict[str, ChangeKind] = {}
    for id_, incident in current.items():
        before, muted = known.get(id_), is_muted(rules, incident.feature)
        if before is None:
            if incident.checked and not muted:
                kinds[id_], told[id_] = "new", NotifiedIncident(incident=incident, on=date, out_of_order=is_old)
        elif incident.state == "resolved":
            if not is_old or (before.out_of_order and id_ not in (heard.open_later or ())):
                kinds[id_] = "resolved"
        elif muted:
            if incident.is_open:
                told[id_] = before.model_copy(update={"muted": True})
        else:
            told[id_] = before
            if since_told[id_].state == "worsened":
                kinds[id_] = "worsened"
                told[id_] = NotifiedIncident(incident=since_told[id_], on=date, out_of_order=before.out_of_order)
            elif not is_old and ((before.muted and incident.checked) or (days and (date - before.on).days >= days)):
                kinds[id_] = "reminder"

    still_open = {id_ for id_, incident in current.items() if incident.is_open}
    missed = [change for change in heard.undelivered if _is_still_news(change, still_open, rules)]
    reminding = "reminder" in kinds.values()
    for id_, before in list(told.items()):
        if not current[id_].is_open:
            # No longer checked is not worth a message of its own, so it waits for one, or for its reminder.
            if (kinds or missed) and not is_old:
                kinds[id_] = "retired"
                del told[id_]
        elif reminding and not is_muted(rules, current[id_].feature):
            # One reminder covers everything open, so that they do not come on separate days.
            kinds.setdefault(id_, "reminder")
            told[id_] = before.model_copy(update={"on": date, "muted": False})

    summaries = {id_: f.alert_summary or f.summary for f in reversed(result.findings) for id_ in ids_of(f)}
    place = {id_: n for n, id_ in enumerate(dict.fromkeys(id_ for f in result.findings for id_ in ids_of(f)))}
    changes = [
        Change(id=id_, title=current[id_].title, kind=kinds[id_], date=date, summary=summaries.get(id_))
        for id_ in sorted(kinds, key=lambda id_: (place.get(id_, len(place)), id_))
    ]
    return Notification(changes, missed, list(told.values()))


def _is_still_news(change: Change, still_open: Collection[str], rules: RunRules) -> bool:
    if change.kind in ("resolved", "retired"):
        return True
    return not is_muted(rules, feature_of(change.id)) and (change.kind != "reminder" or change.id in still_open)
