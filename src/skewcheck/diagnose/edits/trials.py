"""Running the user's query with patches, for some rows of the sample, and comparing it with what was served."""

import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, nullcontext, suppress
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

import numpy as np
import polars as pl
import sqlglot

from skewcheck.compare.comparison import Comparison
from skewcheck.diagnose.context import timeouts
from skewcheck.diagnose.edits.candidates import Events
from skewcheck.diagnose.edits.narrowing import (
    dependents,
    from_spark,
    links,
    pruning,
    spare_aggregates,
    spare_columns,
    used_ctes,
    words,
)
from skewcheck.diagnose.edits.text import NotLocatedError, Patch, SqlText
from skewcheck.diagnose.lag import stand_in
from skewcheck.diagnose.sql_lineage import REQUESTS, Lineage
from skewcheck.engine.base import Engine, EngineError
from skewcheck.engine.duckdb.engine import DuckDBEngine
from skewcheck.engine.memory import cores
from skewcheck.engine.types import INTEGER, NUMBER, DataType
from skewcheck.join.common_type import Reader
from skewcheck.join.parts import OfflineQuery
from skewcheck.join.rows import OWN, REQUEST, Rows
from skewcheck.join.same import same_value

PLACE = f"{OWN}place"
# Planning a query costs about as much as reading this many rows, so a trial counts once more for each so many.
ROWS_PER_TRIAL = 50_000
TRIALS_PER_QUERY = 16
# A trial that must read the whole tables counts this many times.
WIDENING = 4
# The most rows that are copied from Spark to be searched in this process, and that filters are proposed from.
MOST_COPIED_ROWS, MOST_EVENTS, MOST_EVENT_COLUMNS = 2_000_000, 60_000, 40
# Ties may be broken otherwise on a second run.
LEAST_AGREEMENT = 0.9

Patches = Sequence[Patch]


class BudgetSpentError(Exception):
    pass


class NotNarrowedError(Exception):
    """The query gives other values when it is run for fewer requests."""


@dataclass
class Budget:
    trials: float
    spent: float = 0

    def spend(self, trials: float) -> None:
        if self.spent + trials > self.trials:
            raise BudgetSpentError
        self.spent += trials


@dataclass(frozen=True)
class Workspace:
    """What all the trials of one search share."""

    comparison: Comparison
    query: OfflineQuery
    text: SqlText
    lineage: Lineage
    budget: Budget
    # Where narrowed queries run: the check's own engine, or a local one in place of Spark.
    local: Engine

    @cached_property
    def requests(self) -> np.ndarray:
        return self.comparison.sample.serving[REQUEST].to_numpy()

    @cached_property
    def timeouts(self) -> np.ndarray:
        return timeouts(self.comparison)

    def share_a_table(self, one: str, other: str) -> bool:
        return not {*self.lineage.feed(one).tables}.isdisjoint(self.lineage.feed(other).tables)


class TrialOutcome(NamedTuple):
    """One feature under one set of patches, for each row."""

    # Whether it equals the served value, and whether it differs from the offline one.
    same: np.ndarray
    changed: np.ndarray
    # NaN where it is missing, and a hash where it is not a number or time.
    value: np.ndarray


# By feature. Empty where the patched query fails.
Outcomes = Mapping[str, TrialOutcome]


