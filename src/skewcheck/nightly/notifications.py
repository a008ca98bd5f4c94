"""What a receiver has not been told yet: the difference between the incidents and its last notification."""

import datetime as dt
from collections.abc import Collection, Iterator, Sequence
from typing import Literal, NamedTuple

from skewcheck.common.text import digest
from skewcheck.nightly.incidents import transitions
from skewcheck.nightly.record import Record
from skewcheck.result.base import Part
from skewcheck.result.finding import Kind, parse_id
from skewcheck.result.history import Incident, Muted
from skewcheck.result.model import Result
from skewcheck.rules.model import RunRules

ChangeKind = Literal["new", "worsened", "reminder", "resolved", "retired", "accepted"]
ChangeKey = tuple[str, ChangeKind, dt.date]
CLOSED = ("resolved", "retired", "accepted")

# What a receiver's copy of an incident takes from every run, so that the next run can recognise it.
_FOLLOWED = {"id", "title", "feature", "features", "finding", "size", "rows", "segments", "last_seen"}


class IncidentChange(Part):
    id: str
    title: str
    features: list[str] = []
    kind: ChangeKind
    date: dt.date
    summary: str | None = None
    """Kept so that an alert which is delivered late can still say what was wrong."""
    fingerprint: str | None = None
    """The same for each model that has this news of this fault on this date."""

    @property
    def key(self) -> ChangeKey:
        return self.id, self.kind, self.date


class NotifiedIncident(Part):
    """An incident with the status and reference size that a receiver was last told."""

    incident: Incident
    on: dt.date
    muted: bool = False
    out_of_order: bool = False
    """It came from a run of an old date, which the runs after that date know nothing of."""


class ReceiverState(NamedTuple):
    """What a receiver knew before a run."""

    notified: Sequence[NotifiedIncident] = ()
    undelivered: Sequence[IncidentChange] = ()
    # What it knows to be open on the newest date, where that is after the run's.
    open_later: Sequence[Incident] | None = None


class Notification(NamedTuple):
    changes: list[IncidentChange]
    # From earlier runs, whose alerts did not arrive.
    missed: list[IncidentChange]
    # What the receiver knows once this is delivered.
    notified: list[NotifiedIncident]

    @property
    def is_due(self) -> bool:
        return bool(self.changes or self.missed)

    @property
    def news(self) -> list[IncidentChange]:
        return [*self.missed, *self.changes]

    def only(self, keys: Collection[ChangeKey]) -> "Notification":
        changes, missed = ([change for change in own if change.key in keys] for own in (self.changes, self.missed))
        return self._replace(changes=changes, missed=missed)

    @property
    def backlog(self) -> list[IncidentChange]:
        """What the next run must send if this one cannot. Bounded, since each id has each kind once."""
        return list({(c.id, c.kind): c for c in self.news}.values())


class _Tracked(NamedTuple):
    incident: Incident
    # What the receiver was last told of it, and how it stands against that. None if it was told nothing.
    last: NotifiedIncident | None = None
    since: Incident | None = None


def mute_on(rules: RunRules, feature: str) -> Muted | None:
    mute = rules.for_column(feature).mute
    return Muted(feature=feature, **dict(mute)) if mute and rules.date <= mute.until else None


def is_muted(rules: RunRules, record: Record, features: Sequence[str]) -> bool:
    """Whether a fault has a mute on each feature that would alert by itself."""
    return bool(features) and all(mute_on(rules, name) for name in record.alerting(features))


