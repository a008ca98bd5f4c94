"""What opens, worsens and closes an incident, and when that is worth a message."""

import random
from pathlib import Path

import pytest

from skewcheck.nightly.store import reading
from skewcheck.result.finding import Finding
from skewcheck.result.impact import Impact, MetricGap
from tests.nightly.nights import RULES, day, output, play, states
from tests.nightly.receivers import said


def titles(receiver):
    return [message["text"].partition(" (")[2].rstrip(")") for message in receiver.take()]


def test_a_fault_that_creeps_up_is_worse_against_its_first_size():
    seen = [states(play(n, {"x": rate}, alert=False))["x"] for n, rate in enumerate([0.1, 0.12, 0.14, 0.16, 0.17], 1)]
    assert seen == ["new", "ongoing", "ongoing", "worsened", "ongoing"]


def test_growth_that_chance_explains_is_not_worse():
    assert [states(play(n, {"x": r}, rows=50, alert=False))["x"] for n, r in ((1, 0.04), (2, 0.08))][1] == "ongoing"


def test_too_few_rows_to_see_a_fault_do_not_resolve_it(receiver):
    play(1, {"x": 0.02})
    [incident] = play(2, {"x": 0}, rows=40).result.history.incidents
    assert (incident.state, incident.checked) == ("ongoing", False)
    assert states(play(3, {"x": 0}, rows=1000)) == {"x": "resolved"}
    assert titles(receiver) == ["1 new", "1 resolved"]


@pytest.mark.parametrize(("rows", "state"), [(7000, "ongoing"), (9800, "resolved")])
def test_losing_the_rows_that_had_a_fault_does_not_resolve_it(rows, state):
    def lossy(result):
        result.findings.append(Finding(id="join/coverage/offline", status="fail", summary="Rows were lost."))

    play(1, {"x": 0.3}, alert=False)
    assert states(play(2, {"x": 0}, rows=rows, alert=False, finish=lossy))["x"] == state


def test_a_metric_gap_is_resolved_only_when_its_interval_rules_the_old_one_out(receiver):
    def gap(size, interval):
        def finish(result):
            metric = MetricGap(title="MRR", higher_is_better=True, offline=0.5, gap=size, interval=interval)
            about = {"task": "ranking", "metric": "mrr", "metric_title": "MRR", "higher_is_better": True}
            result.impact = Impact(**about, evaluated=100 if size else 0, metrics={"mrr": metric}, summary="MRR falls.")
            if interval and interval[1] < 0:
                result.findings.append(Finding(id="impact/gap", status="fail", summary="MRR falls."))

        return finish

    nights = [
        (-0.02, (-0.03, -0.01)),
        (-0.01, (-0.03, 0.01)),
        (None, None),
        (-0.06, (-0.07, -0.05)),
        (0.001, (-0.01, 0.01)),
    ]
    seen = [states(play(n, {"x": 0}, finish=gap(*night)))["the metric gap"] for n, night in enumerate(nights, 1)]
    assert seen == ["new", "ongoing", "ongoing", "worsened", "resolved"]
    assert [said(message).count("MRR falls.") for message in receiver.take()] == [1, 1, 1]


@pytest.mark.parametrize(
    ("level", "expected"), [("fail", ["1 new", "1 resolved"]), ("warn", ["1 new", "1 worse", "1 resolved"])]
)
def test_warnings_alert_only_when_asked(receiver, level, expected):
    for n, rate in enumerate([0.005, 0.2, 0.005, 0], 1):
        play(n, {"x": rate}, alerts={"slack": {}, "level": level})
    assert titles(receiver) == expected


def test_a_fault_back_within_its_budget_is_resolved_and_still_named_as_a_warning(receiver):
    play(1, {"x": 0.2})
    play(2, {"x": 0.005})
    assert "Warnings: x\n✅ Resolved: x" in said(receiver.take()[1])


def test_reminders_come_after_seven_days_and_together(receiver):
    sent = {}
    for n in range(1, 17):
        play(n, {"a": 0.1, "b": 0.1 * (n >= 3)})
        sent |= dict.fromkeys([n] if (heard := titles(receiver)) else [], heard)
    assert sent == {1: ["1 new"], 3: ["1 new"], 8: ["2 still open"], 15: ["2 still open"]}


