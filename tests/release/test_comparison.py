"""Who wins, on which rows, and by how much."""

import datetime as dt

import numpy as np
import polars as pl
import pytest
from scipy import stats
from sklearn.metrics import ndcg_score, roc_auc_score

import skewcheck
from tests.release.logs import RANKING, START, gate, lists, model, reasons

pytestmark = pytest.mark.slow

LOG = lists()
REQUEST = pl.col("request")


def reciprocal_ranks(rows, column):
    ranked = rows.with_columns(rank=pl.col(column).rank(descending=True).over("request"))
    return 1 / ranked.filter(y=1)["rank"].to_numpy()


def ranked_at(**ranks):
    """A column for each model, which puts the positive of each request at the given rank of five."""
    count = len(next(iter(ranks.values())))
    rows = lists(count).with_columns(y=(pl.col("item") == 0).cast(int))
    item = rows["item"].to_numpy()
    return rows.with_columns(
        pl.Series(name, np.where(item == 0, 0.5 - np.repeat(rank, 5), -item)) for name, rank in ranks.items()
    )


def test_a_better_candidate_wins_with_the_figures_of_independent_tools():
    result = gate(LOG)
    assert (result.status, result.gate.decision) == ("pass", "yes")
    metrics = result.gate.serving.metrics
    assert list(metrics) == ["mrr", "precision_at_k", "recall_at_k", "ndcg_at_k"]
    ours, theirs = (reciprocal_ranks(LOG, column) for column in ("strong", "weak"))
    assert (metrics["mrr"].candidate, metrics["mrr"].rival) == pytest.approx((ours.mean(), theirs.mean()))
    assert metrics["mrr"].interval == pytest.approx(stats.ttest_rel(ours, theirs).confidence_interval(), abs=0.006)
    labels, scores = (LOG[name].to_numpy().reshape(-1, 5) for name in ("y", "strong"))
    assert metrics["ndcg_at_k"].candidate == pytest.approx(ndcg_score(labels, scores, k=2))


def test_a_worse_or_equal_candidate_is_refused():
    assert "It also loses on precision@2" in reasons(gate(LOG, "weak", "strong"))["gate/active"]
    same = gate(LOG, "strong", pl.col("strong") * 3)
    assert "no better on any metric" in reasons(same)["gate/active"]
    assert {metric.outcome for metric in same.gate.serving.metrics.values()} == {"tie"}


def test_the_serving_side_decides_either_way():
    lenient = {"features": {"*": {"max_mismatch_rate": 1}}}
    broken = LOG.with_columns(strong="noise")
    result = gate(broken, offline=LOG, rules=lenient)
    assert result.gate.summary == "The candidate wins offline but loses on the serving features"
    assert result.gate.offline.evaluated == result.gate.serving.evaluated == 300
    reverse = gate(LOG, offline=broken, rules=lenient)
    assert (reverse.gate.decision, reverse.gate.offline.won) == ("yes", False)


def test_a_large_win_does_not_make_up_for_a_small_loss_unless_a_margin_allows_it():
    rows = ranked_at(new=[1] * 198 + [3] * 2, old=[2] * 200)
    result = gate(rows, "new", "old")
    assert result.gate.serving.metrics["mrr"].beyond_noise
    assert "precision@2 is 0.495 against the active model's 0.5" in reasons(result)["gate/active"]
    assert gate(rows, "new", "old", margin=0.01).gate.serving.metrics["recall_at_k"].outcome == "within_margin"
    assert gate(rows, "new", "old", margin=0.01).status == "pass"
    assert gate(rows, "new", "old", margin=0.009).status == "fail"
    assert gate(rows, "new", "old", margin={"recall_at_k": 0.01}).status == "fail"
    assert gate(rows, "new", "old", metrics=["ndcg_at_k"]).status == "pass"


def test_no_margin_excuses_the_main_metric():
    rows = ranked_at(new=[2] * 200, old=[1] * 100 + [3] * 100)
    result = gate(rows, "new", "old", margin=1, beyond_noise=False)
    assert result.gate.serving.metrics["recall_at_k"].outcome == "win"
    assert result.status == "fail"


