"""From some days' measurements to the faults that could be accepted, and those that look like bugs."""

import datetime as dt
from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from statistics import median
from typing import Literal

from skewcheck.accepted.bugs import MOST_NOISE, bug_causes, is_lateness
from skewcheck.accepted.learning import Learned, learn_feature, round_up
from skewcheck.accepted.mismatches import OFTEN, Extent, Profile
from skewcheck.result.edit import Edit
from skewcheck.result.fault import Fault
from skewcheck.result.feature import FeatureResult
from skewcheck.rules.accepted import Accepted, Entry, FeatureLimits, Limits
from skewcheck.rules.model import Rules
from skewcheck.rules.sensitivity import Sensitivity

# A cost's limit is this many times the worst day's, and at least this share of `max_loss`, or of the requests.
COST_ROOM, LEAST_LOSS, LEAST_CHANGED = 2.0, 0.1, 0.002
# Values that are this near to offline's may be wrong on most rows and still be only a little late.
SMALL_ERROR = 0.05
# A stream that drops fewer of its events than this cannot be told from one that is late.
FEWEST_LOST = 0.01


@dataclass(frozen=True)
class Cost:
    """What one day's skew cost."""

    metric: str
    # `max_loss`, in the metric's unit.
    budget: float
    # For each feature: its loss in the metric, the least that is sure of it, and the share of decisions changed.
    losses: Mapping[str, float]
    sure_losses: Mapping[str, float]
    changed: Mapping[str, float]


@dataclass(frozen=True)
class CheckedDay:
    """One day's measurements. The faults are redacted."""

    date: dt.date
    profiles: Mapping[str, Profile]
    features: Mapping[str, FeatureResult]
    faults: Sequence[Fault]
    # Of the features that an edit explains, those that are computed from more than the request.
    read_from_tables: Collection[str]
    tainted: frozenset[str]
    cost: Cost | None


@dataclass(frozen=True)
class NotAccepted:
    """Why a feature's mismatches look like a bug."""

    sign: Literal[
        "edit", "lost_events", "cause", "onset", "cost", "segment", "common", "irregular", "input", "uncompared"
    ]
    # The kind of cause, the segment's column, or the input.
    subject: str | None = None
    edit: Edit | None = None
    date: dt.date | None = None
    figure: float | None = None


@dataclass(frozen=True)
class AcceptedDraft:
    dates: list[dt.date]
    accepted: Accepted
    # For each entry, each feature's usual rate.
    usual: dict[str, dict[str, float]]
    left_out: dict[str, NotAccepted]
    # The features that look like bugs, and that the user named.
    included: dict[str, NotAccepted]
    # For a feature, the days that its limits were not learned from.
    unusual: dict[str, list[dt.date]]
    # The mean loss in the metric that the accepted features cause, where it was measured.
    loss: float | None = None
    skipped: dict[dt.date, str] = field(default_factory=dict)


def propose(days: Sequence[CheckedDay], rules: Rules, named: Collection[str]) -> AcceptedDraft:
    """Returns what is normal on these days, oldest first. The `named` features are accepted even if they seem bugs."""
    private = Sensitivity(rules, frozenset[str]().union(*(day.tainted for day in days)))
    learned, suspects, unusual = dict[str, Learned](), dict[str, NotAccepted](), dict[str, list[dt.date]]()
    inputs = _inputs(days[-1])
    heirs = _heirs(named, inputs)
    for name in days[-1].features:
        own = [day for day in days if name in day.profiles]
        if days[-1].features[name].uncompared:
            suspects[name] = NotAccepted("uncompared")
        elif len(own) > 1 and any(len(day.profiles[name].wrong) for day in own):
            found = _learn(name, own, rules, private)
            if sign := next(_signs_of_a_bug(name, own, found, rules), None):
                suspects[name] = sign
            # A feature that is computed from a named one goes with it, unless it has a bug of its own.
            if name in heirs and sign and sign.sign not in ("edit", "cause"):
                del suspects[name]
            if (name in named or name in heirs) and found.onset is not None:
                # The user accepts the fault as it is now.
                own = own[found.onset :]
                found = _learn(name, own, rules, private)
            learned[name], unusual[name] = found, [own[place].date for place in found.unusual]
    suspects |= _too_costly([name for name in learned if name not in suspects and name not in heirs], days)
    included = {
        name: why for name, why in suspects.items() if name in named and name in learned and learned[name].limits
    }
    left_out = {name: why for name, why in suspects.items() if name not in included}
    left_out |= {
        name: NotAccepted("input", parent) for name, parent in _heirs(left_out, inputs).items() if name not in named
    }
    learned = {name: found for name, found in learned.items() if name not in left_out and found.limits}
    unusual = {name: dates for name, dates in unusual.items() if dates and name not in left_out}
    return _proposal(days, learned, unusual, left_out, included)


