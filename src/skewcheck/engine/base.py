"""What the rest of the code may ask of an engine."""

import itertools
import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Self, TypeVar

import polars as pl

from skewcheck.common.errors import SkewcheckError
from skewcheck.engine.dialect import Dialect
from skewcheck.engine.memory import BYTES_PER_QUERY, cores
from skewcheck.engine.types import DataType

Item = TypeVar("Item")
Outcome = TypeVar("Outcome")


class EngineError(SkewcheckError):
    """The engine refused or failed a query. The message quotes no cell."""


class DiskFullError(SkewcheckError):
    """Not an `EngineError`, so that no reader takes it for a fault of its input."""

    def __init__(self, spill_folder: Path) -> None:
        super().__init__(
            f"The disk that holds {spill_folder.parent} is full. Free some space, set --spill-folder to a larger "
            "disk, or check a --sample."
        )


class Engine(ABC):
    """Whole tables stay in the engine; `fetch` is for aggregates and samples of bounded size."""

    name: str
    dialect: Dialect
    # What a join may hold at once, in bytes; None where the engine spreads it over machines.
    join_memory: int | None = None
    # Whether fetching a million values costs less than counting them by value first.
    in_process: bool = False

    def __init__(self) -> None:
        self._numbers = itertools.count(1)
        # The query behind each view and stored table, in the order made.
        self.definitions: dict[str, str] = {}

    @abstractmethod
    def fetch(self, query: str) -> pl.DataFrame: ...

    @abstractmethod
    def describe(self, query: str) -> dict[str, DataType]: ...

    @abstractmethod
    def register(self, frame: Any, hint: str) -> str:
        """Make a frame from Python readable in SQL, and return its name there."""

    @abstractmethod
    def _define(self, name: str, query: str, stored: bool) -> None: ...

    @abstractmethod
    def _drop(self, name: str) -> None: ...

    @abstractmethod
    def close(self) -> None:
        """Remove all that this engine made."""

    def interrupt(self) -> None:  # noqa: B027
        """Stop the queries that other threads are waiting for, where the engine can."""

    @contextmanager
    def keeping_order(self) -> Iterator[None]:
        """Inside, rows that are only read, typed and filtered stay in their source's order. It takes more memory."""
        yield

    def new_name(self, hint: str) -> str:
        return f"{hint}_{next(self._numbers)}"

    def view(self, query: str, hint: str) -> str:
        """Name a query, which runs again each time that it is read."""
        return self._named(query, hint, stored=False)

    def store(self, query: str, hint: str) -> str:
        """Run a query now and name its rows, which spill to disk if they must."""
        return self._named(query, hint, stored=True)

    def drop(self, name: str) -> None:
        """Free a stored table, or a frame that DuckDB was given."""
        self._drop(name)

    def evaluate(self, frame: pl.DataFrame, query: str) -> pl.DataFrame:
        """Fetch a query over a frame, which it calls `frame`."""
        return self.fetch(f"with frame as (select * from {self.register(frame, 'frame')}) {query}")

    def row(self, query: str) -> dict[str, Any]:
        return self.fetch(query).row(0, named=True)

    def count(self, relation: str) -> int:
        """The rows of a name, or of a query in brackets."""
        return int(self.fetch(f"select count(*) as n from {relation} counted").item())

    def each(
        self, work: Callable[[Item], Outcome], items: Iterable[Item], bytes_each: float | None = None
    ) -> list[Outcome]:
        """Returns the outcomes in order. As many run at once as there are cores and room for, at `bytes_each`.

        Work of unknown size is taken to be a query. At least two run, so that one's Python overlaps the other's scan.
        """
        room = int((self.join_memory or 0) / max(bytes_each or BYTES_PER_QUERY, 1))
        fewest = 1 if bytes_each and self.join_memory else 2
        pool, futures = ThreadPoolExecutor(max(fewest, min(cores(), room))), list[Future[Outcome]]()
        try:
            futures.extend(pool.submit(work, item) for item in items)
            return [_outcome_of(future) for future in futures]
        except KeyboardInterrupt:
            # Again and again, since a query that had not quite begun does not hear it.
            while running := [future for future in futures if not (future.cancel() or future.done())]:
                self.interrupt()
                wait(running, timeout=0.05)
            raise
        finally:
            pool.shutdown(cancel_futures=True)

    def script(self, queries: Iterable[str]) -> str:
        """Statements that define whatever the queries read."""
        needed = {word for query in queries for word in re.findall(r"\w+", query)}
        statements = []
        for name, query in reversed(self.definitions.items()):
            if name in needed:
                needed.update(re.findall(r"\w+", query))
                statements.append(f"create or replace temporary view {name} as {query};")
        return "\n".join([self.session_settings(), *reversed(statements)])

    @abstractmethod
    def session_settings(self) -> str:
        """The statement that makes a user's own session read times as this engine does."""

    def _named(self, query: str, hint: str, stored: bool) -> str:
        name = self.new_name(hint)
        self._define(name, query, stored)
        self.definitions[name] = query
        return name

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def _outcome_of(future: Future[Outcome]) -> Outcome:
    # In short waits: once Polars is loaded, Ctrl-C no longer ends a long one.
    while not wait([future], timeout=0.2).done:
        pass
    return future.result()


def without_cells(message: str) -> str:
    """The first line of an engine's complaint about data, less the values that it quotes."""
    first_line = message.strip().partition("\n")[0]
    return re.sub(r"""['"].*['"]|['"].*$|(?<![\w.])-?\d[\w.:+-]*""", "...", first_line)
