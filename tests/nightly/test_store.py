"""The history survives kills, overlapping runs, a full disk and later releases."""

import json
import os
import random
import signal
import sqlite3
import subprocess
import sys
import time
from contextlib import closing
from pathlib import Path

import pytest

from skewcheck.common.errors import SkewcheckError
from skewcheck.nightly import store as stores
from tests.nightly.nights import day, output, play, states, write_rules
from tests.nightly.receivers import HANG, said
from tests.support import ROOT, cli

HOME = Path("reports/ranker")
needs_fork = pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")


def stored():
    with closing(sqlite3.connect(HOME / "history.sqlite")) as connection:
        assert connection.execute("pragma integrity_check").fetchall() == [("ok",)]
    with stores.reading(HOME) as store:
        return {record.day.date: record for record in store.records()}, dict(store.incidents())


def forking(body):
    """A process that has imported the job, and runs `body` in a fresh fork for each line `n` that it reads."""
    script = f"""
import os, sys
from tests.nightly.nights import play
play(1, {{"x": 0}}, name="warm", alert=False)
for line in sys.stdin:
    n = int(line)
    if not (child := os.fork()):
        {body}
        os._exit(0)
    print(child, flush=True)
    os.waitpid(child, 0)
    print("ended", flush=True)
"""
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True, "bufsize": 1}
    return subprocess.Popen([sys.executable, "-c", script], env=os.environ | {"PYTHONPATH": str(ROOT)}, **pipes)


@needs_fork
@pytest.mark.slow
def test_runs_killed_at_random_moments_lose_nothing_stored():
    """Each victim stores its date over and over, so that a kill falls anywhere in a run's writing."""
    choose, before = random.Random(0), {}
    play(0, {"x": 0}, alert=False)
    body = "while True: play(n, {f'f{i}': (i + n) % 3 / 4 for i in range(60)}, alert=False)"
    with forking(body) as parent:
        for n in range(1, 41):
            print(n, file=parent.stdin)
            victim = int(parent.stdout.readline())
            time.sleep(choose.uniform(0, 0.08))
            if n % 2:
                # Half of the kills wait for a transaction to be under way.
                deadline = time.monotonic() + 20
                while not (HOME / "history.sqlite-journal").exists() and time.monotonic() < deadline:
                    time.sleep(0.0005)
            os.kill(victim, signal.SIGKILL)
            parent.stdout.readline()
            records, incidents = stored()
            assert before.items() <= records.items() and records.keys() == incidents.keys()
            if day(n) in records:
                assert len(records[day(n)].features) == 60
                assert sum(incident.is_open for incident in incidents[day(n)]) == 40
            before = records
    for file in HOME.glob("*/*.json"):
        json.loads(file.read_bytes())
    assert play(41, {"x": 0}, alert=False).exit_status == 0


@needs_fork
@pytest.mark.slow
def test_a_run_killed_while_sending_leaves_its_alert_for_the_next(receiver):
    receiver.script = [HANG]
    with forking("play(n, {'x': 0.5})") as parent:
        print(1, file=parent.stdin)
        victim, deadline = int(parent.stdout.readline()), time.monotonic() + 30
        while not receiver.requests and time.monotonic() < deadline:
            time.sleep(0.01)
        os.kill(victim, signal.SIGKILL)
    play(2, {"x": 0.5})
    [message] = receiver.take()
    assert "2026-03-01, New: x differs" in said(message)


@needs_fork
@pytest.mark.slow
def test_overlapping_runs_keep_every_date_and_send_an_alert_once(receiver):
    body = (
        "workers = [(os.fork() or os._exit(play(1, {'x': 0.5}).exit_status + play(n + i, {'x': 0.5}).exit_status)) "
        "for i in range(6)]; print([os.waitstatus_to_exitcode(os.waitpid(w, 0)[1]) for w in workers], flush=True)"
    )
    with forking(body) as parent:
        printed = parent.communicate("2\n")[0]
    assert "[2, 2, 2, 2, 2, 2]" in printed
    records, incidents = stored()
    assert list(records) == [day(n) for n in range(1, 8)]
    assert {incident.opened for found in incidents.values() for incident in found} == {day(1)}
    assert len(receiver.take()) == 1


