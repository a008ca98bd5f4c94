"""The verdict on the compared features."""

from skewcheck.common.text import listed, plural
from skewcheck.compare.carriers import mark_carriers
from skewcheck.compare.comparison import Comparison
from skewcheck.compare.verdict import fail, fail_if_concentrated, judge_limits, judge_rate
from skewcheck.pipeline.verdict.join import judge_join
from skewcheck.result.diagnosis import Cause
from skewcheck.result.feature import FeatureResult
from skewcheck.result.finding import Finding
from skewcheck.result.model import Result, Sampling

_UNCOMPARED = {
    "not_in_serving": "serving never logs it",
    "not_in_offline": "offline lacks it",
    "on_neither_side": "the rules name it, but neither side has it. ",
    "type_clash": "",
}
_SUBSETS = {
    "positive_label": "the positive-label rows",
    "uncommon_offline": "the rows where offline is neither missing nor its commonest value",
    "present_offline": "the rows where offline has a value",
}


def judge_compared(comparison: Comparison, result: Result) -> bool:
    """Returns whether there is anything to compare. If not, an error finding says why."""
    result.features = _uncompared(comparison)
    result.findings += _bad_rows(comparison)
    if comparison.key:
        result.join, findings = judge_join(comparison)
        result.findings += findings
        if not comparison.matched_rows:
            return False
    if not comparison.columns.features:
        result.findings.append(_nothing_to_compare(comparison))
        return False
    if comparison.share < 1:
        result.run.sample = _sampling(comparison)
    compared = [_judged(comparison, name) for name, f in comparison.features.items() if not f.uncompared]
    mark_carriers(comparison, compared)
    result.features += compared
    return True


def _judged(comparison: Comparison, name: str) -> FeatureResult:
    rules = comparison.rules.for_column(name)
    unjudged = {"status": "pass", "budget": rules.max_mismatch_rate, "sensitive": rules.sensitive}
    feature = comparison.features[name].model_copy(update=unjudged)
    judge_rate(feature)
    for subset in feature.subsets:
        fail_if_concentrated(feature, _SUBSETS[subset.kind], subset.mismatches, subset.rows)
    judge_limits(feature, comparison.rules.for_column(name))
    return feature


def _bad_rows(comparison: Comparison) -> list[Finding]:
    counts = [f"{plural(found.bad_rows, 'row')} of {found.role}" for found in comparison.inputs if found.bad_rows]
    summary = f"{listed(counts)} could not be read and were left out, as `max_bad_rows` allows."
    return [Finding(id="run/bad-rows", status="warn", summary=summary)] if counts else []


def has_values(comparison: Comparison, result: Result) -> bool:
    """Missing equals missing, but that alone shows nothing about the two pipelines. Nor do their entities' ids."""
    compared = set(comparison.columns.features)
    telling = compared - set(comparison.rules.entities) or compared
    measured = [feature.distribution for feature in result.features if feature.name in telling]
    if not measured or not all(d and d.missing_rate_serving == d.missing_rate_offline == 1 for d in measured):
        return True
    summary = "Every feature is missing on every row of both sides, so no value was compared."
    advice = "Check that the features are filled in before they are logged, and that these are the right inputs."
    result.findings.append(Finding(id="run/all-missing", status="error", summary=summary, advice=advice))
    return False


def _uncompared(comparison: Comparison) -> list[FeatureResult]:
    results = []
    for name, why in comparison.columns.uncompared.items():
        results.append(feature := _judged(comparison, name))
        fail(feature, _UNCOMPARED[why.kind] + why.detail)
        if why.kind == "not_in_serving":
            advice = f"If it is not a feature, pass --ignore {name} or add it to `ignore`."
            feature.causes = [Cause(kind="absent", share=1.0, summary="Serving never logs it", advice=advice)]
    return results


def _nothing_to_compare(comparison: Comparison) -> Finding:
    columns = comparison.columns
    alone = {"offline": columns.absent, "serving": columns.context}
    return Finding(
        id="run/no-features",
        status="error",
        summary="No feature is on both sides in a comparable form, so nothing was compared."
        + "".join(f" Only {side} has {listed(names)}." for side, names in alone.items() if names),
        advice=(
            "If the sides name features differently, add `rename` to one. If the log holds them in one column, set "
            "`layout`."
        ),
    )


def _sampling(comparison: Comparison) -> Sampling:
    rows = comparison.serving.matched
    by = list(comparison.sampler.by)
    requests = comparison.engine.count(f"(select distinct * from {rows.select(by)} t)")
    return Sampling(
        share=comparison.share,
        by=by,
        requests=requests,
        smallest_detectable_rate=1 - 0.05 ** (1 / requests),
    )
