"""Distances between a feature's two distributions.

Each side is `shared` plus its own cells. On pairs, `shared` holds the matching cells, which cancel
where the sides have equally many values, so that little needs sorting.
"""

import numpy as np
import polars as pl

from skewcheck.compare.sample import as_value, as_values
from skewcheck.compare.tally import Tally
from skewcheck.engine.types import DataType
from skewcheck.result.feature import Distribution

PSI_BINS = 10
# PSI is infinite for a bin that one side lacks; such a bin counts as this share.
PSI_EMPTY_BIN = 1e-4
UNSEEN_SHOWN = 5


def distances(type_: DataType, offline: Tally, serving: Tally, shared: Tally | None = None) -> Distribution:
    shared = shared or Tally.of(offline.values.clear())
    missing = np.array([shared.missing + offline.missing, shared.missing + serving.missing])
    present = np.array([shared.present + offline.present, shared.present + serving.present])
    rows = missing + present
    found = Distribution(
        missing_rate_offline=missing[0] / rows[0],
        missing_rate_serving=missing[1] / rows[1],
        exact=shared.exact and offline.exact and serving.exact,
    )
    if type_.ordered:
        parts = [tally.in_order() for tally in (shared, offline, serving)]
        if present.all():
            found.ks, found.wasserstein = _ks_and_wasserstein(parts, *present)
        bins = _decile_bins(parts)
    else:
        bins = _categories(found, shared, offline, serving, rows)
    shares = np.column_stack([bins, missing]) / rows[:, None]
    found.psi, found.js = _psi(*shares), _jensen_shannon(*shares)
    return found


def no_distance(type_: DataType, missing_rate: float) -> Distribution:
    """For a feature whose every pair matches."""
    found = Distribution(missing_rate_offline=missing_rate, missing_rate_serving=missing_rate)
    if not type_.nested:
        found.psi = found.js = 0.0
        if not type_.ordered:
            found.linf = found.unseen_rate = 0.0
        elif missing_rate < 1:
            found.ks = found.wasserstein = 0.0
    return found


Ordered = tuple[np.ndarray, np.ndarray]


def _ks_and_wasserstein(parts: list[Ordered], offline: float, serving: float) -> tuple[float, float | None]:
    # In units of 1 / (offline * serving) the steps are whole numbers, so equal distributions give exactly 0.
    (shared, shared_rows), (in_offline, offline_rows), (in_serving, serving_rows) = parts
    values = np.concatenate([in_offline, in_serving])
    # A stable sort merges runs that are already in order.
    order = np.argsort(values, kind="stable")
    values, steps = values[order], np.concatenate([offline_rows * -serving, serving_rows * offline])[order]
    if offline != serving:
        places = np.searchsorted(shared, values)
        values, steps = np.insert(shared, places, values), np.insert(shared_rows * (offline - serving), places, steps)
    gap = np.abs(np.cumsum(steps, out=steps), out=steps)[:-1]
    ks = min(float(gap.max(where=values[1:] != values[:-1], initial=0) / (offline * serving)), 1.0)
    if not all(np.isfinite(part[[0, -1]]).all() for part, _ in parts if len(part)):
        return ks, None
    with np.errstate(over="ignore", invalid="ignore"):
        area = float(np.einsum("i,i", gap, np.diff(values)) / (offline * serving))
    return ks, area if np.isfinite(area) else None


def _decile_bins(parts: list[Ordered]) -> np.ndarray:
    """Rows of (offline, serving) in bins cut at offline's deciles.

    A value that is a decile has a bin to itself, so that a feature of few values is not lumped into one.
    """
    totals = [np.concatenate([[0], np.cumsum(weights)]) for _, weights in parts]

    def rows_below(part: int, points: np.ndarray, or_at: bool) -> np.ndarray:
        return np.asarray(totals[part][np.searchsorted(parts[part][0], points, "right" if or_at else "left")])

    targets = (totals[0][-1] + totals[1][-1]) * np.arange(1, PSI_BINS) / PSI_BINS
    # Each decile is the lowest value of either offline part with enough rows at or below it.
    edges = np.full(len(targets), np.inf)
    for values, _ in parts[:2]:
        low, high = np.zeros(len(targets), int), np.full(len(targets), len(values))
        while (low < high).any():
            middle = np.minimum((low + high) // 2, len(values) - 1)
            enough = rows_below(0, values[middle], True) + rows_below(1, values[middle], True) >= targets
            low, high = np.where(enough, low, np.maximum(low, middle + 1)), np.where(enough, middle, high)
        if len(values):
            edges = np.minimum(edges, np.where(low < len(values), values[np.minimum(low, len(values) - 1)], np.inf))
    edges = np.unique(edges)
    below, up_to = ([rows_below(part, edges, or_at) for part in range(3)] for or_at in (False, True))
    # Only a value that holds a twentieth of offline is set apart; others close their bin.
    heavy = up_to[0] + up_to[1] - below[0] - below[1] >= targets[0] / 2
    cuts = [np.sort(np.concatenate([[0], below[p][heavy], up_to[p], totals[p][-1:]])) for p in range(3)]
    return np.array([np.diff(cuts[0] + cuts[1]), np.diff(cuts[0] + cuts[2])])


def _categories(found: Distribution, shared: Tally, offline: Tally, serving: Tally, rows: np.ndarray) -> np.ndarray:
    """Rows of (offline, serving) in each category; also sets the figures that only categories have."""
    sides = [(shared, 1, 1), (offline, 1, 0), (serving, 0, 1)]
    counts = (
        pl.concat(
            tally.frame().select("value", offline=pl.col("rows") * in_offline, serving=pl.col("rows") * in_serving)
            for tally, in_offline, in_serving in sides
        )
        .group_by("value")
        .sum()
        .sort("value")
    )
    bins = counts.select("offline", "serving").to_numpy().T
    if not counts.is_empty():
        gaps = np.abs(bins[0] / rows[0] - bins[1] / rows[1])
        found.linf = float(gaps.max())
        found.linf_value = as_value(counts["value"][int(gaps.argmax())]) if found.linf else None
    if shared.exact and offline.exact:
        unseen = counts.filter(pl.col("offline") == 0).sort("serving", descending=True, maintain_order=True)
        found.unseen_rate = float(unseen["serving"].sum()) / rows[1]
        found.unseen_values = as_values(unseen["value"].head(UNSEEN_SHOWN))
    return bins


def _psi(offline: np.ndarray, serving: np.ndarray) -> float:
    floors = (
        np.where(own > 0, own, np.minimum(other, PSI_EMPTY_BIN))
        for own, other in ((offline, serving), (serving, offline))
    )
    used = (offline > 0) | (serving > 0)
    offline, serving = (shares[used] for shares in floors)
    return float(((serving - offline) * np.log(serving / offline)).sum())


def _jensen_shannon(offline: np.ndarray, serving: np.ndarray) -> float:
    middle = (offline + serving) / 2
    bits = sum(
        (shares[shares > 0] * np.log2(shares[shares > 0] / middle[shares > 0])).sum() for shares in (offline, serving)
    )
    return float(np.sqrt(max(bits / 2, 0)))