def test_a_mute_stops_alerts_until_it_expires_and_changes_no_status(receiver):
    muted = {"features": {"x": {"mute": {"reason": "known", "until": day(2)}}}}
    outcome = play(1, {"x": 0.1}, **muted)
    assert (outcome.exit_status, outcome.result.history.mutes[0].reason) == (1, "known")
    assert "FAIL" in output(1, "slack.json")["text"] and "Muted: x until 2026-03-02 (known)" in said(
        output(1, "slack.json")
    )
    play(2, {"x": 0.9}, **muted)
    assert not receiver.requests
    assert not play(3, {"x": 0.9}, **muted).result.history.mutes
    assert titles(receiver) == ["1 new"]


def test_a_fault_muted_after_its_alert_comes_back_when_the_mute_ends(receiver):
    muted = {"features": {"x": {"mute": {"reason": "known", "until": day(20)}}}}
    play(1, {"x": 0.1})
    for n in (2, 20, 21, 22):
        play(n, {"x": 0.1}, **muted)
    assert [message["text"][-25:] for message in receiver.take()][1:] == ["2026-03-21 (1 still open)"]


def test_a_retired_feature_is_never_called_resolved(receiver):
    play(1, {"x": 0.1, "y": 0})
    assert states(play(2, {"y": 0})) == {"x": "retired"}
    assert titles(receiver) == ["1 new"]
    play(3, {"y": 0.1})
    [message] = receiver.take()
    assert "No longer checked: x" in said(message) and "Resolved" not in said(message)


def test_running_a_date_again_replaces_it_and_tells_only_the_difference(receiver):
    for rates in ({"x": 0.1}, {"x": 0.1}, None, {"x": 0}, {"x": 0}):
        outcome = play(1, rates)
    assert titles(receiver) == ["1 new", "1 new", "2 resolved"]
    assert [(d.date, d.status) for d in outcome.result.history.days] == [(day(1), "pass")]


def test_an_old_date_alerts_but_does_not_disturb_the_present(receiver):
    play(1, {"x": 0.1, "y": 0})
    play(9, {"x": 0.1, "y": 0})
    receiver.take()
    play(5, {"x": 0, "y": 0.1})
    [message] = receiver.take()
    assert "y differs" in said(message) and "The newest is 2026-03-09" in said(message)
    assert "Resolved" not in said(message)
    play(10, {"x": 0.1, "y": 0})
    assert titles(receiver) == []
    play(5, {"x": 0, "y": 0})
    assert "Resolved: y" in said(receiver.take()[0])


def test_no_alert_does_not_use_up_the_news(receiver):
    play(1, {"x": 0.1}, alert=False)
    assert "(1 new)" in output(1, "slack.json")["text"] and not receiver.requests
    play(1, {"x": 0.1})
    assert titles(receiver) == ["1 new"]


def test_a_fault_that_came_and_went_while_slack_was_down_is_still_told(receiver):
    receiver.script = [(404, "no_service", {})] * 2
    assert [play(n, {"x": rate}).exit_status for n, rate in ((1, 0.1), (2, 0), (3, 0), (4, 0))] == [1, 3, 0, 0]
    [message] = receiver.take()
    assert "2026-03-01, New: x differs on 10%\n2026-03-02, Resolved: x" in said(message)


@pytest.mark.parametrize("seed", range(3))
def test_the_order_of_runs_does_not_change_the_incidents(seed):
    choose = random.Random(seed)

    def night():
        return None if choose.random() < 0.15 else {name: choose.choice([0, 0, 0.1, 0.5]) for name in "abc"}

    nights = {n: night() for n in range(1, 9)}
    for n in nights:
        play(n, nights[n], alert=False, name="in_order")
    for n in choose.sample(list(nights), 4):
        play(n, night(), alert=False, name="shuffled")
    for n in choose.sample(list(nights), 8):
        play(n, nights[n], alert=False, name="shuffled")

    def incidents(name):
        with reading(Path(RULES["reports"], name)) as store:
            return dict(store.incidents())

    assert incidents("shuffled") == incidents("in_order") and any(incidents("in_order").values())


@pytest.mark.parametrize(("told", "peak", "now", "rows"), [(0.21, 0.39, 0.17, 10_000), (0.034, 0.2, 0.052, 116)])
def test_a_peak_that_passed_unheard_is_not_told_as_worse(receiver, told, peak, now, rows):
    play(1, {"x": told}, rows=rows)
    assert states(play(2, {"x": peak}, rows=rows, alert=False)) == {"x": "worsened"}
    play(3, {"x": now}, rows=rows)
    assert len(receiver.take()) == 1
    play(4, {"x": peak}, rows=rows)
    assert "(1 worse)" in receiver.take()[0]["text"]
