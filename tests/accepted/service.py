"""A small service with late events, a batch that lands at 04:00 and timeouts, a day at a time."""

import datetime as dt
from pathlib import Path

import numpy as np
import polars as pl
import yaml

import skewcheck

ROWS, DAYS = 3000, 4
RANGE = "2026-03-01..2026-03-04"
HOUR, DRAW = pl.col("ts").dt.hour(), pl.col("draw")


def where(condition, name, value):
    return pl.when(condition).then(value).otherwise(pl.col(name)).alias(name)


def write_day(folder, day, *changes, late=0.03, lands=4, timeouts=0.004, after=()):
    """`changes` are made to the served features before `share` is computed from them, and `after` after."""
    random, date = np.random.default_rng(day), dt.date(2026, 3, 1) + dt.timedelta(days=day)
    items = random.integers(100, size=ROWS)
    start = dt.datetime.combine(date, dt.time())
    offline = pl.DataFrame(
        {
            "id": day * ROWS + np.arange(ROWS),
            "ts": [start + dt.timedelta(seconds=s) for s in np.sort(random.integers(86400, size=ROWS)).tolist()],
            "item": [f"item-{7700 + item}" for item in items],
            "country": random.choice(["de", "fr", "us", "jp"], ROWS, p=[0.3, 0.3, 0.35, 0.05]),
            "views": random.poisson(40, ROWS),
            "sales": (20 + items + random.poisson(5, 100)[items]),
            "price": 5.5 + items,
        }
    )
    offline = offline.with_columns(y=(pl.col("views") + random.normal(0, 3, ROWS) > 40).cast(int))
    yesterday = pl.Series(random.choice([-3, -2, -1, 1, 2, 3], 100)[items])
    serving = offline.with_columns(
        where(pl.Series(random.random(ROWS) < late), "views", pl.col("views") - 1),
        where(lands > HOUR, "sales", pl.col("sales") + yesterday),
        draw=random.random(ROWS),
    )
    serving = serving.with_columns(changes)
    serving = serving.with_columns(pl.when(pl.Series(random.random(ROWS) >= timeouts)).then(pl.col("views", "sales")))
    share = (pl.col("views") / pl.col("price")).alias("share")
    serving.with_columns(share).with_columns(after).drop("draw").write_parquet(folder / f"log-{date}.parquet")
    offline.with_columns(share).write_parquet(folder / f"offline-{date}.parquet")
    return date


def write_rules(folder, **more):
    rules = {
        "name": "shop",
        "serving": "log-{date}.parquet",
        "offline": "offline-{date}.parquet",
        "key": "id",
        "time": "ts",
        "entities": "item",
        "segments": "country",
        "ignore": [] if "impact" in more else "y",
    }
    (file := Path(folder) / "rules.yaml").write_text(yaml.dump(rules | more))
    return file


def learn(folder, changes=lambda day: (), include=(), **rules):
    for day in range(DAYS):
        write_day(folder, day, *changes(day))
    return skewcheck.accept(write_rules(folder, **rules), date=RANGE, out=folder / "accepted.yaml", include=include)


def check(folder, *changes, keys=None, **noise):
    """Checks a later night."""
    date = write_day(folder, DAYS + 1, *changes, **noise)
    return skewcheck.check(folder / "rules.yaml", date=date, **{"accepted": folder / "accepted.yaml"} | (keys or {}))
