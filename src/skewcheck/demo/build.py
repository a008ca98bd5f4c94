"""Running the shop: train two models on batch features, serve one from the store, and keep what that leaves."""

import datetime as dt
import io
from collections.abc import Iterator
from importlib.resources import files

import polars as pl

from skewcheck.demo.batch import offline_features, raw_tables
from skewcheck.demo.ranker import ACTIVE_TERMS, CANDIDATE_TERMS, Ranker
from skewcheck.demo.service import serve
from skewcheck.demo.shop import TRAINING_DAYS, Shop, simulate
from skewcheck.demo.store import FeatureStore


def demo_files(days: list[dt.date]) -> Iterator[tuple[str, bytes]]:
    """Each file's place in the demo's folder, and its content."""
    shop = simulate()
    for name in ("rules.yaml", "features.sql"):
        yield name, (files(__package__) / name).read_bytes()
    for name, table in (raw_tables(shop) | {"purchases": shop.purchases}).items():
        yield f"raw/{name}.parquet", _parquet(table)

    training = _training_set(shop)
    active, candidate = (Ranker.fit(terms, training) for terms in (ACTIVE_TERMS, CANDIDATE_TERMS))
    yield "models/active.py", active.as_source().encode()
    yield "models/candidate.py", candidate.as_source().encode()

    store = FeatureStore(shop)
    for day in days:
        log = _parquet(serve(shop, store, active, day))
        yield f"logs/{day}.parquet", log
    # The last day again as two plain tables, for use without rules.
    yield "serving.parquet", log
    yield "offline.parquet", _parquet(offline_features(shop, shop.requests_on(days[-1:])))


def _training_set(shop: Shop) -> pl.DataFrame:
    with_purchase = shop.requests_on(TRAINING_DAYS).join(
        shop.purchases, on="request_id", how="semi", maintain_order="left"
    )
    features = offline_features(shop, with_purchase)
    labelled = features.join(shop.purchases, on=["request_id", "offer_id"], how="left", maintain_order="left")
    return labelled.with_columns(pl.col("purchased").fill_null(0))


def _parquet(table: pl.DataFrame) -> bytes:
    table.write_parquet(buffer := io.BytesIO())
    return buffer.getvalue()
