"""From the rules' sources to tables: find, read, flatten, type, name and filter."""

import datetime as dt
import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace

from skewcheck.engine.base import Engine
from skewcheck.engine.types import INTEGER, TEXT, TIME, DataType
from skewcheck.result.model import Input
from skewcheck.rules.model import Rules
from skewcheck.rules.source import Source
from skewcheck.sources.direct import POSITION
from skewcheck.sources.naming import filtered, named
from skewcheck.sources.raw import FILE, MAX_COLUMNS, MAX_DEPTH, UNNAMED, Load, RawTable, folded
from skewcheck.sources.readers.opening import Found, find
from skewcheck.sources.readers.partitions import is_calendar
from skewcheck.sources.table import Sides, Table
from skewcheck.sources.types.parsers import number_as_text

# Partitions may be cut at midnight in any zone.
_WIDEST_ZONE = dt.timedelta(hours=14)
# A column of CSV with no name, and what pandas calls an index that it saved to Parquet or read back from CSV.
_NO_NAME = re.compile(rf"{UNNAMED}\d+|__index_level_\d+__|Unnamed: \d+(\.\d+)?")


@dataclass
class _Side:
    load: Load
    raw: RawTable
    inputs: list[Input]

    def table(self) -> Table:
        load, raw, direct = self.load, self.raw, self.raw.unchanged
        relation = load.engine.view(filtered(load, raw), "source")
        table = Table(relation, raw.types, load.source.timezone, self.inputs, raw.incidental)
        if direct is None:
            return table
        numbered = replace(raw, rows=direct.numbered, types=raw.types | {POSITION: INTEGER})
        return replace(table, direct=direct, numbered=f"({filtered(load, numbered)})")


def load_sides(engine: Engine, rules: Rules) -> Sides:
    """Returns serving and offline, with one spelling for each column's name."""
    sides = _read_sides(engine, rules, _days_of(rules))
    if "offline" not in sides:
        return Sides(sides["serving"].table(), None)
    if rules.time not in sides["offline"].raw.types and any(side.load.skipped_days for side in sides.values()):
        # With no time of its own, an offline row is in the period only through its partner, wherever each is filed.
        sides = _read_sides(engine, rules, None)
    serving, offline = sides["serving"], sides["offline"]
    spellings = _by_folded(offline.raw.types)
    serving.raw = serving.raw.renamed(engine, {n: spellings.get(folded(n), n) for n in serving.raw.types})
    serving.raw, offline.raw = _in_view_of(serving, offline.raw), _in_view_of(offline, serving.raw)
    return Sides(serving.table(), offline.table())


def load_source(engine: Engine, source: Source, role: str, like: Table | None = None) -> Table:
    """`role` names the source in messages. Its columns are spelt as in `like`, and untyped ones typed so."""
    types = like.types if like else {}
    load = Load(engine, source, role, _by_folded(types), like={folded(name): type_ for name, type_ in types.items()})
    return _read(load, _find(load), load.known).table()


def _by_folded(names: Iterable[str]) -> dict[str, str]:
    return {folded(name): name for name in names}


def _read_sides(engine: Engine, rules: Rules, days: tuple[dt.date, dt.date] | None) -> dict[str, _Side]:
    group = rules.impact.group if rules.impact else []
    spellings = _by_folded([*rules.entities, *rules.segments, *group, *rules.roles()])
    sources = {"serving": rules.serving} | ({} if rules.offline.recomputed else {"offline": rules.offline})
    loads = [
        Load(
            engine,
            source,
            role,
            keeps_empty_rows=not rules.key,
            days=days,
            is_unused=_unused(rules),
        )
        for role, source in sources.items()
    ]
    found = [(load, _find(load)) for load in loads]
    known, like, sides = dict(spellings), dict[str, DataType](), dict[str, _Side]()
    # The side that has types goes first, to lend them to the other.
    for load, place in sorted(found, key=lambda pair: (not pair[1].is_typed, pair[0].role == "serving")):
        load.known, load.like = known, like
        if rules.time and like.get(folded(rules.time), TEXT).kind not in ("date", "local_time", "instant"):
            load.like = like | {folded(rules.time): TIME}
        load.has_known_column = bool(rules.key or sides)
        load.guessed = frozenset(folded(name) for other in sides.values() for name in other.raw.guessed)
        side = sides[load.role] = _read(load, place, spellings)
        types, guessed = side.raw.types, side.raw.guessed
        known = _by_folded(types) | spellings
        unsure = side.raw.blank | {name for name in guessed if types[name] == TEXT}
        like = {folded(name): type_ for name, type_ in types.items() if name not in unsure}
    return sides


