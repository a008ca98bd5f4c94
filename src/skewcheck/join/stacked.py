"""Running the user's SQL or function for many moments of each request at once.

Most of a run's time goes on the events, however few the requests. So each request is given once for each turn, under
an id of its own, and once more at its logged time. If that copy gets the check's values, the code minds neither the
ids nor the other copies. If not, it is run once for each turn, with the ids as they were logged.
"""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

from skewcheck.common.errors import SkewcheckError
from skewcheck.engine.base import Engine
from skewcheck.join.parts import LAG, PROBE, TURN, StoredRequests, same_values, viewed
from skewcheck.join.rows import OWN, Rows
from skewcheck.join.same import Tolerance, same_value
from skewcheck.rules.model import Rules
from skewcheck.sources.table import Table

# One run is given up to this many rows, or as many as the check gave it.
MOST_ROWS = 100_000
# Fewer turns than this do not pay for the copy at the logged time.
FEWEST_TURNS = 2


@dataclass
class Stacker:
    engine: Engine
    rules: Rules
    compute: Callable[[StoredRequests], Table]
    aligned: Callable[[Table], Rows]
    # What the check's own run gave.
    checked: Table
    # Whether runs may overlap. The user's Python is called from one thread, as it would be in a script.
    in_threads: bool
    # False once the code is seen to mind.
    stacks: bool = True

    def earlier(self, requests: StoredRequests, unmoved: str) -> Table:
        """Returns the features for each `PROBE`. `unmoved` is a table of the same requests at their logged times."""
        engine, types = self.engine, self.engine.describe(f"select * from {requests.relation}")
        turns = engine.fetch(f"select {TURN}, count(*) as n from {requests.relation} group by {TURN} order by {TURN}")
        columns = engine.dialect.names(name for name in types if name not in (PROBE, TURN, LAG))

        def of_turns(first: int, last: int) -> str:
            return f"select {columns}, {TURN}, {PROBE} from {requests.relation} where {TURN} between {first} and {last}"

        left, tables = turns[TURN].to_list(), []
        at_once = max(MOST_ROWS, engine.count(self.checked.relation)) // max(turns["n"], default=1)
        ids = self._ids([name for name, type_ in types.items() if type_.kind in ("text", "integer")])
        self.stacks &= bool(ids) or self.rules.time in self.rules.key
        while self.stacks and len(batch := left[:at_once]) >= FEWEST_TURNS:
            self.stacks = False
            rows = f"{of_turns(batch[0], batch[-1])} union all select {columns}, -1, null from {unmoved}"
            with suppress(SkewcheckError):
                if self._is_as_checked(table := self._run(requests, rows, ids), unmoved):
                    self.stacks, left = True, left[at_once:]
                    tables.append(table)

        def alone(turn: int) -> Table:
            return self._run(requests, of_turns(turn, turn), [])

        return self._union([*tables, *(engine.each(alone, left) if self.in_threads else map(alone, left))])

    def _ids(self, can_change: Sequence[str]) -> list[str]:
        """Returns the columns that only name a request. Where the time is in the key, it tells the copies apart."""
        rules = self.rules
        own = [name for name in can_change if name not in (*rules.entities, rules.time)]
        first = [] if rules.time in rules.key else [name for name in rules.key if name in own][:1]
        group = [name for name in (rules.impact.group if rules.impact else []) if name in own]
        return list(dict.fromkeys([*first, *group])) if first or rules.time in rules.key else []

    def _run(self, requests: StoredRequests, rows: str, ids: Sequence[str]) -> Table:
        """Returns what the code gives for these rows, under their logged key, with other values in their `ids`."""
        engine, dialect, key = self.engine, self.engine.dialect, self.rules.key
        types = engine.describe(rows)
        given = {name: dialect.quote(name) for name in types if name not in (PROBE, TURN)}
        for name in ids:
            # Neither is an id that a table could hold.
            as_text, as_number = f"concat({given[name]}, '~', {TURN})", f"-{dialect.hash(given[name], TURN)}"
            given[name] = as_text if types[name].kind == "text" else as_number
        spelt = [f"{sql} as {dialect.quote(name)}" for name, sql in given.items()]
        spelt += [f"{dialect.quote(name)} as {OWN}key{place}" for place, name in enumerate(key)]
        asked = engine.store(f"select {', '.join(spelt)}, {PROBE} from ({rows}) t", "requests")
        # Two requests that have the time in their key may be moved to the same moment.
        numbered = f"select *, row_number() over (partition by {dialect.names(key)} order by {PROBE}) as {OWN}copy"
        once = f"select {dialect.names(given)} from ({numbered} from {asked}) t where {OWN}copy = 1"
        table = self.compute(replace(requests, relation=engine.store(once, "requests"), key=key))
        columns = [f"r.{OWN}key{place} as {dialect.quote(name)}" for place, name in enumerate(key)]
        columns += [f"p.{dialect.quote(name)}" for name in table.types if name not in key and requests.wants(name)]
        on = same_values(dialect, key, types, "p", table.types)
        return viewed(engine, f"select r.{PROBE}, {', '.join(columns)} from {asked} r join {table.relation} p on {on}")

    def _is_as_checked(self, table: Table, unmoved: str) -> bool:
        """Returns whether the copies at the logged times are the rows that the check got for those requests."""
        engine, dialect, key = self.engine, self.engine.dialect, self.rules.key
        on = same_values(dialect, key, engine.describe(f"select * from {unmoved}"), "p", self.checked.types)
        then = self.aligned(viewed(engine, f"select p.* from {self.checked.relation} p semi join {unmoved} r on {on}"))
        now = self.aligned(viewed(engine, f"select * from {table.relation} where {PROBE} is null"))
        names = [name for name in now.types if name != PROBE]
        if any(now.types[name] != then.types.get(name) for name in names):
            return False
        same = (
            same_value(dialect, f"s.{dialect.quote(name)}", f"o.{dialect.quote(name)}", now.types[name], Tolerance())
            for name in names
        )
        return not engine.count(
            f"(select 1 from {now.select(names)} s full join {then.select(names)} o "
            f"on {dialect.same_key(key, 's', 'o')} where not least(true, {', '.join(same)}))"
        )

    def _union(self, tables: Sequence[Table]) -> Table:
        """A function may leave a column out, or give it no type, at a moment when it has no values."""
        quote, names = self.engine.dialect.quote, dict.fromkeys(name for table in tables for name in table.types)

        def rows(table: Table) -> str:
            typed = {name for name, type_ in table.types.items() if type_.kind != "null"}
            columns = ", ".join(f"{quote(name) if name in typed else 'null'} as {quote(name)}" for name in names)
            return f"select {columns} from {table.relation} where {PROBE} is not null"

        return viewed(self.engine, " union all ".join(map(rows, tables)))
