"""How the variants did in production."""

from skewcheck.result.base import Part


class Experiment(Part):
    pass
