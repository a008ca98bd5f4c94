"""From some days of one feature to its limits, with room for the way in which nights vary."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import combinations
from statistics import mean, median
from typing import NamedTuple, get_args

import numpy as np

from skewcheck.accepted.hours import TIMES, find_hours
from skewcheck.accepted.limits import GATHERED_TIMES, TAIL, find_excesses
from skewcheck.accepted.mismatches import OFTEN, Cell, Extent, Profile, kinds_in
from skewcheck.accepted.refresh import usual_span
from skewcheck.rules.accepted import Entry, Limits, MismatchKind
from skewcheck.stats.intervals import binomial_lower_bound
from skewcheck.stats.significance import beats

# A limit is this many times the worst day's figure.
RATE_ROOM, SIZE_ROOM, MAX_SIZE_ROOM, WITHIN_ROOM = 1.2, 1.25, 2.0, 1.5
# A rate's limit is also this many standard deviations over the days' mean.
DEVIATIONS = 2.5
# A day is unusual, and teaches nothing, if it would break limits made from this many times the median day.
UNUSUAL_TIMES = 2.5
# Mismatches go both ways where neither way is this many times as common as the other.
ONE_WAY_TIMES = 3
# A fault belongs to a value of a column where it is surely on this share of its rows, and this many times as common
# as in the median row's value.
SEGMENT_RATE, SEGMENT_TIMES = 0.6, 2.7


class _Figures(NamedTuple):
    """One extent of a feature on one day."""

    hits: float
    trials: float
    # The hits, counting those of one request once.
    requests: float
    sizes: np.ndarray
    # For each column, the rate that its worst value surely has.
    within: dict[str, float]
    # The columns with a value that the fault belongs to.
    homes: list[str]

    @property
    def rate(self) -> float:
        return self.hits / max(self.trials, 1)


@dataclass(frozen=True)
class Learned:
    limits: dict[Extent, Limits]
    # The mean rate on the usual days.
    usual: dict[Extent, float]
    # The columns with a value that the fault belongs to, on any usual day.
    homes: dict[Extent, set[str]]
    # The places of the days that were left out as unusual, and of the first day of a rise that lasts to the end.
    unusual: list[int]
    onset: int | None


def learn_feature(days: Sequence[Profile], budget: float, *, relative: bool, timed: bool) -> Learned:
    """Returns the feature's limits. Sizes are `relative` to its spread, and there are no hours unless `timed`."""
    extents = list(_extents(days, timed))
    cells = [day.cells(extents) for day in days]
    figures = {
        extent: [_figures(day, own[place], relative) for day, own in zip(days, cells, strict=True)]
        for place, extent in enumerate(extents)
    }
    figures = {extent: found for extent, found in figures.items() if _recurs(found)}
    span = usual_span([day.changes for day in days]) if timed else None

    def limits(extent: Extent, found: Sequence[_Figures], worst: Callable[[Sequence[float]], float]) -> Limits:
        is_behind = not extent[1] and extent[0] in kinds_in("different") and median(map(_rate, found)) > OFTEN
        return _limits(found, worst, relative).model_copy(update={"refreshed": span if is_behind else None})

    loose = {
        str(extent): Entry(
            kind=extent[0], hours=list(extent[1]), features={days[0].name: limits(extent, found, _well_over_median)}
        )
        for extent, found in figures.items()
    }
    unusual = {place for place, day in enumerate(days) if find_excesses(day, loose, budget)}
    for found in figures.values():
        unusual |= _raised_days(found)
    usual = [place for place in range(len(days)) if place not in unusual]
    if not usual:
        return Learned({}, {}, {}, sorted(unusual), None)
    figures = {extent: [found[place] for place in usual] for extent, found in figures.items()}
    figures = {extent: found for extent, found in figures.items() if _recurs(found)}
    return Learned(
        {extent: limits(extent, found, max) for extent, found in figures.items()},
        {extent: mean(day.rate for day in found) for extent, found in figures.items()},
        {extent: {column for day in found for column in day.homes} for extent, found in figures.items()},
        sorted(unusual),
        usual[-1] + 1 if usual[-1] + 1 < len(days) else None,
    )


