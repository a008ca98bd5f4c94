"""What the two ways of comparing features, in memory and in the engine, have in common."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple, Protocol

import polars as pl

from skewcheck.compare.comparison import Comparison
from skewcheck.compare.tally import Tally
from skewcheck.join.labels import holds_outcomes, is_positive
from skewcheck.join.rows import OWN, REQUEST
from skewcheck.stats.clusters import ClusterSums

TIME, POSITIVE = f"{OWN}time", f"{OWN}positive"


class Counts(NamedTuple):
    mismatches: int
    missing_in_serving: int
    missing_in_offline: int
    both_missing: int
    # Mismatches among the rows with a positive label.
    positive: int


class Skewed(NamedTuple):
    """What was found in a feature that differs."""

    counts: Counts
    positive_rows: int
    # `offline` and `serving` with `UNIT`, `ROW` and any `time`: all of them, or a bounded share.
    cells: pl.DataFrame
    # The offline values of the other rows.
    matching: Tally
    clusters: list[ClusterSums]


class Clean(NamedTuple):
    """A feature that matches on every row."""

    missing: int


# Takes a feature's outcome as soon as it is known, so that its cells need not be kept. It may run on any thread.
Recorder = Callable[[str, Skewed | Clean], None]


class Comparer(Protocol):
    def can_compare(self, name: str) -> bool: ...

    def compare(self, names: Sequence[str], record: Recorder) -> None:
        """Compare a batch of features on every matched row."""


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
    if label and label in types and holds_outcomes(types[label]):
        context[POSITIVE] = (label, partial(is_positive, comparison.engine.dialect, type_=types[label]))
    return context


def clustered_by(comparison: Comparison) -> list[str]:
    """`REQUEST` where one has several rows, and the alias of each entity in `context_of`."""
    entities = [alias for alias in context_of(comparison) if alias not in (TIME, POSITIVE)]
    return [REQUEST] * (comparison.request != comparison.key) + entities
