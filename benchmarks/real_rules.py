"""Time the rules that teams really run, each against a yardstick: `real_rules.py [ROW ...] [--retail FILE]`.

A check is a whole process. Its yardstick is the plain check of two Parquet files with as many rows and features, or
for the `sql` rows one run of the query in DuckDB, start-up not counted. The two take turns, and each figure is the
fastest of `--repeats`. Every row is also run on a quarter of the input: growth is linear if that takes at least a
quarter of the time. The `sql` rows need --retail, the Online Retail invoices as Parquet.
"""

import argparse
import json
import resource
import subprocess
import sys
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import NamedTuple

import duckdb
import numpy as np
import polars as pl
from pipelines import shop
from pipelines.pair import MINUTE, Bug, luck

WORK = Path(__file__).resolve().parent / ".work" / "real_rules"
SMALLER = 4
FEATURES, VERSIONS, DAY_MICROS = 30, 10, 86_400_000_000
FOUR_BUGS = ["week_of_six_days", "quantity_left_out", "lowest_for_list_price", "three_recent_baskets"]


def write_shop(folder: Path, rows: int, retail: Path) -> None:
    """The shop's requests, repeated in earlier weeks. Every event is up to 2 minutes late, besides the usual noise."""
    data = shop.load(retail)
    weeks = (
        data.requests.with_columns(pl.col("request_id") + f"-{week}", pl.col("ts") - pl.duration(weeks=week))
        for week in range(-(-rows // len(data.requests)))
    )
    requests = pl.concat(weeks).head(rows).sort("ts", "request_id", maintain_order=True)
    late = Bug("late", arrivals=lambda _, table, event: [event.ts + luck(event.ts) * 2 * MINUTE])
    bugs = {bug.name: bug for case in shop.CASES for bug in case.bugs}
    for name, on in {"healthy": [], "bugs": FOUR_BUGS}.items():
        served = shop.PAIR.serve(data, requests, (late, *map(bugs.get, on)), noise=True)
        requests.hstack(served).write_parquet(folder / f"{name}.parquet")
    for name, table in (data.tables | {"requests": requests}).items():
        table.write_parquet(folder / f"{name}.parquet")
    train(shop.PAIR.offline(data, requests).drop("colour").cast(pl.Float64), requests["label"], folder)


def train(features: pl.DataFrame, labels: pl.Series, folder: Path) -> None:
    import lightgbm

    rows = lightgbm.Dataset(features.to_numpy(), labels.cast(pl.Int8).to_numpy(), feature_name=features.columns)
    lightgbm.train({"objective": "binary", "verbose": -1, "seed": 0}, rows, 100).save_model(folder / "model.txt")


def write_history(folder: Path, rows: int) -> None:
    """A day's log of users whose features change ten times a day. Three features are wrong on 5% of rows each."""
    random, users = np.random.default_rng(0), rows // VERSIONS
    start = np.datetime64("2026-03-01", "us")
    # Each user's first version is from before the day.
    changed = np.where(np.arange(rows) < users, -DAY_MICROS, random.integers(0, DAY_MICROS, rows))
    values = {
        f"f{n}": random.exponential(n + 1, rows) if n % 3 < 2 else random.poisson(n, rows) for n in range(FEATURES)
    }
    history = pl.DataFrame({"user_id": np.arange(rows) % users, "updated": start + changed, **values}).sort("updated")
    history.write_parquet(folder / "history.parquet")
    moments = start + np.sort(random.integers(0, DAY_MICROS, rows))
    requests = pl.DataFrame({"user_id": random.integers(0, users, rows), "ts": moments})
    requests = requests.with_columns(request_id="req-" + pl.int_range(rows).cast(pl.String).str.zfill(8))

    def as_of(late: int) -> pl.DataFrame:
        known = history.with_columns(ts=pl.col("updated") + pl.duration(seconds=late)).drop("updated")
        return requests.join_asof(known, on="ts", by="user_id", check_sortedness=False)

    offline = as_of(0)
    odds = offline.select(pl.col("f0") + pl.col("f1") / 2 - pl.col("f2") / 2 + pl.col("f3") / 8 - 2).to_series()
    labels = pl.Series("label", random.logistic(size=rows) < odds.to_numpy())
    faults = {"f0": pl.col("f0") * 100, "f1": None, "f2": 0}
    struck = {name: pl.Series(random.random(rows) < 0.05) for name in faults}
    skewed = {name: pl.when(struck[name]).then(wrong).otherwise(pl.col(name)) for name, wrong in faults.items()}
    serving = offline.with_columns(**skewed)
    serving.write_parquet(folder / "serving.parquet")
    serving.with_columns(labels).write_parquet(folder / "labelled.parquet")
    as_of(2 * MINUTE).with_columns(**skewed).write_parquet(folder / "late.parquet")
    again = serving.with_columns(pl.col("ts") + pl.duration(seconds=1))
    pl.concat([serving, again]).sort("ts").write_parquet(folder / "retried.parquet")
    offline.sample(fraction=1, shuffle=True, seed=0).write_parquet(folder / "offline.parquet")
    train(offline.select(*values).head(50_000), labels.head(50_000), folder)


def write_wide(folder: Path, features: int) -> None:
    """2,000 rows of floats, counts, text and flags. One feature in a hundred is scaled in serving."""
    random, rows = np.random.default_rng(0), 2000
    kinds = [
        *[lambda: random.exponential(3, rows)] * 5,
        *[lambda: random.poisson(8, rows)] * 3,
        lambda: random.choice([f"level_{n}" for n in range(12)], rows),
        lambda: random.random(rows) < 0.3,
    ]
    offline = pl.DataFrame({"request_id": np.arange(rows), **{f"f{n}": kinds[n % 10]() for n in range(features)}})
    offline.write_parquet(folder / "offline.parquet")
    offline.with_columns(pl.col(f"f{n}") * 100 for n in range(0, features, 100)).write_parquet(
        folder / "serving.parquet"
    )


SHOP = {
    "offline": {"sql": str(shop.PAIR.query), "tables": {n: f"{n}.parquet" for n in ("lines", "prices", "catalogue")}},
    "key": shop.PAIR.key,
    "time": "ts",
    "entities": shop.PAIR.entities,
    "segments": shop.PAIR.segments,
    "features": {"*": {"max_lag": "15m"}},
}
KEYLESS = {"serving": "serving.parquet", "offline": "offline.parquet"}
PLAIN = KEYLESS | {"key": ["request_id"], "time": "ts"}
AS_OF = PLAIN | {"offline": {"path": "history.parquet", "as_of": {"by": ["user_id"], "time": "updated"}}}
MODEL = {"label": "label", "model": "model.txt"}
HEALTHY = SHOP | {"serving": "healthy.parquet"}
BUGGY = SHOP | {"serving": "bugs.parquet", "impact": MODEL | {"group": "request_id"}}
LATE = AS_OF | {"serving": "late.parquet", "features": {"*": {"max_lag": "5m"}}}
PRICED = PLAIN | {"serving": "labelled.parquet", "impact": MODEL}
RETRIED = PLAIN | {"serving": "retried.parquet"}
# For each kind of data: its size, and the rules of its yardstick, where that is a check.
DATA = {"shop": (26_000, None), "history": (10**6, PLAIN), "wide": (3000, KEYLESS | {"key": ["request_id"]})}


class Row(NamedTuple):
    title: str
    goal: float
    data: str
    rules: dict
    # How many features must fail, so that a check which skips its work is not taken for a fast one.
    failing: int


ROWS = {
    "sql": Row("Recomputing 47 features, healthy, with `max_lag`", 25, "shop", HEALTHY, 0),
    "sql-bugs": Row("The same with four bugs: lineage, edits and pricing", 50, "shop", BUGGY, 20),
    "as-of": Row("1M rows, 30 features, by `as_of`", 4, "history", AS_OF, 3),
    "as-of-lag": Row("The same with `max_lag`", 6, "history", LATE, 3),
    "priced": Row("Priced by a LightGBM model, 3 features skewed", 5, "history", PRICED, 3),
    "retried": Row("Every row retried", 2.5, "history", RETRIED, 3),
    "keyless": Row("No key, 3,000 features of 2,000 rows", 8, "wide", KEYLESS, 30),
}


def cpu_seconds() -> float:
    return time.process_time() + sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])


