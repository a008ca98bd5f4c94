"""What the logger writes, read back with Arrow alone."""

import asyncio
import datetime as dt
import enum
import os
import random
import signal
import socket
import subprocess
import sys
import threading
import time
import uuid
from concurrent.futures import ThreadPoolExecutor
from decimal import Decimal
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from skewcheck.logging import FeatureLogger
from skewcheck.logging.files import Folder

NOON = dt.datetime(2026, 3, 1, 12, tzinfo=dt.UTC)


def files():
    return sorted(Path("logs").glob("dt=*/*.parquet"))


def logged():
    rows = [row for file in files() for row in pq.ParquetFile(file).read().to_pylist()]
    return sorted((row for row in rows if not row["_log_counts_only"]), key=lambda row: row["id"])


def recorded(column):
    return sum(sum(pq.ParquetFile(file).read()[column].to_pylist()) for file in files())


def round_trip(values):
    with FeatureLogger("logs", "id") as log:
        log.write([{"id": n, "x": value} for n, value in enumerate(values)])
    return [row["x"] for row in logged()]


def eventually(condition):
    deadline = time.monotonic() + 30
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


def service(code):
    start = "import os, time\nfrom skewcheck.logging import FeatureLogger\n"
    return subprocess.run([sys.executable, "-c", start + code], capture_output=True, text=True, timeout=120)


class Tier(enum.Enum):
    GOLD = "gold"


@pytest.mark.parametrize(
    ("given", "stored"),
    [
        ([1, None, 2**62], None),
        ([1, 2.5, True], [1.0, 2.5, 1.0]),
        ([np.float32(0.5), 0.1, np.int8(3), np.bool_(True)], [0.5, 0.1, 3.0, 1.0]),
        ([2**53 + 1, 0.5], ["9007199254740993", "0.5"]),
        ([2**70, 1], [str(2**70), "1"]),
        ([np.uint64(2**63 + 1)], [str(2**63 + 1)]),
        ([1.5, "n/a", False], ["1.5", "n/a", "false"]),
        (["a", float("nan"), pd.NA, pd.NaT], ["a", None, None, None]),
        ([["a"], "bc"], ['["a"]', "bc"]),
        ([dt.date(2026, 3, 1), dt.datetime(2026, 3, 1, 12)], ["2026-03-01", "2026-03-01 12:00:00"]),
        ([NOON, 5], ["2026-03-01 12:00:00+00:00", "5"]),
        ([pd.Timestamp("2026-03-01 13:00+01:00"), NOON], [NOON, NOON]),
        ([np.datetime64("2026-03-01T12:00:00", "ns")], [NOON.replace(tzinfo=None)]),
        ([np.array([1, 2]), np.array([0.5], "f4"), (3,), []], [[1, 2], [0.5], [3], []]),
        ([np.eye(2), np.arange(4.0).reshape(2, 2).T], [[[1, 0], [0, 1]], [[0, 2], [1, 3]]]),
        ([{"a": 1}, {"b": [2.5]}], [{"a": 1, "b": None}, {"a": None, "b": [2.5]}]),
        ([{}, {}], [None, None]),
        ([Decimal("0.1"), Decimal(7)], [0.1, 7]),
        ([Tier.GOLD, uuid.UUID(int=1), np.str_("s")], ["gold", str(uuid.UUID(int=1)), "s"]),
        (["\ud800", "é"], ["\\ud800", "é"]),
        ([{"\ud800": 1}], ['{"\\ud800": 1}']),
        ([dt.timedelta(seconds=1), pd.Timedelta("2s")], [dt.timedelta(seconds=1), dt.timedelta(seconds=2)]),
    ],
    ids=lambda values: ascii(values)[:30],
)
def test_no_value_is_lost(given, stored):
    assert round_trip(given) == (stored or given)


