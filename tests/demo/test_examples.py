"""The example rules and the examples on flights do what their comments say."""

import json
import re
import shlex
import shutil
import subprocess
import sys

import pytest

import skewcheck
from tests.demo.test_demo import BUGS
from tests.support import ROOT, cli


@pytest.mark.parametrize("name", ["minimal", "keyless", "recompute", "ranker", "gate"])
def test_the_command_in_each_example_finds_the_demos_bugs(demo_folder, name):
    shutil.copytree(demo_folder, demo_folder.name)
    shutil.copytree(ROOT / "rules", "rules")
    command = re.search(r"skewcheck demo && skewcheck (.*)", (ROOT / f"rules/{name}.yaml").read_text("utf-8"))[1]
    ran = cli(*shlex.split(command), "--json")
    assert ran.status == 1
    failing = {feature["name"] for feature in ran.json["features"] if feature["status"] == "fail"}
    assert failing == BUGS


@pytest.mark.slow
def test_flights(monkeypatch):
    # LightGBM's threads spin while they wait, which is slow on a busy machine.
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    shutil.copytree(ROOT / "examples/flights", "flights", ignore=shutil.ignore_patterns("data", "reports"))
    ran = subprocess.run([sys.executable, "flights/run.py", "--json"], capture_output=True, text=True)
    assert ran.returncode == 1, ran.stderr
    result = json.loads(ran.stdout)
    skewed = {feature["name"]: feature for feature in result["features"] if feature["status"] != "pass"}
    assert {name: feature["causes"][0]["kind"] for name, feature in skewed.items()} == {
        "airport_delay_2h": "stale",
        "departure_hour": "timezone",
        "temperature": "transform",
        "seats": "default",
    }
    assert skewed["airport_delay_2h"]["causes"][0]["lag_seconds"] == pytest.approx(4 * 3600, abs=60)
    assert [found["where"] for found in skewed["temperature"]["slices"]] == [{"origin": "LGA"}]
    effects = [feature["impact"]["effect"] for feature in skewed.values()]
    assert sum(effects) == pytest.approx(result["impact"]["metrics"]["auc"]["gap"])
    gain = max(finding["fix_gain"] or 0 for finding in result["findings"])
    assert f"A fix raises AUC by {gain:.2g}" in ran.stderr


@pytest.mark.server
def test_from_no_log_to_a_proven_fix(own_cache):
    shutil.copytree(ROOT / "examples/platform", "example", ignore=shutil.ignore_patterns("data"))
    ran = subprocess.run([sys.executable, "example/run.py"], capture_output=True, text=True)
    assert ran.returncode == 0, ran.stdout + ran.stderr
    before, after = skewcheck.load("example/data/before"), skewcheck.load("example/data/after")
    faults = {fault.kinds[0]: fault for fault in before.faults}
    assert {kind: sorted(fault.features) for kind, fault in faults.items()} == {
        "stale": ["late_share_3h", "mean_delay_3h"],
        "timezone": ["departure_hour"],
    }
    assert faults["stale"].table == "recent_delays"
    assert before.feature("mean_delay_3h").causes[0].lag_seconds == pytest.approx(8 * 3600, abs=3600)
    assert faults["stale"].impact.effect > 0.05
    assert (after.status, after.replay.requests, len(after.features)) == ("pass", before.join.serving.rows, 7)
    page = (ROOT / "examples/platform/README.md").read_text("utf-8")
    assert (ROOT / "examples/platform/rules.yaml").read_text("utf-8") in page
    for verdict in re.findall(r"^(?:FAIL|PASS) +[^(\n]+", page, re.M):
        assert verdict in ran.stdout
