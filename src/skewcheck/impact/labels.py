"""Reading labels, scores and amounts, and the table in which labels arrive late."""

import datetime as dt
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace

import polars as pl

from skewcheck.common.errors import NoDataError, SkewcheckError, suggestion
from skewcheck.compare.comparison import Comparison
from skewcheck.engine.dialect import Dialect
from skewcheck.engine.types import NUMBER, TEXT, DataType
from skewcheck.impact.arrays import Floats
from skewcheck.join.common_type import Reader, key_type
from skewcheck.join.labels import as_outcome, holds_outcomes, is_unreadable
from skewcheck.join.rows import REQUEST
from skewcheck.result.model import Input
from skewcheck.rules.impact import ImpactRules
from skewcheck.rules.model import Rules
from skewcheck.sources.load import load_source
from skewcheck.sources.table import Table

# Keys recur from day to day if the day before has labels for this share of them (fewer may be a time zone's doing),
# or if later days label this share of them again.
_EARLY_SHARE, _REPEATED_SHARE = 0.01, 0.5


def unreadable_error(name: str) -> SkewcheckError:
    return SkewcheckError(
        f"`impact` needs numbers or booleans in {name}, which holds other text. Write the column as numbers, with 1 "
        "for a positive label and 0 for a negative one. If it names more than two classes, list `impact.classes`."
    )


@dataclass(frozen=True)
class OutcomeColumn:
    """A column of labels, scores or amounts, and the columns of a query's result that hold it."""

    name: str
    number: str
    text: str | None = None
    unreadable: str | None = None

    @classmethod
    def select(
        cls, dialect: Dialect, name: str, sql: str, type_: DataType, add: Callable[[str], str]
    ) -> "OutcomeColumn":
        """`add` puts an expression into the query, and returns its column's name."""
        if not holds_outcomes(type_):
            raise SkewcheckError(f"`impact` needs one number per row in {name}, which holds a {type_.kind}.")
        number = add(as_outcome(dialect, sql, type_))
        return cls(name, number, add(sql), add(is_unreadable(dialect, sql))) if type_ == TEXT else cls(name, number)

    def read(self, frame: pl.DataFrame) -> Floats:
        return frame[self.number].cast(pl.Float64).to_numpy()

    def is_unreadable(self, frame: pl.DataFrame) -> bool:
        return self.unreadable is not None and frame[self.unreadable].any()


