"""Bringing the sampled requests into memory, with one query that sets the two sides of each row side by side."""

import datetime as dt
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np
import polars as pl

from skewcheck.common.errors import SkewcheckError, suggestion
from skewcheck.common.log_format import POSITIONS
from skewcheck.compare.comparison import Comparison
from skewcheck.engine.types import TEXT, DataType
from skewcheck.impact.arrays import Flags, Floats, choose
from skewcheck.impact.labels import LabelTable, OutcomeColumn, is_young, unreadable_error
from skewcheck.impact.requests import Requests
from skewcheck.impact.sides import SideRows
from skewcheck.join.rows import ROW, unparsed_of
from skewcheck.join.same import Tolerance, same_value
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
        known = [*self.comparison.names, *(self.labels.columns if self.labels else [])]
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

    def fetch(self, sides: SideRows) -> Requests:
        return _Fetch(self, sides).run()


class _Fetch:
    def __init__(self, wanted: RequestReader, sides: SideRows) -> None:
        self.wanted, self.sides, self.rules = wanted, sides, wanted.rules
        self.comparison = wanted.comparison
        self.query = _PairedQuery(self.comparison, sides)
        self.dialect = self.comparison.engine.dialect

    def run(self) -> Requests:
        query, rules, wanted, labels = self.query, self.rules, self.wanted, self.wanted.labels
        present = {side: query.add(query.present(side)) for side in "os"}
        scores = {"offline_score": self._score("o"), "serving_score": self._score("s")}
        # With a table of labels, a side's column of the same name is an early and partial copy.
        from_table = [rules.label, *(labels.columns if labels else [])] if rules.labels else []
        outcomes = {n: self._outcome(n, "os") for n in rules.roles() if n not in (rules.score, *from_table)}
        time = query.add_all([self.comparison.rules.time] if self.comparison.rules.time else [], "so")
        segments = query.add_all(wanted.segments, "so")
        inputs = {name: self._input(name) for name in wanted.inputs}
        differs = self._differences()
        mismatches = {name: query.add(query.mismatch(name)) for name in self.comparison.evidence if self.sides.serving}
        row_hash, any_differs = query.add(query.either(ROW, "so")), query.add(self._any_difference())
        label_key = self._label_key(labels) if labels else {}

        frame = self._in_request_order()
        if labels:
            outcomes |= labels.columns
            frame = labels.attach(frame, label_key, self.sides.request)

        def flags(alias: str) -> Flags:
            return frame[alias].fill_null(False).to_numpy()

        def typed(alias: str | None, name: str) -> pl.Series:
            if alias is None:
                return pl.repeat(None, len(frame), dtype=pl.Float64, eager=True)
            return self.comparison.typed(frame.select(alias), {alias: name}).to_series()

        known = {name: outcome.read(frame) for name, outcome in outcomes.items() if outcome}
        logged = {field: _logged_scores(frame, outcome, rules) for field, outcome in scores.items() if outcome}
        text, unreadable = self._class_names(frame, outcomes, scores)
        label = self._labels(known.get(rules.label or ""), len(frame))
        if rules.label in unreadable:
            # Until the classes are known, only whether a row has a label matters.
            label = np.where(text["label"].is_null(), np.nan, 0)
        changed = {name: found for name, alias in differs.items() if (found := flags(alias)).any()}
        offline = {name: typed(aliases[0], name) for name, aliases in inputs.items()}
        serving = {name: typed(inputs[name][1], name).cast(offline[name].dtype) for name in inputs}
        return Requests(
            request=frame["request"].to_numpy(),
            origin=frame["origin"].to_numpy(),
            cluster=frame["cluster"].to_numpy(),
            row_hash=frame[row_hash].fill_null(0).to_numpy(),
            any_differs=flags(any_differs),
            draw=frame["draw"].to_numpy() / POSITIONS,
            variant=frame["variant"].to_numpy(),
            in_offline=flags(present["o"]),
            in_serving=flags(present["s"]),
            label=label,
            pending=self._pending(frame, *time.values()),
            value=np.full(len(frame), np.nan) if (value := known.get(rules.value or "")) is None else value,
            gain=self._gain(known, len(frame)),
            offline_score=logged.get("offline_score"),
            serving_score=logged.get("serving_score"),
            offline=offline,
            serving=serving,
            differs=changed,
            mismatches={name: flags(alias) for name, alias in mismatches.items()},
            segments={name: typed(alias, name) for name, alias in segments.items()},
            text=text,
            unreadable=unreadable,
        )

    def _outcome(self, name: str | None, sides: str) -> OutcomeColumn | None:
        if name is None or (type_ := self.query.type_of(name, sides)) is None:
            return None
        return OutcomeColumn.select(self.dialect, name, self.query.either(name, sides), type_, self.query.add)

    def _score(self, side: str) -> OutcomeColumn | None:
        name = self.rules.score
        if name and (type_ := self.query.type_of(name, side)) and type_.kind == "list":
            return OutcomeColumn(name, self.query.add(self.query.column(side, name)))
        if name and self.query.type_of(unparsed_of(name), side):
            # Text such as "[[0.8]]" did not fit the other side's numbers. Any other such text is no score.
            text, value = (self.query.column(side, held) for held in (unparsed_of(name), name))
            written = f"case when {text} like '[%' then {text} else cast({value} as string) end"
            return OutcomeColumn.select(self.dialect, name, written, TEXT, self.query.add)
        return self._outcome(name, side)

    def _class_names(
        self,
        frame: pl.DataFrame,
        outcomes: dict[str, OutcomeColumn | None],
        scores: dict[str, OutcomeColumn | None],
    ) -> tuple[dict[str, pl.Series], frozenset[str]]:
        """Returns `Requests.text` and `.unreadable`. Raises for text that is no number and cannot name a class."""
        plain = {field: o for field, o in scores.items() if o and not _spells_lists(frame, o)}
        unreadable = {o.name for o in (*outcomes.values(), *plain.values()) if o and o.is_unreadable(frame)}
        named = plain | {"label": outcomes.get(self.rules.label or "")} if self.rules.task == "classification" else {}
        if others := unreadable - {outcome.name for outcome in named.values() if outcome}:
            raise unreadable_error(min(others))
        return {field: frame[o.text] for field, o in named.items() if o and o.text}, frozenset(unreadable)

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
        shared = offline
        if not self.sides.are_matched:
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
        lenient = comparison.tolerance(name).declared or name in comparison.excused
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

    def _any_difference(self) -> str:
        """An ignored column of numbers may be an input too. Ignored text and times are more often ids and clocks."""
        comparison, query, rules = self.comparison, self.query, self.rules
        if self.wanted.inputs or not all(query.type_of(rules.score or "", side) for side in "os"):
            return "false"
        features = set(comparison.columns.features)
        inputs = (
            name
            for name in comparison.aligned.offline.names
            if self._is_served(name)
            and name not in (rules.score, rules.label)
            and (name in features or comparison.types[name].kind in ("number", "integer", "boolean"))
        )
        # Not a chain of ORs, which is too deep for the engines with a thousand features.
        differences = [query.difference(name) for name in inputs if self._may_differ(name)]
        return f"greatest({', '.join(['false', 'false', *differences])})"

    def _label_key(self, labels: LabelTable) -> dict[str, str]:
        aliases = {}
        for name in labels.key:
            own, value = self.query.type_of(name), self.query.either(name, "so")
            assert own is not None
            aliases[name] = self.query.add(labels.joinable(value, own, name))
        return aliases

    def _in_request_order(self) -> pl.DataFrame:
        """Runs the query, and adds the columns `draw`, `variant`, `request`, `origin` and `cluster`."""
        query, sides, rules = self.query, self.sides, self.comparison.rules

        def draw(names: Sequence[str]) -> str:
            return sides.sampler.position(self.dialect, [query.either(name, "so") for name in names])

        drawn, of_request = query.add(draw(sides.sampler.by)), query.add(draw(sides.request))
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
        order = frame.select(pl.arg_sort_by(list(dict.fromkeys(["draw", *lists, *key])))).to_series()
        # Sorting the whole frame would first copy it into one piece.
        columns = self.comparison.engine.each(lambda name: frame[name].rechunk().gather(order), frame.columns)
        frame = pl.DataFrame(columns)
        ids = pl.struct(lists).rle_id() if self.rules.task == "ranking" else pl.int_range(pl.len())
        # Requests of one user rise and fall together, so the user is what intervals resample.
        requests = frame[of_request].n_unique()
        nesting = (
            entity
            for entity in entities
            if frame[entity].n_unique() >= FEW_VALUES and frame.select(of_request, entity).n_unique() == requests
        )
        cluster = pl.coalesce(next(nesting, of_request), of_request)
        whole = sides.request if self.rules.task == "ranking" else self.comparison.key
        alike = list(query.add_all([name for name in whole if name != rules.variant], "so").values())
        origin = pl.col("request").first().over(alike) if rules.variant and alike else pl.col("request")
        return frame.with_columns(request=ids.cast(pl.Int64), cluster=cluster.cast(pl.Int64)).with_columns(
            origin=origin
        )

    def _labels(self, found: Floats | None, rows: int) -> Floats:
        if found is None:
            return np.full(rows, np.nan)
        labels = np.where(np.isinf(found), np.nan, found)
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

    def _gain(self, known: dict[str, Floats], rows: int) -> dict[Cell, Floats]:
        gain: dict[Cell, Floats] = {}
        for sign, amounts in ((1, self.rules.gain), (-1, self.rules.cost)):
            for cell, amount in amounts.items():
                money = known.get(amount) if isinstance(amount, str) else np.full(rows, amount)
                gain[cell] = gain.get(cell, 0) + sign * (np.zeros(rows) if money is None else np.nan_to_num(money))
        return gain


