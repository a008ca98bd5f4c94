"""The comparison step: every feature, on every matched row."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING

import polars as pl

from skewcheck.common.text import plural
from skewcheck.compare.comparer import Clean, Comparer, Recorder, Skewed
from skewcheck.compare.comparison import Comparison
from skewcheck.compare.drawing import draw_sample, gather_evidence, moments_of
from skewcheck.compare.features import describe_clean, describe_skewed, illustrate
from skewcheck.compare.in_engine import Checksums, EngineComparer, batches
from skewcheck.compare.in_memory import InMemoryComparer
from skewcheck.join.joined import Joined
from skewcheck.result.feature import FeatureResult

if TYPE_CHECKING:
    from skewcheck.compare.allowed_lag import Excused


def compare(
    joined: Joined, progress: Callable[[str], None] = lambda _: None, only: Sequence[str] | None = None
) -> Comparison:
    """Returns the measurements of each feature, or of `only` these, and a sample of the matched rows."""
    comparison, names = Comparison.of(joined), only or joined.columns.features
    for name, why in joined.columns.uncompared.items():
        comparison.features[name] = joined.new_feature(name).model_copy(update={"uncompared": why})
    if not (joined.key and joined.matched_rows and names):
        return comparison

    clean, skewed, moments = dict[str, Clean](), dict[str, FeatureResult](), dict[str, pl.DataFrame]()

    def record(name: str, found: Skewed | Clean) -> None:
        if isinstance(found, Clean):
            clean[name] = found
        else:
            skewed[name], moments[name] = describe_skewed(comparison, name, found), moments_of(comparison, found.cells)

    # Memory is several times faster, but needs the index of the rows, and takes only plain values.
    abridged = comparison.abridged(names)
    in_memory = InMemoryComparer(abridged, joined.index) if joined.index else None
    in_engine = EngineComparer(abridged)
    comparers: list[Comparer] = [in_memory, in_engine] if in_memory else [in_engine]

    progress(f"Checking {len(names):,} features")
    _first_pass(comparison, names, in_memory, record)
    suspects = [name for name in names if name not in clean and name not in skewed]
    within_lag = _allow_lags(comparison, suspects, record, progress)
    suspects = [name for name in suspects if name not in clean]
    for batch in batches(abridged, suspects):
        progress(f"Comparing {len(suspects):,} features row by row ({suspects.index(batch[0]):,} done)")
        for comparer in comparers:
            if taken := [
                name for name in batch if name not in clean and name not in skewed and comparer.can_compare(name)
            ]:
                comparer.compare(taken, record)

    comparison.evidence.update(gather_evidence(comparison, {name: moments[name] for name in names if name in moments}))
    measured = describe_clean(comparison, clean) | skewed
    for name, excused in within_lag.items():
        measured[name].within_lag, measured[name].lag_unsearched = excused.rows, excused.unsearched
    for feature in skewed.values():
        illustrate(comparison, feature)
    comparison.features.update({name: measured[name] for name in names})
    wrong_rows = in_memory.count_wrong_rows(in_engine.wrong_rows) if in_memory else in_engine.count_wrong_rows()
    return replace(comparison, mismatching_rows=wrong_rows)


def _allow_lags(
    comparison: Comparison, names: Sequence[str], record: Recorder, progress: Callable[[str], None]
) -> "dict[str, Excused]":
    """Returns which of each feature's mismatches `max_lag` excuses, and records those that have no others."""
    lagging = [name for name in names if comparison.rules.for_column(name).max_lag]
    if not (lagging and comparison.recompute):
        return {}
    from skewcheck.compare.allowed_lag import find_excused

    progress(f"Looking back within the allowed lag of {plural(len(lagging), 'feature')}")
    found = find_excused(comparison, lagging)
    for name, excused in found.items():
        if excused.rows:
            comparison.excused[name] = excused.table
        if excused.clean:
            record(name, excused.clean)
    return found


def _first_pass(
    comparison: Comparison, names: Sequence[str], in_memory: InMemoryComparer | None, record: Recorder
) -> None:
    """Read each side once, to draw the sample.

    The same pass compares the features that Polars reads from the sources, and clears others by checksum.
    """
    checksums = Checksums(comparison, names)
    sums = draw_sample(
        comparison, names, partial(in_memory.scan, names, record) if in_memory else None, checksums.aggregates
    )
    for name, missing in checksums.cleared(*sums).items():
        record(name, Clean(missing))
