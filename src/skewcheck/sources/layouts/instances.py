"""Instances that are JSON objects, JSON arrays or CSV lines, as columns."""

import io
from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np
import polars as pl

from skewcheck.engine.base import EngineError
from skewcheck.engine.types import JSON, NUMBER, TEXT, list_of, struct_of
from skewcheck.sources.layouts.reshape import BAD, Column, are_usable, count_bad_records, reshaped, value_named
from skewcheck.sources.raw import Load, RawTable, folded
from skewcheck.sources.readers.holding import PARSED, keep, keep_spread
from skewcheck.sources.types.json_objects import (
    as_json_text,
    is_array,
    is_nested,
    is_object,
    keys_in,
    kinds_of,
    reading_types,
    signs_in,
    signs_in_objects,
)

# One instance as text, whether that is a line of CSV, and the names that the log gives to an array's values.
INSTANCE, IS_CSV, NAMES = "_sc_instance", "_sc_is_csv", "_sc_names"
TEXTS = list_of(TEXT)
_OBJECT, _CELLS, _KEYS = "_sc_object", "_sc_cells", "_sc_keys"
# Each may hold thousands of instances.
_FIRST_RECORDS, _FIRST_INSTANCES = 50, 100
_LONG_PAYLOAD_BYTES = 10_000
_QUOTED_CELL = ',((?:"[^"]*")+|[^,]*)'
# SageMaker's own algorithms wrap each instance's values in an object.
_WRAPPED = (
    r'^\s*\{\s*(?:"configuration"\s*:\s*\{[^{}]*\}\s*,\s*)?(?:"data"\s*:\s*\{\s*)?'
    r'"features"\s*:\s*(?:\{\s*"values"\s*:\s*)?(\[[^\[\]]*\])\s*\}[\s}]*$'
)


class _NoNumberError(EngineError):
    """A cell that was taken for a number is not one."""


def no_names(load: Load) -> str:
    return load.engine.dialect.from_json("null::string", TEXTS)


def spread_instances(
    load: Load,
    raw: RawTable,
    split: Callable[[str], str],
    used: Collection[str],
    inputs: Sequence[str],
    facts: Mapping[str, Column] | None = None,
    explain: Callable[[str], str | None] | None = None,
) -> RawTable:
    """Returns the table with a row for each instance and a column for each feature.

    `split` adds `INSTANCE`, `IS_CSV`, `NAMES`, `BAD` and what `facts` read to rows like the table's. `explain` says
    what is wrong with those of its rows that are bad, if it can.
    """
    engine, dialect, raw = load.engine, load.engine.dialect, _in_short_runs(load, raw, used)
    kept = [dialect.quote(name) for name in raw.types if name not in used]
    kept += [f"{column.sql} as _sc_fact{n}" for n, column in enumerate((facts or {}).values())]
    facts = {name: replace(column, sql=f"_sc_fact{n}") for n, (name, column) in enumerate((facts or {}).items())}
    first = _with_cells(load, split(f"(select * from {raw.rows} t limit {_FIRST_RECORDS})"), inputs)
    in_first = f"select {_OBJECT}, _sc_line, _sc_named, {IS_CSV} from {first} t order by 4 limit {_FIRST_INSTANCES}"
    first = engine.store(in_first, "first")
    signs = signs_in_objects(load, first, _OBJECT)
    arrays = f"(select * from {first} where not {IS_CSV})"
    in_arrays = signs_in(load, arrays, "_sc_named", dialect.from_json("_sc_line", list_of(JSON)))
    seen = engine.row(f"select bool_and({IS_CSV}) as is_csv, max(length(_sc_line)) as longest from {first}")
    engine.drop(first)
    if engine.name == "duckdb" and (signs or (seen["is_csv"] and inputs)):
        # Once apart, each value takes 16 bytes besides its text.
        row_bytes = (seen["longest"] or 0) + 16 * len(signs or inputs)
        uniform = _Uniform(load, _with_cells(load, split(raw.rows), inputs), kept, row_bytes)
        with suppress(EngineError):
            stored, features = uniform.objects(signs) if signs else uniform.lines(inputs)
            flat = reshaped(load, raw, stored, used, features, facts)
            return replace(flat, temporary=(*raw.temporary, stored), row_bytes=row_bytes)

    instances = f"select {', '.join([*kept, INSTANCE, IS_CSV, NAMES, BAD])} from {split(raw.rows)} t"
    instances = (engine.store if engine.in_process else engine.view)(instances, "instances")
    keys, names, bare, has_bad = _profile_instances(load, raw, split, instances, inputs, explain)
    good = _with_cells(load, instances, inputs)
    if has_bad:
        good = f"(select * from {_with_bad_marked(load, instances, inputs)} t where not {BAD})"
    kinds, features, fields = kinds_of(signs, keys), dict[str, Column](), "null"
    for key, kind in kinds.items():
        value = dialect.field("_sc_fields", key)
        features[key] = Column(dialect.json_text(value) if kind == "json" else value, untyped=kind)
    if kinds:
        fields = dialect.from_json(_OBJECT, struct_of(reading_types(kinds)))
    for place, (name, kind) in enumerate(kinds_of(in_arrays, [*bare, *names]).items()):
        cell = value_named(load, "_sc_named", _CELLS, name, place) if names else dialect.item(_CELLS, str(place))
        if name in features:
            in_object = dialect.from_json(features[name].sql, TEXT) if kinds[name] == "json" else features[name].sql
            cell = f"coalesce({in_object}, {cell})"
        features[name] = Column(cell, untyped="quoted" if kind == "json" or name in features else kind)
    if facts and not features:
        raise load.error(f"{load.source.location} has no instance that was scored.")
    flat = reshaped(load, raw, f"(select *, {fields} as _sc_fields from {good} t)", used, features, facts)
    return replace(flat, temporary=(*raw.temporary, instances) if engine.in_process else ())


