"""Spark's spellings, under the settings in `session.py`."""

import itertools
import re
from collections.abc import Callable, Iterable, Mapping, Sequence

from skewcheck.common.errors import SkewcheckError
from skewcheck.engine.dialect import NAMES_A_ZONE, Dialect, double
from skewcheck.engine.types import TEXT, DataType, list_of, map_of

_BIGINT_RANGE = 2**63
# Spark alone would also read a year, a month, or a time of day (as today's).
_STARTS_WITH_A_DATE = r"^\s*\d{4}-\d\d?-\d\d?(\s*$|[ T]\d\d?:\d)"
# Spark alone would also read Java's literals, such as 7d and 1f.
_NUMBER = r"(?i)^\s*[+-]?((\d+\.?\d*|\.\d+)(e[+-]?\d+)?|inf(inity)?|nan)\s*$"
# No clock has been set back by more.
_LONGEST_REPEAT = "interval 3 hours"
_QUOTED = r"""(?:"(?:[^"\\]++|\\.)*+"|'(?:[^'\\]++|\\.)*+')"""
# What is passed over, and then an item of a list that is neither quoted nor null.
_BARE_ITEM = rf"""\G((?:[\s,\[\]]|{_QUOTED}|(?i:null)(?=\s*[,\]]))*+)([^\s,\[\]]++(?:\s++[^\s,\[\]]++)*+)"""
_JAVA_FIELDS = {
    "%Y": "yyyy", "%y": "yy", "%m": "M", "%b": "MMM", "%B": "MMMM", "%d": "d", "%j": "D", "%H": "H", "%I": "h",
    "%p": "a", "%M": "m", "%S": "s", "%f": "SSSSSS", "%z": "[XXX][XX]",
}  # fmt: skip


def _java_pattern(format_: str) -> str:
    """Returns a `strptime` format as Spark writes it."""
    parts, pattern = re.findall(r"%.|[^%]+", format_), ""
    for n, part in enumerate(parts):
        if not part.startswith("%"):
            pattern += "'" + part.replace("'", "''") + "'"
        elif part not in _JAVA_FIELDS:
            raise SkewcheckError(f"Spark does not read {part} in `date_format`. Use {' '.join(_JAVA_FIELDS)}.")
        else:
            # With no separator beside it, a field has a fixed width.
            is_packed = sum(other.startswith("%") for other in parts[max(n - 1, 0) : n + 2]) > 1
            pattern += _JAVA_FIELDS[part] * (2 if is_packed and part in "%m%d%H%I%M%S" else 1)
    return pattern


