"""Where a model comes from and how it is called. See docs/models.md."""

import re
from datetime import timedelta
from pathlib import Path
from typing import Annotated, Any, Literal, Self
from urllib.parse import urlsplit

from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    PlainSerializer,
    WithJsonSchema,
    field_validator,
    model_validator,
)

from skewcheck.rules.alerts import Variable
from skewcheck.rules.base import Duration, Location, Names, Section

_ADDRESS = re.compile(r"https?://([^\s/?#@\[\]]*@)?([\w.-]+|\[[\da-fA-F:]+\])(:\d{1,5})?(/[^\s@?]*)?(\?[^\s@]*)?")


def describe_code(code: object) -> str:
    """A live object by its name alone: its repr may hold data or secrets."""
    if isinstance(code, str):
        return code
    return f"<{getattr(code, '__name__', type(code).__name__).strip('<>')}>"


def _is_http(url: str) -> str:
    if not url.startswith(("http://", "https://")):
        raise ValueError("must start with http:// or https://")
    # A slash or hash in a password would otherwise pass for part of the address, and be shown.
    if not _ADDRESS.fullmatch(url):
        raise ValueError("is not a usable address; percent-encode spaces and any signs in a password")
    return url


def public_url(url: str) -> str:
    """Returns the address without its login and query, which may be secrets."""
    parts = urlsplit(url)
    return f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}{parts.path}"


Url = Annotated[str, AfterValidator(_is_http), PlainSerializer(public_url, when_used="json")]
# "package.module:name", or from Python the function or object itself.
Code = Annotated[Any, PlainSerializer(describe_code, when_used="json-unless-none"), WithJsonSchema({"type": "string"})]


class ModelRules(Section):
    path: Location | None = None
    format: Literal["lightgbm", "xgboost", "catboost", "onnx"] | None = None
    unpickle: bool = False
    mlflow: str | None = Field(default=None, pattern=r"^(models|runs):/")

    python: Code = None
    folder: Location = Field(default=".", validate_default=True)
    frame: Literal["pandas", "polars", "numpy"] | None = None

    url: Url | None = None
    protocol: Literal["open_inference", "mlflow"] | None = None
    token_env: Variable | None = None
    timeout: Duration = timedelta(seconds=30)
    retries: int = Field(default=3, ge=0, le=10)

    inputs: Names = Field(default_factory=list)
    categories: dict[str, list[str | int | float | bool] | Literal["codes"]] = Field(default_factory=dict)
    missing: float | None = None
    output: str | None = None
    batch_rows: int | None = Field(default=None, ge=1)

    @model_validator(mode="before")
    @classmethod
    def _reads_mlflow_address(cls, given: Any) -> Any:
        """An address in `path` moves to `mlflow`, so that nothing takes it for a file."""
        if isinstance(given, dict) and str(given.get("path")).startswith(("models:/", "runs:/")):
            return {**given, "path": None, "mlflow": given["path"]}
        return given

    @model_validator(mode="after")
    def _has_one_origin(self) -> Self:
        if sum(origin is not None for origin in (self.path, self.mlflow, self.python, self.url)) != 1:
            raise ValueError("give exactly one of path, mlflow, python and url")
        return self

    @field_validator("path")
    @classmethod
    def _is_local(cls, path: str | None) -> str | None:
        if path is not None and "://" in path:
            raise ValueError("must be a local file; copy the model here, or serve it and give its `url`")
        return path

    @property
    def kind(self) -> str:
        """Its origin and, for a file, its suffix. Models of one kind can share their other settings."""
        if self.path is not None:
            return f"file{Path(self.path).suffix}"
        return "mlflow" if self.mlflow else "url" if self.url else "python"

    def describe(self) -> str:
        """Where the model comes from, fit for any output."""
        if self.url is not None:
            return public_url(self.url)
        return self.path or self.mlflow or describe_code(self.python)


def _read_model(value: Any) -> Any:
    if isinstance(value, str) and value.startswith(("http://", "https://")):
        return {"url": value}
    if isinstance(value, str | Path):
        return {"path": value}
    return {"python": value} if callable(value) or hasattr(value, "predict") else value


# The long form, or just a file, an address, a function or an object.
ModelSource = Annotated[ModelRules, BeforeValidator(_read_model, json_schema_input_type=ModelRules | str)]
