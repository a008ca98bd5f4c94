"""Counting a feature's mismatches in its slices and its period, where a fault within the budget may still be dense."""

import math
from collections.abc import Iterator, Sequence
from typing import Literal, NamedTuple

import numpy as np

from skewcheck.compare.comparison import Comparison
from skewcheck.compare.in_engine import FEATURES_PER_JOIN
from skewcheck.diagnose.scope import Scope
from skewcheck.diagnose.slices import Region
from skewcheck.join.rows import ROW
from skewcheck.result.diagnosis import Slice
from skewcheck.result.feature import DENSE_MISMATCHES, DENSE_TIMES_BUDGET, FeatureResult, Subset

# The sample's estimate of a small slice is rough, so anything within this factor of failing is counted exactly.
LEEWAY = 5
# Mismatches are a burst when they last less than this share of the log's time.
BURST_SHARE = 0.05


class _Estimate(NamedTuple):
    feature: FeatureResult
    # As the sample estimates it.
    subset: Subset
    condition: str
    reads: list[str]
    reported: Slice | None = None


def count_subsets(comparison: Comparison, scopes: Sequence[tuple[FeatureResult, Scope]]) -> None:
    """Adds to `subsets` of each feature that is within its budget, and makes the rates of its slices exact."""
    within = [
        (feature, scope)
        for feature, scope in scopes
        if not scope.contrast.skew.is_over_budget and feature.mismatches >= DENSE_MISMATCHES
    ]
    for start in range(0, len(within), FEATURES_PER_JOIN):
        parts = [
            part
            for feature, scope in within[start : start + FEATURES_PER_JOIN]
            for part in _parts(comparison, feature, scope)
            if LEEWAY * part.subset.mismatches >= DENSE_TIMES_BUDGET * scope.contrast.skew.budget * part.subset.rows
        ]
        for part in _counted_exactly(comparison, parts) if parts and comparison.sample.share < 1 else parts:
            part.feature.subsets = [*part.feature.subsets, part.subset]


def _estimate(kind: Literal["slice", "period", "since_onset"], scope: Scope, rows: np.ndarray) -> Subset:
    context, contrast = scope.segments.context, scope.contrast
    mismatches, total = contrast.counts(rows)
    wrong, burst_seconds = contrast.wrong & rows, None
    if context.times is not None and np.isfinite(context.times[wrong]).any():
        lasted, whole = (float(np.nanmax(times) - np.nanmin(times)) for times in (context.times[wrong], context.times))
        # A fault that is still going on when the log ends is no burst, however young it is.
        has_ended = np.nanmax(context.times[wrong]) < np.nanmax(context.times) - lasted
        burst_seconds = lasted if has_ended and lasted < BURST_SHARE * whole else None
    requests = len(np.unique(context.requests[wrong])) * contrast.wrong_weight
    return Subset(kind=kind, mismatches=mismatches, rows=total, requests=requests, burst_seconds=burst_seconds)


def _parts(comparison: Comparison, feature: FeatureResult, scope: Scope) -> list[_Estimate]:
    def of_region(region: Region, reported: Slice | None = None) -> _Estimate:
        conditions, reads = zip(*map(scope.segments.condition, region.parts), strict=True)
        return _Estimate(
            feature, _estimate("slice", scope, region.rows), " and ".join(conditions), list(reads), reported
        )

    parts = [*map(of_region, scope.cells(), feature.slices), *map(of_region, scope.regions)]
    times, period, time = scope.segments.context.times, scope.period, str(comparison.rules.time)
    if period and math.isfinite(period.start) and times is not None:
        column = f"s.{comparison.engine.dialect.quote(time)}"
        # A microsecond's room, for times that have been through floats.
        bounds = [f"{column} >= {round(period.start * 1e6) - 1}"]
        bounds += [f"{column} <= {round(period.end * 1e6) + 1}"] if math.isfinite(period.end) else []
        subset = _estimate("period" if math.isfinite(period.end) else "since_onset", scope, period.rows(times))
        parts.append(_Estimate(feature, subset, " and ".join(bounds), [time]))
    return parts


def _counted_exactly(comparison: Comparison, parts: Sequence[_Estimate]) -> Iterator[_Estimate]:
    sums = (
        f"count_if({part.condition} and {comparison.mismatch(part.feature.name)}) as wrong_{index}, "
        f"count_if({part.condition}) as rows_{index}"
        for index, part in enumerate(parts)
    )
    names = [ROW, *(name for part in parts for name in (part.feature.name, *part.reads))]
    found = comparison.engine.row(f"select {', '.join(sums)} from {comparison.pairs(names)}")
    for index, part in enumerate(parts):
        mismatches, rows = found[f"wrong_{index}"] or 0, found[f"rows_{index}"] or 0
        if (reported := part.reported) and rows:
            feature = part.feature
            reported.rate, reported.share_of_rows = mismatches / rows, rows / feature.compared
            reported.share_of_mismatches = min(mismatches / feature.mismatches, 1)
            if len(feature.slices) == 1:
                reported.rate_elsewhere = max(feature.mismatches - mismatches, 0) / max(feature.compared - rows, 1)
        yield part._replace(subset=part.subset.model_copy(update={"mismatches": mismatches, "rows": rows}))
