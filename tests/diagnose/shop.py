"""A day of requests to plant faults in."""

import datetime as dt

import numpy as np
import polars as pl

import skewcheck

MIDNIGHT = dt.datetime(2026, 3, 1, tzinfo=dt.UTC)
LOGGED_ONLY = ["platform", "host"]
x = pl.col("x")


def day(requests=1000, items=4, days=1, seed=0):
    """`luck` is uniform and the same throughout a request."""
    random, rows = np.random.default_rng(seed), requests * items

    def per_request(values):
        return np.repeat(values, items)

    seconds = np.sort(random.integers(0, days * 86400, requests))
    return pl.DataFrame(
        {
            "request": per_request(np.arange(requests)),
            "item": np.tile(np.arange(items), requests),
            "ts": per_request(seconds),
            "user": per_request(random.integers(0, 300, requests)),
            "luck": per_request(random.random(requests)),
            "platform": per_request(random.choice(["web", "ios", "android"], requests)),
            "host": per_request(random.choice([f"host-{n}" for n in range(12)], requests)),
            "country": per_request(random.choice(["DE", "FR", "US", "JP"], requests)),
            "price": np.round(random.lognormal(3, 1, rows), 2) + 0.01,
            "score_a": random.normal(size=rows),
            "views": random.negative_binomial(1, 0.15, rows),
            "category": random.choice(["Home Decor", "Café Tables", "Toys", "Garden Tools", "Books"], rows),
            "flag": random.random(rows) < 0.3,
        }
    ).with_columns(ts=pl.lit(MIDNIGHT) + pl.duration(seconds="ts"))


def after(hour, minute=0):
    return pl.col("ts") >= MIDNIGHT + dt.timedelta(hours=hour, minutes=minute)


def check(frame, served, **rules):
    """`served` gives some columns as serving has them."""
    serving, offline = frame.with_columns(**served).drop("luck"), frame.drop("luck", *LOGGED_ONLY)
    rules = {"key": ["request", "item"], "time": "ts", "entities": ["user"], "date": "2026-03-01", **rules}
    return skewcheck.check(serving, offline, **rules)


def on(rows, wrong, right=x):
    return pl.when(rows).then(wrong).otherwise(right)


def some(share=0.3):
    return pl.col("luck") < share


def kinds(feature):
    return [cause.kind for cause in feature.causes]
