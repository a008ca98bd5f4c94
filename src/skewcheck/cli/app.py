"""The commands."""

from collections.abc import Callable
from typing import Annotated

import typer

from skewcheck import __version__
from skewcheck.cli.accept import accept
from skewcheck.cli.demo import demo
from skewcheck.cli.diff import diff
from skewcheck.cli.history import history
from skewcheck.cli.jobs import check, gate
from skewcheck.cli.runs import explain, report
from skewcheck.cli.setup import init, schema, test_alert
from skewcheck.cli.shared import without_traceback

app = typer.Typer(add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False, rich_markup_mode=None)


def _show_version(asked: bool) -> None:
    if asked:
        print(f"skewcheck {__version__}")
        raise typer.Exit


@app.callback()
def skewcheck(
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, is_eager=True, help="Show the version.")
    ] = False,
) -> None:
    """Find training/serving skew: what differs, why, where, since when, and what it costs."""


COMMANDS: list[Callable[..., None]] = [
    demo,
    init,
    check,
    explain,
    report,
    diff,
    accept,
    gate,
    history,
    test_alert,
    schema,
]
for command in COMMANDS:
    app.command()(without_traceback(command))
