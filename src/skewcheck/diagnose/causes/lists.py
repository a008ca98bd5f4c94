"""Lists that are reordered or cut short, and vectors that point elsewhere."""

from collections import Counter
from collections.abc import Collection
from functools import cached_property
from typing import Any

import numpy as np
import polars as pl

from skewcheck.common.text import listed, plural
from skewcheck.compare.arrays import commonest, median
from skewcheck.diagnose.causes.base import NUMERIC, Fit, detector, figure, tidy
from skewcheck.diagnose.causes.linear import scale
from skewcheck.diagnose.causes.precision import coarsening, rounded
from skewcheck.diagnose.causes.transform import formula
from skewcheck.diagnose.context import narrowed
from skewcheck.diagnose.pairs import Pairs
from skewcheck.result.base import SideName

FEWEST_DIMENSIONS, MOST_SLOTS = 3, 4
# Vectors with a cosine above this point the same way.
PARALLEL = 1 - 1e-9
_NAN_ADVICE = "Look for a division by zero or a missing input in those slots, which only one side fills in."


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
    """The pairs that are numeric lists of the feature's one length, as two matrices."""

    def __init__(self, pairs: Pairs, kinds: Collection[str] = ("number",)) -> None:
        lengths = _lengths(pairs.skew.offline.values)
        width = int(lengths.max())
        is_fixed = width >= FEWEST_DIMENSIONS and (lengths[lengths > 0] == width).all()
        self.among = (_lengths(pairs.offline.values) == width) & (_lengths(pairs.serving.values) == width)
        self.among &= bool(is_fixed and pairs.skew.type.item.kind in kinds)
        self.offline, self.serving = (
            side.values.filter(self.among).explode().cast(pl.Float64).to_numpy().reshape(-1, width)
            if self.among.any()
            else np.zeros((0, 1))
            for side in (pairs.offline, pairs.serving)
        )
        self.sizes = np.linalg.norm(self.offline, axis=1), np.linalg.norm(self.serving, axis=1)
        self.cosines = (self.offline * self.serving).sum(axis=1) / self.sizes[0] / self.sizes[1]

    @cached_property
    def differs(self) -> np.ndarray:
        """Marks the cells that differ by more than the rounding of float32."""
        noise = 1e-6 * np.nan_to_num(np.abs(self.offline), posinf=0).sum(axis=0) / max(len(self.offline), 1)
        is_near = np.abs(self.serving - self.offline) <= noise
        return np.asarray(~(is_near | np.isclose(self.serving, self.offline, rtol=1e-6, atol=0, equal_nan=True)))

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
    return Fit(vectors.marks(hits), f"is multiplied by {figure(factor)} in serving", summary, {"factor": factor})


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


def few_slots(pairs: Pairs) -> dict[int, np.ndarray]:
    """Returns, where only a few slots of a vector differ, each of them with the pairs in which it does."""
    vectors = _Vectors(pairs, NUMERIC)
    counts = vectors.differs.sum(axis=0)
    slots = np.flatnonzero(counts >= max(1, 0.05 * len(vectors.differs)))
    if len(slots) > min(MOST_SLOTS, len(counts) / 2) or counts[slots].sum() < 0.8 * counts.sum():
        return {}
    return {int(slot): vectors.marks(vectors.differs[:, slot]) for slot in slots}


@detector("swapped", "has slots in another order", "Check the order in which the vector is assembled.", ["list"])
def swapped_slots(pairs: Pairs) -> Fit | None:
    if len(slots := list(few_slots(pairs))) < 2:
        return None
    vectors = _Vectors(pairs, NUMERIC)
    offline, serving = (np.sort(side[:, slots], axis=1) for side in (vectors.offline, vectors.serving))
    hits = np.asarray(np.isclose(offline, serving, rtol=1e-6, atol=0).all(axis=1))
    if hits.mean() < 0.9:
        return None
    named = f"slots {listed([str(slot) for slot in slots])}"
    return Fit(vectors.marks(hits), f"has {named} exchanged", f"Serving has {named} exchanged", {"slots": slots})


def _held_in_slots(pairs: Pairs, side: SideName, value: float, words: str) -> Fit | None:
    """Returns the fit in which every slot that differs holds this value, which may be NaN, on this side."""
    vectors = _Vectors(pairs, NUMERIC)
    holds = np.isclose(getattr(vectors, side), value, rtol=0, atol=0, equal_nan=True)
    hits = (holds | ~vectors.differs).all(axis=1) & vectors.differs.any(axis=1)
    if not hits.any():
        return None
    slots = np.flatnonzero(vectors.differs[hits].any(axis=0)).tolist()
    where = f"slot {slots[0]}" if len(slots) == 1 else f"{len(slots):,} of its {holds.shape[1]:,} slots"
    where = where if vectors.differs[hits][:, slots].mean() >= 0.9 else "some slots"
    headline = f"is {words} in {where} {'in serving' if side == 'serving' else 'offline'}"
    parameters = {"side": side, "slots": slots, "value": None if np.isnan(value) else value}
    return Fit(vectors.marks(hits), headline, f"{side.capitalize()} is {words} in {where}", parameters)


@detector("missing", "is missing in some slots in serving", _NAN_ADVICE, ["list"], is_evident=True)
def missing_slots(pairs: Pairs) -> Fit | None:
    return _held_in_slots(pairs, "serving", np.nan, "NaN or missing")


@detector("expired", "is missing in some slots offline", _NAN_ADVICE, ["list"], is_evident=True)
def expired_slots(pairs: Pairs) -> Fit | None:
    return _held_in_slots(pairs, "offline", np.nan, "NaN or missing")


@detector("default", "has a constant in some slots", "Look for padding, or for inputs that are not found.", ["list"])
def zeroed_slots(pairs: Pairs) -> Fit | None:
    fit = _held_in_slots(pairs, "serving", 0, "0")
    # In a sparse vector any fault leaves zeros on some rows.
    return fit if fit and fit.hits.mean() >= 0.9 else None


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
    # Another model moves every slot.
    if not (hits := (vectors.cosines <= PARALLEL) & (vectors.differs.mean(axis=1) > 0.75)).any():
        return None
    cosine = median(vectors.cosines[hits])
    shown = f"{cosine:.2f}" if cosine < 0.995 else f"{min(cosine, 0.9999):.4f}"
    summary = f"The vectors have the same length and another direction: their median cosine is {shown}"
    return Fit(vectors.marks(hits), f"{embedding.plain} (cosine {shown})", summary, {"cosine": round(cosine, 6)})
