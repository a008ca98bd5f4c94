"""A small ranking workload with a known model, and its metric computed the slow way."""

import numpy as np
import polars as pl

import skewcheck


def ranker(frame):
    return np.asarray(frame["quality"] * 2 - frame["price"].fillna(0) + frame["quality"] * frame["fit"])


def scores_of(frame):
    return ranker(frame.to_pandas())


def offline_side(requests=200, items=6, seed=0):
    random = np.random.default_rng(seed)
    rows = requests * items
    frame = pl.DataFrame(
        {
            "req": np.arange(rows) // items,
            "item": np.arange(rows) % items,
            **{name: random.normal(size=rows) for name in ("quality", "price", "fit")},
        }
    )
    appeal = (scores_of(frame) + random.gumbel(size=rows)).reshape(requests, items)
    return frame.with_columns(bought=(appeal == appeal.max(axis=1, keepdims=True)).ravel().astype(int))


def spoilt(frame, seed=1, **rates):
    """The serving side: no label, and noise in place of these features on these shares of rows."""
    random = np.random.default_rng(seed)
    return frame.drop("bought").with_columns(
        pl.Series(name, np.where(random.random(len(frame)) < rate, random.normal(size=len(frame)) * 2, frame[name]))
        for name, rate in rates.items()
    )


def scored(frame):
    return frame.with_columns(score=scores_of(frame))


def mrr(frame, truth):
    """Over the requests of `truth`. A purchase that `frame` does not list earns nothing."""
    ranks = scored(frame).with_columns(rank=pl.col("score").rank(descending=True).over("req"))
    bought = truth.filter(bought=1).join(ranks, on=["req", "item"], how="left")
    return (1 / bought["rank"]).fill_null(0).mean()


def check(serving, offline, impact=(), **rules):
    given = {"group": "req", "label": "bought", "model": ranker, "k": 3, **dict(impact)}
    impact = {name: setting for name, setting in given.items() if setting is not None}
    return skewcheck.check(serving, offline, **{"key": ["req", "item"], "impact": impact, **rules})


def statuses(result):
    return {finding.id: finding.status for finding in result.findings if finding.id.startswith("impact/")}
