"""A long run says what it is doing, where a person is watching."""

import io
import sys
import threading

import polars as pl
import pytest

import skewcheck
from skewcheck.common import progress


class Screen(io.StringIO):
    def __init__(self, awaited=""):
        super().__init__()
        self.awaited, self.seen = awaited, threading.Event()

    def write(self, text):
        if self.awaited in text:
            self.seen.set()
        return super().write(text)


class Terminal(Screen):
    def isatty(self):
        return True


class Notebook(Screen):
    __module__ = "ipykernel.iostream"


def check_with(screen, monkeypatch, longest_wait):
    monkeypatch.setattr(progress, "TICK_SECONDS", 0.001)
    monkeypatch.setattr(sys, "stderr", screen)

    def build(requests):
        screen.seen.wait(longest_wait)
        return requests.with_columns(x="id")

    log = pl.DataFrame({"id": [1, 2], "x": [1, 2]})
    assert skewcheck.check(log, {"python": build, "frame": "polars"}, key="id").status == "pass"
    return screen.getvalue()


@pytest.mark.parametrize("screen", [Terminal, Notebook])
def test_the_step_is_shown_on_one_line_and_then_cleared(screen, monkeypatch):
    shown = check_with(screen("Working out the offline side"), monkeypatch, 60)
    *lines, blank, end = shown.split("\r")
    assert "Working out the offline side" in shown and "\n" not in shown
    assert (blank, end) == (" " * max(map(len, lines)), "")


def test_a_log_gets_nothing(monkeypatch):
    assert check_with(Screen(), monkeypatch, 0.02) == ""


def test_a_name_cannot_steer_the_terminal_or_wrap_the_line(monkeypatch):
    monkeypatch.setenv("COLUMNS", "30")
    monkeypatch.setattr(progress, "TICK_SECONDS", 0.001)
    monkeypatch.setattr(sys, "stderr", screen := Terminal("ranker"))
    with progress.showing_progress(prefix="\x1b[2Jranker: ") as begin:
        begin("a\nb" * 50)
        screen.seen.wait(60)
    assert all(line.isprintable() and len(line) < 30 for line in screen.getvalue().split("\r"))
    assert "\\x1b[2Jranker" in screen.getvalue()
