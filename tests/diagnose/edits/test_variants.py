"""One feature written in SQL, and a Python service that computes a near relation of it."""

import datetime as dt
import statistics

import polars as pl
import pytest

import skewcheck
from skewcheck.report.findings.edits import describe_edit
from tests.diagnose.edits.store import (
    DAY,
    QUERIES,
    START,
    Service,
    events,
    frame,
    predicts,
    requests,
    rules_for,
    search,
)

pytestmark = pytest.mark.slow

WEEK = """select r.request_id, {} as orders_7d
from requests r
left join events e on e.user_id = r.user_id and e.kind = 'order' and e.ts < r.ts and e.ts >= r.ts - interval 7 day
group by r.request_id, r.ts"""


class Summary:
    """Serves one feature, from the week's orders and the request's time."""

    def __init__(self, compute):
        self.compute = compute

    def serve(self, asked):
        orders = {}
        for event in events():
            orders.setdefault((event.user_id, event.kind), []).append(event)
        weeks = ([e for e in orders.get((r.user_id, "order"), []) if r.ts - 7 * DAY <= e.ts < r.ts] for r in asked)
        values = [self.compute(week, request.ts) for week, request in zip(weeks, asked, strict=True)]
        return pl.DataFrame({"orders_7d": values}, strict=False)


def weighted_amount(week, _):
    priced = [e for e in week if e.amount is not None]
    return statistics.fmean([e.amount for e in priced], [e.quantity for e in priced]) if priced else None


