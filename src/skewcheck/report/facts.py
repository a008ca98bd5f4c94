"""What is known about one feature or fault, in words, for the report and for `explain`."""

import datetime as dt

from skewcheck.common.text import duration, listed, number, percent, plural, upper_first
from skewcheck.report.findings.drift import describe_drift
from skewcheck.report.formats import between, cell, figure, share, signed, where
from skewcheck.report.sentences import feature_standing, moment, sentence
from skewcheck.result.diagnosis import Cause, Slice, Unconfirmed
from skewcheck.result.fault import Fault
from skewcheck.result.feature import FeatureResult, ValueCount
from skewcheck.result.impact import FeatureImpact, Impact, MetricGap
from skewcheck.result.model import Result

DISTANCES = {
    "ks": "KS",
    "wasserstein": "Wasserstein",
    "psi": "PSI",
    "js": "Jensen-Shannon (base 2)",
    "linf": "L-infinity",
}
_STATISTICS = {
    "ks_of_rest": "KS without the commonest value",
    "total_variation": "the share of rows in another category",
    "missing_rate": "the gap in missing rates",
    "unreadable_rate": "the gap in unreadable values",
    "unseen_rate": "the share of unseen categories",
    "value_share": "the gap in one value's share",
    "out_of_range": "the share of rows far outside offline's range",
}
ACCEPTED = "Its mismatches are within the limits of the accepted skew."
WITHHELD = "This feature is sensitive: its values, and the charts that would reveal them, are withheld."


def facts(result: Result, feature: FeatureResult) -> list[tuple[str, str]]:
    """Labelled sentences, the most urgent first. Some quote values."""
    found = {
        "Verdict": sentence(reason(feature)) if feature.reason else feature.is_accepted and ACCEPTED,
        "Differs": _differs(feature),
        "Shift": _shift(feature),
        "Where": slices(feature),
        "Since": since(result, feature, feature.name),
        "Cost": result.impact and feature.impact and cost(result.impact, feature.impact),
        "Missing": _missing(feature),
        "Errors": _errors(feature),
        "Related": feature.shares_cause_with and f"It shares its cause with {listed(feature.shares_cause_with)}.",
        "History": result.history and feature_standing(result.history, feature.name),
        "Shape": _distances(feature),
    }
    return [(label, text) for label, text in found.items() if text]


def reason(feature: FeatureResult) -> str:
    """Returns why it does not pass. The stored reason goes to alerts, so it leaves out the value that this names."""
    if feature.drift and feature.reason == describe_drift(feature.drift, feature.type):
        return upper_first(describe_drift(feature.drift, feature.type, named=True))
    return upper_first(feature.reason or "")


def distance(feature: FeatureResult) -> float | None:
    """The one distance that fits a table's column: KS where values have an order, or else L-infinity."""
    found = feature.distribution
    return None if found is None else found.linf if found.ks is None else found.ks


def statistic(name: str) -> str:
    """What a test of two populations measured."""
    return upper_first((DISTANCES | _STATISTICS).get(name, name.replace("evidently:", "Evidently's ")))


def direction(metric: Impact | MetricGap, change: float | None) -> str:
    """`better` or `worse` for a change in a metric; nothing for no change."""
    return "" if not change else "better" if (change > 0) == metric.higher_is_better else "worse"


def repeated_values(feature: FeatureResult) -> list[ValueCount]:
    """Where no wrong value recurs, the commonest say nothing that the example rows do not."""
    return [wrong for wrong in feature.wrong_values if wrong.count > 1]


def _differs(feature: FeatureResult) -> str | None:
    if feature.rate is None:
        return None
    said = f"On {feature.mismatches:,} of {plural(feature.compared, 'row')}, or {percent(feature.rate)}"
    if feature.interval:
        said += f" (95% interval {percent(feature.interval[0])} to {percent(feature.interval[1])})"
    said += f". The budget is {percent(feature.budget)}."
    if feature.within_lag:
        excused = percent(feature.within_lag / feature.compared)
        said += f" Another {feature.within_lag:,}, or {excused}, are within the allowed lag."
    if left := feature.lag_unsearched:
        said += (
            f" The count of mismatches is an upper bound: the lag was not searched on {left.mismatches:,} of them, and "
            f"would excuse at most {left.excusable:,} (95% confidence)."
        )
    return said


def _shift(feature: FeatureResult) -> str | None:
    if not (drift := feature.drift):
        return None
    said = f"{statistic(drift.statistic)} is {figure(drift.effect)}"
    if drift.p_value is not None:
        said += ", p < 0.0001" if drift.p_value < 1e-4 else f", p = {number(drift.p_value, 2)}"
        said += " after correcting for the number of features"
    if drift.effective_rows:
        said += f", with an effective sample size of {round(drift.effective_rows):,}"
    return f"{said}." + ("" if drift.value is None else f" The value is {cell(drift.value)}.")


def slices(skew: FeatureResult | Fault) -> str:
    return " ".join(map(_slice, skew.slices)) or (_unconfirmed(skew.unconfirmed) if skew.unconfirmed else "")


