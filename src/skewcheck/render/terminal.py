"""The summary that `check` prints."""

from pathlib import Path

from skewcheck.result.model import Result


def print_summary(result: Result, folder: Path | None, *, to_stderr: bool = False) -> None:
    import sys

    lines = [result.status, *(f"{f.summary} {f.advice or ''}" for f in result.findings)]
    print("\n".join(lines), file=sys.stderr if to_stderr else sys.stdout)
