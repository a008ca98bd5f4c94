"""Tables that warehouses and feature stores write, which are flat but have their own names and spellings."""

import re
from collections import Counter
from dataclasses import replace

from skewcheck.rules.source import Layout
from skewcheck.sources.layouts.reshape import Column, column_named, reshaped, stored_column
from skewcheck.sources.raw import COMPANIONS, FILE, Load, RawTable

_FEAST_FACTS = ("__log_timestamp", "__log_date", "__request_id")
_CHRONON_FACTS = ("schema_hash", "ts", "ds")


def is_feast(load: Load, raw: RawTable) -> bool:
    return bool(raw.find("__log_timestamp"))


def is_chronon(load: Load, raw: RawTable) -> bool:
    return bool(raw.find("schema_hash") and raw.find("ts"))


def is_bigquery(load: Load, raw: RawTable) -> bool:
    """Whether the files are text and are numbered as BigQuery numbers them. Its Parquet needs no layout."""
    return FILE in raw.types and bool(re.search(r"000000000000[^/]*'", raw.rows))


def feast(load: Load, raw: RawTable, layout: Layout) -> RawTable:
    """Features lose their view's name, as they do in Feast's training sets, unless the check knows them by it."""
    column_named(load, raw, _FEAST_FACTS[0], layout.kind)
    dialect = load.engine.dialect
    logged = [name for name in raw.types if all(raw.find(name + suffix) for suffix in COMPANIONS)]
    bare = {name: name.partition("__")[2] or name for name in logged}
    uses = Counter(bare.values())
    features, facts = dict[str, Column](), dict[str, Column]()
    for name in logged:
        short = name if load.knows(name) or uses[bare[name]] > 1 or raw.find(bare[name]) else bare[name]
        for suffix in ("", *COMPANIONS):
            column = stored_column(load, raw, column_named(load, raw, name + suffix, layout.kind))
            if suffix == "__timestamp" and column.type.kind in ("instant", "local_time"):
                # A value that was not found has no time, which is logged as the epoch.
                epoch = dialect.instant("0") if column.type.kind == "instant" else dialect.local_time("0", "UTC")
                column = replace(column, sql=f"case when {column.sql} > {epoch} then {column.sql} end")
            (facts if suffix else features)[short + suffix] = column
    used = [column_named(load, raw, name + suffix, layout.kind) for name in logged for suffix in ("", *COMPANIONS)]
    flat = reshaped(load, _with_facts(raw, _FEAST_FACTS), raw.rows, used, features, facts)
    return replace(flat, costly=raw.costly)


def chronon(load: Load, raw: RawTable, layout: Layout) -> RawTable:
    column_named(load, raw, "ts", layout.kind)
    return _with_facts(raw, _CHRONON_FACTS)


def bigquery(load: Load, raw: RawTable, layout: Layout) -> RawTable:
    """Its JSON quotes integers and decimals."""
    return replace(raw, untyped={name: "quoted" if kind == "string" else kind for name, kind in raw.untyped.items()})


def _with_facts(raw: RawTable, names: tuple[str, ...]) -> RawTable:
    return raw.with_incidental(filter(None, map(raw.find, names)))
