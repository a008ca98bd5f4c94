"""Lists that are reordered or cut short, and vectors that point elsewhere."""

from collections import Counter
from typing import Any

import numpy as np
import polars as pl

from skewcheck.common.text import plural
from skewcheck.compare.arrays import commonest, median
from skewcheck.diagnose.causes.base import Fit, detector, figure, tidy
from skewcheck.diagnose.causes.linear import scale
from skewcheck.diagnose.causes.precision import coarsening, rounded
from skewcheck.diagnose.causes.transform import formula
from skewcheck.diagnose.context import narrowed
from skewcheck.diagnose.pairs import Pairs

FEWEST_DIMENSIONS = 3
# Vectors with a cosine above this point the same way.
PARALLEL = 1 - 1e-9


def _lengths(values: pl.Series) -> np.ndarray:
    return values.list.len().fill_null(0).to_numpy().astype(int)


def _items(pairs: Pairs, rows: np.ndarray) -> list[tuple[list[Any], list[Any]]]:
    offline, serving = (narrowed(side.values[rows]).to_list() for side in (pairs.offline, pairs.serving))
    return list(zip(offline, serving, strict=True))


@detector(
    "list_order",
    "has its items in another order",
    "Sort the list the same way on both sides, ties included; a set or an unordered aggregate keeps no order.",
    ["list"],
)
def list_order(pairs: Pairs) -> Fit | None:
    hits = pairs.present & (_lengths(pairs.offline.values) == _lengths(pairs.serving.values))
    items = _items(pairs, np.flatnonzero(hits))
    same = [bool(a) and a != b and a[0] in b and Counter(map(repr, a)) == Counter(map(repr, b)) for a, b in items]
    hits[hits] = same
    # Short lists over few items hold the same ones by chance.
    if hits.mean() < 0.25:
        return None
    backwards = all(a == b[::-1] for (a, b), is_hit in zip(items, same, strict=True) if is_hit)
    order = "reverse order" if backwards else "another order"
    exposed = _lengths(pairs.skew.offline.values) > 1
    return Fit(hits, f"has its items in {order}", f"Serving has the same items in {order}", exposed=exposed)


@detector(
    "list_truncated",
    "is cut short on one side",
    "Compare the two sides' maximum length, and which end each keeps. A list that is updated late looks the same.",
    ["list"],
)
def list_truncated(pairs: Pairs) -> Fit | None:
    fits = []
    for side, own, other in pairs.sides():
        lengths = _lengths(own.values)
        rows = np.flatnonzero(pairs.present & (lengths > 0) & (lengths < _lengths(other.values)))
        items = [pair[::-1] if side == "serving" else pair for pair in _items(pairs, rows)]
        ends = {
            "first": [short == full[: len(short)] for short, full in items],
            "last": [short == full[-len(short) :] for short, full in items],
        }
        end = max(ends, key=lambda end: sum(ends[end]))
        hits = np.zeros(len(pairs), bool)
        hits[rows] = ends[end]
        # Among lists that are merely shorter, a few begin alike.
        if not hits.any() or hits.sum() < 0.7 * len(rows) or hits.mean() < 0.25:
            continue
        length = int(median(lengths[hits])) if commonest(lengths[hits]).mean() >= 0.95 else None
        kept = f"its {end} {plural(length, 'item') if length else 'items'}"
        headline = f"is cut to {kept} {'in serving' if side == 'serving' else 'offline'}"
        truth = _lengths((pairs.skew.offline if side == "serving" else pairs.skew.serving).values)
        parameters = {"side": side, "length": length}
        fits.append(Fit(hits, headline, f"{side.capitalize()} keeps only {kept}", parameters, truth > (length or 1)))
    return max(fits, key=lambda fit: fit.hits.sum(), default=None)


