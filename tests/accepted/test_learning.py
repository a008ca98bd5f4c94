"""`skewcheck accept`, and the file that it writes."""

import datetime as dt

import numpy as np
import polars as pl
import pytest

import skewcheck
from skewcheck.accepted.proposal import NotAccepted
from skewcheck.rules.accepted import load_accepted
from skewcheck.stats.intervals import binomial_lower_bound
from skewcheck.stats.significance import binomial_llr
from tests.accepted.service import DAYS, DRAW, HOUR, RANGE, check, learn, where, write_day, write_rules
from tests.support import cli, write

VIEWS, SALES, PRICE = pl.col("views"), pl.col("sales"), pl.col("price")


def test_the_file_reads_back_as_what_was_learned(learned):
    folder, outcome = learned
    accepted = load_accepted(folder / "accepted.yaml")
    assert {name: (entry.kind, entry.hours, list(entry.features)) for name, entry in accepted.faults.items()} == {
        "lower": ("lower", [], ["views", "share"]),
        "missing": ("missing", [], ["views", "sales", "share"]),
        "different 00:00-04:30": ("different", ["00:00-04:30"], ["sales"]),
    }
    views = accepted.faults["lower"].features["views"]
    assert (views.size, views.max_size, views.rate) == (1, 2, pytest.approx(0.042, abs=0.008))
    assert str(outcome).count("It would hide") == outcome.text.count("It would hide") == 3
    assert "item-7" not in outcome.text
    assert len(outcome.text.splitlines()) < 40


@pytest.mark.slow
def test_the_command_keeps_no_history_and_replaces_a_file_only_when_told(shop):
    write_rules(shop, accepted="accepted.yaml")
    (file := shop / "accepted.yaml").write_text("reviewed, and not YAML: [")
    ran = cli("accept", "rules.yaml", "--date", RANGE)
    assert (ran.status, file.read_text()) == (2, "reviewed, and not YAML: [")
    assert "--force" in ran.said
    ran = cli("accept", "rules.yaml", "--date", "2026-03-02..2026-03-05", "--force")
    assert ran.status == 0
    assert "2026-03-05 was not used" in ran.said
    assert "The rules already name it" in ran.said
    assert len(load_accepted(file).faults) == 3
    assert not (shop / "reports").exists()


@pytest.mark.parametrize(
    ("keys", "said"),
    [
        ({"date": "2026-03-01"}, "One day"),
        ({"date": "2026-03-01..soon"}, "a range of dates"),
        ({"date": "2026-04-01..2026-04-03"}, "Only 0 of the 3 days"),
        ({"date": RANGE, "key": []}, "need `key`"),
        ({"date": RANGE, "serving": "a.parquet", "offline": "b.parquet"}, "the same rows"),
        ({"date": "2026-03-01..2026-03-02", "include": "view"}, "no feature view"),
    ],
)
def test_what_cannot_be_learned_from_is_refused(shop, keys, said):
    with pytest.raises(skewcheck.SkewcheckError, match=said):
        skewcheck.accept("rules.yaml", out="new.yaml", **keys)
    assert not (shop / "new.yaml").exists()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("changes", "feature", "sign"),
    [
        (lambda day: [where(DRAW < 0.01, "sales", SALES * 100)], "sales", "cause"),
        (lambda day: [where((DRAW < 0.2) & (day >= 3), "sales", SALES - 1)], "sales", "onset"),
        (lambda day: [where((DRAW < 0.2) & (day >= 1), "views", VIEWS - 1)], "views", "onset"),
        (lambda day: [where(pl.col("country") == "jp", "views", None)], "views", "segment"),
        (lambda day: [where(True, "views", VIEWS - (DRAW * 12).cast(int))], "views", "common"),
        (lambda day: [where(pl.col("item") == "item-7707", "views", 0)], "views", "segment"),
        (lambda day: [where(True, "sales", SALES - 12)], "sales", "common"),
    ],
    ids=["unit", "last day", "second day", "segment", "common", "entity", "wrong batch"],
)
def test_a_bug_is_left_out_and_named(tmp_path, changes, feature, sign):
    outcome = learn(tmp_path, changes)
    assert outcome.proposal.left_out[feature].sign == sign
    assert f"{feature} is left out" in str(outcome)
    assert not any(feature in entry.features for entry in outcome.proposal.accepted.faults.values())
    assert ("share" in outcome.proposal.left_out) == (feature == "views")
    assert check(tmp_path, *changes(DAYS)).feature(feature).status == "fail"


