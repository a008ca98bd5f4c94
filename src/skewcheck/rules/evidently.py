"""What a run hands to Evidently."""

from typing import Annotated, Self

from pydantic import Field, model_validator

from skewcheck.rules.base import Location, Section

EVIDENTLY_ROWS = 5000


class EvidentlyRules(Section):
    report: bool = False
    workspace: Location | None = None
    project: str | None = None
    rows: Annotated[int, Field(ge=10, le=20_000)] = EVIDENTLY_ROWS

    @model_validator(mode="after")
    def _is_usable(self) -> Self:
        if self.workspace and "://" in self.workspace:
            raise ValueError("workspace is the folder that `evidently ui --workspace` serves, not an address")
        if self.project and not self.workspace:
            raise ValueError("project needs `workspace`")
        return self