@pytest.mark.parametrize("seed", range(5))
def test_columns_that_come_go_and_change_type_between_batches(seed):
    chance, rows = random.Random(seed), []
    makers = [lambda n: n, lambda n: n + 0.5, lambda n: f"t{n}", lambda n: [n], lambda n: None, lambda n: 2**53 + n]
    makers.append(lambda n: np.float32(n))
    with FeatureLogger("logs", "id") as log:
        for _ in range(6):
            columns = {name: chance.choice(makers) for name in chance.sample("abc", 2)}
            ids = range(len(rows), len(rows) + 128)
            rows += (batch := [{"id": n} | {name: make(n) for name, make in columns.items()} for n in ids])
            log.write(batch)
    assert [[row.get(name) for name in "abc"] for row in logged()] == [[row.get(n) for n in "abc"] for row in rows]


def test_what_is_changed_after_the_call_is_not_logged():
    row = {"id": 1, "x": 1, "list": [[1]], "array": np.ones(2), "dict": {"a": [1]}}
    frame = pd.DataFrame({"id": [2], "x": [1], "list": [[[1]]], "array": [np.ones(2)], "dict": [{"a": [1]}]})
    with FeatureLogger("logs", "id") as log:
        log.write(row)
        log.write(frame)
        for each in (row, frame.iloc[0]):
            each["list"][0][0] = each["array"][0] = each["dict"]["a"][0] = 9
        row["x"] = frame.loc[0, "x"] = 9
    assert [(r["x"], r["list"], r["array"], r["dict"]) for r in logged()] == [(1, [[1]], [1, 1], {"a": [1]})] * 2
    assert list(row) == ["id", "x", "list", "array", "dict"]


@pytest.mark.parametrize(
    "make",
    [pl.DataFrame, pa.table, pa.record_batch, pd.DataFrame, lambda columns: pd.DataFrame(columns).set_index("id")],
)
def test_a_frame_is_sampled_as_its_rows_are(make):
    with FeatureLogger("logs", "id", sample=0.5) as log:
        log.write(make({"id": list(range(40)), "from": ["frame"] * 40}))
        log.write([{"id": np.float32(n), "from": "rows"} for n in range(40)])
    kept = {source: [row["id"] for row in logged() if row["from"] == source] for source in ("frame", "rows")}
    assert kept["frame"] == kept["rows"] and 10 < len(kept["rows"]) < 30


def test_time_and_host_are_added_only_where_absent_and_rows_are_filed_under_their_utc_day():
    late = dt.datetime.fromisoformat("2026-03-01T23:30-05:00")
    before = dt.datetime.now(dt.UTC)
    with FeatureLogger("logs", "id") as log:
        log.write([{"id": 1, "ts": late, "host": "mine"}, {"id": 2}])
    own, added = logged()
    assert (own["ts"], own["host"], added["host"]) == (late, "mine", socket.gethostname())
    assert before - dt.timedelta(milliseconds=1) <= added["ts"] <= dt.datetime.now(dt.UTC)
    assert {file.parent.name for file in files()} == {"dt=2026-03-02", f"dt={added['ts'].date()}"}


def test_what_is_not_a_row_is_counted_and_costs_no_other_row(caplog):
    class Secretive:
        def __str__(self):
            raise KeyError("s3cret")

    cycle = []
    cycle.append(cycle)
    with FeatureLogger("logs", "id") as log:
        for bad in (
            None,
            "text",
            7,
            pl.LazyFrame({"id": [1]}),
            [{"id": 0, "x": cycle}, {"id": 1, 5: 5}, {"x": Secretive()}],
        ):
            log.write(bad)
    assert log.counts == (1, 0, 6) and recorded("_log_unwritten") == 6 and logged()[0]["5"] == 5
    assert "lost 6 of its rows" in caplog.text and "s3cret" not in caplog.text


