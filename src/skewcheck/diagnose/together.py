"""Features that go wrong on the same rows."""

from collections.abc import Sequence

import numpy as np
import polars as pl

from skewcheck.common.text import listed
from skewcheck.compare.arrays import is_among
from skewcheck.diagnose.explanation import Explanation
from skewcheck.result.feature import FeatureResult
from skewcheck.result.model import FailingTogether
from skewcheck.stats.significance import UNLIKELY

# The rows wrong in both of two features, as a share of those wrong in either, from chance at 0 to all at 1.
OVERLAP = 0.8
FEWEST_ROWS = 3
EVERYWHERE = 0.9
# What one bug gives side by side: a shorter window lowers some sums and empties others, and a failed lookup leaves
# each feature missing or at its own default.
SYMPTOMS = {"unexplained", "window", "stale", "frozen", "default", "missing", "expired", "clipped", "offset"}


def find_together(found: Sequence[tuple[FeatureResult, Explanation]]) -> list[FailingTogether]:
    """Also says in each feature which others share its cause."""
    if len(found) < 2:
        return []
    features, skews = [feature for feature, _ in found], [explanation.skew for _, explanation in found]
    wrong = [skew.is_wrong for skew in skews]
    known = [_known(feature, explanation) for feature, explanation in found]
    exposed = [rows & explanation.exposed for rows, (_, explanation) in zip(known, found, strict=True)]
    together = []
    for group in _groups(wrong, exposed):
        judged = np.all([known[member] for member in group], axis=0)
        marks = np.array([wrong[member] & judged for member in group])
        overlap = float(marks.all(axis=0).sum() / max(marks.any(axis=0).sum(), 1))
        together.append(FailingTogether(features=sorted(features[member].name for member in group), overlap=overlap))
        _share_causes([found[member] for member in group])

    gone = [place for place, feature in enumerate(features) if any(c.kind == "missing" for c in feature.causes)]
    lacking = [wrong[place] & skews[place].serving.missing for place in gone]
    for group in _groups(lacking, [known[place] & ~skews[place].offline.missing for place in gone]):
        members = [features[gone[member]] for member in group]
        for feature in members:
            others = sorted(other.name for other in members if other is not feature)
            cause = next(cause for cause in feature.causes if cause.kind == "missing")
            cause.summary += f". Missing on the same rows: {listed(others)}"
    return together


def _known(feature: FeatureResult, explanation: Explanation) -> np.ndarray:
    """The rows of the sample for which it is known whether the feature is wrong."""
    skew = explanation.skew
    if len(skew.evidence.wrong) == feature.mismatches:
        return np.ones(skew.context.size, bool)
    return np.arange(skew.context.size) < max(skew.context.sample.uniform, skew.evidence.wrong[-1] + 1)


def _groups(marked: Sequence[np.ndarray], judged: Sequence[np.ndarray]) -> list[list[int]]:
    """Sets of two or more that mark the same rows, counting only rows on which both can be judged."""
    if len(marked) < 2:
        return []
    marks, known = (_packed(masks) for masks in (marked, judged))
    sizes = _count(marks)
    left, groups = np.argsort(-sizes, kind="stable"), []
    while len(left) > 1:
        first, rest = left[0], left[1:]
        # Two faults that could show together on only a few of their rows may have nothing in common.
        fewest = max(FEWEST_ROWS, 0.1 * sizes[first])
        near = rest[_count(marks[first] & marks[rest]) >= fewest]
        if not len(near):
            left = rest
            continue
        common = known[first] & known[near]
        rows, ours, theirs, both = map(
            _count, (common, common & marks[first], common & marks[near], common & marks[first] & marks[near])
        )
        by_chance = ours * theirs / rows
        overlap, expected = both / (ours + theirs - both), by_chance / (ours + theirs - by_chance)
        # A few rows fall inside a large set by chance, unless both sets are everything.
        is_unlikely = (both == rows) | (both * np.log(rows / np.maximum(ours, theirs)) >= UNLIKELY / 2)
        joined = near[(both >= fewest) & is_unlikely & (overlap >= expected + OVERLAP * (1 - expected))]
        if len(joined):
            groups.append([int(first), *joined.tolist()])
        left = rest[~is_among(rest, joined)]
    return groups


def _count(bits: np.ndarray) -> np.ndarray:
    """The set bits in each row. NumPy can count them only from version 2."""
    counts = pl.Series(bits.ravel()).bitwise_count_ones().to_numpy()
    return np.asarray(counts.reshape(bits.shape).sum(axis=1, dtype=int))


def _packed(masks: Sequence[np.ndarray]) -> np.ndarray:
    bits = np.packbits(np.array(masks), axis=1)
    return np.pad(bits, ((0, 0), (0, -bits.shape[1] % 8))).view(np.uint64)


def _share_causes(found: Sequence[tuple[FeatureResult, Explanation]]) -> None:
    by_cause: dict[tuple[str, str], list[FeatureResult]] = {}
    for feature, explanation in found:
        kind = feature.causes[0].kind
        if kind in SYMPTOMS and (feature.rate or 0) < EVERYWHERE:
            by_cause.setdefault(("unexplained", ""), []).append(feature)
        elif kind not in ("unexplained", "window", "inherited", "logic"):
            # On every row, being wrong together says nothing, so the causes must agree in full. But one shift of
            # columns gives each feature its own neighbour. The fit's headline is used, as a sensitive cause's is plain.
            fitted = (own for own in explanation.fitted if own.detector.kind == kind)
            headline = max(fitted, key=lambda own: len(own.pairs)).fit.headline
            by_cause.setdefault((kind, "" if kind == "swapped" else headline), []).append(feature)
    for members in by_cause.values():
        for feature in members:
            feature.shares_cause_with = sorted(other.name for other in members if other is not feature)
