"""The SQL that DuckDB and Spark spell differently. All other queries use what they have in common."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence

from skewcheck.engine.types import DataType

# `Dialect.hash` is uniform from 0 up to this.
HASH_RANGE = 2**63
# After a time of day: Z, an offset, or a zone's name.
NAMES_A_ZONE = r":\d\d(\.\d+)?\s*([+-]\d|[A-Za-z])"


def double(value: float) -> str:
    """A literal that both engines read as a DOUBLE and not as a DECIMAL."""
    return f"cast('{float(value)!r}' as double)"


def last_in_share(share: float) -> int:
    """The highest hash in that share of them. A smaller share is a subset of a larger one."""
    return min(int(share * HASH_RANGE), HASH_RANGE) - 1


def in_share(hash_sql: str, share: float) -> str:
    return "true" if share >= 1 else f"{hash_sql} <= {last_in_share(share)}"


class Dialect(ABC):
    """Arguments and results are SQL text, unless they are called `name`, `text` or `zone`."""

    # The integer type that a BIGINT's neighbours past its range fit in.
    wide_integer: str
    # The type of a timestamp with no zone.
    local_timestamp: str

    @abstractmethod
    def quote(self, name: str) -> str: ...

    @abstractmethod
    def string(self, text: str) -> str: ...

    def names(self, names: Iterable[str], table: str = "") -> str:
        return ", ".join(f"{table}{'.' if table else ''}{self.quote(name)}" for name in names)

    def same_key(self, names: Iterable[str], left: str, right: str) -> str:
        return " and ".join(f"{left}.{name} = {right}.{name}" for name in map(self.quote, names))

    @abstractmethod
    def hash(self, *values: str) -> str:
        """A well-mixed, non-negative BIGINT that tells nulls, and their places, from values."""

    @abstractmethod
    def checksum(self, row_hash: str, value: str) -> str:
        """An aggregate that changes when any row's value does, given rows with distinct hashes."""

    def as_float32(self, number: str) -> str:
        """A DOUBLE as the nearest FLOAT; null for one that is too large."""
        return f"case when abs({number}) < 1e38 then cast({number} as float) end"

    @abstractmethod
    def nested_hash(self, value: str, type_: DataType) -> str:
        """A scalar that stands for a list or struct in `hash` and `checksum`."""

    @abstractmethod
    def md5_prefix(self, value: str) -> str:
        """The first eight hexadecimal digits of the text's MD5, as a BIGINT."""

    @abstractmethod
    def row_position(self) -> str:
        """A number that differs from row to row, and is the same each time a relation is read."""

    @abstractmethod
    def matches(self, value: str, pattern: str) -> str:
        """Whether the regular expression `pattern`, which is plain text, is found in the value."""

    @abstractmethod
    def replace(self, value: str, pattern: str, to: str) -> str:
        """Every match of `pattern` replaced by `to`, in which `\\1` is the first group. Both are plain text."""

    @abstractmethod
    def parse_time(self, value: str, formats: Sequence[str]) -> str:
        """The timestamp that text spells in the first of these `strptime` formats that fits, else null."""

    @abstractmethod
    def parse_number(self, value: str) -> str:
        """Text that spells a decimal number, an infinity or NaN as a DOUBLE, else null."""

    @abstractmethod
    def whole(self, number: str) -> str:
        """A DOUBLE with no fraction as exactly that `wide_integer`; null if it does not fit."""

    @abstractmethod
    def number_text(self, number: str) -> str:
        """A DOUBLE as Python writes it."""

    @abstractmethod
    def epoch_micros(self, value: str, type_: DataType, zone: str) -> str:
        """A date, a timestamp, or text that spells one (else null); zone-less ones are in `zone`."""

    @abstractmethod
    def timestamp(self, micros: str) -> str:
        """The engine's own timestamp, for users' SQL."""

    @abstractmethod
    def instant(self, micros: str) -> str:
        """A timestamp with a zone."""

    @abstractmethod
    def local_time(self, micros: str, zone: str) -> str:
        """What the clocks of `zone` show, as a timestamp with no zone."""

    @abstractmethod
    def seconds(self, duration: str) -> str: ...

    @abstractmethod
    def decode(self, binary: str) -> str:
        """UTF-8 as text."""

    @abstractmethod
    def parse_list(self, value: str, depth: int) -> str:
        """Text such as `[1, 2]` as lists of text nested `depth` deep, else null."""

    @abstractmethod
    def from_base64(self, value: str) -> str:
        """The UTF-8 text that it encodes, else null."""

    @abstractmethod
    def from_json(self, value: str, type_: DataType) -> str:
        """Null unless all of the text is JSON. As TEXT, a string loses its quotes and anything else stays JSON."""

    @abstractmethod
    def json_keys(self, value: str) -> str:
        """Those of the text of an object; null unless all of it is JSON."""

    @abstractmethod
    def json_length(self, value: str) -> str:
        """That of the text of an array; null unless all of it is JSON."""

    @abstractmethod
    def normal_json(self, value: str) -> str:
        """JSON text with its keys sorted, no padding, and 1 for 1.0; null unless all of it is JSON."""

    @abstractmethod
    def json_text(self, parsed: str) -> str:
        """A value that was read as JSON, as text again."""

    @abstractmethod
    def item(self, items: str, place: str) -> str:
        """From 0; null past the end."""

    @abstractmethod
    def places(self, count: str) -> str:
        """The list of that many integers from 0."""

    @abstractmethod
    def unnest(self, lists: Mapping[str, str]) -> str:
        """For a select list: a row for each place in the longest list, with each one's item under its name."""

    @abstractmethod
    def length(self, items: str) -> str:
        """Null for a null list."""

    @abstractmethod
    def make_list(self, items: Iterable[str]) -> str: ...

    @abstractmethod
    def make_struct(self, fields: Mapping[str, str]) -> str: ...

    def field(self, struct: str, name: str) -> str:
        return f"({struct}).{self.quote(name)}"

    @abstractmethod
    def transform(self, items: str, each: Callable[[str], str]) -> str: ...

    @abstractmethod
    def keep(self, items: str, each: Callable[[str], str]) -> str: ...

    @abstractmethod
    def join(self, texts: str, separator: str) -> str:
        """A list's non-null texts as one, with the plain text `separator` between them."""

    @abstractmethod
    def sort(self, items: str) -> str: ...

    @abstractmethod
    def total(self, numbers: str) -> str:
        """The sum of a list's non-null items."""

    @abstractmethod
    def all_pairs(self, left: str, right: str, each: Callable[[str, str], str]) -> str:
        """Whether `each`, which is never null, holds at every position of two lists of one length."""

    def lambda_variable(self, *operands: str) -> str:
        """A name that no enclosing lambda uses, since their variables appear in the operands."""
        return f"_sc_v{sum(len(operand) for operand in operands)}"
