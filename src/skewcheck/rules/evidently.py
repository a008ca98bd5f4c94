"""What a run hands to Evidently."""

from skewcheck.rules.base import Section


class EvidentlyRules(Section):
    pass
