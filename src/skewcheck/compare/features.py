"""Comparing every feature of paired rows: sample, clear by checksum, then join what is left."""

from collections.abc import Callable, Sequence

import numpy as np
import polars as pl

from skewcheck.compare.charts import histogram, scatter, spread_over
from skewcheck.compare.checksums import Checksums
from skewcheck.compare.comparison import Comparison
from skewcheck.compare.distances import no_distance
from skewcheck.compare.drawing import add_requests, draw_sample
from skewcheck.compare.joined import Joined, batches
from skewcheck.compare.mismatches import describe_mismatches
from skewcheck.compare.rows import REQUEST, ROW, UNIT
from skewcheck.compare.same import Tolerance
from skewcheck.compare.sample import Evidence
from skewcheck.compare.verdict import judge_limits
from skewcheck.engine.dialect import HASH_RANGE
from skewcheck.result.feature import FeatureResult
from skewcheck.stats import wilson_interval

MOST_MOMENTS = 20_000
# A feature with mismatches in fewer of the sample's requests than this has more requests fetched for it.
ENOUGH_REQUESTS = 150
SKEWED_BINS, CLEAN_BINS, CLEAN_CHART_ROWS = 24, 12, 1000


def new_result(comparison: Comparison, name: str) -> FeatureResult:
    """A passing result, for the comparison to fill in."""
    rules, type_ = comparison.rules.for_column(name), comparison.offline.unique.types.get(name)
    return FeatureResult(
        name=name,
        status="pass",
        type=type_ and type_.kind,
        budget=rules.max_mismatch_rate,
        sensitive=rules.sensitive,
    )


def first_pass(comparison: Comparison, names: Sequence[str]) -> dict[str, int]:
    """Draw the sample and fix what counts as a mismatch. Returns the features that checksums clear."""
    rules, checksums = comparison.rules, Checksums(comparison, names)
    comparison.sample, serving, offline = draw_sample(comparison, checksums.aggregates)
    for name in names:
        comparison.tolerances[name] = Tolerance.of(rules.for_column(name), comparison.sample.offline.get_column(name))
    clean = checksums.cleared(serving, offline)
    if lagging := [name for name in names if name not in clean and rules.for_column(name).max_lag]:
        from skewcheck.compare.allowed_lag import excuse_lag

        excuse_lag(comparison, lagging)
    return clean


def compare_features(comparison: Comparison, progress: Callable[[str], None]) -> list[FeatureResult]:
    names, rules = comparison.columns.features, comparison.rules
    progress(f"Checking {len(names):,} features")
    clean = first_pass(comparison, names)
    results = {name: new_result(comparison, name) for name in names}
    for name, result in results.items():
        result.compared = comparison.matched_rows
        result.within_lag = comparison.engine.count(comparison.excused[name]) if name in comparison.excused else 0

    suspects = [name for name in names if name not in clean]
    moments: dict[str, pl.DataFrame] = {}
    for batch in batches(comparison, suspects):
        progress(f"Comparing {len(suspects):,} features row by row ({suspects.index(batch[0]):,} done)")
        joined = Joined(comparison, batch)
        clean |= {name: counts.both_missing for name, counts in joined.counts.items() if not counts.mismatches}
        moments |= _measure(joined, [results[name] for name in batch if name not in clean])
        joined.drop()

    _gather_evidence(comparison, moments)
    _describe_clean(comparison, [results[name] for name in clean], clean)
    for name in moments:
        _illustrate(comparison, results[name])
    for name, result in results.items():
        judge_limits(result, rules.for_column(name))
    return list(results.values())


def _measure(joined: Joined, skewed: list[FeatureResult]) -> dict[str, pl.DataFrame]:
    """Fill in these results, and return where and when their mismatches are."""
    worth, sample = joined.effective_rows(), joined.comparison.sample
    in_sample = min(int(sample.share * HASH_RANGE), HASH_RANGE - 1)

    def measure(result: FeatureResult) -> tuple[str, pl.DataFrame]:
        cells = joined.mismatching_cells(result.name)
        describe_mismatches(result, joined, cells)
        result.interval = wilson_interval(result.mismatches / result.compared, worth[result.name])
        units = cells[UNIT].to_numpy()
        last = np.partition(units, MOST_MOMENTS)[MOST_MOMENTS] if len(units) > MOST_MOMENTS else HASH_RANGE - 1
        return result.name, cells.drop("offline", "serving").filter(units <= max(last, in_sample)).sort(UNIT, ROW)

    return dict(joined.engine.each(measure, skewed))


def _gather_evidence(comparison: Comparison, moments: dict[str, pl.DataFrame]) -> None:
    sample, room = comparison.sample, comparison.sample.room
    held = sample.serving[UNIT].unique()
    units = {name: frame[UNIT].unique(maintain_order=True) for name, frame in moments.items()}
    seen = {name: int(found.is_in(held.implode()).sum()) for name, found in units.items()}
    rare = [name for name in moments if seen[name] < min(ENOUGH_REQUESTS, len(units[name]))]
    if rare:
        # As many rows again as the sample holds, shared among the features that need them.
        each = max(1, min(2 * ENOUGH_REQUESTS, room * len(held) // sample.uniform // len(rare)))
        units |= {name: units[name].head(max(each, seen[name])) for name in rare}
        added = pl.concat(units[name].slice(seen[name]) for name in rare)
        if len(added):
            add_requests(comparison, added)
    rows = sample.serving[ROW]
    for name, frame in moments.items():
        fair = units[name] if name in rare else units[name].head(seen[name])
        differs = rows.is_in(frame.filter(frame[UNIT].is_in(fair.implode()))[ROW].implode()).to_numpy()
        comparison.evidence[name] = Evidence(np.flatnonzero(differs), differs[: sample.uniform], frame)


def _describe_clean(comparison: Comparison, results: list[FeatureResult], missing: dict[str, int]) -> None:
    sample, rows = comparison.sample, comparison.matched_rows
    # With no mismatch to show how faults cluster, take the worst case: whole requests.
    interval = wilson_interval(0, sample.serving[REQUEST].head(sample.uniform).n_unique() * rows / sample.uniform)
    charted = sample.offline[spread_over(np.arange(sample.uniform), CLEAN_CHART_ROWS)]
    for result in results:
        result.rate, result.interval = 0.0, interval
        result.distribution = no_distance(comparison.offline.unique.types[result.name], missing[result.name] / rows)
        values = charted.get_column(result.name)
        result.histogram = histogram(values, values, CLEAN_BINS)


def _illustrate(comparison: Comparison, result: FeatureResult) -> None:
    sample, rules, name = comparison.sample, comparison.rules, result.name
    evidence = comparison.evidence[name]
    offline, serving = sample.offline.get_column(name), sample.serving.get_column(name)
    result.examples = sample.examples(name, spread_over(evidence.wrong, rules.examples), comparison.shown_key)
    result.histogram = histogram(offline.head(sample.uniform), serving.head(sample.uniform), SKEWED_BINS)
    if comparison.offline.unique.types[name].ordered:
        result.scatter = scatter(offline, serving, evidence.wrong, np.flatnonzero(~evidence.differs))
    pairs = comparison.pairs([name, *[ROW] * (name in comparison.excused)], by_hash=False)
    result.sql = f"select count(*) as mismatches\nfrom {pairs}\nwhere {comparison.mismatch(name)};"
