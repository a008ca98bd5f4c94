"""The tests of distributions, in words."""

from collections.abc import Sequence

from skewcheck.common.text import listed, number, percent, plural
from skewcheck.report.formats import cell, figure
from skewcheck.result.base import Status
from skewcheck.result.feature import Drift, DriftTest
from skewcheck.result.finding import Finding, Kind
from skewcheck.result.model import Population, PopulationShift
from skewcheck.rules.model import Rules

TOO_FEW_VALUES = "it has too few independent values for any shift to be seen"

_ADVICE = {
    "missing_rate": "Compare how the two sides look it up, and what each writes when there is no value.",
    "unreadable_rate": "Look at what that text is, and write the feature in one type on both sides.",
    "value_share": "Look for a default, or a value that one side maps to another.",
    "unseen_rate": "Compare how the two sides spell its categories.",
    "out_of_range": "Look for a sentinel value or another unit in serving.",
}
_OTHER_ADVICE = "Compare how the two sides compute it, and check that they cover the same traffic."


def describe_drift(drift: Drift, type_: str | None = None, *, named: bool = False) -> str:
    """Returns a clause such as "its values are higher in serving". It quotes `drift.value` only if `named`."""
    value = cell(drift.value) if named and drift.value is not None else None
    shares = (
        f"{percent(drift.share_serving or 0)} of serving rows and {percent(drift.share_offline or 0)} of offline rows"
    )
    match drift.statistic:
        case "missing_rate":
            return f"it is missing on {shares}"
        case "unreadable_rate":
            return (
                f"it is text that is no {'number' if type_ == 'integer' else type_ or 'value of its type'} on {shares}"
            )
        case "value_share" if value:
            return f"{'it is' if drift.of == 'values' else f'its {drift.of[:-1]} is'} {value} on {shares}"
        case "value_share":
            return f"it has one {drift.of[:-1]} on {shares}"
        case "unseen_rate":
            return f"it is a category that offline never holds on {percent(drift.effect)} of serving rows"
        case "total_variation":
            return (
                f"its mix of categories differs: {percent(drift.effect)} of rows would have to change to match offline"
            )
        case "out_of_range":
            way, farthest = ("above", "up to") if drift.direction == "higher" else ("below", "down to")
            reach = f", {farthest} {value}" if value else ""
            return f"it is far {way} offline's range on {percent(drift.effect)} of serving rows{reach}"
    rest = " other than the commonest" if drift.statistic == "ks_of_rest" else ""
    way = "spread differently" if drift.direction == "spread" else drift.direction or "different"
    return f"its {drift.of}{rest} are {way} in serving (KS distance {figure(drift.effect)})"


def describe_drift_test(test: DriftTest) -> str:
    title = f"Evidently's {test.name} test"
    if test.score is None or test.threshold is None:
        return f"{title} cannot be computed on its values"
    return f"{title} finds drift: {number(test.score)} against a threshold of {number(test.threshold)}"


def drift_advice(drift: Drift, rules: Rules) -> str:
    advice = _ADVICE.get(drift.statistic, _OTHER_ADVICE)
    if drift.drifted and not rules.entities:
        advice += (
            " If users have many rows each, name their column with --entities: a few busy ones can look like this."
        )
    return advice


def population_shift(status: Status, shifts: Sequence[PopulationShift]) -> Finding:
    names = [shift.name for shift in shifts]
    return Finding(
        id=Kind.POPULATION_SHIFT.id(),
        status=status,
        features=names,
        summary=f"Counting unmatched rows too, the two sides differ in {listed(names)}. "
        f"For {names[0]}, {describe_drift(shifts[0].drift)}.",
        advice="The model may be trained on other traffic than it serves. Check how each side is filtered.",
    )


def only_identifiers(status: Status, names: Sequence[str]) -> Finding:
    return Finding(
        id=Kind.NO_FEATURES.id(),
        status=status,
        summary=f"The sides share only identifiers and times ({listed(names)}), so nothing was compared.",
        advice="Pass --key to pair the rows. To compare such a column's distribution, name it under `features` "
        "with a limit such as `max_psi`.",
    )


def too_few_rows(status: Status, population: Population, drifts: Sequence[Drift]) -> Finding:
    serving, offline = population.serving_rows, population.offline_rows
    effective = round(max(drift.effective_rows or 0 for drift in drifts))
    repeats = f", which repeat so much that they count as about {effective:,}"
    return Finding(
        id=Kind.TOO_FEW_ROWS.id(),
        status=status,
        summary=f"No shift could be told from chance with {plural(serving, 'serving row')} and "
        f"{plural(offline, 'offline row')}{repeats if effective < 0.8 * min(serving, offline) else ''}, "
        "so nothing was decided.",
        advice="Check more rows, from more users, or pass --key to compare the rows one by one.",
    )
