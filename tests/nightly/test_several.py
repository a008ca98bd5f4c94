"""Several models in one command, and a fault that they share."""

import json
from pathlib import Path

import pytest
import yaml

from skewcheck.pipeline.job import send_together
from skewcheck.result.diagnosis import Cause
from skewcheck.result.fault import Fault
from tests.nightly.nights import RULES, day, play, write_day
from tests.nightly.receivers import HOOK, live_markup, said
from tests.support import cli

DOWN = (404, "no_service", {})
PRICE = {"price": 0.3, "age": 0}


def night(n, **models):
    """Each model is its rates, or those and its own rules."""
    models = {name: given if isinstance(given, tuple) else (given, {}) for name, given in models.items()}
    return send_together([play(n, rates, alert="later", name=name, **keys) for name, (rates, keys) in models.items()])


def scaled(factor):
    def finish(result):
        result.feature("price").causes = [Cause(kind="scale", share=1, summary="Scaled", factor=factor)]
        result.faults = [Fault(id="feature/price", features=["price"], kinds=["scale"])]

    return PRICE, {"finish": finish}


def write_models(**models):
    Path("base.yaml").write_text(yaml.safe_dump({k: v for k, v in RULES.items() if k not in ("name", "serving")}))
    for name, keys in models.items():
        Path(f"{name}.yaml").write_text(yaml.safe_dump({"extends": "base.yaml", "serving": RULES["serving"]} | keys))


def test_a_shared_fault_is_told_once_when_it_opens_and_once_when_it_closes(receiver):
    owned = {"features": {"price": {"owners": ["<@U0SEARCH>"]}}}
    night(1, ranker=PRICE, search=({"price": 0.6}, owned), ads=PRICE, fraud={"price": 0})
    [message] = receiver.take()
    assert said(message).count("differs on") == 1 and "New, also in search, ads: price" in said(message)
    assert "also in search and ads" in message["text"] and "fraud" not in said(message)
    assert "<@U0SEARCH>" in live_markup(message) and f"/skew/ads/{day(1)}/report.html" in said(message)
    night(2, ranker=PRICE, search={"price": 0.6}, ads=PRICE)
    assert not receiver.take()
    night(3, ranker={"price": 0}, search={"price": 0}, ads=PRICE)
    [message] = receiver.take()
    assert "Resolved, also in search: price" in said(message) and "ads" not in said(message)


def test_a_models_own_news_has_its_own_message(receiver):
    night(1, ranker=PRICE, search={"price": 0.3, "age": 0.2})
    _, second = map(said, receiver.take())
    assert "age differs" in second and "price differs" not in second and "Told with ranker: price" in second


def test_another_cause_channel_or_a_mute_is_not_shared(receiver, monkeypatch):
    monkeypatch.setenv("SAME_CHANNEL", receiver.address + HOOK)
    monkeypatch.setenv("OTHER_CHANNEL", f"{receiver.address}/other")
    same, other = ({"alerts": {"slack": {"webhook_env": name}}} for name in ("SAME_CHANNEL", "OTHER_CHANNEL"))
    muted = {"features": {"price": {"mute": {"reason": "known", "until": day(9)}}}}
    extras = {"b": same, "c": other, "d": muted}
    night(1, a=scaled(100), e=scaled(1000), **{k: (PRICE, scaled(100.2)[1] | keys) for k, keys in extras.items()})
    assert [message["text"].split(": ")[1] for message in receiver.take()] == [
        f"a, {day(1)} (1 new, also in b)", f"e, {day(1)} (1 new)", f"c, {day(1)} (1 new)",
    ]  # fmt: skip


def test_when_slack_is_down_the_next_night_tells_it_once(receiver):
    receiver.script = [DOWN, DOWN]
    outcomes = night(1, ranker=PRICE, search=PRICE)
    assert all(outcome.undelivered for outcome in outcomes) and not receiver.take()
    assert json.loads(Path(f"reports/search/{day(1)}/result.json").read_text())["history"]["undelivered"]
    night(2, ranker=PRICE, search=PRICE)
    [message] = receiver.take()
    assert "could not be delivered" in said(message) and "also in search: price" in said(message)
    night(3, ranker=PRICE, search=PRICE)
    assert not receiver.take()


def test_when_one_message_fails_only_what_nobody_told_is_sent_again(receiver):
    receiver.script = [DOWN]
    outcomes = night(1, ranker={"price": 0.3, "age": 0.2}, search=PRICE)
    [message] = receiver.take()
    assert "also in ranker: price" in said(message) and [bool(o.undelivered) for o in outcomes] == [True, False]
    night(2, ranker={"price": 0.3, "age": 0.2}, search=PRICE)
    [message] = receiver.take()
    assert "age differs" in said(message) and "price differs" not in said(message)


def test_alerts_left_for_later_survive_a_kill_and_are_not_repeated_after_another_run(receiver):
    held = [play(1, PRICE, alert="later", name=name) for name in ("ranker", "search")]
    assert not receiver.take()
    play(1, PRICE, name="ranker")
    assert len(receiver.take()) == 1
    send_together(held)
    [message] = receiver.take()
    assert "search" in message["text"] and "ranker" not in said(message)


def test_each_model_still_has_its_webhook_message(receiver):
    hooked = (PRICE, {"alerts": {"webhook": {"url_env": "HOOK_URL"}}})
    night(1, ranker=hooked, search=hooked)
    assert [(m["name"], len(m["changes"])) for m in receiver.take()] == [("ranker", 1), ("search", 1)]


@pytest.mark.parametrize(
    ("keys", "flags", "message"),
    [
        ({"name": "A"}, [], "a.yaml and b.yaml have the same `name`"),
        ({}, ["a.yaml"], "have the same `name`"),
        ({"out": "latest"}, [], "have the same `out`"),
        ({}, ["--serving", "x"], "--serving is for one rules file"),
        ({}, ["--out", "x"], "--out is for one rules file"),
    ],
)
def test_what_would_mix_two_models_is_refused_before_any_check(keys, flags, message):
    write_models(a={"out": "latest"}, b=keys)
    ran = cli("check", "a.yaml", "b.yaml", *flags)
    assert ran.status == 2 and message in ran.said and not Path("reports").exists()


@pytest.mark.slow
def test_each_file_is_checked_whatever_happens_to_the_others(receiver, own_cache):
    write_day(1, price=0.3)
    Path("doomed.py").write_text("import os\n\ndef rows(**_):\n    os._exit(7)\n")
    write_models(a={}, b={"serving": {"python": "doomed:rows"}}, c={"kee": 1}, d={})
    ran = cli("check", *sorted(Path().glob("*.yaml")), "--date", day(1), "--json")
    results = [json.loads(line) for line in ran.stdout.splitlines()]
    assert [(r["name"], r["status"]) for r in results] == [("a", "fail"), ("b", "error"), ("c", "error"), ("d", "fail")]
    assert ran.status == 2 and "ended with status 7" in ran.said and "Models reports/index.html" in ran.said
    shared, *errors = map(said, receiver.take())
    assert "100 times" in shared and "also in d: price" in shared and len(errors) == 2
    assert "4 models" in Path("reports/index.html").read_text("utf-8")


@pytest.mark.slow
def test_a_backfill_of_several_files_goes_on_after_a_broken_one():
    write_day(1)
    write_models(a={"kee": 1}, b={})
    ran = cli("check", "a.yaml", "b.yaml", "--date", f"{day(1)}..{day(1)}")
    assert ran.status == 2 and "a.yaml was not checked" in ran.said and f"PASS {day(1)} b:" in ran.said
    assert Path("reports/b/index.html").exists()
