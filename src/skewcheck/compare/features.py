"""Comparing every feature of paired rows: read it directly, or clear it by checksum, or else fetch or join it."""

from collections.abc import Callable, Sequence
from functools import partial

import numpy as np
import polars as pl

from skewcheck.compare.charts import histogram, scatter, spread_over
from skewcheck.compare.checksums import Checksums
from skewcheck.compare.comparison import Comparison
from skewcheck.compare.direct import Columns, Whole, read_features
from skewcheck.compare.distances import no_distance
from skewcheck.compare.drawing import add_requests, draw_sample
from skewcheck.compare.held import Held
from skewcheck.compare.joined import Joined, batches
from skewcheck.compare.mismatches import Mismatches, describe_mismatches
from skewcheck.compare.rows import REQUEST, ROW, UNIT
from skewcheck.compare.same import Tolerance
from skewcheck.compare.sample import Evidence, distinct
from skewcheck.compare.verdict import judge_limits
from skewcheck.engine.dialect import last_in_share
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


def first_pass(
    comparison: Comparison, names: Sequence[str], take: Callable[[str, Whole, Whole], None] | None = None
) -> dict[str, int]:
    """Draw the sample and fix what counts as a mismatch. Returns the features that the engine's checksums clear.

    `take` is given each feature that is read directly, which the engine is then spared.
    """
    rules, checksums = {name: comparison.rules.for_column(name) for name in names}, Checksums(comparison, names)
    lagging = [name for name in names if rules[name].max_lag]

    def visit(serving: Whole, offline: Whole) -> None:
        name = offline.values.name
        comparison.tolerances[name] = Tolerance.of(rules[name], offline.sampled)
        if take:
            take(name, serving, offline)

    def read_directly(places: np.ndarray) -> list[Columns]:
        if len(sides := list(filter(None, comparison.direct))) < 2:
            return [{}, {}]
        return read_features(comparison.engine, sides, [name for name in names if name not in lagging], places, visit)

    sums = draw_sample(comparison, names, read_directly, checksums.aggregates)
    for name in rules.keys() - comparison.tolerances.keys():
        comparison.tolerances[name] = Tolerance.of(rules[name], comparison.sample.offline.get_column(name))
    clean = checksums.cleared(*sums)
    if lagging := [name for name in lagging if name not in clean]:
        from skewcheck.compare.allowed_lag import excuse_lag

        excuse_lag(comparison, lagging)
    return clean


def compare_features(comparison: Comparison, progress: Callable[[str], None]) -> list[FeatureResult]:
    names, rules = comparison.columns.features, comparison.rules
    results = {name: new_result(comparison, name) for name in names}
    for result in results.values():
        result.compared = comparison.matched_rows
    # The rows where each clean feature is missing, and where and when each skewed one mismatches.
    clean, moments = dict[str, int](), dict[str, pl.DataFrame]()

    def note(name: str, found: Mismatches | int) -> None:
        if isinstance(found, int):
            clean[name] = found
        else:
            describe_mismatches(results[name], comparison.offline.unique.types[name], found)
            moments[name] = _moments(comparison, found.cells)

    progress(f"Checking {len(names):,} features")
    held = Held(comparison, comparison.lineup) if comparison.lineup else None
    take = (lambda name, *sides: note(name, held.compare_whole(name, *sides))) if held else None
    clean.update(first_pass(comparison, names, take))
    _compare_suspects(comparison, held, [n for n in names if n not in clean and n not in moments], note, progress)
    for name, excused in comparison.excused.items():
        results[name].within_lag = comparison.engine.count(excused)

    moments = {name: moments[name] for name in names if name in moments}
    _gather_evidence(comparison, moments)
    _describe_clean(comparison, [results[name] for name in clean], clean)
    for name in moments:
        _illustrate(comparison, results[name])
    for name, result in results.items():
        judge_limits(result, rules.for_column(name))
    return list(results.values())


def _compare_suspects(
    comparison: Comparison,
    held: Held | None,
    suspects: list[str],
    note: Callable[[str, Mismatches | int], None],
    progress: Callable[[str], None],
) -> None:
    """The features that checksums did not clear: in memory where they can be, else by a join in the engine."""

    def in_memory(held: Held, names: Sequence[str]) -> None:
        serving, offline = held.fetch(names)
        comparison.engine.each(lambda name: note(name, held.compare(name, serving[name], offline[name])), names)

    def in_engine(names: Sequence[str]) -> None:
        joined = Joined(comparison, names)
        comparison.engine.each(lambda name: note(name, joined.compare(name)), names)
        joined.drop()

    fetched = [name for name in suspects if held and held.can_fetch(name)]
    work: list[tuple[Callable[[Sequence[str]], None], Sequence[str]]] = []
    work += [(partial(in_memory, held), batch) for batch in batches(comparison, fetched) if held]
    work += [(in_engine, batch) for batch in batches(comparison, [n for n in suspects if n not in fetched])]
    done = 0
    for compare, batch in work:
        progress(f"Comparing {len(suspects):,} features row by row ({done:,} done)")
        compare(batch)
        done += len(batch)


def _moments(comparison: Comparison, cells: pl.DataFrame) -> pl.DataFrame:
    """Those in the sample, and as many more as there is room for."""
    units = cells[UNIT].to_numpy()
    last = np.partition(units, MOST_MOMENTS)[MOST_MOMENTS] if len(units) > MOST_MOMENTS else last_in_share(1)
    kept = units <= max(last, last_in_share(comparison.sample.share))
    return cells.drop("offline", "serving").filter(pl.Series(kept))


def _gather_evidence(comparison: Comparison, moments: dict[str, pl.DataFrame]) -> None:
    sample = comparison.sample
    units = {name: distinct(frame[UNIT].to_numpy())[0] for name, frame in moments.items()}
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