def run_check(folder: Path, name: str, rules: dict, failing: int | None = None) -> None:
    (folder / f"{name}.yaml").write_text(json.dumps(rules))
    command = [Path(sys.executable).with_name("skewcheck"), "check", f"{name}.yaml", "--out", name]
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True, check=False)
    if done.returncode not in (0, 1):
        raise SystemExit(f"{name} failed: {done.stdout}{done.stderr}")
    features = json.loads((folder / name / "result.json").read_text())["features"]
    if failing not in (None, failed := sum(feature["status"] == "fail" for feature in features)):
        raise SystemExit(f"{name}: {failed} features fail, and not {failing}. See {folder / name}.")


def run_query(folder: Path) -> None:
    with duckdb.connect(config={"autoinstall_known_extensions": False}) as warehouse:
        for name in ("requests", *SHOP["offline"]["tables"]):
            warehouse.read_parquet(str(folder / f"{name}.parquet")).create_view(name)
        warehouse.execute(f"create table features as {shop.PAIR.query.read_text()}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("rows", nargs="*", metavar="ROW", help=", ".join(ROWS))
    parser.add_argument("--retail", type=Path)
    parser.add_argument("--repeats", type=int, default=2)
    parser.add_argument("--scale", type=int, default=1, help="multiply the sizes, to see growth past start-up's share")
    parser.add_argument("--cpu", action="store_true", help="count CPU time, on a machine that is busy")
    asked = parser.parse_args()
    writers = {"shop": partial(write_shop, retail=asked.retail), "history": write_history, "wide": write_wide}
    clock = cpu_seconds if asked.cpu else time.perf_counter

    def folder_of(data: str, size: int) -> Path:
        if not (done := WORK / f"{data}-{size}" / "done").exists():
            done.parent.mkdir(parents=True, exist_ok=True)
            writers[data](done.parent, size)
            done.touch()
        return done.parent

    def seconds(work: Callable[[], None]) -> float:
        started = clock()
        work()
        return clock() - started

    print("| Work | Check | Yardstick | Ratio | Goal | | A quarter of the input |\n" + "|---" * 7 + "|")
    for name in asked.rows or [name for name, row in ROWS.items() if asked.retail or row.data != "shop"]:
        row = ROWS[name]
        if row.data == "shop" and not asked.retail:
            parser.error(f"{name} needs --retail")
        size, plain = DATA[row.data]
        size, failing = size * asked.scale, row.failing if asked.scale == 1 else None
        whole, part = folder_of(row.data, size), folder_of(row.data, size // SMALLER)
        check = partial(run_check, whole, name, row.rules, failing)
        yardstick = partial(run_check, whole, "plain", plain, failing) if plain else partial(run_query, whole)
        turns = [[seconds(work) for work in (yardstick, check, yardstick)] for _ in range(asked.repeats)]
        before, own, after = np.min(turns, axis=0)
        smaller = seconds(partial(run_check, part, name, row.rules))
        ratio = own / (usual := min(before, after))
        verdict = "met" if ratio <= row.goal else "missed"
        print(
            f"| {row.title} | {own:.2f} s | {usual:.2f} s | {ratio:.1f} | {row.goal} | {verdict} "
            f"| {smaller:.2f} s, {smaller / own:.0%} |",
            flush=True,
        )


if __name__ == "__main__":
    main()
