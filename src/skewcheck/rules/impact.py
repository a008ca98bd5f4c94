"""The `impact` section: how to score both sides and what to measure. See docs/impact.md."""

import re
from datetime import timedelta
from pathlib import Path
from typing import Annotated, Any, Literal, Self
from urllib.parse import urlsplit

from pydantic import (
    BeforeValidator,
    Field,
    PlainSerializer,
    WithJsonSchema,
    field_serializer,
    field_validator,
    model_validator,
)

from skewcheck.rules.alerts import Variable
from skewcheck.rules.base import Duration, Location, Names, Section, Share
from skewcheck.rules.source import Source

Task = Literal["ranking", "classification", "regression"]
Cell = Literal["true_positive", "false_positive", "false_negative", "true_negative"]

_ADDRESS = re.compile(r"https?://([^\s/?#@\[\]]*@)?([\w.-]+|\[[\da-fA-F:]+\])(:\d{1,5})?(/[^\s@?]*)?(\?[^\s@]*)?")


def describe_code(code: object) -> str:
    """A live object by its name alone: its repr may hold data or secrets."""
    if isinstance(code, str):
        return code
    return f"<{getattr(code, '__name__', type(code).__name__).strip('<>')}>"


# "package.module:name", or from Python the function or object itself.
Code = Annotated[Any, PlainSerializer(describe_code, when_used="json-unless-none"), WithJsonSchema({"type": "string"})]


class ModelRules(Section):
    path: Location | None = None
    format: Literal["lightgbm", "xgboost", "catboost", "onnx"] | None = None
    unpickle: bool = False

    python: Code = None
    folder: Location = Field(default=".", validate_default=True)
    frame: Literal["pandas", "polars", "numpy"] | None = None

    url: str | None = None
    protocol: Literal["open_inference", "mlflow"] | None = None
    token_env: Variable | None = None
    timeout: Duration = timedelta(seconds=30)
    retries: int = Field(default=3, ge=0, le=10)

    inputs: Names = Field(default_factory=list)
    categories: dict[str, list[str | int | float | bool]] = Field(default_factory=dict)
    output: str | None = None
    batch_rows: int | None = Field(default=None, ge=1)

    @model_validator(mode="after")
    def _has_one_origin(self) -> Self:
        if sum(origin is not None for origin in (self.path, self.python, self.url)) != 1:
            raise ValueError("give exactly one of path, python and url")
        return self

    @field_validator("url")
    @classmethod
    def _is_http(cls, url: str | None) -> str | None:
        if url is not None and not url.startswith(("http://", "https://")):
            raise ValueError("must start with http:// or https://")
        # A slash or hash in a password would otherwise pass for part of the address, and be shown.
        if url is not None and not _ADDRESS.fullmatch(url):
            raise ValueError("is not a usable address; percent-encode spaces and any signs in a password")
        return url

    @field_validator("path")
    @classmethod
    def _is_local(cls, path: str | None) -> str | None:
        if path is not None and "://" in path:
            raise ValueError("must be a local file; copy the model here, or serve it and give its `url`")
        return path

    @field_serializer("url", when_used="json-unless-none")
    def _without_credentials(self, url: str) -> str:
        parts = urlsplit(url)
        return f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}{parts.path}"

    def describe(self) -> str:
        """Where the model comes from, fit for any output."""
        if self.url is not None:
            return self._without_credentials(self.url)
        return self.path or describe_code(self.python)


def _read_model(value: Any) -> Any:
    if isinstance(value, str) and value.startswith(("http://", "https://")):
        return {"url": value}
    if isinstance(value, str | Path):
        return {"path": value}
    return {"python": value} if callable(value) or hasattr(value, "predict") else value


# The long form, or just a file, a URL, a function or an object.
ModelSource = Annotated[ModelRules, BeforeValidator(_read_model, json_schema_input_type=ModelRules | str)]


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


class ImpactRules(Section):
    task: Task = "classification"
    group: Names = Field(default_factory=list)
    label: str | None = None
    labels: LabelRules | None = None
    value: str | None = None
    score: str | None = None
    model: ModelSource | None = None
    models: dict[str, ModelSource] = Field(default_factory=dict)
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
        return self

    def money_columns(self) -> list[str]:
        return [amount for amount in (*self.gain.values(), *self.cost.values()) if isinstance(amount, str)]

    def roles(self) -> list[str]:
        """The columns that it reads. Only the amounts of money can be features too."""
        named = [self.label, self.value, self.score, *self.money_columns()]
        return list(dict.fromkeys(name for name in named if name))
