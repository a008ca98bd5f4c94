"""The wrong model in production: the logged score, judged as a feature is."""

import datetime as dt

import numpy as np
import polars as pl
import pytest

import skewcheck
from tests.support import cli

pytestmark = pytest.mark.slow

ROWS, START = 3000, dt.datetime(2026, 3, 1, tzinfo=dt.UTC)
ON_HOST, SCORE = pl.col("host") == "h3", pl.col("score")


def model(rows):
    return 1 / (1 + np.exp(-np.asarray(rows["a"] + rows["b"])))


def sides(rows=ROWS):
    random = np.random.default_rng(0)
    offline = pl.DataFrame({"id": range(rows), "a": random.normal(size=rows), "b": random.normal(size=rows)})
    offline = offline.with_columns(score=model(offline), y=(random.random(rows) < model(offline)).astype(int))
    serving = offline.drop("y").with_columns(
        host=random.choice([f"h{n}" for n in range(8)], rows),
        ts=START + pl.duration(seconds=pl.col("id") * 86400 // rows),
    )
    return serving, offline


SERVING, OFFLINE = sides()
OLD_MODEL = 1 / (1 + (-1.02 * pl.col("a") - 0.97 * pl.col("b")).exp())
MARGIN = (SCORE / (1 - SCORE)).log()


def where(condition, score, serving=SERVING):
    return serving.with_columns(score=pl.when(condition).then(score).otherwise("score"))


def check(serving, with_model=True, offline=OFFLINE, impact=(), **rules):
    given = {"label": "y", "score": "score", **dict(impact)}
    if with_model:
        given["model"], offline = {"python": model, "inputs": ["a", "b"]}, offline.drop("score")
    return skewcheck.check(
        serving, offline, **{"key": "id", "time": "ts", "date": START.date(), "impact": given, **rules}
    )


both_ways = pytest.mark.parametrize("with_model", [True, False])


@both_ways
def test_one_host_with_an_old_model_fails_though_the_gap_may_be_chance(with_model):
    result = check(where(ON_HOST, OLD_MODEL), with_model)
    score, [finding] = result.feature("score"), result.findings
    assert not result.impact.main.is_sure
    assert (finding.id, finding.status, "host h3" in finding.summary) == ("feature/score", "fail", True)
    assert (score.compared, score.mismatches) == (ROWS, pytest.approx(len(SERVING.filter(ON_HOST)), abs=3))
    assert [found.where for found in score.slices] == [{"host": "h3"}]


def test_a_rollback_has_its_onset_and_a_fallback_its_cause():
    noon = START + dt.timedelta(hours=12)
    onset = check(where(pl.col("ts") >= noon, OLD_MODEL)).feature("score").onset
    assert abs(onset - noon) < dt.timedelta(minutes=5)
    [cause] = check(where(pl.col("id") % 20 == 0, 0.5)).feature("score").causes
    assert (cause.kind, cause.value) == ("default", 0.5)


@both_ways
@pytest.mark.parametrize(
    "logged", [SCORE, SCORE.cast(pl.Float32), SCORE.round(4), SCORE.round_sig_figs(4), SCORE.round(2).cast(pl.Float32)]
)
def test_the_right_model_passes_however_its_scores_are_stored(logged, with_model):
    result = check(SERVING.with_columns(score=logged), with_model)
    assert (result.status, result.feature("score").compared, result.feature("score").mismatches) == ("pass", ROWS, 0)


@both_ways
@pytest.mark.parametrize("rules", [{}, {"features": {"a": {"abs_tol": 5}}}, {"ignore": "a"}], ids=str)
def test_a_score_that_follows_from_skewed_features_is_not_blamed(rules, with_model):
    served = SERVING.with_columns(pl.col("a") + 0.1 * ON_HOST)
    score = check(served.with_columns(score=model(served)), with_model, **rules).feature("score")
    assert (score.status, score.compared) == ("pass", ROWS if with_model else len(SERVING.filter(~ON_HOST)))


@both_ways
@pytest.mark.parametrize("logged", [MARGIN, MARGIN.cast(pl.Float32), SCORE * 100, SCORE**2, (SCORE > 0.5) * 1.0])
def test_a_monotone_rescaling_only_warns(logged, with_model):
    result = check(SERVING.with_columns(score=logged), with_model, impact={"metric": "accuracy", "max_loss": 1})
    [finding] = [finding for finding in result.findings if finding.id.startswith("feature/")]
    assert (finding.status, "another scale" in finding.summary) == ("warn", True)


def test_a_rescaling_hides_no_wrong_host():
    score = check(where(ON_HOST, OLD_MODEL).with_columns(score=MARGIN)).feature("score")
    assert (score.status, [found.where for found in score.slices]) == ("fail", [{"host": "h3"}])


@pytest.mark.parametrize(
    ("wrong", "logged"),
    [(True, pl.lit(0.5)), (True, 1 - SCORE), (True, OLD_MODEL), (~ON_HOST, MARGIN), (ON_HOST, MARGIN)],
)
def test_what_is_no_rescaling_of_all_scores_fails(wrong, logged):
    serving = where(wrong, logged)
    score, changed = check(serving).feature("score"), (serving["score"] != SERVING["score"]).sum()
    assert (score.status, score.mismatches) == ("fail", pytest.approx(changed, rel=0.1))


def test_a_softmax_within_each_list_is_a_rescaling():
    serving, offline = (side.with_columns(request=pl.col("id") // 5) for side in (SERVING, OFFLINE))
    logged = serving.with_columns(score=MARGIN.exp() / MARGIN.exp().sum().over("request"))
    assert check(logged, offline=offline, impact={"group": "request"}).feature("score").status == "warn"


@pytest.mark.parametrize(
    ("every", "rules", "status"),
    [
        (1500, {}, "pass"),
        (200, {}, "warn"),
        (50, {}, "fail"),
        (50, {"max_mismatch_rate": 0.05}, "warn"),
        (50, {"abs_tol": 0.02}, "pass"),
    ],
)
def test_the_score_has_a_features_budget_and_tolerance(every, rules, status):
    result = check(where(pl.col("id") % every == 7, SCORE + 0.01), features={"score": rules})
    assert (result.status, result.feature("score").status) == (status, status)


def test_nothing_is_said_of_the_score_where_an_input_is_not_logged():
    assert "score" not in [feature.name for feature in check(SERVING.drop("b")).features]


def test_scores_and_slices_give_no_sensitive_value_away():
    serving = where(ON_HOST, OLD_MODEL)
    result = check(serving, features={"host": {"sensitive": True}, "a": {"sensitive": True}})
    assert (result.status, result.feature("score").examples) == ("fail", [])
    assert "h3" not in result.model_dump_json()


@pytest.mark.parametrize(
    "logged",
    [
        pl.concat_list(SCORE),
        pl.concat_list(1 - SCORE, SCORE),
        pl.concat_list(1 - SCORE, SCORE).implode().over("id", mapping_strategy="group_to_rows"),
        pl.format("[[{}]]", SCORE),
        pl.format("[[{}, {}]]", 1 - SCORE, SCORE),
    ],
)
@both_ways
def test_a_prediction_logged_as_a_list_is_the_score(logged, with_model):
    result = check(SERVING.with_columns(score=logged), with_model)
    assert (result.status, result.impact.main.gap, result.feature("score").compared) == ("pass", 0, ROWS)


def test_a_word_in_place_of_a_score_is_an_unscored_row():
    logged = where(pl.col("id") < 100, pl.lit("timeout"), SERVING.cast({"score": pl.String}))
    result = check(logged, with_model=False)
    assert ([finding.id for finding in result.findings], result.feature("score").compared) == (
        ["impact/unscored"],
        2900,
    )


def test_explain_shows_the_stored_rows_and_exports_no_others():
    where(ON_HOST, OLD_MODEL).write_parquet("log.parquet")
    OFFLINE.write_parquet("offline.parquet")
    check("log.parquet", False, "offline.parquet", out="run")
    shown, exported = cli("explain", "run", "score"), cli("explain", "run", "score", "--export", "rows.csv")
    assert (shown.status, "host is h3" in shown.said, shown.stderr) == (0, True, "")
    assert (exported.status, "are not kept" in exported.said) == (2, True)


def test_it_is_one_incident_that_resolves_with_the_host(tmp_path):
    def night(day, serving):
        later = serving.with_columns(pl.col("ts") + pl.duration(days=day), pl.col("id") + day * ROWS)
        offline = OFFLINE.with_columns(pl.col("id") + day * ROWS)
        return check(later, offline=offline, name="risk", date=START.date() + dt.timedelta(days=day), save=True).history

    first, second, *_, last = (night(day, where(ON_HOST & (day < 2), OLD_MODEL)) for day in range(5))
    assert [[incident.id for incident in found.incidents] for found in (first, second, last)] == [
        ["feature/score"],
        ["feature/score"],
        [],
    ]
