"""Which skewed features are wrong only because their inputs are."""

import itertools
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from skewcheck.common.text import listed
from skewcheck.diagnose.causes.base import Detector, Fit, decimal_step
from skewcheck.diagnose.context import Context
from skewcheck.diagnose.lineage.formulas import FITTED_ROWS, Formula, SampleColumns, Search, from_sql
from skewcheck.diagnose.pairs import FeatureSkew
from skewcheck.join.columns import words_of

if TYPE_CHECKING:
    from skewcheck.diagnose.sql_lineage import Lineage

# An input is wrong in this share of the requests in which its feature is. Two inputs may divide them.
LEAST_COVER = 0.1
# A formula holds in serving on this share of the rows whose inputs are wrong, or the feature is not that formula there.
HOLDS_IN_SERVING = 0.9
# With more possible inputs than this, only those that move with the feature are tried.
MOST_PARENTS, LEAST_CORRELATION = 8, 0.15
_DERIVED_WORDS = {"log", "ln", "ratio", "per", "share", "rate", "pct", "z", "norm", "scaled", "rank", "total", "diff"}
_INHERITED = Detector("inherited", lambda _: None, "inherits the fault in one of its inputs", "")


class Inheritance(NamedTuple):
    # For each skewed input, the rows of the sample on which the feature inherits from it.
    rows: dict[str, np.ndarray]

    @property
    def all_rows(self) -> np.ndarray:
        return np.asarray(np.any(list(self.rows.values()), axis=0))

    def as_cause(self) -> tuple[Detector, Fit]:
        inputs = listed(list(self.rows))
        summary = f"Both sides compute it alike, and it inherits the fault in {inputs}"
        fit = Fit(self.all_rows, f"inherits the fault in {inputs}", summary, {"columns": list(self.rows)})
        return _INHERITED, fit._replace(advice=f"Fix {inputs}; this feature needs no change.")


def find_inheritance(
    context: Context, skews: Mapping[str, FeatureSkew], sql: "Lineage | None" = None
) -> dict[str, Inheritance]:
    """Returns what each feature inherits, with no cycle. Formulas come from the user's SQL, or else from the data."""
    if len(skews) < 2:
        return {}
    lineage, found = _Lineage(context, skews), dict[str, Inheritance]()
    declared = {name: inputs for name in skews if (inputs := context.rules.for_column(name).derived_from)}
    written = {name: text for name in skews if sql and (text := sql.formula(name))}
    skewed = {name.lower() for name in skews}
    # Data alone cannot tell revenue = price * qty from price = revenue / qty, so the likelier child chooses first.
    for name in sorted(skews, key=lambda name: (name in declared, lineage.derivedness(name)), reverse=True):
        barred, formulas = {name, *descendants(name, found)}, list[Iterable[Formula]]()
        if name in written and skewed.intersection(written[name][1]):
            formulas.append(filter(None, [from_sql(context, skews[name], *written[name])]))
        if name in declared or not (sql and sql.has(name)):
            formulas.append(lineage.formulas(name, declared.get(name), barred))
        best, most = None, 0
        for formula in itertools.chain(*formulas):
            inherited = None if barred.intersection(formula.inputs) else lineage.inherited(name, formula)
            if inherited and (rows := int(inherited.all_rows.sum())) > most:
                best, most = inherited, rows
                if most >= 0.97 * len(skews[name].evidence.wrong):
                    break
        if best := best or (lineage.as_declared(name, declared[name], barred) if name in declared else None):
            found[name] = best
    return found


def descendants(name: str, inheritance: Mapping[str, Inheritance]) -> list[str]:
    """Returns the features that inherit from this one, directly or not."""
    found = [name]
    for parent in found:
        found += [child for child, own in inheritance.items() if parent in own.rows and child not in found]
    return found[1:]


def _sounds_derived(name: str) -> bool:
    words = words_of(name)
    # Between two words an x is a product. Elsewhere it is a name or an axis.
    return "x" in words[1:-1] or not _DERIVED_WORDS.isdisjoint(words)


