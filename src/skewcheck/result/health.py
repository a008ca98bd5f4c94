"""How the service behaved."""

from skewcheck.result.base import Part


class Health(Part):
    pass
