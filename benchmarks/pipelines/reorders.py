"""Repeat purchases: 24 features, from CASE inside aggregates, a daily table and a price list with versions."""

import datetime as dt
import math
import statistics
from zlib import crc32

import polars as pl

from .pair import DAY, HOUR, Bug, Case, Data, Pair, Service, delivered, luck, mean, moment, ratio, since
from .tables import during, invoice_lines

CHARGES = ("POST", "M")


def load(retail) -> Data:
    # One range of the catalogue, with its postage and manual adjustments.
    lines = during(invoice_lines(retail), "2011-03-15", "2011-12-01").filter(
        pl.col("item_id").str.contains("^(22[3-9]|POST$|M$)")
    )
    market = pl.when(country="United Kingdom").then(pl.lit("home")).otherwise(pl.lit("export"))
    lines = lines.with_columns(line_id=pl.int_range(pl.len()), market=market).drop("description", "country")
    sales = lines.filter(~pl.col("item_id").is_in(CHARGES), kind="sale")
    daily = (
        sales.group_by("item_id", "market", day=pl.col("ts").dt.date(), maintain_order=True)
        .agg(units=pl.sum("quantity"), buyers=pl.n_unique("customer_id"), orders=pl.n_unique("invoice"))
        .select((pl.col("day").cast(pl.Datetime) + pl.duration(days=1)).alias("ts"), pl.all())
        .cast({pl.UInt32: pl.Int64})
    )
    # Each month's list price is the middle price of the month before.
    prices = (
        sales.group_by(pl.col("ts").dt.truncate("1mo").dt.offset_by("1mo"), "item_id", maintain_order=True)
        .agg(list_pence=pl.median("unit_pence").cast(pl.Int64))
        .with_columns(valid_from="ts", valid_to=pl.col("ts").shift(-1).over("item_id"))
    )
    asked = sales.unique(["customer_id", "item_id", "ts"], keep="first", maintain_order=True)
    wait = pl.col("ts").shift(-1).over("customer_id", "item_id") - pl.col("ts")
    requests = asked.select(
        "line_id", "customer_id", "item_id", "market", "ts", label=(wait <= pl.duration(days=30)).fill_null(False)
    )
    tables = {"order_lines": lines.drop("market"), "item_daily": daily, "price_list": prices}
    return Data(
        {name: during(table, "2011-03-15", "2011-11-01") for name, table in tables.items()},
        during(requests, "2011-07-18", "2011-09-12", 3500),
        during(requests, "2011-09-19", "2011-10-31", 3000),
    )


class Reorders(Service):
    BULK, NEVER, WEEK, PEAK_OF = 24, 999, 7, "buyers"

    def __init__(self, tables):
        super().__init__(tables)
        self.prices, self.cache = {}, {}

    def on_order_lines(self, line):
        if self.is_goods(line):
            self.keep(line.customer_id, line)
        if self.is_purchase(line):
            self.keep((line.customer_id, line.item_id), line)

    def on_item_daily(self, day):
        self.keep(self.demand_key(day), day)

    def on_price_list(self, price):
        self.prices[price.item_id] = price.list_pence / 100

    def is_goods(self, line):
        return line.item_id not in CHARGES

    def is_purchase(self, line):
        return line.kind == "sale"

    def demand_key(self, row):
        return row.item_id, row.market

    def fortnight_start(self, now):
        return now - 14 * DAY

    def month_start(self, now):
        return now - now % DAY - (dt.datetime.fromtimestamp(now, dt.UTC).day - 1) * DAY

    def quarter(self, r):
        return self.after(r.customer_id, r.ts - 90 * DAY)

    def purchases(self, r):
        return self.history[r.customer_id, r.item_id]

    def variety(self, sales):
        return len({line.item_id for line in sales})

    def middle(self, pence):
        return statistics.median(pence)

    def usual(self, quantities):
        return mean(quantities)

    def last_paid(self, purchases):
        return purchases[-1].unit_pence / 100

    def customer(self, r):
        lines, fortnight, month = self.quarter(r), self.fortnight_start(r.ts), self.month_start(r.ts)
        sales = [line for line in lines if line.kind == "sale"]
        return {
            "orders_90d": len({line.invoice for line in sales}),
            "orders_14d": len({line.invoice for line in sales if line.ts >= fortnight}),
            "items_90d": self.variety(sales),
            "lines_90d": len(sales),
            "bulk_lines_90d": sum(line.quantity >= self.BULK for line in lines),
            "net_spend_90d": sum(line.quantity * line.unit_pence for line in lines) / 100,
            "spend_mtd": sum(line.quantity * line.unit_pence for line in sales if line.ts >= month) / 100,
            "typical_price": self.middle([line.unit_pence for line in sales]) / 100 if sales else None,
        }

    def habit(self, r):
        bought = self.purchases(r)
        return {
            "times_bought": len(bought),
            "usual_quantity": self.usual([line.quantity for line in bought]),
            "last_price_paid": self.last_paid(bought) if bought else None,
            "days_since_bought": r.ts // DAY - bought[-1].ts // DAY if bought else self.NEVER,
        }

    def item(self, r):
        # A day's row is stamped with the midnight that ends it.
        tomorrow = r.ts // DAY + 1
        week, month = (self.after(self.demand_key(r), (tomorrow - days) * DAY) for days in (self.WEEK, 28))
        units = [day.units for day in month]
        return {
            "item_units_7d": sum(day.units for day in week),
            "item_units_28d": sum(units),
            "item_selling_days_28d": len(month),
            "item_peak_buyers_28d": max((getattr(day, self.PEAK_OF) for day in month), default=None),
            "item_units_sd_28d": statistics.stdev(units) if len(units) > 1 else None,
            "list_price": self.prices.get(r.item_id),
        }

    def derive(self, f):
        listed, paid = f["list_price"], f["last_price_paid"]
        return {
            "order_value_90d": ratio(f["net_spend_90d"], f["orders_90d"]),
            "bulk_share": ratio(f["bulk_lines_90d"], f["lines_90d"]),
            "log_spend_mtd": math.log1p(f["spend_mtd"]),
            "item_momentum": ratio(4 * f["item_units_7d"], f["item_units_28d"]),
            "price_rise": None if None in (listed, paid) else listed - paid,
            "is_staple": int(f["times_bought"] >= 2 and f["days_since_bought"] <= 45),
        }

    def answer(self, rows):
        (r,) = rows
        features = self.customer(r) | self.habit(r) | self.item(r)
        return [features | self.derive(features)]