def test_a_lead_within_noise_is_refused_unless_the_rules_drop_that():
    rows = ranked_at(new=[1] * 104 + [2] * 96, old=[2] * 104 + [1] * 96)
    assert "may be chance" in reasons(gate(rows, "new", "old"))["gate/active"]
    assert gate(rows, "new", "old", beyond_noise=False).status == "pass"


def test_a_win_on_another_metric_alone_counts_only_without_the_noise_rule():
    rows = ranked_at(new=[2, 2, 2] * 50, old=[1, 4, 4] * 50)
    assert "no better on MRR" in reasons(gate(rows, "new", "old"))["gate/active"]
    assert gate(rows, "new", "old", beyond_noise=False).status == "pass"


@pytest.mark.parametrize(
    ("impact", "better", "worse"),
    [
        ({"task": "classification", "label": "y"}, "strong", "weak"),
        ({"task": "regression", "label": "y"}, pl.col("strong") / 4, pl.col("weak") / 4),
    ],
)
def test_other_tasks_know_which_way_is_better(impact, better, worse):
    won = gate(LOG, better, worse, impact=impact)
    assert (won.status, gate(LOG, worse, better, impact=impact).status) == ("pass", "fail")
    expected = {
        "auc": roc_auc_score(LOG["y"], LOG["strong"]),
        "rmse": ((LOG["strong"] / 4 - LOG["y"]) ** 2).mean() ** 0.5,
    }
    assert won.gate.serving.metrics[won.gate.metric].candidate == pytest.approx(expected[won.gate.metric])


def test_a_metric_with_no_value_never_gives_a_yes():
    impact, chance = {"task": "classification", "label": "y"}, lambda name: 1 / (1 + (-pl.col(name)).exp())
    assert gate(LOG, "strong", chance("weak"), impact=impact, metrics=["log_loss"]).status == "fail"
    assert gate(LOG, chance("strong"), "weak", impact=impact, metrics=["log_loss"]).status == "error"


def test_the_baseline_must_be_beaten_too():
    assert gate(LOG, baseline="noise").gate.against_baseline.won
    assert list(reasons(gate(LOG, "weak", "noise", baseline="strong"))) == ["gate/baseline"]
    for serving, offline in ((LOG, LOG.drop("strong")), (LOG.drop("strong"), LOG)):
        assert list(reasons(gate(serving, "weak", "noise", offline, baseline="strong"))) == ["gate/baseline"]


def test_skew_blocks_only_in_what_the_candidate_reads():
    def skewed(name):
        return LOG.with_columns(pl.when(REQUEST < 15).then(0.0).otherwise(name).alias(name))

    blocked = gate(skewed("strong"), offline=LOG)
    assert blocked.gate.serving.won
    assert (list(reasons(blocked)), blocked.gate.blocking_features) == (["feature/strong"], ["strong"])
    difference = blocked.gate.serving.metrics["mrr"].candidate - blocked.gate.offline.metrics["mrr"].candidate
    assert [(cost.name, cost.effect) for cost in blocked.gate.costs] == [("strong", pytest.approx(difference))]
    for name in ("noise", "weak"):
        free = gate(skewed(name), offline=LOG)
        assert (free.status, free.gate.other_skewed_features) == ("pass", [name])


def test_neither_a_mute_nor_being_the_baseline_hides_an_inputs_skew():
    serving = LOG.with_columns(pl.col("noise") + 1)
    muted = {"features": {"noise": {"mute": {"reason": "known", "until": "2999-01-01"}}}}
    result = gate(serving, model("strong", "strong", "noise"), offline=LOG, rules=muted, baseline="noise")
    assert list(reasons(result)) == ["feature/noise"]


def test_a_function_that_names_no_inputs_reads_every_feature():
    candidate = {"python": lambda rows: rows["strong"], "frame": "polars"}
    assert gate(LOG.with_columns(pl.col("noise") + 1), candidate, offline=LOG).gate.blocking_features == ["noise"]


@pytest.mark.parametrize("ignored", [[], ["noise"]])
def test_an_input_that_serving_lacks_blocks(ignored):
    result = gate(LOG.drop("noise"), model("strong", "strong", "noise"), offline=LOG, rules={"ignore": ignored})
    assert "noise is never served" in reasons(result)["feature/noise"]


def test_a_candidate_that_reads_the_label_is_refused():
    assert list(reasons(gate(LOG, "y"))) == ["gate/reads-label"]


