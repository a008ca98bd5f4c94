"""Check the main workload on a standalone Spark master with two worker processes, all on loopback.

Holds the result to DuckDB's, and prints the throughput for each core, in full and for a 1% sample. Times leave out
the cluster's start, and follow a smaller check that warms the JVMs.
"""

import argparse
import math
import os
import socket
import subprocess
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

import pyspark
from pyspark.sql import SparkSession
from workloads import KEY, Workload, generate

import skewcheck

LOOPBACK, WORKERS, MEMORY = "127.0.0.1", 2, "3g"
WARMING_ROWS = 50_000


@contextmanager
def cluster(cores_each: int) -> Iterator[SparkSession]:
    with socket.create_server((LOOPBACK, 0)) as free:
        port = free.getsockname()[1]
    master = f"spark://{LOOPBACK}:{port}"
    os.environ |= {"SPARK_LOCAL_IP": LOOPBACK, "SPARK_DAEMON_JAVA_OPTS": "-Dspark.master.rest.enabled=false"}
    with ExitStack() as cleanup:
        folder = Path(cleanup.enter_context(tempfile.TemporaryDirectory()))
        log = cleanup.enter_context(open(folder / "daemons.log", "w"))

        def start(daemon: str, *arguments: str) -> None:
            launcher = Path(pyspark.__file__).parent / "bin" / "spark-class"
            command = [launcher, f"org.apache.spark.deploy.{daemon}", "--host", LOOPBACK, "--webui-port", "0"]
            process = cleanup.enter_context(subprocess.Popen([*command, *arguments], stdout=log, stderr=log))
            cleanup.callback(process.terminate)

        start("master.Master", "--port", str(port))
        for n in range(WORKERS):
            start("worker.Worker", "--cores", str(cores_each), "--memory", MEMORY, "-d", str(folder / str(n)), master)
        config = {
            "spark.driver.host": LOOPBACK,
            "spark.ui.enabled": False,
            "spark.ui.showConsoleProgress": False,
            "spark.log.level": "ERROR",
            "spark.driver.memory": "2g",
            "spark.executor.memory": MEMORY,
            "spark.cores.max": WORKERS * cores_each,
            "spark.scheduler.minRegisteredResourcesRatio": 1.0,
            "spark.scheduler.maxRegisteredResourcesWaitingTime": "180s",
            "spark.sql.shuffle.partitions": 4 * WORKERS * cores_each,
            "spark.sql.warehouse.dir": str(folder / "warehouse"),
        }
        yield cleanup.enter_context(SparkSession.builder.master(master).config(map=config).getOrCreate())


def figures(result: skewcheck.CheckResult) -> list[object]:
    """Counts, statuses and distances. A distance that is not exact follows each engine's own hash."""
    found: list[object] = [result.status, result.join, result.run.sample]
    for feature in sorted(result.features, key=lambda feature: feature.name):
        found += [feature.name, feature.status, feature.compared, feature.mismatches]
        found += feature.distribution.model_dump().values() if feature.distribution.exact else []
    return found


def are_equal(one: object, other: object) -> bool:
    return math.isclose(one, other, abs_tol=1e-12) if isinstance(one, float) else one == other


def sides_of(rows: int) -> list[Path]:
    generate(workload := Workload(f"spark-{rows}", rows=rows, files=8))
    return [workload.path(side) for side in ("serving", "offline")]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=1_000_000)
    parser.add_argument("--cores-each", type=int, default=max(1, (os.cpu_count() or 1) // WORKERS))
    arguments = parser.parse_args()
    rows, cores = arguments.rows, WORKERS * arguments.cores_each
    warming, sides = sides_of(min(rows, WARMING_ROWS)), sides_of(rows)
    with cluster(arguments.cores_each) as spark:
        skewcheck.check(*warming, key=KEY, spark=spark)
        executors = spark.sparkContext._jsc.sc().getExecutorMemoryStatus().size() - 1
        if executors != WORKERS:
            raise SystemExit(f"{executors} of the {WORKERS} workers joined.")
        print(f"Spark {spark.version}, {executors} executors, {cores} cores; {rows:,} rows of 100 features a side\n")
        print("| Run | Seconds | Rows a second a core | Equal to DuckDB | Core-hours for a 1 TB log (extrapolated) |")
        print("|---|---|---|---|---|")
        for name, sample in (("Full", None), ("1% sample", 0.01)):
            started = time.perf_counter()
            result = skewcheck.check(*sides, key=KEY, sample=sample, spark=spark)
            seconds = time.perf_counter() - started
            expected = skewcheck.check(*sides, key=KEY, sample=sample)
            if not all(are_equal(*pair) for pair in zip(figures(result), figures(expected), strict=True)):
                raise SystemExit(f"{name}: Spark and DuckDB disagree.")
            hours = seconds * cores / 3600 * 1e12 / result.run.inputs[0].bytes
            print(f"| {name} | {seconds:.1f} | {rows / seconds / cores:,.0f} | yes | {hours:,.0f} |")


if __name__ == "__main__":
    main()