@dataclass(frozen=True)
class LabelTable:
    """The labels of one date's requests."""

    comparison: Comparison
    rules: ImpactRules
    partitions: Sequence[Table]
    key: dict[str, DataType]
    """Each column's type in the join."""
    unread_days: Sequence[dt.date] = ()
    """Days within the delay on which labels may have arrived, and that have no partition."""

    @classmethod
    def load(cls, comparison: Comparison, undated: Rules, now: dt.datetime) -> "LabelTable | None":
        """Returns None if the rules name no table, or it may fairly not have arrived yet."""
        rules, date = comparison.rules.impact, comparison.rules.date
        if not (rules and rules.labels):
            return None
        labels, young = rules.labels, is_young(date, rules.labels.delay, now)
        by_day = _labels_on(undated, date) != _labels_on(undated, date + dt.timedelta(days=1))
        last = days_of(labels.delay) if by_day and labels.filed_by != "request" else 0
        days = [date + dt.timedelta(days=later) for later in range(last + 1)]
        found = {day: _load_day(comparison, undated, day) for day in days if day == date or day <= now.date()}
        read = {day: table for day, table in found.items() if isinstance(table, Table)}
        # A dated source may be absent or half written while its labels arrive. Later, only some days may be absent.
        for error in () if by_day and young else found.values():
            if isinstance(error, SkewcheckError) and not (read and isinstance(error, NoDataError)):
                raise error
        if not read:
            return None
        table = cls(comparison, rules, list(read.values()), _key_types(comparison, rules, list(read.values())))
        if not last:
            return table
        later = replace(table, partitions=[partition for day, partition in read.items() if day > date])
        arrive_late = labels.filed_by == "arrival" or later.count_sampled() > 0
        if arrive_late and labels.filed_by is None and date in read:
            own = replace(table, partitions=[read[date]])
            if table._keys_recur(own, later, _load_day(comparison, undated, date - dt.timedelta(days=1))):
                return own
        may_arrive_late = arrive_late or (not later.partitions and labels.absent == "negative")
        return replace(table, unread_days=[day for day in days if day not in read and may_arrive_late and not young])

    @property
    def inputs(self) -> list[Input]:
        return [found for table in self.partitions for found in table.inputs]

    @property
    def columns(self) -> dict[str, OutcomeColumn]:
        """The label and the amounts that come with it, as `fetch` returns them."""
        names = [name for name in self.rules.roles() if name != self.rules.score]
        return {
            name: OutcomeColumn(name, f"outcome{at}", *((f"text{at}", f"unreadable{at}") if TEXT in types else ()))
            for at, name in enumerate(names)
            if (types := [table.types[name] for table in self.partitions if name in table.types])
        }

    def joinable(self, sql: str, own: DataType, name: str) -> str:
        """Returns SQL for a side's value of a key column, in the join's type."""
        reader = Reader(self.comparison.engine.dialect, "UTC")
        return sql if own.kind == self.key[name].kind else reader.value(sql, own, self.key[name])

    def fetch(self, wanted: pl.DataFrame, aliases: Mapping[str, str]) -> pl.DataFrame:
        """Returns one row for each key that agrees with a row of `wanted`, which holds some of the key's columns."""
        engine, dialect = self.comparison.engine, self.comparison.engine.dialect
        key, merged = [aliases[name] for name in self.key], []
        for outcome in self.columns.values():
            # Of several events for one key the best counts, but measurements or names that disagree are unknown.
            best = _agreed(outcome.number) if self.rules.task == "regression" else f"max({outcome.number})"
            merged.append(f"{best} as {outcome.number}")
            if outcome.text:
                merged.append(f"{_agreed(outcome.text)} as {outcome.text}")
                merged.append(f"bool_or({outcome.unreadable}) as {outcome.unreadable}")
        every = " union all ".join(self._select(table, aliases) for table in self.partitions)
        found = engine.fetch(
            f"select {', '.join([*key, *merged])} from ({every}) t "
            f"semi join {engine.register(wanted, 'labelled')} k on {dialect.same_key(wanted.columns, 't', 'k')} "
            f"group by {', '.join(key)}"
        )
        return found.cast(wanted.schema)

    def attach(self, frame: pl.DataFrame, aliases: Mapping[str, str], request: Sequence[str]) -> pl.DataFrame:
        """Returns `frame`, which has the key under `aliases`, with `columns`. Lists gain the positives they lack."""
        key = [aliases[name] for name in self.key]
        whole_lists = self.rules.task == "ranking" and set(request) < set(self.key)
        by = [aliases[name] for name in request] if whole_lists else key
        found = self.fetch(frame.select(by).unique(), aliases).cast({name: frame.schema[name] for name in key})
        labelled = frame.join(found, on=key, how="left", maintain_order="left")
        if not whole_lists:
            return labelled
        lists = frame.select("request", "origin", "draw", "cluster", "variant", *by).unique(
            "request", maintain_order=True
        )
        positives = lists.join(found.filter(pl.col(self.columns[str(self.rules.label)].number) > 0), on=by)
        unlisted = positives.join(frame, on=["request", *key], how="anti").sort(key)
        return pl.concat([labelled, unlisted], how="diagonal").sort("request", maintain_order=True)

    def of_sample(self) -> tuple[pl.DataFrame, pl.DataFrame]:
        """Returns the key of each row of the comparison's sample, and what `fetch` finds for those keys."""
        types, aliases = self.comparison.types, {name: f"c{at}" for at, name in enumerate(self.key)}
        keys = _from_sample(self.comparison, {n: self.joinable(aliases[n], types[n], n) for n in self.key})
        return keys, self.fetch(keys.unique(), aliases)

    def count_sampled(self) -> int:
        return len(self.of_sample()[1]) if self.partitions else 0

    def _keys_recur(self, own: "LabelTable", later: "LabelTable", before: Table | SkewcheckError) -> bool:
        """Returns whether other days' labels are of other requests that have the same keys."""
        on_any_day, on_own_day = self.count_sampled(), own.count_sampled()
        # No label arrives before its request, and few arrive twice.
        early = replace(self, partitions=[before]).count_sampled() if isinstance(before, Table) else 0
        repeated = on_own_day + later.count_sampled() - on_any_day
        return early > _EARLY_SHARE * on_any_day or repeated > _REPEATED_SHARE * on_own_day

    def _select(self, table: Table, aliases: Mapping[str, str]) -> str:
        """Each partition is converted on its own, since their files may differ in type."""
        dialect = self.comparison.engine.dialect
        reader = Reader(dialect, table.timezone)

        def value(name: str, common: DataType) -> str:
            return reader.value(dialect.quote(name), table.types.get(name, DataType("null")), common)

        columns = {aliases[name]: value(name, common) for name, common in self.key.items()}
        for name, outcome in self.columns.items():
            type_ = table.types.get(name)
            own = OutcomeColumn.select(dialect, name, dialect.quote(name), type_, str) if type_ else None
            columns[outcome.number] = own.number if own else value(name, NUMBER)
            if outcome.text and outcome.unreadable:
                columns |= {outcome.text: value(name, TEXT), outcome.unreadable: (own and own.unreadable) or "false"}
        return f"select {', '.join(f'{sql} as {alias}' for alias, sql in columns.items())} from {table.relation}"


