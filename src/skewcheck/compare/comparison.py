"""What comparing the paired rows measured."""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from functools import cached_property

import polars as pl

from skewcheck.common.sides import BySide
from skewcheck.compare.direct import DirectSide
from skewcheck.compare.sample import Evidence, Sample
from skewcheck.engine.types import TEXT
from skewcheck.join.accounting import Side
from skewcheck.join.joined import Joined
from skewcheck.join.rows import ROW, Rows
from skewcheck.join.same import Tolerance, same_value
from skewcheck.result.base import LONGEST_VALUE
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
    _tolerances: dict[str, Tolerance] = field(default_factory=dict)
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
                DirectSide(self.engine, self.sizes, columns, index, side) if columns and index else None
                for side, columns in self.direct_columns.items()
            )
        )

    def abridged(self, names: Iterable[str]) -> "Comparison":
        """Returns the same comparison with the long texts of these features cut to what is shown, and a hash."""
        dialect, most = self.engine.dialect, LONGEST_VALUE + 1
        long = [name for name in names if self.types[name] == TEXT and self.sizes.width(name) > 2 * most]

        def short(text: str) -> str:
            cut = f"left({text}, {most}) || cast({dialect.hash(text)} as string)"
            return f"case when length({text}) > {most} then {cut} else {text} end"

        def cut(side: Side) -> Side:
            unique, matched = side.unique, side.matched
            for name in long:
                column = {name: (short(dialect.quote(name)), TEXT)}
                unique, matched = unique.adding(column, [name]), matched.adding(column, [name])
            return replace(side, unique=unique, matched=matched)

        sizes = self.sizes.cut(dict.fromkeys(long, 2 * most))
        return replace(self, serving=cut(self.serving), offline=cut(self.offline), sizes=sizes) if long else self

    def tolerance(self, name: str, sampled: pl.Series | None = None) -> Tolerance:
        """Returns a column's tolerance. `sampled` are its offline values in the sample, until that is drawn.

        It is worked out on demand, since most features are equal to the last digit.
        """
        if name not in self._tolerances:
            if sampled is None and (name not in self.sample.offline or name not in self.columns.features):
                return Tolerance()
            sampled = self.sample.offline[name].head(self.sample.uniform) if sampled is None else sampled
            self._tolerances[name] = Tolerance.of(self.rules.for_column(name), sampled)
        return self._tolerances[name]

    def same(self, name: str, offline: Rows | None = None) -> str:
        """SQL over `pairs` for whether a column's two values match."""
        dialect, sides = self.engine.dialect, {"s": self.serving.unique, "o": offline or self.offline.unique}
        served, computed = (f"{side}.{dialect.quote(name)}" for side in sides)
        same = same_value(dialect, served, computed, sides["s"].types[name], self.tolerance(name))
        unparsed = [self._unparsed(side, rows, name) for side, rows in sides.items()]
        return same if unparsed == ["null", "null"] else f"({same} and {' is not distinct from '.join(unparsed)})"

    def mismatch(self, name: str) -> str:
        """SQL over `pairs`, with `ROW`, for whether a feature is skewed on a row."""
        excused = f" and s.{ROW} not in (select * from {self.excused[name]})" if name in self.excused else ""
        return f"(not {self.same(name)}{excused})"
