"""Counts that no edit explains, but that look as if serving lost or repeated events at random."""

import numpy as np
from sqlglot import exp

from skewcheck.compare.comparison import Comparison
from skewcheck.compare.sample import as_numbers
from skewcheck.diagnose.edits.search import FeatureSearch
from skewcheck.diagnose.sql_lineage import Lineage
from skewcheck.result.edit import LostEvents

FEWEST_ROWS, MOST_SHARE, PERIODS = 30, 0.5, 4
# A kind of event is to blame if it is at most this share of all, and the rest lose under this share of the average.
FEW_EVENTS, SPARED = 0.35, 0.3
# How much more than a binomial's the errors may vary. A lag or a filter leaves them far more uneven.
MOST_DISPERSION = 2.5


def lost_events(comparison: Comparison, lineage: Lineage, feature: str) -> LostEvents | None:
    """Returns the share of a table's events that a plain count lacks or has twice, if each had the same chance."""
    feed, sample = lineage.feed(feature), comparison.sample
    functions = [node for node in feed.nodes.values() if isinstance(node, exp.AggFunc)]
    counts = [node for node in functions if isinstance(node, exp.Count | exp.CountIf) and not node.find(exp.Distinct)]
    timed = [
        table
        for table in feed.tables
        if any(_is_time(lineage, *origin) for origin in feed.columns if origin.table == table)
    ]
    if not (counts and timed) or comparison.offline.unique.types[feature].kind not in ("integer", "number"):
        return None
    offline, served = (as_numbers(side[feature].head(sample.uniform)) for side in (sample.offline, sample.serving))
    known = np.isfinite(offline) & np.isfinite(served)
    offline, gaps = offline[known], (served - offline)[known]
    if (gaps != 0).sum() < FEWEST_ROWS or (offline % 1).any() or (gaps % 1).any() or (offline < 0).any():
        return None
    sign = np.sign(gaps.sum())
    share = abs(gaps.sum()) / offline.sum()
    if not 0 < share <= MOST_SHARE or (gaps * sign < 0).sum() > 0.02 * (gaps != 0).sum():
        return None
    events, gaps = offline[offline > 0], np.abs(gaps[offline > 0])
    dispersion = np.mean((gaps - share * events) ** 2 / (events * share * (1 - share)))
    # Small and large counts must lose the same share.
    is_large = events > np.median(events)
    shares = [gaps[half].sum() / events[half].sum() for half in (is_large, ~is_large) if half.any()]
    if not 1 / MOST_DISPERSION <= dispersion <= MOST_DISPERSION or max(shares) > 1.6 * min(shares):
        return None
    # So must early and late requests.
    order = np.argsort(as_numbers(sample.serving[str(comparison.rules.time)].head(sample.uniform))[known][offline > 0])
    shares = [gaps[part].sum() / events[part].sum() for part in np.array_split(order, PERIODS)]
    if max(shares) > MOST_DISPERSION * min(shares):
        return None
    return LostEvents(table=timed[0], share=float(f"{share:.2g}"), doubled=bool(sign > 0), features=[feature])


def is_of_one_kind(search: FeatureSearch) -> bool:
    """Returns whether the errors are confined to the few events that some edit takes out, such as the newest."""
    rows = (search.wrong | search.right) & (search.original.value > 0) & np.isfinite(search.served)
    counts = search.original.value[rows]
    gaps = np.abs(search.served[rows] - counts)
    for outcome in search.tried.values():
        taken = counts - outcome.value[rows]
        if (taken >= 0).all() and 0 < taken.sum() <= FEW_EVENTS * counts.sum():
            # A count's variance grows with it.
            parts = np.stack([taken, counts - taken], axis=1) / np.sqrt(counts)[:, None]
            _, others = np.linalg.lstsq(parts, gaps / np.sqrt(counts), rcond=None)[0]
            if np.linalg.matrix_rank(parts) == 2 and others < SPARED * gaps.sum() / counts.sum():
                return True
    return False


def _is_time(lineage: Lineage, table: str, column: str) -> bool:
    type_ = lineage.tables[table].get(column)
    return type_ is not None and type_.kind in ("date", "local_time", "instant")
