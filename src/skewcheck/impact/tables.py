"""Both sides' metrics next to each other: overall, by segment, by rank and by confusion cell."""

from collections.abc import Sequence

import numpy as np
import polars as pl

from skewcheck.compare.sample import as_value
from skewcheck.impact.arrays import Flags, run_starts
from skewcheck.impact.cases import Cases, Scored
from skewcheck.impact.metrics import Metric
from skewcheck.impact.metrics.ranking import rank_distribution
from skewcheck.impact.replay import Scores
from skewcheck.impact.requests import Requests
from skewcheck.impact.resampling import point, undefined
from skewcheck.result.impact import MetricGap, RankShare, SegmentGap

MOST_VALUES = 20

Pair = tuple[Scored | None, Scored | None]


def scored_sides(cases: Cases, scores: Scores, rows: Flags) -> Pair:
    """Offline, then serving. `cases` are those of `rows`."""
    offline, serving = (None if s is None else cases.scored(s[rows]) for s in (scores.offline, scores.serving))
    return offline, serving


def metric_gaps(cases: Cases, sides: Pair, metrics: Sequence[Metric]) -> dict[str, MetricGap]:
    gaps = {}
    for metric in metrics:
        offline, replay = (undefined() if side is None else metric.measure(side) for side in sides)
        gaps[metric.name] = MetricGap(
            title=metric.title_at(cases.k),
            higher_is_better=metric.higher_is_better,
            offline=point(offline),
            replay=point(replay),
            gap=point(replay - offline),
            interval=cases.interval(replay - offline),
        )
    return gaps


def segment_gaps(
    rows: Requests, among: Flags, cases: Cases, scores: Scores, metrics: Sequence[Metric]
) -> list[SegmentGap]:
    """The commonest values of each segment. `cases` are those of all `rows`."""
    # Where a column varies within a list, as an item's category does, the best-labelled item speaks for it.
    listed = rows.in_offline | rows.in_serving
    order = np.lexsort((-np.nan_to_num(rows.label), ~listed, rows.request))
    speaker = order[run_starts(rows.request[order])]
    gaps = []
    for name, column in rows.segments.items():
        values = column.gather(speaker).alias("value")
        counts = values.filter(among[speaker]).value_counts().sort("count", "value", descending=[True, False])
        for value, count in counts.head(MOST_VALUES).iter_rows():
            inside = among & values.eq_missing(pl.Series([value], dtype=values.dtype)).to_numpy()[rows.request]
            part = cases.where(inside)
            found = metric_gaps(part, scored_sides(part, scores, inside), metrics)
            gaps.append(SegmentGap(where={name: as_value(value)}, evaluated=count, metrics=found))
    return gaps


def rank_shares(sides: Pair) -> list[RankShare]:
    offline, replay = ({} if side is None else rank_distribution(side) for side in sides)
    shares = [RankShare(ranks=name, offline=offline.get(name), replay=replay.get(name)) for name in offline | replay]
    return [share for share in shares if share.ranks != "not listed" or share.offline or share.replay]
