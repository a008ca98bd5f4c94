"""The commands that run a job: `check` and `gate`."""

import sys
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Annotated, Any, TextIO

import typer

from skewcheck.cli import shared
from skewcheck.common.errors import SkewcheckError, debug
from skewcheck.common.progress import showing_progress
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
    rules: Annotated[
        list[str] | None, typer.Argument(help="A rules file, or one for each model. Flags override their keys.")
    ] = None,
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
    With several files it exits with the worst of these.
    """
    flags = shared.as_rule_keys(
        {name: value for name, value in locals().items() if name not in ("rules", "json", "no_alert", "all_findings")}
    )
    from skewcheck.pipeline.job import send_together
    from skewcheck.report.terminal import print_summary

    files: Sequence[str | None] = _model_files(rules, flags) if rules and rules[1:] else rules or [None]
    is_several = len(files) > 1
    if date and ".." in date:
        raise typer.Exit(_backfill(files, flags, date, json=json))
    outcomes = []
    try:
        for file in files:
            outcomes.append(_run(file, flags, alert=not no_alert, is_several=is_several))
    finally:
        # Also when stopped: the checks that finished have alerts waiting.
        outcomes = send_together(outcomes) if is_several else outcomes
        for at, outcome in enumerate(outcomes):
            if json:
                print(outcome.result.model_dump_json())
            to_stderr = json or outcome.result.status == "error"
            print(end="\n" if at else "", file=sys.stderr if to_stderr else sys.stdout)
            print_summary(outcome.result, outcome.folder, to_stderr=to_stderr, all_findings=all_findings)
            print_delivery(outcome)
    if is_several:
        _recap(outcomes, sys.stderr if json else sys.stdout)
    raise typer.Exit(_worst(outcome.exit_status for outcome in outcomes))


def _run(file: str | None, flags: dict[str, Any], *, alert: bool, is_several: bool) -> "JobOutcome":
    from skewcheck.pipeline.job import Alert, report_failure, run_job
    from skewcheck.rules.load import RulesError, load_rules
    from skewcheck.rules.model import UNNAMED

    when: Alert = "later" if alert and is_several else alert
    try:
        loaded = load_rules(file, flags)
    except RulesError as error:
        usable = error.usable
        if flags["date"] and "date" not in usable.model_fields_set:
            # A mistyped date would be filed under yesterday, in place of that night's run.
            usable = usable.model_copy(update={"name": UNNAMED, "alerts": None})
        outcome = report_failure(usable, error, alert=when)
    else:
        try:
            with showing_progress(prefix=f"{loaded.name}: " if is_several else "") as progress:
                outcome = run_job(loaded, alert=when, isolated=is_several, progress=progress)
        except Exception as error:
            if not is_several:
                raise
            outcome = report_failure(loaded, error, alert=when)
    debug(outcome.error)
    return outcome


def _model_files(files: list[str], flags: dict[str, Any]) -> list[str]:
    """Returns the files to check: not one that only holds what the others extend, which `*.yaml` would take in."""
    from skewcheck.pipeline.job import with_own_history
    from skewcheck.rules.extends import only_bases
    from skewcheck.rules.load import RulesError, load_run_rules

    if flag := next((name for name in ("serving", "offline", "out") if flags[name] is not None), None):
        raise SkewcheckError(f"--{flag} is for one rules file, and there are {len(files)}. Set `{flag}` in each file.")
    bases, users = only_bases(files), dict[str, str]()
    files = [file for file in files if file not in bases]
    for file in files:
        try:
            rules = with_own_history(load_run_rules(file, {}))
        except RulesError as error:
            rules = with_own_history(error.usable)
        textfile = rules.alerts and rules.alerts.prometheus and rules.alerts.prometheus.textfile
        for key, value in {"name": rules.name, "out": rules.out, "alerts.prometheus.textfile": textfile}.items():
            # Some file systems ignore case.
            if value and (use := f"{key} {value.casefold()}") in users:
                raise SkewcheckError(
                    f"{users[use]} and {file} have the same `{key}`, {value}, so one would overwrite the other. "
                    "Give each its own. Nothing was checked."
                )
            if value:
                users[use] = file
    return files


def _recap(outcomes: Sequence["JobOutcome"], stream: TextIO) -> None:
    from skewcheck.common.files import INDEX, LINKS
    from skewcheck.report.history import print_run
    from skewcheck.report.terminal import shortest_path

    print(file=stream)
    for outcome in outcomes:
        print_run(outcome.result, stream, named=True)
    for reports in dict.fromkeys(outcome.reports for outcome in outcomes):
        # The list of pages is there only if the index is skewcheck's own.
        if reports and (reports / LINKS).exists():
            print(f"Models  {printable(str(shortest_path(reports / INDEX)))}", file=stream)


def _worst(statuses: Iterable[int]) -> int:
    """As for one run, an error outranks a failure, and both outrank an alert that was not delivered."""
    return max(statuses, key=[0, 3, 1, 2].index)


def print_delivery(outcome: "JobOutcome") -> None:
    sys.stdout.flush()
    for word, lines in (("error", outcome.undelivered), ("warning", outcome.warnings)):
        for line in lines:
            print(f"{word}: {printable(line)}", file=sys.stderr)


def _backfill(files: Sequence[str | None], flags: dict[str, Any], span: str, *, json: bool) -> int:
    """Oldest first, a line each. A file or date that cannot be checked does not stop the rest."""
    from skewcheck.pipeline.job import JobOutcome, run_job, with_own_history, with_pages
    from skewcheck.report.history import print_run
    from skewcheck.rules.load import dates_in, load_rules

    dates, is_several, statuses = dates_in(span), len(files) > 1, []
    for file in files:
        try:
            rules = load_rules(file, flags | {"date": dates[0]})
            rules.require_dates()
        except SkewcheckError as error:
            if not is_several:
                raise
            print(printable(f"error: {file} was not checked. {error}"), file=sys.stderr)
            statuses.append(2)
            continue
        for date in dates:
            dated = rules.model_copy(update={"date": date, "out": rules.out and f"{rules.out}/{date}"})
            with showing_progress(prefix=f"{rules.name}, {date}: " if is_several else f"{date}: ") as progress:
                outcome = run_job(dated, alert=False, backfill=True, isolated=is_several, progress=progress)
            debug(outcome.error)
            if json:
                print(outcome.result.model_dump_json())
            print_run(outcome.result, sys.stderr if json else sys.stdout, named=is_several)
            print_delivery(outcome)
            statuses.append(outcome.exit_status)
        print_delivery(with_pages(with_own_history(dated), JobOutcome(outcome.result)))
    return _worst(statuses)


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
            shared.as_rule_keys(keys),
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
