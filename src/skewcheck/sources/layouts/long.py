"""One row for each feature's name and value."""

from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np
import polars as pl

from skewcheck.common.errors import NoDataError
from skewcheck.engine.base import EngineError
from skewcheck.engine.types import TEXT
from skewcheck.rules.source import Layout
from skewcheck.sources.layouts.reshape import Column, as_json, column_named, reshaped
from skewcheck.sources.raw import FILE, LONG_NAMES, LONG_VALUES, MAX_COLUMNS, Load, RawTable
from skewcheck.sources.readers.entries import TwiceError, as_columns, codes_of
from skewcheck.sources.readers.holding import Holder, can_hold, release, room, stream_rows

_BYTES_PER_CELL = 100
# How many places a batch may take for each of its cells.
_MOST_SPARSE = 4
_SCATTERED = "A row's cells do not stand together."


def _first(raw: RawTable, names: Sequence[str]) -> str | None:
    return next(filter(None, map(raw.find, names)), None)


def is_long(load: Load, raw: RawTable) -> bool:
    return bool(_first(raw, LONG_NAMES[:2]) and _first(raw, LONG_VALUES))


def long(load: Load, raw: RawTable, layout: Layout) -> RawTable:
    engine, dialect = load.engine, load.engine.dialect
    name = column_named(load, raw, layout.name or _first(raw, LONG_NAMES) or LONG_NAMES[0], layout.kind)
    values = [
        column_named(load, raw, n, layout.kind) for n in layout.value or [_first(raw, LONG_VALUES) or LONG_VALUES[0]]
    ]
    others = [other for other in raw.types if other not in (name, *values, FILE)]
    by = [column_named(load, raw, n, layout.kind) for n in layout.by] or [n for n in others if n not in raw.incidental]
    if not by:
        raise load.error("the long layout needs a column that says which row a value belongs to.")
    value = _value(load, raw, values)
    text = dialect.quote(name) if _is_plain_text(raw, name) else f"cast({dialect.quote(name)} as string)"
    cells = load.select(raw.rows, raw.types, load.as_they_are(others) | {"_sc_name": text, "_sc_value": value.sql})
    if raw.costly:
        cells = engine.store(f"select * from {cells} t", "long")
    temporary = (*raw.temporary, cells) if raw.costly else raw.temporary
    found = engine.fetch(f"select distinct _sc_name from {cells} t order by 1 limit {MAX_COLUMNS + 1}")["_sc_name"]
    names = [feature for feature in found if feature and feature.strip(" ")]
    if len(names) < len(found):
        nameless = engine.count(f"(select 1 from {cells} t where coalesce(trim(_sc_name), '') = '')")
        load.count_bad_rows(nameless, lambda: f"a row of {load.source.location} has nothing under {name}")
        cells = f"(select * from {cells} t where trim(_sc_name) <> '')"
    load.check_names(names, load.source.location)
    if not names:
        raise load.error(f"{load.source.location} has no rows.", NoDataError)
    pivot, types = _Pivot(load, cells, by, others, names), load.table(cells).types
    # Decimals and nanoseconds come back from Polars whole, and the engine's pivot is far slower.
    held = can_hold(replace(type_, nanos=False) for type_ in types.values() if type_.kind != "decimal")
    in_polars = engine.in_process and held and not any(types[other].nested for other in others)
    wide = pivot.in_polars() if in_polars else pivot.in_engine()
    features = {feature: replace(value, sql=f"_sc_f{n}") for n, feature in enumerate(names)}
    pivoted = reshaped(load, raw, wide, [name, *values, FILE], features)
    return replace(pivoted, temporary=(*temporary, wide))


def _is_plain_text(raw: RawTable, name: str) -> bool:
    return raw.types[name] == TEXT and not raw.types[name].json


def _value(load: Load, raw: RawTable, names: Sequence[str]) -> Column:
    """Several columns are one for each type, of which a row fills one."""
    quote, kind = load.engine.dialect.quote, raw.untyped.get(names[0])
    if len(names) > 1 or kind == "json":
        texts = (
            as_json(load, raw, n) if raw.untyped.get(n) == "json" else f"cast({quote(n)} as string)" for n in names
        )
        return Column(f"coalesce({', '.join(texts)})", TEXT, "cell" if kind == "cell" else "quoted")
    type_ = raw.types[names[0]]
    if type_ != TEXT:
        return Column(quote(names[0]), type_)
    text = quote(names[0]) if _is_plain_text(raw, names[0]) else f"cast({quote(names[0])} as string)"
    return Column(text, TEXT, "cell" if kind == "cell" else "quoted")


def _changes(cells: pl.DataFrame, names: Iterable[str]) -> np.ndarray:
    """Returns whether each cell is the first, or differs from the one before in any of these columns."""
    differs = np.zeros(cells.height, bool)
    differs[:1] = True
    for name in names:
        column = cells[name].alias("column")
        differs[1:] |= column[1:].ne_missing(column[:-1]).to_numpy()
    return differs


