"""Time rendering finished runs' reports in a fresh process each, imports included: rendering.py RUN [RUN ...]"""

import statistics
import subprocess
import sys

REPEATS = 7
ONCE = """
import sys, time
from skewcheck.result.model import Result
result, started = Result.load(sys.argv[1]), time.perf_counter()
from skewcheck.render.html import render_html
size = len(render_html(result).encode())
print(time.perf_counter() - started, size, len(result.features), sum(f.status != "pass" for f in result.features))
"""


def main() -> None:
    print("| Features | Flagged | Median time | Size |\n|---|---|---|---|")
    for run in sys.argv[1:] or sys.exit(__doc__):
        lines = [subprocess.check_output([sys.executable, "-c", ONCE, run], text=True).split() for _ in range(REPEATS)]
        size, features, flagged = map(int, lines[0][1:])
        seconds = statistics.median(float(line[0]) for line in lines)
        print(f"| {features:,} | {flagged:,} | {seconds * 1000:.0f} ms | {size / 1000:,.0f} kB |")


if __name__ == "__main__":
    main()