def _agreed(column: str) -> str:
    return f"case when min({column}) = max({column}) then max({column}) end"


def _labels_on(undated: Rules, day: dt.date) -> tuple[str | None, ...]:
    source = undated.model_copy(update={"date": day}).dated().impact
    assert source and source.labels
    return source.labels.path, source.labels.where, source.labels.query, source.labels.table


def _load_day(comparison: Comparison, undated: Rules, day: dt.date) -> Table | SkewcheckError:
    rules = undated.model_copy(update={"date": day}).dated().impact
    assert rules and rules.labels
    try:
        return load_source(comparison.engine, rules.labels, "labels")
    except SkewcheckError as error:
        return error


def _key_types(comparison: Comparison, rules: ImpactRules, partitions: Sequence[Table]) -> dict[str, DataType]:
    assert rules.labels
    names = rules.labels.key or [name for name in comparison.rules.key if name != comparison.rules.variant]
    if lacking := [name for name in names if name not in comparison.types]:
        raise SkewcheckError(f"`impact.labels.key` names {lacking[0]}, which neither side has.")
    key = {name: comparison.types[name] for name in names}
    for table in partitions:
        for name in [*names, str(rules.label)]:
            if name not in table.types:
                raise SkewcheckError(f"`impact.labels` has no column {name}. {suggestion(name, table.types)}")
        for name in names:
            if (common := key_type(table.types[name], key[name])) is None:
                raise SkewcheckError(f"`impact.labels` holds {name} in a type that cannot match the sides'.")
            key[name] = common
    return key


def _from_sample(comparison: Comparison, columns: Mapping[str, str]) -> pl.DataFrame:
    """Returns these columns of the sample, named c0, c1, ..., each converted by its SQL over that name."""
    engine, sample = comparison.engine, comparison.sample
    held = pl.DataFrame({f"c{at}": sample.column(name).to_physical() for at, name in enumerate(columns)})
    numbered = engine.register(held.with_columns(place=pl.int_range(pl.len())), "sampled")
    converted = ", ".join(f"{sql} as c{at}" for at, sql in enumerate(columns.values()))
    return engine.fetch(f"select place, {converted} from {numbered} t").sort("place").drop("place")


def sample_labels(comparison: Comparison, undated: Rules, now: dt.datetime) -> pl.Series | None:
    """Returns a label for each row of the comparison's sample, null where unknown. The diagnosis finds leaks by it."""
    rules, sample, types = comparison.rules.impact, comparison.sample, comparison.types
    if not (rules and rules.label):
        return None
    if rules.labels is None:
        if rules.label not in types or not holds_outcomes(types[rules.label]):
            return None
        number = as_outcome(comparison.engine.dialect, "c0", types[rules.label])
        return _from_sample(comparison, {rules.label: number}).to_series()
    # Labels that have come for the morning alone would seem to track any fault of the morning.
    if _has_young_rows(comparison, rules.labels.delay, now) or not (table := LabelTable.load(comparison, undated, now)):
        return None
    keys, found = table.of_sample()
    label = pl.col(table.columns[rules.label].number)
    if rules.labels.absent == "negative":
        label = label.fill_null(0)
    elif rules.task == "ranking":
        label = label.fill_null(pl.when(label.is_not_null().any().over(REQUEST)).then(0))
    labelled = keys.join(found, on=keys.columns, how="left", maintain_order="left")
    return labelled.with_columns(sample.column(REQUEST)).select(label).to_series()


def _has_young_rows(comparison: Comparison, delay: dt.timedelta, now: dt.datetime) -> bool:
    if delay and (time := comparison.rules.time):
        return bool((comparison.sample.column(time) > now - delay).any())
    return is_young(comparison.rules.date, delay, now)


def is_young(date: dt.date, delay: dt.timedelta, now: dt.datetime) -> bool:
    """Returns whether labels may still be arriving for the last moment of that day."""
    return bool(delay) and dt.datetime.combine(date, dt.time.max, dt.UTC) > now - delay


def days_of(delay: dt.timedelta) -> int:
    return math.ceil(delay / dt.timedelta(days=1))
