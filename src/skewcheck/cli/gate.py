"""`skewcheck gate`."""

import sys
from typing import Annotated

import typer

from skewcheck.cli import options
from skewcheck.cli.check import print_delivery
from skewcheck.cli.failures import debug
from skewcheck.cli.progress import showing_progress

Candidate = Annotated[str | None, typer.Option(metavar="M", help="A model file, a URL, or package.module:name.")]
Active = Annotated[str | None, typer.Option(metavar="M", help="The model in production. Default: `impact.model`.")]
Promote = Annotated[bool, typer.Option("--promote", help="After a yes, replace the active file and keep the old one.")]
Cutoff = Annotated[str | None, typer.Option(metavar="TIME", help="Leave out the rows from before this date or time.")]
LastDays = Annotated[int | None, typer.Option(metavar="N", help="Test on the latest days of the log only.")]
Out = Annotated[str | None, typer.Option(metavar="DIR", help="Default: reports/<name>/gate/<date>/.")]


def gate(
    rules: Annotated[str, typer.Argument(help="A rules file. Flags override its keys.")],
    candidate: Candidate = None,
    active: Active = None,
    promote: Promote = False,
    training_cutoff: Cutoff = None,
    last_days: LastDays = None,
    serving: options.Serving = None,
    offline: options.Offline = None,
    ignore: options.Ignore = None,
    expect: options.Expect = None,
    date: options.Date = None,
    sample: options.Sample = None,
    memory_limit: options.MemoryLimit = None,
    engine: options.Engine = None,
    out: Out = None,
    json: options.Json = False,
    no_alert: options.NoAlert = False,
) -> None:
    """Should the candidate replace the active model?

    Exits 0 for yes, 1 for no, 2 if it could not run or decide, 3 for a yes that could not be reported.
    """
    from skewcheck.pipeline.gate import run_gate
    from skewcheck.report.gate import print_gate

    flags = {"candidate": candidate, "active": active, "training_cutoff": training_cutoff, "last_days": last_days}
    keys = {"serving": serving, "offline": offline, "ignore": ignore, "expect": expect, "date": date, "out": out}
    keys |= {"sample": sample, "memory_limit": memory_limit, "engine": engine}
    with showing_progress() as progress:
        result, report, outcome = run_gate(
            rules, keys, flags, promote=promote, write=True, alert=not no_alert, progress=progress
        )
    debug(outcome.error)
    if json:
        print(result.model_dump_json())
    print_gate(result, report, sys.stderr if json or result.status == "error" else sys.stdout)
    print_delivery(outcome)
    raise typer.Exit(outcome.exit_status)
