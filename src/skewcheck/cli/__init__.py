"""The command line. Commands are thin, and import what they need when they run."""

import os
import signal
import sys

from skewcheck.cli.process import tune_process


def main() -> None:
    if sys.getfilesystemencoding() != "utf-8":
        # Rules, reports and both engines write paths in UTF-8, which Python could not open in this locale.
        os.execv(sys.executable, [sys.executable, "-X", "utf8", *sys.orig_argv[1:]])
    tune_process()
    # As an exception, a polite kill still removes spill folders and half-written files.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    from skewcheck.cli.app import app

    app()
