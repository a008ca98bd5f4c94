"""Drawing the sample of matched rows, and adding to it the requests that hold rare mismatches."""

from collections.abc import Callable, Collection, Sequence
from typing import Any

import numpy as np
import polars as pl

from skewcheck.common.errors import SkewcheckError
from skewcheck.common.sides import BySide
from skewcheck.compare.arrays import unique
from skewcheck.compare.comparison import Comparison
from skewcheck.compare.direct import Columns, DirectSide
from skewcheck.compare.sample import Evidence
from skewcheck.engine.dialect import last_in_share
from skewcheck.engine.types import INTEGER
from skewcheck.join.index import INPUT_CHANGED
from skewcheck.join.rows import REQUEST, ROW, UNIT, Rows
from skewcheck.join.sampling import Sampler

MOST_ROWS, FEWEST_ROWS = 20_000, 4_000
MOST_CELLS = 2_500_000
# Requests vary in size, so a share of them may hold this many times the rows expected, or as few.
_LEEWAY = 3
# Wider scans fall out of the processor's cache, and Spark stops compiling them.
# But each scan of a very wide table takes a while to plan.
COLUMNS_PER_SCAN, MOST_SCANS = 56, 8

MOST_MOMENTS = 20_000
# A feature with mismatches in fewer of the sample's requests than this has more requests fetched for it.
ENOUGH_REQUESTS = 150
# Fetching them reads both sides again. For a feature that has this many, only twice as many are worth that.
_FEW_REQUESTS = 30

# Further aggregates to take over some of a side's columns, each with an alias of its own.
Totals = Callable[[Rows, Sequence[str]], list[str]]


