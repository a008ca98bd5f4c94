"""Metrics that need no labels: how far scores have moved from the reference scores."""

import numpy as np

from skewcheck.impact.arrays import ratio, sums
from skewcheck.impact.cases import Scored
from skewcheck.impact.metrics.base import metric
from skewcheck.impact.resampling import Figure


@metric("top-{k} overlap", "ranking", higher_is_better=True, labelled=False)
def top_k_overlap(scored: Scored) -> Figure:
    cases = scored.cases
    expected = cases.by_reference.chance_in_top_k
    # The smaller chance, not the product: equal scores must overlap fully, ties and all.
    kept = np.minimum(expected, scored.chance_in_top_k)
    return cases.mean_of_requests(
        ratio(sums(cases.request, kept, cases.requests), sums(cases.request, expected, cases.requests))
    )


@metric("mean score change", "ranking", "classification", "regression", higher_is_better=False, labelled=False)
def score_change(scored: Scored) -> Figure:
    return scored.cases.mean_of_rows(np.abs(scored.scores - scored.cases.by_reference.scores))


@metric("share of flipped decisions", "classification", higher_is_better=False, labelled=False)
def flipped_decisions(scored: Scored) -> Figure:
    flipped = scored.decisions != scored.cases.by_reference.decisions
    return scored.cases.mean_of_rows(flipped.astype(np.float64))
