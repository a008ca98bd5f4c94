"""Pairing rows of equal keys one to one by nearest time, where there is no request id."""

from collections.abc import Sequence
from datetime import timedelta

from skewcheck.engine.base import Engine
from skewcheck.engine.dialect import Dialect
from skewcheck.engine.types import TIME
from skewcheck.join.rows import OWN, Rows

# The offline time of a pair. With it, the key is exact again.
PAIRED_AT = f"{OWN}paired_at"
# Each round settles the moments that are each other's nearest; bursts of close ones take several.
_MOST_ROUNDS = 30


def pair_by_time(
    engine: Engine,
    serving: Rows,
    offline: Rows,
    key: Sequence[str],
    variant: str | None,
    time: str,
    within: timedelta,
) -> tuple[Rows, Rows]:
    """Both sides with `PAIRED_AT`. A serving row with no partner keeps its own time, which no offline row has.

    `variant` names serving's variant column, if any: each variant is paired with all of offline.
    """
    dialect = engine.dialect
    quoted_time, reach = dialect.quote(time), round(within.total_seconds() * 1e6)
    candidates = offline
    if variant:
        variants = f"cross join (select distinct * from {serving.select([variant])} t) v"
        candidates = offline.adding({variant: (f"v.{dialect.quote(variant)}", serving.types[variant])}, [], variants)
        key = [*key, variant]
    keys = dialect.names(key)
    moments = " union all ".join(
        f"select distinct {keys}, {quoted_time} as _sc_at, {served} as _sc_served "
        f"from {rows.select([*key, time])} t where {quoted_time} is not null"
        for rows, served in ((serving, "true"), (candidates, "false"))
    )
    rounds = []
    for _ in range(_MOST_ROUNDS):
        nearest = engine.store(_with_nearest(moments, keys, reach), "nearest")
        pairs = engine.store(
            f"select {dialect.names(key, 's')}, s._sc_at as _sc_served_at, o._sc_at as _sc_offline_at "
            f"from {nearest} s join {nearest} o on {dialect.same_key(key, 's', 'o')} "
            "and s._sc_nearest = o._sc_at and o._sc_nearest = s._sc_at where s._sc_served and not o._sc_served",
            "time_pairs",
        )
        rounds.append(f"select * from {pairs}")
        settled = engine.count(pairs)
        if not settled or engine.count(nearest) == 2 * settled:
            break
        moments = " union all ".join(
            f"select {dialect.names(key, 'n')}, n._sc_at, n._sc_served from (select * from {nearest} where {side}) n "
            f"anti join {pairs} p on {dialect.same_key(key, 'n', 'p')} and n._sc_at = p.{at}"
            for side, at in (("_sc_served", "_sc_served_at"), ("not _sc_served", "_sc_offline_at"))
        )
    paired = engine.store(_in_order(dialect, " union all ".join(rounds), key), "time_pairs")
    join = f"left join {paired} p on {dialect.same_key(key, 't', 'p')} and t.{quoted_time} = p._sc_served_at"
    return (
        serving.adding({PAIRED_AT: (f"coalesce(p._sc_offline_at, t.{quoted_time})", TIME)}, [*key, time], join),
        offline.adding({PAIRED_AT: (quoted_time, TIME)}, [time]),
    )


def _in_order(dialect: Dialect, pairs: str, key: Sequence[str]) -> str:
    """The same moments with no two pairs crossing, which brings no pair further apart than the furthest was.

    In a burst, a clock that is a little late puts each row nearest to its neighbour's partner. Equal times stay paired.
    """
    keys = dialect.names(key)
    places = ", ".join(
        f"row_number() over (partition by {keys}, _sc_exact order by _sc_{side}_at) as _sc_{side}_place"
        for side in ("served", "offline")
    )
    placed = f"(select *, {places} from (select *, _sc_served_at = _sc_offline_at as _sc_exact from ({pairs}) p) p)"
    return (
        f"select {dialect.names(key, 's')}, s._sc_served_at, o._sc_offline_at from {placed} s join {placed} o "
        f"on {dialect.same_key([*key, '_sc_exact'], 's', 'o')} and s._sc_served_place = o._sc_offline_place"
    )


def _with_nearest(moments: str, keys: str, reach: int) -> str:
    """The moments that have one of the other side within reach, with the nearest; the earlier wins a tie."""

    def others(aggregate: str, frame: str) -> str:
        window = f"over (partition by {keys} order by _sc_at range between {frame})"
        served, offline = (
            f"{aggregate}(case when {side} then _sc_at end) {window}" for side in ("_sc_served", "not _sc_served")
        )
        return f"case when _sc_served then {offline} else {served} end"

    around = (
        f"select *, {others('max', f'{reach} preceding and current row')} as _sc_before, "
        f"{others('min', f'current row and {reach} following')} as _sc_after from ({moments}) m"
    )
    return (
        f"select {keys}, _sc_at, _sc_served, case when _sc_after is null or _sc_at - _sc_before <= _sc_after - _sc_at "
        f"then _sc_before else _sc_after end as _sc_nearest from ({around}) a "
        "where _sc_before is not null or _sc_after is not null"
    )