@dataclass(frozen=True)
class _Pivot:
    """Stores a row of `others` for each value of `by`, with a `_sc_fN` for each name.

    A feature logged twice gets a second row, so that two values count as ambiguous and neither is lost. Numbering
    such copies takes a sort, so it is done only once one is found.
    """

    load: Load
    cells: str
    by: Sequence[str]
    others: Sequence[str]
    names: Sequence[str]

    def in_engine(self) -> str:
        engine = self.load.engine
        wide = engine.store(self._query(with_copies=False), "wide")
        if not engine.count(f"(select 1 from {wide} where _sc_twice limit 1)"):
            return wide
        engine.drop(wide)
        return engine.store(self._query(with_copies=True), "wide")

    def in_polars(self) -> str:
        """An aggregate for each name would test every cell as many times."""
        with suppress(EngineError):
            return self._in_one_pass()
        load, holder, by = self.load, Holder(self.load), self.load.engine.dialect.names(self.by)
        parts = 1 + int(load.engine.count(self.cells) * (_BYTES_PER_CELL + sum(load.widths.values())) // room(load))
        for part in range(parts):
            cells = f"(from {self.cells} where hash({by}) % {parts} = {part})" if parts > 1 else self.cells
            try:
                holder.add(self._spread(load.engine.fetch(f"from {cells}")))
            except TwiceError:
                holder.add(self._spread(load.engine.fetch(f"from {self._numbered(cells)}")))
        return self._held(holder)

    def _in_one_pass(self) -> str:
        """Fails with `EngineError` unless each row's cells stand together, as a service logs them."""
        load, holder, ends = self.load, Holder(self.load), list[pl.DataFrame]()

        def work(cells: pl.DataFrame) -> pl.DataFrame:
            starts = np.flatnonzero(is_new := _changes(cells, self.by))
            # The first row and the last may go on in another batch.
            first, last = (int(starts[1]), int(starts[-1])) if len(starts) > 1 else (0, 0)
            outer, width = pl.concat([cells[:first], cells[last:]]), len(self.names)
            if outer.height > 2 * width or (len(starts) - 2) * width > _MOST_SPARSE * cells.height:
                raise EngineError(_SCATTERED)
            # A copy, since a slice would keep all of its batch in memory.
            ends.append(pl.read_ipc(outer.write_ipc(None).getvalue()))
            return self._spread(cells[first:last], is_new[first:last])

        names = [*self.others, "_sc_name", "_sc_value"]
        with load.engine.keeping_order(), holder.adding(work) as take:
            stream_rows(load, self.cells, names, take, _BYTES_PER_CELL + sum(load.widths.values()))
        holder.add(self._spread(pl.concat(ends)))
        wide, by = self._held(holder), load.engine.dialect.names(self.by)
        if load.engine.count(f"(select 1 from {wide} group by {by} having count(*) > 1 limit 1)"):
            release(load, [wide])
            raise EngineError(_SCATTERED)
        return wide

    def _held(self, holder: Holder) -> str:
        return holder.table(f"select * exclude (_sc_twice) from ({self._query(with_copies=True)})").rows

    def _spread(self, cells: pl.DataFrame, is_new: np.ndarray | None = None) -> pl.DataFrame:
        """Returns the cells' rows. `is_new` is where `by` changes: only the first cell of each run is grouped."""
        is_new = _changes(cells, self.by) if is_new is None else is_new
        starts = np.flatnonzero(is_new | _changes(cells, {*cells.columns} - {*self.by, "_sc_name", "_sc_value"}))
        # Polars would read some names as patterns.
        plain = {name: f"c{n}" for n, name in enumerate(cells.columns) if name not in ("_sc_name", "_sc_value")}
        by = [plain[name] for name in dict.fromkeys([*self.by, "_sc_copy"]) if name in plain]
        rest = (pl.col(name).min() for name in plain.values() if name not in by)
        runs = pl.DataFrame([cells[name].alias(column)[starts] for name, column in plain.items()])
        rows = runs.with_row_index("run").group_by(by, maintain_order=True).agg("run", *rest)
        row_of_run = np.empty(len(starts), np.int32)
        row_of_run[rows["run"].explode().to_numpy()] = np.repeat(np.arange(rows.height), rows["run"].list.len())
        row_of_cell = np.repeat(row_of_run, np.diff(starts, append=cells.height))
        codes, names = codes_of(cells["_sc_name"], self.names), [f"_sc_f{n}" for n in range(len(self.names))]
        # Cells of one copy have one value.
        features = as_columns(cells["_sc_value"], row_of_cell, codes, rows.height, names, once="_sc_copy" not in plain)
        return pl.DataFrame([*(rows[plain[name]].alias(name) for name in self.others), *features])

    def _numbered(self, cells: str) -> str:
        copy = (
            f"dense_rank() over (partition by {self.load.engine.dialect.names(self.by)}, _sc_name order by _sc_value)"
        )
        return f"(select *, {copy} as _sc_copy from {cells} t)"

    def _query(self, with_copies: bool) -> str:
        """With `_sc_twice` where a row has a name more than once."""
        dialect, by = self.load.engine.dialect, self.load.engine.dialect.names(self.by)
        quoted = self.load.as_they_are(self.others).items()
        kept = ", ".join(column if name in self.by else f"min({column}) as {column}" for name, column in quoted)
        texts = enumerate(map(dialect.string, self.names))
        each = ", ".join(f"min(_sc_value) filter (where _sc_name = {text}) as _sc_f{n}" for n, text in texts)
        rows, by = (self._numbered(self.cells), f"{by}, _sc_copy") if with_copies else (self.cells, by)
        return f"select {kept}, {each}, count(distinct _sc_name) < count(*) as _sc_twice from {rows} t group by {by}"