def _spells_lists(frame: pl.DataFrame, score: OutcomeColumn) -> bool:
    return bool(score.text and frame[score.text].str.starts_with("[").any())


def _logged_scores(frame: pl.DataFrame, score: OutcomeColumn, rules: ImpactRules) -> Floats:
    """Servers log a prediction as `[0.8]`, `[[0.8]]` or `[[0.2, 0.8]]`, and a CSV file holds that as text."""
    lists = frame[score.number]
    if score.text and _spells_lists(frame, score):
        lists = frame[score.text].str.replace_all(r"[\[\],]", " ").str.extract_all(r"\S+")
    if not isinstance(lists.dtype, pl.List):
        return score.read(frame)
    while isinstance(lists.dtype, pl.List) and isinstance(lists.dtype.inner, pl.List):
        if (lists.list.len() > 1).any():
            raise SkewcheckError(
                f"`impact.score`: a row of {score.name} holds several predictions. "
                "Set the log's `layout`, so that each prediction gets a row of its own."
            )
        lists = lists.list.first()
    numbers = lists.cast(pl.List(pl.Float64), strict=False) if not lists.dtype.inner.is_nested() else None  # type: ignore[attr-defined]
    if numbers is None or (numbers.explode().is_null().all() and lists.explode().is_not_null().any()):
        raise unreadable_error(score.name)
    lengths = numbers.list.len().replace(0, None).drop_nulls()
    width = int(lengths.mode().max() or 1)  # type: ignore[arg-type]
    if width > {"regression": 1, "ranking": 2}.get(rules.task, width):
        raise SkewcheckError(f"`impact.score`: {score.name} holds {width} numbers a row, and {rules.task} needs one.")
    # A row of another length is unscored.
    fitting = pl.select(pl.when(numbers.list.len() == width).then(numbers)).to_series()
    scores: Floats = np.column_stack([fitting.list.get(at, null_on_oob=True).to_numpy() for at in range(width)])
    return choose(np.isfinite(scores.sum(axis=1)), scores) if width > 2 else scores[:, -1]


