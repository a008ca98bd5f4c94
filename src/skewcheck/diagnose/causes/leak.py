"""A difference that tracks the label: training saw the future."""

from typing import NamedTuple

import numpy as np

from skewcheck.compare.arrays import distinct, numbered
from skewcheck.diagnose.causes.base import Detector, Fit, detector
from skewcheck.diagnose.causes.transform import combined
from skewcheck.diagnose.pairs import Cells, FeatureSkew, Pairs
from skewcheck.stats.significance import association

BLOCK_ROWS = 40
# The causes that a leak can look like. In the others serving is a function of offline alone.
LOOKALIKES = ("offset", "default", "missing", "expired", "stale", "frozen", "window", "embedding", "list_truncated")
# Those that only say that one side is a little larger, as any leak into a count or a sum makes it.
WEAK_LOOKALIKES = ("offset", "window")


class _Threshold(NamedTuple):
    strength: float
    odds: float
    requests: int


# Recent activity both makes a value stale and foretells the label, so only a far stronger tie is a leak.
_SURE, _SURE_GIVEN_A_LAG, _SUSPECT = _Threshold(30, 8, 8), _Threshold(30, 30, 8), _Threshold(12, 2, 3)


@detector(
    "leak",
    "leaks the label into training",
    "Make the offline feature use only events from before the request. Until then offline metrics are too good.",
)
def leak(pairs: Pairs) -> Fit | None:
    is_late = pairs.skew.lag and pairs.skew.lag.seconds is not None
    return leak_fit(pairs) if _is_tied(pairs, _SURE_GIVEN_A_LAG if is_late else _SURE) else None


def could_be_a_leak(detector: Detector) -> bool:
    """A sum that takes in the row's own amount is a leak if it does so only where the label is positive."""
    return detector.kind in LOOKALIKES or detector is combined


def leak_fit(pairs: Pairs) -> Fit:
    summary = "The difference tracks the label, beyond what the value and the entity's activity explain"
    return Fit(np.ones(len(pairs), bool), leak.plain, summary)


def correlates_with_label(pairs: Pairs) -> bool:
    return _is_tied(pairs, _SUSPECT)


def _is_tied(pairs: Pairs, least: _Threshold) -> bool:
    skew, labels = pairs.skew, pairs.context.labels
    if labels is None:
        return False
    ours = skew.marking(pairs.rows)
    rows = np.flatnonzero((ours | skew.is_right) & skew.scope & np.isfinite(labels))
    signs = [ours[rows]]
    if skew.type.ordered and len(rows):
        gaps = np.where(ours, skew.offline.numbers - skew.serving.numbers, 0)[rows]
        signs += [gaps > 0, gaps < 0]
    positive = labels[rows] == 1
    return any(_tracks(skew, rows, sign, outcome, least) for sign in signs for outcome in (positive, ~positive))


def _tracks(skew: FeatureSkew, rows: np.ndarray, sign: np.ndarray, outcome: np.ndarray, least: _Threshold) -> bool:
    context, crude = skew.context, association(sign, outcome, [])
    if crude.strength < least.strength or crude.odds_ratio < least.odds:
        return False
    if distinct(context.requests[rows][sign & outcome]) < least.requests:
        return False
    activity = np.zeros(len(rows), int)
    for codes in context.clusters[1:]:
        activity = activity * 16 + np.log2(np.bincount(codes)[codes[rows]]).astype(int) // 2
    clusters = [cluster[rows] for cluster in context.clusters]
    # Any fault in a useful feature tracks the label through one side's value. A leak does so given either.
    for side in (skew.offline, skew.serving):
        blocks = _blocks(skew, side, rows)
        given = association(sign, outcome, clusters, numbered(activity * len(rows) + blocks))
        is_telling = side is skew.offline or distinct(blocks[sign]) > 1 or distinct(blocks) == 1
        if is_telling and (given.strength < least.strength or given.odds_ratio < least.odds):
            return False
    return True


def _blocks(skew: FeatureSkew, side: Cells, rows: np.ndarray) -> np.ndarray:
    """Returns a number for each row that groups it with a few rows of equal or neighbouring value."""
    if not skew.type.ordered:
        return numbered(side.codes[rows])
    values = side.numbers[rows]
    blocks = np.searchsorted(np.sort(values), values) // max(BLOCK_ROWS, len(rows) // 100)
    return np.where(np.isnan(values), 0, blocks + 1)
