"""Nights of `skewcheck check`, on real files, against a server that answers as Slack does."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import yaml

from tests.nightly.logs import make_log
from tests.nightly.nights import RULES, check, day, output, write_day, write_rules
from tests.nightly.receivers import HANG, SECRET, live_markup, refusal, said
from tests.support import ROOT, cli


@pytest.mark.slow
def test_a_week_of_nights(receiver, pauses):
    write_rules(
        alerts=RULES["alerts"] | {"timeout": "1s", "retries": 1, "remind_after_days": 3},
        features={"price": {"owners": ["<@U0PRICE>"]}},
    )
    terminal = []

    def night(n, answers=(), **wrong):
        if wrong.pop("data", True):
            write_day(n, **wrong)
        receiver.script[:], before = answers, len(receiver.requests)
        ran = check(n)
        terminal.append(ran.said)
        messages = receiver.take()
        assert messages in ([], [output(n, "slack.json")])
        assert output(n, "slack.json")["text"].startswith(f"skewcheck {output(n, 'result.json')['status'].upper()}")
        return ran, len(receiver.requests) - before, messages[0] if messages else None

    ran, tries, message = night(1)
    assert (ran.status, tries) == (0, 0)

    ran, tries, message = night(2, [(429, "rate_limited", {"Retry-After": 7})], price=0.2)
    assert (ran.status, tries, pauses) == (1, 2, [7])
    assert message["text"] == "skewcheck FAIL: ranker, 2026-03-02 (1 new)"
    assert "*New*" in said(message) and "price" in said(message) and "20% of rows" in said(message)
    link = "<https://reports.example.com/skew/ranker/2026-03-02/report.html|Open the report>"
    assert live_markup(message) == ["<@U0PRICE>", link]

    ran, tries, message = night(3, price=0.22)
    assert (ran.status, tries) == (1, 0)

    ran, tries, message = night(4, [(500, "rollup_error", {}), HANG], price=0.6, clicks=0.1)
    assert (ran.status, tries, message) == (1, 2, None)
    assert "Slack was not reached: it did not answer within 1 second (2 tries)" in ran.stderr
    assert "did not answer" in output(4, "result.json")["history"]["undelivered"][0]

    ran, tries, message = night(5, data=False)
    assert (ran.status, tries) == (2, 1)
    assert message["text"] == "skewcheck ERROR: ranker, 2026-03-05 (1 new, an earlier alert)"
    assert "2026-03-04, Worse: price" in said(message) and "2026-03-04, New: clicks" in said(message)
    assert "could not be checked: price, clicks" in said(message) and "Resolved" not in said(message)

    ran, tries, message = night(6, price=0.6)
    assert (ran.status, tries) == (1, 1)
    assert "Resolved: clicks, the check could not run" in said(message) and "Still open: price" in said(message)
    assert "<@U0PRICE>" not in said(message)

    ran, tries, message = night(7, price=0.6)
    assert "*Reminder*  ·  Fail  ·  open since 2026-03-02  ·  for <@U0PRICE>" in said(message)

    ran, tries, message = night(8, [(404, "channel_not_found", {})])
    assert (ran.status, tries, message) == (3, 1, None)
    assert "404 channel_not_found" in ran.stderr

    ran, tries, message = night(9)
    assert (ran.status, tries) == (0, 1)
    assert "2026-03-08, Resolved: price" in said(message)

    ran, tries, message = night(10)
    assert (ran.status, tries) == (0, 0)

    shown = cli("history", "rules.yaml", "--json").json
    assert [run["status"] for run in shown["runs"]] == ["pass", *["fail"] * 3, "error", "fail", "fail", *["pass"] * 3]
    assert {(i["title"], i["opened"][-2:], i["closed"][-2:]) for i in shown["incidents"]} == {
        ("price", "02", "08"),
        ("clicks", "04", "06"),
        ("the check could not run", "05", "06"),
    }
    assert output(4, "result.json")["history"]["trends"]["price"]["rates"] == [0, 0.2, 0.22, 0.6]
    stored = [file.read_bytes() for file in Path("reports").rglob("*") if file.is_file()]
    assert not any(SECRET.encode() in content for content in stored) and SECRET not in "".join(terminal)


def test_a_backfill_sends_nothing_and_the_next_night_tells_what_is_still_open(receiver):
    write_rules()
    write_day(1, clicks=0.3)
    for n in (3, 4):
        write_day(n, price=0.2)
    ran = cli("check", "rules.yaml", "--date", f"{day(1)}..{day(3)}")
    assert [line.split()[:2] for line in ran.stdout.splitlines()] == [
        ["FAIL", "2026-03-01"],
        ["ERROR", "2026-03-02"],
        ["FAIL", "2026-03-03"],
    ]
    assert (ran.status, receiver.requests) == (2, [])
    check(4)
    [message] = receiver.take()
    assert "open since 2026-03-03" in said(message) and "clicks" not in said(message)


def test_a_backfill_over_expired_logs_keeps_what_was_found_then():
    write_rules(alerts=None)
    write_day(1, price=0.2)
    check(1)
    Path(f"serving/{day(1)}.parquet").unlink()
    ran = cli("check", "rules.yaml", "--date", f"{day(1)}..{day(1)}")
    assert ran.status == 2 and "are kept" in ran.stderr
    assert (
        output(1, "result.json")["status"] == cli("history", "rules.yaml", "--json").json["runs"][0]["status"] == "fail"
    )


def test_a_backfill_gives_each_date_its_own_folder_and_line_of_json():
    write_rules(alerts=None)
    write_day(1)
    write_day(2)
    ran = cli("check", "rules.yaml", "--date", f"{day(1)}..{day(2)}", "--out", "filled", "--json")
    assert [json.loads(line)["run"]["date"] for line in ran.stdout.splitlines()] == ["2026-03-01", "2026-03-02"]
    assert sorted(path.parent.name for path in Path("filled").glob("*/result.json")) == ["2026-03-01", "2026-03-02"]


@pytest.mark.parametrize(
    ("dates", "keys", "words"),
    [
        ("2026-03-02..2026-03-01", {}, "ends before it starts"),
        ("2026-03-01..", {}, "write a range of dates"),
        ("2026-03-01..2026-03-02", {"serving": "a.parquet", "offline": "b.parquet"}, "the same rows"),
        ("2026-03-01..2026-03-02", {"kye": "id"}, "unknown key"),
        ("2026-13-01", {}, "date"),
    ],
)
def test_bad_dates_leave_the_history_alone(receiver, dates, keys, words):
    write_rules(**keys)
    ran = cli("check", "rules.yaml", "--date", dates)
    assert ran.status == 2 and words in ran.said
    assert not Path("reports/ranker").exists() and not receiver.requests


def test_a_feature_that_leaves_one_side_keeps_failing_until_it_is_retired():
    write_rules(alerts=None)
    write_day(1)
    for n in (2, 4):
        write_day(n, without=[("offline", "age")])
    write_day(5, without=[("offline", "age"), ("serving", "age")])
    assert [check(n).status for n in range(1, 6)] == [0, 1, 2, 1, 0]
    history = output(5, "result.json")["history"]
    assert history["retired"] == ["age"]
    assert {i["title"]: i["state"] for i in history["incidents"]} == {"age": "retired"}


@pytest.mark.parametrize("broken", [{"kye": "id"}, {"alerts": {"slak": {}}}])
def test_bad_rules_alert_even_when_the_fault_is_in_the_alerts(receiver, broken):
    write_rules()
    write_day(1)
    check(1)
    write_rules(**broken)
    assert check(2).status == 2
    [message] = receiver.take()
    assert "unknown key" in said(message)


def test_empty_input_alerts(receiver):
    write_rules()
    write_day(1, rows=0)
    assert check(1).status == 2
    [message] = receiver.take()
    assert "no rows" in said(message)


def test_examples_are_sent_only_when_asked_for_and_never_when_sensitive(receiver):
    write_day(1, price=1, age=1)
    for name, slack in (("plain", {}), ("asked", {"examples": True})):
        write_rules(name=name, alerts={"slack": slack}, features={"age": {"sensitive": True}})
        check(1)
    plain, asked = map(said, receiver.take())
    assert " at id=" not in plain
    assert "price at id=" in asked and "age at id=" not in asked


def test_an_address_pasted_into_the_rules_is_refused_and_not_repeated(receiver):
    write_rules(alerts={"slack": {"webhook_env": f"{receiver.address}/services/{SECRET}"}})
    ran = check(1)
    assert ran.status == 2 and "not its value" in ran.said
    assert SECRET not in ran.said + json.dumps(output(1, "result.json"))


@pytest.mark.slow
def test_an_unnamed_run_writes_slack_json_and_loads_nothing_of_the_nightly_job():
    write_day(1, price=0.2)
    script = """
