"""What the pairs share: replaying events into a service, switching its bugs on, and running the query."""

import datetime as dt
from bisect import bisect_left, insort
from collections import defaultdict, namedtuple
from collections.abc import Callable
from dataclasses import dataclass
from hashlib import blake2b
from operator import itemgetter
from pathlib import Path

import duckdb
import polars as pl

MINUTE, HOUR, DAY = 60, 3600, 86400
LATE_EVENTS, LONGEST_DELAY, TIMEOUTS = 0.01, 5 * MINUTE, 0.003


def moment(text: str) -> int:
    return int(dt.datetime.fromisoformat(text).replace(tzinfo=dt.UTC).timestamp())


def since(text: str) -> pl.Expr:
    return pl.col("ts") >= dt.datetime.fromisoformat(text)


def luck(*seed: object) -> float:
    """A number from 0 to 1 that depends on the seed alone, so that a fix leaves the noise as it was."""
    return int.from_bytes(blake2b(repr(seed).encode(), digest_size=4).digest()) / 2**32


def mean(values: list[float]) -> float | None:
    return sum(values) / len(values) if values else None


def ratio(top: float | None, bottom: float | None) -> float | None:
    return top / bottom if top is not None and bottom else None


def records(table: pl.DataFrame) -> list:
    """The rows as named tuples, with times in epoch seconds."""
    rows = table.with_columns(pl.col(pl.Datetime).dt.epoch("s")).iter_rows()
    return list(map(namedtuple("Record", table.columns)._make, rows))


@dataclass(frozen=True)
class Data:
    tables: dict[str, pl.DataFrame]
    # Each has the key, the entities, `ts`, `label` and the segments. A check sees only the first.
    requests: pl.DataFrame
    later: pl.DataFrame


class Service:
    """Is handed each event of a table as `on_<table>(event)`, and answers each request from what it has kept."""

    def __init__(self, tables: dict[str, pl.DataFrame]) -> None:
        self.history = defaultdict(list)

    def arrivals(self, table: str, event) -> list[int]:
        """When the event is delivered. A request sees what was delivered before its own second."""
        return [event.ts]

    def keep(self, key: object, event) -> None:
        insort(self.history[key], event, key=itemgetter(0))

    def after(self, key: object, start: float) -> list:
        """The events kept under the key, from `start` on."""
        events = self.history[key]
        return events[bisect_left(events, start, key=itemgetter(0)) :]

    def answer(self, rows: list) -> list[dict]:
        """The features of each row of one request."""
        raise NotImplementedError


def delivered(table: str, when: Callable) -> Callable:
    """An `arrivals` that changes when one table's events are delivered."""
    return lambda service, name, event: when(event) if name == table else [event.ts]


def amended(method, **features):
    """The method with some of its features computed otherwise, each from the service and the method's argument."""
    return lambda self, given: method(self, given) | {name: value(self, given) for name, value in features.items()}


class Bug:
    """Constants and methods that replace a service's own. `expressible` says that an edit of the query can match it."""

    def __init__(self, name: str, *, expressible: bool = True, **patch: object) -> None:
        self.name, self.expressible, self.patch = name, expressible, patch


class Case:
    """Bugs that are on together: for all requests or those that `where` picks, with or without everyday noise."""

    def __init__(self, *bugs: Bug, where: pl.Expr | None = None, noise: bool = False) -> None:
        self.bugs, self.noise = bugs, noise
        self.where = pl.lit(True) if where is None else where


@dataclass(frozen=True)
class Pair:
    name: str
    # Given the path of the Online Retail file.
    load: Callable[[Path | None], Data]
    service: type[Service]
    # The first column names the request. With a second, the request is a list to rank.
    key: list[str]
    entities: list[str]
    segments: list[str]
    needs_retail: bool = False

    @property
    def query(self) -> Path:
        return Path(__file__).with_name(f"{self.name}.sql")

    def offline(self, data: Data, requests: pl.DataFrame, sql: str | None = None) -> pl.DataFrame:
        """The features that plain DuckDB gives, in the order of the requests."""
        asked = requests.select(*dict.fromkeys([*self.key, *self.entities, "ts"]))
        with duckdb.connect(config={"autoinstall_known_extensions": False}) as warehouse:
            warehouse.execute("set timezone = 'UTC'")
            for name, table in (data.tables | {"requests": asked}).items():
                warehouse.from_arrow(table.to_arrow()).create(name)
            found = warehouse.sql(sql or self.query.read_text()).pl()
        found = found.with_columns(pl.col(pl.Decimal).cast(pl.Float64))
        return (
            asked.select(self.key).join(found, self.key, "left", validate="1:1", maintain_order="left").drop(self.key)
        )

    def serve(self, data: Data, requests: pl.DataFrame, bugs: tuple[Bug, ...] = (), noise=False) -> pl.DataFrame:
        """The features that the service gives, in the order of the requests, which is that of time."""
        patch = {name: value for bug in bugs for name, value in bug.patch.items()}
        assert all(hasattr(self.service, name) for name in patch), patch
        service = type("Patched", (self.service,), patch)(data.tables)
        queue = []
        for table, events in data.tables.items():
            if handle := getattr(service, f"on_{table}", None):
                for number, event in enumerate(records(events)):
                    is_late = noise and luck(table, number) < LATE_EVENTS
                    delay = luck(number) * LONGEST_DELAY if is_late else 0
                    queue += [(at + delay, handle, event) for at in service.arrivals(table, event)]
        queue = sorted(queue, key=itemgetter(0))[::-1]
        lists = defaultdict(list)
        for row in records(requests):
            lists[getattr(row, self.key[0])].append(row)
        served = []
        for request, rows in lists.items():
            while queue and queue[-1][0] < rows[0].ts:
                _, handle, event = queue.pop()
                handle(event)
            answers = service.answer(rows)
            timed_out = noise and luck("timeout", request) < TIMEOUTS
            served += map(dict.fromkeys, answers) if timed_out else answers
        log = pl.DataFrame(served, infer_schema_length=None)
        return log.with_columns(pl.col(pl.Float64).cast(pl.Float32)) if noise else log


def differences(one: pl.DataFrame, other: pl.DataFrame) -> pl.DataFrame:
    """For each cell of `one`, whether `other` differs by more than the rounding of a sum."""

    def differs(a: pl.Series, b: pl.Series) -> pl.Series:
        if pl.String in (a.dtype, b.dtype):
            return a.cast(pl.String).ne_missing(b.cast(pl.String))
        a, b = a.cast(pl.Float64), b.cast(pl.Float64)
        return a.ne_missing(b) & ((a - b).abs() > 1e-9 + 1e-6 * a.abs()).fill_null(True)

    return pl.DataFrame({name: differs(one[name], other[name]) for name in one.columns})
