"""Fetching the sample of matched rows."""

from collections.abc import Callable

import polars as pl

from skewcheck.compare.comparison import Comparison
from skewcheck.compare.rows import REQUEST, ROW, UNIT, Rows
from skewcheck.compare.sample import Sample
from skewcheck.engine.dialect import in_share
from skewcheck.engine.types import INTEGER

MOST_ROWS, FEWEST_ROWS = 20_000, 4_000
MOST_CELLS = 2_500_000
_HEAD_ROWS = 200
# Requests vary in size, so a share of them may hold this many times the rows expected, or as few.
_LEEWAY = 3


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


def draw_sample(comparison: Comparison) -> Sample:
    wanted = _room(comparison)
    share = min(1.0, wanted / comparison.matched_rows)
    for unit in (REQUEST, ROW):
        frames = _fetch(comparison, unit, lambda rows: rows.where(in_share(UNIT, share), [UNIT]), wanted * _LEEWAY)
        if share == 1 or wanted / _LEEWAY < frames[0].height < wanted * _LEEWAY:
            break
    return Sample(frames[0], frames[1], frames[0].height, share, unit, wanted)


def add_requests(comparison: Comparison, hashes: pl.Series) -> None:
    """Append these units' rows to the sample. If there are too many, those of the lowest hashes."""
    chosen = comparison.engine.register(hashes.unique().sort().to_frame(UNIT), "chosen")
    sample = comparison.sample
    frames = _fetch(
        comparison, sample.unit, lambda rows: rows.having_key_in(chosen, [UNIT]), sample.room * _LEEWAY, ordered=True
    )
    sample.serving, sample.offline = (
        pl.concat([held, added], rechunk=True)
        for held, added in zip((sample.serving, sample.offline), frames, strict=True)
    )


def _fetch(
    comparison: Comparison, unit: str, choose: Callable[[Rows], Rows], most_rows: int, ordered: bool = False
) -> list[pl.DataFrame]:
    def one_side(rows: Rows) -> pl.DataFrame:
        rows = choose(rows.adding({UNIT: (unit, INTEGER)}, [unit]))
        order = f"order by {UNIT}, {ROW} " if ordered else ""
        frame = comparison.engine.fetch(f"select * from {rows.select(rows.types)} t {order}limit {most_rows}")
        return comparison.typed(frame.sort(UNIT, ROW))

    # The sides have the same keys, so one order pairs them with no join.
    return comparison.engine.each(one_side, [comparison.serving.matched, comparison.offline.matched])
