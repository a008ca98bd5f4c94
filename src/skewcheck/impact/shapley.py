"""Shapley values, and the model's scores on every mix of offline and serving features that they need.

A game's worth is an array, so that resamples and several metrics share one walk over the subsets.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import polars as pl

from skewcheck.impact.arrays import Flags, Floats, Ints, any_of, offsets, put, unroll

MOST_EXACT_PLAYERS = 8
_FEWEST_ORDERS = 8
_CELLS_AT_ONCE = 4_000_000

# The worth of a subset of the players, given as a bit each.
Game = Callable[[int], Floats]
# What one player swaps: for each of its columns, the rows.
Cells = Mapping[str, Flags]


@dataclass(frozen=True)
class Shares:
    """Arrays have a row per player, each shaped like the game's worth."""

    values: Floats
    """They sum to the worth of all players less that of none, sampled or not."""
    removal: Floats
    """What taking that player alone out of the full set does to the worth."""
    error: Floats | None
    """The standard error of sampled `values`."""

    def part(self, index: int) -> "Shares":
        """The shares of `worth[index]`."""
        return Shares(
            self.values[:, index], self.removal[:, index], None if self.error is None else self.error[:, index]
        )

    def less(self, other: "Shares") -> "Shares":
        """The shares of the difference between two games of the same players."""
        error = None if self.error is None or other.error is None else np.hypot(self.error, other.error)
        return Shares(self.values - other.values, self.removal - other.removal, error)


