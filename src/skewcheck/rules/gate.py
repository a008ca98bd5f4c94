"""What a candidate model must show to replace the active one."""

from skewcheck.rules.base import Section


class GateRules(Section):
    def roles(self) -> list[str]:
        """Columns that the gate reads and that are not features."""
        return []