def test_a_stalled_store_fills_the_queue_and_blocks_no_request(monkeypatch):
    stalled, freed, put = threading.Event(), threading.Event(), Folder.put
    monkeypatch.setattr(Folder, "put", lambda *given: (stalled.set(), freed.wait(30), put(*given)))
    with FeatureLogger("logs", "id", queue_rows=10, flush_seconds=0.01) as log:
        log.write({"id": -1})
        assert stalled.wait(30)
        for n in range(50):
            log.write([{"id": n}, {"id": n}])
        assert log.counts == (0, 90, 0)
        freed.set()
    assert log.counts == (11, 90, 0) and len(logged()) == 11 and recorded("_log_dropped") == 90


@pytest.mark.parametrize(("file_bytes", "counts"), [(10**6, (2, 0, 0)), (1, (1, 0, 1))])
def test_a_failed_file_is_tried_again_while_there_is_room(file_bytes, counts, caplog):
    Path("logs").write_text("in the way")
    with FeatureLogger("logs", "id", flush_seconds=0.01, file_bytes=file_bytes) as log:
        log.write({"id": 1})
        eventually(lambda: "Could not write" in caplog.text)
        Path("logs").unlink()
        eventually(files)
        log.write({"id": 2})
    assert log.counts == counts and (len(logged()), recorded("_log_unwritten")) == (counts[0], counts[2])


def test_files_appear_by_size_before_the_interval_is_over():
    with FeatureLogger("logs", "id", file_bytes=1000, flush_seconds=1000) as log:
        log.write([{"id": n} for n in range(200)])
        eventually(files)
        assert len(logged()) == 200
    log.write({"id": 200})
    log.close()
    assert len(logged()) == 201


def test_threads_tasks_and_two_loggers_share_a_folder():
    logs = [FeatureLogger("logs", "id", flush_seconds=0.01) for _ in range(2)]

    async def handle(n):
        await asyncio.sleep(0)
        logs[n % 2].write({"id": n})
        if n % 301 == 0:
            logs[0].close()

    async def serve(first):
        await asyncio.gather(*map(handle, range(first, first + 500)))

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda first: asyncio.run(serve(first)), range(0, 2000, 500)))
    for log in logs:
        log.close()
    eventually(lambda: sum(log.counts.written for log in logs) == 2000)
    assert [row["id"] for row in logged()] == list(range(2000))


@pytest.mark.slow
@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_forked_workers_write_their_own_rows_at_exit_and_nothing_heavy_is_imported():
    ran = service("""
import multiprocessing, sys, warnings
warnings.simplefilter("ignore", DeprecationWarning)
log = FeatureLogger("logs", "id")
log.write({"id": 0})
workers = [multiprocessing.get_context("fork").Process(target=log.write, args=({"id": n},)) for n in (1, 2)]
for step in ("start", "join"):
    for worker in workers:
        getattr(worker, step)()
if not os.fork():
    log.write({"id": 3})
    sys.exit()
os.wait()
os.chdir("/")
log.write({"id": 4})
print(sorted({"duckdb", "polars", "pydantic"} & set(sys.modules)))
""")
    assert (ran.returncode, ran.stdout, ran.stderr) == (0, "[]\n", "")
    assert [row["id"] for row in logged()] == [0, 1, 2, 3, 4]


@pytest.mark.slow
def test_a_kill_leaves_whole_files_with_every_row_older_than_the_interval():
    ran = service("""
log, n = FeatureLogger("logs", "id", flush_seconds=0.02), 0
while log.counts.written < 100:
    log.write({"id": n})
    n += 1
    time.sleep(0.001)
os.kill(os.getpid(), 9)
""")
    ids = [row["id"] for row in logged()]
    assert ran.returncode == -signal.SIGKILL and len(ids) >= 100 and ids == list(range(len(ids)))


@pytest.mark.parametrize(
    "wrong", [{"sample": 0}, {"sample": 10}, {"key": []}, {"path": ""}, {"path": "ftp://h/x"}, {"flush_seconds": 0}]
)
def test_wrong_settings_raise_at_the_start(wrong):
    with pytest.raises(ValueError, match=r"`|local folder"):
        FeatureLogger(**{"path": "logs", "key": "id"} | wrong)
