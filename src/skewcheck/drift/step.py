"""Comparing the distributions of two sides whose rows are not paired."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

import polars as pl

from skewcheck.common.sides import BySide
from skewcheck.compare.charts import histogram
from skewcheck.compare.comparison import Comparison
from skewcheck.compare.direct import BYTES_PER_BATCH, Columns, largest_column
from skewcheck.compare.distances import distances
from skewcheck.compare.features import CLEAN_BINS, SKEWED_BINS
from skewcheck.compare.tally import MOST_VALUES, Tally, fetch_tally, is_varied
from skewcheck.drift.samples import UNREADABLE, Samples, draw_samples, summarised_sides, summary_of
from skewcheck.drift.two_sample import FeatureTallies, TwoSampleTests
from skewcheck.engine.types import INTEGER
from skewcheck.join.rows import OWN, ROW, Rows
from skewcheck.join.sizes import batched
from skewcheck.result.feature import Distribution, Drift, FeatureResult
from skewcheck.result.model import Population, PopulationShift
from skewcheck.rules.features import is_glob, matches

POPULATION_ROWS = 8_000
# With more rows than this, the engine counts values sooner than they are fetched.
_FEW_ROWS = 250_000
_LIMITS_ON_VALUES = {"max_ks", "max_wasserstein", "max_psi", "max_js", "max_linf", "max_unseen_rate", "drift_test"}


@dataclass(frozen=True)
class Distributions:
    """What a check with no key measured."""

    # Measured and not judged. An identifier or time is here only if it drifted or has a limit on missing values.
    features: Mapping[str, FeatureResult]
    population: Population
    # Each side's sampled rows, without lists and maps.
    sample: BySide[pl.DataFrame]


def measure_drift(comparison: Comparison) -> Distributions:
    """Returns each feature's distances and surest difference between the whole sides."""
    tests = TwoSampleTests(draw_samples(comparison), _with_limits(comparison))
    engine, samples, sides = comparison.engine, tests.samples, summarised_sides(comparison)

    def measure(name: str, held: BySide[Columns]) -> FeatureResult | None:
        is_set_aside = name in tests.set_aside
        has_limit = is_set_aside and comparison.rules.for_column(name).max_missing_rate is not None
        if is_set_aside and not (has_limit or tests.test(name, _sampled(samples, name)).drifted):
            return None
        distribution, drift = _measured(tests, name, _whole(comparison, samples, sides, name, held))
        if is_set_aside:
            distribution = Distribution(
                missing_rate_serving=distribution.missing_rate_serving,
                missing_rate_offline=distribution.missing_rate_offline,
            )
        feature = comparison.new_feature(name)
        feature.compared, feature.distribution, feature.drift = samples.rows.serving, distribution, drift
        if not (is_set_aside or samples.types[name].nested):
            serving, offline = _typed(samples, name)
            feature.histogram = histogram(offline, serving, SKEWED_BINS if drift.drifted else CLEAN_BINS)
        return feature

    def measure_together(names: list[str]) -> list[FeatureResult | None]:
        held = BySide(
            *(_held(comparison, *side, names) for side in zip(sides, samples.rows, samples.heights, strict=True))
        )
        return [measure(name, held) for name in names]

    sizes = {name: comparison.sizes.width(name) * max(samples.rows) for name in comparison.columns.features}
    groups = batched(sizes, min(BYTES_PER_BATCH, largest_column(engine) / 2))
    # A second thread helps only while the first waits for the engine.
    each = map if samples.heights == samples.rows else engine.each
    found = [feature for group in each(measure_together, groups) for feature in group]
    nested = {name for name, type_ in samples.types.items() if type_.nested}
    flat = samples.columns.map(lambda side: [c for n, c in side.items() if not (n in nested or n.startswith(OWN))])
    return Distributions(
        features={feature.name: feature for feature in found if feature},
        population=_population(tests, []),
        sample=flat.map(lambda columns: comparison.typed(pl.DataFrame(columns))),
    )


