"""Distances between a feature's two distributions.

Each side is `shared` plus its own cells. On pairs, `shared` holds the matching cells, which cancel
where the sides have equally many values, so that little needs sorting.
"""

from bisect import bisect_left

import numpy as np
import polars as pl

from skewcheck.compare.arrays import grouped, unique
from skewcheck.compare.sample import as_values
from skewcheck.compare.tally import Tally, weigh_the_same
from skewcheck.engine.types import DataType
from skewcheck.result.base import as_value
from skewcheck.result.feature import Distribution

PSI_BINS = 10
# PSI is infinite for a bin that one side lacks; such a bin counts as this share.
PSI_EMPTY_BIN = 1e-4
UNSEEN_SHOWN = 5


def distances(type_: DataType, offline: Tally, serving: Tally, shared: Tally | None = None) -> Distribution:
    shared = shared or Tally.of(offline.values.clear())
    missing = np.array([shared.missing + offline.missing, shared.missing + serving.missing])
    present = np.array([shared.present + offline.present, shared.present + serving.present])
    rows = missing + present
    found = Distribution(
        missing_rate_offline=missing[0] / rows[0],
        missing_rate_serving=missing[1] / rows[1],
        exact=shared.exact and offline.exact and serving.exact,
    )
    if type_.ordered:
        parts = [Ordered(tally) for tally in (shared, offline, serving)]
        if present.all():
            found.ks, found.wasserstein = _ks_and_wasserstein(parts, *present)
        bins = _decile_bins(parts)
    else:
        bins = _categories(found, shared, offline, serving, rows)
    shares = np.column_stack([bins, missing]) / rows[:, None]
    found.psi, found.js = _psi(*shares), _jensen_shannon(*shares)
    return found


def no_distance(type_: DataType, missing_rate: float) -> Distribution:
    """For a feature whose every pair matches."""
    found = Distribution(missing_rate_offline=missing_rate, missing_rate_serving=missing_rate)
    if not type_.nested:
        found.psi = found.js = 0.0
        if not type_.ordered:
            found.linf = found.unseen_rate = 0.0
        elif missing_rate < 1:
            found.ks = found.wasserstein = 0.0
    return found


