"""Choosing how each untyped column is read, from its cells and the other side's type."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from skewcheck.engine.types import BOOLEAN, INTEGER, NUMBER, DataType
from skewcheck.sources.raw import Load, Untyped, folded
from skewcheck.sources.types import parsers
from skewcheck.sources.types.parsers import MISSING_WORDS, Parser

_NUMERIC = ("integer", "number", "decimal", "duration")
_TIMES = ("date", "local_time", "instant", "time")
_DAY_ORDERS = (parsers.DAY_FIRST, parsers.MONTH_FIRST)
_BARE: dict[Parser | None, DataType] = {
    parsers.INTEGER: INTEGER,
    parsers.NUMBER: NUMBER,
    parsers.TRUE_OR_FALSE: BOOLEAN,
    parsers.BOOLEAN: BOOLEAN,
}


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
    # Why it takes more cells to decide, if it does.
    doubt: str | None = None
    # The type that a reader may parse it as by itself, which is faster.
    bare: DataType | None = None


@dataclass(frozen=True)
class Profiler:
    """Of the same file, so that one column's 13/02/2026 or 0,5 settles another's 01/02/2026 or 1,234."""

    load: Load
    kinds: dict[str, Untyped]
    # For each column, how many of its distinct cells have each property.
    counts: dict[str, dict[str, Any]]

    def add(self, rows: str, names: Sequence[str]) -> None:
        groups: dict[tuple[Untyped, tuple[Parser, ...]], list[str]] = {}
        for name in names:
            groups.setdefault((self.kinds[name], self._candidates(name)), []).append(name)
        for (kind, candidates), group in groups.items():
            found = self.load.engine.fetch(self._query(rows, group, kind, candidates))
            self.counts.update({group[int(row["n"])]: row for row in found.iter_rows(named=True)})

    def _query(self, rows: str, names: list[str], kind: Untyped, candidates: tuple[Parser, ...]) -> str:
        load, string = self.load, self.load.engine.dialect.string
        columns = ", ".join(f'{load.engine.dialect.quote(name)} as "{n}"' for n, name in enumerate(names))
        cells = f"from (select {columns} from {rows} t) unpivot include nulls (cell for n in (columns(*)))"
        # Long decimals all read alike, so ten of them stand for the rest.
        alike = r"case when regexp_matches(cell, '^-?(0|[1-9]\d*)\.\d{4,}$') then '0.062' || cell[-1] else cell end"
        cells = f"select distinct n, {'cell' if parsers.SERIAL_DATE in candidates else alike} as x {cells}"
        missing = is_missing(load, "x", kind)
        forms = {"v": "v"} | {f"v{n}": parsers.as_bare_number(load, "v", sign) for n, sign in enumerate(".,")}
        point, comma = (f"regexp_matches(v, {string(parsers.number_pattern(sign))})" for sign in ".,")
        measures = {
            "cells": "count(v)",
            "nulls": "count_if(x is null)",
            "words": f"list(x) filter (where {missing} and trim(x) <> '')",
            "numerals": r"count_if(regexp_matches(v, '\d'))",
            "codes": r"count_if(regexp_matches(v, '^(0|\+)\d+$'))",
            "units": f"count_if(regexp_matches(v, {string(parsers.WITH_UNIT)}))",
            "points": f"count_if({point} and not {comma})",
            "commas": f"count_if({comma} and not {point})",
            "either": f"count_if({comma} and {point} and contains(v, ','))",
            "two_days": f"count_if({' <> '.join(order.read('v') for order in _DAY_ORDERS)})",
        }
        for n, parser in enumerate(candidates):
            for form, sign in zip(forms, (None, ".", ","), strict=True):
                if sign is None or (kind == "cell" and parser.name in ("integer", "number")):
                    measures[f"{n}{sign or ''}"] = f"count({parser.read(form)})"
        values = f"select n, x, case when not ({missing}) then x end as v from ({cells})"
        values = f"select n, x, {', '.join(f'{sql} as {form}' for form, sql in forms.items())} from ({values})"
        totals = ", ".join(
            f'{sql}{"" if name == "words" else "::bigint"} as "{name}"' for name, sql in measures.items()
        )
        return f"select n, {totals} from ({values}) group by n"

    def _candidates(self, name: str) -> tuple[Parser, ...]:
        load, kind, expected = self.load, self.kinds[name], self.load.expected(name)
        like = expected.kind if expected else None
        iso = (parsers.DATE, parsers.LOCAL_TIME, parsers.instant(load))
        written: tuple[Parser, ...] = ()
        if kind == "cell" or like in _TIMES:
            written = (*_DAY_ORDERS, parsers.NAMED_MONTH, parsers.YEAR_FIRST)
        if load.source.date_format:
            written = (parsers.formatted_time(load, load.source.date_format),)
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
        counts, expected = self.counts.get(name), self.load.expected(name)
        candidates = self._candidates(name)
        if not candidates or not counts:
            return Choice(candidates[0] if candidates else None)
        is_cell = self.kinds[name] == "cell"
        if is_cell and not (expected or counts["cells"]):
            has_words = any(word != "\\N" for word in counts["words"] or []) and self.load.source.missing is None
            return Choice(None if has_words else candidates[0], is_blank=True)
        options = [
            (fitting, Choice(parser, sign))
            for n, parser in enumerate(candidates)
            # With decimal commas 1.234 is over a thousand, so it is never read as it stands.
            for sign in ([","] if decimal == "," and f"{n}," in counts else [None, decimal or "."])
            if (fitting := counts.get(f"{n}{sign or ''}")) is not None
            and not (order and parser in _DAY_ORDERS and parser != order)
        ]
        fitting, best = max(options, key=lambda option: option[0])
        fits = fitting == counts["cells"]
        may_be_numeric = not expected or expected.kind in _NUMERIC
        if is_cell and may_be_numeric and not fitting and (counts["units"] or 0) > counts["cells"] / 2:
            return Choice(
                doubt=f"the numbers in {name} carry a unit, which may change their scale. Save them without it"
            )
        # A dash among numbers stands for one; 2.0.1 among them shows that 1.10 is text too.
        has_placeholders = is_cell and fitting > counts["cells"] / 2 and fitting >= counts["numerals"]
        if not (fits or expected or has_placeholders):
            return Choice(is_code=bool(counts["codes"]))
        if not expected and counts["codes"]:
            return Choice(is_code=True)
        doubt = None
        if best.parser in _DAY_ORDERS and not order and counts["two_days"]:
            doubt = (
                f"the dates in {name} may have the day or the month first. Set `date_format` to %d/%m/%Y or %m/%d/%Y"
            )
        elif best.decimal and not decimal and counts["either"] and not (expected and expected.kind == "integer"):
            doubt = f"the comma in {name} may mark decimals or thousands. Set `decimal` to ',' or '.'"
        is_respelt = best.decimal or counts["words"] or self.load.source.missing
        is_bare = self.kinds[name] in ("cell", "number") and fits and counts["cells"] and not is_respelt
        has_fractions = self.kinds[name] == "number" or (is_cell and bool(counts["points"]))
        # Without fractions it may yet turn out to hold codes or long ids.
        bare = NUMBER if has_fractions and best.parser == parsers.PLAIN_NUMBER else _BARE.get(best.parser)
        return Choice(
            best.parser, best.decimal, fits, bool(counts["codes"]), doubt=doubt, bare=bare if is_bare else None
        )

    def _decimal(self) -> str | None:
        if self.load.source.decimal:
            return self.load.source.decimal
        numeric = [
            counts
            for name, counts in self.counts.items()
            if self.kinds[name] == "cell" and self._may_be_numeric(name, counts)
        ]
        # A file with both signs has no decimal commas of its writer's: the commas are in the values.
        if any(counts["points"] for counts in numeric):
            return "."
        return "," if any(counts["commas"] for counts in numeric) else None

    def _may_be_numeric(self, name: str, counts: dict[str, Any]) -> bool:
        if expected := self.load.expected(name):
            return expected.kind in _NUMERIC
        return counts["cells"] in (counts["1."], counts["1,"])

    def _day_order(self) -> Parser | None:
        leads = set()
        for name, counts in self.counts.items():
            candidates = self._candidates(name)
            if parsers.DAY_FIRST in candidates:
                days, months = (counts[str(candidates.index(order))] for order in _DAY_ORDERS)
                if days != months and max(days, months) > counts["cells"] / 2:
                    leads.add(parsers.DAY_FIRST if days > months else parsers.MONTH_FIRST)
        return leads.pop() if len(leads) == 1 else None

    def missing_word(self, choices: dict[str, Choice]) -> str | None:
        """The one word that stands for missing among the numbers, if no cell is left empty instead."""
        counts = {name: found for name, found in self.counts.items() if self.kinds[name] == "cell"}
        words = {word for name, found in counts.items() if choices[name].parser for word in found["words"] or []}
        if self.load.source.missing is None and len(words) == 1 and not any(c["nulls"] for c in counts.values()):
            return str(words.pop())
        return None


def is_missing(load: Load, text: str, kind: Untyped) -> str:
    """Whether text in a column of another type stands for a missing value."""
    string, given = load.engine.dialect.string, load.source.missing
    if given is not None:
        return f"{text} in ({', '.join(map(string, ['', *given]))})"
    return f"lower(trim({text})) in ({', '.join(map(string, MISSING_WORDS))})" if kind == "cell" else f"{text} is null"
