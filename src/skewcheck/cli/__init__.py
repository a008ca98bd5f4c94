"""The command line. Commands are thin, and import what they need when they run."""

import atexit
import gc
import signal


def main() -> None:
    # Importing makes many objects and no garbage; collecting as it goes, and again at exit, is a tenth of a short run.
    gc.set_threshold(200_000, 10, 10)
    atexit.register(gc.freeze)
    # As an exception, a polite kill still removes spill folders and half-written files.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    from skewcheck.cli.app import app

    app()
