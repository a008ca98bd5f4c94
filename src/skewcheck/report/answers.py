"""The first screen's short answers: what it costs, which feature first, why, where and since when."""

from typing import NamedTuple

from skewcheck.common.text import clipped, percent, plural, upper_first
from skewcheck.report.facts import direction
from skewcheck.report.formats import figure, signed, where
from skewcheck.result.feature import FeatureResult
from skewcheck.result.model import Result

_LONGEST = 60


class Answer(NamedTuple):
    question: str
    value: str
    note: str | None = None
    # `worse` or `better`.
    tone: str = ""
    # The feature that `value` links to.
    feature: str | None = None


def answers(result: Result) -> list[Answer]:
    if result.status == "error":
        return []
    first = next((feature for feature in result.features if feature.status != "pass"), None)
    if first:
        found = [_cost(result), _first(result, first), _why(first), _where(first), _since(result, first)]
    else:
        found = [Answer("Features", f"{len(result.features):,}", "all pass"), *_rows(result), _cost(result)]
    if not result.impact:
        found.append(Answer("Cost", "Not measured", "it takes an impact section in the rules") if result.join else None)
    return [answer for answer in found if answer]


def _cost(result: Result) -> Answer | None:
    if not result.impact:
        return None
    impact = result.impact.newest_labelled
    question, main = "Cost" if impact is result.impact else f"Cost on {impact.date}", impact.main
    if not main or main.gap is None:
        return Answer(question, "Not measured", impact.reason)
    note = f"{figure(main.offline)} offline, {figure(main.replay)} in replay"
    if main.gap and main.interval and not main.is_sure:
        return Answer(question, f"{signed(main.gap)} {main.title}", f"{note}; may be chance")
    value = f"{signed(main.gap)} {main.title}" if main.gap else f"No change in {main.title}"
    return Answer(question, value, note, direction(impact, main.gap))


def _first(result: Result, feature: FeatureResult) -> Answer:
    notes = [f"differs on {percent(feature.rate)} of rows"] if feature.rate else []
    if result.impact and feature.impact and direction(result.impact, feature.impact.fix_gain) == "better":
        notes.append(f"a fix gives {signed(feature.impact.fix_gain)}")
    question = "Fix first" if feature.status == "fail" else "Look at first"
    return Answer(question, clipped(feature.name, _LONGEST), "; ".join(notes), feature=feature.name)


def _why(feature: FeatureResult) -> Answer | None:
    if not feature.causes:
        return Answer("Why", upper_first(feature.reason)) if feature.reason else None
    cause = feature.causes[0]
    part = f"{percent(cause.share)} of its mismatches" if feature.mismatches else None
    if cause.kind == "unexplained":
        return Answer("Why", "No known pattern", part)
    return Answer("Why", upper_first(cause.headline.removeprefix("is ") or cause.summary), part)


def _where(feature: FeatureResult) -> Answer | None:
    if not feature.slices:
        return Answer("Where", "No slice stands out") if feature.mismatches else None
    found = feature.slices[0]
    note = f"{percent(found.rate)} of rows there, {percent(found.rate_elsewhere)} elsewhere"
    return Answer("Where", clipped(where(found.where), _LONGEST), note)


def _since(result: Result, feature: FeatureResult) -> Answer | None:
    if feature.onset:
        until = f", until {feature.ended:%H:%M on %Y-%m-%d}" if feature.ended else ""
        return Answer("Since", f"{feature.onset:%H:%M} UTC", f"on {feature.onset:%Y-%m-%d}{until}")
    if feature.daily_pattern:
        return Answer("When", "Daily", feature.daily_pattern)
    incident = result.history.incident_of(feature.name) if result.history else None
    if incident and incident.opened < result.run.date:
        return Answer("Since", str(incident.opened), "the first run that found it")
    if feature.ended:
        return Answer("Until", f"{feature.ended:%H:%M} UTC", f"on {feature.ended:%Y-%m-%d}")
    return Answer("Since", "No onset found", "within the period checked") if feature.timeline else None


def _rows(result: Result) -> list[Answer]:
    if join := result.join:
        note = f"{percent(join.serving.coverage)} of serving, {percent(join.offline.coverage)} of offline"
        return [Answer("Rows compared", f"{join.serving.matched:,}", note)]
    if sides := result.population:
        return [
            Answer("Serving rows", f"{sides.serving_rows:,}", f"against {plural(sides.offline_rows, 'offline row')}")
        ]
    return []
