"""A difference that tracks the label: training saw the future."""

import numpy as np

from skewcheck.diagnose.causes.base import Fit, detector
from skewcheck.diagnose.chance import association, distinct, numbered
from skewcheck.diagnose.pairs import Case, Cells, Pairs

# Recent activity both makes a value stale and foretells the label, so only a far stronger tie is a leak.
ODDS, ODDS_GIVEN_A_LAG = 8, 30
STRENGTH = 30
BLOCK_ROWS = 40
# The causes that a leak can pass for. The others make serving a function of offline, which the label is no part of.
DISGUISES = ("offset", "default", "missing", "expired", "stale", "frozen", "window", "embedding", "list_truncated")


@detector(
    "leak",
    "leaks the label into training",
    "Make the offline feature use only events from before the request. Until then offline metrics are too good.",
)
def leak(pairs: Pairs) -> Fit | None:
    case, labels = pairs.case, pairs.context.labels
    if labels is None:
        return None
    # The matching rows stand beside as fair a share of these mismatches as can be had.
    ours = case.marking(pairs.rows)
    rows = np.flatnonzero((ours | case.is_right) & case.scope & np.isfinite(labels))
    signs = [ours[rows]]
    if case.type.ordered and len(rows):
        gaps = np.where(ours, case.offline.numbers - case.serving.numbers, 0)[rows]
        signs += [gaps > 0, gaps < 0]
    positive = labels[rows] == 1
    for sign in signs:
        for outcome in (positive, ~positive):
            if _tracks(case, rows, sign, outcome):
                summary = "The difference tracks the label, beyond what the value and the entity's activity explain"
                return Fit(np.ones(len(pairs), bool), leak.plain, summary)
    return None


def _tracks(case: Case, rows: np.ndarray, sign: np.ndarray, outcome: np.ndarray) -> bool:
    context = case.context
    odds = ODDS_GIVEN_A_LAG if case.lag and case.lag.seconds is not None else ODDS
    crude = association(sign, outcome, [])
    if crude.strength < STRENGTH or crude.odds_ratio < odds or distinct(context.requests[rows][sign & outcome]) < 8:
        return False
    activity = np.zeros(len(rows), int)
    for codes in context.clusters[1:]:
        activity = activity * 16 + np.log2(np.bincount(codes)[codes[rows]]).astype(int) // 2
    clusters = [cluster[rows] for cluster in context.clusters]
    # Any fault in a useful feature tracks the label through one side's value. A leak does so given either.
    for side in (case.offline, case.serving):
        blocks = _blocks(case, side, rows)
        given = association(sign, outcome, clusters, numbered(activity * len(rows) + blocks))
        is_telling = side is case.offline or distinct(blocks[sign]) > 1 or distinct(blocks) == 1
        if is_telling and (given.strength < STRENGTH or given.odds_ratio < odds):
            return False
    return True


def _blocks(case: Case, side: Cells, rows: np.ndarray) -> np.ndarray:
    """Small groups of rows with equal or neighbouring values."""
    if not case.type.ordered:
        return numbered(side.codes[rows])
    values = side.numbers[rows]
    blocks = np.searchsorted(np.sort(values), values) // max(BLOCK_ROWS, len(rows) // 100)
    return np.where(np.isnan(values), 0, blocks + 1)
