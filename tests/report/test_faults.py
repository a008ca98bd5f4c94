"""Faults on the page."""

import datetime as dt
import re

import pytest

import skewcheck
from skewcheck.report.faults import answers, fault_cards
from skewcheck.report.html import render_html
from skewcheck.result.base import HIDDEN
from skewcheck.result.diagnosis import Cause, Example
from skewcheck.result.edit import Change, Edit, EditFacts, Rival
from skewcheck.result.finding import Finding
from skewcheck.result.history import Day, History, Trend
from tests.report.results import MARKUP, clean, grouped, result_of, skewed, wide, words
from tests.support import ROOT


def fault_html(result):
    return re.search('<details class="card fault".*?</details>', render_html(result), flags=re.S)[0]


def edited(before, after, **fields):
    result = grouped(result_of([skewed("a")]), 1)
    change = Change(line=8, before=before, after=after)
    difference = EditFacts(kind="lag", table="views", seconds=3600)
    result.faults[0].kinds = ["stale"]
    result.faults[0].edit = Edit(
        changes=[change], reproduces=0.98, sql="", file="f.sql", difference=difference, **fields
    )
    return result


def test_the_demos_filter_is_one_fault_with_its_diff_heirs_and_cost(demo):
    page = demo.to_html()
    fault = re.search('id="fault-member_category_orders".*?</details>', page, flags=re.S)[0]
    assert re.findall("<mark>(.*?)</mark>", fault) == ["and o.bought_for = &#39;self&#39; "]
    assert "member_category_affinity inherited 50% member_knows_category inherited" in words(fault)
    assert f"Fixing it alone would move it by +{demo.faults[1].impact.fix_gain:.3f}" in fault
    assert "The model does not read it, so it does not move MRR." in page


def test_an_edit_is_shown_with_its_evidence_and_rivals():
    rival = Rival(changes=[Change(line=9, before="", after="")], difference=EditFacts(kind="batch", seconds=3600))
    result = edited("v.ts < r.ts", "v.ts < r.ts - interval 1 hour", rivals=[rival])
    said = words(fault_html(result))
    assert "8 − v.ts < r.ts + v.ts < r.ts - interval 1 hour" in said
    assert "gives 98% of the wrong values" in said
    assert "Fits as well Serving refreshes from events only once an hour (line 9)." in said
    assert answers(result, fault_cards(result))[1][:3] == ("Why", "Serving sees views 1 hour late", "f.sql, line 8")


def test_the_users_lines_stay_text_and_withheld_ones_make_no_diff():
    assert not re.search("<img|<script|\u202e", fault_html(edited(MARKUP[0] + MARKUP[5], MARKUP[1])))
    assert 'class="diff"' not in fault_html(edited(HIDDEN, HIDDEN))


def test_the_lineage_hangs_each_heir_under_its_input():
    result = grouped(result_of([skewed(name) for name in "abcde"]), 5)
    inputs = {"c": ["e"], "d": ["elsewhere", "b"], "e": ["a", "b"]}
    result.faults[0].inherited = list(inputs)
    for name, columns in inputs.items():
        result.feature(name).causes = [Cause(kind="inherited", share=1, summary="", columns=columns)]

    def tree(nodes):
        return {f"{node.feature.name}: {node.role}": tree(node.heirs) for node in nodes}

    tops, left_out = fault_cards(result)[0].lineage()
    assert (tree(tops), left_out) == (
        {"a: root": {"e: inherited, also from b": {"c: inherited": {}}}, "b: same cause": {"d: inherited": {}}},
        0,
    )
    assert fault_cards(grouped(wide(30, 30), 30))[0].lineage()[1] == 24


def test_a_fault_shows_no_example_of_its_roots_other_fault():
    result = grouped(result_of([skewed("a")]), 1)
    scaled = Example(key={"id": 1}, offline=2, serving=200)
    result.features[0].causes = [
        Cause(kind="default", share=0.6, summary="", examples=[Example(key={"id": 2}, offline=2, serving=0)]),
        Cause(kind="scale", share=0.4, summary="", examples=[scaled]),
    ]
    assert fault_cards(result)[0].examples == [scaled]


def test_with_no_group_the_verdict_says_so():
    assert "No features fail together" in render_html(grouped(wide(3, 3), 1, 1, 1))


@pytest.mark.parametrize(
    ("statuses", "since"),
    [(["pass", "pass"], "After 2026-02-28"), (["pass", None], "After 2026-02-27"), ([None, None], "No onset found")],
)
def test_with_no_onset_the_last_night_that_passed_is_given(statuses, since):
    days = [Day(date=dt.date(2026, 2, 27) + dt.timedelta(days), status="pass") for days in range(3)]
    history = History(days=days, trends={"a": Trend(statuses=[*statuses, "fail"], rates=[0, 0, 0.5])})
    result = grouped(result_of([skewed("a").model_copy(update={"onset": None})], history=history), 1)
    assert f"Since {since}" in words(render_html(result).partition('id="findings"')[0])


def test_accepted_skew_takes_one_line_and_keeps_its_sections():
    known = [skewed(name).model_copy(update={"status": "pass", "breaches": []}) for name in "abc"]
    findings = [
        Finding(id=f"feature/{names[0]}", status="pass", features=list(names), summary="It is late", accepted=True)
        for names in ("ab", "bc")
    ]
    page = render_html(result_of([*known, clean("d")], "pass", findings))
    before, line, after = page.partition("<summary>Accepted and within its limits: 2 faults in 3 features</summary>")
    assert (before.count("It is late"), bool(line), after.count("It is late")) == (0, True, 2)
    assert (page.count('class="card fault"'), page.count('class="card feature"')) == (0, 3)


def test_a_result_stored_without_faults_gets_one_for_each_finding():
    result = skewcheck.load(ROOT / "tests/nightly/fixtures/v1/result.json")
    assert not result.faults
    roots = [finding.features[0] for finding in result.findings if finding.kind == "feature"]
    assert re.findall('class="card fault" id="fault-(.*?)"', result.to_html()) == roots != []
