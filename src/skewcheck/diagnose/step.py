"""The diagnosis step."""

from skewcheck.compare.comparison import Comparison
from skewcheck.result.model import Result


def diagnose(comparison: Comparison, result: Result) -> None:
    pass
