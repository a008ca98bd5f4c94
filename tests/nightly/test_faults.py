"""A fault is one incident, whichever features show it on a given night."""

import random
import shutil
from pathlib import Path

import polars as pl
import pytest

from skewcheck.report.prometheus import render_prometheus
from skewcheck.report.terminal import summary_text
from skewcheck.result.fault import Fault
from skewcheck.result.feature import Distribution
from skewcheck.result.finding import Finding
from tests.nightly.nights import check, day, output, play, states, write_day, write_rules
from tests.nightly.receivers import said
from tests.support import cli


def night(n, *faults, accepted=(), rates=None, names="abcde", **keys):
    """Each fault is the names of its features, the root first. They differ on a tenth of the rows."""

    def finish(result):
        result.findings = []
        for features in [*faults, *accepted]:
            id_, is_accepted = f"feature/{features[0]}", len(result.findings) >= len(faults)
            result.findings.append(
                Finding(
                    id=f"{id_}/2" if any(finding.id == id_ for finding in result.findings) else id_,
                    status="pass" if is_accepted else "fail",
                    accepted=is_accepted,
                    features=list(features),
                    summary=f"{features[0]} differs",
                    advice="Compare the two queries.",
                )
            )

    shown = {name: 0.1 for features in [*faults, *accepted] for name in features}
    return play(n, dict.fromkeys(names, 0) | shown | (rates or {}), finish=finish, **keys)


def told(receiver):
    return [message["text"].partition(" (")[2].rstrip(")") for message in receiver.take()]


def listed():
    shown = cli("history", "reports/ranker", "--json").json["incidents"]
    return [(i["title"], int(i["opened"][-2:]), i["closed"] and int(i["closed"][-2:])) for i in shown]


def test_a_fault_is_one_incident_and_one_line_through_changes_of_root_and_members(receiver):
    nights = [night(n, *faults) for n, faults in enumerate([["abc"], ["bac"], ["cb"], ["cbd"], []], 1)]
    assert [[(i.id, i.feature, i.state) for i in outcome.result.history.incidents] for outcome in nights] == [
        [("feature/a", root, state)]
        for root, state in zip("abccc", ["new", "ongoing", "ongoing", "ongoing", "resolved"], strict=True)
    ]
    assert "c differs. Open since 2026-03-01." in summary_text(nights[3].result)
    first, last = receiver.take()
    assert "(1 new)" in first["text"] and "Resolved: c (+2 features)" in said(last)
    assert listed() == [("c (+2 features)", 1, 5)]


def test_a_new_fault_under_an_id_that_an_older_incident_kept_is_new(receiver):
    night(1, "ab")
    night(2, "b")
    incidents = night(3, "b", "a").result.history.incidents
    assert [(i.id, i.finding, i.state) for i in incidents] == [
        ("feature/a", "feature/b", "ongoing"),
        ("feature/a/2", "feature/a", "new"),
    ]
    assert "*New*  ·  Fail\na differs" in said(receiver.take()[-1])


def test_regrouping_overnight_is_no_news(receiver):
    rates = {"a": 0.05, "b": 0.6, "c": 0.2}
    for n, faults in enumerate([["a", "b", "c"], ["abc"], ["a", "bc"], ["ac", "b"], ["cab"]], 1):
        assert set(states(night(n, *faults, rates=rates)).values()) == {"new" if n == 1 else "ongoing"}
    assert told(receiver) == ["3 new"] and listed() == [("c (+2 features)", 1, None)]


def test_a_part_that_split_off_is_resolved_by_itself(receiver):
    for n, faults in enumerate([["ab"], ["a", "b"], ["b"]], 1):
        night(n, *faults)
    assert told(receiver) == ["1 new", "1 resolved"] and listed() == [("b", 1, None), ("a", 1, 3)]


def test_another_root_behind_one_shared_feature_is_another_fault(receiver):
    night(1, "ad")
    assert states(night(2, "cd")) == {"a (+1 feature)": "resolved", "c (+1 feature)": "new"}
    assert told(receiver) == ["1 new", "1 new, 1 resolved"]


def test_a_second_fault_in_a_feature_opens_and_closes_by_itself(receiver):
    for n, faults in enumerate([["ab"], ["ab", "a"], ["ab"]], 1):
        night(n, *faults)
    assert told(receiver) == ["1 new", "1 new", "1 resolved"]
    assert listed() == [("a (+1 feature)", 1, None), ("a", 2, 3)]


@pytest.mark.parametrize(
    ("nights", "alerts", "lines"),
    [
        ([[0.3], [0.2, 0.1], [0.3]], ["1 new"], [("a", 1, None)]),
        ([[0.1], [0.3, 0.1], [0.3]], ["1 new", "1 new", "1 resolved"], [("a", 2, None), ("a", 1, 3)]),
    ],
)
def test_two_faults_in_one_feature_are_told_apart_by_their_own_rates(receiver, nights, alerts, lines):
    for n, rates in enumerate(nights, 1):

        def finish(result, rates=rates):
            ids = dict(zip(["feature/a", "feature/a/2"], rates, strict=False))
            result.findings = [Finding(id=id_, status="fail", features=["a"], summary="a differs") for id_ in ids]
            result.faults = [Fault(id=id_, features=["a"], rate=rate) for id_, rate in ids.items()]

        play(n, {"a": sum(rates)}, finish=finish)
    assert (told(receiver), listed()) == (alerts, lines)


