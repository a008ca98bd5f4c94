"""A night against the accepted file."""

from pathlib import Path

import polars as pl
import pytest
import yaml

import skewcheck
from tests.accepted.service import DAYS, DRAW, HOUR, ROWS, check, learn, where, write_day, write_rules
from tests.support import cli, write

pytestmark = pytest.mark.slow

VIEWS, SALES = pl.col("views"), pl.col("sales")


def failing(result):
    return [finding for finding in result.findings if finding.status == "fail"]


def edit(file, change):
    written = yaml.safe_load(file.read_text())
    change(written)
    file.write_text(yaml.dump(written))


def test_a_usual_night_passes_with_its_exact_counts(shop):
    before, result = check(shop, keys={"accepted": None}), check(shop)
    assert (before.status, result.status) == ("fail", "pass")
    assert "skewcheck accept RULES --date 2026-02-28..2026-03-06" in before.findings[0].advice
    assert {f.name: f.mismatches for f in result.features} == {f.name: f.mismatches for f in before.features}
    assert {(finding.status, finding.accepted, finding.kind) for finding in result.findings} == {
        ("pass", True, "feature")
    }
    assert len({finding.id for finding in result.findings}) == len(result.findings) == 3
    assert "Only accepted skew" in str(result)
    for text in (str(result), result.to_markdown(), result.to_html()):
        assert text.count("from 00:00 to 04:30 UTC") == 1


def test_a_run_with_a_bug_does_not_point_to_accept(shop):
    result = check(shop, where(True, "price", pl.col("price") * 100), keys={"accepted": None})
    assert "skewcheck accept" not in str(result)


@pytest.mark.parametrize(
    ("changes", "noise", "feature", "limit", "said"),
    [
        ((), {"late": 0.12}, "views", "rate", "more frequent"),
        ((), {"lands": 12}, "sales", "hours", "at other hours"),
        ((where(DRAW < 0.01, "views", VIEWS - 20),), {}, "views", "max_size", "larger"),
        ((where(HOUR < 4, "sales", SALES + 2),), {}, "sales", "size", "larger"),
        ((where(pl.col("item") == "item-7707", "views", VIEWS - 1),), {}, "views", "within", "one value of item"),
        ((where((pl.col("country") == "jp") & (DRAW < 0.4), "views", VIEWS - 1),), {}, "views", "within", "country"),
        ((where((HOUR == 9) & (DRAW < 0.5), "views", VIEWS - 1),), {}, "views", "within", "one half hour"),
        ((where(DRAW < 0.005, "views", VIEWS + 1),), {"late": 0.02}, "views", "kind", "higher in serving"),
        ((where((pl.col("item") == "item-7707"), "sales", 0),), {}, "sales", "kind", "zero in serving"),
    ],
    ids=["rate", "hours", "max_size", "size", "entity", "segment", "burst", "direction", "zero"],
)
def test_it_fails_again_and_says_which_limit_broke(shop, changes, noise, feature, limit, said):
    result = check(shop, *changes, **noise)
    assert result.feature(feature).breaches[0].limit == limit
    [finding] = failing(result)
    assert finding.features[0] == feature
    assert said in finding.summary
    other = {"views": "sales", "sales": "views"}[feature]
    assert result.feature(other).status == "pass"


def test_one_late_event_in_a_busy_entity_is_no_alarm(shop):
    date = write_day(shop, DAYS + 1)
    for side, views in (("log", 39), ("offline", 40)):
        rows = pl.read_parquet(file := shop / f"{side}-{date}.parquet")
        burst = pl.concat([rows[1500]] * 25).with_columns(id=-1 - pl.int_range(25), views=pl.lit(views, pl.Int64))
        pl.concat([rows, burst.with_columns(share=VIEWS / pl.col("price"))]).write_parquet(file)
    assert skewcheck.check("rules.yaml", date=date, accepted="accepted.yaml").status == "pass"


