"""The serving-health step."""

from skewcheck.compare.comparison import Comparison
from skewcheck.result.model import Result


def check_health(comparison: Comparison, result: Result, earlier: object) -> None:
    pass
