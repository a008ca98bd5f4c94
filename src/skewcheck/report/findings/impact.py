"""What the skew costs, in words. They quote no cell, so they may go anywhere."""

import datetime as dt
from collections.abc import Sequence
from typing import TYPE_CHECKING

from skewcheck.common.errors import SkewcheckError
from skewcheck.common.text import listed, number, percent, plural, upper_first
from skewcheck.common.user_code import UserCodeError
from skewcheck.result.base import Interval, Status
from skewcheck.result.finding import Finding, Kind, matured_id
from skewcheck.result.impact import Impact, LeftOut, MetricGap, Step
from skewcheck.rules.impact import ImpactRules
from skewcheck.stats.intervals import excludes_zero

if TYPE_CHECKING:
    from skewcheck.impact.assess import Assessment
    from skewcheck.impact.step import ImpactMeasurements

_LEFT_OUT = {
    "pending": "still waiting for labels",
    "unlabelled": "with no label",
    "no_positive": "with no positive",
    "unscored": "unscored on both sides",
    "unscored_in_serving": "unscored in serving",
    "unscored_in_offline": "unscored offline",
}
_STEP_NAMES = {
    "candidates": "different candidates",
    "model": "same features, different score",
    "unsplit": "features or model",
}
_STEP_CAUSES = _STEP_NAMES | {"model": "other scores for the same features", "unsplit": "the items on both sides"}
_STEP_ADVICE = {
    "candidates": "Serving ranks other candidates than offline does. Compare retrieval and filters.",
    "model": "Check that both sides run the same model version, and declare fallback rows with `fallback`.",
    "unsplit": "Give `impact.model` to learn which feature costs what.",
}

POOLED = "The overall figures average the variants that served each request."

SCORE_ADVICE = (
    "Check which model version served those rows, and that serving feeds it the values that it logs. "
    "Declare rows that no model scores with `fallback`."
)


def other_score(has_model: bool) -> str:
    """Returns the reason that a feature which is the logged score has for its mismatches."""
    return "the model scores the logged features otherwise" if has_model else "every feature matches on those rows"


def rescaled_score(has_model: bool) -> str:
    return f"it is logged on another scale than {'the model' if has_model else 'offline'}'s, in the same order"


def told_apart(one: float, other: float) -> tuple[str, str]:
    """Returns both numbers with as many digits as it takes to tell them apart."""
    digits = next((digits for digits in range(3, 8) if number(one, digits) != number(other, digits)), 3)
    return number(one, digits), number(other, digits)


def with_interval(value: float, interval: Interval | None) -> str:
    return _signed(value) + (f" (95% interval {_signed(interval[0])} to {_signed(interval[1])})" if interval else "")


def moves_metric(change: float, metric: str, *, about: bool = False) -> str:
    """Returns words such as "raises MRR by 0.02"."""
    amount = _signed(abs(change)).removeprefix("+")
    return f"{'raises' if change > 0 else 'lowers'} {metric} by {'about ' if about else ''}{amount}"


def left_out_in_words(left_out: LeftOut) -> str:
    counts = left_out.model_dump()
    return listed([f"{counts[reason]:,} {words}" for reason, words in _LEFT_OUT.items() if counts[reason]], most=6)


def describe(assessment: "Assessment", measured: "ImpactMeasurements", rules: ImpactRules) -> Impact:
    """Returns the assessment's figures with their summary, notes and reason."""
    steps = named_steps(assessment.impact.steps, measured)
    impact = assessment.impact.model_copy(update={"steps": steps, "sample": measured.sample})
    no_gap = _why_no_gap(measured)
    if measured.main.labelled:
        impact.reason = _why_no_figure(impact, no_gap)
    else:
        unmeasured = None if impact.compared else _why_no_figure(impact, no_gap)
        if rules.label is None:
            why = "the rules give no `label`"
        elif rules.metric == impact.metric:
            why = "the main metric uses no labels"
        else:
            impact.left_out = assessment.without_labels
            why = left_out_in_words(impact.left_out)
        impact.reason = "; ".join(filter(None, [why, unmeasured]))
    impact.summary, impact.notes = _summary(impact, rules.unit), _notes(impact, rules.unit)
    return impact


