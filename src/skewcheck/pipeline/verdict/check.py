"""From a run's measurements to its result: each part is judged by the module of its name."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

from skewcheck.common.text import digest
from skewcheck.nightly.recency import Recalled
from skewcheck.pipeline.skew import Skew
from skewcheck.pipeline.verdict.accepted import judge_costs
from skewcheck.pipeline.verdict.drift import drift_objections, judge_population
from skewcheck.pipeline.verdict.features import judge_feature
from skewcheck.pipeline.verdict.join import judge_join
from skewcheck.pipeline.verdict.run import judge_inputs, judge_recency
from skewcheck.result.feature import Subset
from skewcheck.result.finding import Finding
from skewcheck.result.model import Input, Result
from skewcheck.rules.model import Rules

if TYPE_CHECKING:
    from skewcheck.experiment.step import ExperimentMeasurements
    from skewcheck.health.step import HealthMeasurements
    from skewcheck.impact.step import ImpactMeasurements


def judge_skew(
    blank: Result, skew: Skew, recalled: Recalled, subsets: Mapping[str, Sequence[Subset]], inputs: Sequence[Input]
) -> Result:
    """Returns the result with the join and every feature judged. `subsets` and `inputs` come with a table of labels."""
    comparison, private, run = skew.comparison, skew.private, blank.run
    features = [
        judge_feature(
            feature.model_copy(update={"subsets": [*feature.subsets, *subsets.get(feature.name, ())]}),
            private,
            drift_objections(feature),
        )
        for feature in skew.features
    ]
    join, findings = judge_join(comparison, private) if comparison.key else (None, [])
    findings = [*judge_inputs(skew), *judge_recency(skew.recency, run.date, recalled.logs), *findings]
    if skew.population and not any(finding.status == "error" for finding in findings):
        findings += judge_population(skew.population, features, comparison.rules)
    queries = [feature.sql for feature in features if feature.sql]
    details = {
        "inputs": [*comparison.inputs, *inputs],
        "sample": skew.sampling,
        "log_digests": list(skew.recency.digests),
        "segment_shares": skew.segment_shares,
        "accepted_digest": digest(skew.acceptance.accepted.model_dump_json()) if skew.acceptance else None,
        "sql": comparison.engine.script(queries) if queries else None,
    }
    return _with(
        blank,
        findings,
        run=run.model_copy(update=details),
        join=join,
        replay=comparison.replay,
        features=features,
        faults=skew.diagnosis.faults,
        accepted=skew.acceptance.faults if skew.acceptance else [],
        edit_search=skew.diagnosis.edit_search,
        together=skew.diagnosis.together,
        population=skew.population,
    )


def judge_check(
    blank: Result,
    rules: Rules,
    recalled: Recalled,
    skew: Skew,
    impact: "ImpactMeasurements | None",
    health: "HealthMeasurements | None",
    experiment: "ExperimentMeasurements | None",
) -> Result:
    """Returns the result with every part judged. It is not yet redacted, and its faults have no findings yet."""
    inputs = [found for part in (impact, experiment) if part for found in part.inputs]
    result = judge_skew(blank, skew, recalled, impact.subsets if impact else {}, inputs)
    if impact:
        result = _with_costs(result, skew, impact, rules)
        result = judge_costs(result, skew.acceptance.accepted) if skew.acceptance else result
    if health:
        from skewcheck.pipeline.verdict.health import judge_health

        judged, findings = judge_health(health, result.features, rules)
        result = _with(result, findings, health=judged)
    if experiment and rules.experiment:
        from skewcheck.pipeline.verdict.experiment import judge_experiment

        variants, findings = judge_experiment(experiment, result.features, result.impact, rules.experiment)
        result = _with(result, findings, experiment=variants)
    return result


def _with_costs(result: Result, skew: Skew, measured: "ImpactMeasurements", rules: Rules) -> Result:
    from skewcheck.pipeline.verdict.impact import judge_impact, judge_score

    impact, findings = judge_impact(measured, rules, skew.private)
    costs = {frozenset(player.features): measured.players.get(player.name) for player in skew.players}
    features = [
        feature.model_copy(update={"impact": measured.features.get(feature.name)}) for feature in result.features
    ]
    faults = [fault.model_copy(update={"impact": costs.get(frozenset(fault.features))}) for fault in result.faults]
    scores, score_faults = judge_score(measured)
    return _with(result, findings, impact=impact, features=[*features, *scores], faults=[*faults, *score_faults])


def _with(result: Result, findings: Sequence[Finding], **parts: object) -> Result:
    return result.model_copy(update={"findings": [*result.findings, *findings], **parts})
