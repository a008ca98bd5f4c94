"""Each feature's mismatches by kind, size, time and place: figures that are steady from night to night.

Causes and faults are not used, since under noise they come out differently each night.
"""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from skewcheck.accepted.refresh import Changes, changes_of
from skewcheck.compare.arrays import distinct, numbered
from skewcheck.compare.comparison import Comparison
from skewcheck.diagnose.context import DAY, HOUR, MINUTE, Context, Labels
from skewcheck.diagnose.pairs import FeatureSkew
from skewcheck.diagnose.segments import Segments
from skewcheck.result.diagnosis import HOUR_OF_DAY
from skewcheck.rules.accepted import HALF_HOUR, MismatchKind, minutes_of
from skewcheck.rules.sensitivity import Sensitivity

# With fewer values than this, an entity's mismatches are not taken to have one origin.
MANY_VALUES = 30
# One late event can make every request wrong for about this long.
MOMENT_SECONDS = 5 * MINUTE
# A unit shows as one factor, at least this large either way, on this many different values.
LEAST_FACTOR, FEWEST_RESCALED = 3, 8
# Only a feature that is wrong on more of its rows than this may be a daily batch that is always behind.
OFTEN = 0.1

# A kind of mismatch, and the parts of the day in which it is meant; none is all day.
Extent = tuple[MismatchKind, tuple[str, ...]]


def kinds_in(kind: MismatchKind) -> tuple[MismatchKind, ...]:
    return ("different", "lower", "higher") if kind == "different" else (kind,)


@dataclass(frozen=True)
class SampledRequests:
    """When and where each row of the sample is."""

    # Minutes after midnight UTC; NaN where unknown.
    minutes: np.ndarray
    # Each row's value of each segment and entity, and its half hour, as numbers from zero.
    columns: dict[str, np.ndarray]
    entities: Collection[str]
    requests: np.ndarray
    # The first rows are a fair share of all. The others were added for their mismatches.
    uniform: int

    def in_hours(self, hours: Sequence[str]) -> np.ndarray:
        """Returns which rows are in these parts of the day. With no part, all are."""
        rows = np.full(len(self.minutes), not hours)
        for start, end in map(minutes_of, hours):
            after, before = self.minutes >= start, self.minutes < end
            rows |= after & before if start < end else after | before
        return rows


class Cell(NamedTuple):
    """Some rows, and the mismatches of some kinds among them."""

    # Over the sample.
    rows: np.ndarray
    # Over the feature's mismatches.
    hits: np.ndarray


