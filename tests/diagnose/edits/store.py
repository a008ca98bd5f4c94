"""A small shop, three features written in SQL in many ways, and a Python service that computes them too."""

import datetime as dt
import random
from collections import defaultdict, namedtuple
from functools import cache

import duckdb
import polars as pl

from skewcheck.compare.step import compare
from skewcheck.diagnose.edits.found import USUAL
from skewcheck.diagnose.edits.step import find_edits
from skewcheck.engine.start import start_engine
from skewcheck.join.step import join
from skewcheck.rules.load import load_rules
from skewcheck.rules.sensitivity import Sensitivity

HOUR, DAY = 3600, 86400
START = int(dt.datetime(2026, 1, 12, tzinfo=dt.UTC).timestamp())
Event = namedtuple("Event", "user_id ts kind channel item amount quantity")
Request = namedtuple("Request", "request_id user_id ts platform")


@cache
def events():
    rng = random.Random(1)
    made = [
        Event(
            user,
            START + rng.randrange(-20 * DAY, 20 * DAY) // 60 * 60,
            rng.choices(["order", "refund", "view"], [6, 1, 2])[0],
            rng.choices(["web", "app", "shop", "phone"], [5, 4, 2, 1])[0],
            f"i{rng.randrange(12)}",
            None if rng.random() < 0.08 else round(rng.lognormvariate(3, 0.8), 2),
            rng.randint(1, 12),
        )
        for user in range(90)
        for _ in range(rng.randint(10, 130))
    ]
    return sorted(made + rng.sample(made, 200), key=lambda event: event.ts)


@cache
def requests(later=False):
    """Some are made at the very moment of an event of their user's, and some exactly a week after one."""
    rng, first = random.Random(2 + later), START + 10 * DAY * later
    inside = [event for event in events() if first <= event.ts < first + 8 * DAY]
    before = [event for event in events() if first <= event.ts + 7 * DAY < first + 8 * DAY]
    moments = [(rng.randrange(90), first + rng.randrange(8 * DAY)) for _ in range(400)]
    moments += [(event.user_id, event.ts) for event in rng.sample(inside, 200)]
    moments += [(event.user_id, event.ts + 7 * DAY) for event in rng.sample(before, 100)]
    return [Request(number, *moment, rng.choice(["ios", "android", "web"])) for number, moment in enumerate(moments)]


def frame(rows):
    table = pl.DataFrame(rows, schema=rows[0]._fields, orient="row", infer_schema_length=None)
    return table.with_columns(pl.from_epoch("ts").cast(pl.Datetime("us")))


class Service:
    """Each part can be replaced by a keyword, which is how a bug is made."""

    def __init__(self, **parts):
        vars(self).update(parts)

    stream = staticmethod(lambda all_events: all_events)
    accepts = staticmethod(lambda event: event.kind == "order")
    start = staticmethod(lambda now: now - 7 * DAY)
    end = staticmethod(lambda now: now)
    kept = staticmethod(lambda known: known)
    count = staticmethod(len)
    amount = staticmethod(lambda event: event.amount)
    total = staticmethod(sum)
    ratio = staticmethod(lambda spend, orders: spend / orders if orders else None)

    def serve(self, asked):
        by_user, served = defaultdict(list), []
        for event in filter(self.accepts, self.stream(events())):
            by_user[event.user_id].append(event)
        for request in asked:
            known = self.kept([event for event in by_user[request.user_id] if event.ts < self.end(request.ts)])
            recent = [event for event in known if event.ts >= self.start(request.ts)]
            amounts = [amount for amount in map(self.amount, recent) if amount is not None]
            orders, spend = self.count(recent), float(self.total(amounts)) if amounts else 0.0
            served.append({"orders_7d": orders, "spend_7d": spend, "basket": self.ratio(spend, orders)})
        return pl.DataFrame(served, infer_schema_length=None)


