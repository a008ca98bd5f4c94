"""Types for text from CSV, JSON and layouts on Spark, whose own guess would read 007 as 7."""

import re
from dataclasses import replace
from typing import Any

from skewcheck.engine.dialect import NAMES_A_ZONE
from skewcheck.engine.spark.dialect import SparkDialect
from skewcheck.engine.types import JSON, TEXT
from skewcheck.sources.raw import Load, RawTable, Untyped
from skewcheck.sources.readers.csv_header import delimiter_of
from skewcheck.sources.types.parsers import MISSING_WORDS

_CODE = r"^(0\d|\+)"
_OPENS_JSON = r"^\s*[\[{]"
_TOO_LONG_FOR_A_DOUBLE = r"^\s*-?\d{16,}\s*$"
# What Spark reads in place of bytes that are not of the encoding.
_UNDECODED = "\ufffd"
# What Spark makes of these numbers when it reads them from JSON as text.
_QUOTED_BY_SPARK = r'^"(NaN|-?Infinity)"\z'
# From the type that Spark finds for JSON to one that it reads JSON in.
_JSON_TYPES = {
    r"\bOBJECT<": "STRUCT<",
    r"\bSTRUCT<>": "MAP<STRING, STRING>",
    r"\bDECIMAL\(\d+,[1-9]\d*\)": "DOUBLE",
    r"\b(VOID|VARIANT)(?=[,>]|$)": "STRING",
}


def csv_options(load: Load, lines: Any) -> dict[str, Any]:
    """`lines` is one of the files, as a DataFrame of text."""
    first = lines.first()
    return {
        "sep": load.source.delimiter or delimiter_of(first[0] if first else ""),
        "header": not load.source.columns,
        # Else a file whose columns come in another order is read under the first file's names.
        "enforceSchema": False,
        "multiLine": True,
        "unescapedQuoteHandling": "RAISE_ERROR",
        "escape": load.source.escape,
        # With any other word than the empty one, "" stays an empty text.
        "nullValue": "\\N",
    }


def csv_rows(load: Load, rows: str, names: list[str]) -> str:
    """Less the blank rows, and the headers of files that were joined end to end."""
    dialect = load.engine.dialect
    cells = dialect.make_list(map(dialect.quote, names))
    is_blank = "false" if load.keeps_empty_rows else f"size(array_compact({cells})) = 0"
    is_header = f"{cells} = {dialect.make_list(map(dialect.string, names))}" if len(names) > 1 else "false"
    return f"(select * from {rows} t where not ({is_blank} or {is_header}))"


def infer_types_on_spark(load: Load, raw: RawTable) -> RawTable:
    """Each untyped column in the first type that all of its cells spell, found in one pass."""
    dialect = load.engine.dialect
    columns = {name: _Untyped(load, name, kind) for name, kind in raw.untyped.items()}
    surveys = ", ".join(f"{dialect.make_list(column.counts())} as {column.name}" for column in columns.values())
    values, coded = {}, set()
    for name, counts in load.engine.row(f"select {surveys} from {raw.rows} t").items():
        undecoded, codes, *rest = counts
        if undecoded and not load.source.encoding:
            raise load.error(f"{load.source.location} is not UTF-8 text. Set `encoding`, such as iso-8859-1.")
        values[name] = columns[name].value(raw.rows, *rest)
        coded |= {name} if codes else set()
    selected = ", ".join(f"{values.get(name, dialect.quote(name))} as {dialect.quote(name)}" for name in raw.types)
    typed = load.table(load.engine.view(f"select {selected} from {raw.rows} t", "typed"))
    guessed = frozenset(name for name in columns if not load.expected(name))
    return replace(raw, rows=typed.rows, types=typed.types, untyped={}, guessed=guessed, codes=guessed & coded)


class _Untyped:
    def __init__(self, load: Load, name: str, kind: Untyped) -> None:
        self._load, self._dialect, self._expected = load, load.engine.dialect, load.expected(name)
        self.name, given = self._dialect.quote(name), load.source.missing
        self._written = self.name
        if load.source.layout and kind in ("number", "string", "quoted"):
            self._written = f"regexp_replace({self.name}, {self._dialect.string(_QUOTED_BY_SPARK)}, '$1')"
        self._text = self._unless(self._written, given) if given else self._written
        # Words for a missing value are that only in a column which is not text: NA is a country.
        has_words = kind == "cell" and given is None
        self._cell = self._unless(f"lower(trim({self.name}))", MISSING_WORDS) if has_words else self._text
        # The comparison itself reads text that is set against a number, and keeps what is none.
        stays_text = kind == "json" or (self._expected and self._expected.kind in ("text", "number", "decimal"))
        self._readings = [] if stays_text else [*(self._numbers() if kind != "string" else []), *self._times()]
        self._may_be_json = self._expected.nested if self._expected else kind == "quoted"
        self._is_json, self._json = kind == "json", self._dialect.from_json(self._cell, JSON)

    def counts(self) -> list[str]:
        cell, matches = self._cell, self._dialect.matches
        is_json = f"{matches(cell, _OPENS_JSON)} and {self._json} is not null"
        return [
            f"count_if(contains({self.name}, '{_UNDECODED}'))",
            f"count_if({matches(cell, _CODE)})",
            f"count({cell})",
            f"count_if({is_json if self._may_be_json else 'false'})",
            *(f"count({value})" for value in self._readings),
        ]

    def value(self, rows: str, present: int, nested: int, *fitting: int) -> str:
        """SQL for the column, given the rest of its `counts`."""
        if self._is_json or (present and nested == present):
            type_ = self._load.engine.row(f"select schema_of_variant_agg({self._json}) as t from {rows} t")["t"]
            for pattern, replacement in _JSON_TYPES.items():
                type_ = re.sub(pattern, replacement, type_)
            return SparkDialect().from_json_as(self._cell, type_)
        fits = (value for value, count in zip(self._readings, fitting, strict=True) if present and count == present)
        return next(fits, self._text if self._expected in (None, TEXT) else self._cell)

    def _unless(self, form: str, words: list[str]) -> str:
        return f"case when {form} not in ({', '.join(map(self._dialect.string, words))}) then {self._written} end"

    def _numbers(self) -> list[str]:
        """Each is null where it would lose something of the text."""
        cell, dialect = self._cell, self._dialect
        integer, is_lossy = f"try_cast({cell} as bigint)", dialect.matches(cell, f"{_CODE}|{_TOO_LONG_FOR_A_DOUBLE}")
        return [
            f"case when cast({integer} as string) = {cell} then {integer} end",
            f"case when not {is_lossy} then {dialect.parse_number(cell)} end",
            f"case lower({cell}) when 'true' then true when 'false' then false end",
        ]

    def _times(self) -> list[str]:
        cell, dialect = self._cell, self._dialect
        as_written, instant = (
            dialect.timestamp(dialect.epoch_micros(cell, TEXT, zone)) for zone in ("UTC", self._load.source.timezone)
        )
        return [
            f"case when not {dialect.matches(cell, NAMES_A_ZONE)} then cast({as_written} as timestamp_ntz) end",
            instant,
        ]
