"""The lag sweep: recomputing offline at other moments, to find the one that serving agrees with."""

import itertools
from collections.abc import Mapping, Sequence
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np
import polars as pl

from skewcheck.compare.comparison import Comparison
from skewcheck.compare.sample import as_numbers
from skewcheck.diagnose.context import DAY, HOUR, MINUTE
from skewcheck.engine.dialect import Dialect, double
from skewcheck.engine.types import DataType
from skewcheck.join.joined import at_lags
from skewcheck.join.parts import TURN
from skewcheck.join.rows import REQUEST, ROW
from skewcheck.result.diagnosis import LagPoint

BEHIND = [2, 10, MINUTE, 5 * MINUTE, 20 * MINUTE, HOUR, 3 * HOUR, 8 * HOUR, DAY, 3 * DAY, 7 * DAY]
# Serving ahead of offline: offline is then the stale side.
AHEAD = [-10, -5 * MINUTE, -HOUR, -8 * HOUR, -DAY, -7 * DAY]
# What round lengths of time are multiples of.
TIME_STEPS = [DAY, 6 * HOUR, HOUR, 15 * MINUTE, 5 * MINUTE, MINUTE, 15, 5, 1]
WRONG_ROWS, CONTROL_ROWS, MOST_ROWS = 300, 1000, 6000
FINE_ROUNDS, MOST_RECOMPUTATIONS = 6, 80
FEWEST_ROWS = 5
# The share of a feature's mismatches that its source's lag must explain, to be named in place of another cause.
NEARLY_ALL = 0.9


class Lag(NamedTuple):
    # None where no lag fits.
    seconds: float | None
    # For each of the evidence's `wrong` rows: whether it was swept, and whether the lag accounts for it.
    tried: np.ndarray
    explained: np.ndarray
    # Over the swept mismatches.
    curve: list[LagPoint]
    # Whether rows are behind by different amounts, up to about `seconds`, as after a periodic refresh.
    varies: bool = False
    # Whether all traffic is behind.
    everywhere: bool = False
    # The rows of the sample on which the lag would show.
    exposed: np.ndarray | None = None
    # Whether it is the lag of another feature from the same source, and explains this one's mismatches too.
    is_shared: bool = False


def stand_in(dialect: Dialect, value: str, type_: DataType) -> str:
    """Returns SQL for a value as a double: a number itself, a time in seconds, or a hash of anything else."""
    if type_.ordered or type_.kind == "boolean":
        return f"cast({value} as double) / {double(1e6 if type_.kind == 'time' else 1)}"
    digest = dialect.hash(dialect.nested_hash(value, type_) if type_.nested else value)
    return f"case when {value} is not null then cast({digest} as double) end"


class _Look(NamedTuple):
    """One feature at one lag, for each swept row."""

    same: np.ndarray
    # The offline value's `stand_in`.
    value: np.ndarray


