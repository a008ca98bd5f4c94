"""The `history` command, for one model or for all."""

import datetime as dt
import sys
from pathlib import Path
from typing import Annotated

import typer

from skewcheck.cli import shared
from skewcheck.common.errors import SkewcheckError


def history(
    rules: Annotated[str, typer.Argument(help="A rules file, the folder reports/<name>/, or reports/ for all models.")],
    runs: Annotated[
        int | None, typer.Option(min=1, metavar="N", help="How many of the newest runs to show. Default: 30.")
    ] = None,
    forget: Annotated[
        dt.datetime | None, typer.Option(formats=["%Y-%m-%d"], metavar="DAY", help="Remove this date's run first.")
    ] = None,
    json: shared.Json = False,
) -> None:
    """Show past runs and incidents, and write index.html beside the reports."""
    from skewcheck.common.files import INDEX
    from skewcheck.nightly.history import own_name
    from skewcheck.nightly.overview import stores_in
    from skewcheck.nightly.store import FILE_NAME, writing
    from skewcheck.pipeline.pages import INDEX_RUNS, refresh_overview, write_index, write_overview
    from skewcheck.report.history import print_history, print_overview
    from skewcheck.rules.load import load_run_rules

    folder = Path(rules).resolve()
    if not (folder / FILE_NAME).exists() and stores_in(folder):
        if forget or runs:
            raise SkewcheckError(f"--forget and --runs are for one model. Name its rules, or its folder in {rules}.")
        overview = write_overview(folder)
        if json:
            print(overview.model_dump_json())
        else:
            print_overview(overview, folder / INDEX, sys.stdout)
        return
    if folder.is_dir():
        loaded = load_run_rules(None, {"name": folder.name, "reports": folder.parent})
    else:
        loaded = load_run_rules(rules, {})
    if loaded.named_after:
        loaded = loaded.model_copy(update={"name": own_name(loaded, loaded.named_after)})
    no_run = SkewcheckError(f"{loaded.home} holds no run yet. `skewcheck check` keeps one for each date.")
    if not (loaded.home / FILE_NAME).exists():
        raise no_run
    if forget:
        with writing(loaded.home) as store:
            if not store.forget(forget.date()):
                raise SkewcheckError(f"The history of {loaded.name} has no run of {forget.date()}.")
            store.commit()
    shown = write_index(loaded, runs or INDEX_RUNS)
    for warning in refresh_overview(loaded):
        shared.warn(warning)
    if not (shown.runs or forget):
        raise no_run
    if json:
        print(shown.model_dump_json())
    elif shown.runs:
        print_history(shown, loaded.home / INDEX, sys.stdout)
    elif forget:
        print(f"Forgot {forget.date()}, which was the only run.")
