"""The demo finds the bugs that the shop has, and no others."""

import datetime as dt
import json
import shlex
import shutil
from pathlib import Path

import pytest

import skewcheck
from skewcheck.demo.folder import fill
from tests.support import cli

TASTE = {"member_category_orders", "member_category_affinity", "member_knows_category"}
BUGS = {"price", "offer_views_1h", "member_avg_basket", *TASTE}


def skewed(result):
    return {feature.name for feature in result.features if feature.status != "pass"}


@pytest.fixture
def printed(played_demo):
    return played_demo[1]


@pytest.fixture
def result(demo_folder):
    return skewcheck.load(demo_folder / "reports/shop/2026-03-01")


def test_the_two_pipelines_differ_by_the_planted_bugs_alone(result):
    # Fourteen features, and the logged score.
    assert (skewed(result), len(result.features)) == (BUGS, 15)
    assert result.impact.model_effect == 0


def test_the_bug_in_code_is_one_finding_with_its_line(printed, result):
    (finding,) = (finding for finding in result.findings if TASTE & set(finding.features) and finding.edit)
    assert (finding.features[0], set(finding.features)) == ("member_category_orders", TASTE)
    assert [change.line for change in finding.edit.changes] == [9]
    assert "features.sql, line 9" in printed


def test_each_bug_is_diagnosed(printed, result):
    price, views, basket = map(result.feature, ("price", "offer_views_1h", "member_avg_basket"))
    assert (price.causes[0].kind, price.causes[0].factor) == ("scale", pytest.approx(100))
    assert [found.where for found in price.slices] == [{"platform": "ios"}]
    assert abs(price.onset - dt.datetime(2026, 3, 1, 14, 5, tzinfo=dt.UTC)) < dt.timedelta(minutes=5)
    assert (views.causes[0].kind, views.causes[0].lag_seconds) == ("stale", 3 * 3600)
    assert basket.causes[0].kind == "default"
    assert "3 hours" in next(line for line in printed.splitlines() if "offer_views_1h" in line)


def test_the_query_without_its_filter_gives_the_served_taste(demo_folder, monkeypatch):
    monkeypatch.chdir(shutil.copytree(demo_folder, "copy"))
    query = Path("features.sql")
    query.write_text(query.read_text("utf-8").replace(" and o.bought_for = 'self'", ""), "utf-8")
    assert skewed(skewcheck.check("rules.yaml")) == BUGS - TASTE


def test_each_bug_has_its_cost(demo_folder, printed, result):
    effects = {name: result.feature(name).impact.effect for name in BUGS}
    assert (
        effects["price"]
        < effects["member_category_orders"]
        < effects["member_avg_basket"]
        < effects["offer_views_1h"]
        == 0
    )
    cost = f"A fix raises MRR by {result.feature('price').impact.fix_gain:.2g}"
    assert cost in printed
    assert cost in (demo_folder / "reports/shop/2026-03-01/report.html").read_text("utf-8")


def test_the_candidate_wins_offline_loses_in_serving_and_is_refused(printed):
    assert "wins offline but loses on the serving features, and is blocked by 4 faults, in offer_views_1h" in printed


def test_the_commands_that_it_suggests_work_and_the_last_plays_a_week(demo_folder, printed, monkeypatch):
    monkeypatch.chdir(shutil.copytree(demo_folder, "copy"))
    commands = [shlex.split(line, comments=True) for line in printed.splitlines() if line.startswith("  skewcheck")]
    commands[-1] += ["--out", "out"]
    ran = [cli(*command[1:]) for command in commands]
    assert [one.status for one in ran] == [0, 1, 1, 0]
    gate = json.loads(Path("reports/shop/gate/2026-03-01/result.json").read_bytes())["gate"]
    assert (gate["decision"], gate["offline"]["won"], gate["blocking_features"][0]) == ("no", True, "offer_views_1h")
    assert gate["serving"]["metrics"]["mrr"]["interval"][1] < 0 and gate["summary"] in printed

    nights = [skewcheck.load(folder) for folder in [*sorted(Path("reports/shop").glob("2026-02-*")), "out"]]
    assert nights[0].status == "pass"
    cache, lag = {"member_avg_basket"}, {"member_avg_basket", "offer_views_1h"}
    assert list(map(skewed, nights)) == [set(), {"category"}, {"category"}, cache, lag, lag | TASTE, BUGS]
    assert "resolved: category" in ran[-1].said
    assert not any(night.history.later_date for night in nights)
    assert "member_avg_basket" in Path("reports/shop/index.html").read_text("utf-8")
    # The last day is the same, played alone or after the others.
    assert Path("serving.parquet").read_bytes() == (demo_folder / "serving.parquet").read_bytes()


def test_it_refuses_a_folder_that_is_not_its_own(tmp_path):
    (tmp_path / "rules.yaml").write_text("mine")
    for target in (tmp_path, tmp_path / "rules.yaml"):
        ran = cli("demo", target, "--reset")
        assert (ran.status, "the demo did not make it" in ran.said) == (2, True)
    assert [path.read_text() for path in tmp_path.iterdir()] == ["mine"]


def test_it_keeps_the_users_changes_until_asked_to_reset(tmp_path):
    def contents():
        return {path.name: path.read_bytes() for path in tmp_path.glob("[a-z]*")}

    assert fill(tmp_path, [("rules", b"1"), ("data", b"1")], reset=False) == []
    (tmp_path / "rules").write_bytes(b"edited")
    (tmp_path / "added").write_bytes(b"mine")
    newer = [("rules", b"2"), ("data", b"2"), ("added", b"2")]
    for _ in range(2):
        assert fill(tmp_path, newer, reset=False) == ["rules", "added"]
        assert contents() == {"rules": b"edited", "data": b"2", "added": b"mine"}
    assert fill(tmp_path, newer, reset=True) == []
    assert contents() == dict(newer)
