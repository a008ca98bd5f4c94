"""Bringing the sampled requests into memory."""

import datetime as dt
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import polars as pl

from skewcheck.common.errors import SkewcheckError, suggestion
from skewcheck.compare.comparison import Comparison
from skewcheck.compare.same import Tolerance
from skewcheck.impact.arrays import Flags, Floats
from skewcheck.impact.labels import LabelTable, is_young
from skewcheck.impact.numbers import is_unreadable, number_of, unreadable_error
from skewcheck.impact.query import PairedQuery
from skewcheck.impact.requests import Requests
from skewcheck.impact.sides import DRAW_RANGE, Sides, draw_of
from skewcheck.join.common_type import Reader
from skewcheck.join.sampling import FEW_VALUES
from skewcheck.rules.impact import Cell, ImpactRules

MOST_CELLS = 50_000_000


@dataclass(frozen=True)
class RequestReader:
    """What to read of each row, beside its label and scores."""

    comparison: Comparison
    rules: ImpactRules
    now: dt.datetime
    labels: LabelTable | None
    inputs: Sequence[str] = ()
    segments: Sequence[str] = ()
    variants: Sequence[str] = ()

    def __post_init__(self) -> None:
        known = [*self.comparison.aligned.serving.names, *self.comparison.aligned.offline.names]
        known += self.labels.outcomes if self.labels else []
        still_to_come = self.rules.labels is not None and self.labels is None
        for name in self.rules.roles():
            if name not in known and (name == self.rules.score or not still_to_come):
                raise SkewcheckError(f"`impact` names {name}, which neither side has. {suggestion(name, known)}")

    def room(self) -> int:
        """How many rows may be held, given how wide they are."""
        sample, limit = self.comparison.sample.offline, self.comparison.rules.memory_limit
        held = sum(sample[name].estimated_size() for name in self.inputs if name in sample) / max(len(sample), 1)
        cells = held / 8 + len(self.comparison.evidence) + 10
        return max(1, min(self.rules.max_rows, int(min(MOST_CELLS, (limit or np.inf) / 64) / cells)))

    def fetch(self, sides: Sides) -> Requests:
        return _Fetch(self, sides).run()


