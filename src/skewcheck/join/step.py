"""From the rules to a `Joined`: load, align, cut, and account for every row."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import replace
from functools import cache, partial
from typing import NamedTuple

from skewcheck.common.errors import SkewcheckError
from skewcheck.common.sides import BySide
from skewcheck.engine.base import Engine, EngineError
from skewcheck.engine.types import BOOLEAN, INTEGER, TEXT
from skewcheck.join.accounting import COUNTED, Accounts, Side, account
from skewcheck.join.align import Aligned, align
from skewcheck.join.columns import (
    Columns,
    ModelInputs,
    check_named_columns,
    names_a_request,
    names_a_variant,
    names_an_id,
    sort_columns,
)
from skewcheck.join.direct import DirectColumns, direct_columns
from skewcheck.join.index import Keys
from skewcheck.join.joined import UNSERVED, Joined
from skewcheck.join.nearest import PAIRED_AT, pair_by_time
from skewcheck.join.period import RowsRead, Window
from skewcheck.join.recomputed import Recomputed
from skewcheck.join.replayed import Replayed, constant_features, replayed
from skewcheck.join.retries import Retries
from skewcheck.join.rows import FALLBACK, REQUEST, ROW, Rows
from skewcheck.join.sampling import Sampler, keep_user_sample, logged_sample, request_columns, user_sample
from skewcheck.join.sizes import Sizes
from skewcheck.result.model import Fallback, OutsidePeriod
from skewcheck.result.replay import Replay
from skewcheck.rules.model import Rules
from skewcheck.sources.load import load_sides
from skewcheck.sources.table import Table

NO_VARIANT = "(none)"


class _Loaded(NamedTuple):
    tables: BySide[Table]
    aligned: Aligned
    request: list[str]
    sampler: Sampler
    recomputed: Recomputed | None
    replay: Replayed | None


def join(
    engine: Engine,
    undated: Rules,
    model_inputs: ModelInputs = lambda _: (),
    previous_features: Collection[str] = (),
    progress: Callable[[str], None] = lambda _: None,
) -> Joined:
    """Returns the two sides with their rows paired. Raises if a side has no rows.

    `previous_features` are those that the last run compared.
    """
    rules = undated.dated()
    if rules.offline.recomputed and rules.match_within is not None:
        # Recomputed rows are at the logged times exactly.
        rules = rules.model_copy(update={"key": list(dict.fromkeys([*rules.key, rules.time])), "match_within": None})
    window = (
        Window.of(rules.period, rules.date, rules.time, rules.match_within) if rules.period and rules.time else None
    )
    tables, aligned, request, sampler, recomputed, replay = _load(engine, rules, window, progress)
    columns = sort_columns(
        rules, aligned, tables.serving.incidental | tables.offline.incidental, previous_features, model_inputs
    )

    serving, offline = (
        _naming_variants(keep_user_sample(engine, rules, rows, sampler), rules)
        for rows in (aligned.serving, aligned.offline)
    )
    read = BySide(serving, offline).map(partial(window.count, engine)) if window else None
    logged, key, variant = _keyed(engine, rules, serving, offline, window)
    request = [PAIRED_AT if name == rules.time and PAIRED_AT in key else name for name in request]
    serving, offline, fallback = _without_fallback(engine, *logged, key) if rules.fallback else (*logged, None)
    if variant:
        offline = _once_for_each_variant(engine, serving, offline, key, variant)
        key = [*key, variant]
    scored, retries = BySide(serving, offline), _retries(rules, key, columns)
    outcomes = rules.impact.roles() if rules.impact else []
    widths = [table.widths for table in tables]
    sizes_for = cache(partial(Sizes, engine, BySide(aligned.serving, aligned.offline), stored=widths))
    accounts = account(
        engine, BySide(*logged), scored, key, request, [*columns.features, *outcomes], sizes_for, retries
    )
    for name, side in accounts.sides.items():
        if not side.counts.rows:
            raise SkewcheckError(_why_empty(rules, name, sampler.share, fallback))
    paired = accounts.sides.map(lambda side: _hashed(side, key, request))
    return Joined(
        engine=engine,
        rules=rules,
        aligned=aligned,
        columns=columns,
        serving=paired.serving,
        offline=paired.offline,
        key=key,
        request=request,
        sampler=sampler,
        inputs=[*tables.serving.inputs, *tables.offline.inputs],
        for_date=lambda date: join(engine, undated.model_copy(update={"date": date}), model_inputs),
        fallback=fallback,
        outside_period=_outside_period(read, paired, fallback) if read else None,
        undated=read.map(lambda side: side.undated) if read else BySide(0, 0),
        sizes=sizes_for(max(side.counts.rows for side in paired)),
        hash_is_key=accounts.hash_is_key,
        index=accounts.index,
        direct_columns=_direct_columns(rules, accounts, tables, [*key, *columns.features]),
        recompute=recomputed if recomputed and recomputed.depends_on_time else None,
        query=recomputed.query if recomputed else None,
        sources={name: recomputed.sources_of(name) for name in columns.features} if recomputed else {},
        replay=_summary(engine, replay, recomputed, paired, columns, rules) if replay else None,
    )


def _load(engine: Engine, rules: Rules, window: Window | None, progress: Callable[[str], None]) -> _Loaded:
    """Returns the sides in common types. A recomputed side needs the sample first, so that is chosen here."""
    replay = replayed(engine, rules, window, progress) if rules.serving.requests else None
    sides = load_sides(engine, replay.rules if replay else rules)
    serving_table, offline_table = sides.serving, sides.offline
    if replay:
        # A recomputed side says itself which of the requests' columns it only copied.
        copied = replay.sent.unchanged_in(engine, [offline_table]) if offline_table else ()
        incidental = serving_table.incidental.union(replay.incidental, copied)
        serving_table = replace(serving_table, inputs=[*serving_table.inputs, *replay.inputs], incidental=incidental)
    # Until it is recomputed, the offline side is taken to look like the log.
    aligned = align(engine.dialect, rules, serving_table, offline_table or serving_table)
    check_named_columns(rules, aligned, offline_is_known=offline_table is not None)
    _check_time_is_readable(engine, rules, aligned)
    if rules.fallback:
        _check_fallback(engine, aligned.serving)
    request = request_columns(engine, rules, aligned.serving, aligned.offline)
    in_period = window.inside(aligned.serving) if window else aligned.serving
    if replay:
        # A replay sends only the sample.
        sampler = replay.sampler or Sampler(request)
    else:
        logged = logged_sample(rules, serving_table.sample, aligned.offline)
        sampler = user_sample(engine, rules, in_period, request, logged)
    recomputed = None
    if offline_table is None:
        recomputed = Recomputed(
            engine, rules, serving_table, aligned.stored_types["serving"], replay.sent if replay else None
        )
        progress("Working out the offline side")
        offline_table = recomputed.checked_table(keep_user_sample(engine, rules, in_period, sampler))
        aligned = align(engine.dialect, rules, serving_table, offline_table)
        raw = [name for table in recomputed.query.tables.values() for name in table.types] if recomputed.query else []
        check_named_columns(rules, aligned, offline_is_known=True, raw_columns=raw)
    return _Loaded(BySide(serving_table, offline_table), aligned, request, sampler, recomputed, replay)


def _summary(
    engine: Engine, replay: Replayed, recomputed: Recomputed | None, sides: BySide[Side], columns: Columns, rules: Rules
) -> Replay | None:
    if replay.summary is None:
        return None
    features = [name for name in columns.features if name not in rules.entities]
    unexercised = constant_features(engine, [side.matched for side in sides], features)
    others = {*rules.roles(), *rules.segments}
    unreturned = [n for n in (recomputed.unreturned if recomputed else ()) if n not in others and not rules.ignores(n)]
    return replay.summary.model_copy(update={"unexercised": unexercised, "unreturned": unreturned})


def _keyed(
    engine: Engine, rules: Rules, serving: Rows, offline: Rows, window: Window | None
) -> tuple[tuple[Rows, Rows], list[str], str | None]:
    """The sides cut to the period, the key that both have, and the variant column if only serving has it."""
    key, variant = rules.key, rules.variant if rules.key and rules.variant not in rules.key else None
    if variant and variant in offline.types:
        key, variant = [*key, variant], None
    if rules.match_within is not None and rules.time:
        if window:
            serving, offline = window.with_margin(serving), window.with_margin(offline)
        if not (key := [name for name in key if name != rules.time]):
            raise SkewcheckError("`match_within` needs a key besides the time, such as the user's id.")
        serving, offline = pair_by_time(engine, serving, offline, key, variant, rules.time, rules.match_within)
        key = [*key, PAIRED_AT]
    return window.cut(engine, serving, offline, key) if window else (serving, offline), key, variant


def _check_time_is_readable(engine: Engine, rules: Rules, aligned: Aligned) -> None:
    for side, rows in (("serving", aligned.serving), ("offline", aligned.offline)):
        if rules.time and len(held := rows.with_unparsed([rules.time])) == 2:
            time, unparsed = map(engine.dialect.quote, held)
            head = f"(select * from {rows.select(held)} t limit 1000)"
            found = engine.row(f"select count({time}) as times, count({unparsed}) as others from {head} t")
            if found["others"] > found["times"]:
                raise SkewcheckError(
                    f"`time` names {rules.time}, but the {side} side's values are not times. "
                    "Use timestamps, ISO 8601 text or epoch numbers."
                )


def _check_fallback(engine: Engine, serving: Rows) -> None:
    try:
        engine.fetch(f"select * from {serving.select([FALLBACK])} t limit 1000")
    except EngineError as error:
        raise SkewcheckError(
            f"`fallback` failed: {str(error).rstrip('.')}. Write a SQL condition on the log's columns, such as "
            "source <> 'model'."
        ) from error


def _naming_variants(rows: Rows, rules: Rules) -> Rows:
    if (variant := rules.variant) is None or variant not in rows.types:
        return rows
    named = f"coalesce({rows.dialect.quote(variant)}, {rows.dialect.string(NO_VARIANT)})"
    return rows.adding({variant: (named, TEXT)}, [variant])


def _without_fallback(engine: Engine, serving: Rows, offline: Rows, key: Sequence[str]) -> tuple[Rows, Rows, Fallback]:
    unscored, scored = serving.where(FALLBACK, [FALLBACK]), serving.where(f"not {FALLBACK}", [FALLBACK])
    counts = Fallback(serving=engine.count(unscored.select([])), offline=0)
    if key and counts.serving:
        keys = engine.store(
            f"select * from {unscored.select(key)} t except select * from {scored.select(key)} t",
            "fallback_keys",
        )
        counts.offline = engine.count(offline.having_key_in(keys, key).select([]))
        offline = offline.lacking_key_in(keys, key)
    return scored, offline, counts


def _once_for_each_variant(engine: Engine, serving: Rows, offline: Rows, key: Sequence[str], variant: str) -> Rows:
    dialect = engine.dialect
    name = dialect.quote(variant)
    served = engine.store(
        f"select *, row_number() over (partition by {dialect.names(key)} order by {name}) = 1 as {COUNTED} "
        f"from (select distinct * from {serving.select([*key, variant])} t) t",
        "served_variants",
    )
    added = {
        variant: (f"coalesce(v.{name}, {dialect.string(UNSERVED)})", TEXT),
        COUNTED: (f"coalesce(v.{COUNTED}, true)", BOOLEAN),
    }
    return offline.adding(added, key, f"left join {served} v on {dialect.same_key(key, 't', 'v')}")


def _retries(rules: Rules, key: Sequence[str], columns: Columns) -> Retries | None:
    if not rules.time or rules.time in key or PAIRED_AT in key:
        return None
    ids = [name for name in columns.features if names_an_id(name) and not names_a_request(name)]
    return Retries(rules.time, [*rules.entities, *ids, *filter(names_a_variant, [*columns.features, *columns.context])])


def _direct_columns(
    rules: Rules, accounts: Accounts, tables: BySide[Table], agreed: Sequence[str]
) -> BySide[DirectColumns | None]:
    """Copies of a repeated key agree only in the columns `agreed`, and only the engine knows which copy is kept."""

    def of_side(side: Side, keys: Keys, table: Table) -> DirectColumns | None:
        # A missing variant is given a name, which the source does not have.
        names = {*(agreed if side.counts.repeated else side.unique.names)} - {rules.variant}
        return (
            direct_columns(table, {name: side.unique.types[name] for name in names if name in side.unique.types})
            if keys.height
            else None
        )

    return BySide(*map(of_side, accounts.sides, accounts.index.keys, tables)) if accounts.index else BySide(None, None)


def _outside_period(read: BySide[RowsRead], sides: BySide[Side], fallback: Fallback | None) -> OutsidePeriod:
    apart = fallback or Fallback(serving=0, offline=0)
    return OutsidePeriod(
        serving=read.serving.rows - apart.serving - sides.serving.counts.rows,
        offline=read.offline.rows - apart.offline - sides.offline.counts.rows,
    )


def _hashed(side: Side, key: Sequence[str], request: Sequence[str]) -> Side:
    def with_hashes(rows: Rows) -> Rows:
        for name, parts in ((ROW, key), (REQUEST, request)):
            rows = rows.adding({name: (rows.hash_of(parts), INTEGER)}, parts)
        return rows

    if not key:
        return side
    return replace(side, unique=with_hashes(side.unique), matched=with_hashes(side.matched))


def _why_empty(rules: Rules, side: str, share: float, fallback: Fallback | None) -> str:
    cuts = {
        "its `where`": getattr(rules, side).where,
        f"the period of {rules.date}": rules.period,
        "the sample": share < 1,
        "`fallback`": fallback and getattr(fallback, side),
    }
    applied = " and ".join(name for name, given in cuts.items() if given)
    return f"The {side} side has no rows{f' after {applied}' if applied else ''}, so nothing was compared."