@dataclass(frozen=True)
class Profile:
    """One feature's mismatches in one run. `wrong`, `kinds`, `sizes` and clusterings have an item for each."""

    name: str
    traffic: SampledRequests
    wrong: np.ndarray
    kinds: np.ndarray
    # The distance between the two values; NaN where there is none.
    sizes: np.ndarray
    # Clusterings: ways in which several mismatches can have one origin, such as one late event.
    by_entity: Sequence[np.ndarray]
    by_time: Sequence[np.ndarray]
    # The mean distance of offline's values from their median, which is the unit of a `relative` size.
    spread: float
    # The median size as a share of the larger value. Where there is no size, that share is 1.
    relative_error: float
    # Whether some of them are in another unit, which the diagnosis misses when they are few among the others.
    is_rescaled: bool
    # Where a rare feature's mismatches were added to the sample: how many rows each uniform row stands beside.
    scale: float
    # Only for a feature that is often wrong.
    changes: Sequence[Changes] = ()

    def cells(self, extents: Sequence[Extent]) -> list[Cell]:
        """Returns each extent's cell. A mismatch is in only one, and those with hours choose first."""
        taken, cells = dict[str, np.ndarray](), dict[int, Cell]()
        for place in sorted(range(len(extents)), key=lambda at: (not extents[at][1], extents[at][0] == "different")):
            kind, hours = extents[place]
            during = self.traffic.in_hours(hours)
            rows, hits = np.zeros(len(during), bool), np.zeros(len(self.wrong), bool)
            for part in kinds_in(kind):
                free = during & ~taken[part] if part in taken else during
                rows |= free
                hits |= (self.kinds == part) & free[self.wrong]
                taken[part] = during | taken.get(part, False)
            cells[place] = Cell(rows, hits)
        return [cells[place] for place in range(len(extents))]

    def trials(self, cell: Cell) -> float:
        """Returns how many rows the cell's hits are among."""
        return max(float(cell.rows[: self.traffic.uniform].sum()) * self.scale, float(cell.hits.sum()))

    def rate(self, cell: Cell) -> float:
        return float(cell.hits.sum()) / max(self.trials(cell), 1)

    def sizes_in(self, relative: bool) -> np.ndarray:
        return self.sizes / self.spread if relative else self.sizes

    def request_size(self, hits: np.ndarray, column: str | None = None) -> float:
        """Returns how many of these mismatches a request has, or has in one value of a column."""
        rows, traffic = self.wrong[hits], self.traffic
        return _cluster_size((_both(traffic.requests, traffic.columns[column]) if column else traffic.requests)[rows])

    def cluster_size(self, hits: np.ndarray, column: str | None = None) -> float:
        """Returns how many of these mismatches come together, which is how many count as one piece of evidence.

        In one value of a `column`, sharing that entity or that time is the very thing that is tested.
        """
        clusters = [*([] if column in self.traffic.entities else self.by_entity)]
        clusters += [] if column == HALF_HOUR else self.by_time
        return max([self.request_size(hits), *(_cluster_size(cluster[hits]) for cluster in clusters)])

    def columns_for(self, cell: Cell) -> list[str]:
        """Returns where its hits may gather. Lateness follows the feature's own value, but a timeout does not."""
        is_lost = (self.kinds[cell.hits] == "missing").all()
        return [column for column in self.traffic.columns if is_lost or column != self.name] if cell.hits.any() else []

    def by_level(self, cell: Cell, column: str) -> tuple[np.ndarray, np.ndarray]:
        """Returns the cell's hits and its trials for each value of a column."""
        codes, uniform = self.traffic.columns[column], self.traffic.uniform
        levels, wrong = int(codes.max()) + 1, self.wrong[cell.hits]
        others = cell.rows.copy()
        others[wrong] = False
        hits = np.bincount(codes[wrong], minlength=levels)
        # A value that only the added rows have may well have matching rows outside the sample.
        rest = np.bincount(codes[:uniform][others[:uniform]], minlength=levels) + (self.scale > 1)
        return hits, hits + rest * self.scale


def _cluster_size(codes: np.ndarray) -> float:
    """Kish's design effect."""
    sizes = np.unique(codes, return_counts=True)[1]
    return float((sizes**2).sum() / len(codes)) if len(codes) else 1.0


def measure_profiles(
    comparison: Comparison, private: Sensitivity, labels: Labels | None, names: Collection[str]
) -> dict[str, Profile]:
    """Returns the profile of each of these features that was compared row by row."""
    if not comparison.sample.uniform:
        return {}
    context, measured = Context(comparison, private, labels), comparison.features
    with np.errstate(all="ignore"):
        traffic = _traffic(context)
        entities = [codes for codes in context.entities.values() if distinct(codes) >= MANY_VALUES]
        profiles = {}
        for name in (name for name in names if name in measured and measured[name].has_values):
            if not measured[name].mismatches:
                none = np.zeros(0, int)
                profiles[name] = Profile(
                    name, traffic, none, none.astype(str), none.astype(float), [], [], 1, 0, False, 1
                )
            elif len(comparison.evidence[name].wrong):
                profiles[name] = _profile(FeatureSkew(context, name), traffic, entities)
    return profiles


