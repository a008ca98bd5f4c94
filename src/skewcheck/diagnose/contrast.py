"""Mismatching rows compared with matching ones, to find slices and periods."""

from typing import NamedTuple

import numpy as np

from skewcheck.compare.arrays import marked
from skewcheck.diagnose.pairs import FeatureSkew
from skewcheck.stats.significance import association, g_statistic

# To stand out, some rows must be wrong this many times as often as the others, and have these odds against them.
TIMES, ODDS = 2.0, 4.0
# The share of some rows that stands for all of them.
WHOLLY = 0.95


class Contrast(NamedTuple):
    """Uniform samples of the wrong and the right rows, each with its own weight. Masks are over the sample."""

    skew: FeatureSkew
    wrong: np.ndarray
    right: np.ndarray
    # How many rows of the data each stands for.
    wrong_weight: float
    right_weight: float
    # Groups of rows that are alike in how readily the fault shows, as staleness does where counts are high.
    strata: np.ndarray | None = None

    @classmethod
    def of(cls, skew: FeatureSkew, mismatches: int) -> "Contrast":
        matches = skew.context.comparison.matched_rows - mismatches
        weights = mismatches / len(skew.evidence.wrong), matches / max(marked(skew.is_right), 1)
        return cls(skew, skew.is_wrong, skew.is_right, *weights)

    def within(self, rows: np.ndarray) -> "Contrast":
        return self._replace(wrong=self.wrong & rows, right=self.right & rows)

    def counts(self, rows: np.ndarray) -> tuple[float, float]:
        """Returns the estimated numbers of mismatches and of rows that these sampled rows stand for."""
        mismatches = marked(self.wrong & rows) * self.wrong_weight
        return mismatches, mismatches + marked(self.right & rows) * self.right_weight

    def rate(self, rows: np.ndarray) -> float:
        mismatches, total = self.counts(rows)
        return mismatches / total if total else 0.0

    def share(self, rows: np.ndarray) -> float:
        """Returns the share of the mismatches that are in these rows."""
        return marked(self.wrong & rows) / max(marked(self.wrong), 1)

    def fit(self, rows: np.ndarray) -> float:
        """Returns the G statistic of these rows against the others."""
        both = self.wrong | self.right
        return float(g_statistic(*map(marked, (self.wrong & rows, both & rows, self.wrong, both))))

    def strength(self, inside: np.ndarray) -> float:
        """Returns a chi-square for mismatches being much denser inside, or 0 where they are not."""
        rate, context = self.rate(inside), self.skew.context
        if not rate or rate < TIMES * self.rate(~inside):
            return 0.0
        rows = np.flatnonzero(self.wrong | self.right)
        # Rows that are all wrong are a slice, whichever entities and values they have.
        clusters = context.clusters[:1] if rate >= WHOLLY else context.clusters
        is_plain = rate >= WHOLLY and self.share(inside) >= WHOLLY
        strata = None if is_plain or self.strata is None else self.strata[rows]
        found = association(inside[rows], self.wrong[rows], [cluster[rows] for cluster in clusters], strata)
        return found.strength if found.odds_ratio >= ODDS else 0.0
