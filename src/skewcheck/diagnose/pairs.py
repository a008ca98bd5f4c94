"""A feature's mismatching values, in the forms that causes are fitted to."""

import re
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np
import polars as pl

from skewcheck.compare.arrays import commonest, distinct, hashes, marked, nulls, numbered, unique
from skewcheck.compare.sample import as_numbers
from skewcheck.diagnose.context import Context, narrowed
from skewcheck.join.columns import words_of
from skewcheck.join.rows import unparsed_of
from skewcheck.join.same import DEFAULT_RELATIVE
from skewcheck.result.base import SideName

if TYPE_CHECKING:
    from skewcheck.diagnose.lag import Lag

MOST_ROWS, MOST_NESTED_ROWS = 2000, 300
VALUE_BANDS = 8
_AGGREGATE_NAME = re.compile(
    r"(^|_)(\d+_?(m|min|h|d|w|(minute|hour|day|week|month)s?)|sum|total|spend|counts?|cnt|n|num|ever|today"
    r"|views|clicks|impressions|orders|purchases|visits|sessions|events|units)(_|$)"
)


def names_an_aggregate(name: str) -> bool:
    return bool(_AGGREGATE_NAME.search("_".join(words_of(name))))


class Cells:
    """One side's values, over the whole sample."""

    def __init__(self, values: pl.Series, unparsed: pl.Series | None, rough: bool) -> None:
        self._values, self._unparsed, self._rough = values, unparsed, rough

    @cached_property
    def values(self) -> pl.Series:
        return self._values

    @cached_property
    def missing(self) -> np.ndarray:
        return nulls(self.values) if self._unparsed is None else nulls(self.values) & nulls(self._unparsed)

    @cached_property
    def numbers(self) -> np.ndarray:
        """Times in epoch seconds, and NaN for missing."""
        return as_numbers(self.values)

    @cached_property
    def codes(self) -> np.ndarray:
        """Hashes of the values, comparable between the sides."""
        codes = hashes(narrowed(self.values) if self._rough else self.values)
        return codes if self._unparsed is None else np.where(nulls(self._unparsed), codes, hashes(self._unparsed))


class SomeCells(Cells):
    """Some rows of one side. They index its arrays, because each call to Polars has a fixed cost."""

    def __init__(self, whole: Cells, rows: np.ndarray) -> None:
        self._whole, self._rows = whole, rows

    @cached_property
    def values(self) -> pl.Series:
        return self._whole.values[self._rows]

    @cached_property
    def missing(self) -> np.ndarray:
        return np.asarray(self._whole.missing[self._rows])

    @cached_property
    def numbers(self) -> np.ndarray:
        return np.asarray(self._whole.numbers[self._rows])

    @cached_property
    def codes(self) -> np.ndarray:
        return np.asarray(self._whole.codes[self._rows])


class FeatureSkew:
    """One skewed feature's values on both sides of the sample, and the rows on which they differ."""

    def __init__(self, context: Context, name: str) -> None:
        self.context, self.name, self.type = context, name, context.types[name]
        # Set in the copies that `in_slot` makes.
        self.slot: int | None = None
        self.evidence, self.tolerance = context.comparison.evidence[name], context.comparison.tolerance(name)
        self.budget, measured = context.rules.for_column(name).max_mismatch_rate, context.comparison.features[name]
        self.is_over_budget = measured.mismatches > self.budget * measured.compared
        self.lag: Lag | None = None
        # The rows in the feature's slices and period, once those are known.
        self.scope = np.ones(context.size, bool)
        rough = not self.type.exact and self.tolerance.centre is None
        self.offline, self.serving = (
            Cells(frame.get_column(name), frame.get_column(unparsed_of(name), default=None), rough)
            for frame in (context.sample.offline, context.sample.serving)
        )

    @cached_property
    def is_wrong(self) -> np.ndarray:
        return self.marking(self.evidence.wrong)

    @cached_property
    def differs(self) -> np.ndarray:
        """`is_wrong`, and the rows that differ in the requests that were added for other features."""
        is_added = np.arange(self.context.size) >= self.context.sample.uniform
        return (
            np.asarray(self.is_wrong | (is_added & (self.offline.codes != self.serving.codes)))
            if is_added.any()
            else self.is_wrong
        )

    @cached_property
    def is_right(self) -> np.ndarray:
        """Marks a uniform sample of the rows that match."""
        marks = np.zeros(self.context.size, bool)
        marks[: len(self.evidence.differs)] = ~self.evidence.differs
        return marks

    @cached_property
    def is_flag(self) -> bool:
        """Whether offline has at most two values, and missing."""
        return distinct(self.offline.codes) <= 3

    @cached_property
    def is_rank(self) -> bool:
        """Whether offline numbers the rows of each request from 0 or from 1, with or without ties."""
        if self.type.kind not in ("integer", "number"):
            return False
        known = np.isfinite(self.offline.numbers)
        numbers, requests = self.offline.numbers[known], self.context.requests[known]
        sizes = np.bincount(self.context.requests)[requests]
        if not ((numbers % 0.5 == 0) & (numbers >= 0) & (numbers <= sizes)).all() or self.is_flag:
            return False
        return any(distinct(requests[numbers == first]) >= 0.97 * distinct(requests) for first in (0, 1))

    def in_slot(self, slot: int, wrong: np.ndarray) -> "FeatureSkew":
        """Returns one slot of a vector as a scalar feature. `wrong` are the sample's rows on which it differs."""
        scalar = FeatureSkew(self.context, self.name)
        scalar.slot, scalar.type = slot, self.type.item
        scalar.offline, scalar.serving = (
            Cells(side.values.list.get(slot, null_on_oob=True).cast(pl.Float64).fill_nan(None), None, rough=True)
            for side in (self.offline, self.serving)
        )
        scalar.evidence = replace(self.evidence, wrong=wrong)
        return scalar

    def marking(self, rows: np.ndarray) -> np.ndarray:
        marks = np.zeros(self.context.size, bool)
        marks[rows] = True
        return marks

    def pairs(self) -> "Pairs":
        """Returns the mismatches that causes are fitted to. Where a lag fits, those that it was tried on."""
        rows, most = self.evidence.wrong, MOST_NESTED_ROWS if self.type.nested else MOST_ROWS
        if self.lag and self.lag.seconds is not None:
            rows = rows[self.lag.tried]
        if len(rows) > most:
            rows = np.sort(rows[np.argpartition(self.context.row_hashes[rows] % 1_000_003, most)[:most]])
        return Pairs(self, rows, len(rows))

    @cached_property
    def bands(self) -> np.ndarray:
        """Each row's quantile band of the offline value."""
        if not self.type.ordered:
            return np.zeros(self.context.size, int)
        numbers = self.offline.numbers
        ordered = np.sort(numbers[self.evidence.wrong])
        # A value that is common enough to be an edge gets a band to itself.
        edges = unique(ordered[np.linspace(0, len(ordered) - 1, VALUE_BANDS + 1).astype(int)])
        return np.searchsorted(edges, numbers) + np.searchsorted(edges, numbers, "right")


