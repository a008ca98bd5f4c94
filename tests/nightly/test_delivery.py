"""Slack's limits and markup, retries, and the other receivers."""

import base64
import json
import socket
import subprocess
from pathlib import Path

import pytest
import yaml
from hypothesis import given, settings
from hypothesis import strategies as st
from prometheus_client.parser import text_string_to_metric_families
from slack_sdk.models.blocks import Block

from skewcheck.report.prometheus import HELP
from skewcheck.report.slack_blocks import escape
from skewcheck.result.health import Health, HealthCheck
from skewcheck.result.impact import Impact, MetricGap
from skewcheck.result.model import Sampling
from tests.nightly.nights import output, play, write_rules
from tests.nightly.receivers import HANG, HOOK, SECRET, TRICKLE, live_markup, said
from tests.support import ROOT, cli, need_program

ODD_NAMES = ["<!channel>", "<@U123ABC> @here", "<https://a.example|b>", "https://c.example", '*b* "q"\\\n', "‮x"]


@pytest.mark.parametrize("name", ["feature_{}", "&<>" * 50 + "{}", "😀" * 150 + "{}"], ids=["plain", "signs", "wide"])
@pytest.mark.slow
def test_a_thousand_failing_features_fit_one_message(receiver, name):
    names = [name.format(n) for n in range(1000)]
    owners = {"features": {"*": {"owners": [f"{'&' * 200}{n}" for n in range(50)]}}}
    play(1, dict.fromkeys(names, 0.5), **owners)
    receiver.script = [(404, "no_service", {})]
    play(2, dict.fromkeys(names, 0.9), **owners)
    play(3, dict.fromkeys(names, 0), **owners)
    failing, resolved = receiver.take()
    assert "(1,000 new)" in failing["text"] and "1,000 resolved" in resolved["text"]
    for message in (failing, resolved):
        assert len(said(message)) < 13_000 and "Open the report" in said(message)
        assert all(Block.parse(block).to_dict() for block in message["blocks"])


def test_data_cannot_mention_anyone_or_make_a_link(receiver):
    for n, rate in ((1, 0.5), (2, 0)):
        play(n, dict.fromkeys(ODD_NAMES, rate), alerts={"slack": {}})
    for message in receiver.take():
        assert live_markup(message) == [] and "‮" not in said(message)
        assert "&lt;!channel&gt;" in said(message)


@settings(max_examples=200, derandomize=True, database=None, deadline=None)
@given(st.text(st.sampled_from("&<>a😀\0")), st.integers(1, 20))
def test_cutting_never_splits_an_escape_or_passes_the_limit(text, most):
    cut = escape(text, most)
    assert len(cut.encode("utf-16-le")) // 2 <= most
    assert not set("&<>") & set(cut.replace("&amp;", "").replace("&lt;", "").replace("&gt;", ""))
    assert cut.endswith("…") or cut == escape(text)


def test_a_slice_that_is_no_declared_segment_stays_out_and_a_sample_is_told(receiver):
    def finish(result):
        result.findings[0].summary, result.findings[0].alert_summary = "on city Oslo", "on one city"
        result.run.sample = Sampling(share=0.1, by=["id"], requests=100, smallest_detectable_rate=0.03)

    play(1, {"x": 0.5}, finish=finish, alerts={"slack": {}, "webhook": {"url_env": "HOOK_URL"}})
    slack, webhook = receiver.take()
    assert "Oslo" not in json.dumps([slack, webhook])
    assert "on one city" in said(slack) and "sample of 10%" in said(slack) and webhook["sample"] == 0.1


@pytest.mark.parametrize(
    ("answers", "waits", "problem"),
    [
        ([(500, "", {}), (502, "", {}), (503, "", {"retry-after": 9})], [1, 2, 9], None),
        ([(429, "", {"Retry-After": "Wed, 21 Oct 2026 07:28:00 GMT"})], [1], None),
        ([(500, "rollup_error", {})] * 9, [1, 2, 4], "it answered 500 rollup_error (4 tries)"),
        ([(429, "", {"Retry-After": 3600})], [], "asked for a wait of 1 hour"),
        ([(429, "", {"Retry-After": 50})] * 9, [50], "asked for a wait of 50 seconds"),
        ([(503, "", {})] * 3 + [(503, "", {"Retry-After": 3600})], [1, 2, 4], "it answered 503 (4 tries)."),
        ([(410, "channel_is_archived", {})], [], "410 channel_is_archived"),
        ([(403, f"<html>{HOOK} is blocked</html>", {})], [], "it answered 403."),
        ([(302, "", {"Location": "/help"})], [], "not as a Slack webhook does"),
    ],
)
def test_retries_are_bounded(receiver, pauses, answers, waits, problem):
    receiver.script = answers
    outcome = play(1, {"x": 0.5})
    assert pauses == waits and len(receiver.take()) == (problem is None)
    assert problem in outcome.undelivered[0] if problem else not outcome.undelivered
    assert SECRET not in str(outcome.undelivered)


