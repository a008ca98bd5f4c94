"""The one query that sets the two sides of each row next to each other."""

from collections.abc import Iterable

import polars as pl

from skewcheck.compare.comparison import Comparison
from skewcheck.compare.same import Tolerance, same_value
from skewcheck.engine.types import DataType
from skewcheck.impact.sides import Sides
from skewcheck.join.rows import ROW


class PairedQuery:
    """Collects expressions over serving `s` and offline `o`, and names them, so that users' names cannot clash."""

    def __init__(self, comparison: Comparison, sides: Sides) -> None:
        self._comparison, self._dialect = comparison, comparison.engine.dialect
        self._sides = {"o": sides.offline} | ({"s": sides.serving} if sides.serving else {})
        self._needed = dict.fromkeys(comparison.key)
        self._aliases: dict[str, str] = {}

    def add(self, sql: str) -> str:
        """Returns the name of its column in the result."""
        return self._aliases.setdefault(sql, f"c{len(self._aliases)}")

    def type_of(self, name: str, sides: str = "os") -> DataType | None:
        holders = (self._sides[side] for side in sides if side in self._sides)
        return next((rows.types[name] for rows in holders if name in rows.types), None)

    def column(self, side: str, name: str) -> str:
        self._needed[name] = None
        return f"{side}.{self._dialect.quote(name)}"

    def present(self, side: str) -> str:
        return f"({self.column(side, self._comparison.key[0])} is not null)" if side in self._sides else "false"

    def either(self, name: str, order: str = "os") -> str:
        """The first value that is not missing. The column must be on some side."""
        type_ = self.type_of(name, order)
        sides = [side for side in order if self.type_of(name, side) == type_]
        return f"coalesce({', '.join([*(self.column(side, name) for side in sides), 'null'])})"

    def mismatch(self, name: str) -> str:
        """As the feature's verdict counts it."""
        self._needed |= dict.fromkeys([name, ROW])
        return f"({self.present('s')} and {self.present('o')} and {self._comparison.mismatch(name)})"

    def difference(self, name: str) -> str:
        """As a model feels it: a declared tolerance or an allowed lag excuses nothing."""
        same, type_ = self._comparison.same(name), self._sides["o"].types[name]
        values = self.column("s", name), self.column("o", name)
        if self._comparison.tolerances.get(name, Tolerance()).declared:
            same += f" and {same_value(self._dialect, *values, type_, Tolerance())}"
        return f"({self.present('s')} and {self.present('o')} and not ({same}))"

    def fetch(self) -> pl.DataFrame:
        relations = [f"{rows.select(rows.with_unparsed(self._needed))} {side}" for side, rows in self._sides.items()]
        on = f" on {self._dialect.same_key(self._comparison.key, 's', 'o')}" if len(relations) == 2 else ""
        columns = ", ".join(f"{sql} as {alias}" for sql, alias in self._aliases.items())
        return self._comparison.engine.fetch(f"select {columns} from {' full join '.join(relations)}{on}")

    def add_all(self, names: Iterable[str], order: str = "os") -> dict[str, str]:
        """Each of these columns that some side has."""
        return {name: self.add(self.either(name, order)) for name in names if self.type_of(name)}