class _Vectors:
    """The pairs that are float lists of the feature's one length, as two matrices."""

    def __init__(self, pairs: Pairs) -> None:
        lengths = _lengths(pairs.skew.offline.values)
        width = int(lengths.max())
        is_fixed = width >= FEWEST_DIMENSIONS and (lengths[lengths > 0] == width).all()
        self.among = (_lengths(pairs.offline.values) == width) & (_lengths(pairs.serving.values) == width)
        self.among &= bool(is_fixed and pairs.skew.type.item.kind == "number")
        self.offline, self.serving = (
            side.values.filter(self.among).explode().cast(pl.Float64).to_numpy().reshape(-1, width)
            if self.among.any()
            else np.zeros((0, 1))
            for side in (pairs.offline, pairs.serving)
        )
        self.sizes = np.linalg.norm(self.offline, axis=1), np.linalg.norm(self.serving, axis=1)
        self.cosines = (self.offline * self.serving).sum(axis=1) / self.sizes[0] / self.sizes[1]

    def marks(self, hits: np.ndarray) -> np.ndarray:
        marks = self.among.copy()
        marks[self.among] = hits
        return np.asarray(marks)


@detector("scale", scale.plain, scale.advice, ["list"])
def scaled_vector(pairs: Pairs) -> Fit | None:
    vectors = _Vectors(pairs)
    ratios, hits = vectors.sizes[1] / vectors.sizes[0], vectors.cosines > PARALLEL
    hits[hits] = commonest(ratios[hits], ratios[hits] * 1e-5)
    if not hits.any() or 2 * hits.sum() <= (vectors.cosines > PARALLEL).sum():
        return None
    if (factor := tidy(median(ratios[hits]))) == 1:
        return None
    summary = f"Serving is {figure(factor)} times offline"
    return Fit(vectors.marks(hits), f"is {figure(factor)} times what it should be", summary, {"factor": factor})


@detector("transform", formula.plain, "Normalise the vector on both sides or on neither.", ["list"])
def normalised_vector(pairs: Pairs) -> Fit | None:
    vectors = _Vectors(pairs)
    for side, sizes in zip(("offline", "serving"), vectors.sizes, strict=True):
        if (hits := (vectors.cosines > PARALLEL) & (np.abs(sizes - 1) < 1e-5)).any():
            summary = f"Only {side} is scaled to unit length"
            return Fit(vectors.marks(hits), "is normalised on one side only", summary, {"side": side})
    return None


@detector("precision", rounded.plain, rounded.advice, ["list"])
def rounded_vector(pairs: Pairs) -> Fit | None:
    vectors = _Vectors(pairs)
    close = vectors.cosines > 0.9
    offline, serving = vectors.offline[close, :16], vectors.serving[close, :16]
    differs = np.abs(offline - serving) > 1e-6 * np.abs(offline)
    if not differs.any():
        return None
    for side, coarse, fine in (("serving", serving, offline), ("offline", offline, serving)):
        slack = np.minimum(1e-6 * np.abs(fine), 0.01 * np.abs(fine - coarse))
        if found := coarsening(coarse[differs], fine[differs], slack[differs]):
            fits = ~differs
            fits[differs], words, step = found
            hits = close.copy()
            hits[close] = fits.all(axis=1) & differs.any(axis=1)
            summary = f"{side.capitalize()} is {words}"
            return Fit(vectors.marks(hits), f"is {words} on one side", summary, {"side": side, "step": step})
    return None


@detector(
    "embedding",
    "points in another direction",
    "Check that both sides use the same version of the model or table that makes the embedding.",
    ["list"],
    is_pattern=True,
    is_evident=True,
)
def embedding(pairs: Pairs) -> Fit | None:
    vectors = _Vectors(pairs)
    if not (hits := vectors.cosines <= PARALLEL).any():
        return None
    cosine = median(vectors.cosines[hits])
    shown = f"{cosine:.2f}" if cosine < 0.995 else f"{min(cosine, 0.9999):.4f}"
    summary = f"The vectors have the same length and another direction: their median cosine is {shown}"
    return Fit(vectors.marks(hits), f"{embedding.plain} (cosine {shown})", summary, {"cosine": round(cosine, 6)})
