"""`max_lag`: a served value that was right at some moment within the lag is not skew.

A history lists its changes, so every value within the lag is known. A query does not, so it is run at chosen moments.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from skewcheck.compare.comparer import Clean
from skewcheck.compare.comparison import Comparison
from skewcheck.compare.in_engine import batches
from skewcheck.engine.types import INTEGER
from skewcheck.join.joined import at_lags
from skewcheck.join.parts import LAG, TURN
from skewcheck.join.rows import REQUEST, ROW, Rows
from skewcheck.result.feature import LagUnsearched
from skewcheck.stats.intervals import wilson_interval

# Delays are mostly round numbers of seconds, so the moments are the multiples of one of these.
_ROUND_STEPS = [1, 2, 5, 10, 30, 60, 120, 300, 600, 1800, 3600, 7200, 21_600, 43_200, 86_400]
MOST_STEPS = 15
# A healthy stream is far inside its allowed lag, so these shares of the first step are tried too.
EARLY_SHARES = [1 / 16, 1 / 4]
# The moment at which a number passed the served value is narrowed down to this share of the lag.
RESOLUTION, MOST_HALVINGS = 1 / 8192, 12
# If the number moves less than this share of its range in so short a time, it did not jump over the served value.
SMOOTH = 1 / 500
# A run costs much the same for few rows as for none, so it takes more moments until it has this many, or the check's.
CHEAP_ROWS, FEWEST_TURNS = 25_000, 4
# Mismatches on up to this share or number of rows are searched in full, whatever the feature's limit.
SEARCHED_RATE, FEW_CELLS = 0.02, 600
# If the lag excuses under this share on so many requests, it would excuse under 5% of the others, 49 times in 50.
WORTH_A_SEARCH, TRIAL_REQUESTS = 0.02, 150
# Sums differ in their last digits from one run to the next.
RERUN_NOISE = 1e-3
_CELL = f"{ROW}, feature"


class Excused(NamedTuple):
    # A table of the `ROW`s on which the lag excuses a feature's mismatches, and how many they are.
    table: str
    rows: int
    # The feature's outcome, if that leaves none.
    clean: Clean | None
    unsearched: LagUnsearched | None


class _Found(NamedTuple):
    # A table of the cells that were right within the lag.
    cells: str
    # By the feature's number.
    unsearched: dict[int, LagUnsearched]


def find_excused(comparison: Comparison, names: Sequence[str]) -> dict[str, Excused]:
    """Returns what the lag excuses of each of these features that is allowed one."""
    allowed = {name: lag.total_seconds() for name in names if (lag := comparison.rules.for_column(name).max_lag)}
    engine, found = comparison.engine, dict[str, Excused]()
    for seconds in sorted(set(allowed.values())):
        cells = _Cells(comparison, [name for name in allowed if allowed[name] == seconds])
        wrong = cells.wrong()
        right, unsearched = _excused_cells(cells, wrong, seconds) if engine.count(wrong) else _Found(wrong, {})
        counts = zip(cells.names, cells.count(wrong), cells.count(right), cells.count_missing(), strict=True)
        for number, (name, mismatches, excused, missing) in enumerate(counts):
            table = engine.view(f"select {ROW} from {right} where feature = {number}", "excused")
            clean = Clean(missing) if excused == mismatches else None
            found[name] = Excused(table, excused, clean, unsearched.get(number))
    return found


def lags_to_try(seconds: float) -> list[float]:
    """Returns the lags at which a query is run for every row, in ascending order."""
    step = next((step for step in _ROUND_STEPS if seconds <= step * MOST_STEPS), seconds / MOST_STEPS)
    multiples = [step * share for share in (*EARLY_SHARES, *range(1, MOST_STEPS))]
    return [*(lag for lag in multiples if lag < seconds), seconds]


@dataclass(frozen=True)
class _Cells:
    """Writes SQL for cells: a `ROW`, its `REQUEST`, and the number of a `feature`.

    A look at a cell has a `lag` in microseconds and a `gap`: offline less serving, zero where they match, and null
    where one has no value.
    """

    comparison: Comparison
    names: Sequence[str]

    def wrong(self) -> str:
        """Returns a table of the cells that mismatch, each with its `gap`."""
        comparison, engine, tables = self.comparison, self.comparison.engine, []
        for batch in batches(comparison, self.names):
            any_wrong = " or ".join(f"not {comparison.same(name)}" for name in batch)
            numbers = engine.dialect.make_list(str(self.names.index(name)) for name in batch)
            cells = engine.dialect.unnest({"feature": numbers, "gap": self._gaps(batch, comparison.offline.unique)})
            for pairs in comparison.pairs_in_parts([ROW, REQUEST], batch):
                now = f"select s.{ROW}, s.{REQUEST}, {cells} from {pairs} where {any_wrong}"
                tables.append(engine.store(f"select * from ({now}) t where gap is distinct from 0", "wrong"))
        return engine.view(" union all ".join(f"select * from {table}" for table in tables), "wrong")

    def count(self, cells: str) -> list[int]:
        """Returns how many of the cells each feature has."""
        found = self.comparison.engine.fetch(f"select feature, count(*) as n from {cells} group by feature")
        counts = dict(found.iter_rows())
        return [counts.get(number, 0) for number in range(len(self.names))]

    def count_missing(self) -> list[int]:
        """Returns on how many matched rows offline has no value, for each feature."""
        comparison, rows = self.comparison, self.comparison.offline.matched
        counts = (f"count(case when {comparison.missing('o', name)} then 1 end)" for name in self.names)
        spelt = ", ".join(f"{count} as n{number}" for number, count in enumerate(counts))
        found = comparison.engine.row(f"select {spelt} from {rows.select(rows.with_unparsed(self.names))} o")
        return list(found.values())

    def looks(self, cells: str, pairs: str, offline: Rows, lag: str) -> str:
        """Returns a query for the looks that these pairs of rows give at these cells."""
        rows = f"select s.{ROW}, cast({lag} as bigint) as lag, {self._gaps(self.names, offline)} as gaps from {pairs}"
        gap = offline.dialect.item("gaps", "feature")
        return f"select {_CELL}, {REQUEST}, lag, {gap} as gap from ({rows}) t join {cells} c using ({ROW})"

    def look_back(self, cells: str, turns: Rows) -> str:
        """Returns a table of the looks at these cells in those turns."""
        looks = self.looks(cells, *self.comparison.pairs_earlier(turns, self.names), f"s.{LAG}")
        return self.comparison.engine.store(looks, "looks")

    def _gaps(self, names: Sequence[str], offline: Rows) -> str:
        dialect, gaps = offline.dialect, []
        for name in names:
            column = dialect.quote(name)
            gap = f"cast(o.{column} as double) - cast(s.{column} as double)"
            if not offline.types[name].ordered:
                # It has no size, but its hash shows when it changes.
                gap = f"cast({dialect.hash(offline.hashable(name, f'o.{column}'))} as double)"
            gaps.append(f"case when {self.comparison.same(name, offline)} then 0 else nullif({gap}, 0) end")
        return dialect.make_list(gaps)

    @property
    def is_number(self) -> str:
        types = self.comparison.offline.unique.types
        return f"feature in ({', '.join(str(n) for n, name in enumerate(self.names) if types[name].ordered) or -1})"


def _excused_cells(cells: _Cells, wrong: str, seconds: float) -> _Found:
    """Returns the mismatches that were right within the lag."""
    comparison, engine, names = cells.comparison, cells.comparison.engine, cells.names
    assert comparison.recompute
    serving = comparison.kept_for_looking_back(comparison.serving.matched, wrong, names)
    if comparison.recompute.lists_versions:
        looks = cells.looks(wrong, *comparison.pairs_within(serving, names, seconds), "1")
        return _Found(engine.store(f"select distinct {_CELL} from ({looks}) t where gap = 0", "excused"), {})
    right, unsearched = _search_by_trial(cells, wrong, serving, seconds)
    if not engine.count(right):
        return _Found(right, unsearched)
    # A value that is another with no lag depends on which other requests are present, so its looks say nothing.
    rerun = cells.look_back(right, at_lags(comparison.kept_for_looking_back(serving, right, names), [0]))
    is_other = f"l.gap = 0 or ({cells.is_number} and abs(l.gap - w.gap) > {RERUN_NOISE} * abs(w.gap))"
    unsteady = f"select {_CELL} from {rerun} l join {wrong} w using ({_CELL}) where {is_other}"
    return _Found(engine.store(f"select {_CELL} from {right} except {unsteady}", "excused"), unsearched)


def _search_by_trial(cells: _Cells, wrong: str, serving: Rows, seconds: float) -> _Found:
    """Returns the cells that matched at some moment, and how many were not searched.

    A bug can make most rows wrong, and each would be run dozens of times for nothing. So mismatches that alone put a
    feature far over its limit are searched on some requests first, and on the others only if enough are excused.
    """
    comparison, engine = cells.comparison, cells.comparison.engine
    rates = (max(2 * comparison.rules.for_column(name).max_mismatch_rate, SEARCHED_RATE) for name in cells.names)
    few = [max(int(rate * comparison.matched_rows), FEW_CELLS) for rate in rates]
    if all(count <= most for count, most in zip(cells.count(wrong), few, strict=True)):
        return _Found(_Search(cells, wrong, serving, seconds).run(), {})
    ends = cells.look_back(wrong, at_lags(serving, [seconds]))
    at_the_end = f"(select {_CELL}, {REQUEST} from {ends} where gap = 0)"
    # A served value outside the range between offline's at the two ends is seldom excused, so those are tried apart.
    is_outside = f"w.gap is not distinct from e.gap or ({cells.is_number} and sign(w.gap) = sign(e.gap))"
    kinds = (
        f"select w.*, coalesce({is_outside}, false) as outside from {wrong} w left join {ends} e using ({_CELL}) "
        "where e.gap is distinct from 0"
    )
    place = f"dense_rank() over (partition by feature, outside order by {REQUEST})"
    most = engine.dialect.item(engine.dialect.make_list(map(str, few)), "feature")
    on_trial = f"{place} <= {TRIAL_REQUESTS} or count(*) over (partition by feature, outside) <= {most}"
    left = engine.store(f"select *, {on_trial} as on_trial from ({kinds}) t", "wrong")
    first = _Search(cells, f"(select * from {left} where on_trial)", serving, seconds).run()
    trials = engine.store(
        "select feature, outside, count(found) / count(case when on_trial then 1 end) as share, "
        f"count(case when not on_trial then 1 end) as untried from {left} t "
        f"left join (select *, 1 as found from {first}) f using ({_CELL}) group by feature, outside",
        "trials",
    )
    promising = f"(select * from {trials} where share >= {WORTH_A_SEARCH})"
    rest = f"(select * from {left} t semi join {promising} p using (feature, outside) where not on_trial)"
    found = [at_the_end, first, *([_Search(cells, rest, serving, seconds).run()] if engine.count(rest) else [])]
    right = engine.store(" union all ".join(f"select {_CELL}, {REQUEST} from {table} t" for table in found), "excused")
    given_up = f"select feature, share, untried from {trials} where share < {WORTH_A_SEARCH} and untried > 0"
    unsearched: dict[int, LagUnsearched] = {}
    for feature, share, untried in engine.fetch(given_up).iter_rows():
        own = unsearched.setdefault(feature, LagUnsearched(mismatches=0, excusable=0))
        own.mismatches += untried
        own.excusable += math.ceil(untried * wilson_interval(share, TRIAL_REQUESTS)[1])
    return _Found(right, unsearched)


class _Search:
    """Runs the query at earlier moments, until each of some cells has matched or the moments are used up."""

    def __init__(self, cells: _Cells, wrong: str, serving: Rows, seconds: float) -> None:
        self._cells, self._comparison, self._engine = cells, cells.comparison, cells.comparison.engine
        self._seconds, self._finest, self._serving = seconds, max(1, round(seconds * 1e6 * RESOLUTION)), serving
        self._keep_open(f"select * from {wrong} t")
        self._looks = [f"(select {_CELL}, {REQUEST}, cast(0 as bigint) as lag, gap from {self._open})"]

    def run(self) -> str:
        """Returns a table of the cells that were right within the lag."""
        lags = lags_to_try(self._seconds)
        while lags and self._rows:
            turns = max(FEWEST_TURNS, self._cheap_turns)
            self._look_back(at_lags(self._serving, lags[:turns]))
            del lags[:turns]
        changes = "min(gap) < max(gap) or count(gap) between 1 and count(*) - 1"
        changing = f"(select {_CELL} from {self._all_looks} t group by {_CELL} having {changes})"
        self._keep_open(f"select * from {self._open} semi join {changing} c using ({_CELL})")
        self._look_between()
        smooth = f"width <= {self._finest} and abs(gap - next_gap) <= {SMOOTH} * spread"
        return self._engine.store(
            f"select {_CELL}, {REQUEST} from {self._all_looks} t where gap = 0 "
            f"union select {_CELL}, {REQUEST} from {self._steps} t where passed and {smooth}",
            "excused",
        )

    def _look_between(self) -> None:
        """Looks between the moments tried: where a number passed the served value, and where any value changed."""
        dialect, left = self._engine.dialect, MOST_HALVINGS
        while left > 0 and self._rows:
            halvings = max(n for n in (1, 2, 3) if n == 1 or (n + 1) * (2**n - 1) <= self._cheap_turns)
            steps = (
                f"select {ROW}, {REQUEST}, lag, width, max(passed) as passed from {self._steps} t "
                f"where gap is distinct from next_gap and width > {self._finest} group by {ROW}, {REQUEST}, lag, width"
            )
            # A passing is followed to its end. Short delays are the likeliest, so changes are taken by relative width.
            ranked = (
                f"select *, row_number() over (partition by {ROW} order by passed desc, width, lag) as by_passing, "
                f"row_number() over (partition by {ROW} order by lag / width, lag) as by_change from ({steps}) t"
            )
            chosen = (
                f"select *, {dialect.unnest({'part': dialect.places(str(2**halvings))})} "
                f"from ({ranked}) t where (passed and by_passing = 1) or by_change <= {halvings}"
            )
            moments = self._engine.store(
                f"select {ROW}, {REQUEST}, cast(floor(lag + width * part / {2**halvings}) as bigint) as {LAG}, "
                f"row_number() over (partition by {ROW} order by lag, part) as {TURN} from ({chosen}) t where part > 0",
                "moments",
            )
            if not self._engine.count(moments):
                return
            # A request is whole in each turn that a row of it has. A row with no moment of its own goes with another.
            shared = f"select {REQUEST}, {TURN}, min({LAG}) as {LAG} from {moments} group by {REQUEST}, {TURN}"
            turns = self._serving.adding(
                {TURN: (f"cast(u.{TURN} as bigint)", INTEGER), LAG: (f"coalesce(m.{LAG}, u.{LAG})", INTEGER)},
                [ROW, REQUEST],
                f"join ({shared}) u on t.{REQUEST} = u.{REQUEST} "
                f"left join {moments} m on t.{ROW} = m.{ROW} and u.{TURN} = m.{TURN}",
            )
            self._look_back(turns)
            left -= halvings

    def _look_back(self, turns: Rows) -> None:
        self._looks.append(self._cells.look_back(self._open, turns))
        matched = f"(select * from {self._looks[-1]} where gap = 0)"
        self._keep_open(f"select * from {self._open} anti join {matched} m using ({_CELL})")

    def _keep_open(self, cells: str) -> None:
        """Sets the cells that are still looked at, and their requests."""
        self._open: str = self._engine.store(cells, "unexplained")
        self._serving = self._comparison.kept_for_looking_back(self._serving, self._open, self._cells.names)
        self._rows = self._engine.count(self._serving.select([ROW]))

    @property
    def _cheap_turns(self) -> int:
        """How many turns of the open requests cost little more than one."""
        recompute = self._comparison.recompute
        return max(CHEAP_ROWS, self._comparison.matched_rows) // self._rows if recompute and recompute.stacks else 1

    @property
    def _steps(self) -> str:
        """Each look at an open cell, with the `width` to its next one, and whether a number `passed` serving's."""
        cell, onward = f"over (partition by {_CELL})", f"over (partition by {_CELL} order by lag)"
        steps = (
            f"select *, lead(lag) {onward} - lag as width, lead(gap) {onward} as next_gap, "
            f"max(gap) {cell} - min(gap) {cell} as spread from {self._all_looks} t "
            f"semi join {self._open} u using ({_CELL})"
        )
        passed = f"coalesce({self._cells.is_number} and sign(gap) * sign(next_gap) < 0, false)"
        return f"(select *, {passed} as passed from ({steps}) t)"

    @property
    def _all_looks(self) -> str:
        return f"({' union all '.join(f'select * from {look} l' for look in self._looks)})"
