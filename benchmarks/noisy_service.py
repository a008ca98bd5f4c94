"""A simulated shop with no bug and everyday noise, and the faults that can be planted in one of its nights.

The noise: 3% of events are up to two minutes late, a daily batch lands at about 04:00, serving holds float32, 1.5% of
requests are retried, and 0.3% time out in the store. Each of these varies from day to day, as the traffic does.
"""

import datetime as dt
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import lru_cache
from pathlib import Path

import numpy as np
import polars as pl

FIRST_DAY = dt.date(2026, 3, 2)
MINUTE, HOUR, DAY = 60, 3600, 86400
ITEMS, USERS, SESSIONS, CANDIDATES = 200, 1500, 500, 3
WEEK = [1.0, 0.95, 0.95, 1.0, 1.1, 1.35, 1.25]
BY_HOUR = 1.2 + np.cos((np.arange(24) - 17) * np.pi / 12)
POPULARITY = 1 / (np.arange(ITEMS) + 3)
STORED = [
    "item_views_1h", "item_views_24h", "item_clicks_24h", "item_sales_7d", "item_revenue_7d", "user_views_1h",
    "user_spend_24h", "user_tenure_days",
]  # fmt: skip
MODEL_INPUTS = ["item_views_1h", "log_revenue", "item_ctr", "price"]

SQL = """\
with item as (
    select r.request_id, r.item_id,
        count(*) filter (where e.kind = 'view' and e.ts > r.ts - interval 1 hour) as item_views_1h,
        count(*) filter (where e.kind = 'view') as item_views_24h,
        count(*) filter (where e.kind = 'click') as item_clicks_24h
    from requests r
    left join events e on e.item_id = r.item_id and e.ts <= r.ts and e.ts > r.ts - interval 24 hour
    group by r.request_id, r.item_id
), batch as (
    select r.request_id, r.item_id, count(s.ts) as item_sales_7d, coalesce(sum(s.cents), 0) / 100 as item_revenue_7d
    from requests r
    left join sales s on s.item_id = r.item_id
        and s.ts <= date_trunc('day', r.ts) and s.ts > date_trunc('day', r.ts) - interval 7 day
    group by r.request_id, r.item_id
)
select request_id, item_id, item_views_1h, item_views_24h, item_clicks_24h, item_sales_7d, item_revenue_7d,
    item_clicks_24h / (item_views_24h + 10) as item_ctr
from item join batch using (request_id, item_id)
"""


@dataclass(frozen=True)
class Serving:
    """How serving behaves on one night."""

    late_share: float = 0.03
    late_seconds: float = 2 * MINUTE
    lost_share: float = 0.0
    batch_lands: float = 4 * HOUR
    batch_days: int = 7
    timeouts: float = 0.003
    short_window: float = HOUR
    # Columns to replace before the derived features are computed, and after. They may read `hour` and `draw`.
    stored: tuple[pl.Expr, ...] = ()
    logged: tuple[pl.Expr, ...] = ()


def _times(random: np.random.Generator, day: int, count: int) -> np.ndarray:
    return day * DAY + (random.choice(24, count, p=BY_HOUR / BY_HOUR.sum()) + random.random(count)) * HOUR


def _items(random: np.random.Generator, count: int, popularity: np.ndarray) -> np.ndarray:
    return random.choice(ITEMS, count, p=popularity / popularity.sum())


@lru_cache
def _catalogue(seed: int) -> tuple[np.ndarray, np.ndarray]:
    random = np.random.default_rng([seed, 0])
    return (random.lognormal(7.5, 0.8, ITEMS)).astype(int), random.choice(["toys", "home", "food", "books"], ITEMS)


