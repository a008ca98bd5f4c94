"""What a candidate edit is, and what the modules that propose them know about the feature."""

import datetime as dt
import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, TypeVar

import numpy as np
import polars as pl
from sqlglot import exp

from skewcheck.diagnose.context import DAY, HOUR, MINUTE
from skewcheck.diagnose.edits.narrowing import links
from skewcheck.diagnose.edits.text import NotLocatedError, Patch, SqlText
from skewcheck.diagnose.sql_lineage import REQUESTS, Feed, Field, Lineage, Node, Origin, Relation
from skewcheck.engine.dialect import Dialect
from skewcheck.engine.types import DataType
from skewcheck.result.base import Value
from skewcheck.result.edit import DifferenceKind, EditFacts

Item = TypeVar("Item")
# Fields of a `EditFacts`.
Facts = dict[str, Any]

MANY_VALUES = 20
INEQUALITIES = (exp.GT, exp.GTE, exp.LT, exp.LTE)
_FAMILIES = {"integer": "number", "decimal": "number", "date": "time", "local_time": "time", "instant": "time"}
_PASSES_TYPE_ON = (
    exp.Min, exp.Max, exp.Coalesce, exp.Paren, exp.Add, exp.Sub, exp.Window, exp.Filter, exp.AtTimeZone,
    exp.ArgMax, exp.ArgMin, exp.AnyValue, exp.Lag, exp.Lead, exp.Least, exp.Greatest, exp.Nullif,
)  # fmt: skip
_RESERVED = {"all", "as", "by", "case", "check", "column", "default", "desc", "end", "from", "group", "in", "limit"}
_RESERVED |= {"offset", "on", "order", "select", "table", "to", "user", "when", "where", "window"}
# The facts in which one bug may differ from place to place. For other kinds that is the user's spelling.
_INCIDENTAL: dict[str, set[str]] = {"function": set(), "edge": set()}
_INCIDENTAL |= {"nulls": {"column", "offline"}, "window_start": {"offline_seconds"}}


@dataclass(frozen=True)
class Candidate:
    patches: tuple[Patch, ...]
    difference: EditFacts = field(compare=False)
    # How unlikely it is, in rows: it must reproduce this many more than a plain edit to be preferred.
    cost: float = field(default=0, compare=False)
    family: "Family | None" = field(default=None, compare=False)
    parameter: float = field(default=0, compare=False)
    # The same edit with one more number to fit, such as a batch's delay. It is tried only if this one comes near.
    refined: "Family | None" = field(default=None, compare=False)

    @cached_property
    def signature(self) -> str:
        """Equal for the same mistake made in different places."""
        return self.difference.model_dump_json(exclude=_INCIDENTAL.get(self.difference.kind, {"offline"}))

    def touches(self, feed: Feed) -> bool:
        tables = {id(relation.node) for relation in feed.relations}
        return any(patch.anchor in feed.nodes or patch.anchor in tables for patch in self.patches)


@dataclass(frozen=True, eq=False)
class Family:
    """Candidates that differ in one number, which is searched from coarse to fine."""

    make: Callable[[float], Candidate]
    coarse: Sequence[float]
    # What round values are multiples of, from the roundest down.
    steps: Sequence[float]
    # The value that changes nothing, if there is one.
    original: float | None = None
    # Other spellings of a value that fits, such as the time zones that have that offset.
    variants: Callable[[float], Iterable[Candidate]] = lambda _: ()

    def at(self, value: float) -> Candidate:
        made = self.make(value)
        level = next((level for level, step in enumerate(self.steps) if _is_multiple(value, step)), len(self.steps))
        return replace(made, family=self, parameter=value, cost=made.cost + 0.5 + 1.5 * level / len(self.steps))

    def between(self, low: float, high: float, known: Iterable[float], most: int) -> list[float]:
        """Returns the roundest values between two others that are not known yet."""
        seen = {*known, self.original}
        for step in self.steps:
            first, last = math.floor(low / step) + 1, math.ceil(high / step) - 1
            places = np.unique(
                np.linspace(first, last, most + 2).round()[1:-1] if last - first >= most else range(first, last + 1)
            )
            if values := [value for place in places if (value := round(float(place * step), 9)) not in seen]:
                return values
        return []


Proposal = Candidate | Family


def kind_of(proposal: Proposal) -> DifferenceKind:
    return (proposal.make(proposal.coarse[0]) if isinstance(proposal, Family) else proposal).difference.kind


