"""Where mismatches concentrate: levels of one column, or of a pair, confirmed on held-out requests."""

import math
from collections.abc import Collection
from typing import NamedTuple

import numpy as np

from skewcheck.compare.arrays import commonest, distinct, marked, median
from skewcheck.diagnose.context import HOUR
from skewcheck.diagnose.contrast import TIMES, WHOLLY, Contrast
from skewcheck.diagnose.segments import FEATURE, Segment, Segments
from skewcheck.result.diagnosis import HOUR_OF_DAY
from skewcheck.stats.significance import binomial_llr, g_statistic

FEWEST_MISMATCHES, FEWEST_IN_A_LEVEL = 10, 5
# Chi-squares: on the held-out requests, where a few candidates are tried, and on all, where any might have been.
HELD_OUT_STRENGTH, STRENGTH = 9, 30
CANDIDATES, MOST_REGIONS, MOST_SLICES = 3, 2, 8
# A feature with this share of another's mismatches may share its fault, and so is no slice of it.
SKEWED_SHARE = 0.1
# In less time than this, an hour of the day is just a period.
SHORTEST_DAILY_SPAN = 36 * HOUR


class Region(NamedTuple):
    """The rows in any of the levels of each of one or two columns."""

    parts: tuple[np.ndarray, ...]
    rows: np.ndarray


def find_regions(contrast: Contrast, segments: Segments) -> list[Region]:
    regions: list[Region] = []
    while len(regions) < MOST_REGIONS and (levels := _confirmed(contrast, segments, ())) is not None:
        regions.append(_narrowed(contrast, segments, levels))
        contrast = contrast.within(~regions[-1].rows)
    return regions


def likeliest_region(contrast: Contrast, segments: Segments) -> Region | None:
    """Returns the one value of a declared or log-only column that holds most of a few wrong requests, if any does."""
    wrong = np.flatnonzero(contrast.wrong)
    requests = segments.context.requests[wrong]
    places = [at for at, s in enumerate(segments.columns) if s.preference > FEATURE and s.name != HOUR_OF_DAY]
    # About one such guess in ten may be chance.
    best, best_llr = None, math.log(10 * max(len(places), 1))
    for place in places:
        codes = segments.columns[place].codes[wrong]
        if (hits := commonest(codes)).mean() < 0.8 or segments.columns[place].name == contrast.skew.name:
            continue
        levels = np.array([segments.starts[place] + codes[hits][0]])
        rows = segments.rows_in(levels)
        inside, outside = (contrast.counts(part)[1] for part in (rows, ~rows))
        # The first request only chooses the value.
        llr = binomial_llr(distinct(requests[hits]) - 1, distinct(requests) - 1, inside / (inside + outside))
        if llr > best_llr:
            best, best_llr = Region((levels,), rows), llr
    return best


def _is_a_proxy(column: Segment, contrast: Contrast) -> bool:
    """Whether an undeclared feature would stand for the fault itself, or for how active an entity is."""
    context = contrast.skew.context
    if column.preference != FEATURE or not (other := context.comparison.features.get(column.name)):
        return False
    is_skewed = other.mismatches >= SKEWED_SHARE * context.comparison.features[contrast.skew.name].mismatches
    return is_skewed or (contrast.strata is not None and context.types[column.name].kind != "text")


def _narrowed(contrast: Contrast, segments: Segments, levels: np.ndarray) -> Region:
    """Returns the region of these levels, with a second column if the pair clearly beats each of the two alone."""
    rows = segments.rows_in(levels)
    inside = contrast.within(rows)
    inner = _confirmed(inside, segments, [segments.segment(levels[0]).name])
    if inner is None or inside.share(inner_rows := segments.rows_in(inner)) < 0.8:
        return Region((levels,), rows)
    within_inner = contrast.within(inner_rows)
    if within_inner.strength(rows) < STRENGTH / 2:
        is_better = contrast.fit(inner_rows) > contrast.fit(rows)
        return Region((inner,), inner_rows) if is_better else Region((levels,), rows)
    # Some of the first column's levels may have stood out only for their share of the second's.
    levels = _chosen(within_inner, segments, int(segments.column_of[levels[0]]), levels)
    return Region((levels, inner), segments.rows_in(levels) & inner_rows)


def _confirmed(contrast: Contrast, segments: Segments, taken: Collection[str]) -> np.ndarray | None:
    skew = contrast.skew
    if marked(contrast.wrong) < FEWEST_MISMATCHES or not contrast.right.any() or not segments.columns:
        return None
    held_out = contrast.within(skew.context.held_out)
    barred = {skew.name, *taken, *(column.name for column in segments.columns if _is_a_proxy(column, contrast))}
    ranked = _ranked(contrast.within(~skew.context.held_out), segments, barred)
    if any(segments.segment(levels[0]).name == HOUR_OF_DAY for levels in ranked) and not _spans_days(contrast):
        barred.add(HOUR_OF_DAY)
    best, best_fit = None, 0.0
    for levels in [levels for levels in ranked if segments.segment(levels[0]).name not in barred][:CANDIDATES]:
        if held_out.strength(segments.rows_in(levels)) < HELD_OUT_STRENGTH:
            continue
        levels = _chosen(contrast, segments, int(segments.column_of[levels[0]]), levels)
        rows = segments.rows_in(levels)
        fit = contrast.fit(rows) * segments.segment(levels[0]).preference - _cost(contrast, segments) * len(levels)
        if fit > best_fit and _is_worth_naming(contrast, segments, levels) and contrast.strength(rows) >= STRENGTH:
            best, best_fit = levels, fit
    return best