def _proposal(
    days: Sequence[CheckedDay],
    learned: Mapping[str, Learned],
    unusual: dict[str, list[dt.date]],
    left_out: dict[str, NotAccepted],
    included: dict[str, NotAccepted],
) -> AcceptedDraft:
    """Features that go wrong in the same way at the same hours are one entry."""
    by_extent = dict[Extent, dict[str, Limits]]()
    for name, found in learned.items():
        for extent, limits in found.limits.items():
            by_extent.setdefault(extent, {})[name] = limits
    titles = {extent: " ".join([extent[0], *extent[1]]) for extent in sorted(by_extent, key=lambda e: (e[1], e[0]))}
    costs = [day.cost for day in days if day.cost]
    limits_of = {name: _feature_limits(name, days, unusual.get(name, ())) for name in learned}
    accepted = Accepted(
        faults={title: Entry(kind=e[0], hours=list(e[1]), features=by_extent[e]) for e, title in titles.items()},
        metric=next((cost.metric for cost in reversed(costs) if cost.losses), None),
        features={name: limits for name, limits in limits_of.items() if limits != FeatureLimits()},
    )
    losses = [sum(cost.losses.get(name, 0) for name in learned) for cost in costs if cost.losses]
    return AcceptedDraft(
        dates=[day.date for day in days],
        accepted=accepted,
        usual={title: {name: learned[name].usual[e] for name in by_extent[e]} for e, title in titles.items()},
        left_out=left_out,
        included=included,
        unusual=unusual,
        loss=sum(losses) / len(losses) if losses else None,
    )


def _learn(name: str, days: Sequence[CheckedDay], rules: Rules, private: Sensitivity) -> Learned:
    return learn_feature(
        [day.profiles[name] for day in days],
        rules.for_column(name).max_mismatch_rate,
        relative=private.hides(name),
        timed=not private.hides(rules.time),
    )


def _signs_of_a_bug(name: str, days: Sequence[CheckedDay], learned: Learned, rules: Rules) -> Iterator[NotAccepted]:
    """Yields the surest sign first."""
    usual = [day for place, day in enumerate(days) if place not in learned.unusual]
    all_day = {extent: rate for extent, rate in learned.usual.items() if not extent[1]}
    has_hours = len(all_day) < len(learned.usual)
    at_set_hours = has_hours and sum(all_day.values()) <= OFTEN and name in days[-1].read_from_tables
    faults = [fault for fault in days[-1].faults if name in fault.features and name not in fault.inherited]
    for fault in faults:
        if fault.edit and not is_lateness(fault.edit, at_set_hours=at_set_hours):
            yield NotAccepted("edit", edit=fault.edit)
        if (lost := fault.lost_events) and name in lost.features and lost.share >= FEWEST_LOST:
            yield NotAccepted("lost_events", lost.table, figure=lost.share)
    causes = Counter(kind for day in usual for kind in _bug_kinds(name, day))
    yield from (NotAccepted("cause", kind) for kind, count in causes.most_common() if 2 * count > len(usual))
    if learned.onset is not None:
        yield NotAccepted("onset", date=days[learned.onset].date)
    elif len(usual) < min(len(days), 2):
        yield NotAccepted("irregular")
    elif _began_on_first_day(name, days):
        yield NotAccepted("onset", date=days[0].date)
    is_batch = any(own.refreshed for own in learned.limits.values())
    categories = [column for column in days[-1].features if column not in rules.entities]
    for extent in all_day:
        # Late events too can make the busiest entity wrong on most rows, but they do not empty it.
        entities = rules.entities if extent[0] in ("missing", "zero") and not is_batch else ()
        for column in (*rules.segments, *categories, *entities):
            if column in learned.homes[extent]:
                yield NotAccepted("segment", column)
    is_late = has_hours or is_batch or any(fault.edit for fault in faults)
    rate = min(sum(all_day.values()), 1)
    if rate > MOST_NOISE and not is_late and median(day.profiles[name].relative_error for day in usual) > SMALL_ERROR:
        yield NotAccepted("common", figure=rate)


