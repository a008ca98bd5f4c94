"""How often each value occurs, fetched in bounded size."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import polars as pl

from skewcheck.compare.sample import as_numbers
from skewcheck.engine.base import Engine
from skewcheck.engine.dialect import in_share
from skewcheck.engine.types import DataType
from skewcheck.join.rows import ROW

# Past this many values of one feature, a share of them stands for all.
MOST_VALUES = 2_000_000
# A feature with fewer distinct values than this in a full sample is counted by value.
FEW_DISTINCT = 2000


@dataclass(frozen=True)
class Tally:
    """Non-missing values and the rows that each stands for. A value may be listed more than once."""

    values: pl.Series
    weights: np.ndarray
    missing: float = 0
    exact: bool = True
    ascending: bool = False

    @classmethod
    def of(cls, cells: pl.Series, weight: float = 1.0) -> "Tally":
        # Each call of Polars has a fixed cost, which adds up over thousands of features.
        values = cells.drop_nulls() if cells.has_nulls() else cells
        return cls(values, np.broadcast_to(weight, len(values)), cells.null_count() * weight, exact=weight == 1)

    @classmethod
    def all_but(cls, cells: pl.Series, left_out: np.ndarray, dtype: pl.DataType) -> "Tally":
        """A stored column but for some of its rows, with values of `dtype`."""
        if cells.dtype.is_float():
            numbers = cells.to_numpy().astype(float)
            numbers[left_out] = np.nan
            numbers.sort()
            present = int(np.searchsorted(numbers, np.nan))
            missing = len(numbers) - len(left_out) - present
            return cls(pl.Series(numbers[:present]), np.broadcast_to(1.0, present), missing, ascending=True)
        if (counts := _counts_of_small(cells, left_out)) is None:
            kept = np.ones(len(cells), bool)
            kept[left_out] = False
            cells = cells.filter(pl.Series(kept))
            if cells.head(2 * FEW_DISTINCT).n_unique() >= FEW_DISTINCT:
                return cls.of(cells.cast(dtype))
            counts = cells.to_frame("value").group_by("value").len("n")
        return cls.of_counts(counts.cast({"value": dtype}))

    @classmethod
    def of_counts(cls, counts: pl.DataFrame, weight: float = 1.0, exact: bool = True) -> "Tally":
        """From each `value` and its `n`."""
        present = counts.drop_nulls("value")
        missing = int(counts["n"].sum()) - int(present["n"].sum())
        return cls(present["value"], present["n"].to_numpy() * weight, missing * weight, exact)

    @cached_property
    def present(self) -> float:
        return len(self.weights) * float(self.weights[0]) if weigh_the_same(self.weights) else float(self.weights.sum())

    def in_order(self) -> tuple[np.ndarray, np.ndarray]:
        """The values as ascending floats, with their weights."""
        numbers = as_numbers(self.values)
        if self.ascending:
            return numbers, self.weights
        if weigh_the_same(self.weights):
            # A plain sort is several times faster than sorting positions.
            return np.sort(numbers), self.weights
        order = np.argsort(numbers)
        return numbers[order], self.weights[order]

    def frame(self) -> pl.DataFrame:
        return pl.DataFrame({"value": self.values, "rows": np.ascontiguousarray(self.weights, dtype=float)})


def is_varied(sample: pl.Series) -> bool:
    """Whether the column that this is a sample of has too many distinct values to count each."""
    return sample.n_unique() >= min(FEW_DISTINCT, len(sample) / 4)


def weigh_the_same(weights: np.ndarray) -> bool:
    return len(weights) > 0 and weights.strides == (0,)


def _counts_of_small(cells: pl.Series, left_out: np.ndarray) -> pl.DataFrame | None:
    """Flags and small counts, which are most of a model's integers, need no hashing."""
    if cells.has_nulls() or not (cells.dtype.is_integer() or cells.dtype == pl.Boolean):
        return None
    numbers = cells.to_numpy()
    if numbers.min() < 0 or numbers.max() > len(numbers):
        return None
    counts = np.bincount(numbers)
    counts -= np.bincount(numbers[left_out], minlength=len(counts))
    values = np.flatnonzero(counts)
    return pl.DataFrame({"value": values, "n": counts[values]})


def fetch_tally(
    engine: Engine, relation: str, value: str, type_: DataType, rows: int, varied: bool, most: int
) -> Tally:
    """Count `value` over a relation of `rows` rows that has `ROW`. `varied` says it has many distinct values.

    No more than `most` values are fetched.
    """
    share = min(1.0, most / max(rows, 1)) if varied else 1.0
    cells = f"from {relation} t where {in_share(ROW, share)}"

    def typed(values: pl.Series) -> pl.Series:
        return values.cast(pl.Datetime("us", "UTC")) if type_.kind == "time" else values

    if varied and engine.in_process:
        values = engine.fetch(f"select {value} as value {cells}").to_series()
        return Tally.of(typed(values), rows / max(len(values), 1) if share < 1 else 1.0)
    # A long tail can hide from a sample; the commonest values then stand for it.
    limit = f" order by n desc, value limit {most}" if rows > most and not varied else ""
    counts = engine.fetch(f"select {value} as value, count(*) as n {cells} group by 1{limit}")
    found = int(counts["n"].sum())
    return Tally.of_counts(counts.with_columns(typed(counts["value"])), rows / found if found else 1.0, found == rows)
