"""Starter rules whose offline side is the training query."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from skewcheck.common.errors import SkewcheckError
from skewcheck.engine.base import Engine
from skewcheck.join.step import join
from skewcheck.rules.model import Rules
from skewcheck.rules.sides import OfflineSource
from skewcheck.starter.proposal import Proposal, propose


def query_source(offline: str | None, tables: Sequence[str]) -> OfflineSource | None:
    """Returns the offline side, or None if it is not a query. Each of `tables` is NAME=SRC."""
    if not (offline and offline.lower().endswith(".sql")):
        if tables:
            raise SkewcheckError("--table names what a query reads, so --offline must be a .sql file.")
        return None
    named = [table.partition("=") for table in tables]
    if not all(name and source for name, _, source in named):
        raise SkewcheckError("Write --table as NAME=SRC, such as orders=raw/orders.parquet.")
    settings = {"sql": offline, "tables": {name: source for name, _, source in named}}
    return OfflineSource.model_validate(settings, context={"folder": Path.cwd()})


def propose_for_query(engine: Engine, rules: Rules) -> Proposal:
    """Returns the roles that the log suggests, and the features that the query gives with them."""
    found = propose(engine, rules.dated())
    time = found.time or found.possible_time
    if not (found.key and time):
        raise SkewcheckError("A query is run for the key and time of each logged row. Name them with --key and --time.")
    roles = {"key": found.key, "time": time, "entities": found.entities, "variant": found.variant}
    try:
        columns = join(engine, rules.model_copy(update=roles)).columns
    except SkewcheckError as error:
        raise SkewcheckError(f"{error} Add a table with --table NAME=SRC, or a column with --entities.") from error
    return replace(found, time=time, possible_time=None, features=columns.features, only_offline=columns.absent)
