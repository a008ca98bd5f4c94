"""Labels that are elsewhere, late or not there at all."""

import datetime as dt
from pathlib import Path

import numpy as np
import polars as pl
import pytest

from skewcheck.common.errors import SkewcheckError
from tests.impact.shop import check, mrr, offline_side, scored, scores_of, spoilt, statuses

TRUTH = offline_side()
OFFLINE, SERVING = TRUTH.drop("bought"), spoilt(TRUTH, quality=0.4)
PURCHASES = TRUTH.filter(bought=1).select("req", "item", "bought")
GAP = mrr(SERVING, TRUTH) - mrr(OFFLINE, TRUTH)


def test_a_table_of_labels_with_other_names_and_types_and_repeats():
    events = pl.concat([PURCHASES, PURCHASES.with_columns(pl.col("bought") * 0), PURCHASES])
    events.select(request=pl.col("req").cast(pl.String), item="item", bought="bought", paid=5).write_parquet(
        "l.parquet"
    )
    labels = {"path": "l.parquet", "rename": {"request": "req"}}
    impact = check(SERVING, OFFLINE, {"labels": labels, "value": "paid", "k": 6}).impact
    assert impact.metrics["mrr"].gap == pytest.approx(GAP)
    assert impact.metrics["turnover_at_k"].offline == 5


def test_a_purchase_that_no_list_holds_is_a_miss_on_both_sides():
    unlisted = PURCHASES.with_columns(item=pl.col("item") + 100)
    impact = check(SERVING, OFFLINE, {"labels": pl.concat([PURCHASES, unlisted]), "k": 6}).impact
    assert (impact.metrics["recall_at_k"].offline, impact.metrics["recall_at_k"].replay) == (0.5, 0.5)
    assert impact.metrics["mrr"].gap == pytest.approx(GAP)


def test_labels_keyed_more_coarsely_than_the_rows():
    liked = pl.DataFrame({"item": [2], "bought": [True]})
    impact = check(SERVING, OFFLINE, {"labels": {"frame": liked, "key": "item"}}).impact
    truth = TRUTH.with_columns(bought=(pl.col("item") == 2).cast(pl.Int8))
    assert impact.metrics["mrr"].replay == pytest.approx(mrr(SERVING, truth))


def test_the_population_is_unknown_where_offline_cannot_be_joined_to_the_labels():
    def with_click_id(frame):
        return frame.with_columns(click=pl.col("req") * 10 + pl.col("item"))

    labels = {"frame": with_click_id(PURCHASES), "key": "click", "absent": "negative"}
    rules = {"task": "classification", "metric": "accuracy", "labels": labels}
    impact = check(with_click_id(SERVING.head(600)), OFFLINE, rules, expect="serving").impact
    assert (impact.evaluated, impact.population_effect) == (600, None)


def test_an_absent_label_is_unknown_unless_declared_negative():
    def by_row(**labels):
        return check(SERVING, OFFLINE, {"task": "classification", "labels": {"frame": PURCHASES, **labels}})

    unknown = by_row()
    assert (unknown.impact.evaluated, unknown.impact.left_out.unlabelled) == (200, 1000)
    assert (unknown.impact.metrics["auc"].gap, statuses(unknown)) == (None, {"impact/no-gap": "warn"})
    assert by_row(absent="negative").impact == check(SERVING, TRUTH, {"task": "classification"}).impact


def test_requests_younger_than_the_delay_are_pending():
    now = dt.datetime.now(dt.UTC)
    serving = SERVING.with_columns(ts=now - pl.duration(hours=pl.col("req"), minutes=30))
    labels = {"frame": PURCHASES, "delay": "2d", "absent": "negative"}
    impact = check(serving, OFFLINE, {"labels": labels}, time="ts").impact
    assert (impact.left_out.pending, impact.evaluated, impact.matured) == (48, 152, None)
    assert impact.metrics["mrr"].replay == pytest.approx(mrr(SERVING, TRUTH.filter(pl.col("req") >= 48)))


def test_each_run_also_evaluates_the_date_that_has_just_matured():
    date = dt.datetime.now(dt.UTC).date() - dt.timedelta(days=1)
    earlier = date - dt.timedelta(days=7)
    for name, frame in {f"s{date}": OFFLINE, f"o{date}": OFFLINE, f"o{earlier}": OFFLINE}.items():
        frame.write_parquet(f"{name}.parquet")

    def run():
        labels = {"path": "l{date}.parquet", "delay": "7d"}
        return check("s{date}.parquet", "o{date}.parquet", {"labels": labels}, date=date)

    assert statuses(run()) == {"impact/matured/not-evaluated": "warn"}
    SERVING.write_parquet(f"s{earlier}.parquet")
    PURCHASES.write_parquet(f"l{earlier}.parquet")
    result = run()
    assert (result.impact.evaluated, result.impact.left_out.pending) == (0, 200)
    assert result.impact.summary.startswith("0 evaluated: 200 still waiting for labels")
    matured = result.impact.matured
    assert (matured.date, matured.steps[0].name) == (str(earlier), "quality")
    assert matured.steps[0].effect == pytest.approx(GAP)
    assert (result.status, statuses(result)) == ("fail", {"impact/matured/gap": "fail"})


