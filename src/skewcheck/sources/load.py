"""From the rules' sources to tables: find, read, flatten, type, name and filter."""

import datetime as dt
import re
from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from functools import partial

from skewcheck.common.errors import suggestion
from skewcheck.engine.base import Engine, EngineError
from skewcheck.engine.types import INTEGER, TEXT, TIME, DataType
from skewcheck.rules.gate import OfflineAsServing
from skewcheck.rules.model import Rules
from skewcheck.rules.source import Source
from skewcheck.sources.direct import POSITION
from skewcheck.sources.log_columns import read_log_columns
from skewcheck.sources.raw import COMPANIONS, FILE, MAX_DEPTH, UNNAMED, Load, RawTable, folded
from skewcheck.sources.readers.opening import Found, find
from skewcheck.sources.reconcile import RawSide, reconciled, without_shared_cells, without_totals
from skewcheck.sources.table import Sides, Table
from skewcheck.sources.types.inference import infer_types
from skewcheck.sources.types.parsers import as_micros

# Partitions may be cut at midnight in any zone.
_WIDEST_ZONE = dt.timedelta(hours=14)
# A column of CSV with no name, and what pandas calls an index that it saved to Parquet or read back from CSV.
_NO_NAME = re.compile(rf"{UNNAMED}\d+|__index_level_\d+__|Unnamed: \d+(\.\d+)?")


def load_sides(engine: Engine, rules: Rules) -> Sides:
    """Returns serving and offline, with one spelling for each column's name."""
    if rules.offline.recomputed:
        return Sides(load_serving(engine, rules), None)
    sides = _read_period(engine, rules, with_offline=True)
    if not isinstance(rules.serving, OfflineAsServing):
        sides["serving"] = without_shared_cells(sides["serving"], sides["offline"], _filtered)
    return Sides(*(_table(side, rules) for side in reconciled(sides["serving"], sides["offline"])))


def load_serving(engine: Engine, rules: Rules) -> Table:
    (side,) = without_totals(_read_period(engine, rules, with_offline=False)["serving"])
    return _table(side, rules)


def load_source(engine: Engine, source: Source, role: str, like: Table | None = None) -> Table:
    """`role` names the source in messages. Its columns are spelt as in `like`, and untyped ones typed so."""
    types = like.types if like else {}
    load = Load(engine, source, role, _by_folded(types), like={folded(name): type_ for name, type_ in types.items()})
    return _table(without_totals(_read(_find(load), load.known))[0])


def _by_folded(names: Iterable[str]) -> dict[str, str]:
    return {folded(name): name for name in names}


def _read_period(engine: Engine, rules: Rules, *, with_offline: bool) -> dict[str, RawSide]:
    """Returns the sides, less the files that are too old for the period where that changes no result."""
    sides = _read_sides(engine, rules, _first_day(rules), with_offline=with_offline)
    if all(side.load.pruned_log_written is None for side in sides.values()):
        return sides
    # With no time of its own, an offline row is in the period only through its partner, wherever each is filed.
    if any(rules.time not in side.raw.types or _is_logged_ahead(side, str(rules.time)) for side in sides.values()):
        return _read_sides(engine, rules, None, with_offline=with_offline)
    return sides


def _is_logged_ahead(side: RawSide, time: str) -> bool:
    """Whether a pruned side has rows that were written before their time, so that a file's age proves nothing."""
    load, dialect = side.load, side.load.engine.dialect
    if load.pruned_log_written is None or side.raw.types[time].nested:
        return False
    micros = as_micros(dialect, dialect.quote(time), side.raw.types[time], load.source.timezone)
    latest = load.pruned_log_written // 1000 + _WIDEST_ZONE // dt.timedelta(microseconds=1)
    return bool(load.engine.count(f"(select 1 from {side.raw.rows} t where {micros} > {latest} limit 1)"))


