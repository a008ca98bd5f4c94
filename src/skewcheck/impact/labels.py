"""Labels that live in a table of their own and arrive late."""

import datetime as dt
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import polars as pl

from skewcheck.common.errors import SkewcheckError, suggestion
from skewcheck.compare.comparison import Comparison
from skewcheck.engine.types import DataType
from skewcheck.impact.numbers import is_unreadable, number_of, unreadable_error
from skewcheck.impact.plan import column_types
from skewcheck.join.common_type import Reader, key_type
from skewcheck.join.rows import REQUEST
from skewcheck.rules.impact import ImpactRules
from skewcheck.sources.load import load_source
from skewcheck.sources.table import Table


@dataclass(frozen=True)
class LabelTable:
    comparison: Comparison
    rules: ImpactRules
    table: Table
    key: dict[str, DataType]
    """Each column's type in the join."""

    @classmethod
    def load(cls, comparison: Comparison, rules: ImpactRules, now: dt.datetime) -> "LabelTable | None":
        """None when there is no such table, or it may fairly not have arrived yet."""
        if rules.labels is None:
            return None
        try:
            table = load_source(comparison.engine, rules.labels, "labels")
        except SkewcheckError:
            # Only a dated path can be early. Any other that cannot be read never will be.
            dated = comparison.rules.date.isoformat() in (rules.labels.path or "")
            if dated and is_young(comparison.rules.date, rules.labels.delay, now):
                return None
            raise
        ours = column_types(comparison)
        names = rules.labels.key or [name for name in comparison.rules.key if name != comparison.rules.variant]
        for name in [*names, str(rules.label)]:
            if name not in table.types:
                raise SkewcheckError(f"`impact.labels` has no column {name}. {suggestion(name, table.types)}")
        key = {}
        for name in names:
            if name not in ours:
                raise SkewcheckError(f"`impact.labels.key` names {name}, which neither side has.")
            if (common := key_type(table.types[name], ours[name])) is None:
                raise SkewcheckError(f"`impact.labels` holds {name} in a type that cannot match the sides'.")
            key[name] = common
        return cls(comparison, rules, table, key)

    @property
    def outcomes(self) -> list[str]:
        """The label, and the amounts that come with it."""
        return [name for name in self.rules.roles() if name in self.table.types and name != self.rules.score]

    def joinable(self, reader: Reader, sql: str, own: DataType, name: str) -> str:
        """A side's value of a key column, in the join's type."""
        return sql if own.kind == self.key[name].kind else reader.value(sql, own, self.key[name])

    def fetch(self, wanted: pl.DataFrame, aliases: Mapping[str, str]) -> pl.DataFrame:
        """One row for each key that agrees with a row of `wanted`, which holds some of the key's columns."""
        engine, dialect = self.comparison.engine, self.comparison.engine.dialect
        reader, types = Reader(dialect, self.table.timezone), self.table.types
        key = [aliases[name] for name in self.key]
        columns = [
            f"{reader.value(dialect.quote(name), types[name], common)} as {aliases[name]}"
            for name, common in self.key.items()
        ]
        merged = []
        for name in self.outcomes:
            alias, number = aliases[name], number_of(reader, dialect.quote(name), types[name], name)
            unreadable = is_unreadable(dialect.quote(name), number) if types[name].kind == "text" else "false"
            columns += [f"{number} as {alias}", f"cast({unreadable} as int) as {alias}_unreadable"]
            merged += [f"{self._merge(alias)} as {alias}", f"max({alias}_unreadable) as {alias}_unreadable"]
        found = engine.fetch(
            f"select {', '.join([*key, *merged])} from (select {', '.join(columns)} from {self.table.relation}) t "
            f"semi join {engine.register(wanted, 'labelled')} k on {dialect.same_key(wanted.columns, 't', 'k')} "
            f"group by {', '.join(key)}"
        )
        for name in self.outcomes:
            if found[f"{aliases[name]}_unreadable"].sum():
                raise unreadable_error(name)
        return found.select(*key, *(aliases[name] for name in self.outcomes))

    def _merge(self, alias: str) -> str:
        """Of several events for one key the best counts, but two measurements that disagree are unknown."""
        if self.rules.task == "regression":
            return f"case when min({alias}) = max({alias}) then max({alias}) end"
        return f"max({alias})"

    def attach(self, frame: pl.DataFrame, aliases: Mapping[str, str], request: Sequence[str]) -> pl.DataFrame:
        """`frame` has the key under `aliases`, and gains the outcomes. Its lists gain the positives they lack."""
        key = [aliases[name] for name in self.key]
        whole_lists = self.rules.task == "ranking" and set(request) < set(self.key)
        by = [aliases[name] for name in request] if whole_lists else key
        found = self.fetch(frame.select(by).unique(), aliases).cast({name: frame.schema[name] for name in key})
        labelled = frame.join(found, on=key, how="left", maintain_order="left")
        if not whole_lists:
            return labelled
        lists = frame.select("request", "draw", "cluster", "variant", *by).unique("request", maintain_order=True)
        positives = lists.join(found.filter(pl.col(aliases[str(self.rules.label)]) > 0), on=by)
        unlisted = positives.join(frame, on=["request", *key], how="anti").sort(key)
        return pl.concat([labelled, unlisted], how="diagonal").sort("request", maintain_order=True)


def sample_labels(comparison: Comparison, now: dt.datetime) -> pl.Series | None:
    """One for each row of the comparison's sample, in which the diagnosis looks for leaks. Null where unknown."""
    rules, engine, sample = comparison.rules.impact, comparison.engine, comparison.sample
    assert rules and rules.labels
    table = LabelTable.load(comparison, rules, now)
    # Labels that have come for the morning alone would seem to track any fault of the morning.
    if table is None or _has_young_rows(comparison, rules.labels.delay, now):
        return None
    aliases = {name: f"c{place}" for place, name in enumerate(dict.fromkeys([*table.key, *table.outcomes]))}
    held = pl.DataFrame({aliases[name]: sample.column(name).to_physical() for name in table.key})
    reader, types = Reader(engine.dialect, "UTC"), column_types(comparison)
    key = ", ".join(f"{table.joinable(reader, aliases[n], types[n], n)} as {aliases[n]}" for n in table.key)
    numbered = engine.register(held.with_columns(place=pl.int_range(pl.len())), "sampled_keys")
    keys = engine.fetch(f"select place, {key} from {numbered} t").sort("place").drop("place")
    found = table.fetch(keys.unique(), aliases).cast(keys.schema)
    labelled = keys.join(found, on=keys.columns, how="left", maintain_order="left")
    label = pl.col(aliases[str(rules.label)])
    if rules.labels.absent == "negative":
        label = label.fill_null(0)
    elif rules.task == "ranking":
        label = label.fill_null(pl.when(label.is_not_null().any().over(REQUEST)).then(0))
    return labelled.with_columns(sample.column(REQUEST)).select(label).to_series()


def _has_young_rows(comparison: Comparison, delay: dt.timedelta, now: dt.datetime) -> bool:
    if delay and (time := comparison.rules.time):
        return bool((comparison.sample.column(time) > now - delay).any())
    return is_young(comparison.rules.date, delay, now)


def is_young(date: dt.date, delay: dt.timedelta, now: dt.datetime) -> bool:
    """Whether labels may still be arriving for the last moment of that day."""
    return bool(delay) and dt.datetime.combine(date, dt.time.max, dt.UTC) > now - delay