def _is_worth_naming(contrast: Contrast, segments: Segments, levels: np.ndarray) -> bool:
    """Whether the levels tell where to look. Many busy entities do not, nor do most values of another feature."""
    segment, rows = segments.segment(levels[0]), segments.rows_in(levels)
    if segment.is_entity:
        holds_most = 2 * marked(contrast.wrong & rows) >= len(contrast.skew.evidence.wrong)
        return len(levels) <= MOST_SLICES and (holds_most or _is_broken(contrast, rows))
    is_most = contrast.counts(rows)[1] > contrast.counts(~rows)[1]
    return not is_most or len(levels) <= 2 or segment.preference > FEATURE


def _is_broken(contrast: Contrast, rows: np.ndarray) -> bool:
    """Whether these rows are all wrong, and by far. One lost event leaves an entity's total slightly wrong all day."""
    skew, wrong = contrast.skew, contrast.wrong & rows
    if contrast.rate(rows) < WHOLLY or contrast.rate(~rows) > 0.02:
        return False
    if skew.type.kind not in ("integer", "number"):
        return True
    offline, serving = skew.offline.numbers[wrong], skew.serving.numbers[wrong]
    return median(np.nan_to_num(np.abs(serving - offline) / np.abs(offline), nan=1)) >= 0.5


def _spans_days(contrast: Contrast) -> bool:
    times = contrast.skew.context.times
    if times is None or not len(moments := np.sort(times[contrast.wrong & np.isfinite(times)])):
        return False
    # A daily fault has struck at least twice.
    wide = np.ptp(times[(contrast.wrong | contrast.right) & np.isfinite(times)]) >= SHORTEST_DAILY_SPAN
    return bool(wide and moments[-1 - len(moments) // 10] - moments[len(moments) // 10] >= 20 * HOUR)


def _cost(contrast: Contrast, segments: Segments) -> float:
    """Returns the G that a level must add to be named. It is more where whole requests are wrong."""
    requests = segments.context.requests[contrast.wrong]
    return 2 * math.log(len(segments.column_of)) * len(requests) / max(distinct(requests), 1)


def _ranked(contrast: Contrast, segments: Segments, barred: Collection[str]) -> list[np.ndarray]:
    """Returns the worst levels of the columns that best separate the mismatches, the best column first."""
    wrong = segments.tally(contrast.wrong)
    rows = wrong + segments.tally(contrast.right)
    all_wrong, all_rows = marked(contrast.wrong), marked(contrast.wrong | contrast.right)
    # Pulled towards the overall rate, so that a level of one row does not come first.
    order = np.lexsort((-(wrong + all_wrong / max(all_rows, 1)) / (rows + 1), segments.column_of))
    column, starts = segments.column_of, segments.starts
    gains = g_statistic(
        np.cumsum(wrong[order]) - column * all_wrong, np.cumsum(rows[order]) - column * all_rows, all_wrong, all_rows
    )
    gains -= _cost(contrast, segments) / 2 * (np.arange(len(order)) - starts[column] + 1)
    best = np.maximum.reduceat(gains, starts) * [s.preference * (s.name not in barred) for s in segments.columns]
    found = []
    for index in np.argsort(-best, kind="stable")[: min(int((best > 0).sum()), CANDIDATES + 3)]:
        end = starts[index] + int(np.argmax(gains[column == index])) + 1
        levels = order[starts[index] : end]
        # Of thousands of entities, some have a few wrong rows and no sampled right one by chance.
        levels = levels[wrong[levels] >= FEWEST_IN_A_LEVEL] if segments.columns[index].is_entity else levels
        if len(levels):
            found.append(levels)
    return found


def _chosen(contrast: Contrast, segments: Segments, column: int, suggested: np.ndarray) -> np.ndarray:
    """Returns the levels whose rate is nearer the suggested levels' than the rest's, the largest first."""
    rows = segments.rows_in(suggested)
    inside, outside = contrast.rate(rows), contrast.rate(~rows)
    levels = np.flatnonzero(segments.column_of == column)
    wrong, right = (
        np.bincount(segments.columns[column].codes[rows], minlength=len(levels))
        for rows in (contrast.wrong, contrast.right)
    )
    mismatches = wrong * contrast.wrong_weight
    rates = mismatches / np.maximum(mismatches + right * contrast.right_weight, 1e-9)
    least = max(math.sqrt(inside * outside), TIMES * outside, inside / 5)
    kept = (rates >= least) & (wrong >= (FEWEST_IN_A_LEVEL if outside else 1))
    return levels[kept][np.argsort(-wrong[kept], kind="stable")] if kept.any() else suggested