def _read_sides(engine: Engine, rules: Rules, first_day: dt.date | None, *, with_offline: bool) -> dict[str, RawSide]:
    group = rules.impact.group if rules.impact else []
    spellings = _by_folded([*rules.entities, *rules.segments, *group, *rules.roles()])
    sources = {"serving": rules.serving} | ({"offline": rules.offline} if with_offline else {})
    loading = partial(Load, engine, keeps_empty_rows=not rules.key, time=rules.time, first_day=first_day)
    places = [_find(loading(source, role, is_unused=_unused(rules))) for role, source in sources.items()]
    known, like, sides = dict(spellings), dict[str, DataType](), dict[str, RawSide]()
    # The side that has types goes first, to lend them to the other.
    for found in sorted(places, key=lambda found: (not found.is_typed, found.load.role == "serving")):
        load = found.load
        load.known, load.like = known, like
        if rules.time and like.get(folded(rules.time), TEXT).kind not in ("date", "local_time", "instant"):
            load.like = like | {folded(rules.time): TIME}
        load.has_known_column = bool(rules.key or sides)
        load.guessed = frozenset(folded(name) for other in sides.values() for name in other.raw.guessed)
        side = sides[load.role] = _read(found, spellings)
        types, guessed = side.raw.types, side.raw.guessed
        known = _by_folded(types) | spellings
        unsure = side.raw.blank | {name for name in guessed if types[name] == TEXT}
        like = {folded(name): type_ for name, type_ in types.items() if name not in unsure}
    return sides


def _find(load: Load) -> Found:
    if load.source.python is not None and load.source.frame is None:
        from skewcheck.sources.computed.functions import read_function

        load.source = load.source.model_copy(update={"frame": read_function(load)})
    if load.engine.name == "duckdb":
        return find(load)
    from skewcheck.sources.readers.spark import find_with_spark

    return find_with_spark(load)


def _read(found: Found, spellings: Mapping[str, str]) -> RawSide:
    load = found.load
    raw = found.read(_finish)
    if load.pruned_by - raw.partitions:
        # The files have a column of that name too, and late rows are filed under another day than their own.
        return _read(_find(replace(load, prunes_by_where=False, pruned_by=frozenset(), bad_rows=0)), spellings)
    load.check_width(len(raw.types), load.source.location)
    for name, type_ in raw.types.items():
        if type_.children and _depth(type_) > MAX_DEPTH:
            raise load.error(f"{name} is nested more than {MAX_DEPTH} deep.")
    return RawSide(found, _named(load, raw, spellings))


def _finish(load: Load, raw: RawTable) -> RawTable:
    """Returns what a reader gave, flattened and typed."""
    dialect = load.engine.dialect
    raw = raw.with_incidental(filter(_NO_NAME.fullmatch, raw.types))
    if load.source.layout:
        from skewcheck.sources.layouts import flatten

        raw = flatten(load, raw)
    if declared := [name for name, type_ in raw.types.items() if type_.json and name not in raw.untyped]:
        # A JSON null is a missing value, as it is in a file of JSON.
        texts = {name: f"nullif(cast(to_json({dialect.quote(name)}) as string), 'null')" for name in declared}
        raw = replace(load.replacing(raw, texts), untyped=raw.untyped | dict.fromkeys(declared, "json"))
    if raw.untyped or raw.costly:
        raw = infer_types(load, raw)
    elif FILE in raw.types:
        types = {name: type_ for name, type_ in raw.types.items() if name != FILE}
        raw = replace(raw, rows=load.select(raw.rows, raw.types, load.as_they_are(types)), types=types)
    vectors = (name for name, type_ in raw.types.items() if _is_spark_vector(type_))
    return load.replacing(raw, {name: _dense(load, dialect.quote(name)) for name in vectors})


def _is_spark_vector(type_: DataType) -> bool:
    return type_.kind == "struct" and dict(type_.children).keys() == {"type", "size", "indices", "values"}


def _dense(load: Load, vector: str) -> str:
    """Returns SQL for a Spark ML vector, which is dense or sparse by the row, as the list of all its numbers."""
    dialect = load.engine.dialect
    size, indices, values = (dialect.field(vector, name) for name in ("size", "indices", "values"))

    def at(index: str) -> str:
        stored = dialect.item(values, f"array_position({indices}, {index}) - 1")
        return f"if(array_contains({indices}, {index}), {stored}, 0)"

    return f"case when {size} is null then {values} else {dialect.transform(dialect.places(size), at)} end"


