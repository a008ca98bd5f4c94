"""Settings that apply to the columns whose names match a pattern."""

from fnmatch import fnmatchcase
from typing import Annotated

from pydantic import Field

from skewcheck.rules.alerts import Mute
from skewcheck.rules.base import Duration, Names, Section, Share

Limit = Annotated[float, Field(ge=0)]


class FeatureRules(Section):
    max_mismatch_rate: Share = 0.01
    abs_tol: Limit | None = None
    rel_tol: Limit | None = None
    max_lag: Duration | None = None
    max_ks: Limit | None = None
    max_wasserstein: Limit | None = None
    max_psi: Limit | None = None
    max_js: Limit | None = None
    max_linf: Limit | None = None
    max_missing_rate: Share | None = None
    max_unseen_rate: Share | None = None
    drift_test: str | None = None
    drift_threshold: Limit | None = None
    derived_from: Names = []
    sensitive: bool = False
    owners: Names = []
    mute: Mute | None = None


def is_glob(pattern: str) -> bool:
    return any(sign in pattern for sign in "*?[")


def matches(name: str, pattern: str) -> bool:
    """Whether a pattern names the column, or a struct that holds it. Case does not count."""
    name, pattern = name.casefold(), pattern.casefold()
    if name == pattern or name.startswith(f"{pattern}."):
        return True
    return is_glob(pattern) and (fnmatchcase(name, pattern) or fnmatchcase(name, f"{pattern}.*"))
