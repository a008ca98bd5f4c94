"""One line on standard error that says what a long run is doing, for a person at a terminal or a notebook."""

import shutil
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

from skewcheck.common.text import printable

# Takes the name of the step that begins.
Progress = Callable[[str], None]
# A run that ends within one tick shows nothing.
TICK_SECONDS = 1.0
REREADING = "Reading the inputs again"


def quietly(_: str) -> None:
    """Progress that nobody is watching."""


@contextmanager
def showing_progress(first: str = "Starting", prefix: str = "") -> Iterator[Progress]:
    """Keeps the step and the time on one line, and then clears it. A log gets nothing, since cron would mail it."""
    # Not rich's display, which needs a widget in a notebook and takes over standard output.
    stream, steps, ended = sys.stderr, [first], threading.Event()
    if not (stream and (stream.isatty() or type(stream).__module__.startswith("ipykernel."))):
        yield quietly
        return

    def tick(started: float) -> None:
        shown = ""
        with suppress(OSError, ValueError):
            while not ended.wait(TICK_SECONDS):
                minutes, seconds = divmod(round(time.monotonic() - started), 60)
                line = printable(f"{minutes}:{seconds:02} {prefix}{steps[0]}").ljust(len(shown))
                # A line that wraps cannot be written over.
                shown = line[: shutil.get_terminal_size().columns - 1]
                print(f"\r{shown}", end="", file=stream, flush=True)
            if shown:
                print(f"\r{' ' * len(shown)}\r", end="", file=stream, flush=True)

    def begin(step: str) -> None:
        steps[0] = step.replace("\n", " ")

    (clock := threading.Thread(target=tick, args=(time.monotonic(),), daemon=True)).start()
    try:
        yield begin
    finally:
        ended.set()
        clock.join()
