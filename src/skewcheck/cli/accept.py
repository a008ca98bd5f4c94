"""The `accept` command."""

import sys
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from skewcheck.cli import shared
from skewcheck.common.progress import showing_progress


def accept(
    rules: Annotated[str, Argument(help="A rules file whose sources follow the date.")],
    date: Annotated[str, Option(metavar="FIRST..LAST", help="The days to learn from. A week or more is best.")],
    out: Annotated[str | None, Option(metavar="FILE", help="Default: accepted.yaml, beside the rules.")] = None,
    include: Annotated[
        list[str] | None, Option(metavar="A,B", help="Features to accept even if they look like bugs; globs work.")
    ] = None,
    force: Annotated[bool, Option("--force", help="Replace the file if it exists.")] = False,
    sample: shared.Sample = None,
    memory_limit: shared.MemoryLimit = None,
    engine: shared.Engine = None,
) -> None:
    """Learn the everyday skew of some days, and write it down for review.

    Nothing is accepted until the rules name the file as `accepted`. Exits 0, or 2 if it could not run.
    """
    from skewcheck.pipeline.accept import run_accept
    from skewcheck.report.console import Console
    from skewcheck.rules.load import dates_in, load_rules

    dates = dates_in(date)
    loaded = load_rules(rules, {"date": dates[0], "sample": sample, "memory_limit": memory_limit, "engine": engine})
    file = Path(out).expanduser() if out else Path(rules).with_name("accepted.yaml")
    names = [name.strip() for given in include or () for name in given.split(",")]
    with showing_progress() as progress:
        outcome = run_accept(loaded, dates, file, include=names, force=force, progress=progress)
    outcome.summary(Console(sys.stdout)).show()
