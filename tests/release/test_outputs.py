"""The terminal, result.json, the page, Slack and the exit status tell of one decision."""

import json
from pathlib import Path

import polars as pl
import pytest

from tests.nightly.conftest import pauses, receiver  # noqa: F401
from tests.nightly.receivers import live_markup, said
from tests.release.logs import lists, write_release
from tests.support import cli

FOLDER = Path("reports/ranker/gate/2026-03-03")
ALERTS = "alerts: {slack: {}, retries: 0}\n"


@pytest.fixture
def slack(receiver):  # noqa: F811
    return receiver


@pytest.mark.parametrize(
    ("candidate", "more", "exit_status", "status", "word", "reason"),
    [
        ("strong", "", 0, "pass", "YES", "the candidate beats the active model: MRR is"),
        ("noise", "", 1, "fail", "NO", "the candidate does not beat the active model: MRR is"),
        ("strong", "  min_cases: 999\n", 2, "error", "ERROR", "999 are needed"),
        ("strong", "  min_case: 999\n", 2, "error", "ERROR", "Did you mean min_cases?"),
    ],
)
def test_every_output_agrees(tmp_path, slack, candidate, more, exit_status, status, word, reason):
    write_release(tmp_path, candidate, more=more + ALERTS)
    ran = cli("gate", "rules.yaml", "--json")
    assert (ran.status, ran.json["status"], ran.stderr.split()[0]) == (exit_status, status, word)
    assert ran.json == json.loads((FOLDER / "result.json").read_bytes())
    (message,) = slack.take()
    assert message == json.loads((FOLDER / "slack.json").read_bytes())
    assert f"Gate {word}" in message["text"]
    for output in (ran.said, said(message), (FOLDER / "report.html").read_text("utf-8")):
        assert reason in output


def test_a_later_decision_of_one_date_keeps_the_earlier_ones(tmp_path):
    for candidate, more in (("noise", ""), ("strong", "  min_case: 9\n"), ("strong", "")):
        write_release(tmp_path, candidate, more=more)
        cli("gate", "rules.yaml")
    folders = [FOLDER / "earlier/1", FOLDER / "earlier/2", FOLDER]
    assert [json.loads((f / "result.json").read_bytes())["status"] for f in folders] == ["fail", "error", "pass"]
    assert all((folder / "report.html").is_file() for folder in folders) and not (FOLDER / "earlier/3").exists()


def test_a_yes_that_slack_did_not_get_is_exit_3_and_still_promoted(tmp_path, slack):
    write_release(tmp_path, more=ALERTS)
    assert (cli("gate", "rules.yaml", "--no-alert").status, slack.requests) == (0, [])
    slack.script = [(404, "no_service", {})]
    ran = cli("gate", "rules.yaml", "--promote")
    assert (ran.status, "Slack was not reached" in ran.said, "was promoted" in ran.said) == (3, True, True)
    assert "strong" in Path("active.py").read_text()


def test_an_active_endpoint_that_fails_every_call_is_not_beaten(tmp_path, slack):
    write_release(tmp_path)
    active = f"{{url: '{slack.address}/invocations', retries: 0, inputs: [weak]}}"
    Path("rules.yaml").write_text(Path("rules.yaml").read_text().replace("{path: active.py, frame: polars}", active))
    slack.script = [(500, "down", {})] * 100
    ran = cli("gate", "rules.yaml")
    assert (ran.status, "may be an outage" in ran.said) == (2, True)
    assert len(slack.requests) < 20


def test_data_stays_text_and_alerts_quote_no_undeclared_value(tmp_path, slack):
    hostile = "<script>alert(1)</script><!channel>\x1b[2J"
    rows = lists().with_columns(country=pl.lit(hostile), shop=pl.lit("undeclared"))
    limit = "  constraints: [{metric: mrr, min: 1, in_every: [country, shop]}]\nsegments: [country]\n"
    write_release(tmp_path, rows=rows, more=limit + ALERTS)
    ran = cli("gate", "rules.yaml")
    (message,) = slack.take()
    assert (ran.status, "\x1b" in ran.stdout, live_markup(message)) == (1, False, [])
    assert ("alert(1)" in said(message), "undeclared" in said(message)) == (True, False)
    assert "&lt;script&gt;alert(1)" in (FOLDER / "report.html").read_text("utf-8")


def test_it_leaves_the_nights_check_alone_and_can_be_explained(tmp_path):
    write_release(tmp_path, more="out: latest\n")
    lists().with_columns(pl.col("strong") * 100).write_parquet("served.parquet")
    assert cli("gate", "rules.yaml", "--serving", "served.parquet", "--last-days", "2").status == 1
    assert [path.name for path in Path("latest").iterdir()] == ["gate"]
    assert not Path("reports").exists()
    assert "100 times" in cli("explain", "latest/gate", "strong").said


def test_a_model_can_be_named_as_a_python_function(tmp_path):
    write_release(tmp_path)
    Path("gate_candidates.py").write_text("def best(rows):\n    return rows['strong']\n")
    ran = cli("gate", "rules.yaml", "--candidate", "gate_candidates:best", "--training-cutoff", "2026-03-02", "--json")
    assert (ran.status, ran.json["gate"]["candidate"]["name"]) == (0, "gate_candidates:best")
    assert "training cut-off: 500 rows" in ran.said
