"""Ranking metrics: a value per request, averaged over the requests."""

from collections.abc import Iterator

import numpy as np

from skewcheck.compare.arrays import run_starts
from skewcheck.impact.arrays import Floats, Ints, ratio, run_ids, sums
from skewcheck.impact.bootstrap import BootstrapEstimate
from skewcheck.impact.eval_set import Lists, Scored, SortedLists
from skewcheck.impact.metrics.base import metric

_HINGE_MARGIN = 1.0
_RANK_BINS = [*range(1, 11), 20, 50, 100]


@metric("MRR", "ranking", higher_is_better=True)
def mrr(scored: Scored) -> BootstrapEstimate:
    request, rank, chance = scored.positives.first
    return scored.cases.mean_of_requests(sums(request, chance / rank, scored.cases.requests))


@metric("mean rank", "ranking", higher_is_better=False)
def mean_rank(scored: Scored) -> BootstrapEstimate:
    return scored.cases.mean_of_requests(scored.positives.mean_per_request(scored.positives.rank()))


@metric("mean normalised rank", "ranking", higher_is_better=False)
def mean_normalized_rank(scored: Scored) -> BootstrapEstimate:
    positives = scored.positives
    others = np.maximum(scored.ranking.count_scored(positives.request) - 1, 1)
    normalised = np.where(positives.tied > 0, (positives.rank() - 1) / others, 1)
    return scored.cases.mean_of_requests(positives.mean_per_request(normalised))


@metric("precision@{k}", "ranking", higher_is_better=True)
def precision_at_k(scored: Scored) -> BootstrapEstimate:
    found = scored.positives.per_request(scored.positives.chance_in_top(scored.cases.k))
    return scored.cases.mean_of_requests(found / scored.cases.k)


@metric("recall@{k}", "ranking", higher_is_better=True)
def recall_at_k(scored: Scored) -> BootstrapEstimate:
    found = scored.positives.mean_per_request(scored.positives.chance_in_top(scored.cases.k))
    return scored.cases.mean_of_requests(found)


@metric("hit rate@{k}", "ranking", higher_is_better=True)
def hit_rate_at_k(scored: Scored) -> BootstrapEstimate:
    request, rank, chance = scored.positives.first
    hit = sums(request, chance * (rank <= scored.cases.k), scored.cases.requests)
    return scored.cases.mean_of_requests(hit)


@metric("NDCG@{k}", "ranking", higher_is_better=True)
def ndcg_at_k(scored: Scored) -> BootstrapEstimate:
    cases = scored.cases
    discounts = 1 / np.log2(np.arange(min(cases.k, int(cases.lists.lengths.max()))) + 2)
    actual, ideal = (
        places.per_request(cases.label[cases.positive_rows] * places.earned(discounts))
        for places in (scored.positives, cases.by_label.positives)
    )
    return cases.mean_of_requests(ratio(actual, ideal))


@metric("turnover@{k}", "ranking", higher_is_better=True, needs=("value",), unit="value")
def turnover_at_k(scored: Scored) -> BootstrapEstimate:
    cases = scored.cases
    assert cases.value is not None
    earned = np.nan_to_num(cases.value[cases.positive_rows]) * scored.positives.chance_in_top(cases.k)
    return cases.mean_of_requests(scored.positives.per_request(earned))


@metric("MAP", "ranking", higher_is_better=True)
def map_(scored: Scored) -> BootstrapEstimate:
    positives = scored.positives
    count = positives.per_request(np.ones(len(positives.request)))
    return scored.cases.mean_of_requests(ratio(positives.precision_sums(), count))


@metric("pairwise accuracy", "ranking", higher_is_better=True)
def pairwise_accuracy(scored: Scored) -> BootstrapEstimate:
    won, pairs = np.zeros((2, scored.cases.requests))
    for rows, rivals, owner in _label_pairs(scored):
        score, request = scored.scores[rows], scored.cases.request[rows]
        met = rivals.count_scored(owner)
        lost = (rivals.count_above(owner, score) + rivals.count_above(owner, score, or_equal=True)) / 2
        won += sums(request, np.where(np.isnan(score), 0, met - lost), len(won))
        pairs += sums(request, met, len(won))
    return scored.cases.mean_of_requests(ratio(won, pairs))


@metric("hinge loss", "ranking", higher_is_better=False)
def hinge_loss(scored: Scored) -> BootstrapEstimate:
    cases = scored.cases
    loss, pairs = np.zeros((2, cases.requests))
    # A positive that is not in the list is given the list's lowest score.
    lowest = np.fmin.reduceat(scored.scores, cases.lists.starts)
    for rows, rivals, owner in _label_pairs(scored):
        request = cases.request[rows]
        bar = np.fmax(scored.scores[rows], lowest[request]) - _HINGE_MARGIN
        close, start = rivals.count_above(owner, bar), rivals.lists.starts[owner]
        summable = np.nan_to_num(rivals.scores, posinf=np.inf, neginf=0)
        running = np.concatenate([[0.0], np.cumsum(summable)])
        excess = np.where(close > 0, running[start + close] - running[start] - close * bar, 0)
        loss += sums(request, np.where(np.isnan(excess), np.inf, excess), len(loss))
        pairs += sums(request, rivals.count_scored(owner), len(loss))
    return cases.mean_of_requests(ratio(loss, pairs))


def _label_pairs(scored: Scored) -> Iterator[tuple[Ints, SortedLists, Ints]]:
    """Every pair of a request's items with different labels, once, without listing the pairs.

    Yields rows, lists of lower-labelled rivals, and each row's list. Two grades meet in the round of the
    highest bit in which they differ, so binary labels take one round and a thousand grades take ten.
    """
    cases = scored.cases
    known = np.flatnonzero(~np.isnan(cases.label))
    labels = np.maximum(cases.label[known], 0)
    order = np.lexsort((labels, cases.request[known]))
    rows, request = known[order], cases.request[known[order]]
    grade = run_ids(labels[order])
    grade -= np.maximum.accumulate(np.where(run_starts(request), grade, 0))
    for bit in range(int(grade.max(initial=0)).bit_length()):
        group = np.cumsum(run_starts(request) | run_starts(grade >> (bit + 1))) - 1
        upper = (grade >> bit) % 2 == 1
        rivals = Lists(group[~upper], int(group[-1]) + 1).sort(scored.scores[rows[~upper]])
        yield rows[upper], rivals, group[upper]


def rank_distribution(scored: Scored) -> dict[str, float]:
    """The share of requests by the rank of their first positive, up to the longest list."""
    request, rank, chance = scored.positives.first
    count = scored.cases.requests
    shares: Floats = sums(np.searchsorted(_RANK_BINS, rank), chance, len(_RANK_BINS) + 1) / count
    lows, longest = [1, *(high + 1 for high in _RANK_BINS)], scored.cases.lists.lengths.max()
    names = [str(low) if low == high else f"{low}-{high}" for low, high in zip(lows, _RANK_BINS, strict=False)]
    bins = zip([*names, f"{lows[-1]}+"], lows, shares, strict=True)
    return {name: float(share) for name, low, share in bins if low <= longest} | {
        "not listed": 1 - int(run_starts(request).sum()) / count
    }
