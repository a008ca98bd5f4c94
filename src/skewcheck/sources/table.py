"""Sources once they are loaded."""

from dataclasses import dataclass, field

from skewcheck.engine.types import DataType
from skewcheck.result.model import Input
from skewcheck.sources.direct import Direct


@dataclass(frozen=True)
class LoggedSample:
    """The share of requests that a service logged, and the columns by which it chose them."""

    share: float
    by: tuple[str, ...]


@dataclass(frozen=True)
class Table:
    # The name of a view or table in the engine, renamed and filtered as the rules say.
    relation: str
    types: dict[str, DataType]
    timezone: str = "UTC"
    inputs: list[Input] = field(default_factory=list)
    # Columns that come from how the rows are stored, such as partitions, and so are never features.
    incidental: frozenset[str] = frozenset()
    # Columns whose storage keeps no type, as CSV and the names of folders do not.
    typeless: frozenset[str] = frozenset()
    # Columns of JSON strings, whatever they were then read as.
    strings: frozenset[str] = frozenset()
    direct: Direct | None = None
    # With `direct`: the same rows as `relation`, with `POSITION`.
    numbered: str = ""
    sample: LoggedSample | None = None
    # Where its files say so: the bytes of a row of each column, by folded name.
    widths: dict[str, float] = field(default_factory=dict)


@dataclass(frozen=True)
class Sides:
    serving: Table
    # None where it is recomputed from the log.
    offline: Table | None
