"""The bars from the offline metric to the replayed one, as positions along a track."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from skewcheck.common.text import plural
from skewcheck.report.axes import number_axis
from skewcheck.report.facts import direction
from skewcheck.result.impact import Impact, SegmentGap, Step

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
