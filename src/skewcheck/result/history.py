"""This run beside earlier ones."""

from skewcheck.result.base import Part


class History(Part):
    pass