def test_a_full_disk_under_the_store_loses_nothing_and_alerts(receiver, monkeypatch):
    play(1, {"x": 0})
    before, connect = stored(), stores._connect

    def full(file):
        connection = connect(file)
        connection.execute("pragma max_page_count = 1")
        return connection

    with monkeypatch.context() as patched:
        patched.setattr(stores, "_connect", full)
        outcome = play(2, {f"f{i}": 0 for i in range(500)})
    assert outcome.exit_status == 2 and output(2, "result.json")["status"] == "error"
    assert "disk is full" in said(receiver.take()[0])
    assert stored() == before


def test_a_folder_that_cannot_be_written_is_an_error_that_is_stored_and_alerted(receiver):
    Path("taken").write_text("a file")
    outcome = play(1, {"x": 0}, out="taken")
    assert outcome.exit_status == 2 and isinstance(outcome.error, SkewcheckError)
    [message] = receiver.take()
    assert "Could not write" in said(message) and "report.html" not in said(message)
    assert states(play(2, {"x": 0})) == {"the report could not be written": "resolved"}


@pytest.mark.parametrize(
    ("spoil", "words"),
    [
        (lambda file: sqlite3.connect(file).execute("pragma user_version = 2").connection.close(), "newer skewcheck"),
        (lambda file: file.write_bytes(b"not a database" * 100), "is damaged"),
    ],
)
def test_a_newer_or_damaged_store_is_refused_and_left_as_it_is(receiver, spoil, words):
    play(1, {"x": 0})
    spoil(HOME / "history.sqlite")
    before = (HOME / "history.sqlite").read_bytes()
    assert play(2, {"x": 0}).exit_status == 2
    assert said(receiver.take()[0]).count(words) == 1
    ran = cli("history", HOME)
    assert ran.status == 2 and words in ran.said
    assert (HOME / "history.sqlite").read_bytes() == before


def test_retention_keeps_an_open_incident_and_files_that_are_not_its_own(receiver):
    history = {"keep": "3d", "keep_reports": "2d"}
    play(1, {"x": 0.5}, history=history)
    (HOME / str(day(1)) / "notes.txt").write_text("mine")
    for n in range(2, 7):
        outcome = play(n, {"x": 0.5}, history=history)
    assert list(stored()[0]) == [day(4), day(5), day(6)]
    assert outcome.result.history.incidents[0].opened == day(1) and len(receiver.take()) == 1
    assert sorted(folder.name for folder in HOME.glob("2*")) == ["2026-03-01", "2026-03-05", "2026-03-06"]
    assert [file.name for file in (HOME / str(day(1))).iterdir()] == ["notes.txt"]


def test_history_shows_runs_and_incidents_and_writes_the_index_page():
    odd = "<script>alert(1)</script>"
    write_rules(features={"x": {"mute": {"reason": "known", "until": day(9)}}})
    assert "holds no run yet" in cli("history", "rules.yaml").said
    for n, rates in enumerate([{"x": 0, odd: 0.3}, None, {"x": 0.2, odd: 0}], 1):
        play(n, rates, alert=False)
    ran = cli("history", "rules.yaml")
    assert ran.status == 0 and "x 2026-03-03 20% of rows new, muted until 2026-03-09: known" in ran.said
    page = (HOME / "index.html").read_text("utf-8")
    assert odd not in page and "&lt;script&gt;alert(1)" in page
    assert 'href="2026-03-03/report.html#feature-x"' in page and page.count('class="unchecked"') == 2
    shown = cli("history", "rules.yaml", "--forget", day(2), "--json").json
    assert [run["date"] for run in shown["runs"]] == ["2026-03-01", "2026-03-03"]
    assert [incident["title"] for incident in shown["incidents"]] == ["x", odd]
    assert cli("history", "rules.yaml", "--forget", day(2)).status == 2
