"""Spilling: where it goes, that it is cleaned up, and what a full disk says."""

import functools
import signal
import subprocess
import sys
import threading
import time
from pathlib import Path

import polars as pl
import pytest

from skewcheck.engine import memory
from skewcheck.engine.base import DiskFullError
from skewcheck.engine.duckdb.engine import DuckDBEngine
from skewcheck.join import joined
from tests.support import check_sql, write

TOO_LARGE = "select hash(i) a, hash(i, 1) b, hash(i, 2) c, hash(i, 3) d from range(12000000) t(i)"


@pytest.mark.slow
def test_what_does_not_fit_spills_and_is_removed():
    with DuckDBEngine(500_000_000, "spill") as engine:
        assert engine.count(engine.store(TOO_LARGE, "large")) == 12_000_000
        assert any(path.is_file() for path in Path("spill").rglob("*"))
    assert list(Path("spill").iterdir()) == []


@pytest.mark.slow
def test_running_out_of_spill_space_is_a_clear_error():
    with DuckDBEngine(500_000_000, "spill") as engine:
        with engine.connection() as connection:
            connection.execute("set max_temp_directory_size = '1MB'")
        with pytest.raises(DiskFullError, match=r"disk that holds .*spill is full"):
            engine.store(TOO_LARGE, "large")


@pytest.mark.parametrize("kill", [signal.SIGTERM, signal.SIGINT, signal.SIGKILL])
@pytest.mark.slow
def test_a_killed_run_leaves_no_spill_folder_for_long(kill):
    side = write("select i id, i x, now() ts from range(10) t(i)", "s.parquet")
    Path("slow.sql").write_text("select id, (select max(hash(i)) from range(100000000000) t(i)) x from requests")
    Path("rules.yaml").write_text(
        f"serving: {side}\noffline: {{sql: slow.sql}}\nkey: id\ntime: ts\nspill_folder: spill"
    )
    command = [sys.executable, "-m", "skewcheck", "check", "rules.yaml"]
    # A test runner in the background passes on that Ctrl-C is ignored.
    hear_ctrl_c = functools.partial(signal.signal, signal.SIGINT, signal.SIG_DFL)
    with subprocess.Popen(command, stderr=subprocess.PIPE, preexec_fn=hear_ctrl_c) as process:
        try:
            while not list(Path().glob("spill/*")):
                assert process.poll() is None
                time.sleep(0.02)
            time.sleep(0.5)
            process.send_signal(kill)
            assert process.wait(30) == (-kill if kill == signal.SIGKILL else 2)
        finally:
            process.kill()
    if kill == signal.SIGKILL:
        DuckDBEngine(spill_folder="spill").close()
    assert list(Path("spill").iterdir()) == []


def test_the_default_limit_respects_the_container(monkeypatch):
    Path("memory.max").write_text("1000000000\n")
    monkeypatch.setattr(memory, "_CONTAINER_LIMITS", ["absent", "memory.max"])
    assert memory.default_memory_limit() == 600_000_000


def test_a_join_in_parts_gives_the_same_result(monkeypatch):
    sides = [
        f"select i // 7 r, i id, if(i % 9 = 0, i * {n}, i)::double x, 't' || i % ({n} + 3) y from range(5000) t(i)"
        for n in (2, 1)
    ]
    whole = check_sql(*sides, key="r,id")
    monkeypatch.setattr(joined, "KEY_BYTES", 10**5)
    assert check_sql(*sides, key="r,id", memory_limit="500MB").model_dump(exclude={"run"}) == whole.model_dump(
        exclude={"run"}
    )


@pytest.mark.parametrize(
    ("cores", "limit", "bytes_each", "at_once"),
    [(16, 100e9, None, 16), (16, 1e9, None, 2), (16, 1e9, 60e6, 5), (16, 1e9, 900e6, 1), (3, 100e9, 1, 3)],
)
def test_work_takes_as_many_cores_as_there_is_room_for(monkeypatch, cores, limit, bytes_each, at_once):
    monkeypatch.setattr(pl, "thread_pool_size", lambda: cores)
    together = threading.Barrier(at_once, timeout=10)

    def work(_):
        together.wait()
        return threading.get_ident()

    with DuckDBEngine(int(limit)) as engine:
        assert len(set(engine.each(work, range(3 * at_once), bytes_each))) == at_once
