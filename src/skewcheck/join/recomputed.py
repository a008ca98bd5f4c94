"""The offline side worked out at the logged moments: by the user's SQL, or as of feature histories."""

import hashlib
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from skewcheck.common.errors import SkewcheckError, suggestion
from skewcheck.common.text import duration, listed, percent
from skewcheck.engine.base import Engine, EngineError
from skewcheck.engine.dialect import Dialect
from skewcheck.engine.types import TIME, DataType
from skewcheck.join.align import align
from skewcheck.join.common_type import Reader, common_type, key_type
from skewcheck.join.rows import OWN, Rows
from skewcheck.result.model import Input
from skewcheck.rules.model import Rules
from skewcheck.rules.source import AsOf, Source
from skewcheck.sources.load import load_source
from skewcheck.sources.table import Table

# Rows of one key that are logged further apart than this are separate requests, not retries.
LONGEST_RETRY_SECONDS, MOST_REUSED_KEYS = 600, 0.01
_MOMENT = f"{OWN}moment"


@dataclass(frozen=True)
class OfflineQuery:
    """The user's SQL and what it reads, for running it again with changes."""

    # As it is in the file.
    text: str
    date: str
    tables: Mapping[str, Table]
    # The log's columns that `requests` has, and its SQL for some logged rows with these further columns of theirs.
    request_columns: Sequence[str]
    requests: Callable[[Rows, Sequence[str]], str]

    @staticmethod
    def statement(text: str) -> str:
        """Returns the text without a closing semicolon, which is an error in a subquery."""
        return re.sub(r"(?s);(\s|;|--[^\n]*\n|/\*((?!\*/).)*\*/)*\Z", "", f"{text}\n")

    def runnable(self, text: str) -> str:
        return self.statement(text).replace("{date}", self.date)

    def over(self, dialect: Dialect, text: str, relations: Mapping[str, str]) -> str:
        """Returns a query that runs `text` with `requests` and each table's name bound to a relation."""
        named = ", ".join(f"{dialect.quote(name)} as (select * from {table})" for name, table in relations.items())
        return f"with {named} select * from (\n{self.runnable(text)}\n) t"


