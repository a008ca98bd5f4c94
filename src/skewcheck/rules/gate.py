"""The `gate` section: what a candidate model must show to replace the active one. See docs/gate.md."""

import datetime as dt
import re
from typing import Annotated, Any, Literal, Self

from pydantic import Field, field_validator, model_validator

from skewcheck.rules.base import Duration, Names, Section, Share
from skewcheck.rules.model_source import ModelSource
from skewcheck.rules.sides import ServingSource

Margin = Annotated[float, Field(ge=0)]


class Constraint(Section):
    metric: str
    min: float | None = None
    max: float | None = None
    in_every: Names = []
    min_cases: int = Field(default=1, ge=1)

    @model_validator(mode="after")
    def _sets_a_limit(self) -> Self:
        if self.min is None and self.max is None:
            raise ValueError("give `min`, `max` or both")
        if self.min is not None and self.max is not None and self.min > self.max:
            raise ValueError("`min` is above `max`")
        return self

    def allows(self, value: float) -> bool:
        return self.excess(value) <= 1e-12 * abs(value)

    def excess(self, value: float) -> float:
        """How far beyond its nearer limit the value is; negative inside."""
        return max(sign * (value - limit) for sign, limit in ((-1, self.min), (1, self.max)) if limit is not None)


class OfflineAsServing(ServingSource):
    """The offline rows in the log's place, under `offline_only`. No rules file can spell it."""


class GateRules(Section):
    candidate: ModelSource | None = None
    active: ModelSource | None = None
    offline_only: bool = False
    require: Literal["better", "no_worse"] = "better"
    metrics: Names | None = None
    beyond_noise: bool = True
    margin: Margin | dict[str, Margin] = 0.0
    baseline: str | None = None
    constraints: list[Constraint] = []
    max_scoring_time: Duration | None = None
    max_unscored: Share = 0.01
    min_cases: int = Field(default=100, ge=2)
    last_days: int | None = Field(default=None, ge=1, le=36500)
    training_cutoff: dt.datetime | None = None

    @field_validator("training_cutoff", mode="before")
    @classmethod
    def _is_no_number(cls, value: Any) -> Any:
        """20260301 would be read as seconds since 1970, and leave nothing out."""
        if re.fullmatch(r"[\d.]+", str(value)):
            raise ValueError("write a date or a time, such as 2026-03-01 or 2026-03-01T06:00:00Z")
        return value

    def margin_for(self, metric: str, is_main: bool = False) -> float:
        if is_main and self.require == "better":
            return 0.0
        return self.margin.get(metric, 0.0) if isinstance(self.margin, dict) else self.margin

    def roles(self) -> list[str]:
        """None: a model may read the baseline's column, so where both sides have it, it stays a feature."""
        return []