import sys
from skewcheck.cli.app import app
app(["check", "--serving", "serving", "--offline", "offline", "--key", "id", "--out", "out"], standalone_mode=False)
print(sorted({"sqlite3", "slack_sdk", "prometheus_client", "skewcheck.health.step"} & set(sys.modules)))
"""
    ran = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True)
    assert ran.stdout.splitlines()[-1] == "[]"
    message = json.loads(Path("out/slack.json").read_text("utf-8"))
    assert refusal(message) is None and "price" in said(message) and "*New*" not in said(message)
    assert not Path("reports").exists()


def test_the_example_rules_run(receiver):
    Path("rules").mkdir()
    shutil.copy(ROOT / "rules/nightly.yaml", "rules")
    log = make_log(1, per_minute=2).with_columns(clicks=1, platform=0)
    for side, frame in (
        ("serving", log.with_columns(clicks=2, price=0.0)),
        ("offline", log["request_id", "price", "clicks"]),
    ):
        Path("data", side).mkdir(parents=True)
        frame.write_parquet(f"data/{side}/{day(1)}.parquet")
    assert cli("test-alert", "rules/nightly.yaml").status == 0
    assert cli("check", "rules/nightly.yaml", "--date", day(1)).status == 1
    test, alert = receiver.take()
    assert "Test message: ranker" in said(test)
    assert "<@U0123ABCD>" in said(alert) and "Muted: clicks until 2026-03-15" in said(alert)
    kinds = {check["kind"] for check in output(1, "result.json")["health"]["checks"]}
    assert kinds == yaml.safe_load(Path("rules/nightly.yaml").read_text("utf-8"))["health"].keys()
    assert [path.name for path in Path("metrics").iterdir()] == ["ranker.prom"]
