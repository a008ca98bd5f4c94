"""One spelling for each column, the rules' renames, and their filter."""

from collections import Counter
from collections.abc import Mapping

from skewcheck.common.errors import suggestion
from skewcheck.engine.base import EngineError
from skewcheck.sources.raw import Load, RawTable, folded

# What Feast logs beside a feature, and so follows it to its new name.
COMPANIONS = ("__timestamp", "__status")


def named(load: Load, raw: RawTable, spellings: Mapping[str, str]) -> RawTable:
    """Renamed, then spelt as `spellings` has it by folded name."""
    renames = dict(load.renames)
    for old, new in load.source.rename.items():
        if not raw.find(old) and not raw.find(new):
            raise load.error(f"`rename` names {old}, which it lacks. {suggestion(old, raw.types)}")
        companions = (suffix for suffix in COMPANIONS if raw.find(old + suffix) in raw.incidental)
        renames = {folded(old + suffix): new + suffix for suffix in companions} | renames
    names = {old: renames.get(folded(old), old).strip() or old for old in raw.types}
    for name, count in Counter(map(folded, names.values())).items():
        if count > 1:
            twins = " and ".join(repr(old) for old, new in names.items() if folded(new) == name)
            raise load.error(f"{twins} would both be named {name}. Give one another name with `rename`.")
    return raw.renamed(load.engine, {old: spellings.get(folded(new), new) for old, new in names.items()})


def filtered(load: Load, raw: RawTable) -> str:
    """A query for the rows that pass `where`, which may use a column's old name or its new one."""
    engine, quote, where = load.engine, load.engine.dialect.quote, load.source.where
    if not where:
        return f"select * from {raw.rows} t"
    olds = {old: raw.find(new) for old, new in load.source.rename.items() if not raw.find(old)}
    both = ", ".join(["*", *(f"{quote(new)} as {quote(old)}" for old, new in olds.items() if new)])
    query = f"select {engine.dialect.names(raw.types)} from (select {both} from {raw.rows} t) t where ({where}\n)"
    try:
        engine.describe(query)
    except EngineError as error:
        raise load.error(f"its `where` does not run. {error}") from error
    return query
