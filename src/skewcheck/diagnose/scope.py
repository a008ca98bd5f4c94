"""A fault's slices and period. They are found together, because either can be a side effect of the other."""

import datetime as dt
import itertools
import math
from typing import NamedTuple

import numpy as np

from skewcheck.common.text import listed
from skewcheck.compare.arrays import distinct
from skewcheck.diagnose.causes.stale import frozen
from skewcheck.diagnose.contrast import TIMES, Contrast
from skewcheck.diagnose.explanation import Explanation
from skewcheck.diagnose.segments import Segments
from skewcheck.diagnose.slices import MOST_SLICES, Region, find_regions, likeliest_region
from skewcheck.diagnose.timeline import TimeSpan, find_period, likeliest_onset, sharpened, widened
from skewcheck.result.base import Value
from skewcheck.result.diagnosis import HOUR_OF_DAY, Slice, Unconfirmed
from skewcheck.result.fault import Fault
from skewcheck.result.feature import FeatureResult

# With mismatches in fewer requests, finding no slice or onset does not show that there is none.
FEWEST_REQUESTS = 20


class Scope(NamedTuple):
    # Over all rows, for the rates that are reported.
    contrast: Contrast
    segments: Segments
    regions: list[Region]
    period: TimeSpan | None

    @classmethod
    def of(
        cls, explanation: Explanation, feature: FeatureResult, segments: Segments, only: np.ndarray | None = None
    ) -> "Scope":
        """`only` are the rows of one of the feature's faults, among those that its causes were fitted to."""
        whole = of_feature = Contrast.of(explanation.skew, feature.mismatches)
        if only is not None:
            weight = feature.mismatches / explanation.rest.total
            whole = whole._replace(wrong=explanation.skew.marking(only), wrong_weight=weight)
        # Rows on which the fault could not show say nothing of where it is.
        exposed = whole.within(explanation.exposed)._replace(strata=explanation.strata)
        regions, period = _locate(exposed, segments)
        if only is not None:
            # Where another fault leaves no row right, any share of this one looks like all of them.
            times = segments.context.times
            regions = [region for region in regions if _is_denser(whole, of_feature, region.rows)]
            if period and times is not None and not _is_denser(whole, of_feature, period.rows(times)):
                period = None
        period = period or _since_frozen(explanation)
        is_capped = any(cause.detector.kind == "clipped" for cause in explanation.fitted)
        if not (regions or exposed.right.any() or (is_capped and explanation.skew.is_over_budget)):
            # The values that show the fault may be those of one segment, which is then wholly broken.
            found = [region for region in find_regions(whole, segments)[:1] if len(region.parts[0]) == 1]
            regions = [region for region in found if whole.rate(region.rows) == whole.share(region.rows) == 1]
        return cls(whole, segments, regions, period)

    @property
    def rows(self) -> np.ndarray:
        """The sample's rows in the scope, if it holds nearly all the mismatches; else every row."""
        context = self.segments.context
        rows = _union(self.regions) if self.regions else np.ones(context.size, bool)
        if self.period and context.times is not None:
            rows &= self.period.rows(context.times)
        return rows if self.contrast.share(rows) >= 0.9 else np.ones(context.size, bool)

    def cells(self) -> list[Region]:
        """Returns the slices to report: each level, pair of levels or run of hours, the most mismatches first."""
        cells = []
        for region in self.regions:
            for parts in itertools.islice(itertools.product(*map(self._split, region.parts)), 10 * MOST_SLICES):
                rows = np.logical_and.reduce([self.segments.rows_in(levels) for levels in parts])
                if (self.contrast.wrong & rows).any():
                    cells.append(Region(parts, rows))
        return sorted(cells, key=lambda cell: -self.contrast.share(cell.rows))[:MOST_SLICES]

    def describe(self, feature: FeatureResult | Fault) -> None:
        """Sets its slices, onset, end and daily pattern, or else the unconfirmed candidates."""
        elsewhere = self.contrast.rate(~_union(self.regions)) if self.regions else 0.0
        times = self.segments.context.times
        during = self.period.rows(times) if self.period and times is not None else None
        feature.slices = []
        for cell in self.cells():
            mismatches, rows = self.contrast.counts(cell.rows)
            feature.slices.append(
                Slice(
                    where=self._where(cell),
                    rate=mismatches / rows,
                    rate_elsewhere=elsewhere,
                    rate_in_period=None if during is None else self.contrast.rate(cell.rows & during),
                    share_of_rows=min(rows / self.segments.context.comparison.matched_rows, 1),
                    share_of_mismatches=self.contrast.share(cell.rows),
                )
            )
        if hours := list(dict.fromkeys(str(s.where[HOUR_OF_DAY]) for s in feature.slices if HOUR_OF_DAY in s.where)):
            feature.daily_pattern = f"every day {listed([f'from {span}'.replace('-', ' to ') for span in hours])} UTC"
        if self.period:
            feature.onset, feature.ended = map(_moment, self.period)
        feature.unconfirmed = None if self.regions or self.period else self._unconfirmed()

    def _unconfirmed(self) -> Unconfirmed | None:
        contrast = self.contrast
        requests = distinct(self.segments.context.requests[contrast.wrong])
        if not requests or requests * contrast.wrong_weight >= FEWEST_REQUESTS or not contrast.right.any():
            return None
        region = likeliest_region(contrast, self.segments)
        onset = likeliest_onset(contrast.within(region.rows) if region else contrast)
        return Unconfirmed(requests=requests, where=self._where(region) if region else {}, onset=_moment(onset))

    def _where(self, region: Region) -> dict[str, Value]:
        return {self.segments.segment(levels[0]).name: self._value(levels) for levels in region.parts}

    def _split(self, levels: np.ndarray) -> list[np.ndarray]:
        if self.segments.segment(levels[0]).name != HOUR_OF_DAY:
            return list(levels[:, None])
        by_hour = {hour: level for level in levels if (hour := self.segments.hour(level)) is not None}
        runs = []
        for first in (hour for hour in by_hour if (hour - 1) % 24 not in by_hour):
            hours = itertools.takewhile(by_hour.__contains__, ((first + later) % 24 for later in range(24)))
            runs.append(np.array([by_hour[hour] for hour in hours]))
        return runs

    def _value(self, levels: np.ndarray) -> Value:
        if self.segments.segment(levels[0]).name != HOUR_OF_DAY:
            return self.segments.value(levels[0])
        first = self.segments.hour(levels[0]) or 0
        return f"{first:02}:00-{(first + len(levels) - 1) % 24 + 1:02}:00"


