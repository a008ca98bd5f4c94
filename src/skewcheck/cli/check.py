"""`skewcheck check`."""

from typing import Annotated

import typer

from skewcheck.cli import options
from skewcheck.cli.failures import debug
from skewcheck.cli.progress import showing_progress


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
    date: options.Date = None,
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
    from skewcheck.job import report_failure, run_job
    from skewcheck.render.terminal import print_summary
    from skewcheck.rules.load import RulesError, load_rules

    try:
        loaded = load_rules(rules, flags)
    except RulesError as error:
        folder, outcome = error.usable.folder, report_failure(error.usable, error, alert=not no_alert)
    else:
        with showing_progress() as progress:
            folder, outcome = loaded.folder, run_job(loaded, alert=not no_alert, progress=progress)
    debug(outcome.error)
    if json:
        print(outcome.result.model_dump_json())
    print_summary(outcome.result, folder, to_stderr=json or outcome.result.status == "error")
    raise typer.Exit(outcome.exit_status)