@pytest.mark.slow
@pytest.mark.parametrize(
    "changes",
    [
        lambda day: [where(DRAW < 0.1, "price", PRICE * 100)],
        lambda day: [where((DRAW < 0.1) & (day >= 2), "price", None)],
    ],
    ids=["unit", "onset"],
)
def test_a_bug_is_accepted_by_name(tmp_path, changes):
    outcome = learn(tmp_path, changes, include="price")
    assert "price is accepted because you named it" in str(outcome)
    assert check(tmp_path, *changes(DAYS)).status == "pass"


@pytest.mark.slow
def test_a_costly_fault_is_left_out(tmp_path):
    (tmp_path / "by_views.py").write_text("def model(rows): return rows['views'].fillna(0) / 100")
    impact = {"label": "y", "model": {"python": "by_views:model", "inputs": ["views"]}}
    outcome = learn(tmp_path, lambda day: [where(DRAW < 0.15, "views", None)], impact=impact)
    assert outcome.proposal.left_out["views"].sign == "cost"
    assert "sales" not in outcome.proposal.left_out


@pytest.mark.slow
def test_one_bad_day_widens_no_limit(tmp_path):
    def outage(day):
        return [where((HOUR < 12) & (day == 1), "sales", SALES + 1), where((HOUR == 9) & (day == 2), "views", None)]

    outcome = learn(tmp_path, outage)
    assert outcome.proposal.unusual["sales"] == [dt.date(2026, 3, 2)]
    assert "2026-03-03 was unusual for views" in str(outcome)
    assert check(tmp_path).status == "pass"
    assert check(tmp_path, *outage(1)).feature("sales").status == "fail"
    assert check(tmp_path, *outage(2)).feature("views").status == "fail"


@pytest.mark.slow
def test_the_file_holds_nothing_in_a_sensitive_unit(tmp_path):
    outcome = learn(tmp_path, features={"sales": {"sensitive": True}, "ts": {"sensitive": True}})
    limits = [
        entry.features["sales"]
        for entry in outcome.proposal.accepted.faults.values()
        if entry.kind != "missing" and "sales" in entry.features
    ]
    assert [(found.relative, found.size < 0.5) for found in limits] == [(True, True)]
    assert "04:30" not in outcome.text + str(outcome)
    assert check(tmp_path).status == "pass"
    assert check(tmp_path, where(HOUR < 4, "sales", SALES * 2)).feature("sales").status == "fail"


@pytest.mark.slow
def test_a_batch_that_is_behind_all_day_must_land_on_time(tmp_path):
    def write_batch(day, lands):
        """Offline counts the hours so far, and serving has the count of the last midnight that has landed."""
        date = write_day(
            tmp_path, day, where(True, "sales", PRICE**2 + 7 + pl.when(lands > HOUR).then(0).otherwise(24))
        )
        offline = tmp_path / f"offline-{date}.parquet"
        pl.read_parquet(offline).with_columns(sales=PRICE**2 + 32 + HOUR).write_parquet(offline)
        return date

    def broken_limits(lands):
        result = skewcheck.check(rules, date=write_batch(5, lands), accepted="accepted.yaml")
        return [breach.limit for breach in result.feature("sales").breaches]

    rules, dates = write_rules(tmp_path), [write_batch(day, 4) for day in range(2)]
    outcome = skewcheck.accept(rules, date="{}..{}".format(*dates), out="accepted.yaml")
    assert outcome.proposal.left_out == {}
    assert outcome.proposal.accepted.faults["lower"].features["sales"].refreshed == "01:00-05:00"
    assert [broken_limits(lands)[:1] for lands in (2, 4, 8, 24)] == [[], [], ["refreshed"], ["refreshed"]]


SQL = """
select r.id, count(s.ts) as sold_3d, count(s.ts) filter (where s.paid) as paid_3d
from requests r left join sales s on s.item = r.item
    and s.ts < date_trunc('day', r.ts) and s.ts >= date_trunc('day', r.ts) - interval 3 day
group by r.id
"""


