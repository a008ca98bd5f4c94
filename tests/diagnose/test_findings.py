"""The sentences, their grouping and order, and what they withhold."""

import re

import polars as pl
from polars import col

import skewcheck
from skewcheck.pipeline.check import new_result
from skewcheck.pipeline.verdict.faults import in_order_of_damage, judge_faults
from skewcheck.result.feature import FeatureResult
from skewcheck.result.impact import FeatureImpact, Impact
from skewcheck.rules.load import load_rules
from tests.diagnose.shop import after, check, day, kinds, on, some

FRAME = day(2000, 2)
price, views = col("price"), col("views")
IN_CENTS = {"price": on((col("platform") == "ios") & after(14, 5), price * 100, price)}


def about_features(result):
    return [finding for finding in result.findings if finding.id.startswith("feature/")]


def test_a_finding_says_what_where_and_since_when():
    (finding,) = about_features(check(FRAME, IN_CENTS, segments=["platform"]))
    assert finding.summary.startswith("price is 100 times larger in serving on platform ios since 14:0")
    assert (finding.id, finding.alert_summary) == ("feature/price", None)


def test_an_alert_names_values_of_declared_segments_only():
    (finding,) = about_features(check(FRAME, IN_CENTS))
    assert "ios" in finding.summary
    assert "on one value of platform since" in finding.alert_summary and "ios" not in finding.alert_summary


def test_features_with_one_cause_on_the_same_rows_are_one_finding():
    lost = {name: on(some(0.1), None, col(name)) for name in ("price", "views", "category")}
    result = check(FRAME, lost | {"score_a": on(col("luck") > 0.95, None, col("score_a"))})
    assert [(f.id, sorted(f.features)) for f in about_features(result)] == [
        ("feature/category", ["category", "price", "views"]),
        ("feature/score_a", ["score_a"]),
    ]
    assert [(group.features, group.overlap) for group in result.together] == [(["category", "price", "views"], 1)]
    assert result.feature("price").shares_cause_with == ["category", "views"]
    assert result.feature("price").causes[0].summary.endswith("same rows: category and views")


def test_different_causes_on_the_same_rows_fail_together_but_are_told_apart():
    result = check(FRAME, {"price": on(some(), price * 100, price), "views": on(some(), views + 1, views)})
    assert [group.features for group in result.together] == [["price", "views"]]
    assert len(about_features(result)) == 2


def test_a_few_rows_inside_another_features_many_are_not_together():
    few = some(0.5) & (col("request") < 6)
    assert check(FRAME, {"price": on(some(0.5), None, price), "views": on(few, None, views)}).together == []


def test_two_causes_are_told_with_their_shares():
    (finding,) = about_features(check(FRAME, {"price": on(some(0.1), None, on(some(0.4), 0.0, price))}))
    assert re.fullmatch(
        r"price differs on \d+% of rows: it falls back to 0 in serving \(7\d% of the mismatches\) "
        r"and is missing in serving \(2\d% of the mismatches\)",
        finding.summary,
    )


def test_a_thousand_absent_features_are_one_short_finding():
    serving = pl.DataFrame({"id": [1, 2], "x": [1, 2]})
    result = skewcheck.check(serving, serving.with_columns(**{f"f{n:03}": n for n in range(1000)}), key="id")
    (finding,) = about_features(result)
    assert (result.status, len(finding.features)) == ("fail", 1000)
    assert len(finding.summary) < 120 and "--ignore f000," in finding.advice and len(finding.advice) < 200


