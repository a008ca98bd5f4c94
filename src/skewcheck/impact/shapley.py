"""Shapley values of a game whose worth is an array, so that resamples and several metrics share one walk."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from skewcheck.impact.arrays import Floats

MOST_EXACT_PLAYERS = 8
_FEWEST_ORDERS = 8

# The worth of a subset of the players, given as a bit each.
Game = Callable[[int], Floats]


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