@pytest.mark.parametrize("answer", [HANG, TRICKLE])
def test_a_reply_that_never_ends_times_out(receiver, answer):
    receiver.script = [answer]
    outcome = play(1, {"x": 0.5}, alerts={"slack": {}, "timeout": "200ms", "retries": 0})
    assert "did not answer within 0.2 seconds" in outcome.undelivered[0]


def test_a_closed_port_or_a_bad_variable_is_reported_without_the_address(receiver, monkeypatch):
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        addresses = {
            f"http://127.0.0.1:{unused.getsockname()[1]}{HOOK}": "could not be reached (Connection refused)",
            f"hooks {SECRET}": "SLACK_WEBHOOK_URL does not hold an address",
            "": "SLACK_WEBHOOK_URL is not set",
        }
        for address, words in addresses.items():
            monkeypatch.setenv("SLACK_WEBHOOK_URL", address)
            [problem] = play(1, {"x": 0.5}).undelivered
            assert words in problem and SECRET not in problem


def test_a_missing_variable_is_a_warning_on_a_quiet_night():
    outcome = play(1, {"x": 0})
    assert outcome.exit_status == 0 and "SLACK_WEBHOOK_URL is not set" in outcome.warnings[0]


def test_a_missing_token_is_a_warning_on_a_quiet_night(receiver):
    [warning] = play(1, {"x": 0}, alerts={"webhook": {"url_env": "HOOK_URL", "token_env": "NO_SUCH_TOKEN"}}).warnings
    assert "NO_SUCH_TOKEN is not set" in warning


def test_each_receiver_keeps_its_own_backlog(receiver, monkeypatch):
    monkeypatch.setenv("HOOK_TOKEN", SECRET)
    alerts = {"slack": {}, "webhook": {"url_env": "HOOK_URL", "token_env": "HOOK_TOKEN"}}
    receiver.script = [(404, "no_service", {})]
    play(1, {"x": 0.5}, alerts=alerts, features={"x": {"owners": "pricing"}})
    assert receiver.accepted[0].headers["Authorization"] == f"Bearer {SECRET}"
    [hooked] = receiver.take()
    assert (hooked["status"], hooked["findings"][0]["owners"]) == ("fail", ["pricing"])
    assert [(change["id"], change["kind"]) for change in hooked["changes"]] == [("feature/x", "new")]
    play(2, {"x": 0.5}, alerts=alerts)
    assert [request.path for request in receiver.accepted] == [HOOK]
    assert SECRET not in json.dumps(output(2, "result.json"))


def test_a_webhook_can_hear_of_every_run_and_a_redirect_is_no_delivery(receiver):
    alerts = {"webhook": {"url_env": "HOOK_URL", "every_run": True}}
    assert play(1, {"x": 0}, alerts=alerts).exit_status == 0
    assert receiver.take()[0]["changes"] == []
    receiver.script = [(302, "", {"Location": "/login"})]
    assert play(2, {"x": 0}, alerts=alerts).exit_status == 3


def test_the_test_message_names_the_receiver_that_failed_and_keeps_no_history(receiver):
    write_rules(alerts={"slack": None, "webhook": {"url_env": "HOOK_URL"}})
    receiver.script = [(403, "invalid_token", {})]
    ran = cli("test-alert", "rules.yaml")
    assert (ran.status, ran.stdout) == (3, "The webhook was reached.\n")
    assert "Slack was not reached: it answered 403 invalid_token" in ran.stderr
    assert receiver.take()[0]["event"] == "test" and not Path("reports").exists()
    write_rules(alerts=None)
    assert cli("test-alert", "rules.yaml").status == 2


