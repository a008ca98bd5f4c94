"""The two sides: each a source, or a way to compute one. See docs/recompute.md."""

from datetime import timedelta
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, field_validator, model_validator

from skewcheck.rules.alerts import Variable
from skewcheck.rules.base import Duration, Location
from skewcheck.rules.model_source import Url, public_url
from skewcheck.rules.source import AsOf, Source

# The keys that say where a side's rows come from, as against how they are then named, filtered and read.
ORIGIN_KEYS = frozenset(
    {"path", "path_env", "table", "query", "python", "folder", "arguments", "frame", "feast", "service"}
    | {"sql", "tables", "histories", "parts"}
)
_CALL_KEYS = ("concurrency", "max_rate", "retries", "timeout", "token_env", "headers_env")
REPLAY_KEYS = frozenset({"requests", "url", *_CALL_KEYS})


class _Side(Source):
    feast: Location | None = None
    service: str | None = None

    @model_validator(mode="after")
    def _names_its_service(self) -> Self:
        if bool(self.feast) != bool(self.service):
            raise ValueError("give both `feast`, the repository's folder, and `service`, a feature service in it")
        return self

    def origins(self) -> dict[str, bool]:
        return super().origins() | {"feast": bool(self.feast or self.service)}

    @property
    def location(self) -> str:
        return f"Feast's {self.service} in {self.feast}" if self.feast else super().location


class ServingSource(_Side):
    """A log, or past requests and the serving code to send them through."""

    requests: Source | None = None
    url: Url | None = None
    token_env: Variable | None = None
    headers_env: dict[Annotated[str, Field(pattern=r"^[\w-]+$")], Variable] = {}
    concurrency: Annotated[int, Field(ge=1, le=256)] | None = None
    max_rate: Annotated[float, Field(gt=0)] | None = None
    retries: Annotated[int, Field(ge=0, le=10)] = 2
    timeout: Duration = timedelta(seconds=30)

    @field_validator("requests", mode="before")
    @classmethod
    def _takes_dicts(cls, value: Any) -> Any:
        return {"frame": value} if isinstance(value, list) else value

    @model_validator(mode="after")
    def _has_requests_to_send(self) -> Self:
        if self.requests and not (self.url or self.feast or self.python):
            raise ValueError("`requests` are replayed through `python`, `url` or `feast`; give one")
        if not self.requests and (key := next((k for k in ("url", "feast", *_CALL_KEYS) if self._sets(k)), None)):
            raise ValueError(f"`{key}` needs `requests`, the source of the requests to replay")
        return self

    def _sets(self, key: str) -> bool:
        return key in self.model_fields_set and getattr(self, key) is not None

    def origins(self) -> dict[str, bool]:
        return super().origins() | {"url": bool(self.url)}

    @property
    def location(self) -> str:
        return public_url(self.url) if self.url else super().location


class OfflinePart(_Side):
    """A source, or one way to work out offline values at the logged moments."""

    sql: Location | None = None
    tables: dict[str, Source] = {}
    as_of: AsOf | None = None
    # From Python, `frame` may hold the rows instead.
    frame_library: Annotated[
        Literal["pandas", "polars"],
        BeforeValidator(lambda value: value if isinstance(value, str) else "pandas"),
        Field(alias="frame"),
    ] = "pandas"

    @field_validator("frame", mode="before")
    @classmethod
    def _is_no_library(cls, value: Any) -> Any:
        return None if isinstance(value, str) else value

    @model_validator(mode="after")
    def _has_only_its_own_keys(self) -> Self:
        if self.tables and not (self.sql or (self.python and not self.as_of)):
            raise ValueError("`tables` needs `sql` or `python`")
        if self.feast and self.as_of:
            raise ValueError("Feast makes its own join, so it takes no `as_of`")
        if self.sql:
            self._refuse_keys_but({"sql", "tables"}, "one of the `tables`, or in the SQL")
        return self

    def _refuse_keys_but(self, own: set[str], place: str) -> None:
        if others := {name for name in self.model_fields_set - own if getattr(self, name) is not None}:
            raise ValueError(f"`{min(others).removesuffix('_library')}` belongs on {place}")

    def origins(self) -> dict[str, bool]:
        return super().origins() | {"sql": bool(self.sql)}

    @property
    def location(self) -> str:
        return self.sql or super().location

    @property
    def needs_time(self) -> bool:
        return bool(self.sql or self.as_of or self.feast)


class HistorySource(OfflinePart):
    as_of: AsOf


class OfflineSource(OfflinePart):
    """One part, or several that are joined on the key."""

    parts: list[OfflinePart] = []
    histories: list[HistorySource] = []

    @model_validator(mode="before")
    @classmethod
    def _expand_list(cls, value: Any) -> Any:
        return {"parts": value} if isinstance(value, list) else value

    @model_validator(mode="after")
    def _is_only_its_parts(self) -> Self:
        if self.parts or self.histories:
            self._refuse_keys_but({"parts", "histories"}, f"one of the `{'parts' if self.parts else 'histories'}`")
        return self

    def origins(self) -> dict[str, bool]:
        return super().origins() | {"parts": bool(self.parts), "histories": bool(self.histories)}

    @property
    def all_parts(self) -> list[OfflinePart]:
        return [*self.parts, *self.histories] or [self]

    @property
    def recomputed(self) -> bool:
        return bool(self.parts or self.histories or self.needs_time or self.python)