@lru_cache(32)
def _traffic(seed: int, day: int) -> tuple[pl.DataFrame, pl.DataFrame]:
    """Returns a day's requests, and its events: those of the logged sessions and those of everyone else."""
    random = np.random.default_rng([seed, 1, day + 100])
    volume, popularity = WEEK[day % 7] * random.lognormal(0, 0.08), POPULARITY * random.lognormal(0, 0.25, ITEMS)
    sessions = int(SESSIONS * volume)
    session = np.repeat(np.arange(sessions), random.geometric(1 / 3, sessions))
    times = _times(random, day, sessions)[session] + random.exponential(4 * MINUTE, len(session))
    times, users = np.minimum(times, (day + 1) * DAY - 5), random.integers(USERS, size=sessions)[session]
    request = np.repeat(np.arange(len(session)), CANDIDATES)
    requests = pl.DataFrame(
        {
            "request_id": (day + 100) * 100_000 + request,
            "item_id": _items(random, len(request), popularity),
            "user_id": users[request],
            "time": times[request].round(3),
        }
    ).unique(["request_id", "item_id"], keep="first", maintain_order=True)
    own = requests.filter(pl.Series(random.random(len(requests)) < 0.6)).drop("request_id")
    count = int(20_000 * volume)
    others = pl.DataFrame(
        {"item_id": _items(random, count, popularity), "user_id": USERS, "time": _times(random, day, count)}
    )
    events = pl.concat(
        [own.with_columns(pl.col("time") + random.uniform(2, 30, len(own))), others], how="vertical_relaxed"
    )
    return requests, events.with_columns(
        pl.col("time").round(3) + 0.0005,
        kind=random.choice(["view", "click", "sale"], len(events), p=[0.8, 0.15, 0.05]),
        cents=_catalogue(seed)[0][events["item_id"].to_numpy()] * random.integers(1, 4, len(events)),
    )


def _events(seed: int, day: int) -> pl.DataFrame:
    return pl.concat(_traffic(seed, earlier)[1] for earlier in range(day - 9, day + 1))


def _total(
    events: pl.DataFrame, rows: pl.DataFrame, by: str, ends: np.ndarray, length: float, of: str = ""
) -> np.ndarray:
    """Returns each row's count, or sum, of its entity's events in a window that have arrived by the window's end."""

    def up_to(clock: str, moments: np.ndarray) -> np.ndarray:
        keys = events[by].to_numpy() * 1e8 + events[clock].to_numpy()
        order = np.argsort(keys)
        sums = np.cumsum(np.append(0, events[of].to_numpy()[order] if of else np.ones(len(keys), int)))
        return sums[np.searchsorted(keys[order], rows[by].to_numpy() * 1e8 + moments, "right")]

    return up_to("arrived", ends) - up_to("time", ends - length)


