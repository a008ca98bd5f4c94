# mypy: disable-error-code="misc"
"""A result's figures as Evidently metrics. Import this only inside `using_evidently`."""

from collections.abc import Callable
from typing import Any

from evidently.core.metric_types import SingleValueCalculation, SingleValueMetric
from evidently.legacy.renderers.html_widgets import table_data

from skewcheck.common.text import number
from skewcheck.result.model import Result


class SkewcheckFigure(SingleValueMetric):
    """A figure that is already measured. `figure` says which, and `of` names its feature or metric."""

    figure: str
    of: str
    value: float
    # The first figure shows them all.
    table: list[list[str]] = []


class _Calculation(SingleValueCalculation[SkewcheckFigure]):
    def calculate(self, context: Any, current_data: Any, reference_data: Any) -> Any:
        result, rows = self.result(self.metric.value), self.metric.table
        # Evidently's own tile for each figure would push the drift report far down the page.
        result.widget = (
            [table_data(title="skewcheck", column_names=["Figure", "Of", "Value"], data=rows)] if rows else []
        )
        return result

    def display_name(self) -> str:
        return f"{self.metric.figure}: {self.metric.of}"

    def to_metric_config(self) -> Any:
        config = super().to_metric_config()
        # The UI draws one line for each set of parameters, so the values must not be among them.
        del config.params["value"], config.params["table"]
        return config


def metrics_of(result: Result, inert: Callable[[str], str]) -> list[SkewcheckFigure]:
    gaps = result.impact.metrics.items() if result.impact else []
    figures = [
        ("Failing features", "all", sum(feature.status == "fail" for feature in result.features)),
        *(("Metric gap", name, metric.gap) for name, metric in gaps),
        *(("Mismatch rate", feature.name, feature.rate) for feature in result.features),
    ]
    known = [(figure, inert(of), value) for figure, of, value in figures if value is not None]
    table = [[figure, of, number(value)] for figure, of, value in known if value or figure != "Mismatch rate"]
    return [
        SkewcheckFigure(figure=figure, of=of, value=value, table=[] if place else table)
        for place, (figure, of, value) in enumerate(known)
    ]
