"""Set up this checkout and run something in it: `python3 dev.py TASK [ARGUMENTS]`.

  demo      simulate a shop and check it
  quick     the tests that are not marked java, browser, server or slow
  test      all tests
  lint      ruff, mypy and the import rules
  bench     the benchmarks
  oldest    the quick tests, on the oldest versions that pyproject.toml allows
  newest    the quick tests, on the newest Python and the newest versions
  resolve   check that skewcheck installs beside the current MLflow, Feast and others

Needs only Python 3.11 or later. Without uv on the PATH, it installs one under .tools/.
"""

import os
import shutil
import subprocess
import sys
import venv
from functools import cache, partial
from pathlib import Path

ROOT = Path(__file__).resolve().parent
TOOLS = ROOT / ".tools"
PROGRAMS = "Scripts" if os.name == "nt" else "bin"
PYTEST = ["pytest", "-n", "auto", "--maxprocesses", "4", "--dist", "loadgroup"]
QUICK = [*PYTEST, "-m", "not (java or browser or server or slow)"]
LINT = [["ruff", "check"], ["ruff", "format", "--check"], ["mypy"], ["lint-imports"]]

OLDEST_PYTHON, NEWEST_PYTHON = "3.11", "3.15"
# The other extras would raise the floors, and no quick test needs them.
OLDEST_EXTRAS = ["lightgbm", "xgboost", "catboost", "onnx", "delta", "postgres"]
# The oldest boosters do not work with a current scikit-learn.
OLDEST_TEST_TOOLS = "scikit-learn==1.4.*\npandas==2.1.*\n"
# CatBoost and ONNX Runtime have no build for the newest Python yet.
NEWEST_EXTRAS = ["lightgbm", "xgboost", "delta", "postgres"]
STACKS = ["mlflow", "feast", "sagemaker", "kserve", "apache-beam", "databricks-connect"]
# The only Python that the current databricks-connect takes.
STACKS_PYTHON = "3.12"


@cache
def find_uv() -> str:
    if found := shutil.which("uv", path=TOOLS / PROGRAMS) or shutil.which("uv"):
        return found
    venv.create(TOOLS, with_pip=True)
    run(TOOLS / PROGRAMS / "python", "-m", "pip", "install", "--quiet", "uv")
    return str(TOOLS / PROGRAMS / "uv")


def run(*command: str | Path) -> None:
    subprocess.run(command, cwd=ROOT, check=True)


def run_locked(packages: str, commands: list[list[str]], *arguments: str) -> None:
    for command in commands:
        run(find_uv(), "run", "--frozen", packages, *command, *arguments)


def pin(*arguments: str, requirement: str = "") -> str:
    """The versions that uv picks, as the text of a requirements file."""
    command = [find_uv(), "pip", "compile", "--quiet", "--no-header", "--no-annotate", *arguments]
    return subprocess.run(command, cwd=ROOT, check=True, input=requirement, stdout=subprocess.PIPE, text=True).stdout


def run_quick(name: str, python: str, extras: list[str], pins: str, *arguments: str) -> None:
    """Runs the quick tests in a new environment under .tools/, without the lock."""
    environment, uv = TOOLS / name, find_uv()
    run(uv, "venv", "--quiet", "--clear", "--python", python, environment)
    (environment / "pins.txt").write_text(pins)
    packages = ["--editable", f".[{','.join(extras)}]", "--group", "test", "--constraints", environment / "pins.txt"]
    run(uv, "pip", "install", "--quiet", "--python", environment, *packages)
    run(environment / PROGRAMS / "python", "-m", *QUICK, *arguments)


def oldest(*arguments: str) -> None:
    extras = [f"--extra={extra}" for extra in OLDEST_EXTRAS]
    floors = pin("pyproject.toml", *extras, "--no-deps", "--resolution=lowest", "--python-version", OLDEST_PYTHON)
    print(*floors.split(), flush=True)
    run_quick("oldest", OLDEST_PYTHON, OLDEST_EXTRAS, floors + OLDEST_TEST_TOOLS, *arguments)


def newest(*arguments: str) -> None:
    """uv finds or downloads the Python, unless NEWEST_PYTHON gives its path."""
    run_quick("newest", os.environ.get("NEWEST_PYTHON", NEWEST_PYTHON), NEWEST_EXTRAS, "", *arguments)


def resolve() -> None:
    """Pins the release that each gets when installed alone, or the resolver would quietly pick an old one."""
    for stack in STACKS:
        alone = pin("-", "--python-version", STACKS_PYTHON, requirement=stack).split()
        current = next(line for line in alone if line.startswith(f"{stack}=="))
        pin("pyproject.toml", "-", "--python-version", STACKS_PYTHON, requirement=current)
        print(f"skewcheck resolves beside {current}", flush=True)


TASKS = {
    "demo": partial(run_locked, "--no-dev", [["skewcheck", "demo"]]),
    "quick": partial(run_locked, "--all-extras", [QUICK]),
    "test": partial(run_locked, "--all-extras", [PYTEST]),
    "lint": partial(run_locked, "--all-extras", LINT),
    "bench": partial(run_locked, "--all-extras", [["python", "benchmarks/run.py"]]),
    "oldest": oldest,
    "newest": newest,
    "resolve": resolve,
}


def main(task: str = "", *arguments: str) -> int:
    if task not in TASKS:
        print(__doc__, file=sys.stderr)
        return 2
    try:
        TASKS[task](*arguments)
    except subprocess.CalledProcessError as error:
        return error.returncode
    return 0


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
