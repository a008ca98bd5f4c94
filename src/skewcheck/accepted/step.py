"""The step that sets a run against the accepted skew, so that the diagnosis is of what lies beyond it."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, TypeVar

import numpy as np
import polars as pl

from skewcheck.accepted.bugs import bug_causes, is_lateness
from skewcheck.accepted.limits import Excess, cells_of, find_excesses
from skewcheck.accepted.mismatches import Profile, measure_profiles
from skewcheck.compare.comparison import Comparison
from skewcheck.compare.sample import Evidence
from skewcheck.diagnose.context import Labels
from skewcheck.diagnose.step import Diagnosis
from skewcheck.join.rows import ROW
from skewcheck.result.accepted import AcceptedFault, BrokenLimit
from skewcheck.result.fault import Fault
from skewcheck.result.feature import FeatureResult
from skewcheck.result.finding import free_id
from skewcheck.rules.accepted import Accepted, FeatureLimits, minutes_of
from skewcheck.rules.sensitivity import Sensitivity

# A feature that the file does not name follows its inputs if it inherits this share of its mismatches.
WHOLLY_INHERITED = 0.98
# An entry is unneeded where its rate would allow this many times the mismatches that there are, or than one.
UNNEEDED_TIMES = 50
# A period's edge this close to that of the accepted hours may be only where the new fault comes into view.
NEAR_MINUTES = 30

Dated = TypeVar("Dated", Fault, FeatureResult)


@dataclass(frozen=True)
class Acceptance:
    accepted: Accepted
    faults: list[AcceptedFault]


def diagnose_beyond(
    accepted: Accepted,
    comparison: Comparison,
    measured: Sequence[FeatureResult],
    private: Sensitivity,
    labels: Labels | None,
    diagnose: Callable[..., Diagnosis],
) -> tuple[Diagnosis, Acceptance]:
    """Returns the diagnosis, with only the faults that are not accepted, and how each accepted fault stood.

    Each feature that the file covers gets its `breaches`. Where it has any, its causes are those of the mismatches
    that broke the limits, so that a new fault is not lost among the usual ones.
    """
    named = dict.fromkeys(name for entry in accepted.faults.values() for name in entry.features)
    profiles = measure_profiles(comparison, private, labels, named)
    excesses = {
        name: find_excesses(profile, accepted.entries_of(name), comparison.rules.for_column(name).max_mismatch_rate)
        for name, profile in profiles.items()
        if len(profile.wrong)
    }
    beyond = {name: np.any([e.hits for e in found], axis=0) for name, found in excesses.items() if found}
    evidence = {name: _only(comparison, name, hits) for name, hits in beyond.items()}
    diagnosis = diagnose(
        replace(comparison, evidence=comparison.evidence | evidence),
        [_scaled(f, float(beyond[f.name].mean())) if f.name in beyond else f for f in measured],
        usual=excesses.keys() - beyond.keys(),
    )
    features = {}
    for exact, found in zip(measured, diagnosis.features, strict=True):
        if found.name in excesses:
            breaches = [excess.breach for excess in excesses[found.name]] or _new_causes(found, accepted)
            found = found.model_copy(update={"mismatches": exact.mismatches, "rate": exact.rate, "breaches": breaches})
        features[found.name] = _without_false_period(found, found, accepted) if found.name in beyond else found
    followers = _followers(features, comparison)
    features |= {name: features[name].model_copy(update={"breaches": []}) for name in followers}
    faults = _beyond(_without_usual_wait(diagnosis.faults, accepted), features, comparison)
    faults = [_without_false_period(f, features[f.root], accepted) if f.root in beyond else f for f in faults]
    # What inherits a fault that is not accepted is judged as if the file did not name it.
    for name in (name for fault in faults for name in fault.inherited if features[name].is_accepted):
        features[name] = features[name].model_copy(update={"breaches": None})
    standing = _standing(accepted, profiles, excesses, features, followers)
    return replace(diagnosis, features=list(features.values()), faults=faults), Acceptance(accepted, standing)


def _only(comparison: Comparison, name: str, hits: np.ndarray) -> Evidence:
    """The other mismatches stay in `differs`, so that they are taken for neither wrong nor right."""
    whole = comparison.evidence[name]
    if hits.all():
        return whole
    rows = comparison.sample.serving[ROW].gather(whole.wrong[hits])
    return Evidence(whole.wrong[hits], whole.differs, whole.moments.filter(pl.col(ROW).is_in(rows.implode())))


def _scaled(feature: FeatureResult, share: float) -> FeatureResult:
    mismatches = max(round(feature.mismatches * share), 1)
    return feature.model_copy(update={"mismatches": mismatches, "rate": mismatches / feature.compared})


def _new_causes(feature: FeatureResult, accepted: Accepted) -> list[BrokenLimit]:
    known = accepted.features.get(feature.name, FeatureLimits()).causes
    return [
        BrokenLimit(limit="causes", subject=cause.kind, measured=cause.share * (feature.rate or 0))
        for cause in bug_causes(feature)
        if cause.kind not in known
    ]


def _without_false_period(part: Dated, feature: FeatureResult, accepted: Accepted) -> Dated:
    """A fault that lasts all day seems to begin when the accepted hours end, since they hide it until then."""
    edges = [
        minutes
        for entry in accepted.entries_of(feature.name).values()
        for span in entry.hours
        for minutes in minutes_of(span)
    ]
    hidden = {
        field: None
        for field in ("onset", "ended")
        if (moment := getattr(part, field))
        and any(abs(moment.hour * 60 + moment.minute - edge) <= NEAR_MINUTES for edge in edges)
    }
    return part.model_copy(update=hidden)


def _followers(features: Mapping[str, FeatureResult], comparison: Comparison) -> dict[str, list[str]]:
    """Returns the features with no entry whose mismatches all come from accepted ones, and those inputs."""
    inputs = {
        name: cause.columns
        for name, feature in features.items()
        for cause in feature.causes
        if feature.breaches is None and cause.kind == "inherited" and cause.share >= WHOLLY_INHERITED
        if (1 - cause.share) * (feature.rate or 0) <= comparison.rules.for_column(name).max_mismatch_rate
    }

    def roots(name: str) -> list[str]:
        return [root for parent in inputs[name] for root in roots(parent)] if name in inputs else [name]

    return {name: roots(name) for name in inputs if all(features[root].is_accepted for root in roots(name))}


def _without_usual_wait(faults: Sequence[Fault], accepted: Accepted) -> list[Fault]:
    """To reproduce a new bug in a batch, the search needs a second edit for the batch's accepted lateness."""

    def is_wait(fault: Fault) -> bool:
        has_hours = any(entry.hours for entry in accepted.entries_of(fault.root).values())
        return bool(fault.edit and has_hours and is_lateness(fault.edit, at_set_hours=True))

    edited = {name for fault in faults if fault.edit and not is_wait(fault) for name in fault.features}
    return [fault for fault in faults if not (is_wait(fault) and edited.issuperset(fault.features))]


