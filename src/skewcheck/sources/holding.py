"""Rows that Polars reads into memory at once, where it is faster than the engine and there is room."""

from collections.abc import Collection, Sequence
from contextlib import suppress
from dataclasses import replace

import polars as pl

from skewcheck.sources.direct import UNREADABLE, Direct
from skewcheck.sources.draft import FILE, Draft, Load
from skewcheck.sources.listing import File
from skewcheck.sources.partitions import partition_table

# What Polars holds for each text besides its characters, and leaves out of its estimate.
_TEXT_BYTES = 16


def room(load: Load) -> int:
    """The bytes that one source may hold outside the engine."""
    return (load.engine.join_memory or 0) // 2


def hold(load: Load, scan: pl.LazyFrame, files: Sequence[File], added: Collection[str], same_as: str) -> Draft | None:
    """None if Polars refuses the rows or they outgrow the room.

    `scan` has `FILE`, from which the partitions in `added` come as text. `same_as` is the query that users are given.
    """
    spent = [] if load.source.layout else [FILE]
    with suppress(*UNREADABLE):
        if (frame := _collected(scan if added else scan.drop(spent), room(load))) is None:
            return None
        if added:
            paths, values = [file.path for file in files], partition_table(load, files)
            places = frame[FILE].cast(pl.Enum(paths)).to_physical()
            frame = frame.drop(spent).hstack([values[name].gather(places) for name in added])
        name = load.engine.register(frame, "held")
        load.engine.definitions[name] = same_as
        return replace(load.draft(name), direct=Direct(name, frame.lazy()))
    return None


def _collected(scan: pl.LazyFrame, most_bytes: int) -> pl.DataFrame | None:
    schema = scan.collect_schema()
    batches, size, texts = [pl.DataFrame(schema=schema)], 0.0, schema.dtypes().count(pl.String())
    for batch in scan.collect_batches():
        size += batch.estimated_size() + batch.height * texts * _TEXT_BYTES
        if size > most_bytes:
            return None
        batches.append(batch)
    # The engine needs each column in one piece. Joined one at a time, the pieces are freed on the way.
    columns = pl.concat(batches, rechunk=False).get_columns()
    batches.clear()
    return pl.DataFrame([column.rechunk(in_place=True) for column in columns])
