"""The `impact` section: how to score both sides and what to measure. See docs/impact.md."""

from datetime import timedelta
from typing import Any, Literal, Self

from pydantic import (
    Field,
    field_validator,
    model_validator,
)

from skewcheck.rules.base import Duration, Location, Names, Section, Share
from skewcheck.rules.model_source import Code, ModelSource
from skewcheck.rules.source import Source

Task = Literal["ranking", "classification", "regression"]
Cell = Literal["true_positive", "false_positive", "false_negative", "true_negative"]


class MetricRules(Section):
    """A metric of the user's own."""

    python: Code
    higher_is_better: bool
    name: str | None = None
    folder: Location = Field(default=".", validate_default=True)


class LabelRules(Source):
    key: Names = Field(default_factory=list)
    delay: Duration = timedelta(0)
    absent: Literal["unknown", "negative"] = "unknown"
    filed_by: Literal["arrival", "request"] | None = None


class ImpactRules(Section):
    task: Task = "classification"
    group: Names = Field(default_factory=list)
    label: str | None = None
    labels: LabelRules | None = None
    classes: list[str | int | float] = Field(default_factory=list)
    value: str | None = None
    score: str | None = None
    model: ModelSource | None = None
    models: dict[str, ModelSource] = Field(default_factory=dict)
    control: str | None = None
    metric: str | MetricRules | None = None
    k: int = Field(default=10, ge=1)
    threshold: float = 0.5
    gain: dict[Cell, float | str] = Field(default_factory=dict)
    cost: dict[Cell, float | str] = Field(default_factory=dict)
    max_loss: Share = 0.01
    feature_groups: dict[str, Names] = Field(default_factory=dict)
    max_rows: int = Field(default=1_000_000, ge=1)
    max_scorings: int = Field(default=10_000_000, ge=1)
    max_subsets: int = Field(default=512, ge=1)

    @model_validator(mode="before")
    @classmethod
    def _groups_are_ranked(cls, given: Any) -> Any:
        return {"task": "ranking", **given} if isinstance(given, dict) and given.get("group") else given

    @field_validator("metric", mode="before")
    @classmethod
    def _knows_its_direction(cls, metric: Any) -> Any:
        if callable(metric):
            raise ValueError('say which way is better: {"python": function, "higher_is_better": True}')
        return metric

    @model_validator(mode="after")
    def _can_be_measured(self) -> Self:
        if self.labels and self.label is None:
            raise ValueError("`labels` needs `label`, the name of the column to read from it")
        if (self.gain or self.cost) and self.task != "classification":
            raise ValueError("`gain` and `cost` need `task: classification`")
        if self.classes and (self.task != "classification" or len(set(self.classes)) < max(len(self.classes), 3)):
            raise ValueError("`classes` lists three or more different classes, under `task: classification`")
        return self

    @property
    def unit(self) -> Literal["request", "row"]:
        """What is counted and measured."""
        return "request" if self.task == "ranking" else "row"

    def columns_by_unit(self) -> dict[str, list[str]]:
        """Returns the columns whose amounts a metric can be in, by its `unit`."""
        named: dict[str, list[str | None]] = {
            "label": [self.label, self.score],
            "value": [self.value],
            "gain": [*self.money_columns()],
        }
        return {unit: [name for name in names if name] for unit, names in named.items()}

    def money_columns(self) -> list[str]:
        return [amount for amount in (*self.gain.values(), *self.cost.values()) if isinstance(amount, str)]

    def roles(self) -> list[str]:
        """The columns that it reads. Only the amounts of money can be features too."""
        named = [self.label, self.value, self.score, *self.money_columns()]
        return list(dict.fromkeys(name for name in named if name))
