"""Time rendering finished runs' reports in a fresh process each, imports included."""

import argparse
import statistics
import subprocess
import sys

ONCE = """
import sys, time
from skewcheck.result.model import Result
result, started = Result.load(sys.argv[1]), time.perf_counter()
from skewcheck.report.html import render_html
size = len(render_html(result).encode())
print(time.perf_counter() - started, size, len(result.features), sum(f.status != "pass" for f in result.features))
"""


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("runs", nargs="+", metavar="RUN", help="a run's folder, or its result.json")
    parser.add_argument("--repeats", type=int, default=7)
    options = parser.parse_args()
    print("| Features | Flagged | Median time | Size |\n|---|---|---|---|")
    for run in options.runs:
        command = [sys.executable, "-c", ONCE, run]
        lines = [subprocess.check_output(command, text=True).split() for _ in range(options.repeats)]
        size, features, flagged = map(int, lines[0][1:])
        seconds = statistics.median(float(line[0]) for line in lines)
        print(f"| {features:,} | {flagged:,} | {seconds * 1000:.0f} ms | {size / 1000:,.0f} kB |")


if __name__ == "__main__":
    main()
