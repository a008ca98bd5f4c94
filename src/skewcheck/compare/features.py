"""Each feature's figures, examples and charts, from what a comparer found."""

from collections.abc import Mapping

import numpy as np
import polars as pl

from skewcheck.compare.arrays import counted, median
from skewcheck.compare.charts import histogram, scatter, spread_over
from skewcheck.compare.comparer import Clean, Skewed
from skewcheck.compare.comparison import Comparison
from skewcheck.compare.distances import distances, no_distance
from skewcheck.compare.sample import as_numbers
from skewcheck.compare.tally import Tally
from skewcheck.join.rows import REQUEST
from skewcheck.result.base import as_value
from skewcheck.result.feature import Distribution, Errors, FeatureResult, PairCount, Subset, ValueCount
from skewcheck.stats.clusters import effective_sample_size
from skewcheck.stats.intervals import wilson_interval

COMMONEST_VALUES, COMMONEST_PAIRS = 5, 8
SKEWED_BINS, CLEAN_BINS, CLEAN_CHART_ROWS = 24, 12, 1000


def describe_clean(comparison: Comparison, clean: Mapping[str, Clean]) -> dict[str, FeatureResult]:
    sample, rows, features = comparison.sample, comparison.matched_rows, {}
    # With no mismatch to show how faults cluster, take the worst case: whole requests.
    interval = wilson_interval(0, sample.serving[REQUEST].head(sample.uniform).n_unique() * rows / sample.uniform)
    charted = sample.offline[spread_over(np.arange(sample.uniform), CLEAN_CHART_ROWS)]
    for name, found in clean.items():
        feature = features[name] = comparison.new_feature(name)
        feature.compared, feature.rate, feature.interval = rows, 0.0, interval
        feature.distribution = no_distance(comparison.offline.unique.types[name], found.missing / rows)
        values = charted.get_column(name)
        feature.histogram = histogram(values, values, CLEAN_BINS)
    return features


def describe_skewed(comparison: Comparison, name: str, found: Skewed) -> FeatureResult:
    """Returns the counts and distances. The examples and charts need the finished sample: see `illustrate`."""
    feature, type_ = comparison.new_feature(name), comparison.offline.unique.types[name]
    feature.compared = comparison.matched_rows
    counts, cells = found.counts, found.cells
    feature.mismatches, feature.rate = counts.mismatches, counts.mismatches / feature.compared
    feature.missing_in_serving, feature.missing_in_offline = (
        counts.missing_in_serving,
        counts.missing_in_offline,
    )
    feature.interval = wilson_interval(
        feature.rate, effective_sample_size(feature.rate, feature.compared, found.clusters)
    )
    weight = counts.mismatches / max(cells.height, 1)
    shared, offline = found.matching, Tally.of(cells["offline"], weight)
    if type_.nested:
        feature.distribution = Distribution()
    else:
        feature.distribution = distances(type_, offline, Tally.of(cells["serving"], weight), shared)
        feature.errors = _errors(cells) if type_.ordered else None
        _commonest(feature, cells, weight, with_pairs=type_.kind not in ("number", "time"))
    feature.distribution.missing_rate_serving = (counts.both_missing + counts.missing_in_serving) / feature.compared
    feature.distribution.missing_rate_offline = (counts.both_missing + counts.missing_in_offline) / feature.compared

    if found.positive_rows:
        feature.subsets.append(Subset(kind="positive_label", mismatches=counts.positive, rows=found.positive_rows))
    # Counting by value is slow, and tells nothing more of a feature that is over its budget.
    if feature.rate <= comparison.rules.for_column(name).max_mismatch_rate:
        feature.subsets += _informative_rows(shared, offline)
    return feature