QUERIES = {
    "join": """-- A week's orders.
select r.request_id,
    count(e.ts) as orders_7d,
    coalesce(sum(e.amount), 0) as spend_7d,  -- in euros
    coalesce(sum(e.amount), 0) / nullif(count(e.ts), 0) as basket
from requests r
left join events e on e.user_id = r.user_id and e.kind = 'order'
    and e.ts < r.ts and e.ts >= r.ts - interval 7 day
group by r.request_id;
""",
    "filter": """WITH Orders AS (SELECT * FROM events WHERE kind IN ('order')),
totals AS (
  SELECT request_id,
    COUNT(*) FILTER (WHERE o.ts >= r.ts - INTERVAL '7 days') AS n,
    SUM(amount) FILTER (WHERE o.ts >= r.ts - INTERVAL '7 days') AS total
  FROM requests AS r JOIN Orders AS o USING (user_id)
  WHERE o.ts < r.ts
  GROUP BY ALL
)
SELECT request_id, COALESCE(n, 0) AS orders_7d, COALESCE(total, 0) AS spend_7d, spend_7d / NULLIF(orders_7d, 0) AS basket
FROM requests LEFT JOIN totals USING (request_id)
""",
    "case": """with asked as (select request_id, user_id, ts as asked_at, ts - interval '168' hour as week_ago from requests),
pairs as (select a.*, e.ts as happened, e.kind, e.amount, e.item, e.quantity from asked a left join events e on a.user_id = e.user_id and a.asked_at > e.ts),
totals as (
    select request_id,
        sum(case when kind = 'order' and happened >= week_ago then 1 else 0 end) as orders_7d,
        coalesce(sum(case when kind = 'order' and happened >= week_ago then amount end), 0) as spend_7d
    from pairs group by 1
)
select *, case when orders_7d > 0 then spend_7d / orders_7d end as basket from totals
""",
    "correlated": """select *, spend_7d / nullif(orders_7d, 0) as basket from (
    select request_id,
        (select count(*) from events where events.user_id = requests.user_id and kind = 'order'
            and events.ts < requests.ts and events.ts + interval 1 week >= requests.ts) as orders_7d,
        (select coalesce(sum(amount), 0) from events where events.user_id = requests.user_id and kind = 'order'
            and events.ts < requests.ts and events.ts + interval 1 week >= requests.ts) as spend_7d
    from requests
)""",
    "lateral": """select r.request_id, w.*, w.spend_7d / nullif(w.orders_7d, 0) as basket
from requests r, lateral (
    select count(*) as orders_7d, coalesce(sum(e.amount), 0) as spend_7d
    from events e
    where e.user_id = r.user_id and e.kind not in ('refund', 'view') and date_diff('second', e.ts, r.ts) between 1 and 604800
) w
""",
    "running": """with running as (
    select user_id, ts, sum(count(*)) over w as n, sum(sum(amount::decimal(18, 2))) over w as total
    from events where kind = 'order' group by user_id, ts
    window w as (partition by user_id order by ts)
)
select r.request_id,
    coalesce(a.n, 0) - coalesce(b.n, 0) as orders_7d,
    coalesce(a.total, 0) - coalesce(b.total, 0) as spend_7d,
    spend_7d / nullif(orders_7d, 0) as basket
from requests r
asof left join running a on a.user_id = r.user_id and a.ts < r.ts
asof left join running b on b.user_id = r.user_id and b.ts < r.ts - interval 7 days
""",
    "frame": """with stream as (
    select null as request_id, user_id, ts, 1 as is_order, amount from events where kind = 'order'
    union all
    select request_id, user_id, ts, 0, null from requests
),
summed as (
    select request_id, coalesce(sum(is_order) over week, 0) as orders_7d, coalesce(sum(amount) over week, 0) as spend_7d
    from stream
    window week as (partition by user_id order by ts range between interval 7 day preceding and interval 1 second preceding)
)
select *, spend_7d / nullif(orders_7d, 0) as basket from summed where request_id is not null
""",
}


def rules_for(folder, sql, served, **more):
    (folder / "features.sql").write_text(sql)
    frame(events()).write_parquet(folder / "events.parquet")
    frame(requests()).hstack(served).write_parquet(folder / "log.parquet")
    offline = {"sql": str(folder / "features.sql"), "tables": {"events": str(folder / "events.parquet")}}
    return {
        "serving": str(folder / "log.parquet"),
        "offline": offline,
        "key": ["request_id"],
        "time": "ts",
        "entities": ["user_id"],
    } | more


