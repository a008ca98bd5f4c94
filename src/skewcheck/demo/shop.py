"""The shop and what happens in it. It knows nothing of features: both pipelines start from these events."""

import datetime as dt
from dataclasses import dataclass

import numpy as np
import polars as pl

from skewcheck.impact.arrays import Floats, Ints

LAST_DAY = dt.date(2026, 3, 1)
WEEK = [LAST_DAY - dt.timedelta(days=back) for back in range(6, -1, -1)]
TRAINING_DAYS = [WEEK[0] - dt.timedelta(days=back) for back in (2, 1)]
HOUR, DAY = 3600, 86400
MEMBERS = 1500

_DAYS = [*TRAINING_DAYS, *WEEK]
_OFFERS_A_DAY, _REQUESTS_A_DAY, _LIST_LENGTH = 40, 3000, 8
_CATEGORIES = ["Fashion", "Home", "Beauty", "Sport", "Kids", "Wine"]
_RUSH_SECONDS = 2400


@dataclass(frozen=True)
class Shop:
    """Times are epoch seconds, and events are in their order."""

    members: pl.DataFrame
    offers: pl.DataFrame
    views: pl.DataFrame
    orders: pl.DataFrame
    requests: pl.DataFrame
    """A row for each offer that a request asked to have ranked."""
    purchases: pl.DataFrame

    def requests_on(self, days: list[dt.date]) -> pl.DataFrame:
        return self.requests.filter((pl.col("ts") // DAY * DAY).is_in([midnight(day) for day in days]))


def midnight(day: dt.date) -> int:
    return int(dt.datetime.combine(day, dt.time(), dt.UTC).timestamp())


def with_timestamps(frame: pl.DataFrame) -> pl.DataFrame:
    seconds = pl.col("^(ts|.*_at)$")
    return frame.with_columns((seconds * 1_000_000).cast(pl.Datetime("us", "UTC")))


def simulate(seed: int = 7) -> Shop:
    world = _World(np.random.default_rng(seed))
    requests = world.requests()
    bought = world.choose(requests)
    checkout = bought.select(
        "member_id", "category", ts=pl.col("ts") + world.random.integers(20, 600, len(bought)), amount="price"
    ).with_columns(offer_id=bought["offer_id"])
    views = world.views()
    own = pl.concat([world.earlier_orders(), checkout], how="diagonal").with_columns(bought_for=pl.lit("self"))
    return Shop(
        members=world.members,
        offers=world.offers,
        views=views,
        orders=pl.concat([own, world.gifts()], how="diagonal").sort("ts", maintain_order=True),
        requests=requests,
        purchases=bought.select("request_id", "offer_id", purchased=pl.lit(1), turnover="price"),
    )


class _World:
    """Holds what no pipeline can see: members' tastes and budgets, offers' appeal, and when crowds rush in."""

    def __init__(self, random: np.random.Generator) -> None:
        self.random, self.opening = random, midnight(_DAYS[0])
        self.taste = random.dirichlet(np.full(len(_CATEGORIES), 0.6), MEMBERS)
        self.budget = random.lognormal(3.6, 0.55, MEMBERS)
        activity = random.gamma(4, size=MEMBERS)
        self.activity = activity / activity.sum()
        self.members = pl.DataFrame(
            {
                "member_id": np.arange(MEMBERS),
                "country": random.choice(["FR", "ES", "IT", "BE"], MEMBERS, p=[0.45, 0.25, 0.2, 0.1]),
                "tier": random.choice(["standard", "plus", "vip"], MEMBERS, p=[0.7, 0.22, 0.08]),
                "joined_at": self.opening - random.integers(30 * DAY, 700 * DAY, MEMBERS),
            }
        )
        count = _OFFERS_A_DAY * len(_DAYS)
        self.category = random.integers(len(_CATEGORIES), size=count)
        self.appeal = random.normal(0, 0.35, count)
        self.starts = self.opening + np.arange(count) // _OFFERS_A_DAY * DAY
        # A newsletter or a post sends a crowd to each offer a few times in its one day on sale.
        self.rushes = self.starts[:, None] + random.uniform(0, DAY, (count, 3))
        self.price = np.ceil(random.lognormal(3.6, 0.7, count)) - 0.01
        self.discount = random.uniform(0.2, 0.7, count)
        self.offers = pl.DataFrame(
            {
                "offer_id": np.arange(count),
                "category": np.array(_CATEGORIES)[self.category],
                "price": self.price.round(2),
                "list_price": np.ceil(self.price / (1 - self.discount)),
                "rating": np.clip(4.1 + self.appeal + random.normal(0, 0.2, count), 1, 5).round(1),
                "ends_at": self.starts + DAY,
            }
        )

    def requests(self) -> pl.DataFrame:
        random, count = self.random, _REQUESTS_A_DAY * len(_DAYS)
        day = np.arange(count) // _REQUESTS_A_DAY
        by_hour = 1.6 - np.cos((np.arange(24) - 3.5) * np.pi / 12)
        hour = random.choice(24, count, p=by_hour / by_hour.sum())
        member = random.choice(MEMBERS, count, p=self.activity)
        shortlists = random.random((count, _OFFERS_A_DAY)).argsort(axis=1)[:, :_LIST_LENGTH]
        asked = pl.DataFrame(
            {
                "request_id": [f"r{number:06}" for number in range(count)],
                "ts": np.sort(self.opening + day * DAY + hour * HOUR + random.integers(HOUR, size=count)),
                "member_id": member,
                "platform": random.choice(["ios", "android", "web"], count, p=[0.4, 0.35, 0.25]),
                "country": self.members["country"].gather(member),
                "latency_ms": random.lognormal(3.4, 0.3, count).round(1),
            }
        )
        rows = asked[np.arange(count).repeat(_LIST_LENGTH)]
        return rows.with_columns(offer_id=(shortlists + day[:, None] * _OFFERS_A_DAY).ravel())

    def choose(self, requests: pl.DataFrame) -> pl.DataFrame:
        """What members buy: the offer they like best if they like it enough, wherever it was ranked."""
        member, offer, ts = (requests[name].to_numpy() for name in ("member_id", "offer_id", "ts"))
        liking = (
            np.log(self.taste[member, self.category[offer]] + 0.05)
            - 1.6 * np.abs(np.log(self.price[offer] / self.budget[member]))
            + 2 * self.discount[offer]
            + self.appeal[offer]
            + 1.1 * np.log1p(8 * self._crowd(offer, ts))
            + self.random.gumbel(size=len(requests))
        ).reshape(-1, _LIST_LENGTH)
        buys = liking.max(axis=1) > 2 + self.random.gumbel(size=len(liking))
        rows = (np.arange(len(liking)) * _LIST_LENGTH + liking.argmax(axis=1))[buys]
        return requests.select(pl.all().gather(rows)).join(self.offers, on="offer_id", maintain_order="left")

    def views(self) -> pl.DataFrame:
        step = 300
        offer = np.arange(len(self.starts)).repeat(DAY // step)
        ts = self.starts[offer] + np.tile(np.arange(0, DAY, step), len(self.starts))
        # Views run a little ahead of purchases, which is what makes them worth counting.
        counts = self.random.poisson(0.4 * np.exp(self.appeal[offer]) * (1 + 8 * self._crowd(offer, ts + 1500)))
        moments = ts.repeat(counts) + self.random.integers(step, size=counts.sum())
        return pl.DataFrame({"ts": moments, "offer_id": offer.repeat(counts)}).sort("ts", "offer_id")

    def earlier_orders(self) -> pl.DataFrame:
        """Of the weeks before, from sales that have closed."""
        random, count = self.random, 10 * MEMBERS
        member = np.concatenate([np.arange(MEMBERS), random.choice(MEMBERS, count - MEMBERS, p=self.activity)])
        return self._past_orders(member, self.taste[member])

    def gifts(self) -> pl.DataFrame:
        """Each member's presents for one friend, whose taste is another member's."""
        member = self.random.choice(MEMBERS, 6 * MEMBERS, p=self.activity)
        return self._past_orders(member, self.taste[member - 1]).with_columns(bought_for=pl.lit("gift"))

    def _past_orders(self, member: Ints, taste: Floats) -> pl.DataFrame:
        random, count = self.random, len(member)
        category = (random.random((count, 1)) > taste.cumsum(axis=1)[:, :-1]).sum(axis=1)
        return pl.DataFrame(
            {
                "member_id": member,
                "category": np.array(_CATEGORIES)[category],
                "ts": self.opening - random.integers(1, 30 * DAY, count),
                "amount": (self.budget[member] * random.lognormal(0, 0.3, count)).round(2),
            }
        )

    def _crowd(self, offer: Ints, ts: Ints) -> Floats:
        crowd: Floats = np.exp(-0.5 * ((ts[:, None] - self.rushes[offer]) / _RUSH_SECONDS) ** 2).sum(axis=1)
        return crowd
