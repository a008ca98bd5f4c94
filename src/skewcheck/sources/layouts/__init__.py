"""Logs as they are written, flattened in the engine to one row per scored instance and one column per feature."""

from collections.abc import Callable

from skewcheck.engine.base import Engine
from skewcheck.rules.source import Layout, LayoutName, Source
from skewcheck.sources.layouts import endpoints, long, nested, stores
from skewcheck.sources.raw import Load, RawTable
from skewcheck.sources.readers.opening import find

Flatten = Callable[[Load, RawTable, Layout], RawTable]
Recognise = Callable[[Load, RawTable], bool]

# In the order that they are recognised.
_LAYOUTS: dict[LayoutName, tuple[Flatten, Recognise]] = {
    "sagemaker": (endpoints.sagemaker, endpoints.is_sagemaker),
    "vertex": (endpoints.vertex, endpoints.is_vertex),
    "databricks": (endpoints.databricks, endpoints.is_databricks),
    "feast": (stores.feast, stores.is_feast),
    "chronon": (stores.chronon, stores.is_chronon),
    "long": (long.long, long.is_long),
    "candidates": (nested.candidates, nested.has_candidates),
    "nested": (nested.nested, nested.is_nested),
    "bigquery": (stores.bigquery, stores.is_bigquery),
}


def flatten(load: Load, raw: RawTable) -> RawTable:
    """Returns the table after each of its source's layouts."""
    for layout in load.source.layout:
        raw = _LAYOUTS[layout.kind][0](load, raw, layout)
    if load.engine.name != "spark":
        return raw
    # Spark puts these numbers in quotes when it reads them from JSON as text.
    texts = load.as_they_are(name for name, kind in raw.untyped.items() if kind in ("number", "string", "quoted"))
    bare = {name: load.engine.dialect.replace(text, r'^"(NaN|-?Infinity)"\z', r"\1") for name, text in texts.items()}
    return load.replacing(raw, bare)


def recognise(engine: Engine, source: Source) -> LayoutName | None:
    """The layout that a source appears to have, or None for a plain table."""
    load, seen = Load(engine, source.model_copy(update={"layout": []}), "the source"), list[LayoutName]()

    def look(load: Load, raw: RawTable) -> RawTable:
        seen.extend(name for name, (_, is_so) in _LAYOUTS.items() if is_so(load, raw))
        return raw

    find(load).read(look)
    return seen[0] if seen else None