class _Lineage:
    def __init__(self, context: Context, skews: Mapping[str, FeatureSkew]) -> None:
        self._context, self._skews, self._columns = context, skews, SampleColumns(context)
        self._names, self._words = list(skews), [set(words_of(name)) for name in skews]
        self._requests = np.zeros((len(skews), int(context.requests.max()) + 1), bool)
        for marks, skew in zip(self._requests, skews.values(), strict=True):
            marks[context.requests[skew.differs]] = True
        self._correlations = self._correlate() if len(skews) > MOST_PARENTS else None

    def derivedness(self, name: str) -> tuple[float, ...]:
        """Returns a key by which a feature that is computed from others tends to sort after them."""
        words, values = set(words_of(name)), self._context.column("offline", name).head(FITTED_ROWS)
        names_another = any(own < words for own in self._words)
        return names_another, _sounds_derived(name), self._decimals(name), values.n_unique(), self._names.index(name)

    def _decimals(self, name: str) -> float:
        if name not in self._columns.ordered:
            return -1
        numbers = self._columns.numbers(name).offline[:FITTED_ROWS]
        numbers = numbers[np.isfinite(numbers) & (numbers != 0)]
        return float(-np.log10(decimal_step(numbers) or 1e-9)) if len(numbers) else 0

    def _is_backwards(self, name: str, inputs: Sequence[str]) -> bool:
        """A count or an amount of money that is a product with a ratio is the ratio's input, not its output."""
        if len(inputs) < 2 or _sounds_derived(name) or self._skews[name].is_flag:
            return False
        return (decimals := self._decimals(name)) <= 2 and any(self._decimals(other) > decimals + 2 for other in inputs)

    def formulas(self, name: str, declared: Sequence[str] | None, barred: set[str]) -> Iterator[Formula]:
        skew = self._skews[name]
        own = self._context.requests[skew.evidence.wrong[:FITTED_ROWS]]
        closeness = self._requests[:, own].mean(axis=1)
        closeness[closeness < LEAST_COVER] = 0
        closeness[[other in barred for other in self._names]] = 0
        if self._correlations is not None and np.count_nonzero(closeness) > MOST_PARENTS:
            moves_with = self._correlations[self._names.index(name)]
            closeness *= np.where(moves_with >= LEAST_CORRELATION, moves_with, 0)
        likely = [self._names[place] for place in np.argsort(-closeness, kind="stable") if closeness[place]]
        parents = [parent for parent in declared or likely if parent in self._skews and parent not in barred]
        for formula in Search(self._columns, skew).formulas(parents[:MOST_PARENTS]) if parents else ():
            # Any formula gives no value from no inputs, so features that are only missing together prove nothing.
            is_tested = (formula.holds & skew.is_wrong & ~skew.serving.missing).any()
            if declared or (is_tested and not self._is_backwards(name, formula.inputs)):
                yield formula

    def inherited(self, name: str, formula: Formula) -> Inheritance | None:
        wrong = {parent: self._wrong(parent, formula.per_request) for parent in formula.inputs if parent in self._skews}
        if not wrong or formula.holds[np.any(list(wrong.values()), axis=0)].mean() < HOLDS_IN_SERVING:
            return None
        return self._on(name, {parent: rows & formula.holds for parent, rows in wrong.items()})

    def as_declared(self, name: str, inputs: Sequence[str], barred: set[str]) -> Inheritance | None:
        """With no formula to test, the user's word stands wherever an input is wrong."""
        parents = [parent for parent in inputs if parent in self._skews and parent not in barred]
        return self._on(name, {parent: self._wrong(parent, per_request=False) for parent in parents})

    def _on(self, name: str, rows: Mapping[str, np.ndarray]) -> Inheritance | None:
        own = {parent: marks & self._skews[name].is_wrong for parent, marks in rows.items()}
        own = {parent: marks for parent, marks in own.items() if marks.any()}
        return Inheritance(own) if own else None

    def _wrong(self, name: str, per_request: bool) -> np.ndarray:
        in_requests = self._requests[self._names.index(name)]
        return np.asarray(in_requests[self._context.requests]) if per_request else self._skews[name].differs

    def _correlate(self) -> np.ndarray:
        """Returns, for each two features, the larger rank correlation: that of their values or of their errors."""
        rows = min(FITTED_ROWS, self._context.size)
        series = np.zeros((2, len(self._names), rows))
        for place, name in enumerate(self._names):
            if name in self._columns.ordered:
                serving, offline = (side[:rows] for side in self._columns.numbers(name))
                series[:, place] = offline, serving - offline
        ranks = np.array([[np.searchsorted(np.sort(values), values) for values in part] for part in series])
        found = np.nan_to_num(np.abs([np.corrcoef(part) for part in ranks])).max(axis=0)
        # Categories and vectors have no order to go by.
        unordered = [name not in self._columns.ordered for name in self._names]
        found[:, unordered] = found[unordered] = 1
        return np.asarray(found)