def test_a_fault_that_spreads_is_worse(receiver):
    night(1, "a")
    night(2, "abcd")
    assert told(receiver) == ["1 new", "1 worse"]


def test_a_slash_in_a_name_is_no_second_fault(receiver):
    night(1, ["x"], ["x/2"], names=["x", "x/2"])
    assert states(night(2, ["x/2"], names=["x", "x/2"])) == {"x": "resolved", "x/2": "ongoing"}


def test_incidents_stored_one_for_each_feature_carry_on_as_faults(receiver):
    shutil.copytree(Path(__file__).parent / "fixtures/v1", "reports/shop")
    shown = cli("history", "reports/shop", "--json").json["incidents"]
    stored = [incident for incident in shown if incident["feature"] and not incident["closed"]]
    rates = {incident["feature"]: incident["size"] for incident in stored}
    first, *others = rates
    outcome = night(2, [first, *others], [first], rates=rates, names=rates, name="shop")
    faults = [incident for incident in outcome.result.history.incidents if incident.feature]
    assert len(others) > 1 and [incident.state for incident in faults] == ["ongoing", "ongoing"]
    assert str(min(incident.opened for incident in faults)) == min(incident["opened"] for incident in stored)


@pytest.mark.parametrize(("muted", "alerts"), [("a", ["1 new"]), ("[ab]", [])])
def test_a_fault_is_muted_once_all_its_failing_features_are(receiver, muted, alerts):
    features = {muted: {"mute": {"reason": "known", "until": day(9)}}}
    result = night(1, "abc", rates={"c": 0.001}, features=features).result
    assert told(receiver) == alerts and result.status == "fail"
    labels = {"check": "ranker", "incident": "feature/a", "status": "fail", "muted": "false" if alerts else "true"}
    assert render_prometheus(result, None).get_sample_value("skewcheck_incident_open", labels) == 1


def test_a_mute_on_the_root_covers_the_features_derived_from_it(receiver):
    write_day(1, price=0.2)
    for side in ("serving", "offline"):
        file = f"{side}/{day(1)}.parquet"
        pl.read_parquet(file).with_columns(total=pl.col("price") * pl.col("clicks")).write_parquet(file)
    write_rules(features={"price": {"mute": {"reason": "known", "until": day(9)}}})
    assert check(1).status == 1 and not receiver.requests
    [incident] = output(1, "result.json")["history"]["incidents"]
    assert (incident["features"], incident["muted"]) == (["price", "total"], True)


def test_an_accepted_fault_is_no_incident_and_is_never_called_resolved(receiver):
    night(1, "ab")
    assert states(night(2, accepted=["ab", "c"])) == {"a (+1 feature)": "accepted"}
    night(3, "a", accepted=["ab", "c"])
    assert states(night(4, accepted=["ab", "c"])) == {"a": "resolved"}
    assert told(receiver) == ["1 new", "1 new", "1 resolved"]


def test_slack_gives_each_piece_of_advice_once():
    night(1, "a", "b", "c", alert=False)
    assert said(output(1, "slack.json")).count("Compare the two queries.") == 1


def test_a_fault_that_hovers_at_its_budget_does_not_flap(receiver):
    quiet = {"alerts": {"slack": {}, "remind_after_days": None}}
    for n, rate in enumerate([0.011, 0.009, 0.012, 0.008, 0.0095, 0.0105], 1):
        assert states(play(n, {"x": rate}, **quiet)) == {"x": "new" if n == 1 else "ongoing"}
    seen = [states(play(n, {"x": 0.009}, **quiet))["x"] for n in range(7, 14)]
    assert seen == [*["ongoing"] * 6, "resolved"] and told(receiver) == ["1 new", "1 resolved"]


@pytest.mark.parametrize(("before", "after"), [(0.011, 0.004), (0.3, 0.009)])
def test_a_clear_fall_resolves_at_once(before, after):
    play(1, {"x": before}, alert=False)
    assert states(play(2, {"x": after}, alert=False)) == {"x": "resolved"}


def test_a_feature_with_no_value_compared_resolves_nothing(receiver):
    def all_missing(result):
        result.features[0].status = "warn"
        result.features[0].distribution = Distribution(missing_rate_serving=1, missing_rate_offline=1)

    play(1, {"x": 0.3})
    [incident] = play(2, {"x": 0}, finish=all_missing).result.history.incidents
    assert (incident.state, incident.checked, told(receiver)) == ("ongoing", False, ["1 new"])


@pytest.mark.parametrize("seed", range(4))
def test_however_the_same_features_are_grouped_a_receiver_hears_of_them_once(receiver, seed):
    choose = random.Random(seed)
    for n in range(1, 8):
        names, cuts = choose.sample("abcde", 5), sorted(choose.sample(range(1, 5), choose.randrange(4)))
        faults = [names[start:end] for start, end in zip([0, *cuts], [*cuts, 5], strict=True)]
        incidents = night(n, *faults, alert=n == 1 or choose.random() < 0.5).result.history.incidents
        assert sorted(i.features for i in incidents) == sorted(faults) and {i.opened for i in incidents} == {day(1)}
    assert len(receiver.take()) == 1
