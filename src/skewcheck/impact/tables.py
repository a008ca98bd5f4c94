"""Both sides' metrics next to each other: overall, by segment, by rank and by confusion cell."""

from collections.abc import Sequence
from dataclasses import dataclass

import polars as pl

from skewcheck.impact.arrays import Flags
from skewcheck.impact.cases import Cases, Scored
from skewcheck.impact.metrics import Metric
from skewcheck.impact.metrics.classification import confusion
from skewcheck.impact.metrics.ranking import rank_distribution
from skewcheck.impact.replay import Scores
from skewcheck.impact.requests import Requests
from skewcheck.impact.resampling import point, undefined
from skewcheck.result.base import as_value
from skewcheck.result.impact import Impact, MetricGap, RankShare, SegmentGap
from skewcheck.rules.impact import Task

MOST_VALUES = 20


@dataclass(frozen=True)
class Tables:
    task: Task
    metrics: Sequence[Metric]
    scores: Scores

    def fill(self, target: Impact | SegmentGap, cases: Cases, rows: Flags) -> None:
        """`cases` are those of `rows`."""
        offline, replay = (
            None if scores is None else cases.scored(scores[rows])
            for scores in (self.scores.offline, self.scores.serving)
        )
        target.metrics = {metric.name: _gap(metric, cases, offline, replay) for metric in self.metrics}
        if not self.metrics[0].labelled:
            return
        if self.task == "ranking":
            target.ranks = _rank_shares(offline, replay)
        if self.task == "classification":
            with_gain = any(metric.unit == "gain" for metric in self.metrics)
            if offline:
                target.confusion["offline"] = confusion(offline, with_gain)
            if replay:
                target.confusion["replay"] = confusion(replay, with_gain)

    def by_segment(self, rows: Requests, among: Flags, cases: Cases) -> list[SegmentGap]:
        """The commonest values of each segment. `cases` are those of all `rows`."""
        speaker = rows.speakers()
        gaps = []
        for name, column in rows.segments.items():
            values = column.gather(speaker).alias("value")
            counts = values.filter(among[speaker]).value_counts().sort("count", "value", descending=[True, False])
            for value, count in counts.head(MOST_VALUES).iter_rows():
                inside = among & values.eq_missing(pl.Series([value], dtype=values.dtype)).to_numpy()[rows.request]
                gaps.append(SegmentGap(where={name: as_value(value)}, evaluated=count))
                self.fill(gaps[-1], cases.where(inside), inside)
        return gaps


def _gap(metric: Metric, cases: Cases, *sides: Scored | None) -> MetricGap:
    offline, replay = (undefined() if side is None else metric.measure(side) for side in sides)
    return MetricGap(
        title=metric.title_at(cases.k),
        higher_is_better=metric.higher_is_better,
        offline=point(offline),
        replay=point(replay),
        gap=point(replay - offline),
        interval=cases.interval(replay - offline),
    )


def _rank_shares(*sides: Scored | None) -> list[RankShare]:
    offline, replay = ({} if side is None else rank_distribution(side) for side in sides)
    shares = [RankShare(ranks=name, offline=offline.get(name), replay=replay.get(name)) for name in offline | replay]
    return [share for share in shares if share.ranks != "not listed" or share.offline or share.replay]