@pytest.mark.slow
def test_an_edit_is_a_bug_unless_it_is_the_wait_for_a_batch(tmp_path):
    (tmp_path / "features.sql").write_text(SQL)
    moment = "timestamp '2026-03-01' + to_seconds(hash(i) % 604800)"
    write(f"select hash(i, 1) % 40 item, {moment} ts, i % 3 > 0 paid from range(4000) t(i)", "sales.parquet")
    requests = "(select i id, i % 40 item, timestamp '2026-03-05' + to_seconds(i * 96) ts from range(2700) t(i))"
    served = SQL.replace("requests", requests).replace("sales", "'sales.parquet'")
    served = served.replace("'day', r.ts", "'day', r.ts - interval 4 hour")
    keys = {"serving": "log.parquet", "key": "id", "time": "ts", "entities": "item", "period": "day"}
    keys["offline"] = {"sql": "features.sql", "tables": {"sales": "sales.parquet"}}

    def accept(sql):
        write(f"select * from ({sql}) join {requests} using (id)", "log.parquet")
        return skewcheck.accept(date="2026-03-05..2026-03-06", out="accepted.yaml", force=True, **keys).proposal

    left_out = accept(served.replace("filter (where s.paid)", "")).left_out
    assert {name: why.sign for name, why in left_out.items()} == {"paid_3d": "edit"}
    assert accept(served).left_out == {}
    result = skewcheck.check(date="2026-03-07", accepted="accepted.yaml", **keys)
    assert (result.status, result.edit_search) == ("pass", None)


def test_any_name_stays_text_in_the_file(tmp_path):
    names = ["1e3", "null", "a: b # c", "two\nlines", "naïve 🙂", "x, y"]
    offline = pl.DataFrame({"id": range(400)} | {name: np.arange(400.0) + 2 for name in names})
    serving = offline.with_columns(pl.when(pl.col("id") % 20 > 0).then(pl.col(names)))
    for day in (1, 2):
        serving.write_parquet(f"s-2026-03-0{day}.parquet")
    keys = {"serving": "s-{date}.parquet", "offline": offline, "key": "id"}
    skewcheck.accept(date="2026-03-01..2026-03-02", out="accepted.yaml", **keys)
    assert list(load_accepted("accepted.yaml").faults["missing"].features) == names
    assert skewcheck.check(date="2026-03-02", accepted="accepted.yaml", **keys).status == "pass"


def test_with_no_skew_no_file_is_written(tmp_path):
    for day in range(2):
        write_day(tmp_path, day, late=0, lands=0, timeouts=0)
    ran = cli("accept", write_rules(tmp_path), "--date", "2026-03-01..2026-03-02")
    assert (ran.status, "Nothing to accept" in ran.said, (tmp_path / "accepted.yaml").exists()) == (0, True, False)


def test_the_lower_bound_inverts_the_test():
    random = np.random.default_rng(0)
    trials = random.integers(1, 5000, 50)
    hits = np.maximum(random.binomial(trials, random.random(50)), 1)
    for hit, trial, bound in zip(hits, trials, binomial_lower_bound(hits, trials, 6), strict=True):
        assert binomial_llr(hit, trial, bound) == pytest.approx(6, rel=0.01)


@pytest.mark.parametrize(("country", "served"), [("jp", None), ("us", VIEWS - 1)], ids=["small", "large"])
def test_a_fault_of_one_category_is_a_bug_though_no_segment_is_declared(tmp_path, country, served):
    outcome = learn(tmp_path, lambda day: [where(pl.col("country") == country, "views", served)], segments=[])
    assert outcome.proposal.left_out["views"] == NotAccepted("segment", "country")


def test_a_bug_that_came_and_went_within_the_days_sets_no_limit(tmp_path):
    learn(tmp_path, lambda day: [where((DRAW < 0.2) & (day in (1, 2)), "price", None)])
    assert check(tmp_path, where(DRAW < 0.2, "price", None)).feature("price").status == "fail"


def test_a_category_that_is_never_served_is_no_timeout(tmp_path):
    outcome = learn(tmp_path, lambda day: [where(pl.col("country") == "jp", "country", None)], segments=[])
    assert outcome.proposal.left_out["country"] == NotAccepted("segment", "country")
    (tmp_path / "accepted.yaml").write_text("faults: {a: {kind: missing, features: {country: {rate: 8%}}}}")
    assert check(tmp_path, where(pl.col("country") == "jp", "country", None)).feature("country").status == "fail"
    assert check(tmp_path, where(DRAW < 0.05, "country", None)).feature("country").status == "pass"
