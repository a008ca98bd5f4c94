"""Finds training/serving skew: what differs, why, where, since when, and what it costs."""

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from skewcheck.api import CheckResult, SkewcheckError, check, load

__version__ = "0.1.0"
__all__ = ["CheckResult", "SkewcheckError", "check", "load"]


def __getattr__(name: str) -> Any:
    # Loaded on first use, so that `skewcheck --help` imports no engine.
    if name not in __all__:
        raise AttributeError(f"module 'skewcheck' has no attribute {name!r}")
    from skewcheck import api

    return getattr(api, name)
