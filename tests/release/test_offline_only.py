"""A decision with no serving log."""

import json
from pathlib import Path

import pytest

import skewcheck
from tests.release.logs import RANKING, gate, lists, model, reasons, write_release
from tests.support import cli

FOLDER = Path("reports/ranker/gate/2026-03-03")


def rewrite(old, new):
    Path("rules.yaml").write_text(Path("rules.yaml").read_text().replace(old, new))


@pytest.mark.parametrize("serving", ["serving: typo.parquet\n", ""])
@pytest.mark.parametrize(("more", "flags"), [("  offline_only: true\n", []), ("", ["--offline-only"])])
def test_every_output_says_so_and_none_says_that_features_match(tmp_path, serving, more, flags):
    write_release(tmp_path, more=more + "variant: arm\nfallback: arm is null\n")
    rewrite("serving: log.parquet\n", serving)
    ran = cli("gate", "rules.yaml", *flags)
    stored = json.loads((FOLDER / "result.json").read_bytes())
    assert (ran.status, stored["features"], stored["join"], stored["gate"]["serving"]) == (0, [], None, None)
    for output in (ran.said, *((FOLDER / n).read_text("utf-8") for n in ("result.json", "slack.json", "report.html"))):
        assert "On offline data alone, the candidate beats" in output
        assert "serving features" not in output


@pytest.mark.parametrize("serving", ["serving: typo.parquet\n", "serving: ''\n", "serving: o.parquet\n", ""])
def test_a_missing_log_decides_nothing_unless_that_is_asked(tmp_path, serving):
    write_release(tmp_path)
    rewrite("serving: log.parquet\n", serving)
    assert cli("gate", "rules.yaml").status == 2


def test_a_check_still_refuses_to_compare_a_file_with_itself(tmp_path):
    write_release(tmp_path, more="  offline_only: true\n")
    assert "compared with themselves" in cli("check", "rules.yaml", "--serving", "o.parquet").said


def test_the_figures_are_the_offline_ones():
    rows, keys = lists(), {"key": ["request", "item"], "impact": RANKING}
    result = skewcheck.gate(candidate=model("noise"), active=model("weak"), offline=rows, offline_only=True, **keys)
    assert (result.gate.decision, result.gate.offline) == ("no", gate(rows, "noise").gate.offline)
    assert list(reasons(result, "warn")) == ["gate/offline-only"]
