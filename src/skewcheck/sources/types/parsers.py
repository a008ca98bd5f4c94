"""What text means: every way that it spells a typed value, as SQL for either engine."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cache

import polars as pl

from skewcheck.engine import types
from skewcheck.engine.dialect import Dialect
from skewcheck.engine.types import DOUBLE_HOLDS_INTEGERS_TO, TEXT, DataType

_MISSING_WORDS = ["", "na", "n/a", "#n/a", "<na>", "null", "(null)", "none", "nil", "nan", "nat", "\\n"]
_TRUE_WORDS = ["true", "t", "yes", "y", "1", "1.0", "on", "wahr", "vrai", "verdadero"]
_FALSE_WORDS = ["false", "f", "no", "n", "0", "0.0", "off", "falsch", "faux", "falso"]
_CLOCKS = ["", " %H:%M", " %H:%M:%S", " %H:%M:%S.%f", " %I:%M %p", " %I:%M:%S %p"]
_GROUPING = "[{} \u00a0\u202f'\u2019]"
# The minus sign of typography, and the dash that stands in for it.
_DASHES = "\u2212\u2013"
WITH_UNIT = r"^[\s(\pP\pS]*(\p{Sc}\s?\pP?\d[\d.,\s]*|\d[\d.,\s\pZ]*(\p{Sc}|%|°?\pL{1,4}(/\pL+)?))[\s)]*$"
_ISO_DAY = r"^\s*\d{4}[-/]\d\d?[-/]\d\d?"
_DURATION = r"^(?:(-?\d+) days?,? \+?)?(\d+):(\d\d):(\d\d(?:\.\d+)?)$"
_NUMERAL = r"^\s*[+-]?[0-9]+(\.[0-9]*)?\s*$"
# Epoch numbers below each size are in that unit, as microseconds: any time from 1973 to 5138 is clear.
_EPOCH_UNITS = [("1e11", 1_000_000), ("1e14", 1000), ("1e17", 1)]
_SPREADSHEET_DAYS_TO_1970 = 25_569
_DATE, _LOCAL_TIME = DataType("date"), DataType("local_time")


# Each is made once, and a wide table compares them often.
@dataclass(frozen=True, eq=False)
class Parser:
    type: DataType
    convert: Callable[[Dialect, str], str]
    # What the text must match, where the conversion alone would take too much.
    pattern: str | None = None
    # The same in Polars, several times faster, for the usual spellings. It gives null for the rest.
    quick: Callable[[pl.Expr], pl.Expr] | None = None

    def read(self, dialect: Dialect, text: str) -> str:
        """Returns SQL for the value, which is null where the text is not of this form."""
        value = self.convert(dialect, text)
        return f"case when {dialect.matches(text, self.pattern)} then {value} end" if self.pattern else value


def _is_word(dialect: Dialect, text: str, words: Iterable[str]) -> str:
    return f"lower(trim({text})) in ({', '.join(map(dialect.string, words))})"


def _integer(_: Dialect, text: str) -> str:
    # DuckDB's cast also takes 1.5 and 0x10.
    return f"case when cast(try_cast({text} as bigint) as string) = {text} then try_cast({text} as bigint) end"


def _plain_number(dialect: Dialect, text: str) -> str:
    # As 007 and +33123 are. Two ranges cost far less than a regular expression.
    is_code = f"{text} >= '00' and {text} < '0:' or {text} like '+%'"
    is_exact = (
        f"length({text}) < 16 or contains({text}, '.') or contains(lower({text}), 'e') "
        f"or abs(try_cast({text} as double)) < {DOUBLE_HOLDS_INTEGERS_TO}"
    )
    return f"case when not ({is_code}) and ({is_exact}) then {dialect.parse_number(text)} end"


def _boolean(dialect: Dialect, text: str) -> str:
    is_true, is_false = (_is_word(dialect, text, words) for words in (_TRUE_WORDS, _FALSE_WORDS))
    return f"case when {is_true} then true when {is_false} then false end"


def _true_or_false(_: Dialect, text: str) -> str:
    return f"case lower({text}) when 'true' then true when 'false' then false end"


def _seconds(dialect: Dialect, text: str) -> str:
    parts = (f"try_cast(regexp_extract({text}, {dialect.string(_DURATION)}, {n}) as double)" for n in range(1, 5))
    return " + ".join(f"coalesce({part}, 0) * {unit}" for part, unit in zip(parts, (86400, 3600, 60, 1), strict=True))


def _serial_date(dialect: Dialect, text: str) -> str:
    seconds = f"round((try_cast({text} as double) - {_SPREADSHEET_DAYS_TO_1970}) * 86400)"
    return dialect.local_time(f"{seconds} * 1000000", "UTC")


def _written_date(pattern: str, days: list[str]) -> Parser:
    def convert(dialect: Dialect, text: str) -> str:
        # Whatever stands between the parts of the date becomes one space.
        spaced = dialect.replace(f"trim({text})", r"^(\w+)[-/., ]+(\w+)[-/., ]+(\d+),?", r"\1 \2 \3")
        return dialect.parse_time(spaced, [day + clock for day in days for clock in _CLOCKS])

    return Parser(_LOCAL_TIME, convert, pattern)


def may_be_code(text: pl.Expr) -> pl.Expr:
    """Whether it starts as 007, -01 and +33 do. Ranges of text cost far less than a pattern."""
    return (text < "-1") | text.is_between(pl.lit("00"), pl.lit("0:"))


def _quick_integer(text: pl.Expr) -> pl.Expr:
    return pl.when(~may_be_code(text)).then(text.cast(pl.Int64, strict=False))


def _quick_number(text: pl.Expr) -> pl.Expr:
    return text.cast(pl.Float64, strict=False)


def _quick_plain_number(text: pl.Expr) -> pl.Expr:
    is_code = (text < "-") | text.is_between(pl.lit("00"), pl.lit("0:"))
    is_exact = (text.str.len_bytes() < 16) | text.str.contains(".", literal=True)
    return pl.when(~is_code & is_exact).then(_quick_number(text))


def _quick_boolean(text: pl.Expr) -> pl.Expr:
    is_true = (text == "true") | (text == "True")
    return pl.when(is_true | (text == "false") | (text == "False")).then(is_true)


def _quick_date(text: pl.Expr) -> pl.Expr:
    is_iso = text.str.contains(r"^[12][0-9]{3}-[0-9]{2}-[0-9]{2}$")
    return pl.when(is_iso).then(text.str.to_date("%Y-%m-%d", strict=False, cache=False))


INTEGER = Parser(types.INTEGER, _integer, quick=_quick_integer)
NUMBER = Parser(types.NUMBER, lambda dialect, text: dialect.parse_number(text), quick=_quick_number)
# A number that loses nothing of its text, for where nothing else says that it is one.
PLAIN_NUMBER = Parser(types.NUMBER, _plain_number, quick=_quick_plain_number)
TRUE_OR_FALSE = Parser(types.BOOLEAN, _true_or_false, quick=_quick_boolean)
BOOLEAN = Parser(types.BOOLEAN, _boolean, quick=_quick_boolean)
# In seconds, from the form that pandas writes: -1 days +23:59:55.
DURATION = Parser(types.NUMBER, _seconds, _DURATION)
# Still text. Its type is found from all of a column's values.
JSON = Parser(TEXT, lambda dialect, x: f"case when {dialect.from_json(x, types.JSON)} is not null then {x} end")
DATE = Parser(_DATE, lambda _, x: f"try_cast(replace({x}, '/', '-') as date)", rf"{_ISO_DAY}\s*$", _quick_date)
COMPACT_DATE = Parser(_DATE, lambda d, x: f"cast({d.parse_time(x, ['%Y%m%d'])} as date)", r"^(19|20)\d{6}$")
# Days since the spreadsheets' epoch. As seconds they would all fall on 1 January 1970.
SERIAL_DATE = Parser(_LOCAL_TIME, _serial_date, r"^[1-7]\d{4}(\.\d+)?$")
LOCAL_TIME = Parser(
    _LOCAL_TIME,
    lambda dialect, x: f"try_cast(replace({x}, '/', '-') as {dialect.local_timestamp})",
    rf"{_ISO_DAY}([ T]\d\d?:\d\d(:\d\d(\.\d+)?)?)?\s*$",
)
DAY_FIRST = _written_date(r"^\s*\d\d?[-/.]\d\d?[-/.]\d\d(\d\d)?\b", ["%d %m %y", "%d %m %Y"])
MONTH_FIRST = _written_date(r"^\s*\d\d?[-/]\d\d?[-/]\d\d(\d\d)?\b", ["%m %d %y", "%m %d %Y"])
YEAR_FIRST = _written_date(r"^\s*\d{4}[-/.]\d\d?[-/.]\d\d?\b", ["%Y %m %d"])
NAMED_MONTH = _written_date(
    r"^\s*(\d\d?[- ][A-Za-z]{3}|[A-Za-z]{3,9}\.? \d)",
    [day.format(month) for day in ("%d {} %y", "%d {} %Y", "{} %d %Y") for month in ("%b", "%B")],
)


@cache
def instant(zone: str) -> Parser:
    """Returns the parser of ISO 8601 times, which are in `zone` unless they name another."""
    return Parser(DataType("instant"), lambda d, x: d.instant(d.epoch_micros(x, TEXT, zone)), _ISO_DAY)


@cache
def formatted_time(date_format: str) -> Parser:
    """Returns the parser of the format as it is given, or followed by a time of day."""
    clocks = [""] if "%H" in date_format or "%I" in date_format else _CLOCKS
    return Parser(_LOCAL_TIME, lambda d, x: d.parse_time(f"trim({x})", [date_format + clock for clock in clocks]))


def is_missing_word(dialect: Dialect, text: str) -> str:
    """Returns SQL for whether text is empty or a word such as NA, which among numbers means a missing value."""
    return _is_word(dialect, text, _MISSING_WORDS)


def as_number(dialect: Dialect, text: str, booleans: Parser = BOOLEAN) -> str:
    """Returns SQL for a DOUBLE: the number that the text spells, 1 or 0 for one of `booleans`, or else null."""
    return f"coalesce({NUMBER.read(dialect, text)}, cast({booleans.read(dialect, text)} as double))"


def as_micros(dialect: Dialect, value: str, type_: DataType, zone: str) -> str:
    """Returns SQL for a time, an epoch number or the text of either, in microseconds since 1970."""
    if type_.kind in ("date", "local_time", "instant", "time"):
        return dialect.epoch_micros(value, type_, zone)
    number = f"try_cast({value} as double)"
    steps = " ".join(f"when abs({number}) < {size} then round({number} * {unit})" for size, unit in _EPOCH_UNITS)
    # Dropping the last three digits as text is exact; a double cannot hold epoch nanoseconds.
    nanos = f"cast(try_cast({value} as bigint) as string)"
    epoch = f"coalesce(try_cast(case {steps} end as bigint), try_cast(left({nanos}, length({nanos}) - 3) as bigint))"
    if type_.kind != "text":
        return epoch
    return (
        f"case when {dialect.matches(value, _NUMERAL)} then {epoch} else {dialect.epoch_micros(value, TEXT, zone)} end"
    )


def as_text(dialect: Dialect, value: str, type_: DataType) -> str:
    """Returns SQL for a value as text. 38 and 38.0 give the same, since ids turn into floats beside a missing one."""
    if type_.kind in ("number", "decimal"):
        number = f"cast({value} as double)"
        whole = dialect.whole(number) if type_.kind == "number" else f"try_cast({value} as {dialect.wide_integer})"
        return (
            f"case when {whole} = {value} then cast({whole} as string) "
            f"when not isnan({number}) then {dialect.number_text(number)} end"
        )
    # Text is cast too: DuckDB's JSON is text that would parse whatever it is compared with.
    return dialect.decode(value) if type_.kind == "binary" else f"cast({value} as string)"


def number_pattern(decimal: str) -> str:
    """Returns the pattern of a number with that decimal sign, and maybe grouped digits or an accountant's minus."""
    size = rf"([1-9]\d{{0,2}}({_grouping(decimal)}\d{{3}})+|\d+)([{decimal}]\d+)?([eE][+{_DASHES}-]?\d+)?"
    return rf"^\s*([{_DASHES}-]?{size}|{size}-|\({size}\))\s*$"


def as_bare_number(dialect: Dialect, text: str, decimal: str) -> str:
    """Returns SQL for text that `number_pattern` matches in the form that a cast reads. Any other stays as it is."""
    bare = f"translate({dialect.replace(text, _grouping(decimal), '')}, ',{_DASHES})', '.--')"
    signed = dialect.replace(bare, r"^\((.*)|^(.*)-$", r"-\1\2")
    return f"case when {dialect.matches(text, number_pattern(decimal))} then {signed} else {text} end"


def _grouping(decimal: str) -> str:
    return _GROUPING.format("." if decimal == "," else ",")
