"""From one date's incidents to the next's. A fault is one incident, whichever features show it on a given night."""

from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from itertools import count
from typing import NamedTuple

from skewcheck.common.text import plural
from skewcheck.nightly.record import Reading, Record, RecordedFinding
from skewcheck.nightly.segments import rate_if_unfixed
from skewcheck.result.base import SEVERITY, worst
from skewcheck.result.finding import Kind, is_under, matured_id
from skewcheck.result.history import Incident

# A fault is worse once it has grown by half and by a point, or by a fifth of everything.
WORSE_FACTOR, WORSE_AT_LEAST, ALWAYS_WORSE = 1.5, 0.01, 0.2
# Rows that would show a fault fewer times than this can miss it by chance.
SIGHTINGS_NEEDED = 3
# A fault may be in the rows that a log has lost, if those are about as many as it touched, and at least this share.
LEAST_LOSS = 0.05
# A fault that is just within its budget is resolved after this many runs in a row there.
RUNS_TO_RESOLVE = 7
# A segment that has been gone this long, as an old version is, will not come back to show whether it was fixed.
DAYS_TO_RETIRE = 7
# Faults with different roots are the same only if they share this much of their features (the Jaccard index).
LEAST_OVERLAP = 0.5


class Transition(NamedTuple):
    # What `after` continues: one incident, several that merged, or one that split. None for a new incident.
    before: Incident | None
    after: Incident


def next_incidents(before: Sequence[Incident], record: Record) -> list[Incident]:
    return [after for _, after in transitions(before, record)]


def transitions(before: Sequence[Incident], record: Record, *, hysteresis: bool = True) -> list[Transition]:
    """Returns the incidents after one more run. Without `hysteresis`, any run within the budget resolves one."""
    earlier = {incident.id: incident for incident in before if incident.is_open}
    faults = record.broken()
    matched, merged, split = _match(earlier, faults, record)
    known, found = {name for incident in earlier.values() for name in incident.members}, {}
    for id_, incident in earlier.items():
        if fault := matched.get(id_):
            whole = _combined([incident, *(earlier[other] for other, into in merged.items() if into == id_)])
            found[id_] = Transition(whole, _seen_again(whole, fault, record, known))
        elif id_ not in merged:
            found[id_] = Transition(incident, _not_seen(incident, record, hysteresis))
    continued = {fault.id for fault in matched.values()}
    for fault in faults:
        parent = split.get(fault.id)
        if fault.id not in continued and (parent or record.reading_of(fault).opens):
            id_ = next(id_ for id_ in _ids_for(fault) if id_ not in found and id_ not in earlier)
            after = _seen_again(parent, fault, record, known) if parent else _opened(fault, record)
            found[id_] = Transition(parent, after.model_copy(update={"id": id_}))
    return list(found.values())


def _match(
    earlier: dict[str, Incident], faults: Sequence[RecordedFinding], record: Record
) -> tuple[dict[str, RecordedFinding], dict[str, str], dict[str, Incident]]:
    """Returns, by id: the fault that continues an incident, what an incident merged into, what a fault split from."""
    matched = {fault.id: fault for fault in faults if not fault.features and fault.id in earlier}
    showing: dict[str, list[Incident]] = {}
    for incident in earlier.values():
        for name in incident.members:
            showing.setdefault(name, []).append(incident)
    pairs = []
    for fault in faults:
        for id_, shared in Counter(i.id for name in fault.features for i in showing.get(name, [])).items():
            incident = earlier[id_]
            overlap = shared / (len(fault.features) + len(incident.members) - shared)
            if overlap >= LEAST_OVERLAP or incident.feature in fault.features or fault.features[0] in incident.members:
                # Between two faults of the same features, only their sizes tell which is which.
                distance = abs((incident.size or 0) - (record.reading_of(fault).size or 0))
                is_rival = incident.members == fault.features
                rank = (-overlap, distance if is_rival else 0, incident.opened, incident.feature != fault.features[0])
                pairs.append((rank, incident, fault))
    pairs.sort(key=lambda pair: pair[0])
    continues: dict[str, Incident] = {}
    for _, incident, fault in pairs:
        if incident.id not in matched and fault.id not in continues:
            matched[incident.id], continues[fault.id] = fault, incident
    merged: dict[str, str] = {}
    split: dict[str, Incident] = {}
    for _, incident, fault in pairs:
        # Two faults in one feature open and close by themselves, unless the same rows were only divided anew.
        if incident.id not in matched:
            other, size = continues[fault.id], record.reading_of(fault).size
            is_fixed = incident.feature in other.members and not _gained(other.size, size, incident.size)
            if incident.feature in fault.features and not is_fixed:
                merged.setdefault(incident.id, other.id)
        elif fault.id not in continues and (root := fault.features[0]) in incident.members:
            other_fault = matched[incident.id]
            # An incident with no `features` was stored when each feature had one, for all of its faults.
            is_second = root in other_fault.features and bool(incident.features)
            sizes = record.reading_of(other_fault).size, incident.size, record.reading_of(fault).size
            if not is_second or _gained(*sizes):
                split.setdefault(fault.id, incident)
    return matched, merged, split


def _gained(without: float | None, with_: float | None, part: float | None) -> bool:
    """Returns whether one size exceeds another by most of `part`."""
    return bool(without and with_ and part and with_ - without > part / 2)


def _combined(incidents: Sequence[Incident]) -> Incident:
    if len(incidents) == 1:
        return incidents[0]
    whole = {
        "features": list(dict.fromkeys(name for incident in incidents for name in incident.members)),
        "status": worst(incident.status for incident in incidents),
        "opened": min(incident.opened for incident in incidents),
        "reference_size": max(incident.reference_size or 0 for incident in incidents) or None,
    }
    return incidents[0].model_copy(update=whole)


