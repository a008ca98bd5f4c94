"""What a metric is, and the register of them."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from skewcheck.impact.cases import Scored
from skewcheck.impact.resampling import Figure, undefined
from skewcheck.rules.impact import Task

Formula = Callable[[Scored], Figure]


@dataclass(frozen=True)
class Metric:
    name: str
    title: str
    """May hold `{k}`."""
    tasks: tuple[Task, ...]
    higher_is_better: bool
    formula: Formula
    labelled: bool = True
    needs: tuple[str, ...] = ()
    """Keys of the rules, one of which must be set."""
    unit: str | None = None
    """The amounts that it is measured in: those of the `label`, the `value` or the `gain`."""

    def measure(self, scored: Scored) -> Figure:
        """NaN where the metric has no value, as AUC has none with a single class."""
        if not len(scored.scores):
            return undefined()
        with np.errstate(invalid="ignore", over="ignore"):
            figure = self.formula(scored)
        return np.where(np.isfinite(figure), figure, np.nan)

    def title_at(self, k: int) -> str:
        return self.title.replace("{k}", str(k))

    def loss(self, change: float) -> float:
        """How much worse this change in the metric is; negative when it is better."""
        return -change if self.higher_is_better else change


# A task's first metric is its default.
REGISTER: dict[str, Metric] = {}


def metric(
    title: str,
    *tasks: Task,
    higher_is_better: bool,
    labelled: bool = True,
    needs: tuple[str, ...] = (),
    unit: str | None = None,
) -> Callable[[Formula], Formula]:
    """Register a formula under its own name."""

    def register(formula: Formula) -> Formula:
        name = formula.__name__.rstrip("_")
        REGISTER[name] = Metric(name, title, tasks, higher_is_better, formula, labelled, needs, unit)
        return formula

    return register
