"""Which Spark runs the queries."""

from typing import Any, Self

from pydantic import Field, field_serializer, field_validator, model_validator
from pydantic.json_schema import SkipJsonSchema

from skewcheck.rules.base import Section


def is_from_spark(value: Any, class_name: str) -> bool:
    """An `isinstance` that needs no PySpark, and covers both its classic and its Connect classes."""
    return any(c.__name__ == class_name and c.__module__.startswith("pyspark.") for c in type(value).__mro__)


def without_credentials(remote: str) -> str:
    """A Spark Connect address less its parameters: any of them may be a token or a header that holds one."""
    address, *parameters = remote.split(";")
    host = address.removeprefix("sc://").rpartition("@")[2].partition("/")[0].partition("?")[0]
    return f"sc://{host}{'/;use_ssl=true' if 'use_ssl=true' in parameters else ''}"


class SparkRules(Section):
    session: SkipJsonSchema[Any] = Field(default=None, exclude=True, repr=False)
    master: str | None = None
    remote: str | None = Field(default=None, repr=False)
    # Kept out of results, since storage keys are set here under names of every kind.
    config: dict[str, str | bool] = Field(default={}, exclude=True, repr=False)

    @model_validator(mode="before")
    @classmethod
    def _expand_short_form(cls, value: Any) -> Any:
        if isinstance(value, str):
            return {"remote" if value.startswith("sc://") else "master": value}
        return {"session": value} if is_from_spark(value, "SparkSession") else value

    @field_validator("session")
    @classmethod
    def _is_a_session(cls, session: Any) -> Any:
        if session is not None and not is_from_spark(session, "SparkSession"):
            raise ValueError("give a SparkSession, from Python; an address goes in `master` or `remote`")
        return session

    @model_validator(mode="after")
    def _names_one_spark(self) -> Self:
        if sum(given is not None for given in (self.session, self.master, self.remote)) > 1:
            raise ValueError("give only one of `session`, `master` and `remote`")
        if self.remote is not None and not self.remote.startswith("sc://"):
            raise ValueError("`remote` is a Spark Connect address, such as sc://host:15002")
        if self.master is not None and self.master.startswith("sc://"):
            raise ValueError("a Spark Connect address goes in `remote`")
        return self

    @field_serializer("remote", when_used="unless-none")
    def _write_remote(self, remote: str) -> str:
        return without_credentials(remote)