class Recomputed:
    def __init__(self, engine: Engine, rules: Rules, serving: Table, stored_types: dict[str, DataType]) -> None:
        """`stored_types` are the log's, which the user's SQL sees in `requests`."""
        self._engine, self._rules, self._serving, self._stored = engine, rules, serving, stored_types
        self._dialect, self._time, offline = engine.dialect, str(rules.time), rules.offline
        self._tables = {name: self._load(source, f"offline.tables.{name}") for name, source in offline.tables.items()}
        histories = [(offline, offline.as_of)] if offline.as_of else [(h, h.as_of) for h in offline.histories]
        self._histories = [(self._load(source, "offline", serving), as_of) for source, as_of in histories]
        by = [name for _, as_of in histories for name in as_of.by]
        for name in by:
            if name not in stored_types:
                raise SkewcheckError(f"`as_of.by` names {name}, which the log lacks. {suggestion(name, stored_types)}")
        self._group = [name for name in (rules.impact.group if rules.impact else []) if name in stored_types]
        described = [name for name in (*rules.entities, *by, *self._group, self._time) if name in stored_types]
        self._described = [name for name in dict.fromkeys(described) if name not in rules.key]
        self.query = None
        if offline.sql:
            self.query = OfflineQuery(
                _read_sql(offline.sql),
                rules.date.isoformat(),
                self._tables,
                [*rules.key, *self._described],
                lambda logged, carried: self._requests(logged, 0, carried),
            )

    def checked_table(self, logged: Rows, request: Sequence[str]) -> Table:
        """The offline rows for these logged ones. Raises where they would not be a true comparison."""
        self._check_key(logged)
        table = self._table(logged, None)
        if lacking := [name for name in (*self._rules.key, *request) if name not in table.types]:
            raise SkewcheckError(
                f"{self._rules.offline.sql} must return {listed(list(dict.fromkeys(lacking)))} from `requests` too."
            )
        return table

    def earlier(self, logged: Rows, lag_seconds: float) -> Rows:
        return align(self._dialect, self._rules, self._serving, self._table(logged, lag_seconds)).offline

    def versions_within(self, logged: Rows, seconds: float) -> Rows:
        """Returns, for each logged row, every row that the histories gave in that many seconds up to its time."""
        engine, dialect, lag = self._engine, self._dialect, max(1, round(seconds * 1e6))
        requests = engine.store(self._requests(logged, 0), "requests")
        types, moments = engine.describe(f"select * from {requests}"), []
        for history, as_of in self._histories:
            (now, *asked), (since, *known) = self._times_and_entities(types, self._time, history, as_of, "h")
            # A value that expires does so between two changes, so the moment before each change is needed too.
            offsets = (
                "select 0 as _sc_early union all select 1" if as_of.max_age is not None else "select 0 as _sc_early"
            )
            # Equal periods of the lag's length keep a busy entity's requests from meeting all of its history.
            on = [f"floor({now} / {lag}) = floor({since} / {lag}) + p._sc_later", *map("{} = {}".format, asked, known)]
            moments.append(
                f"select r.*, {dialect.timestamp(f'{since} - e._sc_early')} as {_MOMENT} from {history.relation} h "
                f"cross join (select 0 as _sc_later union all select 1) p cross join ({offsets}) e "
                f"join {requests} r on {' and '.join(on)} where {since} > {now} - {lag} and {since} <= {now}"
            )
        moments.append(f"select r.*, {dialect.timestamp(f'{now} - {lag}')} as {_MOMENT} from {requests} r")
        query = self._as_of(engine.store(" union all ".join(moments), "moments"), must_meet=False, time=_MOMENT)
        relation = engine.store(query, "versions")
        table = Table(relation, engine.describe(f"select * from {relation}"))
        return align(dialect, self._rules, self._serving, table).offline

    def _check_key(self, logged: Rows) -> None:
        """A key is recomputed once, so a served value that never changed would pass on all its later requests."""
        key, time = self._rules.key, self._dialect.quote(self._time)
        if self._time in key:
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

    def _table(self, logged: Rows, lag_seconds: float | None) -> Table:
        """The offline rows for these logged ones, as they were that long before. None is the check's own look."""
        engine, dialect, lag = self._engine, self._dialect, round((lag_seconds or 0) * 1e6)
        # Stored, because the user's SQL over a filtered view can run many times slower.
        requests = engine.store(self._requests(logged, lag), "requests")
        try:
            relations = {"requests": requests} | {name: table.relation for name, table in self._tables.items()}
            query = (
                self.query.over(dialect, self.query.text, relations)
                if self.query
                else self._as_of(requests, must_meet=lag_seconds is None)
            )
            types = engine.describe(query)
            spelling = {name.strip().casefold(): name for name in self._stored}
            names = {name: spelling.get(name.strip().casefold(), name) for name in types}
            columns = {name: dialect.quote(name) for name in types}
            for name in types:
                if names[name] == self._time and lag:
                    columns[name] = dialect.timestamp(
                        f"{Reader(dialect, 'UTC').value(columns[name], types[name], TIME)} + {lag}"
                    )
            spelt = ", ".join(f"{sql} as {dialect.quote(names[name])}" for name, sql in columns.items())
            relation = engine.store(f"select {spelt} from ({query}) t", "recomputed")
        except EngineError as error:
            raise SkewcheckError(self._describe_failure(error)) from error
        loaded = [*self._tables.values(), *(table for table, _ in self._histories)]
        inputs = [found for table in loaded for found in table.inputs]
        incidental = frozenset[str]().union(*(table.incidental for table, _ in self._histories))
        if self.query:
            fingerprint = hashlib.sha256(self.query.runnable(self.query.text).encode()).hexdigest()[:16]
            inputs.append(Input(role="offline.sql", location=str(self._rules.offline.sql), fingerprint=fingerprint))
            # What `requests` holds comes from the log, and would only be compared with itself.
            incidental = frozenset(self._described)
        return Table(relation, engine.describe(f"select * from {relation}"), "UTC", inputs, incidental)

    def _describe_failure(self, error: EngineError) -> str:
        if self.query is None:
            return f"The as-of join failed: {error}"
        return (
            f"{self._rules.offline.sql} failed: {str(error).rstrip('.')}. It must be one query over "
            f"{listed(['requests', *self._tables])}; `requests` has {listed([*self._rules.key, *self._described])}, "
            "and any other column of the log that is in `entities`."
        )

    def _load(self, source: Source, role: str, like: Table | None = None) -> Table:
        """With its zone-less times in UTC, as those of `requests` are."""
        table, dialect = load_source(self._engine, source, role, like), self._dialect
        if table.timezone == "UTC":
            return table
        columns = (
            f"{dialect.timestamp(dialect.epoch_micros(name, type_, table.timezone))} as {name}"
            if type_.kind == "local_time"
            else name
            for name, type_ in zip(map(dialect.quote, table.types), table.types.values(), strict=True)
        )
        relation = self._engine.view(f"select {', '.join(columns)} from {table.relation}", "in_utc")
        return replace(table, relation=relation, types=self._engine.describe(f"select * from {relation}"))

    def _requests(self, logged: Rows, lag: int, carried: Sequence[str] = ()) -> str:
        """One row for each key, so that a retried request is not counted twice by a join."""
        dialect, key = self._dialect, self._rules.key

        def as_logged(name: str) -> str:
            value = dialect.quote(name) if name in key else f"min({dialect.quote(name)})"
            stored = self._stored.get(name, logged.types[name])
            if name == self._time:
                return dialect.timestamp(f"{value} - ({lag})")
            if logged.types[name].kind == "time":
                return (
                    f"cast({dialect.timestamp(value)} as date)" if stored.kind == "date" else dialect.timestamp(value)
                )
            if stored.kind == "integer":
                return f"cast({value} as {dialect.wide_integer if stored.wide else 'bigint'})"
            return f"cast({value} as double)" if stored.kind in ("number", "decimal") else value

        names = [*key, *self._described, *carried]
        columns = ", ".join(f"{as_logged(name)} as _sc_{index}" for index, name in enumerate(names))
        # With no time there is no moment to recompute at: such a row stays unmatched.
        usable = logged.all_present([*key, self._time])
        grouped = f"select {columns} from {logged.select(names)} t where {usable} group by {dialect.names(key)}"
        renamed = ", ".join(f"_sc_{index} as {dialect.quote(name)}" for index, name in enumerate(names))
        return f"select {renamed} from ({grouped}) t"

    def _as_of(self, requests: str, must_meet: bool, time: str | None = None) -> str:
        """Returns a query for the histories' values at the requests' times, which are in `time` if that is given."""
        dialect, types = self._dialect, self._engine.describe(f"select * from {requests}")
        columns = {name: f"r.{dialect.quote(name)}" for name in (*self._rules.key, *self._group)}
        taken = {*columns, self._time}
        joins = []
        for index, (history, as_of) in enumerate(self._histories):
            for name in history.types:
                if name in (as_of.time, *as_of.by, *taken, *history.incidental):
                    continue
                if name in columns:
                    raise SkewcheckError(f"Two of the offline `histories` have {name}. Give one a `rename`.")
                columns[name] = f"h{index}.{dialect.quote(name)}"
            parts = self._times_and_entities(types, time or self._time, history, as_of, f"h{index}")
            joins.append(self._latest_rows(requests, parts, history, as_of, f"h{index}", must_meet))
        spelt = ", ".join(f"{sql} as {dialect.quote(name)}" for name, sql in columns.items())
        return f"select {spelt} from {requests} r {' '.join(joins)}"

    def _times_and_entities(
        self, types: dict[str, DataType], time: str, history: Table, as_of: AsOf, alias: str
    ) -> tuple[list[str], list[str]]:
        """Returns SQL for the time and the entity's columns, in common types: of requests `r`, and of the history."""
        dialect = self._dialect
        for name in (as_of.time, *as_of.by):
            if name not in history.types:
                raise SkewcheckError(
                    f"`as_of` names {name}, which the history lacks. {suggestion(name, history.types)}"
                )
        commons = [
            common_type(history.types[as_of.time], TIME),
            *(key_type(types[n], history.types[n]) for n in as_of.by),
        ]
        if None in commons:
            raise SkewcheckError("`as_of.time` must be a time, and `as_of.by` of types that the log's can equal.")

        def parts(table: str, time: str, own: dict[str, DataType], zone: str) -> list[str]:
            return [
                Reader(dialect, zone).value(f"{table}.{dialect.quote(name)}", own[name], common)
                for name, common in zip((time, *as_of.by), filter(None, commons), strict=True)
            ]

        return parts("r", time, types, "UTC"), parts(alias, as_of.time, history.types, history.timezone)

    def _latest_rows(
        self,
        requests: str,
        parts: tuple[list[str], list[str]],
        history: Table,
        as_of: AsOf,
        alias: str,
        must_meet: bool,
    ) -> str:
        """Joins that bring each request its entity's latest row. Two rows of one moment make the key ambiguous."""
        asked, known = parts
        moments = " union all ".join(
            f"select distinct {', '.join(f'{sql} as p{i}' for i, sql in enumerate(side))}, {is_row} as is_row "
            f"from {table}"
            for side, is_row, table in (
                (asked, "false", f"{requests} r"),
                (known, "true", f"{history.relation} {alias}"),
            )
        )
        entity = ", ".join(f"p{i}" for i in range(1, len(asked)))
        partition = f"partition by {entity}" if entity else ""
        window = f"{partition} order by p0 range between unbounded preceding and current row"
        since = f"max(case when is_row then p0 end) over ({window}) as since"
        versions = self._engine.store(
            f"select * from (select *, {since} from ({moments}) m where p0 is not null) l where not is_row", "versions"
        )
        if must_meet:
            self._check_history_meets_log(versions, history, as_of)
        fresh = (
            f" where p0 - since <= {round(as_of.max_age.total_seconds() * 1e6)}" if as_of.max_age is not None else ""
        )
        version = f"{alias}_version"
        to_version = " and ".join(f"{sql} = {version}.p{i}" for i, sql in enumerate(asked))
        to_row = " and ".join(f"{sql} = {version}.{f'p{i}' if i else 'since'}" for i, sql in enumerate(known))
        return (
            f"left join (select * from {versions}{fresh}) {version} on {to_version} "
            f"left join {history.relation} {alias} on {to_row}"
        )

    def _check_history_meets_log(self, versions: str, history: Table, as_of: AsOf) -> None:
        found = self._engine.row(f"select count(*) as asked, count(since) as met from {versions}")
        if found["asked"] and not found["met"]:
            same = f"the same {listed(as_of.by)} and " if as_of.by else ""
            raise SkewcheckError(
                f"No request has a row in {history.inputs[0].location} with {same}{as_of.time} at or before its "
                f"{self._time}, so nothing was compared with it. Check that the history covers the log's dates"
                + (", and spells its ids as the log does (type, case, padding)." if as_of.by else ".")
            )


def _read_sql(path: str) -> str:
    try:
        return Path(path).read_text(encoding="utf-8-sig")
    except OSError as error:
        raise SkewcheckError(f"Could not read `offline.sql`, {path}: {error.strerror}.") from error
    except UnicodeDecodeError:
        raise SkewcheckError(f"{path} is not UTF-8 text. Save it as UTF-8.") from None