def purchases_since_restart(self, r):
    return self.after((r.customer_id, r.item_id), RESTART if r.ts >= RESTART else 0)


def price_with_vat(self, price):
    self.prices[price.item_id] = price.list_pence * 1.2 / 100


def log_base_ten(self, f):
    return Reorders.derive(self, f) | {"log_spend_mtd": math.log10(1 + f["spend_mtd"])}


def customer_cached(self, r):
    if r.ts >= self.cache.get(r.customer_id, (0,))[0]:
        self.cache[r.customer_id] = r.ts + 7 * DAY, Reorders.customer(self, r)
    return self.cache[r.customer_id][1]


def items_in_a_bitmap(self, sales):
    return len({crc32(line.item_id.encode()) % 256 for line in sales})


def next_monday(day):
    return [day.ts + (4 * DAY - day.ts) % (7 * DAY) + 2 * HOUR]


RESTART, PRICES_COPIED = moment("2011-08-03 04:20"), moment("2011-05-10")
LINES_LOST = delivered("order_lines", lambda e: [e.ts] * (luck(e.invoice) > 0.07))
DAYS_DOUBLED = delivered("item_daily", lambda e: [e.ts] * (1 + (luck(e) < 0.03)))
OLD_PRICES = delivered("price_list", lambda e: [e.ts] * (e.ts < PRICES_COPIED))

ENTITIES = ["customer_id", "item_id", "market"]
PAIR = Pair("reorders", load, Reorders, ["line_id"], ENTITIES, ["market"], needs_retail=True)
CASES = [
    Case(Bug("quarter_of_60_days", quarter=lambda s, r: s.after(r.customer_id, r.ts - 60 * DAY)), noise=True),
    Case(Bug("week_of_eight_days", WEEK=8)),
    Case(Bug("fortnight_from_midnight", fortnight_start=lambda s, now: (now // DAY - 14) * DAY)),
    Case(Bug("month_to_date_rolls", month_start=lambda s, now: now - 30 * DAY)),
    Case(Bug("postage_counted", is_goods=lambda s, line: True)),
    Case(Bug("large_lines_rejected", is_goods=lambda s, line: line.item_id not in CHARGES and line.quantity <= 200)),
    Case(Bug("cancellations_are_purchases", is_purchase=lambda s, line: True), noise=True),
    Case(Bug("items_not_distinct", variety=lambda s, sales: len(sales)), where=since("2011-08-16 13:00")),
    Case(Bug("demand_of_both_markets", demand_key=lambda s, row: row.item_id)),
    Case(Bug("whole_usual_quantity", usual=lambda s, units: sum(units) // len(units) if units else None)),
    Case(Bug("last_100_lines", quarter=lambda s, r: Reorders.quarter(s, r)[-100:])),
    Case(Bug("demand_loaded_on_mondays", arrivals=delivered("item_daily", next_monday))),
    Case(Bug("purchases_lost_at_restart", purchases=purchases_since_restart)),
    Case(Bug("price_list_of_may", arrivals=OLD_PRICES)),
    Case(Bug("export_prices_with_vat", on_price_list=price_with_vat), where=pl.col("market") == "export"),
    Case(Bug("first_price_kept", last_paid=lambda s, purchases: purchases[0].unit_pence / 100)),
    Case(Bug("lower_median", middle=lambda s, pence: statistics.median_low(pence)), Bug("never_is_minus_1", NEVER=-1)),
    Case(Bug("bulk_above_24", BULK=25), Bug("peak_of_orders", PEAK_OF="orders"), noise=True),
    Case(Bug("log_base_ten", derive=log_base_ten)),
    Case(Bug("whole_invoices_lost", expressible=False, arrivals=LINES_LOST), noise=True),
    Case(Bug("daily_rows_doubled", expressible=False, arrivals=DAYS_DOUBLED)),
    Case(Bug("customer_cached_for_a_week", expressible=False, customer=customer_cached)),
    Case(Bug("items_in_a_bitmap", expressible=False, variety=items_in_a_bitmap)),
]
