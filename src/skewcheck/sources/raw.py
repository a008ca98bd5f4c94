"""A source while it is being read: its rows so far, and what the readers share."""

import datetime as dt
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Literal, Self, cast

import polars as pl

from skewcheck.common.errors import SkewcheckError, is_disk_full
from skewcheck.common.log_format import LOG_COLUMNS
from skewcheck.common.text import listed, plural
from skewcheck.engine.base import DiskFullError, Engine
from skewcheck.engine.types import TEXT, DataType
from skewcheck.rules.source import Source
from skewcheck.sources.direct import Scans

if TYPE_CHECKING:
    from skewcheck.engine.duckdb.engine import DuckDBEngine

MAX_COLUMNS = 20_000
MAX_DEPTH = 32
MAX_LINE_BYTES = 16_000_000
# How many rows suggest the types. Every row is then held to them.
SAMPLE_ROWS = 500
_COLUMNS_AT_ONCE = 200
# The column that says which file a row is from, while a layout may still have to name it.
FILE = "_sc_file"
UNNAMED = "_unnamed_"
# What Feast logs beside a feature, and so follows it to its new name.
COMPANIONS = ("__timestamp", "__status")
# What a long log usually calls its columns of names and of values.
LONG_NAMES, LONG_VALUES = ("feature_name", "feature", "name", "variable"), ("feature_value", "value")

# What is known of a column that is still text:
# - cell: from CSV, so it may spell anything, a missing value too;
# - quoted: may spell anything, but is missing only when null;
# - string: is text, unless it spells a time or the other side's type;
# - number: a JSON number or boolean;
# - json: JSON of any shape.
Untyped = Literal["cell", "quoted", "string", "number", "json"]


def folded(name: str) -> str:
    """Returns a column's name without its case and padding, for matching."""
    return name.strip().lower()


def in_groups(names: Sequence[str], size: int = _COLUMNS_AT_ONCE) -> list[Sequence[str]]:
    """Returns the columns in groups that one query can parse: DuckDB takes 32 kB for each step of each."""
    return [names[start : start + size] for start in range(0, len(names), size)]


@dataclass(frozen=True)
class RawTable:
    # A name, a table function, or a query in brackets.
    rows: str
    types: dict[str, DataType]
    untyped: dict[str, Untyped] = field(default_factory=dict)
    incidental: frozenset[str] = frozenset()
    partitions: frozenset[str] = frozenset()
    # Whether reading the rows again would parse or flatten them again.
    costly: bool = False
    # How long a row may be as text, where that is known. Fewer long ones are read at a time.
    row_bytes: float = 0
    # The same rows with the given columns as DOUBLEs, where a reader is faster so. It fails on any other value.
    with_doubles: Callable[[Collection[str]], str] | None = None
    # The same rows in memory with the given columns typed, or None if they are too many or a value does not fit.
    in_memory: Callable[[Mapping[str, DataType]], "RawTable | None"] | None = None
    # Run when the rows have first been read in full, to raise for those that could not be.
    after_reading: Callable[[], None] | None = None
    # Intermediate tables, to drop once the typed rows are stored.
    temporary: tuple[str, ...] = ()
    # Columns whose type is a guess from their text alone.
    guessed: frozenset[str] = frozenset()
    # Columns that were text until their type was inferred, with what was known of them.
    parsed: dict[str, Untyped] = field(default_factory=dict)
    # Columns left as text because they hold codes, such as 007, that a number would change.
    codes: frozenset[str] = frozenset()
    # Columns whose cells suggest no type, since each is empty or a word such as NA.
    blank: frozenset[str] = frozenset()
    # Columns left as text because they can be read in two ways, each with the setting that would decide.
    doubts: dict[str, str] = field(default_factory=dict)
    # What the file's writer puts for a missing value, where that is a word.
    missing_word: str | None = None

    @classmethod
    def of_text(cls, rows: str, untyped: Mapping[str, Untyped]) -> Self:
        return cls(rows, dict.fromkeys(untyped, TEXT), dict(untyped), costly=True)

    @property
    def file(self) -> str:
        """SQL for the file that a row is from."""
        return FILE if FILE in self.types else "null::string"

    def with_incidental(self, names: Iterable[str]) -> Self:
        return replace(self, incidental=self.incidental.union(names))

    def with_partitions(self, names: Collection[str]) -> Self:
        return replace(self.with_incidental(names), partitions=frozenset(names))

    def find(self, name: str) -> str | None:
        """The column of that name, whatever its case and padding."""
        return name if name in self.types else self._by_folded.get(folded(name))

    @cached_property
    def _by_folded(self) -> dict[str, str]:
        return {folded(name): name for name in reversed(self.types)}

    def renamed(self, load: "Load", names: Mapping[str, str]) -> Self:
        """`names` gives every column its new name."""
        if all(old == new for old, new in names.items()):
            return self
        rows = load.select(self.rows, self.types, {new: load.engine.dialect.quote(old) for old, new in names.items()})

        def each(olds: Iterable[str]) -> frozenset[str]:
            return frozenset(names.get(old, old) for old in olds)

        return replace(
            self,
            rows=rows,
            types={new: self.types[old] for old, new in names.items()},
            untyped={names[old]: kind for old, kind in self.untyped.items()},
            parsed={names[old]: kind for old, kind in self.parsed.items()},
            incidental=each(self.incidental),
            partitions=each(self.partitions),
            guessed=each(self.guessed),
            codes=each(self.codes),
            blank=each(self.blank),
            doubts={names[old]: doubt for old, doubt in self.doubts.items()},
            with_doubles=None,
        )