class SparkDialect(Dialect):
    wide_integer = "decimal(38, 0)"
    local_timestamp = "timestamp_ntz"

    def quote(self, name: str) -> str:
        return "`" + name.replace("`", "``") + "`"

    def string(self, text: str) -> str:
        # The escape of `${` is for users' own sessions, which would substitute a variable there.
        return "'" + text.replace("\\", "\\\\").replace("'", "\\'").replace("${", "$\\u007B") + "'"

    def hash(self, *values: str) -> str:
        # xxhash64 skips a null, so that (null, 1) and (1, null) would be alike.
        return f"shiftrightunsigned(xxhash64({', '.join(f'isnull({value}), {value}' for value in values)}), 1)"

    def checksum(self, row_hash: str, value: str) -> str:
        return f"bit_xor(xxhash64({row_hash}, {value}))"

    def nested_hash(self, value: str, type_: DataType) -> str:
        if type_.kind == "list" and not type_.item.nested:
            nulls = self.transform(value, lambda item: f"isnull({item})")
            return f"xxhash64({self.length(value)}, {nulls}, {value})"
        return f"to_json({value})"

    def md5_prefix(self, value: str) -> str:
        return f"cast(conv(left(md5({value}), 8), 16, 10) as bigint)"

    def row_position(self) -> str:
        return "monotonically_increasing_id()"

    def matches(self, value: str, pattern: str) -> str:
        return f"regexp_like({value}, {self.string(pattern)})"

    def replace(self, value: str, pattern: str, to: str) -> str:
        with_groups = re.sub(r"\\(?=\d)", "$", to.replace("$", r"\$"))
        return f"regexp_replace({value}, {self.string(pattern)}, {self.string(with_groups)})"

    def parse_time(self, value: str, formats: Sequence[str]) -> str:
        def in_century(time: str) -> str:
            # Spark puts every year of two digits in this century.
            return f"if(year({time}) >= 2069, {time} - interval 100 years, {time})"

        def parsed(text: str) -> str:
            times = []
            for has_short_year, group in itertools.groupby(formats, lambda format_: "%y" in format_):
                tries = (f"try_to_timestamp({text}, {self.string(_java_pattern(format_))})" for format_ in group)
                first = f"coalesce({', '.join(tries)})"
                times.append(self._let(first, in_century) if has_short_year else first)
            return f"coalesce({', '.join(times)})"

        time = self._let(value, parsed)
        return time if any("%z" in format_ for format_ in formats) else f"cast({time} as timestamp_ntz)"

    def parse_number(self, value: str) -> str:
        return f"case when {self.matches(value, _NUMBER)} then try_cast({value} as double) end"

    def whole(self, number: str) -> str:
        # A cast to DECIMAL goes through the double's shortest text, which keeps 17 digits; one to BIGINT is exact.
        size, wide = double(_BIGINT_RANGE), self.wide_integer
        high, low = (f"cast(try_cast({number} {sign} {size} as bigint) as {wide})" for sign in "/%")
        return f"({high} * {_BIGINT_RANGE} + {low})"

    def number_text(self, number: str) -> str:
        plain = self.replace(f"cast(cast({number} as decimal(38, 21)) as string)", r"(\.\d+?)0*$", r"\1")
        # Java writes 1.0E-5 and Infinity.
        power = f"lower(cast({number} as string))"
        for pattern, to in ((r"\.0e", "e"), (r"e(\d)", r"e+\1"), (r"e-(\d)$", r"e-0\1"), ("inity", "")):
            power = self.replace(power, pattern, to)
        return f"case when abs({number}) >= 1e-4 and abs({number}) < 1e16 then {plain} else {power} end"

    def epoch_micros(self, value: str, type_: DataType, zone: str) -> str:
        if type_.kind == "instant":
            return f"unix_micros({value})"
        if type_.kind != "text":
            return self._from_zone(f"cast({value} as timestamp)", zone)
        text = self.replace(value, r"^(\s*\d{4})/(\d\d?)/", r"\1-\2-")
        read = f"case when {self.matches(text, _STARTS_WITH_A_DATE)} then try_cast({text} as timestamp) end"
        if zone == "UTC":
            return f"unix_micros({read})"
        zoned = self.matches(value, NAMES_A_ZONE)
        return f"case when {zoned} then unix_micros({read}) else {self._from_zone(read, zone)} end"

    def _from_zone(self, local: str, zone: str) -> str:
        if zone == "UTC":
            return f"unix_micros({local})"
        # Where clocks go back, a time comes twice. Spark takes the first, and DuckDB the second.
        name = self.string(zone)
        second = f"to_utc_timestamp({local} + {_LONGEST_REPEAT}, {name}) - {_LONGEST_REPEAT}"
        comes_then = f"from_utc_timestamp({second}, {name}) = {local}"
        return f"unix_micros(case when {comes_then} then {second} else to_utc_timestamp({local}, {name}) end)"

    def timestamp(self, micros: str) -> str:
        return f"timestamp_micros(cast({micros} as bigint))"

    def instant(self, micros: str) -> str:
        return self.timestamp(micros)

    def local_time(self, micros: str, zone: str) -> str:
        return f"cast(from_utc_timestamp({self.timestamp(micros)}, {self.string(zone)}) as timestamp_ntz)"

    def seconds(self, duration: str) -> str:
        return f"(unix_micros(timestamp_micros(0) + {duration}) / 1e6)"

    def decode(self, binary: str) -> str:
        return f"coalesce(try_validate_utf8(cast({binary} as string)), '0x' || hex({binary}))"

    def parse_list(self, value: str, depth: int) -> str:
        # As JSON once each bare item is in quotes, which also keeps a number's digits as they were written.
        quoted = self.replace(self.replace(value, _BARE_ITEM, r'\1"\2"'), r"(?<=[\[,])\s*NULL(?=\s*[,\]])", "null")
        # Inside an object, since Spark ignores whatever follows a whole document.
        return f"""from_json('{{"a":' || {quoted} || '}}', 'a {"array<" * depth}string{">" * depth}').a"""

    def from_base64(self, value: str) -> str:
        return f"try_validate_utf8(cast(try_to_binary({value}, 'base64') as string))"

    def from_json(self, value: str, type_: DataType) -> str:
        return self.from_json_as(value, self._type_name(type_))

    def from_json_as(self, value: str, type_name: str) -> str:
        # Spark keeps what comes before a cut and ignores what follows a value, so a last field has to be reached.
        whole, fields = f"""'{{"a":' || {value} || ',"_sc_end":true}}'""", f"a {type_name}, _sc_end boolean"
        read = f"from_json({whole}, {self.string(fields)}, map('allowSingleQuotes', 'false'))"
        return self._let(read, lambda both: f"if({both}._sc_end, {both}.a, null)")

    def _type_name(self, type_: DataType) -> str:
        parts = [(self.quote(name), self._type_name(child)) for name, child in type_.children]
        match type_.kind:
            case "list" | "map":
                return f"{'array' if type_.kind == 'list' else 'map'}<{', '.join(part for _, part in parts)}>"
            case "struct":
                return f"struct<{', '.join(map(': '.join, parts))}>"
        return {"text": "string", "other": "variant"}[type_.kind]

    def json_keys(self, value: str) -> str:
        return f"map_keys({self.from_json(value, map_of(TEXT))})"

    def json_length(self, value: str) -> str:
        return self.length(self.from_json(value, list_of(TEXT)))

    def normal_json(self, value: str) -> str:
        return f"to_json(try_parse_json({value}))"

    def json_text(self, parsed: str) -> str:
        return f"to_json({parsed})"

    def item(self, items: str, place: str) -> str:
        return f"get({items}, cast({place} as int))"

    def places(self, count: str) -> str:
        return f"slice(sequence(0, {count}), 1, {count})"

    def unnest(self, lists: Mapping[str, str]) -> str:
        zipped = ", ".join(f"coalesce({items}, array())" for items in lists.values())
        return f"inline(arrays_zip({zipped})) as ({', '.join(lists)})"

    def length(self, items: str) -> str:
        return f"array_size({items})"

    def make_list(self, items: Iterable[str]) -> str:
        return f"array({', '.join(items)})"

    def make_struct(self, fields: Mapping[str, str]) -> str:
        return f"named_struct({', '.join(f'{self.string(name)}, {sql}' for name, sql in fields.items())})"

    def transform(self, items: str, each: Callable[[str], str]) -> str:
        item = self.lambda_variable(items)
        return f"transform({items}, {item} -> {each(item)})"

    def keep(self, items: str, each: Callable[[str], str]) -> str:
        item = self.lambda_variable(items)
        return f"filter({items}, {item} -> {each(item)})"

    def join(self, texts: str, separator: str) -> str:
        return f"array_join({texts}, {self.string(separator)})"

    def sort(self, items: str) -> str:
        return f"array_sort({items})"

    def total(self, numbers: str) -> str:
        add = "(_sc_sum, _sc_item) -> coalesce(_sc_sum + _sc_item, _sc_sum, _sc_item)"
        return f"aggregate({numbers}, cast(null as double), {add})"

    def all_pairs(self, left: str, right: str, each: Callable[[str, str], str]) -> str:
        one, other = (f"{self.lambda_variable(left, right)}{side}" for side in "ab")
        return f"not array_contains(zip_with({left}, {right}, ({one}, {other}) -> {each(one, other)}), false)"

    def _let(self, value: str, use: Callable[[str], str]) -> str:
        """Names a value that is used several times, so that Spark plans and computes it once."""
        return f"{self.transform(f'array({value})', use)}[0]"