def _find(load: Load) -> Found:
    if load.engine.name == "duckdb":
        return find(load)
    from skewcheck.sources.readers.spark import find_with_spark

    return find_with_spark(load)


def _read(load: Load, found: Found, spellings: dict[str, str]) -> _Side:
    raw = found.read(_finish)
    inputs = [found.input()]
    if len(raw.types) > MAX_COLUMNS:
        raise load.error(f"{load.source.location} has more than {MAX_COLUMNS:,} columns.")
    for name, type_ in raw.types.items():
        if type_.children and _depth(type_) > MAX_DEPTH:
            raise load.error(f"{name} is nested more than {MAX_DEPTH} deep.")
    return _Side(load, named(load, raw, spellings), inputs)


def _finish(load: Load, raw: RawTable) -> RawTable:
    raw = raw.with_incidental(filter(_NO_NAME.fullmatch, raw.types))
    if load.source.layout:
        from skewcheck.sources.layouts import flatten

        for layout in load.source.layout:
            raw = flatten(load, raw, layout)
    if load.engine.name == "duckdb" and (raw.untyped or raw.costly):
        from skewcheck.sources.types.inference import infer_types

        return infer_types(load, raw)
    if raw.untyped:
        from skewcheck.sources.types.spark_text import infer_types_on_spark

        raw = infer_types_on_spark(load, raw)
    if FILE not in raw.types:
        return raw
    types = {name: type_ for name, type_ in raw.types.items() if name != FILE}
    rows = f"(select {load.engine.dialect.names(types)} from {raw.rows} t)"
    return replace(raw, rows=rows, types=types, direct=raw.unchanged and raw.unchanged.renamed(rows, {}))


def _depth(type_: DataType) -> int:
    return 1 + max(_depth(child) for _, child in type_.children) if type_.children else 0


def _in_view_of(side: _Side, other: RawTable) -> RawTable:
    """What can only be settled once both sides are read."""
    raw, engine, dialect = side.raw, side.load.engine, side.load.engine.dialect
    for name, doubt in raw.doubts.items():
        if other.types.get(name, TEXT) != TEXT and name not in other.blank:
            raise side.load.error(doubt)
    # A postcode that lost its leading zeros in one of two untyped files is skew.
    as_text = [n for n in raw.guessed if raw.types[n].kind in ("integer", "number") and n in other.codes]
    values = {name: number_as_text(dialect.quote(name)) for name in as_text}
    # NA alone is missing beside numbers, and a country beside text.
    their_texts = other.blank | {name for name, type_ in other.types.items() if type_ == TEXT}
    for name in raw.blank & other.types.keys():
        if name not in their_texts if raw.types[name] == TEXT else other.types[name] == TEXT:
            values[name] = "cast(null as string)"
    texts = [name for name, type_ in raw.types.items() if type_ == TEXT and name in their_texts]
    if raw.missing_word and texts and raw.missing_word != other.missing_word:
        # The writer's word for missing is that among text too, unless the other side has it as a value, as NA may be.
        word = dialect.string(raw.missing_word)
        uses = ", ".join(
            f"count_if(cast({dialect.quote(name)} as string) = {word}) as {dialect.quote(name)}" for name in texts
        )
        used = engine.row(f"select {uses} from {other.rows} t")
        values |= {name: f"nullif({dialect.quote(name)}, {word})" for name in texts if not used[name]}
    if values:
        columns = ", ".join(f"{values.get(n, dialect.quote(n))} as {dialect.quote(n)}" for n in raw.types)
        raw = replace(raw, rows=f"(select {columns} from {raw.rows} t)", types=raw.types | dict.fromkeys(values, TEXT))
    # A feature stays one when the log happens to be partitioned by it.
    features = {n for n in raw.partitions if n in other.types and n not in other.incidental and not is_calendar(n)}
    return replace(raw, incidental=raw.incidental - features)


def _days_of(rules: Rules) -> tuple[dt.date, dt.date] | None:
    if not (period := rules.period):
        return None
    first, last = period.bounds(rules.date)
    slack = period.margin + _WIDEST_ZONE
    return (first - slack).date(), (last + slack).date()


def _unused(rules: Rules) -> Callable[[str], bool] | None:
    """Whether a column is ignored and named nowhere else, so need not be fetched. A model may read any column."""
    if not rules.ignore or rules.impact or rules.gate or rules.offline.recomputed:
        return None
    rest = rules.model_dump_json(exclude={"ignore"}, exclude_defaults=True).lower()
    return lambda name: rules.ignores(name) and not re.search(rf"\b{re.escape(folded(name))}\b", rest)
