"""One check, step by step. Read this first."""

import datetime as dt
import time
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial

import polars as pl

from skewcheck import __version__
from skewcheck.common.sides import BySide
from skewcheck.compare.comparison import Comparison
from skewcheck.compare.step import compare
from skewcheck.diagnose.step import diagnose
from skewcheck.engine.base import Engine
from skewcheck.engine.start import engine_name, start_engine
from skewcheck.join.step import join
from skewcheck.nightly.recency import NO_HISTORY, Recalled, measure_recency
from skewcheck.pipeline.privacy.redact import redact
from skewcheck.pipeline.privacy.settings import redact_errors, redact_rules
from skewcheck.pipeline.privacy.taint import find_sensitive
from skewcheck.pipeline.verdict.drift import drift_objections, judge_population
from skewcheck.pipeline.verdict.faults import in_order_of_damage, judge_faults
from skewcheck.pipeline.verdict.features import judge_feature
from skewcheck.pipeline.verdict.join import judge_join
from skewcheck.pipeline.verdict.run import judge_inputs, judge_recency, with_status
from skewcheck.result.feature import Subset
from skewcheck.result.impact import FeatureImpact
from skewcheck.result.model import AnyResult, Input, Result, Run, Sampling
from skewcheck.rules.model import Rules, RunRules
from skewcheck.rules.sensitivity import Sensitivity

Progress = Callable[[str], None]
# With more of a side's rows unmatched than this, the matched ones may not speak for it.
MANY_UNMATCHED = 0.05


def quietly(_: str) -> None:
    """Progress that nobody is watching."""


def new_result(rules: RunRules) -> Result:
    """An error until a finished check says otherwise."""
    run = Run(
        date=rules.date,
        started=dt.datetime.now(dt.UTC).replace(microsecond=0),
        version=__version__,
        engine=engine_name(rules),
        rules=redact_rules(rules),
    )
    return Result(name=rules.name, status="error", run=run)


@dataclass(frozen=True)
class Examined:
    """What a check and the gate both measure. The result's features are not judged yet."""

    comparison: Comparison
    result: Result
    private: Sensitivity
    has_values: bool


@contextmanager
def checking(
    rules: Rules, result: Result, progress: Progress = quietly, recalled: Recalled = NO_HISTORY
) -> Iterator[Comparison | None]:
    """Fill in `result`, and yield the comparison while its engine is still open; None on a day with no traffic."""
    started = time.monotonic()
    with redact_errors(rules), start_engine(rules) as engine:
        if rules.health.expects_no_traffic(rules.date):
            from skewcheck.health.log import has_traffic
            from skewcheck.pipeline.verdict.health import judge_no_traffic

            if not has_traffic(engine, rules):
                vars(result).update(vars(with_status(result, [judge_no_traffic(rules)])))
                yield None
                return
        models = measured = None
        if rules.impact:
            from skewcheck.impact.scoring import load_models

            models = load_models(rules)
        seen = examine(engine, rules, result, progress, recalled, models.inputs if models else None)
        comparison, private = seen.comparison, seen.private
        if models and seen.has_values:
            from skewcheck.impact.step import measure_impact
            from skewcheck.pipeline.verdict.impact import judge_impact, judge_score

            progress("Measuring the cost")
            measured = measure_impact(comparison, rules, models, result.run.started, private)
            result.impact, findings = judge_impact(measured, rules, private)
            result.findings += findings
        judged = with_features_judged(seen, measured.subsets if measured else {}, measured.features if measured else {})
        vars(result).update(vars(judged))
        if measured and measured.score:
            scores, faults = judge_score(measured)
            result.features, result.faults = [*result.features, *scores], [*result.faults, *faults]
            private = measured.score.private
        if rules.checks_health:
            from skewcheck.health.step import measure_health
            from skewcheck.pipeline.verdict.health import judge_health

            health = measure_health(comparison, recalled.traffic, private)
            result.health, findings = judge_health(health, result.features, rules)
            result.findings += findings
        if rules.experiment:
            from skewcheck.experiment.step import measure_experiment
            from skewcheck.pipeline.verdict.experiment import judge_experiment

            variants = measure_experiment(comparison, rules.experiment, private)
            result.experiment, findings = judge_experiment(variants, result.features, result.impact, rules.experiment)
            result.run.inputs += variants.inputs
            result.findings += findings
        judged = with_run_details(result, engine, measured.inputs if measured else [], time.monotonic() - started)
        vars(result).update(vars(conclude(judged, rules, private)))
        yield comparison


