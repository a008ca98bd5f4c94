"""What can still be said of mismatches that no cause fits."""

import numpy as np

from skewcheck.compare.arrays import distinct, is_among
from skewcheck.diagnose.causes.stale import NEEDS_HISTORY
from skewcheck.diagnose.pairs import Pairs
from skewcheck.result.diagnosis import Cause

FEWEST_FOR_A_PATTERN = 12


def unexplained(pairs: Pairs, may_leak: bool) -> Cause:
    lag = pairs.skew.lag
    sentences = ["No known cause fits" + (", nor any lag up to a week" if lag and lag.seconds is None else "")]
    sentences += _patterns(pairs) if len(pairs) >= FEWEST_FOR_A_PATTERN else []
    advice = ["Export the rows with `skewcheck explain`, and trace one of them through both pipelines."]
    if not pairs.context.comparison.recompute and _could_be_stale(pairs):
        sentences.append("The served values are plausible ones, which is consistent with staleness")
        advice.insert(0, f"It may be stale. {NEEDS_HISTORY}")
    if may_leak:
        sentences.append("The difference leans with the label, though too little to confirm a leak")
        advice.insert(0, "It may leak the label: check that offline uses no later event.")
    return Cause(kind="unexplained", share=0, summary=". ".join(sentences), advice=" ".join(advice))


def _patterns(pairs: Pairs) -> list[str]:
    if distinct(pairs.offline.codes) == distinct(pairs.serving.codes) == 1:
        return ["One offline value is always served as one other, which a default, an offset or a relabelling would do"]
    if not pairs.skew.type.ordered:
        return []
    gaps = pairs.serving.numbers - pairs.offline.numbers
    return [f"Serving is always {way}" for way, holds in (("lower", gaps < 0), ("higher", gaps > 0)) if holds.all()]


def _could_be_stale(pairs: Pairs) -> bool:
    truth, served = pairs.skew.offline, pairs.serving
    if not pairs.skew.type.ordered:
        return pairs.skew.type.nested or bool(is_among(served.codes, truth.codes).mean() >= 0.5)
    low, high = np.fmin.reduce(truth.numbers), np.fmax.reduce(truth.numbers)
    return bool(((served.numbers >= low - (high - low)) & (served.numbers <= high + (high - low))).mean() >= 0.8)
