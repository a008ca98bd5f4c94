"""What a metric is, the register of them, and the metrics that need no labels."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

import numpy as np

from skewcheck.impact.arrays import distance, ratio, sums
from skewcheck.impact.bootstrap import BootstrapEstimate, undefined
from skewcheck.impact.eval_set import Scored
from skewcheck.rules.impact import Task

# The rules' `task`, with over two classes set apart: as probabilities, or as the predicted class alone.
Problem = Task | Literal["multiclass", "predicted_class"]
MANY_CLASSES: tuple[Problem, ...] = ("multiclass", "predicted_class")
Formula = Callable[[Scored], BootstrapEstimate]


@dataclass(frozen=True)
class Metric:
    name: str
    title: str
    """May hold `{k}`."""
    problems: tuple[Problem, ...]
    higher_is_better: bool
    formula: Formula
    labelled: bool = True
    needs: tuple[str, ...] = ()
    """Keys of the rules, one of which must be set."""
    unit: str | None = None
    """The amounts that it is measured in: those of the `label`, the `value` or the `gain`."""

    def measure(self, scored: Scored) -> BootstrapEstimate:
        """NaN where the metric has no value, as AUC has none with a single class."""
        if not len(scored.scores):
            return undefined()
        if scored.strata:
            weights = np.array([[weight] for weight, _ in scored.strata])
            parts = np.array([self.measure(part) for _, part in scored.strata])
            return ratio(np.nansum(weights * parts, axis=0), (weights * ~np.isnan(parts)).sum(axis=0))
        with np.errstate(invalid="ignore", over="ignore"):
            figure = self.formula(scored)
        return np.where(np.isfinite(figure), figure, np.nan)

    def title_at(self, k: int) -> str:
        return self.title.replace("{k}", str(k))

    def loss(self, change: float) -> float:
        """How much worse this change in the metric is; negative when it is better."""
        return -change if self.higher_is_better else change


# A problem's first metric is its default.
REGISTER: dict[str, Metric] = {}


def metric(
    title: str,
    *problems: Problem,
    higher_is_better: bool,
    labelled: bool = True,
    needs: tuple[str, ...] = (),
    unit: str | None = None,
) -> Callable[[Formula], Formula]:
    """Register a formula under its own name."""

    def register(formula: Formula) -> Formula:
        name = formula.__name__.rstrip("_")
        REGISTER[name] = Metric(name, title, problems, higher_is_better, formula, labelled, needs, unit)
        return formula

    return register


@metric("top-{k} overlap", "ranking", higher_is_better=True, labelled=False)
def top_k_overlap(scored: Scored) -> BootstrapEstimate:
    cases = scored.cases
    expected = cases.by_reference.chance_in_top_k
    # The smaller chance, not the product: equal scores must overlap fully, ties and all.
    kept = np.minimum(expected, scored.chance_in_top_k)
    return cases.mean_of_requests(
        ratio(sums(cases.request, kept, cases.requests), sums(cases.request, expected, cases.requests))
    )


@metric("share of changed predictions", *MANY_CLASSES, higher_is_better=False, labelled=False)
def changed_predictions(scored: Scored) -> BootstrapEstimate:
    changed = scored.predicted_class != scored.cases.by_reference.predicted_class
    return scored.cases.mean_of_rows(changed.astype(np.float64))


@metric(
    "mean score change", "ranking", "classification", "multiclass", "regression", higher_is_better=False, labelled=False
)
def score_change(scored: Scored) -> BootstrapEstimate:
    return scored.cases.mean_of_rows(distance(scored.scores, scored.cases.by_reference.scores))


@metric("share of flipped decisions", "classification", higher_is_better=False, labelled=False)
def flipped_decisions(scored: Scored) -> BootstrapEstimate:
    return changed_predictions(scored)
