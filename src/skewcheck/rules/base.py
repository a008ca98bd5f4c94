"""What every section of the rules is made of."""

import os
import re
from datetime import timedelta
from pathlib import Path
from typing import Annotated, Any

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    PlainSerializer,
    ValidationInfo,
    WithJsonSchema,
)

# The keys, and positions in lists, that lead to a setting.
Place = tuple[str | int, ...]

_SECONDS = {"w": 604800, "d": 86400, "h": 3600, "m": 60, "s": 1, "ms": 0.001}


class Section(BaseModel):
    """A part of the rules. A test checks that docs/ describes every field."""

    model_config = ConfigDict(
        extra="forbid", frozen=True, defer_build=True, coerce_numbers_to_str=True, allow_inf_nan=False
    )


def _read_duration(value: Any) -> timedelta:
    if isinstance(value, timedelta):
        return value
    found = re.fullmatch(r"\s*(\d{1,9}(?:\.\d+)?)\s*(ms|s|m|h|d|w)\s*", str(value))
    if not found:
        raise ValueError("write a number and a unit, such as 500ms, 30s, 5m, 2h, 7d or 1w")
    return timedelta(seconds=min(float(found[1]) * _SECONDS[found[2]], 1e10))


def _write_duration(value: timedelta) -> str:
    seconds = value.total_seconds()
    unit = next((unit for unit in "dhms" if seconds % _SECONDS[unit] == 0), "ms")
    return f"{seconds / _SECONDS[unit]:.15g}{unit}"


def _read_names(value: Any) -> Any:
    return [name.strip() for name in value.split(",") if name.strip()] if isinstance(value, str) else value


def _read_share(value: Any) -> Any:
    return float(value.strip()[:-1]) / 100 if isinstance(value, str) and value.strip().endswith("%") else value


class InheritedText(str):
    """Text from a file that the rules extend. As a path, it is relative to that file's `folder`."""

    folder: Path


def _read_location(value: Any) -> Any:
    if isinstance(value, InheritedText) and "://" not in value:
        return str(value.folder / os.path.expanduser(value))
    return str(value) if isinstance(value, Path) else value


def _locate(value: str, info: ValidationInfo) -> str:
    if "://" in value:
        return value
    folder: Path = (info.context or {}).get("folder", Path.cwd())
    return os.path.normpath(folder / os.path.expanduser(value))


Duration = Annotated[
    timedelta,
    BeforeValidator(_read_duration),
    PlainSerializer(_write_duration, when_used="json"),
    WithJsonSchema({"type": "string", "pattern": r"^[0-9.]+ ?(ms|s|m|h|d|w)$"}),
]
# One name, a list, or names with commas between them.
Names = Annotated[list[str], BeforeValidator(_read_names, json_schema_input_type=list[str] | str)]
# 0.01 or 1%.
Share = Annotated[float, Field(ge=0, le=1), BeforeValidator(_read_share, json_schema_input_type=float | str)]
# A URL, or a path that is made absolute from the rules file's folder.
Location = Annotated[str, BeforeValidator(_read_location), AfterValidator(_locate)]
