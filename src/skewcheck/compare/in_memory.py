"""Comparing features in memory, where the matched rows are lined up."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np
import polars as pl

from skewcheck.compare.arrays import numbered, run_starts
from skewcheck.compare.comparison import Comparison
from skewcheck.compare.direct import Whole
from skewcheck.compare.mismatches import POSITIVE, TIME, Counts, Mismatches, clustered_by, context_of
from skewcheck.compare.same import is_tolerant, same_value
from skewcheck.compare.sample import in_common_type, is_finite
from skewcheck.compare.tally import Tally
from skewcheck.join.index import JoinIndex
from skewcheck.join.rows import REQUEST, ROW, UNIT, unparsed_of
from skewcheck.stats.clusters import ClusterSums

# Fewer rows than this, like lists of any number, are reordered sooner than they are hashed.
_REORDERED_IN_CACHE = 250_000


class InMemoryComparer:
    def __init__(self, comparison: Comparison, index: JoinIndex) -> None:
        self._comparison, self._index = comparison, index

    def can_fetch(self, name: str) -> bool:
        """Whether the feature's two values are all that it takes to compare them, and Polars holds them as they are."""
        sides = (self._comparison.serving.unique, self._comparison.offline.unique)
        plain = not any(
            rows.types[name].nested or rows.types[name].wide or unparsed_of(name) in rows.types for rows in sides
        )
        return plain and name not in self._comparison.excused

    def fetch(self, names: Sequence[str]) -> list[pl.DataFrame]:
        """Serving's and offline's values, by place."""
        engine, sides = self._comparison.engine, (self._comparison.serving, self._comparison.offline)
        values = {name: engine.dialect.quote(name) for name in names}
        return engine.each(lambda side: self._index.fetch(engine, side.matched, values, names), sides)

    def compare_whole(self, serving: Whole, offline: Whole) -> Mismatches | int:
        """As `compare`, but a checksum is tried first, where that is faster and the sample has no mismatch already."""
        is_long = len(offline.values) > _REORDERED_IN_CACHE and not offline.values.dtype.is_nested()
        if is_long and pl.Series.equals(*self._alike(serving.sampled, offline.sampled)):
            served, computed = self._alike(serving.values, offline.values)
            if serving.side.checksum(served) == offline.side.checksum(computed):
                return _missing_in(served) and _missing_in(serving.side.lined_up(served))
        return self.compare(serving.side.lined_up(serving.values), offline.side.lined_up(offline.values))

    def compare(self, serving: pl.Series, offline: pl.Series) -> Mismatches | int:
        """A feature's mismatches or, if it has none, the number of rows where it is missing."""
        comparison, name, missing = self._comparison, offline.name, _missing_in(offline)
        if serving.equals(offline) or (cells := self._mismatching(serving, offline)) is None:
            return missing
        context, places = self._context, cells["place"].to_numpy()
        counts = Counts(
            mismatches=cells.height,
            missing_in_serving=cells["serving"].null_count(),
            missing_in_offline=cells["offline"].null_count(),
            both_missing=missing - cells["offline"].null_count(),
            positive=int(context[POSITIVE].gather(places).sum()) if POSITIVE in context else 0,
        )
        if offline.dtype.is_nested():
            # Only its commonest value is asked for, which a hash can stand for.
            offline = offline.hash().reinterpret(signed=True).set(offline.is_null(), None)
            cells = cells.with_columns(offline=offline.gather(places), serving=None)
        row = pl.Series(ROW, self._index.row.to_numpy()[places])
        unit = pl.Series(UNIT, row if comparison.sample.unit == ROW else self._index.request.to_numpy()[places])
        where = [unit, row, *([context[TIME].gather(places).alias("time")] if TIME in context else [])]
        cells = pl.DataFrame([*where, cells["offline"], cells["serving"]])
        cells = comparison.typed(cells, {"offline": name, "serving": name, "time": comparison.rules.time or ""})
        return Mismatches(
            counts,
            int(context[POSITIVE].sum()) if POSITIVE in context else 0,
            cells,
            Tally.all_but(offline, places, cells["offline"].dtype),
            [_clustered(members[places], sizes) for members, sizes in self._clusters],
        )

    def _mismatching(self, serving: pl.Series, offline: pl.Series) -> pl.DataFrame | None:
        """`place`, `serving` and `offline`. Only values that are not plainly equal are put to `same_value`."""
        engine, type_ = self._comparison.engine, self._comparison.offline.unique.types[offline.name]
        tolerance = self._comparison.tolerances[offline.name]
        if not (unequal := pl.Series.ne_missing(*self._alike(serving, offline))).any():
            return None
        cells = pl.DataFrame({"place": self._places, "serving": serving, "offline": offline}).filter(unequal)
        cells = in_common_type(cells)
        same = same_value(engine.dialect, "serving", "offline", type_, tolerance)
        if type_.kind == "number":
            # Polars runs this SQL too, and ten times faster than a trip to the engine.
            cells = cells.filter(~pl.sql_expr(same))
        elif type_.nested or is_tolerant(type_, tolerance):
            close = engine.evaluate(cells, f"select place from frame where {same}").to_series()
            cells = cells.filter(~cells["place"].is_in(close.implode()))
        return cells if cells.height else None

    def _alike(self, serving: pl.Series, offline: pl.Series) -> tuple[pl.Series, pl.Series]:
        """In one type, in which equal values match. Where it can be float32, last digits make no difference."""
        type_, sides = self._comparison.offline.unique.types[offline.name], (serving, offline)
        if self._comparison.tolerances[offline.name].covers_float32(type_):
            narrow = pl.List(pl.Float32) if type_.nested else pl.Float32
            one, other = (values.cast(narrow, wrap_numerical=True) for values in sides)
            # Any two values that are too large for it would become equal.
            numbers = other.explode() if type_.nested else other
            if is_finite(numbers) or not numbers.is_infinite().any():
                return one, other
        if serving.dtype != offline.dtype:
            serving, offline = (in_common_type(values.to_frame()).to_series() for values in sides)
        return serving, offline

    @cached_property
    def _places(self) -> pl.Series:
        return pl.Series(np.arange(self._index.size, dtype=np.uint32))

    @cached_property
    def _context(self) -> dict[str, pl.Series]:
        comparison, columns = self._comparison, dict[str, pl.Series]()
        wanted, quote = context_of(comparison), comparison.engine.dialect.quote
        for side in (comparison.serving, comparison.offline):
            if own := {alias: c for alias, c in wanted.items() if alias not in columns and c[0] in side.unique.types}:
                values = {alias: spell(quote(name)) for alias, (name, spell) in own.items()}
                reads = [name for name, _ in own.values()]
                columns |= self._index.fetch(comparison.engine, side.matched, values, reads).to_dict()
        return columns

    @cached_property
    def _clusters(self) -> list[tuple[np.ndarray, np.ndarray]]:
        """For requests and for each entity: which one each place is in, and their sizes."""
        hashes = self._context | {REQUEST: self._index.request}
        found = [_members(hashes[name].to_numpy()) for name in clustered_by(self._comparison)]
        return [(members, np.bincount(members).astype(float)) for members in found]


def _missing_in(column: pl.Series) -> int:
    return column.null_count() + (0 if is_finite(column) else int(column.is_nan().sum()))


def _members(hashes: np.ndarray) -> np.ndarray:
    """A number from 0 for each distinct hash. A request's rows are mostly neighbours, so little needs sorting."""
    starts = np.flatnonzero(run_starts(hashes))
    numbers = numbered(hashes[starts]).astype(np.int32)
    return np.repeat(numbers, np.diff(starts, append=len(hashes)))


def _clustered(members: np.ndarray, sizes: np.ndarray) -> ClusterSums:
    wrong = np.bincount(members, minlength=len(sizes)).astype(float)
    nn, mm, mn = (float(np.einsum("i,i", *pair)) for pair in ((sizes, sizes), (wrong, wrong), (wrong, sizes)))
    return ClusterSums(len(sizes), nn, mm, mn)
