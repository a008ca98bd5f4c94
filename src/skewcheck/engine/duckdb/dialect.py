"""DuckDB's spellings."""

import json
from collections.abc import Callable, Iterable, Mapping, Sequence

from skewcheck.engine.dialect import NAMES_A_ZONE, Dialect
from skewcheck.engine.types import DataType

FIRST_MICROS, LAST_MICROS = -62_135_596_800 * 10**6, 253_402_300_800 * 10**6 - 1


class DuckDBDialect(Dialect):
    wide_integer = "hugeint"
    local_timestamp = "timestamp"

    def quote(self, name: str) -> str:
        return '"' + name.replace('"', '""') + '"'

    def string(self, text: str) -> str:
        return "'" + text.replace("'", "''") + "'"

    def hash(self, *values: str) -> str:
        # DuckDB combines several arguments linearly, so the combination is hashed again.
        return f"cast(hash(hash({', '.join(values)})) >> 1 as bigint)"

    def checksum(self, row_hash: str, value: str) -> str:
        return f"bit_xor(hash(xor(cast({row_hash} as ubigint), hash({value}))))"

    def as_float32(self, number: str) -> str:
        return f"try_cast({number} as float)"

    def nested_hash(self, value: str, type_: DataType) -> str:
        # DuckDB's own hash cannot tell [] from null, nor [[1], [2]] from [[1, 2]].
        if type_.kind == "list" and not (type_.item.nested or type_.item.wide):
            return f"hash(hash(len({value}), {value}))"
        return f"cast(to_json({value}) as varchar)"

    def md5_prefix(self, value: str) -> str:
        return f"cast('0x' || left(md5({value}), 8) as bigint)"

    def row_position(self) -> str:
        return "row_number() over ()"

    def matches(self, value: str, pattern: str) -> str:
        return f"regexp_matches({value}, {self.string(pattern)})"

    def replace(self, value: str, pattern: str, to: str) -> str:
        return f"regexp_replace({value}, {self.string(pattern)}, {self.string(to)}, 'g')"

    def parse_time(self, value: str, formats: Sequence[str]) -> str:
        return f"try_strptime({value}, {self.make_list(map(self.string, formats))})"

    def parse_number(self, value: str) -> str:
        # DuckDB alone would also read 1_000.
        return f"case when not contains({value}, '_') then try_cast({value} as double) end"

    def whole(self, number: str) -> str:
        return f"try_cast({number} as hugeint)"

    def number_text(self, number: str) -> str:
        return f"cast({number} as varchar)"

    def epoch_micros(self, value: str, type_: DataType, zone: str) -> str:
        if type_.nanos:
            # DuckDB would round, but whatever writes a copy in microseconds cuts the last digits off.
            nanos = f"epoch_ns({value})"
            value = f"make_timestamp(({nanos} - ({nanos} % 1000 + 1000) % 1000) // 1000)"
        # An infinite time has no epoch. It is not missing, so it is read as the nearer end of Python's range.
        ends = f"case when {value} = 'infinity' then {LAST_MICROS} when {value} = '-infinity' then {FIRST_MICROS} end"
        if type_.kind == "instant":
            return f"coalesce(epoch_us({value}), {ends})"
        zoned = f"epoch_us(try(cast({value} as timestamptz)))"
        if type_.kind == "text" and zone == "UTC":
            return zoned
        local = f"try_cast({value} as timestamp)"
        local = f"epoch_us({local if zone == 'UTC' else f'timezone({self.string(zone)}, {local})'})"
        if type_.kind == "text":
            return f"case when {self.matches(value, NAMES_A_ZONE)} then {zoned} else {local} end"
        return f"coalesce({local}, {ends})"

    def timestamp(self, micros: str) -> str:
        return f"make_timestamp(cast({micros} as bigint))"

    def instant(self, micros: str) -> str:
        return f"make_timestamptz(cast({micros} as bigint))"

    def local_time(self, micros: str, zone: str) -> str:
        return self.timestamp(micros) if zone == "UTC" else f"timezone({self.string(zone)}, {self.instant(micros)})"

    def seconds(self, duration: str) -> str:
        return f"epoch({duration})"

    def decode(self, binary: str) -> str:
        return f"coalesce(try(decode({binary})), '0x' || hex({binary}))"

    def parse_list(self, value: str, depth: int) -> str:
        return f"try_cast({value} as varchar{'[]' * depth})"

    def from_base64(self, value: str) -> str:
        return f"try(decode(from_base64({value})))"

    def from_json(self, value: str, type_: DataType) -> str:
        return f"try(json_transform({value}, {self.string(json.dumps(self.type_name(type_)))}))"

    def type_name(self, type_: DataType) -> str:
        parts = [(self.quote(name), self.type_name(child)) for name, child in type_.children]
        match type_.kind:
            case "list":
                return f"{parts[0][1]}[]"
            case "map":
                return f"map(varchar, {parts[1][1]})"
            case "struct":
                return f"struct({', '.join(map(' '.join, parts))})"
        return {"text": "varchar", "number": "double", "other": "json"}[type_.kind]

    def json_keys(self, value: str) -> str:
        return f"try(json_keys({value}))"

    def json_length(self, value: str) -> str:
        return f"try(json_array_length({value}))"

    def normal_json(self, value: str) -> str:
        return self.replace(f"try(json_normalize({value}))", r'("(?:[^"\\]|\\.)*")|\.0\b', r"\1")

    def json_text(self, parsed: str) -> str:
        return f"cast({parsed} as varchar)"

    def item(self, items: str, place: str) -> str:
        return f"({items})[{place} + 1]"

    def places(self, count: str) -> str:
        return f"range({count})"

    def unnest(self, lists: Mapping[str, str]) -> str:
        return ", ".join(f"unnest({items}) as {name}" for name, items in lists.items())

    def length(self, items: str) -> str:
        return f"len({items})"

    def make_list(self, items: Iterable[str]) -> str:
        return f"[{', '.join(items)}]"

    def make_struct(self, fields: Mapping[str, str]) -> str:
        return f"struct_pack({', '.join(f'{self.quote(name)} := {sql}' for name, sql in fields.items())})"

    def transform(self, items: str, each: Callable[[str], str]) -> str:
        item = self.lambda_variable(items)
        return f"list_transform({items}, lambda {item}: {each(item)})"

    def keep(self, items: str, each: Callable[[str], str]) -> str:
        item = self.lambda_variable(items)
        return f"list_filter({items}, lambda {item}: {each(item)})"

    def join(self, texts: str, separator: str) -> str:
        return f"array_to_string({texts}, {self.string(separator)})"

    def sort(self, items: str) -> str:
        return f"list_sort({items})"

    def total(self, numbers: str) -> str:
        return f"list_sum({numbers})"

    def all_pairs(self, left: str, right: str, each: Callable[[str, str], str]) -> str:
        unequal = self.keep(f"list_zip({left}, {right})", lambda pair: f"not ({each(f'{pair}[1]', f'{pair}[2]')})")
        return f"len({unequal}) = 0"