def _beyond(faults: Sequence[Fault], features: Mapping[str, FeatureResult], comparison: Comparison) -> list[Fault]:
    """Returns the faults without their accepted features, but for those that inherit from one that is over a limit."""
    kept: list[Fault] = []
    for fault in faults:
        if not (names := [name for name in fault.features if not features[name].is_accepted]):
            continue
        is_large = features[names[0]].breaches or fault.rate > comparison.rules.for_column(names[0]).max_mismatch_rate
        for name in fault.inherited if is_large else ():
            parents = {
                column for cause in features[name].causes if cause.kind == "inherited" for column in cause.columns
            }
            if name not in names and parents.intersection(names):
                names.append(name)
        changes: dict[str, Any] = {
            "features": names,
            "inherited": [name for name in names[1:] if name in fault.inherited],
            "shares": {name: fault.shares[name] for name in names},
        }
        if (root := features[names[0]]).name != fault.root:
            taken = {other.id for other in (*faults, *kept)}
            changes |= {field: getattr(root, field) for field in ("slices", "onset", "ended", "daily_pattern")}
            changes |= {"id": free_id(root.name, taken), "rate": fault.shares[root.name] * (root.rate or 0)}
            changes |= {"kinds": [cause.kind for cause in root.causes]}
        kept.append(fault.model_copy(update=changes))
    return kept


def _standing(
    accepted: Accepted,
    profiles: Mapping[str, Profile],
    excesses: Mapping[str, Sequence[Excess]],
    features: Mapping[str, FeatureResult],
    followers: Mapping[str, Sequence[str]],
) -> list[AcceptedFault]:
    cells = {name: cells_of(profile, accepted.entries_of(name)) for name, profile in profiles.items()}
    faults = []
    for title, entry in accepted.faults.items():
        rates, unneeded = dict[str, float](), [name for name in entry.features if name not in features]
        for name in (name for name in entry.features if name in profiles):
            profile, cell, found = profiles[name], cells[name][title], excesses.get(name, ())
            # A feature that fails with no excess to blame, as for a new cause, has no fault that is known to hold.
            holds = all(excess.entry != title for excess in found) if found else features[name].is_accepted
            if holds and cell.hits.any():
                rates[name] = profile.rate(cell)
            if not found and entry.features[name].rate * profile.trials(cell) >= UNNEEDED_TIMES * max(
                cell.hits.sum(), 1
            ):
                unneeded.append(name)
        inherited = [name for name, roots in followers.items() if features[name].is_accepted and rates.keys() & roots]
        faults.append(
            AcceptedFault(
                name=title, kind=entry.kind, hours=entry.hours, rates=rates, inherited=inherited, unneeded=unneeded
            )
        )
    return faults
