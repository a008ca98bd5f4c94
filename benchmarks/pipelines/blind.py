"""The held-out bugs, written without sight of the search for edits. Measure on them; do not tune on them."""

import math
from zlib import crc32

import polars as pl

from . import blind_arrivals, delays, returns, shop
from .delays import Delays
from .pair import DAY, HOUR, Bug, Case, delivered, luck, mean, moment, since
from .returns import Returns
from .shop import Shop


def amended(method, **features):
    """The method with some of its features computed otherwise, each from the service and the method's argument."""
    return lambda self, given: method(self, given) | {name: value(self, given) for name, value in features.items()}


def mean_wind(self, r):
    return mean([w.wind_speed for w in self.after(r.origin, r.ts - self.WEATHER) if w.wind_speed is not None])


def outliers_dropped(self, flights):
    return [delay for delay in Delays.delays(self, flights) if delay <= 120]


def bucket(flight):
    return flight._replace(tailnum=crc32(flight.tailnum.encode()) % 16384)


def refunds_added(self, r):
    return sum((abs(invoice.total) for invoice in self.after(r.customer_id, r.ts - self.MONTH)), 0.0)


def every_cancellation(self, r):
    return sum(invoice.kind == "cancellation" for invoice in self.history[r.customer_id])


def wrong_account(self, invoice):
    self.keep(invoice.customer_id + (luck(invoice) < 0.05), invoice)


def pair_expires(self, r):
    self.history[r.customer_id, r.item_id] = self.after((r.customer_id, r.item_id), r.ts - 60 * DAY)
    return Shop.pair(self, r)


def least_popular_first(self, f, candidates):
    rank = self.rank(f["item_lines_7d"], [other["item_lines_7d"] for other in candidates])
    return Shop.within_list(self, f, candidates) | {"popularity_rank": rank}


def whole_idle_hours(self, r):
    sales = self.history[r.item_id]
    return (r.ts - sales[-1].ts) // HOUR if sales else None


FLUSH = "2011-09-18 03:00"

ON_DELAYS = [
    Case(Bug("week_resets_on_monday", week_start=lambda s, now: now - (now + 3 * DAY) % (7 * DAY))),
    Case(Bug("outliers_dropped", delays=outliers_dropped), noise=True),
    Case(
        Bug("mean_wind", sky=amended(Delays.sky, wind_6h=mean_wind)),
        Bug(
            "log_base_10",
            derive=amended(Delays.derive, log_plane_miles_7d=lambda s, f: math.log10(1 + f["plane_miles_7d"])),
        ),
    ),
    Case(
        Bug(
            "tail_numbers_collide",
            expressible=False,
            on_departures=lambda s, flight: Delays.on_departures(s, bucket(flight)),
            plane=lambda s, r: Delays.plane(s, bucket(r)) | {"plane_age": Delays.plane(s, r)["plane_age"]},
        )
    ),
]
ON_RETURNS = [
    Case(Bug("refunds_added_to_spend", month=amended(Returns.month, spend_30d=refunds_added))),
    Case(Bug("first_tier_sticks", on_tiers=lambda s, change: s.tiers.setdefault(change.customer_id, change.tier))),
    Case(
        Bug(
            "cancellations_never_expire",
            quarter=amended(Returns.quarter, cancellations_90d=every_cancellation),
        ),
        Bug(
            "rate_not_smoothed",
            derive=amended(
                Returns.derive, cancel_rate_90d=lambda s, f: f["cancellations_90d"] / (f["orders_90d"] or 1)
            ),
        ),
        noise=True,
    ),
    Case(
        Bug("weekly_export", arrivals=delivered("invoices", lambda e: [e.ts + 7 * DAY - (e.ts + 3 * DAY) % (7 * DAY)]))
    ),
    Case(Bug("wrong_account", expressible=False, on_invoices=wrong_account)),
]
ON_SHOP = [
    Case(Bug("next_weeks_prices", arrivals=delivered("prices", lambda e: [e.ts - 7 * DAY]))),
    Case(Bug("pair_expires", pair=pair_expires)),
    Case(Bug("least_popular_first", within_list=least_popular_first), where=pl.col("country") != "United Kingdom"),
    Case(
        Bug("store_flushed", arrivals=delivered("lines", lambda e: [e.ts] * (e.ts >= moment(FLUSH)))),
        where=since(FLUSH),
    ),
    Case(
        Bug("whole_idle_hours", item=amended(Shop.item, item_idle_hours=whole_idle_hours)), Bug("hot_from_three", HOT=3)
    ),
    Case(
        Bug(
            "hours_replayed",
            expressible=False,
            arrivals=delivered("lines", lambda e: [e.ts, e.ts + HOUR][: 1 + (luck(e.ts // HOUR) < 0.04)]),
        )
    ),
]
HELD_OUT = [
    (delays.PAIR, ON_DELAYS),
    (returns.PAIR, ON_RETURNS),
    (shop.PAIR, ON_SHOP),
    (blind_arrivals.PAIR, blind_arrivals.CASES),
]
