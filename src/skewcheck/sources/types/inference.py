"""Giving every column of a raw table a type, and parsing its text once."""

from dataclasses import replace

from skewcheck.sources.raw import FILE, Load, RawTable, in_groups
from skewcheck.sources.readers.holding import first_rows, keep, release
from skewcheck.sources.types import parsers
from skewcheck.sources.types.json_objects import typed_json
from skewcheck.sources.types.parsing import parse
from skewcheck.sources.types.profile import Choice, Profiler

# How many columns may be left for each query to parse, for each that the reader parses.
_MOST_LEFT_TO_PARSE = 0.5


def infer_types(load: Load, raw: RawTable) -> RawTable:
    """Returns the table with no untyped column.

    The first rows suggest the types. A column with a cell that does not fit is profiled whole and read again.
    """
    engine = load.engine
    profiler = Profiler(load, {name: kind for name, kind in raw.untyped.items() if kind != "json"})
    if profiler.kinds:
        _profile_head(load, raw, profiler)
    raw, whole = _in_memory(raw, profiler.choices()) or raw, set[str]()
    # A cluster would have to hold all of a source that it could as well read again.
    raw = replace(raw, costly=raw.costly and engine.in_process)
    while True:
        choices = profiler.choices()
        doubts = {name: f"in {load.source.location}, {c.doubt}." for name, c in choices.items() if c.doubt}
        if not (unsure := sorted(doubts.keys() - whole)):
            for name, doubt in doubts.items():
                if load.expected(name) and load.wants(name):
                    raise load.error(doubt)
                choices[name] = Choice()
            parsed, unsure = parse(load, raw, choices, whole)
            if not unsure:
                break
            if raw.costly:
                release(load, [parsed])
        _profile_whole(load, raw, profiler, unsure)
        whole.update(unsure)
    if raw.after_reading:
        raw.after_reading()
    release(load, raw.temporary if raw.costly else ())
    as_json = [name for name, kind in raw.untyped.items() if kind == "json"]
    as_json += [name for name, choice in choices.items() if choice.parser == parsers.JSON and choice.fits]
    typed = load.table(_with_json_typed(load, raw, parsed, as_json))
    if not raw.costly:
        changed = {*as_json, *(name for name in raw.untyped if name in choices and choices[name].parser)}
        load.scans.derive(typed.rows, raw.rows, raw.types, load.as_they_are(n for n in raw.types if n not in changed))
    return replace(
        typed,
        incidental=raw.incidental,
        partitions=raw.partitions,
        parsed=profiler.kinds,
        guessed=frozenset(
            name for name, kind in profiler.kinds.items() if kind in ("cell", "quoted") and not load.expected(name)
        ),
        codes=frozenset(name for name, choice in choices.items() if choice.is_code),
        blank=_blank(load, typed, choices),
        doubts={name: doubt for name, doubt in doubts.items() if load.wants(name)},
        missing_word=profiler.missing_word(choices),
    )


def _profile_head(load: Load, raw: RawTable, profiler: Profiler) -> None:
    engine, names, count = load.engine, list(profiler.kinds), first_rows(raw.row_bytes, len(profiler.kinds))
    first = f"{load.query(raw.rows, names)} limit {count}"
    if engine.in_process:
        scan = load.scans.whole(raw.rows, names) if raw.costly else None
        profiler.add(engine.fetch(first) if scan is None else scan.head(count).collect(), names)
    else:
        profiler.add(head := engine.store(first, "head"), names)
        engine.drop(head)


def _profile_whole(load: Load, raw: RawTable, profiler: Profiler, names: list[str]) -> None:
    if raw.costly and len(in_groups(names)) > 1:
        # Each group would read the source again.
        rows = keep(load, [load.query(raw.rows, names)], raw.row_bytes)
        profiler.add(rows, names)
        release(load, [rows])
    else:
        profiler.add(raw.rows, names)


def _blank(load: Load, typed: RawTable, choices: dict[str, Choice]) -> frozenset[str]:
    """A column that starts empty takes later integers with no second profile, so its values are counted."""
    blank = frozenset(name for name, choice in choices.items() if choice.is_blank)
    if not (numeric := [load.engine.dialect.quote(name) for name in blank if choices[name].parser]):
        return blank
    counts = load.engine.row(f"select {', '.join(f'count({name}) as {name}' for name in numeric)} from {typed.rows}")
    return blank - {name for name, count in counts.items() if count}


def _in_memory(raw: RawTable, choices: dict[str, Choice]) -> RawTable | None:
    """Returns the rows in memory, if their reader can parse most columns."""
    types = {name: choice.bare for name, choice in choices.items() if choice.bare}
    others = [choice.parser for name, choice in choices.items() if choice.parser and name not in types]
    if not (raw.in_memory and len(others) < len(types) * _MOST_LEFT_TO_PARSE and parsers.JSON not in others):
        return None
    if not (held := raw.in_memory(types)):
        return None
    untyped = {name: kind for name, kind in raw.untyped.items() if name not in types}
    return replace(raw, rows=held.rows, types=held.types, untyped=untyped, with_doubles=None, costly=False)


def _with_json_typed(load: Load, raw: RawTable, parsed: str, as_json: list[str]) -> str:
    names = [name for name in raw.types if name != FILE]
    values = {name: typed_json(load, parsed, name) for name in as_json}
    types = load.table(parsed).types if load.scans.of(parsed) else {}
    rows = load.select(parsed, types, load.as_they_are(names) | values)
    if not (values and raw.costly and any(t.nested for name, t in load.table(rows).types.items() if name in values)):
        return rows
    typed = keep(load, [f"select * from {rows} t"], raw.row_bytes)
    release(load, [parsed])
    return typed
