"""Retried requests: several tries of one key, of which one is compared."""

from collections.abc import Sequence
from dataclasses import dataclass

from skewcheck.common.sides import BySide
from skewcheck.engine.base import Engine
from skewcheck.join.rows import Rows
from skewcheck.join.same import Tolerance, same_value
from skewcheck.join.sizes import Sizes

LONGEST_RETRY_SECONDS, MOST_TRIES = 60, 10
# Where most keys have several rows, the key is too coarse or several models are logged.
MOST_RETRIED = 0.5


@dataclass(frozen=True)
class Retries:
    """Rows of one key at distinct times within a minute are tries of one request, though a counter may have moved."""

    time: str
    # Columns that say whose request it is, and so are the same in every try.
    identity: Sequence[str]

    def superseded(
        self, engine: Engine, sides: BySide[Rows], key: Sequence[str], content: Sequence[str], sizes: Sizes
    ) -> BySide[str | None]:
        """Returns for each side a table of the key and time of the tries to leave out, if there can be any.

        The try that is kept is the one nearest to offline's time. Where offline has none, it is the first.
        Where offline has each try, it is the one that differs most in `content`, so that none hides a mismatch.
        """
        dialect, timed = engine.dialect, [*key, self.time]
        keys, time = dialect.names(key), dialect.quote(self.time)
        groups = engine.store(self._groups(sides.serving, key), "tries")
        found = engine.row(f"select count(*) as n, sum(_sc_tries) as tries from {groups}")
        if not found["n"]:
            return BySide(None, None)
        if found["n"] > MOST_RETRIED * (engine.count(sides.serving.select(key)) - found["tries"] + found["n"]):
            return BySide(None, None)
        serving, offline = sides.map(lambda rows: rows.having_key_in(groups, key))

        def times(rows: Rows) -> str:
            return engine.store(f"select distinct * from {rows.select(timed)} t", "tries")

        served = times(serving)
        if self.time not in offline.types:
            first = f"select {keys}, min({time}) from {served} group by {keys}"
            return BySide(engine.store(f"select * from {served} except {first}", "superseded"), None)
        computed = times(offline)
        # An offline table that was built from the log has the retries too.
        offline_groups = engine.store(self._groups(offline, key), "tries")
        compared = sizes.scans(content) if engine.count(offline_groups) else []
        counted = (self._differences(BySide(serving, offline), key, group) for group in compared or [[]])
        parts = " union all ".join(f"select * from {engine.store(query, 'tries')}" for query in counted)
        each = dialect.names(timed)
        differences = f"(select {each}, sum(_sc_differing) as _sc_differing from ({parts}) t group by {each})"
        order = f"abs(s.{time} - o.{time}) nulls last, d._sc_differing desc nulls last, s.{time}, o.{time}"
        ranked = engine.store(
            f"select {dialect.names(key, 's')}, s.{time} as _sc_serving, o.{time} as _sc_offline, "
            f"row_number() over (partition by {dialect.names(key, 's')} order by {order}) as _sc_rank "
            f"from {served} s left join {computed} o on {dialect.same_key(key, 's', 'o')} "
            f"left join {differences} d on {dialect.same_key(timed, 's', 'd')}",
            "tries",
        )
        retried = f"select * from {computed} t semi join {offline_groups} k on {dialect.same_key(key, 't', 'k')}"
        tries = BySide(f"select * from {served}", retried)
        return BySide(
            *(
                engine.store(f"{query} except select {keys}, _sc_{side} from {ranked} where _sc_rank = 1", "superseded")
                for side, query in tries.items()
            )
        )

    def _differences(self, sides: BySide[Rows], key: Sequence[str], content: Sequence[str]) -> str:
        """Returns a query for how many of these columns differ, for each try that both sides have."""
        dialect, timed, types = sides.serving.dialect, [*key, self.time], sides.serving.types
        names = [name for name in content if name in types and types[name] == sides.offline.types.get(name)]
        columns = {dialect.quote(name): types[name] for name in names}
        same = (same_value(dialect, f"s.{name}", f"o.{name}", type_, Tolerance()) for name, type_ in columns.items())
        # Not a sum, which an engine nests as deep as the table is wide.
        marks = ", ".join(["''", *(f"if({condition}, '', 'x')" for condition in same)])
        serving, offline = (rows.select(list(dict.fromkeys([*timed, *names]))) for rows in sides)
        return (
            f"select {dialect.names(timed, 's')}, max(length(concat({marks}))) as _sc_differing from {serving} s "
            f"join {offline} o on {dialect.same_key(timed, 's', 'o')} group by {dialect.names(timed, 's')}"
        )

    def _groups(self, rows: Rows, key: Sequence[str]) -> str:
        """Returns a query for the keys whose rows are tries of one request."""
        keys, time = rows.dialect.names(key), rows.dialect.quote(self.time)
        identity = [name for name in self.identity if name in rows.types]
        whose = rows.hash_of(identity)
        return (
            f"select {keys}, count(*) as _sc_tries from {rows.select([*key, self.time, *identity])} t "
            f"where {rows.all_present(key)} group by {keys} "
            f"having max({time}) - min({time}) between 1 and {LONGEST_RETRY_SECONDS * 10**6} "
            f"and count({time}) = count(*) and count(*) <= {MOST_TRIES} and min({whose}) = max({whose})"
        )