@dataclass
class Load:
    """The context in which one source is read: what is known of its columns, and counts of what was left out."""

    engine: Engine
    source: Source
    role: str
    # The spelling of each column that the rules or the other side name, by its folded name.
    known: dict[str, str] = field(default_factory=dict)
    # Whether one of those must be among its columns. If none is, the first line of a CSV file is not a header.
    has_known_column: bool = False
    # The types that the rules or the other side lead one to expect, by folded name.
    like: dict[str, DataType] = field(default_factory=dict)
    # Those of them that are the other side's guess from its own text.
    guessed: frozenset[str] = frozenset()
    # With no key, a row of empty cells is one whose features are all missing, and not a blank one.
    keeps_empty_rows: bool = False
    # No row is wanted whose `time` is before `first_day`.
    time: str | None = None
    first_day: dt.date | None = None
    is_unused: Callable[[str], bool] | None = None
    # The names to show for files that are read from a copy, by its path.
    originals: dict[str, str] = field(default_factory=dict)
    # The bytes that its files hold for a row of each column, once unpacked, by folded name.
    widths: dict[str, float] = field(default_factory=dict)
    bad_rows: int = 0
    total_rows: int = 0
    # Where files were left out for their age: when the newest of the rest was written, in nanoseconds since 1970.
    pruned_log_written: int | None = None
    # The partitions by whose values `where` left files unopened.
    pruned_by: frozenset[str] = frozenset()
    prunes_by_where: bool = True

    def need_duckdb(self) -> None:
        if self.engine.name != "duckdb":
            raise self.error("Spark cannot read it in this form. Use `engine: duckdb`, or export it as flat Parquet.")

    @property
    def duckdb(self) -> "DuckDBEngine":
        self.need_duckdb()
        return cast("DuckDBEngine", self.engine)

    @cached_property
    def renames(self) -> dict[str, str]:
        return {folded(old): new for old, new in self.source.rename.items()}

    def final_name(self, name: str) -> str:
        return self.renames.get(folded(name), name)

    def expected(self, name: str) -> DataType | None:
        type_ = self.like.get(folded(self.final_name(name)))
        return type_ if type_ and type_.kind != "null" else None

    def is_time(self, name: str) -> bool:
        """Whether a stored column is surely the rules' time. A layout may bring another of that name."""
        return not self.source.layout and folded(self.final_name(name)) == folded(self.time or "")

    def knows(self, name: str) -> bool:
        return folded(name) in self.known or folded(name) in self.renames

    def wants(self, name: str) -> bool:
        """Whether the check may use a stored column."""
        is_unused = self.is_unused and name not in LOG_COLUMNS and self.is_unused(self.final_name(name))
        return bool(self.source.layout) or not is_unused

    def error(self, problem: str, kind: type[SkewcheckError] = SkewcheckError) -> SkewcheckError:
        what = f"the {self.role} side" if self.role in ("serving", "offline") else self.role
        return kind(f"Cannot read {what}: {problem}")

    def count_bad_rows(self, count: int, describe_first: Callable[[], str]) -> None:
        """Counts malformed rows, and raises once there are more than `max_bad_rows`."""
        self.bad_rows += count
        if count and self.bad_rows > self.source.max_bad_rows:
            raise self.error(
                f"{describe_first()}. Mend it, or let `max_bad_rows` allow the {plural(self.bad_rows, 'bad row')}."
            )

    def scratch(self, suffix: str = "") -> Path:
        return self.duckdb.spill_folder / f"{self.engine.new_name('input')}{suffix}"

    @contextmanager
    def writing_scratch(self) -> Iterator[None]:
        """Tells a full disk from the faults of the input, which libraries raise as the same kinds of error."""
        try:
            yield
        except (OSError, pl.exceptions.PolarsError) as error:
            if is_disk_full(error):
                raise DiskFullError(self.duckdb.spill_folder) from None
            raise

    def table(self, rows: str) -> RawTable:
        if rows not in self._described:
            self._described[rows] = self.engine.describe(f"select * from {rows} t")
        return RawTable(rows, dict(self._described[rows]))

    @cached_property
    def _described(self) -> dict[str, dict[str, DataType]]:
        return {}

    @cached_property
    def scans(self) -> Scans:
        return Scans(self.engine.dialect)

    def as_they_are(self, names: Iterable[str]) -> dict[str, str]:
        return {name: self.engine.dialect.quote(name) for name in names}

    def query(self, rows: str, names: Iterable[str]) -> str:
        """Returns a query for these columns, spelt so even if the rows have them in another case."""
        return f"select {', '.join(f'{name} as {name}' for name in self.as_they_are(names).values())} from {rows} t"

    def select(self, rows: str, types: Mapping[str, DataType], columns: Mapping[str, str]) -> str:
        """Returns rows that have `columns`, as SQL by name, of rows whose own columns have `types`."""
        quote = self.engine.dialect.quote
        if [*columns.items()] == [*self.as_they_are(types).items()]:
            return rows
        selected = f"(select {', '.join(f'{sql} as {quote(name)}' for name, sql in columns.items())} from {rows} t)"
        self.scans.derive(selected, rows, types, columns)
        return selected

    def replacing(self, raw: RawTable, values: Mapping[str, str]) -> RawTable:
        """Returns the table with other values, as SQL by name, in some of its columns."""
        if not values:
            return raw
        rows = self.select(raw.rows, raw.types, {**self.as_they_are(raw.types), **values})
        return replace(raw, rows=rows, types=self.table(rows).types, with_doubles=None, in_memory=None)

    def check_width(self, columns: int, where: str) -> None:
        if columns > MAX_COLUMNS:
            raise self.error(f"{where} has more than {MAX_COLUMNS:,} columns.")

    def check_names(self, names: Collection[str], where: str) -> None:
        self.check_width(len(names), where)
        seen: dict[str, str] = {}
        for name in names:
            if not name.strip() or "\0" in name:
                raise self.error(f"{where} has a column with no usable name.")
            if folded(name) in seen:
                twins = listed(list(dict.fromkeys([seen[folded(name)], name])))
                raise self.error(f"{where} has two columns named {twins}; case and padding do not count. Rename one.")
            seen[folded(name)] = name