@pytest.mark.parametrize(
    ("task", "labels", "is_leak"),
    [
        ("ranking", {}, True),
        ("classification", {"absent": "negative"}, True),
        ("classification", {"absent": "negative", "delay": "30d"}, False),
    ],
)
def test_a_leak_is_found_with_a_table_of_labels_once_they_are_due(task, labels, is_leak):
    truth = offline_side(requests=500)
    views = pl.Series(np.random.default_rng(0).poisson(5, len(truth)))
    serving, offline = (truth.with_columns(views=views + pl.col("bought") * leaked).drop("bought") for leaked in (0, 1))
    table = truth.filter(bought=1).select(pl.col("req").cast(pl.String), "item", "bought")
    result = check(serving, offline, {"task": task, "labels": {"frame": table, **labels}})
    assert (result.feature("views").causes[0].kind == "leak") == is_leak


def test_a_feature_that_is_wrong_on_the_positives_fails_though_it_is_within_budget():
    truth = offline_side(requests=100, items=40)
    wrong = (pl.col("bought") == 1) & (pl.col("req") < 25)
    serving = truth.with_columns(fit=pl.when(wrong).then(0).otherwise("fit")).drop("bought")
    result = check(serving, truth.drop("bought"), {"labels": truth.select("req", "item", "bought")})
    assert (result.feature("fit").status, "positive-label" in result.feature("fit").reason) == ("fail", True)


def test_with_no_labels_the_split_is_of_overlap_and_score_change():
    result = check(SERVING, OFFLINE, {"label": None})
    tops = [scored(side).filter(pl.col("score").rank(descending=True).over("req") <= 3) for side in (SERVING, OFFLINE)]
    overlap = len(tops[0].join(tops[1], on=["req", "item"])) / 600
    impact, quality = result.impact, result.feature("quality").impact
    assert (impact.metric, impact.evaluated, impact.compared, statuses(result)) == ("top_k_overlap", 0, 200, {})
    assert quality.effect == pytest.approx(overlap - 1)
    change = abs(scores_of(SERVING) - scores_of(OFFLINE)).mean()
    assert quality.other_effects == pytest.approx({"score_change": change})


def test_with_no_labels_a_classifier_has_flipped_decisions():
    impact = check(SERVING, OFFLINE, {"label": None, "task": "classification", "metric": "flipped_decisions"}).impact
    assert impact.feature_effect == pytest.approx(((scores_of(SERVING) >= 0.5) != (scores_of(OFFLINE) >= 0.5)).mean())


def test_labels_that_match_no_row_are_a_warning():
    result = check(OFFLINE, OFFLINE, {"labels": PURCHASES.with_columns(pl.col("req") + 1000)})
    assert (result.status, statuses(result)) == ("warn", {"impact/not-evaluated": "warn"})


@pytest.mark.parametrize(
    ("labels", "says"),
    [
        (PURCHASES.rename({"bought": "bougth"}), "no column bought"),
        (PURCHASES.with_columns(bought=pl.lit("twice")), "numbers or booleans"),
        ({"path": "nowhere.parquet", "delay": "30d"}, "nowhere"),
    ],
)
def test_a_table_of_labels_that_cannot_be_used_says_why(labels, says):
    with pytest.raises(SkewcheckError, match=says):
        check(SERVING, OFFLINE, {"labels": labels})


DAY = dt.date(2026, 3, 1)


def by_day(partitions, **labels):
    """Checks `DAY`, with each frame of labels filed that many days later."""
    for later, frame in partitions.items():
        folder = Path(f"labels/dt={DAY + dt.timedelta(days=later)}")
        folder.mkdir(parents=True, exist_ok=True)
        frame.write_csv(folder / "part.csv") if later % 2 else frame.write_parquet(folder / "part.parquet")
    table = {"path": "labels/dt={date}/", "delay": "3d", "absent": "negative", **labels}
    return check(OFFLINE, OFFLINE, {"task": "classification", "labels": table}, date=DAY)


def positives(result):
    return result.impact.confusion["offline"].true_positive + result.impact.confusion["offline"].false_negative


@pytest.mark.parametrize("days", [[0, 1, 2, 3], [0, 1, 2, 3, 4]])
def test_labels_filed_by_their_arrival_are_read_up_to_the_delay(days):
    result = by_day({later: PURCHASES.filter(pl.col("req") % len(days) == later) for later in days})
    assert (positives(result), statuses(result)) == (200 * 4 // len(days), {})


@pytest.mark.parametrize(("days", "named"), [([1, 2, 3], "03-01"), ([0, 1, 3], "03-03"), ([0], "03-04")])
def test_a_missing_day_of_arrivals_is_named(days, named):
    result = by_day({later: PURCHASES.filter(pl.col("req") % 4 == later) for later in days})
    assert (positives(result), statuses(result)) == (50 * len(days), {"impact/unread-labels": "warn"})
    assert named in result.findings[0].summary


@pytest.mark.parametrize(("first", "labels"), [(-1, {}), (0, {"filed_by": "request"})])
def test_other_days_labels_for_keys_that_recur_are_not_this_days(first, labels):
    result = by_day({day: PURCHASES.with_columns((pl.col("item") + day) % 6) for day in range(first, 4)}, **labels)
    assert (positives(result), statuses(result)) == (200, {})


def test_a_damaged_day_of_arrivals_is_an_error():
    Path("labels/dt=2026-03-02").mkdir(parents=True)
    Path("labels/dt=2026-03-02/part.parquet").write_bytes(b"PAR1 cut short")
    with pytest.raises(SkewcheckError, match="2026-03-02"):
        by_day({0: PURCHASES})
