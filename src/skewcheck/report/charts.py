"""The report's charts, each from one part of the result."""

import datetime as dt
import math
from collections.abc import Callable, Sequence
from itertools import pairwise
from statistics import median
from typing import NamedTuple

from markupsafe import Markup

from skewcheck.common.text import clipped, percent, plural, upper_first
from skewcheck.report.facts import direction, lag
from skewcheck.report.formats import label, where
from skewcheck.report.plot import (
    EPOCH,
    FIRST_TIME,
    LAST_TIME,
    Axis,
    Plot,
    binned_axis,
    date_axis,
    edge_labels,
    lag_axis,
    log_axis,
    number_axis,
    share_axis,
    sparkline,
    spread_axis,
    time_axis,
)
from skewcheck.result.feature import FeatureResult, Histogram, Scatter
from skewcheck.result.health import HealthCheck, Series
from skewcheck.result.history import History
from skewcheck.result.impact import Impact, RankShare, SegmentGap, Step

# As shares of an axis: the least that the eye can tell from the diagonal, and that a scatter's rounding keeps.
_VISIBLE_GAP, _FINEST_GAP = 0.02, 0.0005
# From this factor between the sides, a linear axis flattens one of them.
_LARGE_FACTOR = 8
_GUIDE_STEPS = 16


class Chart(NamedTuple):
    title: str
    svg: Markup
    # A class of the stylesheet and a name for each kind of mark.
    legend: Sequence[tuple[str, str]] = ()
    note: str | None = None


def feature_charts(feature: FeatureResult, history: History | None = None) -> list[Chart]:
    charts = [
        _distributions(feature, feature.histogram) if feature.histogram and feature.histogram.edges else None,
        _pairs(feature, feature.scatter) if feature.scatter else None,
        _over_time(feature),
        _lag_curve(feature),
        _by_run(history, feature.name) if history else None,
    ]
    return [chart for chart in charts if chart]


def category_bars(feature: FeatureResult) -> list[tuple[str, float, float]]:
    if not (histogram := feature.histogram):
        return []
    return list(
        zip((clipped(label(v), 40) for v in histogram.labels), histogram.offline, histogram.serving, strict=False)
    )


def histogram_bars(feature: FeatureResult) -> list[tuple[str, float, float]]:
    """Returns a label and both sides' shares for each bin or category."""
    if not (histogram := feature.histogram) or not (edges := histogram.edges):
        return category_bars(feature)
    if feature.type == "time" and edges[0] > FIRST_TIME and edges[-1] < LAST_TIME:
        ends = [f"{EPOCH + dt.timedelta(seconds=edge):%Y-%m-%d %H:%M:%S}" for edge in edges]
        names = [f"from {end} UTC" for end in ends[:-1]]
    elif _is_whole(feature) and edges[-1] - edges[0] == len(edges) - 1:
        names = [f"{math.ceil(edge):,}" for edge in edges[:-1]]
    else:
        names = [f"{low} to {high}" for low, high in pairwise(edge_labels(edges))]
    return list(zip(names, histogram.offline, histogram.serving, strict=True))


def slice_bars(feature: FeatureResult) -> list[tuple[str, float, float]]:
    return [(clipped(where(found.where), 80), found.rate_elsewhere, found.rate) for found in feature.slices]


def rank_bars(impact: Impact) -> list[tuple[str, float | None, float | None]]:
    return [(share.ranks, share.offline, share.replay) for share in impact.ranks]


def small_distribution(feature: FeatureResult) -> Markup:
    if not (histogram := feature.histogram):
        return Markup()
    if histogram.offline == histogram.serving:
        return sparkline("The same on both sides", **{"offline serving": histogram.offline})
    return sparkline("Offline and serving", offline=histogram.offline, serving=histogram.serving)


def small_ranks(ranks: list[RankShare]) -> Markup:
    offline, replay = [share.offline for share in ranks], [share.replay for share in ranks]
    return sparkline("Ranks offline and in serving", offline=offline, serving=replay) if ranks else Markup()


def small_trend(history: History, name: str) -> Markup:
    trend = history.trends.get(name)
    if not trend or not any(trend.rates):
        return Markup()
    broken = sum(map(bool, trend.rates))
    drawn = sparkline(f"Mismatches in {broken} of the last {len(trend.rates)} runs", **{"serving filled": trend.rates})
    return drawn + Markup("<small>up to {}</small>").format(percent(max(filter(None, trend.rates))))


