"""The terminal's and the Markdown summaries."""

import io
import re
from pathlib import Path

import duckdb
import pytest
from markdown_it import MarkdownIt

from skewcheck.report.markdown import render_markdown
from skewcheck.report.sentences import headline
from skewcheck.report.terminal import print_feature, print_summary, summary_text
from skewcheck.result.feature import FeatureResult, Uncompared
from skewcheck.result.finding import Finding
from tests.report.results import MARKUP, clean, result_of, skewed, wide
from tests.support import check_sql, cli, write


class Terminal(io.StringIO):
    def isatty(self):
        return True


def on_terminal(monkeypatch, result, columns, **environment):
    for name, value in {"COLUMNS": str(columns), "TERM": "xterm", "NO_COLOR": "", **environment}.items():
        monkeypatch.setenv(name, value)
    monkeypatch.setattr("sys.stdout", screen := Terminal())
    print_summary(result, Path("reports/a rather long name/2026-03-01"))
    return screen.getvalue()


def test_verdict_then_join_then_features_then_cost_then_report(demo, capsys):
    print_summary(demo, Path("out"))
    said = capsys.readouterr().out
    assert said.startswith("FAIL    6 of 15 features are skewed, by 4 faults (shop, 2026-03-01)\n")
    order = ["rows matched", "fail    price", "9 other features pass", "MRR falls from", "Report  out/report.html"]
    assert sorted(order, key=said.index) == order
    assert "rating" not in said
    assert "\x1b" not in said


@pytest.mark.parametrize(
    ("statuses", "others", "verdict", "words"),
    [
        (["pass"], [], "pass", "No skew in 1 feature"),
        (["fail", "warn", "pass"], [], "fail", "1 of 3 features is skewed"),
        (["warn", "warn"], [], "warn", "2 of 2 features have warnings"),
        (["pass", "pass"], ["join/coverage/serving"], "fail", "The join fails; no skew in 2 features"),
        (["warn"], ["health/volume", "impact/gap"], "fail", "Serving health and the metric gap fail; 1 of 1 feature"),
        (["pass"], ["join/ambiguous"], "warn", "The join needs a look; no skew in 1 feature"),
        (["pass"], ["evidently/export"], "warn", "The Evidently export needs a look"),
        (["pass"], ["run/error"], "error", "The check could not decide"),
    ],
)
def test_the_headline_never_reads_better_than_the_verdict(statuses, others, verdict, words):
    features = [clean(f"f{index}").model_copy(update={"status": status}) for index, status in enumerate(statuses)]
    findings = [Finding(id=other, status=verdict, summary="") for other in others]
    assert headline(result_of(features, verdict, findings)).startswith(words)


def test_summaries_quote_no_key_or_value():
    rows = "select 'key-' || i id, '{}' || i x from range({}) t(i)"
    result = check_sql(rows.format("zebra", 50), rows.format("okapi", 100))
    assert "zebra" in result.to_html()
    for summary in (str(result), result.to_markdown()):
        assert "--expect serving" in summary
        assert not re.search(r"zebra|okapi|key-\d", summary)


def test_flags_and_the_path_survive_wrapping(monkeypatch):
    result = check_sql("from x([1])", "select *, 1 as not_served from x([1, 2, 3])")
    for columns in range(40, 100):
        *lines, path = on_terminal(monkeypatch, result, columns, NO_COLOR="1").splitlines()
        assert max(map(len, lines)) <= columns
        assert all(any(flag in line for line in lines) for flag in ("--expect serving", "--ignore not_served"))
        assert path.endswith("reports/a rather long name/2026-03-01/report.html")


def test_advice_for_an_absent_feature_is_shown_behind_many_others():
    result = wide(30, 30)
    advice = "If it is not a feature, pass --ignore extra."
    result.findings.append(Finding(id="feature/extra", status="fail", features=["extra"], summary="", advice=advice))
    result.features.append(FeatureResult(name="extra", status="fail", uncompared=Uncompared(kind="not_in_serving")))
    said = summary_text(result)
    assert "And 23 more findings: member_feature_8_last_30_days" in said
    assert advice in said
    assert len(said.splitlines()) < 20


def test_data_cannot_steer_a_terminal_or_forge_a_line(marked_up, monkeypatch, capsys):
    for feature in marked_up.features:
        print_feature(marked_up, feature.name)
    explained = capsys.readouterr().out
    coloured = on_terminal(monkeypatch, marked_up, 120)
    assert coloured.startswith("\x1b[1;31mFAIL\x1b[0m")
    summary = re.sub(r"\x1b\[(0|1|2|1;3\d)m", "", coloured)
    assert "\nFAIL forged" not in summary
    for said in (summary, explained):
        assert said.replace("\n", "").isprintable()
        assert r"\x1b[31mred" in said


