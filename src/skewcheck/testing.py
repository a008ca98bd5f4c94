"""An assertion for test suites."""

import warnings
from typing import Any

from skewcheck.api import CheckResult, check
from skewcheck.common.errors import SkewcheckError
from skewcheck.report.sentences import unexercised
from skewcheck.report.terminal import summary_text

__all__ = ["assert_no_skew"]


def assert_no_skew(*given: Any, allow_warnings: bool = True, **keys: Any) -> CheckResult:
    """Fail with the readable summary when the check fails. Takes what `skewcheck.check` does, or its result.

    A warning, such as mismatches within a feature's budget, passes as it does on the command line, unless
    `allow_warnings` is off. A check that could not run raises `SkewcheckError`, so it never passes.

    `assert_no_skew(serve, build, requests=[...], key="id")` replays the requests through the two functions. Features
    that they never exercised are a warning too.
    """
    __tracebackhide__ = True
    if given and isinstance(given[0], CheckResult):
        if len(given) > 1 or keys:
            raise SkewcheckError("A finished result takes no more rules. Give them to `skewcheck.check`.")
        result = given[0]
    else:
        result = check(*given, **keys)
    untested = unexercised(result.replay) if result.replay else ""
    if result.status not in ("pass", "warn") or (not allow_warnings and (untested or result.status == "warn")):
        raise AssertionError(summary_text(result))
    if untested:
        warnings.warn(untested, stacklevel=2)
    return result