def _by_run(history: History, name: str) -> Chart | None:
    trend = history.trends.get(name)
    if not trend or len(history.days) < 2 or not any(trend.rates):
        return None
    plot = Plot(date_axis([day.date for day in history.days], "Date"), share_axis(trend.rates, "Rows that differ"))
    plot.steps(range(len(trend.rates) + 1), trend.rates, "serving filled")
    note = "Runs that did not check it show as 0%." if None in trend.rates else None
    return Chart(f"Mismatches in the last {len(trend.rates)} runs", plot.svg("The mismatch rate by run"), note=note)


def health_charts(checks: list[HealthCheck]) -> list[Chart]:
    return [_health(check, check.series) for check in checks if check.series]


def _health(check: HealthCheck, series: Series) -> Chart:
    edges = _edges(series.start, series.step_seconds, len(series.values))
    measure = upper_first(check.measure)
    plot = Plot(
        time_axis(edges), share_axis([*series.values, check.threshold], clipped(measure.partition(" that ")[0], 30))
    )
    for breach in check.breaches:
        if breach.start and breach.end:
            plot.band(breach.start.timestamp(), breach.end.timestamp())
    plot.line((edge + series.step_seconds / 2 for edge in edges[:-1]), series.values, "offline")
    plot.mark_y(check.threshold, f"at least {percent(check.threshold)}")
    note = f"Rule: {check.title}." + " Shaded stretches are beyond the limit." * bool(check.breaches)
    return Chart(measure, plot.svg(f"{measure} over time"), note=note)


def _distributions(feature: FeatureResult, histogram: Histogram) -> Chart:
    edges = histogram.edges
    x = time_axis(edges, "Value") if feature.type == "time" else binned_axis(edges, "Value", whole=_is_whole(feature))
    plot = Plot(x, share_axis([*histogram.offline, *histogram.serving], "Share of rows"))
    plot.steps(edges, histogram.offline, "offline").steps(edges, histogram.serving, "serving")
    legend = [("offline", "Offline"), ("outline", "Serving")]
    return Chart("Distributions", plot.svg("Both histograms"), legend, "The outer bins take the tails.")


def _pairs(feature: FeatureResult, scatter: Scatter) -> Chart:
    offline, serving, wrong = scatter.offline, scatter.serving, scatter.mismatching
    ratios = [abs(b / a) for a, b in zip(offline[:wrong], serving, strict=False) if a and b]
    by_factor = bool(ratios) and not 1 / _LARGE_FACTOR < median(ratios) < _LARGE_FACTOR

    def axis(values: list[float], title: str) -> Axis:
        if feature.type == "time":
            return time_axis(values, title)
        return (log_axis if by_factor else spread_axis)(values, title, whole=_is_whole(feature))

    # Offline gets an axis of its own, so that far larger served values do not squeeze it into a stripe.
    x, y, low, high = axis(offline, "Offline"), axis([*offline, *serving], "Serving"), min(offline), max(offline)
    apart = max(abs(y.place(one) - y.place(other)) for one, other in zip(offline, serving, strict=True))
    note = "Some rows of each kind. Equal values lie on the dashed line."
    if _FINEST_GAP < apart < _VISIBLE_GAP:
        # Every point would lie on the diagonal, so the height shows the error itself.
        heights = [served - expected for expected, served in zip(offline, serving, strict=True)]
        title = "Serving less offline" + ", in seconds" * (feature.type == "time")
        plot = Plot(x, number_axis([0, *heights], title)).line([low, high], [0, 0], "guide")
    else:
        # The line bends where the two scales differ.
        heights, along = serving, [*sorted(offline)[:: math.ceil(len(offline) / _GUIDE_STEPS)], high]
        plot = Plot(x, y).line(along, along, "guide")
        note = "The errors are too small to see at this scale." if apart <= _FINEST_GAP else note
    plot.dots(offline[wrong:], heights[wrong:], "offline").crosses(offline[:wrong], heights[:wrong], "serving")
    legend = [("dot", "Same"), ("cross", "Differs")]
    return Chart("Offline against serving", plot.svg("A scatter plot of pairs"), legend, note)


def _over_time(feature: FeatureResult) -> Chart | None:
    timeline = feature.timeline
    if not timeline or not any(timeline.rates):
        return None
    edges = _edges(dt.datetime.fromisoformat(timeline.start), timeline.step_seconds, len(timeline.rates))
    plot = Plot(time_axis(edges), share_axis(timeline.rates, "Rows that differ"))
    plot.steps(edges, timeline.rates, "serving filled")
    pattern = "%b %d, %H:%M" if edges[-1] - edges[0] > 2 * 86400 else "%H:%M"
    if feature.onset:
        plot.mark_x(feature.onset.timestamp(), f"onset {feature.onset:{pattern}}")
    if feature.ended:
        plot.mark_x(feature.ended.timestamp(), "" if feature.onset else f"ended {feature.ended:{pattern}}")
    note = "Steps with no rows show as 0%." if None in timeline.rates else None
    return Chart("Mismatches over time", plot.svg("The mismatch rate over time"), note=note)