def _room(comparison: Comparison) -> int:
    """How many rows to hold, given how wide they are."""
    rows, sizes = comparison.offline.unique, comparison.sizes
    cells = len(rows.names) + int(sizes.width(*(name for name in rows.names if rows.types[name].nested))) // 8
    wanted = max(FEWEST_ROWS if cells < 5000 else FEWEST_ROWS // 8, min(MOST_ROWS, MOST_CELLS // cells))
    return sizes.sample_rows(comparison.names, wanted)


def draw_sample(
    comparison: Comparison,
    features: Collection[str],
    read_directly: Callable[[np.ndarray], BySide[Columns]] | None,
    totals: Totals,
) -> BySide[dict[str, Any]]:
    """Fill in `comparison.sample` with its uniform rows, in one pass over each side.

    The `features` that `read_directly` leaves out are read by the engine. Returns each side's `totals` of those.
    """
    index, wanted = comparison.index, _room(comparison)
    share, unit = min(1.0, wanted / comparison.matched_rows), REQUEST
    if not _agree_on_requests(comparison):
        unit = ROW
    elif share < 1 and comparison.request != comparison.key:
        if index:
            held = int((index.request <= last_in_share(share)).sum())
        else:
            requests = Sampler([REQUEST], share).keep(comparison.serving.matched)
            held = comparison.engine.count(requests.select([REQUEST]))
        unit = REQUEST if wanted / _LEEWAY < held < wanted * _LEEWAY else ROW
    sample = comparison.sample
    sample.share, sample.unit, sample.room = share, unit, wanted
    sides = _with_unit(comparison)
    row_indexes, columns = _find_in_index(comparison, lambda units: units <= last_in_share(share))
    if read_directly:
        columns = BySide(*(hashes | found for hashes, found in zip(columns, read_directly(row_indexes), strict=True)))
    _add_directly(comparison, columns, row_indexes, but=set(features))
    scans = []
    for side, rows in enumerate(sides):
        names = [name for name in (*rows.names, *rows.own_names) if name not in columns[side]]
        most = max(COLUMNS_PER_SCAN, len(names) // MOST_SCANS + 1)
        scans += [(side, group) for group in comparison.sizes.scans(names, most)]

    def scan(side: int, names: list[str]) -> tuple[pl.DataFrame, dict[str, Any]]:
        rows, engine = sides[side], comparison.engine
        read = list(dict.fromkeys([UNIT, ROW, *rows.with_unparsed(names)]))
        row = engine.dialect.make_struct({name: engine.dialect.quote(name) for name in read})
        sampled = f"array_agg({row}) filter (where {Sampler([UNIT], share).holds(engine.dialect)}) as sampled"
        found = engine.fetch(f"select {', '.join([sampled, *totals(rows, names)])} from {rows.select(read)} t")
        frame = found["sampled"].explode().struct.unnest().sort(UNIT, ROW)
        return frame, {total.name: total[0] for total in found.get_columns()[1:]}

    sums = BySide[dict[str, Any]]({}, {})
    largest = max((comparison.sizes.scan_bytes([*comparison.key, *names]) for _, names in scans), default=0)
    scanned = comparison.engine.each(lambda job: scan(*job), scans, largest)
    for (side, _), (frame, found) in zip(scans, scanned, strict=True):
        _add(columns[side], frame)
        sums[side].update(found)
    # The sides have the same keys, so one order pairs them with no join.
    if not all(columns.serving[name].equals(columns.offline[name]) for name in (ROW, *comparison.key)):
        raise SkewcheckError(INPUT_CHANGED)
    sample.serving, sample.offline = (
        comparison.typed(pl.DataFrame([held[name] for name in rows.types]))
        for rows, held in zip(sides, columns, strict=True)
    )
    sample.uniform = sample.serving.height
    comparison.sizes.observe([sample.serving, sample.offline])
    return sums


def _agree_on_requests(comparison: Comparison) -> bool:
    """A group that is no part of the key may differ between a row's two sides, or between its copies."""
    if {*comparison.request} <= {*comparison.key}:
        return True
    engine, index = comparison.engine, comparison.index
    total = f"select {engine.dialect.checksum(ROW, REQUEST)} as total from"
    sides = (side.matched.select([ROW, REQUEST]) for side in (comparison.serving, comparison.offline))
    totals = engine.each(engine.fetch, [f"{total} {rows} t" for rows in sides])
    totals += [engine.evaluate(pl.DataFrame([index.row, index.request]), f"{total} frame")] if index else []
    return len({found.item() for found in totals}) == 1


def moments_of(comparison: Comparison, cells: pl.DataFrame) -> pl.DataFrame:
    """Returns where and when a feature mismatches: those cells in the sample, and as many more as there is room for."""
    units = cells[UNIT].to_numpy()
    last = np.partition(units, MOST_MOMENTS)[MOST_MOMENTS] if len(units) > MOST_MOMENTS else last_in_share(1)
    kept = units <= max(last, last_in_share(comparison.sample.share))
    return cells.drop("offline", "serving").filter(pl.Series(kept))


def gather_evidence(comparison: Comparison, moments: dict[str, pl.DataFrame]) -> dict[str, Evidence]:
    """Returns where in the sample each feature mismatches, after adding requests for those that rarely do."""
    sample = comparison.sample
    units = {name: unique(frame[UNIT].to_numpy()) for name, frame in moments.items()}
    # For each feature, the highest unit whose mismatches are all in the sample.
    last = dict.fromkeys(moments, last_in_share(sample.share))
    seen = {name: int(found.searchsorted(last[name], "right")) for name, found in units.items()}
    if rare := [name for name in moments if seen[name] < min(ENOUGH_REQUESTS, len(units[name]))]:
        # As many rows again as the sample holds, shared among the features that need them.
        requests = sample.room * sample.serving[UNIT].n_unique() // sample.uniform
        each = max(1, min(2 * ENOUGH_REQUESTS, requests // len(rare)))
        added = {name: units[name][seen[name] : each] for name in rare if seen[name] < each}
        if any(seen[name] < max(_FEW_REQUESTS, each / 2) for name in added):
            _add_requests(comparison, pl.Series(np.concatenate(list(added.values()))))
            last |= {name: int(found[-1]) for name, found in added.items()}
    rows, evidence = sample.serving[ROW], {}
    for name, frame in moments.items():
        fair = frame[ROW].to_numpy()[frame[UNIT].to_numpy() <= last[name]]
        differs = rows.is_in(pl.Series(fair).implode()).to_numpy()
        evidence[name] = Evidence(np.flatnonzero(differs), differs[: sample.uniform], frame)
    return evidence


def _add_requests(comparison: Comparison, hashes: pl.Series) -> None:
    """Append these units' rows to the sample. If there are too many, those of the lowest hashes."""
    engine, sample, most = comparison.engine, comparison.sample, comparison.sample.room * _LEEWAY
    hashes = hashes.unique().sort()
    chosen = engine.register(hashes.to_frame(UNIT), "chosen")
    row_indexes, columns = _find_in_index(comparison, lambda units: units.is_in(hashes.implode()), most)
    _add_directly(comparison, columns, row_indexes)

    def extended(rows: Rows, held: pl.DataFrame, added: Columns) -> pl.DataFrame:
        for names in comparison.sizes.scans([name for name in held.columns if name not in added]):
            query = rows.having_key_in(chosen, [UNIT]).select([UNIT, ROW, *names])
            _add(added, engine.fetch(f"select * from {query} t order by {UNIT}, {ROW} limit {most}").sort(UNIT, ROW))
        return pl.concat([held, comparison.typed(pl.DataFrame([added[name] for name in held.columns]))], rechunk=True)

    sides = zip(_with_unit(comparison), (sample.serving, sample.offline), columns, strict=True)
    left = comparison.sizes.scan_bytes(name for name in comparison.names if name not in columns.offline)
    sample.serving, sample.offline = engine.each(lambda side: extended(*side), sides, left)


def _find_in_index(
    comparison: Comparison, is_wanted: Callable[[pl.Series], pl.Series], most: int | None = None
) -> tuple[np.ndarray, BySide[Columns]]:
    """The indexes of the rows whose unit is wanted, in the sample's order, and each side's hashes of them."""
    if (index := comparison.index) is None:
        return np.empty(0, int), BySide({}, {})
    units = (index.row if comparison.sample.unit == ROW else index.request).alias(UNIT)
    hashes = pl.DataFrame([units, index.row, index.request]).with_row_index("row_index")
    hashes = hashes.filter(is_wanted(units)).sort(UNIT, ROW).slice(0, most)
    return hashes.drop_in_place("row_index").to_numpy(), BySide(hashes.to_dict(), hashes.to_dict())


def _add_directly(
    comparison: Comparison, columns: BySide[Columns], row_indexes: np.ndarray, but: Collection[str] = ()
) -> None:
    def add(side: DirectSide | None, held: Columns) -> None:
        held |= side.at_rows(side.names.difference(but), row_indexes) if side else {}

    comparison.engine.each(lambda job: add(*job), zip(comparison.direct, columns, strict=True))


def _add(columns: Columns, frame: pl.DataFrame) -> None:
    if ROW in columns and not columns[ROW].equals(frame[ROW]):
        raise SkewcheckError(INPUT_CHANGED)
    columns |= frame.to_dict()


def _with_unit(comparison: Comparison) -> list[Rows]:
    unit = comparison.sample.unit
    return [side.matched.adding({UNIT: (unit, INTEGER)}, [unit]) for side in (comparison.serving, comparison.offline)]
