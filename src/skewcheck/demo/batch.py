"""The offline pipeline: features.sql, run over the raw tables."""

from importlib.resources import files

import duckdb
import polars as pl

from skewcheck.demo.shop import Shop, with_timestamps


def raw_tables(shop: Shop) -> dict[str, pl.DataFrame]:
    tables = {"members": shop.members, "offers": shop.offers, "views": shop.views, "orders": shop.orders}
    return {name: with_timestamps(table) for name, table in tables.items()}


def offline_features(shop: Shop, requests: pl.DataFrame) -> pl.DataFrame:
    moments = with_timestamps(requests.select("request_id", "offer_id", "member_id", "ts"))
    with duckdb.connect(config={"autoinstall_known_extensions": False}) as warehouse:
        warehouse.execute("set timezone = 'UTC'")
        for name, table in (raw_tables(shop) | {"requests": moments}).items():
            warehouse.from_arrow(table.to_arrow()).create(name)
        features = warehouse.sql((files(__package__) / "features.sql").read_text("utf-8")).pl()
    return moments.join(features, on=["request_id", "offer_id"], maintain_order="left")
