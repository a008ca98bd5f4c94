"""Time everything but the plain check, from the command line and from Python: `interfaces.py [GROUP ...]`.

A command is a whole process. A call from Python is timed in this one, so its imports count only the first time. Each
figure is the fastest of `--repeats`.
"""

import argparse
import datetime as dt
import json
import shutil
import subprocess
import sys
import time
from collections.abc import Callable
from contextlib import chdir
from functools import partial
from pathlib import Path

import noisy_service
import polars as pl
import sides
from real_rules import PLAIN, write_history
from run import check_command
from workloads import KEY, WORK, WORKLOADS, generate

import skewcheck

PROGRAM = str(Path(sys.executable).with_name("skewcheck"))
YEAR = "2025-01-01..2025-12-31"
LOGGED, REPLAYED, POSTED, MODELS = 100_000, 20_000, 5000, 5
CODE = {"folder": str(Path(__file__).resolve().parent)}

Work = Callable[[], object]
# Prints a row, given its title, and the work from the command line and from Python.
Timer = Callable[[str, Work | None, Work | None], None]


def command(*arguments: object) -> Work:
    def run() -> None:
        done = subprocess.run([PROGRAM, *map(str, arguments)], capture_output=True, text=True, check=False)
        if done.returncode not in (0, 1):
            raise SystemExit(f"{arguments} failed: {done.stdout}{done.stderr}")

    return run


def written(name: str, rules: dict) -> str:
    Path(file := f"{name}.yaml").write_text(json.dumps(rules))
    return file


def checks(name: str, rules: dict, failing: int) -> tuple[Work, Work]:
    """So many features must fail, so that a check which skips its work is not taken for a fast one."""
    file = written(name, rules)

    def from_python() -> None:
        if (failed := sum(feature.status == "fail" for feature in skewcheck.check(file).features)) != failing:
            raise SystemExit(f"{name}: {failed} features fail, and not {failing}.")

    return command("check", file, "--out", name), from_python


def finished_runs(row: Timer) -> None:
    generate(main := WORKLOADS["main"])
    frames = [pl.read_parquet(main.path(side)) for side in ("serving", "offline")]
    row("The main workload as Polars frames", None, partial(skewcheck.check, *frames, key=KEY))
    frames = [frame.to_pandas() for frame in frames]
    row("The same as pandas frames", None, partial(skewcheck.check, *frames, key=KEY))
    command(*check_command(main, [])[1:])()
    run = WORK / "out"
    export = command("explain", run, "real_0", "--export", "rows.parquet")
    row("`explain --export` of it", export, lambda: skewcheck.load(run).mismatching_rows("real_0"))
    row("`report`", command("report", run), lambda: skewcheck.load(run).to_html())
    row("`diff`", command("diff", run, run), partial(skewcheck.diff, run, run))
    row("`--help`", command("--help"), None)


def accepting(row: Timer) -> None:
    for sql, title in ((False, "`accept`, 7 nights of 4,500 rows"), (True, "The same, recomputed from SQL")):
        (folder := Path(f"nights-{sql}").resolve()).mkdir()
        dates = [noisy_service.write_night(folder, 201, day, noisy_service.Serving(), sql) for day in range(7)]
        file, span = written(f"accept-{sql}", noisy_service.rules(folder, sql)), f"{dates[0]}..{dates[-1]}"
        row(title, command("accept", file, "--date", span, "--force"), partial(skewcheck.accept, file, date=span))


def computed_sides(row: Timer) -> None:
    write_history(Path.cwd(), LOGGED)
    row(f"Two files of {LOGGED:,} rows and 30 features", *checks("plain", PLAIN, 3))
    function = CODE | {"python": "sides:build", "frame": "polars", "tables": {"history": "history.parquet"}}
    by_function = PLAIN | {"offline": function, "entities": ["user_id"]}
    row("Offline from a Python function", *checks("function", by_function, 3))
    late = {"serving": "late.parquet", "features": {"*": {"max_lag": "5m"}}}
    row("The same with `max_lag`", *checks("function-lag", by_function | late, 3))
    sides.write_feature_store(Path("store"), Path("history.parquet"))
    row(
        "Offline from Feast's file store",
        *checks("feast", PLAIN | {"offline": {"feast": "store", "service": "model"}}, 3),
    )

    def replay(name: str, requests: int, service: dict) -> tuple[Work, Work]:
        pl.read_parquet("serving.parquet").select("request_id", "ts").head(requests).write_parquet(f"{name}.parquet")
        serving = service | {"requests": f"{name}.parquet"}
        return checks(name, PLAIN | {"serving": serving, "expect": "serving", "ignore": ["user_id"]}, 3)

    row(f"Replaying {REPLAYED:,} requests to a function", *replay("called", REPLAYED, CODE | {"python": "sides:serve"}))
    with sides.running_service() as address:
        row(f"Replaying {POSTED:,} over HTTP", *replay("posted", POSTED, {"url": address}))
    files = [written(f"model-{number}", PLAIN) for number in range(MODELS)]
    each = lambda: [skewcheck.check(file, save=True) for file in files]  # noqa: E731
    row(f"{MODELS} models, each of the two files", command("check", *files), each)


def demo(row: Timer) -> None:
    row("`demo`", command("demo"), None)
    row("`gate` on its data", command("gate", rules := "skewcheck-demo/rules.yaml"), partial(skewcheck.gate, rules))


def history(row: Timer) -> None:
    generate(WORKLOADS["small"])
    for side in ("serving", "offline"):
        pl.read_parquet(WORKLOADS["small"].path(side)).sort(KEY).head(200).write_parquet(f"{side}.parquet")
    for day in pl.date_range(*map(dt.date.fromisoformat, YEAR.split("..")), eager=True):
        shutil.copy("serving.parquet", f"{day}.parquet")
    file = written("year", {"serving": "{date}.parquet", "offline": "offline.parquet", "key": KEY})
    command("check", file, "--date", YEAR)()
    row("`history`, 365 runs of 100 features", command("history", file), None)


GROUPS = {"runs": finished_runs, "accept": accepting, "sides": computed_sides, "demo": demo, "history": history}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("groups", nargs="*", metavar="GROUP", help=", ".join(GROUPS))
    parser.add_argument("--repeats", type=int, default=2)
    asked = parser.parse_args()

    def seconds(work: Work) -> float:
        started = time.perf_counter()
        work()
        return time.perf_counter() - started

    def row(title: str, *ways: Work | None) -> None:
        times = (f"{min(seconds(work) for _ in range(asked.repeats)):.2f} s" if work else "" for work in ways)
        print(f"| {title} | {' | '.join(times)} |", flush=True)

    print("| What | Command line | Python |\n|---|---|---|")
    for name in asked.groups or GROUPS:
        shutil.rmtree(folder := WORK / "interfaces" / name, ignore_errors=True)
        folder.mkdir(parents=True)
        with chdir(folder):
            GROUPS[name](row)


if __name__ == "__main__":
    main()
