"""The figures in words. They quote no cell, so they may go anywhere."""

from typing import Literal

from skewcheck.common.text import listed, number, percent, plural, upper_first
from skewcheck.result.base import Interval
from skewcheck.result.impact import Impact, MetricGap
from skewcheck.rules.impact import Task

_CAUSES = {
    "candidates": "different candidates",
    "model": "other scores for the same features",
    "unsplit": "the items on both sides",
}


def unit_of(task: Task) -> Literal["request", "row"]:
    return "request" if task == "ranking" else "row"


def told_apart(one: float, other: float) -> tuple[str, str]:
    """With as many digits as that takes."""
    digits = next((digits for digits in range(3, 8) if number(one, digits) != number(other, digits)), 3)
    return number(one, digits), number(other, digits)


def signed(value: float) -> str:
    return f"{'+' if value > 0 else ''}{number(value, 2 if abs(value) < 1 else 3)}"


def with_interval(value: float, interval: Interval | None) -> str:
    return signed(value) + (f" (95% interval {signed(interval[0])} to {signed(interval[1])})" if interval else "")


def summarise(impact: Impact) -> str:
    count = plural(impact.evaluated or impact.compared, unit_of(impact.task))
    main = impact.main
    if not impact.evaluated:
        lead = f"0 evaluated: {impact.reason}."
        if main is None or main.replay is None:
            return lead
        figure = f"the {main.title} between the sides is {number(main.replay)} on {count}"
        return f"{lead} Without labels, {figure}.{_largest_parts(impact, main)}"
    assert main is not None
    title = upper_first(main.title)
    if main.offline is None or main.replay is None or main.gap is None:
        known = {"offline": main.offline, "in replay": main.replay}
        figures = "".join(f"{title} is {number(v)} {side} on {count}. " for side, v in known.items() if v is not None)
        return f"{figures}There is no gap in {main.title} to give: {impact.reason}."
    if main.gap == 0:
        return f"{title} is {number(main.offline)} both offline and in replay, on {count}."
    offline, replay = told_apart(main.offline, main.replay)
    doubt = "" if main.is_sure else ", which may be chance"
    return (
        f"{title} {'rises' if main.gap > 0 else 'falls'} from {offline} offline to "
        f"{replay} in replay on {count}: a gap of {with_interval(main.gap, main.interval)}"
        f"{doubt}.{_largest_parts(impact, main)}"
    )


def _largest_parts(impact: Impact, main: MetricGap) -> str:
    steps = sorted((step for step in impact.steps if step.effect), key=lambda step: -abs(step.effect))[:3]
    if not main.is_sure or all(step.kind == "unsplit" for step in steps):
        return ""
    parts = [f"{signed(step.effect)} from {_CAUSES.get(step.kind, step.name)}" for step in steps]
    return f" Of the change, {listed(parts)}."


def notes(impact: Impact) -> list[str]:
    found = []
    if impact.sample is not None:
        found.append(
            f"Measured on a fixed sample of {percent(impact.sample)} of the requests, to stay within "
            "`max_rows` and `max_scorings`."
        )
    # With nothing measured, the summary has said it already.
    if (impact.evaluated or impact.compared) and (omitted := impact.left_out.in_words()) and omitted != impact.reason:
        found.append(f"{unit_of(impact.task).capitalize()}s left out: {omitted}.")
    if impact.attribution == "association":
        found.append(
            "With logged scores alone, each feature's figure is an association and not its cost. "
            "Splitting the gap takes a `model` that can score both sides."
        )
    if impact.attribution == "sampled":
        error = max((step.sampling_error or 0 for step in impact.steps), default=0)
        found.append(
            f"With over 8 skewed features the shares are sampled, with a standard error of up to {number(error, 2)}."
        )
    return found