def _is_denser(fault: Contrast, feature: Contrast, rows: np.ndarray) -> bool:
    """Returns whether the fault is denser in these rows, when those that the feature's other faults spoil count too."""
    inside, outside = (fault.counts(part)[0] / max(feature.counts(part)[1], 1) for part in (rows, ~rows))
    return inside >= TIMES * outside


def _since_frozen(explanation: Explanation) -> TimeSpan | None:
    """Returns the period from a frozen feature's first mismatch. Its rate rises too slowly to show a step."""
    skew, times = explanation.skew, explanation.skew.context.times
    if times is None or [cause.detector for cause in explanation.fitted] != [frozen]:
        return None
    first, right = float(np.nanmin(times[skew.is_wrong])), times[skew.is_right]
    return TimeSpan(first, math.inf) if len(right) and (right < first).mean() >= 0.15 else None


def _moment(seconds: float) -> dt.datetime | None:
    return dt.datetime.fromtimestamp(math.floor(seconds), dt.UTC) if 0 <= seconds < 2**37 else None


def _union(regions: list[Region]) -> np.ndarray:
    return np.asarray(np.any([region.rows for region in regions], axis=0))


def _locate(contrast: Contrast, segments: Segments) -> tuple[list[Region], TimeSpan | None]:
    times, regions, period = segments.context.times, find_regions(contrast, segments), find_period(contrast)
    if period and times is not None:
        # A day or month column follows any onset, in several levels. One level that fits as well is a release.
        is_single = bool(regions) and all(len(levels) == 1 for levels in regions[0].parts)
        lead = contrast.fit(regions[0].rows) / contrast.fit(period.rows(times)) if regions else 0
        if lead < (0.97 if is_single else 1.1):
            regions = find_regions(contrast.within(period.rows(times)), segments)
    if regions and times is not None:
        inside = contrast.within(_union(regions))
        # A burst within slices that are wrong all along is not when the fault began and ended.
        if (own := find_period(inside)) and inside.share(own.rows(times)) >= 0.5:
            contrast, period = inside, own
        elif period and contrast.share(_union(regions)) >= 0.5 and inside.share(period.rows(times)) < 0.98:
            # The slice was as wrong all along: only its traffic rose and fell.
            period = None
    if period and (period := widened(contrast, period)):
        holds_nearly_all = contrast.wrong.sum() >= 0.9 * len(contrast.skew.evidence.wrong)
        return regions, sharpened(contrast, period) if holds_nearly_all else period
    return regions, None
