"""`skewcheck check` as scripts see it."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

from skewcheck.pipeline import skew
from tests.support import cli, write

PLAIN = "select i id, i x from range(1000) t(i)"
OUTPUTS = ["report.html", "result.json", "slack.json"]


def check(serving, offline=PLAIN, *flags, rules=None):
    if rules:
        Path("rules.yaml").write_text(rules)
    sides = ["--serving", write(serving, "s.parquet"), "--offline", write(offline, "o.parquet")]
    key = [] if "--key" in flags else ["--key", "id"]
    return cli("check", *["rules.yaml"] * bool(rules), *sides, *key, "--out", "out", *flags)


def stored():
    def refuse(word):
        raise ValueError(f"{word} is not JSON")

    return json.loads(Path("out/result.json").read_text(), parse_constant=refuse)


def every_output(ran):
    return ran.said + "".join(
        path.read_bytes().decode(errors="ignore") for path in Path().glob("[or]*/**/*") if path.is_file()
    )


@pytest.mark.parametrize(
    ("serving", "status", "exit_status"),
    [
        (PLAIN, "pass", 0),
        ("select i id, if(i = 7, 'inf', i::double) x from range(1000) t(i)", "warn", 0),
        ("select i id, -i x from range(1000) t(i)", "fail", 1),
        ("select -1 - i id, i x from range(1000) t(i)", "error", 2),
        (PLAIN + " limit 0", "error", 2),
    ],
)
def test_all_outputs_agree(serving, status, exit_status):
    ran = check(serving, PLAIN, "--json")
    assert (ran.status, ran.json["status"], ran.json) == (exit_status, status, stored())
    assert ran.stderr.lower().startswith(status)
    assert sorted(path.name for path in Path("out").iterdir()) == OUTPUTS


def test_a_repeated_flag_adds_to_its_list():
    rows = "select i // 10 request, i % 10 item, i x, i + {0} a, i + {0} b, i + {0} c from range(1000) t(i)"
    flags = ["--key", "request", "--key", "item", "--ignore", "a,b", "--ignore", "c"]
    assert check(rows.format(0), rows.format(1), *flags).status == 0
    assert [(feature["name"], feature["compared"]) for feature in stored()["features"]] == [("x", 1000)]
    cli("init", "--serving", "s.parquet", "--offline", "o.parquet", "--key", "request", "--key", "item")
    assert "key: [request, item]" in Path("rules.yaml").read_text()


def test_outputs_go_under_the_name_and_date():
    cli(
        "check", "--serving", write(PLAIN, "s.parquet"), "--offline", "s.parquet", "--key", "id", "--date", "2026-03-01"
    )
    assert Path("reports/adhoc/2026-03-01/result.json").exists()


def test_a_failed_run_leaves_no_older_result_looking_current():
    assert check(PLAIN).status == 0
    ran = check(PLAIN, rules="kye: id")
    assert (ran.status, stored()["status"]) == (2, "error")
    assert "rules.yaml, line 1" in ran.said


def test_a_crash_is_an_error_that_quotes_nothing(monkeypatch):
    def crash(*_):
        raise ValueError("a secret cell")

    monkeypatch.setattr(skew, "diagnose", crash)
    ran = check(PLAIN)
    assert (ran.status, stored()["status"]) == (2, "error")
    assert "secret cell" not in every_output(ran)


PEOPLE = (
    "select 'person-' || i id, 'mail-' || i || '{}' email, 73190001 + i * {} salary, 'town-' || i % 3 town, "
    "'memo-' || i || '{}' note from range({}) t(i)"
)


@pytest.mark.parametrize("flags", [[], ["--key", ""], ["--segments", "town"], ["--key", "town"]])
def test_sensitive_values_are_in_no_output(flags):
    rules = (
        "features: {id: {sensitive: true}, 'e*': {sensitive: true}, salary: {sensitive: true}, town: {sensitive: true}}"
    )
    serving = PEOPLE.format("x", "if(i % 3 = 0, 2, 1)", "' || if(i % 3 = 0, 'y', '') || '", 600)
    said = every_output(check(serving, PEOPLE.format("", 1, "", 900), *flags, rules=rules))
    assert [text for text in ("person-", "mail-", "town-", "7319", "73,19", "7.319") if text in said] == []
    assert flags or "memo-" in said


def test_examples_can_be_turned_off_and_never_reach_the_terminal():
    sides = PEOPLE.format("x", 1, "y", 600), PEOPLE.format("", 1, "", 600)
    ran = check(*sides)
    assert "mail-" in every_output(ran)
    assert "mail-" not in ran.said
    said = every_output(check(*sides, rules="examples: 0"))
    assert [text for text in ("person-", "mail-", "memo-") if text in said] == []


def imported_by(*arguments):
    done = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", "skewcheck", *arguments], capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr[-500:]
    return {line.rpartition("|")[2].strip().partition(".")[0] for line in done.stderr.splitlines()}


@pytest.mark.slow
def test_a_run_imports_only_what_it_needs():
    assert not imported_by("--help") & {"duckdb", "polars", "numpy", "pydantic"}
    serving, offline = write(PLAIN, "s.parquet"), write(PLAIN, "o.parquet")
    modules = imported_by("check", "--serving", serving, "--offline", offline, "--key", "id")
    assert "duckdb" in modules
    assert not modules & {"scipy", "pandas", "pyarrow", "evidently", "pyspark", "slack_sdk"}


@pytest.mark.slow
def test_the_machines_zone_does_not_count(monkeypatch):
    monkeypatch.setenv("TZ", "Asia/Tokyo")
    serving, offline = (
        write("from x([timestamptz '2026-03-01 13:00:00+01'])", "s.parquet"),
        write("from x([timestamp '2026-03-01 12:00'])", "o.parquet"),
    )
    done = subprocess.run(
        [
            sys.executable,
            "-m",
            "skewcheck",
            "check",
            "--serving",
            serving,
            "--offline",
            offline,
            "--key",
            "id",
            "--json",
        ],
        capture_output=True,
    )
    assert (done.returncode, json.loads(done.stdout)["status"]) == (0, "pass")


def test_findings_that_the_summary_leaves_out_are_counted_and_can_be_shown():
    for side, wrong in (("serving", "id % 12 = {n}"), ("offline", "false")):
        columns = [f"if({wrong.format(n=n)}, -1 - id, id * {n + 2} % 97) as f{n}" for n in range(12)]
        write(f"select id, {', '.join(columns)} from range(600) t(id)", f"{side}.parquet")
    command = ["check", "--serving", "serving.parquet", "--offline", "offline.parquet", "--key", "id", "--out", "run"]
    short, full, again = cli(*command), cli(*command, "--all"), cli("report", "run", "--text")
    found = len(cli(*command, "--json").json["findings"])
    assert [ran.stdout.count("\nfail ") for ran in (short, full, again)] == [8, found, found]
    assert f"And {found - 8} more findings" in short.said and "more finding" not in full.said
