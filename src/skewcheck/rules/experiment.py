"""The live comparison of model variants."""

import datetime as dt
from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from skewcheck.rules.base import Names, Section, Share
from skewcheck.rules.source import Source

Outcome = Literal["entry_rate", "conversion_rate", "turnover_per_visitor", "average_order_value"]


class ExperimentRules(Section):
    control: str
    start: dt.date | None = None
    visitor: str | None = None
    visits: Source | None = None
    outcomes: Source | None = None
    entry: str | None = None
    order: str | None = None
    value: str | None = None
    metric: Outcome | None = None
    split: dict[str, Share] = {}
    segments: Names | None = None
    planned_visitors: Annotated[int, Field(ge=100)] = 20_000

    @model_validator(mode="after")
    def _is_usable(self) -> Self:
        if not self.metrics:
            raise ValueError("name the outcomes' columns: `entry`, `order` or `value`")
        if self.metric and self.metric not in self.metrics:
            needed = {"entry_rate": "entry", "conversion_rate": "order"}.get(self.metric, "value")
            raise ValueError(f"{self.metric} needs `{needed}`")
        if self.split and (self.control not in self.split or len(self.split) < 2 or not all(self.split.values())):
            raise ValueError("split gives a share above 0 to the control and to each other variant")
        for key, source in (("visits", self.visits), ("outcomes", self.outcomes)):
            if source and "{date}" in (source.path or ""):
                raise ValueError(f"`{key}` must cover every day of the experiment: write * in place of {{date}}")
        return self

    @property
    def metrics(self) -> list[Outcome]:
        needs: dict[Outcome, str | None] = {
            "entry_rate": self.entry,
            "conversion_rate": self.order or self.value,
            "turnover_per_visitor": self.value,
            "average_order_value": self.value,
        }
        return [metric for metric, column in needs.items() if column]

    @property
    def deciding_metric(self) -> Outcome:
        return self.metric or ("turnover_per_visitor" if self.value else self.metrics[-1])

    def roles(self) -> list[str]:
        """Columns that are outcomes, not features."""
        return list(filter(None, [self.entry, self.order, self.value]))
