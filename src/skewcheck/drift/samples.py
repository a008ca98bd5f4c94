"""A bounded sample of each whole side, in which lists and maps are summarised by their length and norm."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import polars as pl

from skewcheck.common.sides import BySide
from skewcheck.compare.comparison import Comparison
from skewcheck.drift.identifiers import names_an_identifier
from skewcheck.engine.types import BOOLEAN, INTEGER, NUMBER, DataType
from skewcheck.join.joined import Joined
from skewcheck.join.rows import OWN, ROW, UNIT, Rows, unparsed_of
from skewcheck.join.sampling import Sampler
from skewcheck.rules.sensitivity import Sensitivity

# Chance moves a distance by far less than the smallest large effect at these sizes, so more rows would add little.
MOST_ROWS, FEWEST_ROWS, MOST_CELLS = 20_000, 6_000, 2_500_000
# Too few rows to make any difference large, and enough requests for a large one to be significant.
FEW_UNMATCHED, FEWEST_REQUESTS = 0.002, 800
NORMS, UNREADABLE = "norms", "unreadable"


def summary_of(name: str, summary: str) -> str:
    return f"{OWN}{summary}_{name}"


@dataclass(frozen=True)
class Samples:
    """A list's column holds its length, and times are epoch microseconds."""

    # Each side's sampled columns by name. One that is not a feature may be on one side only.
    columns: BySide[dict[str, pl.Series]]
    # The rows of the whole sides.
    rows: BySide[int]
    # Of the features.
    types: dict[str, DataType]
    # The declared columns that say whose row it is.
    entities: Sequence[str] = ()
    # The rules' time column, where they name one.
    time: Sequence[str] = ()
    # Columns that are not features, but are named like ids.
    other_ids: Sequence[str] = ()

    @property
    def heights(self) -> BySide[int]:
        return self.columns.map(lambda side: len(next(iter(side.values()))))

    def cells(self, name: str) -> BySide[pl.Series]:
        """Returns a column of both sides; all null on a side that lacks it."""
        serving, offline = self.columns.map(lambda side: side.get(name))
        if serving is not None and offline is not None:
            return BySide(serving, offline)
        if serving is not None:
            return BySide(serving, serving.clear(self.heights.offline))
        return BySide(self.columns.offline[name].clear(self.heights.serving), self.columns.offline[name])

    def unreadable(self, name: str) -> BySide[np.ndarray] | None:
        """Returns the rows whose text is not a value of the other side's type; None if there are none."""
        if all(summary_of(name, UNREADABLE) not in side for side in self.columns):
            return None
        flags = self.cells(summary_of(name, UNREADABLE)).map(lambda side: side.fill_null(False).to_numpy())
        return flags if any(side.any() for side in flags) else None


