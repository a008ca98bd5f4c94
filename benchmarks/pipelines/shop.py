"""Ranking a shop's items: 47 features, from running sums, as-of joins and window frames."""

import math
from collections import Counter

import numpy as np
import polars as pl

from .pair import (
    DAY,
    HOUR,
    Bug,
    Case,
    Data,
    Pair,
    Service,
    amended,
    delivered,
    luck,
    mean,
    moment,
    ratio,
    records,
    since,
)
from .tables import during, invoice_lines

ITEMS, CANDIDATES = 200, 5


def load(retail) -> Data:
    lines = during(invoice_lines(retail), "2011-05-01", "2011-11-15").filter(pl.col("item_id").str.contains(r"^\d"))
    catalogue = (
        lines.group_by("item_id")
        .agg(pl.len(), pl.first("description"))
        .sort("len", "item_id", descending=True)
        .head(ITEMS)
        .select(
            "item_id",
            colour=pl.col("description").str.extract(r"\b(RED|PINK|BLUE|WHITE|GREEN)\b").fill_null("NONE"),
            name_length=pl.col("description").str.len_chars().cast(pl.Int64),
        )
    )
    lines = lines.join(catalogue, "item_id", "semi", maintain_order="left").drop("description")
    # A price list for each week, from what was paid in the week before.
    prices = lines.group_by(pl.col("ts").dt.truncate("1w").dt.offset_by("1w"), "item_id", maintain_order=True).agg(
        list_pence=pl.mean("unit_pence").round().cast(pl.Int64), lowest_pence=pl.min("unit_pence")
    )
    bought = lines.filter(kind="sale").unique("invoice", keep="first", maintain_order=True)
    random, items = np.random.default_rng(0), catalogue["item_id"].to_list()

    def lists(orders: pl.DataFrame) -> pl.DataFrame:
        """Each order's first item, among others drawn at random."""
        rows = [
            (order.invoice, item, order.customer_id, order.ts, order.country, item == order.item_id)
            for order in records(orders)
            for drawn in [[items[at] for at in random.choice(ITEMS, CANDIDATES, replace=False)]]
            for item in sorted(list(dict.fromkeys([order.item_id, *drawn]))[:CANDIDATES])
        ]
        table = pl.DataFrame(rows, ["request_id", "item_id", "customer_id", "ts", "country", "label"], orient="row")
        return table.with_columns(pl.from_epoch("ts"))

    periods = during(bought, "2011-09-01", "2011-10-10", 1200), during(bought, "2011-10-17", "2011-11-15", 600)
    return Data({"lines": lines, "prices": prices, "catalogue": catalogue}, *map(lists, periods))


