"""`skewcheck history`."""

import datetime as dt
import sys
from pathlib import Path
from typing import Annotated

import typer

from skewcheck.cli import options
from skewcheck.common.errors import SkewcheckError


def history(
    rules: Annotated[str, typer.Argument(help="A rules file, or the folder reports/<name>/.")],
    runs: Annotated[int, typer.Option(min=1, metavar="N", help="How many of the newest runs to show.")] = 30,
    forget: Annotated[
        dt.datetime | None, typer.Option(formats=["%Y-%m-%d"], metavar="DAY", help="Remove this date's run first.")
    ] = None,
    json: options.Json = False,
) -> None:
    """Show past runs and incidents, and write index.html beside the reports."""
    from skewcheck.common.files import write_text
    from skewcheck.nightly.overview import overview_of
    from skewcheck.nightly.store import FILE_NAME, reading, writing
    from skewcheck.report.history import print_overview, render_index
    from skewcheck.rules.load import load_run_rules

    if (folder := Path(rules).resolve()).is_dir():
        loaded = load_run_rules(None, {"name": folder.name, "reports": folder.parent})
    else:
        loaded = load_run_rules(rules, {})
    if forget and (loaded.home / FILE_NAME).exists():
        with writing(loaded.home) as changing:
            if not changing.forget(forget.date()):
                raise SkewcheckError(f"The history of {loaded.name} has no run of {forget.date()}.")
            changing.commit()
    with reading(loaded.home) as store:
        overview = overview_of(store, loaded, runs) if store else None
    if not (overview and overview.runs):
        raise SkewcheckError(f"{loaded.home} holds no run yet. `skewcheck check` keeps one for each date.")
    page = loaded.home / "index.html"
    write_text(page, render_index(overview, loaded.home))
    if json:
        print(overview.model_dump_json())
    else:
        print_overview(overview, page, sys.stdout)
