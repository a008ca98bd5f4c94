"""Who hears of a run, and what is kept of it."""

from datetime import date

from skewcheck.rules.base import Section


class Mute(Section):
    reason: str
    until: date


class AlertRules(Section):
    pass


class HistoryRules(Section):
    pass
