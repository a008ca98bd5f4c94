"""The commands that run a job: `check` and `gate`."""

import sys
from typing import TYPE_CHECKING, Annotated, Any

import typer

from skewcheck.cli import shared
from skewcheck.cli.shared import debug, showing_progress
from skewcheck.common.text import printable

if TYPE_CHECKING:
    from skewcheck.pipeline.job import JobOutcome

Dates = Annotated[
    str | None,
    typer.Option(
        metavar="DAY",
        help="Names the run and fills {date}. Default: yesterday, UTC. FIRST..LAST is a backfill, which sends nothing.",
    ),
]


def check(
    rules: Annotated[str | None, typer.Argument(help="A rules file. Flags override its keys.")] = None,
    serving: shared.Serving = None,
    offline: shared.Offline = None,
    key: shared.Key = None,
    time: shared.Time = None,
    entities: shared.Entities = None,
    segments: shared.Segments = None,
    ignore: shared.Ignore = None,
    expect: shared.Expect = None,
    date: Dates = None,
    sample: shared.Sample = None,
    memory_limit: shared.MemoryLimit = None,
    spill_folder: shared.SpillFolder = None,
    engine: shared.Engine = None,
    out: shared.Out = None,
    json: shared.Json = False,
    no_alert: shared.NoAlert = False,
    all_findings: Annotated[bool, typer.Option("--all", help="Print every finding, not only the worst.")] = False,
) -> None:
    """Join, test, diagnose, measure the metric gap, report and alert.

    Exits 0 on pass or warn, 1 on fail, 2 if it could not run or decide, 3 if an alert was not delivered.
    """
    flags = {
        name: value for name, value in locals().items() if name not in ("rules", "json", "no_alert", "all_findings")
    }
    if date and ".." in date:
        raise typer.Exit(_backfill(rules, flags, date, json=json))
    from skewcheck.pipeline.job import report_failure, run_job
    from skewcheck.report.terminal import print_summary
    from skewcheck.rules.load import RulesError, load_rules
    from skewcheck.rules.model import UNNAMED

    try:
        loaded = load_rules(rules, flags)
    except RulesError as error:
        usable = error.usable
        if date and "date" not in usable.model_fields_set:
            # A mistyped date would be filed under yesterday, in place of that night's run.
            usable = usable.model_copy(update={"name": UNNAMED, "alerts": None})
        outcome = report_failure(usable, error, alert=not no_alert)
    else:
        with showing_progress() as progress:
            outcome = run_job(loaded, alert=not no_alert, progress=progress)
    debug(outcome.error)
    if json:
        print(outcome.result.model_dump_json())
    to_stderr = json or outcome.result.status == "error"
    print_summary(outcome.result, outcome.folder, to_stderr=to_stderr, all_findings=all_findings)
    print_delivery(outcome)
    raise typer.Exit(outcome.exit_status)


def print_delivery(outcome: "JobOutcome") -> None:
    sys.stdout.flush()
    for word, lines in (("error", outcome.undelivered), ("warning", outcome.warnings)):
        for line in lines:
            print(f"{word}: {printable(line)}", file=sys.stderr)


def _backfill(file: str | None, flags: dict[str, Any], span: str, *, json: bool) -> int:
    """Oldest first, a line each. A date that cannot be checked does not stop the rest."""
    from skewcheck.pipeline.job import JobOutcome, run_job, with_own_history, with_pages
    from skewcheck.report.history import print_run
    from skewcheck.rules.load import dates_in, load_rules

    dates = dates_in(span)
    rules = load_rules(file, flags | {"date": dates[0]})
    rules.require_dates()
    worst = 0
    for date in dates:
        dated = rules.model_copy(update={"date": date, "out": rules.out and f"{rules.out}/{date}"})
        with showing_progress() as progress:
            outcome = run_job(dated, alert=False, backfill=True, progress=progress)
        debug(outcome.error)
        if json:
            print(outcome.result.model_dump_json())
        print_run(outcome.result, sys.stderr if json else sys.stdout)
        print_delivery(outcome)
        worst = max(worst, outcome.exit_status)
    print_delivery(with_pages(with_own_history(dated), JobOutcome(outcome.result)))
    return worst


Candidate = Annotated[str | None, typer.Option(metavar="M", help="A model file, a URL, or package.module:name.")]
Active = Annotated[str | None, typer.Option(metavar="M", help="The model in production. Default: `impact.model`.")]
Promote = Annotated[bool, typer.Option("--promote", help="After a yes, replace the active file and keep the old one.")]
FirstRelease = Annotated[bool, typer.Option("--first-release", help="The active model's file need not exist yet.")]
OfflineOnly = Annotated[bool, typer.Option("--offline-only", help="There is no log yet: decide on offline data.")]
Cutoff = Annotated[str | None, typer.Option(metavar="TIME", help="Leave out the rows from before this date or time.")]
LastDays = Annotated[int | None, typer.Option(metavar="N", help="Test on the latest days of the log only.")]
Out = Annotated[str | None, typer.Option(metavar="DIR", help="Default: reports/<name>/gate/<date>/.")]


def gate(
    rules: Annotated[str, typer.Argument(help="A rules file. Flags override its keys.")],
    candidate: Candidate = None,
    active: Active = None,
    promote: Promote = False,
    first_release: FirstRelease = False,
    offline_only: OfflineOnly = False,
    training_cutoff: Cutoff = None,
    last_days: LastDays = None,
    serving: shared.Serving = None,
    offline: shared.Offline = None,
    ignore: shared.Ignore = None,
    expect: shared.Expect = None,
    date: shared.Date = None,
    sample: shared.Sample = None,
    memory_limit: shared.MemoryLimit = None,
    engine: shared.Engine = None,
    out: Out = None,
    json: shared.Json = False,
    no_alert: shared.NoAlert = False,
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
        result, outcome = run_gate(
            rules,
            keys,
            {**flags, "offline_only": offline_only or None},
            promote=promote,
            first_release=first_release,
            write=True,
            alert=not no_alert,
            progress=progress,
        )
    debug(outcome.error)
    if json:
        print(result.model_dump_json())
    report = outcome.folder and outcome.folder / "report.html"
    print_gate(result, report, sys.stderr if json or result.status == "error" else sys.stdout)
    print_delivery(outcome)
    raise typer.Exit(outcome.exit_status)
