"""What the page holds, how large it gets, and rendering it again."""

import base64
import datetime as dt
import gzip
import re
import shutil

import pytest

import skewcheck
from skewcheck.report.charts import waterfall
from skewcheck.report.html import render_html
from skewcheck.report.markdown import render_markdown
from skewcheck.report.terminal import summary_text
from skewcheck.result.finding import Finding
from skewcheck.result.history import Day, History, Incident, Muted, Trend
from skewcheck.result.impact import Impact, MetricGap, Step
from skewcheck.result.model import FailingTogether
from tests.report.results import clean, grouped, result_of, skewed, wide, words
from tests.support import ROOT, check_sql, cli, write


def sections(page):
    packed = re.search('data-packed="(.*?)"', page)
    unpacked = gzip.decompress(base64.b64decode(packed[1])).decode() if packed else ""
    return (page + unpacked).count('<details class="card feature"')


def test_a_hundred_skewed_features_all_get_sections_within_a_megabyte():
    page = render_html(wide(100, 100))
    assert len(page.encode()) < 1_000_000
    assert sections(page) == 100


@pytest.mark.parametrize("features", [100, pytest.param(1000, marks=pytest.mark.slow)])
def test_the_size_holds_with_long_values_and_says_what_is_left_out(features):
    result = wide(features, features, longest_value=200)
    trend = Trend(statuses=["fail"] * 30, rates=[day / 30 for day in range(30)])
    days = [Day(date=result.run.date, status="fail")] * 30
    result.history = History(days=days, trends={feature.name: trend for feature in result.features})
    page = render_html(result)
    assert len(page.encode()) < 1_000_000
    left_out = re.search(r"the last ([\d,]+) flagged", page)
    assert sections(page) + (int(left_out[1].replace(",", "")) if left_out else 0) == features
    assert page.count('<tr class="fail"') == features


@pytest.mark.slow
@pytest.mark.parametrize(("failing", "groups"), [(100, [34, 33, 33]), (1000, [1000]), (1000, [2] * 500)])
def test_a_thousand_features_fit_with_their_groups_and_charts(failing, groups):
    assert len(render_html(grouped(wide(1000, failing), *groups)).encode()) < 1_000_000


def test_a_feature_section_has_every_part():
    said = words(render_html(result_of([skewed("price")])))
    for part in (
        "Serving is 100 times offline. 100% of the mismatches. Check the unit.",
        "60% of rows where platform is ios, against 1% elsewhere",
        "2026-03-01 14:05 UTC",
        "onset 14:05",
        "100% at 3 hours",
        *("Distributions", "Offline against serving", "Slices", "Lag curve", "Example rows", "select count(*)"),
    ):
        assert part in said


def test_keys_of_the_rules_in_advice_are_code():
    result = result_of(findings=[Finding(id="join/x", status="fail", summary="Late", advice="Set `max_lag` <b>.")])
    assert "Set <code>max_lag</code> &lt;b&gt;." in render_html(result)
    assert r"Set `max_lag` \<b\>." in render_markdown(result)


def test_categories_get_a_table_of_pairs():
    page = check_sql("from x(['A', 'A', 'b ', null])", "from x(['a', 'a', 'b', 'missing'])").to_html()
    for pair in ('"a" "A" 2', '"missing" missing 1', '"b" "b " 1'):
        assert pair in words(page)


@pytest.mark.parametrize(
    ("serving", "offline"),
    [
        ("[5.0, 5.0, 5.0]", "[7.0, 7.0, 7.0]"),
        ("[null, null, null]::double[]", "[1.0, 2.0, 3.0]"),
        ("[1, 2, 3]", "[null, null, null]::int[]"),
        ("['inf', '-inf', 1.7e308]::double[]", "[1e-300, 0, -1.7e308]::double[]"),
        ("[9223372036854775807, 1, 2]", "[9223372036854775806, 1, 2]"),
        ("['9999-12-31', '0001-01-02', '2026-01-01']::timestamp[]", "['2026-01-01', null, '2026-01-01']::timestamp[]"),
        ("[[1, 2], [], null]", "[[2, 1], [3], []]"),
        ("[true, true, true]", "[false, true, null]"),
    ],
)
def test_awkward_columns_draw_inside_their_charts(serving, offline):
    page = check_sql(f"from x({serving})", f"from x({offline})").to_html()
    assert sections(page) == 1
    drawn = " ".join(re.findall(r' (?:d|x|y|style)="(.*?)"', page))
    assert not re.search("nan|inf", drawn)
    assert max(map(float, re.findall(r"\d+(?:\.\d+)?", drawn))) <= 340


