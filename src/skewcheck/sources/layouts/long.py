"""One row for each feature's name and value."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import polars as pl

from skewcheck.common.errors import NoDataError
from skewcheck.engine.types import TEXT
from skewcheck.rules.source import Layout
from skewcheck.sources.layouts.reshape import Column, as_json, column_named, reshaped
from skewcheck.sources.raw import FILE, MAX_COLUMNS, Load, RawTable
from skewcheck.sources.readers.holding import Holder, can_hold, room

_NAMES, _VALUES = ("feature_name", "feature", "name", "variable"), ("feature_value", "value")
_BYTES_PER_CELL = 100


def _first(raw: RawTable, names: Sequence[str]) -> str | None:
    return next(filter(None, map(raw.find, names)), None)


def is_long(load: Load, raw: RawTable) -> bool:
    return bool(_first(raw, _NAMES[:2]) and _first(raw, _VALUES))


def long(load: Load, raw: RawTable, layout: Layout) -> RawTable:
    engine, dialect = load.engine, load.engine.dialect
    name = column_named(load, raw, layout.name or _first(raw, _NAMES) or _NAMES[0], layout.kind)
    values = [column_named(load, raw, n, layout.kind) for n in layout.value or [_first(raw, _VALUES) or _VALUES[0]]]
    others = [other for other in raw.types if other not in (name, *values, FILE)]
    by = [column_named(load, raw, n, layout.kind) for n in layout.by] or [n for n in others if n not in raw.incidental]
    if not by:
        raise load.error("the long layout needs a column that says which row a value belongs to.")
    value = _value(load, raw, values)
    cells = (
        f"select {dialect.names(others)}, cast({dialect.quote(name)} as string) as _sc_name, {value.sql} as _sc_value"
    )
    cells = (engine.store if raw.costly else engine.view)(f"{cells} from {raw.rows} t", "long")
    found = engine.fetch(f"select distinct _sc_name from {cells} order by 1 limit {MAX_COLUMNS + 1}")
    names = [feature or "" for feature in found["_sc_name"]]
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
    return replace(pivoted, temporary=(*raw.temporary, wide, *([cells] if raw.costly else [])))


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
    return Column(f"cast({quote(names[0])} as string)", TEXT, "cell" if kind == "cell" else "quoted")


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
        load, engine, dialect, holder = self.load, self.load.engine, self.load.engine.dialect, Holder(self.load)
        code = f"enum_code(_sc_name::enum({', '.join(map(dialect.string, self.names))})) as _sc_code"
        columns = f"{dialect.names(self.others)}, {code}, _sc_value"
        parts = 1 + int(engine.count(self.cells) * (_BYTES_PER_CELL + sum(load.widths.values())) // room(load))
        for part in range(parts):
            cells = f"(from {self.cells} where hash({dialect.names(self.by)}) % {parts} = {part})"
            cells = cells if parts > 1 else self.cells
            wide, has_copies = self._spread(engine.fetch(f"select {columns} from {cells}"))
            if has_copies:
                wide, _ = self._spread(engine.fetch(f"select {columns}, _sc_copy from {self._numbered(cells)}"))
            holder.add(wide)
        return holder.table(f"select * exclude (_sc_twice) from ({self._query(with_copies=True)})").rows

    def _spread(self, cells: pl.DataFrame) -> tuple[pl.DataFrame, bool]:
        """Returns the cells' rows, and whether two cells took one place."""
        # Polars would read some names as patterns.
        plain = {name: f"c{n}" for n, name in enumerate(self.others)}
        cells.columns = [plain.get(name, name) for name in cells.columns]
        codes, values = cells.drop_in_place("_sc_code").to_numpy(), cells.drop_in_place("_sc_value")
        by = [*(plain[name] for name in dict.fromkeys(self.by)), *({"_sc_copy"} & {*cells.columns})]
        # A row's cells usually stand together, which leaves far fewer to group.
        differs = pl.any_horizontal(pl.all().ne_missing(pl.all().shift()))
        starts = cells.select(differs | (pl.int_range(pl.len(), dtype=pl.UInt32) == 0)).to_series().arg_true()
        rest = (pl.col(name).min() for name in plain.values() if name not in by)
        rows = cells[starts].with_row_index("run").group_by(by, maintain_order=True).agg("run", *rest)
        row_of_run = np.empty(len(starts), np.int64)
        row_of_run[rows["run"].explode().to_numpy()] = np.repeat(np.arange(rows.height), rows["run"].list.len())
        places = np.full((len(self.names), rows.height), -1, np.int32)
        lengths = np.diff(starts.to_numpy(), append=len(codes))
        places[codes, np.repeat(row_of_run, lengths)] = np.arange(len(codes), dtype=np.int32)
        taken = (pl.Series(of_name).cast(pl.UInt32, strict=False) for of_name in places)
        features = (
            values.rechunk().to_frame().select(pl.first().gather(at).alias(f"_sc_f{n}") for n, at in enumerate(taken))
        )
        kept = pl.DataFrame([rows[column].alias(name) for name, column in plain.items()])
        return kept.hstack(features), bool(np.count_nonzero(places >= 0) < len(codes))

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
