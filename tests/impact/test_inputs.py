"""Model inputs that the comparison alone cannot judge, and scores that no feature explains."""

import hashlib
from pathlib import Path

import numpy as np
import polars as pl
import pytest

import skewcheck
from skewcheck.report.html import render_html
from tests.impact.shop import check, mrr, offline_side, ranker, scored, scores_of, spoilt, statuses

TRUTH = offline_side()
NAMED = {"python": ranker, "inputs": ["quality", "price", "fit"]}


@pytest.mark.parametrize(
    ("wrong", "rules", "status"),
    [(0, {}, "pass"), (3, {}, "warn"), (120, {}, "fail"), (120, {"ignore": "price"}, None)],
)
def test_the_value_column_is_judged_when_the_model_reads_it(wrong, rules, status):
    serving = TRUTH.with_columns(pl.col("price") * pl.when(pl.int_range(pl.len()) < wrong).then(2).otherwise(1))
    result = check(serving, TRUTH, {"model": NAMED, "value": "price"}, **rules)
    judged = [(f.status, f.mismatches, f.compared) for f in result.features if f.name == "price"]
    assert judged == ([(status, wrong, 1200)] if status else [])
    assert result.status == (status or "pass")
    assert ("2 times larger in serving on 10% of rows" in render_html(result)) == (status == "fail")


def test_a_value_that_the_model_reads_is_counted_on_every_row_and_diagnosed():
    serving = TRUTH.with_columns(pl.col("price") * pl.when(pl.col("req") % 5 == 0).then(100).otherwise(1))
    price = check(serving, TRUTH, {"model": NAMED, "value": "price", "max_rows": 60}).feature("price")
    assert (price.mismatches, price.compared, price.causes[0].kind) == (240, 1200, "scale")


def test_an_input_that_serving_never_logs_is_scored_as_missing():
    fed = spoilt(TRUTH, quality=0.3).with_columns(price=pl.lit(None, pl.Float64))
    result = check(scored(fed).drop("price"), TRUTH, {"model": NAMED, "score": "score"})
    assert result.feature("price").status == "fail"
    assert result.impact.feature_effect == pytest.approx(mrr(fed, TRUTH) - mrr(TRUTH, TRUTH))
    assert result.impact.model_effect == 0


@pytest.mark.parametrize("spelling", [("true", "false"), ("yes", "no"), ("1.0", "0")])
@pytest.mark.parametrize("in_table", [False, True])
def test_a_label_written_as_text_shows_that_every_positive_row_is_wrong(spelling, in_table):
    rows = pl.DataFrame({"id": range(4000)}).with_columns(x=pl.col("id") + 1.5, score=pl.col("id") % 7 / 7)
    positive = pl.col("id") % 160 == 0
    labelled = rows.with_columns(y=pl.when(positive).then(pl.lit(spelling[0])).otherwise(pl.lit(spelling[1])))
    serving = rows.with_columns(pl.col("x") * pl.when(positive).then(-1).otherwise(1))
    impact = {"label": "y", "score": "score"} | ({"labels": labelled.select("id", "y")} if in_table else {})
    feature = skewcheck.check(serving, rows if in_table else labelled, key="id", impact=impact).feature("x")
    assert (feature.status, feature.rate < feature.budget, "positive" in feature.reason) == ("fail", True, True)


@pytest.mark.parametrize("task", ["ranking", "regression"])
def test_another_model_in_serving_is_noticed_before_there_are_labels(task):
    def found(logged):
        offline = TRUTH.drop("bought")
        result = check(offline.with_columns(score=logged), offline, {"task": task, "label": None, "score": "score"})
        return {finding.id: finding.status for finding in result.findings}

    assert found(scores_of(TRUTH).round(3)) == {}
    assert found(scores_of(TRUTH) + TRUTH["fit"].to_numpy()) == {"feature/score": "fail"}


@pytest.mark.parametrize("model", [NAMED, None])
def test_items_that_serving_leaves_unscored_hide_no_loss(model):
    served = scored(spoilt(TRUTH, quality=0.6))
    ranked = (TRUTH["bought"] == 1) | (TRUTH["item"] < 1)
    logged = served.with_columns(score=pl.when(ranked).then("score"))
    result = check(logged, scored(TRUTH), {"model": model, "score": "score"})
    on_shared = mrr(served.filter(ranked), TRUTH) - mrr(TRUTH.filter(ranked), TRUTH)
    gap = result.impact.metrics["mrr"].gap
    assert on_shared < 0 < gap and statuses(result) == {"impact/gap": "fail"}
    assert result.impact.candidate_effect == pytest.approx(gap - on_shared)
    assert result.impact.model_effect == (0 if model else None)


def test_labels_that_match_no_row_are_not_quietly_taken_for_negatives():
    labels = {"frame": TRUTH.select(pl.col("req") + 1000, "item", "bought"), "absent": "negative"}
    rows = TRUTH.drop("bought")
    result = check(rows, rows, {"task": "classification", "metric": "accuracy", "labels": labels})
    assert statuses(result) == {"impact/no-positives": "warn"}


def test_a_segment_that_carries_a_sensitive_columns_values_is_left_out():
    random = np.random.default_rng(0)
    offline = TRUTH.with_columns(
        tier=random.choice(["gold", "tin"], len(TRUTH)), illness=random.choice(["gout", "mumps"], len(TRUTH))
    )
    result = check(
        offline.with_columns(tier="illness"), offline, segments="tier", features={"illness": {"sensitive": True}}
    )
    assert result.impact.evaluated == 200 and "mumps" not in result.model_dump_json()
    assert "mumps" in check(offline, offline).model_dump_json()
    assert "mumps" not in check(offline, offline, examples=0).model_dump_json()


def test_an_amount_of_money_on_both_sides_is_still_a_feature():
    offline = scored(TRUTH)
    impact = {"task": "classification", "model": None, "score": "score", "cost": {"false_negative": "price"}}
    assert check(offline.with_columns(pl.col("price") * 100), offline, impact).feature("price").status == "fail"


def test_a_model_file_is_fingerprinted_by_its_content():
    text = b"def model(rows):\n    return rows['quality']\n"
    Path("model.py").write_bytes(text)
    [model] = [found for found in check(TRUTH, TRUTH, {"model": "model.py"}).run.inputs if found.role == "model"]
    assert (Path(model.location).name, model.bytes) == ("model.py", len(text))
    assert model.fingerprint == hashlib.sha256(text).hexdigest()[:16]
