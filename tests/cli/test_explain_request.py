"""One request in depth."""

import datetime as dt
import json
from pathlib import Path

import polars as pl
import pytest
import yaml

import skewcheck
from tests.support import cli

pytestmark = pytest.mark.slow

NOON = dt.datetime(2026, 3, 1, 12, tzinfo=dt.UTC)
OFFLINE = pl.DataFrame(
    [
        {"request": f"r{r}", "item": i, "price": 10.0 * i + r, "colour": "red", "same": r, "bought": int(i == 3)}
        for r in range(60)
        for i in (1, 2, 3)
    ]
)
is_odd = (pl.col("request") == "r1") & (pl.col("item") == 3)
# In r1 the best item's price is in the wrong unit and its colour is missing, and serving lists one more.
SERVING = pl.concat(
    [
        OFFLINE.with_columns(
            price=pl.when(is_odd).then(0.31).otherwise("price"), colour=pl.when(~is_odd).then("colour")
        ),
        OFFLINE.slice(3, 1).with_columns(item=pl.lit(4, pl.Int64), price=15.0),
    ]
)
KEY = ["request", "item"]


def ranked(detail):
    return [(row.key["item"], row.offline.rank, row.serving.rank, row.only_in) for row in detail.rows]


@pytest.fixture
def run():
    SERVING.write_parquet("serving.parquet")
    OFFLINE.write_parquet("offline.parquet")
    Path("one_ranker.py").write_text("def score(rows):\n    open('ran', 'w').close()\n    return rows['price']\n")
    impact = {"group": "request", "label": "bought", "model": {"python": "one_ranker:score"}}
    rules = {"serving": "serving.parquet", "offline": "offline.parquet", "key": KEY, "impact": impact}
    Path("rules.yaml").write_text(yaml.safe_dump(rules))
    assert cli("check", "rules.yaml", "--out", "run").status < 2
    Path("ran").unlink()
    return "run"


def test_both_rankings_and_every_difference(run):
    ran, detail = cli("explain", run, "--request", "r1"), skewcheck.load(run).request("r1")
    assert ranked(detail) == [(2, 2, 1, None), (4, None, 2, "serving"), (1, 3, 3, None), (3, 1, 4, None)]
    last = detail.rows[-1]
    assert (last.label, last.offline.score, last.serving.score) == (1, 31, 0.31)
    assert [(d.feature, d.offline, d.serving) for row in detail.rows for d in row.differences] == [
        ("price", 31, 0.31),
        ("colour", "red", None),
    ]
    assert (ran.status, ran.stdout.strip()) == (0, str(detail))
    assert "request is r1: 4 rows; 2 of 3 features differ." in ran.said and '3 colour "red" missing' in ran.said
    assert cli("explain", run, "--request", "r1", "--json").json == json.loads(detail.model_dump_json())
    # One row keeps its ranks in the whole list.
    assert ranked(skewcheck.load(run).request("r1", 3)) == [(3, 1, 4, None)]


def test_someone_elses_result_runs_no_model_without_the_rules(run, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(Path("elsewhere").absolute()))
    ran = cli("explain", run, "--request", "r1")
    assert ran.status == 0 and "No model was run" in ran.said and "0.31" in ran.said and not Path("ran").exists()
    assert "serving rank" in cli("explain", run, "--request", "r1", "--rules", "rules.yaml").said


def test_logged_scores_a_time_in_the_key_and_text_among_numbers():
    times = [NOON + dt.timedelta(seconds=n) for n in range(3)]
    offline = pl.DataFrame({"user": 7, "ts": times, "x": [1, 2, 3], "y": [0, 1, 1], "p": [0.1, 0.8, 0.9]})
    serving = offline.with_columns(x=pl.Series(["1", "oops", "3"]), p=pl.Series([0.1, 0.3, 0.9]))
    result = skewcheck.check(serving, offline, key=["user", "ts"], impact={"label": "y", "score": "p"})
    (row,) = result.request(7, "2026-03-01T12:00:01Z").rows
    assert (row.offline.score, row.serving.score, row.serving.rank, row.label) == (0.8, 0.3, None, 1)
    assert [(d.offline, d.serving) for d in row.differences] == [(2, "oops")]


def test_a_replay_calls_nothing_again():
    calls = []
    requests = pl.DataFrame({"id": [1, 2], "ts": [NOON, NOON]})
    serving = {"python": lambda request: calls.append(request) or {"x": 5}, "requests": requests}
    result = skewcheck.check(serving, pl.DataFrame({"id": [1, 2], "x": [5, 6]}), key="id", time="ts")
    assert [(d.offline, d.serving) for d in result.request(2).rows[0].differences] == [(6, 5)] and len(calls) == 2


def test_with_no_examples_only_names_and_ranks_are_shown():
    impact = {"group": "request", "label": "bought", "model": lambda rows: rows["price"]}
    detail = skewcheck.check(SERVING, OFFLINE, key=KEY, impact=impact, examples=0).request("r1")
    assert detail.rows[-1].serving.rank == 4 and "price" in str(detail)
    assert not any(value in detail.model_dump_json() for value in ("r1", "31", '"red"'))


def test_a_long_list_shows_its_top_and_its_positives():
    offline = pl.select(request=pl.lit("r"), item=pl.int_range(100)).with_columns(x="item", y=pl.col("item") == 5)
    serving = offline.with_columns(x=pl.when(pl.col("item") == 1).then(0).otherwise("x"))
    impact = {"group": "request", "label": "y", "model": lambda rows: rows["x"]}
    said = " ".join(str(skewcheck.check(serving, offline, key=KEY, impact=impact).request("r")).split())
    assert " 5 95 95 " in said and "And 79 more rows" in said and "only in the rows left out: x" in said


@pytest.mark.parametrize(
    ("arguments", "said"),
    [
        (["--request", "r1' or '1'='1"], "compared no row with that request"),
        (["--request", "r1", "--request", "1", "--request", "1"], "named by request and item"),
        ([], "Give a feature's name, or --request"),
        (["price", "--request", "r1"], "Give a feature's name, or --request"),
    ],
)
def test_what_cannot_be_shown_exits_2(run, arguments, said):
    ran = cli("explain", run, *arguments)
    assert ran.status == 2 and said in ran.said
