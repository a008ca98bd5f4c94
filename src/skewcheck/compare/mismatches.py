"""What a feature's mismatching cells show."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import polars as pl

from skewcheck.compare.arrays import counted, median
from skewcheck.compare.comparison import Comparison
from skewcheck.compare.distances import distances
from skewcheck.compare.sample import as_numbers
from skewcheck.compare.tally import Tally
from skewcheck.engine.types import DataType
from skewcheck.join.rows import OWN, REQUEST
from skewcheck.result.base import as_value
from skewcheck.result.feature import Distribution, Errors, FeatureResult, PairCount, Subset, ValueCount
from skewcheck.stats.clusters import ClusterSums, effective_sample_size
from skewcheck.stats.intervals import wilson_interval

COMMONEST_VALUES, COMMONEST_PAIRS = 5, 8
TIME, POSITIVE = f"{OWN}time", f"{OWN}positive"


class Counts(NamedTuple):
    mismatches: int
    missing_in_serving: int
    missing_in_offline: int
    both_missing: int
    # Mismatches among the rows with a positive label.
    positive: int


class Mismatches(NamedTuple):
    """What comparing one feature found, in memory or in the engine."""

    counts: Counts
    positive_rows: int
    # `offline` and `serving` with `UNIT`, `ROW` and any `time`: all of them, or a bounded share.
    cells: pl.DataFrame
    # The offline values of the other rows.
    matching: Tally
    clusters: list[ClusterSums]


def context_of(comparison: Comparison) -> dict[str, tuple[str, Callable[[str], str]]]:
    """What else is needed of each row, as an alias with its column and the SQL to make of it.

    These are `TIME`, `POSITIVE`, and a hash of each entity.
    """
    rules, types = comparison.rules, {**comparison.offline.unique.types, **comparison.serving.unique.types}
    context: dict[str, tuple[str, Callable[[str], str]]] = {
        f"{OWN}entity_{index}": (name, comparison.engine.dialect.hash)
        for index, name in enumerate(rules.entities)
        if [name] != comparison.request
    }
    if rules.time:
        context[TIME] = (rules.time, str)
    label = rules.impact.label if rules.impact and rules.impact.task != "regression" else None
    if label and label in types and not types[label].nested:
        context[POSITIVE] = (label, "try_cast({} as double) > 0".format)
    return context


def clustered_by(comparison: Comparison) -> list[str]:
    """`REQUEST` where one has several rows, and the alias of each entity in `context_of`."""
    entities = [alias for alias in context_of(comparison) if alias not in (TIME, POSITIVE)]
    return [REQUEST] * (comparison.request != comparison.key) + entities


def describe_mismatches(feature: FeatureResult, type_: DataType, found: Mismatches, budget: float) -> list[Subset]:
    """Fill in the counts and distances of a feature that has mismatches. Returns its counts in each subset."""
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

    subsets = (
        [Subset(kind="positive_label", mismatches=counts.positive, rows=found.positive_rows)]
        if found.positive_rows
        else []
    )
    # Counting by value is slow, and tells nothing more of a feature that is over its budget.
    return subsets + (_informative_rows(shared, offline) if feature.rate <= budget else [])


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
