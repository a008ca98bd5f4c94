"""Where every row goes in the join."""

from collections.abc import Sequence
from dataclasses import dataclass

from skewcheck.compare.rows import OWN, Rows
from skewcheck.engine.base import Engine
from skewcheck.result.model import RowCounts

# False on the further copies of an offline row that is set against several variants.
COUNTED = f"{OWN}counted"
_SIDES = ("serving", "offline")


@dataclass(frozen=True)
class Side:
    # Every row in the period and the sample, fallback rows and repeats included.
    logged: Rows
    # One row for each key, less fallback rows and ambiguous keys.
    unique: Rows
    # The rows of `unique` that the other side has too.
    matched: Rows
    # The rows of ambiguous keys; None if there are none.
    ambiguous: Rows | None
    counts: RowCounts


@dataclass(frozen=True)
class Accounts:
    serving: Side
    offline: Side
    # Whether the hash of the key was shown to be as good as the key for joining.
    hash_is_key: bool


def account(
    engine: Engine, logged: Sequence[Rows], scored: Sequence[Rows], key: Sequence[str], content: Sequence[str]
) -> Accounts:
    """Rows come as (serving, offline). Copies of a key are repeats when they agree in `content`."""
    rows = dict(zip(_SIDES, scored, strict=True))
    totals = dict(zip(_SIDES, engine.each(lambda side: _totals(engine, rows[side], key, side), _SIDES), strict=True))
    keyed = {
        side: rows[side].where(_has_key(rows[side], key), key) if totals[side].null_key else rows[side]
        for side in _SIDES
    }
    counts = {side: RowCounts(rows=totals[side].counted, null_key=totals[side].null_key) for side in _SIDES}
    unique, matched, ambiguous = dict(keyed), dict(keyed), dict[str, Rows]()
    one_to_one = _is_one_to_one(totals["serving"], totals["offline"])
    if not one_to_one:
        odd_keys = engine.store(_odd_keys(keyed, key), "odd_keys")
        repeats = engine.row(
            "select " + ", ".join(f"coalesce(max(_sc_{side}), 0) as {side}" for side in _SIDES) + f" from {odd_keys}"
        )
        copies = {
            side: _copies(engine, keyed[side], key, content, f"(select * from {odd_keys} where _sc_{side} > 1)")
            for side in _SIDES
            if repeats[side] > 1
        }
        fates = _fates(engine, odd_keys, list(copies.values()), key)
        for side, other in (_SIDES, _SIDES[::-1]):
            counts[side] = _count_fates(engine, fates, side, other, counts[side])
            conflicts = f"(select * from {fates} where _sc_conflict)"
            if counts[side].ambiguous:
                ambiguous[side] = keyed[side].having_key_in(conflicts, key)
            if side in copies or side in ambiguous:
                unique[side] = keyed[side].lacking_key_in(
                    f"(select * from {fates} where _sc_conflict or _sc_{side} > 1)", key
                )
            if side in copies:
                unique[side] = unique[side].plus(
                    _one_copy_each(engine, keyed[side].lacking_key_in(conflicts, key), key, content, copies[side])
                )
        for side, other in (_SIDES, _SIDES[::-1]):
            matched[side] = unique[side]
            if 2 * counts[side].unmatched > counts[side].rows:
                matched[side] = unique[side].having_key_in(unique[other].select(key), key)
            elif counts[side].unmatched or COUNTED in rows[other].types:
                matched[side] = unique[side].lacking_key_in(f"(select * from {fates} where _sc_{other} = 0)", key)
    for count in counts.values():
        count.matched = count.rows - count.null_key - count.unmatched - count.repeated - count.ambiguous
    serving, offline = (
        Side(everything, unique[side], matched[side], ambiguous.get(side), counts[side])
        for side, everything in zip(_SIDES, logged, strict=True)
    )
    return Accounts(serving, offline, hash_is_key=one_to_one)


@dataclass(frozen=True)
class _Totals:
    counted: int
    null_key: int
    keyed: int
    checksum: int | None
    distinct_hashes: int | None


def _has_key(rows: Rows, key: Sequence[str]) -> str:
    return " and ".join(f"{rows.dialect.quote(name)} is not null" for name in key)


