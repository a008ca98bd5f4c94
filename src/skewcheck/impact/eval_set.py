"""The rows that metrics are measured on, one side's scores for them, and where those scores rank each item."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from skewcheck.compare.arrays import run_starts
from skewcheck.impact import bootstrap
from skewcheck.impact.arrays import Flags, Floats, Ints, offsets, ratio, run_ids, sums, unroll
from skewcheck.impact.bootstrap import BootstrapEstimate
from skewcheck.result.base import Interval
from skewcheck.rules.impact import Cell


@dataclass(frozen=True)
class EvalSet:
    """One array element per row. It holds no scores, so both sides, or two models, share one."""

    request: Ints
    """0, 1, 2, ... in ascending runs. Outside ranking, each row is a request."""
    cluster: Ints
    """Rows with the same number are resampled together. It is the same throughout a request."""
    label: Floats
    """Above 0 is positive; with over two classes, the class's index. NaN, unknown, is allowed in ranking only."""
    value: Floats | None = None
    gain: dict[Cell, Floats] = field(default_factory=dict)
    reference: Floats | None = None
    """The scores that label-free metrics compare with."""
    k: int = 10
    threshold: float = 0.5
    is_part: bool = False
    """A segment or the like, on which a metric may fairly have no value."""
    origin: Ints | None = None
    """Requests with the same number are one request, as several variants logged it."""
    variant: Ints | None = None

    def where(self, rows: Flags) -> "EvalSet":
        return replace(
            self,
            is_part=True,
            request=run_ids(self.request[rows]),
            cluster=self.cluster[rows],
            label=self.label[rows],
            value=None if self.value is None else self.value[rows],
            gain={cell: amounts[rows] for cell, amounts in self.gain.items()},
            reference=None if self.reference is None else self.reference[rows],
            origin=None if self.origin is None else self.origin[rows],
            variant=None if self.variant is None else self.variant[rows],
        )

    def scored(self, scores: Floats) -> "Scored":
        """In ranking, a row whose score is NaN is not in the list: if positive, it is a miss."""
        return Scored(self, scores)

    def interval(self, figure: BootstrapEstimate, confidence: float = 0.95) -> Interval | None:
        return bootstrap.interval(figure, self._independent, confidence)

    @cached_property
    def mean_of_rows(self) -> Callable[[Floats], BootstrapEstimate]:
        return bootstrap.averager(self.blocks)

    @cached_property
    def mean_of_requests(self) -> Callable[[Floats], BootstrapEstimate]:
        return bootstrap.averager(self.blocks[run_starts(self.request)])

    @property
    def requests(self) -> int:
        return int(self.request[-1]) + 1 if len(self.request) else 0

    @cached_property
    def distinct_requests(self) -> int:
        return self.requests if self.origin is None else int(np.count_nonzero(np.bincount(self.origin)))

    @cached_property
    def strata(self) -> list[tuple[float, Flags, "EvalSet"]]:
        """Where requests repeat: one variant's rows at a time, with weights in which each request counts once."""
        if self.origin is None or self.variant is None or self.distinct_requests == self.requests:
            return []
        copies, found = np.bincount(self.origin[run_starts(self.request)])[self.origin], []
        stratum = self.variant * (copies.max() + 1) + copies
        for rows in (stratum == number for number in np.unique(stratum)):
            part = replace(self.where(rows), origin=None)
            found.append((part.requests / float(copies[rows][0]), rows, part))
        return found

    @cached_property
    def blocks(self) -> Ints:
        return self.cluster % bootstrap.BLOCKS

    @cached_property
    def positive(self) -> Flags:
        return self.label > 0

    @cached_property
    def positive_rows(self) -> Ints:
        return np.flatnonzero(self.positive)

    @cached_property
    def lists(self) -> "Lists":
        return Lists(self.request, self.requests)

    @cached_property
    def by_label(self) -> "Scored":
        """The ideal ranking."""
        return self.scored(self.label)

    @cached_property
    def by_reference(self) -> "Scored":
        assert self.reference is not None
        return self.scored(self.reference)

    @cached_property
    def _independent(self) -> int:
        return int(np.count_nonzero(np.bincount(self.blocks)))