def _depth(type_: DataType) -> int:
    return 1 + max(_depth(child) for _, child in type_.children) if type_.children else 0


def _named(load: Load, raw: RawTable, spellings: Mapping[str, str]) -> RawTable:
    """Returns the table with the rules' renames, and each name spelt as `spellings` has it by folded name."""
    renames = dict(load.renames)
    for old, new in load.source.rename.items():
        if not raw.find(old) and not raw.find(new):
            raise load.error(f"`rename` names {old}, which it lacks. {suggestion(old, raw.types)}")
        companions = (suffix for suffix in COMPANIONS if raw.find(old + suffix) in raw.incidental)
        renames = {folded(old + suffix): new + suffix for suffix in companions} | renames
    names = {old: renames.get(folded(old), old).strip() or old for old in raw.types}
    for name, count in Counter(map(folded, names.values())).items():
        if count > 1:
            twins = " and ".join(repr(old) for old, new in names.items() if folded(new) == name)
            raise load.error(f"{twins} would both be named {name}. Give one another name with `rename`.")
    return raw.renamed(load, {old: spellings.get(folded(new), new) for old, new in names.items()})


def _filtered(load: Load, raw: RawTable) -> str:
    """Returns a query for the rows that pass `where`, which may use a column's old name or its new one."""
    engine, quote, where = load.engine, load.engine.dialect.quote, load.source.where
    if not where:
        return f"select * from {raw.rows} t"
    olds = {old: raw.find(new) for old, new in load.source.rename.items() if not raw.find(old)}
    both = ", ".join(["*", *(f"{quote(new)} as {quote(old)}" for old, new in olds.items() if new)])
    query = f"select {engine.dialect.names(raw.types)} from (select {both} from {raw.rows} t) t where ({where}\n)"
    try:
        engine.describe(query)
    except EngineError as error:
        raise load.error(f"its `where` does not run. {error}") from error
    return query


def _table(side: RawSide, rules: Rules | None = None) -> Table:
    load = side.load
    raw, log = read_log_columns(load, side.raw, rules, partial(_filtered, load))
    relation = load.engine.view(_filtered(load, raw), "source")
    strings = frozenset(name for name, kind in raw.parsed.items() if kind == "string")
    # A column of JSON numbers is only text where a few are not numbers.
    numbers = {name for name, kind in raw.parsed.items() if kind == "number" and raw.types[name] != TEXT}
    typeless = raw.partitions.union(raw.parsed.keys() - strings - numbers)
    inputs = [side.found.input().model_copy(update={"lost_rows": log.lost})]
    table = Table(relation, raw.types, load.source.timezone, inputs, raw.incidental, typeless, strings)
    table = replace(table, sample=log.sample, widths=load.widths)
    if (direct := load.scans.of(raw.rows)) is None:
        return table
    # DuckDB numbers the rows on one thread, as they are stored.
    numbered = f"(select *, row_number() over () - 1 as {POSITION} from {raw.rows} t)"
    raw = replace(raw, rows=numbered, types=raw.types | {POSITION: INTEGER})
    return replace(table, direct=direct, numbered=f"({_filtered(load, raw)})")


def _first_day(rules: Rules) -> dt.date | None:
    period = rules.period
    if not period:
        return None
    margin = max(period.margin, rules.match_within or period.margin)
    return (period.bounds(rules.date)[0] - margin - _WIDEST_ZONE).date()


def _unused(rules: Rules) -> Callable[[str], bool] | None:
    """Whether a column is ignored and named nowhere else, so need not be fetched. A model may read any column."""
    if not rules.ignore or rules.impact or rules.gate or rules.offline.recomputed:
        return None
    rest = rules.model_dump_json(exclude={"ignore"}, exclude_defaults=True).lower()
    return lambda name: rules.ignores(name) and not re.search(rf"\b{re.escape(folded(name))}\b", rest)
