"""The index of each model and the overview of all, as the jobs leave them."""

import re
from pathlib import Path
from urllib.parse import unquote

import pytest

from skewcheck.pipeline import pages
from tests.nightly.nights import day, play
from tests.nightly.site import LAST, decide
from tests.support import cli

REPORTS = Path("reports")


def models():
    return {model["name"]: model for model in cli("history", "reports", "--json").json["models"]}


def listed_pages(name="ranker"):
    return re.search(r'"(.*)"', (REPORTS / name / "skewcheck-links.css").read_text("utf-8"))[1].split()


def test_models_come_worst_first_with_their_open_faults():
    nights = {"a": {"x": 0}, "b": {"x": 0.3}, "c": None, "d": {"x": 0.2, "y": 0.5}}
    for name, rates in nights.items():
        play(LAST, rates, name=name, alert=False)
    shown = models()
    assert [(name, model["status"]) for name, model in shown.items()] == [
        ("c", "error"), ("b", "fail"), ("d", "fail"), ("a", "pass"),
    ]  # fmt: skip
    assert {fault["title"]: fault["also_in"] for fault in shown["d"]["faults"]} == {"x": ["b"], "y": []}
    said = cli("history", "reports").said
    assert "1 could not decide, 2 failed, 1 passed" in said
    assert f"x differs on 30% (since {day(LAST)}; new; also in d)" in said
    assert "for one model" in cli("history", "reports", "--forget", day(LAST)).said


@pytest.mark.parametrize(
    ("nights_ago", "status"),
    [
        ([1], "pass"),
        ([2], "overdue"),
        ([19, 12, 5], "pass"),
        ([22, 15, 8], "overdue"),
        ([12, 11, 4], "overdue"),
        ([9, -400], "overdue"),
    ],
    ids=["tonight's is to come", "missed", "weekly", "weekly and missed", "after an outage", "a mistyped year"],
)
def test_a_model_whose_run_is_overdue_does_not_pass(nights_ago, status):
    for ago in nights_ago:
        play(LAST - ago, {"x": 0}, alert=False)
    assert models()["ranker"]["status"] == status
    assert ("OVERDUE" in cli("history", "reports/ranker").said) == (status == "overdue")


def test_a_damaged_history_is_shown_and_hides_no_other_model():
    for name in "ab":
        play(LAST, {"x": 0}, name=name, alert=False)
    (REPORTS / "b/history.sqlite").write_text("Not a database. " * 20)
    assert [(model["status"], bool(model["problem"])) for model in models().values()] == [
        ("error", True),
        ("pass", False),
    ]
    assert "is damaged" in (REPORTS / "index.html").read_text("utf-8")


def test_a_check_leaves_the_users_own_index_alone():
    REPORTS.mkdir()
    (REPORTS / "index.html").write_text("mine")
    outcome = play(LAST, {"x": 0}, alert=False, pages=True)
    assert outcome.exit_status == 0 and "is not skewcheck's" in outcome.warnings[0]
    assert (REPORTS / "index.html").read_text() == "mine" and not (REPORTS / "skewcheck-links.css").exists()


def test_only_pages_that_exist_are_listed_or_linked():
    for n in (1, 2, 4):
        play(n, {"<x>": 0.3}, alert=False, pages=True, history={"keep_reports": "3d"})
    decide(2, "no", "<x>")
    decide(2, "yes")
    folders = [day(2), day(4), f"gate/{day(2)}/earlier/1", f"gate/{day(2)}"]
    assert listed_pages() == ["index.html", *(f"{folder}/report.html" for folder in folders)]
    for index in (REPORTS / "index.html", REPORTS / "ranker/index.html"):
        page = index.read_text("utf-8")
        targets = re.findall(r'<a href="([^"#]+)', page)
        assert targets and all((index.parent / unquote(target)).is_file() for target in targets)
        assert "<x>" not in page


def test_forgetting_the_only_run_takes_the_model_off_the_overview():
    for name in ("ranker", "search"):
        play(LAST, {"x": 0}, name=name, alert=False, pages=True)
    assert "the only run" in cli("history", "reports/search", "--forget", day(LAST)).said
    assert "search/" not in (REPORTS / "index.html").read_text("utf-8") and "index.html" not in listed_pages("search")


def test_a_run_that_ends_while_the_overview_is_written_is_not_left_out(monkeypatch):
    play(LAST, {"x": 0}, alert=False)
    render, others = pages.render_overview, ["latecomer"]

    def interrupted(*arguments):
        while others:
            play(LAST, {"x": 0.3}, name=others.pop(), alert=False)
        return render(*arguments)

    monkeypatch.setattr(pages, "render_overview", interrupted)
    pages.write_overview(REPORTS)
    assert "latecomer" in (REPORTS / "index.html").read_text("utf-8")
