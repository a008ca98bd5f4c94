"""The offline side as of feature histories: each request gets its entity's latest row."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from skewcheck.common.errors import SkewcheckError, suggestion
from skewcheck.common.text import listed
from skewcheck.engine.base import Engine, EngineError
from skewcheck.engine.types import TIME, DataType
from skewcheck.join.common_type import Reader, common_type, key_type
from skewcheck.join.parts import StoredRequests, load_in_utc, stored, viewed
from skewcheck.join.rows import OWN
from skewcheck.rules.model import Rules
from skewcheck.rules.sides import OfflinePart
from skewcheck.rules.source import AsOf
from skewcheck.sources.table import Table

_MOMENT, _KNOWN = f"{OWN}moment", f"{OWN}known"


@dataclass(frozen=True)
class _History:
    name: str
    table: Table
    as_of: AsOf
    # The rows that are ever their entity's latest. With `as_of.created`, `_KNOWN` says from when.
    relation: str


class Histories:
    """All the parts that have `as_of`, as one."""

    def __init__(self, engine: Engine, rules: Rules, parts: Sequence[tuple[OfflinePart, str]], serving: Table) -> None:
        self._engine, self._dialect, self._rules, self._time = engine, engine.dialect, rules, str(rules.time)
        self._histories = [self._load(part, part.as_of, name, serving) for part, name in parts if part.as_of]
        self.needs: Sequence[str] = [name for history in self._histories for name in history.as_of.by]

    def sources_of(self, column: str) -> frozenset[str]:
        return frozenset(history.name for history in self._histories if column in history.table.types)

    def compute(self, requests: StoredRequests) -> Table:
        return self._as_of(requests, self._time)

    def versions_within(self, logged: StoredRequests, lag: int) -> Table:
        """Returns, for each request, every row that the histories gave in that many microseconds up to its time."""
        engine, dialect, requests = self._engine, self._dialect, logged.relation
        types, moments = engine.describe(f"select * from {requests}"), []
        for history in self._histories:
            (now, *asked), (since, *known) = self._times_and_entities(types, self._time, history, "h")
            # A value that expires does so between two changes, so the moment before each change is needed too.
            offsets = "select 0 as _sc_early" + (" union all select 1" if history.as_of.max_age is not None else "")
            # Equal periods of the lag's length keep a busy entity's requests from meeting all of its history.
            on = [f"floor({now} / {lag}) = floor({since} / {lag}) + p._sc_later", *map("{} = {}".format, asked, known)]
            moments.append(
                f"select r.*, {dialect.timestamp(f'{since} - e._sc_early')} as {_MOMENT} from {history.relation} h "
                f"cross join (select 0 as _sc_later union all select 1) p cross join ({offsets}) e "
                f"join {requests} r on {' and '.join(on)} where {since} > {now} - {lag} and {since} <= {now}"
            )
        moments.append(f"select r.*, {dialect.timestamp(f'{now} - {lag}')} as {_MOMENT} from {requests} r")
        return self._as_of(replace(logged, relation=engine.store(" union all ".join(moments), "moments")), _MOMENT)

    def _load(self, part: OfflinePart, as_of: AsOf, name: str, serving: Table) -> _History:
        table = load_in_utc(self._engine, part, "offline", serving)
        for column in filter(None, (as_of.time, as_of.created, *as_of.by)):
            if column not in table.types:
                raise SkewcheckError(
                    f"`as_of` names {column}, which the history lacks. {suggestion(column, table.types)}"
                )
        if not as_of.created:
            return _History(name, table, as_of, table.relation)
        time, created = (self._micros(table, column, "h") for column in (as_of.time, as_of.created))
        entity = f"partition by {self._dialect.names(as_of.by)} " if as_of.by else ""
        ranked = (
            f"select *, greatest({time}, coalesce({created}, {time})) as {_KNOWN}, "
            f"dense_rank() over ({entity}order by {time}, {created} nulls first) as _sc_rank "
            f"from {table.relation} h where {time} is not null"
        )
        # A row that is written after a later one is never the latest.
        best = f"max(_sc_rank) over ({entity}order by {_KNOWN} range between unbounded preceding and current row)"
        query = f"select * from (select *, {best} as _sc_best from ({ranked}) t) t where _sc_rank = _sc_best"
        return _History(name, table, as_of, self._engine.store(query, "history"))

    def _micros(self, table: Table, name: str, alias: str) -> str:
        if common_type(table.types[name], TIME) is None:
            raise SkewcheckError(f"`as_of` needs {name} to be a time, and it is a {table.types[name].kind}.")
        column = f"{alias}.{self._dialect.quote(name)}"
        return Reader(self._dialect, table.timezone).value(column, table.types[name], TIME)

    def _as_of(self, requests: StoredRequests, time: str) -> Table:
        """Returns the histories' values at the moments in the requests' column `time`."""
        dialect, types = self._dialect, self._engine.describe(f"select * from {requests.relation}")
        group = [name for name in (self._rules.impact.group if self._rules.impact else []) if name in types]
        columns = {name: f"r.{dialect.quote(name)}" for name in (*requests.key, *group)}
        taken, joins, tables = {*columns, self._time}, [], [history.table for history in self._histories]
        try:
            for index, history in enumerate(self._histories):
                as_of = history.as_of
                for name in history.table.types:
                    if name in (as_of.time, as_of.created, *as_of.by, *taken, *history.table.incidental):
                        continue
                    if name in columns:
                        raise SkewcheckError(f"Two of the offline `histories` have {name}. Give one a `rename`.")
                    columns[name] = f"h{index}.{dialect.quote(name)}"
                joins.append(self._latest_rows(requests, types, time, history, f"h{index}"))
            spelt = ", ".join(f"{sql} as {dialect.quote(name)}" for name, sql in columns.items())
            inputs = [found for table in tables for found in table.inputs]
            incidental = frozenset[str]().union(*(table.incidental for table in tables))
            query = f"select {spelt} from {requests.relation} r {' '.join(joins)}"
            return stored(self._engine, query, inputs, incidental) if requests.is_check else viewed(self._engine, query)
        except EngineError as error:
            raise SkewcheckError(f"The as-of join failed: {error}") from error

    def _times_and_entities(
        self, types: dict[str, DataType], time: str, history: _History, alias: str
    ) -> tuple[list[str], list[str]]:
        """Returns SQL for the time and the entity's columns, in common types: of requests `r`, and of the history."""
        quote, table, as_of = self._dialect.quote, history.table, history.as_of
        ours, theirs = Reader(self._dialect, "UTC"), Reader(self._dialect, table.timezone)
        asked = [ours.value(f"r.{quote(time)}", types[time], TIME)]
        known = [f"{alias}.{_KNOWN}" if as_of.created else self._micros(table, as_of.time, alias)]
        for name in as_of.by:
            if (common := key_type(types[name], table.types[name])) is None:
                raise SkewcheckError(f"`as_of.by` names {name}, which is of a type that the log's cannot equal.")
            asked.append(ours.value(f"r.{quote(name)}", types[name], common))
            known.append(theirs.value(f"{alias}.{quote(name)}", table.types[name], common))
        return asked, known

    def _latest_rows(
        self, requests: StoredRequests, types: dict[str, DataType], time: str, history: _History, alias: str
    ) -> str:
        """Joins that bring each request its entity's latest row. Two rows of one moment make the key ambiguous."""
        asked, known = self._times_and_entities(types, time, history, alias)
        rows = f"{history.relation} {alias}"
        if history.as_of.by and not requests.is_check:
            rows += f" semi join {requests.relation} r on {' and '.join(map('{} = {}'.format, asked[1:], known[1:]))}"
        ours, theirs = (", ".join(f"{sql} as p{i}" for i, sql in enumerate(side)) for side in (asked, known))
        moments = f"select distinct {ours}, false as is_row from {requests.relation} r "
        moments += f"union all select {theirs}, true from {rows}"
        entity = ", ".join(f"p{i}" for i in range(1, len(asked)))
        partition = f"partition by {entity}" if entity else ""
        window = f"{partition} order by p0 range between unbounded preceding and current row"
        since = f"max(case when is_row then p0 end) over ({window}) as since"
        versions = self._engine.store(
            f"select * from (select *, {since} from ({moments}) m where p0 is not null) l where not is_row", "versions"
        )
        if requests.is_check:
            self._check_history_meets_log(versions, history.table, history.as_of)
        version = f"{alias}_version"
        to_version = " and ".join(f"{sql} = {version}.p{i}" for i, sql in enumerate(asked))
        to_row = " and ".join(f"{sql} = {version}.{f'p{i}' if i else 'since'}" for i, sql in enumerate(known))
        if (max_age := history.as_of.max_age) is not None:
            age = f"{version}.p0 - {self._micros(history.table, history.as_of.time, alias)}"
            to_row += f" and {age} <= {round(max_age.total_seconds() * 1e6)}"
        return f"left join {versions} {version} on {to_version} left join {history.relation} {alias} on {to_row}"

    def _check_history_meets_log(self, versions: str, history: Table, as_of: AsOf) -> None:
        found = self._engine.row(f"select count(*) as asked, count(since) as met from {versions}")
        if found["asked"] and not found["met"]:
            same = f"the same {listed(as_of.by)} and " if as_of.by else ""
            raise SkewcheckError(
                f"No request has a row in {history.inputs[0].location} with {same}{as_of.time} at or before its "
                f"{self._time}, so nothing was compared with it. Check that the history covers the log's dates"
                + (", and spells its ids as the log does (type, case, padding)." if as_of.by else ".")
            )
