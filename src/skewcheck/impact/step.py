"""The impact step: what the skew costs in the model's metric, and which feature costs what."""

import datetime as dt
import math
from collections.abc import Iterable

from skewcheck.compare.comparison import Comparison
from skewcheck.compare.features import compare_features, new_result
from skewcheck.compare.verdict import fail, fail_if_concentrated
from skewcheck.errors import SkewcheckError, suggestion
from skewcheck.impact import plan
from skewcheck.impact.assess import Assessment
from skewcheck.impact.measurement import Measurement
from skewcheck.impact.requests import Requests
from skewcheck.impact.verdict import Judge
from skewcheck.result.base import Finding
from skewcheck.result.diagnosis import Cause
from skewcheck.result.impact import FeatureImpact, Impact
from skewcheck.result.model import Result
from skewcheck.rules.impact import ImpactRules, Task
from skewcheck.wording import listed


def measure_impact(comparison: Comparison, result: Result) -> None:
    """Sets `result.impact` and each feature's, and adds findings."""
    rules = comparison.rules.impact
    assert rules is not None
    if rules.score is None and rules.model is None and not rules.models:
        raise SkewcheckError("`impact` needs `score` (a column of scores), `model`, or both.")
    if not comparison.key:
        raise SkewcheckError("`impact` measures both sides on the same requests, so it needs `key`.")
    measurement = Measurement(comparison, rules, result.run.started)
    result.run.inputs = [*result.run.inputs, *measurement.label_inputs]
    named = (name for model in measurement.models if model.knows_inputs for name in model.inputs)
    fail_lacking_inputs(comparison, named, result)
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
    if lacking := plan.shown_variants(comparison, measurement.unmodelled_variants):
        summary = f"The cost of skew was not measured for variant {listed(lacking)}, which has no model."
        advice = "Add it to `impact.models`, or give `impact.model` for all that are not listed."
        found.append(Finding(id="impact/no-model", status="warn", summary=summary, advice=advice))
    findings += found
    return impact


def _named(finding: Finding, id: str, lead: str) -> Finding:
    return finding.model_copy(update={"id": id, "summary": f"{lead}: {finding.summary}"})


def fail_lacking_inputs(comparison: Comparison, inputs: Iterable[str], result: Result) -> None:
    serving, offline = comparison.aligned.serving.names, comparison.aligned.offline.names
    listed_features = {feature.name for feature in result.features}
    for name in dict.fromkeys(inputs):
        if name in serving and name in offline:
            continue
        if name not in listed_features:
            result.features.append(new_result(comparison, name))
        feature = result.feature(name)
        if name in offline:
            fail(feature, "the model reads it, but serving never logs it")
            advice = f"The model reads {name}: log it, or find out what serving feeds the model in its place."
            feature.causes = [Cause(kind="absent", share=1.0, summary="Serving never logs it", advice=advice)]
        elif name in serving:
            fail(feature, "the model reads it, but offline lacks it")
        else:
            hint = suggestion(name, plan.column_names(comparison)).removesuffix(".")
            fail(feature, f"the model reads it, but neither side has it. {hint}")


def fail_where_positives_are_wrong(rows: Requests, task: Task, result: Result) -> None:
    """The comparison does this itself when the label is a column of a side."""
    if task != "regression":
        positive = rows.matched & (rows.label > 0)
        for name, wrong in rows.mismatches.items():
            counts = int(wrong[positive].sum()), int(positive.sum())
            fail_if_concentrated(result.feature(name), "the positive-label rows", *counts)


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
        earlier = comparison.for_date(date)
        if not earlier.matched_rows or not earlier.columns.features:
            raise SkewcheckError("Its two sides have nothing to compare.")
        compare_features(earlier, lambda _: None)
        assert earlier.rules.impact is not None
        measurement = Measurement(earlier, earlier.rules.impact, result.run.started)
        result.impact.matured = _report(measurement, measurement.run(), findings)
        result.impact.matured.date = date.isoformat()
    except SkewcheckError as error:
        findings.append(Finding(id="impact/not-evaluated", status="warn", summary=f"0 evaluated. {error}"))
    lead = f"On {date}, whose labels are now complete"
    result.findings += [_named(f, f.id.replace("impact/", "impact/matured/", 1), lead) for f in findings]
