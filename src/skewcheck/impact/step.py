"""The impact step: what the skew costs in the model's metric, and which feature costs what."""

import datetime as dt
import math

import numpy as np

from skewcheck.common.errors import SkewcheckError
from skewcheck.common.text import listed
from skewcheck.common.user_code import UserCodeError
from skewcheck.compare.comparison import Comparison
from skewcheck.compare.step import compare
from skewcheck.impact import plan
from skewcheck.impact.assess import Assessment
from skewcheck.impact.inputs import fail_lacking_inputs, fail_where_positives_are_wrong, judge_uncompared_inputs
from skewcheck.impact.measurement import Measurement
from skewcheck.impact.sentences import unit_of
from skewcheck.impact.verdict import Judge
from skewcheck.result.finding import Finding
from skewcheck.result.impact import FeatureImpact, Impact
from skewcheck.result.model import Result
from skewcheck.rules.impact import ImpactRules


def measure_impact(comparison: Comparison, result: Result) -> None:
    """Sets `result.impact` and each feature's, and adds findings."""
    rules = comparison.rules.impact
    assert rules is not None
    if rules.score is None and rules.model is None and not rules.models:
        raise SkewcheckError("`impact` needs `score` (a column of scores), `model`, or both.")
    if not comparison.key:
        raise SkewcheckError("`impact` measures both sides on the same requests, so it needs `key`.")
    comparison = plan.hide_carriers(comparison, result)
    measurement = Measurement(comparison, rules, result.run.started)
    result.run.inputs = [*result.run.inputs, *measurement.inputs_read]
    named = [name for model in measurement.models if model.knows_inputs for name in model.inputs]
    fail_lacking_inputs(comparison, named, result)
    judge_uncompared_inputs(comparison, named, measurement.sample.rows, result)
    assessments = measurement.run()
    result.impact = _report(measurement, assessments, result.findings)

    # A feature with no part in the split costs nothing, unless it is what kept requests from being scored.
    suspects = measurement.sample.rows.differs if assessments[0].failed_requests else {}
    for feature in result.features:
        harmless = result.impact.feature_effect is not None and feature.name not in suspects
        nothing = FeatureImpact(effect=0, fix_gain=0) if harmless else None
        feature.impact = assessments[0].features.get(feature.name, nothing)
    if rules.labels:
        fail_where_positives_are_wrong(measurement.sample.rows, rules.task, result)
        if date := _matured_date(comparison, rules, result):
            _add_matured(comparison, date, result)


def _report(measurement: Measurement, assessments: list[Assessment], findings: list[Finding]) -> Impact:
    comparison, (pooled, *variants) = measurement.comparison, assessments
    pooled.impact.variants = [variant.impact for variant in variants]
    judge = Judge(comparison.rules, measurement.rules)
    found = [*{finding.id: finding for finding in measurement.findings}.values()]
    for variant in variants:
        name = variant.impact.variant
        found += [_named(f, f"{f.id}/{name}", f"Variant {name}") for f in judge.findings(variant)]
    # The pool can show a loss that no variant is sure of. Otherwise it would only repeat them.
    said = {("/".join(finding.id.split("/")[:2]), finding.status) for finding in found}
    found += [f for f in judge.findings(pooled) if not {(f.id, f.status), (f.id, "fail")} & said]

    impact, waiting = pooled.impact, pooled.impact.left_out.pending
    expected_labels = measurement.rules.label is not None and measurement.rules.metric != impact.metric
    if not impact.evaluated and (not impact.compared or (expected_labels and not waiting)):
        found.append(Finding(id="impact/not-evaluated", status="warn", summary=impact.summary))
    if impact.evaluated and measurement.rules.labels and not np.nan_to_num(measurement.sample.rows.label).any():
        summary = f"`impact.labels` gives no {unit_of(impact.task)} a label other than 0, so the metrics say little."
        advice = "Check that the table covers this date, and that its keys are those of the log."
        found.append(Finding(id="impact/no-positives", status="warn", summary=summary, advice=advice))
    if lacking := plan.shown_variants(comparison, measurement.unmodelled_variants):
        summary = f"The cost of skew was not measured for variant {listed(lacking)}, which has no model."
        advice = "Add it to `impact.models`, or give `impact.model` for all that are not listed."
        found.append(Finding(id="impact/no-model", status="warn", summary=summary, advice=advice))
    findings += found
    return impact


def _named(finding: Finding, id: str, lead: str) -> Finding:
    for_alerts = finding.alert_summary and f"{lead}: {finding.alert_summary}"
    return finding.model_copy(update={"id": id, "summary": f"{lead}: {finding.summary}", "alert_summary": for_alerts})


def _matured_date(comparison: Comparison, rules: ImpactRules, result: Result) -> dt.date | None:
    """None where the rules read the same rows on any date, so that the run has seen them already."""
    period, as_written = comparison.rules.period, result.run.rules
    by_period = period is not None and not (period.start or period.end)
    if not (rules.labels and rules.labels.delay and (by_period or "{date}" in str(as_written.get("serving")))):
        return None
    return comparison.rules.date - dt.timedelta(days=math.ceil(rules.labels.delay / dt.timedelta(days=1)))


def _add_matured(comparison: Comparison, date: dt.date, result: Result) -> None:
    assert result.impact is not None
    findings: list[Finding] = []
    try:
        earlier = plan.hide_carriers(compare(comparison.for_date(date)), result)
        if not earlier.matched_rows or not earlier.columns.features:
            raise SkewcheckError("Its two sides have nothing to compare.")
        assert earlier.rules.impact is not None
        measurement = Measurement(earlier, earlier.rules.impact, result.run.started)
        result.impact.matured = _report(measurement, measurement.run(), findings)
        result.impact.matured.date = date.isoformat()
    except SkewcheckError as error:
        summary = f"0 evaluated. {error}"
        for_alerts = error.for_alerts(summary) if isinstance(error, UserCodeError) else None
        findings.append(Finding(id="impact/not-evaluated", status="warn", summary=summary, alert_summary=for_alerts))
    lead = f"On {date}, whose labels are now complete"
    result.findings += [_named(f, f.id.replace("impact/", "impact/matured/", 1), lead) for f in findings]
