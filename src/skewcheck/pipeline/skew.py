"""The steps that a check and the gate share: from the two sources to each feature's measurements and the faults."""

import datetime as dt
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache, partial
from typing import TYPE_CHECKING

import polars as pl

from skewcheck.common.progress import Progress
from skewcheck.common.sides import BySide
from skewcheck.compare.comparison import Comparison
from skewcheck.compare.step import compare
from skewcheck.diagnose.context import Labels
from skewcheck.diagnose.step import Diagnosis, diagnose
from skewcheck.engine.base import Engine
from skewcheck.join.columns import ModelInputs
from skewcheck.join.step import join
from skewcheck.nightly.recency import Recalled, Recency, measure_recency
from skewcheck.nightly.segments import SegmentShares, measure_segments
from skewcheck.pipeline.privacy.taint import find_sensitive
from skewcheck.result.feature import FeatureResult
from skewcheck.result.finding import parse_id
from skewcheck.result.model import Population, Sampling
from skewcheck.rules.accepted import load_accepted
from skewcheck.rules.model import Rules
from skewcheck.rules.sensitivity import Sensitivity

if TYPE_CHECKING:
    from skewcheck.accepted.step import Acceptance
    from skewcheck.impact.attribution import Player

# With more of a side's rows unmatched than this, the matched ones may not speak for it.
MANY_UNMATCHED = 0.05


@dataclass(frozen=True)
class Skew:
    """What was measured on the two sides. Nothing in it has a status yet."""

    comparison: Comparison
    features: Sequence[FeatureResult]
    diagnosis: Diagnosis
    population: Population | None
    recency: Recency
    segment_shares: SegmentShares
    sampling: Sampling | None
    acceptance: "Acceptance | None"

    @property
    def private(self) -> Sensitivity:
        return self.diagnosis.private

    @property
    def has_values(self) -> bool:
        return _has_values(self.comparison, self.features)

    @property
    def players(self) -> "list[Player]":
        """The faults that are not simply one feature, to be priced as wholes. Those of the same features are one."""
        from skewcheck.impact.attribution import Player

        names = {frozenset(fault.features): fault for fault in reversed(self.diagnosis.faults)}
        faults_in = Counter(name for features in names for name in features)
        return [
            Player(parse_id(fault.id)[1], fault.features)
            for fault in reversed(names.values())
            if len(fault.features) > 1 or faults_in[fault.root] > 1
        ]


def measure_skew(
    engine: Engine,
    rules: Rules,
    model_inputs: ModelInputs,
    recalled: Recalled,
    now: dt.datetime,
    progress: Progress,
    reruns: bool = True,
) -> Skew:
    """Unless `reruns`, the diagnosis does not run the user's SQL again."""
    accepted = load_accepted(rules.accepted) if rules.accepted else None
    progress("Pairing rows")
    joined = join(engine, rules, model_inputs, recalled.features, progress)
    comparison = compare(joined, progress)
    features, sample, population = _measure_features(comparison, progress)
    private = find_sensitive(comparison, features, sample)
    progress("Looking for causes")
    labels = label_reader(comparison, rules, now)
    explain = partial(diagnose, private=private, labels=labels, progress=progress)
    if accepted:
        from skewcheck.accepted.step import diagnose_beyond

        diagnosis, acceptance = diagnose_beyond(accepted, comparison, features, private, labels, explain)
    else:
        diagnosis, acceptance = explain(comparison, features, usual=() if reruns else comparison.features), None
    features = _with_drift_tests(comparison, diagnosis, progress)
    recency, shares = measure_recency(joined, rules, sample.serving, now), measure_segments(comparison)
    return Skew(comparison, features, diagnosis, population, recency, shares, _sampling(comparison), acceptance)


def _measure_features(
    comparison: Comparison, progress: Progress
) -> tuple[list[FeatureResult], BySide[pl.DataFrame], Population | None]:
    """Returns the features, a sample of each side, and where the pairs say too little, the two whole populations."""
    features, sample = list(comparison.features.values()), BySide(comparison.sample.serving, comparison.sample.offline)
    if not comparison.key and comparison.columns.features:
        from skewcheck.drift.step import measure_drift

        progress("Comparing distributions")
        unpaired = measure_drift(comparison)
        return [*features, *unpaired.features.values()], unpaired.sample, unpaired.population
    is_partial = any(side.counts.unmatched > MANY_UNMATCHED * side.counts.rows for side in comparison.sides)
    if is_partial and _has_values(comparison, features):
        from skewcheck.drift.step import measure_population

        progress("Comparing the whole populations")
        return features, sample, measure_population(comparison)
    return features, sample, None


def _has_values(comparison: Comparison, features: Sequence[FeatureResult]) -> bool:
    """Returns whether any value was compared. An entity's id is the same whatever the pipelines do."""
    return any(feature.has_values and feature.name not in comparison.rules.entities for feature in features)


def label_reader(comparison: Comparison, rules: Rules, now: dt.datetime) -> Labels | None:
    if not (rules.impact and rules.impact.label):
        return None
    from skewcheck.impact.labels import sample_labels

    return cache(partial(sample_labels, comparison, rules, now))


def _with_drift_tests(comparison: Comparison, diagnosis: Diagnosis, progress: Progress) -> list[FeatureResult]:
    is_asked = any(
        entry.drift_test or entry.drift_threshold is not None for entry in comparison.rules.features.values()
    )
    if not (is_asked and _has_values(comparison, diagnosis.features)):
        return diagnosis.features
    from skewcheck.drift.evidently_tests import run_drift_tests

    progress("Running Evidently's tests")
    return run_drift_tests(comparison, diagnosis.features, diagnosis.private)


def _sampling(comparison: Comparison) -> Sampling | None:
    if comparison.share == 1:
        return None
    by = list(comparison.sampler.by)
    requests = comparison.engine.count(f"(select distinct * from {comparison.serving.matched.select(by)} t)")
    smallest = 1 - 0.05 ** (1 / max(requests, 1))
    return Sampling(share=comparison.share, by=by, requests=requests, smallest_detectable_rate=smallest)