def _bug_kinds(name: str, day: CheckedDay) -> set[str]:
    kinds: set[str] = {cause.kind for cause in bug_causes(day.features[name])}
    return kinds | {"scale"} if day.profiles[name].is_rescaled else kinds


def _began_on_first_day(name: str, days: Sequence[CheckedDay]) -> bool:
    """A fault that starts at the same hour each day has an onset on every one."""
    first, *later = (day.features[name] for day in days)
    is_lower = all((first.rate or 0) < (feature.rate or 0) for feature in later)
    return bool(first.onset and not first.ended and is_lower and not any(feature.onset for feature in later))


def _too_costly(names: Sequence[str], days: Sequence[CheckedDay]) -> dict[str, NotAccepted]:
    """Returns the costliest features, until the rest together are not surely beyond `max_loss`."""
    if not (costs := [day.cost for day in days if day.cost and day.cost.losses]):
        return {}

    def mean(figures: Iterator[float]) -> float:
        return sum(figures) / len(costs)

    losses = {name: mean(cost.losses.get(name, 0) for cost in costs) for name in names}
    # The error of a mean over the days is smaller than one day's.
    doubts = {
        name: mean(cost.losses.get(name, 0) - cost.sure_losses.get(name, 0) for cost in costs) / len(costs) ** 0.5
        for name in names
    }
    budget, left, found = mean(cost.budget for cost in costs), sorted(names, key=losses.__getitem__), {}
    while sum(losses[name] for name in left) > budget and losses[left[-1]] > doubts[left[-1]]:
        name = left.pop()
        found[name] = NotAccepted("cost", costs[-1].metric, figure=losses[name])
    return found


def _inputs(day: CheckedDay) -> dict[str, list[str]]:
    """Returns the inputs of each feature that inherits most of its mismatches."""
    return {
        name: cause.columns
        for name, feature in day.features.items()
        for cause in feature.causes
        if cause.kind == "inherited" and cause.share >= 0.5
    }


def _heirs(roots: Collection[str], inputs: Mapping[str, Sequence[str]]) -> dict[str, str]:
    """Returns the features that are computed from these, directly or not, each with one such input."""
    found, parents = dict[str, str](), list(roots)
    for parent in parents:
        children = [name for name, own in inputs.items() if parent in own and name not in found]
        found |= dict.fromkeys(children, parent)
        parents += children
    return found


def _feature_limits(name: str, days: Sequence[CheckedDay], unusual: Collection[dt.date]) -> FeatureLimits:
    days = [day for day in days if day.date not in unusual and name in day.profiles]
    costs = [day.cost for day in days if day.cost]
    losses = [max(COST_ROOM * c.losses[name], LEAST_LOSS * c.budget) for c in costs if name in c.losses]
    changed = [max(COST_ROOM * cost.changed[name], LEAST_CHANGED) for cost in costs if name in cost.changed]
    return FeatureLimits(
        loss=round_up(max(losses)) if losses else None,
        changed=min(round_up(max(changed)), 1) if changed else None,
        causes=sorted({kind for day in days for kind in _bug_kinds(name, day)}),
    )
