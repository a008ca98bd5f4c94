"""Rows that were costly to read, kept for Polars and the engine: in memory, and past that in scratch Parquet."""

import math
from collections import Counter, deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import replace

import polars as pl

from skewcheck.engine.memory import cores
from skewcheck.engine.types import DataType
from skewcheck.sources.direct import UNREADABLE
from skewcheck.sources.raw import FILE, SAMPLE_ROWS, Load, RawTable, folded, in_groups
from skewcheck.sources.readers.listing import File, path_list

# What Polars holds for each text besides its characters, and leaves out of its estimate.
_TEXT_BYTES = 16
# Many small pieces are slow to work on. Joined a batch at a time, their memory is used again.
_CELLS_PER_BATCH, _FEWEST_ROWS = 2_000_000, 1000
_FIRST_CELLS = 500_000
_BYTES_PER_BATCH = 32_000_000
_BYTES_PER_WORKER = 4 * _BYTES_PER_BATCH
_MOST_BYTES_PER_FILE = 500_000_000
# DuckDB holds several copies of 2,048 rows of each column that it reads, and none of them can spill.
WIDE, _BYTES_PER_COLUMN = 1000, 150_000
# How many times its length a payload takes while it is parsed.
PARSED = 8
_HELD_KINDS = {"boolean", "integer", "number", "text", "date", "local_time", "instant", "list", "struct"}


def room(load: Load) -> int:
    """The bytes that one source may hold outside the engine."""
    return (load.engine.join_memory or 0) // 2


