"""Join diagnostics: why rows do not match, and why a key is not unique."""

import datetime as dt
import math
from collections.abc import Callable, Sequence
from typing import Any, Literal, NamedTuple

import polars as pl

from skewcheck.common.sides import BySide
from skewcheck.join.columns import names_an_id, names_request_time
from skewcheck.join.joined import Joined
from skewcheck.join.nearest import PAIRED_AT
from skewcheck.join.rows import Rows
from skewcheck.result.base import HIDDEN, SideName, Value, as_value
from skewcheck.rules.features import is_glob, matches
from skewcheck.rules.sensitivity import Sensitivity

PROBE_KEYS, PROBE_ROWS = 1000, 20_000
# A repair is named when it would match this share of the probed keys.
CONVINCING = 0.3
# Zones differ by whole quarter hours, and from UTC by up to this many seconds.
QUARTER_HOUR, WIDEST_OFFSET = 900, 15 * 3600
# Times this many seconds off a whole quarter hour are still a zone apart.
ZONE_JITTER = 5
# A smaller share of null keys does not explain a poor match.
FEWEST_NULL_KEYS = 0.01
# A column completes a key if it tells apart this share of the rows that differ.
SEPARATED = 0.99
MOST_CANDIDATES = 50

Repair = Literal["case", "spaces", "zeros", "point_zero", "separators", "affix"]
_REPAIRS: dict[Repair, Callable[[str], str]] = {
    "case": lambda value: f"lower({value})",
    "spaces": lambda value: f"trim({value})",
    "zeros": lambda value: f"trim(leading '0' from {value})",
    "point_zero": lambda value: (
        f"case when right({value}, 2) = '.0' then left({value}, length({value}) - 2) else {value} end"
    ),
    "separators": lambda value: f"trim(leading '0' from translate(lower({value}), ' -_', ''))",
    "affix": lambda value: f"nullif(trim(leading '0' from regexp_extract({value}, '^[^0-9]*([0-9]+)[^0-9]*$', 1)), '')",
}


class NullKeys(NamedTuple):
    side: SideName
    share: float


class NoTime(NamedTuple):
    """Serving rows with no time to recompute at."""

    column: str
    rows: int


class BeyondMargin(NamedTuple):
    """Offline has the keys, with this time column outside the period."""

    column: str


class DatesApart(NamedTuple):
    spans: BySide[tuple[dt.datetime, dt.datetime]]


class ValuesApart(NamedTuple):
    columns: Sequence[str]
    # What would make them match; None if the sides have few values in common however they are spelt.
    repair: Repair | None
    # The kinds of type that they were stored in, where these differ.
    types: dict[str, BySide[str]]


class UnitsApart(NamedTuple):
    column: str
    factor: int


class ClocksApart(NamedTuple):
    column: str
    # How far serving is ahead for a time zone; otherwise the typical size of the gap.
    seconds: float
    is_zone: bool


Obstacle = NullKeys | NoTime | BeyondMargin | DatesApart | ValuesApart | UnitsApart | ClocksApart
ExampleKey = dict[str, Value]


class Unmatched(NamedTuple):
    obstacles: list[Obstacle]
    # The keys that only a side has, with sensitive parts hidden.
    examples: dict[SideName, list[ExampleKey]]


class Ambiguity(NamedTuple):
    # A further column that would make the key unique.
    column: str | None
    only_in_log: bool
    examples: list[ExampleKey]


def explain_unmatched(joined: Joined, private: Sensitivity) -> Unmatched:
    """Returns what keeps the unmatched rows apart."""
    obstacles: list[Obstacle] = [
        NullKeys(name, side.counts.null_key / side.counts.rows)
        for name, side in joined.sides.items()
        if side.counts.null_key > FEWEST_NULL_KEYS * side.counts.rows
    ]
    if joined.rules.offline.recomputed and (timeless := _rows_with_no_time(joined)):
        obstacles.append(NoTime(str(joined.rules.time), timeless))
    lonely = {name: joined.unmatched(name) for name, side in joined.sides.items() if side.counts.unmatched}
    if "serving" in lonely and _are_beyond_margin(joined, lonely["serving"]):
        obstacles.append(BeyondMargin(str(joined.rules.time)))
    elif len(lonely) == 2 and (found := _dates_apart(joined, private) or _keys_apart(joined, **lonely)):
        obstacles.append(found)
    return Unmatched(obstacles, {name: _example_keys(joined, rows, private) for name, rows in lonely.items()})