def _slice(found: Slice) -> str:
    said = (
        f"{percent(found.rate)} of rows where {where(found.where)}, against {percent(found.rate_elsewhere)} elsewhere"
    )
    if found.rate_in_period is not None:
        said += f"; {percent(found.rate_in_period)} there while the skew lasted"
    return sentence(said)


def _unconfirmed(found: Unconfirmed) -> str:
    said = f"Too few requests are wrong ({found.requests}) to confirm a slice or onset."
    guesses = [found.where and f"where {where(found.where)}", found.onset and f"since {moment(found.onset)}"]
    return f"{said} It may be only {', '.join(map(str, filter(None, guesses)))}." if any(guesses) else said


def fitted_value(cause: Cause) -> str:
    """The default, floor or cap, which the cause's own summary never quotes."""
    return "" if cause.value is None else f" The value is {cell(cause.value)}."


def since(result: Result, skew: FeatureResult | Fault, name: str) -> str:
    """`name` is that of the feature, or of the fault's root."""
    parts = []
    if skew.onset:
        parts.append(moment(skew.onset) + (f", until {moment(skew.ended)}." if skew.ended else "."))
    else:
        if passed := last_passed(result, name):
            parts.append(f"After {passed}, the last run that it passed.")
        if skew.ended:
            parts.append(f"From before this period, until {moment(skew.ended)}.")
    if skew.daily_pattern:
        parts.append(f"It recurs {skew.daily_pattern}.")
    if result.health and (checks := result.health.coinciding(name)):
        parts.append(f"At the same time, serving health broke: {listed([check.title for check in checks])}.")
    return " ".join(parts)


def last_passed(result: Result, name: str) -> dt.date | None:
    """Returns the date of the newest run that a feature passed, if it does not pass this one."""
    if not (result.history and (trend := result.history.trends.get(name))) or trend.statuses[-1] == "pass":
        return None
    days = zip(result.history.days, trend.statuses, strict=True)
    return max((day.date for day, status in days if status == "pass"), default=None)


def cost(impact: Impact, own: FeatureImpact) -> str | None:
    def change(value: float, interval: tuple[float, float] | None) -> str:
        return signed(value) + (f" (95% interval {between(interval)})" if interval else "")

    if own.contrast is not None:
        return (
            f"The gap in {impact.metric_title} differs by {change(own.contrast, own.contrast_interval)} where it "
            "mismatches. That is an association, not its cost."
        )
    if own.effect is None:
        return None
    if not (own.effect or own.fix_gain):
        subject = "The model does not read it, so it" if own.read_by_model is False else "It"
        return f"{subject} does not move {impact.metric_title}."
    said = f"It moves {impact.metric_title} by {change(own.effect, own.interval)}"
    said += f", {percent(own.share)} of the gap." if own.share is not None and own.share > 0 else "."
    if own.fix_gain is not None:
        said += f" Fixing it alone would move it by {change(own.fix_gain, own.fix_interval)}."
    if own.changed:
        said += f" A fix would change the outcome of {percent(own.changed)} of requests."
    return said + (f" It is measured with its group, {own.group}." if own.group else "")


def _missing(feature: FeatureResult) -> str | None:
    alone = {"serving": feature.missing_in_serving, "offline": feature.missing_in_offline}
    if parts := [f"{side} alone has no value on {plural(count, 'row')}" for side, count in alone.items() if count]:
        return f"{upper_first(', and '.join(parts))}."
    rates = feature.distribution
    if feature.drift and rates and (rates.missing_rate_serving or rates.missing_rate_offline):
        serving, offline = share(rates.missing_rate_serving), share(rates.missing_rate_offline)
        return f"On {serving} of serving rows and {offline} of offline rows."
    return None


def _errors(feature: FeatureResult) -> str | None:
    if not (errors := feature.errors):
        return None
    size = duration if feature.type == "time" else number
    higher = errors.share_higher >= 0.5
    way = [("lower", "higher"), ("earlier", "later")][feature.type == "time"][higher]
    return (
        f"Serving is {way} in {percent(errors.share_higher if higher else 1 - errors.share_higher)} of the mismatches. "
        f"The median error is {size(errors.median_absolute)}, the largest {size(errors.largest_absolute)}, "
        f"and the mean {'−' if errors.mean < 0 else '+'}{size(abs(errors.mean))}."
    )


def _distances(feature: FeatureResult) -> str | None:
    if not (found := feature.distribution):
        return None
    measured = [f"{title} {figure(value)}" for name, title in DISTANCES.items() if (value := getattr(found, name))]
    if not measured:
        return None
    said = ", ".join(measured) + (
        f" at {cell(found.linf_value)}" if found.linf and found.linf_value is not None else ""
    )
    said += "." if found.exact else " (approximate)."
    if found.unseen_rate:
        examples = f", such as {listed(list(map(cell, found.unseen_values[:3])))}" if found.unseen_values else ""
        said += f" {percent(found.unseen_rate)} of served values never occur offline{examples}."
    return said


def lag(seconds: float) -> str:
    return "none" if not seconds else f"{'−' if seconds < 0 else ''}{duration(seconds)}"