@dataclass(frozen=True)
class Scored:
    """The rows under one scoring, with the work that several metrics share."""

    cases: EvalSet
    scores: Floats
    """One for each row; with over two classes, a row of probabilities for each."""

    @cached_property
    def strata(self) -> list[tuple[float, "Scored"]]:
        return [(weight, part.scored(self.scores[rows])) for weight, rows, part in self.cases.strata]

    @cached_property
    def ranking(self) -> "SortedLists":
        return self.cases.lists.sort(self.scores)

    @cached_property
    def levels(self) -> "Levels":
        return Levels.of(self)

    @cached_property
    def positives(self) -> "Places":
        rows = self.cases.positive_rows
        return Places.find(self.ranking, self.cases.request[rows], self.scores[rows])

    @cached_property
    def chance_in_top_k(self) -> Floats:
        """Of every row. Only the score on rank k needs a search: the rest are in or out."""
        cases, every = self.cases, np.arange(self.cases.requests)
        last = np.clip(self.ranking.count_scored(every), 1, cases.k) - 1
        cut = self.ranking.scores[cases.lists.starts + last]
        on_the_cut = Places.find(self.ranking, every, cut).chance_in_top(cases.k)[cases.request]
        return np.where(self.scores == cut[cases.request], on_the_cut, self.scores > cut[cases.request])

    @cached_property
    def decisions(self) -> Flags:
        return self.scores >= self.cases.threshold

    @cached_property
    def predicted_class(self) -> Ints:
        return self.scores.argmax(axis=1) if self.scores.ndim == 2 else self.decisions.astype(np.int64)


@dataclass(frozen=True)
class Levels:
    """The rows from best score to worst, and the counts at each distinct score."""

    blocks: Ints
    positive: Flags
    level: Ints
    positives: Ints
    negatives: Ints

    @classmethod
    def of(cls, scored: Scored) -> "Levels":
        order = np.argsort(-scored.scores)
        level, positive = run_ids(scored.scores[order]), scored.cases.positive[order]
        positives = np.bincount(level[positive], minlength=level[-1] + 1)
        return cls(scored.cases.blocks[order], positive, level, positives, np.bincount(level) - positives)

    def figure(self, estimate: float, of_positive: Floats, of_negative: Floats) -> BootstrapEstimate:
        influence = np.where(self.positive, of_positive[self.level], of_negative[self.level])
        return bootstrap.linearised(self.blocks, estimate, influence)


class Lists:
    """Many lists in one flat array, sorted and searched with no loop. `owner` is each row's list, ascending."""

    def __init__(self, owner: Ints, count: int) -> None:
        self.lengths: Ints = np.bincount(owner, minlength=count)
        self.starts = offsets(self.lengths)
        # Lists of one length form a matrix, whose rows NumPy sorts far faster than one long array.
        self._matrices = [
            self.starts[self.lengths == length, None] + np.arange(length)
            for length in np.unique(self.lengths[self.lengths > 1])
        ]

    def sort(self, scores: Floats) -> "SortedLists":
        keys = -scores
        for rows in self._matrices:
            keys[rows] = np.sort(keys[rows], axis=1)
        return SortedLists(self, -keys)


@dataclass(frozen=True)
class SortedLists:
    lists: Lists
    scores: Floats
    """Best first within each list, unscored items last."""

    def count_above(self, owner: Ints, score: Floats, or_equal: bool = False) -> Ints:
        """For each score, how many items of its owner's list beat it."""
        beats = np.greater_equal if or_equal else np.greater
        before, lengths = self.lists.starts[owner] - 1, self.lists.lengths[owner]
        count = np.zeros(len(owner), dtype=np.int64)
        for bit in reversed(range(int(lengths.max(initial=0)).bit_length())):
            trial = count + (1 << bit)
            found = beats(self.scores.take(before + trial, mode="clip"), score) & (trial <= lengths)
            count = np.where(found, trial, count)
        return count

    def count_scored(self, owner: Ints) -> Ints:
        return self.count_above(owner, np.full(len(owner), -np.inf), or_equal=True)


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
    """Where some items rank, averaged over all orders of tied scores. `tied` is 0 for an item with no score."""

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
