"""Each bug is made in a Python service, and its edit must predict that service in a later week."""

import datetime as dt
import json
import random

import polars as pl
import pytest

import skewcheck
from skewcheck.diagnose.edits.found import Effort
from skewcheck.report.findings.edits import describe_edit
from tests.diagnose.edits.store import (
    BUGS,
    DAY,
    HOUR,
    QUERIES,
    START,
    Service,
    at_random,
    events,
    floor,
    frame,
    predicts,
    requests,
    rules_for,
    search,
)

pytestmark = pytest.mark.slow


def served(bug):
    return Service(**BUGS[bug]).serve(requests())


def only_where(bug, condition):
    struck = frame(requests()).select(condition).to_series()
    return pl.DataFrame(
        [
            buggy.zip_with(struck, healthy)
            for buggy, healthy in zip(served(bug), Service().serve(requests()), strict=True)
        ]
    )


@pytest.mark.parametrize(
    ("style", "bug", "said"),
    [
        ("filter", "an_hour_short", "uses 167 hours where offline uses 7 days (features.sql, lines 4 and 5)"),
        ("lateral", "five_days", "uses 5 days where offline uses 7 days"),
        ("case", "calendar_days", "window of 7 days is 7 calendar days, today included"),
        ("correlated", "tokyo_midnight", "at the start of a day, from 15:00 UTC"),
        ("lateral", "hops", "refreshes from events only every 6 hours"),
        ("running", "own_event", "includes events at the request's own moment"),
        ("frame", "open_start", "excludes events exactly at the window's start"),
        ("join", "late", "sees events 3 hours late"),
        ("filter", "nightly", "only once a day, from 02:00 UTC"),
        ("case", "every_kind", "takes all events; offline keeps only those with kind = 'order'"),
        ("correlated", "refunds_too", "kind in ('order', 'refund')"),
        ("running", "online_only", "keeps only events with channel not in ('phone', 'shop')"),
        ("frame", "small_only", "keeps only events with quantity <= 10"),
        ("join", "deduplicated", "drops repeated rows of events"),
        ("filter", "distinct_items", "takes each item once"),
        ("case", "largest", "uses max where offline uses sum"),
        ("correlated", "quantity", "uses quantity where offline uses amount"),
        ("lateral", "clipped", "caps amount at 50"),
        ("join", "filled", "takes a missing amount as 20"),
        ("frame", "whole_basket", "drops the fraction of spend_7d / nullif(orders_7d, 0)"),
        ("filter", "last_ten", "keeps only the last 10 events"),
        ("case", "restart", "has lost the events from before 2026-01-10 09:00 UTC"),
        ("correlated", "stopped", "has events as of 2026-01-15 14:00 UTC"),
    ],
)
def test_a_bug_is_one_edit_that_predicts_a_later_week(tmp_path, style, bug, said):
    (found,) = search(tmp_path, QUERIES[style], served(bug)).edits
    assert said in describe_edit(found.edit)
    assert found.edit.reproduces > 0.99
    assert predicts(found.edit.sql, Service(**BUGS[bug]), ["orders_7d", "spend_7d", "basket"])


@pytest.mark.parametrize(
    ("bug", "kinds"), [("two", {"window_length", "filter_added"}), ("opposed", {"window_length", "filter_dropped"})]
)
def test_two_bugs_in_one_feature_are_two_edits_whose_sql_has_both(tmp_path, bug, kinds):
    edits = [found.edit for found in search(tmp_path, QUERIES["join"], served(bug)).edits]
    assert {edit.difference.kind for edit in edits} == kinds
    assert all(
        len(edit.changes) == 1 and predicts(edit.sql, Service(**BUGS[bug]), ["orders_7d", "basket"]) for edit in edits
    )


@pytest.mark.parametrize("bug", ["an_hour_short", "hops", "clipped"])
def test_trying_a_handful_of_rows_first_finds_the_same_edit_and_rivals(tmp_path, monkeypatch, bug):
    log = served(bug)
    monkeypatch.setattr("skewcheck.diagnose.edits.step.MANY_ROWS_READ", 10**9)
    on_all_rows = search(tmp_path, QUERIES["join"], log)
    monkeypatch.setattr("skewcheck.diagnose.edits.step.MANY_ROWS_READ", 0)
    screened = search(tmp_path, QUERIES["join"], log)
    assert [found.edit for found in screened.edits] == [found.edit for found in on_all_rows.edits] != []
    assert screened.search.trials != on_all_rows.search.trials


