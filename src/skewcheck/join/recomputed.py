"""The offline side worked out at the logged moments, from one part or from several that are joined on the key."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from pathlib import PurePath

from skewcheck.common.errors import SkewcheckError, suggestion
from skewcheck.common.text import duration, listed, percent
from skewcheck.engine.base import Engine
from skewcheck.engine.types import DataType
from skewcheck.join.align import align
from skewcheck.join.as_of import Histories
from skewcheck.join.common_type import Reader
from skewcheck.join.parts import (
    LAG,
    PROBE,
    TURN,
    ComputedPart,
    FeastPart,
    OfflineQuery,
    PythonPart,
    SqlPart,
    StoredRequests,
    TablePart,
    same_values,
    selected,
    stored,
    viewed,
)
from skewcheck.join.replayed import Sent
from skewcheck.join.rows import Rows
from skewcheck.join.stacked import Stacker
from skewcheck.rules.model import Rules
from skewcheck.rules.sides import OfflinePart
from skewcheck.sources.raw import folded
from skewcheck.sources.table import Table

# Rows of one key that are logged further apart than this are separate requests, not retries.
LONGEST_RETRY_SECONDS, MOST_REUSED_KEYS = 600, 0.01


class Recomputed:
    def __init__(
        self, engine: Engine, rules: Rules, serving: Table, stored_types: dict[str, DataType], sent: Sent | None
    ) -> None:
        """`stored_types` are the log's, which the parts see in `requests`. With a replay they see what was `sent`."""
        self._engine, self._rules, self._serving, self._stored = engine, rules, serving, stored_types
        self._dialect, self._time, self._sent = engine.dialect, rules.time, sent
        self._parts = dict(_parts(engine, rules, serving))
        needed = [name for part in self._parts for name in part.needs]
        for name in needed:
            if name not in stored_types:
                raise SkewcheckError(f"`as_of.by` names {name}, which the log lacks. {suggestion(name, stored_types)}")
        self._group = [name for name in (rules.impact.group if rules.impact else []) if name in stored_types]
        self._from_sent = [n for n in (sent.table.types if sent else ()) if n not in (*rules.key, self._time)]
        logged = [n for n in (*rules.entities, *needed, *self._group, self._time) if n and n in stored_types]
        self._from_log = [name for name in dict.fromkeys(logged) if name not in (*rules.key, *self._from_sent)]
        # The log's columns that a look back needs.
        self.reads = [*rules.key, *self._from_log, *(sent.key if sent else ())]
        # What the check's own look found: the columns that only repeat the log's, and which part gave each column.
        self._copied, self._owners = frozenset(self._from_log), dict[str, ComputedPart]()
        self._stackers = dict[ComputedPart, Stacker]()
        columns = [*rules.key, *self._from_log, *(name for name in self._from_sent if name in stored_types)]
        self._queries = [part for part in self._parts if isinstance(part, SqlPart)]
        for part in self._queries:
            part.read(columns, self._requests)
        # What a replay's `requests` has, and a log's would not.
        self._only_sent = set(self._from_sent).difference(logged)

    @property
    def query(self) -> OfflineQuery | None:
        """Only a query that gives every feature can be searched for a change."""
        return self._queries[0].query if self._queries and len(self._parts) == 1 else None

    @property
    def unreturned(self) -> list[str]:
        """The columns that a query works out, and that a replay has only from its requests."""
        return [
            name for name in (self._sent.passed if self._sent else ()) if any(name in q.hidden for q in self._queries)
        ]

    @property
    def depends_on_time(self) -> bool:
        return bool(self._time) and not all(isinstance(part, TablePart) for part in self._parts)

    @property
    def stacks(self) -> bool:
        """Whether many turns take one run, as far as is known."""
        return all(stacker.stacks for stacker in self._stackers.values())

    @property
    def lists_versions(self) -> bool:
        """Whether every change of a value is known, so that `versions_within` can be used."""
        return all(isinstance(part, Histories) for part in self._parts)

    def sources_of(self, name: str) -> frozenset[str]:
        """Returns the histories, feature views or parts that a feature comes from. One query's lineage says more."""
        if self.query:
            return frozenset()
        column = self._column_of(name)
        return self._owners[column].sources_of(column) if column in self._owners else frozenset()

    def checked_table(self, logged: Rows) -> Table:
        """The offline rows for these logged ones. Raises where they would not be a true comparison."""
        requests = StoredRequests(self._engine.store(self._requests(logged), "requests"), self._rules.key)
        self._check_key(logged, requests)
        for query in self._queries if self._only_sent else ():
            query.hide_own_columns(requests, self._only_sent)
        tables = {part: self._compute(part, requests) for part in self._parts}
        if self._sent:
            self._copied = self._copied.union(self._sent.unchanged_in(self._engine, list(tables.values())))
        for part, table in tables.items():
            # A history is given no `requests`, so an entity's id in it is its own.
            copied = () if isinstance(part, Histories) else self._copied
            for name in table.types.keys() - {*self._rules.key, *self._group, *copied, *table.incidental}:
                if name in self._owners:
                    twins = listed([self._parts[self._owners[name]], self._parts[part]])
                    raise SkewcheckError(f"{twins} both give {name}. Leave it out of one, or give one a `rename`.")
                self._owners[name] = part
            if isinstance(part, SqlPart | PythonPart):
                compute, in_threads = partial(self._compute, part), isinstance(part, SqlPart)
                self._stackers[part] = Stacker(self._engine, self._rules, compute, self._aligned, table, in_threads)
        return self._combined(requests, tables)

    def earlier(self, probes: Rows, names: Sequence[str]) -> Rows:
        """Returns these features for each `PROBE`, as they were its `LAG` before its logged time."""
        # Stored, because the user's SQL over a filtered view can run many times slower.
        relation = self._engine.store(self._requests(probes, [TURN, LAG, PROBE]), "requests")
        wanted, tables = frozenset(map(self._column_of, names)), {}
        requests = StoredRequests(relation, [*self._rules.key, PROBE], wanted)
        for part in self._parts:
            if stacker := self._stackers.get(part):
                own = replace(requests, wanted=wanted.intersection(stacker.checked.types))
                tables[part] = stacker.earlier(own, self._engine.store(self._requests(probes), "requests"))
            else:
                tables[part] = self._compute(part, requests)
        return self._aligned(self._combined(requests, tables))

    def versions_within(self, logged: Rows, names: Sequence[str], seconds: float) -> Rows:
        """Returns, for each logged row, every row that the histories gave in that many seconds up to its time."""
        (histories,) = (part for part in self._parts if isinstance(part, Histories))
        relation = self._engine.store(self._requests(logged), "requests")
        requests = StoredRequests(relation, self._rules.key, frozenset(map(self._column_of, names)))
        return self._aligned(histories.versions_within(requests, max(1, round(seconds * 1e6))))

    def _column_of(self, feature: str) -> str:
        """A field of a struct is a feature of its own."""
        return feature if feature in self._owners else feature.partition(".")[0]

    def _aligned(self, table: Table) -> Rows:
        return align(self._dialect, self._rules, self._serving, table).offline

    def _check_key(self, logged: Rows, requests: StoredRequests) -> None:
        """A key is recomputed once, so a served value that never changed would pass on all its later requests."""
        if not (self._time and self.depends_on_time) or self._time in self._rules.key:
            return
        key, time = self._rules.key, self._dialect.quote(self._time)
        if self._engine.count(logged.select(key)) == self._engine.count(requests.relation) and not self._sent:
            return
        spans = (
            f"select max({time}) - min({time}) as span from {logged.select([*key, self._time])} t "
            f"where {logged.all_present(key)} group by {self._dialect.names(key)}"
        )
        is_reused = f"case when span > {LONGEST_RETRY_SECONDS * 1_000_000} then 1 end"
        found = self._engine.row(f"select count(*) as all_keys, count({is_reused}) as reused from ({spans}) t")
        if found["reused"] > MOST_REUSED_KEYS * found["all_keys"]:
            raise SkewcheckError(
                f"The key ({', '.join(key)}) does not name one moment to recompute at: "
                f"{percent(found['reused'] / found['all_keys'])} of keys are logged at times over "
                f"{duration(LONGEST_RETRY_SECONDS)} apart. Add the time: --key {','.join([*key, self._time])}"
            )

    def _compute(self, part: ComputedPart, requests: StoredRequests) -> Table:
        """Returns a part's rows, with their columns spelt as the log's."""
        spelling, table = {folded(name): name for name in self._stored}, part.compute(requests)
        columns = {spelling.get(folded(own), own): self._dialect.quote(own) for own in table.types}
        if lacking := [column for column in self._rules.key if column not in columns]:
            raise SkewcheckError(f"{self._parts[part]} must return {listed(lacking)} from `requests` too.")
        return table if columns.keys() == table.types.keys() else selected(self._engine, table, columns)

    def _combined(self, requests: StoredRequests, tables: dict[ComputedPart, Table]) -> Table:
        """Returns the parts as one table. A request that a part lacks has no values from it; one that all lack, no row.

        The requests' own data is added, since a model may read it.
        """
        dialect, key, given = self._dialect, requests.key, {name for t in tables.values() for name in t.types}
        data = [name for part in tables if isinstance(part, FeastPart) for name in part.needs]
        data += [name for name in self._from_sent if self._sent and name in self._sent.as_sent]
        added = [name for name in (*self._group, *data) if name not in given and requests.wants(name)]
        incidental = self._copied.union(added, *(table.incidental for table in tables.values())).difference(
            self._owners
        )
        if len(tables) == 1 and not added:
            return replace(next(iter(tables.values())), incidental=incidental)
        asked = self._engine.describe(f"select * from {requests.relation}")
        columns = {name: f"r.{dialect.quote(name)}" for name in asked if name in key or name in added}
        joins, found = [], []
        for index, (part, table) in enumerate(tables.items()):
            for name in table.types:
                if name in asked and name not in self._owners:
                    columns[name] = f"r.{dialect.quote(name)}"
                elif self._owners.get(name) is part:
                    columns[name] = f"p{index}.{dialect.quote(name)}"
            on = same_values(dialect, key if requests.is_check else [PROBE], asked, f"p{index}", table.types)
            joins.append(f"left join {table.relation} p{index} on {on}")
            found.append(f"p{index}.{dialect.quote(key[0])} is not null")
        spelt = ", ".join(f"{sql} as {dialect.quote(name)}" for name, sql in columns.items())
        query = f"select {spelt} from {requests.relation} r {' '.join(joins)} where {' or '.join(found)}"
        if not requests.is_check:
            return viewed(self._engine, query)
        return stored(self._engine, query, [read for table in tables.values() for read in table.inputs], incidental)

    def _requests(self, logged: Rows, carried: Sequence[str] = ()) -> str:
        """One row for each key, or each `PROBE` if it is carried, so that a join does not count a retry twice."""
        dialect, key = self._dialect, [*self._rules.key, *({PROBE} & {*carried})]

        def as_logged(name: str) -> str:
            value = dialect.quote(name) if name in key else f"min({dialect.quote(name)})"
            stored = self._stored.get(name, logged.types[name])
            if name == self._time:
                return dialect.timestamp(f"{value} - min({LAG})" if LAG in carried else value)
            if logged.types[name].kind == "time":
                return (
                    f"cast({dialect.timestamp(value)} as date)" if stored.kind == "date" else dialect.timestamp(value)
                )
            if stored.kind == "integer":
                return f"cast({value} as {dialect.wide_integer if stored.wide else 'bigint'})"
            return f"cast({value} as double)" if stored.kind in ("number", "decimal") else value

        names = [*key, *self._from_log, *(name for name in carried if name not in (*key, *self._from_sent))]
        columns = ", ".join(f"{as_logged(name)} as _sc_{index}" for index, name in enumerate(names))
        # With no time there is no moment to recompute at: such a row stays unmatched.
        usable = logged.all_present([*key, *filter(None, [self._time])])
        grouped = f"from {logged.select(names)} t where {usable} group by {dialect.names(key)}"
        renamed = ", ".join(f"r._sc_{index} as {dialect.quote(name)}" for index, name in enumerate(names))
        if not (self._sent and self._from_sent):
            return f"select {renamed} from (select {columns} {grouped}) r"
        sent = self._sent.table
        reader, by = Reader(dialect, sent.timezone), self._sent.key
        values = (reader.value(f"s.{dialect.quote(name)}", sent.types[name], logged.types[name]) for name in by)
        on = " and ".join(f"r.{dialect.quote(name)} = {value}" for name, value in zip(by, values, strict=True))
        return (
            f"select {renamed}, {dialect.names(self._from_sent, 's')} "
            f"from (select {columns}, {dialect.names(by)} {grouped}) r join {sent.relation} s on {on}"
        )


