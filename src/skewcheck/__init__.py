"""Finds training/serving skew: what differs, why, where, since when, and what it costs."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from skewcheck.api import CheckResult, SkewcheckError, accept, check, diff, gate, load

__version__ = "0.1.0"
__all__ = ["CheckResult", "SkewcheckError", "accept", "check", "diff", "gate", "load"]


def __getattr__(name: str) -> Any:
    # Loaded on first use, so that `skewcheck --help` imports no engine.
    if name not in __all__:
        raise AttributeError(f"module 'skewcheck' has no attribute {name!r}")
    return getattr(importlib.import_module("skewcheck.api"), name)