def _lag_curve(feature: FeatureResult) -> Chart | None:
    points = sorted(feature.lag_curve, key=lambda point: point.lag_seconds)
    if len(points) < 2:
        return None
    best = max(points, key=lambda point: point.match_rate)
    lags, rates = [point.lag_seconds for point in points], [point.match_rate for point in points]
    plot = Plot(lag_axis(lags, "Offline delayed by"), share_axis([1], "Mismatches that match"))
    plot.line(lags, rates, "offline").dots(lags, rates, "offline")
    if best.lag_seconds:
        plot.mark_x(best.lag_seconds, f"{percent(best.match_rate)} at {lag(best.lag_seconds)}")
    return Chart(
        "Lag curve",
        plot.svg("The share of mismatches that match at each lag"),
        note="A peak away from 0 is the lag between the sides.",
    )


def _edges(start: dt.datetime, step_seconds: float, steps: int) -> list[float]:
    first = start.replace(tzinfo=start.tzinfo or dt.UTC).timestamp()
    return [first + step * step_seconds for step in range(steps + 1)]


def _is_whole(feature: FeatureResult) -> bool:
    return feature.type in ("integer", "boolean")


MOST_FEATURE_BARS = 10
# The ends of the track are left free, as a share of the span, so that no mark is cut.
_MARGIN = 0.06


class Bar(NamedTuple):
    step: Step
    kind: str
    start: str
    end: str
    whisker: tuple[str, str] | None


class Waterfall(NamedTuple):
    offline: str
    replay: str
    replay_whisker: tuple[str, str] | None
    bars: list[Bar]
    ticks: list[tuple[str, str]]


def waterfall(impact: Impact) -> Waterfall | None:
    main = impact.main
    if not main or main.offline is None or main.replay is None or not any(step.effect for step in impact.steps):
        return None
    steps, levels = _folded(impact.steps), [main.offline]
    for step in steps:
        levels.append(levels[-1] + step.effect)
    intervals = [(level, step.interval) for level, step in zip(levels, steps, strict=False)]
    spans = [(at + i[0], at + i[1]) if i else None for at, i in [*intervals, (main.offline, main.interval)]]
    values = [*levels, main.replay, *(end for span in spans if span for end in span)]
    margin = (max(values) - min(values)) * _MARGIN
    axis = number_axis([min(values) - margin, max(values) + margin], impact.metric_title, ticks=6)

    def at(value: float) -> str:
        return f"{axis.place(value):.2%}"

    whiskers = [(at(span[0]), at(span[1])) if span else None for span in spans]
    bars = [
        Bar(step, direction(impact, step.effect), at(levels[index]), at(levels[index + 1]), whiskers[index])
        for index, step in enumerate(steps)
    ]
    return Waterfall(at(main.offline), at(main.replay), whiskers[-1], bars, [(at(v), text) for v, text in axis.ticks])


def gap_places(groups: Sequence[SegmentGap | Impact], metric: str) -> Callable[[float], str]:
    """Positions on one scale, which includes 0, for the groups' gaps and their intervals."""
    gaps = [group.metrics[metric] for group in groups if metric in group.metrics]
    axis = number_axis([0, *(value for gap in gaps for value in (gap.gap, *(gap.interval or ())))], "Gap")
    return lambda value: f"{axis.place(value):.1%}"


def _folded(steps: list[Step]) -> list[Step]:
    """The smallest features become one bar, so that the bars still sum to the gap."""
    features = [step for step in steps if step.kind == "feature"]
    others = [step for step in steps if step.kind != "feature" and step.effect]
    if len(features) <= MOST_FEATURE_BARS:
        return [*features, *others]
    largest = {step.name for step in sorted(features, key=lambda step: -abs(step.effect))[: MOST_FEATURE_BARS - 1]}
    rest = [step for step in features if step.name not in largest]
    count = sum(len(step.features) or 1 for step in rest)
    folded = Step(kind="feature", name=plural(count, "other feature"), effect=sum(step.effect for step in rest))
    return [*(step for step in features if step.name in largest), folded, *others]
