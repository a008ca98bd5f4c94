"""Why rows do not match, or why a key is not unique. Sentences name columns; only examples hold values."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import polars as pl

from skewcheck.common.text import duration, listed, percent, plural
from skewcheck.join.columns import looks_like_id
from skewcheck.join.joined import Joined
from skewcheck.join.nearest import PAIRED_AT
from skewcheck.join.rows import Rows
from skewcheck.result.base import HIDDEN, as_value

PROBE_KEYS, PROBE_ROWS = 1000, 20_000
# A repair is named when it would match this share of the probed keys.
CONVINCING = 0.3
# Zones differ by whole quarter hours, and from UTC by up to this many seconds.
QUARTER_HOUR, WIDEST_OFFSET = 900, 15 * 3600

_REPAIRS: dict[str, Callable[[str], str]] = {
    "in letter case": lambda value: f"lower({value})",
    "in spaces around the value": lambda value: f"trim({value})",
    "in padding with leading zeros": lambda value: f"trim(leading '0' from {value})",
    "in a trailing .0": lambda value: (
        f"case when right({value}, 2) = '.0' then left({value}, length({value}) - 2) else {value} end"
    ),
    "in case, spaces, padding or separators": lambda value: (
        f"trim(leading '0' from translate(lower({value}), ' -_', ''))"
    ),
    "in a prefix or suffix around the number": lambda value: (
        f"nullif(trim(leading '0' from regexp_extract({value}, '^[^0-9]*([0-9]+)[^0-9]*$', 1)), '')"
    ),
}


def explain_unmatched(joined: Joined) -> tuple[list[str], list[str]]:
    """Sentences on what keeps the unmatched rows apart, and example keys of them."""
    sides = {"serving": joined.serving, "offline": joined.offline}
    reasons = [
        f"{percent(side.counts.null_key / side.counts.rows)} of {name} rows have a null in the key."
        for name, side in sides.items()
        if side.counts.null_key > side.counts.rows / 100
    ]
    if joined.recompute and (timeless := _rows_with_no_time(joined)):
        reasons.append(f"{plural(timeless, 'serving row')} had no {joined.rules.time} to recompute at.")
    key, examples, lonely = joined.key, [], {}
    for (name, side), other in zip(sides.items(), reversed(sides.values()), strict=True):
        if side.counts.unmatched:
            lonely[name] = side.unique.lacking_key_in(other.unique.select(key), key)
            keys = _probe(lonely[name], key, joined.rules.examples)
            examples += [f"only in {name}: {shown}" for shown in _shown_keys(joined, keys)]
    if "serving" in lonely and (beyond := _beyond_margin(joined, lonely["serving"])):
        reasons.append(beyond)
    elif len(lonely) == 2:
        reasons += _periods_apart(joined) or _keys_apart(joined, lonely["serving"], lonely["offline"])
    return reasons, examples


def explain_ambiguity(joined: Joined) -> tuple[str, list[str]]:
    """Which further column would make the key unique, and example keys."""
    engine, key, rules = joined.engine, joined.key, joined.rules
    frames, examples = [], list[str]()
    for side in (joined.serving, joined.offline):
        if rows := side.ambiguous:
            probed = rows.having_key_in(_probe(rows, key, PROBE_KEYS // 5), key).select(rows.types)
            order = rows.hash_of(rows.types)
            frames.append(engine.fetch(f"select * from {probed} t order by {order} limit {PROBE_ROWS}").unique())
            examples = examples or _shown_keys(joined, _probe(rows, key, rules.examples))

    def separates(name: str) -> bool:
        def distinct(frame: pl.DataFrame, names: Sequence[str]) -> int:
            return pl.DataFrame([frame.get_column(n) for n in dict.fromkeys(names) if n in frame]).n_unique()

        content = [*key, name, *joined.columns.features]
        return all(distinct(frame, [*key, name]) >= 0.99 * distinct(frame, content) for frame in frames)

    serving, offline = joined.serving.logged, joined.offline.logged
    taken = {*key, *(rules.impact.roles() if rules.impact else [])}
    candidates = [n for n in serving.names if n not in taken and serving.types[n].kind in ("integer", "text", "time")]

    def unlikeliness(name: str) -> int:
        """Ids and times come first, then what only the log has; last, features that merely happen to differ."""
        if name not in offline.types:
            return 2
        return 0 if looks_like_id(name) else 1 if serving.types[name].kind == "time" else 3

    name = next(filter(separates, sorted(candidates, key=unlikeliness)[:50]), None)
    if name is None:
        return "No further column makes it unique. Remove the conflicting rows, or choose with `where`.", examples
    if name not in offline.types:
        advice = f"If it names the model, set `variant: {name}`. If not, add it to offline and to the key."
        return f"Rows of one key differ in {name}, which only the log has. {advice}", examples
    return f"Adding {name} would make it unique: --key {','.join([*rules.key, name])}", examples


def _rows_with_no_time(joined: Joined) -> int:
    rows, time = joined.serving.unique, [str(joined.rules.time)]
    return joined.engine.count(rows.where(f"not {rows.all_present(time)}", time).select([]))


def _probe(rows: Rows, key: Sequence[str], most: int) -> str:
    """The same few keys on every run."""
    keys = f"select distinct * from {rows.select(key)} t"
    return f"(select * from ({keys}) t order by {rows.dialect.names(key)} limit {most})"


def _shown_keys(joined: Joined, keys: str) -> list[str]:
    frame = joined.typed(joined.engine.fetch(f"select * from {keys} t"))
    hidden = [joined.rules.for_column(name).sensitive for name in joined.shown_key]
    return [
        ", ".join(
            f"{name} = {HIDDEN if hide else repr(as_value(cell))}"
            for name, cell, hide in zip(joined.shown_key, row, hidden, strict=True)
        )
        for row in sorted(frame.iter_rows(), key=repr)
    ]


def _beyond_margin(joined: Joined, serving: Rows) -> str | None:
    rules, engine = joined.rules, joined.engine
    if not rules.period or PAIRED_AT in joined.key:
        return None
    key = [name for name in joined.key if name in joined.aligned.offline.types]
    probe = _probe(serving, key, PROBE_KEYS)
    partners = joined.aligned.offline.having_key_in(probe, key).select(key)
    if engine.count(f"(select distinct * from {partners} t)") < CONVINCING * engine.count(probe):
        return None
    return f"Offline has those keys with {rules.time} outside the period. If they are partners, raise its `margin`."


def _periods_apart(joined: Joined) -> list[str]:
    rules, sides = joined.rules, [joined.serving.unique, joined.offline.unique]

    def is_time(name: str) -> bool:
        return all(name in side.types and side.types[name].kind == "time" for side in sides)

    shown = filter(None, [rules.time, *(rules.key if rules.examples else [])])
    time = next(filter(is_time, shown), None)
    if time is None or rules.for_column(time).sensitive:
        return []
    spans = [_span(joined, side, time) for side in sides]
    starts, ends = zip(*spans, strict=True)
    if None in starts or max(starts) <= min(ends):
        return []
    # A short log that is off by a zone has no overlap either, and that is the better thing to say.
    if time in joined.shown_key and (max(starts) - min(starts)).total_seconds() <= WIDEST_OFFSET:
        return []
    serving, offline = (f"{start:%Y-%m-%d %H:%M} to {end:%Y-%m-%d %H:%M}" for start, end in spans)
    return [f"The date ranges do not overlap: serving runs from {serving} UTC, and offline from {offline}."]


def _span(joined: Joined, rows: Rows, time: str) -> tuple[Any, ...]:
    column = rows.dialect.quote(time)
    found = joined.engine.fetch(f"select min({column}) as low, max({column}) as high from {rows.select([time])} t")
    return joined.typed(found, {"low": time, "high": time}).row(0)


def _keys_apart(joined: Joined, serving: Rows, offline: Rows) -> list[str]:
    engine, key, dialect = joined.engine, joined.key, joined.engine.dialect
    probe = engine.store(f"select * from {_probe(serving, key, PROBE_KEYS)} t", "probe")
    others, probed = engine.store(f"select * from {offline.select(key)} t", "unmatched"), engine.count(probe)

    def would_match(names: Sequence[str], repaired: Sequence[str] = (), repair: Callable[[str], str] = str) -> bool:
        on = " and ".join(
            " = ".join((repair if name in repaired else str)(f"{side}.{dialect.quote(name)}") for side in "so")
            for name in names
        )
        return engine.count(f"(select 1 as one from {probe} s semi join {others} o on {on})") >= CONVINCING * probed

    texts = [name for name in key if serving.types[name].kind == "text"]
    for how, repair in _REPAIRS.items():
        for names in [*([name] for name in texts), *([texts] if len(texts) > 1 else [])]:
            if would_match(key, names, repair):
                return [f"The two sides' {listed(names)} differ {how}.{_types_apart(joined, names)}"]
    for name in key:
        rest = [other for other in key if other != name]
        if serving.types[name].ordered and (not rest or would_match(rest)):
            title = str(joined.rules.time) if name == PAIRED_AT else name
            if serving.types[name].kind == "time":
                reason = _clocks_apart(joined, probe, others, name, rest)
            else:
                reason = _units_apart(joined, probe, others, name)
            if reason:
                return [f"The two sides' {title} {reason}"]
    if apart := [name for name in key if name != PAIRED_AT and not would_match([name])]:
        reason = f"The unmatched rows of the two sides have few or no values of {listed(apart)} in common."
        return [reason + _types_apart(joined, apart)]
    return []


def _types_apart(joined: Joined, names: Sequence[str]) -> str:
    stored = joined.aligned.stored_types
    kinds = {name: [side[name].kind for side in stored.values() if name in side] for name in names}
    return "".join(
        f" The type of {name} is {found[0]} in serving and {found[-1]} offline."
        for name, found in kinds.items()
        if len(set(found)) > 1
    )


def _units_apart(joined: Joined, probe: str, others: str, name: str) -> str | None:
    lowest = f"select cast(min({joined.engine.dialect.quote(name)}) as double) as low"
    lows = [joined.engine.row(f"{lowest} from {table}")["low"] for table in (probe, others)]
    thousands = abs(math.log(lows[0] / lows[1], 1000)) if min(lows) > 1e8 else 0
    if not round(thousands) or abs(thousands - round(thousands)) >= 0.02:
        return None
    return (
        f"look like epoch times in different units, {1000 ** round(thousands):,} times apart. "
        "Name it with --time, which reads any unit."
    )


def _clocks_apart(joined: Joined, probe: str, others: str, name: str, rest: Sequence[str]) -> str | None:
    """The commonest gap to any row of the same key, to the quarter hour: a zone's offset stands out."""
    engine, dialect = joined.engine, joined.engine.dialect
    few = f"(select * from {probe} order by {dialect.names(joined.key)} limit 100)"
    gap = f"(s.{dialect.quote(name)} - o.{dialect.quote(name)}) / 1e6"
    near, quartered = f"abs({gap}) <= {WIDEST_OFFSET}", f"round({gap} / {QUARTER_HOUR})"
    gaps = engine.fetch(
        f"select {quartered} as quarters, min(abs({gap} - {QUARTER_HOUR} * {quartered})) as rest "
        f"from {few} s join {others} o on {' and '.join(filter(None, [dialect.same_key(rest, 's', 'o'), near]))} "
        f"group by {dialect.names(joined.key, 's')}, 1"
    )
    if gaps.is_empty():
        return None
    probed = engine.count(few)
    fits = gaps.group_by("quarters").agg(pl.len(), pl.col("rest").median()).filter(pl.col("len") >= CONVINCING * probed)
    fits = fits.sort(pl.col("rest").round(3), -pl.col("len").cast(int), pl.col("quarters").abs())
    if fits.is_empty():
        return None
    quarters, _, seconds = fits.row(0)
    if quarters and seconds <= 5:
        direction = "ahead of" if quarters > 0 else "behind"
        return (
            f"look to be in different time zones: serving is {duration(quarters * QUARTER_HOUR)} {direction} offline. "
            "Set `timezone` on the side whose times have no zone."
        )
    if not quarters:
        return f"are typically {duration(seconds)} apart. Pair rows by nearest time, with a `match_within` above that."
    return None
