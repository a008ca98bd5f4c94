"""Time the interfaces other than `skewcheck check`: Python with frames, explain, report, gate, history and --help."""

import datetime as dt
import os
import shutil
import sys
import time
from pathlib import Path

import polars as pl
from run import check_command, timed
from workloads import KEY, WORK, WORKLOADS, generate

import skewcheck

PROGRAM = str(Path(sys.executable).with_name("skewcheck"))
YEAR = "2025-01-01..2025-12-31"


def command(title: str, *arguments: object) -> None:
    fastest = min((timed([PROGRAM, *map(str, arguments)], (0, 1)) for _ in range(3)), key=lambda run: run.seconds)
    print(f"| {title} | {fastest.seconds:.2f} s |", flush=True)


def from_python(name: str) -> None:
    frames = [pl.read_parquet(WORKLOADS[name].path(side)) for side in ("serving", "offline")]
    for library in ("Polars", "pandas"):
        sides, seconds = frames if library == "Polars" else [frame.to_pandas() for frame in frames], []
        for _ in range(3):
            started = time.perf_counter()
            skewcheck.check(*sides, key=KEY)
            seconds.append(time.perf_counter() - started)
        print(f"| `skewcheck.check` on {library} frames, {name} | {min(seconds):.2f} s |", flush=True)


def main() -> None:
    folder = WORK / "interfaces"
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir(parents=True)
    os.chdir(folder)
    for name in ("small", "main"):
        generate(WORKLOADS[name])
    print("| What | Fastest of three |\n|---|---|")
    command("`--help`", "--help")
    timed(check_command(WORKLOADS["main"], []), (1,))
    command("`explain --export`, main", "explain", WORK / "out", "real_0", "--export", "rows.parquet")
    command("`report`, main", "report", WORK / "out")
    command("`demo`", "demo")
    command("`gate`, the demo", "gate", "skewcheck-demo/rules.yaml")
    for side in ("serving", "offline"):
        pl.read_parquet(WORKLOADS["small"].path(side)).sort(KEY).head(200).write_parquet(f"{side}.parquet")
    for day in pl.date_range(*map(dt.date.fromisoformat, YEAR.split("..")), eager=True):
        shutil.copy("serving.parquet", f"{day}.parquet")
    Path("year.yaml").write_text(f"serving: '{{date}}.parquet'\noffline: offline.parquet\nkey: {KEY}")
    timed([PROGRAM, "check", "year.yaml", "--date", YEAR], (0, 1))
    command("`history`, 365 runs of 100 features", "history", "year.yaml")
    for name in ("small", "main"):
        from_python(name)


if __name__ == "__main__":
    main()
