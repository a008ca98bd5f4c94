"""One side has no value."""

from skewcheck.diagnose.causes.base import Fit, detector
from skewcheck.diagnose.pairs import Pairs


@detector(
    "missing",
    "is missing in serving",
    "Look at the online lookup: timeouts, keys that were never loaded, or a field that the logger drops.",
    evident=True,
)
def missing(pairs: Pairs) -> Fit | None:
    if not pairs.serving.missing.any():
        return None
    return Fit(pairs.serving.missing, missing.plain, "Serving has no value", exposed=~pairs.case.offline.missing)


@detector(
    "expired",
    "is missing offline",
    "Compare the two stores' time to live and the offline join's maximum age, and look for a late or partial backfill.",
    evident=True,
)
def expired(pairs: Pairs) -> Fit | None:
    if not pairs.offline.missing.any():
        return None
    summary = "Offline has no value where serving has one"
    return Fit(pairs.offline.missing, expired.plain, summary, exposed=~pairs.case.serving.missing)
