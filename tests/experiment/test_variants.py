import datetime as dt
from pathlib import Path

import numpy as np
import polars as pl
import pytest

import skewcheck
from tests.support import cli

DAYS, FIRST = 6, dt.datetime(2026, 3, 1)
EXPERIMENT = {"control": "old", "entry": "entered", "value": "amount", "split": {"old": "50%", "new": "50%"}}


def shop(lift=0.0, share=0.5, visits=18_000):
    """Every visit of six days, with its outcomes."""
    random = np.random.default_rng(5)
    user = random.integers(visits // 2, size=visits)
    new = (random.random(visits // 2) < share)[user]
    buys = random.random(visits) < 0.1 * (1 + lift * new)
    return pl.DataFrame(
        {
            "id": np.arange(visits),
            "user": user,
            "model": np.where(new, "new", "old"),
            "ts": [FIRST + dt.timedelta(days=DAYS * i / visits) for i in range(visits)],
            "os": random.choice(["ios", "android"], visits),
            "price": random.integers(1, 100, visits),
            "entered": buys | (random.random(visits) < 0.2),
            "amount": buys * random.lognormal(3, 0.5, visits).round(2),
        }
    )


def check(log, offline=None, experiment=(), **rules):
    rules = {"key": "id", "time": "ts", "variant": "model", "entities": "user", "date": "2026-03-06"} | rules
    offline = (log if offline is None else offline).select("id", "price")
    return skewcheck.check(log, offline, experiment=EXPERIMENT | dict(experiment), **rules)


def by_hand(log, *more):
    people = (
        log.sort("ts")
        .group_by("user")
        .agg(
            pl.col("model", "os").first(),
            pl.col("entered").any(),
            pl.col("amount").sum(),
            orders=(pl.col("amount") > 0).sum(),
        )
    )
    figures = people.group_by("model", *more).agg(
        visitors=pl.len(),
        entry_rate=pl.col("entered").mean(),
        conversion_rate=(pl.col("orders") > 0).mean(),
        turnover_per_visitor=pl.col("amount").mean(),
        average_order_value=pl.col("amount").sum() / pl.col("orders").sum(),
    )
    return figures.rows_by_key(["model", *more], named=True, unique=True)


def figures(arm):
    return pytest.approx({"visitors": arm.visitors} | {name: outcome.value for name, outcome in arm.outcomes.items()})


def finding(result, id_):
    return next(finding for finding in result.findings if finding.id == f"experiment/{id_}")


def test_figures_are_by_visitor_overall_and_by_the_segment_of_the_first_visit():
    log = shop()
    result = check(log, segments="os")
    experiment = result.experiment
    assert (result.status, experiment.split_as_declared, experiment.start) == ("pass", True, FIRST.date())
    assert [variant.decision for variant in experiment.variants] == [None, "undecided"]
    assert by_hand(log) == {variant.name: figures(variant) for variant in experiment.variants}
    assert by_hand(log, "os") == {(v.name, s.where["os"]): figures(v) for s in experiment.segments for v in s.variants}


def test_only_the_days_from_the_start_to_the_runs_date_count():
    log = shop()
    experiment = check(log, experiment={"start": "2026-03-02"}, date="2026-03-04").experiment
    assert by_hand(log.filter(pl.col("ts").dt.day().is_between(2, 4))) == {
        v.name: figures(v) for v in experiment.variants
    }


def test_a_retry_is_not_a_second_order():
    log = shop()
    experiment = check(pl.concat([log, log.head(3000)]), log).experiment
    assert by_hand(log) == {variant.name: figures(variant) for variant in experiment.variants}


def test_the_value_of_what_was_shown_but_not_ordered_is_not_turnover():
    log = shop()
    priced = log.with_columns(bought=pl.col("amount") > 0, amount=pl.col("amount").replace(0, 99))
    experiment = check(priced, experiment={"order": "bought"}).experiment
    assert by_hand(log) == {variant.name: figures(variant) for variant in experiment.variants}


@pytest.mark.slow
def test_a_nightly_job_reads_every_days_log_and_a_table_of_outcomes():
    log = shop(lift=0.5).with_columns(pl.col("model").replace("new", "<b>new"))
    for (day,), rows in log.group_by(pl.col("ts").dt.date()):
        rows.drop("entered", "amount").write_parquet(f"log-{day}.parquet")
        rows.select("id", "price").write_parquet(f"offline-{day}.parquet")
    earlier = log.head(500).with_columns(ts=FIRST - dt.timedelta(days=1), amount=1000.0, entered=True)
    pl.concat([log.filter("entered"), earlier]).select("user", "ts", "entered", "amount").write_csv("events.csv")
    Path("rules.yaml").write_text(
        "{serving: 'log-{date}.parquet', offline: 'offline-{date}.parquet', key: id, time: ts, variant: model, "
        "segments: os, experiment: {control: old, visitor: user, outcomes: events.csv, entry: entered, value: amount}}"
    )
    ran = cli("check", "rules.yaml", "--date", "2026-03-06", "--out", "out")
    assert ran.status == 0
    assert "<b>new is better than old on turnover per visitor: +" in ran.said
    assert by_hand(log) == {variant.name: figures(variant) for variant in skewcheck.load("out").experiment.variants}
    page = Path("out/report.html").read_text()
    assert "Variants in production" in page
    assert "<b>new" not in page


def test_a_small_lift_gives_the_days_left():
    result = check(shop(lift=0.04))
    assert result.experiment.variants[1].decision == "undecided"
    assert f"About {result.experiment.variants[1].days_left} more days" in finding(result, "variant/new").summary


def test_a_losing_variant_is_shown_with_its_broken_feature():
    log = shop(lift=-0.4)
    broken = (pl.col("model") == "new") & (pl.col("id") % 4 == 0)
    result = check(log.with_columns(price=pl.when(broken).then(0).otherwise("price")), log)
    old, new = result.experiment.variants
    assert (new.decision, old.skew.features, new.skew.features[0].name) == ("worse", [], "price")
    assert new.skew.features[0].rate == log.filter(broken).height / new.skew.rows
    assert finding(result, "variant/new").advice == "Fix price before dropping new."


def test_a_wrong_split_warns_and_withholds_the_decision():
    result = check(shop(lift=0.5, share=0.45))
    assert (result.status, result.experiment.variants[1].decision) == ("warn", "withheld")
    assert "in place of 50.0%" in finding(result, "split").summary


def test_a_declared_variant_with_no_traffic_is_a_wrong_split():
    result = check(shop(share=0))
    assert (result.experiment.split_as_declared, result.experiment.variants[1].visitors) == (False, 0)


def test_accepted_skew_is_no_reason_to_doubt_the_side_that_lost():
    log = shop(lift=-0.5)
    served = log.with_columns(price=pl.when(pl.col("id") % 20 == 0).then(0).otherwise("price"))
    Path("accepted.yaml").write_text("faults: {misses: {kind: zero, features: {price: {rate: 0.1}}}}")
    found = [finding(check(served, log, **rules), "variant/new") for rules in ({}, {"accepted": "accepted.yaml"})]
    assert [each.status for each in found] == ["warn", "pass"] and "new is worse" in found[1].summary


def test_fallback_rows_under_a_name_of_their_own_are_no_variant():
    log = shop(lift=0.5).with_columns(model=pl.when(pl.col("id") % 20 == 0).then(pl.lit("popular")).otherwise("model"))
    found = check(log, fallback="model = 'popular'").experiment
    assert [(variant.name, variant.decision) for variant in found.variants] == [("old", None), ("new", "better")]
    assert (found.crossed, found.visitors) == (0, log.filter(pl.col("model") != "popular")["user"].n_unique())


def test_traffic_split_by_request_withholds_the_decision():
    log = shop().with_columns(model=pl.when(pl.col("id") % 2 == 0).then(pl.lit("old")).otherwise(pl.lit("new")))
    result = check(log)
    assert result.experiment.crossed == (log.group_by("user").agg(pl.col("model").n_unique())["model"] > 1).sum()
    assert (finding(result, "crossed").status, result.experiment.variants[1].decision) == ("warn", "withheld")


@pytest.mark.parametrize(
    ("experiment", "message"),
    [
        ({"outcomes": "nowhere.parquet"}, "nowhere.parquet"),
        ({"control": "olde", "split": {}}, "No visitor met the control"),
        ({"value": "amout"}, "Did you mean amount"),
        ({"value": "os"}, "needs finite numbers"),
        ({"outcomes": pl.DataFrame({"user": range(9), "entered": True, "amount": np.inf})}, "finite"),
        ({"start": "2026-04-01"}, "no visit from 2026-04-01"),
        ({"outcomes": pl.DataFrame({"user": [-1], "entered": [True], "amount": [5.0]})}, "No visitor has an outcome"),
    ],
)
def test_with_nothing_to_compare_the_run_warns_and_keeps_its_verdict(experiment, message):
    result = check(shop(visits=600), experiment=experiment)
    assert (result.status, result.experiment, result.feature("price").status) == ("warn", None, "pass")
    assert message in finding(result, "not-compared").summary


@pytest.mark.parametrize(
    ("rules", "message"),
    [
        ({"experiment": {"outcomes": "orders/{date}.csv"}}, "every day of the experiment"),
        ({"entities": []}, "needs `visitor`"),
        ({"variant": None}, "needs `variant`"),
        ({"features": {"amount": {"sensitive": True}}}, "amount, which is sensitive"),
    ],
)
def test_bad_rules_say_what_to_change(rules, message):
    with pytest.raises(skewcheck.SkewcheckError, match=message):
        check(shop(visits=600), **rules)


def test_a_sensitive_segment_is_left_out():
    result = check(shop(visits=600), segments="os", features={"os": {"sensitive": True}})
    assert "android" not in result.model_dump_json()


def test_a_log_that_lacks_the_first_days_warns():
    result = check(shop(visits=600), experiment={"start": "2026-02-20"})
    assert finding(result, "days").summary.endswith("its first visit is on 2026-03-01.")


@pytest.mark.parametrize("time", [pl.col("ts").dt.date(), pl.when(pl.col("model") == "old").then("ts")])
def test_outcomes_with_only_a_date_or_with_no_time_still_count(time):
    log = shop(lift=0.5)
    outcomes = log.select("user", "entered", "amount", ts=time)
    result = check(log.drop("entered", "amount"), experiment={"outcomes": outcomes})
    assert {variant.name: figures(variant) for variant in result.experiment.variants} == by_hand(log)


def test_a_segment_that_carries_a_sensitive_columns_values_is_left_out():
    log = shop(visits=2000).with_columns(illness=pl.when(pl.col("id") % 2 == 0).then(pl.lit("mumps")).otherwise("os"))
    rules = {"key": "id", "variant": "model", "entities": "user", "features": {"illness": {"sensitive": True}}}
    offline = log.select("id", "os", "illness")
    result = skewcheck.check(log.with_columns(os="illness"), offline, segments="os", experiment=EXPERIMENT, **rules)
    assert result.experiment.visitors and "mumps" not in result.model_dump_json()


@pytest.mark.parametrize(("column", "blank"), [("user", None), ("user", ""), ("ts", None)])
def test_visits_that_one_variant_loses_withhold_the_decision_and_those_that_all_lose_do_not(column, blank):
    def losing(log, rows):
        log = log.with_columns(pl.col("user").cast(str))
        lost = log.with_columns(pl.when(rows).then(pl.lit(blank)).otherwise(column).alias(column))
        marks = log.filter(pl.col("model") == "new").select(rows)
        return check(log, experiment={"split": {}, "visits": lost}, out="out"), marks

    uneven, marks = losing(shop(), (pl.col("model") == "new") & (pl.col("amount") > 15))
    assert uneven.experiment.lost_visits == {"new": pytest.approx(marks.mean().item())}
    assert (finding(uneven, "lost-visits").status, uneven.experiment.variants[1].decision) == ("warn", "withheld")
    even, _ = losing(shop(lift=0.5), pl.col("id") % 5 == 0)
    assert (even.status, even.experiment.variants[1].decision, even.experiment.crossed) == ("pass", "better", 0)
    assert "no visitor or time: up to 2" in Path("out/report.html").read_text()
