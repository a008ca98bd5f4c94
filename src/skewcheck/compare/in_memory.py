"""Comparing features in memory, with both sides in the order of the join's index."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np
import polars as pl

from skewcheck.common.sides import BySide
from skewcheck.compare.arrays import numbered, run_starts
from skewcheck.compare.comparer import POSITIVE, TIME, Clean, Counts, Recorder, Skewed, clustered_by, context_of
from skewcheck.compare.comparison import Comparison
from skewcheck.compare.direct import Columns, Whole, largest_column, read_features
from skewcheck.compare.sample import in_common_type, is_finite
from skewcheck.compare.tally import Tally
from skewcheck.compare.words import words_for
from skewcheck.join.index import JoinIndex
from skewcheck.join.rows import REQUEST, ROW, UNIT, unparsed_of
from skewcheck.join.same import Tolerance, is_tolerant, same_value
from skewcheck.stats.clusters import ClusterSums

# Fewer plain values than this are reordered sooner than they are summed.
_REORDERED_IN_CACHE = 250_000
# Where more than this share of the values differ, it may be only in their last digits.
_WORTH_NARROWING = 0.1


class InMemoryComparer:
    def __init__(self, comparison: Comparison, index: JoinIndex) -> None:
        self._comparison, self._index = comparison, index
        self._is_wrong = np.zeros(index.size, bool)

    def can_compare(self, name: str) -> bool:
        """Whether the feature's two values are all that it takes to compare them, and Polars holds them as they are."""
        sides = (self._comparison.serving.unique, self._comparison.offline.unique)
        plain = not any(
            rows.types[name].nested or rows.types[name].wide or unparsed_of(name) in rows.types for rows in sides
        )
        fits = self._comparison.sizes.width(name) * self._index.size <= largest_column(self._comparison.engine)
        return plain and fits and name not in self._comparison.excused

    def compare(self, names: Sequence[str], record: Recorder) -> None:
        engine, sizes = self._comparison.engine, self._comparison.sizes
        values = {name: engine.dialect.quote(name) for name in names}
        serving, offline = engine.each(
            lambda side: self._index.fetch(engine, side.matched, values, names),
            self._comparison.sides,
            sizes.scan_bytes(names),
        )
        held = max(sizes.work_bytes(name, self._index.size) for name in names)
        engine.each(lambda name: record(name, self._outcome(serving[name], offline[name])), names, held)

    def scan(self, names: Sequence[str], record: Recorder, sampled: np.ndarray) -> BySide[Columns]:
        """Compare the features that need no engine, and return their values at the `sampled` row indexes."""
        comparison, (serving, offline) = self._comparison, self._comparison.direct
        if not (serving and offline):
            return BySide({}, {})

        def visit(whole: BySide[Whole]) -> None:
            record(whole.offline.values.name, self._outcome_of_whole(*whole))

        names = [name for name in names if not comparison.rules.for_column(name).max_lag]
        return read_features(comparison.engine, BySide(serving, offline), names, visit, sampled)

    def count_wrong_rows(self, others: Sequence[str]) -> int:
        """Returns the number of rows that mismatch here, or that are in one of these tables of `ROW`s."""
        for table in others:
            rows = self._comparison.engine.fetch(f"select {ROW} from {table}").to_series()
            self._is_wrong |= self._index.row.is_in(rows.implode()).to_numpy()
        return int(np.count_nonzero(self._is_wrong))

    def _outcome_of_whole(self, serving: Whole, offline: Whole) -> Skewed | Clean:
        """A checksum is tried first, where that is faster and the sample has no mismatch already."""
        name, sampled = offline.values.name, offline.sampled
        if len(offline.values) > _REORDERED_IN_CACHE or offline.values.dtype.is_nested():
            tolerance = self._comparison.tolerance(name, sampled)
            if pl.Series.equals(*self._alike(serving.sampled, sampled, tolerance)):
                served, computed = self._alike(serving.values, offline.values, tolerance)
                words = words_for(served, computed)
                if words and serving.side.checksum(words(served)) == offline.side.checksum(words(computed)):
                    return Clean(_missing_in(served) and _missing_in(serving.side.in_index_order(served)))
        served, computed = (whole.side.in_index_order(whole.values) for whole in (serving, offline))
        return self._outcome(served, computed, sampled)

    def _outcome(self, serving: pl.Series, offline: pl.Series, sampled: pl.Series | None = None) -> Skewed | Clean:
        comparison, name, missing = self._comparison, offline.name, _missing_in(offline)
        if (cells := self._mismatching(serving, offline, sampled)) is None:
            return Clean(missing)
        context, row_indexes = self._context, cells["row_index"].to_numpy()
        self._is_wrong[row_indexes] = True
        counts = Counts(
            mismatches=cells.height,
            missing_in_serving=cells["serving"].null_count(),
            missing_in_offline=cells["offline"].null_count(),
            both_missing=missing - cells["offline"].null_count(),
            positive=int(context[POSITIVE].gather(row_indexes).sum()) if POSITIVE in context else 0,
        )
        if offline.dtype.is_nested():
            # Only its commonest value is asked for, which a hash can stand for.
            offline = offline.hash().reinterpret(signed=True).set(offline.is_null(), None)
            cells = cells.with_columns(offline=offline.gather(row_indexes), serving=None)
        row = pl.Series(ROW, self._index.row.to_numpy()[row_indexes])
        unit = pl.Series(UNIT, row if comparison.sample.unit == ROW else self._index.request.to_numpy()[row_indexes])
        where = [unit, row, *([context[TIME].gather(row_indexes).alias("time")] if TIME in context else [])]
        cells = pl.DataFrame([*where, cells["offline"], cells["serving"]])
        cells = comparison.typed(cells, {"offline": name, "serving": name, "time": comparison.rules.time or ""})
        return Skewed(
            counts,
            int(context[POSITIVE].sum()) if POSITIVE in context else 0,
            cells,
            Tally.all_but(offline, row_indexes, cells["offline"].dtype),
            [_clustered(members[row_indexes], sizes) for members, sizes in self._clusters],
        )

    def _mismatching(self, serving: pl.Series, offline: pl.Series, sampled: pl.Series | None) -> pl.DataFrame | None:
        """`row_index`, `serving` and `offline`. Only values that are not plainly equal are put to `same_value`."""
        engine, type_ = self._comparison.engine, self._comparison.offline.unique.types[offline.name]
        unequal = _unequal(serving, offline) if serving.dtype == offline.dtype else None
        if not (count := len(offline) if unequal is None else unequal.sum()):
            return None
        tolerance = self._comparison.tolerance(offline.name, sampled)
        if unequal is None or count > len(offline) * _WORTH_NARROWING:
            unequal = _unequal(*self._alike(serving, offline, tolerance))
            if not unequal.any():
                return None
        cells = pl.DataFrame({"row_index": self._row_indexes, "serving": serving, "offline": offline}).filter(unequal)
        cells = in_common_type(cells)
        same = same_value(engine.dialect, "serving", "offline", type_, tolerance)
        if type_.kind == "number":
            # Polars runs this SQL too, and ten times faster than a trip to the engine.
            cells = cells.filter(~pl.sql_expr(same))
        elif type_.nested or is_tolerant(type_, tolerance):
            close = engine.evaluate(cells, f"select row_index from frame where {same}").to_series()
            cells = cells.filter(~cells["row_index"].is_in(close.implode()))
        return cells if cells.height else None

    def _alike(self, serving: pl.Series, offline: pl.Series, tolerance: Tolerance) -> tuple[pl.Series, pl.Series]:
        """In one type, in which equal values match. Where it can be float32, last digits make no difference."""
        type_, sides = self._comparison.offline.unique.types[offline.name], (serving, offline)
        if tolerance.covers_float32(type_):
            narrow = pl.List(pl.Float32) if type_.nested else pl.Float32
            one, other = (values.cast(narrow, wrap_numerical=True) for values in sides)
            # Any two values that are too large for it would become equal.
            numbers = [chunk.explode() for chunk in other.get_chunks()] if type_.nested else [other]
            if all(is_finite(part) or not part.is_infinite().any() for part in numbers):
                return one, other
        if serving.dtype != offline.dtype:
            serving, offline = (in_common_type(values.to_frame()).to_series() for values in sides)
        return serving, offline

    @cached_property
    def _row_indexes(self) -> pl.Series:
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
        """For requests and for each entity: which one each row is in, and their sizes."""
        hashes = self._context | {REQUEST: self._index.request}
        found = [_members(hashes[name].to_numpy()) for name in clustered_by(self._comparison)]
        return [(members, np.bincount(members).astype(float)) for members in found]


def _unequal(one: pl.Series, other: pl.Series) -> pl.Series:
    # The operator plans no query.
    return one.ne_missing(other) if one.has_nulls() or other.has_nulls() or one.dtype.is_nested() else one != other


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
