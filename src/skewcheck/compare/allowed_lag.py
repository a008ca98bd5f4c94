"""`max_lag`: a served value that was right at some moment within the lag is not skew.

A history lists its changes, so every value within the lag is known. A query does not, so it is run at chosen moments.
"""

from collections.abc import Sequence
from functools import partial

from skewcheck.compare.comparison import Comparison
from skewcheck.engine.types import INTEGER, TIME
from skewcheck.join.rows import OWN, REQUEST, ROW, Rows

# Delays are mostly round numbers of seconds, so the moments are the multiples of one of these.
_ROUND_STEPS = [1, 2, 5, 10, 30, 60, 120, 300, 600, 1800, 3600, 7200, 21_600, 43_200, 86_400]
MOST_STEPS = 15
# A healthy stream is far inside its allowed lag, so these shares of the first step are tried too.
EARLY_SHARES = [1 / 16, 1 / 4]
# The moment at which a number passed the served value is narrowed down to this share of the lag.
RESOLUTION, MOST_BISECTIONS = 1 / 8192, 12
# If the number moves less than this share of its range in so short a time, it did not jump over the served value.
SMOOTH = 1 / 500
_LAG = f"{OWN}lag"


def find_excused(comparison: Comparison, names: Sequence[str]) -> dict[str, str]:
    """Returns, for each feature that has mismatches, a table of the `ROW`s on which its lag excuses them."""
    allowed = {name: lag.total_seconds() for name in names if (lag := comparison.rules.for_column(name).max_lag)}
    excused: dict[str, str] = {}
    for seconds in sorted(set(allowed.values())):
        excused |= _Search(comparison, [name for name in allowed if allowed[name] == seconds], seconds).run()
    return excused


def lags_to_try(seconds: float) -> list[float]:
    """Returns the lags at which a query is run for every row, in ascending order."""
    step = next((step for step in _ROUND_STEPS if seconds <= step * MOST_STEPS), seconds / MOST_STEPS)
    multiples = [step * share for share in (*EARLY_SHARES, *range(1, MOST_STEPS))]
    return [*(lag for lag in multiples if lag < seconds), seconds]


