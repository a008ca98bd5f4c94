"""What a column is worth when its rows come in lumps, from users whom no other column shows.

Each busy user then moves the share of their own value, so values move this way and that by far more than chance
allows. Few faults look like that. A default takes from the other values in proportion, or from just one;
a shift moves neighbouring values alike; and new spellings or units are on one side only.
"""

import math

import numpy as np

from skewcheck.compare.arrays import median
from skewcheck.drift.column import Column
from skewcheck.stats.significance import Sizes

# How often chance alone may make a column look lumpy.
BY_CHANCE = 0.02
# Roughness takes this many values to judge, and is four times the median of a chi-square.
FEWEST_VALUES, ROUGH = 30, 4 * 0.455


def sizes_for_a_value(column: Column, code: int, sizes: Sizes) -> Sizes:
    """One value's share must move by much more than that of any other does."""
    gaps = column.shares[1] - column.shares[0]
    others = _shared(column) & (gaps / gaps[code] > -0.5)
    others[code] = False
    if not others.any():
        return sizes
    most = float(np.square(_moves(column, others, sizes)).max())
    return (sizes[0] / most, sizes[1] / most) if most > 2 * math.log(others.sum() / BY_CHANCE) else sizes


def sizes_for_ks(column: Column, sizes: Sizes) -> Sizes:
    """Lumps make the gap between two cumulative shares a random walk, whose steps are the gaps in each value."""
    if (shared := _shared(column)).sum() < FEWEST_VALUES:
        return sizes
    moves, gaps = _moves(column, shared, sizes), column.shares[1] - column.shares[0]
    # The next value but one too, since doubling some counts sets the even against the odd.
    if any(median(_roughness(moves, apart)) < ROUGH for apart in (1, 2)):
        return sizes
    times = max(float(_roughness(gaps, 1).sum()) / (1 / sizes[0] + 1 / sizes[1]), 1)
    return sizes[0] / times, sizes[1] / times


def _shared(column: Column) -> np.ndarray:
    """The values that both sides hold, or none where most of a side is in others."""
    shared = column.counts.all(axis=0)
    return np.asarray(shared & (column.shares[:, shared].sum(axis=1).min() >= 0.5))


def _moves(column: Column, values: np.ndarray, sizes: Sizes) -> np.ndarray:
    """How far each one's share of these values differs between the sides, in standard errors."""
    counts = column.counts[:, values]
    offline, serving = 2 * np.sqrt(counts / counts.sum(axis=1, keepdims=True))
    return np.asarray((serving - offline) / math.sqrt(1 / sizes[0] + 1 / sizes[1]))


def _roughness(moves: np.ndarray, apart: int) -> np.ndarray:
    return np.asarray(np.square(moves[apart:] - moves[:-apart]) / 2)
