"""The sample's requests, times, entities and labels, which the diagnoses of all features share."""

from collections.abc import Callable
from functools import cached_property

import numpy as np
import polars as pl

from skewcheck.compare.arrays import distinct, hashes, median, nulls, numbered
from skewcheck.compare.comparison import Comparison
from skewcheck.compare.sample import as_numbers
from skewcheck.compare.timeouts import find_timeouts
from skewcheck.join.rows import REQUEST, ROW
from skewcheck.result.base import SideName
from skewcheck.rules.sensitivity import Sensitivity

# An entity with fewer values than this is more of a segment than a source of clustering.
MANY_ENTITIES = 256
MINUTE, HOUR, DAY = 60, 3600, 86400

Labels = Callable[[], pl.Series | None]


def timeouts(comparison: Comparison) -> np.ndarray:
    """Marks the sample's rows that timed out."""
    sample = comparison.sample
    served = [sample.serving[name] for name in comparison.columns.features if name in sample.serving]
    return find_timeouts(served, np.arange(sample.serving.height) < sample.uniform)


class Context:
    """Each array has one item for each row of the sample, and is computed when first needed."""

    def __init__(self, comparison: Comparison, private: Sensitivity, fetch_labels: Labels | None = None) -> None:
        self.private, self._fetch_labels = private, fetch_labels
        self.comparison, self.sample, self.rules = comparison, comparison.sample, comparison.rules
        self.size = self.sample.serving.height
        self.types = {**comparison.serving.unique.types, **comparison.offline.unique.types}
        self._matrices: dict[tuple[str, str], tuple[list[str], np.ndarray]] = {}

    def holds(self, name: str | None) -> bool:
        return name in self.types

    def column(self, side: SideName, name: str) -> pl.Series:
        return (self.sample.serving if side == "serving" else self.sample.offline).get_column(name)

    @cached_property
    def row_hashes(self) -> np.ndarray:
        return self.sample.serving[ROW].to_numpy()

    @cached_property
    def requests(self) -> np.ndarray:
        return numbered(self.sample.serving[REQUEST].to_numpy())

    @cached_property
    def timeouts(self) -> np.ndarray:
        return timeouts(self.comparison)

    @cached_property
    def held_out(self) -> np.ndarray:
        return self.sample.held_out

    @cached_property
    def times(self) -> np.ndarray | None:
        """Epoch seconds, or NaN."""
        name = self.rules.time
        return as_numbers(self.sample.column(name)) if name and self.sample.column(name).dtype.is_temporal() else None

    @cached_property
    def in_time_order(self) -> np.ndarray:
        """The rows that have a time."""
        if self.times is None:
            return np.zeros(0, int)
        return np.argsort(self.times, kind="stable")[: np.isfinite(self.times).sum()]

    @cached_property
    def entities(self) -> dict[str, np.ndarray]:
        """Each row's number for each declared entity, or else for each recurring key column. Missing is -1."""
        recurring = [name for name in self.rules.key if name not in (*self.comparison.request, self.rules.time)]
        columns = (self.sample.column(name) for name in self.rules.entities or recurring if self.holds(name))
        return {c.name: np.where(nulls(c), -1, numbered(hashes(c))) for c in columns}

    @cached_property
    def histories(self) -> dict[str, tuple[np.ndarray, np.ndarray]]:
        """For each entity, and all of them as one: every row's number, and the rows by that number and then time."""
        entities, order = dict(self.entities), self.in_time_order
        if len(entities) > 1:
            joint = pl.DataFrame(entities).hash_rows().to_numpy()
            entities[" and ".join(entities)] = np.where(np.min([*entities.values()], axis=0) < 0, -1, numbered(joint))
        known = {name: order[codes[order] >= 0] for name, codes in entities.items()}
        return {
            name: (codes, known[name][np.argsort(codes[known[name]], kind="stable")])
            for name, codes in entities.items()
            if len(known[name])
        }

    @cached_property
    def clusters(self) -> list[np.ndarray]:
        """The requests, and then each entity that has many values."""
        alone = np.arange(self.size) + self.size
        many = (codes for codes in self.entities.values() if distinct(codes) > MANY_ENTITIES)
        return [self.requests, *(np.where(codes < 0, alone, codes) for codes in many)]

    @cached_property
    def labels(self) -> np.ndarray | None:
        """1 for a positive label (in regression, one above the median), 0 for another, NaN for none."""
        impact = self.rules.impact
        if not (impact and impact.label):
            return None
        if self._fetch_labels is None or (column := self._fetch_labels()) is None:
            return None
        labels = column.cast(pl.Float64).to_numpy()
        if not (known := np.isfinite(labels)).any():
            return None
        return np.where(known, labels > (median(labels[known]) if impact.task == "regression" else 0), np.nan)

    def alike(self, side: SideName, name: str) -> tuple[list[str], np.ndarray]:
        """Returns the columns of a side that could hold a feature's values, and a row of `digests` for each."""
        family = self._family(name)
        if (side, family) not in self._matrices:
            columns = self.comparison.columns
            wanted = set(columns.context if side == "serving" else [*columns.features, *columns.absent])
            names = [
                other
                for other in getattr(self.comparison, side).unique.names
                if self._family(other) == family and (other in wanted or self.private.hides(other))
            ]
            matrix = np.empty((len(names), self.size), np.uint32)
            for place, other in enumerate(names):
                matrix[place] = digests(self.column(side, other))
            self._matrices[side, family] = names, matrix
        return self._matrices[side, family]

    def numeric_columns(self, name: str) -> tuple[list[str], np.ndarray]:
        """Returns the numeric offline features, of which `name` is one, and a row of float32 values for each."""
        names, matrix = self.alike("offline", name)
        return names, matrix.view(np.float32)

    def _family(self, name: str) -> str:
        kind = self.types[name].kind
        return "number" if kind in ("integer", "boolean") else kind


def digests(values: pl.Series) -> np.ndarray:
    """Returns 32 bits that are equal where values are, whatever type of number holds them."""
    if values.dtype.is_numeric() or values.dtype == pl.Boolean:
        # Adding zero turns -0.0 into 0.0.
        return np.asarray(values.cast(pl.Float32).to_numpy() + np.float32(0)).view(np.uint32)
    return hashes(narrowed(values)).astype(np.uint32)


def narrowed(values: pl.Series) -> pl.Series:
    """Returns floats as float32, so that last digits do not tell them apart."""
    if isinstance(values.dtype, pl.List) and values.dtype.inner.is_float():
        return values.cast(pl.List(pl.Float32))
    return values.cast(pl.Float32) if values.dtype.is_float() else values
