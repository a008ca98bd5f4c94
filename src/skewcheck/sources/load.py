"""From the rules' sources to tables."""

from pathlib import Path

from skewcheck.engine.base import Engine
from skewcheck.result.model import Input
from skewcheck.rules.model import Rules
from skewcheck.rules.source import Source
from skewcheck.sources.table import Table


def load_sides(engine: Engine, rules: Rules) -> tuple[Table, Table | None]:
    """Serving and offline, with one spelling for each column. Offline is None where it is recomputed."""
    serving = load_source(engine, rules.serving, "serving")
    return serving, None if rules.offline.recomputed else load_source(engine, rules.offline, "offline")


def load_source(engine: Engine, source: Source, role: str, like: Table | None = None) -> Table:
    """`role` names the source in messages. An untyped file takes its types from `like`."""
    dialect = engine.dialect
    if source.path is None:
        rows = engine.register(source.frame, "frame")
    else:
        path = f"{source.path}/**/*.parquet" if Path(source.path).is_dir() else source.path
        reader = {".csv": "read_csv", ".jsonl": "read_json"}.get(Path(path).suffix, "read_parquet")
        rows = f"{reader}({dialect.string(path)}, union_by_name = true)"
    if source.rename:
        names = engine.describe(f"select * from {rows}")
        renamed = ", ".join(f"{dialect.quote(n)} as {dialect.quote(source.rename.get(n, n))}" for n in names)
        rows = f"(select {renamed} from {rows})"
    relation = engine.view(f"select * from {rows}" + (f" where {source.where}" if source.where else ""), "source")
    inputs = [Input(role=role, location=source.path or "a frame")]
    return Table(relation, engine.describe(f"select * from {relation}"), source.timezone, inputs)