class Shop(Service):
    MONTH, RECENT_BASKETS, HOT, NEVER = 30 * DAY, 5, 5, 365.0

    def __init__(self, tables):
        super().__init__(tables)
        self.catalogue = {item.item_id: item for item in records(tables["catalogue"])}
        self.prices, self.sold, self.returned, self.baskets = {}, Counter(), Counter(), {}

    def on_prices(self, price):
        self.prices[price.item_id] = price

    def on_lines(self, line):
        if line.kind == "cancellation":
            self.returned[line.item_id] -= line.quantity
            return
        self.keep(line.item_id, line)
        self.keep((line.customer_id, line.item_id), line)
        self.sold[line.item_id] += line.quantity
        basket = self.baskets.setdefault(line.customer_id, {}).setdefault(line.ts, [])
        basket.append(self.pence(line))

    def pence(self, line):
        return line.quantity * line.unit_pence

    def opens(self, now, days):
        return now - days * DAY

    def rank(self, value, values):
        return 1 + sum(other < value for other in values)

    def listing(self, r):
        item, price = self.catalogue[r.item_id], self.prices.get(r.item_id)
        return {
            "hour": r.ts % DAY // HOUR,
            "is_weekend": (r.ts // DAY + 3) % 7 >= 5,
            "colour": item.colour,
            "name_length": item.name_length,
            "price": price and price.list_pence / 100,
            "lowest_price": price and price.lowest_pence / 100,
        }

    def item(self, r):
        sales = self.history[r.item_id]
        features = {
            "item_lines": len(sales),
            "item_units": self.sold[r.item_id],
            "item_idle_hours": (r.ts - sales[-1].ts) / HOUR if sales else None,
            "item_returned_units": self.returned[r.item_id],
        }
        for days in (1, 7, 28):
            lines = self.after(r.item_id, self.opens(r.ts, days))
            features[f"item_lines_{days}d"] = len(lines)
            features[f"item_units_{days}d"] = sum([line.quantity for line in lines])
            if days > 1:
                features[f"item_revenue_{days}d"] = sum(map(self.pence, lines)) / 100
        return features

    def customer(self, r):
        baskets = sorted(self.baskets.get(r.customer_id, {}).items())
        totals = [sum(basket) / 100 for _, basket in baskets]
        month = [basket for ts, basket in baskets if ts >= r.ts - self.MONTH]
        return {
            "customer_visits": len(baskets),
            "customer_lines": sum(len(basket) for _, basket in baskets),
            "customer_spend": sum(totals, 0.0),
            "customer_visits_30d": len(month),
            "customer_lines_30d": sum(map(len, month)),
            "customer_spend_30d": sum(map(sum, month)) / 100,
            "customer_last_basket": totals[-1] if baskets else None,
            "customer_recent_basket": mean(totals[-self.RECENT_BASKETS :]),
            "customer_idle_days": (r.ts - baskets[-1][0]) / DAY if baskets else None,
            "customer_age_days": (r.ts - baskets[0][0]) / DAY if baskets else None,
        }

    def pair(self, r):
        lines = self.history[r.customer_id, r.item_id]
        return {
            "pair_lines": len(lines),
            "pair_units": sum(line.quantity for line in lines),
            "pair_idle_days": (r.ts - lines[-1].ts) / DAY if lines else self.NEVER,
        }

    def derive(self, f):
        price = f["price"]
        return {
            "log_price": price and math.log1p(price),
            "log_item_units_28d": math.log1p(f["item_units_28d"]),
            "log_customer_spend_30d": math.log1p(f["customer_spend_30d"]),
            "item_trend": (f["item_lines_7d"] + 1) / (f["item_lines_28d"] + 4),
            "item_paid_price": ratio(f["item_revenue_28d"], f["item_units_28d"]),
            "item_return_rate": ratio(f["item_returned_units"], f["item_units"]),
            "item_is_hot": f["item_lines_1d"] >= self.HOT,
            "customer_avg_basket": ratio(f["customer_spend"], f["customer_visits"]),
            "customer_recent_share": ratio(f["customer_spend_30d"], f["customer_spend"]),
            "bought_before": f["pair_lines"] > 0,
            "repeat_rate": ratio(f["pair_lines"], f["customer_visits"]),
            "pair_value": price and price * f["pair_units"],
        }

    def within_list(self, f, candidates):
        prices = [other["price"] for other in candidates if other["price"] is not None]
        return {
            "popularity_rank": self.rank(-f["item_lines_7d"], [-other["item_lines_7d"] for other in candidates]),
            "price_rank": self.rank(math.inf if f["price"] is None else f["price"], prices),
            "price_to_list": ratio(f["price"], mean(prices)),
            "share_of_list_units": ratio(f["item_units_7d"], sum(other["item_units_7d"] for other in candidates)),
        }

    def answer(self, rows):
        customer = self.customer(rows[0])
        candidates = [self.listing(r) | self.item(r) | customer | self.pair(r) for r in rows]
        return [f | self.derive(f) | self.within_list(f, candidates) for f in candidates]


def price_in_pence(self, price):
    self.prices[price.item_id] = price._replace(list_pence=price.list_pence * 100)


def lowest_for_list_price(self, price):
    self.prices[price.item_id] = price._replace(list_pence=price.lowest_pence)


def quantity_capped(self, line):
    Shop.on_lines(self, line._replace(quantity=min(line.quantity, 48)))


def cache_misses(self, r):
    return Shop.customer(self, r._replace(customer_id=None) if luck(r.request_id) < 0.1 else r)


def pair_expires(self, r):
    self.history[r.customer_id, r.item_id] = self.after((r.customer_id, r.item_id), r.ts - 60 * DAY)
    return Shop.pair(self, r)


def least_popular_first(self, f, candidates):
    rank = self.rank(f["item_lines_7d"], [other["item_lines_7d"] for other in candidates])
    return Shop.within_list(self, f, candidates) | {"popularity_rank": rank}


def whole_idle_hours(self, r):
    sales = self.history[r.item_id]
    return (r.ts - sales[-1].ts) // HOUR if sales else None


PRICES_COPIED, FLUSH = moment("2011-08-17"), "2011-09-18 03:00"

PAIR = Pair("shop", load, Shop, ["request_id", "item_id"], ["customer_id", "item_id"], ["country"], needs_retail=True)
CASES = [
    Case(Bug("hourly_hops", opens=lambda s, now, days: now - now % HOUR - days * DAY)),
    Case(Bug("week_of_six_days", opens=lambda s, now, days: now - (6 if days == 7 else days) * DAY), noise=True),
    Case(Bug("only_british_sales", arrivals=delivered("lines", lambda e: [e.ts] * (e.country == "United Kingdom")))),
    Case(Bug("quantity_left_out", pence=lambda s, line: line.unit_pence)),
    Case(Bug("quantity_capped", on_lines=quantity_capped)),
    Case(Bug("old_price_list", arrivals=delivered("prices", lambda e: [e.ts] * (e.ts < PRICES_COPIED)))),
    Case(Bug("six_hourly_batch", arrivals=delivered("lines", lambda e: [e.ts - e.ts % (6 * HOUR) + 6 * HOUR]))),
    Case(Bug("dense_rank", rank=lambda s, value, values: 1 + len({other for other in values if other < value}))),
    Case(Bug("price_in_pence", on_prices=price_in_pence), where=since("2011-09-22 12:00")),
    Case(Bug("lowest_for_list_price", on_prices=lowest_for_list_price), Bug("three_recent_baskets", RECENT_BASKETS=3)),
    Case(Bug("month_of_31_days", MONTH=31 * DAY), Bug("never_is_zero_days", NEVER=0.0), noise=True),
    Case(Bug("cache_misses", expressible=False, customer=cache_misses)),
    Case(
        Bug("lines_lost", expressible=False, arrivals=delivered("lines", lambda e: [e.ts] * (luck(e) > 0.03))),
        noise=True,
    ),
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