def test_a_new_fault_is_named_beneath_the_accepted_ones(shop):
    result = check(shop, where(DRAW < 0.01, "sales", SALES * 100))
    [finding] = failing(result)
    assert "100 times" in finding.summary
    assert any(found.accepted and "sales" in found.features for found in result.findings)
    assert result.feature("sales").rate > 0.15
    assert result.faults[0].rate < 0.015


def test_a_fault_that_lasts_all_day_does_not_begin_when_the_accepted_hours_end(shop):
    [fault] = check(shop, where(DRAW < 0.5, "sales", SALES - 1)).faults
    assert (fault.root, fault.onset) == ("sales", None)


@pytest.mark.slow
def test_a_derived_feature_follows_its_input(shop):
    def forget(written):
        for entry in written["faults"].values():
            if "share" in (features := entry["features"]):
                features.remove("share") if isinstance(features, list) else features.pop("share")

    edit(shop / "accepted.yaml", forget)
    keys = {"features": {"share": {"derived_from": ["views", "price"]}}}
    assert check(shop, keys=keys).status == "pass"
    [finding] = failing(check(shop, late=0.15, keys=keys))
    assert finding.features == ["views", "share"]
    own = check(shop, after=[where(DRAW < 0.05, "share", pl.col("share") * 2)], keys=keys)
    assert (own.feature("share").status, own.feature("views").status) == ("fail", "pass")


@pytest.mark.slow
def test_an_entry_never_covers_a_feature_that_was_not_compared(shop):
    date = write_day(shop, DAYS + 1)
    log = shop / f"log-{date}.parquet"
    pl.read_parquet(log).drop("views").write_parquet(log)
    result = skewcheck.check(shop / "rules.yaml", date=date, accepted="accepted.yaml")
    assert result.feature("views").status == "fail"
    assert not any(finding.accepted and "views" in finding.features for finding in result.findings)
    assert check(shop, where(True, "views", None)).feature("views").status == "fail"


def test_a_feature_that_leaves_both_sides_is_no_longer_needed(shop):
    result = check(shop, keys={"ignore": "y,views"})
    assert "for views" in result.findings[-1].summary


def test_a_limit_on_the_distribution_still_applies(shop):
    result = check(shop, keys={"features": {"views": {"max_missing_rate": 0}}})
    assert [finding.features for finding in failing(result)] == [["views"]]


def test_an_entry_that_is_no_longer_needed_is_pointed_out(shop):
    result = check(shop, lands=0)
    [note] = [finding for finding in result.findings if not finding.accepted]
    assert (result.status, note.id) == ("pass", "accepted/unneeded")
    assert "`different 00:00-04:30` for sales" in note.summary


@pytest.mark.slow
def test_the_job_opens_no_incident_until_a_limit_breaks(shop):
    write_rules(shop, accepted="accepted.yaml")
    for day, lands, status, incidents in ((5, 4, 0, []), (6, 12, 1, ["new"]), (7, 4, 0, ["resolved"])):
        ran = cli("check", "rules.yaml", "--date", write_day(shop, day, lands=lands), "--json")
        assert (ran.status, [found["state"] for found in ran.json["history"]["incidents"]]) == (status, incidents)


MODELS = """
def light(rows): return 1 / (1 + 2.0 ** (40.5 - rows["views"].fillna(40)))
def poor(rows): return rows["price"] / 200
def steep(rows): return ((rows["views"].fillna(40) % 2) + 0.5) / 2
"""


