"""Where one side's rows come from."""

import os
import re
import zoneinfo
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, PlainSerializer, field_serializer, model_validator
from pydantic.json_schema import SkipJsonSchema

from skewcheck.common.errors import SkewcheckError
from skewcheck.rules.base import Duration, Location, Names, Section
from skewcheck.rules.model_source import Code, describe_code

Format = Literal["parquet", "csv", "json", "orc", "delta", "duckdb", "postgres"]
LayoutName = Literal[
    "bigquery", "sagemaker", "vertex", "databricks", "feast", "chronon", "nested", "candidates", "long"
]  # fmt: skip

_HARMLESS_OPTIONS = {"host", "port", "dbname", "user", "sslmode", "region", "endpoint_override", "scheme"}
_SECRET_SETTING = re.compile(r"(?is)\b(password|pwd|accountkey|sharedaccess\w+|(?<=[; ])\w*(?:secret|token))\s*=.*")


def _known_zone(name: str) -> str:
    try:
        return name if name == "UTC" else zoneinfo.ZoneInfo(name).key
    except (KeyError, ValueError, OSError):
        raise ValueError("write a time zone's name, such as UTC or Europe/Paris") from None


def _known_encoding(name: str) -> str:
    try:
        "".encode(name)
    except (LookupError, ValueError):
        raise ValueError("write an encoding's name, such as cp1252, latin-1 or utf-16") from None
    return name


Zone = Annotated[str, AfterValidator(_known_zone)]


def split_options(address: str) -> tuple[str, str]:
    """An address, and what follows its `?`. A `?` with no option after it is a wildcard."""
    found = re.search(r"\?(?=[\w.%-]+=)", address) if "://" in address else None
    return (address[: found.start()], address[found.end() :]) if found else (address, "")


def without_credentials(address: str) -> str:
    """Also of what is no address that is read, such as a driver's connection string: an error will quote it."""
    if "://" not in address:
        return re.sub(r"[^/:@]*:[^/@\\]*@", "", _SECRET_SETTING.sub(r"\1=...", address))
    place, options = split_options(address)
    if "@" in options and re.search(r"://[^/:@]*:(?!\d+(/|$))[^@]*$", place):
        # What looked like options is the rest of a password.
        user, _, after = address.rpartition("@")
        place, options = split_options(f"{user.replace('?', '')}@{after}")
    scheme, _, rest = place.partition("://")
    if found := re.match(r"(?s)([^/:]*):.*@|([^/]*)@", rest):
        # Before the @ stands a user, Azure's container or GCS's `anonymous`; elsewhere it is a key or token.
        name = found[1] or found[2]
        is_public = name and (scheme.startswith(("postgres", "abfs")) or name == "anonymous")
        rest = (f"{name}@" if is_public else "") + rest[found.end() :]
    kept = "&".join(o for o in options.split("&") if o.partition("=")[0] in _HARMLESS_OPTIONS and "@" not in o)
    return _SECRET_SETTING.sub(r"\1=...", f"{scheme}://{rest}") + (f"?{kept}" if kept else "")


def _without_secrets(arguments: dict[str, Any]) -> dict[str, Any]:
    def is_secret(name: str, value: str) -> bool:
        return bool(re.search(r"(?i)password|pwd|secret|token|key$", name)) or without_credentials(value) != value

    return {name: "..." if is_secret(name, str(value)) else value for name, value in arguments.items()}


class Layout(Section):
    """How a log that is not one row per scored instance, and one column per feature, becomes that."""

    kind: LayoutName
    column: Names = []
    inputs: Names = []
    name: str | None = None
    value: Names = []
    by: Names = []

    @model_validator(mode="before")
    @classmethod
    def _expand_short_form(cls, value: Any) -> Any:
        return {"kind": value} if isinstance(value, str) else value

    @model_validator(mode="after")
    def _has_only_its_own_keys(self) -> Self:
        own = {"nested": {"column", "inputs"}, "candidates": {"column", "inputs"}, "long": {"name", "value", "by"}}
        own |= {kind: {"inputs"} for kind in ("sagemaker", "vertex", "databricks")}
        for key in ("column", "inputs", "name", "value", "by"):
            if getattr(self, key) and key not in own.get(self.kind, ()):
                raise ValueError(f"the {self.kind} layout takes no `{key}`")
        return self