@pytest.mark.parametrize(("unscored", "status"), [(3, "pass"), (4, "fail")])
def test_a_candidate_cannot_win_by_abstaining(unscored, status):
    result = gate(LOG, pl.when(REQUEST.ge(unscored)).then("strong"))
    assert result.status == status
    assert (result.gate.candidate.scored, result.gate.active.scored) == (300 - unscored, 300)
    assert result.gate.serving.evaluated == 300 - unscored
    assert result.gate.serving.metrics["mrr"].rival == pytest.approx(reciprocal_ranks(LOG, "weak")[unscored:].mean())


def test_abstaining_cannot_hide_among_requests_with_no_positive():
    rows = lists(1500).with_columns(y=pl.col("y") * (REQUEST < 150))
    assert "10 of the 150 labelled" in reasons(gate(rows, pl.when(REQUEST >= 10).then("strong")))["gate/unscored"]


def test_requests_that_the_active_model_cannot_score_either_are_not_held_against_it():
    scored = pl.when(REQUEST >= 100)
    assert gate(LOG, scored.then("strong"), scored.then("weak")).status == "pass"


def broken(_):
    raise ValueError("no")


@pytest.mark.parametrize(
    "unable",
    [pl.col("weak") * np.nan, "renamed", {"python": broken, "frame": "polars"}],
    ids=["nan", "unknown input", "raises"],
)
def test_a_model_that_can_score_nothing(unable):
    unopposed = gate(LOG, "noise", unable)
    assert (unopposed.status, unopposed.gate.active.scored) == ("pass", 0)
    assert list(reasons(unopposed, "warn")) == ["gate/no-active-model"]
    for active in ("weak", unable):
        assert "can score none of the 300 requests" in reasons(gate(LOG, unable, active))["gate/unscored"]


def test_with_no_active_model_the_other_rules_still_hold(tmp_path):
    assert gate(LOG, "weak", tmp_path / "first.txt", first_release=True).status == "pass"
    assert gate(LOG, "weak", tmp_path / "first.txt", first_release=True, baseline="strong").status == "fail"


def test_an_active_model_that_does_not_load_is_not_beaten(tmp_path):
    (tmp_path / "active.py").write_text("import not_installed")
    assert "Could not load" in reasons(gate(LOG, active=tmp_path / "active.py"), "error")["run/error"]


def test_one_request_that_makes_the_active_model_raise_does_not_take_it_out():
    def picky(rows):
        return broken(rows) if 7 in rows["request"] else rows["strong"]

    result = gate(LOG, "weak", {"python": picky, "frame": "polars", "inputs": ["request", "strong"]})
    assert (result.status, result.gate.active.scored, result.gate.serving.evaluated) == ("fail", 299, 299)


def test_too_few_cases_says_how_many_are_needed():
    result = gate(lists(60))
    assert result.status == "error"
    assert "60 requests can be evaluated and 100 are needed" in result.findings[0].summary
    assert gate(lists(60), min_cases=60).status == "pass"
    rare = LOG.with_columns(y=pl.col("y") * (REQUEST < 9))
    assert "10 of each class" in gate(rare, impact={"label": "y"}).findings[0].summary
    assert "50 requests can" in gate(LOG, active=pl.when(REQUEST < 50).then("weak")).findings[0].summary


def test_a_sure_no_stands_with_few_cases():
    few = lists(60)
    assert gate(few.with_columns(pl.col("strong") + 1), offline=few).status == "fail"


def test_a_failing_join_decides_nothing():
    result = gate(LOG, offline=LOG.filter(REQUEST < 200))
    assert result.gate.serving.won
    assert result.status == "error"
    assert gate(LOG, offline=LOG.with_columns(REQUEST + 1000)).status == "error"


def test_the_latest_days_are_those_of_the_log_and_old_skew_does_not_block():
    serving = LOG.with_columns(strong=pl.when(REQUEST < 100).then("noise").otherwise("strong"))
    assert gate(serving, offline=LOG).status == "fail"
    result = gate(serving, offline=LOG, last_days=2)
    assert (result.status, result.gate.requests, result.gate.first) == ("pass", 200, START + dt.timedelta(days=1))
    assert gate(LOG, last_days=1, rules={"date": "2026-03-02"}).gate.first == START + dt.timedelta(days=1)