class Numbers:
    """The pairs that are finite numbers on both sides."""

    def __init__(self, offline: np.ndarray, serving: np.ndarray, precision: float) -> None:
        # Which of the pairs these are.
        self.among = np.isfinite(serving - offline)
        self.offline, self.serving = offline[self.among], serving[self.among]
        self.gaps = self.serving - self.offline
        # How far a fitted value may be from the true one, as a share of its size.
        self.precision = precision

    def __len__(self) -> int:
        return len(self.offline)

    @cached_property
    def slack(self) -> np.ndarray:
        """The rounding error that a fit may have, capped at 1% of the difference that it explains."""
        size = np.maximum(np.abs(self.offline), np.abs(self.serving))
        return np.asarray(np.minimum(self.precision * size, 0.01 * np.abs(self.gaps)))

    @cached_property
    def varied(self) -> np.ndarray:
        """One row for each distinct pair, in order of offline value: repeats of a pair are no new evidence."""
        order = np.lexsort((self.serving, self.offline))
        is_new = np.ones(len(order), bool)
        is_new[1:] = (np.diff(self.offline[order]) != 0) | (np.diff(self.serving[order]) != 0)
        return np.asarray(order[is_new])

    def marks(self, hits: np.ndarray) -> np.ndarray:
        """Returns `hits` as a mask over all the pairs."""
        marks = self.among.copy()
        marks[self.among] = hits
        return np.asarray(marks)


class Pairs:
    """Mismatching rows that no cause explains yet."""

    def __init__(self, skew: FeatureSkew, rows: np.ndarray, total: int) -> None:
        self.skew, self.context, self.kind = skew, skew.context, skew.type.kind
        # Their places in the sample, and how many there were before any was taken.
        self.rows, self.total = rows, total
        self.offline, self.serving = SomeCells(skew.offline, rows), SomeCells(skew.serving, rows)

    def __len__(self) -> int:
        return len(self.rows)

    def only(self, kept: np.ndarray) -> "Pairs":
        return Pairs(self.skew, self.rows[kept], self.total)

    def sides(self) -> list[tuple[SideName, Cells, Cells]]:
        """Each side's name and values, with the other side's."""
        return [("serving", self.serving, self.offline), ("offline", self.offline, self.serving)]

    @cached_property
    def present(self) -> np.ndarray:
        return np.asarray(~self.offline.missing & ~self.serving.missing)

    @cached_property
    def common_values(self) -> list[tuple[SideName, np.ndarray]]:
        """The rows of each side's two commonest values, the commoner first, where they are common enough to matter."""
        found: list[tuple[SideName, np.ndarray]] = []
        for side, own, _ in self.sides():
            left = ~own.missing
            for _ in range(2):
                hits = left.copy()
                hits[left] = commonest(own.codes[left])
                if marked(hits) < 0.05 * len(self):
                    break
                found.append((side, hits))
                left = left & ~hits
        return sorted(found, key=lambda value: -marked(value[1]))

    @cached_property
    def requests(self) -> np.ndarray:
        return np.asarray(self.context.requests[self.rows])

    def trials(self, hits: np.ndarray) -> int:
        """Returns how many independent observations the marked pairs are.

        Rows of one request count once. So do rows on which one entity repeats the same two values, unless most
        entities have such rows.
        """
        rows, values = self.rows[hits], self.offline.codes[hits] * np.uint64(3) + self.serving.codes[hits]
        per_entity = (
            distinct(values + np.where(codes[rows] < 0, -1 - rows, codes[rows]).astype(np.uint64))
            for codes in self.context.entities.values()
            if 2 * distinct(codes[rows]) <= codes.max() + 1
        )
        return min([distinct(self.requests[hits]), *per_entity])

    @cached_property
    def numbers(self) -> Numbers:
        return Numbers(self.offline.numbers, self.serving.numbers, DEFAULT_RELATIVE if self.kind == "number" else 1e-15)

    @cached_property
    def levels(self) -> tuple[np.ndarray, np.ndarray]:
        """Small numbers for the offline values, and others for the served ones."""
        return numbered(self.offline.codes), numbered(self.serving.codes)
