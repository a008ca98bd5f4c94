"""Ways in which a candidate could pass with nothing shown, or with skew in what it reads."""

from pathlib import Path

import numpy as np
import polars as pl
import pytest
from sklearn.metrics import roc_auc_score

from tests.release.logs import RANKING, gate, lists, reasons, write_release
from tests.release.test_comparison import ranked_at
from tests.support import cli


def test_a_retrain_passes_only_when_the_interval_rules_out_a_loss_beyond_the_margin():
    def decide(rows, **section):
        return gate(rows, pl.col("strong") + pl.col("noise") * 0.15, "strong", impact={"label": "y"}, **section)

    rows, no_worse = lists(1000), {"require": "no_worse", "margin": 0.005}
    result = decide(rows, **no_worse)
    ours, theirs = (roc_auc_score(rows["y"], rows["strong"] + rows["noise"] * part) for part in (0.15, 0))
    assert -0.005 < result.gate.serving.main.difference == pytest.approx(ours - theirs) and ours < theirs
    assert result.gate.summary == "The candidate is no worse than the active model on the serving features"
    assert decide(rows, margin=0.005).status == "fail"
    assert decide(rows, **no_worse, baseline="strong").status == "fail"
    assert decide(rows, require="no_worse", margin={"auc": 0.005}).status == "pass"
    few = decide(lists(100), **no_worse)
    assert (few.status, few.gate.serving.main.outcome != "loss") == ("fail", True)


@pytest.mark.parametrize("lost", range(4))
def test_a_loss_too_rare_to_be_met_is_not_ruled_out(lost):
    """Losing 1 request in 60 is a loss of 0.008, and shows in 3 of 400 or fewer one time in ten."""
    rows = ranked_at(new=[2] * lost + [1] * (400 - lost), old=[1] * 400).with_columns(pl.col("new") * 2)
    assert gate(rows, "new", "old", require="no_worse", margin=0.008, metrics=[]).status == "fail"


def test_the_same_scores_are_no_worse():
    assert gate(lists(), "strong", "strong", require="no_worse").status == "pass"


@pytest.mark.slow
def test_a_candidate_that_loses_just_the_margin_seldom_passes():
    def decide(seed):
        # It loses 0.5 on 30% of requests and gains as much on 20%.
        draw = np.random.default_rng(seed).random(150)
        rows = ranked_at(new=1 + (draw < 0.3), old=1 + (draw > 0.8))
        return gate(rows, "new", "old", require="no_worse", margin=0.05, metrics=[]).status

    assert [decide(seed) for seed in range(30)].count("pass") <= 2


@pytest.mark.parametrize("section", [{"require": "no_worse"}, {"offline_only": True}])
def test_lists_of_positives_alone_decide_nothing(section):
    assert "whole lists" in gate(lists().filter(y=1), "noise", **section).findings[0].summary


def test_skew_blocks_an_input_that_is_also_the_value_column():
    rows = lists()
    result = gate(rows.with_columns(pl.col("strong") * 100), offline=rows, impact=RANKING | {"value": "strong"})
    assert (result.gate.decision, result.gate.blocking_features) == ("no", ["strong"])


def test_skew_blocks_an_input_that_is_also_the_time():
    rows, by_hour = lists(), pl.col("strong") + pl.col("ts").dt.hour()
    result = gate(rows.with_columns(pl.col("ts").dt.offset_by("5h")), by_hour, offline=rows)
    assert (result.gate.decision, result.gate.blocking_features) == ("no", ["ts"])


@pytest.mark.parametrize(
    ("file", "code", "said"),
    [
        ("active.py", "def model(rows):\n    raise ConnectionRefusedError\n", "could not run: ConnectionRefusedError"),
        ("active.py", "def model(rows):\n    import a_missing_library\n", "could not run: ModuleNotFoundError"),
        ("new.py", "raise SystemExit(0)\n", "called sys.exit"),
        ("new.py", "def model(rows):\n    raise SystemExit(0)\n", "called sys.exit"),
    ],
)
def test_a_model_that_cannot_run_here_decides_nothing(tmp_path, file, code, said):
    write_release(tmp_path)
    Path(file).write_text(code)
    before = Path("active.py").read_bytes()
    ran = cli("gate", "rules.yaml", "--promote")
    assert (ran.status, Path("active.py").read_bytes()) == (2, before)
    assert said in ran.said


def test_a_floor_in_every_segment_is_not_met_by_abstaining_in_one():
    rows = lists(600).with_columns(country=pl.when(pl.col("request") < 4).then(pl.lit("be")).otherwise("country"))
    picky = pl.when(pl.col("country") != "be").then("strong")
    floor = {"metric": "mrr", "min": 0.5, "in_every": "country"}
    assert list(reasons(gate(rows, picky, constraints=[floor]), "error")) == ["gate/constraint/0"]
    assert gate(rows, picky, constraints=[floor | {"min_cases": 5}]).gate.decision == "yes"
