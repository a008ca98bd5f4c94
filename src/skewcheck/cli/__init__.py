"""The command line. Commands are thin, and import what they need when they run."""

import atexit
import gc
import os
import signal
import sys


def main() -> None:
    if sys.getfilesystemencoding() != "utf-8":
        # Rules, reports and both engines write paths in UTF-8, which Python could not open in this locale.
        os.execv(sys.executable, [sys.executable, "-X", "utf8", *sys.orig_argv[1:]])
    # Importing makes many objects and no garbage; collecting as it goes, and again at exit, is a tenth of a short run.
    gc.set_threshold(200_000, 10, 10)
    atexit.register(gc.freeze)
    # As an exception, a polite kill still removes spill folders and half-written files.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    # NumPy's idle threads would otherwise spin through the whole start.
    os.environ.setdefault("OPENBLAS_THREAD_TIMEOUT", "20")
    # Looking for pydantic's plugins takes a while, and they are for sending what it validates elsewhere.
    os.environ.setdefault("PYDANTIC_DISABLE_PLUGINS", "__all__")
    from skewcheck.cli.app import app

    app()
