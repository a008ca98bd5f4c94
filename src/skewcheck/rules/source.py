"""Where one side's rows come from."""

import os
import zoneinfo
from typing import Annotated, Any, Self

from pydantic import AfterValidator, Field, model_validator
from pydantic.json_schema import SkipJsonSchema

from skewcheck.rules.base import Duration, Location, Names, Section


def _known_zone(name: str) -> str:
    try:
        return name if name == "UTC" else zoneinfo.ZoneInfo(name).key
    except (KeyError, ValueError, OSError):
        raise ValueError("write a time zone's name, such as UTC or Europe/Paris") from None


Zone = Annotated[str, AfterValidator(_known_zone)]


class AsOf(Section):
    time: str
    by: Names
    max_age: Duration | None = None


class Source(Section):
    path: Location | None = None
    table: str | None = None
    frame: SkipJsonSchema[Any] = Field(default=None, exclude=True, repr=False)
    rename: dict[str, str] = {}
    where: str | None = None
    timezone: Zone = "UTC"

    @model_validator(mode="before")
    @classmethod
    def _expand_short_form(cls, value: Any) -> Any:
        if isinstance(value, str | os.PathLike):
            return {"path": os.fspath(value)}
        if isinstance(value, dict | list | int | float | Source):
            return value
        return {"frame": value}

    @model_validator(mode="after")
    def _names_its_rows(self) -> Self:
        if not self.has_rows():
            raise ValueError("give a `path`")
        return self

    def has_rows(self) -> bool:
        return self.frame is not None or bool(self.path or self.table)


class History(Source):
    as_of: AsOf


class OfflineSource(Source):
    """A source, or a way to work out the offline values at the logged moments."""

    sql: Location | None = None
    tables: dict[str, Source] = {}
    as_of: AsOf | None = None
    histories: list[History] = []

    @property
    def recomputed(self) -> bool:
        return bool(self.sql or self.as_of or self.histories)

    def has_rows(self) -> bool:
        forms = [super().has_rows(), bool(self.sql), bool(self.histories)]
        if sum(forms) > 1:
            raise ValueError("give only one of `path`, `sql` and `histories`")
        return any(forms)
