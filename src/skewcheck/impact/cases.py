"""The rows that metrics are measured on: what is true of them, and one side's scores."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from skewcheck.compare.arrays import run_starts
from skewcheck.impact import resampling
from skewcheck.impact.arrays import Flags, Floats, Ints, run_ids
from skewcheck.impact.lists import Lists, SortedLists
from skewcheck.impact.resampling import Figure
from skewcheck.impact.ties import Places
from skewcheck.result.base import Interval
from skewcheck.rules.impact import Cell


@dataclass(frozen=True)
class Cases:
    """One array element per row. It holds no scores, so both sides, or two models, share one."""

    request: Ints
    """0, 1, 2, ... in ascending runs. Outside ranking, each row is a request."""
    cluster: Ints
    """Rows with the same number are resampled together. It is the same throughout a request."""
    label: Floats
    """Above 0 is positive. NaN, unknown, is allowed in ranking only."""
    value: Floats | None = None
    gain: dict[Cell, Floats] = field(default_factory=dict)
    reference: Floats | None = None
    """The scores that label-free metrics compare with."""
    k: int = 10
    threshold: float = 0.5
    is_part: bool = False
    """A segment or the like, on which a metric may fairly have no value."""

    def where(self, rows: Flags) -> "Cases":
        return replace(
            self,
            is_part=True,
            request=run_ids(self.request[rows]),
            cluster=self.cluster[rows],
            label=self.label[rows],
            value=None if self.value is None else self.value[rows],
            gain={cell: amounts[rows] for cell, amounts in self.gain.items()},
            reference=None if self.reference is None else self.reference[rows],
        )

    def scored(self, scores: Floats) -> "Scored":
        """In ranking, a row whose score is NaN is not in the list: if positive, it is a miss."""
        return Scored(self, scores)

    def interval(self, figure: Figure, confidence: float = 0.95) -> Interval | None:
        return resampling.interval(figure, self._independent, confidence)

    @cached_property
    def mean_of_rows(self) -> Callable[[Floats], Figure]:
        return resampling.averager(self.blocks)

    @cached_property
    def mean_of_requests(self) -> Callable[[Floats], Figure]:
        return resampling.averager(self.blocks[run_starts(self.request)])

    @property
    def requests(self) -> int:
        return int(self.request[-1]) + 1 if len(self.request) else 0

    @cached_property
    def blocks(self) -> Ints:
        return self.cluster % resampling.BLOCKS

    @cached_property
    def positive(self) -> Flags:
        return self.label > 0

    @cached_property
    def positive_rows(self) -> Ints:
        return np.flatnonzero(self.positive)

    @cached_property
    def lists(self) -> Lists:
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
    """Cases under one scoring, with the work that several metrics share."""

    cases: Cases
    scores: Floats

    @cached_property
    def ranking(self) -> SortedLists:
        return self.cases.lists.sort(self.scores)

    @cached_property
    def positives(self) -> Places:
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
