"""What changed between two runs. Faults are matched, and called worse, exactly as from one night to the next."""

from collections import defaultdict
from collections.abc import Iterator
from typing import Literal

from skewcheck.common.errors import SkewcheckError
from skewcheck.nightly.incidents import next_incidents, transitions
from skewcheck.nightly.record import Record, record_of
from skewcheck.result.diff import FaultChange, FaultState, MetricChange, RunDiff, RunSummary
from skewcheck.result.history import Incident
from skewcheck.result.model import Result
from skewcheck.rules.model import RunRules

Level = Literal["warn", "fail"]

_GROUPS = {"new": "new", "worsened": "worse", "resolved": "fixed", "ongoing": "ongoing", "accepted": "accepted"}
# A change to one of these can make a fault pass, or fail, with no change to the data.
_DECIDING_RULES = ("key", "features", "ignore", "accepted", "expect", "min_coverage", "fallback", "match_within")


def diff_runs(first: Result, second: Result, level: Level | None = None) -> RunDiff:
    """Returns what `second` fixed, added and worsened. Raises if either run decided nothing.

    `level` is the least status that counts. By default it is the one that opens an incident under `second`'s rules.
    """
    for ordinal, result in (("first", first), ("second", second)):
        _require_a_verdict(ordinal, result)
    level = level or (second.run.rules.get("alerts") or {}).get("level", "fail")
    before, after = _Run(first, other=second), _Run(second, other=first)
    groups = defaultdict[str, list[FaultChange]](list)
    for group, change in _changes(before, after, level):
        groups[group].append(change)
    if level == "fail":
        listed = {name for group in groups.values() for change in group for name in change.features or [change.id]}
        groups["new_warnings"] = [
            change
            for group, change in _changes(before, after, "warn")
            if group in ("new", "worse") and not listed.issuperset(change.features or [change.id])
        ]
    return RunDiff.model_validate(
        {
            "status": "fail" if groups["new"] or groups["worse"] else "pass",
            "before": before.summary(),
            "after": after.summary(),
            "metrics": _metrics(first, second),
            "changed_rules": [key for key in _DECIDING_RULES if _setting(first, key) != _setting(second, key)],
            "dropped": sorted(before.record.features.keys() - after.record.features.keys()),
            **groups,
        }
    )


def _setting(result: Result, key: str) -> object:
    """The accepted limits are in a file of their own, which can change under the same name."""
    return (key == "accepted" and result.run.accepted_digest) or result.run.rules.get(key)


def _require_a_verdict(ordinal: str, result: Result) -> None:
    run = f"The {ordinal} run ({result.name}, {result.run.date})"
    if getattr(result, "gate", None):
        raise SkewcheckError(f"{run} is a gate's decision. `diff` compares two checks.")
    if result.status == "error" or result.had_no_traffic:
        why = "had no traffic" if result.had_no_traffic else "ended in an error"
        raise SkewcheckError(f"{run} {why} and decided nothing, so there is nothing to compare it with.")


class _Run:
    def __init__(self, result: Result, other: Result) -> None:
        self.result, self.record = result, record_of(result, RunRules())
        self._findings = {finding.id: finding for finding in result.findings}
        # A sentence may quote a value of a column that only the other run's rules mark as sensitive.
        self._can_quote = _hidden(other) <= _hidden(result)

    def at(self, level: Level) -> Record:
        return self.record.model_copy(update={"level": level})

    def summary(self) -> RunSummary:
        result = self.result
        return RunSummary(name=result.name, date=result.run.date, status=result.status, rows=self.record.rows)

    def state_of(self, incident: Incident) -> FaultState | None:
        """Returns how a fault stood in this run: as its finding says, or else as its features do."""
        rate = incident.size if incident.members else None
        if incident.finding:
            finding = self._findings.get(incident.finding)
            summary = (finding.alert_summary or finding.summary) if finding and self._can_quote else None
            return FaultState(status=incident.status, rate=rate, effect=finding and finding.effect, summary=summary)
        reading = self.record.features.get(incident.feature or "") or self.record.readings.get(incident.id)
        if reading is None or reading.rows == 0:
            return None
        return FaultState(status=reading.status, rate=reading.size if incident.members else None)


def _hidden(result: Result) -> set[str]:
    marked = (name for name, entry in result.run.rules.get("features", {}).items() if entry.get("sensitive"))
    return {*marked, *result.run.tainted, *(feature.name for feature in result.features if feature.sensitive)}


def _changes(before: _Run, after: _Run, level: Level) -> Iterator[tuple[str, FaultChange]]:
    """Yields each fault of either run with the name of its group."""
    for old, new in transitions(next_incidents([], before.at(level)), after.at(level), hysteresis=False):
        group = _GROUPS[new.state] if new.checked else "unchecked"
        states = {
            "before": old and before.state_of(old),
            "after": None if group == "unchecked" else after.state_of(new),
        }
        yield group, FaultChange(id=new.finding or new.id, title=new.title, features=new.members, **states)


def _metrics(first: Result, second: Result) -> list[MetricChange]:
    before, after = (result.impact.newest_labelled.metrics if result.impact else {} for result in (first, second))
    return [
        MetricChange(name=name, title=metric.title, before=before.get(name), after=after.get(name))
        for name, metric in (after | before | after).items()
    ]