def _traffic(context: Context) -> SampledRequests:
    rules, features = context.rules, context.comparison.columns.features
    times = np.full(context.size, np.nan) if context.times is None else context.times
    # Noise is bound to follow the level of a count, so of the features only categories are segments.
    columns = {
        segment.name: segment.codes
        for segment in Segments(context).columns
        if segment.name != HOUR_OF_DAY
        and (
            segment.name in rules.segments or segment.name not in features or context.types[segment.name].kind == "text"
        )
    }
    columns |= {name: codes + 1 for name, codes in context.entities.items()}
    # A leak is gathered in the positive rows, and may be far rarer than the noise.
    if rules.impact and context.labels is not None:
        columns[str(rules.impact.label)] = np.nan_to_num(context.labels, nan=2).astype(int)
    if context.times is not None:
        columns[HALF_HOUR] = _periods(times, HOUR / 2)
    return SampledRequests(
        times % DAY / MINUTE, columns, list(context.entities), context.requests, context.sample.uniform
    )


def _periods(times: np.ndarray, seconds: float) -> np.ndarray:
    return numbered(np.nan_to_num(times // seconds).astype(np.int64))


def _profile(skew: FeatureSkew, traffic: SampledRequests, entities: Sequence[np.ndarray]) -> Profile:
    context, wrong = skew.context, skew.evidence.wrong
    kinds, sizes, spread = np.full(len(wrong), "different"), np.full(len(wrong), np.nan), 1.0
    errors, is_rescaled = np.ones(len(wrong)), False
    if skew.type.ordered:
        serving, offline = skew.serving.numbers[wrong], skew.offline.numbers[wrong]
        # Text that is no number is further off than any size allows.
        sizes = np.nan_to_num(np.abs(serving - offline), nan=np.inf, posinf=np.inf)
        sizes[skew.serving.missing[wrong] | skew.offline.missing[wrong]] = np.nan
        kinds[serving < offline], kinds[serving > offline] = "lower", "higher"
        # A count that is one short is merely lower, even where that leaves it at zero.
        kinds[(serving == 0) & ~(skew.type.exact & (sizes == 1))] = "zero"
        errors = np.nan_to_num(sizes / np.maximum(np.abs(serving), np.abs(offline)), nan=1)
        is_rescaled = _share_a_factor(serving, offline)
        values = skew.offline.numbers[: traffic.uniform]
        values = values[np.isfinite(values)]
        spread = (float(np.abs(values - np.median(values)).mean()) if len(values) else 0) or 1
    kinds[skew.offline.missing[wrong]], kinds[skew.serving.missing[wrong]] = "extra", "missing"

    pairs = numbered(skew.serving.codes[wrong] * 31 + skew.offline.codes[wrong])
    by_entity, by_time = [_both(codes[wrong], pairs) for codes in entities], []
    if context.times is not None:
        hours = _periods(context.times[wrong], HOUR)
        by_entity += [_both(codes, hours) for codes in [codes[wrong] for codes in entities] or [pairs]]
        by_time.append(_periods(context.times[wrong], MOMENT_SECONDS))
    feature = context.comparison.features[skew.name]
    scale = len(wrong) / feature.mismatches * feature.compared / traffic.uniform if wrong[-1] >= traffic.uniform else 1
    changes = changes_of(skew) if feature.mismatches > OFTEN * feature.compared else []
    return Profile(
        skew.name,
        traffic,
        wrong,
        kinds,
        sizes,
        by_entity,
        by_time,
        spread,
        float(np.median(errors)),
        is_rescaled,
        max(scale, 1),
        changes,
    )


def _share_a_factor(serving: np.ndarray, offline: np.ndarray) -> bool:
    factors = np.log(np.abs(serving / offline))
    is_far = np.isfinite(factors) & (np.abs(factors) >= np.log(LEAST_FACTOR))
    pairs = np.unique([factors[is_far].round(4), offline[is_far]], axis=1)
    return bool(
        is_far.any() and np.unique(pairs[0], return_counts=True)[1].max() >= max(FEWEST_RESCALED, pairs.shape[1] / 10)
    )


def _both(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    return np.asarray(first.astype(np.int64) * (int(second.max()) + 1) + second)