def _in_short_runs(load: Load, raw: RawTable, used: Collection[str]) -> RawTable:
    """Returns the table, copied in small batches if its payloads are long: DuckDB would parse 2,048 at once."""
    size = sum(load.widths.get(folded(name), 0) for name in used if not raw.types[name].nested)
    if size < _LONG_PAYLOAD_BYTES or raw.temporary or not load.engine.in_process:
        return raw
    with load.engine.keeping_order():
        rows = keep(load, [f"select * from {raw.rows} t"], size * PARSED)
    return replace(raw, rows=rows, temporary=(*raw.temporary, rows))


@dataclass(frozen=True)
class _Uniform:
    """Holds instances that are all like the first, in one pass. Each method fails with `EngineError` on any other."""

    load: Load
    rows: str
    kept: list[str]
    row_bytes: int

    def objects(self, signs: dict[str, set[str]]) -> tuple[str, dict[str, Column]]:
        load = self.load
        load.check_names(signs, f"the JSON of {load.source.location}")
        dialect, kinds = load.engine.dialect, kinds_of(signs, signs)
        doubles = [
            key
            for key, found in signs.items()
            if "." in found and found <= set(".-0123456789") and load.expected(key) in (None, NUMBER)
        ]
        types = reading_types(kinds, [] if load.source.missing else doubles)
        fields = f"cast({INSTANCE}::json as {load.duckdb.dialect.type_name(struct_of(types))}) as _sc_fields"
        names = [f"_sc_f{n}" for n in range(len(types))]
        each = ", ".join(
            f"{dialect.field('_sc_fields', key)}{'::string' * (type_ == JSON)} as {name}"
            for name, (key, type_) in zip(names, types.items(), strict=True)
        )

        def query(rows: str) -> str:
            return f"select * exclude ({INSTANCE}, _sc_fields), {each} from (select *, {fields} from {rows})"

        def work(batch: pl.DataFrame) -> pl.DataFrame:
            # Text that is not declared JSON would be parsed twice: once to see that it is.
            declared = batch.with_columns(pl.col(INSTANCE).ext.to(pl.Extension("arrow.json", pl.String)))
            found = load.engine.evaluate(declared, f"select * exclude ({INSTANCE}), {fields} from frame")
            values = found.drop_in_place("_sc_fields").struct.rename_fields(names).struct.unnest()
            return pl.DataFrame([*found, *values])

        stored = self._hold(f"{_OBJECT} is null and {INSTANCE} is not null", query, work)
        return stored, {
            key: Column(f"_sc_f{n}", NUMBER) if type_ == NUMBER else Column(f"_sc_f{n}", untyped=kinds[key])
            for n, (key, type_) in enumerate(types.items())
        }

    def lines(self, inputs: Sequence[str]) -> tuple[str, dict[str, Column]]:
        """Lines of CSV with no header and no quotes. What the other side stores as floats is parsed at once."""
        load = self.load
        doubles = [n for n in inputs if load.expected(n) == NUMBER and folded(load.final_name(n)) not in load.guessed]
        if doubles and not load.source.missing:
            with suppress(_NoNumberError):
                return self._lines(inputs, doubles)
        return self._lines(inputs, [])

    def _lines(self, inputs: Sequence[str], doubles: Collection[str]) -> tuple[str, dict[str, Column]]:
        columns = {
            name: Column(f"_sc_f{n}", NUMBER) if name in doubles else Column(f"_sc_f{n}", untyped="quoted")
            for n, name in enumerate(inputs)
        }
        schema = {f"_sc_f{n}": pl.Float64() if name in doubles else pl.String() for n, name in enumerate(inputs)}
        each = ", ".join(
            f"nullif({_CELLS}[{n + 1}], ''){'::double' * (name in doubles)} as _sc_f{n}"
            for n, name in enumerate(inputs)
        )

        def query(rows: str) -> str:
            cells = f"(select *, split({INSTANCE}, ',') as {_CELLS} from {rows})"
            fits = f"if(len({_CELLS}) = {len(inputs)}, true, error('unlike'))"
            return f"select * exclude ({INSTANCE}, {_CELLS}), {each} from {cells} where {fits}"

        def work(batch: pl.DataFrame) -> pl.DataFrame:
            lines, buffer = batch.drop_in_place(INSTANCE), io.BytesIO()
            lines.to_frame().write_csv(buffer, quote_style="never")
            text = buffer.getvalue()
            # Polars pads a short line and drops a carriage return, but refuses a long line.
            commas = np.count_nonzero(np.frombuffer(text, np.uint8) == ord(","))
            if commas != len(lines) * (len(inputs) - 1) or b"\r" in text:
                raise EngineError("A line has another width.")
            try:
                cells = pl.read_csv(
                    text, has_header=False, skip_lines=1, quote_char=None, schema=schema, raise_if_empty=False
                )
            except pl.exceptions.PolarsError:
                raise (_NoNumberError if doubles else EngineError)("A line does not fit.") from None
            return pl.DataFrame([*batch, *cells])

        is_other = f"""not {IS_CSV} or {NAMES} is not null or contains({INSTANCE}, '"')"""
        return self._hold(is_other, query, work), columns

    def _hold(self, is_other: str, query: Callable[[str], str], work: Callable[[pl.DataFrame], pl.DataFrame]) -> str:
        instance = f"if({BAD} or {is_other}, error('unlike'), {INSTANCE}) as {INSTANCE}"
        packed = self.load.table(f"(select {', '.join([*self.kept, instance])} from {self.rows})")
        return keep_spread(self.load, packed, query, work, self.row_bytes)


