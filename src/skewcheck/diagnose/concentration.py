"""Failing a feature that is within its budget overall, but dense in a slice or since an onset."""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from skewcheck.compare.comparison import Comparison
from skewcheck.compare.in_engine import FEATURES_PER_JOIN
from skewcheck.compare.verdict import CONCENTRATED_MISMATCHES, CONCENTRATED_TIMES_BUDGET, fail_if_concentrated
from skewcheck.diagnose.scope import Scope
from skewcheck.diagnose.slices import Region
from skewcheck.join.rows import ROW
from skewcheck.result.diagnosis import Slice
from skewcheck.result.feature import FeatureResult

# The sample's estimate of a small slice is rough, so anything within this factor of failing is counted exactly.
LEEWAY = 5


class _Part(NamedTuple):
    feature: FeatureResult
    among: str
    # The sample's estimate of its mismatches and rows.
    counts: tuple[float, float]
    condition: str
    reads: list[str]
    reported: Slice | None = None


def judge_concentration(comparison: Comparison, scopes: Sequence[tuple[FeatureResult, Scope]]) -> None:
    open_ = [(f, scope) for f, scope in scopes if f.status != "fail" and f.mismatches >= CONCENTRATED_MISMATCHES]
    for start in range(0, len(open_), FEATURES_PER_JOIN):
        parts = [
            part
            for feature, scope in open_[start : start + FEATURES_PER_JOIN]
            for part in _parts(comparison, feature, scope)
            if LEEWAY * part.counts[0] >= CONCENTRATED_TIMES_BUDGET * feature.budget * part.counts[1]
        ]
        for part in _counted_exactly(comparison, parts) if parts and comparison.sample.share < 1 else parts:
            fail_if_concentrated(part.feature, part.among, *part.counts)


def _parts(comparison: Comparison, feature: FeatureResult, scope: Scope) -> list[_Part]:
    def of_region(region: Region, reported: Slice | None = None) -> _Part:
        conditions, reads = zip(*map(scope.segments.condition, region.parts), strict=True)
        counts = scope.contrast.counts(region.rows)
        return _Part(feature, "the rows in its slice", counts, " and ".join(conditions), list(reads), reported)

    parts = [*map(of_region, scope.cells(), feature.slices), *map(of_region, scope.regions)]
    times, period, time = scope.segments.context.times, scope.period, str(comparison.rules.time)
    if period and math.isfinite(period.start) and times is not None:
        column = f"s.{comparison.engine.dialect.quote(time)}"
        # A microsecond's room, for times that have been through floats.
        bounds = [f"{column} >= {round(period.start * 1e6) - 1}"]
        bounds += [f"{column} <= {round(period.end * 1e6) + 1}"] if math.isfinite(period.end) else []
        among = "the rows in that period" if math.isfinite(period.end) else "the rows since its onset"
        parts.append(_Part(feature, among, scope.contrast.counts(period.rows(times)), " and ".join(bounds), [time]))
    return parts


def _counted_exactly(comparison: Comparison, parts: Sequence[_Part]) -> Iterator[_Part]:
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
            reported.share_of_mismatches = mismatches / feature.mismatches
            if len(feature.slices) == 1:
                reported.rate_elsewhere = (feature.mismatches - mismatches) / max(feature.compared - rows, 1)
        yield part._replace(counts=(mismatches, rows))
