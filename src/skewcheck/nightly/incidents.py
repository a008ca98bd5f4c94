"""From one date's incidents to the next's."""

from collections.abc import Iterable, Sequence

from skewcheck.nightly.record import GAP, MATURED, Reading, Record, feature_of
from skewcheck.result.base import SEVERITY, Status
from skewcheck.result.history import Incident

# A fault is worse once it has grown by half and by a point, or by a fifth of everything.
WORSE_FACTOR, WORSE_AT_LEAST, ALWAYS_WORSE = 1.5, 0.01, 0.2
# Rows that would show a fault fewer times than this can miss it by chance.
SIGHTINGS_NEEDED = 3
# A fault may be in the rows that a log has lost, if those are about as many as it touched, and at least this share.
LEAST_LOSS = 0.05


def next_incidents(before: Sequence[Incident], record: Record) -> list[Incident]:
    incidents = {incident.id: advance(incident, record) for incident in before if incident.is_open}
    for id_, reading in record.readings.items():
        if id_ not in incidents and reading.opens and _is_broken(reading, record):
            feature = feature_of(id_)
            incidents[id_] = Incident(
                id=id_,
                title=feature or reading.title or id_,
                feature=feature,
                state="new",
                status=reading.status,
                opened=record.day.date,
                size=reading.size,
                rows=reading.rows,
                reference_size=reading.full_size,
            )
    return list(incidents.values())


def advance(incident: Incident, record: Record) -> Incident:
    """An open incident, after one more run."""
    reading = record.readings.get(incident.id)
    if reading and _is_broken(reading, record):
        size, reference = reading.size, incident.reference_size
        beyond_chance = reading.least_size is None or reading.least_size > (reference or 0)
        worse = _is_worse(incident.status, reference, reading.status, size if beyond_chance else None)
        seen = {"state": "worsened" if worse else "ongoing", "status": reading.status, "checked": True}
        reference = reading.full_size if worse or not reference else reference
        sizes = {"size": size, "rows": reading.rows, "reference_size": reference}
        return incident.model_copy(update=seen | sizes)
    if _could_not_tell(incident, reading, record):
        return incident.model_copy(update={"state": "ongoing", "checked": False})
    gone = reading is None and _is_under(
        incident.id, ["feature", "health", GAP, f"{MATURED}/gap", *record.unconfigured]
    )
    return incident.model_copy(update={"state": "retired" if gone else "resolved", "checked": not gone})


def _is_worse(status: Status, size: float | None, new_status: Status, new_size: float | None) -> bool:
    if SEVERITY[new_status] > SEVERITY[status]:
        return True
    if size is None or new_size is None:
        return False
    return new_size >= min(max(size * WORSE_FACTOR, size + WORSE_AT_LEAST), size + ALWAYS_WORSE) - 1e-12


def _is_broken(reading: Reading, record: Record) -> bool:
    return SEVERITY[reading.status] >= SEVERITY[record.level]


def _could_not_tell(incident: Incident, reading: Reading | None, record: Record) -> bool:
    if reading is None:
        unchecked = incident.status != "error" and _is_under(incident.id, record.unchecked)
        return record.day.status == "error" or unchecked
    if reading.most_size is not None and incident.size:
        return reading.most_size >= incident.size
    if reading.rows is None or not incident.rows or not incident.size:
        return False
    if record.lost_rows and reading.rows <= incident.rows * (1 - max(incident.size * 0.9, LEAST_LOSS)):
        return True
    return reading.rows < incident.rows / 2 and reading.rows * incident.size < SIGHTINGS_NEEDED


def _is_under(id_: str, starts: Iterable[str]) -> bool:
    return any(id_ == start or id_.startswith(f"{start}/") for start in starts)
