"""The command that compares two finished runs."""

import sys
from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from skewcheck.cli import shared
from skewcheck.common.errors import SkewcheckError


class Level(StrEnum):
    WARN = "warn"
    FAIL = "fail"


def diff(
    before: Annotated[Path, typer.Argument(metavar="RUN_A", help="The earlier run's folder, or its result.json.")],
    after: Annotated[Path, typer.Argument(metavar="RUN_B", help="The later run's.")],
    json: shared.Json = False,
    markdown: Annotated[bool, typer.Option("--markdown", help="Print a summary for a pull request.")] = False,
    level: Annotated[
        Level | None, typer.Option(help="The least status that counts. Default: RUN_B's alerts.level, else fail.")
    ] = None,
) -> None:
    """Show the faults that RUN_B fixed, added and made worse, and the metric before and after.

    Exits 1 if a fault is new or worse, 0 if none is, and 2 if either run decided nothing.
    """
    from skewcheck.pipeline.diff import diff_runs
    from skewcheck.report.console import Console
    from skewcheck.report.diff import diff_markdown, write_diff
    from skewcheck.result.gate import CheckOrGateResult

    if json and markdown:
        raise SkewcheckError("Give --json or --markdown, not both.")
    found = diff_runs(CheckOrGateResult.load(before), CheckOrGateResult.load(after), level.value if level else None)
    if json or markdown:
        # UTF-8 whatever the locale, since it is piped to a file or a forge.
        sys.stdout.buffer.write((diff_markdown(found) if markdown else f"{found.model_dump_json()}\n").encode())
    else:
        write_diff(console := Console(sys.stdout), found)
        console.show()
    raise typer.Exit(int(found.status == "fail"))
