"""Limits on the candidate's own figures."""

import datetime as dt
import time

import polars as pl
import pytest

from tests.release.logs import gate, lists, reasons

LOG = lists()
REQUEST, STRONG, Y = pl.col("request"), pl.col("strong"), pl.col("y")
BROKEN_IN_ITALY = pl.when(country="it").then("noise").otherwise("strong")


def test_a_floor_and_a_ceiling():
    value = gate(LOG).gate.serving.metrics["mrr"].candidate
    limits = [{"min": value}, {"max": value}, {"min": value + 1e-6}, {"max": value - 1e-6}]
    result = gate(LOG, constraints=[{"metric": "mrr", **limit} for limit in limits])
    assert [constraint.met for constraint in result.gate.constraints] == [True, True, False, False]
    assert (result.status, result.gate.serving.won) == ("fail", True)


def test_a_floor_in_every_segment_names_the_worst():
    floor = {"metric": "mrr", "min": 0.6}
    assert gate(LOG, BROKEN_IN_ITALY, "noise", constraints=[floor]).status == "pass"
    result = gate(LOG, BROKEN_IN_ITALY, "noise", constraints=[floor | {"in_every": "country"}])
    (found,) = result.gate.constraints
    assert (found.where, found.cases, found.segments_judged, found.segments_failing) == ({"country": "it"}, 100, 3, 1)
    assert found.value == pytest.approx(gate(LOG.filter(country="it"), "noise").gate.serving.metrics["mrr"].candidate)
    assert "where country is it" in result.findings[0].summary
    assert "in one value of country" in result.findings[0].alert_summary


def test_a_tiny_or_missing_segment_counts_unless_the_rules_skip_it():
    rows = LOG.with_columns(
        country=pl.when(REQUEST > 1).then("country"), strong=pl.when(REQUEST > 1).then(STRONG).otherwise(-Y)
    )
    floor = {"metric": "mrr", "min": 0.6, "in_every": "country"}
    assert gate(rows, constraints=[floor]).gate.constraints[0].where == {"country": None}
    skipping = gate(rows, constraints=[floor | {"min_cases": 3}])
    assert (skipping.status, len(reasons(skipping, "warn"))) == ("pass", 1)
    assert gate(rows, constraints=[floor | {"min_cases": 1000}]).status == "error"


@pytest.mark.parametrize("max_rows", [1_000_000, 400], ids=["whole", "sampled"])
def test_the_worst_cases_are_those_of_every_row(max_rows):
    rows = LOG.with_columns(amount=REQUEST * 1.0)
    missed = rows.filter(Y == 1, STRONG < 0.5)
    day, most = missed.group_by(pl.col("ts").dt.date()).len().sort("len", "ts", descending=[True, False]).row(0)
    impact = {"label": "y", "cost": {"false_negative": "amount", "false_positive": 2}, "max_rows": max_rows}
    limits = [{"metric": "false_negatives_per_day", "max": most - 1}, {"metric": "max_cost", "max": 1000}]
    result = gate(rows, impact=impact, constraints=limits)
    daily, cost = result.gate.constraints
    assert (daily.value, daily.day, daily.met, daily.cases) == (most, day, False, 1500)
    assert (cost.value, cost.met) == (missed["amount"].max(), True)
    assert (result.gate.sample is None) == (max_rows > 1500)

    limit = {"metric": "max_error", "max": 1, "in_every": "country"}
    result = gate(rows, impact={"task": "regression", "label": "y", "max_rows": max_rows}, constraints=[limit])
    worst = rows.with_columns(error=(STRONG - Y).abs()).top_k(1, by="error").row(0, named=True)
    assert (result.gate.constraints[0].value, result.gate.constraints[0].where) == (
        worst["error"],
        {"country": worst["country"]},
    )


def test_a_positive_with_no_score_is_a_false_negative():
    limit = {"metric": "false_negatives_per_day", "max": 0}
    rows = LOG.with_columns(sure=pl.when(REQUEST != 150).then(Y * 1.0))
    (found,) = gate(rows, "sure", impact={"label": "y"}, constraints=[limit]).gate.constraints
    assert (found.value, found.day) == (1, dt.date(2026, 3, 2))


def test_a_worst_case_refuses_a_sample_of_the_log():
    result = gate(
        LOG,
        impact={"task": "regression", "label": "y"},
        rules={"sample": 0.5},
        constraints=[{"metric": "max_error", "max": 9}],
    )
    assert "leave out `sample`" in reasons(result, "error")["run/error"]


def test_scoring_time_is_that_of_one_request():
    sizes = []

    def slow(rows):
        sizes.append(len(rows))
        time.sleep(0.002)
        return rows["strong"]

    result = gate(LOG, {"python": slow, "frame": "polars"}, max_scoring_time="1ms")
    assert (result.status, result.gate.constraints[0].metric, sizes[-1]) == ("fail", "scoring_time", 5)
    assert gate(LOG, max_scoring_time="1m").status == "pass"


def test_sensitive_values_stay_out_of_the_result():
    rows = LOG.with_columns(amount=pl.lit(987654.0), country=pl.col("country") + "-secret")
    hidden = {"features": {"amount": {"sensitive": True}, "country": {"sensitive": True}}}
    limits = [{"metric": "max_cost", "max": 1}, {"metric": "auc", "min": 1, "in_every": "country"}]
    result = gate(rows, impact={"label": "y", "cost": {"false_negative": "amount"}}, rules=hidden, constraints=limits)
    assert len(reasons(result)) == 2
    assert not [text for text in ("987654", "987,654", "-secret") if text in result.model_dump_json()]
