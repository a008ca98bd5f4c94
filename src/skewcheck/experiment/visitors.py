"""One row for each visitor since the experiment began, and their sums by variant."""

import datetime as dt
from dataclasses import dataclass
from zoneinfo import ZoneInfo

from skewcheck.common.errors import SkewcheckError, suggestion
from skewcheck.engine.types import TEXT, TIME, DataType
from skewcheck.experiment.sequential import Sums
from skewcheck.health.log import MOST_VARIANTS
from skewcheck.join.common_type import Reader, key_type
from skewcheck.join.joined import Joined
from skewcheck.join.labels import as_outcome, is_unreadable
from skewcheck.rules.experiment import ExperimentRules
from skewcheck.rules.model import Rules
from skewcheck.rules.sensitivity import Sensitivity
from skewcheck.rules.source import Source
from skewcheck.sources.load import load_source
from skewcheck.sources.table import Table

MOST_SEGMENT_VALUES, RECENT_DAYS = 12, 7
_DAY = 86_400_000_000
_SUMS = {
    "visitors": "1",
    "entered": "entered",
    "buyers": "case when orders > 0 then 1 else 0 end",
    "orders": "orders",
    "value": "amount",
    "orders_squared": "orders * orders",
    "value_squared": "amount * amount",
    "value_by_orders": "amount * orders",
}
_SUMS_SQL = ", ".join(f"sum(cast({sql} as double)) as sum_{name}" for name, sql in _SUMS.items())


@dataclass(frozen=True)
class VisitTables:
    visits: Table
    outcomes: Table

    @classmethod
    def load(cls, joined: Joined, experiment: ExperimentRules) -> "VisitTables":
        engine = joined.engine
        visits = load_source(engine, experiment.visits or _whole_log(joined.rules), "experiment.visits")
        if not experiment.outcomes:
            return cls(visits, visits)
        return cls(visits, load_source(engine, experiment.outcomes, "experiment.outcomes", like=visits))


def _whole_log(rules: Rules) -> Source:
    """Returns the serving side for every date, from rules that have the run's date filled in."""
    log, date = rules.serving, rules.date.isoformat()
    if log.requests:
        raise SkewcheckError("A replay has no visits. Give `experiment.visits`: the log of every day.")
    if any(date in (text or "") for text in (log.where, log.query, log.table)):
        raise SkewcheckError("`serving` is cut to one date. Give `experiment.visits`: the log of every day.")
    return log.model_copy(update={"path": log.path.replace(date, "*")}) if log.path else log


