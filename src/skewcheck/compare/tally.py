"""How often each value occurs, fetched in bounded size."""

from dataclasses import dataclass

import numpy as np
import polars as pl

from skewcheck.compare.rows import ROW
from skewcheck.compare.sample import as_numbers
from skewcheck.engine.base import Engine
from skewcheck.engine.dialect import in_share
from skewcheck.engine.types import DataType

# Past this many values of one feature, a share of them stands for all.
MOST_VALUES = 2_000_000
# A feature with fewer distinct values than this in a sample is counted by value in the engine.
FEW_DISTINCT = 2000


@dataclass(frozen=True)
class Tally:
    """Non-missing values and the rows that each stands for. A value may be listed more than once."""

    values: pl.Series
    weights: np.ndarray
    missing: float = 0
    exact: bool = True

    @classmethod
    def of(cls, cells: pl.Series, weight: float = 1.0) -> "Tally":
        values = cells.drop_nulls()
        return cls(values, np.broadcast_to(weight, len(values)), cells.null_count() * weight, exact=weight == 1)

    @property
    def present(self) -> float:
        return float(self.weights.sum())

    def in_order(self) -> tuple[np.ndarray, np.ndarray]:
        """The values as ascending floats, with their weights."""
        numbers = as_numbers(self.values)
        if not len(numbers) or self.weights.strides == (0,):
            # All weigh the same, and a plain sort is several times faster than sorting positions.
            return np.sort(numbers), self.weights
        order = np.argsort(numbers)
        return numbers[order], self.weights[order]

    def frame(self) -> pl.DataFrame:
        return pl.DataFrame({"value": self.values, "rows": np.ascontiguousarray(self.weights, dtype=float)})


def fetch_tally(engine: Engine, relation: str, value: str, type_: DataType, rows: int, varied: bool) -> Tally:
    """Count `value` over a relation of `rows` rows that has `ROW`. `varied` says it has many distinct values."""
    share = min(1.0, MOST_VALUES / max(rows, 1)) if varied else 1.0
    cells = f"from {relation} t where {in_share(ROW, share)}"

    def typed(values: pl.Series) -> pl.Series:
        return values.cast(pl.Datetime("us", "UTC")) if type_.kind == "time" else values

    if varied and engine.in_process:
        values = engine.fetch(f"select {value} as value {cells}").to_series()
        return Tally.of(typed(values), rows / max(len(values), 1) if share < 1 else 1.0)
    # A long tail can hide from a sample; the commonest values then stand for it.
    limit = f" order by n desc, value limit {MOST_VALUES}" if rows > MOST_VALUES and not varied else ""
    counts = engine.fetch(f"select {value} as value, count(*) as n {cells} group by 1{limit}")
    found, present = int(counts["n"].sum()), counts.drop_nulls("value")
    weight = rows / found if found else 1.0
    return Tally(
        typed(present["value"]),
        present["n"].to_numpy() * weight,
        (found - int(present["n"].sum())) * weight,
        found == rows,
    )