def named_steps(steps: Sequence[Step], measured: "ImpactMeasurements") -> list[Step]:
    return [
        step.model_copy(update={"name": _STEP_NAMES.get(step.kind, step.name), "root": measured.roots.get(step.name)})
        for step in steps
    ]


def with_summary(kind: Kind, status: Status, impact: Impact) -> Finding:
    """Returns a finding that the impact's own summary explains."""
    return Finding(id=kind.id(), status=status, summary=impact.summary)


def loss(
    status: Status,
    impact: Impact,
    max_loss: float,
    worst: Step | None,
    on_matched: tuple[float, Interval | None] | None,
    may_be_sampling: bool,
) -> Finding:
    """`on_matched` is the change on the items that both sides list, where that is the larger loss."""
    summary = impact.summary
    if on_matched:
        summary += f" On the items that both sides list, it moves by {with_interval(*on_matched)}."
    if may_be_sampling:
        summary += " Most logged lists lack items, as in a log that is sampled by row, so that may be no real loss."
    else:
        side = "beyond" if status == "fail" else "within"
        summary += f" The loss is {side} the budget of {percent(max_loss)} of the metric."
    return Finding(id=Kind.GAP.id(), status=status, summary=summary, advice=worst and _first_fix(worst, impact))


def _first_fix(step: Step, impact: Impact) -> str:
    if step.kind != "feature":
        return _STEP_ADVICE[step.kind]
    why = f"that {moves_metric(step.sure_gain, impact.metric_title)}" if step.sure_gain else "it costs the most"
    return f"Fix {step.root or step.name} first: {why}."


def other_scores(status: Status, impact: Impact) -> Finding:
    change = with_interval(impact.model_effect or 0, impact.model_interval)
    summary = f"The same features get different scores, which moves {impact.metric_title} by {change}."
    return Finding(id=Kind.MODEL.id(), status=status, summary=summary, advice=_STEP_ADVICE["model"])


def unscored(status: Status, count: int, unit: str, rate: float, budget: float) -> Finding:
    return Finding(
        id=Kind.UNSCORED.id(),
        status=status,
        summary=f"Serving has no usable score for {plural(count, unit)} that offline scores ({percent(rate)}; the "
        f"budget is {percent(budget)}). The metrics leave them out, so they understate the loss.",
        advice="Look for time-outs and for inputs that the model refuses. Declare rows that no model is "
        "meant to score with `fallback`.",
    )


def refused(status: Status, error: UserCodeError) -> Finding:
    summary = f"The model scores the offline features but not the served ones. {error}"
    return Finding(id=Kind.REFUSED.id(), status=status, summary=summary, alert_summary=error.for_alerts(summary))


def class_labels(status: Status, model: str) -> Finding:
    return Finding(
        id=Kind.CLASS_LABELS.id(),
        status=status,
        summary=f"The model {model} gives only 0 and 1, which look like predicted classes and not scores. "
        "Metrics of order and of probability say little about those.",
        advice="Have it return probabilities. An MLflow model does when it is saved with "
        "pyfunc_predict_fn='predict_proba'.",
    )


def no_positives(status: Status, unit: str) -> Finding:
    summary = f"`impact.labels` gives no {unit} a label other than 0, so the metrics say little."
    advice = "Check that the table covers this date, and that its keys are those of the log."
    return Finding(id=Kind.NO_POSITIVES.id(), status=status, summary=summary, advice=advice)


def unread_labels(status: Status, days: Sequence[dt.date]) -> Finding:
    return Finding(
        id=Kind.UNREAD_LABELS.id(),
        status=status,
        summary=f"No labels are filed under {listed([str(day) for day in days])}, "
        "so any that arrived then are missing from the metrics.",
        advice="Check that every day up to `labels.delay` has its partition. If labels are filed under the day of "
        "their request, set `labels.filed_by: request`.",
    )


def no_model(status: Status, variants: Sequence[str]) -> Finding:
    summary = f"The cost of skew was not measured for variant {listed(variants)}, which has no model."
    advice = "Add it to `impact.models`, or give `impact.model` for all that are not listed."
    return Finding(id=Kind.NO_MODEL.id(), status=status, summary=summary, advice=advice)


def no_control(status: Status) -> Finding:
    summary = "The control is not among the measured variants, so no variant's lead is given."
    advice = "Check `impact.control` against the values of the `variant` column."
    return Finding(id=Kind.NO_CONTROL.id(), status=status, summary=summary, advice=advice)


