"""What comparing the paired rows measured."""

from dataclasses import dataclass, field
from functools import cached_property

from skewcheck.common.sides import BySide
from skewcheck.compare.direct import DirectSide
from skewcheck.compare.sample import HEAD_ROWS, Evidence, Sample, bytes_per_row
from skewcheck.join.joined import Joined
from skewcheck.join.rows import ROW, Rows
from skewcheck.join.same import Tolerance, same_value
from skewcheck.result.feature import FeatureResult


@dataclass(frozen=True)
class Comparison(Joined):
    """The joined sides with each feature's measurements. With no paired rows, only the uncompared are there."""

    sample: Sample = field(default_factory=Sample)
    # Measured and not judged: no status is set.
    features: dict[str, FeatureResult] = field(default_factory=dict)
    # Only features with mismatches have evidence.
    evidence: dict[str, Evidence] = field(default_factory=dict)
    # The matched rows on which any feature mismatches; None where none were compared.
    mismatching_rows: int | None = None
    tolerances: dict[str, Tolerance] = field(default_factory=dict)
    # For a feature with `max_lag`: the table of the `ROW`s that the lag excuses.
    excused: dict[str, str] = field(default_factory=dict)

    @classmethod
    def of(cls, joined: Joined) -> "Comparison":
        """Returns a comparison with nothing measured yet."""
        return cls(**{name: getattr(joined, name) for name in Joined.__dataclass_fields__})

    @cached_property
    def direct(self) -> BySide[DirectSide | None]:
        """Readers of the columns that need no engine."""
        index = self.index
        return BySide(
            *(
                DirectSide(columns, index, side) if columns and index else None
                for side, columns in self.direct_columns.items()
            )
        )

    @cached_property
    def nested_bytes(self) -> dict[str, float]:
        """Roughly what a row of each of offline's nested columns takes. Even the first rows are slow to read."""
        rows = self.aligned.offline
        if not (nested := [name for name in rows.names if rows.types[name].nested]):
            return {}
        head = self.engine.fetch(f"select * from {rows.select(nested)} t limit {HEAD_ROWS}")
        return {column.name: bytes_per_row(column) for column in head.get_columns()}

    def same(self, name: str, offline: Rows | None = None) -> str:
        """SQL over `pairs` for whether a column's two values match."""
        dialect, sides = self.engine.dialect, {"s": self.serving.unique, "o": offline or self.offline.unique}
        served, computed = (f"{side}.{dialect.quote(name)}" for side in sides)
        same = same_value(dialect, served, computed, sides["s"].types[name], self.tolerances.get(name, Tolerance()))
        unparsed = [self._unparsed(side, rows, name) for side, rows in sides.items()]
        return same if unparsed == ["null", "null"] else f"({same} and {' is not distinct from '.join(unparsed)})"

    def mismatch(self, name: str) -> str:
        """SQL over `pairs`, with `ROW`, for whether a feature is skewed on a row."""
        excused = f" and s.{ROW} not in (select * from {self.excused[name]})" if name in self.excused else ""
        return f"(not {self.same(name)}{excused})"