def sweep_lag(comparison: Comparison, names: Sequence[str]) -> dict[str, Lag]:
    names = [name for name in names if len(comparison.evidence[name].wrong) >= FEWEST_ROWS]
    if not names:
        return {}
    # The sample is in order of request, so its first rows are a fair few requests.
    each = max(FEWEST_ROWS, min(WRONG_ROWS, MOST_ROWS // len(names)))
    control = _whole_requests(comparison, [np.arange(min(CONTROL_ROWS, comparison.sample.uniform))])
    wrong = [comparison.evidence[name].wrong for name in names]
    swept = _whole_requests(comparison, [*(rows[:each] for rows in wrong), *(rows[control[rows]] for rows in wrong)])
    sweep = _Sweep(comparison, names, swept)
    sweep.look([0, *BEHIND, *AHEAD])
    for _ in range(FINE_ROUNDS):
        sweep.look(sorted({lag for name in names for lag in sweep.finer_lags(name)}))
    lags, sources = {name: sweep.fit(name) for name in names}, comparison.sources
    for name, other in itertools.permutations([name for name in names if sources.get(name)], 2):
        if sources[name] == sources[other] and not lags[name].is_shared:
            lags[name] = sweep.shared(name, lags[name], lags[other])
    # A lag shows only where values move, which can look like a slice or an onset, and can hide a true one.
    if fitted := {name: lag.seconds for name, lag in lags.items() if lag.seconds is not None}:
        everything = np.ones(len(swept), bool)
        looks = sweep.look_back(list(fitted), everything, sorted(set(fitted.values())))
        for name, seconds in fitted.items():
            exposed = ~looks[seconds][name].same
            exposed[comparison.evidence[name].wrong] = True
            lags[name] = lags[name]._replace(exposed=exposed)
    return lags


def _whole_requests(comparison: Comparison, rows: Sequence[np.ndarray]) -> np.ndarray:
    """Marks the sample's rows in the same requests, since the user's SQL may compare a request's rows."""
    requests = comparison.sample.serving[REQUEST]
    return requests.is_in(requests.gather(np.concatenate(rows)).implode()).to_numpy()


class _Sweep:
    def __init__(self, comparison: Comparison, names: Sequence[str], swept: np.ndarray) -> None:
        self._comparison, self._names, self._swept = comparison, names, swept
        sample, rows = comparison.sample, np.flatnonzero(swept)
        requests = comparison.engine.register(sample.serving.select(REQUEST).unique(), "sampled")
        self._serving = comparison.kept_for_looking_back(comparison.serving.matched, requests, names)
        self._looks: dict[float, Mapping[str, _Look]] = {}
        self._wrong = {name: np.isin(rows, comparison.evidence[name].wrong) for name in names}
        ordered = (name for name in names if comparison.offline.unique.types[name].ordered)
        self._served = {name: as_numbers(sample.serving[name].gather(rows)) for name in ordered}

    def look(self, lags: Sequence[float]) -> None:
        if new := [lag for lag in lags if lag not in self._looks][: MOST_RECOMPUTATIONS - len(self._looks)]:
            self._looks |= self.look_back(self._names, self._swept, new)

    def look_back(
        self, names: Sequence[str], chosen: np.ndarray, lags: Sequence[float]
    ) -> dict[float, dict[str, _Look]]:
        """Returns each feature at each lag, on the `chosen` rows of the sample."""
        comparison, rows = self._comparison, self._comparison.sample.serving.select(ROW).filter(chosen)
        serving = self._serving.having_key_in(comparison.engine.register(rows, "chosen"), [ROW])
        pairs, offline = comparison.pairs_earlier(at_lags(serving, lags), names)
        columns = [f"s.{ROW}", f"s.{TURN}"]
        for index, name in enumerate(names):
            value = stand_in(offline.dialect, f"o.{offline.dialect.quote(name)}", offline.types[name])
            columns += [f"{comparison.same(name, offline)} as same_{index}", f"{value} as value_{index}"]
        found = comparison.engine.fetch(f"select {', '.join(columns)} from {pairs}")
        asked = pl.DataFrame({TURN: range(len(lags))}).join(rows, how="cross", maintain_order="left_right")
        # A key that came back twice says nothing.
        found = asked.join(found.unique([ROW, TURN], keep="none"), on=[ROW, TURN], how="left", maintain_order="left")
        return {
            lag: {
                name: _Look(turn[f"same_{index}"].fill_null(False).to_numpy(), turn[f"value_{index}"].to_numpy())
                for index, name in enumerate(names)
            }
            for lag, turn in zip(lags, found.iter_slices(rows.height), strict=True)
        }

    def finer_lags(self, name: str) -> list[float]:
        """Round lags on both sides of the one with the least error. The match rate is too narrow a peak to follow."""
        lags = sorted(self._looks)
        best = min(lags, key=lambda lag: (self._error(name, lag), abs(lag)))
        improves = self._error(name, best) < 0.9 * self._error(name, 0)
        if not improves or max(self._match_rate(name, lag) for lag in lags) == 1:
            return []
        place = lags.index(best)
        low, high = lags[max(place - 1, 0)], lags[min(place + 1, len(lags) - 1)]
        if high - low < abs(best) / 100:
            return []
        for step in TIME_STEPS:
            between = [float(lag) for lag in range(int(low // step + 1) * step, int(high), step) if lag != best]
            if len(between) >= 2:
                return [between[int((part + 0.5) * len(between) / 4)] for part in range(4)]
        return between

    def fit(self, name: str) -> Lag:
        wrong, lags, best = self._wrong[name], sorted(self._looks), self._best(name)
        explained, seconds, varies, everywhere = self._looks[best][name].same, None, False, False
        shown = self._shown_where_changed.get(name)
        if shown is not None and self._is_steady(name, best, shown):
            seconds, everywhere = best, len(shown) >= 4 * FEWEST_ROWS and shown.mean() >= 0.98
        elif found := self._varying(name):
            (seconds, explained), varies = found, True
        tried = self._swept[self._comparison.evidence[name].wrong]
        accounted = np.zeros(len(tried), bool)
        accounted[tried] = explained[wrong] & (seconds is not None)
        curve = [
            LagPoint(lag_seconds=lag, match_rate=self._match_rate(name, lag), mean_error=self._mean_error(name, lag))
            for lag in lags
        ]
        return Lag(seconds, tried, accounted, curve, varies, bool(everywhere))

    def shared(self, name: str, own: Lag, other: Lag) -> Lag:
        """Returns the feature's lag, marked as shared if another feature's explains nearly all of its mismatches."""
        if other.seconds is None:
            return own
        longest = min(longer for longer in BEHIND if longer > other.seconds) if other.varies else 0
        right = self._right_within(name, longest) if other.varies else self._looks[other.seconds][name].same
        if (right := right[self._wrong[name]]).mean() < NEARLY_ALL:
            return own
        if own.seconds is not None:
            return own._replace(is_shared=True)
        explained = np.zeros(len(own.tried), bool)
        explained[own.tried] = right
        return own._replace(seconds=other.seconds, varies=other.varies, explained=explained, is_shared=True)

    def _right_within(self, name: str, lag: float) -> np.ndarray:
        looks = [look[name].same for at, look in self._looks.items() if 0 <= at / lag <= 1]
        return np.asarray(np.any(looks, axis=0))

    def _best(self, name: str) -> float:
        return max(sorted(self._looks), key=lambda at: (self._match_rate(name, at), -self._error(name, at), -abs(at)))

    @cached_property
    def _shown_where_changed(self) -> dict[str, np.ndarray]:
        """For each control row whose offline value changed during the best lag: whether serving has the earlier one.

        Only for the features whose best lag beats chance.
        """
        lags = {name: lag for name in self._names if self._beats_chance(name, lag := self._best(name))}
        if not lags:
            return {}
        rows = min(CONTROL_ROWS, self._comparison.sample.uniform)
        control = _whole_requests(self._comparison, [np.arange(rows)])
        looks, shown = self.look_back(list(lags), control, sorted({0, *lags.values()})), {}
        for name, lag in lags.items():
            now, then = looks[0][name], looks[lag][name]
            # Sums differ in their last digits from one run to the next.
            is_kept = np.isclose(then.value, now.value, rtol=1e-12, atol=0, equal_nan=True)
            shown[name] = then.same[:rows][~is_kept[:rows]]
        return shown

    def _beats_chance(self, name: str, lag: float) -> bool:
        """Small counts often equal an earlier value by chance, so a good share of matches is not enough."""
        # Chance works as well towards the future as towards the past.
        mirror = min((at for at in self._looks if at * lag < 0), key=lambda at: abs(np.log(-at / lag)), default=0)
        share, by_chance, rows = self._match_rate(name, lag), self._match_rate(name, mirror), self._wrong[name].sum()
        # Just after a request its own event adds one to a count, as an old event that has not left yet does.
        is_exact = share >= 0.99 and (1 - by_chance) * rows >= FEWEST_ROWS * max(1, (1 - share) * rows)
        return bool(share >= 0.2 and share * rows >= FEWEST_ROWS and (by_chance <= share / 2 or is_exact))

    def _is_steady(self, name: str, lag: float, shown: np.ndarray) -> bool:
        # A true lag shows wherever the offline value changed during it.
        if len(shown) >= 2 * FEWEST_ROWS and shown.mean() >= 0.8:
            return True
        # Where only some traffic is stale, the lag must explain nearly all, and be a peak.
        share = self._match_rate(name, lag)
        return share >= 0.9 and self._match_rate(name, BEHIND[-1] if lag > 0 else AHEAD[-1]) < 0.8 * share

    def _varying(self, name: str) -> tuple[float, np.ndarray] | None:
        """The shortest lag within which nearly every wrong value was right, if the future does no such thing."""
        right_within = partial(self._right_within, name)
        wrong = self._wrong[name]
        for lag in sorted(lag for lag in self._looks if 0 < lag < BEHIND[-1]):
            if (share := right_within(lag)[wrong].mean()) >= 0.85:
                ahead = max(at for at in AHEAD if at <= -lag)
                is_peak = self._match_rate(name, BEHIND[-1]) < 0.8 * share
                if wrong.sum() >= 4 * FEWEST_ROWS and is_peak and right_within(ahead)[wrong].mean() < share / 2:
                    return lag, right_within(min(longer for longer in BEHIND if longer > lag))
                break
        return None

    def _match_rate(self, name: str, lag: float) -> float:
        return float(self._looks[lag][name].same[self._wrong[name]].mean())

    def _mean_error(self, name: str, lag: float) -> float | None:
        errors = self._gaps(name, lag)[self._wrong[name]]
        return float(errors[finite].mean()) if (finite := np.isfinite(errors)).any() else None

    def _error(self, name: str, lag: float) -> float:
        """Mean absolute error, where a row with no number to subtract counts as it does with no lag."""
        gaps, usual = self._gaps(name, lag), self._mean_error(name, 0) or 1.0
        errors = np.where(self._looks[lag][name].same, 0, np.where(np.isfinite(gaps), gaps, usual))
        return float(errors[self._wrong[name]].mean())

    def _gaps(self, name: str, lag: float) -> np.ndarray:
        return np.asarray(np.abs(self._served.get(name, np.nan) - self._looks[lag][name].value))