def test_every_row_of_the_join_is_shown():
    serving = "select * from (values (1, 1), (1, 1), (2, 1), (2, 9), (3, 1), (null, 1), (5, 1), (6, 1)) t(id, x)"
    said = words(check_sql(serving, "from x([1, 1, 1, 1])").to_html())
    counts = re.findall(r"(?:Matched|Unmatched|Repeated|Ambiguous|Null key) \(.*?\) (\d+)", said)
    assert list(map(int, counts)) == [2, 2, 1, 2, 1, 2, 1, 0, 1, 0]


def test_sensitive_values_are_in_no_output(capsys):
    rows = "select 'key-' || (555000 + i) id, {} salary, '{}-' || i % 3 email, i + {} age from range(400) t(i)"
    result = check_sql(
        rows.format("777000 + i", "zebra", "i % 2"),
        rows.format("888000 + i", "okapi", 0),
        features={name: {"sensitive": True} for name in ("id", "salary", "email")},
    )
    for feature in result.features:
        result.explain(feature.name)
    page = result.to_html()
    frames = [str(frame.to_dicts()) for frame in (result.features_frame(), result.findings_frame())]
    for output in (words(page), result.to_markdown(), str(result), capsys.readouterr().out, *frames):
        assert not re.search(r"zebra|okapi|key-\d|(777|888|111),?\d{3}\b|(777|888)k", output)
    for name in ("salary", "email"):
        section = re.search(f'id="feature-{name}".*?</details>', page, flags=re.S)[0]
        assert "is sensitive" in section
        assert not re.search("Distributions|Offline against serving|Commonest|Example rows", section)
        assert "<svg" not in re.search(f'<th scope="row"><a href="#feature-{name}">.*', page)[0]


def test_a_keyless_run_does_not_claim_rows_were_compared():
    said = words(check_sql(*["select i % 7 x from range(500) t(i)"] * 2, key=None).to_html())
    assert "No distribution shift in 1 feature" in said
    assert "rows are not paired" in said
    assert "Differs" not in said


def test_a_keyless_run_names_the_value_and_gives_advice():
    rows = "select case when i % 3 < {} then -1 else i * 37 % 1009 end x from range(3000) t(i)"
    said = words(check_sql(rows.format(1), rows.format(0), key=None).to_html())
    assert "Why It is -1 on 33% of serving rows and 0% of offline rows" in said
    assert "has one value" not in said
    assert "Look for a default" in said


def test_history_mutes_and_shared_rows_are_shown():
    day, earlier = dt.date(2026, 3, 1), dt.date(2026, 2, 26)
    history = History(
        incidents=[
            Incident(id="feature/a", title="a", feature="a", state="ongoing", status="fail", opened=earlier),
            Incident(id="feature/c", title="c", feature="c", state="resolved", status="fail", opened=earlier),
        ],
        mutes=[Muted(feature="a", reason="fix is in review", until=dt.date(2026, 3, 9))],
        retired=["old_score"],
        days=[Day(date=earlier, status="fail"), Day(date=day, status="fail")],
        trends={"a": Trend(statuses=[None, "fail"], rates=[None, 0.2])},
        undelivered=["Slack answered 500."],
    )
    together = [FailingTogether(features=["a", "b"], overlap=0.93)]
    result = result_of([skewed("a"), skewed("b"), clean("c")], history=history, together=together)
    page = render_html(result)
    for output in (words(page), summary_text(result), render_markdown(result)):
        assert "Open since 2026-02-26. Muted: a until 2026-03-09 (fix is in review)." in output
        assert "Resolved: c." in output
        assert "No longer checked: old_score." in output
    assert "Slack answered 500." in page
    assert "Mismatches in 1 of the last 2 runs" in page
    assert "2 features 93% of their wrong rows are in common. a , b" in words(page)
    assert "Differs, last 2 runs Feb 26 Mar 01" in words(page)
    assert "up to 20%" in page
    assert "Mismatches in the last 2 runs" in page


def test_many_features_never_crowd_out_the_join():
    result = wide(60, 60)
    result.findings.append(Finding(id="join/ambiguous", status="warn", summary="The key is not unique."))
    for output in (render_html(result).partition("more findings")[0], summary_text(result), render_markdown(result)):
        assert "The key is not unique." in output


