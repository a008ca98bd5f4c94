"""Rows that Polars reads into memory at once, where it is faster than the engine and there is room."""

from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import replace

import polars as pl

from skewcheck.sources.direct import UNREADABLE, Direct
from skewcheck.sources.draft import FILE, Draft, Load
from skewcheck.sources.listing import File
from skewcheck.sources.partitions import partition_table


def room(load: Load) -> int:
    """The bytes that one source may hold outside the engine."""
    return (load.engine.join_memory or 0) // 2


def hold(load: Load, frame: pl.LazyFrame, same_as: str) -> Draft | None:
    """None if Polars refuses the rows or they outgrow the room. `same_as` is the query that users get for them."""
    with suppress(*UNREADABLE):
        batches, size = [pl.DataFrame(schema=frame.collect_schema())], 0
        for batch in frame.collect_batches():
            if (size := size + int(batch.estimated_size())) > room(load):
                return None
            batches.append(batch)
        # The engine needs each column in one piece. Joined one at a time, only one is held twice.
        columns = pl.concat(batches, rechunk=False).get_columns()
        batches.clear()
        held = pl.DataFrame([column.rechunk(in_place=True) for column in columns])
        name = load.engine.register(held, "held")
        load.engine.definitions[name] = same_as
        return replace(load.draft(name), direct=Direct(name, held.lazy()))
    return None


def with_partitions(load: Load, frame: pl.LazyFrame, files: Sequence[File], names: Iterable[str]) -> pl.LazyFrame:
    """With the text of those partitions, given `FILE`, which only a layout goes on to need."""
    paths, values = pl.Series([file.path for file in files]), partition_table(load, files)
    frame = frame.with_columns(pl.col(FILE).replace_strict(paths, values[name]).alias(name) for name in names)
    return frame if load.source.layout else frame.drop(FILE)
