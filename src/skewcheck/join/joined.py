"""The two sides with their rows paired: what every later step works from."""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import date
from functools import cached_property

import polars as pl

from skewcheck.common.sides import BySide
from skewcheck.engine.base import Engine
from skewcheck.engine.types import INTEGER, TIME, DataType
from skewcheck.join.accounting import Side
from skewcheck.join.align import Aligned
from skewcheck.join.columns import Columns
from skewcheck.join.direct import DirectColumns
from skewcheck.join.index import JoinIndex
from skewcheck.join.nearest import PAIRED_AT
from skewcheck.join.parts import LAG, PROBE, TURN, OfflineQuery
from skewcheck.join.recomputed import Recomputed
from skewcheck.join.rows import REQUEST, ROW, Rows, unparsed_of
from skewcheck.join.sampling import Sampler
from skewcheck.join.sizes import Sizes
from skewcheck.result.base import SideName
from skewcheck.result.feature import FeatureResult
from skewcheck.result.model import Fallback, Input, OutsidePeriod
from skewcheck.result.replay import Replay
from skewcheck.rules.model import Rules

# The variant of an offline row that no variant served. It belongs to every variant's list.
UNSERVED = "(not served)"
# What a join holds for each row, besides its features.
KEY_BYTES = 80


@dataclass(frozen=True)
class Joined:
    """Columns keep their names, in a type common to both sides; times are BIGINT epoch microseconds."""

    engine: Engine
    rules: Rules
    aligned: Aligned
    columns: Columns
    serving: Side
    offline: Side
    # What pairs two rows: the rules' key, with the variant and the paired time where those apply.
    # Empty in a check of distributions only, where no row is matched.
    key: list[str]
    request: list[str]
    # The requests that `--sample` keeps.
    sampler: Sampler
    inputs: list[Input]
    # The same check on another date's data.
    for_date: Callable[[date], "Joined"]
    fallback: Fallback | None
    outside_period: OutsidePeriod | None
    # Rows with a placeholder for a time, such as 1970, which `period` keeps.
    undated: BySide[int]
    sizes: Sizes
    hash_is_key: bool
    # The matched rows in memory, where they fit.
    index: JoinIndex | None
    # With an index: each side's columns that can be read without the engine.
    direct_columns: BySide[DirectColumns | None]
    # Where offline is recomputed, and may have been different at an earlier moment.
    recompute: Recomputed | None
    # Where it is recomputed by the user's SQL.
    query: OfflineQuery | None
    # Where offline is recomputed, other than by one query: the histories, views or parts that give each feature.
    sources: Mapping[str, frozenset[str]]
    replay: Replay | None

    @property
    def sides(self) -> BySide[Side]:
        return BySide(self.serving, self.offline)

    @property
    def share(self) -> float:
        return self.sampler.share

    @cached_property
    def names(self) -> list[str]:
        """The user's columns on either side, offline's first."""
        return list(dict.fromkeys([*self.aligned.offline.names, *self.aligned.serving.names]))

    @cached_property
    def types(self) -> dict[str, DataType]:
        """Of every column on either side; serving's where the two could not be brought to one."""
        return {**self.offline.unique.types, **self.serving.unique.types}

    @property
    def matched_rows(self) -> int:
        return self.serving.counts.matched

    @property
    def shown_key(self) -> list[str]:
        """The user's columns that identify a serving row."""
        return [str(self.rules.time) if name == PAIRED_AT else name for name in self.key]

    def new_feature(self, name: str) -> FeatureResult:
        """Returns a feature's result with nothing measured or judged."""
        type_, inputs = self.offline.unique.types.get(name), self.columns.model_inputs
        return FeatureResult(
            name=name,
            type=type_ and type_.kind,
            read_by_model=name in inputs if inputs else None,
            stored_as_text=self.aligned.text_sides.get(name),
        )

    def pairs(self, names: Iterable[str], *, by_hash: bool = True, part: tuple[int, int] = (0, 1)) -> str:
        """What follows FROM to read matched rows as `s` and `o`, with each of `names` on the sides that have it.

        `ROW` and `REQUEST` are names too. `part` is which of how many shares of the keys to read.
        """
        on = [ROW] if self.hash_is_key and by_hash else self.key
        sides = [self.serving.unique, self.offline.unique]
        if part[1] > 1:
            sides = [rows.where(f"{ROW} % {part[1]} = {part[0]}", [ROW]) for rows in sides]
        return _joined(sides[0], sides[1], on, names)

    def pairs_in_parts(self, context: Sequence[str], features: Sequence[str]) -> list[str]:
        """As `pairs`, in shares of the keys. A join that spills is many times slower than several that do not."""
        held = (self.sizes.width(*features) + KEY_BYTES) * self.matched_rows
        parts = math.ceil(held / self.engine.join_memory) if self.engine.join_memory else 1
        return [self.pairs([*context, *features], part=(part, parts)) for part in range(parts)]

    def pairs_earlier(self, turns: Rows, names: Sequence[str]) -> tuple[str, Rows]:
        """As `pairs`, for serving rows in `TURN`s against offline recomputed their `LAG` before; and offline's rows."""
        assert self.recompute
        probes = turns.adding({PROBE: (turns.hash_of([*self.rules.key, TURN]), INTEGER)}, [*self.rules.key, TURN])
        offline = self.recompute.earlier(probes, names)
        return _joined(probes, offline, [PROBE], [ROW, REQUEST, LAG, TURN, *names]), offline

    def pairs_within(self, serving: Rows, names: Sequence[str], seconds: float) -> tuple[str, Rows]:
        """As `pairs_earlier`, against every version that a history gave in that many seconds before each row."""
        assert self.recompute
        offline = self.recompute.versions_within(serving, names, seconds)
        return _joined(serving, offline, self.rules.key, [ROW, REQUEST, *names]), offline

    def unmatched(self, side: SideName) -> Rows:
        """Returns a side's rows whose key the other side lacks."""
        own, other = (self.serving, self.offline) if side == "serving" else (self.offline, self.serving)
        return own.unique.lacking_key_in(other.unique.select(self.key), self.key)

    def kept_for_looking_back(self, serving: Rows, requests: str, names: Sequence[str]) -> Rows:
        """Returns the rows of a table's `REQUEST`s, stored with the columns that it takes to recompute these features.

        Requests are whole, since the user's SQL may compare a request's rows.
        """
        assert self.recompute
        needed = serving.with_unparsed([ROW, REQUEST, *self.recompute.reads, *names])
        chosen = replace(serving.having_key_in(requests, [REQUEST]), types={n: serving.types[n] for n in needed})
        return chosen.kept_in(self.engine, "requests")

    def on_either_side(self, name: str) -> str:
        """SQL over `pairs` for a column: serving's, where serving has it."""
        return f"{'s' if name in self.serving.unique.types else 'o'}.{self.engine.dialect.quote(name)}"

    def missing(self, side: str, name: str) -> str:
        """SQL over `pairs` for whether side `s` or `o` has no value."""
        unparsed = self._unparsed(side, (self.serving if side == "s" else self.offline).unique, name)
        unreadable = "" if unparsed == "null" else f" and {unparsed} is null"
        return f"({side}.{self.engine.dialect.quote(name)} is null{unreadable})"

    def typed(self, frame: pl.DataFrame, names: Mapping[str, str] | None = None) -> pl.DataFrame:
        """A fetched frame with its times as UTC datetimes. `names` says which column an alias stands for."""
        served, computed = self.serving.unique.types, self.offline.unique.types
        stands_for = ((alias, (names or {}).get(alias, alias)) for alias in frame.columns)
        times = [alias for alias, name in stands_for if served.get(name, computed.get(name)) == TIME]
        return frame.cast(dict.fromkeys(times, pl.Datetime("us", "UTC"))) if times else frame

    def _unparsed(self, side: str, rows: Rows, name: str) -> str:
        return f"{side}.{rows.dialect.quote(unparsed_of(name))}" if unparsed_of(name) in rows.types else "null"


def at_lags(serving: Rows, seconds: Sequence[float]) -> Rows:
    """Returns each row once for each of these lags, whose place is its `TURN`."""
    lags = ", ".join(f"({turn}, {round(lag * 1e6)})" for turn, lag in enumerate(seconds))
    columns = {name: (f"cast(l.{name} as bigint)", INTEGER) for name in (TURN, LAG)}
    return serving.adding(columns, [], f"cross join (values {lags}) as l({TURN}, {LAG})")


def _joined(serving: Rows, offline: Rows, on: list[str], names: Iterable[str]) -> str:
    names = [*on, *names]
    left, right = (rows.select(rows.with_unparsed(names)) for rows in (serving, offline))
    return f"{left} s join {right} o on {serving.dialect.same_key(on, 's', 'o')}"
