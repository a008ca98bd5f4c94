"""What the commands share: flags, the progress display, and errors as one message with exit status 2."""

import functools
import os
import sys
from collections.abc import Callable
from typing import Annotated, Any, ParamSpec

import typer
from typer import Option

from skewcheck.common.errors import debug, describe_error
from skewcheck.common.text import printable

Serving = Annotated[str | None, Option(metavar="SRC", help="The serving log: a file, folder, glob or URL.")]
Offline = Annotated[str | None, Option(metavar="SRC", help="The offline features.")]
Key = Annotated[
    list[str] | None, Option(metavar="A,B", help="Columns that pair two rows. With none, distributions decide.")
]
Time = Annotated[str | None, Option(metavar="COLUMN", help="The time of each request.")]
Entities = Annotated[list[str] | None, Option(metavar="A,B", help="What the features describe, such as user_id.")]
Segments = Annotated[list[str] | None, Option(metavar="A,B", help="Columns to slice by.")]
Ignore = Annotated[list[str] | None, Option(metavar="A,B", help="Columns that are not features; globs work.")]
Expect = Annotated[str | None, Option(metavar="SIDE", help="The side that must be matched: both, serving or offline.")]
Date = Annotated[str | None, Option(metavar="DAY", help="Names the run and fills {date}. Default: yesterday, UTC.")]
Sample = Annotated[str | None, Option(metavar="N", help="Check a share (0.01) or a number (50000) of requests.")]
MemoryLimit = Annotated[str | None, Option(metavar="SIZE", help="For the whole process, such as 2GB.")]
SpillFolder = Annotated[str | None, Option(metavar="DIR", help="Where what does not fit in memory goes.")]
Engine = Annotated[str | None, Option(metavar="NAME", help="duckdb or spark.")]
Out = Annotated[str | None, Option(metavar="DIR", help="Default: reports/<name>/<date>/.")]
Json = Annotated[bool, Option("--json", help="Print the result as JSON, and nothing else, on standard output.")]
NoAlert = Annotated[bool, Option("--no-alert", help="Send nothing.")]


Arguments = ParamSpec("Arguments")


def without_traceback(command: Callable[Arguments, None]) -> Callable[Arguments, None]:
    @functools.wraps(command)
    def guarded(*args: Arguments.args, **kwargs: Arguments.kwargs) -> None:
        try:
            command(*args, **kwargs)
        except (typer.Exit, typer.BadParameter):
            raise
        except BrokenPipeError:
            # The reader has gone, as `head` does. The flush at exit must not fail too.
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
            raise typer.Exit(2) from None
        # A panic in a compiled library is no Exception, and left alone would exit 1, which means skew.
        except BaseException as error:
            debug(error)
            stopped = isinstance(error, KeyboardInterrupt | SystemExit)
            print(f"error: {'stopped.' if stopped else printable(describe_error(error))}", file=sys.stderr)
            raise typer.Exit(2) from None

    return guarded


def as_rule_keys(flags: dict[str, Any]) -> dict[str, Any]:
    """Returns the flags as the rules write them: a repeated flag is one list with commas."""
    return {name: ",".join(value) if isinstance(value, list) else value for name, value in flags.items()}


def warn(text: str) -> None:
    print(f"warning: {printable(text)}", file=sys.stderr)
