"""The comparison step: the join's verdict and every feature's."""

from collections.abc import Callable

from skewcheck.common.text import listed, plural
from skewcheck.compare.carriers import mark_carriers
from skewcheck.compare.comparison import Comparison
from skewcheck.compare.features import compare_features, new_result
from skewcheck.compare.verdict import fail
from skewcheck.join.request import sample_columns
from skewcheck.join.verdict import judge_join
from skewcheck.result.diagnosis import Cause
from skewcheck.result.feature import FeatureResult
from skewcheck.result.finding import Finding
from skewcheck.result.model import Result, Sampling

# With more of a side's rows unmatched than this, the matched ones may not speak for it.
MANY_UNMATCHED = 0.05


def compare(comparison: Comparison, result: Result, progress: Callable[[str], None]) -> bool:
    """Returns whether anything was compared. If not, an error finding says why."""
    columns = comparison.columns
    result.features = _uncompared(comparison)
    result.findings += _bad_rows(comparison)
    if comparison.key:
        result.join, findings = judge_join(comparison)
        result.findings += findings
        if not comparison.matched_rows:
            return False
    if not columns.features:
        result.findings.append(_nothing_to_compare(comparison))
        return False
    if comparison.share < 1:
        result.run.sample = _sampling(comparison)
    if not comparison.key:
        from skewcheck.drift.step import compare_unpaired

        progress("Comparing distributions")
        compare_unpaired(comparison, result)
        return _has_values(comparison, result)
    compared = compare_features(comparison, progress)
    result.features += compared
    mark_carriers(comparison, compared)
    if not _has_values(comparison, result):
        return False
    if any(s.counts.unmatched > MANY_UNMATCHED * s.counts.rows for s in (comparison.serving, comparison.offline)):
        from skewcheck.drift.step import compare_populations

        progress("Comparing the whole populations")
        compare_populations(comparison, result)
    return True


def _bad_rows(comparison: Comparison) -> list[Finding]:
    counts = [f"{plural(found.bad_rows, 'row')} of {found.role}" for found in comparison.inputs if found.bad_rows]
    summary = f"{listed(counts)} could not be read and were left out, as `max_bad_rows` allows."
    return [Finding(id="run/bad-rows", status="warn", summary=summary)] if counts else []


def _has_values(comparison: Comparison, result: Result) -> bool:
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
    for name in comparison.columns.absent:
        results.append(feature := new_result(comparison, name))
        fail(feature, "serving never logs it")
        advice = f"If it is not a feature, pass --ignore {name} or add it to `ignore`."
        feature.causes = [Cause(kind="absent", share=1.0, summary="Serving never logs it", advice=advice)]
    for name, reason in comparison.columns.uncompared.items():
        results.append(feature := new_result(comparison, name))
        fail(feature, reason)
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
    by = sample_columns(comparison.rules, [name for name in comparison.request if name in rows.names])
    requests = comparison.engine.count(f"(select distinct * from {rows.select(by)} t)")
    return Sampling(
        share=comparison.share,
        by=by,
        requests=requests,
        smallest_detectable_rate=1 - 0.05 ** (1 / requests),
    )