# One layout, or several that apply in turn.
Layouts = Annotated[
    list[Layout],
    BeforeValidator(
        lambda value: value if isinstance(value, list) else [value] if value else [],
        json_schema_input_type=list[Layout | LayoutName] | Layout | LayoutName,
    ),
]


class AsOf(Section):
    time: str
    by: Names
    created: str | None = None
    max_age: Duration | None = None


class Source(Section):
    path: Location | None = None
    path_env: Annotated[str, Field(pattern=r"^[A-Za-z_]\w*$")] | None = None
    table: str | None = None
    query: str | None = None
    frame: SkipJsonSchema[Any] = Field(default=None, exclude=True, repr=False)
    python: Code = None
    folder: Location | None = None
    arguments: Annotated[dict[str, str | bool | int | float], PlainSerializer(_without_secrets, when_used="json")] = {}
    rename: dict[str, str] = {}
    where: str | None = None
    timezone: Zone = "UTC"
    format: Annotated[Format, BeforeValidator(lambda name: "json" if name == "jsonl" else name)] | None = None
    layout: Layouts = []
    max_bad_rows: Annotated[int, Field(ge=0)] = 0
    encoding: Annotated[str, AfterValidator(_known_encoding)] | None = None
    delimiter: Annotated[str, Field(pattern=r'^[^"\r\n\x00]$')] | None = None
    escape: Literal['"', "\\"] = '"'
    columns: Names = []
    decimal: Literal[".", ","] | None = None
    date_format: str | None = None
    missing: list[str] | None = None

    @model_validator(mode="before")
    @classmethod
    def _expand_short_form(cls, value: Any) -> Any:
        if isinstance(value, str | os.PathLike):
            return {"path": os.fspath(value)}
        if isinstance(value, dict) and isinstance(value.get("python"), str):
            return {"folder": ".", **value}
        if isinstance(value, dict | list | int | float | Source):
            return value
        return {"python" if callable(value) else "frame": value}

    @model_validator(mode="after")
    def _names_its_rows(self) -> Self:
        if not (origins := [key for key, is_given in self.origins().items() if is_given]):
            raise ValueError("give a `path`")
        if len(origins) > 1:
            raise ValueError(f"give only one of `{origins[0]}` and `{origins[1]}`")
        if self.python is not None and not (isinstance(self.python, str) or callable(self.python)):
            raise ValueError('write `python` as "package.module:function"')
        if self.arguments and self.python is None:
            raise ValueError("`arguments` are for a `python` function")
        if self.table and self.query:
            raise ValueError("give only one of `table` and `query`")
        return self

    @field_serializer("path", when_used="json-unless-none")
    def _hide_credentials(self, path: str) -> str:
        return without_credentials(path)

    def origins(self) -> dict[str, bool]:
        """Returns whether each of the keys that exclude each other is given."""
        is_stored = self.frame is not None or bool(self.path or self.path_env or self.table)
        return {"path": is_stored, "python": self.python is not None}

    @property
    def address(self) -> str | None:
        """`path`, or the one that `path_env` holds. It may hold credentials: show `location`."""
        if self.path or not self.path_env or self.frame is not None:
            return self.path
        if not (address := os.environ.get(self.path_env, "").strip()):
            raise SkewcheckError(f"`path_env`: the environment variable {self.path_env} is not set.")
        return address

    @property
    def location(self) -> str:
        if self.python is not None:
            return describe_code(self.python)
        return without_credentials(self.address) if self.address else self.table or "a frame"