def illustrate(comparison: Comparison, result: FeatureResult) -> None:
    """Add the examples, charts and SQL to a feature that differs."""
    sample, rules, name = comparison.sample, comparison.rules, result.name
    evidence = comparison.evidence[name]
    offline, serving = sample.offline.get_column(name), sample.serving.get_column(name)
    result.examples = sample.examples(name, spread_over(evidence.wrong, rules.examples), comparison.shown_key)
    result.histogram = histogram(offline.head(sample.uniform), serving.head(sample.uniform), SKEWED_BINS)
    if comparison.offline.unique.types[name].ordered:
        result.scatter = scatter(offline, serving, evidence.wrong, np.flatnonzero(~evidence.differs))
    note = f" -- with the {result.within_lag:,} that max_lag excuses" if result.within_lag else ""
    pairs = comparison.pairs([name], by_hash=False)
    result.sql = f"select count(*) as mismatches{note}\nfrom {pairs}\nwhere (not {comparison.same(name)});"


def _errors(cells: pl.DataFrame) -> Errors | None:
    serving, offline = cells["serving"], cells["offline"]
    with np.errstate(invalid="ignore", over="ignore"):
        if serving.dtype.is_float():
            errors = as_numbers(serving) - as_numbers(offline)
        else:
            whole = serving.to_physical().cast(pl.Int128) - offline.to_physical().cast(pl.Int128)
            errors = as_numbers(whole) / (1e6 if serving.dtype.is_temporal() else 1)
        errors = errors[np.isfinite(errors)]
        if not len(errors):
            return None
        sizes = np.abs(errors)
        return Errors(
            # In order, so that the last digit does not depend on that of the rows.
            mean=float(np.sort(errors / len(errors)).sum()),
            median_absolute=median(sizes),
            largest_absolute=float(sizes.max()),
            share_higher=float((errors > 0).mean()),
        )


def _commonest(feature: FeatureResult, cells: pl.DataFrame, weight: float, with_pairs: bool) -> None:
    def top(counts: pl.LazyFrame, names: list[str], most: int) -> pl.LazyFrame:
        return counts.sort(["len", *names], descending=[True, *[False] * len(names)]).head(most)

    if with_pairs:
        counts = cells.group_by("offline", "serving").len().lazy()
        pairs = top(counts, ["offline", "serving"], COMMONEST_PAIRS).collect(engine="in-memory")
        feature.wrong_pairs = [
            PairCount(offline=as_value(offline), serving=as_value(serving), count=round(count * weight))
            for offline, serving, count in pairs.iter_rows()
        ]
        counts = counts.group_by("serving").agg(pl.sum("len"))
    else:
        counts = _commonest_numbers(cells["serving"]).lazy()
    feature.wrong_values = [
        ValueCount(value=as_value(value), count=round(count * weight))
        for value, count in top(counts, ["serving"], COMMONEST_VALUES).collect(engine="in-memory").iter_rows()
    ]


def _commonest_numbers(serving: pl.Series) -> pl.DataFrame:
    """Nearly all are different, so sorting them is much faster than hashing."""
    values, counts = counted(serving.drop_nulls().to_physical().to_numpy())
    most = np.argsort(-counts, kind="stable")[:COMMONEST_VALUES]
    missing = [None] * serving.has_nulls()
    return pl.DataFrame(
        {
            "serving": [*values[most].tolist(), *missing],
            "len": [*counts[most].tolist(), *[serving.null_count()] * len(missing)],
        },
        {"serving": serving.dtype, "len": pl.Int64},
    )


def _informative_rows(shared: Tally, wrong: Tally) -> list[Subset]:
    """A rare flag that serving never sets is wrong on few rows, but on all that tell the model anything."""
    counts = (
        pl.concat([shared.frame().with_columns(wrong=0.0), wrong.frame().with_columns(wrong="rows")])
        .group_by("value")
        .sum()
    )
    if counts.is_empty():
        return []
    commonest, present = counts.top_k(1, by=["rows", "value"]).row(0, named=True), shared.present + wrong.present
    found = [
        Subset(kind="uncommon_offline", mismatches=wrong.present - commonest["wrong"], rows=present - commonest["rows"])
    ]
    # A flag that is null unless set has only one value, so the test above finds no uncommon ones.
    if shared.missing + wrong.missing > commonest["rows"]:
        found.append(Subset(kind="present_offline", mismatches=wrong.present, rows=present))
    return found
