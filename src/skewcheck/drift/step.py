"""Comparing two populations whose rows are not paired."""

from dataclasses import replace

import polars as pl

from skewcheck.common.text import listed, plural
from skewcheck.compare.charts import histogram
from skewcheck.compare.comparison import Comparison
from skewcheck.compare.distances import distances
from skewcheck.compare.features import CLEAN_BINS, SKEWED_BINS, new_result
from skewcheck.compare.tally import FEW_DISTINCT, MOST_VALUES, Tally, fetch_tally
from skewcheck.compare.verdict import fail, judge_limits
from skewcheck.drift.judge import Judge, Verdict
from skewcheck.drift.sample import UNREADABLE, draw_samples, summarised_sides, summary_of
from skewcheck.engine.types import INTEGER
from skewcheck.join.rows import ROW, Rows
from skewcheck.result.feature import Distribution, FeatureResult
from skewcheck.result.finding import Finding
from skewcheck.result.model import Population, PopulationShift, Result
from skewcheck.rules.features import is_glob, matches

POPULATION_ROWS = 8_000
_OF_VALUES = {"max_ks", "max_wasserstein", "max_psi", "max_js", "max_linf", "max_unseen_rate", "drift_test"}


def compare_unpaired(comparison: Comparison, result: Result) -> None:
    """With no key, distributions decide each feature's status."""
    judge = Judge(draw_samples(comparison), _asked_for(comparison))
    sides = summarised_sides(comparison)
    verdicts = {name: judge.verdict(name) for name in comparison.columns.features}

    def describe(name: str) -> FeatureResult | None:
        aside, rules = name in judge.set_aside, comparison.rules.for_column(name)
        if aside and not verdicts[name].drift.drifted and rules.max_missing_rate is None:
            return None
        feature = _judged(comparison, judge, name, verdicts[name], _whole_distribution(comparison, judge, sides, name))
        return None if aside and feature.status != "fail" else feature

    features = list(filter(None, comparison.engine.each(describe, verdicts)))
    result.features += features
    result.population = _population(judge)
    if not any(feature.status == "fail" for feature in features):
        if not features:
            result.findings.append(_only_identifiers(judge.set_aside))
        elif not any(verdicts[feature.name].testable for feature in features):
            result.findings.append(_too_few_rows(judge, features))
            for feature in features:
                feature.status = "error"


def compare_populations(comparison: Comparison, result: Result) -> None:
    """Where many rows are unmatched, warn of features that agree on pairs yet differ between the whole sides."""
    judge = Judge(draw_samples(comparison, POPULATION_ROWS), _asked_for(comparison))
    result.population = population = _population(judge)
    reasons = {}
    for name in filter(judge.may_differ, comparison.columns.features):
        if (verdict := judge.verdict(name)).drift.drifted:
            tallies = [_sampled_tally(judge, name, side) for side in range(2)]
            unreadable = [float(side.mean()) for side in judge.unreadable(name)]
            distribution = _distribution(judge, name, tallies, unreadable)
            population.shifts.append(PopulationShift(name=name, distribution=distribution, drift=verdict.drift))
            reasons[name] = verdict.reason
    population.shifts.sort(key=lambda shift: (-shift.drift.effect, shift.name))
    # A feature that already fails on pairs would be reported twice.
    failing = {feature.name for feature in result.features if feature.status == "fail"}
    if names := [shift.name for shift in population.shifts if shift.name not in failing]:
        result.findings.append(
            Finding(
                id="population/shift",
                status="warn",
                features=names,
                summary=f"Counting unmatched rows too, the two sides differ in {listed(names)}. "
                f"For {names[0]}, {reasons[names[0]]}.",
                advice="The model may be trained on other traffic than it serves. Check how each side is filtered.",
            )
        )


def _asked_for(comparison: Comparison) -> frozenset[str]:
    """Features that the rules name with a limit on their values."""
    entries = comparison.rules.features.items()
    named = [pattern for pattern, entry in entries if not is_glob(pattern) and entry.model_fields_set & _OF_VALUES]
    return frozenset(name for name in comparison.columns.features if any(matches(name, p) for p in named))


