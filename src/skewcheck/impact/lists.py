"""Many lists in one flat array: sorting each, and searching each, with no loop over them."""

from dataclasses import dataclass

import numpy as np

from skewcheck.impact.arrays import Floats, Ints, offsets


class Lists:
    """The layout alone, so that it serves any number of scorings. `owner` is each row's list, ascending."""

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