def _parts(engine: Engine, rules: Rules, serving: Table) -> Iterator[tuple[ComputedPart, str]]:
    """Yields each part, with its name for messages. All the histories are one part."""
    parts = rules.offline.all_parts
    named = list(zip(parts, _short_names(parts), strict=True))
    if histories := [(part, name) for part, name in named if part.as_of]:
        yield Histories(engine, rules, histories, serving), listed([name for _, name in histories])
    for part, name in named:
        if part.as_of:
            continue
        is_function = part.python is not None and PythonPart.takes_requests(part)
        kind = SqlPart if part.sql else FeastPart if part.feast else PythonPart if is_function else TablePart
        yield kind(engine, rules, part, name, serving), part.location


def _short_names(parts: Sequence[OfflinePart]) -> list[str]:
    """Returns the last piece of each part's location, or its number where that does not tell it from the others."""
    # A partition's folder may spell a private value.
    names = [next((p for p in PurePath(part.location).parts[::-1] if not set(p) & set("=*")), "") for part in parts]
    places = Counter(
        name
        for name, _ in {(n, id(p) if p.frame is not None else p.location) for n, p in zip(names, parts, strict=True)}
    )
    return [name if name and places[name] == 1 else f"offline part {n}" for n, name in enumerate(names, 1)]
