"""Choosing a parser for each untyped column, from its cells and the other side's type."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import polars as pl

from skewcheck.engine.types import BOOLEAN, DataType
from skewcheck.sources.raw import Load, Untyped, folded, in_groups
from skewcheck.sources.types import parsers
from skewcheck.sources.types.parsers import Parser

_NUMERIC = ("integer", "number", "decimal", "duration")
_TIMES = ("date", "local_time", "instant", "time")
_DAY_ORDERS = (parsers.DAY_FIRST, parsers.MONTH_FIRST)
_NUMBER_PARSERS = (parsers.INTEGER, parsers.NUMBER, parsers.PLAIN_NUMBER)
_STACKED_COLUMNS = 2000

# A parser, and the decimal sign where numbers have to be rewritten before it reads them.
Reading = tuple[Parser, str | None]


@dataclass(frozen=True)
class ColumnProfile:
    """How many of a column's distinct cells have each property."""

    # Those that are not missing.
    cells: int
    nulls: int
    # The words for a missing value that it holds.
    words: list[str]
    with_digits: int
    # Such as 007, which a number would change.
    codes: int
    with_units: int
    # Numbers that can only have a decimal point, only a decimal comma, or either, as 1,234 can.
    points: int
    commas: int
    either: int
    # Dates that differ with the day or the month first.
    two_days: int
    fitting: dict[Reading, int]


@dataclass(frozen=True)
class Choice:
    # None where the column is text.
    parser: Parser | None = None
    # The decimal sign, where numbers have to be rewritten before they are read.
    decimal: str | None = None
    # False where some cells fit no type. The column stays text, so that they can be told from missing values.
    fits: bool = True
    is_code: bool = False
    # Whether no cell suggests a type: each is empty, or a word such as NA.
    is_blank: bool = False
    # The ambiguity that more cells or a setting must resolve, if there is one.
    doubt: str | None = None
    # The type that a file's reader may parse it as by itself, which is faster.
    bare: DataType | None = None