def candidate(patches: Iterable[Patch], kind: DifferenceKind, cost: float = 0, **facts: Any) -> Candidate:
    return Candidate(tuple(patches), EditFacts(kind=kind, **facts), cost)


def proposals_for(items: Iterable[Item], propose: Callable[[Item], Iterable[Proposal]]) -> list[Proposal]:
    """Returns what `propose` yields for each item, up to any node that cannot be found in the text."""
    found: list[Proposal] = []
    for item in items:
        with suppress(NotLocatedError):
            for proposal in propose(item):
                if isinstance(proposal, Family):
                    if not proposal.coarse:
                        continue
                    proposal.make(proposal.coarse[0])
                found.append(proposal)
    return found


@dataclass(frozen=True)
class Events:
    """Some rows of a source table: those of the entities that the search looks at."""

    rows: pl.DataFrame
    # For each row, its entity's number, and how much that entity goes with wrong values rather than right ones.
    entities: np.ndarray
    weights: np.ndarray
    # Whether `entities` are real, and not one for each row.
    is_linked: bool


@dataclass(frozen=True)
class Target:
    """One failing feature, with the query that computes it and the rows on which it is wrong."""

    name: str
    text: SqlText
    lineage: Lineage
    dialect: Dialect
    # The name of the time in `requests`.
    time: str
    type: DataType
    served: pl.Series
    offline: pl.Series
    # In epoch seconds.
    times: np.ndarray
    shows_time: bool
    events: Mapping[str, Events]
    # Whether a column's values, or the feature's, may be written into an edit.
    may_quote: Callable[[str], bool]

    @cached_property
    def feed(self) -> Feed:
        return self.lineage.feed(self.name)

    @cached_property
    def links(self) -> dict[str, list[tuple[str, Origin]]]:
        return links(self.lineage, self.feed)

    @property
    def falls_back(self) -> bool:
        """Whether serving has one value, other than null, in place of many different ones."""
        return not self.served.has_nulls() and self.served.n_unique() == 1 and self.offline.n_unique() >= MANY_VALUES

    def unseen_cost(self, period: float) -> float:
        """Returns what is added to the cost of something periodic, if the wrong rows are too close to show it recur."""
        return 2.0 if np.ptp(self.times) < period else 0.0

    @property
    def is_spark(self) -> bool:
        return self.lineage.dialect == "spark"

    @cached_property
    def output(self) -> Node | None:
        """The last expression that the feature passes through."""
        item: Node | Field | None = self.lineage.outputs(self.lineage.tree)[self.name.lower()]
        for _ in range(100):
            item = next(iter(self.lineage.definitions(item)), None) if isinstance(item, Field) else item
        return item if isinstance(item, Node) else None

    def nodes(self, *types: Any) -> list[Any]:
        """Returns the nodes of these types that feed the feature, other than keys to group or partition by."""
        return [node for node in self.feed.nodes.values() if not _is_key(node) and isinstance(node, types)]

    def kind(self, item: Node | Field | None, depth: int = 0) -> str | None:
        """Returns `time`, `number`, `text` and so on, where that is plain to see."""
        found = self.lineage.source(item)
        if isinstance(found, Origin):
            type_ = self.lineage.tables[found.table].get(found.column)
            return _FAMILIES.get(type_.kind, type_.kind) if type_ else None
        if isinstance(found, exp.DateTrunc | exp.TimestampTrunc | exp.DateBin):
            return "time"
        if isinstance(found, exp.Cast):
            return (
                "time"
                if found.to.is_type(*exp.DataType.TEMPORAL_TYPES)
                else "number"
                if found.to.is_type(*exp.DataType.NUMERIC_TYPES)
                else None
            )
        if isinstance(found, _PASSES_TYPE_ON) and depth < 20:
            return self.kind(found.this, depth + 1)
        is_number = isinstance(found, exp.Mul | exp.Div | exp.Sum | exp.Count | exp.Avg | exp.CountIf | exp.DateDiff)
        return "number" if is_number else None

    def is_request_time(self, node: Node) -> bool:
        return isinstance(node, exp.Column) and self.lineage.origin(node) == (REQUESTS, self.time.lower())

    def is_from_request(self, node: Node | Field) -> bool:
        return (origin := self.lineage.origin(node)) is not None and origin.table == REQUESTS

    def origins(self, node: Node, depth: int = 0) -> list[Origin]:
        """Returns the source columns that an expression's value is made of, other than those of `requests`."""
        found: list[Origin] = []
        for column in node.find_all(exp.Column, bfs=False):
            source = self.lineage.source(column)
            if isinstance(source, Origin):
                found += [source] * (source.table != REQUESTS)
            elif source is not None and depth < 5:
                found += self.origins(source, depth + 1)
        return list(dict.fromkeys(found))

    def about(self, node: Node) -> Facts:
        """Returns the `table` and `column` that an expression is about."""
        return next((origin._asdict() for origin in self.origins(node)), {})

    def relation_of(self, column: Node) -> Relation | None:
        found = self.lineage.resolve(column) if isinstance(column, exp.Column) else None
        return found.relation if isinstance(found, Field) else None

    def name_of(self, column: str, relation: Relation | None = None) -> str:
        """Returns a column as SQL, in quotes only where it needs them."""
        is_plain = column.isascii() and column.isidentifier() and column not in _RESERVED
        name = column if is_plain else self.dialect.quote(column)
        return f"{self.name_of(relation.alias)}.{name}" if relation and relation.alias else name

    def literal(self, value: Value) -> str:
        if isinstance(value, str):
            return self.dialect.string(value)
        if isinstance(value, float):
            return f"{value:.0f}" if value.is_integer() else f"{value:.10g}"
        return "null" if value is None else str(value).lower()

    @cached_property
    def common_served(self) -> list[Value]:
        """The served values that many of the wrong rows share, such as a default or a cap."""
        if not self.may_quote(self.name) or self.type.nested or self.type.kind == "time":
            return []
        counts = self.served.drop_nulls().alias("value").value_counts().sort("count", "value", descending=True)
        common = counts.filter(pl.col("count") >= max(3, len(self.served) / 5))["value"].head(2).to_list()
        return [tidy(value) for value in common if not isinstance(value, float) or math.isfinite(value)]


