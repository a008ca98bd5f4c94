"""Seeded pairs of feature tables for the benchmarks.

The main workload has 100 features (50 double, 30 integer, 10 text, 10 boolean), five of them
skewed, a text and an integer key, and a shuffled offline side, in Snappy Parquet.
"""

import json
import subprocess
import sys
from dataclasses import asdict, dataclass
from pathlib import Path

import duckdb

WORK = Path(__file__).resolve().parent / ".work"
KEY = ["request_id", "item_id"]
ITEMS_PER_REQUEST = 20


@dataclass(frozen=True)
class Workload:
    name: str
    rows: int = 1_000_000
    features: int = 100
    all_skewed: bool = False
    last_digit: bool = False
    float32: bool = False
    long_keys: bool = False
    many_categories: bool = False
    embedding_width: int = 0
    unmatched_share: float = 0.0
    hot_key_copies: int = 0
    files: int = 1
    suffix: str = "parquet"

    def path(self, side: str) -> Path:
        return WORK / self.name / (side if self.files > 1 else f"{side}.{self.suffix}")


WORKLOADS = {
    workload.name: workload
    for workload in [
        Workload("main"),
        Workload("last-digit", last_digit=True),
        Workload("wide", rows=100_000, features=1000),
        Workload("all-skewed", all_skewed=True),
        Workload("small", rows=50_000),
        Workload("float32", float32=True),
        Workload("long-keys", long_keys=True),
        Workload("categories", many_categories=True),
        Workload("embeddings", rows=200_000, features=10, embedding_width=256),
        Workload("unmatched", unmatched_share=0.3),
        Workload("many-files", files=2500),
        Workload("csv", suffix="csv"),
        Workload("10m", rows=10_000_000),
        Workload("10m-all-skewed", rows=10_000_000, all_skewed=True),
        Workload("10m-hot-key", rows=10_000_000, hot_key_copies=1_000_000),
    ]
}


def _uniform(seed: int | str) -> str:
    return f"(hash(hash(i, {seed})) % 1000000007 / 1000000007.0)"


def _features(workload: Workload) -> dict[str, str]:
    columns = {}
    for n in range(workload.features):
        u, place = _uniform(n), n * 10 // workload.features
        if place < 5:
            columns[f"real_{n}"] = f"-ln(1 - {u}) * {n % 7 + 1}"
        elif place < 8:
            columns[f"count_{n}"] = f"floor(pow({u}, 2) * {10 ** (n % 3 + 1)})::bigint"
        elif place < 9:
            levels = 1_000_000 if workload.many_categories else 5 + n % 10 * 5
            columns[f"text_{n}"] = f"'level_' || floor({u} * {levels})::bigint"
        else:
            columns[f"flag_{n}"] = f"{u} < 0.3"
    if workload.embedding_width:
        columns["embedding"] = f"[{_uniform('d + 5000')}::float for d in range({workload.embedding_width})]"
    return columns


def _served(workload: Workload, features: dict[str, str]) -> dict[str, str]:
    """Each feature as serving logs it."""
    faults = {
        "real": ["{} * 100", "null"],
        "count": ["{} + 1", "0"],
        "text": ["upper({})"],
        "flag": ["not {}"],
    }
    served, seen = {}, dict.fromkeys(faults, 0)
    for n, name in enumerate(features):
        family, value = name.partition("_")[0], name
        if family == "real" and workload.last_digit:
            value = f"nextafter({name}, 1e9)"
        if family in faults:
            options, turn = faults[family], seen[family]
            seen[family] += 1
            if workload.all_skewed or (turn < len(options) and family != "flag"):
                wrong = options[turn % len(options)].format(name)
                value = f"if({_uniform(n + 2000)} < 0.05, {wrong}, {value})"
        served[name] = f"({value})::float" if family == "real" and workload.float32 else value
    return served


def generate(workload: Workload) -> None:
    """In another process, since a command's peak memory counts that of the process that started it."""
    if not (done := WORK / workload.name / "done").exists():
        done.parent.mkdir(parents=True, exist_ok=True)
        subprocess.run([sys.executable, __file__, json.dumps(asdict(workload))], check=True)
        done.touch()


def _write(workload: Workload) -> None:
    features = _features(workload)
    request = f"(i // {ITEMS_PER_REQUEST})::varchar"
    request = f"repeat(sha256({request}), 3)" if workload.long_keys else f"'req-' || lpad({request}, 8, '0')"
    base = ", ".join(f"{sql} as {name}" for name, sql in features.items())
    base = f"select i, {request} as request_id, i % {ITEMS_PER_REQUEST} as item_id, {base} from {{rows}}"
    # A prime stride visits every row once, in a scattered order, without a sort.
    shuffled = f"(select j * 15485863 % {workload.rows} as i from range({workload.rows}) t(j))"
    logged = f"range({workload.rows + workload.hot_key_copies}) t(j)"
    logged = f"(select if(j < {workload.rows}, j, 0) as i from {logged})"
    served = ", ".join(f"{sql} as {name}" for name, sql in _served(workload, features).items())
    kept = f"{_uniform(-1)} >= {workload.unmatched_share}"
    queries = {
        "offline": f"from ({base.format(rows=shuffled)})",
        "serving": f"select i, request_id, item_id, {served} from ({base.format(rows=logged)}) where {kept}",
    }
    with duckdb.connect() as connection:
        connection.execute("set enable_progress_bar = false")
        for side, query in queries.items():
            columns, options = "* exclude (i)", f"format {workload.suffix}"
            if workload.files > 1:
                columns += f", i * {workload.files} // {workload.rows} as shard"
                options += ", partition_by shard, overwrite"
            connection.execute(f"copy (select {columns} from ({query})) to '{workload.path(side)}' ({options})")


if __name__ == "__main__":
    _write(Workload(**json.loads(sys.argv[1])))