def _extents(days: Sequence[Profile], timed: bool) -> Iterator[Extent]:
    """Yields each kind that the days show, for the whole day and, where it gathers in them, for the feature's hours."""
    marks = {kind: [day.kinds == kind for day in days] for kind in get_args(MismatchKind)}
    marks = {kind: masks for kind, masks in marks.items() if any(mask.any() for mask in masks)}
    hours = find_hours(days, list(marks.values())) if timed else ()
    during = [day.traffic.in_hours(hours) for day in days]

    def rate(kind: MismatchKind, inside: bool) -> float:
        return median(
            day.rate(Cell(rows == inside, (day.kinds == kind) & (rows[day.wrong] == inside)))
            for day, rows in zip(days, during, strict=True)
        )

    timely = [kind for kind in marks if hours and rate(kind, True) > TIMES / 2 * rate(kind, False)]
    for kinds, spans, inside in ((timely, hours, True), (list(marks), (), not hours)):
        ways = sorted(rate(kind, inside) if kind in kinds else 0 for kind in ("lower", "higher"))
        is_both_ways = "different" in kinds or ONE_WAY_TIMES * ways[0] > ways[1]
        if is_both_ways:
            yield "different", spans
        yield from ((kind, spans) for kind in kinds if not (is_both_ways and kind in kinds_in("different")))


def _figures(day: Profile, cell: Cell, relative: bool) -> _Figures:
    together, within, homes = day.request_size(cell.hits), {}, []
    for column in day.columns_for(cell):
        hits, trials = day.by_level(cell, column)
        # As sure as it takes for the worst of so many values not to stand out by chance.
        llr = math.log(np.count_nonzero(trials)) + 1
        counts = np.unique(np.array([hits, trials])[:, hits > 0], axis=1)
        own = day.request_size(cell.hits, column)
        within[column] = float(binomial_lower_bound(counts[0] / own, counts[1] / own, llr).max())
        is_calm = SEGMENT_TIMES * hits <= within[column] * trials
        if within[column] >= SEGMENT_RATE and 2 * trials[is_calm].sum() >= trials.sum():
            homes.append(column)
    sizes = day.sizes_in(relative)[cell.hits]
    hits_in_all = float(cell.hits.sum())
    return _Figures(hits_in_all, day.trials(cell), hits_in_all / together, sizes[np.isfinite(sizes)], within, homes)


def _recurs(days: Sequence[_Figures]) -> bool:
    """A named fault may have begun on the last day, which is then the only one."""
    return sum(bool(day.hits) for day in days) >= min(len(days), max(2, len(days) / 4))


def _well_over_median(figures: Sequence[float]) -> float:
    return UNUSUAL_TIMES * median(figures)


def _limits(days: Sequence[_Figures], worst: Callable[[Sequence[float]], float], relative: bool) -> Limits:
    rates = [day.rate for day in days]
    rate = RATE_ROOM * worst(rates)
    if worst is max and len(rates) > 1:
        rate = max(rate, float(np.mean(rates) + DEVIATIONS * np.std(rates, ddof=1)))
    rate, within = min(round_up(rate), 1), {}
    for column in dict.fromkeys(column for day in days for column in day.within):
        highest = min(WITHIN_ROOM * worst([day.within.get(column, 0) for day in days]), 1)
        if highest > GATHERED_TIMES * rate:
            within[column] = round_up(highest)
    if not (sized := [day.sizes for day in days if len(day.sizes)]):
        return Limits(rate=rate, within=within)
    size = SIZE_ROOM * worst([float(np.quantile(sizes, 1 - TAIL, method="lower")) for sizes in sized])
    largest = MAX_SIZE_ROOM * worst([float(sizes.max()) for sizes in sized])
    if all((sizes % 1 == 0).all() for sizes in sized):
        size = math.floor(size)
    return Limits(rate=rate, size=round_up(size), max_size=round_up(largest), relative=relative, within=within)


def _raised_days(days: Sequence[_Figures]) -> set[int]:
    """Returns the days of a spell at a higher rate, which the median misses when they are most days."""

    def is_above(high: _Figures, low: _Figures) -> bool:
        trials = high.trials * high.requests / max(high.hits, 1)
        return beats(high.requests, low.rate * trials, trials)

    count = len(days)
    steps = [spell for cut in range(1, count) for spell in ((cut, count), (0, cut))]
    middles = [(start, end) for start, end in combinations(range(1, count), 2) if 2 * (end - start) >= count]
    for start, end in (*steps, *middles):
        lowest, calm = min(days[start:end], key=_rate), max([*days[:start], *days[end:]], key=_rate)
        # A first or last day that is calm by itself may be a quiet Sunday, unless it is all but clean.
        if is_above(lowest, calm) and (max(start, count - end) > 1 or TIMES * calm.rate < lowest.rate):
            return set(range(start, end))
    return set()


def _rate(day: _Figures) -> float:
    return day.rate


def round_up(value: float) -> float:
    """Returns the next number of two significant digits, which reads easily and is no cell of the data."""
    if value <= 0:
        return 0.0
    step = 10.0 ** (math.floor(math.log10(value)) - 1)
    return float(f"{math.ceil(value / step - 1e-9) * step:.3g}")