def _totals(engine: Engine, rows: Rows, key: Sequence[str], side: str) -> _Totals:
    weighted = COUNTED in rows.types
    hashes = (
        f"select case when {_has_key(rows, key)} then {rows.hash_of(key)} end as h, {COUNTED if weighted else 'true'} as c "
        f"from {rows.select([*key, *[COUNTED] * weighted])} t"
    )
    distinct = "count(distinct h)" if side == "offline" else "cast(null as bigint)"
    return _Totals(
        **engine.row(
            "select count(case when c then 1 end) as counted, count(case when c and h is null then 1 end) as null_key, "
            f"count(h) as keyed, bit_xor(h) as checksum, {distinct} as distinct_hashes from ({hashes}) t"
        )
    )


def _is_one_to_one(serving: _Totals, offline: _Totals) -> bool:
    """Equal checksums mean that serving holds each of offline's distinct keys an odd number of times.

    With no more rows than there are keys, that is once each.
    """
    return serving.checksum == offline.checksum and serving.keyed == offline.keyed == offline.distinct_hashes


def _odd_keys(rows: dict[str, Rows], key: Sequence[str]) -> str:
    """The keys that are not once on each side, with how often they are."""
    keys, weighted = rows["serving"].dialect.names(key), COUNTED in rows["offline"].types
    both = (
        f"select {keys}, 1 as _sc_s, 1 as _sc_c from {rows['serving'].select(key)} t union all "
        f"select {keys}, 0, {f'cast({COUNTED} as int)' if weighted else 1} "
        f"from {rows['offline'].select([*key, *[COUNTED] * weighted])} t"
    )
    served = "cast(sum(_sc_s) as bigint)"
    return (
        f"select {keys}, {served} as _sc_serving, count(*) - {served} as _sc_offline, "
        f"{'min(_sc_c)' if weighted else 1} as _sc_weight "
        f"from ({both}) t group by {keys} having count(*) <> 2 or {served} <> 1"
    )


def _compared(rows: Rows, key: Sequence[str], content: Sequence[str]) -> tuple[list[str], list[str]]:
    """The columns that copies must agree in, and the rest."""
    compared = rows.with_residues(content)
    return compared, sorted(rows.types.keys() - {*compared, *key})


def _copies(engine: Engine, rows: Rows, key: Sequence[str], content: Sequence[str], repeated: str) -> str:
    """For each repeated key: whether its rows differ, and which one to keep whatever their order."""
    keys, (compared, rest) = rows.dialect.names(key), _compared(rows, key, content)
    hashes = (
        f"select {keys}, {rows.hash_of(compared)} as _sc_content, {rows.hash_of(rest)} as _sc_rest "
        f"from {rows.having_key_in(repeated, key).select(rows.types)} t"
    )
    return engine.store(
        f"select {keys}, min(_sc_content) <> max(_sc_content) as _sc_conflict, min(_sc_rest) as _sc_keep "
        f"from ({hashes}) t group by {keys}",
        "copies",
    )


def _fates(engine: Engine, odd_keys: str, copies: list[str], key: Sequence[str]) -> str:
    dialect = engine.dialect
    joins = " ".join(f"left join {name} on {dialect.same_key(key, 'k', name)}" for name in copies)
    conflict = " or ".join(f"coalesce({name}._sc_conflict, false)" for name in copies) or "false"
    query = f"select k.*, {conflict} as _sc_conflict from {odd_keys} k {joins}"
    return (engine.store if copies else engine.view)(query, "fates")


def _count_fates(engine: Engine, fates: str, side: str, other: str, counts: RowCounts) -> RowCounts:
    rows, weight = f"_sc_{side}", "_sc_weight" if side == "offline" else "1"
    amounts = {
        "ambiguous": f"case when _sc_conflict then {rows} end",
        "repeated": f"case when not _sc_conflict and {rows} > 1 then {rows} - 1 end",
        "unmatched": f"case when not _sc_conflict and _sc_{other} = 0 then 1 end",
    }
    sums = ", ".join(f"cast(coalesce(sum({weight} * {sql}), 0) as bigint) as {name}" for name, sql in amounts.items())
    return counts.model_copy(update=engine.row(f"select {sums} from {fates}"))


def _one_copy_each(engine: Engine, rows: Rows, key: Sequence[str], content: Sequence[str], copies: str) -> str:
    _, rest = _compared(rows, key, content)
    hashed = f"(select *, {rows.hash_of(rest)} as _sc_rest from {rows.select(rows.types)} t)"
    return engine.store(
        f"select distinct {rows.dialect.names(rows.types, 't')} from {hashed} t semi join {copies} k "
        f"on {rows.dialect.same_key(key, 't', 'k')} and t._sc_rest = k._sc_keep",
        "kept_copies",
    )
