"""Comparing two populations whose rows are not paired."""

from skewcheck.compare.comparison import Comparison
from skewcheck.result.model import Result


def compare_unpaired(comparison: Comparison, result: Result) -> None:
    raise NotImplementedError


def compare_populations(comparison: Comparison, result: Result) -> None:
    pass
