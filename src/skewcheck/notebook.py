"""The result as Python users hold it."""

from pydantic import PrivateAttr

from skewcheck.result.model import Result
from skewcheck.rules.model import Rules


class CheckResult(Result):
    # The rules as given, with any frames, for reading the inputs again. None for a stored result.
    _rules: Rules | None = PrivateAttr(default=None)

    @classmethod
    def of(cls, result: Result, rules: Rules) -> "CheckResult":
        held = cls.model_construct(**dict(result))
        held._rules = rules
        return held