class Visitors:
    """A visitor belongs to the segment of their first visit, which no model has influenced yet."""

    def __init__(self, joined: Joined, experiment: ExperimentRules, tables: VisitTables, private: Sensitivity) -> None:
        self._engine, self._rules = joined.engine, joined.rules
        self._experiment, self._tables = experiment, tables
        self._visitor = str(experiment.visitor or self._rules.entities[0])
        self._end = self._midnight(self._rules.date + dt.timedelta(days=1))
        declared = [name for name in self._rules.segments if name in tables.visits.types]
        named = declared if experiment.segments is None else experiment.segments
        self.segments = [name for name in named if not private.hides(name)]
        visits = self._visits()
        self._table = self._engine.store(self._one_row_each(visits), "visitors")
        counts = f"select variant, count_if(not counted), count(*) from {visits} group by 1 order by 3 desc, 1"
        # For each variant: its visits that lack a visitor or a time, and all its visits.
        self.lost = {
            name: (int(lost), every)
            for name, lost, every in self._engine.fetch(f"{counts} limit {MOST_VARIANTS}").iter_rows()
        }

        found = self._engine.row(
            "select count_if(variant is null) as crossed, count_if(faults > 0) as faulty, min(arrived) as began, "
            f"count_if(arrived >= {self._end - RECENT_DAYS * _DAY}) as recent, count(*) as everyone from {self._table}"
        )
        if found["faulty"]:
            raise SkewcheckError(
                f"`experiment` needs finite numbers or booleans in {' and '.join(experiment.roles())}."
            )
        self.crossed = int(found["crossed"] or 0)
        self.start: dt.date | None = None
        # A day's new visitors, as a share of those so far.
        self.daily_growth = 0.0
        if found["began"] is not None:
            self.start = dt.datetime.fromtimestamp(found["began"] / 1e6, self._zone).date()
            days = min((self._rules.date - self.start).days + 1, RECENT_DAYS)
            self.daily_growth = found["recent"] / days / found["everyone"]

    def overall(self) -> dict[str, Sums]:
        found = self._sums("cast(null as string)", f"order by variant limit {MOST_VARIANTS + 1}").get(None, {})
        if len(found) > MOST_VARIANTS:
            raise SkewcheckError(f"{self._rules.variant} has over {MOST_VARIANTS} values, too many to be variants.")
        return found

    def by(self, segment: str) -> dict[str | None, dict[str, Sums]]:
        """Returns the sums by variant for each of the segment's commonest values."""
        column = f"segment_{self.segments.index(segment)}"
        commonest = (
            f"select {column} as kept from {self._table} group by 1 "
            f"order by count(*) desc, 1 nulls last limit {MOST_SEGMENT_VALUES}"
        )
        found = self._sums(column, "", f"semi join ({commonest}) k on {column} is not distinct from kept")
        return dict(sorted(found.items(), key=lambda item: (-sum(s.visitors for s in item[1].values()), item[0] or "")))

    def _sums(self, part: str, tail: str, join: str = "") -> dict[str | None, dict[str, Sums]]:
        found: dict[str | None, dict[str, Sums]] = {}
        for value, variant, *sums in self._engine.fetch(
            f"select {part} as part, variant, {_SUMS_SQL} from {self._table} t {join} "
            f"where variant is not null group by 1, 2 {tail}"
        ).iter_rows():
            found.setdefault(value, {})[variant] = Sums(*sums)
        return found

    def _visits(self) -> str:
        visits = self._tables.visits
        segments = {f"segment_{place}": self._read(visits, name, TEXT) for place, name in enumerate(self.segments)}
        variant = self._read(visits, str(self._rules.variant), TEXT)
        met = f"select * from {self._events(visits, {'variant': variant, **segments})} t where variant is not null"
        if self._rules.falls_back_by_variant and not self._experiment.visits:
            # The fallback's own name is no arm, and a visitor who met it has not crossed.
            scored = f"not coalesce(cast(({self._rules.fallback}\n) as boolean), false)"
            met += f" and variant in (select {variant} from {visits.relation} where {scored})"
        return self._engine.view(met, "visits")

    def _one_row_each(self, visits: str) -> str:
        met = self._engine.view(f"select * from {visits} where counted", "counted_visits")
        segments = [f"segment_{place}" for place in range(len(self.segments))]
        firsts = (
            "select visitor, min(moment) as arrived, case when min(variant) = max(variant) then min(variant) end "
            f"as variant from {met} group by visitor"
        )
        if segments:
            firsts = (
                f"select f.visitor, f.arrived, f.variant, {', '.join(f'min(v.{s}) as {s}' for s in segments)} "
                f"from ({firsts}) f join {met} v on v.visitor = f.visitor and v.moment is not distinct from f.arrived "
                "group by 1, 2, 3"
            )
        kept = ", ".join(f"f.{name}" for name in ("arrived", "variant", *segments))
        # An outcome with only a date may be from any moment of that day.
        time_type = self._tables.outcomes.types.get(self._rules.time or "")
        latest = f"o.moment + {_DAY - 1}" if time_type and time_type.kind == "date" else "o.moment"
        return (
            f"select {kept}, max(case when o.entry > 0 then 1 else 0 end) as entered, "
            "coalesce(sum(o.orders), 0) as orders, coalesce(sum(o.amount), 0) as amount, sum(o.faults) as faults "
            f"from ({firsts}) f left join {self._outcomes()} o "
            f"on o.visitor = f.visitor and coalesce({latest} >= f.arrived, true) group by f.visitor, {kept}"
        )

    def _outcomes(self) -> str:
        table, experiment, dialect = self._tables.outcomes, self._experiment, self._engine.dialect
        columns, faults = {}, ["false"]
        for alias, name in (("entry", experiment.entry), ("orders", experiment.order), ("amount", experiment.value)):
            columns[alias] = "cast(null as double)"
            if name:
                type_ = self._type(table, name)
                if type_.kind not in ("boolean", "integer", "number", "decimal", "text", "null"):
                    raise SkewcheckError(f"`experiment` needs numbers or booleans in {name}, not a {type_.kind}.")
                columns[alias] = as_outcome(dialect, dialect.quote(name), type_)
                faults.append(f"abs({columns[alias]}) > 1e100")
                faults += [is_unreadable(dialect, dialect.quote(name))] if type_.kind == "text" else []
        if not experiment.order:
            columns["orders"] = f"case when {columns['amount']} > 0 then 1 else 0 end"
        elif experiment.value:
            # A log holds the price of everything shown; only that of an order is turnover.
            columns["amount"] = f"case when {columns['orders']} <> 0 then {columns['amount']} end"
        columns["faults"] = f"case when {' or '.join(faults)} then 1 else 0 end"
        key = self._rules.key if table is self._tables.visits else []
        if not key or not all(name in table.types for name in key):
            return self._events(table, columns)
        # A retry logs the same order again.
        parts = {f"key_{place}": dialect.quote(name) for place, name in enumerate(key)}
        keyless = f"case when {' or '.join(f'{part} is null' for part in parts)} then moment end"
        return (
            f"(select visitor, min(moment) as moment, {', '.join(f'max({name}) as {name}' for name in columns)} "
            f"from {self._events(table, columns | parts)} t "
            "where entry > 0 or orders <> 0 or amount <> 0 or faults > 0 "
            f"group by visitor, {', '.join(parts)}, {keyless})"
        )

    def _events(self, table: Table, columns: dict[str, str]) -> str:
        """Returns SQL for `visitor`, `moment` and those columns, from the start to the end of the run's date.

        A row that lacks its visitor, or a time that the table has, is not `counted` as a visit.
        """
        time, start = self._rules.time, self._experiment.start
        common = key_type(*(self._type(each, self._visitor) for each in (self._tables.visits, self._tables.outcomes)))
        if common is None:
            raise SkewcheckError(f"The visits and the outcomes hold {self._visitor} in types that cannot match.")
        moment, within, counted = "cast(null as bigint)", "true", "coalesce(cast(visitor as string) <> '', false)"
        if time and (start or time in table.types):
            moment = self._read(table, time, TIME)
            span = f"moment < {self._end}" + (f" and moment >= {self._midnight(start)}" if start else "")
            # To drop the outcomes that lost their time would count against the variant that loses it more often.
            within, counted = f"coalesce({span}, true)", f"{counted} and moment is not null"
        named = {"visitor": self._read(table, self._visitor, common), "moment": moment, **columns}
        select = f"select {', '.join(f'{sql} as _sc_{alias}' for alias, sql in named.items())} from {table.relation}"
        renamed = f"select {', '.join(f'_sc_{alias} as {alias}' for alias in named)} from ({select}) t"
        return f"(select *, {counted} as counted from ({renamed}) t where {within})"

    def _read(self, table: Table, name: str, common: DataType) -> str:
        dialect = self._engine.dialect
        return Reader(dialect, table.timezone).value(dialect.quote(name), self._type(table, name), common)

    def _type(self, table: Table, name: str) -> DataType:
        if name not in table.types:
            which = "visits" if table is self._tables.visits else "outcomes"
            raise SkewcheckError(f"The experiment's {which} have no column {name}. {suggestion(name, table.types)}")
        return table.types[name]

    @property
    def _zone(self) -> dt.tzinfo:
        return ZoneInfo(self._rules.period.timezone) if self._rules.period else dt.UTC

    def _midnight(self, date: dt.date) -> int:
        return round(dt.datetime.combine(date, dt.time(), self._zone).timestamp() * 1e6)
