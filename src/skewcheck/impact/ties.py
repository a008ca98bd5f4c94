"""Where items land in their lists, and what they earn there on average over all orders of tied scores."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from skewcheck.compare.arrays import run_starts
from skewcheck.impact.arrays import Floats, Ints, ratio, sums, unroll
from skewcheck.impact.lists import SortedLists


def _running(terms: Floats) -> Floats:
    return np.concatenate([[0.0], np.cumsum(terms)])


def expected_precision(above: Ints, tied: Ints, positives_above: Ints, positives_tied: Ints) -> Floats:
    """The precision at a positive's own rank. Both counts of tied items include the positive itself."""
    harmonic = _running(1 / np.arange(1, (above + tied).max(initial=0) + 1))
    reciprocal_ranks = harmonic[above + tied] - harmonic[above]
    # Each tied place ahead of it holds another positive with this chance.
    chance = (positives_tied - 1) / np.maximum(tied - 1, 1)
    expected: Floats = (
        (positives_above + 1) * reciprocal_ranks + chance * (tied - (above + 1) * reciprocal_ranks)
    ) / tied
    return expected


@dataclass(frozen=True)
class Places:
    """Some items, the positives as a rule. One that has no score has no place: `tied` is 0."""

    ranking: SortedLists
    request: Ints
    above: Ints
    tied: Ints

    @classmethod
    def find(cls, ranking: SortedLists, request: Ints, scores: Floats) -> "Places":
        above = ranking.count_above(request, scores)
        return cls(ranking, request, above, ranking.count_above(request, scores, or_equal=True) - above)

    def per_request(self, values: Floats) -> Floats:
        return sums(self.request, values, len(self.ranking.lists.lengths))

    def mean_per_request(self, values: Floats) -> Floats:
        return ratio(self.per_request(values), self.per_request(np.ones(len(values))))

    def rank(self) -> Floats:
        """An item with no place comes last of all its request's items."""
        last = self.ranking.lists.lengths[self.request]
        return np.where(self.tied > 0, self.above + (self.tied + 1) / 2, last)

    def earned(self, worth: Floats) -> Floats:
        """Each item's expected worth, where rank r is worth `worth[r - 1]` and later ranks nothing."""
        running = _running(worth)
        spread = running.take(self.above + self.tied, mode="clip") - running.take(self.above, mode="clip")
        earned: Floats = spread / np.maximum(self.tied, 1)
        return earned

    def chance_in_top(self, k: int) -> Floats:
        chance: Floats = np.clip(k - self.above, 0, self.tied) / np.maximum(self.tied, 1)
        return chance

    @cached_property
    def _blocks(self) -> tuple[Ints, Ints, Ints, Ints]:
        """Each block of tied scores that holds any of the items, best first: request, above, tied, items."""
        placed = np.flatnonzero(self.tied)
        slot = self.ranking.lists.starts[self.request[placed]] + self.above[placed]
        _, first, items = np.unique(slot, return_index=True, return_counts=True)
        member = placed[first]
        return self.request[member], self.above[member], self.tied[member], items

    def precision_sums(self) -> Floats:
        """Per request, the sum over its items of the precision at the item's rank."""
        request, above, tied, items = self._blocks
        earlier = np.cumsum(items) - items
        earlier -= np.maximum.accumulate(np.where(run_starts(request), earlier, 0))
        precision = expected_precision(above, tied, earlier, items)
        return sums(request, precision * items, len(self.ranking.lists.lengths))

    @cached_property
    def first(self) -> tuple[Ints, Ints, Floats]:
        """Every rank that a request's best item can take: the request, the rank and its chance."""
        best = run_starts(self._blocks[0])
        request, above, tied, items = (column[best] for column in self._blocks)
        block, ahead = unroll(tied - items + 1)
        size, items = tied[block], items[block]
        log_factorial = _running(np.log(np.arange(1, tied.max(initial=0) + 1)))
        # The chance that the `ahead` places before it hold none of the items, and the next one does.
        none_ahead = np.exp(
            (log_factorial[size - items] - log_factorial[size - items - ahead])
            - (log_factorial[size] - log_factorial[size - ahead])
        )
        return request[block], above[block] + ahead + 1, none_ahead * items / (size - ahead)