class _Fetch:
    def __init__(self, wanted: RequestReader, sides: Sides) -> None:
        self.wanted, self.sides, self.rules = wanted, sides, wanted.rules
        self.comparison = wanted.comparison
        self.query = PairedQuery(self.comparison, sides)
        self.reader = Reader(self.comparison.engine.dialect, "UTC")
        # Columns of the result that flag text which is no number, with the user's name for it.
        self.unreadable: dict[str, str] = {}

    def run(self) -> Requests:
        query, rules, wanted, labels = self.query, self.rules, self.wanted, self.wanted.labels
        present = {side: query.add(query.present(side)) for side in "os"}
        scores = {side: self._number(rules.score, side) for side in "os"}
        # With a table of labels, a side's column of the same name is an early and partial copy.
        from_table = [rules.label, *(labels.outcomes if labels else [])] if rules.labels else []
        outcomes = {n: self._number(n, "os") for n in rules.roles() if n not in (rules.score, *from_table)}
        time = query.add_all([self.comparison.rules.time] if self.comparison.rules.time else [], "so")
        segments = query.add_all(wanted.segments, "so")
        inputs = {name: self._input(name) for name in wanted.inputs}
        differs = self._differences()
        mismatches = {name: query.add(query.mismatch(name)) for name in self.comparison.evidence if self.sides.serving}
        label_key = self._label_key(labels) if labels else {}

        frame = self._in_request_order()
        for alias, name in self.unreadable.items():
            if frame[alias].any():
                raise unreadable_error(name)
        if labels:
            outcomes |= {name: f"outcome{place}" for place, name in enumerate(labels.outcomes)}
            aliases = {name: alias for name, alias in outcomes.items() if alias} | label_key
            frame = labels.attach(frame, aliases, self.sides.request)

        def flags(alias: str) -> Flags:
            return frame[alias].fill_null(False).to_numpy()

        def numbers(alias: str | None) -> Floats | None:
            return None if alias is None else frame[alias].cast(pl.Float64).to_numpy()

        def typed(alias: str | None, name: str) -> pl.Series:
            if alias is None:
                return pl.repeat(None, len(frame), dtype=pl.Float64, eager=True)
            return self.comparison.typed(frame.select(alias), {alias: name}).to_series()

        known = {name: numbers(alias) for name, alias in outcomes.items()}
        changed = {name: found for name, alias in differs.items() if (found := flags(alias)).any()}
        offline = {name: typed(aliases[0], name) for name, aliases in inputs.items()}
        serving = {name: typed(inputs[name][1], name).cast(offline[name].dtype) for name in inputs}
        return Requests(
            request=frame["request"].to_numpy(),
            cluster=frame["cluster"].to_numpy(),
            draw=frame["draw"].to_numpy() / DRAW_RANGE,
            variant=frame["variant"].to_numpy(),
            in_offline=flags(present["o"]),
            in_serving=flags(present["s"]),
            label=self._labels(known.get(rules.label or ""), len(frame)),
            pending=self._pending(frame, *time.values()),
            value=np.full(len(frame), np.nan) if (value := known.get(rules.value or "")) is None else value,
            gain=self._gain(known, len(frame)),
            offline_score=numbers(scores["o"]),
            serving_score=numbers(scores["s"]),
            offline=offline,
            serving=serving,
            differs=changed,
            mismatches={name: flags(alias) for name, alias in mismatches.items()},
            segments={name: typed(alias, name) for name, alias in segments.items()},
        )

    def _number(self, name: str | None, sides: str) -> str | None:
        if name is None or (type_ := self.query.type_of(name, sides)) is None:
            return None
        value = self.query.either(name, sides)
        number = number_of(self.reader, value, type_, name)
        if type_.kind == "text":
            self.unreadable[self.query.add(is_unreadable(value, number))] = name
        return self.query.add(number)

    def _input(self, name: str) -> tuple[str | None, str | None]:
        """Its values for each side. An input that serving lacks is missing there; one that offline lacks is shared."""
        query = self.query
        if not query.type_of(name):
            return None, None
        if self.sides.serving is None or not query.type_of(name, "o"):
            return (query.add(query.either(name)),) * 2
        offline = query.column("o", name)
        if not self._is_served(name):
            return query.add(offline), None
        shared = f"case when {query.present('o')} then {offline} else {query.column('s', name)} end"
        if not self._may_differ(name):
            return (query.add(shared),) * 2
        served = f"case when {query.difference(name)} then {query.column('s', name)} else {shared} end"
        return query.add(offline), query.add(served)

    def _is_served(self, name: str) -> bool:
        return self.query.type_of(name, "s") is not None and name not in self.comparison.aligned.incomparable

    def _may_differ(self, name: str) -> bool:
        comparison = self.comparison
        if name in comparison.key:
            return False
        lenient = comparison.tolerances.get(name, Tolerance()).declared or name in comparison.excused
        return lenient or name in comparison.evidence or name not in comparison.columns.features

    def _differences(self) -> dict[str, str]:
        query = self.query
        if self.sides.serving is None:
            return {}
        found = {}
        for name in self.wanted.inputs:
            if query.type_of(name, "o") and not self._is_served(name):
                found[name] = f"({query.present('s')} and {query.column('o', name)} is not null)"
            elif query.type_of(name, "o") and self._may_differ(name):
                found[name] = query.difference(name)
        return {name: query.add(sql) for name, sql in found.items()}

    def _label_key(self, labels: LabelTable) -> dict[str, str]:
        aliases = {}
        for name in labels.key:
            own, value = self.query.type_of(name), self.query.either(name, "so")
            assert own is not None
            aliases[name] = self.query.add(labels.joinable(self.reader, value, own, name))
        return aliases

    def _in_request_order(self) -> pl.DataFrame:
        """Runs the query, and adds the columns `draw`, `variant`, `request` and `cluster`."""
        query, sides, rules = self.query, self.sides, self.comparison.rules

        def draw(names: Sequence[str]) -> str:
            return draw_of(self.reader.dialect, [query.either(name, "so") for name in names])

        drawn, of_request = query.add(draw(sides.drawn_by)), query.add(draw(sides.request))
        entities = [
            query.add(f"case when {query.either(name, 'so')} is not null then {draw([name])} end")
            for name in rules.entities
            if query.type_of(name)
        ]
        request = list(query.add_all(sides.request, "so").values())
        key = list(query.add_all(self.comparison.key, "so").values())
        variant = pl.lit(0, pl.Int64)
        if rules.variant:
            numbers = {name: number for number, name in enumerate(self.wanted.variants)}
            named = pl.col(query.add(query.either(rules.variant, "so")))
            variant = named.replace_strict(numbers, default=-1, return_dtype=pl.Int64)

        frame = query.fetch().with_columns(draw=drawn, variant=variant)
        if self.rules.task == "ranking":
            frame = frame.drop_nulls(request)
        # The population is not paired, so which variant served a row must not split its list.
        lists = [
            *request,
            *(["variant"] if sides.serving or rules.variant in self.comparison.aligned.offline.types else []),
        ]
        frame = frame.sort(list(dict.fromkeys(["draw", *lists, *key])))
        ids = pl.struct(lists).rle_id() if self.rules.task == "ranking" else pl.int_range(pl.len())
        # Requests of one user rise and fall together, so the user is what intervals resample.
        requests = frame[of_request].n_unique()
        nesting = (
            entity
            for entity in entities
            if frame[entity].n_unique() >= FEW_VALUES and frame.select(of_request, entity).n_unique() == requests
        )
        cluster = pl.coalesce(next(nesting, of_request), of_request)
        return frame.with_columns(request=ids.cast(pl.Int64), cluster=cluster.cast(pl.Int64))

    def _labels(self, found: Floats | None, rows: int) -> Floats:
        if found is None:
            return np.full(rows, np.nan)
        labels = np.where(np.isinf(found), np.nan, found)
        if self.rules.task == "classification":
            known = labels[~np.isnan(labels)]
            if not (np.isin(known, (0, 1)).all() or np.isin(known, (-1, 1)).all()):
                raise SkewcheckError(
                    f"`impact.label`: classification needs {self.rules.label} to be 0 or 1, and it has other "
                    "values. For amounts set `task: regression`; for grades within a list, `task: ranking`."
                )
        return np.nan_to_num(labels) if self.rules.labels and self.rules.labels.absent == "negative" else labels

    def _pending(self, frame: pl.DataFrame, time: str | None = None) -> Flags:
        labels, now = self.rules.labels, self.wanted.now
        if labels is None or not labels.delay:
            return np.zeros(len(frame), dtype=bool)
        young = is_young(self.comparison.rules.date, labels.delay, now)
        if time is None or self.wanted.labels is None:
            return np.full(len(frame), young)
        latest = frame.select(pl.col(time).max().over("request")).to_series()
        return (latest > (now - labels.delay).timestamp() * 1e6).fill_null(young).to_numpy()

    def _gain(self, known: dict[str, Floats | None], rows: int) -> dict[Cell, Floats]:
        gain: dict[Cell, Floats] = {}
        for sign, amounts in ((1, self.rules.gain), (-1, self.rules.cost)):
            for cell, amount in amounts.items():
                money = known.get(amount) if isinstance(amount, str) else np.full(rows, amount)
                gain[cell] = gain.get(cell, 0) + sign * (np.zeros(rows) if money is None else np.nan_to_num(money))
        return gain
