"""From the rules to a `Comparison`: load, align, cut, and account for every row."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import replace

from skewcheck.compare.accounting import COUNTED, Side, account
from skewcheck.compare.align import Aligned, align
from skewcheck.compare.columns import check_named_columns, sort_columns
from skewcheck.compare.comparison import UNSERVED, Comparison
from skewcheck.compare.nearest import PAIRED_AT, pair_by_time
from skewcheck.compare.period import Window
from skewcheck.compare.request import request_columns, sample_share, sampled
from skewcheck.compare.rows import FALLBACK, REQUEST, ROW, Rows
from skewcheck.engine.base import Engine
from skewcheck.engine.types import BOOLEAN, INTEGER, TEXT
from skewcheck.errors import SkewcheckError
from skewcheck.result.model import Fallback, RowCounts
from skewcheck.rules.model import Rules
from skewcheck.sources.load import load_sides

NO_VARIANT = "(none)"


def pair(engine: Engine, rules: Rules, previous_features: Collection[str] = ()) -> Comparison:
    """Raises if a side has no rows. Whether any matched is for the caller to judge."""
    undated, rules = rules, rules.dated()
    window = Window.of(rules.period, rules.date, rules.time) if rules.period and rules.time else None
    serving_table, offline_table = load_sides(engine, rules)
    recompute: Callable[[Rows, float], Rows] | None = None
    # Until it is recomputed, the offline side is taken to look like the log.
    aligned = align(engine.dialect, rules, serving_table, offline_table or serving_table)
    check_named_columns(rules, aligned, offline_is_known=offline_table is not None)
    _check_time_is_readable(engine, rules, aligned)
    request = request_columns(engine, rules, aligned.serving, aligned.offline)
    share = sample_share(engine, rules.sample, window.inside(aligned.serving) if window else aligned.serving, request)
    if offline_table is None:
        from skewcheck.compare.recomputed import Recomputed

        recomputed = Recomputed(engine, rules, serving_table)
        offline_table = recomputed.table(
            sampled(window.inside(aligned.serving) if window else aligned.serving, request, share)
        )
        aligned = align(engine.dialect, rules, serving_table, offline_table)
        check_named_columns(rules, aligned, offline_is_known=True)
        recompute = recomputed.earlier
    columns = sort_columns(rules, aligned, serving_table.incidental | offline_table.incidental, previous_features)

    serving, offline = sampled(aligned.serving, request, share), sampled(aligned.offline, request, share)
    key = list(rules.key)
    if rules.variant:
        serving, offline = _naming_variants(serving, rules.variant), _naming_variants(offline, rules.variant)
        if key and rules.variant in offline.types and rules.variant not in key:
            key.append(rules.variant)
    variant = [rules.variant] if key and rules.variant and rules.variant not in key else []
    if rules.match_within is not None and rules.time:
        if window:
            serving, offline = window.with_margin(serving), window.with_margin(offline)
        key = [name for name in key if name != rules.time]
        if not key:
            raise SkewcheckError("`match_within` needs a key besides the time, such as the user's id.")
        serving, offline = pair_by_time(engine, serving, offline, key, variant, rules.time, rules.match_within)
        request = [PAIRED_AT if name == rules.time else name for name in request]
        key.append(PAIRED_AT)
    if window:
        serving, offline = window.cut(engine, serving, offline, key)
    logged, fallback = (serving, offline), None
    if rules.fallback:
        serving, offline, fallback = _without_fallback(engine, serving, offline, key)
    if variant:
        offline = _once_for_each_variant(engine, serving, offline, key, variant[0])
        key += variant

    hash_is_key = False
    if key:
        outcomes = rules.impact.roles() if rules.impact else []
        accounts = account(engine, logged, (serving, offline), key, [*columns.features, *outcomes])
        sides = [_hashed(side, key, request) for side in (accounts.serving, accounts.offline)]
        hash_is_key = accounts.hash_is_key
    else:
        sides = [
            Side(everything, rows, rows, None, RowCounts(rows=engine.count(rows.select([]))))
            for everything, rows in zip(logged, (serving, offline), strict=True)
        ]
    for name, side in zip(("serving", "offline"), sides, strict=True):
        if not side.counts.rows:
            raise SkewcheckError(_why_empty(rules, name, share, fallback))
    inputs = [*serving_table.inputs, *offline_table.inputs]
    return Comparison(
        engine=engine,
        rules=rules,
        aligned=aligned,
        columns=columns,
        serving=sides[0],
        offline=sides[1],
        key=key,
        request=request,
        share=share,
        inputs=inputs,
        for_date=lambda date: pair(engine, undated.model_copy(update={"date": date})),
        fallback=fallback,
        hash_is_key=hash_is_key,
        recompute=recompute,
    )


def _check_time_is_readable(engine: Engine, rules: Rules, aligned: Aligned) -> None:
    for side, rows in (("serving", aligned.serving), ("offline", aligned.offline)):
        if rules.time and len(held := rows.with_residues([rules.time])) == 2:
            time, residue = map(engine.dialect.quote, held)
            head = f"(select * from {rows.select(held)} t limit 1000)"
            found = engine.row(f"select count({time}) as times, count({residue}) as others from {head} t")
            if found["others"] > found["times"]:
                raise SkewcheckError(
                    f"`time` names {rules.time}, but the {side} side's values are not times. "
                    "Use timestamps, ISO 8601 text or epoch numbers."
                )


def _naming_variants(rows: Rows, variant: str) -> Rows:
    if variant not in rows.types:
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


def _hashed(side: Side, key: Sequence[str], request: Sequence[str]) -> Side:
    def with_hashes(rows: Rows) -> Rows:
        for name, parts in ((ROW, key), (REQUEST, request)):
            rows = rows.adding({name: (rows.hash_of(parts), INTEGER)}, parts)
        return rows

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
