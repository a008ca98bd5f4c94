"""The scores of every mix of offline and serving features, with each distinct input scored once.

A row on which m players differ has 2^m distinct inputs, however many players there are in all.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
import polars as pl

from skewcheck.impact.arrays import Flags, Floats, Ints, offsets, unroll
from skewcheck.impact.shapley import MOST_EXACT_PLAYERS, orders_for

_CELLS_AT_ONCE = 4_000_000


@dataclass(frozen=True)
class Player:
    """Columns that are swapped as one, and the rows on which that changes anything."""

    name: str
    columns: list[str]
    differs: Flags


def _counts(players: Sequence[Player], rows: int) -> Ints:
    counts = np.zeros(rows, dtype=np.int64)
    for player in players:
        counts += player.differs
    return counts


def scorings_per_row(players: Sequence[Player], rows: int, max_subsets: int) -> Ints:
    counts = _counts(players, rows)
    walked = counts * (orders_for(max(len(players), 1), max_subsets) + 2)
    return np.where(counts <= MOST_EXACT_PLAYERS, 1 << np.minimum(counts, MOST_EXACT_PLAYERS), walked)


class Swaps:
    """Both frames hold the same rows, and the scores of each frame as it stands are known already."""

    def __init__(
        self,
        score: Callable[[pl.DataFrame], Floats],
        offline: pl.DataFrame,
        serving: pl.DataFrame,
        offline_scores: Floats,
        serving_scores: Floats,
        players: Sequence[Player],
    ) -> None:
        self._score, self._offline, self._serving, self._players = score, offline, serving, players
        self._ends = {0: offline_scores, (1 << len(players)) - 1: serving_scores}
        counts = _counts(players, len(offline))
        # A row with more differing players has more inputs than the sampled orders visit: it gets no table.
        tabled = counts <= MOST_EXACT_PLAYERS
        self._untabled = ~tabled

        # Each row numbers its own players, so its inputs are the slots 0 to 2^m - 1 of its table.
        self._bits: list[tuple[Ints, Ints]] = []
        seen = np.zeros(len(offline), dtype=np.int64)
        for player in players:
            rows = np.flatnonzero(player.differs & tabled)
            self._bits.append((rows, 1 << seen[rows]))
            seen[rows] += 1
        sizes = 1 << seen
        self._starts = offsets(sizes)
        self._table = np.empty(sizes.sum())
        self._table[self._starts + sizes - 1] = serving_scores
        self._table[self._starts] = offline_scores
        self._fill_table(np.maximum(sizes - 2, 0))

        self._subset, self._slots = 0, np.zeros(len(offline), dtype=np.int64)
        self._scores = offline_scores.copy()

    def scores(self, subset: int) -> Floats:
        """The players whose bits are set take their serving values. Only rows that change are touched."""
        stale = np.zeros(len(self._scores), dtype=bool)
        for place, (rows, bits) in enumerate(self._bits):
            if (subset ^ self._subset) >> place & 1:
                self._slots[rows] ^= bits
                self._scores[rows] = self._table[self._starts[rows] + self._slots[rows]]
                stale |= self._players[place].differs
        self._subset = subset
        if subset in self._ends:
            self._scores = self._ends[subset].copy()
        else:
            for rows in self._chunks(np.flatnonzero(stale & self._untabled)):
                served = [
                    player.differs[rows] & bool(subset >> place & 1) for place, player in enumerate(self._players)
                ]
                self._scores[rows] = self._score(self._mix(rows, served))
        return self._scores.copy()

    def _fill_table(self, mixes: Ints) -> None:
        needy = np.flatnonzero(mixes)
        batch = np.cumsum(mixes[needy]) // self._rows_at_once()
        for some in np.split(needy, np.flatnonzero(np.diff(batch)) + 1) if len(needy) else []:
            owner, place = unroll(mixes[some])
            rows, slots = some[owner], place + 1
            served, seen = [], np.zeros(len(rows), dtype=np.int64)
            for player in self._players:
                differs = player.differs[rows]
                served.append(differs & (slots >> seen & 1 == 1))
                seen += differs
            self._table[self._starts[rows] + slots] = self._score(self._mix(rows, served))

    def _mix(self, rows: Ints, served: Sequence[Flags]) -> pl.DataFrame:
        mixed = self._offline[rows]
        return mixed.with_columns(
            self._serving[name].gather(rows).zip_with(pl.Series(flags), mixed[name])
            for player, flags in zip(self._players, served, strict=True)
            for name in player.columns
        )

    def _rows_at_once(self) -> int:
        return max(_CELLS_AT_ONCE // self._offline.width, 1)

    def _chunks(self, rows: Ints) -> list[Ints]:
        step = self._rows_at_once()
        return [rows[start : start + step] for start in range(0, len(rows), step)]
