"""Calling a function in a process of its own."""

import multiprocessing
import signal
from collections.abc import Callable
from contextlib import suppress
from multiprocessing.connection import Connection
from typing import TypeVar

from skewcheck.common.errors import SkewcheckError
from skewcheck.common.progress import Progress

Value = TypeVar("Value")
# How long a process has to remove its scratch files and end.
_GRACE_SECONDS = 30


def call_isolated(function: Callable[[Progress], Value], progress: Progress) -> Value:
    """Returns `function(progress)`, which must not be text. Raises SkewcheckError if the process ends without it."""
    # A fork would copy the locks of libraries whose threads it does not copy.
    context = multiprocessing.get_context("spawn")
    receiver, sender = context.Pipe(duplex=False)
    process = context.Process(target=_answer, args=(function, sender))
    process.start()
    sender.close()
    try:
        while isinstance(message := receiver.recv(), str):
            progress(message)
        value: Value = message
        return value
    except (EOFError, OSError):
        pass
    except BaseException:
        process.terminate()
        raise
    finally:
        receiver.close()
        process.join(_GRACE_SECONDS)
        process.kill()
        process.join()
    if process.exitcode == -signal.SIGKILL:
        raise SkewcheckError("The check was killed, perhaps for lack of memory. Try `memory_limit` or `sample`.")
    raise SkewcheckError(f"The check ended with status {process.exitcode} before it had a result.")


def _answer(function: Callable[[Progress], object], sender: Connection) -> None:
    # As an exception, a polite kill still removes spill folders.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with suppress(KeyboardInterrupt):
        sender.send(function(sender.send))
