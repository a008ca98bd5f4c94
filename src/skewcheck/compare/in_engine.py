"""Comparing features in the engine: by checksum, and then over a join of a few at a time."""

import math
from collections.abc import Sequence
from typing import Any

import polars as pl

from skewcheck.common.errors import SkewcheckError
from skewcheck.compare import tally
from skewcheck.compare.comparer import POSITIVE, TIME, Clean, Counts, Recorder, Skewed, clustered_by, context_of
from skewcheck.compare.comparison import Comparison
from skewcheck.compare.tally import Tally, fetch_tally, is_varied
from skewcheck.engine.dialect import in_share
from skewcheck.engine.types import INTEGER
from skewcheck.join.index import INPUT_CHANGED
from skewcheck.join.rows import REQUEST, ROW, UNIT, Rows
from skewcheck.join.same import Tolerance
from skewcheck.join.sizes import batched
from skewcheck.stats.clusters import ClusterSums

FEATURES_PER_JOIN = 20
# What became of a cell. Positive ones are mismatches.
BOTH_MISSING, SAME, DIFFERENT, MISSING_IN_SERVING, MISSING_IN_OFFLINE = -1, 0, 1, 2, 3


def batches(comparison: Comparison, names: Sequence[str]) -> list[list[str]]:
    """Groups of features small enough for their stored pairs to stay in memory, where one feature's can."""
    sizes, rows = comparison.sizes, comparison.matched_rows
    held = {name: 2 * max(sizes.width(name) * rows, sizes.scan_bytes([name])) for name in names}
    return batched(held, comparison.engine.join_memory or math.inf, FEATURES_PER_JOIN)


class Checksums:
    """Proves features clean with no join: each side's matched rows are streamed into a sum keyed by the row.

    Equal sums clear a feature. Unequal ones prove nothing, since values may differ and still match.
    """

    def __init__(self, comparison: Comparison, names: Sequence[str]) -> None:
        self._comparison = comparison
        self._numbers = {name: number for number, name in enumerate(names)}
        # Summing these as float32 lets last digits and float32 storage through.
        self._narrowed = {
            name for name in names if self._covers_float32(name, Tolerance.of(comparison.rules.for_column(name)))
        }

    def aggregates(self, rows: Rows, names: Sequence[str]) -> list[str]:
        dialect, aggregates = rows.dialect, []
        for name in filter(self._numbers.__contains__, names):
            value = column = dialect.quote(name)
            # Values that the sum does not see. One is enough to send the feature to the join.
            unseen = [f"count({dialect.quote(unparsed)})" for unparsed in rows.with_unparsed([name])[1:]]
            if name in self._narrowed and rows.types[name].nested:
                value = dialect.transform(column, lambda x: f"coalesce(cast({dialect.as_float32(x)} as double), {x})")
            elif name in self._narrowed:
                value = dialect.as_float32(column)
                unseen.append(f"count({column}) - count({value})")
            number = self._numbers[name]
            aggregates.append(f"{dialect.checksum(ROW, rows.hashable(name, value))} as sum_{number}")
            aggregates.append(f"count({column}) as present_{number}")
            if unseen:
                aggregates.append(f"{' + '.join(unseen)} as unseen_{number}")
        return aggregates

    def cleared(self, serving: dict[str, Any], offline: dict[str, Any]) -> dict[str, int]:
        """The features shown to match on every row, with the number of rows where they are missing."""
        comparison = self._comparison
        return {
            name: comparison.matched_rows - offline[f"present_{number}"]
            for name, number in self._numbers.items()
            if f"sum_{number}" in serving
            and serving[f"sum_{number}"] == offline[f"sum_{number}"]
            and not any(side.get(f"unseen_{number}") for side in (serving, offline))
            # The sample may have shown that the feature needs a tighter tolerance than float32's.
            and (name not in self._narrowed or self._covers_float32(name, comparison.tolerance(name)))
        }

    def _covers_float32(self, name: str, tolerance: Tolerance) -> bool:
        return tolerance.covers_float32(self._comparison.offline.matched.types[name])


class EngineComparer:
    def __init__(self, comparison: Comparison) -> None:
        self._comparison = comparison
        # For each batch with mismatches, a table of the `ROW`s that have any.
        self.wrong_rows: list[str] = []

    def can_compare(self, name: str) -> bool:
        return True

    def compare(self, names: Sequence[str], record: Recorder) -> None:
        engine, pairs = self._comparison.engine, _Pairs(self._comparison, names)
        sizes, rows = self._comparison.sizes, min(self._comparison.matched_rows, tally.MOST_VALUES)
        held = max(sizes.work_bytes(name, sizes.values(name, rows)) for name in names)
        engine.each(lambda name: record(name, pairs.outcome(name)), names, held)
        if wrong := [f"f_{index} > 0" for index, name in enumerate(names) if pairs.counts[name].mismatches]:
            self.wrong_rows.append(engine.store(f"select {ROW} from {pairs.table} where {' or '.join(wrong)}", "wrong"))
        pairs.drop()

    def count_wrong_rows(self) -> int:
        """Returns the number of rows on which any feature mismatches."""
        distinct = " union ".join(f"select * from {table}" for table in self.wrong_rows)
        return self._comparison.engine.count(f"({distinct})") if distinct else 0