class _PairedQuery:
    """Collects expressions over serving `s` and offline `o`, and names them, so that users' names cannot clash."""

    def __init__(self, comparison: Comparison, sides: SideRows) -> None:
        self._comparison, self._dialect = comparison, comparison.engine.dialect
        self._sides = {"o": sides.offline} | ({"s": sides.serving} if sides.serving else {})
        self._join = " join " if sides.are_matched else " full join "
        self._needed = dict.fromkeys(comparison.key)
        self._aliases: dict[str, str] = {}

    def add(self, sql: str) -> str:
        """Returns the name of its column in the result."""
        return self._aliases.setdefault(sql, f"c{len(self._aliases)}")

    def type_of(self, name: str, sides: str = "os") -> DataType | None:
        holders = (self._sides[side] for side in sides if side in self._sides)
        return next((rows.types[name] for rows in holders if name in rows.types), None)

    def column(self, side: str, name: str) -> str:
        self._needed[name] = None
        return f"{side}.{self._dialect.quote(name)}"

    def present(self, side: str) -> str:
        return f"({self.column(side, self._comparison.key[0])} is not null)" if side in self._sides else "false"

    def either(self, name: str, order: str = "os") -> str:
        """The first value that is not missing. The column must be on some side."""
        type_ = self.type_of(name, order)
        sides = [side for side in order if self.type_of(name, side) == type_]
        return f"coalesce({', '.join([*(self.column(side, name) for side in sides), 'null'])})"

    def mismatch(self, name: str) -> str:
        """As the feature's verdict counts it."""
        self._needed |= dict.fromkeys([name, ROW])
        return f"({self.present('s')} and {self.present('o')} and {self._comparison.mismatch(name)})"

    def difference(self, name: str) -> str:
        """As a model feels it: a declared tolerance or an allowed lag excuses nothing."""
        same, type_ = self._comparison.same(name), self._sides["o"].types[name]
        values = self.column("s", name), self.column("o", name)
        if self._comparison.tolerance(name).declared:
            same += f" and {same_value(self._dialect, *values, type_, Tolerance())}"
        return f"({self.present('s')} and {self.present('o')} and not ({same}))"

    def fetch(self) -> pl.DataFrame:
        relations = [f"{rows.select(rows.with_unparsed(self._needed))} {side}" for side, rows in self._sides.items()]
        on = f" on {self._dialect.same_key(self._comparison.key, 's', 'o')}" if len(relations) == 2 else ""
        columns = ", ".join(f"{sql} as {alias}" for sql, alias in self._aliases.items())
        return self._comparison.engine.fetch(f"select {columns} from {self._join.join(relations)}{on}")

    def add_all(self, names: Iterable[str], order: str = "os") -> dict[str, str]:
        """Each of these columns that some side has."""
        return {name: self.add(self.either(name, order)) for name in names if self.type_of(name)}
