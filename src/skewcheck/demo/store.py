"""The serving pipeline: a store that consumes events one by one. It shares no code with features.sql.

Its bugs are of the ordinary kind. Each comes from a change that looked harmless, made at a moment below.
"""

from collections import Counter, defaultdict, deque
from collections.abc import Iterator
from typing import Any

import polars as pl

from skewcheck.demo.shop import DAY, HOUR, MEMBERS, WEEK, Shop, midnight

_, _TUESDAY, _WEDNESDAY, _THURSDAY, _FRIDAY, _SATURDAY, _SUNDAY = map(midnight, WEEK)
NEW_CATALOGUE_API = range(_TUESDAY + 10 * HOUR, _WEDNESDAY + 16 * HOUR)
SMALLER_CACHE = _THURSDAY
SLOW_VIEWS_CONSUMER, VIEWS_BACKLOG = _FRIDAY + 11 * HOUR, 3 * HOUR
NEW_TASTE_SERVICE = _SATURDAY
IOS_RELEASE = _SUNDAY + 14 * HOUR + 5 * 60


class _Topic:
    """Events in order, each handed out once."""

    def __init__(self, events: pl.DataFrame) -> None:
        self._waiting = deque(events.iter_rows())

    def before(self, moment: int) -> Iterator[tuple[Any, ...]]:
        while self._waiting and self._waiting[0][0] < moment:
            yield self._waiting.popleft()


class _Windows:
    """A count for each id over a sliding window."""

    def __init__(self, length: int) -> None:
        self._length = length
        self._times: dict[int, deque[int]] = defaultdict(deque)

    def add(self, id_: int, ts: int) -> None:
        self._times[id_].append(ts)

    def count(self, id_: int, now: int) -> int:
        times = self._times[id_]
        while times and times[0] < now - self._length:
            times.popleft()
        return len(times)


class FeatureStore:
    def __init__(self, shop: Shop) -> None:
        self._members = shop.members.rows_by_key("member_id", named=True, unique=True)
        self._offers = shop.offers.rows_by_key("offer_id", named=True, unique=True)
        self._orders = _Topic(shop.orders.select("ts", "member_id", "offer_id", "category", "amount", "bought_for"))
        self._views = _Topic(shop.views.select("ts", "offer_id"))
        self._recent_orders, self._recent_views = _Windows(30 * DAY), _Windows(HOUR)
        self._offer_orders: Counter[int] = Counter()
        self._category_orders: Counter[tuple[int, str, str]] = Counter()
        self._baskets: dict[int, list[float]] = defaultdict(list)
        self._profiles: dict[int, float] = {}
        self._cache: dict[int, float] = {}
        self._now = 0
        self.watermark = 0
        """How far the views have been read."""

    def advance(self, now: int) -> None:
        if now // DAY > self._now // DAY:
            self._read_orders(now // DAY * DAY)
            self._build_profiles(now)
        self._now = now
        self._read_orders(now)
        # Once the consumer stalled it never caught up, and its windows end where it has read to.
        self.watermark = max(min(now, SLOW_VIEWS_CONSUMER), now - VIEWS_BACKLOG)
        for ts, offer in self._views.before(self.watermark):
            self._recent_views.add(offer, ts)

    def member_features(self, member: int) -> dict[str, Any]:
        # A miss must not hold up the page, so it answers with a default and loads the profile for next time.
        basket = self._cache.get(member, 0.0)
        self._cache[member] = self._profiles[member]
        return {
            "member_tier": self._members[member]["tier"],
            "member_is_new": self._now - self._members[member]["joined_at"] < 90 * DAY,
            "member_orders_30d": self._recent_orders.count(member, self._now),
            "member_avg_basket": basket,
        }

    def offer_features(self, offer: int, member: int, platform: str) -> dict[str, Any]:
        listing = self._offers[offer]
        category_orders = self._orders_in(listing["category"], member)
        return {
            "price": self._price_from_app(listing, platform),
            "discount": (listing["list_price"] - listing["price"]) / listing["list_price"],
            "category": listing["category"].lower() if self._now in NEW_CATALOGUE_API else listing["category"],
            "rating": listing["rating"],
            "ends_soon": listing["ends_at"] - self._now <= 3 * HOUR,
            "offer_orders": self._offer_orders[offer],
            "offer_views_1h": self._recent_views.count(offer, self.watermark),
            "member_category_orders": category_orders,
            "member_category_affinity": category_orders / (self._recent_orders.count(member, self._now) + 1),
            "member_knows_category": category_orders > 0,
        }

    def _orders_in(self, category: str, member: int) -> int:
        """The new service counts every order. Nobody told its authors that the old one left gifts out."""
        gifts = self._category_orders[member, category, "gift"] if self._now >= NEW_TASTE_SERVICE else 0
        return self._category_orders[member, category, "self"] + gifts

    def _price_from_app(self, listing: dict[str, Any], platform: str) -> float:
        """The app sends the price that it shows. The new iOS app keeps money in cents."""
        in_cents = platform == "ios" and self._now >= IOS_RELEASE
        return float(round(listing["price"] * 100) if in_cents else listing["price"])

    def _read_orders(self, until: int) -> None:
        for ts, member, offer, category, amount, bought_for in self._orders.before(until):
            self._recent_orders.add(member, ts)
            self._offer_orders[offer] += 1
            self._category_orders[member, category, bought_for] += 1
            self._baskets[member].append(amount)

    def _build_profiles(self, now: int) -> None:
        """The nightly job. It warms the cache with as many of the best customers as fit."""
        self._profiles = {member: sum(amounts) / len(amounts) for member, amounts in self._baskets.items()}
        room = MEMBERS * 3 // 4 if now >= SMALLER_CACHE else MEMBERS
        best = sorted(self._baskets, key=lambda member: -len(self._baskets[member]))[:room]
        self._cache = {member: self._profiles[member] for member in best}
