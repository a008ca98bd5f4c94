"""Items that will sell strongly: 25 features, from filtered aggregates, a daily rollup and an as-of join."""

import datetime as dt
import math
import statistics
from collections import Counter

import polars as pl

from .pair import (
    DAY,
    HOUR,
    MINUTE,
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

HOME, STRONG_WEEK = "United Kingdom", 100


def load(retail) -> Data:
    lines = invoice_lines(retail)
    # The range of items and the accounts' channels are settled on the months before the history starts.
    winter = during(lines, "2010-12-01", "2011-04-01").filter(kind="sale")
    popular = winter.filter(pl.col("item_id").str.contains(r"^\d")).group_by("item_id").len()
    items = popular.sort("len", "item_id", descending=[True, False])["item_id"].head(600).gather_every(4)
    accounts = winter.group_by("customer_id", maintain_order=True).agg(
        channel=pl.when(pl.sum("quantity") >= 1000).then(pl.lit("trade")).otherwise(pl.lit("retail"))
    )
    lines = during(lines, "2011-04-01", "2011-12-10").filter(pl.col("item_id").is_in(items.to_list()))
    sales = lines.filter(kind="sale").drop("kind", "description")
    refunds = lines.filter(kind="cancellation").select("ts", "invoice", "item_id", quantity=-pl.col("quantity"))
    # A price list comes out each Monday, for the items that sold in the week before.
    prices = sales.group_by(pl.col("ts").dt.truncate("1w").dt.offset_by("1w"), "item_id", maintain_order=True).agg(
        list_pence=pl.max("unit_pence"), trade_pence=pl.min("unit_pence")
    )
    sold = (
        sales.group_by("item_id", "ts", maintain_order=True)
        .agg(pl.first("country"), pl.sum("quantity"))
        .with_columns(so_far=pl.col("quantity").cum_sum().over("item_id"))
    )
    week_on = sold.select("item_id", pl.col("ts").dt.offset_by("-7d"), by_then="so_far")
    requests = sold.join_asof(week_on, on="ts", by="item_id", check_sortedness=False).select(
        pl.int_range(pl.len()).alias("check_id"),
        "item_id",
        "country",
        "ts",
        label=pl.col("by_then") - pl.col("so_far") >= STRONG_WEEK,
    )
    periods = during(requests, "2011-07-25", "2011-09-26", 3000), during(requests, "2011-10-03", "2011-11-21", 2500)
    return Data({"sales": sales, "refunds": refunds, "prices": prices, "accounts": accounts}, *periods)


def units(lines) -> int:
    return sum(line.quantity for line in lines)


def midnight(ts: int) -> int:
    return ts - ts % DAY


class Restock(Service):
    MONTH, RHYTHM_DAYS, BULK, FAST, STEADY = 28 * DAY, 14, 24, 600, 150
    DOMESTIC, UNKNOWN_CHANNEL = (HOME,), "retail"

    def __init__(self, tables):
        super().__init__(tables)
        self.channels = {account.customer_id: account.channel for account in records(tables["accounts"])}
        self.list_prices = {}
        self.cache = {}

    def on_sales(self, sale):
        self.keep(("sales", sale.item_id), sale)

    def on_refunds(self, refund):
        self.keep(("refunds", refund.item_id), refund)

    def on_prices(self, price):
        self.list_prices[price.item_id] = price.list_pence

    def sales(self, r, start):
        return self.after(("sales", r.item_id), start)

    def start_of_today(self, now):
        return midnight(now)

    def start_of_24h(self, now):
        return now - DAY

    def start_of_week(self, now):
        return now - 7 * DAY

    def spread(self, values):
        return statistics.stdev(values) if len(values) > 1 else None

    def pace(self, r):
        week = self.sales(r, self.start_of_week(r.ts))
        return {
            "units_today": units(self.sales(r, self.start_of_today(r.ts))),
            "units_24h": units(self.sales(r, self.start_of_24h(r.ts))),
            "units_7d": units(week),
            "orders_7d": len({sale.invoice for sale in week}),
        }

    def volume(self, month):
        return {
            "units_28d": units(month),
            "revenue_28d": sum(sale.quantity * sale.unit_pence for sale in month) / 100,
            "median_quantity_28d": float(statistics.median(sale.quantity for sale in month)) if month else None,
            "bulk_lines_28d": sum(sale.quantity >= self.BULK for sale in month),
            "shelf_pence_28d": mean([sale.unit_pence for sale in month if sale.quantity < self.BULK]),
        }

    def buyers(self, month):
        trade = (sale for sale in month if self.channels.get(sale.customer_id, self.UNKNOWN_CHANNEL) == "trade")
        return {
            "buyers_28d": len({sale.customer_id for sale in month}),
            "export_units_28d": units(sale for sale in month if sale.country not in self.DOMESTIC),
            "trade_units_28d": units(trade),
        }

    def market_lines(self, r, month):
        return sum(sale.country == r.country for sale in month)

    def hours_between(self, then, now):
        return (now - then) / HOUR

    def rhythm(self, r):
        today, days = midnight(r.ts), Counter()
        for sale in self.sales(r, today - self.RHYTHM_DAYS * DAY):
            if sale.ts < today:
                days[sale.ts // DAY] += sale.quantity
        return {"selling_days_14d": len(days), "daily_stddev_14d": self.spread(list(days.values()))}

    def context(self, r):
        return {
            "weekday": dt.datetime.fromtimestamp(r.ts, dt.UTC).isoweekday(),
            "refunded_units_90d": units(self.after(("refunds", r.item_id), r.ts - 90 * DAY)),
            "list_pence": self.list_prices.get(r.item_id),
        }

    def derive(self, f):
        sold, of_list = f["units_28d"], ratio(f["shelf_pence_28d"], f["list_pence"])
        return {
            "units_per_order_7d": ratio(f["units_7d"], f["orders_7d"]),
            "momentum": (f["units_7d"] + 1) / (sold / 4 + 1),
            "export_share_28d": ratio(f["export_units_28d"], sold),
            "markdown": None if of_list is None else 1 - of_list,
            "log_revenue_28d": math.log1p(f["revenue_28d"]),
            "velocity_band": "fast" if sold >= self.FAST else "steady" if sold >= self.STEADY else "slow",
        }

    def answer(self, rows):
        (r,) = rows
        month = self.sales(r, r.ts - self.MONTH)
        features = self.pace(r) | self.volume(month) | self.buyers(month) | self.rhythm(r) | self.context(r)
        features["market_lines_28d"] = self.market_lines(r, month)
        features["hours_since_sale"] = self.hours_between(month[-1].ts, r.ts) if month else None
        return [features | self.derive(features)]


def last_sixty_sales(self, sale):
    Restock.on_sales(self, sale)
    del self.history["sales", sale.item_id][:-60]


def trade_price_as_list(self, price):
    self.list_prices[price.item_id] = price.trade_pence


def lower_median(self, month):
    return float(statistics.median_low(sale.quantity for sale in month)) if month else None


def price_of_all_lines(self, month):
    return mean([sale.unit_pence for sale in month])


def whole_units_per_order(self, f):
    return f["units_7d"] // f["orders_7d"] if f["orders_7d"] else None


def refunds_or_null(self, r):
    return Restock.context(self, r)["refunded_units_90d"] or None


def sketched_buyers(self, month):
    """Linear counting over a bitmap of 256 bits."""
    empty = 256 - len({int(luck(sale.customer_id) * 256) for sale in month})
    return round(-256 * math.log(max(empty, 1) / 256))


def pace_cached_for_two_hours(self, r):
    expires, features = self.cache.get(r.item_id, (0, None))
    if r.ts >= expires:
        features = Restock.pace(self, r)
        self.cache[r.item_id] = r.ts + 2 * HOUR, features
    return features


RESTART, PRICES_COPIED = moment("2011-08-03 04:20"), moment("2011-06-22")

PAIR = Pair("restock", load, Restock, ["check_id"], ["item_id", "country"], ["country"], needs_retail=True)
CASES = [
    Case(Bug("month_of_30_days", MONTH=30 * DAY), noise=True),
    Case(Bug("week_from_midnight", start_of_week=lambda s, now: midnight(now) - 7 * DAY)),
    Case(Bug("day_in_hourly_buckets", start_of_24h=lambda s, now: now - now % HOUR - DAY)),
    Case(Bug("midnight_in_tokyo", start_of_today=lambda s, now: midnight(now + 9 * HOUR) - 9 * HOUR)),
    Case(Bug("rhythm_a_day_short", RHYTHM_DAYS=13), where=since("2011-08-23 13:00")),
    Case(Bug("bulk_in_shelf_price", volume=amended(Restock.volume, shelf_pence_28d=price_of_all_lines)), noise=True),
    Case(Bug("ireland_is_domestic", DOMESTIC=(HOME, "EIRE"))),
    Case(Bug("large_lines_rejected", arrivals=delivered("sales", lambda e: [e.ts] * (e.quantity <= 200)))),
    Case(
        Bug("buyers_not_distinct", buyers=amended(Restock.buyers, buyers_28d=lambda s, month: len(month))),
        Bug("population_stddev", spread=lambda s, values: statistics.pstdev(values) if values else None),
    ),
    Case(Bug("lower_median", volume=amended(Restock.volume, median_quantity_28d=lower_median))),
    Case(Bug("trade_price_as_list", on_prices=trade_price_as_list), noise=True),
    Case(Bug("market_ignored", market_lines=lambda s, r, month: len(month))),
    Case(Bug("bulk_above_two_dozen", BULK=25)),
    Case(Bug("unknown_accounts_are_trade", UNKNOWN_CHANNEL="trade")),
    Case(
        Bug("no_refunds_is_null", context=amended(Restock.context, refunded_units_90d=refunds_or_null)),
        Bug("fast_from_500", FAST=500),
        noise=True,
    ),
    Case(
        Bug("whole_units_per_order", derive=amended(Restock.derive, units_per_order_7d=whole_units_per_order)),
        where=pl.col("country") != HOME,
    ),
    Case(Bug("last_sixty_sales", on_sales=last_sixty_sales)),
    Case(Bug("sales_every_four_hours", arrivals=delivered("sales", lambda e: [e.ts + 4 * HOUR - e.ts % (4 * HOUR)]))),
    Case(Bug("refunds_lost_at_restart", arrivals=delivered("refunds", lambda e: [e.ts] * (e.ts >= RESTART)))),
    Case(Bug("old_price_list", arrivals=delivered("prices", lambda e: [e.ts] * (e.ts < PRICES_COPIED)))),
    Case(
        Bug("sales_45_minutes_late", arrivals=delivered("sales", lambda e: [e.ts + 45 * MINUTE])),
        where=since("2011-09-01 09:00"),
        noise=True,
    ),
    Case(
        Bug("whole_hours", hours_between=lambda s, then, now: (now - then) // HOUR),
        Bug(
            "log_base_ten",
            derive=amended(Restock.derive, log_revenue_28d=lambda s, f: math.log10(1 + f["revenue_28d"])),
        ),
    ),
    Case(
        Bug(
            "revenue_left_in_pence",
            volume=amended(Restock.volume, revenue_28d=lambda s, month: sum(e.quantity * e.unit_pence for e in month)),
        ),
        where=pl.col("country").is_in(["Germany", "France"]),
    ),
    Case(Bug("sees_own_order", arrivals=delivered("sales", lambda e: [e.ts - 1])), noise=True),
    Case(Bug("sales_dropped", expressible=False, arrivals=delivered("sales", lambda e: [e.ts] * (luck(e) >= 0.03)))),
    Case(
        Bug(
            "refunds_redelivered",
            expressible=False,
            arrivals=delivered("refunds", lambda e: [e.ts, e.ts + MINUTE] if luck(e) < 0.15 else [e.ts]),
        ),
        noise=True,
    ),
    Case(
        Bug(
            "uneven_consumer_lag",
            expressible=False,
            arrivals=delivered("sales", lambda e: [e.ts + int(luck(e.invoice) ** 3 * 12 * HOUR)]),
        )
    ),
    Case(Bug("buyers_from_a_sketch", expressible=False, buyers=amended(Restock.buyers, buyers_28d=sketched_buyers))),
    Case(Bug("pace_cached_for_two_hours", expressible=False, pace=pace_cached_for_two_hours)),
]
