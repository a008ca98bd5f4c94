"""Check files of awkward shapes under a memory limit of 1 GB, and time the refusal of those past a limit.

python benchmarks/bounds.py [WORDS IN A ROW'S NAME ...]
"""

import csv
import json
import random
import sys
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path

from run import MEMORY_LEEWAY, MEMORY_LIMIT, timed
from workloads import WORK

CELLS: list[Callable[[random.Random], object]] = [
    lambda draw: draw.random(),
    lambda draw: draw.randrange(1000),
    lambda draw: f"level_{draw.randrange(20)}",
    lambda draw: draw.random() < 0.3,
    lambda draw: f"2026-03-{draw.randrange(1, 29):02}",
    lambda draw: None if draw.random() < 0.2 else round(draw.random() * 100, 2),
]


def mixed(columns: int, rows: int, skewed: bool) -> Iterator[dict]:
    draw = random.Random(0)
    for row in range(rows):
        record = {"id": row} | {f"f{n}": CELLS[n % len(CELLS)](draw) for n in range(columns)}
        yield record | {"f1": -1} if skewed and row % 10 == 0 else record


def deep(levels: int, skewed: bool) -> Iterator[dict]:
    yield {"id": 0, "f0": json.loads(f"{'[' * levels}{1.5 + skewed}{']' * levels}")}


SHAPES = {
    "5,000 mixed columns, 2,000 rows": (partial(mixed, 5000, 2000), ["csv", "jsonl", "parquet"]),
    "1,000 mixed columns, 20,000 rows": (partial(mixed, 999, 20_000), ["csv"]),
    "A list 16 deep": (partial(deep, 16), ["jsonl", "parquet"]),
    "A list 32 deep": (partial(deep, 32), ["jsonl", "parquet"]),
    "A list 40 deep": (partial(deep, 40), ["jsonl", "parquet"]),
    "100,000 columns": (partial(mixed, 100_000, 2), ["csv", "jsonl", "parquet"]),
}


def write(shape: str, path: Path) -> None:
    records, draft = SHAPES[shape][0](path.stem == "serving"), path.with_name("draft")
    if path.suffix == ".parquet":
        import pyarrow as pa
        import pyarrow.parquet as pq

        pq.write_table(pa.Table.from_pylist(list(records)), draft)
    else:
        with draft.open("w", newline="") as file:
            if path.suffix == ".csv":
                first = next(records)
                csv.writer(file).writerows([first, first.values()])
                csv.writer(file).writerows(record.values() for record in records)
            else:
                file.writelines(f"{json.dumps(record)}\n" for record in records)
    draft.rename(path)


def main() -> None:
    print(f"| Both sides | Time, peak memory | Against {MEMORY_LIMIT / 1e9:g} GB | Outcome |\n|---|---|---|---|")
    for number, (shape, (_, suffixes)) in enumerate(SHAPES.items()):
        (folder := WORK / "bounds" / str(number)).mkdir(parents=True, exist_ok=True)
        for suffix in suffixes:
            if not all(word in f"{shape}, {suffix}" for word in sys.argv[1:]):
                continue
            command = [sys.executable, "-m", "skewcheck", "check", "--key", "id", "--json", "--out", f"{folder}/out"]
            for side in ("serving", "offline"):
                if not (path := folder / f"{side}.{suffix}").exists():
                    # A command's peak memory counts that of the process that started it.
                    with ProcessPoolExecutor(1) as other:
                        other.submit(write, shape, path).result()
                command += [f"--{side}", str(path)]
            timing = timed([*command, "--memory-limit", f"{MEMORY_LIMIT:.0f}B"], (0, 1, 2))
            result = json.loads(timing.said)
            found = {feature["name"]: feature["mismatches"] for feature in result["features"] if feature["mismatches"]}
            outcome = f"Mismatches: {found}" if result["features"] else result["findings"][0]["summary"]
            verdict = "within" if timing.peak_bytes <= MEMORY_LIMIT * MEMORY_LEEWAY else "over"
            print(f"| {shape}, {suffix} | {timing} | {verdict} | {outcome} |", flush=True)


if __name__ == "__main__":
    main()