def orders_for(players: int, max_subsets: int) -> int:
    return max(_FEWEST_ORDERS, max_subsets // (2 * players) * 2)


def shapley(game: Game, players: int, max_subsets: int) -> Shares:
    """Subsets are asked for in an order in which each differs from the last by a player or two."""
    return _exact(game, players) if players <= MOST_EXACT_PLAYERS else _sampled(game, players, max_subsets)


def _exact(game: Game, players: int) -> Shares:
    everyone = (1 << players) - 1
    worth = {subset: game(subset) for subset in (step ^ (step >> 1) for step in range(everyone + 1))}
    values = np.zeros((players, *worth[0].shape))
    removal = values.copy()
    for player in range(players):
        bit = 1 << player
        removal[player] = worth[everyone ^ bit] - worth[everyone]
        for subset in worth:
            if not subset & bit:
                weight = 1 / (players * math.comb(players - 1, subset.bit_count()))
                values[player] += weight * (worth[subset | bit] - worth[subset])
    return Shares(values, removal, None)


def _sampled(game: Game, players: int, max_subsets: int) -> Shares:
    """Random orders, each with its reverse: a pair is exact for the interplay of any two players."""
    everyone = (1 << players) - 1
    empty, full = game(0), game(everyone)
    removal = np.array([game(everyone ^ (1 << player)) - full for player in range(players)])
    pairs, random = orders_for(players, max_subsets) // 2, np.random.default_rng(0)
    total, squares = np.zeros_like(removal), np.zeros_like(removal)
    for _ in range(pairs):
        order, margins = random.permutation(players).tolist(), np.zeros_like(removal)
        # Taking the players out in the order they came in is the reverse order, walked backwards.
        for subset, before, last, sign in ((0, empty, full, 1), (everyone, full, empty, -1)):
            for player in order:
                subset ^= 1 << player
                after = last if player == order[-1] else game(subset)
                margins[player] += sign * (after - before) / 2
                before = after
        total += margins
        squares += margins**2
    values = total / pairs
    return Shares(values, removal, np.sqrt(np.maximum(squares / pairs - values**2, 0) / (pairs - 1)))


def players_per_row(players: Sequence[Cells], rows: int) -> Ints:
    counts = np.zeros(rows, dtype=np.int64)
    for cells in players:
        counts += any_of(cells.values(), rows)
    return counts


def scorings_per_row(players: Sequence[Cells], rows: int, max_subsets: int) -> Ints:
    counts = players_per_row(players, rows)
    walked = counts * (orders_for(max(len(players), 1), max_subsets) + 2)
    return np.where(counts <= MOST_EXACT_PLAYERS, 1 << np.minimum(counts, MOST_EXACT_PLAYERS), walked)


class Swaps:
    """Scores each distinct input once: a row with m players has 2^m of them, however many players there are in all.

    Both frames hold the same rows, and differ only in the players' cells. A row with over `most_tabled` players is
    scored when it is asked for, since few of its inputs ever are.
    """

    def __init__(
        self,
        score: Callable[[pl.DataFrame], Floats],
        offline: pl.DataFrame,
        serving: pl.DataFrame,
        offline_scores: Floats,
        serving_scores: Floats,
        players: Sequence[Cells],
        most_tabled: int = MOST_EXACT_PLAYERS,
    ) -> None:
        self._score, self._offline, self._serving, self._players = score, offline, serving, players
        self._differs = [any_of(cells.values(), len(offline)) for cells in players]
        self._ends = {0: offline_scores, (1 << len(players)) - 1: serving_scores}
        self._untabled = players_per_row(players, len(offline)) > most_tabled

        # Each row numbers its own players, so its inputs are the slots 0 to 2^m - 1 of its table.
        self._bits: list[tuple[Ints, Ints]] = []
        seen = np.zeros(len(offline), dtype=np.int64)
        for differs in self._differs:
            rows = np.flatnonzero(differs & ~self._untabled)
            self._bits.append((rows, 1 << seen[rows]))
            seen[rows] += 1
        sizes = 1 << seen
        self._starts = offsets(sizes)
        self._table = np.empty((sizes.sum(), *offline_scores.shape[1:]))
        self._table[self._starts + sizes - 1] = serving_scores
        self._table[self._starts] = offline_scores
        self._fill_table(np.maximum(sizes - 2, 0))

        self._subset, self._slots = 0, np.zeros(len(offline), dtype=np.int64)
        self._scores = offline_scores.copy()

    def scores(self, subset: int) -> Floats:
        """Returns the scores when the players whose bits are set take their serving values."""
        stale = np.zeros(len(self._scores), dtype=bool)
        for place, (rows, bits) in enumerate(self._bits):
            if (subset ^ self._subset) >> place & 1:
                self._slots[rows] ^= bits
                self._scores[rows] = self._table[self._starts[rows] + self._slots[rows]]
                stale |= self._differs[place]
        self._subset = subset
        if subset in self._ends:
            self._scores = self._ends[subset].copy()
        else:
            for rows in self._chunks(np.flatnonzero(stale & self._untabled)):
                served = [np.full(len(rows), bool(subset >> place & 1)) for place in range(len(self._players))]
                put(self._scores, rows, self._score(self._mix(rows, served)))
        return self._scores.copy()

    def _fill_table(self, mixes: Ints) -> None:
        needy = np.flatnonzero(mixes)
        batch = np.cumsum(mixes[needy]) // self._rows_at_once()
        for some in np.split(needy, np.flatnonzero(np.diff(batch)) + 1) if len(needy) else []:
            owner, place = unroll(mixes[some])
            rows, slots = some[owner], place + 1
            served, seen = [], np.zeros(len(rows), dtype=np.int64)
            for differs in self._differs:
                served.append(slots >> seen & 1 == 1)
                seen += differs[rows]
            put(self._table, self._starts[rows] + slots, self._score(self._mix(rows, served)))

    def _mix(self, rows: Ints, served: Sequence[Flags]) -> pl.DataFrame:
        """A cell takes its offline value where any of its players does."""
        fixed: dict[str, Flags] = {}
        for cells, flags in zip(self._players, served, strict=True):
            for name, own in cells.items():
                fixed[name] = fixed.get(name, False) | (own[rows] & ~flags)
        mixed = self._serving[rows]
        return mixed.with_columns(
            self._offline[name].gather(rows).zip_with(pl.Series(flags), mixed[name]) for name, flags in fixed.items()
        )

    def _rows_at_once(self) -> int:
        return max(_CELLS_AT_ONCE // self._offline.width, 1)

    def _chunks(self, rows: Ints) -> list[Ints]:
        step = self._rows_at_once()
        return [rows[start : start + step] for start in range(0, len(rows), step)]