class _Pairs:
    """A stored table of some features' pairs: `o_i`, `s_i` and the cell's fate `f_i` for feature i."""

    def __init__(self, comparison: Comparison, names: Sequence[str]) -> None:
        self.comparison, self.names = comparison, names
        self.engine = comparison.engine
        self._context = context_of(comparison)
        needs = [ROW, REQUEST, *(name for name, _ in self._context.values())]
        context = [f"s.{ROW}", f"s.{REQUEST}"]
        context += [f"{spell(comparison.on_either_side(n))} as {alias}" for alias, (n, spell) in self._context.items()]
        cells = [cell for index, name in enumerate(names) for cell in self._cells(index, name)]
        self._parts = [
            self.engine.store(f"select {', '.join([*context, *cells])} from {pairs}", "pairs")
            for pairs in comparison.pairs_in_parts(needs, names)
        ]
        self.table = f"({' union all '.join(f'select * from {part}' for part in self._parts)}) pairs"
        self.counts, self.positive_rows = self._count()
        self._clusters = self._count_clusters()

    def outcome(self, name: str) -> Skewed | Clean:
        counts = self.counts[name]
        if not counts.mismatches:
            return Clean(counts.both_missing)
        return Skewed(counts, self.positive_rows, self._mismatching(name), self._matching(name), self._clusters[name])

    def drop(self) -> None:
        for part in self._parts:
            self.engine.drop(part)

    def _mismatching(self, name: str) -> pl.DataFrame:
        index, rules, unit = self.names.index(name), self.comparison.rules, self.comparison.sample.unit
        share = self._most_values(name) / self.counts[name].mismatches
        serving = "cast(null as bigint)" if self._is_nested(name) else f"s_{index}"
        cells = self.engine.fetch(
            f"select {unit} as {UNIT}, {ROW}, {f'{TIME} as time, ' if rules.time else ''}"
            f"o_{index} as offline, {serving} as serving from {self.table} "
            f"where f_{index} > 0 and {in_share(unit, share)}"
        )
        return self.comparison.typed(cells, {"offline": name, "serving": name, "time": rules.time or ""})

    def _matching(self, name: str) -> Tally:
        index, comparison = self.names.index(name), self.comparison
        nested = self._is_nested(name)
        return fetch_tally(
            self.engine,
            f"(select {ROW}, o_{index} from {self.table} where f_{index} <= 0)",
            f"o_{index}",
            INTEGER if nested else comparison.offline.unique.types[name],
            comparison.matched_rows - self.counts[name].mismatches,
            varied=nested or is_varied(comparison.sample.offline.get_column(name)),
            most=self._most_values(name),
        )

    def _most_values(self, name: str) -> int:
        # A nested value is fetched as its hash.
        return self.comparison.sizes.values(ROW if self._is_nested(name) else name, tally.MOST_VALUES)

    def _count_clusters(self) -> dict[str, list[ClusterSums]]:
        skewed = {index: name for index, name in enumerate(self.names) if self.counts[name].mismatches}
        counted = {name: list[ClusterSums]() for name in skewed.values()}
        for cluster in clustered_by(self.comparison) if skewed else []:
            wrong = ", ".join(f"cast(count(case when f_{i} > 0 then 1 end) as double) as m_{i}" for i in skewed)
            sums = ", ".join(f"sum(m_{i} * m_{i}) as mm_{i}, sum(m_{i} * n) as mn_{i}" for i in skewed)
            found = self.engine.row(
                f"select count(*) as clusters, sum(n * n) as nn, {sums} from "
                f"(select cast(count(*) as double) as n, {wrong} from {self.table} group by {cluster}) t"
            )
            for index, name in skewed.items():
                counted[name].append(
                    ClusterSums(found["clusters"], found["nn"], found[f"mm_{index}"], found[f"mn_{index}"])
                )
        return counted

    def _is_nested(self, name: str) -> bool:
        return self.comparison.offline.unique.types[name].nested

    def _cells(self, index: int, name: str) -> list[str]:
        comparison, column = self.comparison, self.engine.dialect.quote(name)
        no_serving, no_offline = comparison.missing("s", name), comparison.missing("o", name)
        fate = (
            f"cast(case when {comparison.mismatch(name)} then case when {no_serving} then {MISSING_IN_SERVING} "
            f"when {no_offline} then {MISSING_IN_OFFLINE} else {DIFFERENT} end "
            f"when {no_offline} then {BOTH_MISSING} else {SAME} end as tinyint) as f_{index}"
        )
        if self._is_nested(name):
            # Only its commonest value is asked for, which a hash can stand for.
            digest = self.engine.dialect.hash(comparison.offline.unique.hashable(name, f"o.{column}"))
            return [fate, f"case when o.{column} is not null then {digest} end as o_{index}"]
        return [fate, f"o.{column} as o_{index}", f"s.{column} as s_{index}"]

    def _count(self) -> tuple[dict[str, Counts], int]:
        positive = POSITIVE if POSITIVE in self._context else "false"
        conditions = {
            "mismatches": "> 0",
            "missing_in_serving": f"= {MISSING_IN_SERVING}",
            "missing_in_offline": f"= {MISSING_IN_OFFLINE}",
            "both_missing": f"= {BOTH_MISSING}",
            "positive": f"> 0 and {positive}",
        }
        sums = (
            f"count_if(f_{index} {condition}) as {field}_{index}"
            for index in range(len(self.names))
            for field, condition in conditions.items()
        )
        found: dict[str, Any] = self.engine.row(
            f"select count(*) as n, count_if({positive}) as positives, {', '.join(sums)} from {self.table}"
        )
        if found["n"] != self.comparison.matched_rows:
            raise SkewcheckError(INPUT_CHANGED)
        counts = {
            name: Counts(**{field: found[f"{field}_{index}"] or 0 for field in conditions})
            for index, name in enumerate(self.names)
        }
        return counts, found["positives"] or 0