class _Search:
    """A look is a table of `ROW` and `lag` (in microseconds), with `same_i` and offline less serving as `gap_i`."""

    def __init__(self, comparison: Comparison, names: list[str], seconds: float) -> None:
        self._comparison, self._engine, self._names, self._seconds = comparison, comparison.engine, names, seconds
        self._numbers = range(len(names))
        self._looks: list[str] = []

    def run(self) -> dict[str, str]:
        comparison, engine = self._comparison, self._engine
        any_wrong = " or ".join(f"not {comparison.same(name)}" for name in self._names)
        pairs = f"{comparison.pairs([ROW, *self._names])} where {any_wrong}"
        now = self._look(pairs, comparison.offline.unique, "0")
        if not engine.count(now):
            return {}
        self._looks.append(now)
        serving = self._requests_of(comparison.serving.matched, now)
        if comparison.versions_within:
            offline = comparison.versions_within(serving, self._seconds)
            self._looks.append(self._look(comparison.pairs_with(serving, offline, [ROW, *self._names]), offline, "1"))
        elif comparison.recompute:
            self._bisect(self._step_back(serving))
        return {name: engine.store(self._excused(number), "excused") for number, name in enumerate(self._names)}

    def _step_back(self, serving: Rows) -> Rows:
        """Look at the same lags for all rows, the shortest first. Returns the requests that are still unexplained."""
        lags = lags_to_try(self._seconds)
        while lags and self._engine.count(serving.select([ROW])):
            batch, lags = lags[:4], lags[4:]
            self._looks += self._comparison.at_each_lag(serving, partial(self._look_back, serving), batch)
            serving = self._requests_of(serving, self._unexplained())
        return serving

    def _look_back(self, serving: Rows, seconds: float) -> str:
        pairs, offline = self._comparison.pairs_at_lag(serving, [ROW, *self._names], seconds)
        return self._look(pairs, offline, str(round(seconds * 1e6)))

    def _bisect(self, serving: Rows) -> None:
        """Look between the moments tried: by turns where a number passed the served value, and where any changed."""
        passed = " or ".join(f"(ever_{i} = 0 and {self._crosses(i)})" for i in self._numbers)
        changed = " or ".join(f"(ever_{i} = 0 and gap_{i} is distinct from next_{i})" for i in self._numbers)
        # A passing is followed to its end. Short delays are the likeliest, so changes are taken by relative width.
        searches = [(passed, "width"), (changed, "lag / width")] if self._engine.count(serving.select([ROW])) else []
        for _ in range(MOST_BISECTIONS):
            searches = [search for search in searches if self._look_between(serving, *search)]

    def _look_between(self, serving: Rows, condition: str, order: str) -> bool:
        """Look at the middle of each row's first step that meets the condition. Returns whether any row has one."""
        engine, time = self._engine, str(self._comparison.rules.time)
        steps = (
            f"select *, row_number() over (partition by {ROW} order by {order}, lag) as turn from {self._steps()} t "
            f"where ({condition}) and width > {self._finest}"
        )
        middles = engine.store(
            f"select {ROW}, cast(lag + width / 2 as bigint) as lag from ({steps}) t where turn = 1", "middles"
        )
        if not engine.count(middles):
            return False
        # The query takes one time for each row, so each row is moved back by its own lag.
        own_lag = "coalesce(m.lag, 0)"
        moved = self._requests_of(serving, middles).adding(
            {time: (f"t.{engine.dialect.quote(time)} - {own_lag}", TIME), _LAG: (own_lag, INTEGER)},
            [ROW, time],
            f"left join {middles} m on t.{ROW} = m.{ROW}",
        )
        pairs, offline = self._comparison.pairs_at_lag(moved, [ROW, _LAG, *self._names], 0)
        self._looks.append(self._look(f"{pairs} where s.{_LAG} > 0", offline, f"s.{_LAG}"))
        return True

    def _crosses(self, number: int) -> str:
        """Returns SQL over `_steps` for whether a number passes the served value within the step."""
        is_ordered = self._comparison.offline.unique.types[self._names[number]].ordered
        return f"sign(gap_{number}) * sign(next_{number}) < 0" if is_ordered else "false"

    def _excused(self, number: int) -> str:
        smooth = f"width <= {self._finest} and abs(gap_{number} - next_{number}) <= {SMOOTH} * range_{number}"
        was_right = f"ever_{number} = 1"
        if self._comparison.versions_within:
            steps = f"(select *, same_{number} as ever_{number} from {self._all_looks} t)"
        else:
            steps, was_right = self._steps(), f"{was_right} or ({self._crosses(number)} and {smooth})"
        return (
            f"select {ROW} from {self._looks[0]} where same_{number} = 0 intersect "
            f"select {ROW} from {steps} t where {was_right}"
        )

    def _look(self, pairs: str, offline: Rows, lag: str) -> str:
        columns = [f"s.{ROW}", f"cast({lag} as bigint) as lag"]
        for number, name in enumerate(self._names):
            column = offline.dialect.quote(name)
            gap = f"cast(o.{column} as double) - cast(s.{column} as double)"
            if not offline.types[name].ordered:
                # It has no size, but its hash shows when it changes.
                gap = offline.dialect.hash(offline.hashable(name, f"o.{column}"))
            columns.append(f"cast({self._comparison.same(name, offline)} as int) as same_{number}")
            columns.append(f"cast({gap} as double) as gap_{number}")
        return self._engine.store(f"select {', '.join(columns)} from {pairs}", "look")

    def _steps(self) -> str:
        """Returns each look with the `width` and gap to the row's next one, and with figures over all of its looks."""
        row, onward = f"over (partition by {ROW})", f"over (partition by {ROW} order by lag)"
        columns = [f"lead(lag) {onward} - lag as width"]
        for i in self._numbers:
            columns.append(f"lead(gap_{i}) {onward} as next_{i}, max(same_{i}) {row} as ever_{i}")
            columns.append(f"max(gap_{i}) {row} - min(gap_{i}) {row} as range_{i}")
        return f"(select *, {', '.join(columns)} from {self._all_looks} t)"

    def _unexplained(self) -> str:
        never = " or ".join(f"max(same_{number}) = 0" for number in self._numbers)
        return f"(select {ROW} from {self._all_looks} t group by {ROW} having min(lag) = 0 and ({never}))"

    def _requests_of(self, serving: Rows, rows: str) -> Rows:
        """Returns the whole requests of these `ROW`s, since the user's SQL may compare a request's rows."""
        requests = serving.having_key_in(rows, [ROW]).select([REQUEST])
        return serving.having_key_in(requests, [REQUEST]).kept_in(self._engine, "lagging")

    @property
    def _all_looks(self) -> str:
        return f"({' union all '.join(f'select * from {look}' for look in self._looks)})"

    @property
    def _finest(self) -> int:
        return max(1, round(self._seconds * 1e6 * RESOLUTION))
