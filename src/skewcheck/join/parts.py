"""The parts of a recomputed offline side: SQL, a function, Feast, or a plain table. Histories are in as_of.py."""

import hashlib
import inspect
import re
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Protocol

import polars as pl

from skewcheck.common.errors import SkewcheckError
from skewcheck.common.text import listed
from skewcheck.engine.base import Engine, EngineError
from skewcheck.engine.dialect import Dialect
from skewcheck.engine.types import TIME, DataType
from skewcheck.join.common_type import Reader, key_type
from skewcheck.join.rows import OWN, Rows
from skewcheck.result.model import Input
from skewcheck.rules.model import Rules
from skewcheck.rules.sides import OfflinePart
from skewcheck.rules.source import Source
from skewcheck.sources.load import load_source
from skewcheck.sources.raw import folded
from skewcheck.sources.table import Table

# To look back, each logged row is asked for in several turns, each time at a lag of its own in microseconds.
TURN, LAG = f"{OWN}turn", f"{OWN}lag"
# Names a row in a turn. The parts hand it back as they do the key, so it is a name that a source may have.
PROBE = "skewcheck_probe"


@dataclass(frozen=True)
class StoredRequests:
    """A stored table with one row for each `key`. In a look back its times are `LAG` before the logged ones."""

    relation: str
    key: Sequence[str]
    # In a look back, the columns that will be read. None in the check's own look.
    wanted: frozenset[str] | None = None

    @property
    def is_check(self) -> bool:
        return self.wanted is None

    def wants(self, name: str) -> bool:
        return self.wanted is None or name in self.wanted


class ComputedPart(Protocol):
    # The log's columns that it needs in `requests`, besides the key, the time and the entities.
    needs: Sequence[str]

    def compute(self, requests: StoredRequests) -> Table:
        """Returns the key and the features."""

    def sources_of(self, column: str) -> frozenset[str]:
        """Returns the names of the tables, views or code that one of its columns comes from."""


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

    def over(self, dialect: Dialect, text: str, relations: Mapping[str, str], columns: str = "*") -> str:
        """Returns a query that runs `text` with `requests` and each table's name bound to a relation."""
        named = ", ".join(f"{dialect.quote(name)} as (select * from {table})" for name, table in relations.items())
        return f"with {named} select {columns} from (\n{self.runnable(text)}\n) t"


def load_in_utc(engine: Engine, source: Source, role: str, like: Table | None = None) -> Table:
    """Returns the source with its zone-less times in UTC, as those of `requests` are."""
    table, dialect = load_source(engine, source, role, like), engine.dialect
    if table.timezone == "UTC":
        return table
    columns = {name: dialect.quote(name) for name in table.types}
    for name, type_ in table.types.items():
        if type_.kind == "local_time":
            columns[name] = dialect.timestamp(dialect.epoch_micros(columns[name], type_, table.timezone))
    return selected(engine, table, columns)


def stored(engine: Engine, query: str, inputs: Sequence[Input], incidental: frozenset[str] = frozenset()) -> Table:
    relation = engine.store(query, "recomputed")
    return Table(relation, engine.describe(f"select * from {relation}"), "UTC", list(inputs), incidental)


def viewed(engine: Engine, query: str) -> Table:
    """For a look back, which is read once and for a few of its columns."""
    return Table(engine.view(query, "recomputed"), engine.describe(query))


class _OnePart:
    """A part that is one source, with the `tables` that it reads."""

    needs: Sequence[str] = ()

    def __init__(self, engine: Engine, rules: Rules, part: OfflinePart, name: str, serving: Table) -> None:
        self._engine, self._rules, self._part, self._name, self._serving = engine, rules, part, name, serving
        self._tables = {n: load_in_utc(engine, source, f"offline.tables.{n}") for n, source in part.tables.items()}
        self._inputs = [found for table in self._tables.values() for found in table.inputs]

    def sources_of(self, column: str) -> frozenset[str]:
        return frozenset([self._name])

    def _read(self, frame: Any) -> Table:
        """Returns what code gave, typed, renamed and filtered as any source is."""
        table = load_in_utc(self._engine, self._part.model_copy(update={"frame": frame}), "offline", self._serving)
        inputs = [*self._inputs, *table.inputs]
        return stored(self._engine, f"select * from {table.relation}", inputs, table.incidental)


