# mypy: disable-error-code="misc"
"""A result's figures as Evidently metrics. Import this only inside `using_evidently`."""

from collections.abc import Callable
from typing import Any

from evidently.core.metric_types import SingleValueCalculation, SingleValueMetric

from skewcheck.result.model import Result


class SkewcheckFigure(SingleValueMetric):
    """A figure that is already measured. `figure` says which, and `of` names its feature or metric."""

    figure: str
    of: str
    value: float


class _Calculation(SingleValueCalculation[SkewcheckFigure]):
    def calculate(self, context: Any, current_data: Any, reference_data: Any) -> Any:
        return self.result(self.metric.value)

    def display_name(self) -> str:
        return f"{self.metric.figure}: {self.metric.of}"

    def to_metric_config(self) -> Any:
        config = super().to_metric_config()
        # The UI draws one line for each set of parameters, so the value must not be among them.
        del config.params["value"]
        return config


def metrics_of(result: Result, inert: Callable[[str], str]) -> list[SkewcheckFigure]:
    gaps = result.impact.metrics.items() if result.impact else []
    figures = [
        ("Failing features", "all", sum(feature.status == "fail" for feature in result.features)),
        *(("Metric gap", name, metric.gap) for name, metric in gaps),
        *(("Mismatch rate", feature.name, feature.rate) for feature in result.features),
    ]
    return [SkewcheckFigure(figure=f, of=inert(of), value=value) for f, of, value in figures if value is not None]
