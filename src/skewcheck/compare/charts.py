"""The numbers behind a feature's charts, from a sample."""

import numpy as np
import polars as pl

from skewcheck.compare.sample import as_numbers
from skewcheck.result.base import as_value
from skewcheck.result.feature import Histogram, Scatter

SCATTER_MISMATCHES, SCATTER_MATCHES = 90, 45
_TAIL, _FEW_LABELS = 0.01, 1000


def histogram(offline: pl.Series, serving: pl.Series, bins: int) -> Histogram | None:
    if offline.dtype.is_nested():
        return None
    sides = [offline] if serving is offline else [offline, serving]
    if not (offline.dtype.is_numeric() or offline.dtype.is_temporal()):
        return _by_label(sides, bins // 2)
    numbers = [np.sort(as_numbers(side)) for side in sides]
    finite = [values[np.isfinite(values)] for values in numbers]
    if not any(map(len, finite)):
        return None
    # Without the tails, unless nothing else varies.
    for tail in (_TAIL, 0):
        low = min(float(values[int(len(values) * tail)]) for values in finite if len(values))
        high = max(float(values[-1 - int(len(values) * tail)]) for values in finite if len(values))
        if low < high:
            break
    if offline.dtype.is_integer() and high - low < bins:
        edges = low - 0.5 + np.arange(high - low + 2)
    else:
        reach = 0 if low < high else max(abs(low) * 1e-6, 0.5)
        steps = np.arange(bins + 1) / bins
        edges = (low - reach) * (1 - steps) + (high + reach) * steps
        if not offline.dtype.is_temporal():
            edges = _stretched(edges, finite)
    cuts = [np.concatenate([[0], np.searchsorted(values, edges[1:-1]), [len(values)]]) for values in finite]
    shares = [np.round(np.diff(cut) / len(side), 4).tolist() for cut, side in zip(cuts, sides, strict=True)]
    return Histogram(edges=_shortened(edges), offline=shares[0], serving=shares[-1])


def _stretched(edges: np.ndarray, sides: list[np.ndarray]) -> np.ndarray:
    """Edges that widen away from zero, if even ones would crowd a side's values into one bin."""
    sizes = [np.sort(np.abs(values[values != 0])) for values in sides if values.any()]
    if not any(side[len(side) * 6 // 10] < edges[1] - edges[0] for side in sizes):
        return edges
    unit = min(float(side[len(side) // 10]) for side in sizes)
    low, high = float(edges[0]) / unit, float(edges[-1]) / unit
    if not 50 < max(abs(low), abs(high)) < 1e300:
        return edges
    return np.sinh(np.linspace(np.arcsinh(low), np.arcsinh(high), len(edges))) * unit


def _by_label(sides: list[pl.Series], most: int) -> Histogram | None:
    counts = [side.rename("value").drop_nulls().value_counts() for side in sides]
    if any(len(found) > _FEW_LABELS for found in counts):
        # Only one of a side's commonest can be shown.
        shown = pl.concat(found.top_k(most, by=["count", "value"], reverse=[False, True])["value"] for found in counts)
        counts = [found.filter(found["value"].is_in(shown.implode())) for found in counts]
    shares = [
        {value: n / len(side) for value, n in found.iter_rows()} for found, side in zip(counts, sides, strict=True)
    ]
    offline, serving = shares[0], shares[-1]
    labels = sorted(offline | serving, key=lambda value: (-max(offline.get(value, 0), serving.get(value, 0)), value))[
        :most
    ]
    if not labels:
        return None
    offline_shares, serving_shares = ([round(side.get(value, 0), 4) for value in labels] for side in (offline, serving))
    return Histogram(labels=list(map(as_value, labels)), offline=offline_shares, serving=serving_shares)


def scatter(offline: pl.Series, serving: pl.Series, wrong: np.ndarray, right: np.ndarray) -> Scatter | None:
    pairs = np.column_stack([as_numbers(offline), as_numbers(serving)])
    finite = np.isfinite(pairs).all(axis=1)
    wrong, right = (
        spread_over(wrong[finite[wrong]], SCATTER_MISMATCHES),
        spread_over(right[finite[right]], SCATTER_MATCHES),
    )
    if not len(wrong):
        return None
    shown = pairs[np.concatenate([wrong, right])]
    return Scatter(offline=_shortened(shown[:, 0]), serving=_shortened(shown[:, 1]), mismatching=len(wrong))


def spread_over(rows: np.ndarray, most: int) -> np.ndarray:
    """Evenly spaced, since neighbours in the sample are of one request."""
    return rows if len(rows) <= most else rows[np.arange(most) * len(rows) // max(most, 1)]


def _shortened(values: np.ndarray) -> list[float]:
    """Five digits of the values' range are all that a chart can show."""
    span, size = float(values.max()) / 2 - float(values.min()) / 2, float(np.abs(values).max())
    digits = 5 + max(0, int(np.log10(size / span))) if span else 15
    return [float(f"{value:.{digits}g}") for value in values.tolist()]
