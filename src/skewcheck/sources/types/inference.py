"""Giving every column of a raw table a type, and parsing its text once."""

from contextlib import suppress
from dataclasses import replace

from skewcheck.engine.base import EngineError
from skewcheck.engine.types import NUMBER
from skewcheck.sources.raw import FILE, SAMPLE_ROWS, Load, RawTable
from skewcheck.sources.types import parsers
from skewcheck.sources.types.json_objects import typed_json
from skewcheck.sources.types.profile import Choice, Profiler, is_missing

_MISFITS = "_sc_misfits"
# How many columns may be left for each query to parse, for each that the reader parses.
_MOST_LEFT_TO_PARSE = 0.5


def infer_types(load: Load, raw: RawTable) -> RawTable:
    """Returns the table with no untyped column.

    The first rows suggest the types. A column with a cell that does not fit is profiled whole and read again.
    """
    engine = load.engine
    profiler = Profiler(load, {name: kind for name, kind in raw.untyped.items() if kind != "json"})
    if profiler.kinds:
        first = f"select {engine.dialect.names(profiler.kinds)} from {raw.rows} t limit {SAMPLE_ROWS}"
        profiler.add(head := engine.store(first, "head"), list(profiler.kinds))
        engine.drop(head)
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
            parsed, unsure = _parsed(load, raw, choices, whole)
            if not unsure:
                break
            if raw.costly:
                engine.drop(parsed)
        profiler.add(raw.rows, unsure)
        whole.update(unsure)
    if raw.after_reading:
        raw.after_reading()
    for name in raw.temporary if raw.costly else ():
        engine.drop(name)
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


def _parsed(load: Load, raw: RawTable, choices: dict[str, Choice], whole: set[str]) -> tuple[str, list[str]]:
    """Returns the name of the parsed rows, and the columns that have a cell which their choice does not fit."""
    engine, dialect = load.engine, load.engine.dialect
    choices = {name: choice for name, choice in choices.items() if name in raw.untyped}
    doubles = [name for name, choice in choices.items() if choice.bare == NUMBER]
    if raw.with_doubles and doubles and not whole:
        rest = {name: choice for name, choice in choices.items() if name not in doubles}
        # Should a value be no number, it is read as text below.
        with suppress(EngineError):
            return _parsed(load, replace(raw, rows=raw.with_doubles(doubles), with_doubles=None), rest, whole)
    names = [name for name in raw.types if name != FILE]
    inner, outer, misfits = ["*"], [], ["''"]
    for n, name in enumerate(names):
        choice, text, value = choices.get(name), dialect.quote(name), f"_sc_{n}"
        if choice and choice.parser:
            rewritten = parsers.as_bare_number(dialect, text, choice.decimal) if choice.decimal else text
            missing, read = is_missing(load, text, raw.untyped[name]), choice.parser.read(dialect, rewritten)
            inner.append(f"{f'case when not ({missing}) then {read} end' if load.source.missing else read} as {value}")
            if not choice.fits:
                # The cells that do fit are rewritten in the form that the comparison reads.
                fitting = parsers.as_text(dialect, value, choice.parser.type)
                value = f"case when {value} is not null then {fitting} when not ({missing}) then {text} end"
            elif name not in whole:
                # After empty cells alone, a word for missing may be text.
                is_value = f"{text} <> ''" if choice.is_blank else f"not ({missing})"
                misfits.append(f"case when {value} is null then case when {is_value} then '{n}' end end")
        else:
            value = _without_missing(load, raw, name) if choice else text
            if choice and choice.is_blank and name not in whole:
                misfits.append(f"case when not ({is_missing(load, text, 'cell')}) then '{n}' end")
        outer.append(f"{value} as {text}")
    outer.append(f"concat_ws(',', {', '.join(misfits)}) as {_MISFITS}")
    query = f"select {', '.join(outer)} from (select {', '.join(inner)} from {raw.rows} t) t"
    parsed = (engine.store if raw.costly else engine.view)(query, "source")
    if len(misfits) == 1:
        return parsed, []
    each = dialect.unnest({"n": f"split({_MISFITS}, ',')"})
    found = engine.fetch(f"select distinct n from (select {each} from {parsed} where {_MISFITS} <> '') t")
    return parsed, sorted(names[int(n)] for n in found["n"] if n)


def _without_missing(load: Load, raw: RawTable, name: str) -> str:
    """Returns SQL for a column that stays text, with null for its missing values."""
    dialect, given, is_cell = load.engine.dialect, load.source.missing, raw.untyped[name] == "cell"
    text, null_mark = dialect.quote(name), dialect.string("\\N")
    if given is None:
        return f"nullif({text}, {null_mark})" if is_cell else text
    text = f"coalesce({text}, '')" if is_cell else text
    return f"case when {text} not in ({', '.join(map(dialect.string, given))}) then {text} end" if given else text


def _with_json_typed(load: Load, raw: RawTable, parsed: str, as_json: list[str]) -> str:
    engine, quote = load.engine, load.engine.dialect.quote
    values = {name: typed_json(load, parsed, name) for name in as_json}
    columns = (f"{values.get(name, quote(name))} as {quote(name)}" for name in raw.types if name != FILE)
    query = f"select {', '.join(columns)} from {parsed}"
    if not (values and raw.costly and any(t.nested for name, t in engine.describe(query).items() if name in values)):
        return f"({query})"
    typed = engine.store(query, "source")
    engine.drop(parsed)
    return typed
