"""Set up this checkout and run something in it: `python3 dev.py demo | quick | test | lint | bench [ARGUMENTS]`.

Needs only Python 3.11 or later. Without uv on the PATH, it installs one under .tools/.
"""

import os
import shutil
import subprocess
import sys
import venv
from pathlib import Path

ROOT = Path(__file__).resolve().parent
EVERYTHING = ["--all-extras"]
PYTEST = ["pytest", "-n", "auto", "--maxprocesses", "4", "--dist", "loadgroup"]
QUICK = [*PYTEST, "-m", "not (java or browser or server or slow)"]
TASKS = {
    "demo": (["--no-dev"], [["skewcheck", "demo"]]),
    "quick": (EVERYTHING, [QUICK]),
    "test": (EVERYTHING, [PYTEST]),
    "lint": (EVERYTHING, [["ruff", "check"], ["ruff", "format", "--check"], ["mypy"], ["lint-imports"]]),
    "bench": (EVERYTHING, [["python", "benchmarks/run.py"]]),
}


def find_uv() -> str:
    tools = ROOT / ".tools"
    programs = tools / ("Scripts" if os.name == "nt" else "bin")
    if found := shutil.which("uv", path=programs) or shutil.which("uv"):
        return found
    venv.create(tools, with_pip=True)
    subprocess.run([programs / "python", "-m", "pip", "install", "--quiet", "uv"], check=True)
    return str(programs / "uv")


def main(task: str = "", *arguments: str) -> int:
    if task not in TASKS:
        print(__doc__, file=sys.stderr)
        return 2
    uv, (packages, commands) = find_uv(), TASKS[task]
    for command in commands:
        if status := subprocess.run([uv, "run", "--frozen", *packages, *command, *arguments], cwd=ROOT).returncode:
            return status
    return 0


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
