"""Turning an exception into one message and exit status 2."""

import functools
import os
import sys
import traceback
from collections.abc import Callable
from typing import ParamSpec

import typer

from skewcheck.common.errors import describe_error
from skewcheck.common.text import printable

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


def debug(error: BaseException | None) -> None:
    if error and os.environ.get("SKEWCHECK_DEBUG"):
        traceback.print_exception(error)
