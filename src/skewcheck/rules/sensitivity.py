"""Which columns' values may be shown. Nothing else reads `sensitive` or decides it."""

from collections.abc import Iterable
from dataclasses import dataclass, replace

from skewcheck.rules.model import Rules, RunRules


@dataclass(frozen=True)
class Sensitivity:
    """The columns that the rules mark, and the tainted ones: those found to hold a marked column's values."""

    rules: RunRules
    tainted: frozenset[str] = frozenset()

    @property
    def patterns(self) -> list[str]:
        """The names and globs that the rules mark."""
        return [pattern for pattern, entry in self.rules.features.items() if entry.sensitive]

    @property
    def shows_examples(self) -> bool:
        """False under `examples: 0`, which keeps the cells of every column out of the outputs."""
        return isinstance(self.rules, Rules) and self.rules.examples > 0

    @property
    def shows_everything(self) -> bool:
        """Whether text that may quote any cell, such as the error of a user's model, can be shown."""
        return self.shows_examples and not self.patterns

    def hides(self, column: str | None) -> bool:
        """Returns whether the column's values must stay out of every output."""
        return column is not None and (column in self.tainted or self.rules.for_column(column).sensitive)

    def including(self, columns: Iterable[str]) -> "Sensitivity":
        return replace(self, tainted=self.tainted.union(columns))
