"""The lag sweep: recomputing offline at other moments, to find the one that serving agrees with."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import polars as pl

from skewcheck.compare.comparison import Comparison
from skewcheck.diagnose.context import DAY, HOUR, MINUTE
from skewcheck.join.rows import REQUEST, ROW, Rows
from skewcheck.result.diagnosis import LagPoint

BEHIND = [2, 10, MINUTE, 5 * MINUTE, 20 * MINUTE, HOUR, 3 * HOUR, 8 * HOUR, DAY, 3 * DAY, 7 * DAY]
# Serving ahead of offline: offline is then the stale side.
AHEAD = [-10, -5 * MINUTE, -HOUR, -8 * HOUR, -DAY, -7 * DAY]
_ROUND_STEPS = [DAY, 6 * HOUR, HOUR, 15 * MINUTE, 5 * MINUTE, MINUTE, 15, 5, 1]
WRONG_ROWS, CONTROL_ROWS, MOST_ROWS = 300, 1000, 6000
FINE_ROUNDS, MOST_RECOMPUTATIONS = 6, 80
FEWEST_ROWS = 5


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


class _Look(NamedTuple):
    """One feature at one lag, for each swept row."""

    same: np.ndarray
    error: np.ndarray
    # Stands for the offline value.
    digest: np.ndarray


def sweep_lag(comparison: Comparison, names: Sequence[str]) -> dict[str, Lag]:
    names = [name for name in names if len(comparison.evidence[name].wrong) >= FEWEST_ROWS]
    if not names:
        return {}
    # The sample is in order of request, so its first rows are a fair few requests.
    each = max(FEWEST_ROWS, min(WRONG_ROWS, MOST_ROWS // len(names)))
    control = np.arange(min(CONTROL_ROWS, comparison.sample.uniform))
    sweep = _Sweep(comparison, names, np.concatenate([control, *(comparison.evidence[n].wrong[:each] for n in names)]))
    sweep.look([0, *BEHIND, *AHEAD])
    for _ in range(FINE_ROUNDS):
        sweep.look(sorted({lag for name in names for lag in sweep.finer_lags(name)}))
    lags = {name: sweep.fit(name) for name in names}
    # A lag shows only where values move, which can look like a slice or an onset, and can hide a true one.
    if fitted := {name: lag.seconds for name, lag in lags.items() if lag.seconds is not None}:
        whole = _Sweep(comparison, list(fitted), np.arange(comparison.sample.serving.height))
        whole.look(sorted(set(fitted.values())))
        lags |= {name: lags[name]._replace(exposed=whole.exposed(name, lag)) for name, lag in fitted.items()}
    return lags


class _Sweep:
    def __init__(self, comparison: Comparison, names: Sequence[str], wanted: np.ndarray) -> None:
        self._comparison, self._names = comparison, names
        sample, engine = comparison.sample, comparison.engine
        requests = sample.serving[REQUEST].gather(wanted).unique().sort()
        self._swept = sample.serving[REQUEST].is_in(requests.implode()).to_numpy()
        self._rows = sample.serving.select(ROW).filter(self._swept)
        self._is_control = np.flatnonzero(self._swept) < min(CONTROL_ROWS, sample.uniform)
        # Whole requests, since the user's SQL may compare a request's rows with each other.
        rows = comparison.serving.matched.having_key_in(engine.register(requests.to_frame(), "swept"), [REQUEST])
        stored = engine.store(f"select * from {rows.select(rows.types)} t", "swept")
        self._serving = Rows.reading(
            engine.dialect, stored, {n: (engine.dialect.quote(n), t) for n, t in rows.types.items()}
        )
        self._looks: dict[float, dict[str, _Look]] = {}
        self._wrong = {name: np.isin(np.flatnonzero(self._swept), comparison.evidence[name].wrong) for name in names}

    def look(self, lags: Sequence[float]) -> None:
        new = [lag for lag in lags if lag not in self._looks][: MOST_RECOMPUTATIONS - len(self._looks)]
        self._looks |= zip(new, self._comparison.engine.each(self._look, new), strict=True)

    def exposed(self, name: str, lag: float) -> np.ndarray:
        """The rows that are wrong, or would be at that lag."""
        return np.asarray(self._wrong[name] | ~self._looks[lag][name].same)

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
        for step in _ROUND_STEPS:
            between = [float(lag) for lag in range(int(low // step + 1) * step, int(high), step) if lag != best]
            if len(between) >= 2:
                return [between[int((part + 0.5) * len(between) / 4)] for part in range(4)]
        return between

    def fit(self, name: str) -> Lag:
        wrong, lags = self._wrong[name], sorted(self._looks)
        best = max(lags, key=lambda lag: (self._match_rate(name, lag), -self._error(name, lag), -abs(lag)))
        explained, seconds, varies = self._looks[best][name].same, None, False
        if self._is_steady(name, best):
            seconds = best
        elif found := self._varying(name):
            (seconds, explained), varies = found, True
        tried = self._swept[self._comparison.evidence[name].wrong]
        accounted = np.zeros(len(tried), bool)
        accounted[tried] = explained[wrong] & (seconds is not None)
        curve = [
            LagPoint(lag_seconds=lag, match_rate=self._match_rate(name, lag), mean_error=self._mean_error(name, lag))
            for lag in lags
        ]
        shown = self._shown_where_changed(name, best)
        everywhere = seconds is not None and not varies and len(shown) >= 4 * FEWEST_ROWS and shown.mean() >= 0.98
        return Lag(seconds, tried, accounted, curve, varies, bool(everywhere))

    def _shown_where_changed(self, name: str, lag: float) -> np.ndarray:
        """For each control row whose offline value changed during the lag: whether serving has the earlier one."""
        now, then = self._looks[0][name], self._looks[lag][name]
        return np.asarray(then.same[(then.digest != now.digest) & self._is_control])

    def _is_steady(self, name: str, lag: float) -> bool:
        """Small counts often equal an earlier value by chance, so a good share of matches is not enough."""
        share, shown = self._match_rate(name, lag), self._shown_where_changed(name, lag)
        # Chance works as well towards the future as towards the past.
        mirror = min((at for at in self._looks if at * lag < 0), key=lambda at: abs(np.log(-at / lag)), default=0)
        by_chance, rows = self._match_rate(name, mirror), self._wrong[name].sum()
        # Just after a request its own event adds one to a count, as an old event that has not left yet does.
        is_exact = share >= 0.99 and (1 - by_chance) * rows >= FEWEST_ROWS * max(1, (1 - share) * rows)
        if share * rows < FEWEST_ROWS or (by_chance > share / 2 and not is_exact):
            return False
        # A true lag shows wherever the offline value changed during it.
        if share >= 0.2 and len(shown) >= 2 * FEWEST_ROWS and shown.mean() >= 0.8:
            return True
        # Where only some traffic is stale, the lag must explain nearly all, and be a peak.
        return share >= 0.9 and self._match_rate(name, BEHIND[-1] if lag > 0 else AHEAD[-1]) < 0.8 * share

    def _varying(self, name: str) -> tuple[float, np.ndarray] | None:
        """The shortest lag within which nearly every wrong value was right, if the future does no such thing."""

        def right_within(lag: float) -> np.ndarray:
            looks = [look[name].same for at, look in self._looks.items() if 0 <= at / lag <= 1]
            return np.asarray(np.any(looks, axis=0))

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
        errors = self._looks[lag][name].error[self._wrong[name]]
        return float(errors[finite].mean()) if (finite := np.isfinite(errors)).any() else None

    def _error(self, name: str, lag: float) -> float:
        """Mean absolute error, where a row with no number to subtract counts as it does with no lag."""
        then, usual = self._looks[lag][name], self._mean_error(name, 0) or 1.0
        errors = np.where(then.same, 0, np.where(np.isfinite(then.error), then.error, usual))
        return float(errors[self._wrong[name]].mean())

    def _look(self, lag: float) -> dict[str, _Look]:
        comparison, columns = self._comparison, [f"s.{ROW}"]
        pairs, offline = comparison.pairs_at_lag(self._serving, [ROW, *self._names], lag)
        for index, name in enumerate(self._names):
            column, type_ = offline.dialect.quote(name), offline.types[name]
            error = (
                f"abs(cast(s.{column} as double) - cast(o.{column} as double)) / {1e6 if type_.kind == 'time' else 1}"
            )
            columns.append(f"{comparison.same(name, offline)} as same_{index}")
            columns.append(f"cast({error if type_.ordered else 'null'} as double) as error_{index}")
            columns.append(f"{offline.dialect.hash(offline.hashable(name, f'o.{column}'))} as digest_{index}")
        found = comparison.engine.fetch(f"select {', '.join(columns)} from {pairs}")
        # A key that came back twice says nothing.
        found = self._rows.join(found.filter(pl.col(ROW).is_unique()), on=ROW, how="left", maintain_order="left")
        return {
            name: _Look(
                found[f"same_{index}"].fill_null(False).to_numpy(),
                found[f"error_{index}"].to_numpy(),
                found[f"digest_{index}"].fill_null(0).to_numpy(),
            )
            for index, name in enumerate(self._names)
        }