def measure_population(comparison: Comparison) -> Population:
    """Returns the features that differ between the whole sides, unmatched rows included, judging by a sample."""
    tests, shifts = TwoSampleTests(draw_samples(comparison, POPULATION_ROWS), _with_limits(comparison)), []
    for name in filter(tests.may_differ, comparison.columns.features):
        distribution, drift = _measured(tests, name, _sampled(tests.samples, name))
        if drift.drifted:
            shifts.append(PopulationShift(name=name, distribution=distribution, drift=drift))
    return _population(tests, sorted(shifts, key=lambda shift: (-shift.drift.effect, shift.name)))


def _with_limits(comparison: Comparison) -> frozenset[str]:
    """Returns the features that the rules name exactly, with a limit on their values."""
    entries = comparison.rules.features.items()
    named = [name for name, entry in entries if not is_glob(name) and entry.model_fields_set & _LIMITS_ON_VALUES]
    return frozenset(name for name in comparison.columns.features if any(matches(name, each) for each in named))


def _population(tests: TwoSampleTests, shifts: list[PopulationShift]) -> Population:
    rows = tests.samples.rows
    return Population(serving_rows=rows.serving, offline_rows=rows.offline, shifts=shifts, identifiers=tests.set_aside)


def _typed(samples: Samples, name: str) -> BySide[pl.Series]:
    cells = samples.cells(name)
    return cells.map(lambda side: side.cast(pl.Datetime("us", "UTC"))) if samples.types[name].kind == "time" else cells


def _sampled(samples: Samples, name: str) -> FeatureTallies:
    tallies = (
        Tally.of(cells, rows / len(cells)) for cells, rows in zip(_typed(samples, name), samples.rows, strict=True)
    )
    flags = samples.unreadable(name)
    return FeatureTallies(BySide(*tallies), flags.map(lambda side: float(side.mean())) if flags else BySide(0.0, 0.0))


def _held(comparison: Comparison, rows: Rows, size: int, sampled: int, names: list[str]) -> Columns:
    """Returns several small columns, whole. Planning a query for each would take longer than reading it."""
    if len(names) == 1 or not sampled < size <= min(_FEW_ROWS, MOST_VALUES):
        return {}
    return comparison.typed(comparison.engine.fetch(f"select * from {rows.select(names)} t")).to_dict()


def _whole(
    comparison: Comparison, samples: Samples, sides: BySide[Rows], name: str, held: BySide[Columns]
) -> FeatureTallies:
    """Returns counts from the engine, for each side that is larger than its sample."""
    engine, sampled, flag = comparison.engine, _sampled(samples, name), summary_of(name, UNREADABLE)
    tallies, unreadable = list(sampled.tallies), list(sampled.unreadable)
    for side, (rows, size, cells) in enumerate(zip(sides, samples.rows, samples.cells(name), strict=True)):
        if len(cells) < size:
            # A nested value is fetched as its length.
            most = comparison.sizes.values(ROW if samples.types[name].nested else name, MOST_VALUES)
            relation = rows.select([name, ROW] if size > most else [name])
            varied, column = is_varied(cells), engine.dialect.quote(name)
            if name in held[side]:
                tallies[side] = Tally.of(held[side][name])
            else:
                tallies[side] = fetch_tally(engine, relation, column, rows.types[name], size, varied, most)
            if flag in rows.types:
                unreadable[side] = engine.count(rows.where(engine.dialect.quote(flag), [flag]).select([flag])) / size
    return FeatureTallies(BySide(*tallies), BySide(*unreadable))


def _measured(tests: TwoSampleTests, name: str, counts: FeatureTallies) -> tuple[Distribution, Drift]:
    tallies, type_ = counts.tallies, tests.samples.types[name]
    if snapping := tests.snappings.get(name):
        tallies = tallies.map(lambda tally: replace(tally, values=snapping.apply(tally.values)))
    found = distances(INTEGER if type_.nested else type_, tallies.offline, tallies.serving)
    if any(counts.unreadable):
        found.missing_rate_serving = max((found.missing_rate_serving or 0) - counts.unreadable.serving, 0)
        found.missing_rate_offline = max((found.missing_rate_offline or 0) - counts.unreadable.offline, 0)
        found.unseen_rate = (found.unseen_rate or 0) + counts.unreadable.serving
    return found, tests.test(name, replace(counts, tallies=tallies), found)