def _profile_instances(
    load: Load,
    raw: RawTable,
    split: Callable[[str], str],
    instances: str,
    inputs: Sequence[str],
    explain: Callable[[str], str | None] | None,
) -> tuple[list[str], list[str], Sequence[str], bool]:
    """The objects' keys, the names logged for arrays, the `inputs` if any needs them, and whether any is bad."""
    engine, dialect = load.engine, load.engine.dialect
    shapes = engine.store(
        f"select {dialect.nested_hash(_KEYS, TEXTS)} as form, first({_KEYS}) as keys, {NAMES} is null as bare, "
        f"_sc_width as width, {BAD} as bad, case when {BAD} then {raw.file} end as path, "
        f"count(*) as n from {_with_bad_marked(load, instances, inputs)} t group by 1, 3, 4, 5, 6",
        "json_keys",
    )
    found = engine.row(
        "select coalesce(sum(n) filter (where bad), 0) as bad, min(path) as path, max(width) filter (where bare) as "
        f"width, bool_or(width = {len(inputs)}) filter (where bare) as fits, "
        f"bool_or(not ({are_usable(load, 'keys')})) filter (where not bad) as twice from {shapes}"
    )
    if found["width"] and not found["fits"]:
        raise load.error(
            f"{load.source.location} has instances of {found['width']} values with no names, and `inputs` under "
            f"`layout` names {len(inputs)}. List the model's inputs there, in order."
        )
    problem = "has a payload that is absent, cut short, or not of the form or width of the others"
    if explain and load.bad_rows + found["bad"] > load.source.max_bad_rows:
        problem = explain(f"(select * from {_with_bad_marked(load, split(raw.rows), inputs)} t where {BAD})") or problem
    count_bad_records(
        load, raw, lambda rows: _with_bad_marked(load, split(rows), inputs), found["bad"], found["path"], problem
    )
    if found["twice"]:
        raise load.error(f"a payload of {load.source.location} has a feature twice, or one with no name.")
    keys, names = (keys_in(load, f"{shapes} where not bad and width is {what}") for what in ("null", "not null"))
    engine.drop(shapes)
    return keys, names, inputs if found["fits"] else [], bool(found["bad"])