def not_measured(status: Status, error: SkewcheckError) -> Finding:
    summary = f"0 evaluated. {error}"
    for_alerts = error.for_alerts(summary) if isinstance(error, UserCodeError) else None
    return Finding(id=Kind.NOT_EVALUATED.id(), status=status, summary=summary, alert_summary=for_alerts)


def of_variant(finding: Finding, variant: str) -> Finding:
    return _with_lead(finding, finding.kind.id(variant), f"Variant {variant}")


def of_matured(finding: Finding, date: dt.date) -> Finding:
    return _with_lead(finding, matured_id(finding.id), f"On {date}, whose labels are now complete")


def _with_lead(finding: Finding, id_: str, lead: str) -> Finding:
    for_alerts = finding.alert_summary and f"{lead}: {finding.alert_summary}"
    return finding.model_copy(update={"id": id_, "summary": f"{lead}: {finding.summary}", "alert_summary": for_alerts})


def _signed(value: float) -> str:
    return f"{'+' if value > 0 else ''}{number(value, 2 if abs(value) < 1 else 3)}"


def _why_no_gap(measured: "ImpactMeasurements") -> str | None:
    model = "the model cannot score its features" if measured.has_model else "the rules give no `model`"
    return {
        None: None,
        "only_positives": "offline holds only the positives, so it has nothing to rank them against",
        "unknown_inputs": f"the model needs {listed(measured.unknown_inputs)}, which neither side has",
        "offline_unscored": f"offline has no column of scores, and {model}",
        "serving_unscored": f"serving has no column of scores, and {model}",
    }[measured.no_gap]


def _why_no_figure(impact: Impact, no_gap: str | None) -> str | None:
    main = impact.main
    if main is None:
        return "; ".join(filter(None, [left_out_in_words(impact.left_out), no_gap])) or "no request is on both sides"
    if main.gap is not None:
        return None
    side = "in serving" if main.offline is not None else "offline" if main.replay is not None else "on either side"
    return no_gap or f"it has no value {side} for these labels and scores"


def _summary(impact: Impact, unit: str) -> str:
    count = plural(impact.evaluated or impact.compared, unit)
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
        known = {"offline": main.offline, "in serving": main.replay}
        figures = "".join(f"{title} is {number(v)} {side} on {count}. " for side, v in known.items() if v is not None)
        return f"{figures}There is no gap in {main.title} to give: {impact.reason}."
    if main.gap == 0:
        return f"{title} is {number(main.offline)} both offline and in serving, on {count}."
    offline, replay = told_apart(main.offline, main.replay)
    doubt = "" if main.is_sure else ", which may be chance"
    return (
        f"{title} {'rises' if main.gap > 0 else 'falls'} from {offline} offline to "
        f"{replay} in serving on {count}: a gap of {with_interval(main.gap, main.interval)}"
        f"{doubt}.{_largest_parts(impact, main)}"
    )


def _largest_parts(impact: Impact, main: MetricGap) -> str:
    """A fault has the figure that its own finding gives: what a fix gains, or where that is unsure, its share."""
    steps = sorted((step for step in impact.steps if step.effect), key=lambda s: -abs(s.sure_gain or s.effect))[:3]
    if not main.is_sure or all(step.kind == "unsplit" for step in steps):
        return ""
    fixes = [f"{_signed(step.sure_gain)} for {step.root or step.name}" for step in steps if step.sure_gain]
    parts = [
        f"{_signed(step.effect)} from {_STEP_CAUSES.get(step.kind, step.root or step.name)}"
        for step in steps
        if not step.sure_gain and (excludes_zero(step.interval) or not fixes)
    ]
    return f" Of the change, {listed(parts)}." * bool(parts) + f" A fix moves it by {listed(fixes)}." * bool(fixes)


def _notes(impact: Impact, unit: str) -> list[str]:
    found = []
    if impact.sample is not None:
        found.append(
            f"Measured on a fixed sample of {percent(impact.sample)} of the requests, to stay within "
            "`max_rows` and `max_scorings`."
        )
    # With nothing measured, the summary has said it already.
    if (
        (impact.evaluated or impact.compared)
        and (omitted := left_out_in_words(impact.left_out))
        and omitted != impact.reason
    ):
        found.append(f"{unit.capitalize()}s left out: {omitted}.")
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
