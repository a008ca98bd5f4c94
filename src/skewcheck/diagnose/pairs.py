"""A feature's mismatching values, in the forms that causes are fitted to."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import polars as pl

from skewcheck.compare.rows import residue_of
from skewcheck.compare.same import DEFAULT_RELATIVE
from skewcheck.compare.sample import as_numbers
from skewcheck.diagnose.chance import numbered
from skewcheck.diagnose.context import Context, narrowed
from skewcheck.diagnose.lag import Lag
from skewcheck.result.base import SideName

MOST_ROWS, MOST_NESTED_ROWS = 2000, 300
VALUE_BANDS = 8


class Cells:
    """One side's values."""

    def __init__(self, values: pl.Series, residues: pl.Series | None, rough: bool) -> None:
        self.values, self.residues, self._rough = values, residues, rough

    def take(self, rows: np.ndarray) -> "Cells":
        return Cells(self.values[rows], None if self.residues is None else self.residues[rows], self._rough)

    @cached_property
    def missing(self) -> np.ndarray:
        missing = self.values.is_null().to_numpy()
        return missing if self.residues is None else missing & self.residues.is_null().to_numpy()

    @cached_property
    def numbers(self) -> np.ndarray:
        """Times in epoch seconds, and NaN for missing."""
        return as_numbers(self.values)

    @cached_property
    def codes(self) -> np.ndarray:
        """Equal where the values are, on either side."""
        codes = (narrowed(self.values) if self._rough else self.values).hash().to_numpy()
        if self.residues is None:
            return codes
        return np.where(self.residues.is_null().to_numpy(), codes, self.residues.hash().to_numpy())


class Case:
    """One skewed feature, over the whole sample."""

    def __init__(self, context: Context, name: str) -> None:
        self.context, self.name, self.type = context, name, context.types[name]
        self.evidence, self.tolerance = context.comparison.evidence[name], context.comparison.tolerances[name]
        self.lag: Lag | None = None
        # The rows in the feature's slices and period, once those are known.
        self.scope = np.ones(context.size, bool)
        rough = not self.type.exact and self.tolerance.centre is None
        self.offline, self.serving = (
            Cells(frame.get_column(name), frame.get_column(residue_of(name), default=None), rough)
            for frame in (context.sample.offline, context.sample.serving)
        )

    @cached_property
    def is_wrong(self) -> np.ndarray:
        return self.marking(self.evidence.wrong)

    @cached_property
    def is_right(self) -> np.ndarray:
        """A fair share of the rows that match."""
        return self.marking(np.flatnonzero(~self.evidence.differs))

    def marking(self, rows: np.ndarray) -> np.ndarray:
        marks = np.zeros(self.context.size, bool)
        marks[rows] = True
        return marks

    def pairs(self) -> "Pairs":
        """As many of the mismatches as a fit needs; where a lag fits, those that it was tried on."""
        rows, most = self.evidence.wrong, MOST_NESTED_ROWS if self.type.nested else MOST_ROWS
        if self.lag and self.lag.seconds is not None:
            rows = rows[self.lag.tried]
        if len(rows) > most:
            rows = np.sort(rows[np.argpartition(self.context.row_hashes[rows] % 1_000_003, most)[:most]])
        return Pairs(self, rows, len(rows))

    @cached_property
    def bands(self) -> np.ndarray:
        """A number for each row that groups it with those of like offline value."""
        if not self.type.ordered:
            return np.zeros(self.context.size, int)
        numbers = self.offline.numbers
        ordered = np.sort(numbers[self.evidence.wrong])
        # A value that is common enough to be an edge gets a band to itself.
        edges = np.unique(ordered[np.linspace(0, len(ordered) - 1, VALUE_BANDS + 1).astype(int)])
        return np.searchsorted(edges, numbers) + np.searchsorted(edges, numbers, "right")


@dataclass
class Numbers:
    """The pairs that are finite numbers on both sides."""

    offline: np.ndarray
    serving: np.ndarray
    # How far a fitted value may be from the true one, as a share of its size.
    precision: float
    # Which of the pairs these are.
    among: np.ndarray

    def __len__(self) -> int:
        return len(self.offline)

    @cached_property
    def gaps(self) -> np.ndarray:
        return np.asarray(self.serving - self.offline)

    @cached_property
    def slack(self) -> np.ndarray:
        """Rounding error, but never so much that any small difference would fit."""
        size = np.maximum(np.abs(self.offline), np.abs(self.serving))
        return np.asarray(np.minimum(self.precision * size, 0.01 * np.abs(self.gaps)))

    @cached_property
    def varied(self) -> np.ndarray:
        """One row for each distinct pair, in order of offline value: repeats of a pair are no new evidence."""
        order = np.lexsort((self.serving, self.offline))
        is_new = np.ones(len(order), bool)
        is_new[1:] = (np.diff(self.offline[order]) != 0) | (np.diff(self.serving[order]) != 0)
        return order[is_new]

    def marks(self, hits: np.ndarray) -> np.ndarray:
        """`hits` over all the pairs."""
        marks = self.among.copy()
        marks[self.among] = hits
        return marks


class Pairs:
    """Mismatching rows that no cause has taken yet."""

    def __init__(self, case: Case, rows: np.ndarray, total: int) -> None:
        self.case, self.context, self.kind = case, case.context, case.type.kind
        # Their places in the sample, and how many there were before any was taken.
        self.rows, self.total = rows, total
        self.offline, self.serving = case.offline.take(rows), case.serving.take(rows)

    def __len__(self) -> int:
        return len(self.rows)

    def only(self, kept: np.ndarray) -> "Pairs":
        return Pairs(self.case, self.rows[kept], self.total)

    def sides(self) -> list[tuple[SideName, Cells, Cells]]:
        """Each side's name and values, with the other side's."""
        return [("serving", self.serving, self.offline), ("offline", self.offline, self.serving)]

    @cached_property
    def present(self) -> np.ndarray:
        return np.asarray(~self.offline.missing & ~self.serving.missing)

    @cached_property
    def requests(self) -> np.ndarray:
        return np.asarray(self.context.requests[self.rows])

    @cached_property
    def numbers(self) -> Numbers:
        offline, serving = self.offline.numbers, self.serving.numbers
        among = np.isfinite(serving - offline)
        return Numbers(offline[among], serving[among], DEFAULT_RELATIVE if self.kind == "number" else 1e-15, among)

    @cached_property
    def levels(self) -> tuple[np.ndarray, np.ndarray]:
        """Small numbers for the offline values, and others for the served ones."""
        return numbered(self.offline.codes), numbered(self.serving.codes)
