"""Tables that warehouses and feature stores write, which are flat but have their own names and spellings."""

import re
from collections import Counter
from dataclasses import replace

from skewcheck.rules.source import Layout
from skewcheck.sources.draft import FILE, Draft, Load
from skewcheck.sources.layouts.reshape import Column, column_named, reshaped, stored_column
from skewcheck.sources.naming import COMPANIONS

_FEAST_FACTS = ("__log_timestamp", "__log_date", "__request_id")
_CHRONON_FACTS = ("schema_hash", "ts", "ds")


def is_feast(load: Load, draft: Draft) -> bool:
    return bool(draft.find("__log_timestamp"))


def is_chronon(load: Load, draft: Draft) -> bool:
    return bool(draft.find("schema_hash") and draft.find("ts"))


def is_bigquery(load: Load, draft: Draft) -> bool:
    """Only its JSON needs the layout."""
    return FILE in draft.types and bool(re.search(r"000000000000[^/]*'", draft.rows))


def feast(load: Load, draft: Draft, layout: Layout) -> Draft:
    """Features lose their view's name, as they do in Feast's training sets, unless the check knows them by it."""
    column_named(load, draft, _FEAST_FACTS[0], layout.kind)
    dialect = load.engine.dialect
    logged = [name for name in draft.types if all(name + suffix in draft.types for suffix in COMPANIONS)]
    bare = {name: name.partition("__")[2] or name for name in logged}
    uses = Counter(bare.values())
    features, facts = dict[str, Column](), dict[str, Column]()
    for name in logged:
        short = name if load.knows(name) or uses[bare[name]] > 1 or draft.find(bare[name]) else bare[name]
        for suffix in ("", *COMPANIONS):
            column = stored_column(load, draft, name + suffix)
            if suffix == "__timestamp" and column.type.kind in ("instant", "local_time"):
                # A value that was not found has no time, which is logged as the epoch.
                is_known = f"{dialect.epoch_micros(column.sql, column.type, 'UTC')} > 0"
                column = replace(column, sql=f"case when {is_known} then {column.sql} end", direct=None)
            (facts if suffix else features)[short + suffix] = column
    used = [name + suffix for name in logged for suffix in ("", *COMPANIONS)]
    flat = reshaped(load, _with_facts(draft, _FEAST_FACTS), draft.rows, used, features, facts)
    return replace(flat, costly=draft.costly)


def chronon(load: Load, draft: Draft, layout: Layout) -> Draft:
    column_named(load, draft, "ts", layout.kind)
    return _with_facts(draft, _CHRONON_FACTS)


def bigquery(load: Load, draft: Draft, layout: Layout) -> Draft:
    """Its JSON quotes integers and decimals."""
    return replace(
        draft, untyped={name: "quoted" if kind == "string" else kind for name, kind in draft.untyped.items()}
    )


def _with_facts(draft: Draft, names: tuple[str, ...]) -> Draft:
    return draft.with_incidental(filter(None, map(draft.find, names)))