class SqlPart(_OnePart):
    query: OfflineQuery
    # The columns of replayed requests that it works out for itself, and so is not shown.
    hidden: frozenset[str] = frozenset()

    def read(self, request_columns: Sequence[str], requests: Callable[[Rows, Sequence[str]], str]) -> None:
        try:
            text = Path(path := str(self._part.sql)).read_text(encoding="utf-8-sig")
        except OSError as error:
            raise SkewcheckError(f"Could not read `offline.sql`, {path}: {error.strerror}.") from error
        except UnicodeDecodeError:
            raise SkewcheckError(f"{path} is not UTF-8 text. Save it as UTF-8.") from None
        self.query = OfflineQuery(text, self._rules.date.isoformat(), self._tables, request_columns, requests)

    def hide_own_columns(self, requests: StoredRequests, optional: Collection[str]) -> None:
        """Hides those `optional` columns of `requests` that the query gives without reading any of them.

        Where the requests are an old log, its features would clash with the query's own, or be read in their place.
        """
        query = self.query
        try:
            given = self._engine.describe(
                query.over(self._engine.dialect, query.text, self._relations(requests, optional))
            )
        except EngineError:
            return
        own = set(map(folded, given))
        self.hidden = frozenset(name for name in optional if folded(name) in own)
        self.query = replace(query, request_columns=[n for n in query.request_columns if n not in self.hidden])

    def _relations(self, requests: StoredRequests, without: Collection[str]) -> dict[str, str]:
        relation = requests.relation
        if without:
            kept = (name for name in self._engine.describe(f"select * from {relation}") if name not in without)
            relation = f"(select {self._engine.dialect.names(kept)} from {relation}) r"
        return {"requests": relation} | {name: table.relation for name, table in self._tables.items()}

    def compute(self, requests: StoredRequests) -> Table:
        query, path = self.query, str(self._part.sql)
        fingerprint = hashlib.sha256(query.runnable(query.text).encode()).hexdigest()[:16]
        inputs = [*self._inputs, Input(role="offline.sql", location=path, fingerprint=fingerprint)]
        relations, dialect = self._relations(requests, self.hidden), self._engine.dialect
        # The engine then skips what only the other columns need.
        columns = "*" if requests.wanted is None else dialect.names(sorted({*requests.key, *requests.wanted}))
        try:
            return stored(self._engine, query.over(dialect, query.text, relations, columns), inputs)
        except EngineError as error:
            raise SkewcheckError(
                f"{path} failed: {str(error).rstrip('.?')}. It must be one query over {listed(list(relations))}; "
                f"`requests` has {listed(query.request_columns)}, and any other column of the log that is in "
                "`entities`."
            ) from error


class PythonPart(_OnePart):
    """A function of `requests` and the `tables`."""

    def __init__(self, engine: Engine, rules: Rules, part: OfflinePart, name: str, serving: Table) -> None:
        from skewcheck.sources.computed.functions import function_of

        self._function = function_of(part, "offline")
        # A running sum, or "the last row", depends on it.
        with engine.keeping_order():
            super().__init__(engine, rules, part, name, serving)
            self._frames = {n: self._fetch(table.relation) for n, table in self._tables.items()}
        # Neither pandas nor Polars compares a time that has a zone with one that has none.
        kinds = {type_.kind for table in self._tables.values() for type_ in table.types.values()}
        logged = serving.types.get(str(rules.time), TIME).kind
        self._is_zoned = "instant" in kinds or ("local_time" not in kinds and logged != "local_time")

    @staticmethod
    def takes_requests(part: OfflinePart) -> bool:
        """Returns whether the function has a parameter for them. One with none simply returns a table."""
        from skewcheck.sources.computed.functions import function_of

        parameters = inspect.signature(function_of(part, "offline")).parameters.values()
        return any(p.kind not in (p.KEYWORD_ONLY, p.VAR_KEYWORD) for p in parameters)

    def compute(self, requests: StoredRequests) -> Table:
        from skewcheck.sources.computed.functions import calling, returned_rows
        from skewcheck.sources.raw import Load

        asked, time = self._fetch(requests.relation), self._rules.time
        if time:
            zoned = pl.col(time).dt.replace_time_zone("UTC" if self._is_zoned else None)
            asked = asked.with_columns(zoned)
        asked = asked.sort(*filter(None, [time]), *self._rules.key)
        tables = {name: self._given(frame) for name, frame in self._frames.items()}
        advice = f"Its `requests` has {listed(asked.columns)}; to add a column of the log, name it in `entities`."
        with calling(self._part.location, advice):
            load = Load(self._engine, self._part, "offline")
            rows = returned_rows(load, self._function(self._given(asked), **tables))
        return self._read(rows)

    def _fetch(self, relation: str) -> pl.DataFrame:
        """With all times in microseconds, since an as-of merge refuses two units."""
        frame = self._engine.fetch(f"select * from {relation}")
        return frame.with_columns(pl.selectors.datetime().dt.cast_time_unit("us"))

    def _given(self, frame: pl.DataFrame) -> Any:
        """Returns a copy, which the function may change."""
        if self._part.frame_library == "polars":
            return frame.clone()
        try:
            return frame.to_pandas()
        except ModuleNotFoundError:
            raise SkewcheckError(
                "`offline.python` takes pandas frames. Install pandas, or set `frame: polars`."
            ) from None


