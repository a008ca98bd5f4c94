"""A healthy day of serving, to break in tests."""

import datetime as dt

import numpy as np
import polars as pl

from tests.nightly.nights import day


def at(n, clock):
    return dt.datetime.combine(day(n), dt.time.fromisoformat(clock), dt.UTC)


def between(n, start, end):
    return pl.col("ts").is_between(at(n, start), at(n, end), closed="left")


def make_log(n, per_minute=10):
    """`per_minute` is the mean number of requests: one figure, or one for each minute of the day."""
    random = np.random.default_rng(n)
    minutes = np.repeat(np.arange(1440), random.poisson(per_minute, 1440))
    micros = (minutes * 60 + random.uniform(0, 59, len(minutes))) * 1e6 + at(n, "00:00").timestamp() * 1e6
    return pl.DataFrame(
        {
            "request_id": np.arange(len(minutes)),
            "ts": pl.Series(micros.astype(np.int64)).cast(pl.Datetime("us", "UTC")),
            "model": random.choice(["a", "b"], len(minutes)),
            "source": random.choice(["model", "popular"], len(minutes), p=[0.99, 0.01]),
            "latency_ms": random.lognormal(3, 0.4, len(minutes)),
            "price": random.integers(1, 500, len(minutes)) / 2,
        }
    ).with_columns(features_at=pl.col("ts") - dt.timedelta(seconds=30))
