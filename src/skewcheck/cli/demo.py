"""`skewcheck demo`."""

import shlex
from pathlib import Path
from typing import Annotated

import typer

from skewcheck.cli import options
from skewcheck.cli.failures import debug
from skewcheck.cli.progress import showing_progress
from skewcheck.wording import listed, printable

_NEXT = [
    "skewcheck explain reports/shop/{date} offer_views_1h",
    "skewcheck gate rules.yaml --candidate models/candidate.py --active models/active.py",
    "skewcheck check --serving serving.parquet --offline offline.parquet --key request_id,offer_id",
]


def demo(
    folder: Annotated[Path, typer.Argument(help="Where the data, models and rules go.")] = Path("skewcheck-demo"),
    week: Annotated[bool, typer.Option("--week", help="Check seven nights in a row, to build a history.")] = False,
    reset: Annotated[bool, typer.Option("--reset", help="Overwrite your changes to the demo's files.")] = False,
    out: options.Out = None,
) -> None:
    """Simulate a shop with two feature pipelines, check it, and write the report.

    Exits 0, although the check finds the shop's bugs. Sends nothing.
    """
    from skewcheck.demo.build import demo_files
    from skewcheck.demo.folder import fill
    from skewcheck.demo.shop import LAST_DAY, WEEK
    from skewcheck.job import run_job
    from skewcheck.render.terminal import print_summary
    from skewcheck.rules.load import load_rules

    days = WEEK if week else [LAST_DAY]
    with showing_progress() as progress:
        progress("Simulating the shop")
        kept = fill(folder, demo_files(days), reset=reset)
    if kept:
        print(f"Kept your changes to {listed(kept)}. --reset restores the demo's own.\n")
    for day in days:
        rules = load_rules(folder / "rules.yaml", {"date": day, "out": out if day == LAST_DAY else None})
        with showing_progress() as progress:
            outcome = run_job(rules, alert=False, progress=progress)
        if outcome.result.status == "error":
            debug(outcome.error)
            print_summary(outcome.result, rules.folder, to_stderr=True)
            raise typer.Exit(2)
        if week:
            failing = [finding.id for finding in outcome.result.findings if finding.status == "fail"]
            print(f"{day:%a} {day}  {outcome.result.status:4}  {printable(listed(failing))}".rstrip())
    if week:
        print()
    print_summary(outcome.result, rules.folder, to_stderr=False)

    commands = [f"cd {shlex.quote(str(folder))}", *(command.format(date=LAST_DAY) for command in _NEXT)]
    commands.append("skewcheck history rules.yaml" if week else "skewcheck demo . --week")
    print("\nThe shop's bugs are planted. Its data, models and rules are yours to play with:")
    print("\n".join(f"  {printable(command)}" for command in commands))