def draw_samples(comparison: Comparison, most_rows: int = MOST_ROWS) -> Samples:
    """Returns about `most_rows` rows a side. If a column is sensitive they have all columns, to find its copies."""
    rules, features, sides = comparison.rules, comparison.columns.features, summarised_sides(comparison)
    types = {**comparison.serving.unique.types, **comparison.offline.unique.types}
    flat = [name for name, type_ in types.items() if not (type_.nested or name.startswith(OWN))]
    comparable = [name for name in flat if name not in comparison.aligned.incomparable]
    entities = [name for name in comparable if name in (*rules.entities, *comparison.request)]
    known = {*features, *entities}
    other_ids = [name for name in comparable if name not in known and names_an_identifier(name)]
    time = [rules.time] if rules.time else []
    summaries = {summary_of(name, part): name for name in features for part in (NORMS, UNREADABLE)}
    secrets = flat if Sensitivity(rules).patterns and not comparison.key else []
    names = dict.fromkeys([ROW, *features, *entities, *time, *other_ids, *summaries, *secrets])
    wanted = min(most_rows, max(FEWEST_ROWS, MOST_CELLS // max(len(features), len(secrets))))
    wanted = comparison.sizes.sample_rows((name for name in flat if name in names), wanted)
    sizes = comparison.sides.map(lambda s: s.counts.matched + s.counts.unmatched if comparison.key else s.counts.rows)

    def draw(side: int) -> dict[str, pl.Series]:
        columns = [name for name in names if name in sides[side].types]
        if (paired := _from_paired_sample(comparison, side, columns, wanted)) is not None:
            return paired.to_dict()
        sampler, direct = Sampler([ROW], min(wanted / sizes[side], 1)), comparison.direct[side]
        stored = [name for name in columns if name in types and not types[name].nested]
        # Where keys repeat, only the engine knows which rows count.
        found = direct.in_share(stored, sampler.share) if direct and comparison.hash_is_key else {}
        rest = dict.fromkeys(name for name in columns if name not in found)
        for group in comparison.sizes.scans(name for name in rest if name not in summaries):
            # A summary is computed from its feature's values.
            group += [own for own, name in summaries.items() if own in rest and name in group]
            query = f"select * from {sampler.keep(sides[side]).select([ROW, *group])} t"
            found |= comparison.engine.fetch(query).sort(ROW).to_dict()
        return found

    drawn = BySide(*comparison.engine.each(draw, range(2), comparison.sizes.scan_bytes(names.keys() & types)))
    return Samples(drawn, sizes, {name: types[name] for name in features}, entities, time, other_ids)


def _from_paired_sample(comparison: Comparison, side: int, columns: list[str], wanted: int) -> pl.DataFrame | None:
    """Returns rows of the sample of pairs where nearly all of the side is matched, which saves reading it again."""
    sample, counts = comparison.sample, comparison.sides[side].counts
    frame = (sample.serving, sample.offline)[side].head(sample.uniform)
    if not comparison.key or counts.unmatched > FEW_UNMATCHED * counts.matched or not {*columns} <= {*frame.columns}:
        return None
    is_nested = any(frame[name].dtype.is_nested() for name in columns)
    if is_nested or (sample.share < 1 and frame[UNIT].n_unique() < FEWEST_REQUESTS):
        return None
    frame = frame.select(columns)[frame[ROW].arg_sort()[:wanted]]
    return frame.cast({pl.Datetime("us", "UTC"): pl.Int64})


def summarised_sides(joined: Joined) -> BySide[Rows]:
    """Returns the whole sides with `ROW` and the summaries."""

    def summarised(rows: Rows) -> Rows:
        if ROW not in rows.types:
            rows = rows.adding({ROW: (rows.dialect.hash(rows.dialect.row_position()), INTEGER)}, [])
        summaries, needs = dict[str, tuple[str, DataType]](), []
        for name in joined.columns.features:
            if found := _summaries(rows, name):
                summaries |= found
                needs += rows.with_unparsed([name])
        return rows.adding(summaries, needs)

    return joined.sides.map(lambda side: summarised(side.unique))


def _summaries(rows: Rows, name: str) -> dict[str, tuple[str, DataType]]:
    dialect, type_, found = rows.dialect, rows.types[name], {}
    value = f"t.{dialect.quote(name)}"
    if unparsed_of(name) in rows.types:
        unreadable = f"{value} is null and t.{dialect.quote(unparsed_of(name))} is not null"
        found[summary_of(name, UNREADABLE)] = (f"({unreadable})", BOOLEAN)
    if type_.nested:
        found[name] = (f"cast({_size(rows, value, type_)} as bigint)", INTEGER)
        if squares := _sum_of_squares(rows, value, type_):
            found[summary_of(name, NORMS)] = (f"sqrt({squares})", NUMBER)
    return found


def _size(rows: Rows, value: str, type_: DataType) -> str:
    """Returns SQL for the number of items in a list or map, or of the fields that a struct has a value in."""
    if type_.kind != "struct":
        return rows.dialect.length(value)
    fields = (f"cast({rows.dialect.field(value, name)} is not null as int)" for name, _ in type_.children)
    return f"case when {value} is not null then {' + '.join(fields)} end"


def _sum_of_squares(rows: Rows, value: str, type_: DataType) -> str | None:
    """Returns SQL over the floats in a nested value. Integers are left out, since in lists they are mostly ids."""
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