def test_a_bug_in_one_slice_and_period_says_where_and_since_when(tmp_path):
    onset = dt.datetime.fromtimestamp(START + 3 * DAY, dt.UTC)
    log = only_where("five_days", (pl.col("platform") == "ios") & (pl.col("ts") >= onset.replace(tzinfo=None)))
    (found,) = search(tmp_path, QUERIES["join"], log).edits
    assert (found.edit.where, found.edit.until) == ({"platform": ["ios"]}, None)
    assert abs(found.edit.since - onset) < dt.timedelta(hours=4)
    assert predicts(found.edit.sql, Service(**BUGS["five_days"]), found.features)


def test_late_events_and_float32_do_not_hide_a_bug_or_become_one(tmp_path):
    rng = random.Random(5)
    log = Service(**BUGS["five_days"], end=lambda now: now - (rng.random() < 0.002) * DAY).serve(requests())
    (found,) = search(tmp_path, QUERIES["join"], log.with_columns(pl.col(pl.Float64).cast(pl.Float32))).edits
    assert [change.after for change in found.edit.changes] == ["interval 5 day"]
    assert 0.9 < found.edit.reproduces < 1


@pytest.mark.parametrize(("bug", "share"), [("lost", 0.05), ("doubled", 0.1)])
def test_events_lost_or_doubled_at_random_get_their_share_and_no_edit(tmp_path, bug, share):
    found = search(tmp_path, QUERIES["join"], served(bug))
    (lost,) = found.search.lost_events
    assert not found.edits
    assert (lost.table, lost.doubled, lost.share) == ("events", bug == "doubled", pytest.approx(share, rel=0.3))


@pytest.mark.parametrize(
    "bug",
    [
        {"end": lambda now: now - now % 7 * HOUR},
        {"stream": lambda all_events: [event for event in all_events if not START + DAY <= event.ts < START + 2 * DAY]},
        {"accepts": lambda event: event.kind == "order" and (event.channel != "shop" or event.quantity > 2)},
    ],
    ids=["uneven_lag", "one_day_lost", "filter_on_two_columns"],
)
def test_a_loss_that_is_not_random_and_that_no_edit_gives_is_called_neither(tmp_path, bug):
    found = search(tmp_path, QUERIES["join"], Service(**bug).serve(requests()))
    assert (list(found.edits), found.search.lost_events) == ([], [])


def test_an_outage_that_serves_zero_is_no_edit(tmp_path):
    is_out = frame(requests())["ts"].dt.day() == 15
    log = Service().serve(requests()).with_columns(orders_7d=pl.when(is_out).then(0).otherwise("orders_7d"))
    assert not search(tmp_path, QUERIES["join"], log).edits


def test_a_check_shows_the_users_own_line_and_leaves_the_file_alone(tmp_path):
    sql = QUERIES["join"]
    result = skewcheck.check(**rules_for(tmp_path, sql, served("five_days")))
    (finding,) = [finding for finding in result.findings if finding.status == "fail"]
    assert sorted(finding.features) == ["basket", "orders_7d", "spend_7d"]
    assert [change.model_dump() for change in finding.edit.changes] == [
        {"line": 8, "before": "interval 7 day", "after": "interval 5 day"}
    ]
    assert finding.edit.sql == sql.replace("interval 7 day", "interval 5 day")
    assert result.feature("orders_7d").causes[0].kind == "logic"
    assert "8 + interval 5 day" in str(result)
    assert (tmp_path / "features.sql").read_text() == sql


@pytest.mark.parametrize(
    ("private", "is_named"), [({}, True), ({"examples": 0}, False), ({"features": {"via": {"sensitive": True}}}, False)]
)
def test_a_private_value_is_never_proposed_as_a_filter(tmp_path, private, is_named):
    sql = QUERIES["join"].replace("select r.request_id,", "select r.request_id, min(e.channel) as via,")
    found = search(tmp_path, sql, served("no_shop").with_columns(via=pl.lit("app")), **private)
    assert ("shop" in json.dumps([each.edit.model_dump(mode="json") for each in found.edits])) == is_named


def test_a_source_column_that_holds_a_sensitive_columns_text_is_not_quoted(tmp_path):
    log = served("no_shop").with_columns(clinic=pl.lit("Shop"))
    found = search(tmp_path, QUERIES["join"], log, features={"clinic": {"sensitive": True}})
    assert "shop" not in json.dumps([each.edit.model_dump(mode="json") for each in found.edits])
    assert [lost.untried_filters for lost in found.search.lost_events] == [True]