def explain_ambiguity(joined: Joined, private: Sensitivity) -> Ambiguity:
    """Returns a column that would make the key unique. It is never a feature, whose skew a key would hide."""
    engine, key, rules = joined.engine, joined.key, joined.rules
    ambiguous = {name: side.ambiguous for name, side in joined.sides.items() if side.ambiguous}
    first = next(iter(ambiguous.values()))
    probe = _probe(first, key, PROBE_KEYS // 5)
    frames = {
        name: engine.fetch(
            f"select * from {rows.having_key_in(probe, key).select(rows.types)} t "
            f"order by {rows.hash_of(rows.types)} limit {PROBE_ROWS}"
        )
        for name, rows in ambiguous.items()
    }

    def distinct(frame: pl.DataFrame, names: Sequence[str]) -> pl.DataFrame:
        return pl.DataFrame([frame.get_column(name) for name in dict.fromkeys(names) if name in frame]).unique()

    def separates(name: str) -> bool:
        content = [*key, name, *joined.columns.features]
        return all(len(distinct(f, [*key, name])) >= SEPARATED * len(distinct(f, content)) for f in frames.values())

    def pairs_up(name: str) -> bool:
        """A part of the key gives the rows partners. A corrected feature, such as brand_id, leaves them alone."""
        if name not in joined.columns.features or name in rules.entities or len(frames) < 2:
            return True
        keys = {side: distinct(frame, [*key, name]) for side, frame in frames.items()}
        shared = len(keys["serving"].join(keys["offline"], [*key, name], "semi"))
        return all(shared >= rules.min_coverage * len(keys[side]) for side in rules.expected_sides)

    column = next((name for name in _key_candidates(joined) if separates(name) and pairs_up(name)), None)
    return Ambiguity(column, column not in joined.offline.logged.types, _example_keys(joined, first, private))


def _key_candidates(joined: Joined) -> list[str]:
    """Returns the ids, then the request's times, then what only the log has."""
    rules, serving, offline = joined.rules, joined.serving.logged, joined.offline.logged
    named = [pattern for pattern, entry in rules.features.items() if entry.model_fields_set != {"sensitive"}]
    known_features = {
        name
        for name in joined.columns.features
        if name in joined.columns.model_inputs or any(matches(name, each) for each in named if not is_glob(each))
    }
    taken = {*joined.key, *(rules.impact.roles() if rules.impact else []), *known_features}
    plain = [n for n in serving.names if n not in taken and serving.types[n].kind in ("integer", "text", "time")]
    shared = [name for name in plain if name in offline.types and name not in joined.aligned.incomparable]
    ids = [name for name in shared if name in rules.entities or names_an_id(name)]
    times = [n for n in shared if serving.types[n].kind == "time" and (n == rules.time or names_request_time(n))]
    return [*ids, *times, *(name for name in plain if name not in offline.types)][:MOST_CANDIDATES]


def _rows_with_no_time(joined: Joined) -> int:
    rows, time = joined.serving.unique, [str(joined.rules.time)]
    return joined.engine.count(rows.where(f"not {rows.all_present(time)}", time).select([]))


def _probe(rows: Rows, key: Sequence[str], most: int) -> str:
    """The same few keys on every run."""
    keys = f"select distinct * from {rows.select(key)} t"
    return f"(select * from ({keys}) t order by {rows.dialect.names(key)} limit {most})"


def _example_keys(joined: Joined, rows: Rows, private: Sensitivity) -> list[ExampleKey]:
    frame = joined.typed(joined.engine.fetch(f"select * from {_probe(rows, joined.key, joined.rules.examples)} t"))
    return [
        {
            name: HIDDEN if private.hides(name) else as_value(cell)
            for name, cell in zip(joined.shown_key, row, strict=True)
        }
        for row in sorted(frame.iter_rows(), key=repr)
    ]


def _are_beyond_margin(joined: Joined, serving: Rows) -> bool:
    rules, engine = joined.rules, joined.engine
    if not rules.period or PAIRED_AT in joined.key:
        return False
    key = [name for name in joined.key if name in joined.aligned.offline.types]
    probe = _probe(serving, key, PROBE_KEYS)
    partners = joined.aligned.offline.having_key_in(probe, key).select(key)
    return engine.count(f"(select distinct * from {partners} t)") >= CONVINCING * engine.count(probe)


def _dates_apart(joined: Joined, private: Sensitivity) -> DatesApart | None:
    rules, sides = joined.rules, joined.sides.map(lambda side: side.unique)

    def is_time(name: str) -> bool:
        return all(name in side.types and side.types[name].kind == "time" for side in sides)

    shown = filter(None, [rules.time, *(rules.key if private.shows_examples else [])])
    time = next(filter(is_time, shown), None)
    if time is None or private.hides(time):
        return None
    spans = sides.map(lambda side: _span(joined, side, time))
    starts, ends = zip(*spans, strict=True)
    if None in starts or max(starts) <= min(ends):
        return None
    # A short log that is off by a zone has no overlap either, and that is the better thing to say.
    if time in joined.shown_key and (max(starts) - min(starts)).total_seconds() <= WIDEST_OFFSET:
        return None
    return DatesApart(spans)


def _span(joined: Joined, rows: Rows, time: str) -> tuple[Any, ...]:
    column = rows.dialect.quote(time)
    found = joined.engine.fetch(f"select min({column}) as low, max({column}) as high from {rows.select([time])} t")
    return joined.typed(found, {"low": time, "high": time}).row(0)


def _keys_apart(joined: Joined, serving: Rows, offline: Rows) -> Obstacle | None:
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
                return ValuesApart(names, how, _stored_kinds(joined, names))
    for name in key:
        rest = [other for other in key if other != name]
        if serving.types[name].ordered and (not rest or would_match(rest)):
            is_time = serving.types[name].kind == "time"
            found = (
                _clocks_apart(joined, probe, others, name, rest)
                if is_time
                else _units_apart(joined, probe, others, name)
            )
            if found:
                return found
    apart = [name for name in key if name != PAIRED_AT and not would_match([name])]
    return ValuesApart(apart, None, _stored_kinds(joined, apart)) if apart else None


def _stored_kinds(joined: Joined, names: Sequence[str]) -> dict[str, BySide[str]]:
    serving, offline = joined.aligned.stored_types["serving"], joined.aligned.stored_types["offline"]
    kinds = {name: BySide[str](serving[name].kind, offline[name].kind) for name in names if name in offline}
    return {name: kind for name, kind in kinds.items() if kind.serving != kind.offline}


def _units_apart(joined: Joined, probe: str, others: str, name: str) -> UnitsApart | None:
    lowest = f"select cast(min({joined.engine.dialect.quote(name)}) as double) as low"
    lows = [joined.engine.row(f"{lowest} from {table}")["low"] for table in (probe, others)]
    thousands = abs(math.log(lows[0] / lows[1], 1000)) if min(lows) > 1e8 else 0
    if not round(thousands) or abs(thousands - round(thousands)) >= 0.02:
        return None
    return UnitsApart(name, 1000 ** round(thousands))


def _clocks_apart(joined: Joined, probe: str, others: str, name: str, rest: Sequence[str]) -> ClocksApart | None:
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
    title = str(joined.rules.time) if name == PAIRED_AT else name
    if not quarters:
        return ClocksApart(title, seconds, is_zone=False)
    return ClocksApart(title, quarters * QUARTER_HOUR, is_zone=True) if seconds <= ZONE_JITTER else None
