"""Parsing a table once, into a stored table with a type for every column."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace

from skewcheck.engine.base import EngineError
from skewcheck.engine.types import NUMBER
from skewcheck.sources.direct import Direct
from skewcheck.sources.raw import FILE, SAMPLE_ROWS, Load, RawTable
from skewcheck.sources.types import parsers
from skewcheck.sources.types.json_objects import typed_json
from skewcheck.sources.types.profile import Choice, Profiler, is_missing

_MISFITS = "_sc_misfits"
# How many columns may be left for each query to type, for each that the reader types.
_MOST_RESPELT = 0.5


def infer_types(load: Load, raw: RawTable) -> RawTable:
    """The first rows suggest the types; a column with a cell that does not fit is surveyed whole and read again."""
    engine = load.engine
    profiler = Profiler(load, {name: kind for name, kind in raw.untyped.items() if kind != "json"}, {})
    if profiler.kinds:
        head = engine.store(f"select * from {raw.rows} t limit {SAMPLE_ROWS}", "head")
        profiler.add(head, list(profiler.kinds))
        engine.drop(head)
    held = _held(raw, profiler.choices())
    raw, whole = held or raw, set[str]()
    while True:
        choices = profiler.choices()
        doubts = {name: f"in {load.source.location}, {c.doubt}." for name, c in choices.items() if c.doubt}
        if not (unsure := sorted(doubts.keys() - whole)):
            for name, doubt in doubts.items():
                if load.expected(name) and load.wants(name):
                    raise load.error(doubt)
                choices[name] = Choice()
            stored, unsure = _store(load, raw, choices, whole, engine.view if held else engine.store)
            if not unsure:
                break
            if not held:
                engine.drop(stored)
        profiler.add(raw.rows, unsure)
        whole.update(unsure)
    if raw.after_reading:
        raw.after_reading()
    for name in raw.spent:
        engine.drop(name)
    as_json = [name for name, kind in raw.untyped.items() if kind == "json"]
    as_json += [name for name, choice in choices.items() if choice.parser == parsers.JSON and choice.fits]
    typed = load.table(_with_json_typed(load, stored, [name for name in raw.types if name != FILE], as_json))
    respelt = [name for name in raw.untyped if name in choices and choices[name].parser]
    return replace(
        typed,
        direct=Direct(typed.rows, held.direct.frame.drop(respelt)) if held and held.direct else None,
        incidental=raw.incidental,
        partitions=raw.partitions,
        guessed=frozenset(
            n for n, kind in profiler.kinds.items() if kind in ("cell", "quoted") and not load.expected(n)
        ),
        codes=frozenset(name for name, choice in choices.items() if choice.is_code),
        blank=_blank(load, typed, choices),
        doubts={name: doubt for name, doubt in doubts.items() if load.wants(name)},
        missing_word=profiler.missing_word(choices),
    )


def _blank(load: Load, typed: RawTable, choices: dict[str, Choice]) -> frozenset[str]:
    """A column that starts empty takes later integers with no second survey, so its values are counted."""
    blank = frozenset(name for name, choice in choices.items() if choice.is_blank)
    if not (numeric := [load.engine.dialect.quote(name) for name in blank if choices[name].parser]):
        return blank
    counts = load.engine.row(f"select {', '.join(f'count({name}) as {name}' for name in numeric)} from {typed.rows}")
    return blank - {name for name, count in counts.items() if count}


def _held(raw: RawTable, choices: dict[str, Choice]) -> RawTable | None:
    """The rows in memory, if their reader can type most columns."""
    types = {name: choice.bare for name, choice in choices.items() if choice.bare}
    others = [choice.parser for name, choice in choices.items() if choice.parser and name not in types]
    if not (raw.held and len(others) < len(types) * _MOST_RESPELT and parsers.JSON not in others):
        return None
    if not (held := raw.held(types)):
        return None
    untyped = {name: kind for name, kind in raw.untyped.items() if name not in types}
    return replace(raw, rows=held.rows, types=held.types, direct=held.direct, untyped=untyped, with_doubles=None)


def _store(
    load: Load, raw: RawTable, choices: dict[str, Choice], whole: set[str], keep: Callable[[str, str], str]
) -> tuple[str, list[str]]:
    """The typed rows, named by `keep`, and the columns that have a cell which their choice does not fit."""
    choices = {name: choice for name, choice in choices.items() if name in raw.untyped}
    doubles = [name for name, choice in choices.items() if choice.bare == NUMBER]
    if raw.with_doubles and doubles and not whole:
        rest = {name: choice for name, choice in choices.items() if name not in doubles}
        # Should a value be no number, it is read as text below.
        with suppress(EngineError):
            return _store(load, replace(raw, rows=raw.with_doubles(doubles), with_doubles=None), rest, whole, keep)
    quote, names = load.engine.dialect.quote, [name for name in raw.types if name != FILE]
    inner, outer, misfits = [], [], ["''"]
    for n, name in enumerate(names):
        choice, text, value = choices.get(name), quote(name), f"_sc_{n}"
        if choice and choice.parser:
            rewritten = parsers.as_bare_number(load, text, choice.decimal) if choice.decimal else text
            missing = is_missing(load, text, raw.untyped[name])
            read = choice.parser.read(rewritten)
            inner.append(
                f"case when not ({missing}) then {read} end as {value}" if load.source.missing else f"{read} as {value}"
            )
            if not choice.fits:
                # The cells that do fit are still spelt as the comparison expects them.
                value = f"coalesce({parsers.number_as_text(value)}, case when not ({missing}) then {text} end)"
            elif name not in whole:
                # After empty cells alone, a word for missing may be text.
                is_value = f"{text} <> ''" if choice.is_blank else f"not ({missing})"
                misfits.append(f"case when {value} is null then case when {is_value} then '{n},' end end")
        else:
            value = _as_text(load, raw, name) if choice else text
            if choice and choice.is_blank and name not in whole:
                misfits.append(f"case when not ({is_missing(load, text, 'cell')}) then '{n},' end")
        outer.append(f"{value} as {text}")
    typed = f"select {', '.join(['*', *inner])} from {raw.rows} t"
    stored = keep(f"select {', '.join(outer)}, concat({', '.join(misfits)}) as {_MISFITS} from ({typed}) t", "source")
    if len(misfits) == 1:
        return stored, []
    found = f"select distinct unnest(string_split({_MISFITS}, ',')) as n from {stored} where {_MISFITS} <> ''"
    return stored, sorted(names[int(n)] for n in load.engine.fetch(found)["n"] if n)


def _as_text(load: Load, raw: RawTable, name: str) -> str:
    text, given = load.engine.dialect.quote(name), load.source.missing
    is_cell = raw.untyped[name] == "cell"
    if given is None:
        return f"nullif({text}, '\\N')" if is_cell else text
    text = f"coalesce({text}, '')" if is_cell else text
    return (
        f"case when {text} not in ({', '.join(map(load.engine.dialect.string, given))}) then {text} end"
        if given
        else text
    )


def _with_json_typed(load: Load, stored: str, names: list[str], as_json: list[str]) -> str:
    quote = load.engine.dialect.quote
    if not as_json:
        return f"(select {load.engine.dialect.names(names)} from {stored})"
    values = {name: typed_json(load, stored, name) for name in as_json}
    columns = ", ".join(f"{values.get(name, quote(name))} as {quote(name)}" for name in names)
    query = f"select {columns} from {stored}"
    if not any(type_.nested for name, type_ in load.engine.describe(query).items() if name in values):
        return f"({query})"
    typed = load.engine.store(query, "source")
    load.engine.drop(stored)
    return typed