class Ordered:
    """A tally's values in ascending order."""

    def __init__(self, tally: Tally) -> None:
        self.values, self.weights = tally.in_order()
        self.total = tally.present
        self._totals = None if weigh_the_same(self.weights) else np.concatenate([[0], np.cumsum(self.weights)])

    def rows_in_first(self, number: np.ndarray) -> np.ndarray:
        return np.asarray(number * self.weights[0] if self._totals is None else self._totals[number])

    def rows_below(self, points: np.ndarray, or_at: bool) -> np.ndarray:
        return self.rows_in_first(self.values.searchsorted(points, "right" if or_at else "left"))

    def reaching(self, rows: np.ndarray) -> np.ndarray:
        """The lowest values with that many rows at or below them."""
        number = (
            np.ceil(rows / self.weights[0]).astype(int) if self._totals is None else self._totals.searchsorted(rows)
        )
        return self.values.take(number - 1, mode="clip")

    def area_below(self, points: np.ndarray) -> np.ndarray:
        """The integral of `rows_below` up to each of some ascending points."""
        number, centre = self.values.searchsorted(points, "right"), self.values[len(self.values) // 2]
        # Sums far from zero would lose their last digits. The last place is for a point past every value.
        moments = np.zeros(len(self.values) + 1)
        np.subtract(self.values, centre, out=moments[:-1])
        moments[:-1] *= self.weights
        starts = np.concatenate([[0], number])
        between = np.add.reduceat(moments, starts)[:-1] * (number > starts[:-1])
        return np.asarray(self.rows_in_first(number) * (points - centre) - np.cumsum(between))


def _ks_and_wasserstein(parts: list[Ordered], offline: float, serving: float) -> tuple[float, float | None]:
    _, one, other = parts
    alike = weigh_the_same(one.weights) and weigh_the_same(other.weights) and len(one.values) == len(other.values)
    with np.errstate(over="ignore", invalid="ignore"):
        if alike and offline == serving:
            share = float(one.weights[0] / offline)
            ks, distance = (share * figure for figure in _rank_by_rank(one.values, other.values))
        else:
            ks, distance = (float(figure / (offline * serving)) for figure in _merged(parts, offline, serving))
    if not all(np.isfinite(part.values[[0, -1]]).all() for part in parts if len(part.values)):
        return min(ks, 1.0), None
    return min(ks, 1.0), 0.0 if not ks else distance if np.isfinite(distance) else None


def _rank_by_rank(one: np.ndarray, other: np.ndarray) -> tuple[float, float]:
    """Returns the largest gap and the area, in rows, between equally many ascending values. It needs no merging."""

    def is_never_ahead(by: int) -> bool:
        return not ((one[by:] < other[: len(one) - by]).any() or (other[by:] < one[: len(one) - by]).any())

    gaps = one - other
    return bisect_left(range(len(one)), True, key=is_never_ahead), float(np.abs(gaps, out=gaps).sum())


def _merged(parts: list[Ordered], offline: float, serving: float) -> tuple[float, float]:
    """Returns the largest gap and the area in units of 1 / (offline * serving), in which equal sides give exactly 0."""
    shared, in_offline, in_serving = parts
    # What a shared row adds to the gap between the two CDFs.
    tilt = offline - serving if len(shared.values) else 0
    ends = shared.values[[0, -1] if tilt else []]
    values = np.concatenate([in_offline.values, in_serving.values, ends])
    steps = np.concatenate([in_offline.weights * -serving, in_serving.weights * offline, np.zeros(len(ends))])
    # A stable sort merges runs that are already in order.
    order = np.argsort(values, kind="stable")
    values = values.take(order)
    # From each of `values` to the next, the gap is `own` plus `tilt` for each shared row so far.
    changes = np.flatnonzero(values[1:] != values[:-1])
    own, values = np.cumsum(steps.take(order)).take(changes), np.append(values.take(changes), values[-1:])
    largest, area = _tilted(values, own, shared, tilt) if tilt else (np.abs(own), np.abs(own) * np.diff(values))
    return largest.max(initial=0), area.sum()


def _tilted(values: np.ndarray, own: np.ndarray, shared: Ordered, tilt: float) -> tuple[np.ndarray, np.ndarray]:
    """The largest gaps and the pieces of the area, without merging the many shared values into `values`."""
    starts, ends = values[:-1], values[1:]
    first, last = own + tilt * shared.rows_below(starts, True), own + tilt * shared.rows_below(ends, False)
    # The gap moves one way in between, so it changes sign once at most.
    turns = np.flatnonzero(first * last < 0)
    cuts = np.insert(values, turns + 1, shared.reaching(-own[turns] / tilt))
    areas = np.insert(own, turns, own[turns]) * np.diff(cuts) + tilt * np.diff(shared.area_below(cuts))
    return np.maximum(np.abs(first), np.abs(last)), np.abs(areas)


def _decile_bins(parts: list[Ordered]) -> np.ndarray:
    """Rows of (offline, serving) in bins cut at offline's deciles.

    A value that is a decile has a bin to itself, so that a feature of few values is not lumped into one.
    """
    targets = (parts[0].total + parts[1].total) * np.arange(1, PSI_BINS) / PSI_BINS
    edges = unique(np.minimum(*(_lowest_reaching(targets, part.values, parts[:2]) for part in parts[:2])))
    below, up_to = ([part.rows_below(edges, or_at) for part in parts] for or_at in (False, True))
    # Only a value that holds a twentieth of offline is set apart; others close their bin.
    heavy = up_to[0] + up_to[1] - below[0] - below[1] >= targets[0] / 2
    cuts = [
        np.sort(np.concatenate([[0], below[p][heavy], up_to[p], [max(parts[p].total, up_to[p][-1])]])) for p in range(3)
    ]
    return np.array([np.diff(cuts[0] + cuts[1]), np.diff(cuts[0] + cuts[2])])


def _lowest_reaching(targets: np.ndarray, values: np.ndarray, parts: list[Ordered]) -> np.ndarray:
    """For each target, the lowest of these ascending values with that many rows at or below it; else infinity."""
    low, high = np.zeros(len(targets), int), np.full(len(targets), len(values))
    for _ in range(len(values).bit_length()):
        middle = (low + high) // 2
        is_short = sum(part.rows_below(values.take(middle, mode="clip"), True) for part in parts) < targets
        low, high = np.where(is_short, middle + 1, low), np.where(is_short, high, middle)
    return np.where(low < len(values), values.take(low, mode="clip") if len(values) else 0, np.inf)


def _categories(found: Distribution, shared: Tally, offline: Tally, serving: Tally, rows: np.ndarray) -> np.ndarray:
    """Rows of (offline, serving) in each category; also sets the figures that only categories have."""
    tallies = (shared, offline, serving)
    codes, values = grouped(offline.values.clear().append(shared.values).append(offline.values).append(serving.values))
    parts = np.split(codes, np.cumsum([len(tally.values) for tally in tallies[:2]]))
    in_both, *own = (np.bincount(part, tally.weights, len(values)) for part, tally in zip(parts, tallies, strict=True))
    # Any fixed order gives the same sums to the last digit, and numbers sort much faster than text.
    bins = np.array(own, float) + in_both
    order = np.lexsort(bins)
    if len(values):
        gaps = np.abs(bins[0] / rows[0] - bins[1] / rows[1])
        found.linf = float(gaps.max())
        found.linf_value = as_value(values[np.flatnonzero(gaps == found.linf)].min()) if found.linf else None
    if shared.exact and offline.exact:
        unseen = order[bins[0, order] == 0]
        found.unseen_rate = float(bins[1, unseen].sum()) / rows[1]
        if len(unseen):
            counts = pl.DataFrame({"value": values[unseen], "rows": bins[1, unseen]})
            found.unseen_values = as_values(
                counts.sort("rows", "value", descending=[True, False])["value"][:UNSEEN_SHOWN]
            )
    return np.asarray(bins[:, order])


def _psi(offline: np.ndarray, serving: np.ndarray) -> float:
    floors = (
        np.where(own > 0, own, np.minimum(other, PSI_EMPTY_BIN))
        for own, other in ((offline, serving), (serving, offline))
    )
    used = (offline > 0) | (serving > 0)
    offline, serving = (shares[used] for shares in floors)
    return float(((serving - offline) * np.log(serving / offline)).sum())


def _jensen_shannon(offline: np.ndarray, serving: np.ndarray) -> float:
    middle = (offline + serving) / 2
    bits = sum(
        (shares[shares > 0] * np.log2(shares[shares > 0] / middle[shares > 0])).sum() for shares in (offline, serving)
    )
    return float(np.sqrt(max(bits / 2, 0)))
