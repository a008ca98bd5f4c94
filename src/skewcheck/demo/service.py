"""The ranking service: asks the store for features, scores them, and logs what it used."""

import datetime as dt

import polars as pl

from skewcheck.demo.ranker import Ranker
from skewcheck.demo.shop import HOUR, WEEK, Shop, midnight, with_timestamps
from skewcheck.demo.store import FeatureStore

_OVERLOAD_BEGINS = midnight(WEEK[5]) + 19 * HOUR
_OVERLOAD_SECONDS, _TIME_OUT_MS = 40 * 60, 80


def serve(shop: Shop, store: FeatureStore, model: Ranker, day: dt.date) -> pl.DataFrame:
    """A day's log. Days must come in order."""
    requests = shop.requests_on([day])
    asked = requests.group_by("request_id", "ts", "member_id", "platform", maintain_order=True).agg("offer_id")
    served = []
    for _, ts, member, platform, offers in asked.iter_rows():
        store.advance(ts)
        shared = store.member_features(member) | {"features_at": store.watermark}
        served += [store.offer_features(offer, member, platform) | shared for offer in offers]
    features = pl.DataFrame(served)

    overloaded = pl.col("ts").is_between(_OVERLOAD_BEGINS, _OVERLOAD_BEGINS + _OVERLOAD_SECONDS)
    in_time = pl.col("latency_ms") < _TIME_OUT_MS
    log = (
        requests.hstack(features)
        .with_columns(latency_ms=pl.col("latency_ms") * pl.when(overloaded).then(4).otherwise(1))
        .with_columns(
            source=pl.when(in_time).then(pl.lit("model")).otherwise(pl.lit("bestsellers")),
            score=pl.when(in_time).then(pl.Series(model.predict(features))),
        )
    )
    return with_timestamps(log)