@pytest.mark.slow
def test_the_cost_is_a_limit_and_the_gate_is_not_blocked(tmp_path):
    (tmp_path / "shop_models.py").write_text(MODELS)
    impact = {"label": "y", "model": {"python": "shop_models:light", "inputs": ["views"]}}
    outcome = learn(tmp_path, impact=impact)
    assert outcome.proposal.accepted.features["views"].loss > 0
    assert check(tmp_path).status == "pass"

    steep = check(tmp_path, keys={"impact": impact | {"model": {"python": "shop_models:steep", "inputs": ["views"]}}})
    assert [breach.limit for breach in steep.feature("views").breaches] == ["changed"]
    assert "costlier" in failing(steep)[0].summary
    assert not any(finding.accepted and "views" in finding.features for finding in steep.findings)

    def decide(**keys):
        models = {"candidate": impact["model"], "active": {"python": "shop_models:poor", "inputs": ["price"]}}
        return skewcheck.gate("rules.yaml", date="2026-03-06", **models, **keys)

    assert (decide().gate.decision, decide(accepted="accepted.yaml").gate.decision) == ("no", "yes")
    write_day(tmp_path, DAYS + 1, late=0.2)
    assert [found.accepted for found in failing(decide(accepted="accepted.yaml"))] == [False]


@pytest.mark.slow
def test_a_leak_is_found_beneath_late_events(tmp_path):
    """Offline counts the event that is the label, so serving is one lower on the few positive rows."""
    rare = pl.col("id").hash() % 100 == 0
    labels = pl.DataFrame({"id": range((DAYS + 2) * ROWS)}).with_columns(bought=rare.cast(int))
    labels.write_parquet("labels.parquet")
    impact = {"label": "bought", "labels": {"path": "labels.parquet", "key": "id"}, "score": "y"}
    learn(tmp_path, impact=impact)
    assert check(tmp_path).feature("views").status == "pass"
    [breach] = check(tmp_path, where(rare, "views", VIEWS - 1)).feature("views").breaches
    assert (breach.limit, breach.subject) == ("within", "bought")


def test_a_few_requests_that_are_all_wrong_do_not_pass_for_chance():
    Path("accepted.yaml").write_text("faults: {late: {kind: lower, features: {x: {rate: 2%}}}}")
    offline = pl.DataFrame({"id": [1, 2, 3], "x": [5, 6, 7]})
    serving = offline.with_columns(pl.col("x") - 1)
    assert skewcheck.check(serving, offline, key="id", accepted="accepted.yaml").status == "fail"


@pytest.mark.slow
def test_a_rare_fault_in_a_large_log_is_weighed_as_rare():
    """Its rows are added to the sample, where they are far more common than in the log."""
    Path("accepted.yaml").write_text("faults: {gaps: {kind: missing, features: {x: {rate: 0.12%}}}}")
    offline = write("select i id, i % 5000 as item, i * 0.5 x from range(200000) t(i)", "o.parquet")

    def status(every):
        log = write(f"select * replace (if(hash(id) % {every} = 0, null, x) as x) from '{offline}'", "s.parquet")
        return skewcheck.check(log, offline, key="id", entities="item", accepted="accepted.yaml").status

    assert (status(1000), status(400)) == ("pass", "fail")


@pytest.mark.parametrize(
    ("text", "said"),
    [
        (None, "which is not a file"),
        ("faults:\n  a:\n    kind: late\n    features: {}", "accepted.yaml, line 3: `faults.a.kind`"),
        ("faults:\n  a:\n    kind: zero\n    features:\n      x: {rates: 1%}", "Did you mean rate?"),
        ("faults:\n  a: {kind: zero, hours: 4am, features: {}}", "such as 00:00-04:30"),
    ],
)
def test_a_bad_file_stops_the_run(shop, text, said):
    file = shop / "accepted.yaml"
    file.write_text(text) if text else file.unlink()
    with pytest.raises(skewcheck.SkewcheckError) as raised:
        check(shop)
    assert said in str(raised.value).replace("`rate`", "rate")


def test_text_in_place_of_a_number_is_over_any_size(tmp_path):
    write_rules(tmp_path)
    (tmp_path / "accepted.yaml").write_text(
        "faults: {a: {kind: different, features: {price: {rate: 5%, max_size: 1}}}}"
    )
    result = check(tmp_path, after=[where(DRAW < 0.03, "price", pl.lit("error"))])
    assert [breach.limit for breach in result.feature("price").breaches] == ["max_size"]