@dataclass(eq=False)
class Trials:
    """The query for some rows of the sample and some features. Use `narrowed` or `as_written` to get one."""

    space: Workspace
    features: Sequence[str]
    rows: np.ndarray
    _cleanup: ExitStack
    # Of the narrowed tables, by each trial.
    rows_read: int = 0
    _tables: dict[str, str] = field(default_factory=dict)
    _whole_tables: dict[str, str] = field(default_factory=dict)
    _pruning: Patches = ()
    _spare: Mapping[Patch, str] = field(default_factory=dict)
    # For each stored CTE: the patch that reads it from there, and the CTEs that a change to it makes stale.
    _stored: dict[int, tuple[Patch, set[int]]] = field(default_factory=dict)
    _cost: float = 0
    _results: dict[frozenset[Patch], Outcomes] = field(default_factory=dict)

    def __post_init__(self) -> None:
        comparison, query = self.space.comparison, self.space.query
        self._engine = engine = comparison.engine
        sample, quote = comparison.sample, engine.dialect.quote
        columns = [sample.serving[name] for name in query.request_columns]
        columns += [sample.serving[name].alias(f"{OWN}s{i}") for i, name in enumerate(self.features)]
        columns += [sample.offline[name].alias(f"{OWN}o{i}") for i, name in enumerate(self.features)]
        frame = pl.DataFrame(columns)[self.rows].with_columns(pl.col(pl.Datetime).cast(pl.Int64))
        self._frame = frame.with_columns(pl.Series(PLACE, np.arange(len(self.rows))))
        logged = engine.register(self._frame, "tried")
        types = {name: comparison.serving.unique.types[name] for name in query.request_columns} | {PLACE: INTEGER}
        rows = Rows.reading(engine.dialect, logged, {name: (quote(name), type_) for name, type_ in types.items()})
        values = "".join(f", v.{OWN}{side}{i}" for i in range(len(self.features)) for side in "so")
        numbered = query.requests(rows, [PLACE])
        self._served = self._store(f"select r.*{values} from ({numbered}) r join {logged} v using ({PLACE})")
        self._tables = {
            REQUESTS: self._store(f"select {engine.dialect.names(query.request_columns)} from {self._served}")
        }
        self._tables |= {name.lower(): table.relation for name, table in query.tables.items()}

    @cached_property
    def original(self) -> Outcomes:
        return self.run([()])[0]

    def usable(self, feature: str) -> np.ndarray:
        """Returns the rows on which the unedited query gives the offline value, other than timeouts and late ones."""
        original, evidence = self.original[feature], self.space.comparison.evidence.get(feature)
        is_wrong = np.isin(self.rows, evidence.wrong) if evidence else False
        return np.asarray(~original.changed & (original.same | is_wrong) & ~self.space.timeouts[self.rows])

    def run(self, trials: Sequence[Patches]) -> list[Outcomes]:
        new = [key for key in dict.fromkeys(map(frozenset, trials)) if key not in self._results]
        self.space.budget.spend(sum(self._cost * (WIDENING if any(p.widens for p in key) else 1) for key in new))
        # Planning takes one core, so even a few trials are shared out.
        queries = cores() * math.ceil(len(new) / (cores() * TRIALS_PER_QUERY))
        size = math.ceil(len(new) / queries) if self._cost and new else 1
        batches = [new[start : start + size] for start in range(0, len(new), size)]
        for batch, outcomes in zip(batches, self._engine.each(self._run_together, batches), strict=True):
            self._results |= zip(batch, outcomes, strict=True)
        return [self._results[frozenset(patches)] for patches in trials]

    def events(self, feature: str) -> dict[str, Events]:
        """Returns rows of each table that a feature reads, weighted by how they go with its wrong values."""
        lineage, quote, found = self.space.lineage, self._engine.dialect.quote, {}
        feed, usable = lineage.feed(feature), self.usable(feature)
        wrong, right = usable & ~self.original[feature].same, usable & self.original[feature].same
        weights = pl.DataFrame(
            {
                PLACE: np.arange(len(self.rows)),
                "weight": wrong / max(wrong.sum(), 1) - 0.5 * right / max(right.sum(), 1),
            }
        )
        for table in feed.tables:
            types = lineage.tables[table]
            names = [
                name
                for name in types
                if not types[name].nested and types[name].kind not in ("other", "binary", "duration")
            ][:MOST_EVENT_COLUMNS]
            columns = ", ".join(f"{quote(name)} as {quote(name)}" for name in names)
            order = self._engine.dialect.hash(*map(quote, names))
            rows = self._engine.fetch(
                f"select {columns} from {self._tables[table]} order by {order} limit {MOST_EVENTS}"
            )
            link = next((pair for pair in links(lineage, feed).get(table, []) if pair[1].table == REQUESTS), None)
            if link and link[0] in rows:
                asked = self._engine.fetch(
                    f"select {PLACE}, cast({quote(link[1].column)} as string) as entity from {self._served}"
                )
                entities = (
                    asked.join(weights, on=PLACE)
                    .group_by("entity")
                    .agg(pl.col("weight").sum())
                    .sort("entity")
                    .with_row_index()
                )
                held = rows.select(entity=pl.col(link[0]).cast(pl.String)).join(
                    entities, on="entity", how="left", maintain_order="left"
                )
                found[table] = Events(
                    rows,
                    held["index"].fill_null(len(entities)).to_numpy(),
                    held["weight"].fill_null(0).to_numpy(),
                    True,
                )
            else:
                found[table] = Events(rows, np.arange(len(rows)), np.ones(len(rows)), False)
        return found

    def _reduce(self, narrows: bool, prunes: bool) -> None:
        space, quote = self.space, self._engine.dialect.quote
        feed = space.lineage.feed(*self.features, *space.comparison.rules.key)
        self._whole_tables = dict(self._tables)
        for table, pairs in links(space.lineage, feed).items() if narrows else ():
            tests = (f"{quote(own)} in (select {quote(to.column)} from {self._tables[to.table]})" for own, to in pairs)
            self._tables[table] = self._store(f"select * from {self._tables[table]} where {' or '.join(tests)}")
        if prunes:
            self._pruning = pruning(space.text, space.lineage, feed)
            columns = spare_columns(space.text, space.lineage, feed, self._pruning)
            self._spare = spare_aggregates(space.text, feed) | columns
            self._tables = {name: self._tables[name] for name in (REQUESTS, *feed.tables)}
        self.rows_read = sum(map(self._engine.count, self._tables.values()))
        self._cost = 1 + self.rows_read / ROWS_PER_TRIAL
        if space.local is not self._engine:
            if self.rows_read > MOST_COPIED_ROWS:
                raise NotNarrowedError
            self._move_to(space.local)
            self._whole_tables = self._tables
        ctes = used_ctes(space.lineage, feed) if prunes else {}
        stale, end = dependents(ctes, feed), space.text.body(space.lineage.tree.ctes[-1])[1] + 1 if ctes else 0
        for key, cte in ctes.items():
            head = space.text.patched([*self._pruning, *(patch for patch, _ in self._stored.values())], 0, end)
            with suppress(EngineError):
                stored = self._store(self._bound(f"{head} select * from {space.text.of(cte.args['alias'].this)}"))
                self._stored[key] = Patch(*space.text.body(cte), f"select * from {stored}", layer=3), stale[key]

    def _move_to(self, engine: Engine) -> None:
        """Spark takes a second to plan a query, so the few rows that are needed are searched here."""
        source, self._engine = self._engine, engine

        def moved(table: str) -> str:
            # Both engines work in UTC.
            rows = source.fetch(f"select * from {table}")
            rows = rows.with_columns(pl.selectors.datetime().dt.replace_time_zone(None))
            return self._store(f"select * from {engine.register(rows, 'copied')}")

        self._served, self._tables = moved(self._served), {name: moved(table) for name, table in self._tables.items()}

    def _store(self, query: str) -> str:
        name = self._engine.store(query, "trial")
        self._cleanup.callback(self._engine.drop, name)
        return name

    def _bound(self, text: str, widens: bool = False) -> str:
        space = self.space
        if self._engine is not space.comparison.engine:
            try:
                text = from_spark(space.query.runnable(text))
            except sqlglot.errors.SqlglotError as error:
                raise EngineError("The query could not be translated.") from error
        return space.query.over(self._engine.dialect, text, (widens and self._whole_tables) or self._tables)

    def _text(self, patches: frozenset[Patch]) -> str:
        stale = {
            key
            for body, readers in self._stored.values()
            if any(body.start <= patch.start < body.end for patch in patches)
            for key in readers
        }
        widens = any(patch.widens for patch in patches)
        kept = (patch for key, (patch, _) in self._stored.items() if key not in stale and not widens)
        # An edit may bring in a column that the feature did not read.
        named = set(words(" ".join(patch.template for patch in patches)))
        spare = (
            patch
            for patch, name in self._spare.items()
            if name not in named and not any(patch.start == own.start and own.end <= patch.end for own in patches)
        )
        return self._bound(self.space.text.patched([*patches, *self._pruning, *spare, *kept]), widens)

    def _run_together(self, batch: Sequence[frozenset[Patch]]) -> list[Outcomes]:
        try:
            found = self._engine.fetch(self._query(batch))
        except EngineError:
            return [self._run_together([alone])[0] for alone in batch] if len(batch) > 1 else [{}]
        # A row that came back twice, or not at all, reproduces nothing.
        found = found.filter(pl.struct("trial", PLACE).is_unique())
        at = found["trial"].to_numpy(), found[PLACE].to_numpy()

        def spread(column: str, otherwise: float) -> np.ndarray:
            grid = np.full((len(batch), len(self.rows)), otherwise)
            grid[at] = found[column].to_numpy()
            return grid

        grids = {
            name: (spread(f"same{i}", False), ~spread(f"kept{i}", False), spread(f"value{i}", np.nan))
            for i, name in enumerate(self.features)
        }
        return [
            {name: TrialOutcome(*(grid[trial] for grid in grids[name])) for name in grids}
            for trial in range(len(batch))
        ]

    def _query(self, batch: Sequence[frozenset[Patch]]) -> str:
        comparison, dialect = self.space.comparison, self._engine.dialect
        key, read, judged = comparison.rules.key, [], []
        for i, name in enumerate(self.features):
            own, type_ = comparison.aligned.stored_types["offline"][name], comparison.offline.unique.types[name]
            column, served, offline = dialect.quote(name), f"s.{OWN}s{i}", f"s.{OWN}o{i}"
            if type_.kind in ("integer", "number") and own.kind in ("integer", "number", "decimal", "boolean"):
                # An edit may turn integers into fractions, which must not be rounded back.
                own, type_ = NUMBER, DataType("number", exact=type_.exact and type_.kind != "number")
                served, offline = f"cast({served} as double)", f"cast({offline} as double)"
            read.append(f"{Reader(dialect, 'UTC').value(column, own, type_)} as {OWN}v{i}")
            value, tolerance = f"o.{OWN}v{i}", comparison.tolerance(name)
            judged += [
                f"{same_value(dialect, served, value, type_, tolerance)} as same{i}",
                f"{same_value(dialect, offline, value, type_, tolerance)} as kept{i}",
                f"{stand_in(dialect, value, type_)} as value{i}",
            ]
        columns, texts = f"{dialect.names(key)}, {', '.join(read)}", (self._text(patches) for patches in batch)
        trials = " union all ".join(
            f"select {trial} as {OWN}trial, {columns} from ({text}) t" for trial, text in enumerate(texts)
        )
        return (
            f"select o.{OWN}trial as trial, s.{PLACE}, {', '.join(judged)} "
            f"from ({trials}) o join {self._served} s on {dialect.same_key(key, 's', 'o')}"
        )