def _population(judge: Judge) -> Population:
    offline_rows, serving_rows = judge.samples.rows
    return Population(serving_rows=serving_rows, offline_rows=offline_rows, identifiers=judge.set_aside)


def _judged(comparison: Comparison, judge: Judge, name: str, verdict: Verdict, found: Distribution) -> FeatureResult:
    feature = new_result(comparison, name)
    feature.compared, feature.drift, feature.distribution = judge.samples.rows[1], verdict.drift, found
    if verdict.drift.drifted:
        fail(feature, verdict.reason)
    judge_limits(feature, comparison.rules.for_column(name))
    if feature.status == "pass" and verdict.lumpy:
        feature.status, feature.reason = "warn", f"{verdict.reason}, though a few busy users could explain that"
    if feature.status == "pass" and not verdict.testable:
        feature.status, feature.reason = "warn", "it has too few independent values for any shift to be seen"
    if not judge.samples.types[name].nested and name not in judge.set_aside:
        offline, serving = (comparison.typed(side.to_frame()).to_series() for side in judge.samples.cells(name))
        feature.histogram = histogram(offline, serving, SKEWED_BINS if feature.status == "fail" else CLEAN_BINS)
    return feature


def _sampled_tally(judge: Judge, name: str, side: int) -> Tally:
    cells = judge.samples.frames[side].get_column(name)
    if judge.samples.types[name].kind == "time":
        cells = cells.cast(pl.Datetime("us", "UTC"))
    return Tally.of(cells, judge.samples.rows[side] / len(cells))


def _whole_distribution(comparison: Comparison, judge: Judge, sides: list[Rows], name: str) -> Distribution:
    engine, samples = comparison.engine, judge.samples
    tallies, unreadable, flag = [], [], summary_of(name, UNREADABLE)
    for side, (rows, size, frame) in enumerate(zip(sides, samples.rows, samples.frames, strict=True)):
        if frame.height == size:
            tallies.append(_sampled_tally(judge, name, side))
            unreadable.append(float(judge.unreadable(name)[side].mean()))
            continue
        relation = rows.select([name, ROW] if size > MOST_VALUES else [name])
        varied = frame.get_column(name).n_unique() >= FEW_DISTINCT
        tallies.append(fetch_tally(engine, relation, engine.dialect.quote(name), rows.types[name], size, varied))
        odd = rows.where(engine.dialect.quote(flag), [flag])
        unreadable.append(engine.count(odd.select([flag])) / size if flag in rows.types else 0.0)
    return _distribution(judge, name, tallies, unreadable)


def _distribution(judge: Judge, name: str, tallies: list[Tally], unreadable: list[float]) -> Distribution:
    """`unreadable` is each side's share of text that the tallies count as missing."""
    if name in judge.as_float32:
        tallies = [replace(tally, values=tally.values.cast(pl.Float32)) for tally in tallies]
    type_ = judge.samples.types[name]
    found = distances(INTEGER if type_.nested else type_, *tallies)
    if any(unreadable):
        found.missing_rate_offline = max((found.missing_rate_offline or 0) - unreadable[0], 0)
        found.missing_rate_serving = max((found.missing_rate_serving or 0) - unreadable[1], 0)
        found.unseen_rate = (found.unseen_rate or 0) + unreadable[1]
    return found


def _only_identifiers(names: list[str]) -> Finding:
    return Finding(
        id="run/no-features",
        status="error",
        summary=f"The sides share only identifiers and times ({listed(names)}), so nothing was compared.",
        advice="Pass --key to pair the rows. To compare such a column's distribution, name it under `features` "
        "with a limit such as `max_psi`.",
    )


def _too_few_rows(judge: Judge, features: list[FeatureResult]) -> Finding:
    offline, serving = judge.samples.rows
    worth = round(max(feature.drift.effective_rows or 0 for feature in features if feature.drift))
    repeats = (
        f", which repeat so much that they are worth about {worth:,}" if worth < 0.8 * min(offline, serving) else ""
    )
    return Finding(
        id="run/too-few-rows",
        status="error",
        summary=f"No shift could be told from chance with {plural(serving, 'serving row')} and "
        f"{plural(offline, 'offline row')}{repeats}, so nothing was decided.",
        advice="Check more rows, from more users, or pass --key to compare the rows one by one.",
    )