def notification_for(
    state: ReceiverState, result: Result, record: Record, incidents: Sequence[Incident], rules: RunRules
) -> Notification:
    date, is_old = rules.date, state.open_later is not None
    days = rules.alerts.remind_after_days if rules.alerts else None
    tracked = list(_track(state.notified, incidents, record))
    kinds: dict[int, ChangeKind] = {}
    notified: dict[int, NotifiedIncident] = {}
    for at, (incident, last, since) in enumerate(tracked):
        muted = is_muted(rules, record, incident.members)
        if not (last and since):
            if incident.finding and not muted:
                kinds[at], notified[at] = "new", NotifiedIncident(incident=incident, on=date, out_of_order=is_old)
        elif incident.state == "resolved":
            if not is_old or (last.out_of_order and not _among(incident, state.open_later or ())):
                kinds[at] = "resolved"
        elif muted:
            if incident.is_open:
                notified[at] = last.model_copy(update={"muted": True})
        elif since.state == "worsened":
            kinds[at], notified[at] = (
                "worsened",
                last.model_copy(update={"incident": since, "on": date, "muted": False}),
            )
        else:
            notified[at] = last
            if not is_old and ((last.muted and incident.checked) or (days and (date - last.on).days >= days)):
                kinds[at] = "reminder"

    still_open = {incident.id for incident, _, _ in tracked if incident.is_open}
    missed = [change for change in state.undelivered if _is_still_news(change, still_open, record, rules)]
    reminding = "reminder" in kinds.values()
    for at, last in list(notified.items()):
        incident = tracked[at].incident
        if not incident.is_open:
            # Closed without a fix is not worth a message of its own. A retired incident waits for one; an accepted
            # one cannot, since it must be news when it breaks its limits.
            if (kinds or missed) and not is_old:
                kinds[at] = "accepted" if incident.state == "accepted" else "retired"
            if kinds.get(at) in CLOSED or incident.state == "accepted":
                del notified[at]
        elif reminding and not is_muted(rules, record, incident.members):
            # One reminder covers everything open, so that they do not come on separate days.
            kinds.setdefault(at, "reminder")
            notified[at] = last.model_copy(update={"on": date, "muted": False})
    changes = _changes([(tracked[at].incident, kind) for at, kind in kinds.items()], result)
    return Notification(changes, missed, list(notified.values()))


def _track(notified: Sequence[NotifiedIncident], incidents: Sequence[Incident], record: Record) -> Iterator[_Tracked]:
    """Pairs what a receiver was told with the history's incidents. Their ids differ if it missed a regrouping.

    Growth is measured from what it was told, and not from a peak that came and went without an alert.
    """
    known = {entry.incident.id: entry for entry in notified}
    left = {incident.id: incident for incident in incidents if incident.is_open}
    seen = {incident.finding: incident for incident in left.values() if incident.finding}
    for before, after in transitions([entry.incident for entry in notified], record, hysteresis=False):
        if before is None:
            continue
        if after.finding:
            current = seen.get(after.finding, after)
        else:
            current = _among(after, [incident for incident in left.values() if not incident.finding]) or after
        if current is not after:
            del left[current.id]
        followed = {name: getattr(current, name) for name in _FOLLOWED}
        last = known[before.id].model_copy(update={"incident": before.model_copy(update=followed)})
        yield _Tracked(current, last, after.model_copy(update=followed))
    yield from map(_Tracked, left.values())


def _among(incident: Incident, others: Sequence[Incident]) -> Incident | None:
    """Returns the same incident in another list: by its id, or failing that by its root."""
    same = next((other for other in others if other.id == incident.id), None)
    return same or next((other for other in others if incident.feature in other.members), None)


def _is_still_news(change: IncidentChange, still_open: Collection[str], record: Record, rules: RunRules) -> bool:
    if change.kind in CLOSED:
        return True
    kind, subject = parse_id(change.id)
    features = change.features or ([subject] if kind is Kind.FEATURE else [])
    return not is_muted(rules, record, features) and (change.kind != "reminder" or change.id in still_open)


def _changes(changed: Sequence[tuple[Incident, ChangeKind]], result: Result) -> list[IncidentChange]:
    """In the order of the findings, which is by damage."""
    place = {finding.id: at for at, finding in enumerate(result.findings)}
    summaries = {finding.id: finding.alert_summary or finding.summary for finding in result.findings}
    return [
        IncidentChange(
            id=incident.id,
            title=incident.title,
            features=incident.members,
            kind=kind,
            date=result.run.date,
            summary=(summary := summaries.get(incident.finding or "")),
            fingerprint=digest([kind, str(result.run.date), *(_cause(incident, result) or [incident.id, summary])]),
        )
        for incident, kind in sorted(changed, key=lambda c: (place.get(c[0].finding or "", len(place)), c[0].id))
    ]


def _cause(incident: Incident, result: Result) -> list[object]:
    """Returns a fault's root and main cause, without the rates and costs that differ from one model to the next."""
    if incident.feature is None:
        return []
    if not (fault := next((fault for fault in result.faults if fault.id == incident.finding), None)):
        return [incident.feature]
    if fault.edit and (difference := fault.edit.difference):
        return [fault.root, difference.kind, difference.table, difference.column]
    causes = [cause for cause in result.feature(fault.root).causes if cause.kind in fault.kinds]
    if not (main := max(causes, key=lambda cause: cause.share, default=None)):
        return [fault.root]
    return [fault.root, main.kind, main.side, main.column, main.factor and f"{main.factor:.2g}"]
