"""Retried requests: several tries of one key, of which one is compared."""

from collections.abc import Sequence
from dataclasses import dataclass

from skewcheck.common.sides import BySide
from skewcheck.engine.base import Engine
from skewcheck.join.rows import Rows

LONGEST_RETRY_SECONDS, MOST_TRIES = 60, 10
# Where most keys have several rows, the key is too coarse or several models are logged.
MOST_RETRIED = 0.5


@dataclass(frozen=True)
class Retries:
    """Rows of one key at distinct times within a minute are tries of one request, though a counter may have moved."""

    time: str
    # Columns that say whose request it is, and so are the same in every try.
    identity: Sequence[str]

    def superseded(self, engine: Engine, sides: BySide[Rows], key: Sequence[str]) -> BySide[str | None]:
        """Returns for each side a table of the key and time of the tries to leave out, if there can be any.

        The try that is kept is the one nearest to offline's time. Where offline has none, it is the first.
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
        order = f"abs(s.{time} - o.{time}) nulls last, s.{time}, o.{time}"
        ranked = engine.store(
            f"select {dialect.names(key, 's')}, s.{time} as _sc_serving, o.{time} as _sc_offline, "
            f"row_number() over (partition by {dialect.names(key, 's')} order by {order}) as _sc_rank "
            f"from {served} s left join {computed} o on {dialect.same_key(key, 's', 'o')}",
            "tries",
        )
        # An offline table that was built from the log has the retries too.
        retried = f"select * from {computed} t semi join ({self._groups(offline, key)}) k "
        retried += f"on {dialect.same_key(key, 't', 'k')}"
        tries = BySide(f"select * from {served}", retried)
        return BySide(
            *(
                engine.store(f"{query} except select {keys}, _sc_{side} from {ranked} where _sc_rank = 1", "superseded")
                for side, query in tries.items()
            )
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