def rows_per_batch(columns: int, row_bytes: float = 0) -> int:
    size = row_bytes + columns * _TEXT_BYTES if row_bytes else 1
    return max(1, min(max(_CELLS_PER_BATCH // columns, _FEWEST_ROWS), int(_BYTES_PER_BATCH // size)))


def first_rows(row_bytes: float, columns: int = 1) -> int:
    """How many rows of that length suggest the types."""
    return min(SAMPLE_ROWS, rows_per_batch(1, row_bytes), max(_FIRST_CELLS // columns, SAMPLE_ROWS // 5))


def can_hold(types: Iterable[DataType]) -> bool:
    """Whether the engine gets these types back from Polars as it gave them."""
    return all(
        type_.kind in _HELD_KINDS
        and not (type_.wide or type_.nanos or type_.json or (type_.nested and not type_.children))
        and can_hold(child for _, child in type_.children)
        for type_ in types
    )


class Holder:
    """Takes batches of rows, of which the first may be empty, and gives them back as one table."""

    def __init__(self, load: Load, share_of_room: float = 1) -> None:
        self._room = room(load) * share_of_room
        self._load, self._batches, self._paths = load, list[pl.DataFrame](), list[str]()
        self._bytes, self._rows, self._texts, self._column_bytes = 0.0, 0, 0, Counter[str]()

    def add(self, batch: pl.DataFrame) -> None:
        self._batches.append(batch)
        self._rows += batch.height
        # Each step for each column of each batch would add up in a wide table.
        self._texts = self._texts if self._rows > batch.height else batch.dtypes.count(pl.String())
        self._bytes += batch.estimated_size() + batch.height * self._texts * _TEXT_BYTES
        if self._bytes > min(self._room, _MOST_BYTES_PER_FILE if self._paths else self._bytes):
            self._spill()

    @contextmanager
    def adding(self, work: Callable[[pl.DataFrame], pl.DataFrame]) -> Iterator[Callable[[pl.DataFrame], None]]:
        """Yields what takes batches, and adds `work` of each in order. Other cores do it while the next is read."""
        # More wait than are worked on, since the engine gives batches in bursts.
        most = max(1, min(4 * cores(), room(self._load) // _BYTES_PER_WORKER))
        pending = deque[Future[pl.DataFrame]]()
        with ThreadPoolExecutor(min(most, cores())) as pool:

            def take(batch: pl.DataFrame) -> None:
                pending.append(pool.submit(lambda: work(batch).rechunk()))
                while len(pending) > most or (pending and pending[0].done()):
                    self.add(pending.popleft().result())

            yield take
            while pending:
                self.add(pending.popleft().result())

    def _joined(self) -> pl.DataFrame:
        rows = pl.concat(self._batches, rechunk=False)
        for column, dtype in zip(rows, rows.dtypes, strict=True):
            if (is_text := isinstance(dtype, pl.String)) or dtype.is_nested():
                self._column_bytes[column.name] += int(column.estimated_size()) + rows.height * _TEXT_BYTES * is_text
        return rows

    def _spill(self) -> None:
        self._paths.append(path := str(self._load.scratch(".parquet")))
        with self._load.writing_scratch():
            rows = self._joined()
            group = rows_per_batch(1, self._bytes / rows.height / rows.width**0.5)
            rows.write_parquet(path, compression="lz4", statistics=False, row_group_size=min(group, 100_000))
        self._batches, self._bytes = [], 0

    def table(self, same_as: str) -> RawTable:
        """`same_as` is a query for the same rows, which users are given."""
        load, engine = self._load, self._load.engine
        if self._paths:
            if self._bytes:
                self._spill()
            name = engine.view(f"from read_parquet({path_list(self._paths)}, hive_partitioning = false)", "spilled")
            load.scans.add(name, pl.scan_parquet(self._paths, glob=False, hive_partitioning=False))
        else:
            name = engine.register(frame := self._joined(), "held")
            load.scans.add(name, frame.lazy())
        engine.definitions[name] = same_as
        sizes = self._column_bytes.items()
        load.widths.update({folded(load.final_name(column)): size / max(self._rows, 1) for column, size in sizes})
        return load.table(name)


def keep(load: Load, queries: Sequence[str], row_bytes: float = 0, share_of_room: float = 1) -> str:
    """Runs queries that have the same columns, and returns the name of all their rows."""
    engine, whole = load.engine, " union all ".join(queries)
    if not (engine.in_process and can_hold((types := engine.describe(queries[0])).values())):
        return engine.store(whole, "kept")
    holder = Holder(load, share_of_room)
    for query in queries:
        load.duckdb.stream(query, rows_per_batch(len(types), row_bytes), holder.add)
    return holder.table(whole).rows


def stream_rows(
    load: Load, rows: str, names: Sequence[str], take: Callable[[pl.DataFrame], None], row_bytes: float
) -> None:
    """Gives these columns to `take` in batches, at least one: by Polars if it has them all, and else by the engine."""
    if (scan := load.scans.whole(rows, names)) is not None:
        stream_scan(scan, take, row_bytes)
    else:
        load.duckdb.stream(load.query(rows, names), rows_per_batch(len(names), row_bytes), take)


def keep_spread(
    load: Load,
    packed: RawTable,
    spread: Callable[[str], str],
    work: Callable[[pl.DataFrame], pl.DataFrame],
    row_bytes: float,
) -> str:
    """Returns the name of the rows that `spread` selects from those of `packed`, whose maps it takes apart.

    `work` does the same to one batch, so that every core is used however few row groups a file has.
    """
    holder, query = Holder(load), spread(packed.rows)
    if not can_hold(type_.children[1][1] if type_.kind == "map" else type_ for type_ in packed.types.values()):
        return load.engine.store(query, "kept")
    with holder.adding(work) as take:
        # A batch is held in both forms.
        stream_rows(load, packed.rows, [*packed.types], take, 2 * row_bytes)
    return holder.table(query).rows


def keep_wide(
    load: Load, raw: RawTable, same_as: str, wanted: Callable[[pl.DataFrame], pl.DataFrame] = lambda batch: batch
) -> RawTable:
    """Returns the `wanted` rows of a table of text, read as many columns at a time as there is room for."""
    passes = math.ceil(len(raw.types) / max(WIDE, room(load) // _BYTES_PER_COLUMN))
    groups, holder, parts = in_groups([*raw.types], math.ceil(len(raw.types) / passes)), Holder(load, 1 / 2), []
    with load.engine.keeping_order():
        for group in groups:
            texts = (f"{name}::string as {name}" for name in load.as_they_are(group).values())
            query, part = f"select {', '.join(texts)} from {raw.rows} t", Holder(load, 1 / 2 / passes)
            take = part.add if passes > 1 else lambda batch: holder.add(wanted(batch))
            load.duckdb.stream(query, rows_per_batch(len(group), raw.row_bytes), take)
            parts += [part.table(query).rows] if passes > 1 else []
    if parts:
        scan = pl.concat([load.scans[part] for part in parts], how="horizontal")
        stream_scan(scan, lambda batch: holder.add(wanted(batch)), raw.row_bytes)
        release(load, parts)
    return held_as(raw, holder.table(same_as).rows)


def held_as(raw: RawTable, rows: str) -> RawTable:
    return replace(raw, rows=rows, temporary=(rows,), with_doubles=None, in_memory=None)


def release(load: Load, names: Iterable[str]) -> None:
    """Frees rows that were kept or stored. Scratch files go when the engine closes."""
    for name in names:
        load.scans.forget(name)
        if not name.startswith("spilled"):
            load.engine.drop(name)


def hold(
    load: Load,
    scan: pl.LazyFrame,
    files: Sequence[File],
    added: pl.DataFrame,
    same_as: str,
    row_bytes: float = 0,
    wanted: Callable[[pl.DataFrame], pl.DataFrame] = lambda batch: batch,
) -> RawTable | None:
    """Returns a scan's rows, or None if Polars refuses them. `added` has each file's partitions, for its `FILE`."""
    temporary, holder = [] if load.source.layout else [FILE], Holder(load)
    paths = pl.Enum([file.path for file in files])

    def take(batch: pl.DataFrame) -> None:
        batch = wanted(batch)
        partitions = added[batch[FILE].cast(paths).to_physical()].get_columns() if added.width else []
        holder.add((batch.drop(temporary) if added.width else batch).hstack(partitions).rechunk())

    with suppress(*UNREADABLE):
        stream_scan(scan if added.width else scan.drop(temporary), take, row_bytes)
        return holder.table(same_as)
    return None


def stream_scan(scan: pl.LazyFrame, take: Callable[[pl.DataFrame], None], row_bytes: float = 0) -> None:
    """Gives a scan's rows to `take` in batches, at least one."""
    take(pl.DataFrame(schema=(schema := scan.collect_schema())))
    # Where Polars panics, `collect_batches` would just end, as if there were no more rows.
    scan.sink_batches(take, chunk_size=rows_per_batch(len(schema), row_bytes))