class FeastPart(_OnePart):
    def __init__(self, engine: Engine, rules: Rules, part: OfflinePart, name: str, serving: Table) -> None:
        from skewcheck.sources.computed.feast_service import FeastService

        super().__init__(engine, rules, part, name, serving)
        self._service = FeastService(str(part.feast), str(part.service))
        self._service.check_inputs(serving.types, "the serving side")
        self._features = self._service.features([*serving.types, *part.rename])
        self.needs = self._service.inputs

    def sources_of(self, column: str) -> frozenset[str]:
        old = next((old for old, new in self._part.rename.items() if new == column), column)
        return self._features[old].views if old in self._features else frozenset()

    def compute(self, requests: StoredRequests) -> Table:
        from skewcheck.sources.computed.feast_service import EVENT_TIME

        asked = self._engine.fetch(f"select * from {requests.relation}")
        moment = pl.col(str(self._rules.time)).dt.replace_time_zone("UTC").alias(EVENT_TIME)
        wanted = self._features
        # `where` and `rename` may name any feature.
        if requests.wanted is not None and not self._part.where:
            names = {folded(name) for name in (*requests.wanted, *self._part.rename)}
            wanted = {name: feature for name, feature in wanted.items() if folded(name) in names}
        found = self._service.historical(asked.select(*self.needs, moment), wanted.values(), requests.is_check)
        features = (found[feature.full_name].alias(name) for name, feature in wanted.items())
        return self._read(asked.select(*requests.key, *features))


class TablePart(_OnePart):
    """A table whose values are the same at any moment."""

    def __init__(self, engine: Engine, rules: Rules, part: OfflinePart, name: str, serving: Table) -> None:
        super().__init__(engine, rules, part, name, serving)
        self._table = load_in_utc(engine, part, "offline", serving)

    def compute(self, requests: StoredRequests) -> Table:
        table, dialect, time = self._table, self._engine.dialect, self._rules.time
        asked = self._engine.describe(f"select * from {requests.relation}")
        by = [name for name in self._rules.key if name in table.types]
        if not (by := by or [name for name in self._rules.entities if name in table.types and name in asked]):
            raise SkewcheckError(
                f"{self._part.location} has none of the key's columns ({listed(self._rules.key)}) and none of the "
                "`entities`, so it cannot be joined."
            )
        logged = requests.relation
        if time in by and LAG in asked:
            moment = Reader(dialect, "UTC").value(dialect.quote(time), asked[time], TIME)
            others = dialect.names(name for name in asked if name != time)
            logged = (
                f"(select {others}, {dialect.timestamp(f'{moment} + {LAG}')} as {dialect.quote(time)} from {logged})"
            )
        own = [name for name in table.types if name not in (*self._rules.key, *by, time)]
        columns = filter(None, [dialect.names(requests.key, "r"), dialect.names(own, "p")])
        on = same_values(dialect, by, asked, "p", table.types)
        query = f"select {', '.join(columns)} from {logged} r join {table.relation} p on {on}"
        return stored(self._engine, query, table.inputs, table.incidental)


def selected(engine: Engine, table: Table, columns: Mapping[str, str]) -> Table:
    """Returns a view of the table with these columns, as SQL by name."""
    spelt = ", ".join(f"{sql} as {engine.dialect.quote(name)}" for name, sql in columns.items())
    relation = engine.view(f"select {spelt} from {table.relation}", "part")
    types = engine.describe(f"select * from {relation}")
    return replace(table, relation=relation, types=types, direct=None)


def same_values(
    dialect: Dialect, names: Sequence[str], asked: Mapping[str, DataType], alias: str, types: Mapping[str, DataType]
) -> str:
    """Returns SQL for whether requests `r`, of the types `asked`, equal another table's rows in these columns."""
    reader, equal = Reader(dialect, "UTC"), []
    for name in names:
        if (common := key_type(asked[name], types[name])) is None:
            raise SkewcheckError(
                f"Cannot join on {name}: it is a {asked[name].kind} in serving and a {types[name].kind} offline."
            )
        sides = ((f"r.{dialect.quote(name)}", asked[name]), (f"{alias}.{dialect.quote(name)}", types[name]))
        equal.append(" = ".join(reader.value(sql, own, common) for sql, own in sides))
    return " and ".join(equal)
