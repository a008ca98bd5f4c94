"""Comparing two variants in a way that may be repeated every night.

An interval is a normal-mixture confidence sequence (Robbins, 1970): the chance that it ever leaves out the truth,
over any number of readings, is about its `error`.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from skewcheck.result.experiment import Outcome

ERROR, SPLIT_ERROR = 0.05, 0.001
# The normal approximation needs this much on each side.
FEWEST_VISITORS, FEWEST_EVENTS, FEWEST_BUYERS = 100, 10, 30
MOST_DAYS = 365
# Intervals are narrowest, for their number of visitors, where the data outweighs the mixture by about this.
_BEST_WEIGHT = 8
# How closely, in visitors, a wrong split is expected to resemble the declared one.
_SPLIT_PRIOR = 100


@dataclass(frozen=True)
class Sums:
    """Over the visitors of one variant."""

    visitors: float = 0
    entered: float = 0
    buyers: float = 0
    orders: float = 0
    value: float = 0
    orders_squared: float = 0
    value_squared: float = 0
    value_by_orders: float = 0

    def __add__(self, other: "Sums") -> "Sums":
        return Sums(*(ours + theirs for ours, theirs in zip(vars(self).values(), vars(other).values(), strict=True)))

    def estimate(self, metric: str) -> tuple[float, float] | None:
        """The metric, and the variance of what one visitor adds to it."""
        if not (self.orders if metric == "average_order_value" else self.visitors):
            return None
        if metric == "average_order_value":
            mean = self.value / self.orders
            residue = self.value_squared - 2 * mean * self.value_by_orders + mean**2 * self.orders_squared
            return mean, max(residue, 0) * self.visitors / self.orders**2
        total, squares = {
            "entry_rate": (self.entered, self.entered),
            "conversion_rate": (self.buyers, self.buyers),
            "turnover_per_visitor": (self.value, self.value_squared),
        }[metric]
        mean = total / self.visitors
        return mean, max(squares / self.visitors - mean**2, 0)


@dataclass(frozen=True)
class Sequential:
    error: float
    planned_visitors: int

    def compare(self, metric: str, variant: Sums, control: Sums) -> Outcome:
        ours, theirs = variant.estimate(metric), control.estimate(metric)
        if not (ours and theirs):
            return Outcome(value=ours[0] if ours else None)
        difference = ours[0] - theirs[0]
        reach = self._reach(metric, variant, control, 1)
        return Outcome(
            value=ours[0],
            difference=difference,
            interval=None if reach is None else (difference - reach, difference + reach),
            lift=difference / theirs[0] if theirs[0] > 0 else None,
        )

    def days_left(self, metric: str, variant: Sums, control: Sums, daily_growth: float) -> int | None:
        """`daily_growth` is a day's new visitors as a share of those so far."""
        difference = abs(self.compare(metric, variant, control).difference or 0)
        for days in range(1, MOST_DAYS + 1):
            reach = self._reach(metric, variant, control, 1 + days * daily_growth)
            if reach is not None and reach < difference:
                return days
        return None

    def _reach(self, metric: str, variant: Sums, control: Sums, growth: float) -> float | None:
        """Half of the interval's width, with `growth` times the visitors."""
        ours, theirs, pooled = (sums.estimate(metric) for sums in (variant, control, variant + control))
        if not (ours and theirs and pooled and _is_enough(metric, variant, control, growth)):
            return None
        inverse = 1 / variant.visitors + 1 / control.visitors
        # A small variant that has met no large order yet shows too little variance of its own.
        variance = max(ours[1] / variant.visitors + theirs[1] / control.visitors, pooled[1] * inverse) / growth
        weight = _BEST_WEIGHT * (4 * growth / inverse) / self.planned_visitors
        reach = math.sqrt(variance * (1 + 1 / weight) * (math.log1p(weight) - 2 * math.log(self.error)))
        # Where every order has one price, the two means differ by rounding alone.
        return max(reach, 1e-9 * abs(pooled[0]))


def _is_enough(metric: str, variant: Sums, control: Sums, growth: float) -> bool:
    both, smaller = variant + control, min(variant.visitors, control.visitors) * growth
    if metric == "average_order_value":
        return min(variant.buyers, control.buyers) * growth >= FEWEST_BUYERS
    rate = (both.entered if metric == "entry_rate" else both.buyers) / both.visitors
    rarer = rate if metric == "turnover_per_visitor" else min(rate, 1 - rate)
    return smaller >= FEWEST_VISITORS and smaller * rarer >= FEWEST_EVENTS


def split_is_off(visitors: Sequence[float], shares: Sequence[float]) -> bool:
    """A Dirichlet-multinomial likelihood ratio, which under the declared split ever passes 1/p with chance p."""
    evidence = math.lgamma(_SPLIT_PRIOR) - math.lgamma(_SPLIT_PRIOR + sum(visitors))
    for count, share in zip(visitors, shares, strict=True):
        prior = _SPLIT_PRIOR * share
        evidence += math.lgamma(prior + count) - math.lgamma(prior) - count * math.log(share)
    return evidence > -math.log(SPLIT_ERROR)
