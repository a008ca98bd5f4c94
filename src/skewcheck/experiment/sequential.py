"""Comparing variants by confidence sequences: intervals that hold however many nights they are read."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from skewcheck.result.experiment import Arm, Experiment, Outcome, Variant
from skewcheck.rules.experiment import ExperimentRules
from skewcheck.stats.intervals import confidence_sequence_radius
from skewcheck.stats.significance import split_llr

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
        """Returns the metric, and the variance of what one visitor adds to it."""
        if not (self.orders if metric == "average_order_value" else self.visitors):
            return None
        if metric == "average_order_value":
            mean = self.value / self.orders
            residuals = self.value_squared - 2 * mean * self.value_by_orders + mean**2 * self.orders_squared
            return mean, max(residuals, 0) * self.visitors / self.orders**2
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
        radius = self._radius(metric, variant, control, 1)
        return Outcome(
            value=ours[0],
            difference=difference,
            interval=None if radius is None else (difference - radius, difference + radius),
            lift=difference / theirs[0] if theirs[0] > 0 else None,
        )

    def arms(self, rules: ExperimentRules, sums: Mapping[str, Sums]) -> list[Arm]:
        """Returns every outcome of every variant, the control first."""

        def outcome(name: str, metric: str) -> Outcome:
            found = self.compare(metric, sums[name], sums.get(rules.control, Sums()))
            return Outcome(value=found.value) if name == rules.control else found

        return [
            Arm(name=name, visitors=round(sums[name].visitors), outcomes={m: outcome(name, m) for m in rules.metrics})
            for name in sorted(sums, key=lambda name: (name != rules.control, name))
        ]

    def days_left(self, metric: str, variant: Sums, control: Sums, daily_growth: float) -> int | None:
        """Returns the days until a decision. `daily_growth` is a day's new visitors as a share of those so far."""
        difference = abs(self.compare(metric, variant, control).difference or 0)
        for days in range(1, MOST_DAYS + 1):
            radius = self._radius(metric, variant, control, 1 + days * daily_growth)
            if radius is not None and radius < difference:
                return days
        return None

    def _radius(self, metric: str, variant: Sums, control: Sums, growth: float) -> float | None:
        """Returns half of the interval's width, with `growth` times the visitors."""
        ours, theirs, pooled = (sums.estimate(metric) for sums in (variant, control, variant + control))
        if not (ours and theirs and pooled and _is_enough(metric, variant, control, growth)):
            return None
        inverse = 1 / variant.visitors + 1 / control.visitors
        # A small variant that has met no large order yet shows too little variance of its own.
        variance = max(ours[1] / variant.visitors + theirs[1] / control.visitors, pooled[1] * inverse) / growth
        weight = _BEST_WEIGHT * (4 * growth / inverse) / self.planned_visitors
        radius = confidence_sequence_radius(variance, weight, self.error)
        # Where every order has one price, the two means differ by rounding alone.
        return max(radius, 1e-9 * abs(pooled[0]))


def _is_enough(metric: str, variant: Sums, control: Sums, growth: float) -> bool:
    both, smaller = variant + control, min(variant.visitors, control.visitors) * growth
    if metric == "average_order_value":
        return min(variant.buyers, control.buyers) * growth >= FEWEST_BUYERS
    rate = (both.entered if metric == "entry_rate" else both.buyers) / both.visitors
    rarer = rate if metric == "turnover_per_visitor" else min(rate, 1 - rate)
    return smaller >= FEWEST_VISITORS and smaller * rarer >= FEWEST_EVENTS


def split_is_off(visitors: Sequence[float], shares: Sequence[float]) -> bool:
    """Returns whether visitors are not split in these shares, in a way that may be asked every night."""
    return split_llr(visitors, shares, _SPLIT_PRIOR) > -math.log(SPLIT_ERROR)


def compare_variants(rules: ExperimentRules, sums: Mapping[str, Sums], crossed: int, daily_growth: float) -> Experiment:
    """Returns each variant's outcomes against the control's, with nothing decided. They share one chance of error."""
    metric, everyone = rules.deciding_metric, round(sum(each.visitors for each in sums.values()))
    sequential = Sequential(ERROR / (len(sums) - 1), rules.planned_visitors)
    declared = {name: share / sum(rules.split.values()) for name, share in rules.split.items()}
    variants = [
        Variant(**dict(arm), share=arm.visitors / everyone, declared_share=declared.get(arm.name))
        for arm in sequential.arms(rules, sums)
    ]
    for variant in variants[1:]:
        if daily_growth and not variant.outcomes[metric].direction:
            variant.days_left = sequential.days_left(metric, sums[variant.name], sums[rules.control], daily_growth)
    is_off = split_is_off([sums[name].visitors for name in declared], list(declared.values()))
    return Experiment(
        control=rules.control,
        metric=metric,
        titles={},
        visitors=everyone,
        crossed=crossed,
        split_as_declared=not is_off if declared else None,
        variants=variants,
    )
