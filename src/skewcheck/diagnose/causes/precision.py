"""One side is rounded, truncated or held in a narrower type."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import polars as pl

from skewcheck.common.text import duration, plural
from skewcheck.compare.arrays import commonest, distinct, marked
from skewcheck.diagnose.causes.base import ORDERED, Fit, detector, figure
from skewcheck.diagnose.pairs import Cells, Pairs
from skewcheck.result.base import SideName

STEPS = np.array(sorted([*(10.0**power for power in range(-6, 7)), 0.05, 0.25, 0.5, 5, 15, 50, 60, 3600, 86400]))
TIME_STEPS = np.array([1e-3, 1, 10, 60, 300, 600, 900, 1800, 3600, 86400])
_PROBES = 100
_PLAIN = "has lost precision on one side"
_ADVICE = "Compare the column's type and any rounding on the two sides, and in the log's own format."

Rule = Callable[[np.ndarray], np.ndarray]


def _bfloat16(values: np.ndarray, half: int) -> np.ndarray:
    bits = values.astype(np.float32).view(np.uint32)
    carry = half - 1 + ((bits >> 16) & 1) if half else 0
    return np.asarray(((bits + carry) & 0xFFFF0000).astype(np.uint32).view(np.float32))


def _significant(values: np.ndarray, digits: int) -> np.ndarray:
    step = 10.0 ** (np.floor(np.log10(np.abs(values))) - digits + 1)
    return np.asarray(np.round(values / step) * step)


def _wrapped(bits: int, low: int) -> Rule:
    return lambda values: (values - low) % 2**bits + low


NARROWINGS: list[tuple[str, Rule]] = [
    ("narrowed to float32", lambda values: values.astype(np.float32)),
    ("narrowed to float16", lambda values: values.astype(np.float16)),
    ("narrowed to bfloat16", lambda values: _bfloat16(values, 0x8000)),
    ("narrowed to bfloat16", lambda values: _bfloat16(values, 0)),
    *((f"overflowing a signed {bits}-bit integer", _wrapped(bits, -(2 ** (bits - 1)))) for bits in (32, 16, 8)),
    *((f"overflowing an unsigned {bits}-bit integer", _wrapped(bits, 0)) for bits in (32, 16, 8)),
]


def coarsening(
    coarse: np.ndarray, fine: np.ndarray, slack: np.ndarray, is_time: bool = False
) -> tuple[np.ndarray, str, float | None] | None:
    """Returns which of `coarse` are `fine` under one rounding rule, the rule in words, and its step if it has one."""
    probe = slice(None, None, max(1, len(coarse) // _PROBES))
    rules = list(_rules(coarse[probe], fine[probe], slack[probe], is_time))
    scores = [marked(test(coarse[probe], fine[probe], slack[probe])) for _, _, test in rules]
    if not max(scores):
        return None
    words, step, test = rules[int(np.argmax(scores))]
    hits = test(coarse, fine, slack)
    # Values that merely lie close together miss the rule as often as they meet it.
    reach = 2 * step if step else 2 * np.max(np.abs(coarse - fine)[hits] / np.abs(fine[hits])) * np.abs(fine)
    near = ~hits & (np.abs(coarse - fine) <= reach)
    if "overflowing" in words:
        near[:] = False
    enough = distinct(coarse[hits]) >= (2 if hits.all() else 3) and distinct(fine[hits]) >= (3 if hits.all() else 6)
    # Small counts fall to zero for many reasons, and zero is on every grid.
    return (hits, words, step) if enough and (hits & (coarse != 0)).sum() >= 8 * near.sum() else None


def _on_grid(values: np.ndarray, step: Any, slack: np.ndarray) -> np.ndarray:
    allowed = np.minimum(np.minimum(slack, step * 1e-2), np.abs(values) * 1e-6) + np.abs(values) * 1e-15
    return np.asarray(np.abs(values - np.round(values / step) * step) <= allowed)


def _rules(
    coarse: np.ndarray, fine: np.ndarray, slack: np.ndarray, is_time: bool
) -> Iterator[tuple[str, float | None, Callable[[np.ndarray, np.ndarray, np.ndarray], np.ndarray]]]:
    steps = (TIME_STEPS if is_time else STEPS)[::-1, None]
    counts = (_on_grid(coarse, steps, slack) & (np.abs(coarse - fine) < steps)).sum(axis=1)
    step = float(steps[int(np.argmax(counts)), 0])
    unit = duration(step).removeprefix("1 ") if is_time else ""
    places = -np.log10(step)
    if is_time:
        grid = "the millisecond" if step < 1 else unit if unit[0].isdigit() else f"the {unit}"
    elif step < 1 and places == round(places):
        grid = plural(round(places), "decimal place")
    else:
        grid = "whole numbers" if step == 1 else f"multiples of {figure(step)}"
    ways: dict[str, Callable[[np.ndarray, np.ndarray], np.ndarray]] = {
        "rounded": lambda coarse, fine: np.abs(coarse - fine) <= step * 0.50001,
        "truncated": lambda coarse, fine: (np.abs(coarse) < np.abs(fine)) & (coarse * fine >= 0),
        "rounded down": np.less,
        "rounded up": np.greater,
    }
    for way, holds in ways.items():

        def test(coarse: np.ndarray, fine: np.ndarray, slack: np.ndarray, holds: Any = holds) -> np.ndarray:
            return np.asarray(_on_grid(coarse, step, slack) & (np.abs(coarse - fine) < step) & holds(coarse, fine))

        yield f"{way} to {grid}", step, test
    significant: list[tuple[str, Rule]] = [
        (f"rounded to {plural(digits, 'significant digit')}", lambda values, d=digits: _significant(values, d))  # type: ignore[misc]
        for digits in range(2, 7)
    ]
    for words, rule in NARROWINGS[:1] if is_time else [*NARROWINGS, *significant]:

        def equals(coarse: np.ndarray, fine: np.ndarray, slack: np.ndarray, rule: Rule = rule) -> np.ndarray:
            return np.asarray(np.abs(coarse - rule(fine)) <= slack)

        yield words, None, equals


def _fit(side: SideName, hits: np.ndarray, words: str, exposed: np.ndarray | None = None, **parameters: Any) -> Fit:
    where = "in serving" if side == "serving" else "offline"
    return Fit(hits, f"is {words} {where}", f"{side.capitalize()} is {words}", {"side": side, **parameters}, exposed)


@detector("precision", _PLAIN, _ADVICE, ORDERED)
def rounded(pairs: Pairs) -> Fit | None:
    numbers, fits = pairs.numbers, []
    if not len(numbers):
        return None
    # First, because such pairs are equal as floats and so obey every other rule on both sides.
    for side, own, other in pairs.sides():
        if pairs.kind == "integer" and (hits := _through_double(own, other)).any():
            return _fit(side, hits, "narrowed to a double")
    for side, own, other in pairs.sides():
        coarse, fine = own.numbers[numbers.among], other.numbers[numbers.among]
        if found := coarsening(coarse, fine, numbers.slack, pairs.kind == "time"):
            hits, words, step = found
            if side == "offline" and (
                "significant" in words or (step and not _fills_the_step(numbers.gaps, hits, step))
            ):
                continue
            truth = (pairs.skew.offline if side == "serving" else pairs.skew.serving).numbers
            exposed = np.isfinite(truth) & ~_on_grid(truth, step, numbers.precision * np.abs(truth)) if step else None
            fits.append(_fit(side, numbers.marks(hits), words, exposed, step=step))
    return max(fits, key=lambda fit: fit.hits.sum(), default=None)


def _fills_the_step(gaps: np.ndarray, hits: np.ndarray, step: float) -> bool:
    """Whether the errors are uniform up to the step, as those of rounding are and those of noise are not."""
    sizes = np.abs(gaps) / step
    edge = 0.5 if sizes[hits].max() <= 0.50001 else 1
    return bool((sizes[hits] > 0.6 * edge).mean() >= 0.2 and (~hits & (sizes < 2)).sum() <= 0.005 * hits.sum())


def _through_double(own: Cells, other: Cells) -> np.ndarray:
    """Marks the large integers that lost their last digits in a double, as ids do in JSON."""
    if not (np.abs(own.numbers) > 2**53).any():
        return np.zeros(len(own.numbers), bool)
    passed = other.values.cast(pl.Float64).cast(other.values.dtype, strict=False)
    return (own.values == passed).fill_null(False).to_numpy()


@detector("precision", _PLAIN, "Look for a column or a log field with a maximum length.", ["text"])
def cut_text(pairs: Pairs) -> Fit | None:
    for side, own, other in pairs.sides():
        lengths = own.values.str.len_chars().fill_null(0).to_numpy()
        begins = pl.select(pl.lit(other.values).str.starts_with(pl.lit(own.values))).to_series()
        hits = (lengths > 0) & begins.fill_null(False).to_numpy()
        hits[hits] = commonest(lengths[hits])
        if distinct(own.codes[hits]) < 3:
            continue
        length = int(lengths[hits][0])
        # Names that begin alike are cut nowhere in particular.
        if hits.sum() >= 8 * marked(~hits & (lengths > length)) or hits.mean() > 0.3:
            truth = pairs.skew.offline if side == "serving" else pairs.skew.serving
            exposed = truth.values.str.len_chars().fill_null(0).to_numpy() > length
            return _fit(side, hits, f"cut to {plural(length, 'character')}", exposed, length=length)
    return None