def search(folder, sql, served, effort=USUAL, **more):
    rules = load_rules(None, rules_for(folder, sql, served, **more))
    with start_engine(rules) as engine:
        comparison = compare(join(engine, rules), lambda _: None)
        failing = [name for name, feature in comparison.features.items() if feature.rate > 0.01]
        return find_edits(comparison, failing, Sensitivity(rules), effort=effort)


def predicts(sql, service, features):
    """Whether plain DuckDB gives, with this query, what the service serves in a later week."""
    with duckdb.connect(config={"autoinstall_known_extensions": False}) as warehouse:
        warehouse.execute("set timezone = 'UTC'")
        warehouse.register("events", frame(events()).to_arrow())
        warehouse.register("requests", frame(requests(later=True)).drop("platform").to_arrow())
        found = warehouse.sql(sql).pl().sort("request_id")
    sides = [
        side.select(pl.col(list(features)).cast(pl.Float64).fill_null(-1))
        for side in (found, service.serve(requests(later=True)))
    ]
    return all((gaps.abs() < 1e-6).mean() >= 0.995 for gaps in sides[0] - sides[1])


def floor(time, period, offset=0):
    return (time - offset) // period * period + offset


def at_random(share, times):
    def stream(all_events):
        rng = random.Random(3)
        return [event for event in all_events for _ in range(times if rng.random() < share else 1)]

    return stream


BUGS = {
    "five_days": {"start": lambda now: now - 5 * DAY},
    "an_hour_short": {"start": lambda now: now - 7 * DAY + HOUR},
    "calendar_days": {"start": lambda now: floor(now, DAY) - 6 * DAY},
    "tokyo_midnight": {"start": lambda now: floor(now, DAY, 15 * HOUR) - 7 * DAY},
    "hops": {"start": lambda now: floor(now, 6 * HOUR) - 7 * DAY, "end": lambda now: floor(now, 6 * HOUR)},
    "own_event": {"end": lambda now: now + 1},
    "open_start": {"start": lambda now: now - 7 * DAY + 1},
    "late": {"end": lambda now: now - 3 * HOUR},
    "nightly": {"start": lambda now: floor(now, DAY, 2 * HOUR) - 7 * DAY, "end": lambda now: floor(now, DAY, 2 * HOUR)},
    "every_kind": {"accepts": lambda event: True},
    "refunds_too": {"accepts": lambda event: event.kind != "view"},
    "no_shop": {"accepts": lambda event: event.kind == "order" and event.channel != "shop"},
    "online_only": {"accepts": lambda event: event.kind == "order" and event.channel in ("web", "app")},
    "small_only": {"accepts": lambda event: event.kind == "order" and event.quantity <= 10},
    "deduplicated": {"stream": lambda all_events: list(dict.fromkeys(all_events))},
    "distinct_items": {"count": lambda recent: len({event.item for event in recent})},
    "largest": {"total": max},
    "quantity": {"amount": lambda event: event.quantity},
    "times_quantity": {"amount": lambda event: event.amount and event.amount * event.quantity},
    "clipped": {"amount": lambda event: event.amount and min(event.amount, 50)},
    "filled": {"amount": lambda event: event.amount or 20},
    "whole_basket": {"ratio": lambda spend, orders: round(spend, 6) // orders if orders else None},
    "zero_basket": {"ratio": lambda spend, orders: spend / orders if orders else 0},
    "last_ten": {"kept": lambda known: known[-10:]},
    "restart": {"stream": lambda all_events: [event for event in all_events if event.ts >= START - 2 * DAY + 9 * HOUR]},
    "stopped": {"end": lambda now: min(now, START + 3 * DAY + 14 * HOUR)},
    "two": {"start": lambda now: now - 5 * DAY, "accepts": lambda event: event.kind == "order" and event.channel != "shop"},
    "opposed": {"start": lambda now: now - 4 * DAY, "accepts": lambda event: True},
    "lost": {"stream": at_random(0.05, 0)},
    "doubled": {"stream": at_random(0.1, 2)},
}  # fmt: skip