def test_a_terminal_that_only_has_ascii_still_gets_the_summary(monkeypatch):
    monkeypatch.setattr("sys.stdout", stream := io.TextIOWrapper(io.BytesIO(), encoding="ascii"))
    print_summary(result_of([skewed("prix_é")]), None)
    stream.seek(0)
    assert r"prix_\xe9" in stream.read()


def test_sampling_is_stated_everywhere():
    result = check_sql(*["select i id, i x from range(2000) t(i)"] * 2, sample=0.25)
    for output in (str(result), result.to_markdown(), result.to_html().partition("</section>")[0]):
        assert "Only a sample of 25% was checked" in output


def test_an_error_is_one_message_and_never_a_pass(tmp_path):
    sides = write("from x([1])", "s.parquet"), write("select 7 id, 1 x", "o.parquet")
    ran = cli("check", "--serving", sides[0], "--offline", sides[1], "--key", "id", "--out", "run")
    assert (ran.stdout, ran.stderr.count("ERROR")) == ("", 1)
    assert ran.stderr.startswith("ERROR   No row matched")
    assert "could not decide" in (tmp_path / "run/report.html").read_text("utf-8")
    assert "No skew" not in cli("report", "run", "--markdown").stdout


def test_one_feature_in_depth(capsys):
    print_feature(result_of([feature := skewed("price")]), "price")
    said = " ".join(capsys.readouterr().out.split())
    for part in (
        "Serving is 100 times offline (100% of the mismatches). Check the unit.",
        "where platform is ios",
        "Since 2026-03-01 14:05 UTC",
        "3 hours 100%",
        "The median error is 1, the largest 9",
        f'"{feature.wrong_values[0].value}" {feature.wrong_values[0].count}',
        f'{feature.examples[0].key["id"]} "{feature.examples[0].offline}" "{feature.examples[0].serving}"',
    ):
        assert part in said


def test_a_long_sql_set_up_is_left_to_the_report(demo, capsys):
    demo.explain("price")
    said = capsys.readouterr().out
    assert demo.feature("price").sql in said and "run.sql" in said and "temporary view" not in said


def test_sql_copied_from_a_narrow_terminal_runs(monkeypatch):
    result = check_sql("from x([1.5, 9, 9])", "from x([1.5, 2, 3])")
    monkeypatch.setenv("COLUMNS", "40")
    monkeypatch.setenv("NO_COLOR", "1")
    monkeypatch.setattr("sys.stdout", screen := Terminal())
    print_feature(result, "x")
    assert duckdb.connect().execute(screen.getvalue().partition("counts the mismatches:")[2]).fetchall() == [(2,)]


def test_markdown_keeps_names_as_text():
    names = [*MARKUP[:4], "__init__", "a|b", "https://example.com/x", "#12", "`@here`", "a\\@b|c", "1. x", "~~y~~"]
    result = result_of([skewed(name) for name in names])
    result.name = "# name"
    tokens = MarkdownIt("commonmark").enable(["table", "strikethrough"]).parse(render_markdown(result))
    inline = [token.children for token in tokens if token.type == "inline"]
    assert {token.tag for token in tokens} <= {"", "h3", "p", "ul", "li", "table", "thead", "tbody", "tr", "th", "td"}
    assert {child.type for children in inline for child in children} <= {
        "text",
        "code_inline",
        "strong_open",
        "strong_close",
    }
    assert set(names) <= {"".join(child.content for child in children) for children in inline}
    outside_code = "".join(child.content for children in inline for child in children if child.type == "text")
    assert not re.search(r"@|://|#\d", outside_code)


@pytest.mark.parametrize("sensitive", [False, True])
def test_a_default_and_the_rate_while_it_lasted_are_shown(capsys, sensitive):
    side = """select i id, to_timestamp(1772323200 + i * 20) ts, if(i % 2 = 0, 'ios', 'web') os,
        if({} and i >= 2000 and i % 2 = 0, -777, hash(i) % 500 / 7) x from range(4000) t(i)"""
    rules = {"time": "ts", "segments": "os", "features": {"x": {"sensitive": sensitive}}}
    result = check_sql(side.format("true"), side.format("false"), **rules)
    result.explain("x")
    for text in (capsys.readouterr().out, result.to_html()):
        assert "100% there while the skew lasted" in text
        assert ("The value is -777" in text) != sensitive
