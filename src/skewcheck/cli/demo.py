"""`skewcheck demo`."""

import shlex
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from skewcheck.cli.jobs import print_delivery
from skewcheck.common.errors import debug
from skewcheck.common.progress import showing_progress
from skewcheck.common.text import listed, printable

if TYPE_CHECKING:
    from skewcheck.pipeline.job import JobOutcome
    from skewcheck.rules.model import Rules


def demo(
    folder: Annotated[Path, typer.Argument(help="Where the data, models and rules go.")] = Path("skewcheck-demo"),
    week: Annotated[bool, typer.Option("--week", help="Check seven nights in a row, to build a history.")] = False,
    reset: Annotated[bool, typer.Option("--reset", help="Overwrite your changes to the demo's files.")] = False,
    out: Annotated[str | None, typer.Option(metavar="DIR", help="Default: FOLDER/reports/shop/<date>/.")] = None,
) -> None:
    """Simulate a shop with two feature pipelines, check it, and write the report.

    Exits 0, although the check finds the shop's bugs. Sends nothing.
    """
    from skewcheck.demo.build import demo_files
    from skewcheck.demo.folder import fill
    from skewcheck.demo.shop import LAST_DAY, WEEK
    from skewcheck.report.terminal import print_summary, shortest_path
    from skewcheck.rules.load import load_rules

    with showing_progress("Simulating the shop"):
        kept = fill(folder, demo_files(WEEK if week else [LAST_DAY]), reset=reset)
    if kept:
        print(f"Kept your changes to {listed(kept)}. --reset restores the demo's own.\n")
    rules = load_rules(folder / "rules.yaml", {"date": LAST_DAY, "out": out})
    outcome = _play_week(rules) if week else _check(rules)
    print_summary(outcome.result, outcome.folder)
    print_delivery(outcome)
    if week:
        print(f"Week    {printable(str(shortest_path(rules.home / 'index.html')))}")
    if rules.gate and rules.gate.candidate:
        _try_the_candidate(folder)
    _print_next_steps(folder, rules, week)


def _try_the_candidate(folder: Path) -> None:
    from skewcheck.demo.shop import LAST_DAY
    from skewcheck.pipeline.gate import run_gate
    from skewcheck.report.gate import print_verdict

    with showing_progress() as progress:
        # Only the verdict is shown, and the check has already found the causes.
        result, _ = run_gate(
            folder / "rules.yaml",
            {"date": LAST_DAY},
            {},
            promote=False,
            write=False,
            alert=False,
            progress=progress,
            reruns=False,
        )
    print()
    print_verdict(result, sys.stdout)


def _print_next_steps(folder: Path, rules: "Rules", week: bool) -> None:
    run, root = rules.folder.resolve(), folder.resolve()
    run = run.relative_to(root) if run.is_relative_to(root) else run
    commands = {
        f"skewcheck explain {shlex.quote(str(run))} price": "one feature in depth",
        "skewcheck gate rules.yaml": "the gate's reasons and figures",
        "skewcheck check rules.yaml": "again, after you change the rules",
        "skewcheck history rules.yaml" if week else "skewcheck demo . --week": "a week of nights",
    }
    print("\nThose bugs were planted. The shop's data, models and rules are yours to play with:")
    if root != Path.cwd():
        print(f"  cd {printable(shlex.quote(str(folder)))}")
    for command, why in commands.items():
        print(f"  {printable(command):{max(map(len, commands))}}  # {why}")


def _check(rules: "Rules") -> "JobOutcome":
    from skewcheck.pipeline.job import run_job
    from skewcheck.report.terminal import print_summary

    with showing_progress() as progress:
        outcome = run_job(rules, alert=False, progress=progress)
    if outcome.result.status == "error":
        debug(outcome.error)
        print_summary(outcome.result, outcome.folder, to_stderr=True)
        raise typer.Exit(2)
    return outcome


def _play_week(rules: "Rules") -> "JobOutcome":
    """Returns the last night's outcome."""
    from skewcheck.demo.shop import WEEK
    from skewcheck.nightly.store import writing

    # These dates are about to be replaced. Left in, they would make each night a run of an earlier date.
    with writing(rules.home) as store:
        for day in WEEK:
            store.forget(day)
        store.commit()
    for day in WEEK:
        outcome = _check(rules if day == rules.date else rules.model_copy(update={"date": day, "out": None}))
        result = outcome.result
        incidents = result.history.incidents if result.history else []
        changes = {state: [i.title for i in incidents if i.state == state] for state in ("new", "worsened", "resolved")}
        news = "; ".join(f"{state}: {listed(titles)}" for state, titles in changes.items() if titles)
        print(f"{day:%a} {day}  {result.status:4}  {printable(news) or 'no news'}", flush=True)
    print()
    return outcome
