"""What a healthy service looks like in its log."""

from skewcheck.rules.base import Section


class HealthRules(Section):
    def roles(self) -> list[str]:
        """Columns that describe the service, not features."""
        return []
