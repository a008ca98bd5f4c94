"""An assertion for test suites."""

from typing import Any

from skewcheck.api import CheckResult, check
from skewcheck.common.errors import SkewcheckError
from skewcheck.report.terminal import summary_text

__all__ = ["assert_no_skew"]


def assert_no_skew(*given: Any, allow_warnings: bool = True, **keys: Any) -> CheckResult:
    """Fail with the readable summary when the check fails. Takes what `skewcheck.check` does, or its result.

    A warning, such as mismatches within a feature's budget, passes as it does on the command line, unless
    `allow_warnings` is off. A check that could not run raises `SkewcheckError`, so it never passes.
    """
    __tracebackhide__ = True
    if given and isinstance(given[0], CheckResult):
        if len(given) > 1 or keys:
            raise SkewcheckError("A finished result takes no more rules. Give them to `skewcheck.check`.")
        result = given[0]
    else:
        result = check(*given, **keys)
    if result.status == "pass" or (result.status == "warn" and allow_warnings):
        return result
    raise AssertionError(summary_text(result))
