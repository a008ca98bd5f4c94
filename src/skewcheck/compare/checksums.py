"""Proving that features are clean without joining them.

Each side's matched rows are streamed once into a checksum per feature, keyed by the row. Equal checksums
clear the feature; unequal ones prove nothing, since values may differ and still match.
"""

from collections.abc import Sequence
from typing import Any

from skewcheck.compare.comparison import Comparison
from skewcheck.compare.same import Tolerance
from skewcheck.join.rows import ROW, Rows


class Checksums:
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
            and (name not in self._narrowed or self._covers_float32(name, comparison.tolerances[name]))
        }

    def _covers_float32(self, name: str, tolerance: Tolerance) -> bool:
        return tolerance.covers_float32(self._comparison.offline.matched.types[name])