def test_a_long_waterfall_folds_its_smallest_bars_and_still_adds_up():
    steps = [Step(kind="feature", name=f"f{i}", features=[f"f{i}"], effect=0.01 * i) for i in range(14, 0, -1)]
    gap = MetricGap(title="MAE", higher_is_better=False, offline=2, replay=3.05, gap=1.05)
    impact = Impact(
        task="regression", metric="mae", metric_title="MAE", higher_is_better=False, metrics={"mae": gap}, steps=steps
    )
    fall = waterfall(impact)
    assert (fall.bars[-1].step.name, fall.bars[-1].step.effect) == ("5 other features", pytest.approx(0.15))
    assert fall.bars[-1].end == fall.replay
    assert {bar.kind for bar in fall.bars} == {"worse"}


def test_a_date_whose_labels_matured_gets_its_own_waterfall(demo):
    earlier = demo.impact.model_copy(update={"date": "2026-02-22"})
    waiting = {
        "summary": "0 evaluated.",
        "evaluated": 0,
        "metrics": {},
        "steps": [],
        "segments": [],
        "matured": earlier,
    }
    demo.impact = demo.impact.model_copy(update=waiting)
    demo.findings = []
    today, _, then = demo.to_html().partition("What it cost on 2026-02-22")
    assert "Cost on 2026-02-22 −0.0" in words(today)
    assert (today.count('class="waterfall"'), then.count('class="waterfall"')) == (0, 1)
    for summary in (str(demo), demo.to_markdown()):
        assert "The labels of 2026-02-22 are now complete. MRR falls" in summary


@pytest.mark.parametrize(
    ("task", "label", "shown"),
    [("classification", "y", "Decisions by segment"), ("regression", "y", "RMSE"), ("ranking", None, "0 evaluated")],
)
def test_each_task_shows_its_figures(task, label, shown):
    rows = (
        "select i id, i // 4 request, i % 2 y, 'c' || i % 3 country, i % 10 / 10 * {} x, x score from range(600) t(i)"
    )
    impact = {"task": task, "label": label, "score": "score", "group": "request"}
    result = check_sql(rows.format(0.5), rows.format(1), segments=["country"], impact=impact)
    assert shown in words(result.to_html())


def test_the_report_is_rendered_again_from_the_result_alone(demo_folder, tmp_path):
    run = demo_folder / "reports/shop/2026-03-01"
    shutil.copy(run / "result.json", tmp_path)
    assert cli("report", "result.json").status == 0
    assert (tmp_path / "report.html").read_bytes() == (run / "report.html").read_bytes()

    assert cli("report", ".", "--feature", "rating", "--out", "one.html").status == 0
    assert re.search('card feature" id="(.*?)"', (tmp_path / "one.html").read_text("utf-8"))[1] == "feature-rating"

    assert cli("report", ".", "--out", "summary.md").status == 0
    markdown = skewcheck.load(run).to_markdown()
    assert cli("report", ".", "--markdown").stdout == (tmp_path / "summary.md").read_text("utf-8") == markdown


def test_a_gate_is_rendered_again_as_a_gate(demo_folder, tmp_path):
    models = ["--candidate", demo_folder / "models/candidate.py", "--active", demo_folder / "models/active.py"]
    assert cli("gate", demo_folder / "rules.yaml", *models, "--out", "gate").status in (0, 1)
    assert cli("report", "gate", "--out", "again.html").status == 0
    assert (tmp_path / "again.html").read_bytes() == (tmp_path / "gate/report.html").read_bytes()
    assert "holds a gate's decision" in cli("report", "gate", "--markdown").stderr


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["nowhere"], "Could not read"),
        (["."], "Give one run's folder"),
        (["run/slack.json"], "is not a result.json"),
        (["run", "--out", "run/result.json"], "ends in .html or .md"),
        (["run", "--markdown", "--out", "run/report.html"], "ends in .md"),
        (["run", "--feature", "xx"], "There is no feature xx"),
    ],
)
def test_bad_arguments_get_a_message_and_lose_nothing(arguments, message, tmp_path):
    side = write("from x([1])", "side.parquet")
    cli("check", "--serving", side, "--offline", side, "--key", "id", "--out", "run")
    before = {file: file.read_bytes() for file in (tmp_path / "run").iterdir()}
    ran = cli("report", *arguments)
    assert (ran.status, message in ran.stderr) == (2, True)
    assert before == {file: file.read_bytes() for file in (tmp_path / "run").iterdir()}


def test_the_sample_report_names_no_absolute_path():
    said = words((ROOT / "reports/sample/report.html").read_text("utf-8"))
    assert "skewcheck-demo/logs/2026-03-01.parquet" in said
    assert not re.search(r"""[\s'"]/\w+/""", said)
