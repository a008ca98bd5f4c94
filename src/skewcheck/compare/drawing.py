"""Fetching the sample of matched rows."""

from collections.abc import Callable, Sequence
from typing import Any

import polars as pl

from skewcheck.compare.comparison import INPUT_CHANGED, Comparison
from skewcheck.compare.rows import REQUEST, ROW, UNIT, Rows
from skewcheck.compare.sample import Sample
from skewcheck.engine.dialect import in_share
from skewcheck.engine.types import INTEGER
from skewcheck.errors import SkewcheckError

MOST_ROWS, FEWEST_ROWS = 20_000, 4_000
MOST_CELLS = 2_500_000
_HEAD_ROWS = 200
# Requests vary in size, so a share of them may hold this many times the rows expected, or as few.
_LEEWAY = 3
# Wider scans fall out of the processor's cache, and Spark stops compiling them.
# But each scan of a very wide table takes a while to plan.
COLUMNS_PER_SCAN, MOST_SCANS = 56, 8

# Further aggregates to take over some of a side's columns, each with an alias of its own.
Totals = Callable[[Rows, Sequence[str]], list[str]]


def _room(comparison: Comparison) -> int:
    """How many rows to hold, given how wide they are."""
    rows = comparison.offline.unique
    cells = len(rows.names)
    if nested := [name for name in rows.names if rows.types[name].nested]:
        head = comparison.engine.fetch(
            f"select * from {comparison.aligned.offline.select(nested)} t limit {_HEAD_ROWS}"
        )
        cells += int(head.estimated_size()) // 8 // max(head.height, 1)
    return max(FEWEST_ROWS if cells < 5000 else FEWEST_ROWS // 8, min(MOST_ROWS, MOST_CELLS // cells))


def draw_sample(comparison: Comparison, totals: Totals) -> tuple[Sample, dict[str, Any], dict[str, Any]]:
    """The uniform sample, and the serving and offline values of `totals`, from one pass over each side."""
    engine, wanted = comparison.engine, _room(comparison)
    share, unit = min(1.0, wanted / comparison.matched_rows), REQUEST
    if share < 1 and comparison.request != comparison.key:
        held = engine.count(comparison.serving.matched.where(in_share(REQUEST, share), [REQUEST]).select([REQUEST]))
        unit = REQUEST if wanted / _LEEWAY < held < wanted * _LEEWAY else ROW
    sides = _with_unit(comparison, unit)
    width = max(COLUMNS_PER_SCAN, len(sides[1].names) // MOST_SCANS + 1)
    scans = [
        (side, rows.names[start : start + width], start)
        for side, rows in enumerate(sides)
        for start in range(0, len(rows.names), width)
    ]

    def scan(side: int, names: list[str], start: int) -> tuple[pl.DataFrame, dict[str, Any]]:
        rows, dialect = sides[side], engine.dialect
        columns = [UNIT, ROW, *rows.with_residues(names)]
        if not start:
            columns += [name for name in rows.own_names if name not in columns]
        row = dialect.make_struct({name: dialect.quote(name) for name in columns})
        sampled = f"array_agg({row}) filter (where {in_share(UNIT, share)}) as sampled"
        found = engine.fetch(f"select {', '.join([sampled, *totals(rows, names)])} from {rows.select(columns)} t")
        frame = found["sampled"].explode().struct.unnest().sort(UNIT, ROW)
        return frame.drop(UNIT, ROW) if start else frame, {total.name: total[0] for total in found.get_columns()[1:]}

    frames, sums = ([list[pl.DataFrame]() for _ in sides], [dict[str, Any]() for _ in sides])
    for (side, _, _), (frame, found) in zip(scans, engine.each(lambda job: scan(*job), scans), strict=True):
        frames[side].append(frame)
        sums[side] |= found
    # The sides have the same keys, so one order pairs them with no join.
    serving, offline = (
        comparison.typed(pl.DataFrame([column for part in parts for column in part])) for parts in frames
    )
    if not serving[ROW].equals(offline[ROW]):
        raise SkewcheckError(INPUT_CHANGED)
    return Sample(serving, offline, serving.height, share, unit, wanted), sums[0], sums[1]


def add_requests(comparison: Comparison, hashes: pl.Series) -> None:
    """Append these units' rows to the sample. If there are too many, those of the lowest hashes."""
    engine, sample = comparison.engine, comparison.sample
    chosen = engine.register(hashes.unique().sort().to_frame(UNIT), "chosen")

    def extended(rows: Rows, held: pl.DataFrame) -> pl.DataFrame:
        added = rows.having_key_in(chosen, [UNIT]).select(held.columns)
        frame = engine.fetch(f"select * from {added} t order by {UNIT}, {ROW} limit {sample.room * _LEEWAY}")
        return pl.concat([held, comparison.typed(frame.sort(UNIT, ROW))], rechunk=True)

    sides = zip(_with_unit(comparison, sample.unit), (sample.serving, sample.offline), strict=True)
    sample.serving, sample.offline = engine.each(lambda side: extended(*side), sides)


def _with_unit(comparison: Comparison, unit: str) -> list[Rows]:
    return [side.matched.adding({UNIT: (unit, INTEGER)}, [unit]) for side in (comparison.serving, comparison.offline)]