def test_damage_orders_findings_before_rate_does():
    rules = load_rules(None, {"serving": "a", "offline": "b", "key": "id", "impact": {"label": "y", "score": "s"}})
    result = new_result(rules)
    result.impact = Impact(task="regression", metric="mae", metric_title="MAE", higher_is_better=False)
    result.features = [
        FeatureResult(name=name, status=status, mismatches=1, rate=rate, impact=FeatureImpact(effect=effect))
        for name, status, rate, effect in [
            ("wide", "fail", 0.9, 0.003),
            ("dear", "fail", 0.2, 0.065),
            ("w", "warn", 0.01, 1),
        ]
    ] + [FeatureResult(name="drifted", status="fail", reason="its PSI is 0.4, over the limit of 0.2")]
    assert [finding.summary for finding in judge_faults(in_order_of_damage(result), rules)] == [
        "dear differs on 20% of rows; MAE rises by 0.065",
        "wide differs on 90% of rows; MAE rises by 0.003",
        "drifted's PSI is 0.4, over the limit of 0.2",
        "w differs on 1% of rows; MAE rises by 1",
    ]


def test_a_sensitive_feature_shows_no_parameter():
    result = check(FRAME, {"price": price + 4321.5}, features={"price": {"sensitive": True}})
    assert kinds(result.feature("price")) == ["offset"]
    assert "4321" not in result.model_dump_json().replace(",", "")


def test_a_sensitive_segment_that_is_wholly_broken_fails_with_its_value_hidden():
    frame = FRAME.with_columns(platform=on(some(0.009), pl.lit("secret"), col("platform")))
    served = {"price": on(some(0.009), price * 100, price)}
    result = check(frame, served, segments=["platform"], features={"platform": {"sensitive": True}})
    feature = result.feature("price")
    assert (feature.status, feature.rate < 0.01) == ("fail", True)
    assert [found.where for found in feature.slices] == [{"platform": "(hidden)"}]
    assert "secret" not in result.model_dump_json()


def test_a_sensitive_time_decides_the_verdict_and_dates_nothing():
    frame = day(6000, 1, days=3).with_columns(balance=col("score_a").cum_sum().over("user"), nightly=col("score_a"))
    served = {
        "price": on(after(71, 30), price * 100, price),
        "balance": on(after(40), None, col("balance")).forward_fill().over("user").fill_null(col("balance")),
        "nightly": on(col("ts").dt.hour() == 3, None, col("nightly")),
    }
    result = check(frame, served, features={"ts": {"sensitive": True}})
    late, frozen, nightly = map(result.feature, served)
    assert (late.status, late.rate < 0.01, kinds(frozen)) == ("fail", True, ["frozen"])
    assert [found.where for found in nightly.slices] == [{"hour of day (UTC)": "(hidden)"}]
    assert not re.search(r"2026-03|\d\d:\d\d", result.model_dump_json(include={"features", "findings"}))


def test_a_feature_that_holds_a_sensitive_ones_values_is_hidden_too():
    frame = FRAME.with_columns(email="secret" + col("user").cast(pl.String))
    served = {"category": on(some(), col("email"), col("category"))}
    result = check(frame, served, features={"email": {"sensitive": True}})
    assert result.feature("category").causes[0].column == "email"
    assert "secret" not in result.model_dump_json()


def test_a_constant_from_the_data_is_in_no_sentence():
    result = check(FRAME, {"category": on(some(), pl.lit("Jo Bloggs"), col("category"))}, examples=0)
    assert kinds(result.feature("category")) == ["default"]
    assert "Bloggs" not in result.model_dump_json()


def test_the_log_column_that_holds_an_absent_sensitive_feature_names_no_slice():
    offline = FRAME.select("request", "item", "price", faith="secret " + col("country"))
    serving = offline.with_columns(price=on(col("faith") == "secret JP", None, price)).rename({"faith": "logged"})
    result = skewcheck.check(serving, offline, key=["request", "item"], features={"faith": {"sensitive": True}})
    assert [found.where for found in result.feature("price").slices] == [{"logged": "(hidden)"}]
    assert "secret" not in result.model_dump_json()


def test_sensitive_features_with_different_faults_do_not_share_a_cause():
    served = {"price": on(some(), price.round(), price), "label": on(some(), col("label").str.head(6), col("label"))}
    result = check(FRAME.with_columns(label=col("category") + " aisle"), served, features={"*": {"sensitive": True}})
    assert [(kinds(f), f.shares_cause_with) for f in map(result.feature, served)] == [(["precision"], [])] * 2