def examine(
    engine: Engine,
    rules: Rules,
    result: Result,
    progress: Progress = quietly,
    recalled: Recalled = NO_HISTORY,
    model_inputs: Callable[[Sequence[str]], Collection[str]] | None = None,
) -> Examined:
    """Returns the two sides joined, compared and diagnosed. `result` is a new one, and is filled in."""
    progress("Pairing rows")
    comparison = compare(join(engine, rules, model_inputs or (lambda _: ()), recalled.features), progress)
    result.run.inputs, result.run.sample = comparison.inputs, _sampling(comparison)
    result.features = list(comparison.features.values())
    has_pairs = bool(comparison.matched_rows or not comparison.key) and bool(comparison.columns.features)
    sample = BySide(comparison.sample.serving, comparison.sample.offline)
    if has_pairs and not comparison.key:
        from skewcheck.drift.step import measure_drift

        progress("Comparing distributions")
        distributions = measure_drift(comparison)
        result.features += distributions.features.values()
        result.population, sample = distributions.population, distributions.sample
    private = _find_sensitive(comparison, result, sample)
    result.findings += (errors := list(judge_inputs(comparison, result.features)))
    has_values = has_pairs and all(finding.status != "error" for finding in errors)
    recency = measure_recency(comparison, rules)
    result.run.log_digests = list(recency.digests)
    result.findings += judge_recency(recency, rules.date, recalled.logs)
    if comparison.key:
        result.join, findings = judge_join(comparison, private)
        result.findings += findings
    labels = None
    if rules.impact and rules.impact.label:
        from skewcheck.impact.labels import sample_labels

        labels = partial(sample_labels, comparison, rules, result.run.started)
    progress("Looking for causes")
    diagnosis = diagnose(comparison, result.features, private, labels, progress)
    private, result.faults, result.together = diagnosis.private, diagnosis.faults, diagnosis.together
    features = diagnosis.features
    if has_values and any(e.drift_test or e.drift_threshold is not None for e in rules.features.values()):
        from skewcheck.drift.evidently_tests import run_drift_tests

        progress("Running Evidently's tests")
        features = run_drift_tests(comparison, features, private)
    result.features = features
    if (
        has_values
        and comparison.key
        and any(s.counts.unmatched > MANY_UNMATCHED * s.counts.rows for s in comparison.sides)
    ):
        from skewcheck.drift.step import measure_population

        progress("Comparing the whole populations")
        result.population = measure_population(comparison)
    return Examined(comparison, result, private, has_values)


def with_features_judged(
    seen: Examined, subsets: Mapping[str, Sequence[Subset]], costs: Mapping[str, FeatureImpact] | None = None
) -> Result:
    """Returns the result with each feature's status, given its `subsets` and `costs` from the labels and models."""
    result, private, features = seen.result, seen.private, []
    for feature in seen.result.features:
        name, cost = feature.name, (costs or {}).get(feature.name)
        added = {
            "subsets": [*feature.subsets, *subsets.get(name, ())],
            "impact": cost,
            "sensitive": private.hides(name),
        }
        features.append(judge_feature(feature.model_copy(update=added), private, drift_objections(feature)))
    shifts = (
        judge_population(result.population, features, seen.comparison.rules)
        if seen.has_values and result.population
        else []
    )
    return result.model_copy(update={"features": features, "findings": [*result.findings, *shifts]})


def with_run_details(result: Result, engine: Engine, inputs: Sequence[Input], seconds: float) -> Result:
    """Returns the result with the run's SQL and duration, and with these inputs besides the two sides."""
    queries = [feature.sql for feature in result.features if feature.sql]
    details = {"inputs": [*result.run.inputs, *inputs], "sql": engine.script(queries) if queries else None}
    return result.model_copy(update={"run": result.run.model_copy(update=details | {"seconds": round(seconds, 2)})})


def conclude(judged: AnyResult, rules: Rules, private: Sensitivity) -> AnyResult:
    """Returns the result that every output is made from. Faults are worded last, from what `redact` leaves."""
    shown = redact(in_order_of_damage(judged), rules, private)
    return with_status(shown, judge_faults(shown, rules))


def _find_sensitive(comparison: Comparison, result: Result, sample: BySide[pl.DataFrame]) -> Sensitivity:
    wrong = {name: evidence.wrong for name, evidence in comparison.evidence.items()} if comparison.key else None
    return find_sensitive(comparison, result.features, sample.serving, sample.offline, wrong)


def _sampling(comparison: Comparison) -> Sampling | None:
    if comparison.share == 1:
        return None
    by = list(comparison.sampler.by)
    requests = comparison.engine.count(f"(select distinct * from {comparison.serving.matched.select(by)} t)")
    smallest = 1 - 0.05 ** (1 / max(requests, 1))
    return Sampling(share=comparison.share, by=by, requests=requests, smallest_detectable_rate=smallest)
