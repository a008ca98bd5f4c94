"""Where every row goes in the join."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from skewcheck.common.sides import BySide
from skewcheck.engine.base import Engine
from skewcheck.join.index import JoinIndex, Keys, list_keys
from skewcheck.join.retries import Retries
from skewcheck.join.rows import OWN, Rows
from skewcheck.join.same import Tolerance, is_tolerant, same_value
from skewcheck.join.sizes import Sizes
from skewcheck.result.model import RowCounts
from skewcheck.rules.features import FeatureRules
from skewcheck.sources.direct import POSITION

# False on the further copies of an offline row that is set against several variants.
COUNTED = f"{OWN}counted"
_SIDES = ("serving", "offline")
_MOST_STORED_CELLS = 5_000_000
# Past this share of a side's rows, copies are passed over as the source is read, and the others are not stored.
_MANY_COPIES = 0.1
# These rows set the tolerance within which copies are equal.
_HEAD_ROWS = 2000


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
    sides: BySide[Side]
    # Whether the hash of the key was shown to be as good as the key for joining.
    hash_is_key: bool = False
    # None where the rows are too many to hold, or in another process.
    index: JoinIndex | None = None


def account(
    engine: Engine,
    logged: BySide[Rows],
    scored: BySide[Rows],
    key: Sequence[str],
    request: Sequence[str],
    content: Sequence[str],
    sizes_for: Callable[[int], Sizes],
    retries: Retries | None = None,
) -> Accounts:
    """Returns each side's rows by fate. Copies of a key are repeats when they agree in `content`, or are `retries`.

    `sizes_for` takes the larger side's number of rows.
    """

    def all_matched(rows: BySide[int], null_key: BySide[int]) -> BySide[Side]:
        parts = zip(logged, scored, rows, null_key, strict=True)
        return BySide(*(_all_matched(everything, kept, key, n, nulls) for everything, kept, n, nulls in parts))

    if not key:
        counts = scored.map(lambda rows: RowCounts(rows=engine.count(rows.select([]))))
        parts = zip(logged, scored, counts, strict=True)
        return Accounts(BySide(*(Side(everything, kept, kept, None, count) for everything, kept, count in parts)))
    keys = list_keys(engine, scored, key, request)
    # Where an offline row has a copy for each variant, only the engine counts it once.
    if keys and COUNTED not in scored.offline.types:
        sides = all_matched(keys.map(lambda k: k.frame.height + k.null_key), keys.map(lambda k: k.null_key))
        if keys.serving.are_unique and keys.offline.are_unique:
            return _from_unique_keys(sides, key, JoinIndex(keys))
        one_to_one = False
    else:
        totals = BySide(*engine.each(lambda rows: _totals(engine, rows, key, rows is scored.offline), scored))
        sides = all_matched(totals.map(lambda t: t.counted), totals.map(lambda t: t.null_key))
        one_to_one = _is_one_to_one(*totals)
    if not one_to_one:
        sizes = sizes_for(max(side.counts.rows for side in sides))
        may_be_retried = retries and not (keys and keys.serving.are_unique)
        if retries and may_be_retried and (tries := retries.superseded(engine, scored, key, content, sizes)).serving:
            timed = [*key, retries.time]
            kept = (rows.lacking_key_in(out, timed) if out else rows for rows, out in zip(scored, tries, strict=True))
            rest = account(engine, logged, BySide(*kept), key, request, content, lambda _: sizes)
            return replace(rest, sides=BySide(*map(_with_repeats, rest.sides, sides)))
        sides = _resolve_odd_keys(engine, sides, key, content, sizes, is_listed=keys is not None)
    return Accounts(sides, one_to_one, _index_of(engine, keys, sides.serving, key) if keys else None)


def _all_matched(logged: Rows, scored: Rows, key: Sequence[str], rows: int, null_key: int) -> Side:
    keyed = scored.where(scored.all_present(key), key) if null_key else scored
    return Side(logged, keyed, keyed, None, RowCounts(rows=rows, matched=rows - null_key, null_key=null_key))


def _with_repeats(side: Side, whole: Side) -> Side:
    """Returns the side with the rows that only `whole` has counted as repeats."""
    counts = {"rows": whole.counts.rows, "repeated": side.counts.repeated + whole.counts.rows - side.counts.rows}
    return replace(side, counts=side.counts.model_copy(update=counts))


def _from_unique_keys(sides: BySide[Side], key: Sequence[str], index: JoinIndex) -> Accounts:
    def against(side: Side, other: Side) -> Side:
        if not (unmatched := side.counts.matched - index.size):
            return side
        counts = side.counts.model_copy(update={"matched": index.size, "unmatched": unmatched})
        return replace(side, matched=side.unique.having_key_in(other.unique.select(key), key), counts=counts)

    serving, offline = sides
    return Accounts(BySide(against(serving, offline), against(offline, serving)), hash_is_key=True, index=index)


def _index_of(engine: Engine, keys: BySide[Keys], serving: Side, key: Sequence[str]) -> JoinIndex | None:
    rows, left_out = serving.ambiguous, None
    if rows:
        left_out = engine.fetch(f"select {rows.hash_of(key)} as h from {rows.select(key)} t")["h"].to_numpy()
    index = JoinIndex(keys, left_out)
    # They differ only if two keys have one hash.
    return index if index.size == serving.counts.matched else None


def _resolve_odd_keys(
    engine: Engine, sides: BySide[Side], key: Sequence[str], content: Sequence[str], sizes: Sizes, is_listed: bool
) -> BySide[Side]:
    """Returns the sides with a fate for each key that is not once on each. `is_listed` if the keys fit in memory."""
    keyed: dict[str, Rows] = {name: side.unique for name, side in sides.items()}
    odd_keys = engine.store(_odd_keys(keyed, key), "odd_keys")
    further = ", ".join(f"coalesce(sum(greatest(_sc_{name} - 1, 0)), 0) as {name}" for name in _SIDES)
    repeated, in_place, copies = dict[str, Rows](), set[str](), dict[str, list[str]]()
    for name, count in engine.row(f"select {further} from {odd_keys}").items():
        if not count:
            continue
        rows, keys = keyed[name], f"(select * from {odd_keys} where _sc_{name} > 1)"
        is_numbered = is_listed and rows.source and COUNTED not in rows.types
        are_many = count > _MANY_COPIES * getattr(sides, name).counts.rows
        if is_numbered and (are_many or len(sizes.scans(rows.names)) > 1):
            in_place.add(name)
            copied = rows if are_many else rows.having_key_in(keys, key)
            groups = sizes.scans(column for column in content if column in rows.types)
            copies[name] = [_copies(engine, copied.only([*key, *group]), key, group, rows) for group in groups or [[]]]
        else:
            repeated[name] = _repeated_rows(engine, rows, key, keys, count)
            copies[name] = [_copies(engine, repeated[name], key, content, rows)]
    fates = _fates(engine, odd_keys, [table for tables in copies.values() for table in tables], key)

    def keys_where(condition: str) -> str:
        return f"(select * from {fates} where {condition})"

    def resolved(side: Side, name: str, other: str) -> Side:
        counts, unique = _count_fates(engine, fates, name, other, side.counts), keyed[name]
        # An offline row counts once, though it may be ambiguous against only a later variant.
        in_conflict = counts.ambiguous or (copies and COUNTED in unique.types)
        ambiguous = keyed[name].having_key_in(keys_where("_sc_conflict"), key) if counts.ambiguous else None
        if name in in_place:
            unique = unique.lacking_key_in(keys_where("_sc_conflict"), key) if in_conflict else unique
            unique = _one_copy_in_place(engine, unique, key, content, sizes)
        elif name in copies or in_conflict:
            unique = unique.lacking_key_in(keys_where(f"_sc_conflict or _sc_{name} > 1"), key)
        if name in repeated:
            agreeing = repeated[name].lacking_key_in(keys_where("_sc_conflict"), key)
            unique = unique.plus(_one_copy_each(engine, agreeing, key, content, *copies[name]))
        # Whichever list of keys is shorter.
        if 2 * counts.unmatched > counts.rows:
            matched = unique.having_key_in(keyed[other].select(key), key)
        else:
            matched = unique.lacking_key_in(keys_where(f"_sc_{other} = 0"), key) if counts.unmatched else unique
        return Side(side.logged, unique, matched, ambiguous, counts)

    return BySide(resolved(sides.serving, "serving", "offline"), resolved(sides.offline, "offline", "serving"))


@dataclass(frozen=True)
class _Totals:
    counted: int
    null_key: int
    keyed: int
    checksum: int | None
    distinct_hashes: int | None


def _totals(engine: Engine, rows: Rows, key: Sequence[str], distinct: bool) -> _Totals:
    weighted = COUNTED in rows.types
    columns = (
        f"case when {rows.all_present(key)} then {rows.hash_of(key)} end as h, {COUNTED if weighted else 'true'} as c"
    )
    hashes = f"select {columns} from {rows.select([*key, *[COUNTED] * weighted])} t"
    different = "count(distinct h)" if distinct else "cast(null as bigint)"
    return _Totals(
        **engine.row(
            "select count(case when c then 1 end) as counted, count(case when c and h is null then 1 end) as null_key, "
            f"count(h) as keyed, bit_xor(h) as checksum, {different} as distinct_hashes from ({hashes}) t"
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


def _repeated_rows(engine: Engine, rows: Rows, key: Sequence[str], keys: str, count: int) -> Rows:
    """They are needed twice, so unless they are many the side is read for them once."""
    rows = rows.having_key_in(keys, key)
    return rows if count * len(rows.types) > _MOST_STORED_CELLS else rows.kept_in(engine, "repeated")


def _kinds_of_column(rows: Rows, content: Sequence[str]) -> dict[str, list[str]]:
    """Returns the columns in which copies agree `exact`ly, those in which they nearly do, and the `rest`."""
    compared = dict.fromkeys(rows.with_unparsed(content))
    floats = dict.fromkeys(name for name in compared if is_tolerant(rows.types[name], Tolerance()))
    return {
        "exact": [name for name in compared if name not in floats],
        "floats": list(floats),
        "rest": [name for name in rows.types if name not in compared],
    }


def _with_hashes(rows: Rows, content: Sequence[str]) -> str:
    """Returns a query for the rows with a hash of each kind of column, and of `_sc_all`."""
    hashes = {f"_sc_{kind}": rows.hash_of(names) for kind, names in _kinds_of_column(rows, content).items()}
    spelt = ", ".join(f"{sql} as {alias}" for alias, sql in hashes.items())
    hashed = f"select *, {spelt} from {rows.select(rows.types)} t"
    return f"(select *, {rows.dialect.hash(*hashes)} as _sc_all from ({hashed}) t)"


def _copies(engine: Engine, rows: Rows, key: Sequence[str], content: Sequence[str], side: Rows) -> str:
    """Returns a table of each repeated key: whether its rows differ, and which to keep whatever their order."""
    dialect, floats = engine.dialect, _kinds_of_column(rows, content)["floats"]
    keys, hashed = dialect.names(key), _with_hashes(rows, content)
    copies = engine.store(
        f"select {keys}, min(_sc_exact) <> max(_sc_exact) as _sc_conflict, min(_sc_floats) <> max(_sc_floats) "
        f"as _sc_unsure, min(_sc_all) as _sc_keep from {hashed} t group by {keys} having count(*) > 1",
        "copies",
    )
    unsure = f"(select * from {copies} where _sc_unsure and not _sc_conflict)"
    if not engine.count(unsure):
        return copies
    # Floats that differ only in their last digits are the same value here too.
    head = engine.fetch(f"select * from {side.select(floats)} t limit {_HEAD_ROWS}")

    def is_same(name: str) -> str:
        column, tolerance = dialect.quote(name), Tolerance.of(FeatureRules(), head[name])
        return same_value(dialect, f"t.{column}", f"k.{column}", rows.types[name], tolerance)

    # Not a chain of ANDs, which an engine nests as deep as the table is wide.
    same = f"least(true, {', '.join(map(is_same, floats))})"
    kept = (
        f"(select distinct {dialect.names([*key, *floats], 't')} from {hashed} t join {unsure} k "
        f"on {dialect.same_key(key, 't', 'k')} and t._sc_all = k._sc_keep)"
    )
    differing = (
        f"(select distinct {dialect.names(key, 't')}, true as _sc_differs from {rows.select([*key, *floats])} t "
        f"join {kept} k on {dialect.same_key(key, 't', 'k')} where not {same})"
    )
    return engine.store(
        f"select {dialect.names(key, 't')}, t._sc_conflict or k._sc_differs is not null as _sc_conflict, t._sc_keep "
        f"from {copies} t left join {differing} k on {dialect.same_key(key, 't', 'k')}",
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
    found = engine.row(f"select {sums} from {fates}")
    return counts.model_copy(update={**found, "matched": counts.matched - sum(found.values())})


def _one_copy_in_place(engine: Engine, rows: Rows, key: Sequence[str], content: Sequence[str], sizes: Sizes) -> Rows:
    """Returns one of each key's rows, which all agree in `content`. The other columns choose it, and not the order."""
    keys = rows.dialect.names(key)
    *others, hashed = (
        f"select {keys}, {POSITION}, {rows.hash_of(group)} as _sc_hash from {rows.select([*key, *group, POSITION])} t"
        for group in sizes.scans(_kinds_of_column(rows, content)["rest"]) or [[]]
    )
    if others:
        parts = " union all ".join(f"select * from {engine.store(part, 'hashes')}" for part in [*others, hashed])
        hashed = f"select {keys}, {POSITION}, sum(_sc_hash) as _sc_hash from ({parts}) t group by {keys}, {POSITION}"
    kept = f"select min_by({POSITION}, _sc_hash) as {POSITION} from ({hashed}) t group by {keys}"
    return rows.having_key_in(engine.store(kept, "kept_copies"), [POSITION])


def _one_copy_each(engine: Engine, rows: Rows, key: Sequence[str], content: Sequence[str], copies: str) -> str:
    hashed = _with_hashes(rows, content)
    return engine.store(
        f"select distinct {rows.dialect.names(rows.types, 't')} from {hashed} t semi join {copies} k "
        f"on {rows.dialect.same_key(key, 't', 'k')} and t._sc_all = k._sc_keep",
        "kept_copies",
    )