def test_the_budget_is_kept_and_spent_alike_each_time(tmp_path):
    spent = search(tmp_path, QUERIES["join"], served("five_days"), Effort(20, 1)).search
    assert spent.trials <= 20
    assert spent.skipped["orders_7d"] == "budget_spent"
    first, second = (search(tmp_path, QUERIES["join"], served("late")) for _ in range(2))
    assert (first.search, first.edits[0].edit) == (second.search, second.edits[0].edit)


@pytest.mark.parametrize(
    ("old", "new", "reason"),
    [
        (
            "count(e.ts) as orders_7d",
            "count(e.ts) + (select count(*) from requests) - 700 as orders_7d",
            "not_narrowed",
        ),
        (
            "select r.request_id,",
            "select r.request_id, 5! as odd,",
            "not_parsed",
        ),
    ],
)
def test_a_query_that_cannot_be_searched_costs_only_the_edit(tmp_path, old, new, reason):
    result = skewcheck.check(
        **rules_for(tmp_path, QUERIES["join"].replace(old, new), served("distinct_items"), ignore=["odd"])
    )
    assert result.feature("orders_7d").status == "fail"
    assert result.edit_search.skipped["orders_7d"] == reason


def test_explain_searches_further(tmp_path, capsys, monkeypatch):
    from skewcheck.cli.runs import explain

    monkeypatch.setattr("skewcheck.diagnose.edits.step.find_edits.__defaults__", (lambda _: None, Effort(20, 1), ()))
    result = skewcheck.check(**rules_for(tmp_path, QUERIES["join"], served("largest")), out=str(tmp_path / "run"))
    assert not any(finding.edit for finding in result.findings)
    explain(tmp_path / "run", "spend_7d", search=True)
    assert "Serving uses max where offline uses sum" in capsys.readouterr().out


TODAY = QUERIES["join"].replace("r.ts - interval 7 day", "date_trunc('day', r.ts)")
EVER = QUERIES["join"].replace(" and e.ts >= r.ts - interval 7 day", "")


@pytest.mark.parametrize(
    ("sql", "start", "said"),
    [
        (TODAY, lambda now: floor(now, DAY, 5 * HOUR), "counts days from 05:00 UTC"),
        (TODAY, lambda now: now - DAY, "uses the last 24 hours where offline uses date_trunc('day', r.ts)"),
        (EVER, lambda now: now - 12 * DAY, "keeps only the last 12 days of events"),
        (QUERIES["join"].replace("and e.ts < r.ts ", ""), lambda now: now - 7 * DAY, "offline takes later ones too"),
    ],
    ids=["zone", "sliding", "expiry", "leak"],
)
def test_a_bound_that_offline_lacks_or_sets_by_the_calendar(tmp_path, sql, start, said):
    (found,) = search(tmp_path, sql, Service(start=start).serve(requests())).edits
    assert said in describe_edit(found.edit)
    assert predicts(found.edit.sql, Service(start=start), found.features)


def test_the_latest_value_expires_in_serving(tmp_path):
    sql = """with once as (select user_id, ts, count(*) as n from events where kind = 'order' group by all)
    select r.request_id, coalesce(sign(o.n), 0) as orders_7d from requests r asof left join once o on o.user_id = r.user_id and o.ts < r.ts"""
    service = Service(start=lambda now: now - 2 * DAY, count=lambda recent: min(len(recent), 1))
    (found,) = search(tmp_path, sql, service.serve(requests()).select("orders_7d")).edits
    assert "keeps only the last 2 days of events" in describe_edit(found.edit)


def test_serving_reads_an_old_copy_of_a_table(tmp_path):
    old = at_random(0.3, 0)
    frame(old(events())).write_parquet(tmp_path / "old.parquet")
    tables = {"events": str(tmp_path / "events.parquet"), "events_v1": str(tmp_path / "old.parquet")}
    offline = {"sql": str(tmp_path / "features.sql"), "tables": tables}
    (found,) = search(tmp_path, QUERIES["join"], Service(stream=old).serve(requests()), offline=offline).edits
    assert "reads events_v1 where offline reads events" in describe_edit(found.edit)


def test_an_alert_does_not_quote_a_cap_taken_from_the_data(tmp_path):
    log = served("clipped")
    findings = skewcheck.check(**rules_for(tmp_path, QUERIES["join"], log)).findings
    (finding,) = [finding for finding in findings if finding.edit and finding.edit.difference.kind == "clip"]
    assert f"at {finding.edit.difference.values[0]}" in finding.summary
    assert "at (hidden)" in finding.alert_summary
