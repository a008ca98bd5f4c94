"""Comparing every feature of paired rows: read it directly, or clear it by checksum, or else fetch or join it."""

from collections.abc import Callable, Sequence
from functools import partial

import numpy as np
import polars as pl

from skewcheck.compare.arrays import unique
from skewcheck.compare.charts import histogram, scatter, spread_over
from skewcheck.compare.checksums import Checksums
from skewcheck.compare.comparison import Comparison
from skewcheck.compare.direct import Whole, read_features
from skewcheck.compare.distances import no_distance
from skewcheck.compare.drawing import add_requests, draw_sample
from skewcheck.compare.in_engine import EngineComparer, batches
from skewcheck.compare.in_memory import InMemoryComparer
from skewcheck.compare.mismatches import Mismatches, describe_mismatches
from skewcheck.compare.same import Tolerance
from skewcheck.compare.sample import Evidence
from skewcheck.engine.dialect import last_in_share
from skewcheck.join.joined import Joined
from skewcheck.join.rows import REQUEST, ROW, UNIT
from skewcheck.result.feature import FeatureResult
from skewcheck.stats.intervals import wilson_interval

MOST_MOMENTS = 20_000
# A feature with mismatches in fewer of the sample's requests than this has more requests fetched for it.
ENOUGH_REQUESTS = 150
SKEWED_BINS, CLEAN_BINS, CLEAN_CHART_ROWS = 24, 12, 1000


def new_result(comparison: Joined, name: str) -> FeatureResult:
    """A passing result, for the comparison to fill in."""
    rules, type_ = comparison.rules.for_column(name), comparison.offline.unique.types.get(name)
    return FeatureResult(
        name=name,
        status="pass",
        type=type_ and type_.kind,
        budget=rules.max_mismatch_rate,
        sensitive=rules.sensitive,
    )


def first_pass(
    comparison: Comparison, names: Sequence[str], take: Callable[[Whole, Whole], None] | None = None
) -> dict[str, int]:
    """Draw the sample and fix what counts as a mismatch. Returns the features that the engine's checksums clear.

    `take` is given each feature that can be read directly, which the engine is then spared.
    """
    rules, checksums = {name: comparison.rules.for_column(name) for name in names}, Checksums(comparison, names)
    lagging, sides = [name for name in names if rules[name].max_lag], list(filter(None, comparison.direct))

    def set_tolerance(offline: pl.Series) -> None:
        comparison.tolerances[offline.name] = Tolerance.of(rules[offline.name], offline)

    def visit(serving: Whole, offline: Whole) -> None:
        set_tolerance(offline.sampled)
        if take:
            take(serving, offline)

    widths = {name: comparison.nested_bytes.get(name, 8) for name in names if name not in lagging}
    read = partial(read_features, comparison.engine, sides, widths, visit) if len(sides) == 2 else None
    sums = draw_sample(comparison, names, read, checksums.aggregates)
    for name in rules.keys() - comparison.tolerances.keys():
        set_tolerance(comparison.sample.offline.get_column(name))
    clean = checksums.cleared(*sums)
    if lagging := [name for name in lagging if name not in clean]:
        from skewcheck.compare.allowed_lag import excuse_lag

        excuse_lag(comparison, lagging)
    return clean


def compare_features(comparison: Comparison, progress: Callable[[str], None]) -> None:
    names, compared = comparison.columns.features, _Compared(comparison)
    progress(f"Checking {len(names):,} features")
    compared.clean.update(first_pass(comparison, names, compared.add_whole))
    suspects = [name for name in names if name not in compared.clean and name not in compared.moments]
    for batch in batches(comparison, suspects):
        progress(f"Comparing {len(suspects):,} features row by row ({suspects.index(batch[0]):,} done)")
        compared.add_suspects(batch)

    results, moments = compared.results, {name: compared.moments[name] for name in names if name in compared.moments}
    for name, excused in comparison.excused.items():
        results[name].within_lag = comparison.engine.count(excused)
    _gather_evidence(comparison, moments)
    _describe_clean(comparison, [results[name] for name in compared.clean], compared.clean)
    for name in moments:
        _illustrate(comparison, results[name])
    comparison.features.update(results)


class _Compared:
    """The features' results, filled in as each is compared."""

    def __init__(self, comparison: Comparison) -> None:
        self._comparison = comparison
        self._held = InMemoryComparer(comparison, comparison.index) if comparison.index else None
        self.results = {name: comparison.new_feature(name) for name in comparison.columns.features}
        for result in self.results.values():
            result.compared = comparison.matched_rows
        # On how many rows each clean feature is missing.
        self.clean: dict[str, int] = {}
        # Where and when each skewed one mismatches.
        self.moments: dict[str, pl.DataFrame] = {}

    def add_whole(self, serving: Whole, offline: Whole) -> None:
        assert self._held
        self._add(offline.values.name, self._held.compare_whole(serving, offline))

    def add_suspects(self, names: Sequence[str]) -> None:
        """In memory where they can be, else by a join in the engine."""
        held, each = self._held, self._comparison.engine.each
        fetched = list(filter(held.can_fetch, names)) if held else []
        if held and fetched:
            serving, offline = held.fetch(fetched)
            each(lambda name: self._add(name, held.compare(serving[name], offline[name])), fetched)
        if others := [name for name in names if name not in fetched]:
            joined = EngineComparer(self._comparison, others)
            each(lambda name: self._add(name, joined.compare(name)), others)
            joined.drop()

    def _add(self, name: str, found: Mismatches | int) -> None:
        if isinstance(found, int):
            self.clean[name] = found
        else:
            comparison = self._comparison
            type_, budget = comparison.offline.unique.types[name], comparison.rules.for_column(name).max_mismatch_rate
            self.results[name].subsets = describe_mismatches(self.results[name], type_, found, budget)
            self.moments[name] = _moments(self._comparison, found.cells)


def _moments(comparison: Comparison, cells: pl.DataFrame) -> pl.DataFrame:
    """Those in the sample, and as many more as there is room for."""
    units = cells[UNIT].to_numpy()
    last = np.partition(units, MOST_MOMENTS)[MOST_MOMENTS] if len(units) > MOST_MOMENTS else last_in_share(1)
    kept = units <= max(last, last_in_share(comparison.sample.share))
    return cells.drop("offline", "serving").filter(pl.Series(kept))


def _gather_evidence(comparison: Comparison, moments: dict[str, pl.DataFrame]) -> None:
    sample = comparison.sample
    units = {name: unique(frame[UNIT].to_numpy()) for name, frame in moments.items()}
    # For each feature, the highest unit whose mismatches are all in the sample.
    last = dict.fromkeys(moments, last_in_share(sample.share))
    seen = {name: int(found.searchsorted(last[name], "right")) for name, found in units.items()}
    if rare := [name for name in moments if seen[name] < min(ENOUGH_REQUESTS, len(units[name]))]:
        # As many rows again as the sample holds, shared among the features that need them.
        requests = sample.room * sample.serving[UNIT].n_unique() // sample.uniform
        each = max(1, min(2 * ENOUGH_REQUESTS, requests // len(rare)))
        if added := {name: units[name][seen[name] : each] for name in rare if seen[name] < each}:
            add_requests(comparison, pl.Series(np.concatenate(list(added.values()))))
            last |= {name: int(found[-1]) for name, found in added.items()}
    rows = sample.serving[ROW]
    for name, frame in moments.items():
        fair = frame[ROW].to_numpy()[frame[UNIT].to_numpy() <= last[name]]
        differs = rows.is_in(pl.Series(fair).implode()).to_numpy()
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
