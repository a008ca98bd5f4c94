"""The live comparison of model variants."""

from skewcheck.rules.base import Section


class ExperimentRules(Section):
    def roles(self) -> list[str]:
        """Columns that are outcomes, not features."""
        return []