@pytest.mark.parametrize(
    ("feature", "compute", "said"),
    [
        ("count(distinct e.item)", lambda week, _: len({e.quantity for e in week}), "count(distinct e.quantity)"),
        (
            "coalesce(count_if(e.quantity > 3), 0)",
            lambda week, _: len({e.item for e in week if e.quantity > 3}),
            "takes each item once",
        ),
        ("avg(e.amount)", weighted_amount, "weighted_avg(e.amount, e.quantity)"),
        (
            "quantile_cont(e.quantity, 0.75)",
            lambda week, _: sorted(e.quantity for e in week)[int(0.75 * len(week))] if week else None,
            "quantile_disc(e.quantity, -0.25)",
        ),
        ("count(*) filter (where e.channel like 'W%')", lambda week, _: sum(e.channel == "web" for e in week), "ignores case"),
        (
            "count(*) filter (where isodow(e.ts) in (6, 7))",
            lambda week, _: sum((e.ts // DAY + 3) % 7 >= 4 for e in week),
            "in (5, 6, 7)",
        ),
        (
            "epoch(r.ts - max(e.ts)) / 86400",
            lambda week, now: now // DAY - week[-1].ts // DAY if week else None,
            "date_diff('day', max(e.ts), r.ts)",
        ),
        (
            "epoch(r.ts - max(e.ts)) / 60",
            lambda week, now: dt.timedelta(seconds=now - week[-1].ts).seconds / 60 if week else None,
            "without its whole days",
        ),
        (
            "count(*) filter (where e.channel <> 'web')",
            lambda week, _: sum(e.channel == "app" for e in week),
            "with channel = 'app'",
        ),
        (
            "sum(exp(-epoch(r.ts - e.ts) / 200000))",
            lambda week, now: sum(0.5 ** ((now - e.ts) / 200000) for e in week) if week else None,
            "uses 288539",
        ),
        (
            "count(*) filter (where e.ts >= r.ts::date - 3)",
            lambda week, now: sum(e.ts >= (now // DAY - 4) * DAY for e in week),
            "uses 4 days where offline uses 3 days",
        ),
    ],
    ids=["distinct", "count_if", "weighted", "rank", "like", "list", "calendar_days", "seconds", "one_value", "half_life", "date_minus_days"],
)  # fmt: skip
def test_a_variant_of_a_function_is_an_edit_that_predicts_a_later_week(tmp_path, feature, compute, said):
    (found,) = search(tmp_path, WEEK.format(feature), Summary(compute).serve(requests())).edits
    assert said in describe_edit(found.edit)
    assert predicts(found.edit.sql, Summary(compute), ["orders_7d"])


def test_serving_is_one_event_behind(tmp_path):
    sql = """with once as (select user_id, ts, sum(quantity) as n from events where kind = 'order' group by all)
    select r.request_id, o.n as orders_7d from requests r asof left join once o on o.user_id = r.user_id and o.ts < r.ts"""

    def last_but_one(known):
        times = sorted({event.ts for event in known})
        return sum(event.quantity for event in known if event.ts == times[-2]) if len(times) > 1 else None

    service = Service(start=lambda now: 0, count=last_but_one)
    (found,) = search(tmp_path, sql, service.serve(requests()).select("orders_7d")).edits
    assert (found.kind, found.edit.difference.kind) == ("stale", "behind")
    assert predicts(found.edit.sql, service, ["orders_7d"])


@pytest.mark.parametrize("days", [5, 9])
def test_a_bug_in_one_of_two_features_that_share_a_line_spares_the_other(tmp_path, days):
    class Split:
        def serve(self, asked):
            return (
                Service()
                .serve(asked)
                .with_columns(Service(start=lambda now: now - days * DAY).serve(asked)["orders_7d"])
            )

    sql = QUERIES["join"].replace(
        ",  -- in euros\n    coalesce(sum(e.amount), 0) / nullif(count(e.ts), 0) as basket", ""
    )
    (found,) = search(tmp_path, sql, Split().serve(requests()).drop("basket")).edits
    assert (list(found.features), found.edit.also_changes) == (["orders_7d"], [])
    assert predicts(found.edit.sql, Split(), ["orders_7d", "spend_7d"])


def test_a_near_miss_is_no_edit_where_no_noise_can_be_blamed(tmp_path):
    log = Summary(lambda week, now: len({e.item for e in week}) + (now % 10 == 1)).serve(requests())
    log = log.hstack(Service().serve(requests()).select("spend_7d"))
    sql = WEEK.format("coalesce(sum(e.amount), 0) as spend_7d, count(e.ts)")
    assert not search(tmp_path, sql, log).edits


def test_timeouts_are_a_finding_of_their_own_beside_a_bug(tmp_path):
    more = "".join(f"max(e.quantity) * 0 + {n} as c{n}, " for n in range(5))
    sql = QUERIES["join"].replace(
        "select r.request_id,", f"select r.request_id, {more}".replace("max(e.quantity) * 0", "count(*) * 0")
    )
    log = Service(start=lambda now: now - 5 * DAY).serve(requests()).with_columns(**{f"c{n}": n for n in range(5)})
    log = log.select(pl.when(pl.int_range(pl.len()) % 100 > 0).then(pl.all()))
    result = skewcheck.check(**rules_for(tmp_path, sql, log))
    edited, timeouts = sorted((f for f in result.findings if f.id.startswith("feature/")), key=lambda f: not f.edit)
    assert (sorted(edited.features), edited.edit.reproduces) == (["basket", "orders_7d", "spend_7d"], 1)
    assert {f"c{n}" for n in range(5)} <= set(timeouts.features)


@pytest.mark.parametrize(
    ("offline", "serving", "said"),
    [("user_id", "user_id, day", "with the same day"), ("user_id, day", "user_id", "does not match rows on day")],
)
def test_a_window_is_partitioned_by_one_key_more_or_fewer(tmp_path, offline, serving, said):
    sql = """with stream as (
        select user_id, ts, dayname(ts) as day, quantity, null as request_id from events
        union all select user_id, ts, dayname(ts), null, request_id from requests
    ), summed as (
        select request_id, count(quantity) over (
            partition by {} order by ts range between interval 7 day preceding and interval 1 second preceding
        ) as orders_7d
        from stream
    )
    select * from summed where request_id is not null"""
    by_user = frame(events()).join(frame(requests()), on="user_id", suffix="_asked")
    is_recent = pl.col("ts").is_between(pl.col("ts_asked") - pl.duration(days=7), "ts_asked", "left")
    is_alike = (pl.col("ts").dt.weekday() == pl.col("ts_asked").dt.weekday()) | ("day" not in serving)
    log = by_user.group_by("request_id").agg(orders_7d=(is_recent & is_alike).sum()).sort("request_id")
    (found,) = search(tmp_path, sql.format(offline), log.select("orders_7d")).edits
    assert said in describe_edit(found.edit).replace("events on", "rows on")


def test_a_known_bug_takes_in_a_feature_that_it_seldom_changes(tmp_path):
    rare = "(select count(*) from events v where v.user_id = r.user_id and v.ts < r.ts and v.kind = 'refund' and v.quantity < 4)"
    sql = WEEK.format(f"{rare} as refunds, count(e.ts)").replace("r.request_id, r.ts", "r.request_id, r.user_id, r.ts")
    late = {"end": lambda now: now - 6 * 3600}
    refunds = Service(**late, start=lambda now: 0, accepts=lambda e: e.kind == "refund" and e.quantity < 4)
    log = Service(**late).serve(requests()).select("orders_7d", refunds=refunds.serve(requests())["orders_7d"])
    result = skewcheck.check(**rules_for(tmp_path, sql, log), features={"refunds": {"max_mismatch_rate": 0.05}})
    assert result.feature("refunds").mismatches and result.feature("refunds").status != "fail"
    (finding,) = [finding for finding in result.findings if finding.id.startswith("feature/")]
    assert (sorted(finding.features), finding.edit.difference.kind) == (["orders_7d", "refunds"], "lag")


def test_another_default_is_told_as_an_edit(tmp_path):
    log = Summary(lambda week, _: sum(e.quantity for e in week if e.quantity > 11) or -1).serve(requests())
    sql = WEEK.format("coalesce(sum(e.quantity) filter (where e.quantity > 11), 999)")
    (finding,) = [finding for finding in skewcheck.check(**rules_for(tmp_path, sql, log)).findings if finding.edit]
    assert finding.summary.startswith("Serving's default is -1 where offline's is 999 (features.sql, line 1)")


def test_a_batch_of_any_period_may_land_late(tmp_path):
    service = Service(end=lambda now: (now - 3600) // 14400 * 14400)
    (found,) = search(tmp_path, QUERIES["join"], service.serve(requests())).edits
    assert "only every 4 hours, 1 hour late" in describe_edit(found.edit)
    assert predicts(found.edit.sql, service, found.features)


def test_a_table_is_not_said_to_be_refreshed_where_no_refresh_was_seen(tmp_path):
    new_year = START - 11 * DAY
    sql = QUERIES["join"].replace(" and e.ts >= r.ts - interval 7 day", "")
    (found,) = search(tmp_path, sql, Service(start=lambda now: 0, end=lambda now: new_year).serve(requests())).edits
    assert "has events as of 2026-01-01" in describe_edit(found.edit)


def test_one_constant_in_two_comparisons_is_one_edit(tmp_path):
    sql = WEEK.format("count(*) filter (where e.quantity < 6) as small, count(*) filter (where e.quantity >= 6)")
    small, large = (
        Summary(lambda week, _, is_large=is_large: sum((e.quantity >= 7) == is_large for e in week)).serve(requests())
        for is_large in (False, True)
    )
    (found,) = search(tmp_path, sql, large.with_columns(small=small["orders_7d"])).edits
    assert (sorted(found.features), found.edit.difference.values) == (["orders_7d", "small"], [7])


def test_another_spelling_of_the_edit_is_no_rival(tmp_path):
    weekdays = [dt.datetime.fromtimestamp(request.ts, dt.UTC).weekday() for request in requests()]
    served = Service().serve(requests()).select(day=pl.Series(weekdays))
    (found,) = search(tmp_path, "select r.request_id, isodow(r.ts) as day from requests r", served).edits
    assert "Monday = 0" in describe_edit(found.edit)
    assert found.edit.rivals == []