def _ids_for(fault: RecordedFinding) -> Iterator[str]:
    """An older incident keeps its id when its root changes, so the finding's own may be taken."""
    yield fault.id
    for number in count(2):
        yield Kind.FEATURE.id(fault.features[0], str(number))


def _opened(fault: RecordedFinding, record: Record) -> Incident:
    reading, root = record.reading_of(fault), next(iter(fault.features), None)
    others = f" (+{plural(len(fault.features) - 1, 'feature')})" if fault.features[1:] else ""
    return Incident(
        id=fault.id,
        title=(root or reading.title or fault.id) + others,
        feature=root,
        features=fault.features,
        finding=fault.id,
        state="new",
        status=fault.status,
        opened=record.day.date,
        size=reading.size,
        rows=reading.rows,
        segments=fault.segments,
        last_seen=record.day.date,
        reference_size=reading.full_size,
        beside_accepted=root in record.accepted_features,
        accepted_digest=record.accepted_digest,
    )


def _seen_again(incident: Incident, fault: RecordedFinding, record: Record, known: Collection[str]) -> Incident:
    """`known` are the features of all open incidents."""
    reading, reference = record.reading_of(fault), incident.reference_size
    worse = SEVERITY[fault.status] > SEVERITY[incident.status] or _has_grown(reference, reading)
    further = [record.features[name] for name in fault.features if name not in known and name in record.features]
    # A few features come and go with the night's data, so it has spread only once it has doubled.
    worse = worse or sum(record.is_broken(feature.status) for feature in further) >= max(len(incident.members), 1)
    kept = {"id": incident.id, "opened": incident.opened, "state": "worsened" if worse else "ongoing"}
    size = {"reference_size": reference} if reference and not worse else {}
    return _opened(fault, record).model_copy(update=kept | size)


def _has_grown(reference: float | None, reading: Reading) -> bool:
    if reference is None or reading.size is None:
        return False
    if reading.least_size is not None and reading.least_size <= reference:
        return False
    needed = min(max(reference * WORSE_FACTOR, reference + WORSE_AT_LEAST), reference + ALWAYS_WORSE)
    return reading.size >= needed - 1e-12


def _not_seen(incident: Incident, record: Record, hysteresis: bool) -> Incident:
    reading = record.features.get(incident.feature) if incident.feature else record.readings.get(incident.id)
    change: dict[str, object]
    # Under the same limits, a feature that no longer breaks them has recovered.
    has_same_limits = record.accepted_digest is not None and record.accepted_digest == incident.accepted_digest
    if incident.feature in record.accepted_features and not (incident.beside_accepted or has_same_limits):
        change = {"state": "accepted"}
    elif _could_not_tell(incident, reading, record):
        change = {"state": "ongoing", "checked": False}
    elif _is_no_longer_checked(incident, reading, record):
        change = {"state": "retired", "checked": False}
    elif reading and _lacks_its_segments(incident, reading, record):
        is_gone = incident.last_seen and (record.day.date - incident.last_seen).days >= DAYS_TO_RETIRE
        change = {"state": "retired" if is_gone else "ongoing", "checked": False}
    elif hysteresis and reading and _is_hovering(incident, reading):
        change = {"state": "ongoing", "runs_within_budget": incident.runs_within_budget + 1}
    else:
        change = {"state": "resolved"}
    return incident.model_copy(update={"finding": None, "checked": True} | change)


def _is_hovering(incident: Incident, reading: Reading) -> bool:
    if not (reading.near_budget and reading.size and incident.size):
        return False
    return reading.size >= incident.size / 2 and incident.runs_within_budget + 1 < RUNS_TO_RESOLVE


def _could_not_tell(incident: Incident, reading: Reading | None, record: Record) -> bool:
    if reading is None:
        unchecked = incident.status != "error" and any(is_under(incident.id, start) for start in record.unchecked)
        return record.day.status == "error" or record.no_traffic or unchecked
    if any(record.features[name].rows == 0 for name in incident.members if name in record.features):
        return True
    if reading.most_size is not None and incident.size:
        return reading.most_size >= incident.size
    if reading.rows is None or not incident.rows or not incident.size:
        return False
    if record.lost_rows and reading.rows <= incident.rows * (1 - max(incident.size * 0.9, LEAST_LOSS)):
        return True
    return reading.rows < incident.rows / 2 and reading.rows * incident.size < SIGHTINGS_NEEDED


def _lacks_its_segments(incident: Incident, reading: Reading, record: Record) -> bool:
    """Returns whether the fault may have gone only because most rows of its segments have."""
    if not (incident.segments and incident.size and reading.rows):
        return False
    expected = rate_if_unfixed(incident.segments, record.segment_shares)
    is_unproved = expected * reading.rows < SIGHTINGS_NEEDED or (reading.size or 0) >= expected / 2
    return is_unproved and expected < incident.size / 2


def _is_no_longer_checked(incident: Incident, reading: Reading | None, record: Record) -> bool:
    """Features, health rules and the gap have a reading whenever they are checked; the rest only when found."""
    if incident.members:
        # Distributions alone cannot show that paired rows now match.
        lost_its_key = bool(incident.size and incident.rows) and Kind.JOIN.id() in record.unconfigured
        return lost_its_key or not record.features.keys() >= set(incident.members)
    starts = [Kind.HEALTH, Kind.GAP, matured_id(Kind.GAP.id()), *record.unconfigured]
    return reading is None and any(is_under(incident.id, start) for start in starts)
