"""A bounded sample of each whole side, with lists summarised and floats brought to one precision."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import polars as pl

from skewcheck.compare.arrays import is_among
from skewcheck.compare.comparison import Comparison
from skewcheck.drift.identifiers import names_an_identifier
from skewcheck.engine.dialect import in_share
from skewcheck.engine.types import BOOLEAN, INTEGER, NUMBER, DataType
from skewcheck.join.rows import OWN, ROW, UNIT, Rows, unparsed_of

# Chance moves a distance by far less than the smallest large effect at these sizes, so more rows would add little.
MOST_ROWS, FEWEST_ROWS, MOST_CELLS = 20_000, 6_000, 2_500_000
# Too few rows to make any difference large, and enough requests for a large one to be significant.
FEW_UNMATCHED, FEWEST_REQUESTS = 0.002, 800
LENGTHS, NORMS, UNREADABLE = "lengths", "norms", "unreadable"


def summary_of(name: str, summary: str) -> str:
    return f"{OWN}{summary}_{name}"


@dataclass(frozen=True)
class Samples:
    """Offline first. A list's column holds its length, and times are epoch microseconds."""

    frames: Sequence[pl.DataFrame]
    # The rows of the whole sides.
    rows: Sequence[int]
    types: dict[str, DataType]
    # Columns known to say whose row it is; a side may lack them.
    entities: Sequence[str] = ()
    # The rules' time column, where they name one.
    time: Sequence[str] = ()
    # Other columns that are not features, but whose names suggest that they group the rows.
    others: Sequence[str] = ()

    def cells(self, name: str) -> list[pl.Series]:
        dtype = next(frame[name].dtype for frame in self.frames if name in frame)
        return [
            frame.get_column(name) if name in frame else pl.repeat(None, frame.height, dtype=dtype, eager=True)
            for frame in self.frames
        ]


def draw_samples(comparison: Comparison, most_rows: int = MOST_ROWS) -> Samples:
    features, sides = comparison.columns.features, summarised_sides(comparison)
    types = {**comparison.serving.unique.types, **comparison.offline.unique.types}
    plain = [name for name, type_ in types.items() if not (type_.nested or name in comparison.aligned.incomparable)]
    entities = [name for name in plain if name in (*comparison.rules.entities, *comparison.request)]
    known = {*features, *entities}
    others = [name for name in plain if name not in known and not name.startswith(OWN) and names_an_identifier(name)]
    time = [comparison.rules.time] if comparison.rules.time else []
    summaries = [summary_of(name, part) for name in features for part in (NORMS, UNREADABLE)]
    names = [*features, *entities, *time, *others, *summaries]
    wanted = min(most_rows, max(FEWEST_ROWS, MOST_CELLS // len(features)))
    sizes = [
        side.counts.matched + side.counts.unmatched if comparison.key else side.counts.rows
        for side in (comparison.offline, comparison.serving)
    ]

    def draw(side: int) -> pl.DataFrame:
        rows = sides[side]
        columns = list(dict.fromkeys([ROW, *(name for name in names if name in rows.types)]))
        if (held := _held_already(comparison, side, columns, wanted)) is not None:
            return held
        share, direct = wanted / sizes[side], comparison.direct[1 - side]
        plain = [name for name in columns if name in types and not types[name].nested]
        # Where keys repeat, only the engine knows which rows count.
        found = direct.in_share(plain, share) if direct and comparison.hash_is_key else {}
        if rest := [name for name in columns if name not in found]:
            query = f"select * from {rows.select([ROW, *rest])} t where {in_share(ROW, share)}"
            found |= comparison.engine.fetch(query).sort(ROW).to_dict()
        return pl.DataFrame([found[name] for name in columns])

    frames = comparison.engine.each(draw, range(2))
    return Samples(frames, sizes, {name: types[name] for name in features}, entities, time, others)


def _held_already(comparison: Comparison, side: int, columns: list[str], wanted: int) -> pl.DataFrame | None:
    """Where next to all of a side is matched, as a sampled log is, the sample of pairs saves reading it again."""
    sample, counts = comparison.sample, (comparison.offline, comparison.serving)[side].counts
    frame = (sample.offline, sample.serving)[side].head(sample.uniform)
    if not comparison.key or counts.unmatched > FEW_UNMATCHED * counts.matched or not {*columns} <= {*frame.columns}:
        return None
    is_nested = any(frame[name].dtype.is_nested() for name in columns)
    if is_nested or (sample.share < 1 and frame[UNIT].n_unique() < FEWEST_REQUESTS):
        return None
    frame = frame.select(columns)[frame[ROW].arg_sort()[:wanted]]
    return frame.cast({pl.Datetime("us", "UTC"): pl.Int64})


def summarised_sides(comparison: Comparison) -> list[Rows]:
    """Offline and serving, with `ROW` and the summaries."""
    sides = []
    for rows in (comparison.offline.unique, comparison.serving.unique):
        dialect = rows.dialect
        if ROW not in rows.types:
            rows = rows.adding({ROW: (dialect.hash(dialect.row_position()), INTEGER)}, [])
        summaries, needs = dict[str, tuple[str, DataType]](), []
        for name in comparison.columns.features:
            if found := _summaries(rows, name):
                summaries |= found
                needs += rows.with_unparsed([name])
        sides.append(rows.adding(summaries, needs))
    return sides


def _summaries(rows: Rows, name: str) -> dict[str, tuple[str, DataType]]:
    dialect, type_, found = rows.dialect, rows.types[name], {}
    value = f"t.{dialect.quote(name)}"
    if unparsed_of(name) in rows.types:
        unreadable = f"{value} is null and t.{dialect.quote(unparsed_of(name))} is not null"
        found[summary_of(name, UNREADABLE)] = (f"({unreadable})", BOOLEAN)
    if type_.nested:
        found[name] = (f"cast({dialect.length(value)} as bigint)", INTEGER)
        if squares := _sum_of_squares(rows, value, type_):
            found[summary_of(name, NORMS)] = (f"sqrt({squares})", NUMBER)
    return found


def _sum_of_squares(rows: Rows, value: str, type_: DataType) -> str | None:
    """Of the floats in a nested value. Lists of integers are mostly ids, which have no size."""
    dialect = rows.dialect
    if type_.kind == "number":
        return f"coalesce({value} * {value}, 0)"
    if type_.kind == "struct":
        parts = (_sum_of_squares(rows, dialect.field(value, name), child) for name, child in type_.children)
        return " + ".join(filter(None, parts)) or None
    if not type_.nested:
        return None
    item = type_.item if type_.kind == "list" else DataType("struct", type_.children)
    if not _sum_of_squares(rows, value, item):
        return None
    return dialect.total(dialect.transform(value, lambda each: str(_sum_of_squares(rows, each, item))))


def differ_in_precision(offline: pl.Series, serving: pl.Series) -> bool:
    """Whether floats that are equal as float32 differ as they are, which would make 0.1 a shift from 0.1."""
    if not offline.dtype.is_float():
        return False
    sides = [side.drop_nulls().to_numpy() for side in (offline, serving)]
    finite = sides[0][np.isfinite(sides[0])]
    if not len(finite) or not len(sides[1]) or np.abs(finite).max() > 1e38:
        return False
    if 1e-12 < np.ptp(finite) / max(np.abs(finite).max(), 1e-300) < 1e-3:
        # Such as epoch seconds, which float32 would blur.
        return False
    with np.errstate(over="ignore"):
        known = [is_among(*(np.sort(s[:2000].astype(t)) for s in sides[::-1])).mean() for t in (np.float64, np.float32)]
    return bool(known[1] > known[0] + 0.005)
