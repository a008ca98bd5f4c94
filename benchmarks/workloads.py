"""Seeded pairs of feature tables for the benchmarks.

The main workload has 100 features (50 double, 30 integer, 10 text, 10 boolean), a text and an integer key, and a
shuffled offline side, in Snappy Parquet. Five features are skewed: on every row, on a fifth, and on 5%, 2% and 1%.
"""

import json
import subprocess
import sys
from collections.abc import Iterator
from dataclasses import asdict, dataclass
from pathlib import Path

import duckdb

WORK = Path(__file__).resolve().parent / ".work"
KEY = ["request_id", "item_id"]
TIME = "served_at"
ITEMS_PER_REQUEST = 20


@dataclass(frozen=True)
class Workload:
    name: str
    rows: int = 1_000_000
    features: int = 100
    all_skewed: bool = False
    last_digit: bool = False
    float32: bool = False
    key_bytes: int = 0
    many_categories: bool = False
    embedding_width: int = 0
    # This many more text features, of 160 bytes each.
    sentences: int = 0
    # One more text feature, with cells of this size on this share of the rows, and short ones on the rest.
    text_bytes: int = 0
    long_text_share: float = 1.0
    # The share of rows on which the embedding and that text are wrong.
    large_wrong_share: float = 0.0
    timed: bool = False
    keyless: bool = False
    row_group_rows: int = 122_880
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
        Workload("long-keys", key_bytes=192),
        Workload("categories", many_categories=True),
        Workload("embeddings", rows=200_000, features=10, embedding_width=256),
        Workload("unmatched", unmatched_share=0.3),
        Workload("many-files", files=2500),
        Workload("csv", suffix="csv"),
        Workload("long-text", rows=300_000, features=10, text_bytes=4096),
        Workload("wide-timed", rows=100_000, features=1000, timed=True),
        Workload("long-embeddings", rows=100_000, features=10, embedding_width=768),
        Workload("skewed-text", rows=300_000, features=10, text_bytes=4096, large_wrong_share=1),
        Workload("skewed-embeddings", rows=100_000, features=10, embedding_width=768, large_wrong_share=0.2),
        Workload("keyless-text", rows=300_000, features=10, text_bytes=4096, keyless=True),
        Workload("huge-keys", rows=500_000, features=10, key_bytes=2048, unmatched_share=0.1),
        Workload("one-row-group", row_group_rows=1_000_000),
        Workload("huge-cells", rows=300_000, features=10, text_bytes=2**21, long_text_share=0.001),
        Workload("many-texts", rows=100_000, features=10, sentences=150),
        Workload("wide-keyless", rows=100_000, features=1000, keyless=True),
        Workload("wide-repeats", rows=100_000, features=1000, hot_key_copies=5000),
        Workload("wide-skewed", rows=20_000, features=2000, all_skewed=True),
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
    columns |= {f"sentence_{n}": f"repeat(md5((i + {n})::varchar), 5)" for n in range(workload.sentences)}
    if workload.text_bytes:
        long = f"repeat(md5(i::varchar), {workload.text_bytes // 32})"
        columns["document"] = f"if({_uniform(-2)} < {workload.long_text_share}, {long}, 'short ' || i)"
    return columns


def _served(workload: Workload, features: dict[str, str]) -> dict[str, str]:
    """Each feature as serving logs it."""
    faults = {
        "real": ["{} * 100", "null"],
        "count": ["{} + 1", "0"],
        "text": ["upper({})"],
        "flag": ["not {}"],
    }
    shares = {("real", 0): 1, ("count", 0): 0.2, ("count", 1): 0.02, ("text", 0): 0.01}
    large = {"embedding": "list_reverse(embedding)", "document": "upper(document)"}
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
                value = f"if({_uniform(n + 2000)} < {shares.get((family, turn), 0.05)}, {wrong}, {value})"
        elif workload.large_wrong_share:
            value = f"if({_uniform(n + 2000)} < {workload.large_wrong_share}, {large[name]}, {name})"
        served[name] = f"({value})::float" if family == "real" and workload.float32 else value
    return served


def generate(workload: Workload) -> None:
    """In another process, since a command's peak memory counts that of the process that started it."""
    done, recipe = WORK / workload.name / "done", "\n".join(_statements(workload)).replace(str(WORK), "")
    if not (done.exists() and done.read_text() == recipe):
        done.parent.mkdir(parents=True, exist_ok=True)
        subprocess.run([sys.executable, __file__, json.dumps(asdict(workload))], check=True)
        done.write_text(recipe)


def _statements(workload: Workload) -> Iterator[str]:
    features = _features(workload)
    request = f"(i // {ITEMS_PER_REQUEST})::varchar"
    long_request = f"repeat(sha256({request}), {workload.key_bytes // 64})"
    request = long_request if workload.key_bytes else f"'req-' || lpad({request}, 8, '0')"
    time = f"to_timestamp(1.7e9 + i // {ITEMS_PER_REQUEST} * 10) as {TIME}, " * workload.timed
    base = ", ".join(f"{sql} as {name}" for name, sql in features.items())
    base = f"select i, {request} as request_id, i % {ITEMS_PER_REQUEST} as item_id, {time}{base} from {{rows}}"
    # A prime stride visits every row once, in a scattered order, without a sort.
    shuffled = f"(select j * 15485863 % {workload.rows} as i from range({workload.rows}) t(j))"
    logged = f"range({workload.rows + workload.hot_key_copies}) t(j)"
    logged = f"(select if(j < {workload.rows}, j, 0) as i from {logged})"
    served = ", ".join(f"{sql} as {name}" for name, sql in _served(workload, features).items())
    kept = f"{_uniform(-1)} >= {workload.unmatched_share}"
    served = f"{TIME}, " * workload.timed + served
    queries = {
        "offline": f"from ({base.format(rows=shuffled)})",
        "serving": f"select i, request_id, item_id, {served} from ({base.format(rows=logged)}) where {kept}",
    }
    for side, query in queries.items():
        columns, options = "* exclude (i)", f"format {workload.suffix}"
        if workload.suffix == "parquet":
            options += f", row_group_size {workload.row_group_rows}"
        if workload.files > 1:
            columns += f", i * {workload.files} // {workload.rows} as shard"
            options += ", partition_by shard, overwrite"
        yield f"copy (select {columns} from ({query})) to '{workload.path(side)}' ({options})"


if __name__ == "__main__":
    with duckdb.connect() as connection:
        for statement in ["set enable_progress_bar = false", *_statements(Workload(**json.loads(sys.argv[1])))]:
            connection.execute(statement)