def test_the_latest_days_end_where_labels_are_due():
    delay = dt.datetime.now(dt.UTC) - START - dt.timedelta(days=2) + dt.timedelta(minutes=1)
    labels = {"frame": LOG.select("request", "item", "y"), "delay": delay}
    result = gate(LOG.drop("y"), impact=RANKING | {"labels": labels}, last_days=1)
    assert (result.gate.serving.evaluated, result.gate.first) == (100, START + dt.timedelta(days=1))


@pytest.mark.parametrize("cutoff", ["2026-03-02", dt.date(2026, 3, 2), "2026-03-02T01:00:00+01:00"])
@pytest.mark.parametrize("impact", [RANKING, {"label": "y"}], ids=["ranking", "classification"])
def test_rows_that_the_candidate_was_trained_on_cannot_win_for_it(cutoff, impact):
    rows = LOG.with_columns(memorised=pl.when(REQUEST < 100).then(9.0 * pl.col("y")).otherwise("weak"))
    assert gate(rows, "memorised", impact=impact).status == "pass"
    result = gate(rows, "memorised", impact=impact, training_cutoff=cutoff)
    assert (result.status, result.gate.rows_before_cutoff) == ("fail", 500)


def test_a_cutoff_after_every_row_is_undecided():
    result = gate(LOG, training_cutoff="2027-01-01")
    assert result.status == "error"
    assert "1,500 rows from before the training cut-off" in result.findings[0].summary


@pytest.mark.parametrize("impact", [RANKING, {"label": "y"}], ids=["ranking", "classification"])
def test_a_request_that_two_variants_logged_is_one_case(impact):
    twice = pl.concat(LOG.with_columns(arm=pl.lit(arm)) for arm in "ab")
    found = gate(twice, offline=LOG, impact=impact, rules={"variant": "arm"})
    assert found.gate.serving == gate(LOG, impact=impact).gate.serving


def test_a_request_is_one_case_even_where_the_variant_is_in_the_group():
    twice = pl.concat(LOG.with_columns(arm=pl.lit(arm)) for arm in "ab")
    found = gate(twice, impact=RANKING | {"group": ["request", "arm"]}, rules={"variant": "arm"})
    assert found.gate.serving.evaluated == 300


def test_offline_figures_are_left_out_where_offline_has_only_the_positives():
    result = gate(LOG.drop("y"), offline=LOG.filter(y=1), rules={"expect": "offline"})
    assert (result.status, result.gate.offline) == ("pass", None)


def test_equally_good_models_seldom_win():
    logs = (lists(120, seed=seed) for seed in range(20))
    assert sum(gate(rows, pl.col("noise") * -1, "noise").status == "pass" for rows in logs) <= 2


@pytest.mark.parametrize(
    ("section", "said"),
    [
        ({"metrics": ["ndgc_at_k"]}, "Did you mean ndcg_at_k?"),
        ({"margin": {"mrr": 0.1}}, "besides the main one"),
        ({"baseline": "country"}, "column of scores"),
        ({"baseline": "nose"}, "Did you mean noise?"),
        ({"training_cutoff": 20260301}, "write a date or a time"),
        ({"constraints": [{"metric": "mrr"}]}, "give `min`, `max` or both"),
        ({"constraints": [{"metric": "max_cost", "max": 1}]}, "needs `task: classification`"),
        ({"constraints": [{"metric": "mrr", "min": 0, "in_every": "county"}]}, "Did you mean country?"),
    ],
)
def test_bad_rules_are_named(section, said):
    assert said in reasons(gate(LOG, **section), "error")["run/error"]


def test_python_gets_a_no_as_a_result_and_no_decision_as_an_error(tmp_path):
    keys = {"serving": LOG, "offline": LOG, "key": ["request", "item"], "impact": RANKING}
    assert skewcheck.gate(candidate=model("noise"), active=model("weak"), **keys).gate.decision == "no"
    with pytest.raises(skewcheck.SkewcheckError, match="500 are needed"):
        skewcheck.gate(candidate=model("strong"), active=model("weak"), gate={"min_cases": 500}, **keys)
    with pytest.raises(skewcheck.SkewcheckError, match="--active"):
        skewcheck.gate(candidate=model("strong"), **keys)
    assert not list(tmp_path.iterdir())