def with_everything(result):
    metric = MetricGap(title="MRR", higher_is_better=True, offline=0.5, gap=-0.04)
    result.impact = Impact(
        task="ranking", metric="mrr", metric_title="MRR", higher_is_better=True, metrics={"mrr": metric}
    )
    about = {"title": "Volume", "summary": "", "measure": "", "threshold": 0.5, "for_seconds": 0}
    check = HealthCheck(id="health/volume", kind="volume", status="pass", value=1, higher_is_better=True, **about)
    result.health, result.run.seconds = Health(checks=[check]), 1.5


def gauges(text):
    samples = (sample for family in text_string_to_metric_families(text) for sample in family.samples)
    return {
        (s.name.removeprefix("skewcheck_"), *(v for k, v in sorted(s.labels.items()) if k != "check")): s.value
        for s in samples
    }


TEXTFILE = {"alerts": {"prometheus": {"textfile": "skew.prom"}}}


def test_the_gauges_pass_promtool_whatever_the_features_are_called():
    play(1, dict.fromkeys(ODD_NAMES, 0.25), finish=with_everything, **TEXTFILE)
    text = Path("skew.prom").read_text("utf-8")
    subprocess.run([need_program("promtool"), "check", "metrics"], input=text, encoding="utf-8", check=True)
    found = gauges(text)
    assert {key[0] for key in found} == HELP.keys()
    assert [found["feature_mismatch_ratio", name] for name in ODD_NAMES] == [0.25] * len(ODD_NAMES)
    assert (found["status",], found["metric_gap", "mrr"]) == (2, -0.04)


def test_a_failed_run_keeps_the_last_success_and_the_open_incidents():
    started = play(2, {"x": 0.25}, **TEXTFILE).result.run.started
    play(3, None, **TEXTFILE)
    play(1, {"x": 0}, **TEXTFILE, alert=False)
    play(1, None, **TEXTFILE)
    found = gauges(Path("skew.prom").read_text("utf-8"))
    assert (found["status",], found["last_success_timestamp_seconds",]) == (3, started.timestamp())
    assert found["incident_open", "feature/x", "false", "fail"] == 1


def test_the_pushgateway_gets_one_group_with_the_login_as_a_header(receiver, monkeypatch):
    monkeypatch.setenv("GATEWAY", receiver.address.replace("//", f"//me:{SECRET}%21@"))
    alerts = {"prometheus": {"pushgateway_env": "GATEWAY"}}
    play(1, {"x": 0.25}, alerts=alerts)
    [request] = receiver.accepted
    assert (request.method, request.path) == ("PUT", "/metrics/job/skewcheck/check/ranker")
    assert base64.b64decode(request.headers["Authorization"].split()[1]).decode() == f"me:{SECRET}!"
    assert gauges(request.body.decode())["feature_mismatch_ratio", "x"] == 0.25
    receiver.script = [(400, "", {})]
    assert play(2, {"x": 0}, alerts=alerts).exit_status == 3


def test_the_example_alert_rules_fire_on_real_gauges():
    promtool, rules = need_program("promtool"), str(ROOT / "rules/prometheus-alerts.yml")
    subprocess.run([promtool, "check", "rules", rules], check=True)

    def scraped(firing):
        lines = [line.rpartition(" ") for line in Path("skew.prom").read_text("utf-8").splitlines() if line[0] != "#"]
        # The test's clock starts at 0.
        series = [{"series": s, "values": f"{0 if 'timestamp' in s else value}x1900"} for s, _, value in lines]
        queries = [
            {
                "expr": 'count by (alertname) (ALERTS{alertstate="firing"})',
                "eval_time": when,
                "exp_samples": [{"labels": f'{{alertname="Skewcheck{name}"}}', "value": 1} for name in names],
            }
            for when, names in (("1h", firing), ("31h", [*firing, "Silent"]))
        ]
        return {"interval": "1m", "input_series": series, "promql_expr_test": queries}

    play(1, {"x": 0}, **TEXTFILE)
    tests = [scraped([])]
    muted = {"features": {"y": {"mute": {"reason": "known", "until": "2026-04-01"}}}}
    play(2, {"x": 0.5, "y": 0.5}, finish=with_everything, **TEXTFILE, **muted)
    tests.append(scraped(["Incident", "MetricLoss"]))
    play(3, None, alerts=TEXTFILE["alerts"] | {"slack": {}}, **muted)
    tests.append(scraped(["Incident", "CouldNotRun", "AlertNotDelivered"]))
    Path("test.yml").write_text(yaml.safe_dump({"rule_files": [rules], "evaluation_interval": "30m", "tests": tests}))
    subprocess.run([promtool, "test", "rules", "test.yml"], check=True)