class Profiler:
    """Profiles one source's columns together, so that one's 13/02/2026 or 0,5 decides another's 01/02/2026 or 1,234."""

    def __init__(self, load: Load, kinds: dict[str, Untyped]) -> None:
        self.load, self.kinds = load, kinds
        self._profiles: dict[str, ColumnProfile] = {}

    def add(self, rows: str | pl.DataFrame, names: Sequence[str]) -> None:
        """Profiles these columns of `rows`, in place of what was known of them."""
        engine = self.load.engine
        groups: dict[tuple[Untyped, tuple[Reading, ...]], list[str]] = {}
        for name in names:
            groups.setdefault((self.kinds[name], self._readings(name)), []).append(name)
        # In memory the cells are stacked, so the number of columns does not lengthen the query.
        split = in_groups if isinstance(rows, str) else partial(in_groups, size=_STACKED_COLUMNS)
        parts = [(*key, part) for key, alike in groups.items() for part in split(alike)]

        def count(part: tuple[Untyped, tuple[Reading, ...], Sequence[str]]) -> pl.DataFrame:
            kind, readings, group = part
            if isinstance(rows, str):
                return engine.fetch(self._query(self._unpivoted(rows, group), kind, readings))
            cells = pl.concat([rows[name] for name in group], rechunk=True).to_frame("cell")
            cells = cells.with_columns(n=pl.int_range(pl.len()) // max(rows.height, 1))
            return engine.evaluate(cells, self._query("frame", kind, readings))

        # A query of all rows is spread over the cores by the engine, and may need all of its memory.
        counts = map(count, parts) if isinstance(rows, str) else engine.each(count, parts)
        for (_, readings, group), found in zip(parts, counts, strict=True):
            for row in found.iter_rows(named=True):
                name, words = group[row.pop("n")], row.pop("words") or []
                fitting = {reading: row.pop(f"fitting{n}") for n, reading in enumerate(readings)}
                self._profiles[name] = ColumnProfile(words=words, fitting=fitting, **row)

    def _unpivoted(self, rows: str, names: Sequence[str]) -> str:
        columns = {f"c{n}": self.load.engine.dialect.quote(name) for n, name in enumerate(names)}
        selected = ", ".join(f"{column} as {alias}" for alias, column in columns.items())
        cells = f"(select {selected} from {rows} t) unpivot include nulls (cell for alias in ({', '.join(columns)}))"
        return f"(select cast(substr(alias, 2) as integer) as n, cell from {cells})"

    def _query(self, cells: str, kind: Untyped, readings: tuple[Reading, ...]) -> str:
        """`cells` has each `cell` with the number `n` of its column. One that columns share is looked at once."""
        dialect = self.load.engine.dialect
        matches, missing = dialect.matches, is_missing(self.load, "x", kind)
        # Long decimals all read alike, so ten of them stand for the rest.
        is_long = matches("cell", r"^-?(0|[1-9]\d*)\.\d{4,}$")
        cell = "cell" if (parsers.SERIAL_DATE, None) in readings else f"if({is_long}, '0.062' || right(cell, 1), cell)"
        distinct = f"select x, array_agg(n) as ns from (select distinct n, {cell} as x from {cells}) group by x"
        values = f"select ns, x, case when not ({missing}) then x end as v from ({distinct})"
        forms = {None: "v", ".": "v_point", ",": "v_comma"}
        rewritten = ", ".join(f"{parsers.as_bare_number(dialect, 'v', sign)} as {forms[sign]}" for sign in ".,")
        point, comma = (matches("v", parsers.number_pattern(sign)) for sign in ".,")
        conditions = {
            "cells": "v is not null",
            "nulls": "x is null",
            "with_digits": matches("v", r"\d"),
            "codes": matches("v", r"^(0|\+)\d+$"),
            "with_units": matches("v", parsers.WITH_UNIT),
            "points": f"{point} and not {comma}",
            "commas": f"{comma} and not {point}",
            "either": f"{comma} and {point} and contains(v, ',')",
            "two_days": " <> ".join(order.read(dialect, "v") for order in _DAY_ORDERS),
        }
        # Patterns take longer to compile than to run on the first rows, so those that decide nothing are left out.
        if kind != "cell":
            conditions |= dict.fromkeys(("with_units", "points", "commas", "either"), "false")
        if (parsers.DAY_FIRST, None) not in readings:
            conditions["two_days"] = "false"
        for n, (parser, sign) in enumerate(readings):
            conditions[f"fitting{n}"] = f"({parser.read(dialect, forms[sign])}) is not null"
        tests = ", ".join(f"{condition} as {name}" for name, condition in conditions.items())
        word = f"case when {missing} and trim(x) <> '' then x end as word"
        values = f"select *, {rewritten} from ({values})" if kind == "cell" else values
        tested = f"select {word}, {tests}, {dialect.unnest({'n': 'ns'})} from ({values})"
        counts = ", ".join(f"count(case when {name} then 1 end) as {name}" for name in conditions)
        return (
            f"select n, array_agg(word) filter (where word is not null) as words, {counts} from ({tested}) group by n"
        )

    def _readings(self, name: str) -> tuple[Reading, ...]:
        """Only the cells of CSV may have grouped digits or a decimal comma."""
        signs = (None, ".", ",") if self.kinds[name] == "cell" else (None,)
        return tuple((p, sign) for p in self._candidates(name) for sign in (signs if p in _NUMBER_PARSERS else [None]))

    def _candidates(self, name: str) -> tuple[Parser, ...]:
        """Returns the parsers to try. Of those that read as many cells, the first is chosen."""
        load, kind, expected = self.load, self.kinds[name], self.load.expected(name)
        like = expected.kind if expected else None
        iso = (parsers.DATE, parsers.LOCAL_TIME, parsers.instant(load.source.timezone))
        written: tuple[Parser, ...] = ()
        if kind == "cell" or like in _TIMES:
            written = (*_DAY_ORDERS, parsers.NAMED_MONTH, parsers.YEAR_FIRST)
        if load.source.date_format:
            written = (parsers.formatted_time(load.source.date_format),)
        if like == "duration":
            return parsers.NUMBER, parsers.DURATION
        if like == "decimal":
            return parsers.INTEGER, parsers.NUMBER, parsers.TRUE_OR_FALSE
        if like == "number":
            is_guess = folded(load.final_name(name)) in load.guessed
            return parsers.PLAIN_NUMBER if is_guess else parsers.NUMBER, parsers.TRUE_OR_FALSE
        if like == "integer" or kind == "number":
            return parsers.INTEGER, parsers.PLAIN_NUMBER, parsers.TRUE_OR_FALSE
        if like == "boolean":
            return parsers.BOOLEAN, parsers.INTEGER
        if like in _TIMES:
            serial = [parsers.SERIAL_DATE] if kind == "cell" and like != "time" else []
            return *iso, *written, *serial, parsers.COMPACT_DATE, parsers.INTEGER, parsers.PLAIN_NUMBER
        if like in ("list", "map", "struct"):
            return (parsers.JSON,)
        if like:
            return ()
        guesses = () if kind == "string" else (parsers.INTEGER, parsers.PLAIN_NUMBER, parsers.TRUE_OR_FALSE)
        return *guesses, *iso, *written

    def choices(self) -> dict[str, Choice]:
        decimal, order = self._decimal(), self._day_order()
        return {name: self._choose(name, decimal, order) for name in self.kinds}

    def _choose(self, name: str, decimal: str | None, order: Parser | None) -> Choice:
        profile, expected, candidates = self._profiles.get(name), self.load.expected(name), self._candidates(name)
        if not candidates or not profile:
            return Choice(candidates[0] if candidates else None)
        is_cell = self.kinds[name] == "cell"
        if is_cell and not (expected or profile.cells):
            has_words = any(word != "\\N" for word in profile.words) and self.load.source.missing is None
            return Choice(None if has_words else candidates[0], is_blank=True)
        options = [
            (parser, sign)
            for parser in candidates
            # With decimal commas 1.234 is over a thousand, so it is never read as it stands.
            for sign in ([","] if decimal == "," and (parser, ",") in profile.fitting else [None, decimal or "."])
            if (parser, sign) in profile.fitting and not (order and parser in _DAY_ORDERS and parser != order)
        ]
        parser, sign = max(options, key=profile.fitting.__getitem__)
        fitting = profile.fitting[parser, sign]
        fits = fitting == profile.cells
        may_be_numeric = not expected or expected.kind in _NUMERIC
        if is_cell and may_be_numeric and not fitting and profile.with_units > profile.cells / 2:
            return Choice(
                doubt=f"the numbers in {name} carry a unit, which may change their scale. Save them without it"
            )
        # A dash among numbers stands for one; 2.0.1 among them shows that 1.10 is text too.
        has_placeholders = is_cell and fitting > profile.cells / 2 and fitting >= profile.with_digits
        if not expected and (profile.codes or not (fits or has_placeholders)):
            return Choice(is_code=bool(profile.codes))
        doubt = None
        if parser in _DAY_ORDERS and not order and profile.two_days:
            doubt = (
                f"the dates in {name} may have the day or the month first. Set `date_format` to %d/%m/%Y or %m/%d/%Y"
            )
        elif sign and not decimal and profile.either and not (expected and expected.kind == "integer"):
            doubt = f"the comma in {name} may mark decimals or thousands. Set `decimal` to ',' or '.'"
        is_bare = fits and not sign and self._is_bare(name, parser)
        return Choice(parser, sign, fits, bool(profile.codes), doubt=doubt, bare=parser.type if is_bare else None)

    def _is_bare(self, name: str, parser: Parser) -> bool:
        """Whether a file's reader would give the values that the parser does."""
        kind, profile = self.kinds[name], self._profiles[name]
        if kind not in ("cell", "number") or not profile.cells or profile.words or self.load.source.missing:
            return False
        if parser == parsers.PLAIN_NUMBER:
            # Without fractions it may yet turn out to hold codes or long ids.
            return kind == "number" or bool(profile.points)
        return parser in _NUMBER_PARSERS or parser.type == BOOLEAN

    def _decimal(self) -> str | None:
        if self.load.source.decimal:
            return self.load.source.decimal
        numeric = [p for name, p in self._profiles.items() if self.kinds[name] == "cell" and self._may_be_numeric(name)]
        # A file with both signs has no decimal commas of its writer's: the commas are in the values.
        if any(profile.points for profile in numeric):
            return "."
        return "," if any(profile.commas for profile in numeric) else None

    def _may_be_numeric(self, name: str) -> bool:
        if expected := self.load.expected(name):
            return expected.kind in _NUMERIC
        profile = self._profiles[name]
        return any(profile.fitting[parsers.PLAIN_NUMBER, sign] == profile.cells for sign in ".,")

    def _day_order(self) -> Parser | None:
        leads = set()
        for profile in self._profiles.values():
            days, months = (profile.fitting.get((order, None), 0) for order in _DAY_ORDERS)
            if days != months and max(days, months) > profile.cells / 2:
                leads.add(parsers.DAY_FIRST if days > months else parsers.MONTH_FIRST)
        return leads.pop() if len(leads) == 1 else None

    def missing_word(self, choices: dict[str, Choice]) -> str | None:
        """Returns the one word that stands for missing among the numbers, if no cell is left empty instead."""
        profiles = {name: profile for name, profile in self._profiles.items() if self.kinds[name] == "cell"}
        words = {word for name, profile in profiles.items() if choices[name].parser for word in profile.words}
        if self.load.source.missing is None and len(words) == 1 and not any(p.nulls for p in profiles.values()):
            return words.pop()
        return None


def is_missing(load: Load, text: str, kind: Untyped) -> str:
    """Returns SQL for whether text in a column of another type stands for a missing value."""
    dialect, given = load.engine.dialect, load.source.missing
    if given is not None:
        return f"{text} in ({', '.join(map(dialect.string, ['', *given]))})"
    return parsers.is_missing_word(dialect, text) if kind == "cell" else f"{text} is null"
