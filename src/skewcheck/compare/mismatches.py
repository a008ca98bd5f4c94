"""What a feature's mismatching cells show."""

import numpy as np
import polars as pl

from skewcheck.compare.distances import distances
from skewcheck.compare.joined import Joined
from skewcheck.compare.sample import as_numbers, as_value
from skewcheck.compare.tally import Tally
from skewcheck.compare.verdict import CONCENTRATED_MISMATCHES, fail_if_concentrated, judge_rate
from skewcheck.result.feature import Distribution, Errors, FeatureResult, PairCount, ValueCount

COMMONEST_VALUES, COMMONEST_PAIRS = 5, 8


def describe_mismatches(feature: FeatureResult, joined: Joined, cells: pl.DataFrame) -> None:
    """Fill in the counts, distances and status of a feature that has mismatches."""
    counts, type_ = joined.counts[feature.name], joined.comparison.offline.unique.types[feature.name]
    feature.mismatches, feature.rate = counts.mismatches, counts.mismatches / feature.compared
    feature.missing_in_serving, feature.missing_in_offline = (
        counts.missing_in_serving,
        counts.missing_in_offline,
    )
    weight = counts.mismatches / max(cells.height, 1)
    shared, offline = joined.matching_tally(feature.name), Tally.of(cells["offline"], weight)
    if type_.nested:
        feature.distribution = Distribution()
    else:
        feature.distribution = distances(type_, offline, Tally.of(cells["serving"], weight), shared)
        feature.errors = _errors(cells) if type_.ordered else None
        _commonest(feature, cells, weight, with_pairs=type_.kind not in ("number", "time"))
    feature.distribution.missing_rate_serving = (counts.both_missing + counts.missing_in_serving) / feature.compared
    feature.distribution.missing_rate_offline = (counts.both_missing + counts.missing_in_offline) / feature.compared

    judge_rate(feature)
    fail_if_concentrated(feature, "the positive-label rows", counts.positive, joined.positive_rows)
    if feature.status != "fail" and counts.mismatches >= CONCENTRATED_MISMATCHES:
        _judge_informative_rows(feature, shared, offline)


def _errors(cells: pl.DataFrame) -> Errors | None:
    serving, offline = cells["serving"], cells["offline"]
    with np.errstate(invalid="ignore", over="ignore"):
        if serving.dtype.is_float():
            errors = as_numbers(serving) - as_numbers(offline)
        else:
            whole = serving.to_physical().cast(pl.Int128) - offline.to_physical().cast(pl.Int128)
            errors = as_numbers(whole) / (1e6 if serving.dtype.is_temporal() else 1)
        errors = np.sort(errors[np.isfinite(errors)])
        if not len(errors):
            return None
        sizes = np.sort(np.abs(errors))
        return Errors(
            mean=float((errors / len(errors)).sum()),
            median_absolute=float(sizes[(len(sizes) - 1) // 2] / 2 + sizes[len(sizes) // 2] / 2),
            largest_absolute=float(sizes[-1]),
            share_higher=float((errors > 0).mean()),
        )


def _commonest(feature: FeatureResult, cells: pl.DataFrame, weight: float, with_pairs: bool) -> None:
    def top(names: list[str], most: int) -> pl.DataFrame:
        counts = cells.lazy().group_by(names).len()
        return counts.sort(["len", *names], descending=[True, *[False] * len(names)]).head(most).collect()

    feature.wrong_values = [
        ValueCount(value=as_value(value), count=round(count * weight))
        for value, count in top(["serving"], COMMONEST_VALUES).iter_rows()
    ]
    if with_pairs:
        feature.wrong_pairs = [
            PairCount(offline=as_value(offline), serving=as_value(serving), count=round(count * weight))
            for offline, serving, count in top(["offline", "serving"], COMMONEST_PAIRS).iter_rows()
        ]


def _judge_informative_rows(feature: FeatureResult, shared: Tally, wrong: Tally) -> None:
    """A rare flag that serving never sets is wrong on few rows, but on all that tell the model anything."""
    counts = (
        pl.concat([shared.frame().with_columns(wrong=0.0), wrong.frame().with_columns(wrong="rows")])
        .group_by("value")
        .sum()
    )
    if counts.is_empty():
        return
    commonest = counts.top_k(1, by=["rows", "value"]).row(0, named=True)
    fail_if_concentrated(
        feature,
        "the rows where offline is neither missing nor its commonest value",
        wrong.present - commonest["wrong"],
        shared.present + wrong.present - commonest["rows"],
    )
    # A flag that is null unless set has one value only, and that value is all its news.
    if shared.missing + wrong.missing > commonest["rows"]:
        fail_if_concentrated(
            feature, "the rows where offline has a value", wrong.present, shared.present + wrong.present
        )