def tidy(value: Any) -> Any:
    """Returns a number without the last digits that float32 leaves."""
    if not isinstance(value, float):
        return value
    return int(value) if value.is_integer() else float(f"{value:.7g}")


def alone_and_together(nodes: Iterable[Item], alike: Callable[[Item], object]) -> Iterator[list[Item]]:
    """Yields each set of nodes that are alike, and then each of its nodes alone."""
    groups: dict[object, list[Item]] = {}
    for node in nodes:
        groups.setdefault(alike(node), []).append(node)
    for group in groups.values():
        yield group
        if 1 < len(group) <= 4:
            yield from ([node] for node in group)


def conjuncts(condition: Node | None) -> list[Node]:
    if isinstance(condition, exp.And):
        return [*conjuncts(condition.this), *conjuncts(condition.expression)]
    if isinstance(condition, exp.Paren) and isinstance(condition.this, exp.And):
        return conjuncts(condition.this)
    return [] if condition is None else [condition]


def whole_condition(conjunct: Node) -> Node:
    while isinstance(conjunct.parent, exp.And):
        conjunct = conjunct.parent
    return conjunct


def is_passed_on(column: Node) -> bool:
    """Returns whether a column is selected as it is."""
    return isinstance(column.parent, exp.Select | exp.Alias)


def interval(seconds: float) -> str:
    size, unit = next(
        pair
        for pair in ((DAY, "day"), (HOUR, "hour"), (MINUTE, "minute"), (1, "second"))
        if round(seconds) % pair[0] == 0
    )
    return f"interval {round(seconds) // size} {unit}"


def moment(seconds: float) -> dt.datetime:
    return dt.datetime.fromtimestamp(round(seconds), dt.UTC)


def timestamp(seconds: float) -> str:
    return f"timestamp '{moment(seconds):%Y-%m-%d %H:%M:%S}'"


def number_steps(size: float, is_whole: bool) -> list[float]:
    """Returns the steps of round numbers near one of this size."""
    top = 10.0 ** math.floor(math.log10(abs(size) or 1))
    steps = [top * share for share in (10, 5, 1, 0.5, 0.1, 0.05, 0.01)]
    return [step for step in steps if step >= 1] or [1] if is_whole else steps


def rounded(value: float, digits: int = 1) -> float:
    return float(f"{value:.{digits}g}")


def _is_multiple(value: float, step: float) -> bool:
    return abs(value / step - round(value / step)) < 1e-6


def _is_key(node: Node) -> bool:
    return isinstance(node.parent, exp.Group) or node.arg_key == "partition_by"