def _with_bad_marked(load: Load, rows: str, inputs: Sequence[str]) -> str:
    """Returns the split rows with `_KEYS` or `_sc_width`, and `BAD` also where an instance cannot be read."""
    dialect = load.engine.dialect
    # Counting the cells costs far less than splitting them.
    width = f"""case
        when {IS_CSV} and contains(_sc_line, '"') then {dialect.length(_quoted_cells(load))}
        when {IS_CSV} then length(_sc_line) - length(replace(_sc_line, ',', '')) + 1
        when {is_array(load, "_sc_line")} then {dialect.json_length("_sc_line")} end"""
    fits = f"_sc_width = {dialect.length('_sc_named')}"
    keys = f"case when {_OBJECT} is null then {NAMES} else {dialect.json_keys(_OBJECT)} end"
    added = f"{keys} as {_KEYS}, {width} as _sc_width, {BAD} as _sc_was_bad"
    keyed = f"(select *, {added} from {_with_cells(load, rows, inputs)} t)"
    is_read = f"coalesce({fits}, {_OBJECT} is not null and {_KEYS} is not null)"
    is_bad = f"_sc_was_bad or {INSTANCE} is not null and not {is_read}"
    return f"(select * except ({BAD}), {is_bad} as {BAD} from {keyed} t)"


def _quoted_cells(load: Load) -> str:
    return f"regexp_extract_all(',' || _sc_line, {load.engine.dialect.string(_QUOTED_CELL)}, 1)"


def _with_cells(load: Load, rows: str, inputs: Sequence[str]) -> str:
    """Adds `_OBJECT`, or else `_CELLS` and their names `_sc_named`."""
    dialect, string = load.engine.dialect, load.engine.dialect.string
    text, named = INSTANCE, NAMES
    if inputs:
        bare = f"regexp_extract({INSTANCE}, {string(_WRAPPED)}, 1)"
        forms = f"when {dialect.matches(INSTANCE, _WRAPPED)} then {bare}"
        if len(inputs) == 1:
            # A model of one input is sent its values with no array around each.
            is_text = f"{dialect.parse_number(INSTANCE)} is null"
            value = f"if({is_text}, {as_json_text(dialect.make_list([INSTANCE]))}, '[' || {INSTANCE} || ']')"
            forms += f" when not ({IS_CSV} or {is_nested(load, INSTANCE)}) then {value}"
        text = f"case {forms} else {INSTANCE} end"
        named = f"coalesce({NAMES}, {dialect.make_list(map(string, inputs))})"

    def unquoted(cell: str) -> str:
        inside = f"""replace(substr({cell}, 2, length({cell}) - 2), '""', '"')"""
        return f"""case when {cell} like '"%' then {inside} else nullif({cell}, '') end"""

    plain, quoted = "split(_sc_line, ',')", _quoted_cells(load)
    cells = f"""case
        when {IS_CSV} and contains(_sc_line, '"') then {dialect.transform(quoted, unquoted)}
        when {IS_CSV} and contains(',' || _sc_line || ',', ',,')
            then {dialect.transform(plain, lambda cell: f"nullif({cell}, '')")}
        when {IS_CSV} then {plain}
        when {is_array(load, "_sc_line")} then {dialect.from_json("_sc_line", TEXTS)} end"""
    objects = f"case when not {IS_CSV} and {is_object(load, '_sc_line')} then _sc_line end"
    return (
        f"(select *, {objects} as {_OBJECT}, {cells} as {_CELLS}, {named} as _sc_named "
        f"from (select *, {text} as _sc_line from {rows} t) t)"
    )
