"""Rows that Polars reads into memory at once, where it is faster than the engine and there is room."""

from collections.abc import Callable, Collection, Sequence
from contextlib import suppress

import polars as pl

from skewcheck.sources.direct import UNREADABLE
from skewcheck.sources.raw import FILE, Load, RawTable
from skewcheck.sources.readers.listing import File
from skewcheck.sources.readers.partitions import partition_table

# What Polars holds for each text besides its characters, and leaves out of its estimate.
_TEXT_BYTES = 16
# Many small pieces are slow to work on. Joined a batch at a time, their memory is used again.
_CELLS_PER_BATCH = 5_000_000


def room(load: Load) -> int:
    """The bytes that one source may hold outside the engine."""
    return (load.engine.join_memory or 0) // 2


def hold(
    load: Load, scan: pl.LazyFrame, files: Sequence[File], added: Collection[str], same_as: str
) -> RawTable | None:
    """None if Polars refuses the rows or they outgrow the room.

    `scan` has `FILE`, from which the partitions in `added` come as text. `same_as` is the query that users are given.
    """
    temporary = [] if load.source.layout else [FILE]
    paths, values = pl.Enum([file.path for file in files]), partition_table(load, files).select(*added)

    def with_partitions(batch: pl.DataFrame) -> pl.DataFrame:
        if not added:
            return batch
        return batch.drop(temporary).hstack(values[batch[FILE].cast(paths).to_physical()].get_columns())

    with suppress(*UNREADABLE):
        if (frame := _collected(scan if added else scan.drop(temporary), with_partitions, room(load))) is None:
            return None
        name = load.engine.register(frame, "held")
        load.engine.definitions[name] = same_as
        load.scans.add(name, frame.lazy())
        return load.table(name)
    return None


def _collected(
    scan: pl.LazyFrame, finish: Callable[[pl.DataFrame], pl.DataFrame], most_bytes: int
) -> pl.DataFrame | None:
    schema = scan.collect_schema()
    batches, size, texts = [finish(pl.DataFrame(schema=schema))], 0.0, schema.dtypes().count(pl.String())

    def keep(batch: pl.DataFrame) -> bool:
        nonlocal size
        size += batch.estimated_size() + batch.height * texts * _TEXT_BYTES
        batches.append(finish(batch.rechunk()))
        return size > most_bytes

    # Where Polars panics, `collect_batches` would just end, as if there were no more rows.
    scan.sink_batches(keep, chunk_size=_CELLS_PER_BATCH // len(schema))
    return pl.concat(batches, rechunk=False) if size <= most_bytes else None
