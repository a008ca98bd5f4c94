"""The shell of the recipes in examples/scheduling, run as cron and GitHub Actions would run it."""

import datetime as dt
import os
import subprocess
import sys
from pathlib import Path

import pytest
import yaml

from tests.nightly.nights import day, write_day, write_rules
from tests.support import ROOT, need_program

RECIPES = ROOT / "examples/scheduling"


@pytest.fixture
def project():
    """A folder whose price is skewed, whichever side of midnight the test runs on."""
    yesterday = (dt.datetime.now(dt.UTC).date() - day(1)).days
    for n in (yesterday, yesterday + 1):
        write_day(n, price=0.2)
    sides = {side: f"../{side}/{{date}}.parquet" for side in ("serving", "offline")}
    write_rules(reports="../reports", **sides)
    Path("rules").mkdir()
    Path("rules.yaml").rename("rules/ranker.yaml")
    Path(".venv").mkdir()
    Path(".venv/bin").symlink_to(Path(sys.executable).parent)


@pytest.mark.slow
def test_the_cron_line(project, receiver):
    line = (RECIPES / "crontab").read_text("utf-8").split(maxsplit=5)[5]
    Path("ranker").symlink_to(".")
    Path("alerts.env").write_text(f"SLACK_WEBHOOK_URL={os.environ['SLACK_WEBHOOK_URL']}\n")
    bare = {"HOME": str(Path.cwd()), "PATH": "/usr/bin:/bin"}
    ran = subprocess.run([need_program("sh"), "-c", line], env=bare, cwd="/", capture_output=True, text=True)
    assert "%" not in line and ran.stdout + ran.stderr == ""
    assert len(receiver.take()) == 1 and Path("reports/ranker/index.html").exists()


@pytest.mark.slow
def test_the_actions_step_is_red_until_the_alert_arrives(project, receiver):
    workflow = yaml.safe_load((RECIPES / "github-actions.yml").read_text("utf-8"))
    [script] = [step["run"] for step in workflow["jobs"]["check"]["steps"] if step.get("name") == "Check"]
    env = os.environ | {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}
    receiver.script = [(404, "no_service", {})]
    runs = [subprocess.run([need_program("bash"), "-e", "-c", script], env=env, capture_output=True) for _ in range(2)]
    assert [ran.returncode for ran in runs] == [1, 0] and len(receiver.take()) == 1