@contextmanager
def workspace(comparison: Comparison, lineage: Lineage, trials: float) -> Iterator[Workspace]:
    engine, query = comparison.engine, comparison.query
    assert query
    with nullcontext(engine) if engine.in_process else DuckDBEngine() as local:
        yield Workspace(comparison, query, SqlText(query.text, lineage.dialect), lineage, Budget(trials), local)


@contextmanager
def as_written(space: Workspace, features: Sequence[str], rows: np.ndarray) -> Iterator[Trials]:
    """Trials of the user's whole text over the whole tables, in the check's own engine. They cost no budget."""
    with ExitStack() as cleanup:
        yield Trials(space, features, rows, cleanup)


@contextmanager
def narrowed(space: Workspace, features: Sequence[str], rows: np.ndarray, needed: int = 1) -> Iterator[Trials]:
    """The cheapest trials in which the unedited query still gives the first `needed` features' offline values.

    `rows` come in order of preference, since fewer are taken where whole requests are needed.
    """
    whole = whole_requests(space, rows, 4 * len(rows))
    ways = [(rows, True, True), (whole, True, True), (whole, False, True), (whole, True, False), (whole, False, False)]
    for chosen, narrows, prunes in ways[len(whole) == len(rows) :]:
        with ExitStack() as cleanup:
            try:
                trials = Trials(space, features, chosen, cleanup)
                trials._reduce(narrows, prunes)
                original = trials.original
            except (EngineError, NotLocatedError):
                continue
            if original and all(original[name].changed.mean() <= 1 - LEAST_AGREEMENT for name in features[:needed]):
                yield trials
                return
    raise NotNarrowedError


def whole_requests(space: Workspace, rows: np.ndarray, most: int) -> np.ndarray:
    """Returns all the sample's rows of these rows' requests, taking requests in order until there are `most`."""
    requests = pl.Series(space.requests[rows]).unique(maintain_order=True).to_numpy()
    known, sizes = np.unique(space.requests, return_counts=True)
    taken = np.cumsum(sizes[np.searchsorted(known, requests)]).searchsorted(most, "right")
    return np.flatnonzero(np.isin(space.requests, requests[: max(taken, 1)]))
