"""Counting mismatches over the join of a few features at a time."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import polars as pl

from skewcheck.compare import tally
from skewcheck.compare.comparison import INPUT_CHANGED, Comparison
from skewcheck.compare.rows import REQUEST, ROW, UNIT
from skewcheck.compare.tally import FEW_DISTINCT, Tally, fetch_tally
from skewcheck.engine.dialect import in_share
from skewcheck.engine.types import INTEGER
from skewcheck.errors import SkewcheckError

FEATURES_PER_JOIN = 20
# What a join holds for each row, besides its features.
KEY_BYTES = 80
# What became of a cell. Positive ones are mismatches.
BOTH_MISSING, SAME, DIFFERENT, MISSING_IN_SERVING, MISSING_IN_OFFLINE = -1, 0, 1, 2, 3


@dataclass(frozen=True)
class Counts:
    mismatches: int
    missing_in_serving: int
    missing_in_offline: int
    both_missing: int
    # Mismatches among the rows with a positive label.
    positive: int


def batches(comparison: Comparison, names: Sequence[str]) -> list[Sequence[str]]:
    """Groups of features small enough for their stored pairs to stay in memory, where one feature's can."""
    budget, groups = comparison.engine.join_memory or math.inf, [list[str]()]
    for name in names:
        wider = [*groups[-1], name]
        if groups[-1] and (len(wider) > FEATURES_PER_JOIN or 2 * _bytes_of(comparison, wider) > budget):
            groups.append([])
        groups[-1].append(name)
    return [group for group in groups if group]


def _bytes_of(comparison: Comparison, names: Sequence[str]) -> float:
    """Roughly what one side's values of these columns take in the engine."""
    sample = comparison.sample.offline
    sizes = (sample.get_column(name).estimated_size() / sample.height for name in names)
    return comparison.matched_rows * sum(8 if size <= 8 else 16 + size for size in sizes)


def _class_label(comparison: Comparison) -> str | None:
    """The label column, where a side has one that tells positive rows from others."""
    impact, types = comparison.rules.impact, {**comparison.offline.unique.types, **comparison.serving.unique.types}
    label = impact.label if impact and impact.task != "regression" else None
    return label if label and label in types and not types[label].nested else None


class Joined:
    """A stored table of some features' pairs: `o_i`, `s_i` and the cell's fate `f_i` for feature i."""

    def __init__(self, comparison: Comparison, names: Sequence[str]) -> None:
        self.comparison, self.names = comparison, names
        self.engine = comparison.engine
        self._entities = {
            f"_sc_entity_{index}": name
            for index, name in enumerate(comparison.rules.entities)
            if [name] != comparison.request
        }
        self._label = _class_label(comparison)
        context, needs = self._context()
        cells = [cell for index, name in enumerate(names) for cell in self._cells(index, name)]
        # A join that spills is many times slower than several that each take a part of the keys.
        held = _bytes_of(comparison, names) + KEY_BYTES * comparison.matched_rows
        parts = math.ceil(held / self.engine.join_memory) if self.engine.join_memory else 1
        self._parts = [
            self.engine.store(
                f"select {', '.join([*context, *cells])} from {comparison.pairs([*needs, *names], part=(part, parts))}",
                "pairs",
            )
            for part in range(parts)
        ]
        self.table = f"({' union all '.join(f'select * from {part}' for part in self._parts)}) pairs"
        self.counts, self.positive_rows = self._count()

    def drop(self) -> None:
        for part in self._parts:
            self.engine.drop(part)

    def mismatching_cells(self, name: str) -> pl.DataFrame:
        """`offline` and `serving` with `UNIT`, `ROW` and any `time`: all of them, or a bounded share."""
        index, rules, unit = self.names.index(name), self.comparison.rules, self.comparison.sample.unit
        share = tally.MOST_VALUES / self.counts[name].mismatches
        serving = "cast(null as bigint)" if self._is_nested(name) else f"s_{index}"
        cells = self.engine.fetch(
            f"select {unit} as {UNIT}, {ROW}, {'_sc_time as time, ' if rules.time else ''}"
            f"o_{index} as offline, {serving} as serving from {self.table} "
            f"where f_{index} > 0 and {in_share(unit, share)}"
        )
        return self.comparison.typed(cells, {"offline": name, "serving": name, "time": rules.time or ""})

    def matching_tally(self, name: str) -> Tally:
        index, comparison = self.names.index(name), self.comparison
        nested = self._is_nested(name)
        return fetch_tally(
            self.engine,
            f"(select {ROW}, o_{index} from {self.table} where f_{index} <= 0)",
            f"o_{index}",
            INTEGER if nested else comparison.offline.unique.types[name],
            comparison.matched_rows - self.counts[name].mismatches,
            varied=nested or comparison.sample.offline.get_column(name).n_unique() >= FEW_DISTINCT,
        )

    def effective_rows(self) -> dict[str, float]:
        """What each skewed feature's rows are worth as independent trials, given that they cluster."""
        rows = self.comparison.matched_rows
        skewed = {index: name for index, name in enumerate(self.names) if self.counts[name].mismatches}
        worth = dict.fromkeys(skewed.values(), float(rows))
        clusters = [*[REQUEST] * (self.comparison.request != self.comparison.key), *self._entities]
        for cluster in clusters if skewed else []:
            wrong = ", ".join(f"cast(count(case when f_{i} > 0 then 1 end) as double) as m_{i}" for i in skewed)
            sums = ", ".join(f"sum(m_{i} * m_{i}) as mm_{i}, sum(m_{i} * n) as mn_{i}" for i in skewed)
            found = self.engine.row(
                f"select count(*) as clusters, sum(n * n) as nn, {sums} from "
                f"(select cast(count(*) as double) as n, {wrong} from {self.table} group by {cluster}) t"
            )
            for index, name in skewed.items():
                rate = self.counts[name].mismatches / rows
                spread = found[f"mm_{index}"] - 2 * rate * found[f"mn_{index}"] + rate**2 * found["nn"]
                if rate == 1:
                    worth[name] = min(worth[name], found["clusters"])
                elif spread > 0:
                    worth[name] = min(worth[name], rate * (1 - rate) * rows**2 / spread)
        return worth

    def _is_nested(self, name: str) -> bool:
        return self.comparison.offline.unique.types[name].nested

    def _context(self) -> tuple[list[str], list[str]]:
        """The columns stored beside the features, and the names that they read."""
        time, either = self.comparison.rules.time, self.comparison.on_either_side
        columns = [f"s.{ROW}", f"s.{REQUEST}"]
        columns += [f"{self.engine.dialect.hash(either(name))} as {alias}" for alias, name in self._entities.items()]
        if time:
            columns.append(f"{either(time)} as _sc_time")
        if self._label:
            columns.append(f"try_cast({either(self._label)} as double) > 0 as _sc_positive")
        return columns, [ROW, REQUEST, *self._entities.values(), *filter(None, [time, self._label])]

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
        positive = "_sc_positive" if self._label else "false"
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
