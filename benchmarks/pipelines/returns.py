"""Cancelled orders: 17 features, from correlated subqueries."""

import math

import polars as pl

from .pair import DAY, Bug, Case, Data, Pair, Service, amended, delivered, luck, mean, moment, ratio, records, since
from .tables import during, invoice_lines


def load(retail) -> Data:
    invoices = (
        invoice_lines(retail)
        .group_by("invoice", maintain_order=True)
        .agg(
            pl.first("ts", "customer_id", "country", "kind"),
            total=(pl.col("quantity") * pl.col("unit_pence")).sum() / 100,
            units=pl.sum("quantity"),
            line_count=pl.len().cast(pl.Int64),
        )
        .select("ts", pl.exclude("ts"))
    )
    # A customer's tier is revised after each month in which they bought.
    tiers = (
        invoices.group_by(pl.col("ts").dt.truncate("1mo").dt.offset_by("1mo"), "customer_id", maintain_order=True)
        .agg(pl.sum("total"))
        .select("ts", "customer_id", tier=1 + (pl.col("total") > 300).cast(pl.Int64) + (pl.col("total") > 1000))
    )
    cancellations = invoices.filter(kind="cancellation").select("customer_id", "ts", cancelled="ts")
    requests = (
        invoices.filter(kind="sale")
        .join_asof(
            cancellations, on="ts", by="customer_id", strategy="forward", tolerance="14d", check_sortedness=False
        )
        .select("invoice", "customer_id", "ts", "country", label=pl.col("cancelled").is_not_null())
    )
    periods = during(requests, "2011-08-10", "2011-10-10", 2500), during(requests, "2011-10-17", "2011-11-20", 1500)
    return Data({"invoices": invoices, "tiers": tiers}, *periods)


class Returns(Service):
    MONTH, QUARTER, REGULAR, NO_TIER = 30 * DAY, 90 * DAY, 5, 0

    def __init__(self, tables):
        super().__init__(tables)
        # Stands for the basket, which comes with the request.
        self.baskets = {invoice.invoice: invoice for invoice in records(tables["invoices"])}
        self.tiers = {}

    def on_invoices(self, invoice):
        self.keep(invoice.customer_id, invoice)

    def on_tiers(self, change):
        self.tiers[change.customer_id] = change.tier

    def orders(self, r, start):
        return [invoice for invoice in self.after(r.customer_id, start) if invoice.kind == "sale"]

    def days_between(self, then, now):
        return now // DAY - then // DAY

    def basket(self, basket):
        return {"total": basket.total, "units_per_line": basket.units / basket.line_count}

    def month(self, r):
        orders = self.orders(r, r.ts - self.MONTH)
        return {"orders_30d": len(orders), "spend_30d": sum((order.total for order in orders), 0.0)}

    def quarter(self, r):
        start = r.ts - self.QUARTER
        orders = self.orders(r, start)
        return {
            "orders_90d": len(orders),
            "largest_order_90d": max((order.total for order in orders), default=None),
            "cancellations_90d": sum(invoice.kind == "cancellation" for invoice in self.after(r.customer_id, start)),
        }

    def profile(self, r):
        orders = self.orders(r, 0)
        return {
            "orders_ever": len(orders),
            "invoices_today": len(self.after(r.customer_id, r.ts - r.ts % DAY)),
            "days_since_order": self.days_between(orders[-1].ts, r.ts) if orders else None,
            "usual_line_count": mean([order.line_count for order in orders]),
            "tier": self.tiers.get(r.customer_id, self.NO_TIER),
        }

    def derive(self, f):
        return {
            "avg_order_30d": ratio(f["spend_30d"], f["orders_30d"]),
            "cancel_rate_90d": f["cancellations_90d"] / (f["orders_90d"] + 1),
            "log_spend_30d": math.log1p(f["spend_30d"]),
            "total_to_largest": ratio(f["total"], f["largest_order_90d"]),
            "is_regular": f["orders_ever"] >= self.REGULAR,
        }

    def answer(self, rows):
        (r,) = rows
        features = self.basket(self.baskets[r.invoice]) | self.month(r) | self.quarter(r) | self.profile(r)
        return [features | self.derive(features)]


def last_ten_invoices(self, invoice):
    self.keep(invoice.customer_id, invoice)
    del self.history[invoice.customer_id][:-10]


def cancellations_are_orders(self, r):
    return Returns.quarter(self, r) | {"orders_90d": len(self.after(r.customer_id, r.ts - self.QUARTER))}


def whole_units(self, basket):
    return {"total": basket.total, "units_per_line": basket.units // basket.line_count}


def no_order_is_zero_days(self, r):
    features = Returns.profile(self, r)
    return features | {"days_since_order": features["days_since_order"] or 0}


def refunds_added(self, r):
    return sum((abs(invoice.total) for invoice in self.after(r.customer_id, r.ts - self.MONTH)), 0.0)


def every_cancellation(self, r):
    return sum(invoice.kind == "cancellation" for invoice in self.history[r.customer_id])


def wrong_account(self, invoice):
    self.keep(invoice.customer_id + (luck(invoice) < 0.05), invoice)


RESTART, TIERS_COPIED = moment("2011-07-20 09:30"), moment("2011-06-15")

PAIR = Pair("returns", load, Returns, ["invoice"], ["customer_id"], ["country"], needs_retail=True)
CASES = [
    Case(Bug("counts_own_order", arrivals=delivered("invoices", lambda e: [e.ts - 1]))),
    Case(Bug("nightly_batch", arrivals=delivered("invoices", lambda e: [(e.ts // DAY + 1) * DAY]))),
    Case(Bug("state_lost_at_restart", arrivals=delivered("invoices", lambda e: [e.ts] * (e.ts >= RESTART)))),
    Case(Bug("old_copy_of_tiers", arrivals=delivered("tiers", lambda e: [e.ts] * (e.ts < TIERS_COPIED)))),
    Case(Bug("last_ten_invoices", on_invoices=last_ten_invoices)),
    Case(Bug("cancellations_are_orders", quarter=cancellations_are_orders), noise=True),
    Case(Bug("small_orders_skipped", orders=lambda s, r, t: [o for o in Returns.orders(s, r, t) if o.total >= 100])),
    Case(Bug("integer_division", basket=whole_units)),
    Case(Bug("elapsed_days", days_between=lambda s, then, now: (now - then) // DAY)),
    Case(Bug("no_order_is_zero_days", profile=no_order_is_zero_days), Bug("regular_above_five", REGULAR=6)),
    Case(Bug("quarter_of_12_weeks", QUARTER=84 * DAY), where=since("2011-09-05 11:00"), noise=True),
    Case(Bug("two_weeks_abroad", MONTH=14 * DAY), where=pl.col("country") != "United Kingdom"),
    Case(
        Bug(
            "invoices_doubled",
            expressible=False,
            arrivals=delivered("invoices", lambda e: [e.ts] * (1 + (luck(e) < 0.08))),
        )
    ),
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
