"""Time the whole `skewcheck check` command beside its peers: `run.py [GROUP or WORKLOAD ...]`.

Groups: speed (the default), memory, shapes, scale, evidently, all. Every figure is a whole process, the median of
`--repeats` runs taken in turn with the peers', after one run that warms the file cache.
"""

import argparse
import compileall
import json
import os
import shutil
import statistics
import subprocess
import sys
import time
from dataclasses import dataclass
from pathlib import Path

from workloads import KEY, TIME, WORK, WORKLOADS, Workload, generate

HERE = Path(__file__).parent
PEERS = ["datacompy", "diffly"]
# How many times as fast as the faster peer the whole check should be.
GOALS = {"main": 2.5, "last-digit": 2.5, "wide": 2, "all-skewed": 1.5, "small": 0.65}
GROUPS = {
    "speed": list(GOALS),
    "shapes": ["float32", "long-keys", "categories", "embeddings", "unmatched", "many-files", "csv"],
}
MEMORY_LIMIT, MEMORY_LEEWAY = 1e9, 1.1
MEMORY = [
    "long-text",
    "wide-timed",
    "long-embeddings",
    "skewed-text",
    "skewed-embeddings",
    "keyless-text",
    "huge-keys",
    "huge-cells",
    "many-texts",
    "one-row-group",
    "wide-keyless",
    "wide-repeats",
    "wide-skewed",
    "all-skewed",
]
LIMITED = ["--memory-limit", "2GB"]
SCALE = [
    ("main", LIMITED),
    ("10m", []),
    ("10m", LIMITED),
    ("10m", [*LIMITED, "--sample", "0.01"]),
    ("10m-all-skewed", []),
    ("10m-all-skewed", LIMITED),
    ("10m-hot-key", LIMITED),
]
OTHER_SCRIPTS = [
    "attribution.py",
    "bounds.py",
    "bugs.py",
    "diagnosis.py",
    "drift.py",
    "experiment.py",
    "formats.py",
    "interfaces.py",
    "real_rules.py",
    "spark_cluster.py",
]


@dataclass(frozen=True)
class Timing:
    seconds: float
    peak_bytes: float
    said: str

    def __str__(self) -> str:
        return f"{self.seconds:.2f} s, {self.peak_bytes / 1e9:.2f} GB"


def timed(command: list[str], statuses: tuple[int, ...]) -> Timing:
    started = time.perf_counter()
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        said = process.stdout.read()
        _, status, usage = os.wait4(process.pid, 0)
    seconds = time.perf_counter() - started
    if os.waitstatus_to_exitcode(status) not in statuses:
        raise SystemExit(f"Failed: {' '.join(command)}")
    return Timing(seconds, usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024), said)


def medians(commands: dict[str, list[str]], repeats: int) -> dict[str, Timing]:
    rounds = [
        {name: timed(command, (0, 1) if name == "skewcheck" else (0,)) for name, command in commands.items()}
        for _ in range(repeats + 1)
    ][bool(repeats) :]
    return {
        name: Timing(
            statistics.median(one[name].seconds for one in rounds),
            statistics.median(one[name].peak_bytes for one in rounds),
            rounds[-1][name].said,
        )
        for name in commands
    }


def check_command(workload: Workload, flags: list[str]) -> list[str]:
    sides = [part for side in ("serving", "offline") for part in (f"--{side}", str(workload.path(side)))]
    program = str(Path(sys.executable).with_name("skewcheck"))
    key = ["--ignore" if workload.keyless else "--key", ",".join(KEY)]
    time_ = ["--time", TIME] if workload.timed else []
    expect = ["--expect", "serving"] if workload.unmatched_share else []
    return [program, "check", *sides, *key, *time_, "--out", str(WORK / "out"), *expect, *flags]


