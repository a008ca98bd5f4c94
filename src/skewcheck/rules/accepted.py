"""The file that `accepted` names: the everyday skew that the user has reviewed. See docs/accepted.md."""

import re
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BeforeValidator, Field, ValidationError, model_validator

from skewcheck.common.errors import SkewcheckError
from skewcheck.rules.base import Names, Section, Share

# What serving has in place of offline's value. `different` is any other value, which takes in lower and higher.
MismatchKind = Literal["missing", "extra", "zero", "lower", "higher", "different"]
# Stands where a column's name would in `within`.
HALF_HOUR = "half hour"

Size = Annotated[float, Field(ge=0)]


def minutes_of(span: str) -> tuple[int, int]:
    """Returns the start and the end of a span such as `23:30-04:00`, in minutes after midnight."""
    clock = r"((?:[01]\d|2[0-3]):[0-5]\d|24:00)"
    if not (found := re.fullmatch(f"{clock}-{clock}", span)) or found[1] == found[2]:
        raise ValueError("write a part of the day in UTC, such as 00:00-04:30")
    start, end = (int(time[:2]) * 60 + int(time[3:]) for time in found.groups())
    return start, end


def span_of(start: int, end: int) -> str:
    """Returns the span between two numbers of minutes after a midnight."""
    return "-".join(f"{minutes // 60:02}:{minutes % 60:02}" for minutes in (start % 1440, (end - 1) % 1440 + 1))


def _checked_span(span: str) -> str:
    minutes_of(span)
    return span


Span = Annotated[str, AfterValidator(_checked_span)]


class Limits(Section):
    """How far one fault may go in one feature."""

    rate: Share
    size: Size | None = None
    max_size: Size | None = None
    relative: bool = False
    within: dict[str, Share] = {}
    refreshed: Span | None = None


class Entry(Section):
    """One accepted fault."""

    kind: MismatchKind
    hours: Annotated[list[Span], BeforeValidator(lambda given: [given] if isinstance(given, str) else given)] = []
    features: dict[str, Limits]

    @model_validator(mode="before")
    @classmethod
    def _share_limits(cls, given: Any) -> Any:
        """Features that are given as a list share the entry's `limits`."""
        if not (isinstance(given, dict) and isinstance(names := given.get("features"), list) and "limits" in given):
            return given
        others = {key: value for key, value in given.items() if key != "limits"}
        return others | {"features": dict.fromkeys(map(str, names), given["limits"])}


class FeatureLimits(Section):
    """What holds for all of a feature's accepted faults together."""

    loss: Size | None = None
    changed: Share | None = None
    causes: Names = []


class Accepted(Section):
    faults: dict[str, Entry] = {}
    metric: str | None = None
    features: dict[str, FeatureLimits] = {}

    def entries_of(self, feature: str) -> dict[str, Entry]:
        return {name: entry for name, entry in self.faults.items() if feature in entry.features}


def load_accepted(path: str) -> Accepted:
    from skewcheck.rules.load import describe_invalid
    from skewcheck.rules.yaml_file import read_yaml

    if not (file := Path(path)).is_file():
        raise SkewcheckError(f"`accepted` names {file}, which is not a file. `skewcheck accept` writes it.")
    written, lines = read_yaml(file)
    try:
        return Accepted.model_validate(written)
    except ValidationError as error:
        raise SkewcheckError(describe_invalid(error, Accepted, file, lines)) from None