def _features(seed: int, rows: pl.DataFrame, events: pl.DataFrame, serving: Serving) -> pl.DataFrame:
    now, (prices, categories), items = rows["time"].to_numpy(), _catalogue(seed), rows["item_id"].to_numpy()
    stream = events.filter(pl.col("time") > now.min() - 2 * DAY, ~pl.col("lost"))
    views, clicks, sales = (stream.filter(kind=kind) for kind in ("view", "click", "sale"))
    booked = events.filter(kind="sale").with_columns(arrived="time")
    midnight, week = (now - serving.batch_lands) // DAY * DAY, serving.batch_days * DAY
    return rows.with_columns(
        country=pl.Series(["us", "us", "us", "us", "de", "de", "de", "fr", "fr", "jp"]).gather(rows["user_id"] % 10),
        item_views_1h=_total(views, rows, "item_id", now, serving.short_window),
        item_views_24h=_total(views, rows, "item_id", now, DAY),
        item_clicks_24h=_total(clicks, rows, "item_id", now, DAY),
        item_sales_7d=_total(booked, rows, "item_id", midnight, week),
        item_revenue_7d=_total(booked, rows, "item_id", midnight, week, "cents") / 100,
        user_views_1h=_total(views, rows, "user_id", now, HOUR),
        user_spend_24h=_total(sales, rows, "user_id", now, DAY, "cents") / 100,
        user_tenure_days=(rows["user_id"].to_numpy() * 37 % 900 + now // DAY).astype(int),
        price=prices[items] / 100,
        category=categories[items],
    )


def _with_derived(rows: pl.DataFrame) -> pl.DataFrame:
    return rows.with_columns(
        item_ctr=pl.col("item_clicks_24h") / (pl.col("item_views_24h") + 10),
        log_revenue=pl.col("item_revenue_7d").log1p(),
    )


def score(rows: pl.DataFrame) -> pl.Series:
    """The shop's ranker."""
    rows = rows.select(pl.col(MODEL_INPUTS).cast(pl.Float64).fill_null(0))
    return 0.5 * rows["item_views_1h"].log1p() + 0.4 * rows["log_revenue"] + 8 * rows["item_ctr"] - rows["price"].log()


def _dated(rows: pl.DataFrame) -> pl.DataFrame:
    micros = (pl.col("time") * 1e6).round().cast(pl.Int64)
    start = pl.lit(dt.datetime.combine(FIRST_DAY, dt.time()))
    return rows.with_columns(ts=start + pl.duration(microseconds=micros)).drop("time")


def night(seed: int, day: int, serving: Serving) -> tuple[pl.DataFrame, pl.DataFrame]:
    """Returns the log and the offline table of one day."""
    random, requests = np.random.default_rng([seed, 2, day]), _traffic(seed, day)[0]
    events = _events(seed, day).with_columns(arrived="time", lost=False)
    offline = _with_derived(_features(seed, requests, events, Serving(batch_lands=0)))

    utility = score(offline) + np.random.default_rng([seed, 3, day]).gumbel(size=len(offline))
    offline = offline.with_columns(chosen=(pl.lit(utility) == pl.lit(utility).max().over("request_id")).cast(int))

    late = random.random(len(events)) < serving.late_share * random.lognormal(0, 0.15)
    events = events.with_columns(
        arrived=pl.col("time") + late * random.random(len(events)) * serving.late_seconds,
        lost=random.random(len(events)) < serving.lost_share,
    )
    timeouts = serving.timeouts * random.lognormal(0, 0.2)
    serving = replace(serving, batch_lands=serving.batch_lands + random.normal(0, 8 * MINUTE))
    request = (requests["request_id"] % 100_000).to_numpy()
    is_retried, wait, timeout, draw = random.random((4, request.max() + 1))[:, request]
    tries = requests.with_columns(timeout=timeout < timeouts, draw=draw)
    retries = tries.with_columns(pl.col("time") + (0.2 + 2 * wait).round(3)).filter(pl.Series(is_retried < 0.015))
    log = _features(seed, pl.concat([tries, retries]), events, serving).with_columns(hour=pl.col("time") % DAY / HOUR)
    log = log.with_columns(serving.stored).with_columns(pl.when(~pl.col("timeout")).then(pl.col(STORED)))
    log = _with_derived(log).with_columns(serving.logged).drop("timeout", "draw", "hour")
    return _dated(log).cast({pl.Float64: pl.Float32}), _dated(offline)


def write_night(folder: Path, seed: int, day: int, serving: Serving, sql: bool = False) -> dt.date:
    """Writes what `rules` reads for one day, and returns its date."""
    date, (log, offline) = FIRST_DAY + dt.timedelta(days=day), night(seed, day, serving)
    if sql:
        events = _dated(_events(seed, day))
        events.filter(pl.col("ts").dt.date() >= date - dt.timedelta(days=2)).write_parquet(
            folder / f"events-{date}.parquet"
        )
        events.filter(kind="sale").write_parquet(folder / f"sales-{date}.parquet")
        (folder / "features.sql").write_text(SQL)
        log = log.drop("user_views_1h", "user_spend_24h", "user_tenure_days", "price", "category", "log_revenue")
    else:
        offline.write_parquet(folder / f"offline-{date}.parquet")
    log.write_parquet(folder / f"log-{date}.parquet")
    return date


def rules(folder: Path, sql: bool = False, model: bool = False) -> dict:
    ranker = {"python": score, "inputs": MODEL_INPUTS, "frame": "polars"}
    tables = {name: f"{folder}/{name}-{{date}}.parquet" for name in ("events", "sales")}
    return {
        "serving": f"{folder}/log-{{date}}.parquet",
        "offline": {"sql": f"{folder}/features.sql", "tables": tables} if sql else f"{folder}/offline-{{date}}.parquet",
        "key": ["request_id", "item_id"],
        "time": "ts",
        "entities": ["user_id", "item_id"],
        "segments": ["country"],
    } | (
        {"impact": {"group": "request_id", "label": "chosen", "k": 1, "model": ranker}}
        if model
        else {"ignore": "chosen"}
    )


def _bug(name: str, condition: pl.Expr | bool, change: Callable[[pl.Expr], object]) -> tuple[Serving, str]:
    changed = (pl.when(condition).then(change(pl.col(name))).otherwise(pl.col(name)).alias(name),)
    return Serving(logged=changed) if name == "item_ctr" else Serving(stored=changed), name


_HOUR, _DRAW, _ITEM, _COUNTRY = pl.col("hour"), pl.col("draw"), pl.col("item_id"), pl.col("country")

# Each is how serving behaves on the bad night, and a feature that has to fail.
FAULTS: dict[str, tuple[Serving, str]] = {
    "the batch lands at noon": (Serving(batch_lands=12 * HOUR), "item_sales_7d"),
    "the batch lands at 06:00": (Serving(batch_lands=6 * HOUR), "item_sales_7d"),
    "the batch sums 6 days, not 7": (Serving(batch_days=6), "item_revenue_7d"),
    "a busy item's counter is 0 all day": _bug("item_views_24h", _ITEM == 2, lambda _: 0),
    "a quiet item's counter is 0 all day": _bug("item_views_24h", _ITEM == 50, lambda _: 0),
    "12% of events are late": (Serving(late_share=0.12), "item_views_1h"),
    "late events are up to 15 minutes late": (Serving(late_seconds=15 * MINUTE), "item_views_1h"),
    "1% of events are lost": (Serving(lost_share=0.01), "item_views_24h"),
    "the hour's window is 55 minutes": (Serving(short_window=55 * MINUTE), "item_views_1h"),
    "2.5% of requests time out": (Serving(timeouts=0.025), "user_tenure_days"),
    "a feature is missing for 20 minutes": _bug("user_views_1h", _HOUR.is_between(15, 15.33), lambda _: None),
    "a feature is missing in one country": _bug("user_spend_24h", _COUNTRY == "jp", lambda _: None),
    "revenue is in cents on 1% of requests": _bug("item_revenue_7d", _DRAW < 0.01, lambda x: x * 100),
    "revenue is in cents until the batch lands": _bug("item_revenue_7d", _HOUR < 3.5, lambda x: x * 100),
    "a counter is halved on 1% of requests": _bug("item_views_24h", _DRAW < 0.01, lambda x: x // 2),
    "a counter is one high on 1% of requests": _bug("item_clicks_24h", _DRAW < 0.01, lambda x: x + 1),
    "a counter is one low from 22:00": _bug("item_views_24h", _HOUR >= 22, lambda x: x - 1),
    "a counter is capped at 500": _bug("item_views_24h", True, lambda x: x.clip(0, 500)),
    "the ratio's prior is 20, not 10": _bug(
        "item_ctr", True, lambda _: pl.col("item_clicks_24h") / (pl.col("item_views_24h") + 20)
    ),
    "a clean feature is in cents in one country": _bug("price", _COUNTRY == "fr", lambda x: x * 100),
}

# Nothing was tuned on these.
FRESH_FAULTS: dict[str, tuple[Serving, str]] = {
    "the batch does not land": (Serving(batch_lands=25 * HOUR), "item_revenue_7d"),
    "the batch is empty until it lands": _bug("item_sales_7d", _HOUR < 3.8, lambda _: 0),
    "the batch misses ten quiet items": _bug("item_sales_7d", _ITEM >= 190, lambda _: None),
    "one item's counter is one low all day": _bug("item_views_24h", _ITEM == 20, lambda x: x - 1),
    "one country's counter is one low on a third of requests": _bug(
        "item_clicks_24h", (_COUNTRY == "jp") & (_DRAW < 0.33), lambda x: (x - 1).clip(0)
    ),
    "a default of -1 on 1% of requests": _bug("item_views_24h", _DRAW < 0.01, lambda _: -1),
    "two counters are swapped from 23:00": _bug("item_views_1h", _HOUR >= 23, lambda _: pl.col("item_clicks_24h")),
    "the ratio is rounded to two decimals": _bug("item_ctr", True, lambda x: x.round(2)),
    "a user's count takes in the request itself": _bug("user_views_1h", _DRAW < 0.05, lambda x: x + 1),
    "7% of events are late": (Serving(late_share=0.07), "item_views_1h"),
}