def peer_command(name: str, workload: Workload) -> list[str]:
    """datacompy needs an older Polars than this project's, so the two matchers have an environment of their own."""
    python = WORK / "peers" / "bin" / "python"
    if not python.exists():
        uv = os.environ.get("UV") or shutil.which("uv") or "uv"
        subprocess.run([uv, "venv", "--quiet", WORK / "peers"], check=True)
        packages = ["datacompy==1.1.*", "diffly==1.6.*"]
        subprocess.run([uv, "pip", "install", "--quiet", "--compile-bytecode", "-p", python, *packages], check=True)
    paths = [str(workload.path(side)) for side in ("serving", "offline")]
    return [str(python) if name in PEERS else sys.executable, str(HERE / "peer.py"), name, *paths]


def last_result() -> dict:
    return json.loads((WORK / "out" / "result.json").read_text())


def beside_peers(names: list[str], peers: list[str], repeats: int) -> None:
    print(
        f"| Workload | skewcheck | {' | '.join(peers)} | Times faster | Goal | Skewed features found, in that order |"
    )
    print("|---" * (len(peers) + 5) + "|")
    for workload in (WORKLOADS[name] for name in names):
        generate(workload)
        found = medians(
            {"skewcheck": check_command(workload, [])} | {p: peer_command(p, workload) for p in peers}, repeats
        )
        ratio = min(found[peer].seconds for peer in peers) / found["skewcheck"].seconds
        skewed = sum(feature["mismatches"] > 0 for feature in last_result()["features"])
        counts = ", ".join([str(skewed), *(found[peer].said.strip() for peer in peers)])
        goal = GOALS.get(workload.name) if peers == PEERS else None
        verdict = f"{goal}, {'met' if ratio >= goal else 'missed'}" if goal else ""
        times = " | ".join(map(str, found.values()))
        print(f"| {workload.name} | {times} | {ratio:.2f} | {verdict} | {counts} |", flush=True)


def within_memory() -> None:
    """Set POLARS_MAX_THREADS to see the peaks with another machine's cores."""
    print(f"| Workload | Time, peak memory | Against a limit of {MEMORY_LIMIT / 1e9:g} GB | Features that differ |")
    print("|---" * 4 + "|")
    for name in MEMORY:
        generate(WORKLOADS[name])
        timing = timed(check_command(WORKLOADS[name], ["--memory-limit", f"{MEMORY_LIMIT:.0f}B"]), (0, 1))
        share = timing.peak_bytes / MEMORY_LIMIT
        verdict = f"{share:.0%}, {'holds' if share <= MEMORY_LEEWAY else 'exceeded'}"
        differing = sum(feature["status"] != "pass" for feature in last_result()["features"])
        print(f"| {name} | {timing} | {verdict} | {differing} |", flush=True)


def at_scale(repeats: int) -> None:
    print("| Workload | Flags | Time, peak memory | Rows compared | Failing features | Worst rate (95% interval) |")
    print("|---" * 6 + "|")
    for name, flags in SCALE:
        generate(WORKLOADS[name])
        timing = medians({"skewcheck": check_command(WORKLOADS[name], flags)}, repeats)["skewcheck"]
        features = last_result()["features"]
        worst, failing = features[0], sum(feature["status"] == "fail" for feature in features)
        rate = "{:.2%} ({:.2%} to {:.2%})".format(worst["rate"], *worst["interval"])
        print(f"| {name} | `{' '.join(flags)}` | {timing} | {worst['compared']:,} | {failing} | {rate} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("what", nargs="*", default=["speed"])
    parser.add_argument("--repeats", type=int, default=3)
    asked = parser.parse_args()
    # As pip leaves an installed package, and as the peers are.
    compileall.compile_dir(HERE.parent / "src", quiet=1)
    for what in [*GROUPS, "memory", "scale", "evidently", *OTHER_SCRIPTS] if asked.what == ["all"] else asked.what:
        print(f"\n## {what}, from {time.strftime('%H:%M')}\n", flush=True)
        if what == "scale":
            at_scale(min(asked.repeats, 1))
        elif what == "memory":
            within_memory()
        elif what == "evidently":
            beside_peers(["main"], ["evidently"], repeats=0)
        elif what in OTHER_SCRIPTS:
            subprocess.run([sys.executable, HERE / what], check=True)
        else:
            beside_peers(GROUPS.get(what, [what]), PEERS, asked.repeats)


if __name__ == "__main__":
    main()
