"""The commands."""

from collections.abc import Callable
from typing import Annotated

import typer

from skewcheck import __version__
from skewcheck.cli.check import check
from skewcheck.cli.demo import demo
from skewcheck.cli.explain import explain
from skewcheck.cli.failures import without_traceback
from skewcheck.cli.gate import gate
from skewcheck.cli.history import history
from skewcheck.cli.init import init
from skewcheck.cli.report import report
from skewcheck.cli.schema import schema
from skewcheck.cli.test_alert import test_alert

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


COMMANDS: list[Callable[..., None]] = [demo, init, check, explain, report, gate, history, test_alert, schema]
for command in COMMANDS:
    app.command()(without_traceback(command))
