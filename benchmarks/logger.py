"""The feature logger against `json.dumps` through `logging` to a file, with 100 features.

python benchmarks/logger.py            # both parts, in under a minute
python benchmarks/logger.py calls      # the cost of a call, and of all the work behind it
python benchmarks/logger.py service    # a FastAPI service's latency on loopback, at a fixed rate of requests
"""

import argparse
import datetime as dt
import http.client
import json
import logging
import multiprocessing
import random
import socket
import statistics
import tempfile
import time
from pathlib import Path

from skewcheck.logging import FeatureLogger

ROUNDS = 3
# Rows come in bursts, at about 5,000 a second, so that the logger's batches are of the size that a service gives.
BURSTS, BURST_ROWS, PAUSE_SECONDS = 50, 100, 0.02
REQUESTS_A_SECOND, SECONDS_A_ROUND = 400, 3


def make_row(n, chance, embedding=0):
    row = {"request_id": f"r{n}", "ts": dt.datetime.now(dt.UTC)}
    row |= {f"amount_{i}": chance.random() * 100 for i in range(70)}
    row |= {f"count_{i}": chance.randrange(1000) for i in range(20)}
    row |= {f"category_{i}": f"c{chance.randrange(20)}" for i in range(10)}
    return row | ({"amount_0": [chance.random() for _ in range(embedding)]} if embedding else {})


class NoLog:
    def __init__(self, folder):
        pass

    def write(self, row):
        pass

    def close(self):
        pass


class JsonLog:
    def __init__(self, folder):
        self.handler, self.logger = logging.FileHandler(Path(folder, "log.jsonl")), logging.Logger("features")
        self.logger.addHandler(self.handler)
        self.close = self.handler.close

    def write(self, row):
        self.logger.info(json.dumps(row, default=str))


def feature_logger(folder):
    # Far more often than the default, so that some requests of every round meet the writing of a file.
    return FeatureLogger(folder, "request_id", flush_seconds=2)


LOGS = {"none": NoLog, "json": JsonLog, "skewcheck": feature_logger}


def finish(log):
    log.close()
    if isinstance(log, FeatureLogger) and (log.counts.dropped or log.counts.unwritten):
        raise SystemExit(f"The logger lost rows, so the figures would flatter it: {log.counts}")


def time_calls(kind, rows):
    """Returns, for a row: wall and CPU microseconds in the call, CPU microseconds in all threads, and bytes."""
    with tempfile.TemporaryDirectory() as folder:
        log, wall, own, start = LOGS[kind](folder), 0, 0, time.process_time()
        for first in range(0, len(rows), BURST_ROWS):
            wall, own = wall - time.perf_counter(), own - time.thread_time()
            for row in rows[first : first + BURST_ROWS]:
                log.write(row)
            wall, own = wall + time.perf_counter(), own + time.thread_time()
            time.sleep(PAUSE_SECONDS)
        finish(log)
        whole = time.process_time() - start
        size = sum(file.stat().st_size for file in Path(folder).rglob("*.*"))
    return [seconds * 1e6 / len(rows) for seconds in (wall, own, whole)] + [size / len(rows)]


def calls():
    print("| Row | Log | In the call, µs | CPU in the call, µs | CPU in all, µs | Bytes |\n" + "|---" * 6 + "|")
    for title, embedding in (("100 scalars", 0), ("one is a list of 64", 64)):
        chance = random.Random(0)
        rows = [make_row(n, chance, embedding) for n in range(BURSTS * BURST_ROWS)]
        rounds = [[time_calls(kind, rows) for kind in ("json", "skewcheck")] for _ in range(ROUNDS)]
        theirs, ours = ([*map(statistics.median, zip(*each, strict=True))] for each in zip(*rounds, strict=True))
        ratios = [one / other for one, other in zip(theirs, ours, strict=True)]
        for kind, figures in (("json", theirs), ("skewcheck", ours), ("ratio", ratios)):
            print(f"| {title} | {kind} | {' | '.join(f'{figure:.1f}' for figure in figures)} |")


def serve(listener, folder):
    import uvicorn
    from fastapi import FastAPI

    app, chance = FastAPI(), random.Random(0)
    stored, logs = [make_row(n, chance) for n in range(1000)], {kind: make(folder) for kind, make in LOGS.items()}

    @app.get("/score/{kind}/{n}")
    async def score(kind: str, n: int):
        row = stored[n % len(stored)] | {"request_id": f"r{n}", "ts": dt.datetime.now(dt.UTC)}
        row["score"] = sum(row[f"amount_{i}"] for i in range(70))
        logs[kind].write(row)
        return {"score": row["score"]}

    @app.get("/rest")
    def rest():
        """Stops the logger's thread, so that it takes nothing from the next round."""
        finish(logs["skewcheck"])

    uvicorn.Server(uvicorn.Config(app, log_level="error")).run([listener])


def get(connection, path):
    connection.request("GET", path)
    with connection.getresponse() as answer:
        answer.read()
        if answer.status != 200:
            raise SystemExit(f"{path} gave {answer.status}")


def latencies(connection, kind, seconds):
    """Returns each request's milliseconds from when it was due, so that a stall also counts for those behind it."""
    start, found = time.perf_counter(), []
    for n in range(int(REQUESTS_A_SECOND * seconds)):
        due = start + n / REQUESTS_A_SECOND
        time.sleep(max(0, due - time.perf_counter()))
        get(connection, f"/score/{kind}/{n}")
        found.append((time.perf_counter() - due) * 1000)
    get(connection, "/rest")
    return found


def service():
    with tempfile.TemporaryDirectory() as folder, socket.create_server(("127.0.0.1", 0)) as listener:
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        server = multiprocessing.get_context("spawn").Process(target=serve, args=(listener, folder))
        server.start()
        try:
            connection = http.client.HTTPConnection(*listener.getsockname(), timeout=60)
            found = {kind: [] for kind in LOGS}
            for kind in LOGS:
                latencies(connection, kind, 0.2)
            for kind in [*LOGS] * ROUNDS:
                found[kind] += latencies(connection, kind, SECONDS_A_ROUND)
            connection.close()
        finally:
            server.terminate()
            server.join()
    print(f"| Log, at {REQUESTS_A_SECOND} requests a second | Median, ms | 99th percentile, ms | Slowest, ms |")
    print("|---" * 4 + "|")
    for kind, times in found.items():
        percentiles = statistics.quantiles(times, n=100)
        print(f"| {kind} | {percentiles[49]:.2f} | {percentiles[98]:.2f} | {max(times):.2f} |")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("part", nargs="?", choices=["calls", "service"])
    part = parser.parse_args().part
    for run in (calls, service):
        if part in (None, run.__name__):
            run()
            print()
