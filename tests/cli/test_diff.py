"""Two runs compared, from the command line and from Python."""

import json
from functools import cache
from pathlib import Path

import numpy as np
import polars as pl
import pytest

import skewcheck
from tests.support import ROOT, cli

ROWS = 1000
_random = np.random.default_rng(0)
OFFLINE = pl.DataFrame({"id": range(ROWS)} | {name: _random.uniform(1, 2, ROWS) for name in "abcd"})
OFFLINE = OFFLINE.with_columns(twice_a=pl.col("a") * 2, y=pl.col("a") + _random.normal(0, 0.1, ROWS) > 1.5)
GROUPS = ("new", "worse", "fixed", "ongoing", "unchecked", "accepted", "new_warnings")


def run(wrong=(), rows=ROWS, **rules):
    """Checks a log in which each feature named is wrong on that share of rows."""
    serving = OFFLINE
    for place, (name, share) in enumerate(dict(wrong).items()):
        is_wrong = np.random.default_rng(ord(name)).permutation(ROWS) < share * ROWS
        serving = serving.with_columns(pl.when(pl.Series(is_wrong)).then(-place).otherwise(name).alias(name))
    serving = serving.with_columns(twice_a=pl.col("a") * 2)
    return skewcheck.check(serving.head(rows), OFFLINE.head(rows), **{"key": "id"} | rules)


@cache
def broken():
    return run({"a": 0.1, "b": 0.1, "c": 0.1})


def saved(name, result):
    Path(name).write_text(result.model_dump_json())
    return name


def groups(found):
    return {group: [change.id for change in getattr(found, group)] for group in GROUPS if getattr(found, group)}


def test_fixed_new_worse_and_open_in_every_output():
    runs = saved("a.json", broken()), saved("b.json", run({"b": 0.4, "c": 0.11, "d": 0.2}))
    found, text, markdown, as_json = (
        skewcheck.diff(*runs),
        *(cli("diff", *runs, *f) for f in ([], ["--markdown"], ["--json"])),
    )
    assert groups(found) == {
        "fixed": ["feature/a"],
        "worse": ["feature/b"],
        "ongoing": ["feature/c"],
        "new": ["feature/d"],
    }
    assert found.fixed[0].features == ["a", "twice_a"]
    assert [(change.before.rate, change.after.rate) for change in (*found.fixed, *found.worse)] == [
        (0.1, 0),
        (0.1, 0.4),
    ]
    assert text.status == markdown.status == as_json.status == 1
    assert (text.stdout.strip(), markdown.stdout) == (str(found), found.to_markdown())
    assert as_json.json == json.loads(found.model_dump_json())
    assert text.said.startswith("FAIL 1 new, 1 worse, 1 fixed, 1 still open")
    assert "- **Worse** b: 10% of rows wrong before, 40% of rows wrong after." in markdown.stdout


def test_a_breach_of_accepted_limits_is_fixed_if_it_ends_and_accepted_if_they_are_raised():
    def night(share, limit):
        Path("accepted.yaml").write_text(f"faults: {{low: {{kind: zero, features: {{b: {{rate: {limit}}}}}}}}}")
        return run({"b": share}, accepted="accepted.yaml")

    breach = night(0.4, 0.1)
    ended, raised = (skewcheck.diff(breach, night(*after)) for after in ((0.05, 0.1), (0.4, 0.5)))
    assert (groups(ended), ended.changed_rules) == ({"fixed": ["feature/b"]}, [])
    assert (groups(raised), raised.changed_rules) == ({"accepted": ["feature/b"]}, ["accepted"])


def test_a_run_against_itself_passes_though_it_fails():
    ran = cli("diff", saved("a.json", broken()), "a.json")
    assert ran.status == 0 and ran.said.startswith("PASS 3 still open, nothing new or worse")


def test_the_metric_before_and_after():
    impact = {"label": "y", "model": lambda rows: rows["a"] / 2}
    before, after = run({"a": 0.3}, impact=impact), run(impact=impact)
    found = skewcheck.diff(before, after)
    assert (found.status, groups(found)) == ("pass", {"fixed": ["feature/a", "impact/gap"]})
    assert (found.metrics[0].before, found.metrics[0].after) == (before.impact.main, after.impact.main)
    assert found.fixed[0].before.effect < 0 and f"{after.impact.main.replay:.3f}" in str(found)
    assert groups(skewcheck.diff(before, run())) == {"fixed": ["feature/a"], "unchecked": ["impact/gap"]}


@pytest.mark.parametrize(
    ("rules", "unchecked"),
    [({"ignore": "b"}, "b"), ({"ignore": "twice_a"}, "a"), ({"key": [], "ignore": "id"}, "abc"), ({"rows": 10}, "abc")],
)
def test_what_the_second_run_did_not_compare_is_not_fixed(rules, unchecked):
    found = skewcheck.diff(broken(), run(**rules))
    assert {change.features[0] for change in found.unchecked} == set(unchecked)
    assert {change.features[0] for change in found.fixed} == set("abc") - set(unchecked)


@pytest.mark.parametrize(
    ("ios", "is_broken", "group"),
    [(0, True, "unchecked"), (8, True, "unchecked"), (2, False, "unchecked"), (8, False, "fixed")],
)
def test_a_fault_is_not_fixed_by_leaving_its_segment_out(ios, is_broken, group):
    def check(ios, is_broken):
        is_ios = pl.col("id") < ios
        serving = OFFLINE.with_columns(
            b=pl.when(is_ios & is_broken).then(0).otherwise("b"),
            platform=pl.when(is_ios).then(pl.lit("ios")).otherwise(pl.lit("web")),
        )
        return skewcheck.check(serving, OFFLINE, key="id")

    assert groups(skewcheck.diff(check(300, True), check(ios, is_broken))) == {group: ["feature/b"]}


def test_a_looser_rule_is_pointed_out():
    found = skewcheck.diff(broken(), run({"a": 0.1}, features={"*": {"abs_tol": 10}}))
    assert found.changed_rules == ["features"] and "may come from the rules alone" in str(found)


def test_a_new_warning_is_shown_and_counts_only_when_asked():
    clean, warning = run(), run({"b": 0.005})
    assert warning.status == "warn"
    assert groups(found := skewcheck.diff(clean, warning)) == {"new_warnings": ["feature/b"]} and found.status == "pass"
    assert cli("diff", saved("a.json", clean), saved("b.json", warning), "--level", "warn").status == 1


@pytest.mark.parametrize("order", [1, -1])
def test_a_run_that_decided_nothing_exits_2(order):
    assert cli("check", "--serving", "absent.csv", "--offline", "gone.csv", "--out", "error").status == 2
    for other, why in (("error", "ended in an error"), ("nowhere", "Could not read")):
        ran = cli("diff", *[saved("a.json", broken()), other][::order])
        assert (ran.status, ran.stdout) == (2, "") and why in ran.said


def test_a_result_of_version_1():
    old = skewcheck.load(path := ROOT / "tests/nightly/fixtures/v1/result.json")
    failing = {feature.name for feature in old.features if feature.status == "fail"}
    assert failing and {name for change in skewcheck.diff(path, path).ongoing for name in change.features} == failing
    assert {name for change in skewcheck.diff(run(), path).new for name in change.features} == failing
    assert not [change for change in skewcheck.diff(path, run()).fixed if change.features]
