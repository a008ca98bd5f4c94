"""`skewcheck check`."""

import datetime as dt
import sys
from typing import TYPE_CHECKING, Annotated, Any

import typer

from skewcheck.cli import options
from skewcheck.cli.failures import debug
from skewcheck.cli.progress import showing_progress
from skewcheck.common.errors import SkewcheckError
from skewcheck.common.text import printable

if TYPE_CHECKING:
    from skewcheck.pipeline.job import Outcome

Dates = Annotated[
    str | None,
    typer.Option(
        metavar="DAY",
        help="Names the run and fills {date}. Default: yesterday, UTC. FIRST..LAST is a backfill, which sends nothing.",
    ),
]


def check(
    rules: Annotated[str | None, typer.Argument(help="A rules file. Flags override its keys.")] = None,
    serving: options.Serving = None,
    offline: options.Offline = None,
    key: options.Key = None,
    time: options.Time = None,
    entities: options.Entities = None,
    segments: options.Segments = None,
    ignore: options.Ignore = None,
    expect: options.Expect = None,
    date: Dates = None,
    sample: options.Sample = None,
    memory_limit: options.MemoryLimit = None,
    spill_folder: options.SpillFolder = None,
    engine: options.Engine = None,
    out: options.Out = None,
    json: options.Json = False,
    no_alert: options.NoAlert = False,
) -> None:
    """Join, test, diagnose, measure the metric gap, report and alert.

    Exits 0 on pass or warn, 1 on fail, 2 if it could not run or decide, 3 if an alert was not delivered.
    """
    flags = {name: value for name, value in locals().items() if name not in ("rules", "json", "no_alert")}
    if date and ".." in date:
        raise typer.Exit(_backfill(rules, flags, _dates_in(date), json=json))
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
        folder, outcome = usable.folder, report_failure(usable, error, alert=not no_alert)
    else:
        with showing_progress() as progress:
            folder, outcome = loaded.folder, run_job(loaded, alert=not no_alert, progress=progress)
    debug(outcome.error)
    if json:
        print(outcome.result.model_dump_json())
    reported = folder if (folder / "report.html").is_file() else None
    print_summary(outcome.result, reported, to_stderr=json or outcome.result.status == "error")
    print_delivery(outcome)
    raise typer.Exit(outcome.exit_status)


def print_delivery(outcome: "Outcome") -> None:
    sys.stdout.flush()
    for word, lines in (("error", outcome.undelivered), ("warning", outcome.warnings)):
        for line in lines:
            print(f"{word}: {printable(line)}", file=sys.stderr)


def _dates_in(text: str) -> list[dt.date]:
    try:
        first, last = map(dt.date.fromisoformat, text.split(".."))
    except ValueError:
        raise SkewcheckError("--date: write a range of dates as 2026-03-01..2026-03-07.") from None
    if last < first:
        raise SkewcheckError("--date: the range ends before it starts.")
    return [first + dt.timedelta(days=n) for n in range((last - first).days + 1)]


def _backfill(file: str | None, flags: dict[str, Any], dates: list[dt.date], *, json: bool) -> int:
    """Oldest first, a line each. A date that cannot be checked does not stop the rest."""
    from skewcheck.pipeline.job import backfill_date
    from skewcheck.report.history import print_run
    from skewcheck.rules.load import load_rules

    rules = load_rules(file, flags | {"date": dates[0]})
    follows_date = rules.period and not (rules.period.start or rules.period.end)
    if not follows_date and rules.dated() == rules:
        raise SkewcheckError("Every date would check the same rows. Put {date} in a source, or set `period: day`.")
    worst = 0
    for date in dates:
        dated = rules.model_copy(update={"date": date, "out": rules.out and f"{rules.out}/{date}"})
        with showing_progress() as progress:
            outcome = backfill_date(dated, progress)
        debug(outcome.error)
        if json:
            print(outcome.result.model_dump_json())
        print_run(outcome.result, sys.stderr if json else sys.stdout)
        print_delivery(outcome)
        worst = max(worst, outcome.exit_status)
    return worst
