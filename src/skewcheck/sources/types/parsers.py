"""The ways that text spells a typed value. Each is SQL that gives the value, or null where the text is not that."""

from dataclasses import dataclass

from skewcheck.engine.dialect import NAMES_A_ZONE
from skewcheck.sources.raw import Load

MISSING_WORDS = ["", "na", "n/a", "#n/a", "<na>", "null", "(null)", "none", "nil", "nan", "nat", "\\n"]
_TRUE, _FALSE = ("t yes y 1 1.0 on wahr vrai verdadero", "f no n 0 0.0 off falsch faux falso")
_CLOCKS = ["", " %H:%M", " %H:%M:%S", " %H:%M:%S.%f", " %I:%M %p", " %I:%M:%S %p"]
_GROUPING = "[{} \u00a0\u202f'\u2019]"
# The minus sign of typography, and the dash that stands in for it.
_DASHES = "\u2212\u2013"
WITH_UNIT = r"^[\s(\pP\pS]*(\p{Sc}\s?\pP?\d[\d.,\s]*|\d[\d.,\s\pZ]*(\p{Sc}|%|°?\pL{1,4}(/\pL+)?))[\s)]*$"


@dataclass(frozen=True)
class Parser:
    name: str
    # With {x} for the text.
    template: str

    def read(self, text: str) -> str:
        return self.template.replace("{x}", text)


def _guarded(pattern: str, value: str) -> str:
    return f"case when regexp_matches({{x}}, '{pattern.replace(chr(39), chr(39) * 2)}') then {value} end"


def _one_of(words: str) -> str:
    return f"lower(trim({{x}})) in ({', '.join(map(repr, words.split()))})"


def is_code(text: str) -> str:
    """As 007 and +33123 are. Two ranges cost far less than a regular expression."""
    return f"({text} >= '00' and {text} < '0:' or starts_with({text}, '+'))"


def number_as_text(number: str) -> str:
    """The same text for 38 and 38.0, so that it does not matter which type each side's column took."""
    return f"regexp_replace(cast({number} as string), '[.]0$', '')"


# DuckDB's casts also take 1.5 for an integer, and 0x10 and 1_0 for numbers.
INTEGER = Parser("integer", "case when try_cast({x} as bigint)::varchar = {x} then try_cast({x} as bigint) end")
NUMBER = Parser("number", "case when not contains({x}, '_') then try_cast({x} as double) end")
# A number that loses nothing of its text, for where nothing else says that it is one.
PLAIN_NUMBER = Parser(
    "number",
    f"case when not ({is_code('{x}')} or contains({{x}}, '_')) and (length({{x}}) < 16 or contains({{x}}, '.') "
    "or contains(lower({x}), 'e') or abs(try_cast({x} as double)) < 9007199254740992) then try_cast({x} as double) end",
)
TRUE_OR_FALSE = Parser("boolean", "case lower({x}) when 'true' then true when 'false' then false end")
BOOLEAN = Parser(
    "boolean", f"case when {_one_of(f'true {_TRUE}')} then true when {_one_of(f'false {_FALSE}')} then false end"
)
# As pandas writes one: -1 days +23:59:55.
DURATION = Parser(
    "duration",
    _guarded(r"^(-?\d+ days?,? \+?)?\d+:\d\d:\d\d(\.\d+)?$", "try_cast(translate({x}, '+,', '') as interval)"),
)
JSON = Parser("json", "case when json_valid({x}) then {x}::json end")

_ISO_DAY = r"^\s*\d{4}[-/]\d\d?[-/]\d\d?"
DATE = Parser("date", _guarded(rf"{_ISO_DAY}\s*$", "try_cast({x} as date)"))
COMPACT_DATE = Parser("date", _guarded(r"^(19|20)\d{6}$", "try_strptime({x}, '%Y%m%d')::date"))
# Days since the spreadsheets' epoch. As seconds they would all fall on 1 January 1970.
SERIAL_DATE = Parser(
    "time",
    _guarded(r"^[1-7]\d{4}(\.\d+)?$", "timestamp '1899-12-30' + to_seconds(round(try_cast({x} as double) * 86400))"),
)
LOCAL_TIME = Parser("time", _guarded(rf"{_ISO_DAY}([ T]\d\d?:\d\d(:\d\d(\.\d+)?)?)?\s*$", "try_cast({x} as timestamp)"))


def instant(load: Load) -> Parser:
    local = f"timezone({load.engine.dialect.string(load.source.timezone)}, {LOCAL_TIME.template})"
    zoned = _guarded(rf"(?i){_ISO_DAY}.*{NAMES_A_ZONE}", "try(cast({x} as timestamptz))")
    return Parser("time", f"coalesce({zoned}, {local})")


def _dates(name: str, pattern: str, days: list[str]) -> Parser:
    formats = ", ".join(f"'{day}{clock}'" for day in days for clock in _CLOCKS)
    # Whatever stands between the parts of the date becomes one space.
    spaced = r"regexp_replace(trim({x}), '^(\w+)[-/., ]+(\w+)[-/., ]+(\d+),?', '\1 \2 \3')"
    return Parser(name, _guarded(pattern, f"try_strptime({spaced}, [{formats}])"))


DAY_FIRST = _dates("day first", r"^\s*\d\d?[-/.]\d\d?[-/.]\d\d(\d\d)?\b", ["%d %m %y", "%d %m %Y"])
MONTH_FIRST = _dates("month first", r"^\s*\d\d?[-/]\d\d?[-/]\d\d(\d\d)?\b", ["%m %d %y", "%m %d %Y"])
YEAR_FIRST = _dates("time", r"^\s*\d{4}[-/.]\d\d?[-/.]\d\d?\b", ["%Y %m %d"])
NAMED_MONTH = _dates(
    "time",
    r"^\s*(\d\d?[- ][A-Za-z]{3}|[A-Za-z]{3,9}\.? \d)",
    [day.format(month) for day in ("%d {} %y", "%d {} %Y", "{} %d %Y") for month in ("%b", "%B")],
)


def formatted_time(load: Load, date_format: str) -> Parser:
    """The format as it is given, or followed by a time of day."""
    clocks = [""] if "%H" in date_format or "%I" in date_format else _CLOCKS
    formats = ", ".join(load.engine.dialect.string(date_format + clock) for clock in clocks)
    return Parser("time", f"try_strptime(trim({{x}}), [{formats}])")


def number_pattern(decimal: str) -> str:
    """A number written with that decimal sign, and maybe with its thousands set apart or an accountant's minus."""
    grouping = _GROUPING.format("." if decimal == "," else ",")
    size = rf"([1-9]\d{{0,2}}({grouping}\d{{3}})+|\d+)([{decimal}]\d+)?([eE][+{_DASHES}-]?\d+)?"
    return rf"^\s*([{_DASHES}-]?{size}|{size}-|\({size}\))\s*$"


def as_bare_number(load: Load, text: str, decimal: str) -> str:
    """Text that `number_pattern` matches, in the form that a cast reads. Any other stays as it is."""
    string = load.engine.dialect.string
    bare = f"regexp_replace({text}, {string(_GROUPING.format('.' if decimal == ',' else ','))}, '', 'g')"
    bare = rf"regexp_replace(translate({bare}, ',{_DASHES})', '.--'), '^\((.*)|(.*)-$', '-\1\2')"
    return f"case when regexp_matches({text}, {string(number_pattern(decimal))}) then {bare} else {text} end"
